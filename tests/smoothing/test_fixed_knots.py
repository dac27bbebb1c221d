import math
import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import BSpline, make_lsq_spline

import estimand as es
from estimand.smoothing import BSplineBasis, TruncatedPower

from support import every_holder

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
KNOTS = np.array([0, 1, 1.5, 4, 7, 10])
every_degree = pytest.mark.parametrize("degree", [0, 1, 2, 3, 7])


@pytest.fixture
def data(rng):
    x = np.r_[10, 0, 4, rng.uniform(0, 10, 697)]
    return x, np.sin(x) + rng.normal(0, 0.3, 700), rng.uniform(0.5, 2, 700)


@every_degree
def test_b_splines(degree, data):
    basis, x = BSplineBasis(KNOTS, degree), data[0]
    expected = BSpline.design_matrix(x, basis.knot_vector, degree).toarray()
    assert basis.size == 5 + degree
    assert_allclose([basis(x), basis.sparse(x).toarray()], [expected] * 2, atol=1e-14)
    assert basis(x).min() >= 0
    assert_allclose(basis(x).sum(axis=1), 1, rtol=1e-14)


def test_uniform_cubic_b_splines():
    basis, t = BSplineBasis(np.arange(9)), np.linspace(0, 8, 33)
    assert_allclose(basis([2, 3, 4])[:, 4], [1 / 6, 2 / 3, 1 / 6])
    terms = [(-1) ** k * math.comb(4, k) * np.maximum(t - 1 - k, 0) ** 3 / 6 for k in range(5)]
    assert_allclose(basis(t)[:, 4], sum(terms), atol=1e-13)


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("kind", [BSplineBasis, TruncatedPower])
def test_both_bases_serve_as_columns_for_glm(kind, degree, data):
    x, y, _ = data
    linear = es.glm(kind(KNOTS, degree)(x), y, family="gaussian", intercept=False)
    assert_allclose(linear.fitted, es.regression_spline(x, y, KNOTS, degree).fitted, atol=1e-9)
    if degree == 0:
        assert_allclose(linear.fitted, es.smoothing.piecewise_regression(x, y, KNOTS).fitted)


def test_the_roughness_of_a_parabola():
    basis, x = BSplineBasis([0, 0.2, 0.7, 1]), np.linspace(0, 1, 20)
    parabola, line = np.linalg.lstsq(basis(x), np.column_stack([x**2, 1 - 3 * x]))[0].T
    assert_allclose(parabola @ basis.roughness(2) @ parabola, 4, rtol=1e-12)
    assert_allclose(basis.roughness(2) @ line, 0, atol=1e-11)


@pytest.mark.parametrize(("degree", "order"), [(1, 1), (2, 2), (3, 1), (3, 2), (3, 3), (5, 2)])
def test_penalty_matrices(degree, order):
    basis = BSplineBasis(KNOTS, degree)
    spline = BSpline(basis.knot_vector, np.eye(basis.size), degree)
    expected, _ = scipy.integrate.quad_vec(
        lambda t: np.outer(spline(t, order), spline(t, order)), 0, 10, points=KNOTS[1:-1]
    )
    assert_allclose(basis.roughness(order), expected, atol=1e-11)
    differences = np.diff(np.eye(basis.size), order, axis=0)
    assert_array_equal(basis.differences(order), differences.T @ differences)


@every_degree
def test_least_squares(degree, data):
    x, y, weights = data
    fit = pickle.loads(pickle.dumps(es.regression_spline(x, y, KNOTS[1:-1], degree, 0, weights)))
    order, t = np.argsort(x), np.linspace(-0.2, 10.2, 53)
    peer = make_lsq_spline(x[order], y[order], fit.basis.knot_vector, degree, weights[order] ** 0.5)
    assert_allclose([*fit.coef, *fit.fitted], [*peer.c, *peer(x)], atol=1e-11)
    for converted in (fit, fit.to_ppoly(), fit.to_bspline()):
        assert_allclose(converted(t), peer(t), atol=1e-9)
    assert_allclose(fit.derivative(t), peer(t, 1), atol=1e-8)
    assert_allclose(fit.integral(-1, 6), peer.integrate(-1, 6), rtol=1e-9)


@pytest.mark.parametrize("lam", [0, 0.7])
@pytest.mark.parametrize(
    ("penalty", "degree", "order"),
    [("roughness", 3, 2), ("difference", 3, 2), ("difference", 1, 3)],
)
def test_penalties_and_errors(penalty, degree, order, lam, data):
    x, y, weights = data
    fit = es.regression_spline(x, y, 12, degree, lam, weights, penalty=penalty, order=order)
    assert_allclose(fit.basis.knots, np.quantile(x, np.arange(14) / 13))
    B = fit.basis(x)
    P = (fit.basis.roughness if penalty == "roughness" else fit.basis.differences)(order)
    inverse = np.linalg.inv((B.T * weights) @ B + lam * P)
    coef, variances = inverse @ (weights * y @ B), np.sum(B @ inverse * B, axis=1)
    edf, squares = weights @ variances, weights @ (y - B @ coef) ** 2
    gcv = squares / weights.sum() / (1 - edf / 700) ** 2
    assert_allclose([*fit.coef, fit.edf, fit.deviance, fit.gcv], [*coef, edf, squares, gcv], 1e-9)
    width = stats.t(700 - edf).ppf(0.975) * np.sqrt(variances * squares / (700 - edf))
    assert_allclose(fit.confidence_band(x), [B @ coef - width, B @ coef + width], atol=1e-10)


