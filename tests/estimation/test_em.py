import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import optimize, special, stats

import estimand as es
from estimand import estimation as e
from estimand import families as f

from support import every_holder

D, EVENTS = np.array([1.0, 2, 4, 7, 11]), [1, 0, 1, 0, 1]
OVERLAPPING = np.append(
    special.ndtri((np.arange(240) + 0.5) / 240),
    2.2 + 0.8 * special.ndtri((np.arange(60) + 0.5) / 60),
)


def linkage(t):
    return 125 * np.log(2 + t) + 38 * np.log(1 - t) + 34 * np.log(t)


@pytest.mark.parametrize("accelerate", [True, False])
def test_genetic_linkage(accelerate):
    fit = e.em(
        lambda t: 125 * t / (2 + t),
        lambda w: (w + 34) / (w + 72),
        linkage,
        0.5,
        accelerate=accelerate,
    )
    assert (fit.coef[0], fit.se[0]) == approx((0.6268215, 0.051467), abs=5e-7)
    assert fit.trace[1] == approx(linkage(0.608247), abs=1e-4)
    assert np.diff(fit.trace).min() > -1e-12


def test_a_falling_likelihood_is_an_error():
    with pytest.raises(es.ConvergenceError, match="fell"):
        e.em(lambda t: t, lambda t: t / 2, linkage, 0.5)


def test_slow_progress_is_not_convergence():
    rates, limit = np.array([0.5, 1 - 1e-7]), np.array([1e9, 3])
    problem = (
        lambda t: t,
        lambda t: limit + rates * (t - limit),
        lambda t: -((t - limit) ** 2).sum(),
        [1e9 + 1, 0],
    )
    assert_allclose(e.em(*problem).coef - limit, 0, atol=1e-6)
    with pytest.raises(es.ConvergenceError, match="still moving"):
        e.em(*problem, accelerate=False, max_steps=500)


def test_a_saddle_is_flagged():
    with pytest.warns(es.EstimandWarning, match="saddle"):
        fit = e.em(lambda t: t, lambda t: t * [0.5, 2], lambda t: t[1] ** 2 - t[0] ** 2, [1, 0])
    assert fit.status == "stationary"


def test_censored_data():
    exponential = e.censored_mle("exponential", D, EVENTS)
    assert (1 / exponential.coef[0], exponential.se[0]) == approx((0.12, 25 / 3 / np.sqrt(3)))
    for shift, unit in [(0, 1), (1e6, 1), (0, 1e-8)]:
        mean, variance = e.censored_mle("normal", shift + unit * D, EVENTS).coef
        assert ((mean - shift) / unit, np.sqrt(variance) / unit) == approx(
            (6.8497, 4.2848), abs=1e-4
        )
    with pytest.raises(ValueError, match="no event"):
        e.censored_mle("normal", D, [0] * 5)


def test_missing_counts():
    x, y, rates = np.array([np.nan, 2, 4, 6]), np.array([3, 5, 7, 9]), [12 / 7, 28 / 11, 4, 60 / 11]
    fit = e.paired_poisson(x, y)
    assert_allclose([*fit.coef, *fit.rates], [1.75, *rates])
    by_em = e.em(
        lambda t: np.where(np.isnan(x), t[1:], x),
        lambda x: [y.sum() / x.sum(), *(x + y) / (1 + y.sum() / x.sum())],
        lambda t: (
            stats.poisson.logpmf(x[1:], t[2:]).sum() + stats.poisson.logpmf(y, t[0] * t[1:]).sum()
        ),
        np.ones(5),
    )
    assert_allclose(by_em.coef, [1.75, *rates], rtol=1e-7)
    assert by_em.se[0] == approx(fit.se[0], rel=1e-6)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e6, 1), (0, 1e-100), (0, 1e100)])
