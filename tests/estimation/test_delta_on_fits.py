"""The delta method reaches every kind of fit, with covariances checked by dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import estimand as es
from estimand.estimation import delta_method


@pytest.fixture
def xy(rng):
    x = np.sort(rng.uniform(0, 3, 60))
    return x, 2 + np.sin(2 * x) + rng.normal(0, 0.3, 60)


def ratio(v):
    return np.ravel(v)[0] / np.ravel(v)[-1]


def assert_ratio(fit, coef, cov, rtol=1e-6):
    slope = np.zeros(len(coef))
    slope[0], slope[-1] = 1 / coef[-1], -coef[0] / coef[-1] ** 2
    found = delta_method(fit, ratio)
    assert_allclose(found.coef, coef[0] / coef[-1], rtol=rtol)
    assert_allclose(found.se, np.sqrt(slope @ cov @ slope), rtol=rtol)


def least_squares(design, y):
    coef, squares = np.linalg.lstsq(design, y)[:2]
    return coef, squares[0] / (len(y) - len(coef)) * np.linalg.inv(design.T @ design)


@pytest.mark.parametrize(
    "fitter",
    [
        es.lm,
        lambda x, y: es.glm(x, y, family="gamma"),
        es.quantile_regression,
        es.regression.robust_regression,
        lambda x, y: es.regression.gee(x, y, subject=np.arange(60) // 3, family="gaussian"),
        lambda x, y: es.nonlinear_least_squares(lambda x, b: b[0] * np.exp(b[1] * x), x, y, [2, 0]),
    ],
)
def test_regressions(fitter, xy):
    fit = fitter(*xy)
    assert_ratio(fit, fit.coef, fit.cov)


def test_a_regression_spline(xy):
    fit = es.regression_spline(*xy, knots=3)
    design = BSpline.design_matrix(xy[0], fit.basis.knot_vector, 3).toarray()
    assert_ratio(fit, *least_squares(design, xy[1]))


def test_a_series(xy):
    fit = es.smoothing.series_estimator(*xy, "legendre", 4)
    assert_ratio(fit, *least_squares(fit.basis(xy[0]), xy[1]))


@pytest.mark.parametrize("degree", [0, 1])
def test_cells_are_compared_with_each_other(degree, xy):
    x, y = xy
    fit = es.smoothing.piecewise_regression(x, y, 3, degree)
    design = np.hstack(
        [
            np.vander(x - centre, degree + 1, increasing=True) * (np.arange(60) // 20 == j)[:, None]
            for j, centre in enumerate(fit.centres)
        ]
    )
    coef, cov = least_squares(design, y)
    assert_allclose(fit.cov, cov, atol=1e-12)
    assert_ratio(fit, coef, cov)


def test_poisson_cells_are_on_the_scale_of_the_link():
    fit = es.smoothing.piecewise_regression(range(4), [3, 5, 10, 15], 2, family="poisson")
    found = delta_method(fit, lambda coef: coef[1, 0] - coef[0, 0])
    assert_allclose(found.se**2, 1 / 8 + 1 / 25)


def dense_spline_covariance(x, weights, lam, t):
    """The points t are knots too, since the curve is also uncertain between the data."""
    knots = np.union1d(x, t)
    basis = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2), 3)
    nodes, shares = np.polynomial.legendre.leggauss(2)
    gaps = np.diff(knots)[:, None]
    bends = basis((knots[:-1, None] + gaps * (nodes + 1) / 2).ravel(), 2)
    penalty = bends.T * (gaps * shares / 2).ravel() @ bends
    return basis(t) @ np.linalg.solve(basis(x).T * weights @ basis(x) + lam * penalty, basis(t).T)


def test_a_smoothing_spline(rng):
    x, weights = np.linspace(0, 3, 25), rng.uniform(1, 5, 25)
    y = 20 + 7 * np.sin(2 * x) + rng.normal(size=(2, 25))
    t = np.r_[rng.uniform(0, 3, 9), x[4], x[4]]
    unit = dense_spline_covariance(x, weights, 0.1, t)
    batch = es.smoothing_spline(x, y, 0.1, weights)
    assert_allclose(batch.estimate(t).cov, batch.dispersion[:, None, None] * unit, atol=1e-10)
    fit = es.smoothing_spline(x, y[0], 0.1, weights)
    assert_ratio(fit.estimate(t), fit(t), fit.dispersion * unit)
    with pytest.raises(TypeError, match=r"SmoothingSpline.*fit\.estimate"):
        delta_method(fit, ratio)


def test_a_poisson_spline(rng):
    x, t = np.linspace(0, 3, 25), [0.4, 2.2]
    fit = es.smoothing_spline(x, rng.poisson(8 + 5 * np.sin(x)), 0.5, family="poisson")
    assert_allclose(fit.estimate(t).cov, dense_spline_covariance(x, fit.fitted, 0.5, t), rtol=1e-5)


def test_a_mixture_of_separate_components(rng):
    x = np.r_[rng.normal(0, 1, 300), rng.normal(40, 2, 100)]
    fit = es.gaussian_mixture(x, 2, rng=1)
    gap = delta_method(fit.estimate(x), lambda v: v[4] - v[1])
    assert_allclose(gap.se**2, x[:300].var() / 300 + x[300:].var() / 100, rtol=1e-4)
    with pytest.raises(TypeError, match=r"GaussianMixture.*fit\.estimate"):
        delta_method(fit, ratio)


def test_the_jackknife(xy):
    y = xy[1]
    found = delta_method(es.jackknife((y,), np.mean), np.log)
    assert_allclose(found.se, y.std(ddof=1) / np.sqrt(60) / y.mean())
    both = es.jackknife((np.array(xy),), np.mean, axis=-1)
    assert_ratio(both, np.mean(xy, axis=1), np.cov(xy) / 60)
