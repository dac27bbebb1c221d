import pickle

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from estimand.smoothing import band_cholesky, band_least_squares

from support import every_holder


def dense_design(rows, starts, size):
    X = np.zeros((len(rows), size + rows.shape[1]))
    np.put_along_axis(X, starts[:, None] + np.arange(rows.shape[1]), rows, axis=1)
    return X[:, :size]


@pytest.mark.parametrize(("n", "width"), [(1, 1), (2, 4), (9, 1), (30, 2), (30, 4), (150, 70)])
def test_cholesky(n, width, rng):
    bands = rng.normal(size=(width, n))
    bands[0] = 3 * width + rng.random(n)
    A = sum(np.diag(band[: n - k], -k) for k, band in enumerate(bands[:n]))
    A = A + np.tril(A, -1).T
    factor, b = pickle.loads(pickle.dumps(band_cholesky(bands))), rng.normal(size=(n, 3))
    assert_allclose(factor.solve(b), np.linalg.solve(A, b), atol=1e-14)
    assert_allclose(factor.solve(b[:, 0]), np.linalg.solve(A, b[:, 0]), atol=1e-14)
    assert_allclose(factor.logdet, np.linalg.slogdet(A)[1], rtol=1e-13)
    for k in range(min(width, n)):
        assert_allclose(factor.bands[k, : n - k], np.diag(np.linalg.cholesky(A), -k), atol=1e-13)
        assert_allclose(factor.inverse_bands[k, : n - k], np.diag(np.linalg.inv(A), k), atol=1e-14)


@pytest.mark.parametrize("unit", [1, 1e-170, 1e170])
def test_least_squares_in_any_order(unit, rng):
    rows, starts = rng.normal(size=(200, 4)), rng.integers(17, size=200)
    y, X = rng.normal(size=(200, 2)), dense_design(rows, starts, 20)
    coef, rss, factor = band_least_squares(rows * unit, starts, y)
    expected, expected_rss, *_ = np.linalg.lstsq(X, y)
    assert_allclose(coef * unit, expected, atol=1e-13)
    assert_allclose(rss, expected_rss, rtol=1e-13)
    assert_allclose(factor.logdet - 40 * np.log(unit), np.linalg.slogdet(X.T @ X)[1], rtol=1e-12)


def test_leverages_and_rows_at_the_edge(rng):
    rows, starts = rng.normal(size=(60, 3)), np.arange(60) % 10
    rows[starts[:, None] + np.arange(3) >= 10] = 0
    factor = band_least_squares(rows, starts, np.ones(60), n_columns=10).factor
    leverages = (np.linalg.qr(dense_design(rows, starts, 10))[0] ** 2).sum(axis=1)
    assert_allclose(factor.inverse_quadratic(rows, starts), leverages, rtol=1e-12)


def test_least_squares_does_not_square_the_condition():
    rows = np.array([[1, 1], [1e-8, 0], [0, 1e-8]])
    assert_allclose(band_least_squares(rows, [0, 0, 0], rows @ [1, 2]).coef, [1, 2], rtol=1e-7)


@every_holder
def test_any_container(hold):
    bands, b = np.array([[4.0, 5, 6], [1, 2, 9]]), np.array([1.0, 2, 3])
    held = hold(bands.copy())
    expected = scipy.linalg.solveh_banded(bands, b, lower=True)
    assert_allclose(band_cholesky(held).solve(hold(b)), expected)
    assert_array_equal(np.asarray(held, dtype=float), bands)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: band_cholesky([[1, 1], [2, 0]]), "pivot of column 1"),
        (lambda: band_cholesky([[1, np.inf]]), r"bands\[0, 1\] is inf"),
        (lambda: band_cholesky([1, 2]), "must have shape"),
        (lambda: band_cholesky([[1, 2]]).solve([1, 2, 3]), r"shape \(2,\)"),
        (lambda: band_cholesky([[1, 2]]).inverse_quadratic([[1, 1]], [0]), "band has only 1"),
        (lambda: band_least_squares([[1, 2], [2, 4]], [0, 0], [1, 1]), "column 1 is zero or"),
        (lambda: band_least_squares([[1]], [-1], [1]), r"starts\[0\] is -1"),
        (lambda: band_least_squares([[1, 1]], [0], [1], 1), "only 1 columns"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
