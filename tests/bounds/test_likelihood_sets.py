import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import special, stats

import estimand as es
from estimand import bounds, families

from support import every_holder

Z = np.log(40)
DIVERGENCES = {
    "bernoulli": lambda a, b: a * mpmath.log(a / b) + (1 - a) * mpmath.log((1 - a) / (1 - b)),
    "poisson": lambda a, b: a * mpmath.log(a / b) - a + b,
    "exponential": lambda a, b: a / b - 1 - mpmath.log(a / b),
}


@pytest.mark.parametrize(
    ("family", "mean", "expected"),
    [
        ("bernoulli", 0.3, (0.0422047, 0.7152082)),
        ("Poisson", 2, (1.0177166, 3.4721301)),
        ("exponential", 2, (0.9431402, 5.4452402)),
        ("volatility", 2, (0.7275318, 9.1334999)),
        ("poisson", 0, (0, Z / 10)),
        ("bernoulli", 0, (0, 1 - np.exp(-Z / 10))),
        ("bernoulli", 1, (np.exp(-Z / 10), 1)),
        (families.Gaussian().with_dispersion(10), 0, (-2.716203, 2.716203)),
        (families.Tweedie(1).with_dispersion(1), 2, (1.0177166, 3.4721301)),
        (families.Tweedie(1).with_dispersion(1), 0, (0, Z / 10)),
        (families.CumulantFamily(np.exp, mean_range=(0, np.inf)), 2, (1.0177166, 3.4721301)),
        (families.CumulantFamily(np.exp, mean_range=(0, np.inf)), 0, (0, Z / 10)),
        (
            families.CumulantFamily(lambda v: np.logaddexp(0, v), mean_range=(0, 1)),
            0.3,
            (0.0422047, 0.7152082),
        ),
        (
            families.CumulantFamily(lambda v: np.logaddexp(0, v), mean_range=(0, 1)),
            1,
            (np.exp(-Z / 10), 1),
        ),
        (families.InverseGaussian().with_dispersion(1), 2, (2 / (1 + np.sqrt(0.4 * Z)), np.inf)),
    ],
)
def test_known_intervals(family, mean, expected):
    assert_allclose(es.finite_sample_interval(mean, 10, family=family), expected, atol=1e-7)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("family", DIVERGENCES)
def test_the_ends_are_right_to_rounding(family, reverse):
    means = [1e-100, 1e-12, 1e-4, 0.3, 0.5, 0.9, 1 - 1e-12] + [7, 1e15] * (family != "bernoulli")
    mean, n = (a.ravel() for a in np.meshgrid(means, [0.3, 1, 10, 1e4, 1e8, 1e12, 1e18]))
    call = bounds.concentration_interval if reverse else es.finite_sample_interval
    top = 1 if family == "bernoulli" else np.inf

    def inside(a, size, t):
        a, t = mpmath.mpf(a), mpmath.mpf(t)
        return 0 < t < top and size * DIVERGENCES[family](*((t, a) if reverse else (a, t))) <= Z

    with mpmath.workdps(130):
        for side, ends in zip((-1, 1), call(mean, n, family), strict=True):
            for a, size, end in zip(mean, n, ends, strict=True):
                slack = side * (2e-13 * end + 1e-290)
                assert not inside(a, size, end + slack), (a, size, end)
                assert abs(end - a) < abs(slack) or inside(a, size, end - slack), (a, size, end)


def test_bernoulli_coverage_and_moments_by_enumeration():
    theta = np.arange(1, 1000)[:, None] / 1000

    def worst_miss(n, **options):
        low, high = es.finite_sample_interval(np.arange(n + 1) / n, n, "bernoulli", **options)
        missed = (theta < low) | (theta > high)
        return (stats.binom.pmf(np.arange(n + 1), n, theta) * missed).sum(axis=1).max()

    assert bounds.critical_excess() == approx(3.68887945)
    assert worst_miss(10) == approx(0.026790, abs=1e-6)
    assert worst_miss(10, critical_value=stats.chi2.ppf(0.95, 1) / 2) == approx(0.165031, abs=1e-6)
    for n in (1, 2, 3, 7, 30, 200):
        for alternative in ("two-sided", "less", "greater"):
            assert 0.01 < worst_miss(n, alternative=alternative) <= 0.05
    excess, chances = (
        bounds.excess(np.arange(11) / 10, 10, theta, "bernoulli"),
        stats.binom.pmf(np.arange(11), 10, theta),
    )
    worst = [(chances * excess**r).sum(axis=1).max() for r in (1, 2)]
    assert_allclose(worst, [0.589174, 0.935299], atol=1e-6)
    assert_allclose(bounds.excess_moment_bound([1, 2]), [2, 4])
    assert (
        (chances * np.exp(excess / 2)).sum(axis=1).max()
        < bounds.excess_exponential_moment_bound(0.5)
        == 3
    )


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize("n", [1, 5, 40])
def test_poisson_coverage_by_enumeration(n, level):
    theta, total = np.geomspace(1e-3, 5, 300)[:, None], np.arange(400)
    chances = stats.poisson.pmf(total, n * theta)
    low, high = es.finite_sample_interval(total / n, n, "poisson", level)
    covered = (low <= theta) & (theta <= high)
    assert level <= (chances * covered).sum(axis=1).min() < 1 - (1 - level) / 10
    assert_array_equal(
        bounds.finite_sample_pvalue(total / n, n, theta, "poisson") >= 1 - level, covered
    )
    low, high = bounds.concentration_interval(theta, n, "poisson", level)
    assert_array_equal((low <= total / n) & (total / n <= high), covered)


