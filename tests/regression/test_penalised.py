"""Quadratic penalties, Firth's correction, and the negative binomial theta."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import estimand as es

from support import quietly, simulate_glm


@pytest.mark.parametrize("penalty", [3, [0, 1, 5], [[1, -1, 0], [-1, 2, -1], [0, -1, 1]]])
@pytest.mark.parametrize("n", [50, 100_000])
def test_a_penalised_fit_is_stationary(penalty, n, rng):
    X, y = simulate_glm(rng, "poisson", (n, 3))
    fit = es.glm(X + 5, y, family="poisson", penalty=penalty)
    P = np.pad(penalty if np.ndim(penalty) == 2 else np.eye(3) * penalty, (1, 0))
    design = np.c_[np.ones(n), X + 5]
    mean = np.exp(design @ fit.coef)
    information = design.T * mean @ design
    assert_allclose(design.T @ (y - mean), P @ fit.coef, atol=1e-10 * n)
    assert_allclose(fit.cov, np.linalg.inv(information + P), rtol=1e-8)
    assert_allclose([fit.edf, fit.leverage().sum()], np.trace(fit.cov @ information))
    assert_allclose(fit.deviance, 2 * special.kl_div(y, mean).sum())


@pytest.mark.parametrize("lam", [1e-10, 1, 1e30])
def test_ridge_with_more_columns_than_rows(lam, rng):
    X, y = rng.normal(size=(8, 20)), rng.normal(size=8)
    left, singular, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = ((y @ left) * singular / (singular**2 + lam))[:7] @ right[:7]
    fit = quietly(es.glm, X, y, family="gaussian", penalty=lam)
    assert_allclose(fit.coef[1:], expected, rtol=1e-6)


def test_only_unpenalised_directions_separate():
    X, y = np.c_[np.arange(8), np.arange(8) == 3], [0, 0, 0, 0, 1, 1, 1, 1]
    assert es.glm(X, y, family="binomial", penalty=0.1).status == "converged"
    fit = quietly(es.glm, X, y, family="binomial", penalty=[0.1, 0])
    assert_array_equal(np.isfinite(fit.coef), [True, True, False])


def test_firth_adds_a_half_to_a_two_by_two_table():
    counts = np.array([4, 3, 0, 4])
    fit = es.glm([0, 0, 1, 1], [0, 1, 0, 1], family="binomial", frequencies=counts, firth=True)
    assert_allclose(fit.coef, np.log([3.5 / 4.5, 4.5 / 0.5 * 4.5 / 3.5]), rtol=1e-10)
    grouped = es.glm([0, 1], [3 / 7, 1], family="binomial", weights=[7, 4], firth=True)
    assert_allclose([grouped.coef, grouped.se], [fit.coef, fit.se], rtol=1e-9)
    rates = es.glm([0, 0, 1], [0, 0, 3], family="poisson", firth=True)
    assert_allclose(rates.fitted, [0.25, 0.25, 3.5], rtol=1e-10)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_firth_maximises_the_penalised_likelihood(link):
    x, y = np.arange(8.0), np.array([0, 0, 0, 1, 1, 1, 1, 1])
    law = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link]
    design = np.c_[np.ones(8), x]

    def objective(coef):
        eta = design @ coef
        weights = np.exp(2 * law.logpdf(eta) - law.logcdf(eta) - law.logsf(eta))
        loglik = np.where(y, law.logcdf(eta), law.logsf(eta)).sum()
        return -2 * loglik - np.linalg.slogdet(design.T * weights @ design)[1]

    def profile(slope):
        return optimize.minimize_scalar(
            lambda a: objective([a, slope]), bounds=(-4 * slope - 3, 3), options={"xatol": 1e-9}
        ).fun

    fit = es.glm(x, y, family="binomial", link=link, firth=True)
    best = optimize.minimize(
        objective, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-15}
    )
    assert_allclose(fit.coef, best.x, rtol=1e-6)
    assert_allclose(fit.likelihood_ratio_test("x1").statistic, profile(0) - best.fun)
    low = fit.confidence_interval(method="profile").low[1]
    assert_allclose(profile(low) - best.fun, stats.chi2(1).ppf(0.95))


def test_firth_converges_on_small_separated_samples(rng):
    X = rng.normal(size=(60, 12, 3))
    fits = es.glm(X, rng.logistic(size=(60, 12)) < X @ [3, -2, 1], family="binomial", firth=True)
    assert np.isfinite([fits.coef, fits.se]).all()


X12 = np.array([0, 1, 2, 3, 4, 5, 6, 12, 3, 5, 1, 7])
Y12 = np.array([1, 0, 4, 2, 7, 3, 9, 14, 0, 12, 5, 2])


def test_theta_matches_r():
    fit = es.glm(X12, Y12, family="negative_binomial")  # against MASS::glm.nb
    assert_allclose(fit.coef, [0.718178743913446, 0.175087849477171], rtol=1e-7)
    assert_allclose(fit.se, [0.3992662051378211, 0.0696127358622607], rtol=1e-7)
    assert_allclose(fit.theta, 2.496148008019186, rtol=1e-7)

    # R takes theta's information one iterate early, so it is differentiated here instead.
    def loglik(theta):
        return sum(
            mp.loggamma(theta + y)
            - mp.loggamma(theta)
            + theta * mp.log(theta)
            - (theta + y) * mp.log(theta + mean)
            for y, mean in zip(Y12.tolist(), fit.fitted, strict=True)
        )

    assert_allclose(fit.theta_se, float(-mp.diff(loglik, fit.theta, 2)) ** -0.5, rtol=1e-9)
    assert_allclose([fit.aic, fit.null_deviance], [65.497085991412803, 21.037745873361551])
    assert fit.family == es.families.NegativeBinomial(fit.theta)


@pytest.mark.parametrize("theta", [0.05, 2, 300])
def test_theta_maximises_the_likelihood(theta, rng):
    x = rng.normal(size=3000)
    y = rng.negative_binomial(theta, theta / (theta + 50 * np.exp(x / 2)), (2, 3000))
    fit = es.glm(x, y, family=es.families.NegativeBinomial())[1]

    def loglik(theta):
        return stats.nbinom.logpmf(y[1], theta, theta / (theta + fit.fitted)).sum()

    assert_allclose(fit.loglik, loglik(fit.theta), rtol=1e-11)
    assert loglik(0.999 * fit.theta) < fit.loglik > loglik(1.001 * fit.theta)


def test_counts_without_overdispersion_give_the_poisson_fit():
    y = [2, 2, 3, 3, 3, 4]
    with pytest.warns(es.EstimandWarning, match="theta is infinite"):
        fit = es.glm(range(6), y, family="negative_binomial")
    assert fit.theta == np.inf
    assert_array_equal(fit.coef, es.glm(range(6), y, family="poisson").coef)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "at least 0"),
        ({"penalty": [1, 2, 3]}, r"shape \(2,\) or \(2, 2\)"),
        ({"penalty": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"penalty": [[1, 1], [0, 1]]}, "symmetric"),
        ({"penalty": 1, "firth": True}, "not both"),
        ({"family": "gaussian", "firth": True}, "without further parameters"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        es.glm(np.c_[X12, X12**2], Y12, **{"family": "poisson"} | options)
