"""Inversion, urns and importance sampling against known laws."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import estimand as es
from estimand.sampling import Urn, importance_sampling, inverse_transform


def test_an_exponential_by_each_route():
    for route in ({"quantile": lambda u: -np.log1p(-u) / 2}, {"cdf": stats.expon(0, 0.5).cdf}):
        assert_allclose(inverse_transform(uniforms=0.5, **route), 0.3465736, atol=1e-7)
        assert (
            stats.kstest(inverse_transform(50_000, rng=1, **route), "expon", (0, 0.5)).pvalue > 0.01
        )


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1e9, 3),
        stats.norm(0, 1e-40),
        stats.cauchy(),
        stats.gamma(0.2),
        stats.beta(3, 0.6),
    ],
)
def test_a_cdf_is_inverted_to_rounding_error(law, rng):
    levels = np.r_[rng.random(5000), 1e-15, 1e-9, 1 - 1e-6]
    found = inverse_transform(cdf=law.cdf, uniforms=levels)
    assert_allclose(found, law.ppf(levels), rtol=1e-9)


def test_atoms_and_flat_parts(rng):
    levels = rng.random(3000)
    counts = inverse_transform(cdf=stats.poisson(30).cdf, uniforms=levels)
    assert_array_equal(counts, stats.poisson(30).ppf(levels))

    def mixed(x):
        return 0.3 * (x >= 0) + 0.7 * np.clip(x - 2, 0, 1)

    expected = np.where(levels <= 0.3, 0, 2 + (levels - 0.3) / 0.7)
    assert_allclose(inverse_transform(cdf=mixed, uniforms=levels), expected, rtol=1e-14)
    assert_allclose(inverse_transform(cdf=mixed, uniforms=levels, support=(0, 3)), expected)
    uniform = es.sampling.probability_integral_transform(expected, mixed, rng=2)
    assert stats.kstest(uniform, "uniform").pvalue > 0.01


def test_a_table():
    found = inverse_transform(
        pmf=[0.25, 0, 0.75], values=["a", "b", "c"], uniforms=[0.1, 0.25, 0.26]
    )
    assert found.tolist() == ["a", "a", "c"]
    draws = inverse_transform((500, 100), pmf=[0.2, 0.3, 0.5], rng=3)
    assert stats.chisquare(np.bincount(draws.ravel()), [10_000, 15_000, 25_000]).pvalue > 0.01


@pytest.mark.parametrize(
    "law", [stats.poisson(1.5, loc=-1000), stats.gamma(2), stats.binom(3, 0.2)]
)
def test_the_probability_integral_transform_is_uniform(law):
    uniform = es.sampling.probability_integral_transform(law.rvs(50_000, 4), law, rng=5)
    assert stats.kstest(uniform, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cdf": lambda x: special.ndtr(x) / 2}, "must tend to 1"),
        ({"cdf": np.sqrt}, "pass its support"),
        ({"pmf": [0.5, 0.6]}, "must sum to 1"),
        ({"quantile": lambda u: 1.0}, "one value for each"),
    ],
)
def test_bad_laws(options, message):
    with pytest.raises(ValueError, match=message):
        inverse_transform(5, **options)


def test_whole_shapes_from_uniforms():
    gamma = es.sampling.integer_gamma(3, 50_000, rate=2, rng=6)
    beta = es.sampling.integer_beta(2, 3, 50_000, rng=7)
    assert_allclose([gamma.mean(), beta.mean()], [1.5, 0.4], rtol=0.01)
    assert stats.kstest(gamma, "gamma", (3, 0, 0.5)).pvalue > 0.01
    assert stats.kstest(beta, "beta", (2, 3)).pvalue > 0.01
    assert_allclose(es.sampling.integer_gamma(5000, 10, rng=8), 5000, rtol=0.06)
    with pytest.raises(TypeError, match="shape must be an integer"):
        es.sampling.integer_gamma(2.5, 10)


@pytest.mark.parametrize(
    ("proposal", "bound"), [(stats.uniform(), 2.669744), (stats.beta(2, 6), 1.67181)]
)
def test_a_beta_by_accept_reject(proposal, bound):
    law = stats.beta(2.7, 6.3)
    result = es.accept_reject(law.logpdf, 50_000, proposal, rng=9)
    assert np.log(bound) - 1e-5 < result.log_bound < np.log(bound) + 1.01e-3
    assert stats.kstest(result.draws, law.cdf).pvalue > 0.01
    with pytest.raises(ValueError, match="largest ratio"):
        es.accept_reject(stats.beta(0.5, 2).logpdf, 100, proposal, rng=9)


@pytest.mark.parametrize(
    ("counts", "added"), [([2, 3], 1), ([2, 3], 0), ([2, 3], -1), ([4, 2, 6], -2), ([1, 2, 4], 2.5)]
)
def test_urns_follow_their_rule(counts, added):
    chances = {}
    for path in itertools.product(range(len(counts)), repeat=4):
        balls, chances[path] = np.array(counts, float), 1
        for colour in path:
            chances[path] *= max(balls[colour], 0) / balls.sum()
            balls[colour] += added
    urn, expected = Urn(counts, added), np.array(list(chances.values()))
    reds = np.bincount([path.count(0) for path in chances], expected)
    assert_allclose(urn.count_law(4).pmf(range(5)), reds, atol=1e-14)
    draws = urn.sample(4, 100_000, rng=10)
    seen = np.bincount(np.ravel_multi_index(draws.T, [len(counts)] * 4), minlength=len(expected))
    assert not seen[expected == 0].any()
    assert stats.chisquare(seen[expected > 0], 1e5 * expected[expected > 0]).pvalue > 1e-3
    assert_allclose((draws == 0).mean(axis=0), counts[0] / sum(counts), atol=0.006)


def test_polya_and_an_empty_urn():
    assert_allclose(Urn([2, 3]).count_law(4).pmf(range(5)) * 70, [15, 20, 18, 12, 5])
    with pytest.raises(ValueError, match="empty after 5"):
        Urn([2, 3], -1).sample(6)


def test_importance_sampling_a_normal():
    sample = importance_sampling(lambda x: 700 - x**2 / 2, 400_001, stats.norm(0, 2), rng=11)
    assert_allclose(sample.effective_size / 400_001, 7**0.5 / 4, rtol=0.003)
    assert abs(sample.log_evidence - 700 - np.log(2 * np.pi) / 2) < 4 * sample.log_evidence_se
    assert_allclose(sample.log_evidence_se**2 * 400_001, 4 / 7**0.5 - 1, rtol=0.01)
    # The variance of the weighted mean is the integral of x^2 p^2 / q.
    mean, error = sample.expect()
    assert_allclose(error**2 * 400_001, 4 / 7**0.5 * 4 / 7, rtol=0.01)
    assert abs(mean) < 4 * error
    assert stats.kstest(sample.resample(5000, rng=12), "norm").pvalue > 0.01
    assert_allclose(es.estimation.delta_method(sample, lambda t: 3 * t).se, 3, rtol=0.01)


def test_a_rare_event():
    sample = importance_sampling(
        stats.norm.logpdf, 20_000, stats.expon(8, 1 / 8), normalised=True, rng=13
    )
    chance, error = sample.expect(lambda x: x > 8)
    assert abs(chance - stats.norm.sf(8)) < 4 * error < 0.002 * chance


def test_importance_sampling_vectors_with_a_support():
    proposal = stats.multivariate_t([0, 0], df=4)
    sample = importance_sampling(
        lambda x: -x.sum(axis=1), 2**15 + 1, proposal, support=(0, np.inf), rng=14
    )
    value, error = sample.expect(np.log)
    assert (np.abs(value + np.euler_gamma) < 4 * error).all()


def test_uneven_weights_warn():
    with pytest.warns(es.EstimandWarning, match="a few weights dominate"):
        importance_sampling(lambda x: -((x / 5) ** 2) / 2, 20_000, stats.norm(), rng=15)
    with pytest.raises(ValueError, match="log weight is nan"):
        importance_sampling(lambda x: np.where(x > 0, 0, np.nan), 100, stats.norm(), rng=15)


def test_the_tail_index_of_pareto_weights():
    # Exponential laws of rates 0.6 and 1 give weights with a Pareto tail of index 0.4.
    sample = importance_sampling(lambda x: -0.6 * x, 10**6, stats.expon(), rng=16)
    assert_allclose(sample.tail_index, 0.4, atol=0.08)


@pytest.mark.parametrize(("centre", "normalised"), [(5, True), (0, False)])
def test_an_estimate_that_a_few_draws_make_up_warns(centre, normalised):
    target = stats.norm(centre)
    options = {"normalised": normalised, "rng": 1}
    sample = es.sampling.importance_sampling(target.logpdf, 10_000, stats.norm(), **options)
    with pytest.warns(es.EstimandWarning, match="a few weighted values dominate"):
        sample.expect(lambda x: np.exp((5 - centre) * x))


def test_an_urn_of_decimal_fractions_runs_out():
    assert np.bincount(es.sampling.Urn([0.3, 0.6], -0.1).sample(9, rng=1)).tolist() == [3, 6]
