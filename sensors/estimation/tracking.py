"""What every estimator with a memory has: frames in, tracks out, and running checks on each sensor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sensors.layout import Layout
from sensors.ranges import Ranges

MEMORIES = np.array([4.0, 16.0, 64.0])  # in steps: the running means in which a slow fault shows
LONGEST_STEP = 64  # in training steps. After a longer gap an estimator starts afresh
SAME_PACE = 0.05
_LARGEST_INPUT = 1e3  # scaled; beyond it an input counts as unknown
_S = TypeVar("_S", bound="Scales")


@dataclass(frozen=True)
class Scales:
    """Scaled readings z and scaled inputs u are deviations over these spreads. Every array is float64."""

    reading_mean: np.ndarray  # (n,) in each sensor's unit
    reading_spread: np.ndarray
    sensor_noise: np.ndarray  # (n,) the variance of z that is new in each frame
    input_mean: np.ndarray  # (m,) in each input's unit
    input_spread: np.ndarray

    @classmethod
    def from_arrays(cls: type[_S], arrays: Mapping[str, np.ndarray]) -> _S:
        return cls(**{field.name: arrays[f"filter.{field.name}"] for field in fields(cls)})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"filter.{name}": np.require(array, np.float64, "C") for name, array in vars(self).items()}


class Frame(NamedTuple):
    readings: np.ndarray  # (n,) in the sensors' units
    inputs: np.ndarray  # (m,) in theirs
    pace: float  # training steps since the last frame


class Track(NamedTuple):
    """An estimator after a frame. Nothing in it ever changes."""

    numbers: np.ndarray  # `Tracker.parts` names its slices
    gains: Any  # a Kalman filter's
    passed: bool  # whether every sensor in use is within its limits


class Tracker(ABC):
    """It keeps no state but caches, so any number of streams may share it. Masks are (n,) or (m,) bool."""

    def __init__(self, layout: Layout, scales: Scales, size: int, extra: int = 0) -> None:
        """The numbers start with `size` of state x, whose first entries weigh the basis, and end with `extra`."""
        count, inputs = len(scales.reading_mean), len(scales.input_mean)
        self.layout, self.scales, self.ranges = layout, scales, Ranges(layout)
        self.all_sensors, self.all_inputs = np.ones(count, bool), np.ones(inputs, bool)
        sizes = {"x": size, "u": inputs, "scores": count, "means": len(MEMORIES) * count}
        self.parts = slices(
            sizes | dict.fromkeys(("readings", "repeats", "innovations", "residuals"), count) | {"extra": extra}
        )
        self.parts |= {"state": slice(0, size + inputs), "watched": slice(size + inputs, self.parts["means"].stop)}
        self.size = self.parts["extra"].stop

    @abstractmethod
    def start(self, inputs: np.ndarray, known: np.ndarray) -> Track:
        """Before any reading."""

    @abstractmethod
    def following(self, track: Track, frame: Frame, present: np.ndarray, used: np.ndarray, known: np.ndarray) -> Track:
        """A sensor that is present but not used is still scored."""

    @abstractmethod
    def limits(self, track: Track) -> np.ndarray:
        """Flat (1 + memories, n): of each sensor's score, and of each running mean of it."""

    @abstractmethod
    def is_familiar(self, numbers: Any) -> Any: ...

    def excess(self, track: Track) -> np.ndarray:
        """(1 + memories, n): above 1 is past a limit."""
        return (abs(track.numbers[self.parts["watched"]]) / self.limits(track)).reshape(-1, len(self.all_sensors))

    def scaled_readings(self, readings: Any) -> tuple[Any, Any]:
        """And whether each is present."""
        return (readings - self.scales.reading_mean) / self.scales.reading_spread, self.ranges.usable(readings)

    def scaled_inputs(self, inputs: Any) -> tuple[Any, Any]:
        """And whether each is known."""
        scaled = (inputs - self.scales.input_mean) / self.scales.input_spread
        return scaled, abs(scaled) <= _LARGEST_INPUT

    def watched(
        self, last: Any, readings: Any, present: Any, used: Any, misses: tuple[Any, Any, Any], timing: Any
    ) -> tuple[Any, Any]:
        """The part of the numbers from the scores to the residuals; and its start, as the limits apply to it.

        `misses` are each sensor's innovation, its residual, and the inverse of that one's deviation.
        """
        (innovations, residuals, scale), parts, count = misses, self.parts, len(MEMORIES)
        scores, means = residuals * scale * present, last[parts["means"]].reshape(count, -1)
        kept = np.where(present, used, 1.0)  # a sensor that is left out starts afresh, and a silent one does not
        means = [kept * (timing[1 + i] * means[i] + timing[1 + count + i] * scores) for i in range(count)]
        latest, repeats = last[parts["readings"]], last[parts["repeats"]]
        repeats = np.where(present, (readings == latest) * (repeats + 1), repeats)
        shown = np.where(present, residuals * self.scales.reading_spread, np.nan)
        numbers = [scores, *means, np.where(present, readings, latest), repeats, innovations, shown]
        return numbers, abs(np.concatenate([scores * used, *means]))


def substeps(pace: float) -> int:
    return max(1, round(pace))


def timing(pace: Any, count: int | None = None) -> np.ndarray:
    """The share of a step that each of `count` substeps takes; then how much each running mean keeps, and takes in."""
    kept, usual = np.exp(-pace / MEMORIES), np.exp(-1 / MEMORIES)
    # The mean of fewer frames would be noisier than the limits expect.
    taken = np.minimum(1 - kept, np.sqrt((1 - kept**2) * (1 - usual) / (1 + usual)))
    return np.concatenate([np.ones(1) * pace / (count or substeps(pace)), kept, taken])


def slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
