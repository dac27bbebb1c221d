import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

from support import every_shape

SIDES = {"two-sided": "pvalue", "less": "pvalue_less", "greater": "pvalue_greater"}


def enumerated(sums):
    """Each value's p-values among all equally likely ones."""
    less, greater = (sums <= sums[:, None]).mean(axis=1), (sums >= sums[:, None]).mean(axis=1)
    both = np.minimum(2 * np.minimum(less, greater), 1)
    return {"less": less, "greater": greater, "two-sided": both}


@pytest.mark.parametrize("values", [1, 2, 4, 1000])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 6), (4, 6), (5, 5), (8, 3)])
def test_rank_sums_by_enumeration(m, n, values, rng):
    ranks = stats.rankdata(rng.integers(values, size=m + n))
    splits = [list(each) for each in itertools.combinations(range(m + n), m)]
    x, y = ranks[splits], np.array([np.delete(ranks, each) for each in splits])
    u = x.sum(axis=1) - m * (m + 1) / 2
    for side, expected in enumerated(u).items():
        found = es.mannwhitneyu(x, y, alternative=side, axis=1)
        assert_allclose(tuple(found), [u, expected], rtol=1e-13)
        assert (found.method == "exact").all()
    found = es.mannwhitneyu(x, y, axis=1, two_sided="distance")
    assert_allclose(found.pvalue, enumerated(abs(u - m * n / 2))["greater"], rtol=1e-13)


def test_tied_and_untied_rows_in_one_batch():
    x, y = [[1, 2, 4, 7], [1, 1, 2, 3]], [[3, 6, 8, 9, 10, 11], [2, 3, 3, 3, 4, 4]]
    found = es.mannwhitneyu(x, y, alternative="less", axis=1)
    assert_allclose(tuple(found), [[3, 3], [7 / 210, 9 / 210]], rtol=1e-14)


@pytest.mark.parametrize("name", ["wilcoxon_exact", "wilcoxon_exact_ties"])
@pytest.mark.parametrize("side", SIDES)
def test_rank_sums_agree_with_r(name, side, r_test):
    case = r_test(name)
    x, y = case["inputs"].values()
    found = es.mannwhitneyu(x, y, alternative=side, method="exact", two_sided="distance")
    assert_allclose(found, [case["statistic"], case[SIDES[side]]], 1e-12)
    found = es.mannwhitneyu(x, y, use_continuity=False)
    assert_allclose([found.zstatistic, found.pvalue], [case["z"], case["pvalue_asymptotic"]], 1e-12)


@pytest.mark.parametrize(("m", "n"), [(8, 700), (12, 300), (13, 90), (60, 70)])
def test_untied_rank_sums_against_whole_numbers(m, n):
    counts = np.array([1] + [0] * (m * n), dtype=object)
    for i in range(1, m + 1):
        counts[n + i :] = counts[n + i :] - counts[: len(counts) - n - i]
        for start in range(i):
            counts[start::i] = counts[start::i].cumsum()
    u = np.unique(np.linspace(0, 1, 41) ** 2 * m * n).astype(int)
    x = np.clip(u[:, None] - n * np.arange(m), 0, n) - np.linspace(0.1, 0.9, m)
    found = es.mannwhitneyu(x, np.arange(n), alternative="less", axis=-1, method="exact")
    assert_array_equal(found.statistic, u)
    assert_allclose(found.pvalue, (counts.cumsum()[u] / math.comb(m + n, m)).astype(float), 1e-13)


def test_two_values_give_the_hypergeometric_tail():
    x, y = np.repeat([0, 1], [650, 50]), np.repeat([0, 1], [100, 500])
    found = es.mannwhitneyu(x, y, alternative="less", method="exact")
    assert_allclose(found.pvalue, stats.hypergeom.cdf(50, 1300, 550, 700), rtol=1e-11)


def test_defaults_and_limits(rng):
    x, y = rng.normal(size=(2, 5000))
    assert es.mannwhitneyu(x[:8], y).method == "exact"
    mixed = es.mannwhitneyu([x[:8], x[:8].round()], y, axis=-1)
    assert list(mixed.method) == ["exact", "asymptotic"]
    assert es.mannwhitneyu(x[:9], y[:9]).method == es.wilcoxon(x[:51]).method == "asymptotic"
    for test in (es.mannwhitneyu, es.wilcoxon):
        with pytest.raises(ValueError, match="too large for the exact law"):
            test(x, y, method="exact")


@pytest.mark.parametrize("decimals", [2, 3, 4])
def test_rare_ties_among_untied_stretches(decimals, rng):
    x, y = rng.normal(size=(2, 200, 400)).round(decimals)
    for other in (y, y[:20], y + 3):
        assert_allclose(es.mannwhitneyu(x, other), stats.mannwhitneyu(x, other), rtol=1e-11)


@every_shape
def test_normal_approximations_with_awkward_data(make, rng):
    x, y = make(rng, 300), make(rng, 200)
    # Where all values are tied, some releases of SciPy give NaN.
    expected = stats.mannwhitneyu(x, y) if len({*x, *y}) > 1 else (300 * 200 / 2, 1)
    assert_allclose(es.mannwhitneyu(x, y), expected, rtol=1e-11)
    if len(set(x)) > 1:
        assert_allclose(es.kruskal(x, y, x[:9]), stats.kruskal(x, y, x[:9]), rtol=1e-8)


