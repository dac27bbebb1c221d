import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

from support import every_holder


def test_matches_scipy(rng):
    x, t = rng.normal(size=500).round(1), rng.normal(size=(20, 3)).round(1)
    F, peer = es.ecdf(x), scipy.stats.ecdf(x).cdf
    assert_allclose(F(t), peer.evaluate(t), rtol=1e-15)
    assert_array_equal(F.points, peer.quantiles)
    assert_allclose(F.probabilities, peer.probabilities, rtol=1e-15)
    assert_array_equal(pickle.loads(pickle.dumps(F))(t), F(t))


def test_nan_never_counts():
    with pytest.raises(ValueError, match=r"sample\[1\] is nan"):
        es.ecdf([3, np.nan, 1, 2])
    F = es.ecdf([3, np.nan, 1, 2, np.nan], nan_policy="omit")
    assert F.n == 3
    assert_array_equal(F([2, 3, np.nan, -np.inf, np.inf]), [2 / 3, 1, np.nan, 0, 1])
    assert np.isnan(F(np.nan))


def test_weights_and_masks_stay_aligned():
    x = np.ma.masked_array([5, 1, np.nan, 2, 9, 7], [1, 0, 0, 0, 0, 0])
    F = es.ecdf(x, [9, 1, 9, 3, 0, np.nan], nan_policy="omit")
    assert_array_equal(F.points, [1, 2])
    assert_array_equal(F([0, 1, 2]), [0, 0.25, 1])


@pytest.mark.parametrize("kind", [None, "weights", "frequencies"])
def test_quantile_inverts_the_function(kind, rng):
    x = rng.normal(size=3000)
    mass = {"weights": rng.random(3000), "frequencies": rng.integers(1, 9, 3000)}
    F = es.ecdf(x, **({kind: mass[kind]} if kind else {}))
    assert_array_equal(F.quantile(F(x)), x)
    assert F.quantile(0) == x.min()


def test_band_is_massarts():
    F = es.ecdf([1, 2, 3], frequencies=[10, 70, 20])
    radius = np.sqrt(np.log(40) / 200)
    assert_allclose(
        F.confidence_band(), [[0, 0.8 - radius, 1 - radius], [0.1 + radius, 0.8 + radius, 1]]
    )
    assert_allclose(F.confidence_band(0.0), [0, radius])


@pytest.mark.parametrize("n", [5, 100, 10_000])
@pytest.mark.parametrize("level", [0.8, 0.99])
def test_band_covers_by_the_exact_kolmogorov_law(n, level):
    radius = es.ecdf(np.arange(n)).confidence_band(-1, confidence_level=level).high
    assert level <= scipy.stats.kstwo(n).cdf(radius) < 1 - (1 - level) / 4


def test_large_integers_are_exact():
    F = es.ecdf(2**62 + np.arange(4))
    assert_array_equal(F(2**62 + np.arange(-1, 4)), [0, 0.25, 0.5, 0.75, 1])
    assert_array_equal(F([2.0**62, -np.inf, 1e30, np.nan]), [0.25, 0, 1, np.nan])
    assert_array_equal(F(np.uint64([2**62 + 1, 2**63])), [0.5, 1])
    assert F.quantile(0.5).item() == 2**62 + 1


@every_holder
def test_any_container(hold):
    x, counts = np.array([4.0, 1, 4, 9]), np.array([1.0, 2, 3, 2])
    assert_array_equal(es.ecdf(hold(x))(hold(x)), [0.75, 0.25, 0.75, 1])
    assert_array_equal(es.ecdf(hold(x), frequencies=hold(counts))(x), [0.75, 0.25, 0.75, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.ecdf([]), "no observations"),
        (lambda: es.ecdf([1], [0]), "no observations with weights"),
        (lambda: es.ecdf([[1, 2], [3, 4]]), "one-dimensional"),
        (lambda: es.ecdf([1, 2], [1]), "weights has 1 rows, but sample has 2"),
        (lambda: es.ecdf([1], [1], frequencies=[1]), "not both"),
        (lambda: es.ecdf([1], [1]).confidence_band(), "pass them as frequencies"),
        (lambda: es.ecdf([1]).confidence_band(confidence_level=95), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("rare", [0, 0.3])
def test_heavy_ties_are_counted(rare, rng):
    """With many rare values the table overflows, and the sample is sorted after all."""
    x = np.where(
        rng.random(70_000) < rare, rng.normal(size=70_000), rng.normal(size=70_000).round()
    )
    F, (points, counts) = es.ecdf(x), np.unique(x, return_counts=True)
    assert_array_equal(F.points, points)
    assert_array_equal(F.probabilities, counts.cumsum() / len(x))
    assert_array_equal(F.quantile(np.arange(1, 8) / 7), np.sort(x)[9999::10_000])
