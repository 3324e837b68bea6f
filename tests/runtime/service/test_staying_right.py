import dataclasses
import gc
import weakref

import numpy as np
import pytest

import runtime
from runtime.backends import open_backend
from runtime.integrity import Integrity
from runtime.service.health import ask_health
from runtime.service.protocol import State
from tests.runtime.service.serving import Client, flip, serving, wait_until


@pytest.fixture(scope="module")
def model(files):
    with runtime.load(files / "operator-1.bundle", "cpu", 1, default=False) as loaded:
        yield loaded


def test_the_lowest_bit_of_every_live_array_is_watched(model):
    integrity = Integrity(model)
    own = [model.bundle.arrays[f"t0/{name}"] for name in ("prior.linear", "readings.covariance", "sigma")]
    for array in [*model.executor.live_weights(), *own]:
        flip(array)
        with pytest.raises(runtime.BackendError, match="hash"):
            integrity.check()
        flip(array)
    integrity.check()


@pytest.mark.parametrize(("bit", "words"), [(23, "self-test"), (9, "answer that it gave at load")])
def test_a_flip_in_a_copy_that_no_hash_reaches_is_seen_in_the_answers(model, monkeypatch, bit, words):
    integrity = Integrity(model)
    gain = model.bundle.arrays["t0/grid.gain"].copy()
    flip(gain, bit)
    upset = dataclasses.replace(model.bundle, arrays={**model.bundle.arrays, "t0/grid.gain": gain})
    for name in ("run", "run_one"):  # as a vendor's own copy would be
        monkeypatch.setattr(model.executor, name, getattr(open_backend("cpu", upset, 1), name))
    with pytest.raises(runtime.BackendError, match=words):
        integrity.check()


@pytest.mark.parametrize("name", ["operator", "prior"])
def test_a_flipped_index_is_never_followed(files, readings, name):
    with runtime.load(files / f"{name}-1.bundle", "cpu", default=False) as model:
        whole = model.reconstruct("heat", readings["heat"]).field
        for array in (array for array in model.live_weights() if array.dtype == np.int32):
            for bit in range(30, min(8 * array.nbytes, 800), 32):
                flip(array, bit)
                assert model.reconstruct("heat", readings["heat"]).field.shape == whole.shape
                flip(array, bit)
        np.testing.assert_array_equal(model.reconstruct("heat", readings["heat"]).field, whole)


def test_disabling_a_sensor_is_no_fault(deployed):
    model = runtime.load(deployed, "cpu", 1, default=False)
    integrity = Integrity(model)
    model.disable_sensor("heat", 2)
    integrity.check()
    flip(next(iter(model.executor.live_weights())))
    with pytest.raises(runtime.BackendError):
        integrity.check()


@pytest.mark.parametrize("on_demand", [True, False])
def test_a_flip_is_reloaded_away_and_shows_in_health(deployed, address, readings, on_demand):
    with serving(deployed, address, check_s=1000 if on_demand else 0.02) as server, Client(address) as client:
        before = client.reconstruct("heat", readings["heat"])
        flip(next(iter(server.supervisor.model.executor.live_weights())), 30)
        if not on_demand:
            wait_until(lambda: ask_health(address).reloads)
        health = ask_health(address, check=on_demand)
        assert (health.state, health.faults, health.reloads) == (State.HEALTHY, 1, 1)
        assert client.reconstruct("heat", readings["heat"]).fields.tobytes() == before.fields.tobytes()


def test_calls_fail_while_neither_memory_nor_disk_is_sound(server, deployed, address, readings):
    sound = deployed.read_bytes()
    with Client(address) as client:
        deployed.write_bytes(sound[:-1])
        wait_until(lambda: ask_health(address).state == State.STALE)
        assert client.reconstruct("heat", readings["heat"]).status == runtime.Status.OK

        flip(next(iter(server.supervisor.model.executor.live_weights())))
        assert ask_health(address, check=True).state == State.FAULTY
        failed = client.reconstruct("heat", readings["heat"], sigma=True)
        assert failed.status == runtime.Status.FAILED
        assert np.isnan(failed.fields).all()

        deployed.write_bytes(sound)
        wait_until(lambda: ask_health(address).state == State.HEALTHY)
        assert client.reconstruct("heat", readings["heat"]).status == runtime.Status.OK


def test_a_reload_frees_the_old_model_at_once(server, deployed, address):
    old = weakref.ref(server.supervisor.model.bundle.arrays["t0/readings.mean"])
    gc.disable()
    try:
        deployed.touch()
        assert ask_health(address, check=True).reloads == 1
        assert old() is None
    finally:
        gc.enable()
