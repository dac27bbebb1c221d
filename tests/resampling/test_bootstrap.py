import functools
import itertools
import tracemalloc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand.resampling import _resample

from support import every_holder

D = np.array([1.0, 2, 4, 7, 11])
ALL_RESAMPLES = D[list(itertools.product(range(5), repeat=5))]
COMPILED = {
    "mean": np.mean,
    "variance": np.var,
    "std": functools.partial(np.std, ddof=1),
    "median": np.median,
    "quantile": functools.partial(np.quantile, q=0.3),
    "percentile": functools.partial(np.percentile, q=90, method="inverted_cdf"),
    "maximum": functools.partial(np.quantile, q=1),
}
every_compiled = pytest.mark.parametrize("statistic", COMPILED.values(), ids=COMPILED)


def disguised(function):
    return lambda x, axis: function(x, axis=axis)


@every_compiled
@pytest.mark.parametrize("route", [lambda function: function, disguised])
def test_the_law_is_that_of_full_enumeration(statistic, route):
    values, counts = np.unique(statistic(ALL_RESAMPLES, axis=1).round(9), return_counts=True)
    result = es.bootstrap((D,), route(statistic), n_resamples=200_000, method="percentile", rng=1)
    observed = (result.bootstrap_distribution.round(9) == values[:, None]).sum(axis=1)
    assert stats.chisquare(observed, counts * 64).pvalue > 1e-4


