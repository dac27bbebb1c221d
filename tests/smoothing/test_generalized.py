import itertools
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es
from estimand.families import NegativeBinomial, Tweedie, as_family, as_link

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
GRID = np.arange(40.0)


def penalty_matrix(n, order):
    """K for unit gaps: differences, and the Gram matrix of B-splines of one degree less."""
    row = {1: [1], 2: [4 / 6, 1 / 6], 3: [66 / 120, 26 / 120, 1 / 120]}[order]
    differences = np.diff(np.eye(n), order, axis=0)
    gram = scipy.linalg.toeplitz(np.r_[row, np.zeros(n - order - len(row))])
    return differences.T @ np.linalg.solve(gram, differences)


def dense_fit(y, weights, offset, lam, order, family, link):
    """Damped Fisher scoring on dense matrices: the spline, working weights and objective."""
    family, link, K = as_family(family), as_link(link), lam * penalty_matrix(len(y), order)
    f = np.full(len(y), link(y.mean()) - offset.mean())
    for _ in range(3000):
        mean, slope = link.inverse(f + offset), link.inverse_derivative(f + offset)
        working = weights * slope**2 / family.variance(mean)
        step = np.linalg.solve(np.diag(working) + K, working * (y - mean) / slope - K @ f)
        if np.abs(step).max() < 1e-11:
            return f, working, weights @ family.unit_deviance(y, mean) + f @ K @ f
        f += step / 2
    raise AssertionError("the reference did not converge")


def draw(family, rng):
    mean = np.exp(0.8 + 0.7 * np.sin(GRID / 5))
    if "binomial" in str(family):
        return rng.binomial(4, mean / 6) / 4
    return (
        rng.gamma(8, mean / 8)
        if family in ("gamma", "inverse_gaussian", "gaussian")
        else rng.poisson(mean) * 1.0
    )


def test_the_worked_example():
    mean = es.smoothing_spline(X_A, Y_A, lam=2, family="poisson").fitted
    expected = [1.3803301, 2.1449106, 2.9593376, 3.9515297, 4.7376344, 5.8262575]
    assert_allclose(mean, expected, atol=1e-7)
    assert_allclose([mean.sum(), X_A @ mean], [21, 68], rtol=1e-12)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("poisson", "log"),
        ("quasipoisson", "sqrt"),
        ("binomial", "logit"),
        ("binomial", "probit"),
        ("quasibinomial", "cloglog"),
        ("gamma", "inverse"),
        ("gamma", "log"),
        ("gamma", "identity"),
        ("inverse_gaussian", "inverse_squared"),
        ("gaussian", "log"),
        (NegativeBinomial(3), "log"),
        (Tweedie(1.5), "log"),
    ],
    ids=str,
)
def test_every_family_with_weights_and_offset(family, link, order, rng):
    y, weights, offset = draw(family, rng), rng.uniform(1, 5, 40), rng.uniform(0, 0.02, 40)
    f, working, _ = dense_fit(y, weights, offset, 30, order, family, link)
    mixed = rng.permutation(40)
    options = {"order": order, "family": family, "link": link, "offset": offset[mixed]}
    fit = es.smoothing_spline(GRID[mixed], y[mixed], 30, weights[mixed], **options)
    fit, inverse = pickle.loads(pickle.dumps(fit)), as_link(link).inverse
    assert_allclose(fit.linear_predictor(GRID), f, atol=1e-9)
    assert_allclose(fit.fitted, inverse(f + offset)[mixed], rtol=1e-8)
    assert_allclose(fit(GRID, offset), inverse(f + offset), rtol=1e-8)

    variances = np.diag(np.linalg.inv(np.diag(working) + 30 * penalty_matrix(40, order)))
    edf, family, mean = working @ variances, as_family(family), inverse(f + offset)
    deviance = weights @ family.unit_deviance(y, mean)
    pearson = weights @ ((y - mean) ** 2 / family.variance(mean))
    dispersion = pearson / (40 - edf) if family.estimates_dispersion else 1
    gcv = deviance / weights.sum() / (1 - edf / 40) ** 2
    found = [fit.edf, fit.deviance, fit.dispersion, fit.gcv]
    assert_allclose(found, [edf, deviance, dispersion, gcv], rtol=1e-7)
    assert_allclose(fit.leverage, (working * variances)[mixed], rtol=1e-7)
    assert_allclose(fit.standard_error(GRID), np.sqrt(dispersion * variances), rtol=1e-7)
    low, high = fit.confidence_band(GRID)
    assert np.all((low < fit(GRID)) & (fit(GRID) < high))


@pytest.mark.parametrize("criterion", [None, "gcv"])
@pytest.mark.parametrize(
    ("family", "link"), [("poisson", "log"), ("binomial", "logit"), ("gamma", "log")]
)
def test_lam_minimises_the_criterion(family, link, criterion, rng):
    y, weights = draw(family, rng), np.full(40, 4.0 if family == "binomial" else 1.0)
    K = penalty_matrix(40, 2)

    def score(log):
        f, working, objective = dense_fit(y, weights, np.zeros(40), np.exp(log), 2, family, link)
        information = np.diag(working) + np.exp(log) * K
        if criterion == "gcv":
            edf = working @ np.diag(np.linalg.inv(information))
            return (objective - np.exp(log) * f @ K @ f) / (40 - edf) ** 2
        misfit = 38 * np.log(objective) if family == "gamma" else objective
        return misfit + np.linalg.slogdet(information)[1] - 38 * log

    best = scipy.optimize.minimize_scalar(score, bounds=(2, 8), options={"xatol": 1e-3})
    options = {"family": family, "link": link, "criterion": criterion}
    fit = es.smoothing_spline(1.7e9 + 60 * GRID, y, weights=weights, **options)
    assert_allclose(np.log(fit.lam / 60**3), best.x, atol=0.01)


def test_leave_one_out_is_close_to_refitting(rng):
    y = rng.poisson(np.exp(2 + np.sin(GRID / 5)))

    def held_out(log):
        fits = (
            es.smoothing_spline(GRID, y, np.exp(log), i != GRID, family="poisson") for i in GRID
        )
        means = [fit.fitted[i] for i, fit in enumerate(fits)]
        return as_family("poisson").unit_deviance(y, means).sum()

    chosen = es.smoothing_spline(GRID, y, family="poisson", criterion="loo")
    assert held_out(np.log(chosen.lam)) < 1.002 * min(map(held_out, np.arange(2, 9, 0.5)))


def test_a_target_edf_and_the_polynomial_limit(rng):
    y = draw("poisson", rng)
    assert_allclose(es.smoothing_spline(GRID, y, family="poisson", edf=7.5).edf, 7.5, rtol=1e-8)
    stiff = es.smoothing_spline(GRID, y, np.inf, order=3, family="poisson")
    peer = es.glm(np.column_stack([GRID, GRID**2]), y, family="poisson")
    assert_allclose(stiff.fitted, peer.fitted, rtol=1e-10)


@pytest.mark.parametrize("level", [0.05, 1e7])
@pytest.mark.parametrize("lam", [None, 1e-12, 1e-3])
def test_rare_and_huge_counts_meet_the_score_equations(level, lam, rng):
    x = np.round(rng.random(3000), 4)
    y = rng.poisson(level * np.exp(2 * np.sin(6 * x)))
    fit = es.smoothing_spline(x, y, lam, family="poisson")
    assert_allclose([fit.fitted.sum(), x @ fit.fitted], [y.sum(), x @ y], rtol=1e-10)
    assert_allclose(fit(x), fit.fitted, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-40, 1e40])
@pytest.mark.parametrize("link", ["log", "inverse"])
def test_the_units_of_a_gamma_response_do_not_matter(unit, link, rng):
    y = draw("gamma", rng)
    fits = [es.smoothing_spline(GRID, k * y, family="gamma", link=link) for k in (1, unit)]
    assert_allclose(fits[1].fitted / unit, fits[0].fitted, rtol=1e-5)


def test_grouped_trials_and_zero_weights(rng):
    x = rng.integers(12, size=300)
    y, trials = rng.random(300) < 0.5 + 0.3 * np.sin(x / 2), np.bincount(x)
    single = es.smoothing_spline(x, y, family="binomial")
    shares = np.r_[np.bincount(x, y) / trials, 9]
    grouped = es.smoothing_spline(np.arange(13), shares, None, np.r_[trials, 0], family="binomial")
    assert_allclose(grouped.fitted, single(np.arange(13)), rtol=1e-4)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_fit_exists_just_when_no_polynomial_separates(order):
    x = np.arange(5.0)
    for y in map(np.array, itertools.product([0, 1], [0, 0.5, 1], [0, 1], [0, 1], [0, 0.5])):
        X, signs = np.vander(x, order), np.sign(y - 0.5)
        signed = signs[:, None] * X
        escape = scipy.optimize.linprog(
            -signed.sum(axis=0), -signed, np.zeros(5), X * (signs == 0)[:, None], x * 0, (-1, 1)
        )
        if escape.fun < -1e-9:
            with pytest.raises(ValueError, match="no finite fit exists"):
                es.smoothing_spline(x, y, 1, order=order, family="binomial")
        else:
            fit = es.smoothing_spline(x, y, 1, order=order, family="binomial")
            assert_allclose((y - fit.fitted) @ X, 0, atol=1e-9)


