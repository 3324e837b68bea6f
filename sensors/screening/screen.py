"""One snapshot: which readings to use, what the prior makes of them, and how far to trust that.

A call gives a float64 vector of *numbers*: the n scaled readings, with a prediction for each rejected one; the prior's
coefficients; the n residuals, in the sensors' units; the novelty, above 1 if unfamiliar; and a factor on sigma.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from sensors.estimation.prior import Prior
from sensors.estimation.readings_model import ReadingsModel
from sensors.layout import Layout
from sensors.ranges import Ranges
from sensors.routines import Compiler, Routine, interpreted
from sensors.screening.consistency import FIGURES, PREDICTED, Consistency, Fit
from sensors.screening.isolation import Isolation
from sensors.screening.manifold import Guard, Manifold
from sensors.screening.subsets import unpacked
from sensors.screening.verdict import Verdict
from sensors.status import EITHER, Reason, Status

NOVELTY, SIGMA_FACTOR = -2, -1  # their places among the numbers
_INCONSISTENT = f"{Reason.INCONSISTENT.text} with the other sensors: {EITHER}"
_OUTSIDE = "the readings lie outside those of training"
_CACHED_GUARDS = 32


class Screen:
    """Screens the readings of one task. It keeps no state between calls but caches, and is thread-safe."""

    def __init__(self, layout: Layout, model: ReadingsModel, prior: Prior, compile_: Compiler = interpreted) -> None:
        count, noise = len(layout.sensors), np.array([sensor.noise for sensor in layout.sensors]) / model.spread
        self.layout, self.model, self.prior, self._compile = layout, model, prior, compile_
        self.size = 2 * count + prior.linear.shape[1] + 2
        self.residuals = slice(-2 - count, -2)
        self.ranges, self.consistency = Ranges(layout), Consistency(model, noise, compile_)
        self._isolation = Isolation(layout, self.consistency)
        self._manifold = Manifold(prior, noise) if len(prior.centres) else None
        self._estimators: dict[tuple[int, ...], tuple[Guard | None, Routine]] = {}
        # The whole of a call in which all is well, as a formula of the readings. It is false for any other.
        self.all_well = _all_well(self.ranges, self.consistency, model, prior, self._estimator(())[0])

    def __call__(self, readings: np.ndarray, disabled: Collection[int] = ()) -> tuple[np.ndarray, Verdict]:
        """The numbers and the verdict. `readings` is (n,) float64 in physical units, NaN where missing."""
        reasons, numbers = self.ranges.reasons(readings, disabled), np.empty(self.size)
        if (count := len(readings) - len(reasons)) < self.layout.min_sensors:
            numbers[:] = np.nan
            return numbers, Verdict(
                Status.FAILED, reasons, f"{count} usable readings, and this task needs {self.layout.min_sensors}"
            )
        z = readings - self.model.mean
        if reasons:
            z[list(reasons)] = 0
        z /= self.model.spread
        verdict, fit = Verdict(Status.DEGRADED if reasons else Status.OK, reasons), self.consistency.fit(z, reasons)
        if not fit.consistent:
            fit = self._blame(z, fit, verdict)
        guard, estimate = self._estimator(fit.subset.lost)
        if not estimate(numbers, readings, fit.values) and not verdict.note:
            verdict.status = Status.UNFAMILIAR
            verdict.note = _OUTSIDE + self._isolation.noise_hint
        verdict.lost_covariance = fit.subset.lost_covariance
        verdict.coefficient_errors = guard.errors if guard else None
        return numbers, verdict

    def _blame(self, z: np.ndarray, fit: Fit, verdict: Verdict) -> Fit:
        if self._manifold and self._manifold.is_past_the_edge(z, unpacked(fit.subset.packed, len(z))[0] > 0):
            verdict.status, verdict.note = Status.UNFAMILIAR, _OUTSIDE + self._isolation.noise_hint
            return fit
        fit, faulty, verdict.note, rivals = self._isolation(z, fit)
        verdict.status = Status.UNFAMILIAR if verdict.note else Status.SUSPECT
        verdict.reasons.update(dict.fromkeys(faulty, _INCONSISTENT))
        verdict.doubts = {index: z.item(index) - fit.at(PREDICTED, index) for index in (*faulty, *rivals)}
        return fit

    def _estimator(self, lost: tuple[int, ...]) -> tuple[Guard | None, Routine]:
        """A linear prior has one for every set of sensors in use."""
        key = lost if self._manifold else ()
        if (found := self._estimators.get(key)) is None:
            subsets, count = self.consistency.subsets, len(self.model.mean)
            guard = self._manifold.guard(subsets.conditional(subsets.without(key))) if self._manifold else None

            def formula(readings: Any, values: Any) -> tuple[Any, Any]:
                judged = values[:count], values[count : 2 * count], values[3 * count]
                return _estimate(self.model, self.prior, guard, self.consistency.familiar, readings, *judged)

            if len(self._estimators) >= _CACHED_GUARDS:
                self._estimators = {(): self._estimators[()]}
            self._estimators[key] = found = guard, self._compile(formula, [(count,), (3 * count + FIGURES,)])
        return found


def _estimate(
    model: ReadingsModel,
    prior: Prior,
    guard: Guard | None,
    familiar: float,
    readings: Any,
    z: Any,
    predicted: Any,
    distance: Any,
) -> tuple[Any, Any]:
    """Whether a curved prior holds for filled readings z, and the numbers."""
    strangeness, factor, coefficients = guard(z) if guard else (0.0, _widening(model, distance), None)
    residuals = readings - (model.mean + predicted * model.spread)
    tail = np.maximum(distance / familiar, strangeness) * np.ones(1), factor * np.ones(1)
    return strangeness <= 1, np.concatenate(
        [z, prior.coefficients(z) if coefficients is None else coefficients, residuals, *tail]
    )


def _widening(model: ReadingsModel, distance: Any) -> Any:
    """A linear prior's factor on sigma: 1, but for readings further out than any in training and yet familiar."""
    return np.sqrt(np.maximum(np.minimum(distance, float(model.familiar)) / float(model.usual), 1.0))


def _all_well(ranges: Ranges, consistency: Consistency, model: ReadingsModel, prior: Prior, guard: Guard | None) -> Any:
    def formula(readings: Any) -> tuple[Any, Any]:
        z, everyone = model.scaled(readings), consistency.subsets.everyone
        consistent, predicted, _, distance = consistency.formula(z, everyone.precision, everyone.used_variance)
        holds, numbers = _estimate(model, prior, guard, consistency.familiar, readings, z, predicted, distance)
        return ranges.usable(readings).all() & consistent & holds, numbers

    return formula
