"""The compiled work around a backend against plain numpy, on sizes that nobody tuned for."""

import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.backends.cpu.host import CompiledHost
from runtime.backends.host import Host
from sensors.estimation.readings_model import Conditional
from sensors.screening.subsets import Subsets

HOSTS = Host(), CompiledHost(2)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.5, np.nan, np.inf]))
def test_a_recorded_formula_gives_what_numpy_does(rows, columns, odd):
    rng = np.random.default_rng(0)
    fixed, matrix, vector = (
        rng.standard_normal((columns, rows)),
        rng.standard_normal((rows, columns)),
        rng.random(columns),
    )
    vector[-1] = odd

    def formula(matrix, vector):
        kept = np.where(vector < 0.7, np.sqrt(vector), -1.0)
        mixed = np.minimum(matrix @ kept, kept @ fixed) ** 2 / np.exp(kept.sum() / 50)
        return (abs(vector) <= 2).all(), np.concatenate([mixed[::-1], vector.max()[None], kept[1:] == -1])

    outs = np.empty((2, rows + columns))
    passed = [
        h.compile(formula, [matrix.shape, vector.shape])(out, matrix, vector)
        for h, out in zip(HOSTS, outs, strict=True)
    ]
    assert passed == [odd == 0.5] * 2
    np.testing.assert_allclose(*outs, atol=1e-12)


def test_a_recorded_exponential_is_numpys_over_its_whole_range():
    x = np.r_[np.linspace(-760, 720, 9001), np.linspace(-2, 2, 1001), np.inf, -np.inf, np.nan, -1e300, 0]
    HOSTS[1].compile(lambda x: (1.0, np.exp(x)), [x.shape])(out := np.empty(len(x)), x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, np.exp(x), rtol=5e-16, atol=1e-323)


def test_a_formula_that_branches_is_refused():
    with pytest.raises(TypeError, match="cannot branch"):
        HOSTS[1].compile(lambda x: (True, x if x.max() > 0 else -x), [(3,)])


@given(st.sampled_from([1, 63, 64, 3001, 70_001]), st.integers(0, 30), st.sampled_from([0, 1e-5, 1e-3]))
def test_a_packed_basis_keeps_its_rounding_within_the_budget_and_writes_only_its_field(points, count, budget):
    rng = np.random.default_rng(0)
    mean, fields, sizes = (
        rng.random(points, np.float32),
        rng.standard_normal((count, points), np.float32),
        0.7 ** np.arange(count),
    )
    vector, memory = np.r_[np.nan, rng.choice([-1, 1], count) * sizes], np.full(points + 128, 7, np.float32)
    packed = HOSTS[1].expansion(mean, fields, 1, budget / sizes)
    packed.expand(vector, memory[:points])
    assert np.sqrt(np.mean((memory[:points] - mean - vector[1:] @ fields) ** 2)) <= 1.05 * budget + 1e-6
    assert (memory[points:] == 7).all()
    packed.only_at(np.array([points - 1]))(vector, some := np.zeros(points, np.float32))
    assert some[-1] == memory[points - 1]


@given(st.tuples(st.integers(40, 130), st.integers(70, 200)), st.sampled_from([1e-5, 1e-3]))
def test_a_smooth_basis_packs_small_and_keeps_the_budget_everywhere(shape, budget):
    rng, places = np.random.default_rng(0), np.indices(shape).reshape(2, -1).T / 200
    fields = np.exp(-((places - rng.random((20, 1, 2))) ** 2).sum(axis=2)).astype(np.float32)
    mean, sizes = np.where(rng.random(shape) < 0.1, np.nan, 1).astype(np.float32), np.r_[0.7 ** np.arange(19), 1e-20]
    packed, vectors = HOSTS[1].expansion(mean, fields, 0, budget / sizes), rng.standard_normal((30, 20)) * sizes
    errors = np.array([(packed.expand(vector) - mean).ravel() - vector @ fields for vector in vectors])
    assert (np.isnan(errors) == np.isnan(mean.ravel())).all()
    assert np.sqrt(np.nanmean(errors**2)) < budget and np.nanmax(np.sqrt(np.mean(errors**2, axis=0))) < 3 * budget
    assert sum(array.nbytes for array in packed.arrays) < 0.4 * fields.nbytes
    # The field whose coefficient never moved in training is still there.
    assert np.nanmax(abs((packed.expand(np.eye(20)[-1]) - mean).ravel() - fields[-1])) < 0.02


