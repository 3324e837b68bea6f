"""A forecaster from its checkpoint to `runtime.forecast`."""

import json

import numpy as np
import pytest
import torch
from scipy import signal

import runtime
from export.bundling import make_bundle
from mtl_fno.commands.forecaster import app
from runtime import Status, backends
from runtime.backends.cpu.forecaster import FORCING, CpuForecaster
from runtime.backends.cpu.host import CompiledHost
from runtime.bundle.contents import Bundle, write_bundle
from runtime.operator.resampling import resampling
from tests.commands import invoke
from tests.models import bumps, healthy
from trainer.cases.flows.samples import FLOWS, flow_dataset, simulate
from trainer.checkpoint import load_checkpoint
from trainer.forecast import jobs
from trainer.forecast.cno import CNO
from trainer.forecast.forecaster import Forecaster
from trainer.forecast.stored import with_forecaster
from trainer.forecast.training import Schedule
from trainer.reconstruction.settings import preset
from trainer.reconstruction.training import train

GRID = 24  # Its coarsest level has an odd size.


@pytest.fixture(scope="module")
def ground():
    """Both flows' forecasters with random weights, a state of each, and one checkpoint that holds them and a task."""
    models, states = {}, {}
    checkpoint = train(bumps(tasks=("heat",)), preset("flight", epochs=1))
    for name, flow in FLOWS.items():
        data = simulate(flow, 2, GRID, wanted=np.zeros((2, 1), int))
        models[name], states[name] = Forecaster(flow, CNO, GRID, 3), data.states[0, 0].numpy()
        models[name].calibrate(data.states[:, 0], data.coefficients)
        checkpoint = with_forecaster(checkpoint, models[name], 0.1)
    return models, states, checkpoint


@pytest.fixture(scope="module")
def bundle(ground):
    return make_bundle(ground[2])[0]


@pytest.fixture(scope="module")
def model(bundle):
    return runtime.Model(bundle, "cpu")


@pytest.fixture
def water(ground):
    return ground[1]["shallow-water"].copy()


@pytest.mark.parametrize(
    "backend", [b if b == "cpu" else pytest.param(b, marks=pytest.mark.gpu) for b in backends.NAMES]
)
def test_every_backend_forecasts_as_pytorch_does(ground, bundle, backend):
    try:
        backends.open_backend(backend, bundle, 1).close()
    except runtime.BackendError as error:
        if backend == "cpu":
            raise
        pytest.skip(f"{backend} is absent: {error}")
    with runtime.Model(bundle, backend) as model:
        for name, state in ground[1].items():
            forecast = model.forecast(name, state, 3)
            expected = ground[0][name].roll_out(torch.from_numpy(state)[None], 3)[0].numpy()
            assert (forecast.status, forecast.backend) == (Status.OK, backend)
            # Against each field's own change, which is far smaller than the field.
            error, change = (np.abs(a).max(axis=(0, 2, 3)) for a in (forecast.states - expected, expected - state))
            assert (error < 1e-3 * change).all()


@pytest.mark.parametrize(("grid", "width"), [(16, 1), (72, 2), (64, 5)])
def test_the_kernels_match_pytorch_in_float64_on_any_thread_count(grid, width):
    network = Forecaster(FLOWS["advection-diffusion"], CNO, grid, width)
    checkpoint = with_forecaster(None, network, 0.1)
    spec, state = checkpoint.manifest.forecasters[0], np.random.default_rng(0).standard_normal((1, 1, grid, grid))
    state = np.resize(np.float32(state), (1, len(spec.fields), grid, grid))
    arrays = checkpoint.arrays_of(spec) | {FORCING: network.forcing.numpy()}
    one, three = (CpuForecaster(spec, arrays, CompiledHost(n), n).run(state.ravel()) for n in (1, 3))
    expected = network.double().scaled_change(torch.from_numpy(state).double()).detach().numpy().ravel()
    np.testing.assert_allclose(one, expected, atol=2e-5 * abs(expected).max())
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("old", [3, 4, 16])
def test_resampling_is_scipys(old):
    np.testing.assert_allclose(resampling(old, 2 * old), signal.resample(np.eye(old), 2 * old), atol=1e-12)


def test_the_graph_for_onnx_runtime_forecasts_as_the_kernels_do(bundle, model, water):
    on_graph = runtime.Model(bundle, "numpy").forecast("shallow-water", water, 1).states
    np.testing.assert_allclose(on_graph, model.forecast("shallow-water", water, 1).states, rtol=1e-5, atol=1e-5)


