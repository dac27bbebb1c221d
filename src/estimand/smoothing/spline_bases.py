"""B-splines, their penalties, and truncated powers."""

import math
from functools import cache, cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from estimand._core import band, checks, sorting, threads
from estimand._core.typing import Data, Floats, Indices
from estimand.smoothing import _bsplines
from estimand.smoothing.bases import Basis

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_gauss_rule = cache(np.polynomial.legendre.leggauss)


class _KnotBasis(Basis):
    def __init__(self, knots: Data, degree: int = 3) -> None:
        self.degree = checks.count("degree", degree, 0)
        self.knots = _sorted_knots(knots)
        if len(self.knots) < 2:
            raise ValueError(f"knots must hold at least the two ends, not {len(self.knots)} values")
        self.size = len(self.knots) - 1 + self.degree

    @classmethod
    def for_data(cls, x: Data, knots: Data, degree: int = 3, *, workers: int | None = None) -> Self:
        """The basis whose ends reach over x. `knots` holds the others, or is how many to put at
        quantiles of x; where ties would make those coincide, at quantiles of the distinct x."""
        values = checks.vector("x", checks.floats("x", x))
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if not 0 < high - low < np.inf:
            checks.finite("x", values)
            raise ValueError("a spline basis needs at least 2 distinct x")
        if np.ndim(knots) > 0:
            given = checks.vector("knots", checks.floats("knots", knots))
            first, last = given.min(initial=np.inf), given.max(initial=-np.inf)
            ends = [low] * bool(low < first), [high] * bool(high > last)
            return cls(np.concatenate([ends[0], given, ends[1]]), degree)
        from estimand.empirical import quantile

        count = checks.count("knots", knots, 0)
        levels = np.arange(1, count + 1) / (count + 1)
        inner = quantile(values, levels, workers=workers) if count else levels
        if not (np.diff(np.r_[low, inner, high]) > 0).all():
            inner = quantile(np.unique(values), levels, workers=workers)
        return cls(np.r_[low, inner, high], degree)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size}, degree={self.degree})"


def _sorted_knots(knots: Data) -> Floats:
    values = checks.vector("knots", checks.floats("knots", knots))
    if (
        len(values)
        and -np.inf < values[0]
        and values[-1] < np.inf
        and (values[1:] > values[:-1]).all()
    ):
        return values.copy()
    checks.require(np.isfinite(values), "knots", values, "it must be finite")
    values = np.sort(values)
    if (repeats := values[1:] == values[:-1]).any():
        raise ValueError(f"knots must be distinct, but {values[np.argmax(repeats)]} is repeated")
    return values


class TruncatedPower(_KnotBasis):
    """The columns 1, x, ..., x**degree, then ``max(x - knot, 0)**degree`` for each inner knot.

    They span the same splines as `BSplineBasis`, and take the same arguments. Their coefficients
    are easier to read, but the columns are far closer to dependent.

    Examples
    --------
    >>> es.smoothing.TruncatedPower([0, 1, 2], degree=1)([0.5, 1.5])
    array([[1. , 0.5, 0. ],
           [1. , 1.5, 0.5]])
    """

    def columns(self, x: Floats) -> Floats:
        excess = x[:, None] - self.knots[1:-1]
        truncated = np.maximum(excess, 0) ** self.degree if self.degree else np.heaviside(excess, 1)
        return np.hstack([np.vander(x, self.degree + 1, increasing=True), truncated])


