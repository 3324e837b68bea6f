"""A bundle on a backend, ready to serve."""

import logging
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from runtime import backends
from runtime.backends.host import Host
from runtime.backends.known_answers import check_known_answers
from runtime.bundle.contents import Bundle
from runtime.errors import BackendError, BundleError
from runtime.forecasting import Forecast, Forecaster, State
from runtime.joint import Joint
from runtime.memory import Memory
from runtime.ordering import Ordering, Readings
from runtime.result import Result
from runtime.shared_sensors import SharedSensors
from runtime.source import detach_results
from runtime.stream import Stream
from runtime.task import Task
from sensors.errors import InputError

log = logging.getLogger(__name__)


class Model:
    """Safe to call from several threads. It has passed its self-test, and is warm, by the time it exists."""

    def __init__(self, bundle: Bundle, backend: str = "auto", threads: int | None = None) -> None:
        if backend not in ("auto", *backends.NAMES, backends.FALLBACK):
            raise InputError(f"Unknown backend {backend!r}. Choose auto, {', '.join(backends.NAMES)}.")
        if threads is not None and threads < 1:
            raise InputError(f"threads must be 1 or more, got {threads}. Pass None to use every available core.")
        self.bundle = bundle
        self.passed_over: dict[str, str] = {}  # the backends that `auto` tried first, and why each did not serve
        self._closed, manifest = False, bundle.manifest
        self.shared_sensors = SharedSensors(manifest.tasks)
        try:
            self._forecasters = {spec.name: Forecaster(bundle, spec) for spec in manifest.forecasters}
            self.backend, self.executor = self._choose(backend, threads)
            self.host = host = getattr(self.executor, "host", None) or backends.open_host(threads)
            self._tasks: dict[str, Task] = {}
            for spec in manifest.tasks:
                on_host = backend == "auto" and not spec.grid and self.backend != host.name
                name, executor = (host.name, None) if on_host else (self.backend, self.executor)
                self._tasks[spec.name] = Task(bundle, spec, host, name, executor, self.shared_sensors)
                self._tasks[spec.name].self_test()
            self._joint = Joint(bundle, self._tasks)
            self._memories = {name: Memory(task) for name, task in self._tasks.items() if task.spec.filter}
        except (KeyError, IndexError, TypeError, ValueError, ArithmeticError, np.linalg.LinAlgError) as error:
            raise BundleError(f"The bundle's arrays do not fit its manifest ({error!r}). Export it again.") from error
        self._own_streams = {
            name: Stream(task, self._memories.get(name), self._inputs(name)) for name, task in self._tasks.items()
        }
        self._streams = weakref.WeakSet(self._own_streams.values())
        self._release = weakref.finalize(self, _release, self._joint, self._tasks, self._memories, self._streams)
        self._release.atexit = False

    @property
    def tasks(self) -> list[str]:
        return [spec.name for spec in self.bundle.manifest.tasks]

    def reconstruct(
        self,
        task: str,
        sensors: Readings,
        time: float | None = None,
        inputs: Readings | None = None,
        out: np.ndarray | None = None,
    ) -> Result:
        """The field of `task` from readings in sensor order, or by sensor name. NaN or None is a missing reading.

        With a `time` in seconds, it goes to the model's own stream for that task. `out` is a buffer for the field.
        What goes wrong in flight comes back as `result.status`. An unknown task or a wrong length raises ValueError.
        """
        loaded = self._tasks.get(task) or self._task(task)
        if time is not None:
            return self._own_streams[task].reconstruct(sensors, time, inputs, out)
        if inputs is None and out is None:
            return loaded.reconstruct(sensors)
        if out is not None:
            loaded.source.check_buffer(out)
        result = (
            loaded.reconstruct(sensors)
            if inputs is None
            else loaded.snapshot(loaded.parse(sensors), self._inputs(task)(inputs))
        )
        if out is not None:
            result.source.deliver(result, out)
        return result

    def reconstruct_all(self, sensors: Mapping[str, Readings]) -> dict[str, Result]:
        """A result for each task named, from all these readings of one moment. A shared sensor's is needed once."""
        if not isinstance(sensors, Mapping):
            raise InputError('reconstruct_all takes readings by task, such as {"T": readings, "P": readings}.')
        self._check_open()
        return self._joint({self._task(name).spec.name: readings for name, readings in sensors.items()})

    def stream(self, task: str, state: bytes | None = None) -> Stream:
        """Memory that the caller owns: new, or as `stream.save()` left it."""
        stream = Stream(self._task(task), self._memories.get(task), self._inputs(task), state, keeps=self)
        self._streams.add(stream)
        return stream

    def reconstruct_many(self, task: str, rows: Iterable[Readings]) -> list[Result]:
        """A result for each row of (samples, sensors), the same as `reconstruct` gives."""
        return self._task(task).reconstruct_many(rows)

    def forecast(self, task: str, state: State, steps: int) -> Forecast:
        """The next `steps` states of a flow, from (fields, H, W) or from a field or a `Result` by field name.

        What goes wrong in flight comes back as `forecast.status`. An unknown task or a wrong shape raises ValueError.
        """
        self._check_open()
        return self._forecasters[self.bundle.manifest.forecaster(task).name](state, steps, self.executor, self.backend)

    def disable_sensor(self, task: str | None = None, sensor: int | str | None = None) -> None:
        """Leave a sensor out of later calls, which are then DEGRADED.

        `disable_sensor("TH4")` acts on every task with a sensor of that name, and `disable_sensor("T", 4)` on one.
        """
        self._set_enabled(task, sensor, False)

    def enable_sensor(self, task: str | None = None, sensor: int | str | None = None) -> None:
        self._set_enabled(task, sensor, True)

    def self_test(self) -> dict[str, float]:
        """Run the known answers again. Returns each task's worst error, or raises BackendError."""
        self._check_open()
        for task in self._tasks.values():
            task.self_test()
        return check_known_answers(self.bundle, self.executor)

    def live_weights(self) -> list[np.ndarray]:
        """All that it computes with besides the bundle's own arrays, as it is in memory now."""
        sources = [each.source for loaded in (self._tasks, self._memories) for each in loaded.values()]
        packed = [array for source in sources if source.expansion for array in source.expansion.arrays]
        return list({id(array): array for array in (*packed, *self.executor.live_weights())}.values())

    def close(self) -> None:
        """Free the backend and the weights at once. Results stay whole, and a later call raises ValueError."""
        self._closed = True
        self._release()
        self.executor.close()
        self._forecasters, self.bundle = {}, replace(self.bundle, arrays={})
        self.host = Host()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"backend={self.backend!r}"
        return f"Model({self.bundle.manifest.model_id[:16]}, tasks={self.tasks}, {state})"

    def _inputs(self, task: str) -> Ordering:
        return Ordering(task, [each.name for each in self.bundle.manifest.inputs], "input", "inputs")

    def _set_enabled(self, task: str | None, sensor: int | str | None, enabled: bool) -> None:
        if task is not None and sensor is not None:
            self._task(task).set_enabled(sensor, enabled)
            return
        self._check_open()
        name = task if sensor is None else sensor
        if not (users := [loaded for loaded in self._tasks.values() if name in loaded.spec.layout.names]):
            names = dict.fromkeys(name for spec in self.bundle.manifest.tasks for name in spec.layout.names)
            raise InputError(f"No task has a sensor named {name!r}. The sensors are: {', '.join(names)}.")
        for loaded in users:
            loaded.set_enabled(str(name), enabled)

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This model was closed. Load the bundle again.")

    def _task(self, name: str) -> Task:
        self._check_open()
        return self._tasks.get(name) or self._tasks[self.bundle.manifest.task(name).name]

    def _choose(self, wanted: str, threads: int | None) -> tuple[str, backends.Backend]:
        names = backends.auto_order(self.bundle) if wanted == "auto" else (wanted,)
        if wanted == "auto":
            skipped = (name for name in backends.NAMES if name not in names)
            self.passed_over = dict.fromkeys(skipped, "with no operator, the CPU is faster")
        for name in [*names, backends.FALLBACK] if names[-1] == "cpu" else names:
            executor = None
            try:
                executor = backends.open_backend(name, self.bundle, threads)
                check_known_answers(self.bundle, executor)
            except BackendError as error:
                self.passed_over[name] = str(error)
                if executor is not None:
                    executor.close()
                # An absent backend is normal. One that is here and gives wrong answers must be heard of.
                loud = name == "cpu" or (wanted == "auto" and (executor or isinstance(error, backends.NotReady)))
                log.log(logging.WARNING if loud else logging.DEBUG, "Passed over backend %s: %s.", name, error)
            else:
                return name, executor
        raise BackendError(" ".join(f"Backend {name} cannot serve: {why}." for name, why in self.passed_over.items()))


def _release(joint: Joint, tasks: dict[str, Task], memories: dict[str, Memory], streams: Iterable[Stream]) -> None:
    """When a model is closed or dropped."""
    for stream in list(streams):
        stream.close()
    detach_results([*joint.sources, *(each.source for loaded in (tasks, memories) for each in loaded.values())])
    joint.release()
    tasks.clear()
    memories.clear()
