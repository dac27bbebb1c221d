"""Splines of every order against dense algebra: values, calculus, bands, and the choice of lam."""

import math
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
every_order = pytest.mark.parametrize("order", [1, 2, 3])


def exact_derivatives(x, y, weights, lam, m, t):
    """Derivatives 0 to 2m - 1 at t, from the expansion in |t - x|^(2m - 1), in 250 digits."""
    with mp.workdps(250):
        x, n = [mp.mpf(value) for value in x], len(x)

        def terms(s, r):
            p = 2 * m - 1 - r
            radial = [(-1) ** (m + (s < v)) * (s - v) ** p / (2 * math.factorial(p)) for v in x]
            return radial + [math.perm(j, r) * (s - x[0]) ** max(j - r, 0) for j in range(m)]

        system = mp.zeros(n + m)
        for i in range(n):
            for j, term in enumerate(terms(x[i], 0)):
                system[i, j] = system[j, i] = term
            system[i, i] = mp.mpf(lam) / weights[i]
        coef = mp.lu_solve(system, [*y, *[0] * m])
        values = [[mp.fdot(terms(mp.mpf(s), r), coef) for s in t] for r in range(2 * m)]
        return np.array(values, dtype=float)


def kernel_parts(x, m):
    """Contrasts Z that remove polynomials, and the generalized covariance of the process."""
    Z = np.linalg.qr(np.vander(x, m), mode="complete")[0][:, m:]
    return Z, Z.T @ (np.abs(x - x[:, None]) ** (2 * m - 1)) @ Z / (2 * math.factorial(2 * m - 1))


def dense_fit(x, y, weights, lam, m):
    """The smoother matrix, and the three criteria."""
    (Z, covariance), n = kernel_parts(x, m), len(x)
    V = (-1) ** m * covariance / lam + (Z.T / weights) @ Z
    rest = Z @ np.linalg.solve(V, Z.T) / weights[:, None]
    residuals = rest @ y
    return np.eye(n) - rest, {
        "gcv": np.sum(weights * residuals**2) / np.trace(rest) ** 2,
        "loo": np.sum(weights * (residuals / np.diag(rest)) ** 2),
        "reml": (n - m) * np.log(weights * y @ residuals) + np.linalg.slogdet(V)[1],
    }


@pytest.fixture
def data(rng):
    x = rng.uniform(0, 10, 60)
    x[:4], x[4:7] = x.min(), np.unique(x[7:])[1]
    return x, np.sin(x) + rng.normal(0, 0.3, 60), rng.uniform(0.5, 2, 60)


def test_the_worked_example():
    fit = es.smoothing_spline(X_A, Y_A, lam=1)
    ends = fit.derivative(X_A, 2)
    roughness = np.sum(ends[1:] ** 2 + ends[1:] * ends[:-1] + ends[:-1] ** 2) / 3
    assert_allclose([fit.deviance + roughness, fit.edf], [3.6521739, 3.0284833], atol=1e-7)
    assert_allclose(es.smoothing_spline(X_A, Y_A, lam=1, order=1).fitted[0], 16 / 9, rtol=1e-14)


@every_order
@pytest.mark.parametrize("lam", [1e-80, 1e-60, 1e-45, 1e-30, 1e-15, 1e-4, 1e30])
@pytest.mark.parametrize(("shift", "scale", "gap"), [(0, 1, 1e-14), (1.7e9, 1e5, 2.4e-7)])
def test_clusters_of_x_at_any_lam(order, lam, shift, scale, gap, rng):
    x = shift + scale * rng.random(7)
    x = np.r_[x, x[:3] + gap, x[:2] + 2 * gap, x[0] + 4 * gap, x.min() - gap, x[6]]
    y, weights = rng.normal(size=15), 10 ** rng.uniform(-2, 2, 15)
    t, lam = np.r_[x, shift + scale * rng.uniform(-0.2, 1.2, 6)], lam * scale ** (2 * order - 1)
    expected = exact_derivatives(x, y, weights, lam, order, t)
    fit = es.smoothing_spline(x, y, lam, weights, order=order)
    assert_allclose([fit.fitted, fit(x)], expected[[0, 0], :15], rtol=0, atol=1e-12)
    for r, values in enumerate(expected):
        assert_allclose(fit.derivative(t, r), values, rtol=0, atol=1e-8 * np.abs(values).max())


