import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand.smoothing import Partition, excess_threshold, partition, piecewise_regression

from support import every_holder

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


@pytest.mark.parametrize("k", [1, 2, 7, 50, 103])
def test_equal_counts(k, rng):
    x = rng.lognormal(size=103)
    cut = partition(x, k)
    assert (len(cut.counts), cut.counts.sum()) == (k, 103)
    assert np.ptp(cut.counts) <= 1
    assert_array_equal(cut.counts, np.histogram(x, cut.edges)[0])


def test_ties_stay_together():
    assert_array_equal(partition([0, 0, 0, 0, 0, 0, 1, 2, 3], 3).counts, [6, 3])
    assert_array_equal(partition([0, 1, 2, 2, 2, 2, 2, 2], 4).counts, [2, 6])
    assert_array_equal(partition([4, 4, 4], 2).counts, [3])
    assert_array_equal(partition([1, np.nextafter(1, 2)], 2).counts, [1, 1])


def test_equal_widths_and_empty_cells():
    assert_array_equal(partition(np.arange(11) / 10, 10, method="Width").counts, [1] * 9 + [2])
    cut = partition([0, 1, 9], 3, method="width")
    assert_array_equal([*cut.counts, *cut.empty], [2, 0, 1, 1])
    with pytest.warns(es.EstimandWarning, match=r"want of data in cell 1 \(from 3 to 6\)"):
        fit = piecewise_regression([0, 1, 9], [1, 2, 7], cut)
    assert_array_equal(fit([-5, 4, 9, np.nan]), [1.5, np.nan, 7, np.nan])


def test_cells_by_labels():
    cut = Partition.from_labels([["b", "u"], ["a", "v"], ["b", "u"], ["a", "u"]])
    assert_array_equal(piecewise_regression(None, [1, 5, 3, 8], cut).levels, [8, 5, 2])
    with pytest.raises(ValueError, match=r"labels\[1\] is None"):
        Partition.from_labels(["a", None])


@every_holder
def test_cell_means(hold):
    fit = piecewise_regression(hold(X_A), hold(Y_A), 2, dispersion=1)
    assert_allclose([*fit.levels, 2 * fit.excess([3, 3])], [2, 5, 15])
    assert_allclose(fit.se, 1 / np.sqrt(3))
    assert_allclose(2 * fit.critical_excess(), stats.chi2.ppf(0.95, 2))


def test_another_location():
    fit = piecewise_regression(X_A, [1, 2, 90, 4, 5, -70], 2, location=np.median)
    assert_array_equal(fit.fitted, [2, 2, 2, 4, 4, 4])
    with pytest.raises(ValueError, match="is for cell means"):
        fit.confidence_band()


def test_lines_in_cells():
    fit = piecewise_regression(X_A, Y_A, 2, degree=1, dispersion=1)
    assert_allclose([fit.centres, fit.levels, fit.coef[:, 1]], [[1, 4], [2, 5], [0.5, 0.5]])
    assert_allclose(fit.se**2, [[1 / 3, 1 / 2]] * 2)


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_cells_are_blocks_of_one_model(family, degree, rng):
    x, weights = rng.uniform(0, 3, 400), rng.uniform(1, 4, 400)
    y = rng.poisson(5 + x) + 1.0
    fit = piecewise_regression(1.7e9 + x, y, 1.7e9 + np.arange(4), degree, weights, family=family)
    fit, labels = pickle.loads(pickle.dumps(fit)), x.astype(int)
    powers = np.vander(1.7e9 + x - fit.centres[labels], degree + 1, increasing=True)
    X = np.hstack([powers * (labels == cell)[:, None] for cell in range(3)])
    whole = es.glm(X, y, family=family, weights=weights, intercept=False)
    assert_allclose([fit.coef.ravel(), fit.se.ravel()], [whole.coef, whole.se], rtol=1e-8)
    assert_allclose([fit.fitted, fit(1.7e9 + x)], [whole.fitted] * 2, rtol=1e-9)


