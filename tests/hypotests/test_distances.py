import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import estimand as es

from support import every_shape

UNIFORM = stats.uniform.cdf
SIDES = {"two-sided": "pvalue", "less": "pvalue_less", "greater": "pvalue_greater"}


def test_worked_examples():
    u, v = [0.1, 0.2, 0.3, 0.4, 0.9], [0.1, 0.25, 0.5, 0.6, 0.95]
    assert_allclose(
        [*es.ks_1samp(u, UNIFORM), *es.ks_1samp(v, UNIFORM)], [0.4, 0.3088, 0.2, 0.9616]
    )
    found = [es.cramervonmises(each, UNIFORM).statistic for each in (u, v)]
    assert_allclose(found, [0.15666667, 0.0316667], atol=4e-8)
    assert_allclose(es.ks_1samp([0.1, 0.4, 0.7], UNIFORM).statistic, 0.3)


def at_distance(n, d):
    """Rows whose ECDF lies at most d above the uniform law, and less below it."""
    return np.maximum(np.arange(1, n + 1) / n - np.reshape(d, (-1, 1)), 0)


def test_the_limiting_five_percent_point():
    found = es.ks_1samp(at_distance(100, 0.135809864)[0], UNIFORM, method="asymp")
    assert_allclose(found.pvalue, 0.05, rtol=1e-7)


@pytest.mark.parametrize("side", SIDES)
def test_against_r(side, r_test):
    case = r_test("ks_1samp_exact")
    found = es.ks_1samp(case["inputs"]["x"], UNIFORM, alternative=side)
    assert_allclose(found.pvalue, case[SIDES[side]], 1e-11)
    case = r_test("ks_2samp_exact")
    assert_allclose(es.ks_2samp(*case["inputs"].values(), side).pvalue, case[SIDES[side]], 1e-11)
    case = r_test("cvm_1samp")
    found = es.cramervonmises(case["inputs"]["x"], UNIFORM)
    assert_allclose(found, [case["statistic"], case["pvalue"]], 1e-9)


def steck(n, d):
    """Kolmogorov's tail by the recursion for Steck's determinant, in high precision."""
    with mpmath.workdps(150):
        d, zero, one = map(mpmath.mpf, (d, 0, 1))
        low = [max(one * (i + 1) / n - d, zero) for i in range(n)]
        high = [min(one * i / n + d, one) for i in range(n)]
        minors = [one]
        for k in range(n):
            near = [i for i in range(k + 1) if high[i] > low[k]]
            terms = [(low[k] - high[i]) ** (k - i + 1) / math.factorial(k - i + 1) for i in near]
            minors.append(-mpmath.fdot(terms, [minors[i] for i in near]))
        return float(1 - math.factorial(n) * minors[n])


@pytest.mark.parametrize("n", [1, 2, 5, 30, 150])
def test_kolmogorovs_law_in_body_and_tail(n):
    d = np.append(np.array([0.55, 0.8, 1.4, 2.1, 2.15, 4]) / np.sqrt(n), 0.51).clip(0.5 / n, 0.99)
    found = es.ks_1samp(at_distance(n, d), UNIFORM, axis=1)
    assert_allclose(found.pvalue, [steck(n, each) for each in found.statistic], rtol=3e-10)


@pytest.mark.parametrize("n", [3, 40, 300, 301, 20_000])
def test_kolmogorovs_tails_fall(n):
    d = np.geomspace(max(0.4 / np.sqrt(n), 0.51 / n), min(15 / np.sqrt(n), 0.999), 60)
    both = es.ks_1samp(at_distance(n, d), UNIFORM, axis=1)
    assert (np.diff(both.pvalue) < 0).all()
    assert_allclose(both.pvalue[::6], stats.kstwo.sf(both.statistic[::6], n), rtol=2e-5)
    one = es.ks_1samp(at_distance(n, d[::6]), UNIFORM, alternative="greater", axis=1)
    assert_allclose(one.pvalue, special.smirnov(n, one.statistic), rtol=1e-10)


@pytest.mark.parametrize("n", [301, 2000])
def test_the_expansion_for_longer_samples(n):
    found = es.ks_1samp(at_distance(n, np.linspace(0.2, 2, 19) / np.sqrt(n)), UNIFORM, axis=1)
    steps = np.arange(n) / n
    inside = [es.empirical.uniform_order_cdf(steps + d, lower=steps + 1 / n - d) for d in found[0]]
    assert_allclose(1 - found.pvalue, inside, atol=0.09 / n**2)


def distances(x, y):
    pooled = np.sort(np.concatenate([x, y]))
    counts = [np.searchsorted(np.sort(each), pooled, side="right") for each in (x, y)]
    gaps = counts[0] * len(y) - counts[1] * len(x)
    return pooled, {"two-sided": abs(gaps), "less": -gaps, "greater": gaps}


@pytest.mark.parametrize(
    ("m", "n", "values"), [(1, 5, 3), (4, 6, 3), (5, 5, 6), (7, 3, 99), (5, 5, 10**9), (3, 4, 1)]
)
def test_two_samples_by_enumeration(m, n, values, rng):
    pooled = rng.integers(values, size=m + n)
    splits = [list(each) for each in itertools.combinations(range(m + n), m)]
    x, y = pooled[splits], np.array([np.delete(pooled, each) for each in splits])
    for side in SIDES:
        heights = np.array([distances(*pair)[1][side].max() for pair in zip(x, y, strict=True)])
        found = es.ks_2samp(x, y, side, axis=1)
        assert_allclose(found.statistic, heights / (m * n))
        assert_allclose(found.pvalue, (heights >= heights[:, None]).mean(axis=1), rtol=1e-13)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("shift", [0, 0.5, 2])
