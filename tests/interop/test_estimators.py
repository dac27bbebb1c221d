import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import estimand as es
from estimand.interop import GLMClassifier, GLMRegressor, QuantileRegressor, SplineRegressor

MODELS = [GLMRegressor, GLMClassifier, QuantileRegressor, SplineRegressor]


def output(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def response(kind, rng, signal):
    y = signal + rng.normal(size=len(signal))
    return np.digitize(y, [-0.5, 0.7]) if kind is GLMClassifier else y


def logistic(**options):
    model = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12, **options)
    return make_pipeline(StandardScaler(with_mean=False), model)


@pytest.mark.filterwarnings("ignore:Skipping check check_array_api")
@pytest.mark.parametrize(
    "model",
    [
        *(kind() for kind in MODELS),
        GLMRegressor("poisson", penalty=1),
        GLMRegressor("gamma"),
        GLMClassifier("probit"),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks(model):
    results = check_estimator(model)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_the_classifier_is_scaled_logistic_regression(load, hold, class_weight):
    X, y = load(return_X_y=True)
    ours = GLMClassifier(penalty=2, class_weight=class_weight).fit(hold(X), y)
    theirs = logistic(C=0.5, class_weight=class_weight).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X), rtol=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_wide_sparse_data(rng, classes, fit_intercept):
    X = scipy.sparse.random_array((200, 30_000), density=0.002, rng=rng, format="csr")
    y = rng.integers(classes, size=200)
    ours = GLMClassifier(standardize=False, fit_intercept=fit_intercept).fit(X, y)
    theirs = logistic(fit_intercept=fit_intercept)[-1].fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    with pytest.raises(ValueError, match="30000 columns"):
        QuantileRegressor().fit(X, y)


def test_unpenalised_multinomial(rng):
    X = rng.normal(size=(300, 2))
    y = response(GLMClassifier, rng, X[:, 0])
    expected = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False).predict()
    X = np.c_[X, X.sum(axis=1), np.full(300, 0.1)]
    assert_allclose(GLMClassifier(penalty=0).fit(X, y).predict_proba(X), expected, atol=1e-8)


@pytest.mark.parametrize("rows", [slice(100), slice(None)])
def test_separated_classes_get_a_penalty(rows):
    X, y = (part[rows] for part in datasets.load_iris(return_X_y=True))
    with pytest.warns(es.EstimandWarning, match="no finite maximum"):
        model = GLMClassifier(penalty=0).fit(X, y)
    assert model.penalty_ == 1
    assert_allclose(model.predict_proba(X), logistic().fit(X, y).predict_proba(X), atol=1e-7)


def test_a_group_of_zero_counts_keeps_a_positive_mean():
    X, y = np.array([[0], [0], [0], [1], [1]]), [2, 3, 4, 0, 0]
    with pytest.warns(es.EstimandWarning, match="no finite maximum"):
        means = GLMRegressor("poisson").fit(X, y).predict(X)
    assert 0 < means[-1] < 1
    assert_allclose(means.sum(), 9)
    with pytest.raises(es.ConvergenceError, match="end of its range"):
        GLMRegressor("poisson").fit(X, np.zeros(5))


@pytest.mark.parametrize(("link", "theirs"), [("probit", "Probit"), ("cloglog", "CLogLog")])
def test_other_links(rng, link, theirs):
    X = rng.normal(size=(300, 2))
    y = X[:, 0] + rng.normal(size=300) > 0
    family = sm.families.Binomial(getattr(sm.families.links, theirs)())
    expected = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-14).predict()
    model = GLMClassifier(link, penalty=0).fit(X, y)
    assert_allclose(model.predict_proba(X), np.c_[1 - expected, expected], atol=1e-7)
    assert_array_equal(model.predict(X), expected > 0.5)


@pytest.mark.parametrize("columns", [3, 501])
@pytest.mark.parametrize(("family", "power"), [("gaussian", 0), ("poisson", 1), ("gamma", 2)])
def test_the_regressor_is_a_tweedie_regressor(rng, family, power, columns):
    X, y, w = rng.normal(size=(80, columns)), rng.gamma(2, size=80), rng.uniform(1, 3, 80)
    ours = GLMRegressor(family, penalty=8, standardize=False).fit(X, y, w)
    theirs = linear_model.TweedieRegressor(
        power=power, alpha=8 / w.sum(), solver="newton-cholesky", tol=1e-10
    ).fit(X, y, w)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_allclose(ours.score(X, y, w), theirs.score(X, y, w), rtol=1e-7)


def test_an_estimated_theta(rng):
    X = rng.normal(size=(400, 1))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))
    expected = sm.NegativeBinomial(y, sm.add_constant(X)).fit(method="newton", disp=False).params
    model = GLMRegressor("negative_binomial").fit(X, y)
    assert_allclose([model.intercept_, *model.coef_, 1 / model.family_.theta], expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(40, 3), (6, 10)])
