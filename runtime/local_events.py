"""The shape of heat that no model foresaw: what it could hide near one sensor, and where several sensors put it."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from runtime.scene import Scene

_BESIDE = 1.5  # two sigma then reaches a hot spot of three times what the sensor sees of it
_SITES = 400
_REACHES = (0.3, 0.6, 1.2)  # of an event, in sensor spacings


class Event(NamedTuple):
    """Something real that neighbouring sensors confirm and no input explains."""

    point: int  # its likely place: an index into the flattened field
    position: tuple[float, ...]
    size: float  # what it adds to the field there, in the task's unit


class LocalEvents:
    """Residuals are scaled, as z is. Fields are flat float32, in the task's unit."""

    def __init__(self, scene: Scene, places: np.ndarray | None, inside: np.ndarray, reading_spread: np.ndarray) -> None:
        """`places` are coordinates whose distances follow the structure, if the task has them."""
        spec = scene.spec
        self._scene, self._given, self._inside, self._sensors = scene, places, inside, spec.layout.points
        self._sizes = np.full(len(reading_spread), spec.spread) if spec.layout.own_readings else reading_spread
        self._bumps: dict[int, np.ndarray] = {}

    def doubt(self, residuals: Mapping[int, float]) -> np.ndarray:
        """A deviation that covers these readings being right, and the hottest place being beside the sensor."""
        total = np.zeros(len(self._inside), np.float32)
        for sensor, residual in residuals.items():
            np.maximum(
                total,
                np.float32(min(_BESIDE * abs(residual) * self._sizes[sensor], 1e18)) * self._bump(sensor),
                out=total,
            )
        return total

    def are_neighbours(self, a: int, b: int) -> bool:
        return self._sensors is not None and self._apart[a, b] <= 2 * max(self._spacing[a], self._spacing[b])

    def fit(self, residuals: np.ndarray, used: np.ndarray, absorbed: np.ndarray) -> tuple[Event, np.ndarray]:
        """The source that best explains the residuals of the sensors in use, and a field that passes through them.

        `absorbed` is what an estimated load has already taken out of the residuals: it still tells of the place.
        """
        assert self._sensors is not None  # no two sensors are neighbours otherwise
        seen, whole = ((values * self._sizes)[used] for values in (residuals, residuals + absorbed))
        at = self._sensors[used]
        reaches = np.median(self._spacing) * np.array(_REACHES)
        shapes = np.exp(-self._site_distances[:, used] / reaches[:, None, None])
        centred = shapes - shapes.mean(axis=2, keepdims=True)  # all warms somewhat, wherever the source is
        weights = 1 / ((centred**2).sum(axis=2) + 0.01)  # damped: no huge source where no sensor sees
        reach, site = np.unravel_index((weights * (centred @ whole) ** 2).argmax(), weights.shape)
        point, size = int(self._sites[site]), weights[reach, site] * centred[reach, site] @ seen
        field = size * np.exp(-self._distances([point])[0] / reaches[reach])
        field += (seen - field[at]).mean()
        kernel = np.exp(-self._distances(at) / np.float32(reaches[-1]))
        field += np.linalg.solve(kernel[:, at] + 0.01 * np.eye(len(at)), seen - field[at]).astype(np.float32) @ kernel
        return Event(point, self._scene.position(point), float(field[point])), field.astype(np.float32)

    def _bump(self, sensor: int) -> np.ndarray:
        if self._sensors is None:
            return np.ones(1, np.float32)
        if (bump := self._bumps.get(sensor)) is None:
            bump = np.exp(
                -((self._distances([self._sensors[sensor]])[0] / np.float32(0.7 * self._spacing[sensor])) ** 2)
            )
            self._bumps = {**dict(list(self._bumps.items())[-15:]), sensor: bump}
        return bump

    def _distances(self, points: "np.ndarray | list[int]", others: "np.ndarray | slice" = slice(None)) -> np.ndarray:
        rest = self._places[others]
        return np.stack([np.sqrt(np.einsum("ij,ij->i", *[rest - place] * 2)) for place in self._places[points]])

    @cached_property
    def _places(self) -> np.ndarray:
        if self._given is not None:
            return self._given
        positions = self._scene.positions(np.arange(len(self._inside)))
        return ((positions - positions.min(axis=0)) / (np.ptp(positions, axis=0).max() or 1)).astype(np.float32)

    @cached_property
    def _apart(self) -> np.ndarray:
        return self._distances(self._sensors, self._sensors)  # type: ignore[arg-type]

    @cached_property
    def _spacing(self) -> np.ndarray:
        """For each sensor, the mean distance to the two nearest others, and at most the size of the body."""
        return np.sort(np.where(self._apart > 0, self._apart, 1).clip(max=1), axis=1)[:, :2].mean(axis=1)

    @cached_property
    def _sites(self) -> np.ndarray:
        inside = np.flatnonzero(self._inside)
        some = np.random.default_rng(0).permutation(inside)[:_SITES]
        return np.union1d(some, np.intersect1d(inside, self._sensors))  # type: ignore[arg-type]

    @cached_property
    def _site_distances(self) -> np.ndarray:
        return self._distances(self._sensors, self._sites).T  # type: ignore[arg-type]
