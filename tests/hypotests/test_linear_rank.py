import itertools
import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import estimand as es
from estimand.hypotests import linear_rank_test, rank_scores

from support import every_holder

X, Y = [1.8, 3.1, 4.2, 5.5], [0.3, 1.1, 2.0, 2.7, 3.6]
NAMES = ["wilcoxon", "van_der_waerden", "fisher_yates", "savage", "median"]
CONVENTIONS = [
    ("less", "doubled"),
    ("greater", "doubled"),
    ("two-sided", "doubled"),
    ("two-sided", "distance"),
]


def test_scores_of_five():
    assert_allclose(rank_scores(5, "Fisher-Yates")[3:], [0.49501897, 1.16296447], atol=1e-8)
    assert_allclose(rank_scores(5, "median", kind="expected")[4], 0.9375)
    assert_allclose(rank_scores(5, "savage") * 60, [-48, -33, -13, 17, 77])
    assert_allclose(rank_scores(5, "van der Waerden"), stats.norm.ppf(np.arange(1, 6) / 6))
    assert_allclose(rank_scores(5, kind="expected"), np.arange(1, 6) / 3 - 1, atol=1e-15)
    assert_array_equal(rank_scores(5, "median"), [-1, -1, 0, 1, 1])


@pytest.mark.parametrize("n", [1, 2, 7, 150])
@pytest.mark.parametrize(
    ("name", "generator"),
    [
        ("fisher_yates", special.ndtri),
        ("savage", lambda u: -np.log1p(-u) - 1),
        ("median", lambda u: np.sign(u - 0.5)),
    ],
)
def test_expected_scores_of_a_function(name, generator, n):
    found = rank_scores(n, generator, kind="expected")
    assert_allclose(found, rank_scores(n, name, kind="expected"), atol=1e-10)
    assert abs(found.sum()) < 1e-9


def test_averaged_scores():
    densities = stats.norm.pdf(stats.norm.ppf(np.arange(10) / 9))
    assert_allclose(
        rank_scores(9, special.ndtri, kind="averaged"), -9 * np.diff(densities), atol=1e-12
    )


@pytest.mark.parametrize("rank", [1, 1025, 2400])
def test_expected_normal_scores_of_a_long_sample(rank):
    def weighted(x):
        below = mpmath.ncdf(x)
        return x * mpmath.npdf(x) * below ** (rank - 1) * (1 - below) ** (5000 - rank) * constant

    constant = 1 / mpmath.beta(rank, 5001 - rank)
    edges = special.ndtri(
        special.betaincinv(rank, 5001 - rank, [1e-20, 1e-3, 0.5, 0.999, 1 - 1e-15])
    )
    assert_allclose(
        rank_scores(5000, "fisher_yates")[rank - 1],
        float(mpmath.quad(weighted, list(edges))),
        1e-10,
    )


@pytest.mark.parametrize(
    ("scores", "statistic", "count"),
    list(zip(NAMES, [26, 1.85211939, 2.11986576, 2.03253968, 2], [12, 9, 9, 9, 21], strict=True)),
)
def test_worked_example(scores, statistic, count):
    found = linear_rank_test(X, Y, scores=scores, alternative="greater")
    assert_allclose(found, [statistic, count / 126], atol=1e-8)
    assert found.method == "exact"


def test_the_randomised_rank_sum_test():
    found = pickle.loads(pickle.dumps(linear_rank_test(X, Y, alternative="greater")))
    assert_allclose([found.critical_value(), found.boundary_probability()], [27, 23 / 30], 1e-13)
    assert_allclose([found.mean, found.variance], [20, 4 * 5 * 10 / 12])
    assert_allclose(linear_rank_test(X, Y).critical_value(0.1), [13, 27])
    normal = linear_rank_test(X, Y, method="asymptotic")
    assert_allclose(normal.critical_value(), stats.norm(20, np.sqrt(50 / 3)).interval(0.95))


