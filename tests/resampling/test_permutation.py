import itertools

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

from support import every_holder

X, Y = np.array([1.8, 3.1, 4.2, 5.5]), np.array([0.3, 1.1, 2.0, 2.7, 3.6])


def mean_difference(x, y, axis):
    return x.mean(axis) - y.mean(axis)


def ramp(*samples, axis):
    """It depends on the order of every value."""
    return np.sin(np.concatenate(samples, axis).cumsum(axis)).sum(axis)


def spread_of_means(*samples, axis):
    return sum((j + 1) * sample.mean(axis) ** 2 for j, sample in enumerate(samples))


@pytest.mark.parametrize("statistic", ["mean_difference", mean_difference])
def test_pitman(statistic):
    result = es.permutation_test((X, Y), statistic, alternative="greater")
    assert_allclose(result.pvalue, 8 / 126)
    assert (result.exact, result.monte_carlo_error) == (True, 0)


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_the_randomised_test_has_exactly_its_size(alternative):
    pooled = np.r_[X, Y]
    orders = [[*c, *sorted(set(range(9)) - set(c))] for c in itertools.combinations(range(9), 4)]
    data = np.split(pooled[orders], [4], axis=1)
    result = es.permutation_test(data, "mean_difference", alternative=alternative, axis=1)
    assert_allclose(result.rejection_probability(0.05).mean(), 0.05)


