"""Reconstructing a whole log, a batch of rows at a time, so that its length does not matter."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from runtime.model import Model
from runtime.result import Result
from sensors.errors import InputError
from sensors.status import Status
from sensors.telemetry.log import Chunk, Telemetry

Batch = dict[str, np.ndarray]
_BATCH_VALUES = 2_000_000
_BATCH_ROWS = 1024


class Replay:
    """Iterate once. Each batch holds these arrays, with a row for each row of the log:

    field and sigma (shaped like a sample), status, rejected (bool by sensor), residuals, line and time; with limits,
    alarms (bool by region); and in a stream with inputs, inputs and rejected_inputs.
    """

    def __init__(
        self,
        model: Model,
        task: str,
        telemetry: Telemetry,
        rows: slice = slice(None),
        sigma: bool = True,
        progress: Callable[[int, int], None] | None = None,
        stream: bool = True,
    ) -> None:
        manifest = model.bundle.manifest
        self.spec, self.shape, self.regions = manifest.task(task), manifest.shape, manifest.regions
        self.geometry = model.bundle.group("geometry/")
        self.dtype = np.dtype(np.float64 if "offset" in model.bundle.arrays_of(self.spec) else np.float32)
        self.rows = range(telemetry.count)[rows]
        if not self.rows:
            raise InputError(f"--rows selects none of the log's {telemetry.count} rows. They count from 0.")
        self.time_unit, self.has_fields, self.has_sigma = telemetry.time_unit, True, sigma
        self.on_regions: Callable[[Batch, np.ndarray], None] | None = None  # gets (rows, regions, 5) with each batch
        has_memory = stream and telemetry.has_seconds and bool(self.spec.filter or self.spec.limits)
        self._stream = model.stream(task) if has_memory else None
        self.names = {"sensor_names": self.spec.layout.names}  # of the columns of the arrays
        if self._stream and self.spec.filter and manifest.inputs:
            self.names["input_names"] = [one.name for one in manifest.inputs]
        if self.spec.limits:
            self.names["region_names"] = list(self.regions)
        self._model, self._telemetry, self._progress = model, telemetry, progress
        self._statuses: dict[int, dict[str, Any]] = {}
        self._alarms: dict[str, dict[str, Any]] = {}
        self._counts = {key: np.zeros(len(names), np.int64) for key, names in self.names.items()}

    @property
    def size_bytes(self) -> int:
        """Of all the fields and sigmas."""
        return len(self.rows) * self.spec.output_size * (self.dtype.itemsize + 4 * self.has_sigma)

    def __iter__(self) -> Iterator[Batch]:
        """A stream also goes through the rows that are not chosen, up to the last that is."""
        first, done = 0, 0
        size = max(1, min(_BATCH_ROWS, _BATCH_VALUES // self.spec.output_size))
        for chunk in self._telemetry.chunks():
            ahead = self.rows[done : done + len(chunk.line)]
            chosen = np.arange(ahead.start, min(ahead.stop, first + len(chunk.line)), ahead.step) - first
            passed = 0
            for start in range(0, len(chosen), size):
                rows = chosen[start : start + size]
                yield self._batch(chunk, rows, passed)
                done, passed = done + len(rows), rows[-1] + 1
                if self._progress:
                    self._progress(done, len(self.rows))
            if done == len(self.rows):
                return
            self._remember(chunk, range(passed, len(chunk.line)))
            first += len(chunk.line)

    def summary(self) -> dict[str, Any]:
        """Of the rows so far: how many had each status or alarm, the first of them, and what was left out."""

        def counted(key: str) -> dict[str, int]:
            counts = zip(self.names[key], self._counts[key].tolist(), strict=True) if key in self.names else ()
            return {name: count for name, count in counts if count}

        return {
            "task": self.spec.name,
            "rows": len(self.rows),
            "streamed": self._stream is not None,
            "statuses": [self._statuses[status] for status in sorted(self._statuses)],
            "rejected": counted("sensor_names"),
            "rejected_inputs": counted("input_names"),
            "alarms": list(self._alarms.values()),
        }

    def _remember(self, chunk: Chunk, rows: range) -> None:
        for row in rows if self._stream else ():
            self._one(chunk, row, None)

    def _one(self, chunk: Chunk, row: int, out: np.ndarray | None) -> Result:
        seconds, inputs = chunk.seconds.item(row), chunk.inputs[row] if chunk.inputs.shape[1] else None
        if self._stream and not math.isnan(seconds):
            return self._stream.reconstruct(chunk.readings[row], seconds, inputs, out)
        return self._model.reconstruct(self.spec.name, chunk.readings[row], None, inputs, out)

    def _results(self, chunk: Chunk, rows: np.ndarray, passed: int, fields: np.ndarray | None) -> list[Result]:
        if not self._stream and np.isnan(chunk.inputs[rows]).all():
            results = self._model.reconstruct_many(self.spec.name, chunk.readings[rows])
            for result, out in zip(results, () if fields is None else fields, strict=False):
                result.source.deliver(result, out)
            return results
        results = []
        for place, row in enumerate(rows.tolist()):
            self._remember(chunk, range(passed, row))
            results.append(self._one(chunk, row, None if fields is None else fields[place]))
            passed = row + 1
        return results

    def _batch(self, chunk: Chunk, rows: np.ndarray, passed: int) -> Batch:
        batch = {"field": np.empty((len(rows), *self.shape), self.dtype)} if self.has_fields else {}
        results = self._results(chunk, rows, passed, batch.get("field"))
        batch["status"] = np.array([result.status for result in results], np.int8)
        odd = [(row, results[row]) for row in np.flatnonzero(batch["status"]).tolist()]
        batch["rejected"] = self._flags("sensor_names", len(rows), [(row, one.rejected) for row, one in odd])
        batch["residuals"] = np.array([result.numbers[result.source.residuals] for result in results])
        batch["line"] = chunk.line[rows].astype(np.int64)
        if self.has_sigma:
            sigmas = [one.sigma.ravel() if one.status is Status.FAILED else one.shared_sigma for one in results]
            distinct = sigmas[:1] if all(sigma is sigmas[0] for sigma in sigmas) else sigmas
            batch["sigma"] = np.broadcast_to(np.array(distinct).reshape(-1, *self.shape), (len(rows), *self.shape))
        if chunk.time is not None:
            batch["time"] = chunk.time[rows]
        if "input_names" in self.names:
            batch["inputs"] = np.array([result.inputs for result in results])
            batch["rejected_inputs"] = self._flags(
                "input_names", len(rows), [(r, one.rejected_inputs) for r, one in odd]
            )
        if "region_names" in self.names:
            raised = [(row, [*map(self.regions.index, one.alarms)]) for row, one in enumerate(results) if one.alarms]
            batch["alarms"] = self._flags("region_names", len(rows), raised)
        self._tally(batch, results)
        if self.on_regions:
            self.on_regions(batch, np.array([result.regions.figures() for result in results]))
        return batch

    def _flags(self, key: str, count: int, raised: list[tuple[int, Any]]) -> np.ndarray:
        flags = np.zeros((count, len(self.names[key])), bool)
        for row, columns in raised:
            flags[row, list(columns)] = True
        self._counts[key] += flags.sum(axis=0)
        return flags

    def _tally(self, batch: Batch, results: list[Result]) -> None:
        for status, row, count in zip(*np.unique(batch["status"], return_index=True, return_counts=True), strict=True):
            if status not in self._statuses:
                result, names = results[row], self.spec.layout.names
                why = result.reasons.get("all") or "; ".join(
                    f"{names[i]}: {result.reasons[i]}" for i in result.rejected[:3]
                )
                self._statuses[status] = {
                    "status": result.status.name,
                    "rows": 0,
                    "first_line": int(batch["line"][row]),
                    "why": why,
                }
            self._statuses[status]["rows"] += int(count)
        for region in np.flatnonzero(batch["alarms"].any(axis=0)) if "alarms" in batch else ():
            name, line = self.regions[region], int(batch["line"][batch["alarms"][:, region].argmax()])
            self._alarms.setdefault(name, {"region": name, "rows": 0, "first_line": line})
            self._alarms[name]["rows"] = int(self._counts["region_names"][region])
