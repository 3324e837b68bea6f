"""The readings model without some of its sensors. Losing a few is a change of low rank, and needs no factorisation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sensors.estimation.readings_model import Conditional
from sensors.routines import Compiler, Formula, Routine, interpreted, picked

_LEAST_ROOM, _MOST_COMPILED = 6, 32  # lost sensors. One routine serves a search for faults, and BLAS a great many
_MOST_VALUES = 2**13  # a compiled routine keeps a dozen arrays of this size on the stack
_LEAST_SHARE = 1e-6
_CACHE_VALUES = 2**21


class Subset(NamedTuple):
    """A Conditional as routines read it."""

    lost: tuple[int, ...]  # in order
    room: int  # the count of lost sensors that `packed` has room for
    precision: np.ndarray
    packed: np.ndarray  # as `unpacked` takes it

    @property
    def lost_covariance(self) -> np.ndarray:
        return self.packed[-(self.room**2) :].reshape(self.room, -1)[: len(self.lost), : len(self.lost)]


def unpacked(packed: Any, count: int) -> tuple[Any, Any, Any, Any]:
    """Whether each sensor is used, its variance, its row in the fill, and the fill. The lost covariance follows."""
    room = round((len(packed) - 3 * count + count**2 / 4) ** 0.5 - count / 2)  # its length is quadratic in it
    used, variance, rows = (packed[i * count : (i + 1) * count] for i in range(3))
    return used, variance, rows, packed[3 * count : (3 + room) * count].reshape(room, count)


class Subsets:
    """Thread-safe. It keeps nothing between calls but caches: a lasting fault asks for the same subsets each time."""

    def __init__(self, covariance: np.ndarray, compile_: Compiler) -> None:
        self._count, self._compile = len(covariance), compile_
        self.everyone = Conditional.of(covariance, np.ones(self._count, bool))
        self._routines: dict[tuple[Formula, int], Routine] = {}
        self._losing = partial(_losing, self.everyone.precision.ravel(), self.everyone.variance)
        self._all = self._packed((), self.everyone)
        self.forget()
        self.routine(self._losing, _LEAST_ROOM, lambda: [(_LEAST_ROOM,)])

    def without(self, lost: tuple[int, ...]) -> Subset:
        """`lost` is in order."""
        if (subset := self._known.get(lost)) is None:
            subset = self._lowered(lost) or self._packed(lost, self._afresh(lost))
            self._cached_values += (
                100 + subset.packed.size + self._count**2 * (subset.precision is not self._all.precision)
            )
            if self._cached_values > _CACHE_VALUES:
                self.forget()
            self._known[lost] = subset
        return subset

    def forget(self) -> None:
        self._known: dict[tuple[int, ...], Subset] = {(): self._all}
        self._cached_values = 0

    def conditional(self, subset: Subset) -> Conditional:
        used, variance, _, fill = unpacked(subset.packed, self._count)
        parts = subset.precision, used > 0, fill[: len(subset.lost)], variance, subset.lost_covariance
        return Conditional(self.everyone.covariance, *parts)

    def routine(self, formula: Formula, room: int, shapes: Callable[[], list[tuple[int, ...]]]) -> Routine:
        """For subsets with this much room."""
        if (routine := self._routines.get((formula, room))) is None:
            is_small = room <= _MOST_COMPILED and room * self._count <= _MOST_VALUES
            routine = (self._compile if is_small else interpreted)(formula, shapes())
            self._routines[formula, room] = routine
        return routine

    def _lowered(self, lost: tuple[int, ...]) -> Subset | None:
        room = max(len(lost), _LEAST_ROOM)
        packed, indices = (
            np.empty((3 + room) * self._count + room**2),
            np.array(lost + (-1,) * (room - len(lost)), float),
        )
        try:
            is_sound = self.routine(self._losing, room, lambda: [(room,)])(packed, indices)
        except np.linalg.LinAlgError:
            return None
        return Subset(lost, room, self.everyone.precision, packed) if is_sound else None

    def _afresh(self, lost: tuple[int, ...]) -> Conditional:
        return Conditional.of(self.everyone.covariance, ~np.isin(np.arange(self._count), lost))

    def _packed(self, lost: tuple[int, ...], given: Conditional) -> Subset:
        room = max(len(lost), _LEAST_ROOM)
        fill, covariance = np.zeros((room, self._count)), np.zeros((room, room))
        fill[: len(lost)], covariance[: len(lost), : len(lost)] = given.fill, given.lost_covariance
        rows = np.maximum(np.cumsum(~given.used) - 1, 0)
        packed = np.concatenate([given.used, given.variance, rows, fill.ravel(), covariance.ravel()])
        return Subset(lost, room, given.precision, packed)


def _losing(precision: np.ndarray, variance: np.ndarray, lost: Any) -> tuple[Any, Any]:
    """From the flat precision of all sensors, and indices filled up with -1: whether it is sound, and `packed`.

    With exact readings and none to spare, the subtraction loses its digits.
    """
    room, count = len(lost), len(variance)
    (row, column), (down, across) = np.indices((room, count)).reshape(2, -1), np.indices((room, room)).reshape(2, -1)
    real, index, unit, ones = lost >= 0, np.maximum(lost, 0.0), 1.0 * (down == across), np.ones(room)
    rows = picked(precision, (index * count)[row] + column) * real[row]
    block = np.where(real[down] & real[across], picked(precision, index[down] * count + index[across]), unit)
    shifts, covariance = (np.linalg.solve(block.reshape(room, room), b.reshape(room, -1)) for b in (rows, unit))
    marks = (1.0 * (lost[row] == column)).reshape(room, count)
    used, lost_variance = 1 - ones @ marks, covariance.reshape(-1)[np.arange(room) * (room + 1)] @ marks
    left = np.where(used, 1 - ones @ (rows.reshape(room, count) * shifts) * variance, variance / lost_variance)
    fill = -shifts.reshape(-1) * used[column]
    parts = [used, variance / left, np.arange(room) @ marks, fill, covariance.reshape(-1)]
    return ((left > _LEAST_SHARE) & (left < np.inf)).all(), np.concatenate(parts)
