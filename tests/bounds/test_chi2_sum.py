import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import estimand as es

TAILS = np.array([0.4, 0.05, 1e-3, 1e-6, 1e-12, 1e-40])


@pytest.mark.parametrize("df", [0.3, 1, 2, 7, 1000, 1e6])
def test_one_weight(df):
    law, exact = es.weighted_chi2([3e-7], df), stats.chi2(df, scale=3e-7)
    assert_allclose(law.sf(exact.isf(TAILS)), TAILS, rtol=1e-8)
    assert_allclose(law.isf(TAILS), exact.isf(TAILS), rtol=1e-9)
    assert_allclose(law.ppf(TAILS[:4]), exact.ppf(TAILS[:4]), rtol=1e-8)
    assert_allclose(es.weighted_chi2([-3e-7], df).cdf(-exact.isf(TAILS)), TAILS, rtol=1e-8)


def partial_fractions(weights, t):
    """P(Q > t) when every term has two degrees of freedom."""
    with mpmath.workdps(200):
        b = [mpmath.mpf(w) for w in weights]
        side = mpmath.fsum(
            mpmath.exp(-t / (2 * w)) * mpmath.fprod(w / (w - v) for v in b if v != w)
            for w in b
            if (w > 0) == (t >= 0)
        )
        return float(side if t >= 0 else 1 - side), float(1 - side if t >= 0 else side)


@pytest.mark.parametrize("seed", range(12))
def test_weights_of_either_sign_and_any_size(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 25)
    weights = 10 ** rng.uniform(-seed - 0.5, 0, size) * rng.choice(
        [-1, 1], size, p=[seed % 3 / 4, 1 - seed % 3 / 4]
    )
    law = es.weighted_chi2(np.repeat(weights, 2))
    points = np.concatenate([law.isf(TAILS), law.ppf(TAILS), [0]])
    upper, lower = np.transpose([partial_fractions(weights, t) for t in points])
    assert_allclose(law.sf(points), upper, rtol=1e-9)
    assert_allclose(law.cdf(points), lower, rtol=1e-9, atol=1e-150)
    assert_allclose([upper[:6], lower[6:12]], [TAILS, TAILS], rtol=1e-8)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 2), (3, 50), (2000, 1), (5000, 5000)])
def test_a_ratio_of_forms_is_an_f_variable(m, n):
    for ratio in stats.f.isf(TAILS[:4], m, n):
        law = es.weighted_chi2([1 / m, -ratio / n], [m, n])
        assert_allclose(law.sf(0), stats.f.sf(ratio, m, n), rtol=1e-8)


@pytest.mark.parametrize("t", [0.5, 5, 9.5, 10, 10.5])
def test_many_small_weights_against_a_large_one(t):
    exact = integrate.quad(
        lambda z: 2 * stats.norm.pdf(z) * stats.chi2.sf((t + z * z) * 1e3, 1e4), 0, 4, epsabs=0
    )
    assert_allclose(es.weighted_chi2([1e-3, -1], [1e4, 1]).sf(t), exact[0], rtol=1e-7)


def test_against_rubens_series():
    """A mixture of chi-square laws, whose weights are a convolution of negative binomials."""
    k = np.arange(600)
    shares = np.convolve(stats.nbinom.pmf(k, 0.5, 0.25), stats.nbinom.pmf(k, 0.5, 0.5))[:600]
    points = np.array([0.01, 4.9291, 60])
    exact = stats.chi2.sf(points[:, None] / 0.25, 3 + 2 * k) @ shares
    assert_allclose(es.weighted_chi2([1, 0.5, 0.25]).sf(points), exact, rtol=1e-10)
    assert_allclose(es.weighted_chi2([1.3848214, 2.34375]).isf(0.05), 11.363226, atol=1e-6)


def test_edges(rng):
    law = es.weighted_chi2([2, 0, 1])
    assert_array_equal(law.cdf([-np.inf, -1, 0, 1e300, np.inf, np.nan]), [0, 0, 0, 1, 1, np.nan])
    assert_array_equal(law.ppf([0, 1, np.nan]), [0, np.inf, np.nan])
    assert_array_equal(es.weighted_chi2([0]).sf([-1, 0]), [1, 0])
    assert_allclose(
        es.weighted_chi2([1, 1]).logsf([1e4, 1e12, 1e20]), [-5e3, -5e11, -5e19], rtol=1e-12
    )
    assert stats.ks_1samp(law.rvs(3000, rng), law.cdf).pvalue > 0.001
    with pytest.raises(ValueError, match=r"weights\[1\] is inf"):
        es.weighted_chi2([1, np.inf])


@pytest.mark.parametrize("other", [0.999, 0.3, 1e-5, -1e-5, -1, -300])
def test_single_degrees_of_freedom_far_in_the_tail(other):
    law = es.weighted_chi2([1, other])
    for level in (1e-2, 1e-12):
        t = law.isf(level)

        def given(z, t=t):
            return mpmath.npdf(z) * mpmath.erfc(mpmath.sqrt(max(t - other * z * z, 0) / 2)) / 1e-12

        kink = [np.sqrt(t / other)] if 0 < t / other < 400 else []
        exact = 2e-12 * mpmath.quad(given, sorted([0, 0.1, 0.5, 2, 5, 9, 20, *kink]))
        assert_allclose([law.sf(t), level], float(exact), rtol=1e-8)


@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize("negative", [0, 0.5])
def test_many_nearly_equal_weights(size, negative):
    """Their product winds about 0 many times, while a merged term takes one logarithm."""
    signs = np.where(np.arange(size) < negative * size, -0.7, 1)
    law, merged = es.weighted_chi2(signs * (1 + 1e-15 * np.arange(size))), es.weighted_chi2(signs)
    assert len(law.weights) == size
    assert_allclose(law.sf(merged.isf(TAILS)), TAILS, rtol=1e-8)
    assert_allclose(law.cdf(merged.ppf(TAILS)), TAILS, rtol=1e-8)
