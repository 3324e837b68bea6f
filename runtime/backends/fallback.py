"""The `numpy` backend: the float64 reference. It is slow, and serves where the `cpu` kernels cannot start."""

import logging
from collections.abc import Sequence

import numpy as np

from runtime.backends.host import Host
from runtime.backends.per_task import PerTaskBackend, PriorAlone, Runner, available_cores
from runtime.bundle.contents import Bundle
from runtime.bundle.graphs import graph_of
from runtime.bundle.manifest import ForecasterSpec, TaskSpec
from runtime.errors import BackendError, NoForecasts
from runtime.operator.parts import TaskParts
from runtime.operator.reference import reference_field

log = logging.getLogger(__name__)


class NumpyBackend(PerTaskBackend):
    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self.host = host = Host()
        tasks = bundle.manifest.tasks
        runners: dict[str, Runner] = {
            t.key: _Reference(bundle, t) if t.grid else PriorAlone(bundle, t, host) for t in tasks
        }
        super().__init__(bundle, runners | forecaster_sessions(bundle, bundle.manifest.forecasters, threads))


class _Reference:
    def __init__(self, bundle: Bundle, task: TaskSpec) -> None:
        self._parts = TaskParts.of(bundle, task)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # a field that is not finite becomes a status, further up
            return reference_field(self._parts, inputs).astype(np.float32)

    def weights(self) -> list[np.ndarray]:
        return list(self._parts.weights.spectral) if self._parts.weights else []


class _Absent:
    def __init__(self, why: str) -> None:
        self._why = why

    def run(self, inputs: np.ndarray) -> np.ndarray:
        raise NoForecasts(self._why)

    def weights(self) -> list[np.ndarray]:
        return []


def forecaster_sessions(bundle: Bundle, specs: Sequence[ForecasterSpec], threads: int | None) -> dict[str, Runner]:
    """For forecasters that no kernels serve. Without ONNX Runtime, the bundle's tasks still serve."""
    if not specs:
        return {}
    from runtime.backends.ort.session import Session
    from runtime.backends.vendor import import_onnxruntime

    try:
        import_onnxruntime()
    except BackendError as error:
        if not bundle.manifest.tasks:
            raise
        log.warning(
            "%s",
            why := f"This model can reconstruct, but not forecast: {error}. On cpu, exporting it again also serves.",
        )
        return {spec.key: _Absent(why) for spec in specs}
    return {s.key: Session(graph_of(bundle, s, "cpu"), threads or available_cores()) for s in specs}