@every_order
def test_the_limits_of_lam(order, data):
    x, y, weights = data
    polynomial = np.polynomial.Polynomial.fit(x, y, order - 1, w=np.sqrt(weights))
    stiff = es.smoothing_spline(x, y, np.inf, weights, order=order)
    assert_allclose([*stiff([-5, 3, 20]), stiff.edf], [*polynomial([-5, 3, 20]), order], rtol=1e-11)
    loose = es.smoothing_spline(x[7:], y[7:], 0, order=order)
    assert_allclose([*loose.fitted, loose.edf], [*y[7:], 53], rtol=1e-12)


@every_order
@pytest.mark.parametrize("lam", [1e-12, 1, 1e9])
def test_many_points_keep_polynomials_and_symmetry(order, lam, rng):
    x, noise = rng.random(60_000), rng.normal(size=60_000)
    trend = 5 * (x - 0.3) ** (order - 1)
    fit = es.smoothing_spline(x, [noise, noise + trend], lam, order=order).fitted
    assert_allclose(fit[1] - fit[0], trend, rtol=0, atol=1e-10)
    assert_allclose(es.smoothing_spline(-x, noise, lam, order=order).fitted, fit[0], atol=1e-11)


@every_order
def test_leverages_and_bands(order, data):
    x, y, weights = data
    fit = es.smoothing_spline(x, y, 0.3, weights, order=order)
    smoother = dense_fit(x, y, weights, 0.3, order)[0]
    variance = np.sum(weights * (y - smoother @ y) ** 2) / (60 - np.trace(smoother))
    assert_allclose(fit.leverage, np.diag(smoother), rtol=1e-8)
    assert_allclose(fit.dispersion, variance, rtol=1e-8)
    for t in (-1.5, x[20], 4.321, 12):
        # A further point of weight 1 and prior variance v would have the leverage v / (1 + v).
        h = dense_fit(np.r_[x, t], np.r_[y, 0], np.r_[weights, 1], 0.3, order)[0][-1, -1]
        width = 1.6448536269514722 * np.sqrt(variance * h / (1 - h))
        assert_allclose(fit.confidence_band(t, 0.9), fit(t) + np.array([-width, width]), rtol=1e-7)
    with pytest.warns(es.EstimandWarning, match="t is missing or infinite at 1 points"):
        assert np.isnan(fit.confidence_band([np.nan, 1]).low).tolist() == [True, False]


@every_order
def test_calculus_and_conversion(order, data):
    x, y, _ = data
    fit, t = es.smoothing_spline(x, [y, y**2], 0.1, order=order), np.linspace(-30, 40, 141)
    for converted in (fit.to_ppoly(), fit.to_bspline()):
        assert_allclose(converted(t), fit(t), rtol=1e-9, atol=1e-11)
        assert_allclose(converted(t, 1), fit.derivative(t), rtol=1e-8, atol=1e-10)
        assert_allclose(converted.integrate(11, -2), fit.integral(11, -2), rtol=1e-10)
    assert fit.integral(0, [[1, 2, 3]]).shape == (2, 1, 3)
    assert not fit.derivative([-1, 11], order).any()
    assert not fit.derivative(t, 2 * order).any()


@every_order
@pytest.mark.parametrize("criterion", ["gcv", "loo", "REML"])
def test_criteria_find_their_minimum_in_any_units(order, criterion, data):
    x, y, weights = data
    best = scipy.optimize.minimize_scalar(
        lambda log: dense_fit(x, y, weights, np.exp(log), order)[1][criterion.lower()],
        bounds=(-7, 3),
    )
    options = {"order": order, "criterion": criterion}
    fit = es.smoothing_spline(x, y, weights=weights, **options)
    assert_allclose(np.log(fit.lam), best.x, atol=2e-3)
    other = es.smoothing_spline(1.7e9 + 86400 * x, 1e9 * y - 4e12, None, 1e-9 * weights, **options)
    assert_allclose(other.edf, fit.edf, rtol=1e-6)


