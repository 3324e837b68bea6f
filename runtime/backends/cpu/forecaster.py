"""A forecaster's CNO as stages of compiled jobs. Its arrays are named as in trainer/forecast/cno.py."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.cno_jobs import Activation, convolve
from runtime.backends.cpu.code import compiled
from runtime.backends.cpu.host import CompiledHost
from runtime.backends.cpu.jobs import JOB, Stage, threads_for
from runtime.backends.cpu.language import LANES, Function, View, aligned_zeros, padded
from runtime.bundle.manifest import ForecasterSpec
from runtime.forking import new_lock
from runtime.operator.resampling import SLOPE

FORCING = "forcing"  # among a forecaster's exported arrays. Without it, ONNX Runtime runs the graph, which holds it


class CpuForecaster:
    """Calls from several threads take turns."""

    def __init__(
        self, spec: ForecasterSpec, arrays: Mapping[str, np.ndarray], host: CompiledHost, threads: int
    ) -> None:
        self._arrays, self._weights, self._lock = arrays, list[np.ndarray](), new_lock()
        self._steps: list[tuple[Callable[..., None], int, list[np.ndarray]]] = []  # a job, its count, its arrays
        self._fields, self._around = len(spec.fields), np.arange(-1, spec.grid + 1) % spec.grid
        self._input = _value(spec.grid, self._fields + len(arrays[FORCING]))
        self._put(self._input[:, self._fields :], arrays[FORCING])
        self._weights.append(self._input[:, self._fields :])
        last = self._convolve("network.2", self._level("network.1", self._convolve("network.0", self._input)))
        self._output = last[1:-1, :, 1 : spec.grid + 1].swapaxes(0, 1)
        engine = compiled(repr([SLOPE, *([a.shape for a in step[2]] for step in self._steps)]), self._module)
        stages = [
            Stage(
                engine.get_function_address(f"step{i}"), np.array([a.ctypes.data for a in own]), 0, count, (engine, own)
            )
            for i, (_, count, own) in enumerate(self._steps)
        ]
        scratch = max(job.scratch_floats for job, *_ in self._steps if isinstance(job, Activation))
        self._run = host.routine(stages, (1,), threads_for(spec.grid**2, threads), scratch)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        with self._lock:
            self._put(self._input[:, : self._fields], inputs.reshape(self._output.shape))
            self._run(inputs)
            return self._output.flatten()

    def weights(self) -> list[np.ndarray]:
        return [array for array in self._weights if array.size]

    def _put(self, value: np.ndarray, planes: np.ndarray) -> None:
        value[..., : len(self._around)] = planes.take(self._around, 1).take(self._around, 2).swapaxes(0, 1)

    def _level(self, name: str, x: np.ndarray) -> np.ndarray:
        if f"{name}.join.weight" not in self._arrays:
            return self._residual(name, x)
        n, channels = len(x) - 2, x.shape[1]
        both = _value(n, 2 * channels)
        self._residual(f"{name}.skip", x, both[:, :channels])
        inner = self._level(f"{name}.detour.1", self._block(f"{name}.detour.0", x, n // 2))
        self._block(f"{name}.detour.2", inner, n, both[:, channels:])
        return self._convolve(f"{name}.join", both)

    def _residual(self, name: str, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self._convolve(f"{name}.1", self._block(f"{name}.0", x, len(x) - 2), out, x)

    def _block(self, name: str, x: np.ndarray, new: int, out: np.ndarray | None = None) -> np.ndarray:
        x, activation = self._convolve(f"{name}.0", x), Activation(len(x) - 2, new)
        out = _value(new, x.shape[1]) if out is None else out
        if out.shape[1] != x.shape[1]:
            raise ValueError(f"{name} gives another count of channels")
        self._steps.append((activation, x.shape[1], [out, x, *map(self._weight, activation.arrays())]))
        return out

    def _convolve(self, name: str, x: np.ndarray, out: np.ndarray | None = None, *plus: np.ndarray) -> np.ndarray:
        """Weights that do not fit raise ValueError."""
        kernel, bias = (self._arrays[f"{name}.{part}"] for part in ("weight", "bias"))
        out, count = _value(len(x) - 2, len(bias)) if out is None else out, len(bias)
        if kernel.shape != (count, x.shape[1], 3, 3) or any(value.shape[1] != count for value in (out, *plus)):
            raise ValueError(f"{name} has another shape")
        weights = self._weight(kernel.transpose(3, 0, 2, 1).reshape(3, count, -1)), self._weight(bias)
        self._steps.append((convolve, len(out), [out, x, *weights, *plus]))
        return out

    def _weight(self, array: np.ndarray) -> np.ndarray:
        self._weights.append(copy := aligned_zeros(array.shape))
        copy[...] = array
        return copy

    def _module(self) -> ir.Module:
        module = ir.Module()
        for index, (write, _, arrays) in enumerate(self._steps):
            f = Function(module, f"step{index}", JOB)
            table, *_, job = f.arguments
            views = [
                View(f, table.address(i).pointer, a.shape, tuple(s // 4 for s in a.strides))
                for i, a in enumerate(arrays)
            ]
            write(f, job, *views)
            f.end()
        return module


def _value(points: int, channels: int) -> np.ndarray:
    """The first point of each row starts a cache line, and whole vectors may reach past the last."""
    shape = points + 2, channels, padded(points) + 2 * LANES
    return aligned_zeros((math.prod(shape) + LANES,))[LANES - 1 : -1].reshape(shape)
