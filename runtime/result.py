"""What one reconstruction returns."""

import importlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from runtime.local_events import Event
from runtime.regions import Peak, Summary
from runtime.scene import Scene
from sensors.errors import InputError
from sensors.screening.verdict import Verdict
from sensors.status import Reason, Status

if TYPE_CHECKING:
    from runtime.source import Source

_T = TypeVar("_T")


class _lazy(Generic[_T]):
    """As functools.cached_property, which is slower and, before Python 3.12, takes one lock for all instances."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, result: Any, kind: Any = None) -> _T:
        if result is None:
            return self  # type: ignore[return-value]
        setattr(result, self._name, value := self._compute(result))
        return value


class Result:
    """A field and how far to trust it. It owns its arrays: no later call changes them.

    Each part is worked out when it is first read, so a caller pays only for what it uses.
    """

    status = Status.OK
    verdict = Verdict()
    rejected_inputs: tuple[int, ...] = ()  # indices of the inputs that the sensors contradict
    event: Event | None = None
    field_sample: np.ndarray | None = None  # what an operator's error scale reads of the field
    uncertainty: Any = None  # what a stream's sigma is made from

    def __init__(self, source: "Source", numbers: np.ndarray) -> None:
        self.source, self.numbers = source, numbers
        self.known_field: np.ndarray | None = None

    @property
    def field(self) -> np.ndarray:
        """Float32, in the task's unit, shaped like one dataset sample; NaN outside the domain."""
        if (field := self.known_field) is None:
            field = self.known_field = self.source.field(self.numbers)
        return field

    @field.setter
    def field(self, field: np.ndarray) -> None:
        self.known_field = field

    @_lazy
    def sigma(self) -> np.ndarray:
        """The standard deviation of `field`: float32, of the same shape and unit."""
        if self.status is Status.FAILED:
            return np.full(self.scene.shape, np.nan, np.float32)
        return np.require(self.shared_sigma, requirements="W").reshape(self.scene.shape)

    @_lazy
    def shared_sigma(self) -> np.ndarray:
        """`sigma`, flat, and perhaps read-only."""
        return self.source.sigma(self)

    @_lazy
    def rejected(self) -> tuple[int, ...]:
        """The indices of the sensors left out."""
        return tuple(sorted(self.verdict.reasons))

    @_lazy
    def reasons(self) -> dict[Any, str]:
        """Why, by sensor index. The key "all" is about the whole call."""
        return {**self.verdict.reasons, **({"all": self.verdict.note} if self.verdict.note else {})}

    @_lazy
    def codes(self) -> dict[int, Reason]:
        """The same for a program: a fixed number for each sensor left out."""
        return {index: Reason.of(why) for index, why in self.verdict.reasons.items()}

    @_lazy
    def residuals(self) -> np.ndarray:
        """(n,) each reading minus what the other sensors, or a stream's memory, predict; in the sensor's unit."""
        return self.numbers[self.source.residuals].copy()

    @_lazy
    def inputs(self) -> np.ndarray:
        """(m,) the inputs that a stream went by: as given, or as estimated where unknown or rejected. Else NaN."""
        return self.source.inputs(self.numbers)

    @_lazy
    def regions(self) -> Summary:
        """Each region's minimum, maximum, mean, sigma and margin, by name."""
        return self.source.summary(self)

    @_lazy
    def alarms(self) -> tuple[str, ...]:
        """The regions that may be past a limit, allowing for sigma. On a FAILED call, all that have one."""
        return self.regions.alarms

    @_lazy
    def peak(self) -> Peak:
        if self.status is Status.FAILED:
            return Peak(math.nan, -1, (math.nan,) * len(self.scene.position(0)), math.nan)
        field = self.field
        point = int(field.argmax())
        point = int(np.nanargmax(field)) if math.isnan(field.item(point)) else point
        return Peak(field.item(point), point, self.scene.position(point), self.shared_sigma.item(point))

    @_lazy
    def backend(self) -> str:
        return self.source.backend

    @_lazy
    def scene(self) -> Scene:
        return self.source.scene

    def draw(self, path: str | Path | None = None) -> Any:
        """A matplotlib figure of the field, its sigma and its sensors, saved at `path` if given. For the ground."""
        try:  # by name, because flight code imports nothing of the ground's
            drawing = importlib.import_module("trainer.evaluation.drawing")
        except ImportError as error:
            raise ImportError("Drawing needs the ground extra: pip install 'mtl-fno[ground]'.") from error
        return drawing.draw_result(self, self.scene, path)

    def detach(self, scene: Scene) -> None:
        """Work out all that still needs the model, which is going away, and let go of it."""
        self.__dict__ = self.__getstate__() | {"scene": scene}

    def __getstate__(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("sigma", "residuals", "inputs", "regions", "backend", "scene")}
        return (
            {key: value for key, value in vars(self).items() if key not in ("source", "uncertainty")}
            | parts
            | {"shared_sigma": self.sigma.ravel(), "known_field": self.field}
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.status is Status.FAILED:
            raise InputError(f"The reconstruction FAILED ({self.reasons['all']}). Check result.status first.")
        return np.array(self.field, dtype) if copy else np.asarray(self.field, dtype)

    def __repr__(self) -> str:
        spec, parts = self.scene.spec, [self.status.name]
        if self.status is not Status.FAILED:
            parts.append(f"{np.nanmin(self.field):.6g} to {self.peak.value:.6g} {spec.unit}".strip())
        if self.reasons:
            named = {key if key == "all" else spec.layout.names[key]: why for key, why in self.reasons.items()}
            parts.append(f"reasons={named}")
        if self.alarms:
            parts.append(f"alarms={self.alarms}")
        return f"Result({spec.name!r}, {', '.join(parts)}, shape={self.field.shape}, backend={self.backend!r})"
