"""What the backends that run one row at a time have in common."""

import os
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from runtime.backends import single
from runtime.backends.host import Host
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import GraphSpec, TaskSpec
from runtime.errors import BackendError
from runtime.operator.parts import TaskParts

ROUNDING_OF_ERROR, _OF_TOLERANCE = 1 / 100, 1 / 10  # the most RMS error that rounding a basis may add
_SAMPLES = 100


class Runner(Protocol):
    def run(self, inputs: np.ndarray) -> np.ndarray: ...

    def weights(self) -> list[np.ndarray]: ...


class PerTaskBackend:
    def __init__(self, bundle: Bundle, runners: Mapping[str, Runner]) -> None:
        self._half, self._runners = bundle.manifest.precision == "fp16", runners
        self._direct = {key: runner.run_one for key, runner in runners.items() if hasattr(runner, "run_one")}

    def runner(self, spec: GraphSpec) -> Runner:
        if not (runner := self._runners.get(spec.key)):
            raise BackendError("the backend is closed")
        return runner

    def run(self, spec: GraphSpec, inputs: np.ndarray) -> list[np.ndarray]:
        return list(map(self.runner(spec).run, inputs))

    def run_one(self, spec: GraphSpec, numbers: np.ndarray) -> np.ndarray:
        if direct := self._direct.get(spec.key):
            return direct(numbers)
        return self.runner(spec).run(single(numbers[: spec.input_size]))

    def uses_fp16(self, spec: GraphSpec) -> bool:
        return self._half

    def live_weights(self) -> Iterator[np.ndarray]:
        for runner in self._runners.values():
            yield from runner.weights()

    def close(self) -> None:
        self._runners, self._direct = {}, {}


class PriorAlone:
    """A task with no operator. A model uses the `expansion` itself, and only when a caller wants the field."""

    def __init__(self, bundle: Bundle, spec: TaskSpec, host: Host) -> None:
        parts = TaskParts.of(bundle, spec)
        self._outside, self._input_size = parts.basis.outside, spec.input_size
        mean = np.where(self._outside, np.nan, parts.basis.mean).reshape(bundle.manifest.shape)
        fields, allowed = parts.basis.fields.reshape(spec.basis_size, mean.size), basis_rounding(bundle, spec)
        self.expansion = host.expansion(mean, fields, len(parts.readings.mean), allowed / coefficient_sizes(parts))

    def run(self, inputs: np.ndarray) -> np.ndarray:
        out = self.expansion.expand(inputs.astype(np.float64).reshape(self._input_size)).ravel()
        out[self._outside] = 0
        return out

    def weights(self) -> list[np.ndarray]:
        return self.expansion.arrays


def basis_rounding(bundle: Bundle, spec: TaskSpec) -> float:
    """The RMS error allowed. A model from format 1 is not rounded, so that it gives the fields that it always gave."""
    tolerance = float(bundle.arrays_of(spec).get("known.tolerance", 0)) * (bundle.manifest.trained_in > 1)
    return min(ROUNDING_OF_ERROR * spec.error_rms, _OF_TOLERANCE * tolerance)


def coefficient_sizes(parts: TaskParts) -> np.ndarray:
    """(basis_size,) the RMS of each coefficient over readings like those in training, or half its largest."""
    prior = parts.prior
    if len(prior.centres):
        some = np.linspace(0, len(prior.centres) - 1, min(len(prior.centres), _SAMPLES)).astype(int)
        each = np.array([prior.coefficients(z) ** 2 for z in prior.centres[some]])
        squares = np.maximum(each.mean(axis=0), each.max(axis=0) / 4)
    else:
        squares = (parts.readings.covariance @ prior.linear * prior.linear).sum(axis=0)
    return np.sqrt(np.maximum(squares, 1e-60))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
