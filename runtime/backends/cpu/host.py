"""The host's work in compiled kernels. They do not depend on the model, so a process compiles them once."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import ir

from runtime.backends.cache import cache_folder
from runtime.backends.cpu.builtins import binder, link_python
from runtime.backends.cpu.expansion import PackedBasis, write_expansion
from runtime.backends.cpu.gathers import write_blend, write_extremes
from runtime.backends.cpu.jobs import WorkerPool
from runtime.backends.cpu.language import host_processor, loaded, machine_code
from runtime.backends.cpu.packing import pack
from runtime.backends.cpu.tape import assemble, write_interpreter
from runtime.backends.host import Host
from runtime.bundle.archive import read_archive, write_archive
from runtime.errors import BundleError
from sensors.routines import Formula, Routine


def host_module() -> ir.Module:
    module = ir.Module()
    for write in (write_interpreter, write_expansion, write_blend, write_extremes):
        write(module)
    return module


def _machine_code() -> bytes:
    """Kept in the cache folder under a hash of all that it depends on, since compiling is a third of a start."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    key = hashlib.sha256(repr((host_processor(), llvmlite.__version__, sys.version)).encode() + b"".join(sources))
    path = cache_folder() / f"{key.hexdigest()[:32]}.cpu"
    with suppress(BundleError, KeyError):
        return read_archive(path, "cpu kernels", 1).arrays["code"].tobytes()
    code = machine_code(host_module())
    with suppress(OSError, ValueError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, "cpu kernels", 1, None, {"code": np.frombuffer(code, np.uint8)})
    return code


@cache
def _compiled() -> tuple[Any, dict[str, Callable[..., Routine]]]:
    link_python()
    engine = loaded(_machine_code())
    return engine, {name: binder(engine, name) for name in ("replay", "expand", "blend", "extremes")}


class CompiledHost(Host):
    name = "cpu"

    def __init__(self, threads: int) -> None:
        engine, self._bind = _compiled()
        self._pool = WorkerPool(engine, threads, lambda: np.empty(0)) if threads > 1 else None

    def compile(self, formula: Formula, shapes: Sequence[tuple[int, ...]]) -> Routine:
        return self._bind["replay"](*assemble(formula, shapes))

    def expansion(self, mean: np.ndarray, fields: np.ndarray, first: int, allowed: np.ndarray) -> PackedBasis:
        packing = pack(mean.ravel(), fields.reshape(len(allowed), mean.size), allowed, mean.shape[-1])
        return PackedBasis(self._bind["expand"], self._pool, packing, mean.size, range(first, first + len(allowed)))

    def extremes(self, groups: list[np.ndarray], reach: float) -> Routine:
        starts = np.cumsum([0, *map(len, groups)], dtype=np.int64)
        return self._planned(
            "extremes", [np.concatenate(groups).astype(np.int32), starts, np.array([reach])], len(groups)
        )

    def blend(self, taps: np.ndarray, shares: np.ndarray, sources: int, width: int = 1) -> Routine:
        """`blend(out, source)` interpolates between `sources` rows of `width` floats. `taps` is (taps, rows out)."""
        if taps.shape != shares.shape or taps.min() < 0 or taps.max() >= sources:
            raise ValueError("an interpolation reads outside its source")
        arrays = [np.ascontiguousarray(taps.T, np.int32), np.ascontiguousarray(shares.T, np.float32)]
        return self._planned("blend", arrays, *arrays[0].shape, width)

    def _planned(self, name: str, arrays: list[np.ndarray], *numbers: int) -> Routine:
        return self._bind[name](np.array([*(array.ctypes.data for array in arrays), *numbers], np.int64), arrays)