@every_order
@pytest.mark.parametrize("share", [0, 1e-7, 0.1, 0.99, 1])
def test_a_target_edf(order, share, data):
    x, y, weights = data
    target = order + share * (len(np.unique(x)) - order)
    fit = es.smoothing_spline(x, y, weights=weights, order=order, edf=target)
    again = es.smoothing_spline(x, y, fit.lam, weights, order=order)
    assert_allclose([fit.edf, again.edf], target, rtol=1e-9)


@pytest.mark.parametrize("options", [{"lam": 0.2}, {}, {"criterion": "reml", "order": 3}])
def test_each_response_of_a_batch_gives_what_it_gives_alone(options, data, rng):
    x, _, weights = data
    y = np.sin(rng.uniform(0, 5, (3, 5, 1)) * x) + rng.normal(size=(3, 5, 60)) * 0.2
    y[0, 0], y[0, 1], y[0, 2] = 7, np.cos(9 * x), y[0, 2] * 1e80
    batch = es.smoothing_spline(x, y, weights=weights, **options)
    band = np.array(batch.confidence_band([1, 2]))
    for i, j in np.ndindex(3, 5):
        alone = es.smoothing_spline(x, y[i, j], weights=weights, **options)
        for name in ("fitted", "lam", "edf", "gcv", "leverage"):
            assert_allclose(getattr(batch, name)[i, j], getattr(alone, name), rtol=1e-12)
        assert_allclose(band[:, i, j], alone.confidence_band([1, 2]), rtol=1e-12)


def test_a_missing_response_drops_its_x_from_the_batch():
    y = np.array([Y_A, Y_A[::-1]])
    y[1, 2] = np.nan
    with pytest.raises(ValueError, match=r"y\[1, 2\] is nan"):
        es.smoothing_spline(X_A, y)
    expected = es.smoothing_spline(np.delete(X_A, 2), np.delete(y, 2, axis=1), 1).fitted
    assert_array_equal(es.smoothing_spline(X_A, y, 1, nan_policy="omit").fitted, expected)
    assert_array_equal(es.smoothing_spline(X_A, np.ma.masked_invalid(y), 1).fitted, expected)


def test_the_fit_does_not_depend_on_later_changes_to_the_data():
    x, y, weights = X_A.copy(), Y_A.copy(), np.ones(6)
    fit = es.smoothing_spline(x, y, 1, weights)
    x[0], y[1], weights[2] = -4, 100, 9
    assert_allclose(fit(X_A), fit.fitted, rtol=1e-14)


def test_as_few_distinct_x_as_the_order():
    assert_allclose(es.smoothing_spline([2, 2], [1, 5], order=1)([0, 2, np.inf]), 3)
    parabola = es.smoothing_spline([0, 1, 2], [0, 1, 4], order=3)
    assert_allclose(parabola(5), 25)
    with pytest.warns(es.EstimandWarning, match="no degrees of freedom"):
        assert np.isnan(parabola.standard_error(1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"order": 4}, "order must be 1, 2 or 3"),
        ({"order": 3, "x": [0, 0, 0, 1, 1, 1]}, "at least 3 distinct x .* there are 2"),
        ({"edf": 6.5}, "edf must lie between 2 and 6"),
        ({"edf": 3, "lam": 1}, "not both"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"y": np.ones((6, 2))}, "transpose it"),
        ({"y": [Y_A, np.r_[Y_A[:5], np.inf]]}, r"y\[1, 5\] is inf"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.smoothing_spline(**{"x": X_A, "y": Y_A} | changes)


def test_a_gaussian_spline_imports_neither_regression_nor_scipy():
    code = (
        "import sys, estimand as es; es.smoothing_spline([0, 1, 2, 3], [1, 3, 2, 5])(1); "
        "assert not {'scipy', 'estimand.regression'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@every_order
def test_a_far_point_without_weight_at_lam_zero(order):
    fit = es.smoothing_spline([*X_A, 1e9], [*Y_A, 0], 0, [1] * 6 + [0], order=order)
    assert_allclose(fit.fitted, es.smoothing_spline(X_A, Y_A, 0, order=order)([*X_A, 1e9]))
