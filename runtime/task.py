"""One loaded task: from one snapshot of readings to a result."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from runtime.backends import Backend, single
from runtime.backends.host import Host
from runtime.backends.known_answers import host_answer
from runtime.backends.per_task import PerTaskBackend, PriorAlone
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import TaskSpec
from runtime.errors import BackendError
from runtime.forking import new_lock
from runtime.local_events import LocalEvents
from runtime.operator.parts import TaskParts
from runtime.ordering import Ordering, Readings
from runtime.regions import MEMBERS, RegionMap
from runtime.result import Result
from runtime.scene import Scene
from runtime.shared_sensors import SharedSensors
from runtime.sigma import SnapshotSigma
from runtime.source import Source
from sensors.screening.screen import Screen
from sensors.screening.verdict import Verdict
from sensors.status import Status

Call = tuple[np.ndarray, "Verdict | None"]  # its numbers, and its verdict unless all is well
_HOST_TOLERANCE = 1e-3  # of the spread: BLAS builds differ on the ill-conditioned algebra of exact readings
_SAFE_FEATURE = 1e30  # over the spread: below it, no field overflows


class Task:
    def __init__(
        self, bundle: Bundle, spec: TaskSpec, host: Host, backend: str, executor: Backend | None, shared: SharedSensors
    ) -> None:
        """With no `executor` the task must have no operator, and runs on the host."""
        self.spec, self.arrays, self.parts = spec, bundle.arrays_of(spec), TaskParts.of(bundle, spec)
        self.host, self.shared, self._executor = host, shared, executor
        self.screen = Screen(spec.layout, self.parts.readings, self.parts.prior, host.compile)
        if self.parts.prior.linear.shape != (len(spec.layout.sensors), spec.basis_size):
            raise ValueError("the prior has another size")
        self.attempt = host.attempt(self.screen.all_well, [self.parts.readings.mean.shape])
        self.parse = Ordering(spec.name, spec.layout.names)
        self.informed: Callable[[np.ndarray, np.ndarray], Result] | None = None  # where inputs help a snapshot
        self.disabled: frozenset[int] = frozenset()
        self._lock = new_lock()
        scene, inside = Scene(spec, bundle.manifest.shape, bundle.group("geometry/")), ~self.parts.basis.outside
        self._outside = np.flatnonzero(~inside)
        self.events = LocalEvents(scene, self.arrays.get("places"), inside, self.parts.readings.spread)
        runner = executor.runner(spec) if isinstance(executor, PerTaskBackend) else None
        runner = runner if executor else PriorAlone(bundle, spec, host)
        self._is_finite = host.finite(spec.output_size)
        expansion = runner.expansion if isinstance(runner, PriorAlone) else None
        points = {
            name: np.flatnonzero(bundle.arrays[MEMBERS][i] & inside) for i, name in enumerate(bundle.manifest.regions)
        }
        offset, unknown = self.arrays.get("offset"), np.full(len(bundle.manifest.inputs), np.nan)
        regions = RegionMap(points, spec.output_size, spec.limits, host if offset is None else Host())  # for float32
        sigma = SnapshotSigma(self.parts, self.events)
        self._scale = sigma.scale
        self.source = Source(
            scene, backend, regions, expansion, sigma, self.screen.residuals, lambda _: unknown.copy(), offset
        )

    def reconstruct(self, sensors: Readings) -> Result:
        if self.disabled or self.shared.findings or (numbers := self.attempt(sensors)) is None:
            return self.results([self._judged(sensors, sensors)])[0]
        return Result(self.source, numbers) if self.source.expansion else self._computed(numbers, None)

    def snapshot(self, readings: np.ndarray, inputs: np.ndarray) -> Result:
        """With (m,) inputs, NaN where unknown."""
        return self.informed(readings, inputs) if self.informed else self.reconstruct(readings)

    def reconstruct_many(self, rows: Iterable[Readings]) -> list[Result]:
        if self.source.expansion:
            return [self.reconstruct(row) for row in rows]
        return self.results([self._judged(row) for row in rows])

    def screened(self, readings: np.ndarray) -> tuple[np.ndarray, Verdict]:
        """The task's own verdict, less any reading that another task has condemned."""
        numbers, verdict = self.screen(readings, self.disabled)
        if not self.shared.concerns(self.spec.name):
            return numbers, verdict
        self.shared.report(self.spec.name, readings, verdict.condemned)
        distrusted = self.shared.distrusted(self.spec.name, readings)
        if reasons := {index: why for index, why in distrusted.items() if index not in verdict.reasons}:
            numbers, verdict = self.screen(readings, self.disabled.union(reasons))
            residuals = numbers[self.screen.residuals] / self.parts.readings.spread
            verdict.status, verdict.reasons = max(verdict.status, Status.SUSPECT), verdict.reasons | reasons
            verdict.doubts |= {index: residuals[index] for index in reasons}
        return numbers, verdict

    def results(self, calls: Sequence[Call]) -> list[Result]:
        """A backend gets all the calls that have not FAILED at once."""
        source, size = self.source, self.spec.input_size
        if source.expansion:  # then only a field that could overflow is computed now
            return [
                source.result(numbers, verdict)
                if not verdict
                or verdict.status < Status.UNFAMILIAR
                or abs(numbers[:size]).max() * self.spec.spread < _SAFE_FEATURE
                else source.finished(numbers, verdict, None)
                for numbers, verdict in calls
            ]
        assert self._executor
        live = [i for i, (_, verdict) in enumerate(calls) if not verdict or verdict.status is not Status.FAILED]
        if len(calls) == len(live) == 1:
            return [self._computed(*calls[0])]
        features, outputs, fault = np.array([calls[i][0][:size] for i in live]), {}, ""
        try:
            outputs = dict(zip(live, self._executor.run(self.spec, single(features)) if live else [], strict=True))
        except BackendError as error:
            fault = str(error)
        return [self._finished(*call, outputs.get(i), fault) for i, call in enumerate(calls)]

    def self_test(self) -> None:
        """Check the algebra that runs before the backend, in numpy and as the host runs it. That also warms it."""
        readings, expected = self.arrays["known.readings"], self.arrays["known.host"]
        numbers, size = self.screen(readings)[0], self.spec.input_size
        numbers = numbers if (quick := self.attempt(readings)) is None else quick
        errors = np.concatenate([host_answer(self.parts, readings) - expected, numbers[:size] - expected[:size]])
        if not np.abs(errors).max() <= _HOST_TOLERANCE:
            raise BackendError(f"The prior of task '{self.spec.name}' fails its self-test. Check the numpy install.")

    def set_enabled(self, sensor: int | str, enabled: bool) -> None:
        index = self.parse.index.get(sensor) if isinstance(sensor, str) else sensor
        if index is None or index not in range(len(self.parse.index)):
            raise self.parse.unknown(sensor)
        with self._lock:
            self.disabled = self.disabled - {int(index)} if enabled else self.disabled | {int(index)}

    def _judged(self, sensors: Readings, tried: object = None) -> Call:
        """`tried` is what `attempt` has already been given."""
        readings = self.parse(sensors)
        if readings is tried or self.disabled or self.shared.findings or (numbers := self.attempt(readings)) is None:
            return self.screened(readings)
        return numbers, None

    def _computed(self, numbers: np.ndarray, verdict: Verdict | None) -> Result:
        assert self._executor
        try:
            return self._finished(numbers, verdict, self._executor.run_one(self.spec, numbers))
        except BackendError as error:
            return self._finished(numbers, verdict, None, str(error))

    def _finished(
        self, numbers: np.ndarray, verdict: Verdict | None, output: np.ndarray | None, fault: str = ""
    ) -> Result:
        if output is None or not self._is_finite(output):
            return self.source.finished(numbers, verdict, None, fault)
        if len(self._outside):
            output[self._outside] = np.nan
        result = self.source.finished(numbers, verdict, output)
        if self._scale:
            result.field_sample = self._scale.sample(output)
        return result
