import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand import resampling as rs

D = np.array([1.0, 2, 4, 7, 11])


def plain_mean(x, axis):
    return x.mean(axis)


@pytest.mark.parametrize("statistic", [np.mean, plain_mean])
def test_stationary_blocks_follow_their_markov_chain(statistic):
    paths = np.array(list(itertools.product(range(4), repeat=4)))
    steps = np.where(np.diff(paths) % 4 == 1, 0.6 + 0.4 / 4, 0.4 / 4)
    x = 5.0 ** np.arange(4)
    values, which = np.unique(x[paths].mean(axis=1), return_inverse=True)
    result = es.bootstrap(
        (x,), statistic, scheme=rs.StationaryBlocks(2.5), n_resamples=50_000, rng=1
    )
    observed = (result.bootstrap_distribution == values[:, None]).sum(axis=1)
    assert stats.chisquare(observed, np.bincount(which, steps.prod(axis=1)) * 12_500).pvalue > 1e-4


@pytest.mark.parametrize("scheme", [rs.MovingBlocks(50), rs.StationaryBlocks(50)])
@pytest.mark.parametrize("method", ["percentile", "bca", "studentized"])
def test_blocks_recover_the_long_run_variance(scheme, method, rng):
    x = np.convolve(rng.normal(size=10_003), np.ones(4), "valid")
    low, high = es.bootstrap(
        (x,), np.mean, scheme=scheme, method=method, n_resamples=500, rng=2
    ).confidence_interval
    assert_allclose(high - low, 2 * 1.96 * 4 / 100, rtol=0.2)


def weighted_median(x, weights, axis):
    return np.quantile(x, 0.5, axis, weights=weights, method="inverted_cdf")


@pytest.mark.parametrize("statistic", ["mean", np.average, lambda x, weights: x @ weights])
def test_bayesian_weights_are_dirichlet(statistic):
    result = es.bootstrap(([0, 0, 0, 1, 1],), statistic, scheme="Bayesian", rng=3)
    assert stats.kstest(result.bootstrap_distribution, stats.beta(2, 3).cdf).pvalue > 1e-4


@pytest.mark.parametrize("options", [{}, {"cluster": [4, 2, 0, 1, 3]}])
def test_a_bayesian_median_is_binomial(options):
    result = es.bootstrap((D,), np.median, scheme="bayesian", n_resamples=16_000, rng=4, **options)
    observed = (result.bootstrap_distribution == D[:, None]).sum(axis=1)
    assert stats.chisquare(observed, [1000, 4000, 6000, 4000, 1000]).pvalue > 1e-4


def weighted_trimmed_mean(x, weights):
    order = np.argsort(x)
    return x[order] @ np.diff(np.clip(np.cumsum(weights[order]), 0.1, 0.9), prepend=0.1) / 0.8


@pytest.mark.parametrize(
    ("compiled", "twin"),
    [
        ("median", weighted_median),
        ("trimmed_mean", weighted_trimmed_mean),
        ("variance", lambda x, weights: np.cov(x, aweights=weights, ddof=0)),
    ],
)
def test_bayesian_statistics_match_their_weighted_forms(compiled, twin, rng):
    x, cluster = rng.normal(size=30), rng.integers(8, size=30)
    options = {"scheme": "bayesian", "cluster": cluster, "n_resamples": 200, "rng": 5}
    ours, theirs = (
        es.bootstrap((x,), s, **options).bootstrap_distribution for s in (compiled, twin)
    )
    assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(5, 13.2**0.5),
        stats.Normal(mu=5, sigma=13.2**0.5),
        lambda rng, size: rng.normal(5, 13.2**0.5, size),
    ],
)
def test_parametric_normal_model(law):
    options = {"scheme": rs.Parametric(law), "n_resamples": 100_000, "rng": 6}
    assert_allclose(es.bootstrap((D,), np.mean, **options).standard_error ** 2, 2.64, atol=0.05)
    assert_allclose(es.bootstrap((D,), np.var, **options).bias, -2.64, atol=0.1)


def test_parametric_truth_pivots_and_several_problems():
    law = stats.norm([5, 10], [1, 2])
    data = (np.stack([D, 2 * D], axis=1),)
    result = es.bootstrap(
        data, np.mean, scheme=rs.Parametric(law), method="studentized", n_resamples=50_000, rng=7
    )
    expected = stats.t.interval(0.95, 4, [5, 10], stats.sem(data[0]))
    assert_allclose(result.confidence_interval, expected, atol=0.4)
    # Under a normal law the median estimates the mean, and not the sample median.
    result = es.bootstrap(data, np.median, scheme=rs.Parametric(law, truth=[5, 10]), rng=7)
    assert_allclose(result.bias, 0, atol=0.05)


def test_the_ordinary_bootstrap_fails_for_a_maximum():
    result = es.bootstrap((D,), np.max, n_resamples=np.inf, method="basic")
    assert_allclose(np.mean(result.bootstrap_distribution == 11), 0.67232)


@pytest.mark.parametrize("scheme", [rs.MOutOfN(45, rate=1), rs.Subsampling(45, rate=lambda n: n)])
@pytest.mark.parametrize("statistic", [np.max, rs.Quantile(1)])
def test_small_resamples_work_for_a_maximum(scheme, statistic, rng):
    x = rng.random(2000)
    result = es.bootstrap((x,), statistic, scheme=scheme, n_resamples=2000, rng=8)
    scaled = 45 * (result.bootstrap_distribution - x.max())
    assert stats.kstest(-scaled, "expon").statistic < 0.25
    expected = x.max() - np.quantile(scaled, [0.975, 0.025]) / 2000
    assert_allclose(result.confidence_interval, expected, rtol=1e-12)


