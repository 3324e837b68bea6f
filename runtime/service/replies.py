"""Writing the body of an answer. Large arrays are not copied.

A result of None is a FAILED call that owes nothing to the model's arrays, for when those cannot be trusted.
"""

import math
import struct
from collections.abc import Iterable

import numpy as np

from runtime.bundle.manifest import ForecasterSpec, TaskSpec
from runtime.forecasting import Forecast
from runtime.result import Result
from runtime.service.protocol import Error, Listing, Parts, Refusal, Want
from runtime.service.served import ServedModel
from sensors.status import Status

_RESULT = struct.Struct("<8s4I")
_SUMMARY = struct.Struct("<8s4I4H2f2i")
_TASK = struct.Struct("<8s5I")
_COUNT = struct.Struct("<8sI")
_FORECAST = struct.Struct("<8s3If")
_FIELD, _SIGMA, _DETAILS = map(int, (Want.FIELD, Want.SIGMA, Want.DETAILS))  # an enum's `&` takes a microsecond


def description(served: ServedModel, index: int) -> Parts:
    tasks, shape = served.manifest.tasks, served.manifest.shape
    if index >= len(tasks):
        raise Refusal(Error.UNKNOWN_TASK, f"This model has {len(tasks)} tasks, so there is no index {index}.")
    layout = tasks[index].layout
    sizes = len(tasks), math.prod(shape[:-1]), shape[-1], len(layout.sensors), layout.min_sensors
    texts = [(tasks[index].name, tasks[index].unit), *((each.name, each.unit) for each in layout.sensors)]
    return [_TASK.pack(served.short_id, *sizes), _texts(texts)]


def listing(served: ServedModel, kind: int) -> Parts:
    manifest = served.manifest
    pairs: dict[int, list[tuple[str, str]]] = {
        Listing.INPUTS: [(each.name, each.unit) for each in manifest.inputs],
        Listing.REGIONS: [(name, "") for name in manifest.regions],
        Listing.FORECASTERS: [(f.name, f"{f.grid}x{f.grid} {' '.join(f.fields)}") for f in manifest.forecasters],
    }
    if kind not in pairs:
        raise Refusal(Error.MALFORMED, f"There is no list number {kind}. See the protocol.")
    return [_COUNT.pack(served.short_id, len(pairs[kind])), _texts(pairs[kind])]


def reconstruction(served: ServedModel, spec: TaskSpec, result: Result | None, with_sigma: bool) -> Parts:
    rejected = bytearray(len(spec.layout.sensors))
    for index in result.rejected if result else ():
        rejected[index] = 1
    status = result.status if result else Status.FAILED
    start = _RESULT.pack(served.short_id, status, spec.output_size, len(rejected), sum(rejected))
    residuals = _doubles(result.residuals if result else None, len(rejected))
    return [start + residuals + rejected, *_fields(spec, result, _FIELD | _SIGMA * with_sigma)]


def estimate(served: ServedModel, spec: TaskSpec, result: Result | None, wants: int) -> Parts:
    names, sensors, inputs = served.manifest.regions, len(spec.layout.sensors), len(served.manifest.inputs)
    figures: np.ndarray | float | None
    if result:
        status, figures, alarms = result.status, result.regions.figures() if names else None, result.alarms
        rejected, rejected_inputs = len(result.verdict.reasons), len(result.rejected_inputs)
        value, point, _, sigma = result.peak
        event = -1 if result.event is None else result.event.point
    else:
        status, figures, alarms = Status.FAILED, np.nan, tuple(spec.limits)
        rejected, rejected_inputs, value, point, sigma, event = 0, 0, math.nan, -1, math.nan, -1
    counts = spec.output_size, sensors, rejected, inputs, rejected_inputs, len(names), len(alarms)
    small = [_SUMMARY.pack(served.short_id, status, *counts, value, sigma, point, event)]
    if names:
        regions = np.zeros((len(names), 6), "<f4")  # five figures, and then the alarm as a u32
        regions[:, :5] = figures
        if alarms:
            regions.view("<u4")[:, 5] = [name in alarms for name in names]
        small.append(regions.tobytes())
    if wants & _DETAILS:
        small.append(_details(result, sensors, inputs))
    return [b"".join(small), *(_fields(spec, result, wants) if wants else ())]


def forecast(served: ServedModel, spec: ForecasterSpec, steps: int, made: Forecast | None) -> Parts:
    status, states = (made.status, made.states) if made else (Status.FAILED, _unknown(steps * spec.output_size))
    return [_FORECAST.pack(served.short_id, status, steps, spec.output_size, spec.step_s), _view(states)]


def _details(result: Result | None, sensors: int, inputs: int) -> bytes:
    codes = bytearray(sensors + inputs)
    if not result:
        return _doubles(None, sensors + inputs) + codes
    for index, code in result.codes.items():
        codes[index] = code
    for index in result.rejected_inputs:
        codes[sensors + index] = 1
    return _doubles(result.residuals, sensors) + _doubles(result.inputs, inputs) + codes


def _fields(spec: TaskSpec, result: Result | None, wants: int) -> Parts:
    wanted = [name for name, flag in (("field", _FIELD), ("sigma", _SIGMA)) if wants & flag]
    return [_view(getattr(result, name) if result else _unknown(spec.output_size)) for name in wanted]


def _doubles(values: np.ndarray | None, count: int) -> bytes:
    return (np.full(count, np.nan) if values is None else np.asarray(values, "<f8")).tobytes()


def _unknown(count: int) -> np.ndarray:
    return np.full(count, np.nan, np.float32)


def _view(values: np.ndarray) -> memoryview:
    return np.ascontiguousarray(values, "<f4").data.cast("B")


def _texts(pairs: Iterable[tuple[str, str]]) -> bytes:
    return b"".join(text.replace("\0", " ").encode() + b"\0" for pair in pairs for text in pair)
