"""What the host processor computes around any backend, in plain numpy. `cpu/host.py` does the same faster."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from sensors.routines import Compiler, Formula, interpreted

# attempt(*arguments) gives a formula's vector, or None if its truth value is false. It takes vectors as
# callers give them, and may give None for any that is not plainly of the right size: the careful way then follows.
Attempt = Callable[..., "np.ndarray | None"]


class Expansion(Protocol):
    arrays: list[np.ndarray]  # all that it reads

    @property
    def expand(self) -> Callable[..., np.ndarray]:
        """`expand(vector[, out])` gives mean + vector[first:] @ fields, from float64 to float32 of the mean's shape."""

    def only_at(self, points: np.ndarray) -> Callable[..., np.ndarray]:
        """As `expand`, but other points may be left as they were."""


class Host:
    name = "numpy"
    compile: Compiler = staticmethod(interpreted)

    def expansion(self, mean: np.ndarray, fields: np.ndarray, first: int, allowed: np.ndarray) -> Expansion:
        """`mean` has a field's shape. `allowed` is, for each field, the RMS by which it alone could be rounded."""
        return _Product(mean, fields, first)

    def attempt(self, formula: Formula, shapes: Sequence[tuple[int, ...]]) -> Attempt:
        return lambda *arguments: None

    def finite(self, count: int) -> Callable[[np.ndarray], bool]:
        """Whether all of `count` contiguous float32 are."""
        return lambda values: bool(np.isfinite(values).all())

    def extremes(self, groups: list[np.ndarray], points: int, reach: float) -> Callable[..., np.ndarray]:
        """`extremes(field, sigma)` gives flat float64 (5, groups), from `points` values in groups of distinct indices.

        The rows: the lowest value, the highest, the sum, and the lowest and highest within `reach` sigmas.
        """
        chosen, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])])

        def extremes(field: np.ndarray, sigma: np.ndarray) -> np.ndarray:
            values, widths = field.take(chosen).astype(np.float64), reach * sigma.take(chosen).astype(np.float64)
            reductions = np.minimum, np.maximum, np.add, np.minimum, np.maximum
            terms = [values] * 3 + [values - widths, values + widths]
            return np.concatenate([how.reduceat(row, starts) for how, row in zip(reductions, terms, strict=True)])

        return extremes


class _Product:
    def __init__(self, mean: np.ndarray, fields: np.ndarray, first: int) -> None:
        self.arrays, self._coefficients = [mean, fields], slice(first, first + len(fields))

    def expand(self, vector: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        mean, fields = self.arrays
        with np.errstate(all="ignore"):  # a field that is not finite becomes a status
            return np.add((vector[self._coefficients].astype(np.float32) @ fields).reshape(mean.shape), mean, out=out)

    def only_at(self, points: np.ndarray) -> Callable[..., np.ndarray]:
        return self.expand