def test_knots_at_the_data():
    cubic = es.regression_spline(X_A, Y_A, X_A, lam=1)
    assert_allclose(cubic.fitted, es.smoothing_spline(X_A, Y_A, 1).fitted, rtol=1e-13)
    quadratic = es.regression_spline(X_A, Y_A, X_A, degree=2, lam=1)
    roughness = quadratic.coef @ quadratic.basis.roughness() @ quadratic.coef
    assert_allclose(quadratic.deviance + roughness, 3.7333333, atol=1e-7)


@pytest.mark.parametrize("lam", [1e40, np.inf])
def test_a_huge_lam_gives_a_line(lam, data):
    x, y, _ = data
    fit = es.regression_spline(1.7e9 + 1e4 * x, y, 200, lam=lam)
    assert_allclose(fit.fitted, np.polyval(np.polyfit(x, y, 1), x), atol=1e-9)
    assert_allclose(fit.edf, 2, rtol=1e-6)


@pytest.mark.parametrize("criterion", ["gcv", "reml"])
def test_choosing_lam(criterion, data):
    x, y, _ = data
    fit = es.regression_spline(x, y, 25, lam=None, penalty="difference", criterion=criterion)
    B, P = fit.basis(x), fit.basis.differences()

    def score(log):
        A = B.T @ B + np.exp(log) * P
        residuals = y - B @ np.linalg.solve(A, y @ B)
        if criterion == "gcv":
            return residuals @ residuals / (700 - np.trace(np.linalg.solve(A, B.T @ B))) ** 2
        return 698 * np.log(y @ residuals) + np.linalg.slogdet(A)[1] - 27 * log

    best = scipy.optimize.minimize_scalar(score, bounds=(-2, 6))
    assert_allclose(np.log(fit.lam), best.x, atol=2e-3)
    assert_allclose(es.regression_spline(x, y, 25, edf=9.5).edf, 9.5, rtol=1e-9)


def test_knots_without_data():
    x = [0, 0.5, 1, 1.5, 2, 2.5, 7.5, 8, 8.5, 9, 9.5, 10]
    y = [1, 1.6, 1.9, 2.7, 2.8, 3.6, 4.1, 3.5, 3.3, 2.4, 2.2, 1.4]
    with pytest.raises(ValueError, match="too few distinct x among the knots 3, 4, 5, 6, 7 "):
        es.regression_spline(x, y, [3, 4, 5, 6, 7])
    expected = [0.996825396825397, 1.57301587301587, 2.03968253968254, 2.47460317460317,
                2.95555555555556, 3.56031746031746, 4.08650793650794, 3.58174603174603,
                3.10793650793651, 2.62063492063492, 2.07539682539683, 1.42777777777778]  # fmt: skip
    assert_allclose(es.regression_spline(x, y, [3, 4, 5, 6, 7], lam=1e-13).fitted, expected, 1e-8)


def test_many_rows_on_any_workers(rng):
    x = np.round(rng.normal(size=150_000), 2)
    y = 1e6 + np.maximum(x - 0.5, 0) ** 3 - x
    one, three = (es.regression_spline(x, y, [-1, 0.5], workers=k).fitted for k in (1, 3))
    assert_array_equal(one, three)
    assert_allclose(one, y, rtol=1e-14)


def test_tied_quantiles_and_zero_weights():
    x = np.r_[np.zeros(50), np.arange(1, 11), 1e6]
    fit = es.regression_spline(x, np.r_[2 * x[:-1], 1e300], 3, 1, weights=x < 1e6)
    assert_allclose(fit.basis.knots, [0, 2.5, 5, 7.5, 10])
    assert_allclose(fit.fitted, 2 * x, atol=1e-8)


@every_holder
def test_any_container(hold):
    fit = es.regression_spline(hold(X_A), hold(Y_A), hold(np.array([0.0, 5])), 1)
    assert_allclose(fit(hold(X_A)), 9 / 7 + 31 / 35 * X_A)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"knots": [2, 2]}, "2.0 is repeated"),
        ({"knots": [np.nan]}, r"knots\[0\] is nan"),
        ({"knots": 3}, "too few distinct x among the knots"),
        ({"knots": [7, 9]}, "among the knots 7, 9"),
        ({"x": np.ones(6)}, "at least 2 distinct x"),
        ({"weights": -np.ones(6)}, r"weights\[0\] is -1"),
        ({"lam": 1, "order": 4}, "order must be at most 3"),
        ({"degree": -1}, "degree must be at least 0"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.regression_spline(**{"x": X_A, "y": Y_A, "knots": 1} | changes)


@pytest.mark.parametrize("lam", [None, 1, 1e25])
def test_clustered_knots_agree_with_the_smoothing_spline(lam, rng):
    x = rng.random(80) + 1e6 * (np.arange(80) % 2)
    y = np.sin(6 * (x % 1)) + rng.normal(0, 0.2, 80)
    fit, peer = es.regression_spline(x, y, x, lam=lam), es.smoothing_spline(x, y, lam)
    assert_allclose([*fit.fitted, fit.edf], [*peer.fitted, peer.edf], atol=1e-5)
