"""Intervals for scales, and data whose squares no float holds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand import hypotests as ht

X, Y = np.array([1.0, 2, 4, 7, 11]), np.array([3.0, 4, 4, 6, 5, 9, 2])
extreme = pytest.mark.parametrize("scale", [1e-200, 1e200])


def test_equal_tailed_intervals_are_the_classical_ones():
    found = ht.VarianceTest(3, method="equal-tails")(X).confidence_interval(0.9)
    assert_allclose(found, 66 / stats.chi2(4).ppf([0.95, 0.05]), rtol=1e-12)
    ratio = X.var(ddof=1) / Y.var(ddof=1)
    found = ht.VarianceRatioTest((2, 3), method="equal-tails")(X, Y).confidence_interval()
    assert_allclose(found, ratio / stats.f(4, 6).ppf([0.975, 0.025]), rtol=1e-12)
    found = ht.VarianceRatioTest(alternative="less")(X, Y).confidence_interval()
    assert_allclose(found, [0, ratio / stats.f(4, 6).ppf(0.05)], rtol=1e-12)
    assert_allclose(ht.UniformEndpointTest(20)(X).confidence_interval(), [11, 11 / 0.05**0.2])


@pytest.mark.parametrize("method", ["unbiased", "likelihood-ratio"])
@pytest.mark.parametrize(("test", "data"), [(ht.VarianceTest, [X]), (ht.VarianceRatioTest, [X, Y])])
def test_an_interval_ends_where_its_test_rejects(test, data, method):
    for end in test(1, method=method)(*data).confidence_interval():
        assert_allclose(test(end, method=method)(*data).pvalue, 0.05, rtol=1e-8)


@extreme
def test_variances_in_extreme_units(scale):
    test = ht.VarianceRatioTest()
    assert_allclose(test(X * scale, Y * scale), test(X, Y), rtol=1e-12)
    null = scale**1.5
    assert_allclose(ht.VarianceTest(null)(X * scale).statistic, 66 * scale**0.5, rtol=1e-12)


@extreme
def test_an_analysis_of_variance_in_extreme_units(scale):
    y, groups = np.append(X, Y), np.arange(12) // 4
    plain = ht.anova(y, groups)
    with pytest.warns(es.EstimandWarning, match="no float holds the sums of squares"):
        scaled = ht.anova(y * scale, groups)
    assert_allclose(scaled.pvalue, plain.pvalue, rtol=1e-12)
    for read in (
        lambda table: table.sigma,
        lambda table: table.means()["mean"],
        lambda table: table.effects()["se"],
        lambda table: table.contrasts(weights=[1, 1, 0]).confidence_interval,
    ):
        assert_allclose(np.divide(read(scaled), scale), read(plain), rtol=1e-12)


@extreme
def test_a_fitted_normal_in_extreme_units(scale):
    plain = ht.goodness_of_fit(stats.norm, Y, n_resamples=99, rng=1)
    scaled = ht.goodness_of_fit(stats.norm, Y * scale, n_resamples=99, rng=1)
    assert_allclose([*scaled, *scaled.estimate / scale], [*plain, *plain.estimate], rtol=1e-12)
    with pytest.warns(es.EstimandWarning, match="no float holds the fitted variance"):
        assert ht.goodness_of_fit("normal", Y * scale, n_resamples=99, rng=1).pvalue == plain.pvalue
    with pytest.raises(ValueError, match="no float holds its variance"):
        ht.likelihood_ratio_test("normal", Y * scale, {"mean": 0})
    with pytest.raises(ValueError, match="no float holds its variance"):
        ht.grouped_chi_square_test(Y * scale, "normal")


@extreme
def test_a_linear_hypothesis_in_extreme_units(scale):
    design = np.column_stack([Y, np.arange(7)])
    plain, scaled = (ht.LinearHypothesis(x, "x1")(Y**2) for x in (design, design * [scale, 1]))
    assert_allclose(scaled.statistic, plain.statistic, rtol=1e-10)
    assert_allclose(scaled.restricted_coef[::2], plain.restricted_coef[::2], rtol=1e-10)


def test_an_exact_fit_is_not_significant():
    with pytest.warns(es.EstimandWarning):
        assert np.isnan(ht.LinearHypothesis(X, "x1")(0.1 + 0.3 * X).pvalue)
