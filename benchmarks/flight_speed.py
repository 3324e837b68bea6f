"""The default preset against what users would otherwise write, in a loop and at 10 Hz.

python -m benchmarks.flight_speed [prior] [sizes] [operator] [stream] [trouble] [many] [start]

Our calls go through `runtime.reconstruct` with default settings, screening included and `.field` read.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import export
import runtime
import trainer
from benchmarks.streams import Flight, orbits, satellite_model
from benchmarks.timing import cpu_name, medians_ms, timings_us
from mtl_fno.output import print_table
from runtime.backends.vendor import import_onnxruntime
from trainer.cases.cabin.samples import cabin, cabin_moving
from trainer.cases.satellite.samples import Satellite

RESULTS = Path("results/flight_speed")
COLUMNS = ["ours, us", "peer", "ratio", "CPU ratio", "ours at 10 Hz", "peer", "ratio", "CPU ratio", "our p99 / p50"]


def built(name, data, **options):
    """The default model, for a dataset that is trained on only once."""
    if not (path := RESULTS / f"{name}.bundle").exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        export.export_engine(trainer.train(data, **options), path, onnx=RESULTS / name, kernels=False)
    return runtime.load(path)


def smooth_modes(points, sensors, modes=10):
    """A field that is linear in a few loads, with 0.1 K of noise."""
    rng, side = np.random.default_rng(0), round(points**0.5)
    x, (centres, loads) = (
        np.indices((side, side)).reshape(2, -1).T / side,
        (rng.random((modes, 1, 2)), rng.random((40, modes))),
    )
    fields = 300 + np.float32(30 * loads) @ np.float32(np.exp(-4 * np.linalg.norm(x - centres, axis=2)))
    at = np.column_stack(np.unravel_index(rng.choice(side**2, sensors, replace=False), (side, side)))
    return trainer.Dataset.from_arrays({"T": fields.reshape(-1, side, side), "T.sensors": at, "T.noise": 0.1})


def gappy_pod(task, modes=10):
    mean = task.flat.mean(axis=0)
    directions = np.linalg.eigh(np.float64(task.flat - mean) @ (task.flat - mean).T)[1][:, -modes:]
    basis = np.ascontiguousarray(np.float32(directions.T) @ (task.flat - mean))
    gain, at_sensors = np.linalg.pinv(basis[:, task.sensors]), mean[task.sensors]
    return lambda readings: (readings.astype(np.float32) - at_sensors) @ gain @ basis + mean


def race(ours, peer):
    figures = []
    for rate, seconds in ((None, 1), (10, 10)):
        us = timings_us({"ours": ours, "peer": peer, "nothing": lambda: None}, seconds, 5, rate)
        (wall, cpu), (peer_wall, peer_cpu), (_, idle) = (np.median(each, axis=0) for each in us.values())
        figures += [wall, peer_wall, peer_wall / wall, (peer_cpu - idle) / (cpu - idle)]  # less the timer and the sleep
    return *figures, np.quantile(us["ours"][:, 0], 0.99) / wall


def against_gappy_pod(name, data, task, **options):
    built(name, data, **options)
    readings, peer = data.tasks[task].true_readings()[0], gappy_pod(data.tasks[task])
    assert runtime.reconstruct(task, readings).status is runtime.Status.OK
    return name, *race(lambda: runtime.reconstruct(task, readings).field, lambda: peer(readings))


def prior():
    print_table(["prior alone", *COLUMNS], [against_gappy_pod("cabin", cabin(30, 10), "HSink", noise=0.1)])


def sizes():
    rows = [against_gappy_pod(f"{n}-32", smooth_modes(n, 32), "T") for n in (2_000, 250_000, 1_000_000)]
    print_table(["points-sensors", *COLUMNS], rows)


def operator():
    rows = []
    for name, task, data in (
        ("moving", "HSink", cabin_moving(100, 10)),
        ("shell", "T", Satellite(sensors=64).steady()),
    ):
        assert built(name, data.only([task])).bundle.manifest.task(task).grid
        session, readings = (
            import_onnxruntime().InferenceSession(RESULTS / name / f"{task}.onnx"),
            data.tasks[task].true_readings()[0],
        )
        given = {"readings": np.float32(readings)}
        rows.append(
            (
                name,
                *race(
                    lambda t=task, r=readings: runtime.reconstruct(t, r).field,
                    lambda s=session, g=given: s.run(None, g),
                ),
            )
        )
    print_table(["with an operator, against ONNX Runtime", *COLUMNS], rows)


def stream():
    from filterpy.kalman import KalmanFilter

    model, flight = satellite_model("powers and sun"), Flight(orbits("powers and sun", 1, 100))
    arrays, rng = model.bundle.arrays_of(model.bundle.manifest.task("T")), np.random.default_rng(0)
    basis, mean, regions = (
        arrays["filter.basis"],
        arrays["filter.mean"],
        [np.flatnonzero(row) for row in flight.data.regions.members],
    )
    points, starts, size = np.concatenate(regions), np.cumsum([0, *map(len, regions[:-1])]), len(basis)
    # The peer's matrices have our model's sizes. Their values do not affect its time.
    peer = KalmanFilter(size, 12, 12)
    peer.F, peer.B, peer.H, gain = (
        0.01 * rng.standard_normal(s) for s in ((size, size), (size, 12), (12, size), (size, 12))
    )
    peer.x, clock = np.zeros(size), itertools.count()

    def summary(x):
        values = (field := x.astype(np.float32) @ basis + mean)[points]
        return field, [reduce.reduceat(values, starts) for reduce in (np.minimum, np.maximum, np.add)]

    def fixed_gain():
        x = peer.F @ peer.x + peer.B @ flight.inputs[100]
        peer.x = x + gain @ (flight.readings[100] - peer.H @ x)
        return summary(peer.x)

    def filterpy():
        peer.predict(flight.inputs[100])
        peer.update(flight.readings[100])
        return summary(peer.x)

    # Steady loads, and the readings that the model then predicts, so that a stream of any length stays healthy.
    inputs, readings = flight.inputs.mean(axis=0), flight.readings.mean(axis=0)

    def ours():
        result = runtime.reconstruct("T", readings, time=20.0 * next(clock), inputs=inputs)
        return result, result.field, result.regions, result.alarms

    for _ in range(3000):
        readings -= np.nan_to_num(ours()[0].residuals)
    rows = [(call.__name__, *race(ours, call)) for call in (fixed_gain, filterpy)]
    assert ours()[0].status is runtime.Status.OK
    print_table(["a stream step, against", *COLUMNS], rows)


def trouble():
    rows = []
    for count in (12, 32, 400, 1024):
        data = smooth_modes(40_000, count, 6)
        subsets = built(f"trouble-{count}", data)._tasks["T"].screen.consistency.subsets
        good, rng = data.tasks["T"].true_readings()[0], np.random.default_rng(0)
        cases = {  # each call has the trouble at another sensor
            "clean": [good],
            "missing": np.where(np.eye(count), np.nan, good),
            "faulty": good + 20 * np.eye(count),
            "unfamiliar": good + rng.standard_normal((50, count)),
        }
        cycles = {name: itertools.cycle(each) for name, each in cases.items()}

        def call(cycle, forget=subsets.forget):
            forget()  # so that the trouble is always new
            return runtime.reconstruct("T", next(cycle)).field

        calls = {name: partial(call, cycle) for name, cycle in cycles.items()}
        clean, *others = medians_ms(calls).values()
        rows.append((count, clean * 1e3, *(ms / clean for ms in others)))
    print_table(["sensors", "clean, us", "missing, over that", "faulty", "unfamiliar"], rows)


def many():
    rows = []
    for points, count in ((2_000, 100_000), (40_000, 5_000)):
        data = smooth_modes(points, 32)
        model, peer = built(f"{points}-32", data), gappy_pod(data.tasks["T"])
        table = np.resize(data.tasks["T"].true_readings(), (count, 32))
        ms = medians_ms(
            {
                "ours": lambda m=model, t=table: [r.field for r in m.reconstruct_many("T", t)],
                "peer": lambda p=peer, t=table: p(t),
            },
            rounds=1,
        )
        rows.append((points, count, *ms.values(), ms["ours"] / ms["peer"]))
    print_table(["points", "rows", "reconstruct_many, ms", "one matrix product", "ours over that"], rows)


def start():
    data = cabin(30, 10)
    built("cabin", data, noise=0.1)
    script = f"""
import sys, time, runtime
runtime.load({str(RESULTS / "cabin.bundle")!r})
runtime.reconstruct("HSink", {data.tasks["HSink"].true_readings()[0].tolist()}).field
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print([time.time() - float(sys.argv[1]), int(peak[0]) * 1024 / 1e6])
"""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode
    bare = "import sys, time, numpy; print([time.time() - float(sys.argv[1]), 0])"
    runs = [
        [json.loads(subprocess.check_output([sys.executable, "-c", each, str(time.time())])) for each in (script, bare)]
        for _ in range(9)
    ]
    print_table(
        ["process start to first field, s", "peak MB", "to import numpy alone, s"],
        [np.median(runs, axis=0).ravel()[:3]],
    )


if __name__ == "__main__":
    print(cpu_name())
    parts = {part.__name__: part for part in (prior, sizes, operator, stream, trouble, many, start)}
    for name in sys.argv[1:] or parts:
        parts[name]()
