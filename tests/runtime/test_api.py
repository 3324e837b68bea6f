"""`runtime.load` and `runtime.reconstruct` as flight software calls them."""

import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runtime
from export.bundling import make_bundle
from runtime import BackendError, BundleError, Status
from runtime.bundle.archive import write_archive
from runtime.bundle.contents import Bundle, read_bundle, write_bundle
from tests.models import SMALL, bumps, healthy, untrained

READINGS = healthy(bumps(), "heat")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "model.bundle"
    write_bundle(make_bundle(untrained(bumps(), **SMALL))[0], path)
    return path


@pytest.fixture(scope="module")
def model(path):
    return runtime.load(path, "cpu", default=False)


def test_status_numbers_are_fixed():
    assert {s.name: int(s) for s in Status} == {"OK": 0, "DEGRADED": 1, "SUSPECT": 2, "UNFAMILIAR": 3, "FAILED": 4}


def test_every_way_to_pass_readings_gives_one_field(model):
    by_name = {f"s{index}": value for index, value in reversed(list(enumerate(READINGS))) if index != 2}
    listed = [None if index == 2 else value for index, value in enumerate(READINGS)]
    forms = [by_name, pd.Series(by_name), np.ma.masked_where(np.arange(9) == 2, READINGS), np.array(listed, float)]
    expected = model.reconstruct("heat", listed)
    assert expected.rejected == (2,)
    for form in forms:
        np.testing.assert_array_equal(np.asarray(model.reconstruct("heat", form)), expected.field)


def test_a_result_owns_its_arrays(model):
    readings = READINGS.copy()
    first = model.reconstruct("heat", readings)
    kept, sigma = first.field.copy(), model.reconstruct("heat", readings).sigma.copy()
    readings[:] = 0
    model.reconstruct("heat", READINGS + 1).sigma[:] = 0
    np.testing.assert_array_equal(first.field, kept)
    np.testing.assert_array_equal(first.sigma, sigma)


@pytest.mark.parametrize(
    ("task", "readings", "cause"),
    [
        ("Heat", READINGS, "Unknown task 'Heat'.*heat, cold"),
        ("heat", READINGS[1:], "takes 9 readings, got 8"),
        ("heat", [READINGS], r"shape \(1, 9\)"),
        ("heat", ["hot"] * 9, "takes 9 numbers"),
        ("heat", READINGS + 1j, "complex"),
        ("heat", {"s9": 1.0}, "no sensor 's9'"),
    ],
)
def test_a_callers_mistake_raises(model, task, readings, cause):
    with pytest.raises(ValueError, match=cause):
        model.reconstruct(task, readings)


def test_the_paper_preset_screens_too(model):
    stuck, missing = (model.reconstruct("heat", [value, *READINGS[1:]]) for value in (0, None))
    assert (stuck.status, stuck.rejected) == (Status.SUSPECT, (0,))
    np.testing.assert_array_equal(stuck.field, missing.field)
    assert (missing.sigma > model.reconstruct("heat", READINGS).sigma).all()


def test_a_backend_that_fails_in_flight_is_a_status(path):
    model = runtime.load(path, "cpu", default=False)
    model.bundle.arrays["composed/t0/spectral.0"][0] = np.nan
    assert model.reconstruct("heat", READINGS).status == Status.FAILED
    model.executor.close()
    assert [result.status for result in model.reconstruct_many("cold", [healthy(bumps(), "cold")])] == [Status.FAILED]


def test_the_default_model_changes_only_after_a_good_self_test(path, tmp_path):
    good = runtime.load(path)
    bundle = read_bundle(path)
    bundle.arrays["composed/t1/spectral.0"][0] *= -1
    write_bundle(bundle, tmp_path / "wrong.bundle")
    with pytest.raises(BackendError, match="'cold' is off by"):
        runtime.load(tmp_path / "wrong.bundle")
    runtime.load(path, default=False).disable_sensor("heat", 0)
    assert runtime.reconstruct("heat", READINGS).status == Status.OK
    good.disable_sensor("heat", 0)
    assert runtime.reconstruct("heat", READINGS).rejected == (0,)


@pytest.mark.parametrize("name", ["t0/readings.mean", "t1/readings.covariance"])
def test_the_self_test_covers_the_screening_too(path, name):
    model = runtime.load(path, default=False)
    model.bundle.arrays[name].flat[0] += 1
    with pytest.raises(BackendError, match=r"prior of task .* fails its self-test"):
        model.self_test()


def test_a_named_backend_that_is_absent_raises(path):
    for name in runtime.load(path, default=False).passed_over:
        with pytest.raises(BackendError, match=f"Backend {name} cannot serve"):
            runtime.load(path, name)
    with pytest.raises(ValueError, match="Unknown backend"):
        runtime.load(path, "gpu")


def test_the_environment_names_the_first_bundle_and_no_ground_library_loads(path):
    script = (
        "import sys, runtime; assert not {'onnxruntime', 'llvmlite'} & set(sys.modules); "
        "print(runtime.reconstruct('heat', [300] * 9).field.shape, {'torch', 'scipy', 'onnx'} & set(sys.modules))"
    )
    named, unnamed = (
        subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=False)
        for env in ({"MTL_FNO_BUNDLE": str(path)}, {})
    )
    assert named.stdout == "(20, 23) set()\n"
    assert "No bundle is loaded" in unnamed.stderr


@given(st.floats(0, 1), st.integers(0, 7), st.booleans())
def test_one_flipped_bit_or_a_cut_anywhere_is_refused(path, where, bit, cut):
    data = bytearray(path.read_bytes())
    index = int(where * (len(data) - 1))
    data[index] ^= 1 << bit
    path.with_name("bad").write_bytes(data[:index] if cut else data)
    with pytest.raises(BundleError, match="checksum"):
        runtime.load(path.with_name("bad"))


def test_a_newer_format_a_missing_array_and_a_missing_file_are_named(path, tmp_path):
    bundle, other = read_bundle(path), tmp_path / "other.bundle"
    with pytest.raises(BundleError, match="No such file"):
        runtime.load(other)
    write_archive(other, "bundle", 3, {}, {})
    with pytest.raises(BundleError, match=r"format 3.*Upgrade"):
        runtime.load(other)
    write_bundle(Bundle(bundle.manifest, {k: v for k, v in bundle.arrays.items() if k != "t0/sigma"}), other)
    with pytest.raises(BundleError, match="sigma"):
        runtime.load(other)


def test_a_bundle_is_a_plain_zip_of_arrays(path):
    assert zipfile.ZipFile(path).testzip() is None
    np.testing.assert_array_equal(np.load(path)["t1/mean"], read_bundle(path).arrays["t1/mean"])