@pytest.mark.parametrize(("count", "lost"), [(256, 32), (1000, 8), (1000, 32), (100, 60)])
def test_losing_many_sensors_fits_a_small_stack(count, lost):
    modes = np.random.default_rng(0).standard_normal((5, count))
    covariance, old = modes.T @ modes + np.eye(count), threading.stack_size(2**21)
    subsets = Subsets(covariance, HOSTS[1].compile)
    try:
        with ThreadPoolExecutor(1) as pool:
            quick = subsets.conditional(pool.submit(subsets.without, tuple(range(lost))).result())
    finally:
        threading.stack_size(old)
    np.testing.assert_allclose(quick.fill, Conditional.of(covariance, np.arange(count) >= lost).fill, atol=1e-10)


def test_an_attempt_takes_plain_vectors_and_declines_all_else():
    attempt, values = HOSTS[1].attempt(lambda x: (x.sum() < 10, 2 * x), [(3,)]), np.array([1.0, 2.0, 3.5])
    for plain in (values, np.float32(values), values.tolist(), values.repeat(2)[::2], np.float32([3.5, 2, 1])[::-1]):
        assert attempt(plain).tolist() == [2, 4, 7]
    others = [values * 2, values[:2], values[None], values.astype(">f8"), values.astype(int), None]
    others += [[1.0, 2.0], [1.0, None, 2.0], tuple(values), np.ma.array(values), np.array(1.0), "abc"]
    attempt(values * 2)
    counts = [sys.getrefcount(item) for item in (values, values.dtype)]
    assert all(attempt(other) is None for other in others * 50)
    assert counts == [sys.getrefcount(item) for item in (values, values.dtype)]


@given(st.integers(1, 100), st.integers(0, 99), st.sampled_from([np.nan, np.inf, -np.inf, 3e38]))
def test_one_value_that_is_not_finite_is_seen_anywhere(count, place, value):
    values = np.ones(count, np.float32)
    values[place % count] = value
    assert HOSTS[1].finite(count)(values) == np.isfinite(value)


def test_the_extremes_of_regions_match():
    rng, outs = np.random.default_rng(0), np.empty((2, 5, 3))
    groups, (field, sigma) = (
        [np.array([4]), np.arange(2, 90), rng.permutation(88)[:7] + 2],
        rng.random((2, 90), np.float32),
    )
    field[:2] = np.nan, np.inf
    for host, out in zip(HOSTS, outs, strict=True):
        out[:] = host.extremes(groups, 90, 2.5)(field, sigma).reshape(5, 3)
    np.testing.assert_allclose(*outs)
    assert outs[0, 4, 1] == pytest.approx((field + 2.5 * sigma)[2:].max())


@given(st.sets(st.integers(0, 11), min_size=1, max_size=9), st.sampled_from([1e-1, 1e-3, 1e-6]), st.sampled_from(HOSTS))
def test_losing_sensors_by_a_low_rank_change_equals_a_new_factorisation(lost, noise, host):
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((5, 12))
    covariance, z = modes.T @ modes + noise**2 * np.eye(12), rng.standard_normal(5) @ modes
    subsets = Subsets(covariance, host.compile)
    quick = subsets.conditional(subsets.without(tuple(sorted(lost))))
    direct = Conditional.of(covariance, ~np.isin(range(12), list(lost)))
    assert noise < 0.1 or quick.precision is subsets.everyone.precision
    np.testing.assert_allclose(quick.lost_covariance, direct.lost_covariance, atol=0.05 * direct.lost_covariance.max())
    np.testing.assert_allclose(quick.variance, direct.variance, rtol=0.05)  # both lose digits at the smallest noise
    assert (np.abs(quick.judge(z, 50)[0] - direct.judge(z, 50)[0]) < 0.05 * np.sqrt(direct.variance)).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "hold",
    [
        lambda array: array,
        lambda array: array[1:],
        memoryview,
        weakref.ref,
        lambda array: array.setflags(write=False),
        lambda array: array.resize(3, refcheck=False),
        lambda array: array.resize((3, 2), refcheck=False),
        lambda array: setattr(array, "dtype", np.int32),
    ],
)
def test_an_array_serves_again_only_if_nobody_holds_it_or_has_changed_it(hold):
    expand = HOSTS[1].expansion(np.zeros((2, 3), np.float32), np.ones((1, 6), np.float32), 0, np.ones(1)).expand
    held = hold(expand(np.ones(1)))
    for _ in range(4):
        field = expand(np.full(1, 2.0))
        assert (field.tolist(), field.dtype, field.flags.writeable) == ([[2.0] * 3] * 2, np.float32, True)
        seen = held() if callable(held) else held
        assert seen is None or (np.asarray(seen) == 1).all()
        del field, seen
