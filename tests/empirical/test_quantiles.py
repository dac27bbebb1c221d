import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es
from estimand._core import sorting

from support import every_holder, every_shape, reference_cases

HYNDMAN_FAN = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
]
every_method = pytest.mark.parametrize(
    "method", [*HYNDMAN_FAN, "lower", "higher", "midpoint", "nearest"]
)
# Exact in binary, so that NumPy's positions carry no rounding error.
DYADIC = np.arange(33) / 32


@every_method
@pytest.mark.parametrize("n", [1, 2, 3, 8, 16, 17, 500, 270_000])
def test_every_method_matches_numpy(method, n, rng):
    x, q = rng.normal(size=n), np.append(DYADIC, rng.random(9))
    expected = np.quantile(x, q, method=method)
    assert_allclose(es.quantile(x, q, method=method), expected, rtol=0, atol=1e-13)
    singly = [es.quantile(x, p, method=method.upper()) for p in q]
    assert_allclose(singly, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("case", reference_cases("r.json", "quantile"))
def test_matches_r(case):
    for kind, method in enumerate(HYNDMAN_FAN, 1):
        got = es.quantile(case["x"], case["probs"], method=method)
        assert_allclose(got, case["by_type"][str(kind)], rtol=1e-13, err_msg=method)


@every_shape
@pytest.mark.parametrize("n", [129, 1000, 20_000, 600_001])
def test_selection_matches_sorting(make, n, rng):
    x = make(rng, n)
    ordered = np.sort(x)
    for rank in [1, 2, n // 2, n // 2 + 1, n - 1, n, *rng.integers(1, n, 6)]:
        assert es.order_statistics(x, rank) == ordered[rank - 1]
    for count in (2, 200, 5000):
        ranks = rng.integers(1, n + 1, count)
        assert_array_equal(es.order_statistics(x, ranks), ordered[ranks - 1])


@pytest.mark.parametrize("distinct", [2, 3, 10, 100])
def test_neighbours_across_ties(distinct, rng):
    x = rng.integers(distinct, size=(3000, 200)).astype(float)
    for q in (0.003, 0.33, 0.5, 0.9, 0.999):
        assert_allclose(es.quantile(x, q, axis=1), np.quantile(x, q, axis=1), rtol=1e-13)


def test_a_misleading_subsample_changes_nothing(rng):
    n = 300_000
    x = rng.random(n)
    x[sorting.sorted_subsample(np.arange(n), int(n ** (2 / 3) / 3)).astype(int)] += 5
    assert es.quantile(x, 0.5) == np.median(x)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (2, 0), (0, 1, 2)])
@pytest.mark.parametrize("q", [0.3, [0.3], [[0.1, 0.5], [0.7, 1]]])
@pytest.mark.parametrize("keepdims", [False, True])
def test_shapes_match_numpy(axis, q, keepdims, rng):
    x = np.asfortranarray(rng.normal(size=(4, 5, 7)))
    assert_allclose(
        es.quantile(x, q, axis, keepdims=keepdims),
        np.quantile(x, q, axis, keepdims=keepdims),
        atol=1e-14,
        strict=True,
    )


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (2, 0), (2, 0, 1)])
@pytest.mark.parametrize("full", [False, True])
def test_weights_along_any_axes(axis, full, rng):
    x, axes = np.asfortranarray(rng.normal(size=(4, 5, 7))), np.ravel(axis)
    weights = rng.random(x.shape if full else np.take(x.shape, axes))
    got = es.quantile(x, DYADIC, axis, weights=weights, method="inverted_cdf")

    # NumPy mishandles weights with several axes, so it is given them merged into one.
    def merged(a):
        a = np.moveaxis(a, axes, range(len(axes)))
        return a.reshape(-1, *a.shape[len(axes) :])

    weights = merged(weights) if full else weights.ravel()
    expected = np.quantile(merged(x), DYADIC, 0, weights=weights, method="inverted_cdf")
    assert_array_equal(got, expected)


def test_several_long_rows(rng):
    x = rng.normal(size=(270_000, 3))
    assert_allclose(es.quantile(x, [0.1, 0.5], 0), np.quantile(x, [0.1, 0.5], 0), rtol=1e-12)


@pytest.mark.parametrize("n", [3, 49, 50, 997, 10_000])
def test_inverse_ecdf_at_k_over_n_is_the_kth_value(n):
    k = np.arange(1, n + 1)
    for options in ({}, {"weights": np.full(n, 0.1)}, {"frequencies": np.full(n, 3)}):
        assert_array_equal(es.quantile(k, k / n, method="inverted_cdf", **options), k)
    assert_array_equal(es.quantile(k, np.float32(k / n), method="inverted_cdf"), k)
    assert_array_equal(es.quantile(k, k[:-1] / n + 1e-12, method="inverted_cdf"), k[1:])