@pytest.mark.parametrize("given", [True, False])
def test_overlapping_components_reach_the_maximum(given, shift, unit):
    start = {
        "weights": [0.5, 0.5],
        "means": [shift, shift + 2 * unit],
        "covariances": [unit**2] * 2,
    }
    fit = es.gaussian_mixture(shift + unit * OVERLAPPING, 2, rng=1, start=start if given else None)
    found = [fit.weights, (fit.means - shift) / unit, np.sqrt(fit.covariances) / unit]
    assert_allclose(
        found, [[0.805791, 0.194209], [0.009241, 2.2272587], [1.0016163, 0.7767063]], atol=1e-6
    )
    assert fit.loglik + 300 * np.log(unit) == approx(-499.3084423, abs=1e-6)
    assert np.diff(fit.trace).min() > -1e-10


def test_one_component_is_the_ordinary_estimate(rng):
    fit = es.gaussian_mixture(D, 1)
    assert_allclose([fit.means, fit.covariances], [[5], [13.2]])
    assert_allclose(fit.estimate(D).se, [0, np.sqrt(2.64), 13.2 * np.sqrt(0.4)], rtol=1e-6)
    x = rng.normal(size=(50, 20))
    assert_allclose(es.gaussian_mixture(x, 1).covariances[0], np.cov(x.T, ddof=0), atol=1e-12)
    assert e.mixture("poisson", D, 1).parameters == approx(5)


@pytest.mark.parametrize(("n", "d"), [(301, 2), (1003, 7), (60_000, 3)])
def test_a_multivariate_fit_is_a_fixed_point_near_the_truth(n, d, rng):
    centres, labels = (
        4 * rng.normal(size=(3, d)) + 5 * np.arange(3)[:, None],
        rng.integers(3, size=n),
    )
    x = centres[labels] + rng.normal(size=(n, d)) @ (np.eye(d) + 0.3 * rng.random((d, d)))
    fit = es.gaussian_mixture(x, 3, rng=1, workers=2)
    joint = np.array(
        [
            w * stats.multivariate_normal(m, c).pdf(x)
            for w, m, c in zip(fit.weights, fit.means, fit.covariances, strict=True)
        ]
    )
    shares = joint / joint.sum(axis=0)
    assert fit.loglik == approx(np.log(joint.sum(axis=0)).sum(), rel=1e-12) == fit.logpdf(x).sum()
    assert_allclose(fit.responsibilities(x), shares.T, atol=1e-12)
    assert_allclose(fit.covariances, [np.cov(x.T, aweights=r, ddof=0) for r in shares], atol=1e-7)
    assert_allclose(fit.means, centres[np.argsort(centres[:, 0])], atol=0.5)
    assert_array_equal(es.gaussian_mixture(x, 3, rng=1, workers=1).means, fit.means)
    assert_allclose(
        np.cov(fit.sample(10**5, rng).T), np.cov(x.T, ddof=0), atol=0.02 * x.var(axis=0).max()
    )


