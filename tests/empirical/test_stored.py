"""Quantiles of Dask arrays and memory maps are exactly those in memory."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import estimand as es
from estimand._core import chunks
from estimand.empirical import streaming

from support import every_shape

LEVELS = [0, 1e-4, 0.1, 0.25, 0.5, 0.9, 1]


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    """So that these arrays take several rounds of narrowing."""
    monkeypatch.setattr(streaming, "GATHERED", 50)
    monkeypatch.setattr(chunks, "LARGE_BYTES", 0)
    with dask.config.set(scheduler="synchronous"):
        yield


@every_shape
def test_any_distribution(make, rng):
    x = make(rng, 100_001)
    stored = da.from_array(x, ((30_000, 0, 1, 70_000),))
    assert_array_equal(
        es.quantile(stored, LEVELS, method="lower"), np.quantile(x, LEVELS, method="lower")
    )
    assert_array_equal(es.quantile(stored, LEVELS), es.quantile(x, LEVELS))


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), -1])
@pytest.mark.parametrize("source", ["map", "dask"])
def test_axes_and_missing_values(axis, source, rng, tmp_path):
    x = np.asfortranarray(rng.normal(size=(3, 60, 4)).astype(np.float32))
    x[1, 7, 2] = np.nan
    np.save(tmp_path / "x.npy", x)
    stored = da.from_array(x, (2, 25, 3)) if source == "dask" else np.load(tmp_path / "x.npy", "r")
    for options in ({"nan_policy": "omit", "keepdims": True}, {"method": "hazen"}):
        found = es.quantile(stored, [0.3, 0.5], axis, **options)
        assert_array_equal(found, es.quantile(x, [0.3, 0.5], axis, **options), strict=True)
    with pytest.raises(ValueError, match="missing values are not allowed"):
        es.quantile(stored, 0.5, axis, nan_policy="raise")


def test_large_integers_stay_exact(rng):
    x = 2**62 + rng.integers(5000, size=20_000)
    found = es.order_statistics(da.from_array(x, 3000), [1, 777, 20_000])
    assert_array_equal(found, np.sort(x)[[0, 776, -1]], strict=True)


def test_masks_filters_and_no_data(rng):
    x = rng.normal(size=1000)
    stored, expected = da.from_array(x, 300), np.median(x[x > 0])
    assert es.quantile(stored[stored > 0], 0.5) == expected
    assert es.quantile(da.ma.masked_less(stored, 0), 0.5) == expected
    with pytest.warns(es.EstimandWarning, match="no observations"):
        assert np.isnan(es.quantile(stored[stored > 99], 0.5))
