"""Machine code for this very processor. It is kept in the cache folder, since compiling would be most of a start."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numpy as np
from llvmlite import binding, ir

from runtime.backends.cache import cache_folder
from runtime.backends.cpu.language import host_processor
from runtime.bundle.archive import read_archive, write_archive
from runtime.errors import BundleError

_KEPT_FILES = 64


def compiled(name: str, write: Callable[[], ir.Module]) -> binding.ExecutionEngine:
    """`name` says all that the module depends on, besides this folder. The code lives as long as the engine does."""
    binding.check_jit_execution()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(_machine_code(name, write)))
    engine.finalize_object()
    return engine


def _machine_code(name: str, write: Callable[[], ir.Module]) -> bytes:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    key = hashlib.sha256(repr((name, host_processor(), llvmlite.__version__, sys.version)).encode() + b"".join(sources))
    path = cache_folder() / f"{key.hexdigest()[:32]}.cpu"
    with suppress(BundleError, KeyError):
        return read_archive(path, "cpu kernels", 1).arrays["code"].tobytes()
    machine, parsed = _machine(), binding.parse_assembly(str(write()))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    code = machine.emit_object(parsed)
    with suppress(OSError, ValueError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, "cpu kernels", 1, None, {"code": np.frombuffer(code, np.uint8)})
        for old in sorted(path.parent.glob("*.cpu"), key=lambda each: each.stat().st_mtime)[:-_KEPT_FILES]:
            old.unlink()
    return code


def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = host_processor()
    return binding.Target.from_default_triple().create_target_machine(cpu=cpu, features=features, opt=1, jit=True)
