import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import lambertw

import estimand as es
from estimand.bounds import (
    Bernstein,
    ErrorLaw,
    SubExponential,
    constrained_form,
    least_squares_form,
    quadratic_form,
    score_form,
    sup_norm_median,
)

A = [1, 0.5, 0.25]
E3 = np.exp(-3)
EVERYWHERE = ["best", "chernoff", "explicit", "variance", "dimension"]
LAPLACE = ErrorLaw(lambda t: -np.log1p(-(t**2) / 2))
POISSON = ErrorLaw(lambda t: np.expm1(t) - t)
EXPONENTIAL = ErrorLaw(lambda t: -t - np.log1p(-t))


def close(actual, printed, digits=8):
    assert_allclose(actual, printed, rtol=0, atol=10.0**-digits)


def test_chi_square_tail():
    form = quadratic_form(1, 10)
    close([form.tail(20, "chernoff"), form.tail(20)], [0.21561430, 0.02925269])
    close([form.threshold(E3, m) for m in ("chernoff", "dimension")], [25.27054327, 29.8])
    close(form.threshold(E3), 18.320819, 6)
    assert_array_equal(form.tail([-1, 3, 10], "chernoff"), 1)


@pytest.mark.parametrize("p", [1, 7, 1e4])
def test_chernoff_threshold_is_lamberts_function(p):
    x = np.array([0.1, 3, 300])
    expected = -p * lambertw(-np.exp(-1 - 2 * x / p), -1).real
    assert_allclose(quadratic_form(1, p).threshold(np.exp(-x), "chernoff"), expected, rtol=1e-10)


def test_extreme_exponents():
    form = quadratic_form(1, 4)
    z = np.array([1e3, 1e20, 1e300])
    assert_allclose(form.log_tail(z, "chernoff"), -2 * (z / 4 - 1 - np.log(z / 4)), rtol=1e-13)
    excess = quadratic_form(1, 1e12).threshold(np.exp(-1), "chernoff") - 1e12
    assert_allclose(excess, 2e6 + 4 / 3, rtol=1e-7)


def test_explicit_chi_square_thresholds():
    forms = [quadratic_form(1, p) for p in (1, 2, 10, 20)]
    bounds = [form.threshold(0.05, "dimension") for form in forms]
    close(bounds, [20.771833, 21.771833, 29.771833, 39.885589], 6)
    close([form.threshold(0.05) for form in forms], [3.841459, 5.991465, 18.307038, 31.410433], 6)


def test_gaussian_moments_and_thresholds():
    form = quadratic_form(A)
    close([form.law.mean(), form.law.std(), form.law.mgf(0.25)], [1.75, 1.62018517, 1.74574312])
    assert_array_equal(form.law.mgf([0, 0.5, 9]), [1, np.inf, np.inf])
    close(form.tail(10, "chernoff"), 0.05358781)
    thresholds = [form.threshold(E3, m) for m in ("variance", "laurent-massart", "Chernoff")]
    close(thresholds, [19.75, 11.71862697, 10.16584508])
    close(form.threshold(E3, "explicit"), 11.71862697)
    close(quadratic_form(A, noise="sub-gaussian").threshold(E3), 10.16584508)


def test_a_matrix_stands_for_its_squared_singular_values(rng):
    matrix = np.sqrt(A)[:, None] * np.linalg.qr(rng.normal(size=(5, 3)))[0].T
    assert_allclose(quadratic_form(matrix).law.weights, A[::-1])


def test_edge_of_the_gaussian_zone():
    def zone(p, radius):
        return quadratic_form(1, p, noise=SubExponential(radius)).zone()

    close([zone(7, 14**0.5).mu, zone(7, 14**0.5).exponent / 7], [0.5, 0.15342641])
    close(zone(10, 10), [0.85428969, 8.28428179, 7.07717655, 19.68398828])
    close(np.sqrt(zone(10, 10).edge ** 2 / 10 - 1), 2.42134931)
    close(zone(9, 3).exponent / 9, 0.049558, 6)
    assert zone(3, np.inf) == (1, np.inf, np.inf, np.inf)


