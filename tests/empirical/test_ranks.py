import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import estimand as es

from support import every_holder, every_shape

METHODS = ["average", "min", "max", "dense", "ordinal"]
every_method = pytest.mark.parametrize("method", METHODS)


@every_shape
@pytest.mark.parametrize("n", [1, 9, 128, 129, 1500, 17_000])
def test_ranks_are_scipys(make, n, rng):
    x = make(rng, n)
    for method in METHODS:
        # From 1.18 on, SciPy gives whole ranks as floats.
        expected = stats.rankdata(x, method).astype(float if method == "average" else np.int64)
        assert_array_equal(es.rankdata(x, method), expected, strict=True)


@every_method
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
def test_axes_and_missing_values(method, axis, nan_policy, rng):
    x = rng.choice([-np.inf, -0.0, 0.0, 1, 2, 3, np.inf], size=(5, 140, 3))
    x[rng.random(x.shape) < 0.02] = np.nan
    options = {"axis": axis, "nan_policy": nan_policy}
    assert_array_equal(es.rankdata(x, method, **options), stats.rankdata(x, method, **options))


@pytest.mark.parametrize("shape", [(6000, 30), (3, 40_000), (1, 300_000)])
def test_threaded_batches(shape, rng):
    x = rng.normal(size=shape).round(2)
    assert_array_equal(es.rankdata(x, axis=1, workers=2), stats.rankdata(x, axis=1))


@every_holder
def test_any_container(hold):
    x = np.array([[3.0, 1], [3, 0], [2, 7]])
    assert_array_equal(es.rankdata(hold(x), axis=0), [[2.5, 2], [2.5, 1], [1, 3]])
    assert_array_equal(es.rankdata(hold(x[:, 0].copy()), "min"), [2, 2, 1])


def test_huge_integers_text_and_dates_keep_their_order():
    assert_array_equal(es.rankdata(2**62 + np.array([2, 0, 1, 1])), [4, 1, 2.5, 2.5])
    assert_array_equal(es.rankdata(["pear", "fig", "plum"]), [2, 1, 3])
    assert_array_equal(es.rankdata([2**70 + 1, 2**70]), [2, 1])
    for hold in (list, pd.Series):
        assert_array_equal(es.rankdata(hold(["b", np.nan, "a"]), nan_policy="omit"), [2, np.nan, 1])
    dates = pd.Series(pd.to_datetime(["2020-03-01", None, "2019-01-01"]))
    assert_array_equal(es.rankdata(dates, nan_policy="omit"), [2, np.nan, 1])


def test_masked_empty_and_refused():
    x = np.ma.masked_array([5, np.nan, 1, 0], [0, 1, 0, 1])
    assert_array_equal(es.rankdata(x, nan_policy="raise"), [2, np.nan, 1, np.nan])
    assert es.rankdata(np.empty((3, 0)), axis=1).shape == (3, 0)
    assert es.rankdata([]).shape == (0,)
    with pytest.raises(ValueError, match=r"a\[1\] is nan"):
        es.rankdata(x.data, nan_policy="raise")
    with pytest.raises(ValueError, match="method must be"):
        es.rankdata([1], "first")


def test_antiranks_are_the_inverse_permutation(rng):
    x = rng.normal(size=50)
    assert_array_equal(es.rankdata(x), (x <= x[:, None]).sum(axis=1))
    assert_array_equal(es.rankdata(x, "ordinal")[np.argsort(x)], np.arange(1, 51))
