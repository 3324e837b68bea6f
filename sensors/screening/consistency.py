"""Whether a set of readings agree with each other."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sensors.estimation.readings_model import ReadingsModel, standing
from sensors.routines import Compiler, picked
from sensors.screening.subsets import Subset, Subsets, unpacked

PREDICTED, MISSES = 1, 2  # the rows of `Fit.values`


class Fit(NamedTuple):
    """Scaled readings, as judged by those in use. A sensor's part is how far the distance would fall without it."""

    subset: Subset
    consistent: bool
    # Flat (3, n), and then the figures below: the readings in use with predictions of the rest; each one's
    # prediction from the others in use; and the square of its miss, over the largest healthy one.
    values: np.ndarray
    distance: float  # squared
    worst: float  # the index of the largest part, and that part
    worst_part: float
    runner_up: float
    runner_up_part: float
    spare: float  # about how many sensors in use the others could do without

    def at(self, row: int, index: int) -> float:
        return self.values.item(row * len(self.subset.precision) + index)


FIGURES = len(Fit._fields) - 3


class Consistency:
    """Thread-safe."""

    def __init__(self, model: ReadingsModel, noise: np.ndarray, compile_: Compiler) -> None:
        """`noise` is the (n,) standard deviation of the scaled readings."""
        self.subsets, self._count = Subsets(model.covariance, compile_), len(noise)
        self.familiar, self.samples = float(model.familiar), float(model.samples)
        self.formula = _Formula(model.threshold**2, self.familiar, self.samples, noise**2)
        self._of_subset = self.formula.of_subset
        self.fit(np.zeros(self._count), ())

    def fit(self, z: np.ndarray, without: Iterable[int]) -> Fit:
        _, room, precision, packed = subset = self.subsets.without(tuple(sorted(without)))
        routine = self.subsets.routine(self._of_subset, room, lambda: [z.shape, precision.shape, packed.shape])
        consistent = routine(out := np.empty(3 * self._count + FIGURES), z, precision, packed)
        return Fit(subset, consistent, out, *out[-FIGURES:].tolist())


class _Formula:
    def __init__(self, limit: np.ndarray, familiar: float, samples: float, noise_variance: np.ndarray) -> None:
        self._limit, self._familiar, self._samples, self._noise_variance = limit, familiar, samples, noise_variance

    def __call__(self, z: Any, precision: Any, used_variance: Any) -> tuple[Any, Any, Any, Any]:
        """Whether filled readings are consistent; their predictions, their parts and their distance."""
        weighted = precision @ z
        distance = weighted @ z
        residuals, parts, scores = standing(weighted, distance, used_variance, self._samples)
        return (distance <= self._familiar) & (scores <= self._limit).all(), z - residuals, parts, distance

    def of_subset(self, z: Any, precision: Any, packed: Any) -> tuple[Any, Any]:
        (used, variance, rows, fill), indices = unpacked(packed, len(z)), np.arange(len(z))
        filled = np.where(used, z, picked(fill @ np.where(used, z, 0.0), rows))
        consistent, predicted, parts, distance = self(filled, precision, variance * used)
        figures, others = [distance], used
        for _ in range(2):
            largest = (ranked := np.where(others, parts, -np.inf)).max()
            figures += [((ranked == largest) * indices).max(), largest]
            others = others * (1 - (indices == figures[-2]))
        figures.append(self._noise_variance @ (used / variance))
        misses = (z - predicted) ** 2 / (self._limit * variance)
        return consistent, np.concatenate([filled, predicted, misses, *(figure[None] for figure in figures)])
