"""The error bar of a snapshot."""

import numpy as np

from runtime.local_events import LocalEvents
from runtime.operator.error_scale import ErrorScale
from runtime.operator.parts import TaskParts
from runtime.result import Result
from sensors.screening.screen import NOVELTY, SIGMA_FACTOR

_LARGEST = 3e38  # so that the cast to float32 cannot overflow


class SnapshotSigma:
    """The held-out error map as it applies to one call, widened by lost sensors, by doubts and by novelty."""

    def __init__(self, parts: TaskParts, events: LocalEvents) -> None:
        self._parts, self._events = parts, events
        self._map = np.ascontiguousarray(parts.basis.sigma, np.float32).view()
        self._map.flags.writeable = False
        self.scale = (
            ErrorScale(parts.error_network, parts.basis, parts.maps) if parts.error_network and parts.maps else None
        )

    def __call__(self, result: Result) -> np.ndarray:
        """Flat float32. It is read-only where other calls share it."""
        numbers, verdict, sigma = result.numbers, result.verdict, self._map
        factor, widening = numbers.item(SIGMA_FACTOR), max(1.0, numbers.item(NOVELTY))
        if self.scale and result.field_sample is not None:
            coefficients = numbers[len(self._parts.readings.mean) : self._parts.spec.input_size]
            sigma, factor = self.scale(coefficients, result.field_sample), max(1.0, factor)
            sigma *= self._map
        if not (verdict.reasons or verdict.doubts or widening > 1):
            return sigma if factor == 1 else sigma * np.float32(factor)
        with np.errstate(all="ignore"):
            variance = (sigma.astype(np.float64) * factor) ** 2
            variance = (variance + self._of_lost_sensors(result) if verdict.reasons else variance) * widening
            if verdict.doubts:
                variance += self._events.doubt(verdict.doubts) ** 2
            return np.minimum(np.sqrt(variance), _LARGEST).astype(np.float32)

    def _of_lost_sensors(self, result: Result) -> np.ndarray:
        """The variance that they would have removed."""
        verdict, parts = result.verdict, self._parts
        count, moves, covariance = len(parts.readings.mean), verdict.coefficient_errors, verdict.lost_covariance
        assert covariance is not None
        if moves is None:
            strengths, directions = np.linalg.eigh(covariance)
            lost = parts.prior.jacobian(result.numbers[:count])[sorted(verdict.reasons)]
            moves = (directions * np.sqrt(np.abs(strengths))).T @ lost
        through_prior = ((moves.astype(np.float32) @ parts.basis.fields).astype(np.float64) ** 2).sum(axis=0)
        return through_prior + parts.spec.loss_of_sensors**2 * np.trace(covariance) / count
