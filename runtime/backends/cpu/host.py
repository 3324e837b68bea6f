"""The host's work in compiled kernels. They do not depend on the model, so a process loads them once."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.builtins import binder, link_python, stock_of
from runtime.backends.cpu.code import compiled
from runtime.backends.cpu.expansion import PackedBasis, write_expansion
from runtime.backends.cpu.gathers import RUN, runs_of, write_blend, write_extremes, write_finite, write_pick
from runtime.backends.cpu.jobs import Stage, plan_of, write_runner
from runtime.backends.cpu.language import LANES
from runtime.backends.cpu.packing import pack
from runtime.backends.cpu.tape import assemble, write_interpreter
from runtime.backends.host import Attempt, Host
from sensors.routines import Formula, Routine

_BLENDED_AT_ONCE = 8192  # values in a job


def host_module() -> ir.Module:
    module = ir.Module()
    for write in (
        write_interpreter,
        write_runner,
        write_expansion,
        write_pick,
        write_blend,
        write_finite,
        write_extremes,
    ):
        write(module)
    return module


@cache
def _compiled() -> tuple[dict[str, int], dict[str, Callable[..., Callable[..., Any]]]]:
    link_python()
    engine = compiled("host", host_module)
    jobs = {name: engine.get_function_address(name) for name in ("expand", "pick", "blend")}
    return jobs, {name: binder(engine, name) for name in ("replay", "attempt", "run", "finite", "extremes")}


class CompiledHost(Host):
    name = "cpu"

    def __init__(self, threads: int) -> None:
        (self._jobs, self._bind), self._threads = _compiled(), threads

    def compile(self, formula: Formula, shapes: Sequence[tuple[int, ...]]) -> Routine:
        return self._bind["replay"](*assemble(formula, shapes))

    def attempt(self, formula: Formula, shapes: Sequence[tuple[int, ...]]) -> Attempt:
        return self._bind["attempt"](*assemble(formula, shapes))

    def expansion(self, mean: np.ndarray, fields: np.ndarray, first: int, allowed: np.ndarray) -> PackedBasis:
        packing = pack(mean.ravel(), fields.reshape(len(allowed), mean.size), allowed, mean.shape[-1])
        coefficients = range(first, first + len(allowed))
        return PackedBasis(packing, mean.shape, coefficients, self._jobs["expand"], self._bind["run"], self._threads)

    def finite(self, count: int) -> Callable[[np.ndarray], bool]:
        return self._bind["finite"](np.array([count], np.int64), None) if count >= LANES else super().finite(count)

    def extremes(self, groups: list[np.ndarray], points: int, reach: float) -> Callable[..., np.ndarray]:
        if points < RUN:
            return super().extremes(groups, points, reach)
        arrays, stock = [*runs_of(groups, points), np.array([reach])], stock_of((5 * len(groups),), np.float64)
        plan = np.array([*(array.ctypes.data for array in arrays), id(stock), len(groups)], np.int64)
        return self._bind["extremes"](plan, (arrays, stock))

    def routine(
        self, stages: Sequence[Stage], shape: tuple[int, ...], threads: int, scratch_floats: int
    ) -> Callable[..., np.ndarray]:
        """`routine(vector)` does the stages."""
        return self._bind["run"](*plan_of(stages, shape, threads, True, scratch_floats))

    def pick(self, out: np.ndarray, places: np.ndarray) -> Stage:
        """From a call's vector, at int32 places."""
        table = np.array([out.ctypes.data, places.ctypes.data, places.max()], np.int64)
        return Stage(self._jobs["pick"], table, len(places), 1, (out, places))

    def blend(self, out: np.ndarray, source: np.ndarray, taps: np.ndarray, shares: np.ndarray, width: int) -> Stage:
        """Between rows of 1 float, or of at least LANES. `taps` is int32 (rows out, taps), and `shares` float32."""
        table = np.array(
            [*(a.ctypes.data for a in (out, source, taps, shares)), *taps.shape, width, taps.max()], np.int64
        )
        rows = max(1, _BLENDED_AT_ONCE // (width if width > 1 else LANES))
        return Stage(self._jobs["blend"], table, rows, -(-len(taps) // rows), (out, source, taps, shares))
