"""Estimating a task from more than its own sensors: from those of other tasks, or from known inputs.

Training gives a task a *companion* where that helps: a second prior, with no operator, whose readings are the task's
own and then the others. It runs as a task of its own, and its results are dressed as the task's.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import CompanionSpec
from runtime.ordering import Readings
from runtime.result import Result
from runtime.shared_sensors import SharedSensors
from runtime.source import Source
from runtime.task import Task
from sensors.layout import SensorIdentity
from sensors.screening.verdict import Verdict
from sensors.status import Reason, Status


class Companion:
    def __init__(self, bundle: Bundle, task: Task, spec: CompanionSpec) -> None:
        own, count = task.spec, len(task.spec.layout.sensors)
        self.sensors = own.layout.sensors + spec.others
        # Names need not differ between tasks, and only the task's own sensors have a place in its field.
        point = own.layout.sensors[0].point
        renamed = own.layout.sensors + tuple(
            sensor.model_copy(update={"name": f"{sensor.name} ({sensor.measures or 'not its own'})", "point": point})
            for sensor in spec.others
        )
        layout = own.layout.model_copy(update={"sensors": renamed})
        changes = {"input_size": len(renamed) + spec.basis_size, "error_rms": spec.error_rms, "grid": None}
        wide = own.model_copy(update=changes | {"layout": layout, "key": "companion"})
        arrays = {key: task.arrays[key] for key in ("places",) if key in task.arrays}
        arrays |= bundle.group(f"{own.key}/{spec.folder}/")
        bundle = replace(bundle, arrays={**bundle.arrays, **{f"companion/{key}": a for key, a in arrays.items()}})
        self._own, self._count = task, count
        self.task = Task(bundle, wide, task.host, task.host.name, None, SharedSensors(()))
        first = self.task.screen.residuals.start
        self.task.source = replace(self.task.source, scene=task.source.scene, residuals=slice(first, first + count))

    def screen(self, readings: np.ndarray, left_out: Mapping[int, str]) -> tuple[np.ndarray, Verdict]:
        if not left_out and (numbers := self.task.attempt(readings)) is not None:
            return numbers, Verdict()
        return _screened(self.task, readings, left_out)

    def result(self, readings: np.ndarray, numbers: np.ndarray, verdict: Verdict) -> Result:
        """Its status and reasons are about the task's own sensors. Where others are amiss, the task's own prior may
        know better, and then serves instead."""
        count = self._count
        reasons = {index: why for index, why in verdict.reasons.items() if index < count}
        verdict.doubts = {index: doubt for index, doubt in verdict.doubts.items() if index < count}
        result = self.task.results([(numbers, verdict)])[0]
        if verdict.status is Status.OK or result.status is Status.FAILED:
            result.verdict = replace(result.verdict, reasons=reasons)
            return result
        status = _status(reasons) if verdict.status < Status.UNFAMILIAR else verdict.status
        alone = self._own.results([_screened(self._own, readings[:count], reasons)])[0]
        sigma = np.nanmean(result.shared_sigma)  # now, while the verdict still has every reading
        if (
            alone.status <= status
            and alone.rejected == tuple(sorted(reasons))
            and np.nanmean(alone.shared_sigma) < sigma
        ):
            result = alone
        _restate(result, status, verdict.note, reasons)
        return result


class Informed:
    """Snapshots of one task with known inputs."""

    def __init__(self, bundle: Bundle, task: Task, spec: CompanionSpec) -> None:
        self.companion, self._task = Companion(bundle, task, spec), task
        names = [known.name for known in bundle.manifest.inputs]
        self._columns = [names.index(sensor.name) for sensor in spec.others]

    def __call__(self, readings: np.ndarray, inputs: np.ndarray) -> Result:
        """`inputs` is (m,), NaN where unknown."""
        task, count, given = self._task, len(readings), inputs[self._columns]
        left_out = dict.fromkeys(task.disabled, Reason.DISABLED.text) | task.shared.distrusted(task.spec.name, readings)
        usable = count - len(task.screen.ranges.reasons(readings, left_out))
        if not np.isfinite(given).any() or usable < task.spec.layout.min_sensors:
            return task.reconstruct(readings)
        wide = np.concatenate([readings, given])
        numbers, verdict = self.companion.screen(wide, left_out)
        task.shared.report(task.spec.name, readings, verdict.condemned)
        result, model = self.companion.result(wide, numbers, verdict), self.companion.task.parts.readings
        result.inputs = used = inputs.copy()
        for index in verdict.reasons.keys() - range(count):
            used[self._columns[index - count]] = model.mean[index] + numbers[index] * model.spread[index]
        if rejected := sorted(self._columns[index - count] for index in verdict.condemned if index >= count):
            result.rejected_inputs = tuple(rejected)
            names = ", ".join(self.companion.sensors[index].name for index in verdict.condemned if index >= count)
            _restate(result, Status.SUSPECT, f"the sensors contradict the input {names}")
        return result


class Joint:
    """A model's companions. A call is `Model.reconstruct_all`."""

    def __init__(self, bundle: Bundle, tasks: Mapping[str, Task]) -> None:
        self._tasks = tasks
        self.companions = {name: Companion(bundle, t, t.spec.joint) for name, t in tasks.items() if t.spec.joint}
        self._informed = {name: Informed(bundle, t, t.spec.informed) for name, t in tasks.items() if t.spec.informed}
        for name, informed in self._informed.items():
            tasks[name].informed = informed

    @property
    def sources(self) -> list[Source]:
        return [
            each.task.source for each in (*self.companions.values(), *(i.companion for i in self._informed.values()))
        ]

    def release(self) -> None:
        for name in self._informed:
            self._tasks[name].informed = None
        self.companions, self._informed = {}, {}

    def __call__(self, sensors: Mapping[str, Readings]) -> dict[str, Result]:
        readings, pool, left_out = self._gathered(sensors)
        calls: dict[str, tuple[np.ndarray, np.ndarray, Verdict]] = {}
        for name in sorted(readings.keys() & self.companions.keys()):
            companion, count = self.companions[name], len(readings[name])
            others = [(pool.get(s.identity, np.nan) - s.offset) / s.scale for s in companion.sensors[count:]]
            if np.isfinite(others).any():
                wide = np.concatenate([readings[name], others])
                calls[name] = wide, *self._judged(name, wide, left_out)
        blamed = [identity for identity, why in left_out.items() if Reason.of(why) >= Reason.INCONSISTENT]

        results = {}
        for name, own in readings.items():
            task = self._tasks[name]
            if name not in calls:
                known = {
                    i: left_out[s.identity] for i, s in enumerate(task.spec.layout.sensors) if s.identity in blamed
                }
                known |= dict.fromkeys(task.disabled, Reason.DISABLED.text) if known else {}
                results[name] = task.results([_screened(task, own, known)])[0] if known else task.reconstruct(own)
                continue
            companion, (wide, numbers, verdict) = self.companions[name], calls[name]
            concerned = [index for index, sensor in enumerate(companion.sensors) if sensor.identity in blamed]
            if set(concerned) - verdict.reasons.keys():  # a later task found what this one had missed
                numbers, verdict = self._judged(name, wide, left_out)
            results[name] = companion.result(wide, numbers, verdict)
            if others_blamed := [companion.sensors[index] for index in concerned if index >= len(own)]:
                names = ", ".join(f"{s.name} of {s.measures or 'another task'}" for s in others_blamed)
                _restate(results[name], Status.DEGRADED, f"{names} disagreed with the rest, and was left out")
        return results

    def _gathered(
        self, sensors: Mapping[str, Readings]
    ) -> tuple[dict[str, np.ndarray], dict[SensorIdentity, float], dict[SensorIdentity, str]]:
        """Each task's readings, with a shared sensor's filled in; all of them by sensor; and the disabled sensors."""
        readings = {name: self._tasks[name].parse(given).copy() for name, given in sensors.items()}
        pool: dict[SensorIdentity, float] = {}
        for name, values in readings.items():
            for sensor, value in zip(self._tasks[name].spec.layout.sensors, values.tolist(), strict=True):
                if value == value:
                    pool.setdefault(sensor.identity, sensor.to_quantity(value))
        for name, values in readings.items():
            for index in np.flatnonzero(np.isnan(values)):
                sensor = self._tasks[name].spec.layout.sensors[index]
                values[index] = (pool.get(sensor.identity, np.nan) - sensor.offset) / sensor.scale
        disabled = (task.spec.layout.sensors[i].identity for task in self._tasks.values() for i in task.disabled)
        return readings, pool, dict.fromkeys(disabled, Reason.DISABLED.text)

    def _judged(self, name: str, wide: np.ndarray, left_out: dict[SensorIdentity, str]) -> tuple[np.ndarray, Verdict]:
        """Screen with one companion, and add what it finds to `left_out`, so that all tasks share one verdict."""
        companion = self.companions[name]
        known = {
            i: left_out[s.identity] for i, s in enumerate(companion.sensors) if left_out and s.identity in left_out
        }
        numbers, verdict = companion.screen(wide, known)
        left_out.update({companion.sensors[index].identity: why for index, why in verdict.condemned.items()})
        return numbers, verdict


def _screened(task: Task, readings: np.ndarray, left_out: Mapping[int, str]) -> tuple[np.ndarray, Verdict]:
    """Without some readings, each for its reason."""
    numbers, verdict = task.screen(readings, left_out)
    verdict.reasons.update(left_out)
    verdict.status = max(verdict.status, _status(verdict.reasons))
    residuals = numbers[task.screen.residuals] / task.parts.readings.spread
    verdict.doubts.update({index: residuals.item(index) for index in verdict.condemned})
    return numbers, verdict


def _status(reasons: Mapping[int, str]) -> Status:
    return Status.SUSPECT if Verdict(reasons=dict(reasons)).condemned else Status.DEGRADED if reasons else Status.OK


def _restate(result: Result, status: Status, note: str, reasons: dict[int, str] | None = None) -> None:
    """With `reasons`, the status is the one given. Without, it is no lower than before."""
    old = result.verdict
    result.status = max(status, result.status) if reasons is None else status
    notes = "; ".join(dict.fromkeys(filter(None, (old.note, note))))
    result.verdict = replace(old, status=result.status, note=notes, reasons=old.reasons if reasons is None else reasons)