def test_infinities():
    got = es.quantile([7, -np.inf, 2, np.inf, 4], [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])
    assert_array_equal(got, [-np.inf, -np.inf, 2, 4, 7, np.inf, np.inf])


def test_range_wider_than_the_dtype():
    assert_array_equal(es.quantile(np.int8([-110, 90]), [0.25, 0.5]), [-60, -10])
    assert_allclose(es.quantile([-1.2e308, 1.6e308], [0.25, 0.5]), [-5e307, 2e307], rtol=1e-14)


@pytest.mark.parametrize(("base", "dtype"), [(2**62, "i8"), (-(2**62), "i8"), (2**63, "u8")])
def test_large_integers_are_exact(base, dtype):
    x = np.array([base + k for k in (3, 0, 4, 1, 2)], dtype=dtype)
    assert es.order_statistics(x, [1, 2, 5]).tolist() == [base, base + 1, base + 4]
    assert es.quantile(x, 0.5, method="lower").item() == base + 2
    assert es.quantile(x, 0.5, method="lower", frequencies=[9, 1, 1, 1, 1]).item() == base + 3


@every_method
@pytest.mark.parametrize("n", [12, 3000])
def test_frequencies_equal_repeated_values(method, n, rng):
    x, counts = rng.normal(size=n), rng.integers(0, 4, n)
    assert_allclose(
        es.quantile(x, DYADIC, method=method, frequencies=counts),
        np.quantile(np.repeat(x, counts), DYADIC, method=method),
        atol=1e-13,
    )


@pytest.mark.parametrize("scale", [1e-310, 1, 5e307])
def test_weights_have_no_units_and_zero_weights_no_effect(scale):
    weights = scale * np.array([0, 1, 2, 1, 0])
    got = es.quantile([0, 1, 2, 3, 4], [0, 0.25, 0.75, 1], method="inverted_cdf", weights=weights)
    assert_array_equal(got, [1, 1, 2, 3])


@pytest.mark.parametrize("n", [9, 700, 280_000])
@pytest.mark.parametrize("q", [0.5, [0.1, 0.2, 0.5, 0.8, 0.9]])
@pytest.mark.parametrize("weighted", [False, True])
def test_nan_policies(n, q, weighted, rng):
    x = rng.normal(size=(2, n))
    x[1, [3, n - 1]] = np.nan
    options = {"frequencies": np.ones(n)} if weighted else {}
    assert_allclose(es.quantile(x, q, 1, **options), np.quantile(x, q, 1), atol=1e-14)
    omitted = es.quantile(x, q, 1, nan_policy="omit", **options)
    assert_allclose(omitted, np.nanquantile(x, q, 1), atol=1e-14)
    with pytest.raises(ValueError, match=r"a\[1, 3\] is nan"):
        es.quantile(x, q, 1, nan_policy="raise", **options)


def test_masked_entries_are_left_out_but_nan_is_not():
    x = np.ma.masked_array([[1, 99, 3], [1, np.nan, 5], [np.nan, 0, 5]], [[0, 1, 0]] * 3)
    assert_array_equal(es.quantile(x, 0.5, axis=1), [2, 3, np.nan])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="Int64"),
        pl.Series([1, None, 0]),
        pa.chunked_array([[1, None], [0]]),
        [1, None, 0],
    ],
)
def test_nulls_are_nan(column):
    assert np.isnan(es.quantile(column, 0.5))
    assert es.quantile(column, 0.5, nan_policy="omit") == 0.5


@every_holder
@pytest.mark.parametrize("shape", [(300,), (41, 3)])
def test_any_container(hold, shape, rng):
    x = rng.integers(200, size=shape).astype(float)
    held = hold(x.copy())
    assert_allclose(es.quantile(held, 0.3, axis=0), np.quantile(x, 0.3, axis=0), rtol=1e-14)
    assert_array_equal(np.asarray(held, dtype=float), x)


