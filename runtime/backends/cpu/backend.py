"""The `cpu` backend: kernels that are compiled at load, for the operator and for all around it."""

import math
from typing import TYPE_CHECKING

import numpy as np

from runtime.backends.cpu.host import CompiledHost
from runtime.backends.cpu.language import LANES
from runtime.backends.fallback import forecaster_sessions
from runtime.backends.per_task import (
    PerTaskBackend,
    PriorAlone,
    Runner,
    available_cores,
    basis_expansion,
    coefficient_sizes,
)
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import OperatorSpec, TaskSpec
from runtime.errors import BackendError
from runtime.operator.grid import GridMaps, nonzero
from runtime.operator.parts import TaskParts

if TYPE_CHECKING:
    from runtime.backends.cpu.mesh_operator import CpuMeshOperator
    from runtime.backends.cpu.operator import CpuOperator

_CHANNEL_ROUNDING = 2e-5  # RMS, of channels whose own RMS is about 1


class CpuBackend(PerTaskBackend):
    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        manifest, threads = bundle.manifest, threads or available_cores()
        try:
            self.host = host = CompiledHost(threads)
        except (OSError, RuntimeError) as error:
            raise BackendError(f"its kernels cannot start ({error})") from error
        runners: dict[str, Runner] = {
            task.key: PriorAlone(bundle, task, host) for task in manifest.tasks if not task.grid
        }
        for grid in {task.grid for task in manifest.tasks}:
            if grid and manifest.operator:
                operator = _operator(manifest.operator, grid, threads)
                runners |= {t.key: _WithOperator(bundle, t, operator, host) for t in manifest.tasks if t.grid == grid}
        super().__init__(bundle, runners | forecaster_sessions(bundle, threads))


def _operator(spec: OperatorSpec, grid: tuple[int, int], threads: int) -> "CpuOperator | CpuMeshOperator":
    from runtime.backends.cpu.mesh_operator import CpuMeshOperator
    from runtime.backends.cpu.operator import CpuOperator

    return (CpuMeshOperator if spec.on_mesh else CpuOperator)(spec, grid, threads)


class _WithOperator:
    """The operator's inputs, the operator, the way back to the user's points, and the basis."""

    def __init__(
        self, bundle: Bundle, task: TaskSpec, operator: "CpuOperator | CpuMeshOperator", host: CompiledHost
    ) -> None:
        parts = TaskParts.of(bundle, task)
        assert parts.maps and parts.weights
        maps, pixels = parts.maps, math.prod(parts.maps.shape)
        self._operator, self._weights, self._task = operator, operator.prepare(parts), task
        self._nearest, self._static, self._gain = maps.nearest.ravel(), maps.static.ravel(), maps.gain
        self._middle = slice(pixels, parts.weights.spec.inputs * pixels - maps.static.size)
        self._channels = None
        if maps.basis is not None:
            allowed = _CHANNEL_ROUNDING * (bundle.manifest.trained_in > 1) / coefficient_sizes(parts)
            zeros = np.zeros(self._middle.stop - pixels, np.float32).reshape(-1, maps.shape[1])
            self._channels = host.expansion(zeros, maps.basis, task.input_size - task.basis_size, allowed)
        self._blends = [(host.blend(*plan), plan[0].shape[1] * plan[3]) for plan in _interpolations(maps)]
        if (self._blends[-1][1] if self._blends else pixels) != task.output_size:
            raise ValueError("the operator's grid does not lead to the task's points")
        self._basis = basis_expansion(bundle, parts, host, parts.basis.mean)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        features = inputs.astype(np.float64).reshape(self._task.input_size)
        channels = np.empty(self._middle.stop + len(self._static), np.float32)
        inputs.take(self._nearest, out=channels[: self._middle.start], mode="clip")
        channels[self._middle.stop :] = self._static
        if self._channels:
            self._channels.expand(features, channels[self._middle])
        output = self._operator.run(self._weights, channels)
        correction = np.zeros(len(output) + LANES, np.float32)  # the kernels read and write whole vectors
        with np.errstate(all="ignore"):  # a field that is not finite becomes a status, further up
            np.multiply(output, self._gain, out=correction[:-LANES])
        for blend, size in self._blends:
            blend(wider := np.empty(size + LANES, np.float32), correction)
            correction = wider
        self._basis.expand(features, field := np.empty(self._task.output_size, np.float32), correction)
        return field

    def weights(self) -> list[np.ndarray]:
        channels = self._channels.arrays if self._channels else []
        return [self._nearest, self._static, self._gain, *channels, *self._weights.arrays, *self._basis.arrays]


def _interpolations(maps: GridMaps) -> list[tuple[np.ndarray, np.ndarray, int, int]]:
    """The arguments of each `blend`. A grid goes along its rows first, so that the larger pass is in whole rows."""
    height, width = maps.shape
    if maps.rows is None or maps.columns is None:
        return [(*maps.interpolation(), height * width, 1)] if maps.resamples else []
    (columns, shares), rows = nonzero(maps.columns), nonzero(maps.rows.T)
    taps = (columns[:, None] + width * np.arange(height)[:, None]).reshape(len(columns), -1)
    return [(taps, np.tile(shares, height), height * width, 1), (*rows, height, maps.columns.shape[1])]
