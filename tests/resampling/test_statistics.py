"""Every compiled statistic against NumPy and SciPy, under every way to resample."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand import resampling as rs
from estimand.resampling import _resample, _resampled_sums

D = np.array([1.0, 2, 4, 7, 11])
E = np.array([3.0, 1, 8, 8, 5])


def pearson(x, y, axis=-1):
    x, y = (a - a.mean(axis, keepdims=True) for a in (x, y))
    with np.errstate(invalid="ignore"):
        return (x * y).sum(axis) / np.sqrt((x * x).sum(axis) * (y * y).sum(axis))


def spearman(x, y, axis=-1):
    return pearson(stats.rankdata(x, axis=axis), stats.rankdata(y, axis=axis), axis)


# The compiled statistic, its twin, and its number of columns.
TWINS = {
    "mean": ("mean", lambda x, axis=-1: x.mean(axis), 1),
    "variance": (rs.Variance(1), lambda x, axis=-1: x.var(axis, ddof=1), 1),
    "std": (np.std, lambda x, axis=-1: x.std(axis), 1),
    "median": (np.median, lambda x, axis=-1: np.median(x, axis), 1),
    "quantile": (rs.Quantile(0.85), lambda x, axis=-1: np.quantile(x, 0.85, axis), 1),
    "minimum": (rs.Quantile(0), lambda x, axis=-1: x.min(axis), 1),
    "trimmed": (
        functools.partial(stats.trim_mean, proportiontocut=0.25),
        lambda x, axis=-1: stats.trim_mean(x, 0.25, axis),
        1,
    ),
    "ratio": ("ratio_of_sums", lambda x, y, axis=-1: x.sum(axis) / y.sum(axis), 2),
    "pearson": ("pearson", pearson, 2),
    "spearman": ("Spearman", spearman, 2),
    "paired difference": (
        "median_difference",
        lambda x, y, axis=-1: np.median(x, axis) - np.median(y, axis),
        2,
    ),
    "paired ratio": ("mean_ratio", lambda x, y, axis=-1: x.mean(axis) / y.mean(axis), 2),
}
every_twin = pytest.mark.parametrize(("compiled", "twin", "width"), TWINS.values(), ids=TWINS)
undefined_replicates = pytest.mark.filterwarnings("ignore:.*replicates are NaN")
jackknifed_quantiles = pytest.mark.filterwarnings("ignore:leaving out one observation")


def assert_law(draws, outcomes):
    """The draws are equally likely picks from the outcomes."""
    draws, outcomes = (np.nan_to_num(a, nan=-99).round(7) for a in (draws, np.asarray(outcomes)))
    values, counts = np.unique(outcomes, return_counts=True)
    assert np.isin(draws, values).all()
    observed = np.bincount(np.searchsorted(values, draws), minlength=len(values))
    assert stats.chisquare(observed, counts * len(draws) / counts.sum()).pvalue > 1e-4


def product(*choices):
    return [list(np.hstack(picks)) for picks in itertools.product(*choices)]


BLOCKS = [[0, 1], [1, 2], [2, 3], [3, 4]]
# Options, and the rows of every equally likely resample.
DESIGNS = {
    "iid": ({}, product(*[range(5)] * 5)),
    "strata": ({"strata": list("babab")}, product(*[[0, 2, 4]] * 3, *[[1, 3]] * 2)),
    "clusters": ({"cluster": [7, 3, 7, 9, 3]}, product(*[[[0, 2], [1, 4], [3]]] * 3)),
    "clusters in strata": (
        {"cluster": [7, 3, 7, 9, 4], "strata": [1, 0, 1, 1, 0]},
        product(*[[[0, 2], [3]]] * 2, *[[1, 4]] * 2),
    ),
    "moving": ({"scheme": rs.MovingBlocks(2)}, product(BLOCKS, BLOCKS, range(4))),
    "circular": (
        {"scheme": rs.MovingBlocks(2, circular=True)},
        product(*[[*BLOCKS, [4, 0]]] * 2, range(5)),
    ),
    "m out of n": ({"scheme": rs.MOutOfN(3)}, product(*[range(5)] * 3)),
    "subsampling": ({"scheme": rs.Subsampling(3)}, list(itertools.combinations(range(5), 3))),
}


@undefined_replicates
@every_twin
@pytest.mark.parametrize(("options", "resamples"), DESIGNS.values(), ids=DESIGNS)
def test_the_law_is_that_of_full_enumeration(compiled, twin, width, options, resamples):
    data = (D, E)[:width]
    by_size = itertools.groupby(sorted(resamples, key=len), key=len)
    groups = [np.array(list(rows)) for _, rows in by_size]
    outcomes = np.concatenate([twin(*(column[rows] for column in data)) for rows in groups])
    options = options | {"paired": True, "method": "basic", "rng": 1}
    result = es.bootstrap(data, compiled, n_resamples=40_000, **options)
    assert_allclose(result.statistic, twin(*data), rtol=1e-13)
    assert_law(result.bootstrap_distribution, outcomes)


@pytest.mark.parametrize(("options", "resamples"), DESIGNS.values(), ids=DESIGNS)
def test_a_function_sees_the_same_law(options, resamples):
    def counts(x, axis):
        return (10**x).sum(axis)

    options = options | {"method": "basic", "n_resamples": 4000, "rng": 2}
    result = es.bootstrap((np.arange(5),), counts, **options)
    assert_law(result.bootstrap_distribution, [counts(np.array(rows), 0) for rows in resamples])


@undefined_replicates
@every_twin
def test_enumeration(compiled, twin, width):
    data, rows = (D, E)[:width], np.array(DESIGNS["iid"][1])
    result = es.bootstrap(data, compiled, paired=True, n_resamples=np.inf, method="basic")
    expected = twin(*(column[rows] for column in data))
    assert_allclose(np.sort(result.bootstrap_distribution), np.sort(expected), atol=1e-12)


@pytest.mark.parametrize("q", [0, 0.3, 0.5, 0.85, 1])
@pytest.mark.parametrize("m", [5, 4])
def test_the_walk_that_large_strata_take_has_the_same_law(q, m, monkeypatch):
    monkeypatch.setattr(rs.ordered, "_SMALL_STRATUM", 0)
    options = {"strata": list("babab"), "method": "basic", "n_resamples": 40_000, "rng": 1}
    result = es.bootstrap(
        ([D, E],), rs.Quantile(q), axis=1, scheme="iid" if m == 5 else rs.MOutOfN(m), **options
    )
    rows = product(*[[0, 2, 4]] * (m - 2), *[[1, 3]] * 2)
    for draws, x in zip(result.bootstrap_distribution, (D, E), strict=True):
        assert_law(draws, np.quantile(x[rows], q, axis=1))


def assert_binomial(counts, n, shares, rng):
    assert (counts.sum(axis=1) == n).all()
    for column, share in zip(counts.T, shares, strict=True):
        law = stats.binom(n, share)
        uniform = law.cdf(column) - rng.random(len(column)) * law.pmf(column)
        assert stats.kstest(uniform, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("n", [6, 100, 511, 513, 4096, 4097, 10_001])
@pytest.mark.parametrize("n_features", [1, 2, 5, "weights"])
def test_counts_are_multinomial_across_cache_blocks(n, n_features, rng):
    groups = np.searchsorted([1, n // 3 + 1, n - 1], np.arange(n), side="right")
    key = rng.integers(2**64, size=4, dtype=np.uint64)
    bounds, sizes = np.array([0, n]), np.array([n])
    if n_features == "weights":
        weights = np.empty((1000, n))
        _resample.drawn_weights(_resample.Law.REPLACEMENT, 1, bounds, sizes, key, 0, weights)
        counts = weights @ np.eye(4)[groups]
    else:
        # Each group's count is one digit of the sum, in base 2^13.
        features, sums = (
            np.tile(8192.0**groups, (1, n_features, 1)),
            np.zeros((8, 1, n_features, 500)),
        )
        for index, out in enumerate(sums):
            _resampled_sums.resampled_sums(features, bounds, sizes, key, index, out)
        assert (sums == sums[:, :, :1]).all()
        counts = sums[:, 0, 0].reshape(-1, 1).astype(np.int64) >> 13 * np.arange(4) & 8191
    assert_binomial(counts, n, np.bincount(groups) / n, rng)


@pytest.mark.parametrize("n", [101, 300])
def test_every_value_is_equally_likely(n):
    frequencies = es.bootstrap((np.eye(n),), np.mean, n_resamples=2000, method="basic", rng=2)
    assert stats.chisquare(frequencies.bootstrap_distribution.sum(axis=1) * n).pvalue > 1e-3


@jackknifed_quantiles
@every_twin
@pytest.mark.parametrize("clustered", [False, True])
def test_leave_one_out_values(compiled, twin, width, clustered, rng):
    data = list(rng.integers(1, 12, size=(width, 2, 37)) * 0.3)
    data[0][0, 5] = 1e9  # which must not spoil the value without it
    labels = rng.integers(9, size=37) if clustered else np.arange(37)
    result = es.jackknife(
        data, compiled, paired=True, axis=1, cluster=labels if clustered else None
    )
    expected = [twin(*(a[:, labels != label] for a in data)) for label in np.unique(labels)]
    assert_allclose(result.values, np.transpose(expected), rtol=1e-11, atol=1e-14)


@every_twin
@pytest.mark.parametrize("design", ["iid", "strata", "clusters", "both"])
def test_acceleration(compiled, twin, width, design, rng):
    data = list(rng.exponential(size=(width, 60)))
    units = rng.permutation(60) // 3 if design in ("clusters", "both") else np.arange(60)
    strata = units % 3 // 2 if design in ("strata", "both") else 0 * units
    squares = cubes = 0
    for stratum in np.unique(strata):
        own = np.unique(units[strata == stratum])
        values = np.array([twin(*(a[units != unit] for a in data)) for unit in own])
        u = (len(own) - 1) / len(own) * (values.mean() - values)
        squares, cubes = squares + (u**2).sum(), cubes + (u**3).sum()
    options = {"paired": True, "n_resamples": 99, "rng": 3}
    options |= {"cluster": units} if design in ("clusters", "both") else {}
    options |= {"strata": strata} if design in ("strata", "both") else {}
    for statistic in (compiled, twin):
        result = es.bootstrap(data, statistic, **options)
        assert_allclose(result.acceleration, cubes / (6 * squares**1.5), atol=1e-10)


@pytest.mark.parametrize(
    ("contrast", "combine"), [(rs.Difference, np.subtract), (rs.Ratio, np.divide)]
)
@pytest.mark.parametrize("name", ["mean", "std", "quantile", "trimmed", "ratio", "spearman"])
def test_contrasts_of_independent_samples(contrast, combine, name, rng):
    compiled, twin, width = TWINS[name]
    data = [
        *(rng.gamma(9, size=(width, 40)).cumsum(0)),
        *(rng.gamma(7, size=(width, 55)).cumsum(0)),
    ]
    result = es.bootstrap(data, contrast(compiled), n_resamples=2000, rng=4)

    def by_rows(first, second, axis):
        return combine(
            twin(*(a[first] for a in data[:width])), twin(*(a[second] for a in data[width:]))
        )

    rows = (np.arange(40), np.arange(55))
    peer = stats.bootstrap(rows, by_rows, n_resamples=0, bootstrap_result=result)
    assert_allclose(result.confidence_interval, peer.confidence_interval, rtol=1e-9)
    own = stats.bootstrap(rows, by_rows, n_resamples=2000, method="basic", rng=4)
    laws = (each.bootstrap_distribution.round(9) for each in (result, own))
    assert stats.ks_2samp(*laws, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize(
    ("statistic", "power", "width"),
    [
        ("mean", 1, 1),
        ("variance", 2, 1),
        ("std", 1, 1),
        ("median", 1, 1),
        ("trimmed_mean", 1, 1),
        ("pearson", 0, 2),
        ("mean_difference", 1, 2),
        ("welch_t", 0, 2),
    ],
)
@pytest.mark.parametrize("cluster", [None, np.arange(500) // 7])
def test_units_and_offsets_do_not_matter(statistic, power, width, cluster, rng):
    x = np.round(rng.exponential(size=(width, 500)) * 1024) / 1024

    def relative_interval(data):
        result = es.bootstrap(data, statistic, paired=True, cluster=cluster, n_resamples=999, rng=8)
        return np.array(result.confidence_interval) - result.statistic

    assert_allclose(relative_interval(x + 1e9), relative_interval(x), atol=2e-5)
    for unit in (1e-100, 1e100) if power == 2 else (1e-200, 1e200):
        assert_allclose(relative_interval(x * unit), relative_interval(x) * unit**power, rtol=1e-9)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_bca_of_a_long_sample_needs_little_memory(statistic, rng):
    x = rng.exponential(size=2_000_000)
    tracemalloc.start()
    es.bootstrap((x,), statistic, n_resamples=48, rng=5, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes
