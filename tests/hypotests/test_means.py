import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

from support import quietly, reference_cases


def by_group(data):
    y, group = np.array(data["y"], dtype=float), np.array(data["group"])
    return [y[group == level] for level in np.unique(group)]


@pytest.mark.parametrize(
    ("name", "test", "options"),
    [
        ("t_pooled", es.ttest_ind, {}),
        ("t_welch", es.ttest_ind, {"equal_var": False}),
        ("t_paired", es.ttest_rel, {}),
    ],
)
def test_t_tests_agree_with_r(name, test, options, r_test):
    case = r_test(name)
    for side, key in [("two-sided", ""), ("less", "_less"), ("greater", "_greater")]:
        found = test(*case["inputs"].values(), alternative=side, **options)
        assert_allclose(
            [*found, found.df], [case[k] for k in ("statistic", f"pvalue{key}", "df")], 1e-12
        )


def test_one_way_layouts_agree_with_r(r_test):
    for name, test in [("anova_oneway", es.f_oneway), ("kruskal_wallis", es.kruskal)]:
        case = r_test(name)
        assert_allclose(test(*by_group(case["inputs"])), [case["statistic"], case["pvalue"]], 1e-12)


@pytest.mark.parametrize("case", reference_cases("nist/anova.json"))
def test_nist_analyses_of_variance(case):
    found, certified = es.f_oneway(*by_group(case)).statistic, case["certified"]["f"]
    assert abs(found / certified - 1) <= 10 ** (1 - case["attainable_digits"]["f"])


def test_pooled_t_and_its_square():
    t, p = es.ttest_ind([1, 2, 3], [2, 4, 6])
    assert_allclose([t, p], [-1.54919334, 0.19626118], atol=1e-8)
    assert_allclose(es.f_oneway([1, 2, 3], [2, 4, 6]), [t * t, p], 1e-13)


def test_the_t_test_is_the_likelihood_ratio_test(rng):
    y = rng.normal(size=10)
    ratio = 5 * np.log(np.mean((y - 0.3) ** 2) / y.var())
    assert_allclose(5 * np.log1p(es.ttest_1samp(y, 0.3).statistic ** 2 / 9), ratio)
    edge = es.ttest_1samp(y, es.ttest_1samp(y, 0).confidence_interval().low)
    assert_allclose([5 * np.log1p(edge.statistic**2 / 9), edge.pvalue], [2.25090158, 0.05], 1e-8)


def test_the_power_at_a_shift_of_one_sigma(rng):
    rejected = es.ttest_1samp(rng.normal(1, 1, (400_000, 10)), 0, axis=1).pvalue < 0.05
    assert abs(rejected.mean() - 0.80309686) < 4 * np.sqrt(0.16 / 400_000)


@pytest.mark.parametrize("n", [2, 3, 6, 31, 150, 301, 302])
def test_p_values_keep_their_digits_in_the_tail(n, rng):
    y = stats.zscore(rng.normal(size=n), ddof=1)
    t = np.concatenate(
        [[0, 1e-9], np.linspace(0.1, 4, 25), np.geomspace(4.5, 1e150 ** (1 / n), 12)]
    )
    found = es.ttest_1samp(y, -t[:, None] / np.sqrt(n), axis=-1)
    with mpmath.workdps(40):
        shares = [(n - 1) / (n - 1 + mpmath.mpf(value) ** 2) for value in found.statistic]
        exact = [float(mpmath.betainc((n - 1) / 2, 0.5, 0, x, regularized=True)) for x in shares]
    assert_allclose(found.pvalue, exact, rtol=5e-13)


TESTS = [
    lambda x, y: es.ttest_1samp(x, y[0]),
    es.ttest_rel,
    es.ttest_ind,
    lambda x, y: es.ttest_ind(x, y, equal_var=False, trim=0.2),
    es.f_oneway,
    lambda x, y: es.f_oneway(x, y, equal_var=False),
]


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-300, 0), (1e-160, 0), (1e305, 0), (1, 2.0**45)])
def test_units_do_not_matter(test, scale, shift, rng):
    x, y = rng.integers(50, size=(2, 20))
    assert_allclose(test(x * scale + shift, y * scale + shift), test(x, y), rtol=1e-12)