def test_hard_shapes(rng):
    rare = np.append(rng.normal(size=100_000), rng.normal(60, 1, 12))
    assert es.gaussian_mixture(rare, 2, rng=1).weights[1] == approx(12 / 100_012)
    apart = rng.normal(size=2000) + 1e12 * (np.arange(2000) % 2)
    assert_allclose(es.gaussian_mixture(apart, 2, rng=1).covariances, 1, atol=0.15)
    nested = rng.normal(size=4000) * np.tile([1, 5], 2000)
    assert_allclose(np.sort(es.gaussian_mixture(nested, 2, rng=1).covariances), [1, 25], rtol=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_too_many_components_still_converge(seed):
    x = np.random.default_rng(seed).normal(size=20_000)
    fit = es.gaussian_mixture(x, 3, rng=seed)
    assert 0 < fit.loglik - es.gaussian_mixture(x, 1).loglik < 15
    assert_allclose(fit.responsibilities(x).mean(axis=0), fit.weights, rtol=1e-6)


def test_collapse_is_named_and_a_floor_cures_it(rng):
    x = np.append(rng.normal(size=100), [10.1] * 30)
    with pytest.raises(es.ConvergenceError, match=r"at 10\.1.* collapsed"):
        es.gaussian_mixture(x, 2, rng=1)
    fit = es.gaussian_mixture(x, 2, rng=1, min_variance=0.01)
    assert_allclose(fit.covariances, [x[:100].var(), 0.01])
    with pytest.raises(es.ConvergenceError, match="plane"):
        es.gaussian_mixture(np.column_stack([x, 2 * x]), 2, rng=1)
    with pytest.raises(ValueError, match="constant"):
        es.gaussian_mixture(np.ones(9), 2)
    with pytest.raises(ValueError, match="fewer distinct"):
        es.gaussian_mixture([1, 2, 1, 2], 3)


@every_holder
def test_any_container(hold):
    x = np.array([1.0, 2, 3, 3, 20, 22, 27])
    assert_allclose(es.gaussian_mixture(hold(x), 2, rng=1).means, [2.25, 23])


def test_frequencies_missing_values_and_pickling():
    counts = np.arange(300) % 3
    expected = es.gaussian_mixture(np.repeat(OVERLAPPING, counts), 2, rng=1)
    fit = es.gaussian_mixture(
        [*OVERLAPPING, np.nan], 2, rng=1, frequencies=[*counts, 1], nan_policy="omit"
    )
    assert_allclose(pickle.loads(pickle.dumps(fit)).means, expected.means, atol=1e-6)
    assert fit.bic == approx(5 * np.log(300) - 2 * expected.loglik)


@pytest.mark.parametrize(
    ("model", "thetas"),
    [
        (f.Poisson(), [1, 6]),
        (f.as_model("exponential"), [1, 20]),
        (f.Volatility(), [1, 30]),
        (f.Normal(), [(0, 1), (5, 2)]),
        (f.Laplace(1), [0, 8]),
        (f.Multinomial(3, 10), [(0.1, 0.2, 0.7), (0.5, 0.3, 0.2)]),
        (f.ScipyModel(stats.binom, n=12), [0.2, 0.7]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_mixtures_of_other_models(model, thetas, rng):
    x = np.concatenate(
        [model.sample(theta, n, rng) for theta, n in zip(thetas, (600, 1400), strict=True)]
    )
    fit = e.mixture(model, x, 2, rng=1, start=None if model.has_closed_mle else [0.4, 0.5])
    truth = np.column_stack([[0.3, 0.7], thetas]).ravel()
    if isinstance(model, f.Laplace):
        assert_allclose(fit.parameters.ravel(), thetas, atol=0.2)
    else:
        found = fit.estimate(x)
        assert (np.abs(found.coef - truth) < 4 * found.se).all()
        assert (found.se < 0.2 * truth + 0.1).all()
    assert np.diff(fit.trace).min() > -1e-9


def test_known_components(rng):
    laws, x = [stats.uniform(), stats.beta(1, 9)], np.append(rng.random(300), rng.beta(1, 9, 200))
    gap = laws[1].pdf(x) - 1
    exact = optimize.brentq(lambda w: (gap / (1 + w * gap)).sum(), 0.01, 0.99)
    fit = e.mixture(laws, x)
    assert fit.weights[1] == approx(exact, rel=1e-7)
    assert_allclose(fit.estimate(x).se, ((gap / (1 + exact * gap)) ** 2).sum() ** -0.5, rtol=1e-6)
    with pytest.raises(ValueError, match=r"x\[1\] is 2"):
        e.mixture(laws, [0.5, 2])


def test_mixtures_that_the_data_cannot_give():
    with pytest.raises(ValueError, match="not regular"):
        e.mixture("uniform", D, 2)
    with pytest.raises(ValueError, match="3 or more trials"):
        e.mixture("bernoulli", EVENTS, 2)
    with pytest.warns(es.EstimandWarning, match="not identified"):
        e.mixture("poisson", [2, 3, 3, 4], 2, rng=1)
