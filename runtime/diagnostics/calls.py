"""The calls that are worth timing on a user's own model: a clean one, and each way in which things go wrong."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.errors import BackendError
from runtime.model import Model
from sensors.estimation.readings_model import ReadingsModel
from sensors.status import Status

_SETTLING_FRAMES = 300
_FAULT_FRAMES = 50


def typical_readings(model: Model, task: str) -> np.ndarray:
    """Those of the task's known answer, in physical units."""
    return model.bundle.arrays_of(model.bundle.manifest.task(task))["known.readings"].copy()


def clean_call(model: Model, task: str) -> Callable[[], object]:
    readings = typical_readings(model, task)

    def call() -> object:
        result = model.reconstruct(task, readings)
        if result.status is Status.FAILED:  # a failure is quick, and must not pass for speed
            raise BackendError(f"Backend {model.backend} FAILED on task '{task}': {result.reasons['all']}.")
        return result.field

    return call


def other_calls(model: Model, task: str) -> dict[str, Callable[[], object]]:
    spec = model.bundle.manifest.task(task)
    arrays, good = model.bundle.arrays_of(spec), typical_readings(model, task)
    spread, each = ReadingsModel.from_arrays(arrays).spread, np.eye(len(good))

    forget = model._tasks[task].screen.consistency.subsets.forget

    def cycling(rows: Any, *parts: str) -> Callable[[], object]:
        turns = itertools.cycle(rows)

        def call() -> object:
            forget()  # so that the trouble is always new
            result = model.reconstruct(task, next(turns))
            return [getattr(result, part) for part in parts]

        return call

    calls = {
        "missing": cycling(np.where(each, np.nan, good), "field"),
        "faulty": cycling(good + 5 * spread * each, "field"),
        "unfamiliar": cycling(good + 3 * spread * np.random.default_rng(0).standard_normal((20, len(good))), "field"),
        "with sigma": cycling([good], "field", "sigma"),
    }
    if model.bundle.manifest.regions:
        calls["regions alone"] = cycling([good], "regions", "alarms")
    if spec.filter:
        calls["stream"], calls["stream with a fault"] = (_streaming(model, task, size * spread[0]) for size in (0, 1))
    return calls


def _streaming(model: Model, task: str, fault: float) -> Callable[[], object]:
    """Mean loads, and readings that settle on what the model predicts. The fault comes and goes."""
    spec = model.bundle.manifest.task(task)
    assert spec.filter
    arrays, stream, clock = model.bundle.arrays_of(spec), model.stream(task), itertools.count()
    readings, inputs, step_s = arrays["filter.reading_mean"].copy(), arrays["filter.input_mean"], spec.filter.step_s
    for _ in range(_SETTLING_FRAMES):
        readings -= np.nan_to_num(stream.reconstruct(readings, step_s * next(clock), inputs).residuals)
    rows = readings + fault * np.eye(1, len(readings))[0], readings

    def call() -> object:
        frame = next(clock)
        result = stream.reconstruct(rows[(frame - _SETTLING_FRAMES) // _FAULT_FRAMES % 2], step_s * frame, inputs)
        return result.field, result.alarms

    return call
