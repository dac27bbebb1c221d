import ctypes

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable, stats

import estimand as es

from support import assert_follows

compiled = numba.cfunc("float64(CPointer(float64), intp, voidptr)")


def standard_normal(x):
    return -0.5 * (x @ x)


def test_a_skewed_density_with_an_edge():
    def log_gamma(x):
        return 2 * np.log(x[0]) - x[0] if x[0] > 0 else -np.inf

    run = es.metropolis_hastings(log_gamma, 1.0, 10_000, rng=1)
    assert run.draws.shape == (4, 10_000, 1)
    assert_follows(run.draws[..., 0], stats.gamma(3).cdf)
    assert 0.35 < run.acceptance_rate < 0.55


@pytest.mark.parametrize("dim", [2, 8])
def test_it_adapts_to_wild_scales_and_correlations_from_afar(dim):
    scales, centre = np.logspace(-6, 6, dim), np.arange(dim) * 1e3
    correlation = np.full((dim, dim), 0.99) + 0.01 * np.eye(dim)
    whitening = np.linalg.inv(np.linalg.cholesky(correlation)) / scales
    run = es.metropolis_hastings(
        lambda x: standard_normal(whitening @ (x - centre)), centre + 30 * scales, rng=2
    )
    assert run.ess.min() > 1000
    for column in np.moveaxis((run.draws - centre) @ whitening.T, 2, 0):
        assert_follows(column, stats.norm.cdf)


def test_a_fixed_step_has_the_known_acceptance_rate():
    run = es.metropolis_hastings(standard_normal, 0.0, 20_000, proposal=2.4, rng=3)
    assert_allclose(run.acceptance_rate, 2 / np.pi * np.arctan(2 / 2.4), atol=0.004)


def test_three_ways_to_give_a_step_and_a_constant_in_the_density():
    def draws(step, constant=0):
        return es.metropolis_hastings(
            lambda x: standard_normal(x) + constant, [0, 0], proposal=step, rng=4
        ).draws

    for other in (draws([2, 2]), draws(4 * np.eye(2)), draws(2, constant=100)):
        assert_array_equal(other, draws(2))


def test_compiled_densities_give_the_same_draws():
    function = compiled(lambda x, n, _: -abs(x[0] - 2))
    location = ctypes.c_double(2)
    with_data = compiled(lambda x, n, data: -abs(x[0] - numba.carray(data, 1, np.float64)[0]))
    pointer = ctypes.cast(ctypes.pointer(location), ctypes.c_void_p)
    expected = es.metropolis_hastings(lambda x: -abs(x - 2), 0.0, rng=5).draws
    for target in (function, LowLevelCallable(with_data.ctypes, pointer)):
        assert_array_equal(es.metropolis_hastings(target, 0.0, rng=5).draws, expected)


def test_a_failure_in_the_density_never_becomes_a_draw():
    def fails(x, n, data):
        if x[0] > 2:
            raise KeyError("mine")
        return -(x[0] ** 2) / 2

    for target in (lambda x: fails(x, 1, None), compiled(fails)):
        with pytest.raises(KeyError, match="mine"):
            es.metropolis_hastings(target, 0.0, rng=6)


def test_chains_that_have_not_mixed_warn():
    def two_modes(x):
        return -((abs(x[0]) - 50) ** 2)

    with pytest.warns(es.EstimandWarning, match=r"not mixed.*x\[0\] has R-hat"):
        run = es.metropolis_hastings(two_modes, [[-50], [50]], chains=2, proposal=1, rng=7)
    assert "not mixed" in str(run.summary())
    with pytest.warns(es.EstimandWarning, match="not mixed"):
        es.metropolis_hastings(lambda x: 0 if x[0] == 1 else -np.inf, 1.0, proposal=1, rng=7)


def test_summary():
    run = es.metropolis_hastings(standard_normal, [0, 0], rng=8)
    table = run.summary(confidence_level=0.9)
    assert_allclose(table["95%"], np.quantile(run.draws, 0.95, axis=(0, 1)))
    assert_allclose(table["mcse"], table["sd"] / np.sqrt(es.ess(run.draws, method="mean")))


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        (
            lambda x: -x[0] if x[0] > 0 else -np.inf,
            {"x0": -50},
            ValueError,
            "not finite at the start",
        ),
        (lambda x: np.nan if x[0] > 1 else -(x[0] ** 2), {}, ValueError, "log density is nan at"),
        (lambda x: np.inf if x[0] > 1 else -(x[0] ** 2), {}, ValueError, "log density is inf at"),
        (lambda x: x, {"x0": [0, 0]}, TypeError, "must return one real number"),
        (lambda x: None, {}, TypeError, "must return one real number"),
        (standard_normal, {"x0": None}, TypeError, "x0 is required"),
        (standard_normal, {"x0": np.zeros((3, 1))}, ValueError, "x0 must have shape"),
        (standard_normal, {"proposal": [[-1]]}, ValueError, "positive definite"),
        (standard_normal, {"n_draws": 0}, ValueError, "n_draws must be at least 1"),
        (numba.cfunc("float64(float64)")(lambda x: x), {}, TypeError, "must have the signature"),
    ],
)
def test_bad_input(target, options, error, message):
    with pytest.raises(error, match=message):
        es.metropolis_hastings(target, **{"x0": 0.0, "rng": 9} | options)
