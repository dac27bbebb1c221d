import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

from support import reference_cases

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


def digits(values, certified):
    certified = np.asarray(certified, dtype=float)
    errors = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(errors.max(), 1e-15))


@pytest.mark.parametrize("case", reference_cases("nist/linear.json"))
def test_nist_to_the_attainable_digits(case):
    fit = es.lm(case["X"], case["y"], intercept=case["intercept"])
    certified, attainable = case["certified"], case["attainable_digits"]
    assert fit.rank == len(certified["coef"])
    assert digits(fit.coef, certified["coef"]) >= attainable["coef"] - 1
    for name in ("se", "sigma", "r2"):
        assert digits(getattr(fit, name), certified[name]) >= min(attainable[name] - 1, 9), name


@pytest.mark.parametrize("case", reference_cases("r.json", "lm"))
def test_matches_r(case):
    fit = es.lm(case["X"], case["y"], case["weights"])
    for name in ("coef", "se", "sigma", "r2"):
        assert_allclose(getattr(fit, name), case[name], rtol=1e-10)
    assert_allclose(np.sqrt(np.diag(fit.robust_cov())), case["se_hc3"], rtol=1e-9)
    assert_allclose([fit.f_test.statistic, fit.df_resid], [case["f"], case["df_residual"]])


def test_a_straight_line_and_its_contrasts():
    fit = es.lm(X_A, Y_A)
    assert_allclose(fit.coef, [9 / 7, 31 / 35], rtol=1e-15)
    assert_allclose(fit.sigma**2, 0.9428571, atol=1e-7)
    assert_allclose(fit.contrast([0, 1]).confidence_interval, (0.2412587, 1.5301699), atol=1e-7)
    assert_allclose(fit.contrast({"intercept": 1, "x1": 2.5}).se, np.sqrt(33 / 35 / 6))
    known = es.lm(X_A, Y_A, sigma=2)
    radius = stats.norm.ppf(0.975) * 2 / np.sqrt(17.5)
    assert_allclose(
        np.array(known.confidence_interval())[:, 1], 31 / 35 + np.array([-radius, radius])
    )
    assert_allclose(known.loglik, stats.norm.logpdf(Y_A, known.fitted, 2).sum())


def test_generalized_least_squares():
    covariance = 0.5 ** np.abs(X_A - X_A[:, None])
    fit = es.lm(X_A, Y_A, covariance=covariance, sigma=1)
    assert_allclose([fit.coef, fit.se**2], [[1.125, 0.95], [0.84375, 0.075]], rtol=1e-13)
    assert_allclose(fit.fitted, 1.125 + 0.95 * X_A)
    assert_allclose(fit.residuals(), Y_A - fit.fitted)
    assert_allclose(fit.loglik, stats.multivariate_normal(fit.fitted, covariance).logpdf(Y_A))
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict([10]), 10.625)


def test_generalized_least_squares_with_a_factor_matches_statsmodels(rng):
    frame = pd.DataFrame({"g": list("abc") * 10, "x": rng.normal(size=30)})
    root, y = rng.normal(size=(30, 60)), rng.normal(size=(2, 30))
    dummies = np.c_[np.ones(30), frame.g == "b", frame.g == "c", frame.x]
    fits = es.lm(frame, y, covariance=root @ root.T)
    peer = sm.GLS(y[1], dummies, root @ root.T).fit()
    assert_allclose([fits.coef[1], fits.se[1]], [peer.params, peer.bse], rtol=1e-10)
    assert_allclose([fits.r2[1], fits.loglik[1]], [peer.rsquared, peer.llf], rtol=1e-10)
    expected = peer.get_prediction(dummies).conf_int()
    assert_allclose(np.transpose(fits[1].predict_interval(frame)), expected, rtol=1e-9)


