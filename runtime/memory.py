"""One task's tracker, as all of its streams share it: from a track to a field and a sigma."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from runtime.backends.per_task import ROUNDING_OF_ERROR
from runtime.bundle.manifest import TaskSpec
from runtime.result import Result
from runtime.source import Source
from runtime.task import Task
from sensors.estimation.dynamics import Dynamics
from sensors.estimation.filter import Filter
from sensors.estimation.gains import Uncertainty
from sensors.estimation.recurrent import Network, Recurrent
from sensors.estimation.tracking import Tracker
from sensors.routines import Compiler, interpreted

_POINTS_AT_ONCE = 20_000


def tracker_of(spec: TaskSpec, arrays: Mapping[str, np.ndarray], compile_: Compiler = interpreted) -> Tracker:
    if spec.filter and spec.filter.learned:
        return Recurrent(spec.layout, Network.from_arrays(arrays), compile_)
    return Filter(spec.layout, Dynamics.from_arrays(arrays), compile_)


class Memory:
    def __init__(self, task: Task) -> None:
        spec, arrays, snapshots = task.spec, task.arrays, task.source
        assert spec.filter
        self.step_s, self.tracker = spec.filter.step_s, tracker_of(spec, arrays, task.host.compile)
        self.snapshot_share = spec.filter.snapshot_share
        if isinstance(self.tracker, Filter):  # no other has settled gains
            self.attempt = task.host.attempt(self.tracker.routine, self.tracker.routine_shapes)
        basis, scales, estimated = (
            arrays["filter.basis"].reshape(-1, spec.output_size),
            self.tracker.scales,
            self.tracker.parts["u"],
        )
        if len(basis) > estimated.start:
            raise ValueError("the filter's basis is larger than its state")
        mean = np.where(task.parts.basis.outside, np.nan, arrays["filter.mean"])
        sizes = (
            np.sqrt(arrays["filter.start"].diagonal()[: len(basis)]) + 1e-30
            if "filter.start" in arrays
            else np.ones(len(basis))
        )
        self.source = Source(
            snapshots.scene,
            task.host.name,
            snapshots.regions,
            task.host.expansion(
                mean.reshape(snapshots.scene.shape), basis, 0, ROUNDING_OF_ERROR * spec.filter.error_rms / sizes
            ),
            _Sigma(task, self.tracker, basis, (arrays["filter.floor"] + 0 * mean).astype(np.float32)),
            self.tracker.parts["residuals"],
            lambda numbers: scales.input_mean + numbers[estimated] * scales.input_spread,
            snapshots.offset,
        )

    @cached_property
    def identity(self) -> str:
        """A saved state fits only a tracker with the same one."""
        return hashlib.sha256(
            b"".join(array.tobytes() for array in self.tracker.scales.to_arrays().values())
        ).hexdigest()


class _Sigma:
    """A filter's own variance over a floor that held-out runs set; or that floor times a network's own estimate."""

    def __init__(self, task: Task, tracker: Tracker, basis: np.ndarray, floor: np.ndarray) -> None:
        self._events, self._basis, self._floor, self._spread = task.events, basis, floor, task.spec.spread
        self._network = tracker if isinstance(tracker, Recurrent) else None
        self._trust = float(task.arrays.get("filter.trust", 1))

    def __call__(self, result: Result) -> np.ndarray:
        if self._network:
            size, doubt = self._network.errors(result.numbers)
            sigma = np.hypot(np.float32(size) * self._floor, np.float32(doubt * self._spread))
        else:
            sigma = self.of(result.uncertainty)
        return np.hypot(sigma, self._events.doubt(doubts)) if (doubts := result.verdict.doubts) else sigma

    def of(self, uncertainty: Uncertainty) -> np.ndarray:
        if uncertainty.sigma is None:
            sigma = np.hypot(self._floor, np.float32(self._trust) * spread_of(uncertainty.covariance, self._basis))
            sigma.flags.writeable = False
            uncertainty.sigma = sigma
        return uncertainty.sigma


def spread_of(covariance: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """(points,) float32: the standard deviation of a field whose first coefficients have this covariance."""
    covariance, variance = (
        covariance[: len(basis), : len(basis)].astype(np.float32),
        np.empty(basis.shape[1], np.float32),
    )
    for start in range(0, len(variance), _POINTS_AT_ONCE):
        some = basis[:, start : start + _POINTS_AT_ONCE]
        np.einsum("kp,kp->p", covariance @ some, some, out=variance[start : start + _POINTS_AT_ONCE])
    return np.sqrt(np.abs(variance))