def test_squared_norm_of_sub_exponential_noise():
    form = quadratic_form(1, 10, noise=SubExponential(10))
    close(form.gaussian_like_threshold(3, "dimension"), 29.8)
    close(form.tail(29.8, "dimension"), 0.09957416)
    far = [form.tail(144, "chernoff"), form.tail(144, "dimension")]
    assert_allclose(far, [2.616025e-16, 4.627598e-14], rtol=1e-6)
    close(form.threshold(8.4 * np.exp(-40), "dimension"), 196.71626969)
    close(form.threshold(0.05, "dimension"), 34.346608, 6)
    close(form.tail(30, "chernoff"), 0.02206439)
    close(form.threshold(0.05, "chernoff"), 27.490207, 6)


def test_closed_form_for_sub_exponential_noise():
    wide, narrow = (quadratic_form(A, noise=SubExponential(radius)) for radius in (6, 2))
    close(wide.zone("variance"), [2 / 3, 7.37981483, 4.91987655, 17.31068948])
    close([wide.gaussian_like_threshold(3), wide.tail(19.75, "variance")], [19.75, 0.09957439])
    close(narrow.zone("variance")[::3], [0.53361504, 0.39299603])
    close(narrow.gaussian_like_threshold(3), 24.23812187)
    assert narrow.tail(24.23812187, "variance") == 1
    many = quadratic_form(1, 1e4, noise=SubExponential(1e4))
    assert stats.chi2.sf(many.gaussian_like_threshold(8), 1e4) < 2 * np.exp(-8)


NOISES = ["sub-gaussian", *map(SubExponential, (0.3, 2, 6, 40, 1e200)), Bernstein(0.5**0.5, 0.1)]


@pytest.mark.parametrize("noise", ["gaussian", *NOISES], ids=str)
@pytest.mark.parametrize("weights", [[3.0], A, np.ones(40), 7 / np.arange(1, 30) ** 2], ids=len)
def test_bounds_lie_above_the_exact_tail_and_invert(weights, noise):
    """Standard normal noise meets every one of these conditions."""
    law, form = es.weighted_chi2(weights), quadratic_form(weights, noise=noise)
    levels = np.array([0.9, 0.3, 0.05, 1e-3, 1e-6, 1e-12, 1e-60])
    z = np.concatenate([[0], law.isf(levels), law.mean() * np.geomspace(1, 1e4, 12)])
    z.sort()
    best = form.log_tail(z)
    for method in EVERYWHERE + ["laurent-massart"] * isinstance(noise, str):
        bound, thresholds = form.log_tail(z, method), form.threshold(levels, method)
        assert (bound >= law.logsf(z) * (1 + 1e-9)).all()
        assert (bound >= best * (1 + 1e-9)).all()
        assert (np.diff(bound) <= 0).all()
        assert (form.tail(thresholds * (1 + 1e-12), method) <= levels * (1 + 1e-8)).all()
        assert (form.tail(thresholds * (1 - 1e-7), method) > levels).all()


def test_the_best_edge_against_a_grid():
    a, g, z = np.array(A), 4, np.array([15, 25, 60, 400])
    mu = np.linspace(1e-4, 1 - 1e-4, 200_000)[:, None]
    edge, moment = g / mu - np.sqrt(a.sum() / mu), np.prod(1 - mu * a, axis=1)[:, None] ** -0.5
    outside = 8.4 * moment * np.exp(-mu * edge**2 / 2)
    bounds = np.where(edge**2 > z, 2 * moment * np.exp(-mu * z / 2), 0) + outside
    form = quadratic_form(A, noise=SubExponential(g))
    assert_allclose(form.tail(z), bounds.min(axis=0), rtol=2e-3)
    assert form.tail(400) < form.tail(400, "chernoff") / 10


@pytest.mark.parametrize("n", [3, 30, 3000])
@pytest.mark.parametrize("errors", [EXPONENTIAL, EXPONENTIAL.within(0.5), Bernstein(0.5**0.5, 1)])
def test_bounds_lie_above_the_tail_of_a_sum_of_exponentials(n, errors):
    form, z = least_squares_form(np.ones(n), errors), np.geomspace(0.5, 2000, 25)
    exact = stats.gamma.sf(n + np.sqrt(n * z), n) + stats.gamma.cdf(n - np.sqrt(n * z), n)
    for method in EVERYWHERE:
        assert (form.tail(z, method) >= exact).all()
    assert form.tail(2000) < 1e-6


def test_rescaled_score(rng):
    root = rng.normal(size=(3, 3))
    variance, noise = root @ root.T, SubExponential(5, 1.5)
    assert_allclose(score_form(variance, variance).law.weights, 1)
    plain = quadratic_form(1, 3, noise=SubExponential(7.5)).threshold(0.01)
    assert_allclose(score_form(variance, variance, noise=noise).threshold(0.01), 1.5**2 * plain)
    assert_allclose(score_form(4 * variance, variance, noise=noise).threshold(0.01), plain * 0.5625)
    information = np.diag([1, 2, 3])
    expected = np.trace(np.linalg.solve(information, variance))
    assert_allclose(score_form(information, variance).law.mean(), expected)


def test_least_squares_with_known_errors():
    X = np.vander(np.arange(5), 2)
    assert_allclose(least_squares_form(X, LAPLACE, scales=3).effective_sample_size, 5 / 3)
    variances = [law.within(0.5).scale ** 2 for law in (LAPLACE, POISSON, EXPONENTIAL)]
    close(variances, [1.06825114, 1.18977017, 1.54517744])
    fixed = [
        least_squares_form(X, LAPLACE.within(g)).threshold(0.05) for g in np.arange(1, 142) / 100
    ]
    assert 0.999 < least_squares_form(X, LAPLACE).threshold(0.05) / min(fixed) < 1.01


def test_unequal_scales(rng):
    X, scales = rng.normal(size=(30, 2)), rng.uniform(0.5, 3, 30)
    variance = (X.T * scales**2) @ X
    n = 1 / np.max(scales**2 * np.vecdot(X @ np.linalg.inv(variance), X))
    expected = score_form(X.T @ X, variance, noise=SubExponential(0.8 * n**0.5, 1.2))
    form = least_squares_form(X * [1e-9, 1e9], SubExponential(0.8, 1.2), scales=scales)
    assert_allclose(form.threshold([0.1, 1e-9]), expected.threshold([0.1, 1e-9]))


def test_suprema_at_zero_and_inside_and_in_any_units():
    signs = ErrorLaw(lambda t: np.log(np.cosh(t)))
    assert 1 <= signs.within(5).scale < 1 + 1e-5
    rare = ErrorLaw(lambda t: np.log1p(0.1 * np.expm1(t)) - 0.1 * t)
    assert_allclose(rare.within(20).scale ** 2, 0.8 / (2 * np.log(9)), rtol=1e-6)  # Kearns and Saul
    tiny = ErrorLaw(lambda t: LAPLACE.cumulant(1e-8 * t))
    thresholds = [least_squares_form(np.ones(9), law).threshold(0.05) for law in (tiny, LAPLACE)]
    assert_allclose(thresholds[0], 1e-16 * thresholds[1])


def test_median_radius():
    close([sup_norm_median(10), sup_norm_median(10, projected=True)], [1.83189538, 2.14596603])
    close([sup_norm_median(1), sup_norm_median(1, projected=True)], 0.67448975)


