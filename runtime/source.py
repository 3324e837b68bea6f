"""What results of one kind draw on: it turns a call's numbers into a field, a sigma and a summary, on demand."""

import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runtime.backends.host import Expansion
from runtime.regions import RegionMap, Summary
from runtime.result import Result
from runtime.scene import Scene
from sensors.errors import InputError
from sensors.screening.verdict import Verdict
from sensors.status import Status

_FLOAT32 = np.dtype(np.float32)


@dataclass(eq=False)
class Source:
    scene: Scene
    backend: str
    regions: RegionMap
    expansion: Expansion | None  # None where a backend gives the field
    sigma: Callable[[Result], np.ndarray]
    residuals: slice  # their place among the numbers
    inputs: Callable[[np.ndarray], np.ndarray]
    offset: np.ndarray | None  # float64, added last: the mean field, where float32 would lose a small ripple on it

    def __post_init__(self) -> None:
        self.field: Callable[[np.ndarray], np.ndarray]  # from the numbers, where there is an expansion
        self._shape = self.scene.shape
        self._regions_are_most = self.offset is not None or 2 * len(self.regions.points) > self.scene.spec.output_size
        if self.expansion:
            self._expand, self._expand_regions = self.expansion.expand, self.expansion.only_at(self.regions.points)
            expand, offset = self._expand, None if self.offset is None else self.offset.reshape(self._shape)
            self.field = expand if offset is None else lambda numbers: expand(numbers) + offset

    def result(self, numbers: np.ndarray, verdict: Verdict | None = None) -> Result:
        result = Result(self, numbers)
        if verdict:
            result.verdict, result.status = verdict, verdict.status
        return result

    def finished(
        self, numbers: np.ndarray, verdict: Verdict | None, output: np.ndarray | None, fault: str = ""
    ) -> Result:
        """A result whose flat field is given, without the offset. With none it is FAILED."""
        if output is None:
            output, verdict = np.full(self._shape, np.nan, np.float32), verdict or Verdict()
            if verdict.status is not Status.FAILED:
                verdict = replace(verdict, status=Status.FAILED, note=fault or "the field was not finite")
        result, output = self.result(numbers, verdict), output.reshape(self._shape)
        result.field = output if self.offset is None else output + self.offset.reshape(self._shape)
        return result

    def check_buffer(self, out: Any) -> None:
        dtype = _FLOAT32 if self.offset is None else self.offset.dtype
        if not (isinstance(out, np.ndarray) and out.shape == self._shape and out.dtype == dtype and out.flags.carray):
            raise InputError(f"out must be a writable, C-ordered {dtype} array of shape {self._shape}.")

    def deliver(self, result: Result, out: np.ndarray) -> None:
        """Make a buffer that has passed `check_buffer` the result's field."""
        if result.known_field is not None or self.offset is not None:
            out[...] = result.field
        else:
            self._expand(result.numbers, out)
        result.field = out

    def summary(self, result: Result) -> Summary:
        if result.status is Status.FAILED or not len(self.regions.points):
            return self.regions.unknown()
        is_whole = self._regions_are_most or result.known_field is not None
        return self.regions.summary(
            result.field if is_whole else self._expand_regions(result.numbers), result.shared_sigma
        )


def detach_results(sources: Iterable[Source]) -> None:
    """Make the results that callers still hold independent of the bundle. A list of them would slow each call."""
    held: dict[Source | None, list[Result]] = {source: [] for source in sources}
    for result in [item for item in gc.get_objects() if type(item) is Result]:
        held.get(getattr(result, "source", None), []).append(result)
    for source, results in held.items():
        if source and results:
            scene = source.scene.detached()
            for result in results:
                result.detach(scene)