def test_data_that_a_curve_separates_still_get_a_moderate_fit():
    with pytest.warns(es.EstimandWarning, match="no minimum"):
        fit = es.smoothing_spline(GRID, abs(GRID - 20) < 8, family="binomial")
    assert fit.status == "unselected"
    assert np.abs(fit.linear_predictor(GRID)).max() < 100


def test_a_batch_goes_on_past_a_fit_that_does_not_exist(rng):
    y = np.array([draw("poisson", rng), np.zeros(40), draw("poisson", rng)])
    with pytest.warns(es.EstimandWarning, match="in 1 of 3 fits no finite fit"):
        batch = es.smoothing_spline(GRID, y, family="poisson")
    alone = es.smoothing_spline(GRID, y[2], family="poisson")
    assert_array_equal(batch.status, ["converged", "separated", "converged"])
    assert_array_equal(batch.fitted[2], alone.fitted)
    assert_array_equal(batch.confidence_band([3.5]).low[2], alone.confidence_band([3.5]).low)
    assert np.isnan([batch.lam[1], batch(2)[1], batch.leverage[1, 0], batch.dispersion[1]]).all()


def test_any_workers_give_the_same_bits(rng):
    x = rng.random(25_000)
    y = rng.poisson(np.exp(np.sin(6 * x)))
    one, three = (es.smoothing_spline(x, y, family="poisson", workers=k) for k in (1, 3))
    assert_array_equal(one.fitted, three.fitted)
    assert np.abs(np.log(one.fitted) - np.sin(6 * x)).mean() < 0.04


def test_a_gaussian_offset():
    fit = es.smoothing_spline(X_A, Y_A + X_A**2, 1, offset=X_A**2, family=es.families.Gaussian())
    assert_allclose(fit.fitted, es.smoothing_spline(X_A, Y_A, 1).fitted + X_A**2)


def test_bad_input():
    with pytest.raises(ValueError, match=r"y\[0\] is -1.0, but a poisson response"):
        es.smoothing_spline(X_A[::-1], Y_A - 2, family="poisson")
    with pytest.raises(ValueError, match="lam must be positive"):
        es.smoothing_spline(X_A, Y_A, 0, family="poisson")
    with pytest.raises(es.ConvergenceError, match="cannot reach the mean response"):
        es.smoothing_spline(X_A, -Y_A, 1, link="log")


@pytest.mark.parametrize(("link", "power"), [("identity", 1), ("sqrt", 2)])
@pytest.mark.parametrize("lam", [0.3, 30])
def test_a_mean_at_the_end_of_its_range_meets_the_optimality_conditions(link, power, lam, rng):
    y = rng.poisson(4 * np.maximum(np.sin(GRID / 4), 0))
    with pytest.warns(es.EstimandWarning, match="reaches the end of its range"):
        fit = es.smoothing_spline(GRID, y, lam, family="poisson", link=link)
    f = fit.fitted ** (1 / power)
    gradient = power * (f ** (power - 1) - y / f) + lam * penalty_matrix(40, 2) @ f
    assert fit.status == "boundary"
    assert gradient.min() > -1e-6
    assert_allclose(gradient * f, 0, atol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_huge_counts_beside_zeros_are_not_taken_for_separation(family, rng):
    x = np.linspace(0, 1, 200)
    mean = np.exp(6 + 9 * np.sin(6 * x))
    fit = es.smoothing_spline(x, rng.poisson(mean), family=family)
    assert fit.status == "converged"
    assert np.mean((fit.fitted - mean) ** 2 / mean) < 0.5


@pytest.mark.parametrize("lam", [None, 0.01])
def test_an_unknown_theta(lam, rng):
    x = rng.random(1500)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(2 + np.sin(6 * x))))
    fit = es.smoothing_spline(x, y, lam, family="negative_binomial")
    best = scipy.optimize.minimize_scalar(
        lambda k: -scipy.stats.nbinom.logpmf(y, k, k / (k + fit.fitted)).sum(), bounds=(2, 4.5)
    )
    assert_allclose(fit.family.theta, best.x, rtol=1e-4)
    assert_allclose(fit.fitted, es.smoothing_spline(x, y, fit.lam, family=fit.family).fitted)
    assert es.smoothing_spline(x, 1 + y % 2, lam, family="negative_binomial").family.theta == np.inf