@pytest.mark.parametrize(
    "options", [{"scores": "savage"}, {"alternative": "less"}, {"method": "monte_carlo"}]
)
def test_the_randomised_test_has_exact_size(options):
    pooled = np.array([1, 2, 2, 3, 5, 5, 8])
    chances = [
        linear_rank_test(pooled[list(s)], np.delete(pooled, s), **options).rejection_probability(
            0.2
        )
        for s in itertools.combinations(range(7), 3)
    ]
    assert_allclose(np.mean(chances), 0.2, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("wilcoxon_exact", "wilcoxon"),
        ("wilcoxon_exact_ties", "wilcoxon"),
        ("van_der_waerden", "van_der_waerden"),
        ("savage", "savage"),
    ],
)
def test_against_r(name, scores, r_test):
    case = r_test(name)
    x, y = case["inputs"].values()
    for side, key in [("two-sided", ""), ("less", "_less"), ("greater", "_greater")]:
        found = linear_rank_test(x, y, scores=scores, alternative=side, two_sided="distance")
        assert_allclose(found.pvalue, case[f"pvalue{key}"], rtol=1e-11)
    found = linear_rank_test(x, y, scores=scores, method="asymptotic")
    least = len(x) * (len(x) + 1) / 2 if scores == "wilcoxon" else 0
    expected = [case["statistic"] + least, case["pvalue_asymptotic"], case["z"]]
    assert_allclose([*found, found.zstatistic], expected, rtol=1e-11)


@pytest.mark.parametrize("scores", [*NAMES, lambda u: abs(u - 0.5), [3, 1, 4, 1, 5, 9]])
@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5, 6], [1, 1, 2, 3, 3, 3]])
@pytest.mark.parametrize(
    "trend", [[0, 0, 1, 1, 1, 1], [0, 0, 0.5, 0.5, 2, 2], [1, 2, 3, 4, 5, 6], np.sqrt(range(6))]
)
def test_trends_by_enumeration(scores, values, trend):
    table = np.array(scores, dtype=float) if isinstance(scores, list) else rank_scores(6, scores)
    values = np.array(values)
    shared = np.array([table[values == value].mean() for value in values])
    orders = np.array(list(itertools.permutations(range(6))))
    sums, some = shared[orders] @ trend, slice(None, None, 7)
    gaps, far = sums - sums[some, None], abs(sums - sums.mean())
    less, greater = (gaps < 1e-9).mean(axis=1), (gaps > -1e-9).mean(axis=1)
    doubled = np.minimum(2 * np.minimum(less, greater), 1)
    expected = [less, greater, doubled, (far > far[some, None] - 1e-9).mean(axis=1)]
    for (side, two_sided), pvalues in zip(CONVENTIONS, expected, strict=True):
        found = linear_rank_test(
            values[orders[some]],
            trend=trend,
            scores=scores,
            alternative=side,
            two_sided=two_sided,
            axis=-1,
        )
        assert_allclose(tuple(found), [sums[some], pvalues], atol=1e-12)
    assert_allclose([found.mean[0], found.variance[0]], [sums.mean(), sums.var()], atol=1e-12)


def test_a_trend_in_ranks_is_spearmans_test(rng):
    x = rng.normal(size=500)
    found = linear_rank_test(x, trend=np.arange(500))
    assert found.method == "asymptotic"
    assert_allclose(found.zstatistic, stats.spearmanr(x, np.arange(500)).statistic * np.sqrt(499))
    # Only the identity and the 11 swaps of neighbours are as well ordered.
    found = linear_rank_test(
        [1, 0, *range(2, 12)], trend=range(12), method="exact", alternative="greater"
    )
    assert_allclose(found.pvalue, 12 / special.factorial(12))


