"""Reconstructing with memory: frames in order of time, with the loads that the vehicle knows."""

import math
from numbers import Real

import numpy as np

from runtime.forking import new_lock
from runtime.memory import Memory
from runtime.ordering import Ordering, Readings
from runtime.regions import AlarmLatch
from runtime.result import Result
from runtime.stream_state import State, read_state, write_state
from runtime.task import Task
from sensors.errors import InputError
from sensors.estimation.tracking import LONGEST_STEP, Frame, Track
from sensors.screening.verdict import Verdict
from sensors.screening.watch import Watch
from sensors.status import Status

_BACKWARD = "its time is not a number, or is before the last frame's, so this is a snapshot"
_LOST = "the readings are far from what the learned dynamics allow, so this is a snapshot and the stream starts afresh"


class Stream:
    """The memory of one task. Its size, and the cost of a frame, do not grow. Calls from several threads take turns."""

    def __init__(
        self, task: Task, memory: Memory | None, inputs: Ordering, state: bytes | None = None, keeps: object = None
    ) -> None:
        """`keeps` is the model, which must not be collected while a caller holds this."""
        self._keeps = keeps
        self._task, self._memory, self._parse_inputs, self._lock = task, memory, inputs, new_lock()
        self._unknown = np.full(len(inputs.index), np.nan)
        self._is_routine = False  # whether the last frame was all well, on gains that have settled
        self._state = State() if state is None else read_state(state, task.spec, memory)
        self._latch = AlarmLatch(self._state.alarms)

    def reconstruct(
        self, sensors: Readings, time: float, inputs: Readings | None = None, out: np.ndarray | None = None
    ) -> Result:
        """The field at `time`, in seconds. `inputs` are what acted since the last frame: by order or name, or NaN.

        What goes wrong in flight comes back as `result.status`. A wrong length or name raises ValueError.
        """
        with self._lock:
            if (task := self._task) is None:
                raise InputError("This stream's model was closed. Load the bundle again, and restore the stream.")
            if out is not None:
                task.source.check_buffer(out)
            given = self._unknown if inputs is None else inputs
            if not (result := self._routine(task, sensors, time, given)):
                readings, given = task.parse(sensors), self._parse_inputs(given)
                if not isinstance(time, Real):
                    raise InputError(f"time is a number of seconds, got {time!r}.")
                result = self._routine(task, readings, float(time), given)
                result = result or self._frame(task, readings, float(time), given, inputs is not None)
            if out is not None:
                result.source.deliver(result, out)
            if task.spec.limits:
                result.regions = summary = result.source.summary(result)
                result.alarms = self._latch(summary)
            return result

    def reset(self) -> None:
        """Forget everything: the next frame is the first."""
        with self._lock:
            self._state, self._latch, self._is_routine = State(), AlarmLatch(), False

    def save(self) -> bytes:
        """For `model.stream(task, state)`, in this process or another, on this model or a later one."""
        with self._lock:
            if self._task is None:
                raise InputError("This stream's model was closed. Save a stream before that.")
            self._state.alarms = self._latch.held
            return write_state(self._state, self._task.spec, self._memory)

    def close(self) -> None:
        """Let go of the model."""
        with self._lock:
            self._task, self._memory, self._state = None, None, State()  # type: ignore[assignment]

    def _routine(self, task: Task, readings: Readings, time: float, inputs: Readings) -> Result | None:
        """One native call, which also says whether the frame was of the kind that it may take."""
        if not self._is_routine or type(time) is not float or task.disabled or task.shared.findings:
            return None
        state, memory, watch = self._state, self._memory, self._state.watch
        assert memory and watch.track
        last, gains, _ = watch.track
        paces = [(time - state.time) / memory.step_s, gains.setting.pace]
        if (numbers := memory.attempt(last, readings, inputs, paces, gains.packed)) is None:
            return None
        state.time, watch.track, result = time, Track(numbers, gains, True), Result(memory.source, numbers)
        result.uncertainty = gains.uncertainty
        if (sigma := gains.uncertainty.sigma) is not None:
            result.shared_sigma = sigma
        return result

    def _frame(self, task: Task, readings: np.ndarray, time: float, inputs: np.ndarray, expects_inputs: bool) -> Result:
        state, memory, self._is_routine = self._state, self._memory, False
        if memory is None:
            return task.snapshot(readings, inputs)
        watch, elapsed = state.watch, time - state.time
        if not math.isfinite(time) or elapsed < 0:
            # One frame may be late. A second that follows on from it means that the clock was set back.
            was_set_back, state.late_time = (
                math.isfinite(time) and state.late_time < time,
                time if math.isfinite(time) else math.inf,
            )
            if not was_set_back:
                return self._snapshot(task, readings, inputs, Status.DEGRADED, _BACKWARD)
        if not 0 <= elapsed <= LONGEST_STEP * memory.step_s:
            watch.restart()
        state.time, state.late_time, is_first = time, math.inf, watch.track is None
        frame, name = Frame(readings, inputs, 0.0 if is_first else elapsed / memory.step_s), task.spec.name
        verdict = watch.take(
            memory.tracker, frame, task.disabled, task.shared.distrusted(name, readings), task.events.are_neighbours
        )
        own = {i: why for i, why in verdict.condemned.items() if not watch.faults[i].found_by} if verdict else {}
        task.shared.report(name, readings, own)
        if verdict is None or (watch.event and task.spec.layout.points is None):
            return self._snapshot(task, readings, inputs, Status.UNFAMILIAR, _LOST)
        if is_first and watch.track and watch.track.gains and not watch.faults and not watch.rejected_inputs:
            return task.snapshot(readings, inputs)
        return self._result(task, memory, watch, verdict, inputs, expects_inputs)

    def _result(
        self, task: Task, memory: Memory, watch: Watch, verdict: Verdict, inputs: np.ndarray, expects_inputs: bool
    ) -> Result:
        track, source, names = watch.track, memory.source, list(self._parse_inputs.index)
        assert track
        if verdict.status is Status.FAILED:
            return source.finished(track.numbers, verdict, None)
        notes, values = [], source.inputs(track.numbers) if watch.rejected_inputs else inputs
        for index in watch.rejected_inputs:
            notes.append(f"input {names[index]} is {values[index]:.3g} by the sensors, and not {inputs[index]:.3g}")
        if expects_inputs and not (known := memory.tracker.scaled_inputs(inputs)[1]).all():
            verdict.status = max(verdict.status, Status.DEGRADED)
            notes.append(f"estimated {', '.join(name for name, ok in zip(names, known, strict=True) if not ok)}")
        result = source.result(track.numbers, verdict)
        result.uncertainty, result.rejected_inputs = (
            track.gains and track.gains.uncertainty,
            tuple(sorted(watch.rejected_inputs)),
        )
        if watch.event:
            notes.append(self._add_event(task, memory, watch, result))
        elif memory.snapshot_share:
            self._add_operator(task, memory, result)
        verdict.note, settled = "; ".join(notes), bool(track.gains and track.gains.settled)
        self._is_routine = verdict.status is Status.OK and settled and not watch.faults and not memory.snapshot_share
        return result

    def _add_operator(self, task: Task, memory: Memory, result: Result) -> None:
        """Move towards the field of the prior and the operator, from the readings that the filter has used."""
        readings = result.numbers[memory.tracker.parts["readings"]].copy()
        snapshot = task.results([task.screen(readings, result.verdict.reasons.keys())])[0]
        if snapshot.status <= Status.DEGRADED:
            result.field = result.field + memory.snapshot_share * (snapshot.field - result.field)

    def _add_event(self, task: Task, memory: Memory, watch: Watch, result: Result) -> str:
        """The filter goes on without the sensors that see the event, and what they show beyond it is added."""
        innovations, used = result.numbers[memory.tracker.parts["innovations"]], memory.tracker.all_sensors.copy()
        used[list(result.verdict.reasons)] = False
        absorbed = np.zeros(len(used))
        for load in watch.rejected_inputs.values():
            absorbed[load.sensor] += load.size
        result.event, added = task.events.fit(innovations, used, absorbed)
        result.field = result.field + added.reshape(result.field.shape)
        result.shared_sigma = np.hypot(result.shared_sigma, 0.4 * np.hypot(added, added.std()))
        sensors, place = (
            (task.spec.layout.sensors[i].name for i in sorted(watch.event)),
            (f"{x:.4g}" for x in result.event.position),
        )
        return f"{', '.join(sensors)} confirm an event that no input explains, most likely near ({', '.join(place)})"

    def _snapshot(self, task: Task, readings: np.ndarray, inputs: np.ndarray, least: Status, note: str) -> Result:
        """In the filter's place, without the sensors that it knows to be bad."""
        watch = self._state.watch
        bad = {index: fault.words for index, fault in watch.faults.items() if index not in watch.event}
        numbers, verdict = task.screen(readings, task.disabled.union(bad))
        verdict.status = max(verdict.status, least, Status.SUSPECT if bad else Status.OK)
        verdict.reasons, verdict.note = verdict.reasons | bad, "; ".join(filter(None, (note, verdict.note)))
        return task.results([(numbers, verdict)])[0]
