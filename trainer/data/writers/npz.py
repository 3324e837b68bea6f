"""Fields as `.npz`."""

import os
import tempfile
import zipfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from runtime.atomic import atomic_path
from runtime.replay import Replay
from trainer.data.writers import check_space, field_name


def write(replay: Replay, path: Path) -> None:
    """A zip takes one member at a time, so the field goes straight in and the other arrays wait in scratch files."""
    check_space(path, replay.size_bytes * (1.5 if replay.has_sigma else 1))
    with atomic_path(path) as temporary, ExitStack() as stack:
        file = stack.enter_context(temporary.open("wb"))
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        waiting: dict[str, IO[bytes]] = {}
        sizes: list[int] = []
        written: Future[None] | None = None
        with archive.open(f"{field_name(replay)}.npy", "w", force_zip64=True) as member, ThreadPoolExecutor(1) as disk:
            for batch in replay:  # The next is computed while this one is written.
                field = batch.pop("field")
                for key, values in batch.items():
                    if not sizes:
                        waiting[key] = stack.enter_context(tempfile.TemporaryFile(dir=temporary.parent))
                    np.save(waiting[key], values if values.strides[0] else values[:1])  # One may stand for all rows.
                if written:
                    written.result()
                written = disk.submit(_append, file, member, field, 0 if sizes else len(replay.rows))
                sizes.append(len(field))
            if written:
                written.result()
        for key, scratch in waiting.items():
            scratch.seek(0)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                for index, size in enumerate(sizes):
                    values = np.load(scratch)
                    rows = np.broadcast_to(values, (size, *values.shape[1:]))
                    _append(file, member, rows, 0 if index else len(replay.rows))
        facts = {"unit": replay.spec.unit, "time_unit": replay.time_unit, **replay.names}
        for key, fact in (facts | replay.geometry).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(fact), allow_pickle=False)


def _append(file: IO[bytes], member: IO[bytes], values: np.ndarray, total_rows: int) -> None:
    """The first rows of an array come with the count of all, for its header."""
    if total_rows:
        header = {"descr": values.dtype.str, "fortran_order": False, "shape": (total_rows, *values.shape[1:])}
        np.lib.format.write_array_header_1_0(member, header)
    member.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    if hasattr(os, "posix_fadvise"):  # the disk starts now, and not at the final sync
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