def test_constraint_in_another_norm():
    form = constrained_form(1, 10, noise=SubExponential(3), median=2, limit=4)
    mu, edge, _, exponent = form.zone()
    close([mu, edge**2, exponent, form.tail(40)], [0.42430609, 17.37034184, 0.92427508, 0.00652523])
    assert_allclose(form.tail(17), 2 * np.exp(-5 * (0.7 - np.log(1.7))))
    assert_allclose(form.threshold(2 * np.exp(-0.9), "dimension"), 10 + np.sqrt(6.6 * 9))


def test_sub_projector_and_bernstein_noise():
    projector = constrained_form(np.diag([1] * 10 + [0] * 5), noise=SubExponential(30))
    close(projector.threshold(2 * E3, "variance"), 28)
    close(projector.tail(28, "variance"), 0.09957414)
    counts = constrained_form(1, 10, noise=Bernstein(10, 1 / 3))
    close([counts.limit / 20, counts.threshold(2 * E3, "dimension")], [27.85403397, 11920])
    assert constrained_form(1, 10, noise=Bernstein(10, 0)).limit == np.inf
    with pytest.raises(ValueError, match="must exceed the median radius"):
        constrained_form(1, 10, noise=Bernstein(1, 1))


@pytest.mark.parametrize("method", EVERYWHERE)
@pytest.mark.parametrize("limit", [None, 30])
def test_joint_bounds_lie_above_the_exact_tail(method, limit):
    n, mean = 50, 4
    form = constrained_form(1, noise=Bernstein((mean / 2) ** 0.5, 1 / 3), limit=limit)
    totals = np.arange(3000)
    gaps, mass = totals - n * mean, stats.poisson.pmf(totals, n * mean)
    for z in np.geomspace(1, 3000, 20):
        exact = mass[(gaps**2 / n > z) & (np.abs(gaps) / n <= form.limit)].sum()
        assert exact <= form.tail(z, method)
    assert_allclose(form.tail(form.threshold(1e-5, method), method), 1e-5)
    shrunk = constrained_form(A, noise=SubExponential(3), limit=limit)
    z = np.geomspace(1, 500, 20)
    assert (shrunk.tail(z, method) >= shrunk.law.sf(z)).all()


@pytest.mark.parametrize("noise", ["gaussian", "sub-gaussian", SubExponential(3)], ids=str)
@pytest.mark.parametrize("method", EVERYWHERE)
def test_edges(noise, method):
    form = pickle.loads(pickle.dumps(quadratic_form(A, noise=noise)))
    assert_array_equal(form.tail([[-np.inf, 0, np.inf, np.nan]], method), [[1, 1, 0, np.nan]])
    assert form.threshold(0, method) == np.inf
    assert form.threshold([], method).shape == (0,)
    zero = quadratic_form(np.zeros((2, 2)), noise=noise)
    assert zero.threshold(0.05, method) == zero.tail(0, method) == 0
    tiny = quadratic_form(np.multiply(A, 1e-200), noise=noise)
    assert_allclose(tiny.threshold(0.01, method), 1e-200 * form.threshold(0.01, method))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quadratic_form([1, -1]), r"weights\[1\] is -1.0.*semidefinite"),
        (lambda: quadratic_form(A).threshold(95), "probability is 95"),
        (lambda: quadratic_form(A, noise="sub-gaussian").tail(3, "exact"), "does not hold"),
        (lambda: quadratic_form(A, noise=LAPLACE).zone(), "within"),
        (lambda: SubExponential(0), "radius is 0"),
        (lambda: LAPLACE.within(2), "not finite up to"),
        (lambda: ErrorLaw(np.expm1).within(1), "centred"),
        (lambda: score_form(np.eye(2), np.eye(3)), r"variance must have shape \(2, 2\)"),
        (lambda: score_form(np.eye(2), np.diag([1, -1])), "variance must be positive semidef"),
        (lambda: least_squares_form(np.ones((4, 2)), LAPLACE), "not identified"),
        (lambda: constrained_form([2], noise=SubExponential(9)), "at most 1"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
