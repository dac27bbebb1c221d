"""Aliasing, separation and boundaries."""

import mpmath as mp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

from support import quietly, simulate_glm

INF, NAN = np.inf, np.nan


def test_aliased_column():
    x1, x2 = np.tile([1, 0, 0], 3), np.tile([0, 1, 0], 3)
    with pytest.warns(es.EstimandWarning, match="aliased.*x3$"):
        fit = es.glm(np.c_[x1, x2, x1 + x2], [4, 7, 2, 6, 9, 1, 5, 6, 3], family="poisson")
    assert (fit.rank, fit.df_resid, fit.status) == (3, 6, "converged")
    assert_allclose(fit.coef, [*np.log([2, 5 / 2, 11 / 3]), NAN], rtol=1e-11)
    assert_allclose(fit.se, [0.408248290463863, 0.483045891539648, 0.460566186471838, NAN])
    with pytest.warns(es.EstimandWarning, match="1 predictions are NaN"):
        assert_allclose(fit.predict([[1, 0, 1], [1, 0, 0]]), [5, NAN])


@pytest.mark.parametrize(
    "extra",
    [
        lambda X: np.zeros(len(X)),
        lambda X: np.full(len(X), 0.1),
        lambda X: (X[:, 0] + 0.3) - X[:, 0],
        lambda X: 0.1 * X[:, 0] - 0.7 * X[:, 2] + 5,
        lambda X: 1e9 + X[:, 1] / 3,
        lambda X: 1e-200 * X[:, 0],
    ],
)
@pytest.mark.parametrize("n", [30, 50_000])
def test_an_aliased_column_changes_nothing_else(extra, n, rng):
    X, y = simulate_glm(rng, "poisson", (n, 3))
    with pytest.warns(es.EstimandWarning, match="aliased.*x4$"):
        fit = es.glm(np.c_[X, extra(X)], y, family="poisson")
    plain = es.glm(X, y, family="poisson")
    assert_allclose([fit.coef[:4], fit.se[:4]], [plain.coef, plain.se], rtol=1e-8)


def test_more_columns_than_rows(rng):
    X, y = rng.normal(size=(4, 9)), np.array([1.0, 4, 2, 7])
    fit = quietly(es.glm, X, y, family="poisson")
    assert fit.rank == 4
    assert_array_equal(np.isnan(fit.coef), np.arange(10) >= 4)
    assert_allclose(fit.fitted, y, rtol=1e-12)


