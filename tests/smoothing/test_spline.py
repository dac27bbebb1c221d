import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

from support import every_holder, reference, reference_cases

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


def exact_smoother(x, weights, lam):
    """The smoother matrix for sorted, distinct x by Reinsch's equations, in 150 digits."""
    with mp.workdps(150):
        n, gaps = len(x), np.diff([mp.mpf(value) for value in x])
        Q, R = mp.zeros(n, n - 2), mp.zeros(n - 2)
        for j in range(n - 2):
            Q[j, j], Q[j + 2, j] = 1 / gaps[j], 1 / gaps[j + 1]
            Q[j + 1, j], R[j, j] = -Q[j, j] - Q[j + 2, j], (gaps[j] + gaps[j + 1]) / 3
            if j:
                R[j, j - 1] = R[j - 1, j] = gaps[j] / 6
        W = mp.diag(weights.tolist())
        return np.array(((W + lam * Q * R**-1 * Q.T) ** -1 * W).tolist(), dtype=float)


@pytest.mark.parametrize("case", reference_cases("r.json", "spline"))
def test_reference_cases(case):
    fit = es.smoothing_spline(case["x"], case["y"], case["lam"], case["weights"])
    assert_allclose(fit.fitted, case["fitted"], rtol=1e-10)
    assert_allclose([fit.edf, fit.gcv], [case["edf"], case["gcv"]], rtol=1e-11)


def test_a_million_random_points():
    case = reference("spline-large.json")
    rng = np.random.default_rng(case["seed"])
    x = rng.random(case["n"])
    y = 16 * x * (1 - x) * (x - 0.4) + rng.random(case["n"]) - 0.5
    fit = es.smoothing_spline(x, y, lam=case["lam"])
    assert_allclose(fit.fitted[:200], case["fitted_at_first_200_x"], rtol=0, atol=1e-11)


@pytest.mark.parametrize("lam", [1e-45, 1e-20, 1e-8, 1e-2, 1e6, 1e30])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1.7e9, 1e5)])
def test_nearly_tied_x_at_any_lam(lam, shift, scale, rng):
    x = shift + scale * rng.random(12)
    x = np.sort(np.r_[x, x[:4] + 50 * np.spacing(x[:4]), x.min() - np.spacing(x.min())])
    y, weights = rng.normal(size=17), 10 ** rng.uniform(-2, 2, 17)
    smoother = exact_smoother(x, weights, lam * scale**3)
    fit = es.smoothing_spline(x, y, lam * scale**3, weights)
    assert_allclose(fit.fitted, smoother @ y, rtol=0, atol=1e-11)
    assert_allclose(fit.edf, np.trace(smoother), rtol=1e-12)


def test_tied_and_unsorted_x():
    x, y = [3, 0, 1, 5, 3, 2, 7, 4, 6, 1, 3], [4, 1, 2.5, 3, 5, 2, 1, 4.5, 3.5, 1.5, 3.6]
    expected = np.array(
        [0.997512164743097, 1.91036284226628, 2.88794729545908, 3.9380492887947,
         4.20623167582867, 3.68780049784186, 2.80243677360153, 1.38319804160912]
    )  # fmt: skip
    fit = es.smoothing_spline(x, y, lam=0.5)
    assert_allclose(fit(np.arange(8)), expected, rtol=1e-13)
    assert_allclose(fit.fitted, expected[x], rtol=1e-13)


@pytest.mark.parametrize("n", [5, 127, 128, 129, 130, 700])
def test_between_and_beyond_the_knots(n, rng):
    x, y = np.arange(n) + rng.uniform(0, 0.5, n), rng.normal(size=n)
    fit = pickle.loads(pickle.dumps(es.smoothing_spline(x, y, lam=2)))
    peer = scipy.interpolate.make_smoothing_spline(x, y, lam=2)
    t = rng.uniform(x[0], x[-1], (50, 2))
    assert_allclose(fit(t), peer(t), atol=1e-11)
    ends, beyond = x[[0, -1]], np.array([-3, 4])
    assert_allclose(fit(ends + beyond), peer(ends) + beyond * peer(ends, 1), atol=1e-11)
    assert np.isnan(fit(np.nan))


