import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand.empirical import JointOrderLaw, OrderStatisticLaw, RangeLaw, uniform_order_cdf


@pytest.mark.parametrize(("n", "rank"), [(1, 1), (5, 2), (5, 5), (10_000, 37)])
def test_uniform_order_statistics_are_beta(n, rank):
    law, beta = OrderStatisticLaw(stats.uniform(), n, rank), stats.beta(rank, n - rank + 1)
    q = np.array([1e-12, 0.1, 0.5, 0.99])
    x = np.append(beta.ppf(q), [-1, 2, np.nan])
    for name in ("cdf", "sf", "pdf"):
        assert_allclose(getattr(law, name)(x), getattr(beta, name)(x), rtol=1e-10)
    assert_allclose([law.ppf(q), law.isf(q)], [beta.ppf(q), beta.isf(q)], rtol=1e-10)
    variance = rank * (n - rank + 1) / ((n + 1) ** 2 * (n + 2))
    assert_allclose([law.mean(), law.var()], [rank / (n + 1), variance], rtol=1e-10)


@pytest.mark.parametrize(
    "parent", [stats.norm(), stats.Normal(), es.families.Law(stats.norm.logpdf)]
)
def test_the_largest_of_five_normals(parent):
    assert_allclose(OrderStatisticLaw(parent, 5, 5).mean(), 1.1629645, atol=1e-7)
    law = RangeLaw(parent, 5)
    assert_allclose([law.cdf(3), law.mean()], [0.7891235, 2.3259289], atol=1e-7)


def test_maxima():
    x = np.arange(1, 7)
    assert_allclose(OrderStatisticLaw(stats.uniform(0, 8), 3, 3).pdf(x), 3 * x**2 / 8**3)
    dice = pickle.loads(pickle.dumps(OrderStatisticLaw(stats.randint(1, 7), 3, 3)))
    assert_allclose(dice.pmf(x), (x**3 - (x - 1) ** 3) / 6**3)
    assert_allclose([dice.mean(), dice.pmf(2.5)], [119 / 24, 0])
    assert_array_equal(dice.ppf(x**3 / 6**3), x)
    far = OrderStatisticLaw(stats.norm(), 1000, 1000)
    assert_allclose([far.sf(30), far.isf(far.sf(30))], [1000 * stats.norm.sf(30), 30], rtol=1e-12)


def test_exponential_order_statistics():
    law, rates = JointOrderLaw(stats.expon(), 5), np.arange(5, 0, -1.0)
    assert_allclose(law.mean(), es.hypotests.rank_scores(5, "savage") + 1)
    variances = np.cumsum(rates**-2)
    assert_allclose(law.cov(), np.minimum.outer(variances, variances), rtol=1e-11)
    x = np.array([0.1, 0.2, 0.5, 1, 3])
    assert_allclose(law.pdf([x, x[::-1]]), [120 * np.exp(-x.sum()), 0])


def test_moments_that_do_not_exist():
    assert OrderStatisticLaw(stats.cauchy(), 5, 5).mean() == np.inf
    assert OrderStatisticLaw(stats.cauchy(), 5, 4).var() == np.inf
    assert_allclose(OrderStatisticLaw(stats.cauchy(), 5, 3).var(), 1.22125307, rtol=1e-8)


def test_a_pair_of_uniform_order_statistics():
    law = JointOrderLaw(stats.uniform(), 5, [2, 4])
    assert_allclose([law.pdf([0.3, 0.7]), law.cov()[0, 1]], [4.32, 1 / 63])
    counts = [(i, j, 5 - i - j) for i in range(2, 6) for j in range(6 - i) if i + j >= 4]
    assert_allclose(law.cdf([0.3, 0.7]), stats.multinomial(5, [0.3, 0.4, 0.3]).pmf(counts).sum())


def test_draws_follow_their_laws(rng):
    parent = stats.gamma(2)
    direct = np.sort(parent.rvs((20_000, 7), random_state=rng))
    pairs = JointOrderLaw(parent, 7, [2, 6]).rvs(20_000, rng=rng)
    for drawn, expected in [
        (OrderStatisticLaw(parent, 7, 3).rvs(20_000, rng=rng), direct[:, 2]),
        (pairs[:, 1] - pairs[:, 0], direct[:, 5] - direct[:, 1]),
        (RangeLaw(parent, 7).rvs(20_000, rng=rng), np.ptp(direct, axis=1)),
    ]:
        assert stats.ks_2samp(drawn, expected).pvalue > 1e-3


@pytest.mark.parametrize("n", [2, 6, 200])
def test_uniform_and_exponential_ranges(n):
    law, beta = RangeLaw(stats.uniform(10, 2), n), stats.beta(n - 1, 2, scale=2)
    w = np.append(beta.ppf([1e-4, 0.3, 0.9]), [-1, 3])
    for name in ("cdf", "sf", "pdf"):
        assert_allclose(getattr(law, name)(w), getattr(beta, name)(w), rtol=1e-8, atol=1e-13)
    assert_allclose([law.mean(), law.std()], [beta.mean(), beta.std()], rtol=1e-9)
    law = RangeLaw(stats.expon(), n)
    assert_allclose(
        [law.sf(200), law.ppf(0.3)], [(n - 1) * np.exp(-200), -np.log1p(-(0.3 ** (1 / (n - 1))))]
    )


