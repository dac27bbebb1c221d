import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import minimize

from estimand.interop import SplineRegressor


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_one_curve_maximises_the_restricted_likelihood(rng):
    """Against the mixed model written out with its n x n covariance."""
    x = np.arange(61) / 60
    y = np.sin(6 * x) + rng.normal(0, 0.3, 61)
    model = SplineRegressor(n_knots=9).fit(x[:, None], y)
    knots = np.r_[0, 0, 0, np.arange(11) / 10, 1, 1, 1]
    means = np.convolve(knots[1:-1], np.ones(3) / 3, "valid")
    rows = np.diff(np.diff(np.eye(13), axis=0) / np.diff(means)[:, None], axis=0)
    rows *= 2 / np.abs(rows).max(axis=1, keepdims=True)
    curved = BSpline.design_matrix(x, knots, 3) @ np.linalg.pinv(rows)
    contrasts = np.linalg.svd(np.ones((1, 61)))[2][1:]
    z = contrasts @ y

    def covariance(logs):
        signal = np.outer(x, x) * np.exp(-logs[0]) + curved @ curved.T * np.exp(-logs[1])
        return np.eye(60) + contrasts @ signal @ contrasts.T

    def criterion(logs):
        V = covariance(logs)
        return 60 * np.log(z @ np.linalg.solve(V, z)) + np.linalg.slogdet(V)[1]

    best = minimize(criterion, [0, 0], method="Nelder-Mead").x
    assert_allclose(model.lam_[0], np.exp(best[1]), rtol=0.01)
    expected = y - contrasts.T @ np.linalg.solve(covariance(best), z)
    assert_allclose(model.predict(x[:, None]), expected, atol=1e-3)


def test_each_feature_gets_its_own_smoothness(rng):
    X = rng.uniform(-2, 2, (2000, 4))
    mean = np.sin(4 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2]
    model = SplineRegressor().fit(X, mean + rng.normal(0, 0.5, 2000))
    # An oracle with 30 coefficients would have an error of 0.06.
    assert rms(model.predict(X) - mean) < 0.08
    assert model.edf_[0] > model.edf_[1] > 3 > max(model.edf_[2], model.edf_[3])


@pytest.mark.parametrize("x", [np.linspace(0, 1, 20), np.tile(np.arange(8) / 7, 5)])
def test_noise_free_data_are_followed(x):
    y = np.sin(4 * x)
    assert_allclose(SplineRegressor().fit(x[:, None], y).predict(x[:, None]), y, atol=1e-3)


def test_lines_and_constants_are_exact_and_go_on(rng):
    X = np.c_[rng.lognormal(0, 3, 300), rng.normal(size=300), np.ones(300)]
    far = [[-1e4, 50, 1], [1e5, -50, 1]]
    model = SplineRegressor().fit(X, X @ [0.01, 2, 0] + 7)
    assert_allclose(model.predict(far), [7, 907], atol=0.01)
    assert_allclose(SplineRegressor().fit(X, np.full(300, 0.3)).predict(far), 0.3)


def test_curves_continue_along_their_tangents():
    x = np.linspace(-1, 1, 200)[:, None]
    assert_allclose(SplineRegressor().fit(x, x[:, 0] ** 2).predict([[-3], [2]]), [5, 3], rtol=1e-3)


def test_a_skewed_feature(rng):
    x = rng.lognormal(0, 2.5, 3000)
    model = SplineRegressor().fit(x[:, None], np.log(x) + rng.normal(0, 0.5, 3000))
    assert rms(model.predict(x[:, None]) - np.log(x)) < 0.12


def test_neither_copies_nor_the_unit_of_weights_pass_for_evidence(rng):
    X = rng.uniform(0, 6, (60, 1))
    y, w = np.sin(X[:, 0]) + rng.normal(0, 0.3, 60), rng.integers(10, 20, 60)
    expected = SplineRegressor().fit(X, y, w / w.sum()).predict(X)
    assert rms(expected - np.sin(X[:, 0])) < 0.2
    assert_allclose(SplineRegressor().fit(X, y, w).predict(X), expected, atol=1e-8)
    assert_allclose(
        SplineRegressor().fit(X.repeat(w, 0), y.repeat(w)).predict(X), expected, atol=1e-8
    )


def test_replicates_of_discrete_data_are_evidence(rng):
    x = rng.integers(8, size=20_000)
    model = SplineRegressor().fit(x[:, None], rng.random(20_000) < 0.4 + 0.2 * (x % 2))
    assert_allclose(model.predict(np.arange(8)[:, None]), [0.4, 0.6] * 4, atol=0.04)


def test_many_features_and_few_rows_are_not_interpolated(rng):
    X = rng.normal(size=(1040, 30))
    y = 3 * X[:, 0] + rng.normal(size=1040)
    model = SplineRegressor().fit(X[:40], y[:40])
    assert rms(model.predict(X[:40]) - y[:40]) > 0.3
    assert model.score(X[40:], y[40:]) > 0.4


@pytest.mark.parametrize("seed", range(12))
def test_smoothness_settles_without_noise(seed):
    X = np.random.default_rng(seed).uniform(-2, 2, (500, 2))
    y = X[:, 0] ** 2 + np.sin(X[:, 1]) + 1e-6 * (seed % 2) * np.cos(np.arange(500) ** 2)
    assert_allclose(SplineRegressor().fit(X, y).predict(X), y, atol=1e-3)
