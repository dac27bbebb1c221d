"""Data frames, sparse matrices and formulas give what their dense dummies give."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

from support import quietly

every_library = pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])


@pytest.fixture
def columns(rng):
    return {
        "region": rng.choice(["west", "east", "north"], 300).tolist(),
        "age": rng.uniform(20, 60, 300),
        "car": rng.choice(["van", "<b>"], 300).tolist(),
        "young": rng.random(300) < 0.3,
    }


@pytest.fixture
def claims(rng):
    return rng.poisson(2, 300)


def dummies(columns):
    region, car = np.array(columns["region"]), np.array(columns["car"])
    return np.c_[
        region == "north", region == "west", columns["age"], car == "van", columns["young"]
    ]


def assert_same_fit(fit, expected):
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-9)
    assert_allclose(fit.fitted, expected.fitted, rtol=1e-10)
    for options in ({}, {"cluster": np.arange(len(fit.fitted)) % 30}):
        assert_allclose(fit.robust_cov(**options), expected.robust_cov(**options), atol=1e-11)


@every_library
@pytest.mark.parametrize(
    "fitter", [lambda X, y: es.glm(X, y, family="poisson"), es.lm, es.quantile_regression]
)
def test_factors(library, fitter, columns, claims, rng):
    y = claims + rng.random(300)
    fit, expected = fitter(library(columns), y), fitter(dummies(columns), y)
    assert fit.names == ["intercept", "region[north]", "region[west]", "age", "car[van]", "young"]
    assert_same_fit(fit, expected)
    new = {"young": [True], "car": ["van"], "extra": ["x"], "age": [30], "region": ["west"]}
    ends = pickle.loads(pickle.dumps(fit)).predict_interval(library(new))
    assert_allclose(ends, expected.predict_interval([[0, 1, 30, 1, 1]]), rtol=1e-9)


@pytest.mark.parametrize(
    "declare",
    [
        lambda values, levels: pd.DataFrame({"g": pd.Categorical(values, levels)}),
        lambda values, levels: pd.Series(pd.Categorical(values, levels), name="g"),
        lambda values, levels: pl.DataFrame({"g": pl.Series(values, dtype=pl.Enum(levels))}),
        lambda values, levels: pa.table(pd.DataFrame({"g": pd.Categorical(values, levels)})),
    ],
)
def test_declared_levels_keep_their_order_and_unused_ones_go(declare):
    X, y = declare(list("abcabc"), list("zcab")), [1, 2, 4, 1, 2, 6]
    fit = es.lm(X, y)
    assert fit.names == ["intercept", "g[a]", "g[b]"]
    assert_allclose(fit.coef, [5, -4, -3])
    assert_allclose(es.lm(X, y, intercept=False).coef, [5, 1, 2])


def test_undeclared_categories_are_sorted_and_numeric_ones_are_factors():
    X = pl.DataFrame({"g": pl.Series(list("cbacba"), dtype=pl.Categorical)})
    assert es.lm(X, [1, 2, 4, 1, 2, 6]).names == ["intercept", "g[b]", "g[c]"]
    fit = es.lm(pd.DataFrame({"g": pd.Categorical([5, 7, 5, 7])}), [1, 2, 3, 6])
    assert_allclose(fit.predict(pd.DataFrame({"g": [7, 5]})), [4, 2])


@every_library
def test_nulls_and_unseen_levels(library):
    X, y = (
        library({"g": ["a", "b", None, "a", "b", "c"], "x": [1, 2, 3, 4, 6, None]}),
        np.arange(6.0) ** 2,
    )
    with pytest.raises(ValueError, match=r"X\['g'\]\[2\] is nan"):
        es.lm(X, y)
    fit = es.lm(X, y, nan_policy="omit")
    assert_allclose(fit.coef, es.lm([[0, 1], [1, 2], [0, 4], [1, 6]], y[[0, 1, 3, 4]]).coef)
    with pytest.raises(ValueError, match=r"\[1\] is 'c', a level that the fit never saw"):
        fit.predict(library({"g": ["a", "c"], "x": [1, 2]}))
    with pytest.raises(ValueError, match="no column 'x'"):
        fit.predict(library({"g": ["a"]}))
    with pytest.raises(TypeError, match="must be a data frame"):
        fit.predict([[1, 2]])


def test_factors_are_never_expanded(rng):
    X = pd.DataFrame({name: pd.Categorical(rng.integers(100, size=100_000)) for name in "ab"})
    y = rng.poisson(2, 100_000)
    es.glm(X[:9000], y[:9000], family="poisson")
    tracemalloc.start()
    es.glm(X, y, family="poisson").robust_cov()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 200 * 8 / 8


def test_nested_factors_and_levels_without_claims(rng):
    town = rng.integers(12, size=500)
    X = pd.DataFrame({"state": pd.Categorical(town // 4), "town": pd.Categorical(town)})
    y = rng.poisson(3, 500) * (town != 5)
    with pytest.warns(
        es.EstimandWarning, match=r"NaN: town\[7\], town\[11\];.*exists for town\[5\] "
    ):
        fit = es.glm(X, y, family="poisson")
    assert_allclose(fit.fitted, (np.bincount(town, y) / np.bincount(town))[town], rtol=1e-10)
    assert_allclose(fit.predict(X), fit.fitted, rtol=1e-10)
    assert_array_equal(fit.anova("marginal")["df"], [0, 9, 488])


@pytest.mark.parametrize("layout", ["csr_array", "csc_matrix", "coo_array", "lil_array"])
def test_sparse(layout, claims, rng):
    dense = rng.normal(size=(300, 6)) * (rng.random((300, 6)) < [0.1, 1, 0.2, 0.05, 0.9, 0.1])
    X = getattr(scipy.sparse, layout)(dense)
    for fitter in (
        lambda X: es.glm(X, claims, family="poisson", penalty=range(6)),
        lambda X: es.lm(X, claims),
    ):
        fit, expected = fitter(X), fitter(dense)
        assert_same_fit(fit, expected)
        assert_allclose([fit.predict(dense), expected.predict(X)], [fit.fitted] * 2, rtol=1e-10)


def test_sparse_duplicates_are_summed_and_nan_is_named():
    X = scipy.sparse.csr_array(([1.0, 1, 3], [0, 0, 0], [0, 2, 2, 2, 3, 3, 3, 3]), shape=(7, 1))
    assert_allclose(es.lm(X, np.arange(7)).coef, es.lm(X.toarray(), np.arange(7)).coef)
    assert X.nnz == 3
    X.data[2] = np.nan
    with pytest.raises(ValueError, match=r"X\[3, 0\] is nan"):
        es.lm(X, np.arange(7))
    assert es.lm(X, np.arange(7), nan_policy="omit").n_obs == 6


def halve(x):
    return x / 2


@every_library
@pytest.mark.parametrize(
    "formula",
    [
        "claims ~ region + age",
        "claims ~ region * age + car",
        "claims ~ np.log(age) + I(age**2) + center(age)",
        "claims ~ 0 + region + halve(age)",
        "claims ~ C(region, Treatment('west')) + bs(age, df=4)",
    ],
)
def test_formulas_match_statsmodels(library, formula, columns, claims, rng):
    columns |= {
        "claims": claims,
        "log_exposure": rng.normal(0, 0.2, 300),
        "w": rng.uniform(1, 2, 300),
    }
    fit = es.glm(
        formula, data=library(columns), family="poisson", offset="log_exposure", weights="w"
    )
    frame = pd.DataFrame(columns)
    peer = smf.glm(
        formula, frame, family=sm.families.Poisson(), offset=frame.log_exposure, var_weights=frame.w
    ).fit(tol=1e-12)
    assert_allclose(np.sort(fit.coef), np.sort(peer.params), rtol=1e-7)
    few = library({name: values[:3] for name, values in columns.items() if name != "claims"})
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(few), peer.fittedvalues[:3], rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ g + x", "y ~ g + center(x)"])
def test_formulas_with_missing_values_and_new_levels(formula):
    data = {"g": [*"abababc", None], "x": [1, 2, 4, 3, 7, 9, np.nan, 5], "y": range(8)}
    weights = np.arange(1.0, 9)
    with pytest.raises(ValueError, match=r"data\['g'\]\[7\] is nan"):
        es.lm(formula, data=data)
    fit = es.lm(formula, data=data, weights=weights, offset=np.zeros(8), nan_policy="omit")
    clean = es.lm(formula, data=pd.DataFrame(data)[:6], weights=weights[:6])
    assert fit.names[:2] == ["intercept", "g[b]"]
    assert_allclose(fit.coef, clean.coef)
    labels = [1, 1, 2, 3, 4, 5, 6, 7]
    assert_allclose(fit.robust_cov(cluster=labels), clean.robust_cov(cluster=labels[:6]))
    with pytest.raises(ValueError, match="never saw"):
        clean.predict({"g": ["c"], "x": [1]})
    with pytest.raises(ValueError, match="had an offset"):
        fit.predict({"g": ["a"], "x": [1]})


def test_formula_odds_and_ends():
    data = pd.DataFrame(
        {"my y": [1, 3, 2, 5.0], "k": [1, 2, 1, 2], "x": [0, 1, 3, 2]}, index=[9, 9, 2, 1]
    )
    assert_allclose(es.lm("`my y` ~ 1", data=data).coef, [2.75])
    assert es.lm("`my y` ~ .", data=data).names == ["intercept", "k", "x"]
    assert es.lm("`my y` ~ x", data=data, intercept=False).names == ["x"]
    fit = quietly(es.glm, "I(x > 1) ~ C(k)", data=data, family="binomial")
    assert_allclose(fit.coef, 0, atol=1e-12)
    with pytest.raises(ValueError, match="never saw"):
        fit.predict({"k": [3]})
    with pytest.raises(ValueError, match="one numeric column"):
        es.lm("g ~ x", data=data.assign(g=list("abab")))
    with pytest.raises(TypeError, match="needs data="):
        es.lm("y ~ x")


def test_names_in_html_stay_text(columns, claims):
    page = (
        es.lm(pd.DataFrame(columns).rename(columns={"age": "<i>"}), claims).summary()._repr_html_()
    )
    assert "<i>" not in page
