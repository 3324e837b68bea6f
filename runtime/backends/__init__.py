"""What a backend is, and which ones there are."""

import importlib
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from runtime.backends.host import Host
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import GraphSpec
from runtime.errors import BackendError

_CLASSES = {
    "cuda": ("runtime.backends.cuda.backend", "CudaBackend"),
    "tensorrt": ("runtime.backends.tensorrt.backend", "TensorRtBackend"),
    "ort-cuda": ("runtime.backends.ort.backend", "OrtCudaBackend"),
    "cpu": ("runtime.backends.cpu.backend", "CpuBackend"),
    "numpy": ("runtime.backends.fallback", "NumpyBackend"),
}
FALLBACK = "numpy"  # it stands in for `cpu`, whether that was named or chosen
NAMES = tuple(name for name in _CLASSES if name != FALLBACK)  # in the order that `auto` tries them


class NotReady(BackendError):
    """The GPU and the library are here, but what they should run is missing, stale or damaged. Someone must act."""


class Backend(Protocol):
    """Built as `Class(bundle, threads)`. Raises BackendError, and nothing else, for a fault of its library."""

    def run(self, spec: GraphSpec, inputs: np.ndarray) -> list[np.ndarray]:
        """From (rows, input_size) float32 to a new (output_size,) float32 array a row. Safe from any thread."""

    def run_one(self, spec: GraphSpec, numbers: np.ndarray) -> np.ndarray:
        """As `run`, for one row: the start of a float64 vector."""

    def uses_fp16(self, spec: GraphSpec) -> bool:
        """Whether the known answer should be held to the FP16 tolerance."""

    def live_weights(self) -> Iterable[np.ndarray]:
        """The weights that it computes with, as they are in memory now, as far as it can read them."""

    def close(self) -> None: ...


def single(features: np.ndarray) -> np.ndarray:
    """As float32, with no warning of overflow."""
    return np.minimum(np.maximum(features, -3e38), 3e38).astype(np.float32)


def auto_order(bundle: Bundle) -> tuple[str, ...]:
    """At a sensor's rate, a GPU takes longer to wake than the CPU takes over a prior."""
    manifest = bundle.manifest
    return NAMES if manifest.forecasters or any(task.grid for task in manifest.tasks) else ("cpu",)


def open_backend(name: str, bundle: Bundle, threads: int | None) -> Backend:
    module, class_name = _CLASSES[name]
    try:
        return getattr(importlib.import_module(module), class_name)(bundle, threads)
    except (ImportError, OSError) as error:
        raise BackendError(f"its library is not installed ({error})") from error


def open_host(threads: int | None) -> Host:
    """For the work around a GPU backend: compiled, if the kernels can start."""
    try:
        return importlib.import_module("runtime.backends.cpu.host").CompiledHost(threads or 1)
    except (ImportError, OSError, RuntimeError):
        return Host()
