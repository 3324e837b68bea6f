"""What `cuda` and `tensorrt` share: all is allocated and recorded at load, and a call replays one CUDA graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.backends import single
from runtime.backends.cuda.device import Device
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import GraphSpec


@dataclass(frozen=True)
class _Recording:
    graph: Any
    inputs: np.ndarray  # (rows, input_size), pinned
    outputs: np.ndarray  # (rows, output_size), pinned


class RecordedBackend(ABC):
    """Calls take turns, so all tasks share one input, one output and one set of scratch buffers."""

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self._recordings: dict[str, list[_Recording]] = {}  # for each key, from the most rows down to one
        self._weights: list[tuple[int, tuple[int, ...], np.dtype]] = []
        self.device = Device()
        try:
            with self.device:
                self._load(bundle)
        except BaseException:
            self.close()
            raise

    def run(self, spec: GraphSpec, inputs: np.ndarray) -> list[np.ndarray]:
        outputs: list[np.ndarray] = []
        while (done := len(outputs)) < len(inputs):
            for recording in self._recordings[spec.key]:
                if len(recording.inputs) <= len(inputs) - done:
                    break
            with self.device:  # for each graph, so that a long batch does not hold up another thread's call
                recording.inputs[:] = inputs[done : done + len(recording.inputs)]
                self.device.replay(recording.graph)
                outputs += [row.copy() for row in recording.outputs]
        return outputs

    def run_one(self, spec: GraphSpec, numbers: np.ndarray) -> np.ndarray:
        recording, features = self._recordings[spec.key][-1], single(numbers[: spec.input_size])
        with self.device:
            recording.inputs[0] = features
            self.device.replay(recording.graph)
            return recording.outputs.flatten()

    def live_weights(self) -> Iterator[np.ndarray]:
        for address, shape, dtype in self._weights:
            array = np.empty(shape, dtype)
            with self.device:
                self.device.copy_out(array, address)
                self.device.wait()
            yield array

    def close(self) -> None:
        self.device.close()

    @abstractmethod
    def _load(self, bundle: Bundle) -> None:
        """Call `_upload` for each weight, `_reserve` once, and then `_record` for each graph."""

    def _upload(self, weight: np.ndarray) -> int:
        weight = np.ascontiguousarray(weight)
        address = self.device.allocate(weight.nbytes)
        self.device.copy_in(address, weight)
        self.device.wait()
        self._weights.append((address, weight.shape, weight.dtype))
        return address

    def _reserve(self, input_count: int, output_count: int) -> tuple[int, int]:
        """The addresses of the input, in device memory, and of the output, in host memory that the GPU can write."""
        self._inputs, _ = self.device.pinned(input_count)
        self._outputs, output_address = self.device.pinned(output_count)
        self._input_address = self.device.allocate(self._inputs.nbytes)
        return self._input_address, output_address

    def _record(self, spec: GraphSpec, rows: int, compute: Callable[[np.ndarray], None]) -> None:
        """`compute` queues the work that fills the pinned array that it is given. Record the most rows first."""
        inputs = self._inputs[: rows * spec.input_size].reshape(rows, -1)
        outputs = self._outputs[: rows * spec.output_size].reshape(rows, -1)

        def enqueue() -> None:
            self.device.copy_in(self._input_address, inputs)
            compute(outputs)

        self._recordings.setdefault(spec.key, []).append(_Recording(self.device.record(enqueue), inputs, outputs))