@pytest.mark.parametrize("n", [3, 4096, 4097, 10_001])
def test_counts_are_multinomial_across_cache_blocks(n, rng):
    groups = np.minimum(np.searchsorted([1, n // 3 + 1, n - 1], np.arange(n), side="right"), 3)
    shares = np.bincount(groups, minlength=4) / n
    # Each group's count is one digit of the sum, in base 2^13.
    sums = np.zeros((20, 1, 1, 500))
    key = rng.integers(2**64, size=4, dtype=np.uint64)
    for index, out in enumerate(sums):
        _resample.resampled_sums(8192.0 ** groups[None, None], key, index, out)
    counts = sums.reshape(-1, 1).astype(np.int64) >> 13 * np.arange(4) & 8191
    assert (counts.sum(axis=1) == n).all()
    for column, share in zip(counts.T, shares, strict=True):
        if share:
            law = stats.binom(n, share)
            uniform = law.cdf(column) - rng.random(len(column)) * law.pmf(column)
            assert stats.kstest(uniform, "uniform").pvalue > 1e-4


def test_every_value_is_equally_likely():
    frequencies = es.bootstrap((np.eye(300),), np.mean, n_resamples=2000, method="basic", rng=2)
    assert stats.chisquare(frequencies.bootstrap_distribution.sum(axis=1) * 300).pvalue > 1e-3


@pytest.mark.parametrize(
    ("method", "expected"), [("percentile", (2, 8.4)), ("basic", (1.6, 8)), ("BCa", (2.4, 8.8))]
)
def test_exact_intervals(method, expected):
    result = es.bootstrap((D,), "Mean", n_resamples=10**6, method=method, rng=3)
    assert_allclose(result.confidence_interval, expected, rtol=1e-12)
    assert_allclose(result.standard_error**2, 2.64, rtol=0.005)


def scipy_interval(data, statistic, result, **options):
    """SciPy's interval from our replicates."""
    return stats.bootstrap(data, statistic, n_resamples=0, bootstrap_result=result, **options)


@every_compiled
@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_intervals_match_scipy(statistic, method, alternative, rng):
    data = (rng.exponential(size=(2, 40, 3)),)
    options = {"method": method, "alternative": alternative, "axis": 1, "confidence_level": 0.9}
    result = es.bootstrap(data, statistic, n_resamples=999, rng=4, **options)
    peer = scipy_interval(data, disguised(statistic), result, **options)
    assert_allclose(result.confidence_interval, peer.confidence_interval, rtol=1e-10)
    assert_allclose(result.standard_error, peer.standard_error, rtol=1e-10)


@pytest.mark.parametrize(
    ("statistic", "sizes", "paired"),
    [
        (lambda x, y: np.corrcoef(x, y)[0, 1], (30, 30), True),
        (lambda x, y, axis: x.mean(axis) / y.mean(axis), (20, 35), False),
        (lambda x, axis: np.stack([x.mean(axis), x.std(axis)]), (25,), False),
    ],
)
def test_python_statistics_match_scipy(statistic, sizes, paired, rng):
    data = [rng.exponential(size=size) for size in sizes]
    result = es.bootstrap(data, statistic, paired=paired, n_resamples=4000, rng=5)
    peer = scipy_interval(data, statistic, result, paired=paired)
    assert_allclose(result.confidence_interval, peer.confidence_interval, rtol=1e-10)
    own = stats.bootstrap(data, statistic, paired=paired, n_resamples=4000, rng=5)
    assert_allclose(result.standard_error, own.standard_error, rtol=0.06)


def test_batches_vectorisation_and_compilation_change_nothing(rng):
    @numba.cfunc("float64(CPointer(float64), intp, voidptr)")
    def compiled(x, n, _):
        return x[0] - x[n - 1] / 2

    def plain(x):
        return x[..., 0] - x[..., -1] / 2

    x = rng.normal(size=50)
    expected = es.bootstrap((x,), plain, n_resamples=500, rng=6).bootstrap_distribution
    for statistic, batch in [(plain, 7), (lambda x, axis: plain(x), 1), (compiled, None)]:
        result = es.bootstrap((x,), statistic, n_resamples=500, batch=batch, rng=6)
        assert_array_equal(result.bootstrap_distribution, expected)


@pytest.mark.parametrize("statistic", [np.mean, np.var, np.median, stats.skew])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_each_problem_gives_what_it_gives_alone(statistic, nan_policy, rng):
    x = rng.normal(size=(30, 3))
    x[4, 1] = np.nan
    together = es.bootstrap((x,), statistic, n_resamples=300, nan_policy=nan_policy, rng=7)
    for j, column in enumerate(x.T):
        ends = np.array(together.confidence_interval)[:, j]
        if j == 1 and nan_policy == "propagate":
            assert np.isnan(ends).all()
        else:
            alone = es.bootstrap((column[~np.isnan(column)],), statistic, n_resamples=300, rng=7)
            assert_allclose(ends, alone.confidence_interval, rtol=1e-12)


@pytest.mark.parametrize(("statistic", "power"), [("mean", 1), ("variance", 2), ("median", 1)])
def test_units_and_offsets_do_not_matter(statistic, power, rng):
    x = np.round(rng.exponential(size=500) * 1024) / 1024

    def relative_interval(data):
        result = es.bootstrap((data,), statistic, rng=8)
        return np.array(result.confidence_interval) - result.statistic

    assert_allclose(relative_interval(x + 1e9), relative_interval(x), atol=2e-5)
    assert_allclose(relative_interval(x * 1e-100), relative_interval(x) * 1e-100**power, rtol=1e-9)


def test_ties_with_the_estimate_survive_rounding():
    x = np.array([1, 7, 4, 6, 3, 2, 8, 5, 1])
    whole = es.bootstrap((x,), np.mean, rng=9).confidence_interval
    for data in (x / 10, 1000 + x / 10):
        ends = np.array(es.bootstrap((data,), np.mean, rng=9).confidence_interval)
        assert_allclose((ends - data[0]) * 10 + 1, whole, rtol=1e-9)


@pytest.mark.parametrize("statistic", [np.median, disguised(np.median)])
def test_bca_of_a_tied_median(statistic):
    x = np.repeat([1, 2, 3, 4, 5, 6, 7], [3, 5, 6, 5, 5, 4, 3])
    assert es.bootstrap((x,), statistic, rng=10).confidence_interval == (3, 5)


@pytest.mark.parametrize(("statistic", "n"), [(np.mean, 50_000), (disguised(np.mean), 5000)])
def test_memory_is_bounded(statistic, n):
    x = -np.log((np.arange(n) + 0.5) / n)
    tracemalloc.start()
    result = es.bootstrap((x,), statistic, n_resamples=1999, rng=11)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    # The analytic approximation at n = 50,000, scaled by the root of n.
    ends = (np.array(result.confidence_interval) - 1) * np.sqrt(n / 50_000) + 1
    assert_allclose(ends, [0.991286, 1.008816], atol=0.0016)


def test_an_earlier_result_is_extended():
    first = es.bootstrap((D,), np.mean, n_resamples=100, rng=12)
    both = es.bootstrap((D,), np.mean, n_resamples=50, bootstrap_result=first, rng=13)
    assert both.bootstrap_distribution.shape == (150,)
    assert_array_equal(both.bootstrap_distribution[:100], first.bootstrap_distribution)
    for statistic in (np.mean, np.median, disguised(np.mean)):
        again = es.bootstrap((D,), statistic, n_resamples=0, bootstrap_result=first)
        assert again.standard_error == first.standard_error


@pytest.mark.parametrize("statistic", [np.mean, np.std, np.median, disguised(np.mean)])
def test_constant_data(statistic):
    with pytest.warns(es.EstimandWarning, match="same value"):
        result = es.bootstrap((np.full(7, 0.1),), statistic)
    assert result.confidence_interval == (result.statistic,) * 2
    assert result.standard_error == 0


def test_degenerate_replicates_are_reported():
    with pytest.warns(es.EstimandWarning, match=r"\d+ of 9999 bootstrap replicates are NaN"):
        result = es.bootstrap((D,), lambda x: np.nan if x.min() > 2 else x.mean(), rng=14)
    assert np.isnan(result.confidence_interval).all()
    with pytest.warns(es.EstimandWarning, match="BCa interval is undefined"):
        es.bootstrap((np.arange(50),), lambda x: len(set(x)), n_resamples=99, rng=14)


@every_holder
@pytest.mark.parametrize("statistic", [np.mean, np.median, lambda x, axis: (x**3).mean(axis)])
def test_any_container(hold, statistic):
    held = hold(D.copy())
    result, expected = (es.bootstrap((x,), statistic, n_resamples=99, rng=15) for x in (held, D))
    assert_allclose(result.confidence_interval, expected.confidence_interval, rtol=1e-14)
    assert_array_equal(np.asarray(held, dtype=float), D)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": D}, r"write a single one as \(x,\)"),
        ({"data": ([1],)}, "at least 2 observations"),
        ({"data": (D, D[:3]), "paired": True}, "same length"),
        ({"data": (D, D)}, "statistic of one sample"),
        ({"data": ([1, np.nan],), "nan_policy": "raise"}, r"data\[0\]\[1\] is nan"),
        ({"statistic": "mode"}, "statistic must be one of"),
        ({"statistic": lambda x, axis: x.mean()}, "must reduce along `axis`"),
        ({"method": "normal"}, "method must be one of"),
        ({"n_resamples": 0}, "n_resamples must be at least 1"),
        ({"confidence_level": 95}, "between 0 and 1"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.bootstrap(**{"data": (D,), "statistic": np.mean} | changes)
