"""An operator's program made ready to run: its code, its memory, and each task's weights as it wants them."""

import math
from dataclasses import dataclass

import numpy as np

from runtime.backends.cpu.code import compiled
from runtime.backends.cpu.grid_program import GridProgram
from runtime.backends.cpu.jobs import Stage, threads_for
from runtime.backends.cpu.language import LANES, aligned_zeros
from runtime.backends.cpu.mesh_program import MeshProgram
from runtime.bundle.manifest import OperatorSpec
from runtime.forking import new_lock
from runtime.operator.weights import OperatorWeights


@dataclass(frozen=True)
class Prepared:
    inputs: np.ndarray  # (inputs, pixels or a few more), for the caller to fill
    weights: list[np.ndarray]  # all else that the stages read
    stages: list[Stage]


class CpuOperator:
    """One operator shape on one grid or mesh, for any number of tasks. Their calls take turns at `lock`."""

    def __init__(self, spec: OperatorSpec, grid: tuple[int, int], threads: int) -> None:
        self._program = program = (MeshProgram if spec.on_mesh else GridProgram)(spec, grid)
        self._engine = compiled(repr((spec, grid)), program.module)
        # What reads the output takes whole vectors.
        self._memory = {name: aligned_zeros((math.prod(shape) + LANES,)) for name, shape in program.working.items()}
        self.output, self.lock, self.scratch_floats = self._memory["output"], new_lock(), program.scratch_floats
        self.threads = threads_for(math.prod(grid), min(threads, program.row_jobs))

    def prepare(self, weights: OperatorWeights, gain: float) -> Prepared:
        """Every array is fitted to the shape that the program was written for, or raises ValueError."""
        shapes = self._program.shapes
        own = {name: _fitted(array, shapes[name]) for name, array in self._program.arrays(weights, gain).items()}
        arrays = {"inputs": aligned_zeros(shapes["inputs"]), **self._memory, **own}
        table = np.array([arrays[name].ctypes.data for name in shapes], np.uint64)
        stages = [
            Stage(self._engine.get_function_address(job), table, layer, count, (self._engine, arrays))
            for job, layer, count in self._program.stages
        ]
        return Prepared(arrays["inputs"], list(own.values()), stages)


def _fitted(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape and array.dtype == np.float32 and array.flags.c_contiguous and not array.ctypes.data % 64:
        return array  # so the bulk of a model is read in place
    result = aligned_zeros(shape)
    result[tuple(map(slice, array.shape))] = array
    return result
