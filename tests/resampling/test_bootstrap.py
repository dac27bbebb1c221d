import functools
import pickle
import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

from support import every_holder

D = np.array([1.0, 2, 4, 7, 11])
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


def exactly(statistic, **options):
    return es.bootstrap((D,), statistic, n_resamples=np.inf, **options)


def test_exact_moments_and_distribution():
    mean, median = exactly("mean"), exactly("median")
    assert_allclose(mean.standard_error**2, 2.64)
    assert_allclose(es.ecdf(mean.bootstrap_distribution)(5), 0.54336)
    assert_allclose(exactly("variance").bias, -2.64)
    assert_allclose(median.standard_error**2, 6.49184256)
    shares = (median.bootstrap_distribution == D[:, None]).mean(axis=1)
    assert_allclose(shares, [0.05792, 0.25952, 0.36512, 0.25952, 0.05792])
    assert_allclose(mean.acceleration, 0.0410305, atol=1e-7)
    ties_halved = np.mean(np.sign(5 - mean.bootstrap_distribution) + 1) / 2
    assert_allclose(stats.norm.ppf(ties_halved), 0.0445324, atol=1e-7)
    assert mean.monte_carlo_error == (0, 0)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("normal", (1.815435, 8.184565)),
        ("basic", (1.6, 8)),
        ("percentile", (2, 8.4)),
        ("BCa", (2.4, 8.8)),
    ],
)
@pytest.mark.parametrize("statistic", [np.mean, disguised(np.mean)])
def test_exact_intervals(statistic, method, expected):
    assert_allclose(exactly(statistic, method=method).confidence_interval, expected, atol=1e-6)
    other = exactly(statistic, confidence_level=0.5, alternative="less")
    other = pickle.loads(pickle.dumps(other))
    assert_allclose(
        other.interval(0.95, method=method, alternative="two-sided"), expected, atol=1e-6
    )


@pytest.mark.parametrize("standard_error", [None, "Jackknife", stats.sem])
@pytest.mark.parametrize("statistic", [np.mean, disguised(np.mean)])
@pytest.mark.filterwarnings("ignore:Precision loss")
def test_exact_studentised_interval(statistic, standard_error):
    result = exactly(statistic, method="studentized", standard_error=standard_error)
    assert_allclose(result.confidence_interval, (0.937981, 14.969365), atol=1e-6)
    pivots = np.quantile(result.pivots, [0.025, 0.975], method="inverted_cdf")
    assert_allclose(pivots, (-5.487955, 2.236068), atol=1e-6)
    assert np.isinf(result.pivots).sum() == 5


def test_a_pivot_of_zero_over_zero_is_reported():
    with pytest.warns(es.EstimandWarning, match="1 of 27 pivots are 0/0"):
        es.bootstrap(([1, 2, 3],), np.mean, n_resamples=np.inf, method="studentized")


def test_an_inner_bootstrap(rng):
    x = rng.exponential(size=40)
    options = {"method": "studentized", "n_resamples": 999, "rng": 1}
    formula = es.bootstrap((x,), np.mean, standard_error=stats.sem, **options)
    inner = es.bootstrap((x,), np.mean, standard_error="bootstrap", n_inner=500, **options)
    assert_allclose(inner.confidence_interval, formula.confidence_interval, atol=0.03)
    low, high = es.bootstrap(
        (stats.norm.ppf(np.arange(1, 400) / 400),), np.median, **options
    ).confidence_interval
    assert_allclose(high - low, 2 * 1.96 * np.sqrt(np.pi / 2 / 399), rtol=0.25)


