"""What the host processor computes around any backend, in plain numpy. `cpu/host.py` does the same faster."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from sensors.routines import Compiler, interpreted


class Expansion(Protocol):
    arrays: list[np.ndarray]  # all that it reads

    @property
    def expand(self) -> Callable[..., object]:
        """`expand(vector, out)` writes mean + vector[first:] @ fields, from float64 into flat float32."""

    def only_at(self, points: np.ndarray) -> Callable[..., object]:
        """As `expand`, but other points may be left as they were."""


class Host:
    name = "numpy"
    compile: Compiler = staticmethod(interpreted)

    def expansion(self, mean: np.ndarray, fields: np.ndarray, first: int, allowed: np.ndarray) -> Expansion:
        """`mean` has a field's shape. `allowed` is, for each field, the RMS by which it alone could be rounded."""
        return _Product(mean.ravel(), fields, first)

    def extremes(
        self, groups: list[np.ndarray], reach: float
    ) -> Callable[[np.ndarray, np.ndarray, np.ndarray], object]:
        """`extremes(out, field, sigma)` fills float64 (5, groups) from flat float32, for groups of points.

        The rows: the lowest value, the highest, the sum, and the lowest and highest within `reach` sigmas.
        """
        points, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])])

        def extremes(out: np.ndarray, field: np.ndarray, sigma: np.ndarray) -> None:
            values, widths = field[points].astype(np.float64), reach * sigma[points].astype(np.float64)
            reductions = np.minimum, np.maximum, np.add, np.minimum, np.maximum
            for row, reduce, terms in zip(
                out, reductions, [values] * 3 + [values - widths, values + widths], strict=True
            ):
                reduce.reduceat(terms, starts, out=row)

        return extremes


class _Product:
    def __init__(self, mean: np.ndarray, fields: np.ndarray, first: int) -> None:
        self.arrays, self._coefficients = [mean, fields], slice(first, first + len(fields))

    def expand(self, vector: np.ndarray, out: np.ndarray) -> None:
        mean, fields = self.arrays
        with np.errstate(all="ignore"):  # a field that is not finite becomes a status
            np.add(vector[self._coefficients].astype(np.float32) @ fields, mean, out=out.reshape(-1))

    def only_at(self, points: np.ndarray) -> Callable[..., object]:
        return self.expand
