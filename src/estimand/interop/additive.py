"""An additive model of penalised splines, as a scikit-learn estimator."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.interpolate import BSpline
from scipy.linalg import block_diag, lapack
from sklearn.base import RegressorMixin

from estimand._core import checks, threads
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats, Indices
from estimand.interop.inputs import Estimator, Matrix, centres_of, column_moments, less
from estimand.regression.design import Design, Indexed
from estimand.smoothing import BSplineBasis

_MOST_COEFFICIENTS = 5000
# Of lam over the number of observations. Beyond them the fit changes by rounding error alone.
_LEAST, _MOST = 1e-11, 1e12


class _Curve(NamedTuple):
    """A feature's spline, less its straight part. Each column of `shapes` holds the B-spline
    coefficients of one component, and `stiffness` the penalty on its square."""

    feature: int
    basis: BSplineBasis
    shapes: Floats
    stiffness: Floats

    @classmethod
    def over(cls, feature: int, distinct: Floats, n_knots: int) -> Self:
        degree = min(3, len(distinct) - 1)
        places = np.linspace(0, len(distinct) - 1, min(n_knots, len(distinct) - degree - 1) + 2)
        basis = BSplineBasis(distinct[places.round().astype(np.intp)], degree)
        # A line's coefficients lie on it at the means of their knots, so second divided differences
        # leave lines free. Rows of one length make the stiffness follow the density of x, and keep
        # the problem well conditioned however skewed x is.
        knots = basis.knot_vector
        gaps = knots[degree + 1 : -1] - knots[1 : -degree - 1]
        rows = np.diff(np.diff(np.eye(basis.size), axis=0) * (gaps.min() / gaps)[:, None], axis=0)
        rows /= np.abs(rows).max(axis=1, keepdims=True) / 2
        _, values, right = np.linalg.svd(rows, full_matrices=False)
        return cls(feature, basis, right.T, values**2)


def _columns(X: Matrix, features: Data) -> Iterator[Floats]:
    if isinstance(X, np.ndarray):
        return (X[:, j] for j in features)
    by_column = X.tocsc()
    return (by_column[:, [j]].toarray()[:, 0] for j in features)


def _sample_size(X: Matrix, y: Floats, weights: Floats) -> float:
    """The number of independent observations, alike for whole weights and for repeated rows.

    Rows that share X and all have one y count once: as replicates, such copies would seem to prove
    that there is no noise. Where y varies, they are real replicates.
    """
    keys = np.zeros(len(y), dtype=np.uint64)
    for x in _columns(X, range(X.shape[1])):
        keys = (keys ^ (x + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(32)
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    varies = np.bincount(groups, y != y[first][groups]) > 0
    counts = np.bincount(groups, weights if (weights == np.round(weights)).all() else None)
    return float(np.where(varies, counts, 1).sum())


class SplineRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """An additive model: the sum of a penalised cubic spline of each feature.

    Restricted likelihood (REML) chooses how smooth each curve is, and how far its straight part
    shrinks, so collinear features and more features than rows do no harm. Units do not
    matter. Curves continue as straight lines beyond the data. A feature with two values, and so
    each level of a factor, enters linearly. There are no interactions.

    Parameters
    ----------
    lam : float, optional
        The weight, for all curves, of the squared second differences of their coefficients. By
        default each curve gets its own.
    n_knots : int, optional
        The most inner knots of a curve, at quantiles of the feature's distinct values. By default
        from 100 for one feature down to 8 for many.
    workers : int, optional
        The number of threads; by default all.

    Attributes
    ----------
    intercept_ : float
    coef_ : ndarray
        The straight part of each feature, as named in `coef_names_`.
    splines_ : dict
        By position in `coef_`, the curved part as a `scipy.interpolate.BSpline`.
    lam_, edf_ : dict
        Each curved part's penalty and effective degrees of freedom.

    Examples
    --------
    >>> X = np.random.default_rng(1).uniform(-2, 2, (500, 2))
    >>> model = es.interop.SplineRegressor().fit(X, X[:, 0] ** 2 + np.sin(X[:, 1]))
    >>> model.predict([[1.5, 0]]).round(3)
    array([2.25])
    """

    def __init__(
        self, lam: float | None = None, *, n_knots: int | None = None, workers: int | None = None
    ) -> None:
        self.lam, self.n_knots, self.workers = lam, n_knots, workers

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. A whole weight acts as that many copies of its row."""
        if self.lam is not None and checks.number("lam", self.lam) < 0:
            raise ValueError(f"lam must be at least 0, not {self.lam}")
        X, y, weights = self._training_data(X, y, sample_weight)
        X, y, (n_rows, p) = X.astype(np.float64, copy=False), checks.floats("y", y), X.shape
        weights = np.ones(n_rows) if weights is None else weights
        curves, distinct = self._curves(X)
        n = n_rows if distinct == n_rows else _sample_size(X, y, weights)
        shares = weights / weights.sum()
        means, spreads = column_moments(X, shares, self.workers)
        factors = 1 / np.where(spreads > 0, spreads, np.inf)
        centre = y[0] + shares @ (y - y[0])
        unit = np.abs(y - centre).max() or 1.0
        y = (y - centre) / unit

        # Sums over the raw columns, then over centred components.
        origins = centres_of(X, means)
        design = self._design(X, origins, curves)
        to_raw = block_diag(np.diag(factors), *(curve.shapes for curve in curves))
        with threads.serial_blas:
            raw = design.gram(shares)
            offsets = raw[0, 1:] @ to_raw
            gram = to_raw.T @ raw[1:, 1:] @ to_raw - np.outer(offsets, offsets)
            moments = design.transposed_product(shares * y)[1:] @ to_raw
            # Group 0 has the indicators; then come the curves' straight parts, then the rest.
            k, straight = len(curves), np.zeros(p, dtype=np.intp)
            straight[[curve.feature for curve in curves]] = np.arange(1, k + 1)
            curved = np.arange(k + 1, 2 * k + 1).repeat([len(c.stiffness) for c in curves] or 0)
            coef, lams, edfs = _restricted_fit(
                *(gram, moments, float(shares @ y**2), n),
                stiffness=np.concatenate([np.ones(p), *(curve.stiffness for curve in curves)]),
                groups=np.r_[straight, curved],
                n_curves=k,
                lam=None if self.lam is None else self.lam / n,
            )
        coef *= unit
        ends = np.cumsum([p, *(curve.basis.size for curve in curves)])
        self.coef_, *parts = np.split(to_raw @ coef, ends[:-1])
        self.intercept_ = float(centre - offsets @ coef - origins @ self.coef_)
        self.splines_ = {
            curve.feature: BSpline(curve.basis.knot_vector, part, curve.basis.degree)
            for curve, part in zip(curves, parts, strict=True)
        }
        self.lam_ = dict(zip(self.splines_, (lams[k + 1 :] * n).tolist(), strict=True))
        self.edf_ = dict(zip(self.splines_, edfs[k + 1 :].tolist(), strict=True))
        return self

    def _curves(self, X: Matrix) -> tuple[list[_Curve], int]:
        """Also the most distinct values that any of them has."""
        p = X.shape[1]
        _require_size(p)
        found = {j: np.unique(x) for j, x in enumerate(_columns(X, range(p)))}
        found = {j: distinct for j, distinct in found.items() if len(distinct) > 2}
        usual = np.clip(100 // max(len(found), 1), 8, 100)
        n_knots = checks.count("n_knots", usual if self.n_knots is None else self.n_knots, 0)
        _require_size(p + sum(min(n_knots + 4, len(values)) - 2 for values in found.values()))
        curves = [_Curve.over(j, distinct, n_knots) for j, distinct in found.items()]
        return curves, max(map(len, found.values()), default=0)

    def _design(self, X: Matrix, origins: Floats, curves: list[_Curve]) -> Design:
        """The intercept, X, and the B-splines."""
        n, p = X.shape
        columns = _columns(X, [curve.feature for curve in curves])
        parts = [curve.basis.sparse(x) for curve, x in zip(curves, columns, strict=True)]
        blocks = [X[None]] if isinstance(X, np.ndarray) else []
        parts = parts if blocks else [less(X, origins), *parts]
        indexed = Indexed.from_sparse(scipy.sparse.hstack(parts, format="csr")) if parts else None
        design = Design(n, True, blocks, indexed, self.workers)
        design.centre[1 : p + 1] = origins if blocks else 0
        return design

    def predict(self, X: Data) -> Floats:
        """The sum of the curves at each row."""
        X = self._new_rows(X).astype(np.float64, copy=False)
        total: Floats = X @ self.coef_ + self.intercept_
        for spline, x in zip(self.splines_.values(), _columns(X, self.splines_), strict=True):
            knots = spline.t[spline.k : -spline.k]
            inside = x.clip(knots[0], knots[-1])
            total += BSplineBasis(knots, spline.k).sparse(inside) @ spline.c
            total += (x - inside) * np.where(x < inside, *spline(knots[[0, -1]], 1))
        return total


def _require_size(size: int) -> None:
    if size > _MOST_COEFFICIENTS:
        raise ValueError(
            f"the model needs {size} coefficients, but takes at most {_MOST_COEFFICIENTS}; "
            "select features, or lower n_knots"
        )


def _restricted_fit(
    gram: Floats,
    moments: Floats,
    squares: float,
    n: float,
    *,
    stiffness: Floats,
    groups: Indices,
    n_curves: int,
    lam: float | None,
) -> tuple[Floats, Floats, Floats]:
    """Coefficients, and each group's lam and edf, from centred mean products.

    The iteration is Fellner and Schall's: a group's lam is the ratio of the noise's variance to
    that of its coefficients. A given `lam` holds for the last `n_curves` groups.
    """
    n_groups, caution = 2 * n_curves + 1, 1 - 1 / max(n_curves, 1)
    free = np.arange(n_groups) < (n_groups if lam is None else n_curves + 1)
    lams = np.clip(np.where(free, 1 / n, lam or 0), _LEAST, _MOST)
    # Below this, rounding error in the residual sum would keep the iteration from settling.
    least = max(1e-10 * squares, 1e-14)
    for _ in range(5000):
        ridge = lams[groups] * stiffness
        # The last term is above the rounding error of the Gram matrix.
        lower, failed = lapack.dpotrf(gram + np.diag(ridge + 1e-14), lower=True)
        if failed:
            lams *= 100
            continue
        root = lapack.dtrtri(lower, lower=True)[0]
        coef = (root @ moments) @ root
        shrunk = (ridge + 1e-14) * np.einsum("ij,ij->j", root, root)
        edfs = np.maximum(np.bincount(groups, 1 - shrunk), 0)
        penalties = np.bincount(groups, ridge * coef**2)
        # REML divides by n - 1, and with many curves and few rows then ends by interpolating. This
        # divisor is the same for one curve or many rows, but keeps the variance away from 0.
        variance = max(squares - coef @ moments, least) / max(n - 1 - caution * edfs.sum(), 1e-3)
        # Twice the slope of the restricted log-likelihood in each log lam, at that variance.
        slopes = edfs - penalties / variance
        moving = free & np.where(slopes > 0, lams < _MOST, lams > _LEAST)
        if not (np.abs(slopes[moving]) > 2e-3).any():
            return coef, lams, edfs
        ratios = variance * edfs / np.maximum(penalties, 1e-200)
        lams = np.where(free & (edfs > 1e-6), lams * ratios.clip(1e-3, 1e3), lams)
        lams = lams.clip(_LEAST, _MOST)
    raise ConvergenceError("the restricted likelihood did not settle; give lam")