def test_the_default_model_forecasts_by_field_name(bundle, model, water, tmp_path, monkeypatch):
    monkeypatch.setattr("runtime.default._model", None)
    write_bundle(bundle, tmp_path / "m.bundle")
    runtime.load(tmp_path / "m.bundle", "cpu")
    forecast = runtime.forecast("shallow-water", {"v": water[2], "h": water[0], "u": water[1]}, 2)
    np.testing.assert_array_equal(forecast["u"], np.asarray(model.forecast("shallow-water", water, 2))[:, 1])
    np.testing.assert_allclose(forecast.times_s, [0.01, 0.02])
    assert runtime.reconstruct("heat", healthy(bumps(), "heat")).field.shape == (20, 23)


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38, np.ma.masked])
def test_a_state_that_gives_no_finite_answer_is_failed(model, water, value):
    water = np.ma.array(water)
    water[1, 3, 4] = value
    forecast = model.forecast("shallow-water", water, 2)
    assert forecast.status is Status.FAILED
    assert np.isnan(forecast.states).all()
    with pytest.raises(ValueError, match="FAILED"):
        np.asarray(forecast)


def test_a_depth_in_feet_is_unfamiliar(model, water):
    water[0] *= 3.28
    forecast = model.forecast("shallow-water", water, 1)
    assert forecast.status is Status.UNFAMILIAR
    assert "from step 0" in forecast.reasons["h"]


def test_a_forecast_is_no_better_than_the_reconstructions_it_starts_from(model, water):
    readings = healthy(bumps(), "heat")
    readings[0] = np.nan
    result = model.reconstruct("heat", readings)
    result.field = water[0]
    forecast = model.forecast("shallow-water", {"h": result, "u": water[1], "v": water[2]}, 1)
    assert forecast.status is result.status is not Status.OK
    assert list(forecast.reasons) == ["h"]


def test_a_callers_mistake_raises(model, water):
    for task, state, steps, message in [
        ("heat", water, 1, "Unknown forecaster 'heat'. This model has: shallow-water"),
        ("shallow-water", water[:, 1:], 1, r"each 24 x 24, but got float32 of shape \(3, 23, 24\)"),
        ("shallow-water", water + 0j, 1, "complex"),
        ("shallow-water", [water[0], water[1], water[2, 1:]], 1, "different shapes"),
        ("shallow-water", {"h": water[0]}, 1, "got the fields h"),
        ("shallow-water", water, 0, "from 1 to 1000"),
        ("shallow-water", water, 2.5, "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.forecast(task, state, steps)


def test_a_wrong_weight_fails_the_self_test(bundle):
    name = "f1/network.1.detour.0.0.weight"
    with pytest.raises(runtime.BackendError, match="advection-diffusion"):
        runtime.Model(Bundle(bundle.manifest, {**bundle.arrays, name: -bundle.arrays[name]}), "cpu")


def test_a_fine_tuning_that_makes_things_worse_is_refused(ground, water):
    checkpoint, states = ground[2], torch.from_numpy(water).expand(5, -1, -1, -1)
    spec, coefficients = checkpoint.manifest.forecasters[0], {"coriolis": 0, "viscosity": 1e-4}
    with pytest.raises(ValueError, match="nothing was written"):
        jobs.finetune_forecaster(checkpoint, spec, states, coefficients, Schedule(1, 3.0, batch=40))
    with pytest.raises(ValueError, match="--coefficient coriolis=VALUE --coefficient viscosity=VALUE"):
        jobs.finetune_forecaster(checkpoint, spec, states, {}, Schedule())


def test_train_and_fine_tune_from_the_command_line(tmp_path):
    first, tuned, states = tmp_path / "first.pt", tmp_path / "tuned.pt", tmp_path / "states.npz"
    invoke(app, "train-forecaster", "shallow-water", "-o", first, "--grid", 16, "--width", 3, "--epochs", 1)
    flow_dataset("shallow-water", 10, seed=1, grid=16).save(states)
    options = "--coefficient", "coriolis=0", "--coefficient", "viscosity=1e-4", "--epochs", 3, "--json"
    figures = json.loads(invoke(app, "finetune-forecaster", first, "shallow-water", states, "-o", tuned, *options))
    assert figures["residual_after"] < figures["residual_before"]
    model = runtime.Model(make_bundle(load_checkpoint(tuned))[0], "cpu")
    with np.load(states) as seen:
        assert model.forecast("shallow-water", {name: seen[name][0] for name in "huv"}, 10).status is Status.OK