def test_a_separated_cell_has_its_limit():
    y = [0, 0, 0, 0, 0, 1, 0, 1]
    with pytest.warns(es.EstimandWarning):
        fit = piecewise_regression(np.arange(8), y, 2, 1, family="binomial")
    assert_array_equal(fit.fitted[:4], 0)
    assert_allclose(fit.fitted[4:].sum(), 2)


def test_the_poisson_excess_and_its_thresholds():
    fit = piecewise_regression(X_A, Y_A, 2, family="poisson")
    assert_allclose(fit.excess([3, 3]), 2.2295937, atol=1e-7)
    found = [excess_threshold(5, method=method) for method in ("union", "moment", "best")]
    assert_allclose(found, [26.491587, 16.523565, 16.523565], atol=1e-6)
    assert_allclose(excess_threshold(1), np.log(40))
    assert fit.critical_excess(0.9) == excess_threshold(2, 0.9)


@pytest.mark.parametrize(
    ("family", "dispersion"), [("poisson", None), ("gamma", 0.5), ("gaussian", 4)]
)
def test_the_band_ends_where_each_cells_excess_is_critical(family, dispersion):
    fit = piecewise_regression(X_A, Y_A, 2, family=family, dispersion=dispersion)
    low, high = fit.confidence_band([0.5, 9], 0.9)
    assert np.all((low < [2, 5]) & (high > [2, 5]))
    excess = fit.excess([[low[0], 5], [high[0], 5], [2, low[1]], [2, high[1]]])
    assert_allclose(excess, np.log(2 * 2 / 0.1), rtol=1e-9)


def test_the_binary_band_covers_at_every_mean():
    counts, means = np.arange(7), np.linspace(0.001, 0.999, 999)[:, None]
    y = (np.arange(6) < counts[:, None]).ravel()
    fit = piecewise_regression(np.arange(42), y, 7, family="binomial")
    low, high = fit.confidence_band()
    covered = (low <= means) & (means <= high)
    assert (low[0], high[-1]) == (0, 1)
    assert 0.95 <= np.sum(stats.binom.pmf(counts, 6, means) * covered, axis=1).min() ** 7 < 0.999


@pytest.mark.parametrize("degree", [0, 1])
def test_the_gaussian_band_with_an_estimated_variance(degree, rng):
    x, t = np.arange(12.0), np.linspace(-300, 300, 7) if degree else np.array([0, 11])
    t = np.r_[t, np.linspace(0, 11, 45)]
    misses = 0
    for y in rng.normal(size=(1500, 12)):
        low, high = piecewise_regression(x, y, 2, degree).confidence_band(t, 0.7)
        misses += (low > 0).any() or (high < 0).any()
    assert 0.18 < misses / 1500 < 0.3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: piecewise_regression(X_A, Y_A, 2, 3), r"cell 0 \(from 0 to 2.5\) has too few"),
        (lambda: piecewise_regression(X_A, Y_A, 6, 1), "cell 0 .* has too few"),
        (lambda: piecewise_regression(X_A, Y_A, [1, 5]), r"x\[0\] is 0.0, but the edges"),
        (lambda: piecewise_regression(X_A, Y_A, [5, 0]), "increasing edges"),
        (lambda: piecewise_regression(X_A, Y_A, 7), "only 6 x"),
        (lambda: piecewise_regression(X_A, Y_A, 2, family="binomial"), r"y\[1\] is 3"),
        (lambda: piecewise_regression(X_A, Y_A, 2, family="poisson", dispersion=2), "fixes"),
        (
            lambda: piecewise_regression(X_A, Y_A, 2, family="gamma").confidence_band(),
            "dispersion=",
        ),
        (
            lambda: piecewise_regression(X_A, Y_A, 2, 1, family="poisson").confidence_band(),
            "degree",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_partition_of_other_rows_is_used_by_its_edges():
    assert_array_equal(piecewise_regression(X_A, Y_A, partition(X_A[::-1], 2)).levels, [2, 5])