def test_critical_value_of_the_rank_sum():
    ranks = np.split(stats.rankdata(np.r_[X, Y]), [4])
    result = es.permutation_test(ranks, lambda x, y: x.sum(), alternative="greater")
    assert result.critical_value(0.05) == 27
    at_it = es.permutation_test(
        ([9, 8, 7, 3], [1, 2, 4, 5, 6]), lambda x, y: x.sum(), alternative="greater"
    )
    assert_allclose(at_it.rejection_probability(0.05), 23 / 30)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([0.1, 0.7, 0.4, 0.6], [0.3, 0.2, 0.8, 0.5], 39 / 70),
        (
            [1000.1, 1000.7, 1000.9, 1000.6, 1000.8],
            [1000.3, 1000.2, 1000.6, 1000.5, 1000.4],
            30 / 252,
        ),
    ],
)
@pytest.mark.parametrize(
    "statistic", ["mean_difference", "welch_t", mean_difference, lambda x, y: sum(x) / sum(y)]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ties_survive_rounding(x, y, expected, statistic, dtype):
    data = (np.array(x, dtype), np.array(y, dtype))
    result = es.permutation_test(data, statistic, alternative="greater")
    assert_allclose(result.pvalue, expected, atol=1e-12)


@pytest.mark.parametrize("statistic", ["mean_difference", mean_difference])
@pytest.mark.parametrize("kind", ["independent", "samples"])
@pytest.mark.parametrize("n", [9, 300])
def test_decimals_count_as_whole_numbers_do(statistic, kind, n, rng):
    x, y = rng.integers(4, size=(2, n)) + (kind == "samples") * rng.integers(10**5, size=n)
    options = {"permutation_type": kind, "alternative": "less", "n_resamples": 999, "rng": 1}
    whole = es.permutation_test((x, y), statistic, **options)
    sums = np.rint(whole.null_distribution * n)
    expected = (np.sum(sums <= x.sum() - y.sum()) + ~whole.exact) / (len(sums) + ~whole.exact)
    for offset in (0, 1e3, 1e7):
        result = es.permutation_test((offset + x / 10, offset + y / 10), statistic, **options)
        assert result.pvalue == whole.pvalue == expected


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ties_between_medians_survive_rounding(dtype, rng):
    for x, y in rng.integers(200, size=(5, 2, 3001)):
        whole, tenths = (
            es.permutation_test(data, "median_difference", n_resamples=300, rng=1).pvalue
            for data in ((x, y), [(a / 10 + 50).astype(dtype) for a in (x, y)])
        )
        assert tenths == whole


CALLS = [
    ("independent", [(2, 4, 1), (1, 5, 3)], spread_of_means),
    ("independent", [(1, 2, 2), (1, 3, 2), (1, 2, 2)], spread_of_means),
    ("samples", [(2, 6, 1)], ramp),
    ("samples", [(2, 5, 2), (2, 5, 1)], ramp),
    ("samples", [(1, 3, 1)] * 3, ramp),
    ("pairings", [(2, 5, 1)], ramp),
    ("pairings", [(1, 4, 2)] * 2, ramp),
]


@pytest.mark.parametrize(("kind", "shapes", "statistic"), CALLS)
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_exact_tests_match_scipy(kind, shapes, statistic, alternative, rng):
    data = [rng.normal(size=shape) for shape in shapes]
    options = {
        "permutation_type": kind,
        "alternative": alternative,
        "axis": 1,
        "n_resamples": np.inf,
    }
    peer = stats.permutation_test(data, statistic, **options)
    forms = [statistic] + [lambda *s: statistic(*s, axis=0)] * (alternative == "less")
    for form in forms:
        ours = es.permutation_test(data, form, batch=50, **options)
        assert_allclose(ours.statistic, peer.statistic, strict=True)
        assert_allclose(ours.pvalue, peer.pvalue, strict=True)
        laws = (np.sort(each.null_distribution, axis=0) for each in (ours, peer))
        assert_allclose(*laws, atol=1e-12, strict=True)


def pearson(x, y, axis):
    return stats.pearsonr(x, y, axis=axis).statistic


def welch(x, y, axis):
    return stats.ttest_ind(x, y, axis=axis, equal_var=False).statistic


@pytest.mark.parametrize(
    ("kind", "sizes", "statistic", "twin"),
    [
        ("independent", (4, 17), "mean_difference", mean_difference),
        ("independent", (11, 5), "welch_t", welch),
        ("independent", (7, 8), "std_ratio", lambda x, y, axis: x.std(axis) / y.std(axis)),
        (
            "independent",
            (8, 7),
            "median_difference",
            lambda x, y, axis: np.median(x, axis) - np.median(y, axis),
        ),
        ("independent", (3, 3, 4), spread_of_means, spread_of_means),
        ("samples", (12, 12), "welch_t", welch),
        (
            "samples",
            (12, 12),
            "trimmed_mean_difference",
            lambda x, y, axis: stats.trim_mean(x, 0.1, axis) - stats.trim_mean(y, 0.1, axis),
        ),
        ("samples", (12,), np.mean, np.mean),
        ("samples", (12,), np.median, np.median),
        ("samples", (5, 5, 5), ramp, ramp),
        ("pairings", (5, 5), ramp, ramp),
    ],
)
def test_random_arrangements_follow_the_exact_law(kind, sizes, statistic, twin, rng):
    data = [rng.exponential(size=size) for size in sizes]
    peer = stats.permutation_test(data, twin, permutation_type=kind, n_resamples=np.inf)
    values, counts = np.unique(peer.null_distribution.round(8), return_counts=True)
    options = {"permutation_type": kind, "n_resamples": 4000}
    results = [es.permutation_test(data, statistic, rng=seed, **options) for seed in range(10)]
    draws = np.concatenate([result.null_distribution for result in results])
    which = np.searchsorted(values, draws - 2e-8)
    assert_allclose(values[which], draws, atol=3e-8)
    before = np.cumsum(counts) - counts
    uniform = (before[which] + counts[which] * rng.random(len(which))) / counts.sum()
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert_allclose(results[0].statistic, peer.statistic, rtol=1e-12)
    assert abs(results[0].pvalue - peer.pvalue) < 4 * results[0].monte_carlo_error + 1e-3


def test_correlations_reorder_the_pairs(rng):
    x, y = rng.integers(5, size=(2, 7))
    for name, scores in [("pearson", (x, y)), ("spearman", stats.rankdata([x, y], axis=1))]:
        peer = stats.permutation_test(
            scores[:1],
            lambda x, axis, y=scores[1]: pearson(x, y, axis),
            permutation_type="pairings",
        )
        ours = es.permutation_test((x + 1e9, y), name)
        assert_allclose([ours.statistic, ours.pvalue], [peer.statistic, peer.pvalue])


@pytest.mark.parametrize("size", [3, 700, 2500, 4990])
def test_long_splits_are_hypergeometric(size, rng):
    pooled = np.arange(5000) % 64 < 9
    result = es.permutation_test(np.split(pooled, [size]), "mean_difference", rng=2)
    counts = np.rint((result.null_distribution * (5000 - size) + pooled.sum()) * size / 5000)
    below = np.append(
        0, stats.hypergeom.pmf(np.arange(size + 1), 5000, pooled.sum(), size).cumsum()
    )
    uniform = rng.uniform(below[counts.astype(int)], below[counts.astype(int) + 1])
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("statistic", ["welch_t", "median_difference", mean_difference])
def test_problems_workers_and_missing_values(statistic, rng):
    x, y = rng.normal(size=(2, 400, 3))
    x[3, 1] = np.nan
    options = {"n_resamples": 3000, "rng": 3}
    together = es.permutation_test((x, y), statistic, workers=3, batch=99, **options)
    omitted = es.permutation_test((x, y), statistic, nan_policy="omit", **options)
    alone = [
        es.permutation_test((a[a == a], b), statistic, workers=1, **options).pvalue
        for a, b in zip(x.T, y.T, strict=True)
    ]
    assert_array_equal(omitted.pvalue, alone)
    assert_array_equal(together.pvalue, [alone[0], np.nan, alone[2]])


def test_exact_problems_of_different_sizes():
    x = np.ma.masked_invalid([[*X, np.nan], [*X, 9]])
    result = es.permutation_test((x, Y), "mean_difference", axis=-1, alternative="greater")
    alone = es.permutation_test((x[1], Y), "mean_difference", alternative="greater")
    assert_allclose(result.pvalue, [8 / 126, alone.pvalue])
    assert result.critical_value()[1] == alone.critical_value()


def test_a_compiled_callback_gets_the_samples_joined():
    @numba.cfunc("float64(CPointer(float64), intp, voidptr)")
    def first_sum(x, n, _):
        return x[0] + x[1] + x[2] + x[3]

    assert_allclose(es.permutation_test((X, Y), first_sum, alternative="greater").pvalue, 8 / 126)


@pytest.mark.parametrize("statistic", ["mean_difference", "welch_t", "median_difference"])
def test_data_without_variance(statistic):
    assert es.permutation_test(([0.1] * 30, [0.1] * 20), statistic).pvalue == 1
    if statistic != "median_difference":
        assert_allclose(es.permutation_test(([0.1] * 3, [0.7] * 3), statistic).pvalue, 2 / 20)


def test_an_undefined_statistic_never_helps():
    with pytest.warns(es.EstimandWarning, match="NaN for 56 resamples"):
        result = es.permutation_test(
            (X, Y), lambda x, y: np.nan if 0.3 in x else x.sum(), alternative="greater"
        )
    assert_allclose([result.pvalue, result.n_nonfinite], [64 / 126, 56])


@every_holder
@pytest.mark.parametrize("kind", ["independent", "samples"])
def test_any_container(hold, kind):
    data = np.array([[3.0, 9, 4, 8, 8], [1, 0, 5, 2, 2]])[: 1 + (kind == "independent")]
    statistic = "mean" if kind == "samples" else "mean_difference"
    ours, expected = (
        es.permutation_test(d, statistic, permutation_type=kind) for d in ([*map(hold, data)], data)
    )
    assert ours.pvalue == expected.pvalue < 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (X,), "statistic": np.mean}, "at least two samples"),
        ({"permutation_type": "samples"}, "same length"),
        ({"permutation_type": "blocks"}, "permutation_type must be one of"),
        ({"data": (np.arange(50),) * 2, "n_resamples": np.inf}, "enumeration is limited"),
        ({"statistic": lambda x, y, axis: x.mean()}, "must reduce along `axis`"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.permutation_test(**{"data": (X, Y), "statistic": "welch_t"} | changes)


@pytest.mark.parametrize("statistic", ["mean_difference", "welch_t", "std_ratio", "pearson"])
def test_integers_beyond_double_precision(statistic, rng):
    x, y = rng.integers(1000, size=(2, 50))
    small, large = (es.permutation_test((x + c, y + c), statistic, rng=1) for c in (0, 17 * 10**17))
    assert_allclose([large.statistic, large.pvalue], [small.statistic, small.pvalue], rtol=1e-12)


@pytest.mark.parametrize("call", [es.bootstrap, es.permutation_test, es.jackknife])
def test_a_statistic_that_does_not_exist_is_reported(call):
    with pytest.warns(es.EstimandWarning, match="statistic of the data is NaN"):
        assert np.isnan(call((np.ones(5), Y), "pearson").statistic)


@pytest.mark.parametrize("statistic", ["mean_difference", mean_difference])
def test_pairs_that_all_differ_alike(statistic, rng):
    x = np.round(rng.uniform(0, 5000, size=10), 1)
    y = np.round(x + np.where(np.arange(10) < 7, -0.1, 0.1), 1)
    for data, expected in [
        ((x, y), stats.binom.sf(6, 10, 0.5)),
        ((x, np.round(x - 0.1, 1)), 2**-10),
    ]:
        result = es.permutation_test(
            data, statistic, permutation_type="samples", alternative="greater"
        )
        assert_allclose(result.pvalue, expected)
