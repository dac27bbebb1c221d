import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import sqrtm
from scipy.sparse.linalg import aslinearoperator

import estimand as es
from estimand.regression import misspecified, quadratic_likelihood

T = np.arange(6.0)
X = np.vander(T, 2, increasing=True)
Y = np.array([1, 3, 2, 5, 4, 6])
AR = 0.5 ** np.abs(T - T[:, None])


def close(actual, printed, digits=7):
    assert_allclose(actual, printed, rtol=0, atol=10.0**-digits)


@pytest.mark.parametrize("hold", [list, scipy.sparse.csr_array, aslinearoperator])
def test_target_risk_and_efficiency(hold):
    model = misspecified(T, true_covariance=hold(AR))
    assert_allclose(model.target(T**2), [-10 / 3, 5])
    close(np.diag(model.cov), [0.8852041, 0.0791327])
    close(model.risk(T**2, loss="prediction")[1:], [112 / 3, 3.7285714])
    close(model.risk().total, 0.8852041 + 0.0791327)
    close(np.diag(model.efficient_cov), [0.84375, 0.075])
    assert np.linalg.eigvalsh(model.efficiency_loss)[0] > -1e-12


def test_equicorrelation_costs_nothing():
    close(misspecified(T, true_covariance=np.eye(6) + 0.5).efficiency_loss, 0, 12)


def test_corrected_ellipsoid():
    fit = misspecified(T, Y, true_covariance=AR)
    close(fit.form.law.weights, [1.3848214, 2.34375])
    figures = [fit.miss_rate(), fit.confidence_set().threshold, fit.threshold(method="variance")]
    close(figures, [0.198572, 11.363226, 45.856057], 6)
    right = misspecified(T, Y, covariance=AR, true_covariance=4 * AR, sigma=2)
    assert_allclose(right.form.law.weights, 1)
    assert_allclose(right.miss_rate(0.9), 0.1)
    assert_allclose(
        pickle.loads(pickle.dumps(fit)).confidence_set().axes, fit.confidence_set().axes
    )


@pytest.mark.parametrize("assumed", ["weights", "covariance"])
def test_against_the_formulas(rng, assumed):
    design, y, mean, offset = rng.normal(5, 1, (6, 2)), *rng.normal(size=(3, 6))
    variances, weights = rng.uniform(1, 3, (2, 6))
    precision = (np.diag(weights) if assumed == "weights" else np.linalg.inv(AR)) / 9
    options = {assumed: weights if assumed == "weights" else AR, "sigma": 3, "offset": offset}
    fit = misspecified(design, y, true_covariance=variances, **options)
    full = np.insert(design, 0, 1, axis=1)
    S = np.linalg.solve(full.T @ precision @ full, full.T @ precision)
    assert_allclose([fit.coef, fit.target(mean)], [S @ (y - offset), S @ (mean - offset)])
    assert_allclose(fit.cov, S * variances @ S.T)
    assert_allclose(fit.information, full.T @ precision @ full)
    assert_allclose(fit.efficient_cov, np.linalg.inv(full.T / variances @ full))
    bias = (((np.eye(6) - full @ S) @ (mean - offset)) ** 2).sum()
    assert_allclose(
        fit.risk(mean, loss="prediction")[1:], [bias, ((full @ S) ** 2 @ variances).sum()]
    )
    assert_allclose(es.estimation.delta_method(fit, np.sum).cov, fit.cov.sum())


def test_coverage_of_the_target_of_a_wrong_mean(rng):
    fit = misspecified(T, Y, true_covariance=AR)
    estimates = es.lm(T, rng.multivariate_normal(T**2, AR, 40_000)).coef
    points = fit.coef + estimates - fit.target(T**2)
    assert abs(fit.confidence_set().contains(points).mean() - 0.95) < 0.005
    assert abs((2 * fit.excess(points) > stats.chi2.isf(0.05, 2)).mean() - fit.miss_rate()) < 0.008


def test_errors_that_are_not_normal(rng):
    law, scales = es.bounds.ErrorLaw(lambda t: -t - np.log1p(-t)), 1 + T
    fit = misspecified(T, Y, true_covariance=scales**2, errors=law)
    expected = es.bounds.least_squares_form(X, law, scales=scales)
    assert_allclose(fit.threshold(0.999), expected.threshold(0.001))
    estimates = es.lm(T, scales * (rng.exponential(size=(40_000, 6)) - 1)).coef
    normal = misspecified(T, Y, true_covariance=scales**2)
    assert normal.confidence_set(0.999).contains(fit.coef + estimates).mean() < 0.995
    assert fit.confidence_set(0.999).contains(fit.coef + estimates).mean() > 0.999
    residual = es.bounds.least_squares_form(T - T.mean(), law, scales=scales)
    assert_allclose(fit.profile("x1").threshold(), residual.threshold(0.05))
    ridge = es.ridge(T, Y, 0).confidence_set(0.999, true_covariance=scales**2, errors=law)
    assert_allclose(ridge.threshold, fit.threshold(0.999))


@pytest.mark.parametrize("at", [[0, 0], [3, -7]])
def test_quadratic_likelihood(at):
    D2, W, gradient = X.T @ X, X.T @ AR @ X, X.T @ (Y - X @ at)
    fit, D = quadratic_likelihood(D2, gradient, at, score_cov=W), sqrtm(D2)
    assert_allclose(fit.coef, [9 / 7, 31 / 35])
    assert_allclose(2 * fit.excess(at), gradient @ np.linalg.solve(D2, gradient))
    close(np.diag(fit.cov), [0.8852041, 0.0791327])
    assert_allclose([fit.score(at), fit.score([0, 0], standardised=True)], [gradient, D @ fit.coef])
    assert_allclose([fit.score_cov(), D @ fit.score_cov(standardised=True) @ D], [W, W])
    slope = fit.profile("x2")
    assert_allclose(slope.information, 17.5)
    assert_allclose(slope.score(at[1]), gradient[1] - D2[0, 1] / D2[0, 0] * gradient[0])
    assert_allclose(fit.constrained("x2"), [3.5, 0], atol=1e-12)


def test_large_offsets_and_dropped_rows():
    fit = misspecified(T + 1e9, Y, true_covariance=AR)
    assert_allclose([fit.coef[1], fit.profile("x1").information.item()], [31 / 35, 17.5])
    close(fit.miss_rate(), 0.198572, 6)
    y, kept = np.where(T == 2, np.nan, Y), T != 2
    expected = misspecified(T[kept], Y[kept], true_covariance=AR[kept][:, kept]).cov
    for given in (AR, aslinearoperator(AR)):
        assert_allclose(misspecified(T, y, true_covariance=given, nan_policy="omit").cov, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: misspecified(X), "x1 is not identified"),
        (lambda: misspecified(T).coef, "needs a response"),
        (lambda: misspecified(T, true_covariance=np.eye(5)), r"must have shape \(6, 6\)"),
        (lambda: misspecified(T, true_covariance=np.eye(6) - 0.5), "positive semidefinite"),
        (lambda: misspecified(T, true_covariance=-T), r"true_covariance\[1\] is -1"),
        (lambda: misspecified(T, true_covariance=AR, errors="sub-gaussian"), "independent"),
        (lambda: misspecified(T).target([1, 2]), "mean has 2 entries"),
        (lambda: misspecified(T).profile([[1, 1], [2, 2]]), "target2 is not identified"),
        (lambda: quadratic_likelihood(np.ones((2, 2))), "positive definite"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
