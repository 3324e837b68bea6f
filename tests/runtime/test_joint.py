"""Tasks that help each other, and inputs that help a snapshot."""

import pickle
from unittest import mock

import numpy as np
import pytest

import trainer
from export.bundling import make_bundle
from runtime import Model, Status
from trainer.reconstruction.correction import Correction

X, NOISE = np.linspace(0, 1, 30), 0.01
SENSORS = {"T": np.array([3, 14, 25]), "P": np.array([2, 7, 12, 17, 22, 27]), "other": np.array([5, 15, 20])}
PATTERNS = {name: np.cos(np.arange(4)[:, None] * (3 + i) * X + i) for i, name in enumerate(SENSORS)}


def cases(seed, count=60):
    """Four loads set T and P, so T's three sensors are too few. The third task has loads of its own."""
    loads, others = np.random.default_rng(seed).standard_normal((2, count, 4))
    return loads, {name: (others if name == "other" else loads) @ PATTERNS[name] for name in SENSORS}


@pytest.fixture(scope="module")
def checkpoint():
    loads, fields = cases(0)
    arrays = {"points": np.c_[X, X**2], "inputs": np.c_[np.ones(60), loads], "input_names": ["fixed", *"abcd"]}
    arrays |= fields | {f"{name}.sensors": points for name, points in SENSORS.items()}
    arrays |= {"P.sensor_names": list("uvwxyz"), "P.unit": "Pa"}
    arrays |= {"stress": 2 * fields["P"], "stress.sensors": SENSORS["P"], "stress.sensor_names": list("uvwxyz")}
    arrays |= {"stress.readings": fields["P"][:, SENSORS["P"]] / 1e3, "stress.sensor_units": ["kPa"] * 6}
    with mock.patch.object(Correction, "has_room", False):
        noise = {**dict.fromkeys(SENSORS, NOISE), "stress": NOISE / 1e3}
        return trainer.train(trainer.Dataset.from_arrays(arrays), noise=noise)


@pytest.fixture
def model(checkpoint):
    return Model(make_bundle(checkpoint)[0], "cpu")


def frames(count=40):
    loads, fields = cases(1, count)
    rng = np.random.default_rng(2)
    for row in range(count):
        truth = {name: values[row] for name, values in fields.items()}
        yield np.r_[1, loads[row]], truth, {name: rng.normal(truth[name][at], NOISE) for name, at in SENSORS.items()}


def test_related_tasks_gain_and_an_unrelated_one_loses_nothing(model):
    together, alone, covered = [], [], []
    for _, truth, readings in frames():
        results = model.reconstruct_all(readings)
        assert {result.status for result in results.values()} == {Status.OK}
        np.testing.assert_array_equal(results["other"].field, model.reconstruct("other", readings["other"]).field)
        together.append(results["T"].field - truth["T"])
        alone.append(model.reconstruct("T", readings["T"]).field - truth["T"])
        covered.append(np.abs(together[-1]) <= 2 * results["T"].sigma)
    assert np.linalg.norm(together) < 0.1 * np.linalg.norm(alone)
    assert 0.9 < np.mean(covered) < 0.995
    assert results["T"].residuals.shape == (3,)


def test_a_fault_that_one_task_cannot_see_is_named_once_for_all(model):
    _, truth, readings = next(frames())
    readings["T"][1] += 0.5
    assert model.reconstruct("T", readings["T"]).status == Status.OK
    results = model.reconstruct_all(readings)
    assert (results["T"].status, results["T"].rejected, results["P"].rejected) == (Status.SUSPECT, (1,), ())
    assert max(np.abs(results[name].field - truth[name]).max() for name in "TP") < 0.1


def test_a_shared_reading_is_given_once_and_disabled_for_all(model):
    _, truth, readings = next(frames())
    model.disable_sensor("w")
    results = model.reconstruct_all(readings | {"stress": {}})
    assert [results[name].rejected for name in ("T", "P", "stress")] == [(), (2,), (2,)]
    assert np.abs(results["stress"].field - 2 * truth["P"]).max() < 0.2


def test_a_callers_readings_are_left_as_they_were(model):
    given = next(frames())[2] | {"stress": np.full(6, np.nan)}
    assert model.reconstruct_all(given)["stress"].status is Status.OK and np.isnan(given["stress"]).all()


def test_one_task_alone_and_one_with_no_reading(model):
    _, truth, readings = next(frames())
    alone = model.reconstruct_all({"T": readings["T"]})["T"]
    np.testing.assert_array_equal(alone.field, model.reconstruct("T", readings["T"]).field)
    blind = model.reconstruct_all(readings | {"T": [None] * 3})["T"]
    assert (blind.status, blind.rejected) == (Status.DEGRADED, (0, 1, 2))
    assert np.abs(blind.field - truth["T"]).max() < 0.2
    assert model.reconstruct_all({"T": {}, "P": {}})["T"].status == Status.FAILED
    model.close()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(blind)).sigma, blind.sigma)
    with pytest.raises(ValueError, match="closed"):
        model.reconstruct_all(readings)


@pytest.mark.parametrize("wrong", [{"Q": [1]}, {"T": [1]}, [1, 2, 3]])
def test_a_callers_mistake_raises(model, wrong):
    with pytest.raises(ValueError, match=r"Unknown task|takes"):
        model.reconstruct_all(wrong)


def test_inputs_help_a_snapshot_unless_the_sensors_contradict_them(model):
    for inputs, truth, readings in frames(5):
        helped = model.reconstruct("T", readings["T"], inputs=inputs)
        partly = model.reconstruct("T", readings["T"], inputs=dict(zip("bcd", inputs[2:], strict=True)))
        wrong = model.reconstruct("T", readings["T"], inputs=inputs + 2 * np.eye(5)[2])
        assert (helped.status, partly.status) == (Status.OK, Status.OK)
        assert (wrong.status, wrong.rejected, wrong.rejected_inputs) == (Status.SUSPECT, (), (2,))
        for result in (helped, partly, wrong):
            assert np.abs(result.field - truth["T"]).max() < 0.1
            np.testing.assert_allclose(result.inputs[1:], inputs[1:], atol=0.1)
    unknown = model.reconstruct("T", readings["T"], inputs=[None] * 5)
    np.testing.assert_array_equal(unknown.field, model.reconstruct("T", readings["T"]).field)
