import numpy as np
import pytest
from numpy.testing import assert_array_equal

from estimand._core import sorting

from support import every_shape


@every_shape
def test_sort_matches_numpy(make, rng):
    x = make(rng, 400_001)
    assert_array_equal(sorting.sort(x, workers=2), np.sort(x))


def test_sort_puts_nan_last(rng):
    x = rng.normal(size=300_000)
    x[[5, 77_777]] = np.nan, -np.nan
    assert_array_equal(sorting.sort(x, workers=2), np.sort(x))


@every_shape
@pytest.mark.parametrize("n", [1, 1024, 1025, 300_000])
def test_order_is_the_stable_one(make, n, rng):
    x = make(rng, n)
    values, order = sorting.sort_with_order(x, workers=2)
    assert_array_equal(order, np.argsort(x, kind="stable"))
    assert_array_equal(values, x[order])


@every_shape
@pytest.mark.parametrize(("n", "m"), [(1, 3), (7, 100), (5000, 1500), (1_100_000, 70_000)])
def test_search_matches_numpy(make, n, m, rng):
    points, queries = np.sort(make(rng, n)), make(rng, m)
    queries[::3] = rng.choice(points, len(queries[::3]))
    assert_array_equal(
        sorting.count_at_most(points, queries, 2), np.searchsorted(points, queries, side="right")
    )


@pytest.mark.parametrize("shape", [(1, 300_000), (9000, 30), (2, 40_000), (3, 5)])
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_rows_of_several_arrays(shape, workers, rng):
    arrays = list(rng.normal(size=(2, *shape)))
    arrays[0].sort()
    arrays[0][0, 1] = np.nan
    assert_array_equal(sorting.sort_each(arrays, workers), np.sort(arrays))