@pytest.mark.parametrize("m", [1, 30, 333, 500, 990])
def test_subsets_of_a_long_sample_are_hypergeometric(m, rng):
    x = np.isin(np.arange(1000), [*range(300), 999]) * 1.0
    result = es.bootstrap((x,), np.mean, scheme=rs.Subsampling(m), n_resamples=4000, rng=9)
    counts, law = np.rint(result.bootstrap_distribution * m), stats.hypergeom(1000, 301, m)
    below = np.append(0, law.pmf(np.arange(m + 1)).cumsum())
    uniform = rng.uniform(below[counts.astype(int)], below[counts.astype(int) + 1])
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4


def test_small_resamples_are_rescaled_for_two_samples(rng):
    x, y = rng.normal(size=3000), rng.normal(0, 2, size=1000)
    result = es.bootstrap((x, y), "mean_difference", scheme=rs.MOutOfN(100), rng=10)
    assert_allclose(result.standard_error**2, x.var() / 3000 + y.var() / 1000, rtol=0.06)


@pytest.mark.parametrize(
    ("scheme", "method"),
    [
        ("iid", "bca"),
        ("bayesian", "percentile"),
        (rs.MovingBlocks(2), "percentile"),
        (rs.StationaryBlocks(2), "percentile"),
        (rs.Parametric(stats.norm()), "percentile"),
        (rs.MOutOfN(9), "basic"),
        (rs.Subsampling(9), "basic"),
    ],
)
@pytest.mark.parametrize("statistic", ["mean", "trimmed_mean", np.average])
def test_default_methods_and_the_same_bits_for_any_work(scheme, method, statistic, rng):
    x = rng.normal(size=600)
    first, second = (
        es.bootstrap((x,), statistic, scheme=scheme, n_resamples=999, rng=11, **options)
        for options in ({"workers": 1}, {"workers": 3, "batch": 50})
    )
    assert first.method == method
    assert_array_equal(first.bootstrap_distribution, second.bootstrap_distribution)


CODES = np.array([2, 0, 1, 1, 3, 0, 2, 3, 3, 1])


@pytest.mark.parametrize(
    "labels",
    [
        CODES * 10**15 - 7,
        (CODES * 80 - 120).astype(np.int8),
        CODES.astype(np.uint64) + np.uint64(2**63),
        CODES / 3,
        CODES[:, None],
        CODES.astype("datetime64[D]"),
        [f"user {code}" for code in CODES],
        pd.Series(CODES.astype(str), dtype="category"),
        pl.Series(CODES.astype(str)),
    ],
)
def test_any_labels(labels, rng):
    x = rng.normal(size=10)
    ours, expected = (es.bootstrap((x,), np.mean, cluster=c, rng=12) for c in (labels, CODES))
    assert ours.confidence_interval == expected.confidence_interval


def test_missing_rows_leave_with_their_labels(rng):
    x = rng.normal(size=10)
    expected = es.bootstrap((x,), np.median, cluster=CODES, rng=13)
    labels = ["9", None, *map(str, CODES)]
    result = es.bootstrap(([np.nan, 5, *x],), np.median, cluster=labels, nan_policy="omit", rng=13)
    assert result.confidence_interval == expected.confidence_interval


def test_each_sample_has_its_own_clusters(rng):
    x, y = rng.normal(size=(20, 4)), rng.normal(size=(30, 2))
    clusters = (np.arange(80) // 4, np.arange(60) // 2)
    result = es.bootstrap((x.ravel(), y.ravel()), "mean_difference", cluster=clusters, rng=14)
    assert_allclose(
        result.standard_error**2, x.mean(1).var() / 20 + y.mean(1).var() / 30, rtol=0.06
    )


def test_a_stratum_of_one_is_reported():
    with pytest.warns(es.EstimandWarning, match="1 of 2 strata have a single unit"):
        es.bootstrap((D,), np.mean, strata=[0, 0, 0, 0, 1], rng=15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": rs.MOutOfN(3), "method": "BCa"}, "does not suit the MOutOfN"),
        ({"scheme": rs.Subsampling(3), "method": "BCa"}, "does not suit the Subsampling"),
        ({"scheme": rs.Subsampling(5)}, "must be below the number of units"),
        ({"scheme": rs.MovingBlocks(5)}, "below the series' length"),
        ({"scheme": "wild"}, "need a fit"),
        ({"scheme": "blocks"}, "scheme must be one of"),
        ({"scheme": rs.Parametric(lambda rng, size: D)}, "of the shapes"),
        ({"cluster": [1, 2]}, "2 labels, but its sample has 5"),
        ({"cluster": [1] * 5}, "at least 2 different labels"),
        ({"cluster": ["a", "b", np.nan, "a", "b"]}, r"cluster\[2\] is missing"),
        ({"cluster": [0, 0, 1, 1, 2], "strata": [0, 1, 1, 1, 0]}, "several strata"),
    ],
)
def test_bad_designs(options, message):
    with pytest.raises(ValueError, match=message):
        es.bootstrap((D,), np.mean, **options)


def test_bayesian_weights_need_a_weighted_function():
    with pytest.raises(TypeError, match="parameter named `weights`"):
        es.bootstrap((D,), plain_mean, scheme="bayesian")


@pytest.mark.parametrize("q", [0, 1])
def test_bayesian_extremes_do_not_move(q):
    with pytest.warns(es.EstimandWarning, match="same value"):
        result = es.bootstrap((D,), rs.Quantile(q), scheme="bayesian", cluster=[0, 0, 1, 1, 2])
    assert result.confidence_interval == (np.quantile(D, q),) * 2
