import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import statsmodels.api as sm
from numpy.testing import assert_allclose

import estimand as es

from support import quietly, reference_cases


def least_loss(design, y, q, weights=1):
    """By the dual linear programme."""
    bounds = np.broadcast_to(np.multiply.outer(weights, [q - 1, q]), (len(y), 2))
    dual = scipy.optimize.linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=bounds)
    return -dual.fun


@pytest.mark.parametrize("case", reference_cases("r.json", "rq"))
def test_matches_r(case):
    fit = es.quantile_regression(case["X"], case["y"], case["tau"])
    assert_allclose([*fit.coef, fit.objective], [*case["coef"], case["objective"]], rtol=1e-11)


def test_errors_and_likelihood_match_r():
    data = sm.datasets.stackloss.load_pandas()
    fit = es.quantile_regression(data.exog, data.endog)  # against summary(rq(...), se="ker")
    expected = [14.059736430163632, 0.243502747605751, 0.578943305021289, 0.181421698395236]
    assert_allclose([*fit.se, fit.loglik], [*expected, -50.1527221366489], rtol=1e-10)
    assert_allclose(fit.robust_cov("hc0"), fit.cov, rtol=1e-9)


def test_an_outlier_is_ignored():
    fit = es.quantile_regression(range(6), [0, 1, 2, 3, 4, 50])
    assert_allclose([*fit.coef, 2 * fit.objective], [0, 1, 45], atol=1e-13)


RESPONSES = {
    "heavy tails": lambda rng, X: X.sum(axis=1) + rng.standard_cauchy(len(X)),
    "unequal spread": lambda rng, X: np.exp(X[:, 0]) * rng.normal(size=len(X)),
    "counts": lambda rng, X: rng.poisson(np.exp(X[:, 0] / 3)) * 1.0,
    "mostly zero": lambda rng, X: rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.3),
    "curved": lambda rng, X: X[:, 0] ** 2,
}


@pytest.mark.parametrize("response", RESPONSES.values(), ids=RESPONSES)
@pytest.mark.parametrize(
    ("n", "p", "q"), [(7, 2, 0.5), (200, 12, 0.02), (5000, 3, 0.5), (12_000, 2, 0.9)]
)
@pytest.mark.parametrize("discrete", [False, True])
def test_the_optimum_is_the_linear_programmes(response, n, p, q, discrete, rng):
    X = rng.normal(size=(n, p)).round(0 if discrete else 15)
    X = X[np.argsort(X[:, 0])]
    y, weights = response(rng, X), 1 if discrete else rng.integers(0, 4, n) + (np.arange(n) < 4)
    fit = quietly(es.quantile_regression, X, y, q, weights=weights)
    expected = least_loss(np.c_[np.ones(n), X], y, q, weights)
    assert_allclose(fit.objective, expected, rtol=1e-9, atol=1e-9)
    assert (np.abs(fit.residuals()) < 1e-9).sum() >= fit.rank


def test_rare_levels_and_an_aliased_column(rng):
    levels = np.r_[rng.integers(3, size=9000), 3, 4, 4, 4]
    y = rng.normal(levels)
    X = pd.DataFrame({"g": pd.Categorical(levels), "twice": 2.0 * (levels == 1)})
    with pytest.warns(es.EstimandWarning, match="aliased.*twice"):
        fit = es.quantile_regression(X, y, 0.3137)
    expected = [np.quantile(y[levels == k], 0.3137, method="inverted_cdf") for k in range(5)]
    assert_allclose(fit.predict(X), np.take(expected, levels), rtol=1e-12)


def test_units_offsets_frequencies_and_batches(rng):
    X, y = rng.integers(-999, 999, (101, 2)) / 64, rng.integers(-99_999, 99_999, (2, 101)) / 64
    counts = rng.integers(1, 4, 101)
    plain = es.quantile_regression(np.repeat(X, counts, axis=0), np.repeat(y[1], counts), 0.3)
    fits = es.quantile_regression(
        X * 2.0**-60 + 2.0**-30, y + 2.0**30, 0.3, frequencies=counts, offset=7
    )
    assert_allclose(fits.coef[1, 1:] * 2.0**-60, plain.coef[1:], rtol=1e-10)
    assert_allclose(fits.se[1, 1:] * 2.0**-60, plain.se[1:], rtol=1e-8)


def test_intervals_cover_under_unequal_spread(rng):
    x = rng.uniform(0, 2, (400, 1000, 1))
    y = x[..., 0] + (1 + x[..., 0]) * rng.normal(size=(400, 1000))
    low, high = es.quantile_regression(x, y).confidence_interval(0.9)
    assert 0.86 < np.mean((low[:, 1] < 1) & (high[:, 1] > 1)) < 0.97


def test_degenerate_input():
    with pytest.warns(es.EstimandWarning, match="fits exactly"):
        fit = es.quantile_regression(np.arange(5000), np.full(5000, 0.1))
    assert_allclose(fit.coef, [0.1, 0], atol=1e-17)
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        es.quantile_regression([1, 2], [1, 2], 50)
    with pytest.raises(ValueError, match="no profile intervals"):
        fit.confidence_interval(method="profile")
