"""Band solvers, in time linear in the number of rows.

A symmetric matrix is given as SciPy's lower bands: ``bands[k, j]`` is the entry ``(j + k, j)``.
A banded design is given by rows: ``rows[i, k]`` is its entry ``(i, starts[i] + k)``.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand._core import _band, checks
from estimand._core.typing import Data, Floats, Indices, Values

# Of a pivot to the length of its column. Below it over half the digits of a solution are gone.
SMALLEST_PIVOT = 1e-9
# From this many bands on, LAPACK's factorisation is the faster.
_WIDE = 64


@dataclass(frozen=True, repr=False, eq=False)
class BandFactor:
    """The Cholesky factor of a band matrix A, made by `band_cholesky` or `band_least_squares`.

    Examples
    --------
    >>> es.smoothing.band_cholesky([[2, 2], [1, 0]]).solve([3, 3])
    array([1., 1.])
    """

    _upper: Floats

    @property
    def bands(self) -> Floats:
        """The lower factor, stored as `scipy.linalg.cholesky_banded` stores it."""
        return self._upper.T

    @property
    def logdet(self) -> float:
        """The logarithm of the determinant of A."""
        return float(2 * np.log(self._upper[:, 0]).sum())

    def solve(self, b: Data) -> Floats:
        """The solution of ``A @ x = b``, for a vector or for the columns of a matrix."""
        x = np.array(_right_side("b", b, len(self._upper)), order="C")
        for transposed in (True, False):
            _band.substitute(self._upper, x if x.ndim == 2 else x[:, None], transposed)
        return x

    @cached_property
    def inverse_bands(self) -> Floats:
        """The entries of the inverse of A that lie in its band, stored as lower bands."""
        out = np.empty(self._upper.shape)
        _band.invert(self._upper, out)
        return out.T

    def inverse_quadratic(self, rows: Data, starts: Data) -> Floats:
        """``v @ inv(A) @ v`` for each banded row v: the variance of a prediction, or a leverage."""
        rows, starts = _design(rows, starts, len(self._upper))
        if rows.shape[1] > self._upper.shape[1]:
            raise ValueError(
                f"rows has {rows.shape[1]} columns, but the band has only {self._upper.shape[1]}"
            )
        out = np.empty(len(rows))
        _band.quadratic_forms(self.inverse_bands.T, rows, starts, out)
        return out

    def __repr__(self) -> str:
        return "BandFactor(size={}, bands={})".format(*self._upper.shape)


class BandLeastSquares(NamedTuple):
    """The coefficients, the residual sum of squares, and the factor of ``X.T @ X``.

    Examples
    --------
    >>> coef, rss, factor = es.smoothing.band_least_squares([[1], [1]], [0, 0], [1, 3])
    >>> coef, round(rss, 9)
    (array([2.]), 2.0)
    """

    coef: Floats
    rss: Values
    factor: BandFactor


class Triangle(NamedTuple):
    """A banded least-squares problem after rotation: R by rows, Q'y, and what is left of y'y."""

    upper: Floats
    rotated: Floats
    squares: Floats

    def solve(self) -> Floats:
        coef = self.rotated.copy()
        _band.substitute(self.upper, coef, False)
        return coef

    def trace_with(self, other: "Triangle") -> float:
        """The trace of the other's Gram matrix times the inverse of this one's."""
        inverse, forms = np.empty(self.upper.shape), np.empty(len(self.upper))
        _band.invert(self.upper, inverse)
        _band.quadratic_forms(inverse, other.upper, np.arange(len(forms)), forms)
        return float(forms.sum())

    def dependent_column(self, scale: "Triangle | None" = None) -> int | None:
        """The first column that all but lies in the span of those before it, judged by its size
        here or in another triangle."""
        return _band.dependent_column(self.upper, (scale or self).upper, SMALLEST_PIVOT)


def triangulate(rows: Floats, starts: Indices, y: Floats, size: int) -> Triangle:
    """The QR reduction of checked, contiguous rows in any order, with 2-D right-hand sides."""
    sides = y.shape[1]
    triangle = Triangle(np.zeros((size, rows.shape[1])), np.zeros((size, sides)), np.zeros(sides))
    _band.rotate(rows, starts, y, starts.argsort(kind="stable"), *triangle)
    return triangle


def band_cholesky(bands: Data) -> BandFactor:
    """Factor a symmetric positive definite band matrix.

    Parameters
    ----------
    bands : array_like
        ``bands[k, j]`` is the entry ``(j + k, j)``, as for ``scipy.linalg.solveh_banded`` with
        ``lower=True``. The last k places of row k are ignored.

    Returns
    -------
    BandFactor

    Examples
    --------
    >>> factor = es.smoothing.band_cholesky([[2, 2, 2], [-1, -1, 0]])
    >>> factor.solve([1, 0, 1]), factor.inverse_bands[0]
    (array([1., 1., 1.]), array([0.75, 1.  , 0.75]))
    """
    given = checks.floats("bands", bands)
    if given.ndim != 2 or given.size == 0:
        raise ValueError(f"bands must have shape (bandwidth + 1, n), not {given.shape}")
    upper = np.empty(given.shape[::-1])
    if not _band.gather(given, upper):
        _finite("bands", upper.T)
    if len(given) < _WIDE:
        column = _band.cholesky(upper)
    else:
        from scipy.linalg.lapack import dpbtrf

        column = dpbtrf(upper.T, lower=1, overwrite_ab=1)[1] - 1
    if column >= 0:
        raise np.linalg.LinAlgError(
            f"bands must be positive definite, but the pivot of column {column} is not positive"
        )
    return BandFactor(upper)


def band_least_squares(
    rows: Data, starts: Data, y: Data, n_columns: int | None = None
) -> BandLeastSquares:
    """Least squares with a banded design X, by Givens rotations and without normal equations.

    Parameters
    ----------
    rows : array_like
        Shape ``(n, width)``: ``rows[i, k]`` is ``X[i, starts[i] + k]``, and the rest of X is zero.
    starts : array_like
        The first column of each row, in any order.
    y : array_like
        Shape ``(n,)``, or ``(n, k)`` for several right-hand sides.
    n_columns : int, optional
        By default ``max(starts) + width``. Entries of `rows` beyond it must be zero.

    Returns
    -------
    BandLeastSquares

    Examples
    --------
    >>> found = es.smoothing.band_least_squares([[1, 0], [1, 1], [0, 1]], [0, 0, 0], [1, 4, 2])
    >>> found.coef.round(4), round(found.rss, 4)
    (array([1.3333, 2.3333]), 0.3333)
    """
    size = None if n_columns is None else checks.count("n_columns", n_columns)
    rows, starts = _design(rows, starts, size)
    size = size or int(starts.max(initial=0)) + rows.shape[1]
    y = _right_side("y", y, len(rows))
    triangle = triangulate(rows, starts, checks.contiguous(y if y.ndim == 2 else y[:, None]), size)
    if (column := triangle.dependent_column()) is not None:
        raise np.linalg.LinAlgError(f"column {column} is zero or depends on those before it")
    coef, rss = triangle.solve(), triangle.squares
    if y.ndim == 1:
        return BandLeastSquares(coef[:, 0], float(rss[0]), BandFactor(triangle.upper))
    return BandLeastSquares(coef, rss, BandFactor(triangle.upper))


def _finite(name: str, values: Floats) -> None:
    checks.require(np.isfinite(values), name, values, "it must be finite")


def _right_side(name: str, data: Data, n: int) -> Floats:
    values = checks.floats(name, data)
    if values.ndim not in (1, 2) or len(values) != n:
        raise ValueError(f"{name} must have shape ({n},) or ({n}, k), not {values.shape}")
    _finite(name, values)
    return values


def _design(rows: Data, starts: Data, size: int | None) -> tuple[Floats, Indices]:
    rows, starts = checks.floats("rows", rows), checks.floats("starts", starts)
    if rows.ndim != 2 or rows.shape[1] == 0 or starts.shape != (len(rows),):
        raise ValueError(
            f"rows and starts must have shapes (n, width) and (n,), not {rows.shape} "
            f"and {starts.shape}"
        )
    _finite("rows", rows)
    valid = (starts >= 0) & (starts < (size or 2**53)) & (starts == np.floor(starts))
    checks.require(valid, "starts", starts, "it must be the index of a column")
    if size is not None and starts.max(initial=0) + rows.shape[1] > size:
        inside = starts[:, None] + np.arange(rows.shape[1]) < size
        checks.require(inside | (rows == 0), "rows", rows, f"there are only {size} columns")
    return checks.contiguous(rows), starts.astype(np.intp)