def test_collinear_features_share_their_effect(rng, shape):
    X = rng.normal(size=shape)
    X, y = np.c_[X, 2 * X[:, 0], np.full(len(X), 0.1)], rng.normal(size=len(X))
    expected = linear_model.LinearRegression().fit(X, y)
    assert_allclose(GLMRegressor(standardize=False).fit(X, y).coef_, expected.coef_, atol=1e-10)
    for kind in (GLMRegressor, QuantileRegressor):
        coef = kind().fit(X, y).coef_
        assert_allclose(coef[-2:], [coef[0] / 2, 0], atol=1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_quantiles_solve_the_linear_programme(rng, fit_intercept):
    X, y, w = rng.normal(size=(99, 3)), rng.normal(size=99), rng.random(99)
    ours = QuantileRegressor(0.8, fit_intercept=fit_intercept).fit(X, y, w)
    theirs = linear_model.QuantileRegressor(quantile=0.8, alpha=0, fit_intercept=fit_intercept)
    assert_allclose(ours.predict(X), theirs.fit(X, y, w).predict(X), atol=1e-8)


@pytest.mark.parametrize("kind", MODELS)
def test_units_and_containers_do_not_matter(rng, kind):
    X = rng.normal(size=(200, 3)) * (rng.random((200, 3)) < [1, 0.2, 0.6])
    y = response(kind, rng, X[:, 0] + X[:, 2] ** 2)
    expected = output(kind().fit(X, y), X)
    names = list("abc")
    for held in (
        X * [1e-8, 1, 1e9] + [0, 1e5, 0],
        np.asfortranarray(X),
        scipy.sparse.csc_matrix(X),
        pd.DataFrame(X, columns=names),
        pl.DataFrame(X, schema=names),
    ):
        model = pickle.loads(pickle.dumps(kind().fit(held, y)))
        assert_allclose(output(model, held), expected, atol=1e-6)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_text_columns_are_factors(rng, kind, frame):
    x, codes = rng.normal(size=150), rng.integers(3, size=150)
    y, X = response(kind, rng, x + codes - 1), np.c_[np.eye(3)[codes], x]
    w = rng.uniform(1, 2, 150)  # so that the median is unique
    model = kind().fit(frame({"town": np.array(list("abc"))[codes], "x": x}), y, w)
    assert model.coef_names_ == ["town[a]", "town[b]", "town[c]", "x"]
    found = output(model, frame({"town": ["c", "new"], "x": [0.5, 1]}))
    assert_allclose(found, output(kind().fit(X, y, w), [[0, 0, 1, 0.5], [0, 0, 0, 1]]), atol=1e-6)
    with pytest.raises(ValueError, match="'town' is missing in row 1"):
        model.predict(frame({"town": ["c", None], "x": [0.5, 1]}))
    with pytest.raises(ValueError, match="text or categories"):
        model.predict(frame({"town": [1, 2], "x": [0.5, 1]}))


@pytest.mark.parametrize(
    ("model", "name", "good", "bad"),
    [
        (GLMRegressor(), "penalty", 0.1, 1e6),
        (GLMClassifier(), "penalty", 0.1, 1e6),
        (QuantileRegressor(0.9), "fit_intercept", True, False),
        (SplineRegressor(), "lam", 1.0, 1e12),
    ],
)
def test_a_search_over_a_weighted_pipeline(rng, model, name, good, bad):
    X = rng.normal(size=(200, 2))
    y = response(type(model), rng, 2 * X[:, 0] + X[:, 1] ** 2)
    pipeline = make_pipeline(StandardScaler(), model)
    step = pipeline.steps[-1][0]
    search = GridSearchCV(pipeline, {f"{step}__{name}": [bad, good]}, cv=3, error_score="raise")
    search.fit(X, y, **{f"{step}__sample_weight": rng.uniform(1, 2, 200)})
    assert search.best_index_ == 1


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        (GLMRegressor(penalty=-1), None, "penalty must be"),
        (GLMRegressor("gamma"), None, r"y\[0\] is 0"),
        (GLMClassifier("probit"), None, "OneVsRestClassifier"),
        (GLMClassifier(class_weight={0: 0}), None, "class_weight"),
        (QuantileRegressor(1), None, "quantile must"),
        (SplineRegressor(-1), None, "lam must"),
        (SplineRegressor(), [1, 1, -1, 1], r"sample_weight\[2\]"),
    ],
)
def test_bad_arguments(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(4)[:, None], [0, 1, 2, 1], weights)


def test_missing_extras_are_named():
    code = """if True:
        import sys, pytest
        sys.modules.update(sklearn=None, matplotlib=None)
        import estimand as es
        assert es.interop.__doc__
        with pytest.raises(ModuleNotFoundError, match=r"\\[sklearn\\]"):
            es.interop.GLMRegressor
        with pytest.raises(ModuleNotFoundError, match=r"\\[plot\\]"):
            es.plot(es.ecdf([1]))
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_all_but_separated_classes_reach_their_optimum():
    X, y = datasets.load_wine(return_X_y=True)
    model = GLMClassifier(penalty=1e-9).fit(X, y)
    residuals = -model.predict_proba(X) * (np.arange(3) != y[:, None])
    residuals[np.arange(len(y)), y] = -residuals.sum(axis=1)
    assert_allclose(residuals.T @ (X - X.mean(0)), 1e-9 * model.coef_ * X.var(0), rtol=1e-4)


def test_wide_least_squares_ignores_the_level_of_y(rng):
    X, y = rng.normal(size=(50, 700)), rng.integers(9, size=50)
    expected = make_pipeline(StandardScaler(), linear_model.LinearRegression()).fit(X, y)
    new = rng.normal(size=(5, 700))
    found = GLMRegressor().fit(X, y + 1e8).predict(new) - 1e8
    assert_allclose(found, expected.predict(new), atol=1e-5)


def test_single_precision_rounding_is_no_signal(rng):
    a, b, noise = rng.normal(size=(3, 500))
    coef = GLMRegressor().fit(np.c_[a, b, a + b].astype(np.float32), a + noise).coef_
    assert np.abs(coef).max() < 1


@pytest.mark.parametrize("kind", MODELS)
def test_a_time_stamp_beside_a_factor(rng, kind):
    X = pd.DataFrame({"t": rng.integers(-99, 99, 200), "g": rng.choice(list("ab"), 200)})
    y, later = response(kind, rng, X.t / 50), X.assign(t=X.t + 10**10)
    w = rng.uniform(1, 2, 200)
    assert_allclose(
        output(kind().fit(later, y, w), later), output(kind().fit(X, y, w), X), atol=1e-6
    )
