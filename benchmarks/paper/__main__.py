"""`python -m benchmarks.paper FOLDER`: do the runs that are missing, then write the report."""

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.paper.plan import CASES, MODELS, SCALES, Run, plan
from benchmarks.paper.report import write_report
from benchmarks.paper.runs import Store, perform
from runtime.backends.per_task import available_cores


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description="Reproduce the MTL-FNO paper.")
    parser.add_argument("folder", type=Path, help="keeps the datasets, each finished run and the report")
    parser.add_argument("--scale", choices=SCALES, help="default: paper with a GPU, reduced without")
    parser.add_argument("--epochs", type=_positive, help="in place of the scale's; the schedule stretches to fit")
    parser.add_argument("--seeds", type=_positive, default=3, help="default: 3")
    parser.add_argument("--case", choices=CASES, action="append", help="only this case; may be repeated")
    parser.add_argument("--model", choices=MODELS, action="append", help="only this model; may be repeated")
    parser.add_argument("--tables-only", action="store_true", help="leave out the runs of figures 8 and 9")
    parser.add_argument("--report-only", action="store_true", help="train nothing")
    parser.add_argument("--jobs", type=_positive, help="runs at once. Default: 1 with a GPU, else one for each core")
    options = parser.parse_args()

    has_gpu = torch.cuda.is_available()
    scale = SCALES[options.scale or ("paper" if has_gpu else "reduced")]
    store = Store(options.folder, replace(scale, epochs=options.epochs or scale.epochs))
    missing = [
        run
        for run in ([] if options.report_only else plan(options.seeds))
        if run.case in (options.case or CASES)
        and run.model in (options.model or MODELS)
        and (run.in_tables or not options.tables_only)
        and not store.path(run).exists()
    ]
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        for case in sorted({run.case for run in missing}):  # here, so that two jobs never simulate the same one
            store.dataset(case, "train", max(run.samples for run in missing))
            store.dataset(case, "test")
        jobs = options.jobs or (1 if has_gpu else available_cores())
        for done, run in enumerate(_perform_all(store, missing, jobs), 1):
            print(f"{done}/{len(missing)} {run.name}", flush=True)
        print(f"Wrote {write_report(store)}")
    except (ValueError, OSError) as error:
        parser.exit(1, f"{error}\n")
    except ModuleNotFoundError as error:
        parser.exit(1, f"{error}. Run pip install -r benchmarks/requirements.txt, then this command again.\n")


def _perform_all(store: Store, runs: list[Run], jobs: int) -> Iterator[Run]:
    if jobs == 1:
        yield from (perform(store, run) for run in runs)
        return
    # These networks are too small to share between cores, so each job is a process with one thread.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    pool = ProcessPoolExecutor(jobs, get_context("spawn"))
    try:
        yield from (future.result() for future in as_completed([pool.submit(perform, store, run) for run in runs]))
    finally:
        pool.shutdown(cancel_futures=True)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


if __name__ == "__main__":
    main()