def test_concentration():
    assert_allclose(
        bounds.concentration_interval(2, 10, "poisson"), (0.9157700, 3.3322939), atol=1e-7
    )
    general = bounds.concentration_interval([2, 0.1], 10, families.Tweedie(1), dispersion=1)
    assert_allclose(general, bounds.concentration_interval([2, 0.1], 10, "poisson"), rtol=1e-12)
    assert general.low[1] == 0
    quadratic = bounds.concentration_interval(2, 10, "poisson", method="quadratic")
    assert_allclose(quadratic, 2 + np.array([-1, 1]) * np.sqrt(0.4 * Z))
    assert_array_equal(bounds.concentration_interval([0, 1], 5, "bernoulli"), [[0, 1], [0, 1]])


def test_exact_gaussian_inference():
    assert_allclose(
        bounds.gaussian_error_moment([1, 2, 3, 4]), [0.7978846, 1, 1.5957691, 3], atol=1e-7
    )
    interval = es.finite_sample_interval(
        1, 16, "gaussian", dispersion=4, critical_value=stats.chi2.ppf(0.95, 1) / 2
    )
    assert_allclose(interval, stats.norm.interval(0.95, 1, 0.5))


def test_wrong_families(rng):
    means = rng.beta(0.2, 0.4, (20_000, 10)).mean(axis=1)
    low, high = es.finite_sample_interval(5 + 3 * means, 10, "bounded", support=(5, 8))
    assert 0.95 <= np.mean((low <= 6) & (high >= 6)) < 1
    assert_allclose(low, 5 + 3 * es.finite_sample_interval(means, 10, "bernoulli").low)
    assert bounds.critical_excess(rate=1, constant=1) == approx(Z)
    z = bounds.critical_excess(rate=1 / 3, constant=2)
    assert z == approx(3 * np.log(80))
    assert bounds.deviation_bound(z, rate=1 / 3, constant=2) == approx(0.05)


def test_one_sided_pvalues():
    for alternative, expected in [("less", [2**-10, 1]), ("greater", [1, 2**-10])]:
        assert_allclose(
            bounds.finite_sample_pvalue([0, 1], 10, 0.5, "bernoulli", alternative=alternative),
            expected,
        )


def test_chebyshev_and_the_normal_approximation():
    assert bounds.chebyshev_sample_size(0.1, 1) == 2000
    assert bounds.chebyshev_sample_size(0.1, 1, 0.9) == 1000
    assert_allclose(bounds.chebyshev_bound([0.1, 0.01], 0.25, 100), [0.25, 1])
    curve = families.Gaussian().with_dispersion(100 * families.Binomial().variance(0.5))
    assert np.exp(curve.logpdf(50, 50)) == approx(0.0797885, abs=1e-7)


def test_a_batch_gives_what_each_gives_alone(rng):
    mean, n = rng.random(70_001), 10 ** rng.uniform(0, 12, 70_001)
    batch = np.array(es.finite_sample_interval(mean, n, "bernoulli", workers=2))
    assert_array_equal(batch, es.finite_sample_interval(mean, n, "bernoulli", workers=1))
    for i in (0, 5, 70_000):
        assert_array_equal(batch[:, i], es.finite_sample_interval(mean[i], n[i], "bernoulli"))
    assert es.finite_sample_interval([], 3, "poisson").low.shape == (0,)


@every_holder
def test_any_container(hold):
    counts = np.array([1.0, 2, 200])
    branch = -counts * special.lambertw(-np.exp(-1 - Z / counts**2)).real
    assert_allclose(es.finite_sample_interval(hold(counts), hold(counts), "poisson").low, branch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 3], 10, "bernoulli"), r"mean\[1\] is 3"),
        ((np.nan, 10, "poisson"), "mean is nan"),
        ((0, 10, "exponential"), "strictly"),
        ((1, 0, "poisson"), "n is 0"),
        ((1, 5, "gaussian"), "dispersion"),
        ((1, 5, "laplace"), "family must be"),
        ((1, 5, "poisson", 95), "confidence_level"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        es.finite_sample_interval(*arguments)
