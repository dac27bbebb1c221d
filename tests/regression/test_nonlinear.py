import pickle

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import estimand as es
from estimand.regression import nonlinear_glm, robust_regression

from support import every_holder, reference_cases, simulate_glm

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


def line(x, b):
    return b[0] + b[1] * x


def growth(x, b):
    return np.exp(b[0] + b[1] * x)


@pytest.mark.parametrize("case", reference_cases("nist/nonlinear.json"))
@pytest.mark.parametrize("start", ["start1", "start2"])
def test_nist(case, start):
    model = eval(f"lambda x, b: {case['expression']}")
    fit, certified = (
        es.nonlinear_least_squares(model, case["x"], case["y"], case[start]),
        case["certified"],
    )
    assert_allclose(fit.coef, certified["coef"], rtol=1e-7)
    if case["name"] != "Lanczos1":  # its residuals are the rounding errors of its data
        assert_allclose([*fit.se, fit.rss], [*certified["se"], certified["rss"]], rtol=1e-6)


@every_holder
def test_a_line_is_least_squares(hold):
    fit = es.nonlinear_least_squares(line, hold(X_A), hold(Y_A), [0, 0], weights=hold(Y_A))
    expected = es.lm(X_A, Y_A, Y_A)
    assert_allclose([fit.coef, fit.pvalues], [expected.coef, expected.pvalues], rtol=1e-9)
    assert_allclose(
        [fit.loglik, fit.aic, fit.sigma], [expected.loglik, expected.aic, expected.sigma]
    )


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
@pytest.mark.parametrize("exact_derivatives", [False, True])
def test_an_exponential_mean_is_the_log_link(family, exact_derivatives, rng):
    X, y = simulate_glm(rng, "gamma" if family == "gaussian" else family, (100, 1))
    x, groups = X[:, 0], np.arange(100) % 10
    jacobian = (lambda x, b: growth(x, b)[:, None] * np.c_[x**0, x]) if exact_derivatives else None
    fit = nonlinear_glm(growth, x, y, [0, 0], family=family, jacobian=jacobian)
    expected = es.glm(x, y, family=family, link="log")
    for view in (
        lambda f: [f.coef, f.se],
        lambda f: [f.deviance, f.loglik, f.dispersion],
        lambda f: f.robust_cov(),
        lambda f: f.robust_cov(cluster=groups),
        lambda f: f.confidence_interval(method="profile"),
        lambda f: f.predict([0.5]),
    ):
        assert_allclose(view(fit), view(expected), rtol=1e-6)


def test_a_model_of_the_canonical_parameter_and_a_constant_mean():
    fit = nonlinear_glm(line, X_A, [0, 0, 1, 0, 1, 1], [0, 0], family="binomial", link="logit")
    assert_allclose(fit.coef, [-3.0350690, 1.2140276], atol=1e-7)
    expected = es.glm(X_A, [0, 0, 1, 0, 1, 1], family="binomial").predict_interval([1, 9])
    assert_allclose(fit.predict_interval([1, 9]), expected, rtol=1e-7)
    constant = nonlinear_glm(lambda x, b: b[0], X_A, Y_A, 1, family="poisson")
    assert_allclose(constant.coef, [3.5])
    low, high = constant.confidence_interval(method="profile")
    assert_allclose(
        42 * (np.log(3.5 / np.r_[low, high]) + np.r_[low, high] / 3.5 - 1), 3.841459, rtol=1e-6
    )


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_a_robust_loss(loss, rng):
    x = rng.normal(size=200)
    y = 1 + x + rng.standard_t(2, 200)
    fit, expected = (
        es.nonlinear_least_squares(line, x, y, [0, 0], loss=loss),
        robust_regression(x, y, loss=loss),
    )
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-6)
    assert_allclose(fit.robust_cov(), expected.robust_cov(), rtol=1e-5)


def test_a_narrow_peak_at_a_timestamp(rng):
    def peak(t, b):
        return b[0] * np.exp(-(((t - b[1]) / b[2]) ** 2))

    t = np.arange(-40, 41) / 8
    y = peak(t, [3, 0.2, 1.5]) + rng.normal(0, 0.1, 81)
    expected, cov = scipy.optimize.curve_fit(
        lambda t, *b: peak(t, b), t, y, [2, 0.5, 1], ftol=1e-14
    )
    fit = es.nonlinear_least_squares(peak, t + 1.7e9, y * 1e-20, [2e-20, 1.7e9 + 0.5, 1])
    assert_allclose((fit.coef - [0, 1.7e9, 0]) * [1e20, 1, 1], expected, atol=1e-5)
    assert_allclose(fit.se * [1e20, 1, 1], np.sqrt(np.diag(cov)), rtol=1e-4)


def test_missing_rows_pickling_and_changed_data():
    x, y = np.r_[X_A, np.nan], np.r_[Y_A, 1]
    assert_allclose(
        es.nonlinear_least_squares(line, x, y, [0, 0], nan_policy="omit").coef, [9 / 7, 31 / 35]
    )
    fit = es.nonlinear_least_squares(line, x[:6], y[:6], [0, 0])
    loaded = pickle.loads(pickle.dumps(fit))
    assert_allclose(loaded.predict([7]), 9 / 7 + 31 / 5)
    assert str(loaded.summary()) == str(fit.summary())
    x[2] = 9
    with pytest.raises(ValueError, match="data have changed"):
        fit.robust_cov()


@pytest.mark.parametrize(
    ("model", "y", "error", "message"),
    [
        (
            lambda x, b: (b[0] + b[1]) * x,
            Y_A,
            es.ConvergenceError,
            r"do not identify b\[0\], b\[1\]",
        ),
        (lambda x, b: b[0] + np.exp(b[1]) * x, -Y_A, es.ConvergenceError, "try another"),
        (lambda x, b: np.log(x - b[0] - b[1]), Y_A, ValueError, r"model\(x, start\)\[0\] is nan"),
        (lambda x, b: b, Y_A, ValueError, "must return 6 values"),
        (line, np.r_[Y_A[:5], np.nan], ValueError, r"y\[5\] is nan"),
    ],
)
def test_failures(model, y, error, message):
    with pytest.raises(error, match=message):
        es.nonlinear_least_squares(model, X_A, y, [1, 1])