def test_the_limits_of_lam():
    natural = scipy.interpolate.CubicSpline(X_A, Y_A, bc_type="natural")
    t = np.linspace(0, 5, 21)
    assert_allclose(es.smoothing_spline(X_A, Y_A, lam=0)(t), natural(t), rtol=1e-13)
    line = es.smoothing_spline(X_A, Y_A, lam=np.inf)
    assert_allclose([*line(t), line.edf], [*(9 / 7 + 31 / 35 * t), 2], rtol=1e-13)


@pytest.mark.parametrize("spacing", [1e-4, 1, 86400])
@pytest.mark.parametrize(("y_unit", "weight"), [(1, None), (1e-100, 1e50)])
def test_gcv_is_free_of_units(spacing, y_unit, weight):
    y = [0.0, 0.45, 0.43, 0.8, 1.03, 0.86, 0.7, 0.69, 1.01, 0.67, 0.88, 0.68, 0.15, -0.21, -0.57,
         -0.68, -1.05, -0.7, -1.28, -1.19, -1.25, -0.77, -0.92, -0.39]  # fmt: skip
    weights = weight and np.full(24, weight)
    fit = es.smoothing_spline(spacing * np.arange(24), y_unit * np.array(y), weights=weights)
    assert_allclose(fit.lam / spacing**3 / (weight or 1), 2.0960309929192, rtol=1e-3)
    assert_allclose(fit.edf, 7.98427817888468, rtol=1e-4)
    assert_allclose(fit.gcv / y_unit**2, 0.0455667569149674, rtol=1e-8)


def test_gcv_seldom_interpolates_small_noisy_samples(rng):
    edfs = []
    for x in rng.random((300, 30)):
        edfs.append(es.smoothing_spline(x, np.sin(6 * x) + rng.normal(0, 0.3, 30)).edf)
    assert np.mean(np.array(edfs) > 15.5) < 0.02
    assert 4 < np.median(edfs) < 8


@pytest.mark.parametrize(("n", "waves"), [(30, 1), (30, 4), (200, 20), (5000, 3)])
def test_gcv_follows_noise_free_data(n, waves):
    x = np.linspace(0, 1, n)
    y = np.cos(2 * np.pi * waves * x)
    assert_allclose(es.smoothing_spline(x, y).fitted, y, atol=0.01)


@pytest.mark.parametrize("y", [np.full(6, 0.1), 0.1 * X_A + 3])
def test_gcv_keeps_a_line_straight(y):
    fit = es.smoothing_spline(X_A, y)
    assert_allclose(fit.fitted, y, rtol=1e-14)
    assert_allclose(fit.edf, 2, atol=1e-4)


def test_two_and_three_points():
    assert_allclose(es.smoothing_spline([0, 2], [1, 5])([1, 3]), [3, 7])
    assert_allclose(es.smoothing_spline([0, 1, 2], [0, 3, 0]).fitted, [1, 1, 1], atol=1e-4)


def test_zero_weights_and_missing_rows_are_absent():
    plain = es.smoothing_spline(X_A, Y_A, lam=1)
    x, y = np.r_[X_A, -3, 2.5, np.nan], np.r_[Y_A, 1e300, -7, 1]
    fit = es.smoothing_spline(x, y, 1, [1] * 6 + [0, 0, 1], nan_policy="omit")
    assert_allclose(fit.fitted, plain(x[:8]), rtol=1e-13)
    assert_allclose([fit.edf, fit.gcv], [3.0284833, plain.gcv], rtol=1e-7)


@every_holder
def test_any_container(hold):
    x = hold(X_A.copy())
    fit = es.smoothing_spline(x, hold(Y_A), lam=1)
    expected = [1.2608696, 2.2173913, 3.0434783, 3.9565217, 4.7826087, 5.7391304]
    assert_allclose(fit(x), expected, atol=1e-7)
    assert_array_equal(np.asarray(x, dtype=float), X_A)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones(6)}, "at least 2 distinct x"),
        ({"x": [], "y": []}, "there are none"),
        ({"weights": np.zeros(6)}, "there are none"),
        ({"weights": [1, 1, -1, 1, 1, 1]}, r"weights\[2\] is -1"),
        ({"y": [1, 1, 1, np.nan, 1, 1]}, r"y\[3\] is nan"),
        ({"x": [0, 1, 2, 3, 4, np.inf]}, r"x\[5\] is inf"),
        ({"y": [1, 2]}, "y has 2 rows, but x has 6"),
        ({"lam": -1}, "lam must be at least 0"),
        ({"lam": np.nan}, "lam must be a single number"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.smoothing_spline(**{"x": X_A, "y": Y_A} | changes)
