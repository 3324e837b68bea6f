"""Straight-line numpy functions, which a runtime may record once and replay faster."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Formula = Callable[..., tuple[Any, Any]]  # from float64 arrays to a truth value and one vector
Routine = Callable[..., bool]  # routine(out, *arrays) writes that vector into `out`, and returns the truth value
# A routine checks nothing: its arrays must be C-ordered float64, of the shapes that it was made for.
Compiler = Callable[[Formula, Sequence[tuple[int, ...]]], Routine]


def interpreted(formula: Formula, shapes: Sequence[tuple[int, ...]]) -> Routine:
    """The compiler that leaves the work to numpy."""

    def routine(out: np.ndarray, *arrays: np.ndarray) -> bool:
        with np.errstate(all="ignore"):  # what is not finite fails the formula's test
            passed, out[:] = formula(*arrays)
        return bool(passed)

    return routine


def picked(vector: Any, indices: Any) -> Any:
    """In a formula, by indices that it has computed."""
    return np.take_along_axis(vector, indices.astype(int), 0)