def test_studentising_with_clusters_equals_that_of_their_means(rng):
    x = rng.exponential(size=(12, 3))
    options = {"method": "studentized", "n_resamples": 500, "rng": 1}
    clustered = es.bootstrap((x.ravel(),), np.mean, cluster=np.arange(36) // 3, **options)
    means = es.bootstrap((x.mean(axis=1),), np.mean, **options)
    assert_allclose(clustered.confidence_interval, means.confidence_interval, rtol=1e-12)


@pytest.mark.parametrize("method", ["percentile", "basic", "normal", "bca", "studentized"])
def test_the_monte_carlo_error_is_that_between_seeds(method, rng):
    x = rng.exponential(size=30)
    results = [
        es.bootstrap((x,), np.mean, method=method, n_resamples=1500, rng=seed)
        for seed in range(150)
    ]
    seen = np.std([result.confidence_interval for result in results], axis=0)
    assert_allclose(np.mean([r.monte_carlo_error for r in results], axis=0), seen, rtol=0.2)


def test_covariance_and_summary():
    result = exactly(lambda x, axis: np.stack([x.mean(axis), -2 * x.mean(axis)]))
    assert_allclose(result.covariance, 2.64 * np.array([[1, -2], [-2, 4]]))
    assert_allclose(result.summary()["high"], [8.8, -4.8])


@pytest.mark.parametrize("statistic", [np.mean, disguised(np.mean)])
def test_bca_needs_no_square_array(statistic):
    n = 50_000 if statistic is np.mean else 5000
    x = -np.log((np.arange(n) + 0.5) / n)
    tracemalloc.start()
    result = es.bootstrap((x,), statistic, n_resamples=1999, rng=11)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    # The analytic approximation at n = 50,000, scaled by the root of n.
    ends = (np.array(result.confidence_interval) - 1) * np.sqrt(n / 50_000) + 1
    assert_allclose(ends, [0.991286, 1.008816], atol=0.0016)
    if statistic is np.mean:
        expected = [0.999993068544861, 0.0014888551902086757]
        assert_allclose([result.statistic, result.acceleration], expected, rtol=1e-6)
        assert_allclose(result.standard_error, 0.004471763826432955, rtol=0.06)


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


def test_ties_with_the_estimate_survive_rounding():
    x = np.array([1, 7, 4, 6, 3, 2, 8, 5, 1])
    whole = es.bootstrap((x,), np.mean, rng=9).confidence_interval
    for data in (x / 10, 1000 + x / 10):
        ends = np.array(es.bootstrap((data,), np.mean, rng=9).confidence_interval)
        assert_allclose((ends - data[0]) * 10 + 1, whole, rtol=1e-9)


@pytest.mark.parametrize("statistic", [np.median, disguised(np.median)])
def test_bca_of_a_tied_median(statistic):
    x = np.repeat([1, 2, 3, 4, 5, 6, 7], [3, 5, 6, 5, 5, 4, 3])
    result = es.bootstrap((x,), statistic, rng=10)
    assert (result.statistic, result.acceleration, *result.confidence_interval) == (4, 0, 3, 5)
    law = [4.3e-9, 0.00186945, 0.29306261, 0.90044263, 0.99960717, 1, 1]
    assert_allclose(es.ecdf(result.bootstrap_distribution)(np.arange(1, 8)), law, atol=0.018)


def test_an_earlier_result_is_extended():
    first = es.bootstrap((D,), np.mean, n_resamples=100, rng=12)
    both = es.bootstrap((D,), np.mean, n_resamples=50, bootstrap_result=first, rng=13)
    assert both.bootstrap_distribution.shape == (150,)
    reseeded = es.bootstrap((D,), np.mean, n_resamples=100, bootstrap_result=first, rng=12)
    assert np.mean(reseeded.bootstrap_distribution[100:] == first.bootstrap_distribution) < 0.2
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
    assert result.n_nonfinite == np.isnan(result.bootstrap_distribution).sum() > 0
    expected = np.nanquantile(result.bootstrap_distribution, [0.025, 0.975])
    assert_allclose(result.interval(method="percentile", nan_policy="omit"), expected)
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
        ({"data": (D, D[:3]), "statistic": "pearson"}, "same length"),
        ({"data": (D, D)}, "statistic of one sample"),
        ({"data": ([1, np.nan],), "nan_policy": "raise"}, r"data\[0\]\[1\] is nan"),
        ({"statistic": "mode"}, "statistic must be one of"),
        ({"statistic": lambda x, axis: x.mean()}, "must reduce along `axis`"),
        ({"method": "abc"}, "method must be one of"),
        ({"data": (np.arange(12),), "n_resamples": np.inf}, "enumeration is limited"),
        ({"vectorized": "yes"}, "vectorized must be"),
        ({"n_resamples": 0}, "n_resamples must be at least 1"),
        ({"confidence_level": 95}, "between 0 and 1"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.bootstrap(**{"data": (D,), "statistic": np.mean} | changes)


def test_neither_regression_nor_scipy_stats_is_imported():
    code = (
        "import sys, estimand as es; es.bootstrap(([1, 2, 4],), 'mean');"
        "assert not {'scipy.stats', 'estimand.regression'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