class BSplineBasis(_KnotBasis):
    """The B-splines of a degree, with each end knot repeated. They sum to 1.

    Beyond the ends they continue as polynomials. `for_data` takes the ends from the data.

    Parameters
    ----------
    knots : array_like
        Distinct values, both ends included.
    degree : int
        3 gives cubic splines, and 0 steps.

    Examples
    --------
    >>> es.smoothing.BSplineBasis([0, 1, 2], degree=1)([0.25, 2])
    array([[0.75, 0.25, 0.  ],
           [0.  , 0.  , 1.  ]])
    """

    @cached_property
    def knot_vector(self) -> Floats:
        """The knots with their repeats, as `scipy.interpolate.BSpline` takes them."""
        places = np.arange(-self.degree, len(self.knots) + self.degree)
        return self.knots.take(places, mode="clip")

    def banded(self, x: Data) -> tuple[Floats, Indices]:
        """The values at a vector as rows and first columns, for `band_least_squares`."""
        points = checks.contiguous(checks.vector("x", checks.floats("x", x)))
        spans = sorting.count_at_most(self.knots[1:-1], points, None)
        rows, knots = np.empty((len(points), self.degree + 1)), self.knot_vector
        threads.run(
            lambda c: _bsplines.values(knots, points[c], spans[c], rows[c]),
            sorting.chunks_of(len(points)),
            None,
        )
        return rows, spans

    def columns(self, x: Floats) -> Floats:
        rows, starts = self.banded(x)
        out = np.zeros((len(x), self.size))
        np.put_along_axis(out, starts[:, None] + np.arange(self.degree + 1), rows, axis=1)
        return out

    def sparse(self, x: Data) -> "csr_array":
        """The values at a vector, as a SciPy sparse matrix."""
        from scipy.sparse import csr_array

        rows, starts = self.banded(x)
        columns = (starts[:, None] + np.arange(self.degree + 1)).ravel()
        offsets = np.arange(len(rows) + 1) * (self.degree + 1)
        return csr_array((rows.ravel(), columns, offsets), shape=(len(rows), self.size))

    @cached_property
    def _bezier(self) -> Floats:
        """``[span, k, j]``: the k-th Bernstein coefficient of the j-th B-spline on a span."""
        out = np.empty((len(self.knots) - 1, self.degree + 1, self.degree + 1))
        _bsplines.bezier(self.knot_vector, out)
        return out

    def _penalty_root(self, penalty: str, order: int, x_unit: float = 1) -> Floats:
        """Rows, the j-th of which starts at column j, whose Gram matrix is the penalty.

        There are no more of them than its rank, so that rounding cannot penalise the null space.
        """
        largest = self.degree if penalty == "roughness" else self.size - 1
        if checks.count("order", order) > largest:
            raise ValueError(
                f"order must be at most {largest} for the {penalty} penalty on {self}, not {order}"
            )
        rows, knots = np.ones((self.size, 1)), self.knot_vector
        for r in range(1, order + 1):
            rows, last = np.zeros((self.size - r, r + 1)), rows
            rows[:, 1:] = last[1:]
            rows[:, :-1] -= last[:-1]
            if penalty == "roughness":
                widths = knots[self.degree + 1 : -r] - knots[r : self.size]
                rows *= ((self.degree + 1 - r) * x_unit / widths)[:, None]
        if penalty != "roughness":
            return rows
        upper = BSplineBasis(self.knots, self.degree - order)._gram_factor(x_unit)
        root = np.zeros((len(rows), self.degree + 1))
        for k, entries in enumerate(upper):
            root[: len(rows) - k, k : k + order + 1] += entries[: len(rows) - k, None] * rows[k:]
        return root

    def _gram_factor(self, x_unit: float) -> Floats:
        """The bands of the Cholesky factor of the integrals of products, by Gauss's rule."""
        nodes, weights = _gauss_rule(self.degree + 1)
        u, k = (nodes[:, None] + 1) / 2, np.arange(self.degree + 1)
        bernstein = binomials(self.degree) * u**k * (1 - u) ** k[::-1]
        roots = np.sqrt(np.outer(np.diff(self.knots) / x_unit / 2, weights))
        rows = (roots[:, :, None] * (bernstein @ self._bezier)).reshape(-1, len(k))
        starts = np.arange(len(roots)).repeat(len(k))
        return band.triangulate(rows, starts, np.zeros((len(rows), 1)), self.size).upper.T

    def _penalty(self, penalty: str, order: int) -> Floats:
        root = self._penalty_root(penalty, order)
        dense = np.zeros((len(root), len(root) + root.shape[1]))
        np.put_along_axis(dense, np.add.outer(*map(np.arange, root.shape)), root, axis=1)
        return dense[:, : self.size].T @ dense[:, : self.size]

    def roughness(self, order: int = 2) -> Floats:
        """The matrix P for which ``c @ P @ c`` is the integral, between the end knots, of the
        squared `order`-th derivative of the spline with coefficients c."""
        return self._penalty("roughness", order)

    def differences(self, order: int = 2) -> Floats:
        """The matrix P for which ``c @ P @ c`` is ``sum(numpy.diff(c, order)**2)``."""
        return self._penalty("difference", order)


@cache
def binomials(degree: int) -> Floats:
    return np.array([math.comb(degree, k) for k in range(degree + 1)], dtype=float)