def test_unequal_samples_into_the_tail(side, shift, rng):
    x, y = rng.normal(size=300), rng.normal(shift, size=211)
    assert_allclose(es.ks_2samp(x, y, side), tuple(stats.ks_2samp(x, y, side))[:2], rtol=1e-10)


def test_tied_samples_have_their_exact_p_value():
    found = es.ks_2samp([1, 1, 1, 1, 2, 2, 3], [1, 2, 3, 3, 3, 3, 4, 4])
    assert_allclose(found, [17 / 28, 380 / 6435], rtol=1e-14)


@pytest.mark.parametrize(("n", "h"), [(200, 200), (400, 30), (3000, 150), (3000, 1200)])
def test_two_sample_tails_by_reflection(n, h):
    x = np.arange(n)
    terms = [Fraction(math.comb(2 * n, n - k), math.comb(2 * n, n)) for k in range(h, n + 1, h)]
    assert_allclose(es.ks_2samp(x, x + h - 0.5, "greater").pvalue, float(terms[0]), rtol=1e-11)
    both = 2 * (sum(terms[::2]) - sum(terms[1::2]))
    assert_allclose(es.ks_2samp(x, x + h - 0.5).pvalue, float(both), rtol=1e-11)


@every_shape
def test_long_samples_find_the_first_largest_gap(make, rng):
    x, y = make(rng, 40_000), make(rng, 23_000)
    for shifted in (y, y + 0.05, y[:3]):
        pooled, gaps = distances(x, shifted)
        for side, each in gaps.items():
            found = es.ks_2samp(x, shifted, side)
            assert found.statistic == each.max() / (len(x) * len(shifted))
            assert side == "two-sided" or found.statistic_location == pooled[each.argmax()]


def test_the_place_and_sign_of_huge_integers():
    found = es.ks_2samp(2**62 + np.array([4, 5, 6]), 2**62 + np.array([1, 2, 3]))
    assert (found.statistic, found.statistic_location, found.statistic_sign) == (1, 2**62 + 3, -1)


def at_statistic(n, w):
    """Rows with these Cramér-von Mises statistics."""
    middles = (np.arange(n) + 0.5) / n
    return middles * (1 - np.sqrt((np.reshape(w, (-1, 1)) - 1 / (12 * n)) / (middles @ middles)))


def inverted_tail(n, w, tilt):
    """The exact generating function, by n nested integrals, inverted along a line."""

    def on_grid(size):
        u = (1 - np.cos(np.linspace(0, np.pi, size))) / 2
        spacing = 2 * np.pi / min(n / 3 + 16 / tilt, 2 * w + 16 / tilt)
        s = tilt + 1j * spacing * (np.arange(80) + 0.5)[:, None]
        inner = np.ones((80, size), dtype=complex)
        for i in range(n):
            terms = inner * np.exp(s * ((u - (i + 0.5) / n) ** 2 - w / n)) * (i + 1)
            inner[:, 1:] = np.cumsum((terms[:, 1:] + terms[:, :-1]) * np.diff(u) / 2, axis=1)
            inner[:, 0] = 0
        return np.log((inner[:, -1:] * np.exp(s / (12 * n)) / s).real.sum() * spacing / np.pi)

    size = 400 if n <= 60 else 2000
    return np.exp((4 * on_grid(2 * size + 1) - on_grid(size + 1)) / 3)


@pytest.mark.parametrize(
    ("n", "w", "tilt"),
    [
        (5, 0.8, 6),
        (5, 1.3, 14),
        (10, 2, 9),
        (30, 2, 5),
        (30, 4, 6),
        (30, 7, 12),
        (60, 8, 6.5),
        (120, 20, 7.7),
    ],
)
def test_the_far_tail_of_cramer_von_mises(n, w, tilt):
    found = es.cramervonmises(at_statistic(n, w)[0], UNIFORM)
    assert_allclose(found.pvalue, inverted_tail(n, w, tilt), rtol=0.08)


@pytest.mark.parametrize("n", [2, 3, 10, 30, 200, 5000])
def test_cramer_von_mises_falls_to_the_end(n):
    w = np.linspace(0.05, n / 3 * (1 - 1e-5) if n <= 30 else 60, 300)
    found = es.cramervonmises(at_statistic(n, w), UNIFORM, axis=1)
    assert (np.diff(found.pvalue) < 0).all()
    assert found.pvalue[-1] > 0
    if n <= 30:
        slopes = (n * n - np.arange(n) ** 2) / n
        assert_allclose(found.pvalue[-1], 2 * np.prod((n / 3 - w[-1]) / slopes), rtol=0.02)


def test_samples_far_from_the_null():
    samples = [0.9 + 0.1 * (np.arange(n) + 0.5) / n for n in (100, 1000, 20_000)]
    statistics, pvalues = np.transpose([es.cramervonmises(x, UNIFORM) for x in samples])
    assert_allclose(statistics, [27.0001583333333, 270.000015833333, 5400.00000079167], 1e-10)
    assert 1e-23 > pvalues[0] > pvalues[1] >= pvalues[2] >= 0


@pytest.mark.parametrize("test", [es.ks_1samp, es.cramervonmises])
def test_parameters_may_differ_by_problem(test, rng):
    x, scales = rng.normal(size=(3, 12)), np.array([[1], [-1], [2.0]])
    x[0, 3] = np.nan
    with pytest.warns(es.EstimandWarning, match="1 of 3 problems: .*cdf gave NaN"):
        found = test(x, stats.norm.cdf, (0, scales), axis=1, nan_policy="omit")
    alone = [test(np.delete(x[0], 3), "norm").pvalue, np.nan, test(x[2] / 2, "norm").pvalue]
    assert_array_equal(found.pvalue, alone)
