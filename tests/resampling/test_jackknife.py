import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.resampling import influence, u_statistic

from support import every_holder

D = np.array([1.0, 2, 4, 7, 11])


@pytest.mark.parametrize("statistic", [np.var, lambda x: x.var()])
def test_plug_in_variance(statistic):
    result = es.jackknife((D,), statistic)
    assert_allclose(result.values, [11.5, 13.6875, 16.1875, 15.25, 5.25])
    assert_allclose([result.bias, result.corrected, result.variance], [-3.3, 16.5, 60.84375])
    assert_allclose(result.pseudo_values, [20, 11.25, 1.25, 5, 45])


def test_mean_and_its_square():
    assert_allclose(es.jackknife((D,), lambda x: x.mean() ** 2).corrected, 21.7)
    result = es.jackknife((D,), np.mean)
    assert_allclose(result.pseudo_values, D)
    assert_allclose(result.influence, D - 5)
    assert_allclose(result.variance, 3.3)
    assert_allclose(
        result.confidence_interval(0.9), stats.ttest_1samp(D, 0).confidence_interval(0.9)
    )


def test_a_long_sample_with_an_offset(rng):
    x = rng.normal(size=300_000) + 1e9
    result = es.jackknife((x,), np.mean)
    assert_allclose(result.standard_error, stats.sem(x - 1e9), rtol=1e-10)
    assert_allclose(result.pseudo_values, x, rtol=1e-15)


def test_the_median_warns_of_its_inconsistency():
    with pytest.warns(es.EstimandWarning, match="consistently"):
        assert_allclose(es.jackknife((D[:4],), np.median).variance, 3 * (4 - 2) ** 2 / 4)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
@pytest.mark.parametrize("statistic", [np.mean, lambda x: x.mean()])
def test_delete_d_of_a_mean(d, statistic):
    assert_allclose(es.jackknife((D,), statistic, d=d).variance, 3.3)


def test_delete_d(rng):
    assert_allclose(es.jackknife((D,), np.median, d=2).variance, 5.715)
    assert_allclose(es.jackknife((D,), lambda x: np.median(x), d=2, batch=3).variance, 5.715)
    assert_allclose(es.jackknife((D,), np.var, d=2).corrected, 16.5)
    x = rng.normal(size=200)
    assert_allclose(
        es.jackknife((x,), np.mean, d=60, rng=1).variance, x.var(ddof=1) / 200, rtol=0.06
    )
    with pytest.raises(ValueError, match="need d=1"):
        _ = es.jackknife((D,), np.mean, d=2).pseudo_values


def test_groups_are_the_units(rng):
    x = rng.normal(size=(6, 4))
    result = es.jackknife((x.T.ravel(),), np.mean, cluster=list("abcdef") * 4)
    assert_allclose(result.pseudo_values, x.mean(axis=1))
    assert_allclose([result.standard_error, result.df], [stats.sem(x.mean(axis=1)), 5])


def test_two_samples_and_vectors(rng):
    x, y = rng.normal(size=(12, 2)), rng.normal(size=(7, 2))
    result = es.jackknife((x, y), "mean_difference")
    assert_allclose(result.covariance, np.cov(x.T) / 12 + np.cov(y.T) / 7)
    assert_allclose(result.variance, np.diag(result.covariance))


def test_missing_values():
    x = np.array([[*D, np.nan], [*D, 5]])
    with pytest.raises(ValueError, match=r"data\[0\]\[0, 5\] is nan"):
        es.jackknife((x,), np.mean, axis=1)
    result = es.jackknife((x,), np.mean, axis=1, nan_policy="omit")
    assert_allclose(result.standard_error, stats.sem(x, axis=1, nan_policy="omit"))


@every_holder
def test_any_container(hold):
    assert_allclose(es.jackknife((hold(D),), np.var).corrected, 16.5)
    assert_allclose(u_statistic(hold(D), lambda x, y: abs(x - y)).statistic, 5)