def test_inference_matches_statsmodels(rng):
    X, y, weights = rng.normal(size=(80, 3)), rng.normal(size=80), rng.uniform(0.5, 2, 80)
    fit, peer = es.lm(X, y, weights), sm.WLS(y, sm.add_constant(X), weights).fit()
    assert_allclose(
        [fit.adjusted_r2, fit.f_test.pvalue, fit.loglik, fit.aic],
        [peer.rsquared_adj, peer.f_pvalue, peer.llf, peer.aic + 2],
    )
    prediction = peer.get_prediction(sm.add_constant(X), weights=weights)
    assert_allclose(np.transpose(fit.predict_interval(X)), prediction.conf_int())
    ends = fit.observation_interval(X, weights=weights, confidence_level=0.8)
    assert_allclose(np.transpose(ends), prediction.conf_int(obs=True, alpha=0.2))
    rows, values = [[0, 1, -1, 0], [1, 0, 0, 2]], [0.1, -0.2]
    expected = peer.f_test((np.array(rows), np.array(values)))
    for test in (fit.wald_test, fit.score_test, fit.likelihood_ratio_test):
        result = test(rows, values)
        assert_allclose([result.statistic, result.pvalue], [expected.fvalue, expected.pvalue])


def test_a_change_of_basis(rng):
    x = np.arange(7.0)
    centred = es.regression.polynomial_features(x, 2, centre=1)
    assert_allclose(es.lm(centred, 1 + 2 * x + 3 * x**2).coef, [6, 8, 3], rtol=1e-15)
    X, y, M = rng.normal(size=(30, 3)), rng.normal(size=30), rng.normal(size=(3, 3))
    fit, changed = es.lm(X, y, intercept=False), es.lm(X @ M, y, intercept=False)
    assert_allclose(changed.coef, fit.contrast(np.linalg.inv(M)).estimate)
    quadratics = [es.regression.polynomial_features(X, 2, centre=c) for c in (0, [1, 2, 3])]
    assert es.lm(quadratics[0], y).rank == 10
    assert_allclose(*(es.lm(columns, y).fitted for columns in quadratics))


@pytest.mark.parametrize("correct", [False, True])
def test_the_ellipsoid_has_exact_coverage(correct, rng):
    # With sigma known it covers the best linear fit even to a parabola.
    mean = X_A if correct else X_A**2
    target = np.polynomial.polynomial.polyfit(X_A, mean, 1)
    fits = es.lm(X_A, mean + rng.normal(size=(40_000, 6)), sigma=None if correct else 1)
    assert abs(fits.confidence_ellipsoid(0.9).contains(target).mean() - 0.9) < 0.005
    region = fits[0].confidence_ellipsoid()
    assert region.contains(region.centre + 0.999 * region.axes).all()
    assert not region.contains(region.centre - 1.001 * region.axes).any()


@pytest.mark.parametrize("n", [50, 300_000])
def test_large_offsets_cost_no_digits(n, rng):
    X, y = rng.integers(-999, 999, (n, 2)) / 64, rng.integers(-999, 999, n) / 64
    plain, shifted = es.lm(X, y), es.lm(X + 2.0**36, y + 2.0**30)
    assert_allclose(plain.coef, np.linalg.lstsq(np.c_[np.ones(n), X], y)[0], rtol=1e-10)
    assert_allclose([shifted.coef[1:], shifted.se[1:]], [plain.coef[1:], plain.se[1:]], rtol=1e-12)
    assert_allclose(
        shifted.predict_interval(X[:5] + 2.0**36),
        np.add(plain.predict_interval(X[:5]), 2.0**30),
        rtol=1e-15,
    )
    assert_allclose(shifted.robust_cov()[1:, 1:], plain.robust_cov()[1:, 1:], rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_response_whose_square_is_out_of_range(scale):
    with pytest.raises(ValueError, match="rescale y"):
        es.lm(X_A, Y_A * scale)


def test_a_constant_response():
    fit = es.lm(X_A, np.full(6, 0.1))
    assert_allclose(fit.coef, [0.1, 0], atol=1e-17)
    assert np.isnan(fit.r2)
    with pytest.warns(es.EstimandWarning, match="fits exactly"):
        assert np.isnan(fit.f_test.pvalue)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": np.ones(6)}, "inverse variances as weights"),
        ({"covariance": -np.eye(6)}, "positive definite"),
        ({"covariance": np.tri(6)}, "symmetric"),
        ({"covariance": np.eye(6), "weights": np.ones(6)}, "does not combine"),
        ({"sigma": 0}, "sigma must be positive"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        es.lm(X_A, Y_A, **options)