def test_empty_samples():
    for call in (
        lambda: es.quantile([], 0.5),
        lambda: es.quantile([np.nan], 0.5, nan_policy="omit"),
        lambda: es.quantile([1], 0.5, frequencies=[0]),
    ):
        with pytest.warns(es.EstimandWarning, match="no observations") as caught:
            assert np.isnan(call())
        assert caught[0].filename == __file__
    assert es.quantile(np.empty((0, 4)), [0.5], axis=1).shape == (1, 0)
    assert es.quantile([1, 2], []).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.quantile([1], 50), r"q is 50, but probabilities lie in \[0, 1\]"),
        (lambda: es.quantile([1], [0.5, np.nan]), r"q\[1\] is nan"),
        (lambda: es.quantile([1], 0.5, method="type7"), "method must be one of"),
        (lambda: es.quantile([1], 0.5, weights=[1]), "weights need method='inverted_cdf'"),
        (lambda: es.quantile([1, 2], 0.5, frequencies=[1, 0.5]), r"frequencies\[1\].*whole"),
        (lambda: es.quantile([1, 2], 0.5, frequencies=[1, -1]), r"frequencies\[1\] is -1"),
        (lambda: es.quantile([1, 2], 0.5, frequencies=[1]), "frequencies has shape"),
        (lambda: es.quantile([1, 2], 0.5, axis=1), "out of bounds"),
        (lambda: es.quantile([[1], [1, 2]], 0.5), "not a rectangular array"),
        (lambda: es.order_statistics([1, 2], 0), "from 1 to the sample size, 2"),
        (lambda: es.order_statistics([1, 2], 1.5), "whole numbers"),
        (lambda: es.order_statistics([1, np.nan], 1), r"a\[1\] is nan"),
        (lambda: es.order_statistics([1, np.nan], 2, nan_policy="omit"), "only 1 values"),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("x", [["1", "2"], [1j], np.array([1], "M8[s]"), pd.Series(["1"])])
def test_things_that_are_not_real_numbers(x):
    with pytest.raises(TypeError, match="a must hold real numbers"):
        es.quantile(x, 0.5)


@every_shape
@pytest.mark.parametrize("n", [1, 33, 700, 40_000])
def test_one_quantile_takes_a_short_cut_to_the_same_value(make, n, rng):
    x = make(rng, n)
    ordered = np.sort(x)
    for q in (0.0, 0.003, 0.5, 0.9, 1.0):
        assert es.quantile(x, q, method="lower") == ordered[int(q * (n - 1) + 1e-9)]
        assert_array_equal(es.quantile(x, q), es.quantile(ordered, [q])[0])
    x[n // 3] = np.nan
    assert np.isnan(es.quantile(x, 0.5))


@every_shape
def test_long_weighted_samples_match_their_repeats(make, rng):
    x, counts = make(rng, 20_000), rng.integers(0, 4, 20_000)
    repeated = np.sort(np.repeat(x, counts))
    ranks = np.append([1, 2, len(repeated)], rng.integers(1, len(repeated), 20))
    q = ranks / len(repeated)
    found = es.quantile(x, np.append(q, 0), weights=counts / 10, method="inverted_cdf")
    assert_array_equal(found, repeated[np.append(ranks - 1, 0)])
    assert_array_equal(es.quantile(x, q, frequencies=counts), es.quantile(repeated, q))
    hidden = np.ma.masked_array(x, counts == 0)
    assert_array_equal(es.order_statistics(hidden, [1, 777]), np.sort(x[counts > 0])[[0, 776]])


@pytest.mark.parametrize("hold", [list, lambda v: pd.Series(v, dtype="Int64"), pl.Series, pa.array])
def test_huge_integers_stay_exact_beside_nulls(hold):
    base, omit = 2**60, {"nan_policy": "omit"}
    x = hold([base + 3, None, base + 1, base + 2])
    assert es.order_statistics(x, [1, 2, 3], **omit).tolist() == [base + 1, base + 2, base + 3]
    assert es.ecdf(x, **omit)(base + 1) == 1 / 3
    assert_array_equal(es.rankdata(x, **omit), [3, np.nan, 1, 2])
    assert es.mannwhitneyu(x, [base], **omit).statistic == 3


def test_batches_of_every_short_length(rng):
    for n in range(1, 131):
        x = rng.normal(size=(19, n)).round(1)
        ranks = rng.integers(1, n + 1, 2)
        assert_array_equal(es.order_statistics(x, ranks), np.sort(x)[:, ranks - 1].T)
        columns = np.ascontiguousarray(x.T)
        assert_array_equal(es.order_statistics(columns, np.arange(n) + 1, 0), np.sort(columns, 0))
        assert_array_equal(es.order_statistics(x[::-1, ::-1], n), x.max(axis=1)[::-1])


def test_a_nan_among_many_ties(rng):
    x = rng.poisson(4, 300_000) * 1.0
    x[12_345] = np.nan
    assert np.isnan(es.quantile(x, [0.1, 0.9])).all()
    q = np.arange(11) / 10
    assert_array_equal(es.quantile(x, q, nan_policy="omit"), np.nanquantile(x, q))
