"""Forks, closing, buffers, and a machine on which the kernels cannot start."""

import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest

import runtime
from runtime.bundle.contents import Bundle, read_bundle

FORKS = """
import multiprocessing, os, sys, threading, numpy, runtime
path, readings = sys.argv[1], numpy.load(sys.argv[2])["heat"]
model = runtime.load(path, threads=3)
expected, stop = model.reconstruct("heat", readings).field.tobytes(), threading.Event()

def same(_=None):
    calls = runtime.reconstruct("heat", readings), runtime.reconstruct("heat", readings, time=1)
    return all(result.field.tobytes() == expected for result in calls)

def busy():
    while not stop.is_set():
        same()

threading.Thread(target=busy, daemon=True).start()
for _ in range(8):
    if not (child := os.fork()):
        good = same()
        model.close()
        sys.exit(not good)
    assert os.waitpid(child, 0)[1] == 0
with multiprocessing.get_context("fork").Pool(2, runtime.load, [path]) as pool:
    assert all(pool.map(same, range(4)))
stop.set()
"""


def python(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_a_child_forked_in_mid_call_reconstructs_closes_and_exits(files):
    assert python(FORKS + "print('done')", files / "operator-1.bundle", files / "readings.npz") == "done\n"


@pytest.mark.parametrize("name", ["operator", "prior"])
def test_without_a_compiler_numpy_serves_and_the_result_says_so(files, readings, name):
    script = f"""
import sys; sys.modules["llvmlite"] = None
import runtime
result = runtime.load(sys.argv[1]).reconstruct("heat", {readings["heat"].tolist()})
print(result.backend, result.status.name, result.peak.value)"""
    backend, status, peak = python(script, files / f"{name}-1.bundle").split()
    expected = runtime.load(files / f"{name}-1.bundle", "cpu", default=False).reconstruct("heat", readings["heat"])
    assert (backend, status, float(peak)) == ("numpy", "OK", pytest.approx(expected.peak.value, abs=1e-3))


@pytest.mark.parametrize("name", ["operator", "prior"])
def test_close_frees_the_bundle_at_once_and_results_stay_whole(files, readings, name):
    model = runtime.load(files / f"{name}-1.bundle", "cpu", default=False)
    memory, rows = model.bundle.arrays["t0/mean"], [readings["heat"], [None, *readings["heat"][1:]]]
    while not (isinstance(memory, np.ndarray) and memory.base is None):
        memory = memory.obj if isinstance(memory, memoryview) else memory.base
    memory, unread = weakref.ref(memory), model.reconstruct_many("heat", rows)
    expected = pickle.loads(pickle.dumps(model.reconstruct_many("heat", rows)))
    gc.disable()
    try:
        model.close()
        assert memory() is None
    finally:
        gc.enable()
    for result, copy in zip(unread, expected, strict=True):
        np.testing.assert_array_equal([result.field, result.sigma], [copy.field, copy.sigma])
        assert (result.reasons, result.peak) == (copy.reasons, copy.peak)


def test_a_task_with_no_spread_loads(files, readings):
    bundle = read_bundle(files / "prior-1.bundle")
    tasks = tuple(task.model_copy(update={"spread": 0.0}) for task in bundle.manifest.tasks)
    model = runtime.Model(Bundle(bundle.manifest.model_copy(update={"tasks": tasks}), bundle.arrays), "cpu")
    assert model.reconstruct("heat", readings["heat"]).status is runtime.Status.OK


@pytest.mark.parametrize("name", ["operator", "prior"])
def test_a_callers_buffer_gets_the_field_and_a_wrong_one_is_refused(files, readings, name):
    model, out = runtime.load(files / f"{name}-1.bundle", "cpu", default=False), np.empty((20, 23), np.float32)
    for row in (readings["heat"], np.full(9, np.nan)):
        assert model.reconstruct("heat", row, out=out).field is out
        np.testing.assert_array_equal(out, model.reconstruct("heat", row).field)
    for wrong in (out[:10], out.astype(float), np.asfortranarray(out), np.broadcast_to(out, out.shape), out.tolist()):
        with pytest.raises(ValueError, match="out must be"):
            model.reconstruct("heat", readings["heat"], out=wrong)
