"""Combinations of features, and data that invite a confident wrong answer."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import estimand as es
from estimand.regression import gee, nonlinear_glm, robust_regression

from support import quietly


@pytest.fixture
def frame(rng):
    x = rng.normal(size=60)
    k = pd.Categorical(np.arange(60) % 3)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=60), "k": k, "b": x > 0, "c": x > -1})


def test_a_factor_stays_one_in_predictions(frame):
    fit = es.lm("y ~ x * k", data=frame)
    assert_allclose(fit.predict({"x": frame.x, "k": np.arange(60) % 3}), fit.fitted)
    with pytest.raises(ValueError, match="never saw"):
        fit.predict({"x": [0], "k": [7]})


def test_integers_and_booleans_compute_as_numbers(frame):
    t = np.arange(1, 6)
    assert_allclose(es.lm("y ~ I(t**3)", data={"t": t * 10**6, "y": t**3}).coef[1], 1e-18)
    for term, column in {
        "x * ~b": frame.x * (frame.x <= 0),
        "b + c": 1.0 * frame.b + frame.c,
    }.items():
        assert_allclose(es.lm(f"y ~ I({term})", data=frame).coef, es.lm(column, frame.y).coef)


def test_missing_values_that_a_transform_makes(frame):
    formula, rows = "y ~ pd.cut(x, [-1, 0, 1])", frame.x.abs() < 1
    with pytest.raises(ValueError, match="null"):
        es.lm(formula, data=frame)
    fit = es.lm(formula, data=frame, weights=np.ones(60), nan_policy="omit")
    assert_allclose(fit.coef, es.lm(frame.b[rows], frame.y[rows]).coef)
    with pytest.raises(ValueError, match="null"):
        pickle.loads(pickle.dumps(fit)).predict({"x": [5.0]})


def test_a_formula_keeps_the_context_of_its_fit(frame):
    knots, square = [0.5], lambda x: x * x  # noqa: F841
    fit = es.lm("y ~ np.maximum(x - knots[0], 0) + square(x)", data=frame)
    knots[0] = 9
    assert_allclose(fit.predict(frame), fit.fitted)
    with pytest.raises(Exception, match="pickling left behind"):
        pickle.loads(pickle.dumps(fit)).predict(frame)
    with pytest.raises(ValueError, match="one part on each side"):
        es.lm("y ~ x | k", data=frame)


@pytest.mark.parametrize("hold", [np.array, pd.DataFrame, scipy.sparse.csr_array])
def test_a_batch_with_missing_rows(hold, frame):
    x, y = frame[["x"]].to_numpy(copy=True), np.array([frame.y, frame.y])
    x[0], y[1, 1] = np.nan, np.nan
    fits = es.lm(hold(x), y, nan_policy="omit")
    assert_allclose(fits.fitted[1], [np.nan, np.nan, *es.lm(x[2:], y[1, 2:]).fitted])
    assert np.isnan(fits.residuals()[:, 0]).all()


def test_a_list_of_masked_arrays_keeps_its_masks():
    y = np.ma.masked_array([1, 2, 3, 999], [0, 0, 0, 1])
    assert_allclose(es.lm(range(4), [y, y]).coef, [[1, 1]] * 2)
    assert_allclose(es.quantile([y, y], 1, axis=1), [3, 3])


@pytest.mark.parametrize("hold", [np.array, pd.DataFrame])
def test_aliasing_is_judged_at_the_precision_of_the_input(hold, frame):
    X = np.c_[frame.x, frame.x * 1.8 + 32].astype(np.float32)
    with pytest.warns(es.EstimandWarning, match="aliased"):
        fit = es.lm(hold(X), frame.y)
    assert_allclose(fit.predict(hold(X)), es.lm(X[:, 0], frame.y).fitted)


def test_tests_and_contrasts_on_a_polynomial_in_years(frame):
    powers = np.arange(1, 4)
    fit = es.lm((frame.x.to_numpy()[:, None] + 2020) ** powers, frame.y)
    assert_allclose(fit.wald_test(["x1", "x2", "x3"]).pvalue, fit.f_test.pvalue, rtol=1e-3)
    with pytest.warns(es.EstimandWarning, match="cancels to rounding error"):
        assert np.isnan(fit.contrast([1, *2020.0**powers], cov=fit.robust_cov()).se)


def test_no_significance_from_a_vanishing_variance():
    groups = pd.DataFrame({"g": list("aaabbbccc")})
    fit = es.glm(groups, [1, 1, 1, 2, 2, 2, 3, 0, 7], family="poisson")
    with pytest.warns(es.EstimandWarning, match="vanish or cancel"):
        assert np.isnan(fit.wald_test("g[b]", cov=fit.robust_cov()).pvalue)
    x, y = [0, 0, 0, 1, 1, 1], [1, 2, 4, 2, 2, 4]
    two = quietly(gee, x, y, subject=x, family="gaussian", correlation="independent")
    assert np.isnan(quietly(lambda: [*two.pvalues, two.wald_test("x1").pvalue])).all()


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_fits_of_small_tied_samples(loss, rng):
    X, y = rng.integers(4, size=(150, 8, 2)), rng.poisson(0.7, (150, 8))
    fits = quietly(robust_regression, X, y, loss=loss)
    assert (fits.status == "converged").all()
    assert ((fits.scale == 0) | (fits.scale > 1e-6)).all()


def test_an_outlier_leaves_the_errors_of_a_quantile_fit_alone(frame):
    errors = [
        es.quantile_regression(frame.x, np.r_[size, frame.y[1:]]).se for size in (1e3, 1e15, 1e300)
    ]
    assert_allclose(errors, [errors[0]] * 3)


@pytest.mark.parametrize(
    ("model", "link"),
    [(lambda x, b: b[0] + b[1] * x, "log"), (lambda x, b: np.exp(b[0] + b[1] * x), "identity")],
)
def test_a_separated_nonlinear_fit_is_refused(model, link):
    with pytest.raises(es.ConvergenceError):
        nonlinear_glm(
            model, [0, 0, 0, 1, 1, 1], [2, 3, 1, 0, 0, 0], [0, 0], family="poisson", link=link
        )


def test_a_posterior_pickles(frame):
    posterior = es.glm_posterior(frame[["x", "k"]], frame.b, family="binomial")
    assert pickle.loads(pickle.dumps(posterior))(np.ones(4)) == posterior(np.ones(4))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("timed", [False, True])
def test_gee_omits_rows_without_a_subject_or_time(rng, batch, timed):
    x, y = rng.normal(size=60), rng.normal(size=(*batch, 60))
    subject, time = np.arange(60) // 3 * 1.0, np.arange(60) % 3 * 1.0
    subject[[5, 11]], time[20 if timed else 5] = np.nan, np.nan
    kept = ~np.isnan(subject + time)
    options = {"family": "gaussian", "correlation": "ar1"}
    expected = es.regression.gee(
        x[kept], y[..., kept], subject=subject[kept], time=time[kept], **options
    )
    options["time"] = time if timed else None
    fit = es.regression.gee(x, y, subject=subject, nan_policy="omit", **options)
    assert_allclose(fit.cov, expected.cov)
    assert fit.n_subjects == 20
    with pytest.raises(ValueError, match=r"subject\[5\] is nan"):
        es.regression.gee(x, y, subject=subject, **options)


@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_a_masked_column_of_a_formula_drops_its_rows(rng, column):
    data = {name: rng.uniform(1, 2, 12) for name in "xyw"}
    expected = es.lm(data["x"][1:], data["y"][1:], data["w"][1:])
    data[column] = np.ma.masked_array(data[column], np.arange(12) == 0)
    assert_allclose(es.lm("y ~ x", data=data, weights="w").coef, expected.coef)


@pytest.mark.parametrize("formula", ["y ~ date * x", "y ~ date", "date ~ x"])
def test_dates_in_a_formula_are_refused_by_name(rng, formula):
    data = {"x": rng.random(9), "y": rng.random(9), "date": np.arange(9).astype("M8[D]")}
    with pytest.raises(TypeError, match="'date' holds dates"):
        es.lm(formula, data=data)


def test_a_ridge_design_that_fails_leaves_the_others(rng):
    X, y = rng.normal(size=(3, 12, 2)), rng.normal(size=12)
    X[0, :, 1] = X[0, :, 0]
    with pytest.warns(es.EstimandWarning, match=r"1 of 3 fits failed.*\[0\].*not identified"):
        fits = es.ridge(X, y, 0)
    assert fits.status.tolist() == ["failed", "converged", "converged"]
    assert np.isnan(fits.coef[0]).all()
    assert np.isnan(fits.predict(X[1])[0]).all()
    assert_allclose(fits.predict(X[1])[1], es.lm(X[1], y).fitted)
    assert_allclose(fits.se[1:], es.lm(X[1:], y).se)