@pytest.mark.parametrize(("side", "two_sided"), CONVENTIONS)
def test_simulation_approaches_the_exact_law(side, two_sided, rng):
    x, y = rng.normal(size=(2, 14)).round(1)
    for given in [{"y": y + 0.5, "scores": "savage"}, {"trend": np.arange(14) // 5}]:
        options = {"alternative": side, "two_sided": two_sided, **given}
        exact = linear_rank_test(x, method="exact", **options)
        found = linear_rank_test(x, method="monte_carlo", n_resamples=40_000, rng=1, **options)
        assert (exact.method, found.method) == ("exact", "monte_carlo")
        assert abs(found.pvalue - exact.pvalue) < 0.02
        assert_allclose(
            found.critical_value(), exact.critical_value(), atol=0.15 * exact.variance**0.5
        )


def test_a_simulated_p_value_is_never_zero():
    x = np.arange(40)
    assert linear_rank_test(x, x + 50, method="monte_carlo", n_resamples=99, rng=1).pvalue == 0.02


def test_the_default_method(rng):
    x = rng.normal(size=3000)
    for m, n, expected in [
        (12, 12, "exact"),
        (1, 2999, "exact"),
        (20, 90, "monte_carlo"),
        (40, 40, "asymptotic"),
    ]:
        assert linear_rank_test(x[:m], x[-n:], scores="savage", rng=1).method == expected
    assert linear_rank_test(np.ones(50), np.ones(50), scores="savage").pvalue == 1


@pytest.mark.parametrize("method", ["exact", "monte_carlo", "asymptotic"])
@pytest.mark.parametrize("scores", ["wilcoxon", "van_der_waerden"])
def test_a_batch_gives_what_each_problem_gives_alone(method, scores, rng):
    x, y = rng.normal(size=(2, 900, 8))
    x[::100], y[5, 0] = x[::100].round(), np.nan
    options = {"scores": scores, "method": method, "rng": 1, "nan_policy": "omit"}
    found = linear_rank_test(x, y, axis=1, **options)
    for row in (0, 1, 5, 899):
        assert tuple(linear_rank_test(x[row], y[row], **options)) == (found[0][row], found[1][row])
    if (method, scores) == ("exact", "wilcoxon"):
        assert_allclose(found.pvalue, es.mannwhitneyu(x, y, axis=1, nan_policy="omit").pvalue)


@pytest.mark.parametrize(
    ("scale", "shift"), [(0.1, 0), (1e-200, 0), (1e200, 0), (1, 1.7e12), (0.1, 2020)]
)
def test_the_units_of_a_trend_do_not_matter(scale, shift):
    x, trend = [3, 1, 4, 1, 5, 9, 2, 6], np.array([0, 1, 2, 3, 4, 6, 7, 9])
    found, expected = (linear_rank_test(x, trend=t) for t in (trend * scale + shift, trend))
    assert_allclose([found.pvalue, found.zstatistic], [expected.pvalue, expected.zstatistic], 1e-10)


def test_a_trend_in_single_precision_keeps_its_ties():
    x, trend = [3, 1, 4, 1, 5, 9, 2, 6], np.arange(8)
    found = linear_rank_test(x, trend=(trend / 10 + 3).astype(np.float32))
    assert_allclose(found.pvalue, linear_rank_test(x, trend=trend).pvalue, 1e-13)


@every_holder
def test_any_container(hold):
    x, y = np.array([[3.0, 1, 4, 1, 5], [9, 2, 6, 5, 3]])
    assert tuple(linear_rank_test(hold(x), hold(y))) == tuple(linear_rank_test(x, y))
    assert tuple(linear_rank_test(x, trend=hold(y))) == tuple(linear_rank_test(x, trend=y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a second sample"),
        ({"trend": [1, 2]}, "have 60 and 2"),
        ({"trend": [np.inf] * 60}, "must be finite"),
        ({"y": [np.nan]}, r"y\[0\] is nan"),
        ({"y": Y, "scores": "normal"}, "scores must be one of"),
        ({"y": Y, "scores": [1, 2]}, "there are 65 ranks"),
        ({"y": Y, "scores": np.sum}, "one value for each point"),
        ({"y": np.arange(60) + 0.5, "scores": "savage", "method": "exact"}, "too large"),
        ({"trend": np.arange(60), "method": "exact"}, "too large"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        linear_rank_test(np.arange(60), **options)
