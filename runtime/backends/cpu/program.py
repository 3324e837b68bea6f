"""What the operator's programs share: their arrays by name, their stages, and the pointwise layers at either end."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.jobs import JOB
from runtime.backends.cpu.kernels import dot, gelu_in_place, product
from runtime.backends.cpu.language import Function, Int, View, padded
from runtime.bundle.manifest import OperatorSpec
from runtime.operator.weights import OperatorWeights, Pointwise

Shapes = dict[str, tuple[int, ...]]
Arrays = dict[str, View]
_PIXELS = 24  # that go through the wide hidden layer at a time, within the first-level cache


class Program(ABC):
    """A job's table holds the addresses of the arrays of `shapes`, in order."""

    working: Shapes  # arrays that all tasks share. The first is the output
    fixed: Shapes  # a task's own, after the pointwise layers
    scratch: Shapes  # a thread's own

    def __init__(self, spec: OperatorSpec, pixels: int, row_jobs: int, spectrum_jobs: int) -> None:
        self.spec, self.channels, self.row_jobs = spec, padded(spec.width), row_jobs
        c, self._hidden = self.channels, padded(spec.hidden)
        ends = [(spec.inputs, self._hidden), (self._hidden,), (self._hidden, c), (c,)]
        ends += [(c, self._hidden), (self._hidden,), (self._hidden, 1), (1,)]
        self._ends: Shapes = dict(zip(Pointwise.keys("lift") + Pointwise.keys("project"), ends, strict=True))
        self._inputs: Shapes = {"inputs": (spec.inputs, pixels)}
        rounds = [[("spectrum", i, spectrum_jobs), ("layer", i, row_jobs)] for i in range(spec.layers)]
        self.stages = sum(rounds, [("lift", 0, row_jobs)])  # each one's job, its argument, and its count

    @property
    def shapes(self) -> Shapes:
        return self._inputs | self.working | self._ends | self.fixed

    @property
    def scratch_floats(self) -> int:
        return _PIXELS * self._hidden + sum(map(math.prod, self.scratch.values()))

    def arrays(self, weights: OperatorWeights, gain: float) -> dict[str, np.ndarray]:
        """A task's own, each perhaps smaller than its shape."""
        last = weights.project.weight1 * gain, weights.project.bias1 * gain
        return dict(zip(self._ends, (*weights.lift, *weights.project[:2], *last), strict=True)) | self._arrays(weights)

    def module(self) -> ir.Module:
        module = ir.Module()
        for name, write in (("lift", self._lift), ("spectrum", self._spectrum), ("layer", self._layer)):
            f = Function(module, name, JOB)
            table, scratch, _, layer, job = f.arguments
            arrays = {key: table.address(i).dense(*shape) for i, (key, shape) in enumerate(self.shapes.items())}
            for key, shape in (self.scratch | {"hidden": (_PIXELS, self._hidden)}).items():
                arrays[key], scratch = scratch.dense(*shape), scratch.shifted(math.prod(shape))
            write(f, arrays, layer, job)
            f.end()
        return module

    @abstractmethod
    def _arrays(self, weights: OperatorWeights) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _lift(self, f: Function, a: Arrays, layer: Int, job: Int) -> None: ...

    @abstractmethod
    def _spectrum(self, f: Function, a: Arrays, layer: Int, job: Int) -> None: ...

    @abstractmethod
    def _layer(self, f: Function, a: Arrays, layer: Int, job: Int) -> None: ...


def lift(a: Arrays, out: View, first_pixel: Int) -> None:
    with _hidden(a, "lift", a["inputs"].transposed(1, 0).part(first_pixel, out.shape[0])) as (start, hidden):
        product(out.part(start, hidden.shape[0]), hidden, a["lift.1.weight"], a["lift.1.bias"])


def project(a: Arrays, rows: View, first_pixel: Int) -> None:
    with _hidden(a, "project", rows) as (start, hidden):
        dot(a["output"].shifted(first_pixel + start), hidden, a["project.1.weight"], a["project.1.bias"])


@contextmanager
def _hidden(a: Arrays, name: str, rows: View) -> Iterator[tuple[Int, View]]:
    """The hidden layer, a few pixels at a time, with the first one's place. The last few overlap those before."""
    total = rows.shape[0]
    count = min(
        range(min(total, _PIXELS // 2), min(total, _PIXELS) + 1), key=lambda n: -(-total // n) * (n + 1 + n % 2)
    )
    with rows.code.loop(total, count) as first:
        start, hidden = first.at_most(total - count), a["hidden"].part(0, count)
        product(hidden, rows.part(start, count), a[f"{name}.0.weight"], a[f"{name}.0.bias"])
        gelu_in_place(hidden)
        yield start, hidden