@pytest.mark.parametrize("test", TESTS)
def test_no_significance_without_variance(test):
    with pytest.warns(es.EstimandWarning, match="variance estimate is zero"):
        statistic, pvalue = test(np.array([0.3, 0.1 + 0.2, 0.3]), np.full(3, 0.1))
    assert statistic > 1e300 or np.isnan(statistic)
    assert np.isnan(pvalue)
    assert np.isnan(quietly(test, [1, np.inf, 2], [1, 2, 4]).pvalue)
    assert np.isnan(quietly(test, [np.inf, 3, 7], [np.inf, 2, 4]).pvalue)
    assert np.isnan(quietly(test, [1], [2]).pvalue)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_differences_that_are_constant_but_for_rounding(dtype):
    x = np.array([101.3, 202.4, 0.7, 55.6])
    with pytest.warns(es.EstimandWarning):
        assert np.isnan(es.ttest_rel((x + 0.1).astype(dtype), x.astype(dtype)).pvalue)


def test_one_constant_sample_leaves_the_test_defined():
    x, y = [2.0, 2, 2], [1, 4, 6, 8]
    assert_allclose(es.ttest_ind(y, x, equal_var=False), stats.ttest_1samp(y, 2))
    assert_allclose(
        es.ttest_ind([2], y), stats.ttest_ind_from_stats(2, 0, 1, 4.75, np.std(y, ddof=1), 4)
    )


def test_pairs_of_huge_or_unsigned_integers():
    x, y = np.array([1, 5, 4, 9]), np.array([2, 3, 1, 2])
    expected = tuple(stats.ttest_rel(x, y))
    assert_allclose(es.ttest_rel(x + 2**62, y + 2**62), expected)
    assert_allclose(es.ttest_rel(x.astype(np.uint8), y.astype(np.uint8)), expected)


def test_a_failed_problem_warns_once_and_spares_the_others(rng):
    x = rng.normal(size=(5, 8))
    x[1] = x[3] = 1
    with pytest.warns(es.EstimandWarning, match="2 of 5 problems") as seen:
        found = es.ttest_1samp(x, 0, axis=1)
    assert len(seen) == 1
    assert_allclose(found.pvalue[::2], stats.ttest_1samp(x[::2], 0, axis=1).pvalue)
    assert np.isnan(np.array(found.confidence_interval())[:, 1]).all()


@pytest.mark.parametrize(
    "options", [{}, {"equal_var": False}, {"trim": 0.2, "alternative": "less"}]
)
def test_enumerated_permutations(options, rng):
    x, y = rng.normal(size=(2, 5)), rng.normal(1, 3, size=(2, 6))
    options = {"method": stats.PermutationMethod(), "axis": 1, **options}
    assert_allclose(tuple(es.ttest_ind(x, y, **options)), tuple(stats.ttest_ind(x, y, **options)))


def test_a_permutation_test_keeps_its_p_value_without_variance():
    method = stats.PermutationMethod()
    assert_allclose(es.ttest_ind([1, 1, 1], [2, 2, 2], method=method), [-np.inf, 0.1])
    assert np.isnan(quietly(es.ttest_ind, [1, 2, np.inf], [1, 2, 3], method=method).pvalue)


def test_simulated_p_values(rng):
    x, y = rng.normal(size=(2, 40, 9))
    exact = es.ttest_ind(x, y, axis=1).pvalue
    for method in [stats.MonteCarloMethod(rng=1), stats.MonteCarloMethod(rvs=(rng.normal,) * 2)]:
        assert_allclose(es.ttest_ind(x, y, axis=1, method=method).pvalue, exact, atol=0.04)
    for method in [stats.MonteCarloMethod(rng=1), stats.PermutationMethod(999, rng=1)]:
        batch = es.ttest_ind(x, y, axis=1, method=method).pvalue
        assert batch[37] == es.ttest_ind(x[37], y[37], method=method).pvalue


@pytest.mark.parametrize("n", [2, 3, 20])
def test_the_power_at_a_negligible_shift_is_the_level(n):
    shifts = 10.0 ** np.arange(-40, -6.5, 0.5)
    assert_allclose(es.hypotests.TTest(n=n).power(shifts), 0.05, rtol=1e-10)
    assert_allclose(es.hypotests.TTest(n=n).power(1e-9), 0.05, rtol=1e-10)
