"""A task's whole call as stages: the operator's inputs, the operator, the way back to the user's points, the basis."""

import math

import numpy as np

from runtime.backends.cpu.host import CompiledHost
from runtime.backends.cpu.language import LANES
from runtime.backends.cpu.operator import CpuOperator
from runtime.backends.per_task import basis_rounding, coefficient_sizes
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import TaskSpec
from runtime.operator.grid import GridMaps, nonzero
from runtime.operator.parts import TaskParts

_CHANNEL_SHARE = 0.1  # of the budget, if the operator passed on a change of its inputs at full size


class WithOperator:
    def __init__(self, bundle: Bundle, task: TaskSpec, operator: CpuOperator, host: CompiledHost) -> None:
        parts, first = TaskParts.of(bundle, task), task.input_size - task.basis_size
        assert parts.maps and parts.weights
        maps, pixels, sizes = parts.maps, math.prod(parts.maps.shape), coefficient_sizes(parts)
        budget = basis_rounding(bundle, task)
        prepared, nearest = operator.prepare(parts.weights, maps.gain.item()), maps.nearest.astype(np.int32).ravel()
        if maps.shape != task.grid or not 0 <= nearest.min() <= nearest.max() < first:
            raise ValueError("the operator's first channel is not of the task's readings")
        middle, static = np.split(prepared.inputs[1:], [len(prepared.inputs) - 1 - len(maps.static)])
        static[:, :pixels] = maps.static.reshape(-1, pixels)
        stages, self._weights = [host.pick(prepared.inputs, nearest)], [nearest, static, *prepared.weights]
        if maps.basis is not None:
            fields = np.zeros((task.basis_size, *middle.shape), np.float32)
            fields[..., :pixels] = maps.basis.reshape(task.basis_size, len(middle), pixels)
            allowed = _CHANNEL_SHARE * budget / max(abs(maps.gain.item()), 100 * budget, 1e-30) / sizes
            channels = host.expansion(
                np.zeros(middle.size, np.float32).reshape(-1, maps.shape[1]), fields, first, allowed
            )
            stages.append(channels.stage(out=middle))
            self._weights += channels.arrays
        stages += prepared.stages
        corrections, count = [operator.output], pixels
        for taps, shares, width in _interpolations(maps):
            if taps.shape != shares.shape or taps.min() < 0 or (taps.max() + 1) * width > count:
                raise ValueError("an interpolation reads outside its source")
            self._weights += [np.ascontiguousarray(taps.T, np.int32), np.ascontiguousarray(shares.T, np.float32)]
            corrections.append(np.zeros((count := taps.shape[1] * width) + LANES, np.float32))
            stages.append(host.blend(corrections[-1], corrections[-2], self._weights[-2], self._weights[-1], width))
        if count != task.output_size:
            raise ValueError("the operator's grid does not lead to the task's points")
        mean = parts.basis.mean.reshape(bundle.manifest.shape)
        basis = host.expansion(mean, parts.basis.fields, first, budget / sizes)
        stages.append(basis.stage(plus=corrections[-1]))
        self._weights += basis.arrays
        self._lock, self._size = operator.lock, task.input_size
        self._run = host.routine(stages, (count,), operator.threads, operator.scratch_floats)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        return self.run_one(inputs.astype(np.float64).reshape(self._size))

    def run_one(self, numbers: np.ndarray) -> np.ndarray:
        """As `run`, from float64 that starts with the features."""
        with self._lock:
            return self._run(numbers)

    def weights(self) -> list[np.ndarray]:
        return self._weights


def _interpolations(maps: GridMaps) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """Taps, shares and a row's width. A grid goes along its rows first, so the larger pass is in whole rows."""
    height, width = maps.shape
    if maps.rows is None or maps.columns is None or maps.columns.shape[1] < LANES:
        return [(*maps.interpolation(), 1)] if maps.resamples else []
    (columns, shares), rows = nonzero(maps.columns), nonzero(maps.rows.T)
    taps = (columns[:, None] + width * np.arange(height)[:, None]).reshape(len(columns), -1)
    return [(taps, np.tile(shares, height), 1), (*rows, maps.columns.shape[1])]