def weighted_variance(x, weights):
    return weights @ (x - weights @ x) ** 2


@pytest.mark.parametrize("statistic", ["variance", weighted_variance])
def test_influence_of_the_variance(statistic):
    result = influence((D,), statistic)
    assert_allclose(result.influence, [2.8, -4.2, -12.2, -9.2, 22.8], rtol=1e-8)
    assert_allclose(result.influence.sum(), 0, atol=1e-7)
    assert_allclose([result.statistic, result.variance], [13.2, 31.152], rtol=1e-8)
    assert_allclose(result.confidence_interval(), stats.norm.interval(0.95, 13.2, 31.152**0.5))
    points = np.array([-3, 5, 40])
    assert_allclose(influence((D,), statistic, at=(points,)).influence, (points - 5) ** 2 - 13.2)


def test_influence_of_a_correlation_and_a_trimmed_mean(rng):
    x, y = stats.zscore(rng.normal(size=(2, 43)), axis=1)
    expected = x * y - np.mean(x * y) * (x**2 + y**2) / 2
    assert_allclose(influence((x + 1e3, y), "pearson").influence, expected, atol=1e-7)
    winsorised = np.clip(x, *np.sort(x)[[4, -5]])
    assert_allclose(
        influence((x,), "trimmed_mean").influence, (winsorised - winsorised.mean()) / 0.8, atol=1e-7
    )
    with pytest.raises(ValueError, match="not smooth"):
        influence((x,), np.median)


@pytest.mark.parametrize("kernel", ["variance", lambda x, y: (x - y) ** 2 / 2])
def test_the_variance_is_a_u_statistic(kernel):
    result = u_statistic(D + 1e9, kernel)
    assert_allclose(result.statistic, 16.5)
    assert_allclose(result.variance, es.jackknife((D,), lambda x: x.var(ddof=1)).variance)


@pytest.mark.parametrize("kernel", ["Gini", lambda x, y: abs(x - y)])
def test_mean_absolute_difference(kernel):
    result = u_statistic(D, kernel)
    assert_allclose([result.statistic, result.variance], [5, 3.066667], atol=1e-6)


def test_named_kernels_match_all_pairs(rng):
    x = rng.integers(20, size=(400, 2))
    for name, data, kernel in [
        ("kendall", x, lambda a, b: np.sign(a - b).prod(axis=1)),
        ("gini", x[:, 0], lambda a, b: abs(a - b)),
    ]:
        named, plain = u_statistic(data, name), u_statistic(data, kernel, workers=2)
        assert_allclose(named.statistic, plain.statistic)
        assert_allclose(named.influence, plain.influence, atol=1e-11)


def test_higher_degrees(rng):
    def kernel(a, b, c):
        return np.maximum(np.maximum(a, b), c)

    def by_hand(x):
        return np.mean([max(subset) for subset in itertools.combinations(x, 3)])

    x = rng.normal(size=9)
    result, expected = u_statistic(x, kernel, degree=3), es.jackknife((x,), by_hand)
    assert_allclose([result.statistic, result.variance], [expected.statistic, expected.variance])


def test_random_subsets_add_their_own_error(rng):
    x = rng.normal(size=5000)
    complete = u_statistic(x, "gini")
    result = u_statistic(x, lambda a, b: abs(a - b), n_subsets=10_000, rng=1)
    simulation = (2 * x.var() - complete.statistic**2) / 10_000
    assert abs(result.statistic - complete.statistic) < 4 * simulation**0.5
    assert_allclose(result.variance, complete.variance + simulation, rtol=0.15)


def test_bad_kernels():
    with pytest.raises(ValueError, match="must be symmetric"):
        u_statistic(D, np.subtract)
    with pytest.raises(ValueError, match="kernel gave shape"):
        u_statistic(D, lambda x, y: np.sum(x * y))
    with pytest.warns(es.EstimandWarning, match="no standard error"):
        assert u_statistic(D[:2], "gini").statistic == 1