def test_nearly_collinear_columns_keep_their_digits(rng):
    t = rng.uniform(10, 12, 60)
    X, y = t[:, None] ** np.arange(1, 7), rng.poisson(5, 60)
    fit = es.glm(X, y, family="poisson")
    with mp.workdps(80):
        A, coef = mp.matrix(np.c_[np.ones(60), X].tolist()), mp.matrix([1.6] + [0] * 6)
        for _ in range(8):
            mean = (A * coef).apply(mp.exp)
            cov = (A.T * mp.diag(mean) * A) ** -1
            coef += cov * A.T * (mp.matrix(y.tolist()) - mean)
    assert_allclose(fit.coef, np.array(coef.T.tolist()[0], float), rtol=1e-9)
    assert_allclose(fit.se, [float(mp.sqrt(cov[j, j])) for j in range(7)], rtol=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_quasi_separation(link):
    x, y = [0] * 7 + [1] * 4, [0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 1]
    with pytest.warns(es.EstimandWarning, match="no finite estimate exists for x1"):
        fit = es.glm(x, y, family="binomial", link=link)
    rest = es.glm(np.empty((7, 0)), y[:7], family="binomial", link=link)
    assert fit.status == "separated"
    assert_allclose(fit.coef, [fit.link(3 / 7), INF], rtol=1e-11)
    assert_allclose([fit.se, fit.pvalues], [[rest.se[0], NAN], [rest.pvalues[0], NAN]])
    assert_allclose(fit.deviance, -2 * (3 * np.log(3 / 7) + 4 * np.log(4 / 7)))
    assert_allclose(fit.predict([0, 1, -1]), [3 / 7, 1, 0])
    assert_allclose(fit.fitted, [3 / 7] * 7 + [1] * 4)


@pytest.mark.parametrize(("shift", "intercept"), [(0, -INF), (-2.5, NAN), (-9, INF), (1e9, -INF)])
def test_complete_separation(shift, intercept):
    x, y = np.arange(6) + shift, [0, 0, 0, 1, 1, 1]
    with pytest.warns(es.EstimandWarning, match="exists for intercept, x1"):
        fit = es.glm(x, y, family="binomial")
    assert_array_equal(fit.coef, [intercept, INF])
    assert_array_equal(fit.fitted, y)
    assert fit.deviance == 0
    new = np.array([-7, 2, 2.5, 3, 50]) + shift
    assert_array_equal(quietly(fit.predict, new), [0, 0, NAN, 1, 1])


@pytest.mark.parametrize("n", [60, 200_000])
def test_a_poisson_group_of_zeros(n, rng):
    X, y = simulate_glm(rng, "poisson", (n, 2))
    group = np.arange(n) < 3
    y[group] = 0
    with pytest.warns(es.EstimandWarning, match="exists for x2"):
        fit = es.glm(np.c_[X[:, 0], group, X[:, 1]], y, family="poisson")
    rest = es.glm(X[3:], y[3:], family="poisson")
    assert_allclose(fit.coef, np.insert(rest.coef, 2, -INF), rtol=1e-9)
    assert_allclose(fit.se, np.insert(rest.se, 2, NAN), rtol=1e-9)
    assert_allclose(fit.loglik, rest.loglik, rtol=1e-12)


@pytest.mark.parametrize(("family", "y", "limit"), [("poisson", 0, -INF), ("binomial", 1, INF)])
def test_a_constant_response_at_the_edge(family, y, limit):
    fit = quietly(es.glm, [-1, 0, 2], [y] * 3, family=family)
    assert_array_equal(fit.coef, [limit, NAN])
    assert (fit.deviance, fit.null_deviance, fit.status) == (0, 0, "separated")


def exact_limits(X, y):
    """Each logit coefficient's limit, or 0 if it is finite, by two linear programmes."""
    rows = np.c_[np.ones(len(y)), X] * (2 * y[:, None] - 1)
    for unit in np.eye(rows.shape[1]):
        falls, rises = (
            scipy.optimize.linprog(sign * unit, -rows, np.zeros(len(y)), bounds=(-1, 1)).fun < -1e-7
            for sign in (1, -1)
        )
        yield NAN if falls and rises else -INF if falls else INF if rises else 0


@pytest.mark.parametrize("discrete", [False, True])
def test_separation_agrees_with_linear_programming(discrete, rng):
    X = rng.integers(3, size=(100, 14, 3)) if discrete else rng.normal(size=(100, 14, 3))
    y = 1.0 * (rng.logistic(size=(100, 14)) < (X - X.mean()) @ [2, -1, 1])
    with pytest.warns(es.EstimandWarning, match="of 100 fits") as caught:
        fits = es.glm(X, y, family="binomial")
    expected = np.array([list(exact_limits(*data)) for data in zip(X, y, strict=True)])
    assert len(caught) == 1
    assert 20 < (fits.status == "separated").sum() < 80
    assert_array_equal(np.where(np.isfinite(fits.coef), 0, fits.coef), expected)
    assert_array_equal(fits.status, np.where(expected.any(axis=1), "separated", "converged"))


def test_a_single_overlap_is_not_separation():
    x = np.r_[np.linspace(-1, -1e-3, 500), 1e-7, -1e-7, np.linspace(1e-3, 1, 500)]
    y = np.arange(1002) > 500
    fit = es.glm(x, y, family="binomial")

    def score(slope):
        return x @ (y - scipy.special.expit(slope * x))

    assert fit.status == "converged"
    assert_allclose(fit.coef[1], scipy.optimize.brentq(score, 1, 1e6), rtol=1e-9)


def test_a_row_whose_mean_can_only_be_zero():
    fit = es.glm(range(6), [0, 0, 1, 3, 4, 7], family="poisson", link="identity", intercept=False)
    assert_allclose([*fit.coef, *fit.se, *fit.fitted], [1, 15**-0.5, *range(6)])
    assert_allclose(fit.leverage(), np.arange(6) / 15)


def test_an_optimum_at_an_infinite_mean():
    # Under the inverse link this deviance is the weighted sum of squares y (1 / y - eta)^2.
    x, y = np.arange(4.0), np.array([1.0, 10, 1000, 10])
    with pytest.warns(es.EstimandWarning, match="boundary"):
        fit = es.glm(x, y, family="inverse_gaussian", link="inverse")
    distance = 3 - x
    assert_allclose(fit.coef, distance.sum() / (y @ distance**2) * np.array([3, -1]))
    assert fit.fitted[3] == INF
    assert_allclose(fit.deviance, y @ (1 / y - fit.coef[0] - fit.coef[1] * x) ** 2)


def test_an_optimum_on_the_boundary():
    x, y = np.arange(6), np.array([0, 0, 1, 3, 4, 7])
    with pytest.warns(es.EstimandWarning, match="boundary"):
        fit = es.glm(x, y, family="poisson", link="identity")
    assert fit.status == "boundary"
    assert_allclose(fit.coef, [0, 1], atol=1e-12)
    assert_allclose(fit.fitted, x, rtol=1e-12)
    assert np.isnan(fit.se).all()


@pytest.mark.parametrize(
    ("family", "link", "low", "high"),
    [
        ("poisson", "identity", 0, INF),
        ("poisson", "sqrt", 0, INF),
        ("binomial", "log", -INF, 0),
        ("binomial", "identity", 0, 1),
    ],
)
def test_confined_links_meet_their_optimality_conditions(family, link, low, high, rng):
    X = rng.random((60, 25, 2))
    mean = X.mean(axis=2)
    y = rng.poisson(3 * mean**2) if family == "poisson" else 1.0 * (rng.random((60, 25)) < mean)
    fits = quietly(es.glm, X, y, family=family, link=link)
    assert set(fits.status) == {"converged", "boundary"}
    for design, response, coef in zip(np.insert(X, 0, 1, axis=2), y, fits.coef, strict=True):
        eta = design @ coef
        assert low - 1e-12 < eta.min() < eta.max() < high + 1e-12
        inside = np.clip(eta, low + 1e-13, high - 1e-13)
        mu, slope = fits.link.inverse(inside), fits.link.inverse_derivative(inside)
        gradient = design.T @ (
            (response - mu) * slope / (mu if family == "poisson" else mu * (1 - mu))
        )
        outward = np.vstack([-design[eta < low + 1e-10], design[eta > high - 1e-10], np.zeros(3)])
        assert scipy.optimize.nnls(outward.T, gradient)[1] < 1e-7


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
@pytest.mark.parametrize("link", ["identity", "log", "sqrt"])
def test_skewed_data_converge_without_a_start(family, link, rng):
    X = rng.random((100, 40, 2))
    y = rng.gamma(2, 1 + X.sum(axis=2))
    fits = es.glm(X, y, family=family, link=link)
    power = {"gaussian": 0, "gamma": 2, "inverse_gaussian": 3}[family]
    slopes = fits.link.inverse_derivative(fits.link(fits.fitted))
    scores = (y - fits.fitted) * slopes / fits.fitted**power
    assert_allclose(np.einsum("bn,bnp->bp", scores, X), 0, atol=1e-8)


def test_a_feasible_start_is_found_without_an_intercept():
    X = np.array([[1, -1.0], [1, 0], [1, 1], [-1, 30]])
    y = np.array([0.1, 20, 1, 0.01])
    fit = es.glm(X, y, family="gamma", link="identity", intercept=False, offset=-5)
    assert_allclose(X.T @ ((y - fit.fitted) / fit.fitted**2) * fit.se, 0, atol=1e-7)


def test_an_impossible_model_raises_alone_and_is_nan_in_a_batch():
    options = {"family": "gamma", "link": "identity", "intercept": False}
    with pytest.raises(es.ConvergenceError, match="keep every mean in the family's range"):
        es.glm([-1, 1, 2], [1, 2, 3], **options)
    with pytest.warns(es.EstimandWarning, match=r"1 of 2 fits.*in fit \[0\]"):
        fits = es.glm([[[-1], [1], [2]], [[1], [1], [2]]], [1, 2, 3], **options)
    assert_array_equal(fits.status, ["failed", "converged"])
    assert_allclose(fits.coef, [[NAN], [1.5]])