@pytest.mark.parametrize("zero_method", ["wilcox", "pratt", "zsplit"])
@pytest.mark.parametrize(
    "sizes", [[0, 0, 1, 1, 2, 3, 3, 3, 7], [1, 2, 3, 5, 8], [2, 2, 2], [4], [0, 0]]
)
def test_signed_ranks_by_enumeration(sizes, zero_method):
    d = np.array(list(itertools.product([-1, 1], repeat=len(sizes)))) * sizes
    zeros = sizes.count(0)
    ranks = stats.rankdata(sizes) - (zeros if zero_method == "wilcox" else 0)
    plus = (d > 0) @ ranks + (zeros * (zeros + 1) / 4 if zero_method == "zsplit" else 0)
    for side, expected in enumerated(plus).items():
        found = es.wilcoxon(d, None, zero_method, alternative=side, axis=1)
        assert_allclose(found.pvalue, expected, rtol=1e-14)
        assert_array_equal(
            found.statistic, np.minimum(plus, plus[::-1]) if side[0] == "t" else plus
        )


@pytest.mark.parametrize("zero_method", ["wilcox", "pratt", "zsplit"])
@pytest.mark.parametrize("side", SIDES)
def test_signed_rank_approximation_with_ties_and_zeros(zero_method, side, rng):
    x, y = rng.integers(6, size=(2, 200, 3))
    ours, theirs = (
        library.wilcoxon(x, y, zero_method, True, side, "asymptotic") for library in (es, stats)
    )
    assert_allclose([*ours, ours.zstatistic], [*theirs, theirs.zstatistic], rtol=1e-12)


def test_the_far_tail_of_signed_ranks():
    d = np.arange(1.0, 1001)
    d[2] *= -1
    assert_allclose(es.wilcoxon(d, method="exact", alternative="greater").pvalue, 5 * 2.0**-1000)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (2.54, 0), (1e-20, 0), (1e25, 0), (1, 1000)])
def test_differences_tie_through_rounding(dtype, scale, shift):
    x, y = np.array([[1.3, 2.4, 0.7, 5.6, 3.3, 4.9, 8.2], [1.1, 2.6, 0.5, 5.4, 3.0, 5.2, 7.7]])
    x, y = ((each * scale + shift).astype(dtype) for each in (x, y))
    assert tuple(es.wilcoxon(x, y, alternative="greater")) == (20, 0.203125)


def test_zero_through_rounding_but_whole_numbers_exactly():
    assert tuple(es.wilcoxon([0.1 + 0.2, 1, 2], [0.3, 0, 0])) == (0, 0.5)
    d = np.array([1, -2, 3, 4, -5, 6, 7])
    for base in (np.full(7, 2**62), np.full(7, 1e7, dtype=np.float32)):
        assert tuple(es.wilcoxon(base + d.astype(base.dtype), base)) == tuple(stats.wilcoxon(d))


def test_huge_integers_are_compared_exactly():
    x, y = np.array([1, 4, 2, 9]), np.array([3, 5, 6, 7, 8], dtype=np.uint64)
    for test in (es.mannwhitneyu, es.kruskal, es.hypotests.linear_rank_test):
        assert tuple(test(x + 2**62, y + 2**62)) == tuple(test(x, y))


def test_all_tied():
    x = np.ones(60)
    assert es.mannwhitneyu(x, x, use_continuity=False).pvalue == es.wilcoxon(x, x).pvalue == 1
    with pytest.warns(es.EstimandWarning, match="all values are tied"):
        assert np.isnan(es.kruskal(x, x).pvalue)


@pytest.mark.parametrize(
    ("test", "options"),
    [
        (es.mannwhitneyu, {}),
        (es.mannwhitneyu, {"two_sided": "distance"}),
        (es.mannwhitneyu, {"alternative": "less"}),
        (es.wilcoxon, {"zero_method": "pratt"}),
        (es.wilcoxon, {"alternative": "greater"}),
    ],
)
def test_permutation_methods(test, options, rng):
    x, y = rng.poisson([[[1]], [[1.5]]], size=(2, 25, 4))
    for n, name, atol in [(6, "exact", 1e-13), (25, "monte_carlo", 0.04)]:
        found = test(x[:n], y[:n], method=stats.PermutationMethod(rng=1), **options)
        assert_allclose(
            found.pvalue, test(x[:n], y[:n], method="exact", **options).pvalue, atol=atol
        )
        assert (found.method == name).all()


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("n", [3, 32, 36])
def test_signed_ranks_with_their_own_ties_in_each_row(alternative, n, rng):
    gaps = rng.integers(-6, 7, (30, n)) + rng.integers(-6, 7, (30, 1))
    gaps[0], gaps[1] = 1, (-1) ** np.arange(n)
    gaps[4:7] = gaps[3]
    found = es.wilcoxon(gaps, alternative=alternative, axis=1).pvalue
    for row, pvalue in zip(gaps, found, strict=True):
        signs, law = row[row != 0], np.ones(1)
        doubled = (2 * stats.rankdata(abs(signs))).astype(int)
        for rank in doubled:
            law = (np.pad(law, (0, rank)) + np.pad(law, (rank, 0))) / 2
        plus = doubled[signs > 0].sum()
        tails = {"less": law[: plus + 1].sum(), "greater": law[plus:].sum()}
        assert pvalue == tails.get(alternative, min(2 * min(tails.values()), 1))


def test_a_kept_law_serves_only_its_own_scores(rng):
    """A call keeps its law for the next."""
    x, y = rng.normal(size=(2, 12, 9))
    x[::3], y[::3] = x[::3].round(), y[::3].round()
    for side in ("less", "two-sided"):
        options = {"method": "exact", "alternative": side}
        alone = [es.mannwhitneyu(a, b, **options).pvalue for a, b in zip(x, y, strict=True)]
        assert es.mannwhitneyu(x, y, axis=1, **options).pvalue.tolist() == alone
        assert alone[2] == pytest.approx(stats.mannwhitneyu(x[2], y[2], **options).pvalue, 1e-12)