def test_the_normal_range_in_the_far_tail():
    law = RangeLaw(stats.norm(5, 1), 2)
    assert_allclose(law.sf([1, 40]), 2 * stats.norm.sf(np.array([1, 40]) / np.sqrt(2)), rtol=1e-10)
    assert_allclose(law.cdf([0, 1e-14, np.inf]), [0, 1e-14 / np.sqrt(np.pi), 1], rtol=1e-10)
    assert_allclose(law.isf([1, 1e-9, 0]), np.sqrt(2) * stats.norm.isf([0.5, 5e-10, 0]), rtol=1e-10)


def test_the_error_and_the_coverage_of_a_quantile():
    assert_allclose(
        es.empirical.quantile_standard_error(stats.norm(1, 3), 50) ** 2, np.pi * 9 / 100
    )
    assert_allclose(es.empirical.quantile_coverage(20, 0.5, 6, 15), 0.9586105, atol=1e-7)
    found = es.empirical.quantile_coverage(10, 0.9, [0, 1, 7, 5], [10, 11, 9, 5])
    assert_allclose(found, [1 - 0.9**10, 1 - 0.1**10, stats.binom.pmf([7, 8], 10, 0.9).sum(), 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OrderStatisticLaw(stats.norm(), 5, 6), "from 1 to n"),
        (lambda: OrderStatisticLaw(stats.norm(), 5, 1).ppf(2), "from 0 to 1"),
        (lambda: JointOrderLaw(stats.norm(), 5, [3, 2]), "must rise"),
        (lambda: JointOrderLaw(stats.norm(), 5).pdf([1, 2]), "last axis of length 5"),
        (lambda: RangeLaw(stats.poisson(2), 5), "continuous parent"),
        (lambda: uniform_order_cdf([0.5, np.nan]), r"upper\[1\] is nan"),
        (lambda: uniform_order_cdf([0.5, 1], lower=[0]), "lower has 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_joint_distribution_function():
    assert_allclose(uniform_order_cdf([0.2, 0.5, 0.7]), 0.194, rtol=1e-14)
    assert_allclose(uniform_order_cdf([0.9, 0.5, 7]), 0.5, rtol=1e-14)
    assert uniform_order_cdf([0, 1]) == uniform_order_cdf([0.5, 1], lower=[0.6, 0]) == 0
    for n, s in [(100, 0.3), (2000, 0.9)]:
        assert_allclose(uniform_order_cdf(s * np.arange(1, n + 1) / (n + 1)), s**n / (n + 1), 1e-11)
    edges = np.arange(21) / 20
    assert_allclose(
        uniform_order_cdf(edges[1:], lower=edges[:-1]), math.factorial(20) / 20**20, 1e-12
    )


@pytest.mark.parametrize(("n", "k", "b"), [(3000, 1500, 0.5), (3000, 2500, 0.6), (40, 20, 1e-10)])
def test_a_single_bound_gives_a_binomial_tail(n, k, b):
    found = uniform_order_cdf(np.where(np.arange(n) < k, b, 1))
    assert_allclose(found, stats.binom.sf(k - 1, n, b), rtol=1e-11)


@pytest.mark.parametrize("method", ["ks", "local_levels"])
@pytest.mark.parametrize(("n", "level"), [(1, 0.9), (12, 0.5), (60, 0.95)])
def test_exact_bands_have_their_level(method, n, level, rng):
    band = es.ecdf(np.arange(n)).confidence_band(
        np.arange(-1, n), confidence_level=level, method=method
    )
    assert_allclose(uniform_order_cdf(band.high[:-1], lower=band.low[1:]), level, rtol=1e-9)
    u = np.sort(rng.random((50_000, n)))
    covered = ((band.low[1:] <= u) & (u <= band.high[:-1])).all(axis=1).mean()
    assert abs(covered - level) < 4 * np.sqrt(level * (1 - level) / 50_000)


def test_bands_compare_as_promised():
    F = es.ecdf([1, 2, 3], frequencies=[5, 495, 500])
    dkw, ks, local = (
        F.confidence_band([1, 2, np.nan], method=m) for m in ("dkw", "KS", "local_levels")
    )
    assert_allclose(ks.high[1] - 0.5, stats.kstwo.isf(0.05, 1000), rtol=1e-6)
    assert local.high[0] < ks.high[0] < dkw.high[0]
    assert local.low[1] < dkw.low[1] < ks.low[1]
    assert np.isnan(np.array([dkw, ks, local])[..., 2]).all()
    huge = es.ecdf([1, 2], frequencies=[5e9, 5e9])
    assert_allclose(huge.confidence_band(1, method="ks").high - 0.5, 1.35809864e-5, rtol=1e-5)
    with pytest.raises(ValueError, match="limited to 100,000"):
        huge.confidence_band(method="local_levels")


def test_the_probability_of_an_interval():
    found = es.ecdf([1, 2, 2, 3, 5]).probability([1, 3], [3, 1])
    assert_allclose(found, [[0.6, 0], [np.sqrt(0.24 / 5), 0]])


def test_a_long_one_sided_band_has_smirnovs_level():
    n, gap = 3000, 0.03
    found = uniform_order_cdf(np.arange(n) / n + gap)
    assert found == pytest.approx(stats.ksone.cdf(gap, n), rel=1e-10)
