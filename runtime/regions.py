"""A field in the operator's terms: each region's extremes and margin, the peak, and the alarms."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from runtime.backends.host import Host
from runtime.bundle.manifest import Limits

MEMBERS = "regions/members"  # the array, (regions, points) bool, that goes with `Manifest.regions`
ALARM_SIGMAS = 2.5  # a point at its limit is within this of it in 99.4% of calls, if the error is Gaussian
_EASED_SIGMAS, _EASED_CALLS = 3.5, 10  # a stream drops an alarm after this many calls in a row this far inside,
_CLEAR_SIGMAS = 5.0  # or at once this far inside


class Region(NamedTuple):
    """In the task's unit. All are NaN on a FAILED call, and for a region outside the task's domain."""

    min: float
    max: float
    mean: float  # over its points
    sigma: float  # of `margin`; with no limit, of `max`. It allows for a less certain point near the extreme
    margin: float  # from the field to the nearer limit: negative past it, and infinite with no limit


class Peak(NamedTuple):
    """The field's highest value. On a FAILED call the numbers are NaN, and `point` is -1."""

    value: float
    point: int  # index into the flattened field
    position: tuple[float, ...]  # x, y and, in three dimensions, z
    sigma: float


class Summary(Mapping[str, Region]):
    """Each region by name."""

    def __init__(self, columns: dict[str, int | None], limited: dict[str, int], table: np.ndarray, calm: bool) -> None:
        """`table` holds a row of each of Region's figures. `calm` is whether no region has an alarm."""
        self._columns, self._limited, self._table, self.calm = columns, limited, table, calm

    def __getitem__(self, name: str) -> Region:
        column = self._columns[name]
        return Region._make([math.nan] * 5 if column is None else self._table[column :: len(self._table) // 5].tolist())

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return repr(dict(self))

    def figures(self) -> np.ndarray:
        """(regions, 5): each Region as a row."""
        if None not in self._columns.values():
            return self._table.reshape(5, -1).T
        return np.array(list(self.values()))

    def within(self, sigmas: float) -> tuple[str, ...]:
        """The regions that are not this far inside their limits, which those of which nothing is known are not."""
        sigma, margin = self._table.reshape(5, -1)[3:].tolist()
        return tuple(name for name, i in self._limited.items() if not margin[i] >= sigmas * sigma[i])

    @property
    def alarms(self) -> tuple[str, ...]:
        return () if self.calm else self.within(ALARM_SIGMAS)


class RegionMap:
    """The regions and limits of one task. It holds no view of the bundle."""

    def __init__(self, points: Mapping[str, np.ndarray], size: int, limits: Mapping[str, Limits], host: Host) -> None:
        """`points` has each region's indices among `size` and within the task's domain, perhaps none."""
        filled = {name: indices for name, indices in points.items() if len(indices)}
        self._columns = dict.fromkeys(points) | {name: i for i, name in enumerate(filled)}
        self.limited = {name: i for i, name in enumerate(filled) if name in limits}
        self.points = np.concatenate([np.zeros(0, int), *filled.values()])
        self._size = 5 * len(filled)
        self._unknown = Summary(self._columns, self.limited, np.broadcast_to(np.nan, self._size), not filled)
        if filled:
            low, high = np.array([limits.get(name, Limits()).bounds for name in filled]).T
            counts = np.array([len(indices) for indices in filled.values()])
            self._extremes = host.extremes(list(filled.values()), size, ALARM_SIGMAS)
            formula, shapes = partial(_figures, counts, low, high), [(self._size,)]
            self._if_calm, self._figures = host.attempt(formula, shapes), host.compile(formula, shapes)

    def summary(self, field: np.ndarray, sigma: np.ndarray) -> Summary:
        """From a field and its sigma, of which only the regions' points are read. There must be some."""
        table, calm = self._if_calm(extremes := self._extremes(field, sigma)), True
        if table is None:
            calm = self._figures(table := np.empty(self._size), extremes)
        return Summary(self._columns, self.limited, table, calm)

    def unknown(self) -> Summary:
        """For a FAILED call, or where no region has a point."""
        return self._unknown


def _figures(counts: np.ndarray, low: np.ndarray, high: np.ndarray, extremes: Any) -> tuple[Any, Any]:
    lowest, highest, total, floor, ceiling = (extremes.reshape(5, -1)[row] for row in range(5))
    margin = np.minimum(high - highest, lowest - low)
    reach = np.where(
        np.isfinite(low) | np.isfinite(high), margin - np.minimum(high - ceiling, floor - low), ceiling - highest
    )
    return (reach <= margin).all(), np.concatenate([lowest, highest, total / counts, reach / ALARM_SIGMAS, margin])


class AlarmLatch:
    """Holds a stream's alarms, so that one does not chatter while its region stays near the limit."""

    def __init__(self, held: Mapping[str, int] | None = None) -> None:
        self.held = dict(held or {})  # for each alarm, the calls left before it may drop: all of the state

    def __call__(self, summary: Summary) -> tuple[str, ...]:
        """Take the next call's summary, and give its alarms."""
        if summary.calm and not self.held:
            return ()
        renewed, held = {*summary.alarms, *(self.held.keys() & summary.within(_EASED_SIGMAS))}, {}
        for name in summary.within(_CLEAR_SIGMAS):
            if left := _EASED_CALLS if name in renewed else max(self.held.get(name, 0) - 1, 0):
                held[name] = left
        self.held = held
        return tuple(held)
