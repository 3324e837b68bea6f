"""Where a task's field lies: what a result needs to name a place or to draw itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runtime.bundle.manifest import TaskSpec


@dataclass(frozen=True)
class Scene:
    spec: TaskSpec
    shape: tuple[int, ...]
    geometry: Mapping[str, np.ndarray]  # by dataset key

    def detached(self) -> "Scene":
        """A copy that does not keep the bundle in memory."""
        return replace(self, geometry={key: array.copy() for key, array in self.geometry.items()})

    def positions(self, points: np.ndarray) -> np.ndarray:
        """(..., 2 or 3), x first. Where a grid has no coordinates, they count its columns and rows."""
        if "points" in self.geometry:
            return self.geometry["points"][points].astype(np.float64)
        return np.stack(self._on_grid(np.unravel_index(points, self.shape)), -1).astype(float)

    def position(self, point: int) -> tuple[float, ...]:
        """As `positions`, and several times as fast for one."""
        if "points" in self.geometry:
            return tuple(map(float, self.geometry["points"][point].tolist()))
        index = [0] * len(self.shape)
        for axis in reversed(range(len(index))):
            point, index[axis] = divmod(point, self.shape[axis])
        return tuple(map(float, self._on_grid(tuple(index))))

    def _on_grid(self, index: tuple[Any, ...]) -> list[Any]:
        axes = zip(map(self.geometry.get, "xyz"), index[::-1], strict=False)
        return [step if values is None else values[step if values.ndim == 1 else index] for values, step in axes]
