"""Regression splines, with or without a penalty."""

import bisect
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from estimand._core import band, checks, sorting
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Indices, Values
from estimand.smoothing import _bsplines, cells, samples, selection
from estimand.smoothing.pieces import Pieces, Spline, pointwise_band, warn_without_dispersion
from estimand.smoothing.spline_bases import BSplineBasis, binomials

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

# In scaled units; a larger lam changes nothing.
_LARGEST_LOG_LAM = 200.0


@dataclass(frozen=True, repr=False, eq=False)
class RegressionSpline(Spline):
    """A fitted spline, made by `regression_spline`. Call it to evaluate it.

    Beyond the end knots the outer pieces continue.

    Attributes
    ----------
    basis : BSplineBasis
        Its `knots` include the ends.
    coef : ndarray
        The coefficients of the B-splines.
    fitted : ndarray
        The spline at each x, in input order.
    lam, edf, gcv, deviance, dispersion : float
        As for `SmoothingSpline`.
    df_resid : float
        The number of rows with weight, less `edf`.

    Examples
    --------
    >>> es.regression_spline(range(6), [1, 3, 2, 5, 4, 6], [2.5], 1).derivative([1, 4]).round(3)
    array([0.886, 0.886])
    """

    basis: BSplineBasis
    coef: Floats
    fitted: Floats
    lam: float
    edf: float
    gcv: float
    deviance: float
    dispersion: float
    df_resid: float
    _curve: Pieces
    _factor: band.BandFactor
    _error_unit: float

    @property
    def _pieces(self) -> Pieces:
        return self._curve

    @cached_property
    def cov(self) -> Floats:
        """The covariance of `coef`; with a penalty, their posterior covariance."""
        inverse = self._factor.solve(np.eye(len(self.coef)))
        return (inverse + inverse.T) / 2 * self._error_unit * self._error_unit

    def __call__(self, t: Data) -> Values:
        return self._curve(t)

    def standard_error(self, t: Data) -> Values:
        """The standard error at `t`; with a penalty, the posterior standard deviation."""
        if np.isnan(self._error_unit):
            warn_without_dispersion()
        points = samples.read_points("t", t)
        out, finite = np.full(points.shape, np.nan), np.isfinite(points)
        out[finite] = self._factor.inverse_quadratic(*self.basis.banded(points[finite]))
        return np.sqrt(out) * self._error_unit

    def confidence_band(self, t: Data, confidence_level: float = 0.95) -> Interval:
        """The pointwise band at `t`: from `standard_error` and Student's t.

        Without a penalty it is exact for normal errors about a spline on these knots.
        """
        return pointwise_band(self(t), self.standard_error(t), confidence_level, self.df_resid)

    def to_bspline(self) -> "BSpline":
        """The spline as SciPy's `BSpline`."""
        from scipy.interpolate import BSpline

        return BSpline(self.basis.knot_vector.copy(), self.coef.copy(), self.basis.degree)

    def __repr__(self) -> str:
        return f"RegressionSpline({self.basis}, lam={self.lam:.4g}, edf={self.edf:.4g})"


@dataclass(frozen=True, eq=False)
class _Penalised:
    """The data's triangle over the root of a penalty, as a `selection.LinearSmoother`."""

    data: band.Triangle
    root: Floats
    order: int
    x: Floats

    @property
    def n(self) -> int:
        return len(self.x)

    @cached_property
    def largest_edf(self) -> int:
        size = len(self.data.upper)
        return size if self.data.dependent_column() is None else min(size, len(np.unique(self.x)))

    @cached_property
    def log_range(self) -> tuple[float, float]:
        bottom, top = np.log(1e-10 / (self.root**2).sum(axis=1).max()), np.log(1e3 * self.n)
        if self.data.dependent_column() is not None:
            # Coefficients that only the penalty fixes must stay well above the data's rounding.
            trials = np.arange(bottom - 14, top)
            stable = bisect.bisect(
                trials, False, key=lambda g: self.triangle(g).dependent_column(self.data) is None
            )
            bottom += stable
        return float(bottom), float(top)

    @cached_property
    def _stacked(self) -> tuple[Floats, Indices, Floats]:
        size, width = self.data.upper.shape
        rows = np.zeros((size + len(self.root), max(width, self.root.shape[1])))
        rows[:size, :width], rows[size:, : self.root.shape[1]] = self.data.upper, self.root
        y = np.vstack([self.data.rotated, np.zeros((len(self.root), 1))])
        return rows, np.r_[np.arange(size), np.arange(len(self.root))], y

    def triangle(self, log_lam: float) -> band.Triangle:
        (rows, starts, y), size = self._stacked, len(self.data.upper)
        rows = rows.copy()
        rows[size:] *= np.exp(min(log_lam, _LARGEST_LOG_LAM) / 2)
        return band.triangulate(rows, starts, y, size)

    def totals(self, triangle: band.Triangle) -> tuple[float, float]:
        """The residual sum of squares and the edf."""
        coefs = triangle.solve().take(self._columns, mode="clip")
        misfit = np.vecdot(self.data.upper, coefs) - self.data.rotated[:, 0]
        return float(self.data.squares[0] + misfit @ misfit), triangle.trace_with(self.data)

    @cached_property
    def _columns(self) -> Indices:
        return np.asarray(np.add.outer(*map(np.arange, self.data.upper.shape)))

    def scores(
        self, criterion: str, rows: Indices, logs: Floats, dispersion: float | None = None
    ) -> selection.Scores:
        def terms(log_lam: float) -> tuple[float, float]:
            triangle = self.triangle(log_lam := max(log_lam, self.log_range[0]))
            if criterion == "gcv":
                return self.totals(triangle)
            logdet = band.BandFactor(triangle.upper).logdet - len(self.root) * log_lam
            return self.data.squares[0] + triangle.squares[0], logdet

        squares, other = np.array([terms(float(g)) for g in logs.flat]).T.reshape(2, *logs.shape)
        if criterion == "gcv":
            return selection.validation_scores(squares, other, self.n - other)
        return selection.restricted_scores(squares, other, logs, self.n, self.order, dispersion)


def regression_spline(
    x: Data,
    y: Data,
    knots: Data,
    degree: int = 3,
    lam: float | None = 0,
    weights: Data = None,
    *,
    penalty: str = "roughness",
    order: int | None = None,
    criterion: str = "gcv",
    edf: float | None = None,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> RegressionSpline:
    """The spline on given knots that minimises ``sum(w * (y - f(x))**2) + lam * penalty``.

    It is found by orthogonal transformations, in time linear in the points and in the knots.

    Parameters
    ----------
    x, y : array_like
        The data, in any order. x may repeat.
    knots : int or array_like
        The inner knots, or how many to put at quantiles of x. The ends are those of x, or the
        outermost knots where they lie farther out.
    degree : int
        The degree of the pieces, from 0 up.
    lam : float or None
        The weight of the penalty. None leaves it to `edf` or `criterion`.
    weights : array_like, optional
        Non-negative precisions of the responses.
    penalty : {"roughness", "difference"}
        The integral of the squared `order`-th derivative, on the scale of x, or the sum of the
        squared `order`-th differences of the coefficients, which gives a P-spline.
    order : int, optional
        By default 2, or 1 for the roughness of a linear spline.
    criterion : {"gcv", "reml"}
        How ``lam=None`` is chosen; see `smoothing_spline`.
    edf : float, optional
        The effective degrees of freedom that the fit is to have.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its row.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    RegressionSpline

    Raises
    ------
    ValueError
        If the data do not determine the spline. The message names the knots.

    Examples
    --------
    >>> fit = es.regression_spline([0, 1, 2, 3, 4], [0, 2, 4, 3, 2], knots=[2], degree=1)
    >>> fit([0.5, 2, 5]).round(4)
    array([1., 4., 1.])
    """
    lam, edf = selection.check_request(None if edf is not None and lam == 0 else lam, edf)
    penalty = checks.option("penalty", penalty, ("roughness", "difference"))
    criterion = checks.option("criterion", criterion, ("gcv", "reml"))
    sample = samples.read_sample(x, y, weights, nan_policy, workers)
    used, weight_unit = sample.with_weight(), 1.0
    samples.require_distinct(used.x, 2, "a regression spline")
    basis = BSplineBasis.for_data(used.x, knots, degree, workers=workers)
    if lam is None and edf is None:
        distinct = samples.without_copies(used.x, used.y[0], used.weights)
        if distinct is not None:
            given = distinct.x, distinct.y[0], basis.knots, degree, None, distinct.weights
            lam = regression_spline(*given, penalty=penalty, order=order, criterion=criterion).lam
    if used.weights is not None:
        weight_unit = samples.mean_weight(used.weights)
        used = used._replace(weights=used.weights / weight_unit)
    centre, unit = (float(part[0]) for part in samples.centres_and_units(used.y))
    x_unit = samples.span(basis.knots[0], basis.knots[-1])
    spans = sorting.count_at_most(basis.knots[1:-1], used.x, workers)
    triangle = data = _reduce(basis, used, spans, centre, unit, workers)

    squares, found_edf = float(data.squares[0]), float(basis.size)
    if lam != 0:
        if order is None:
            order = 1 if penalty == "roughness" and basis.degree < 2 else 2
        root = basis._penalty_root(penalty, order, x_unit)
        if not np.abs(root).max() < 1e140:
            raise ValueError("some knots are so close that the roughness overflows; remove them")
        samples.require_distinct(used.x, order, f"a penalty of order {order}")
        if penalty == "difference":
            root *= basis.size ** (order - 0.5)
        length = x_unit if penalty == "roughness" else basis.size
        log_unit = np.log(weight_unit) + (2 * order - 1) * np.log(length)
        model = _Penalised(data, root, order, used.x)
        if lam is not None:
            log_lam = selection.log_scaled(lam, log_unit)
        elif edf is not None:
            log_lam = selection.by_edf(model, lambda g: model.totals(model.triangle(g))[1], edf)
        else:
            log_lam = max(selection.by_criterion(model, criterion, 1, False)[0], model.log_range[0])
        triangle = model.triangle(log_lam)
        _require_data(basis, triangle.dependent_column(data))
        squares, found_edf = model.totals(triangle)
        lam = float(np.exp(log_lam + log_unit)) if lam is None else lam
    else:
        _require_data(basis, data.dependent_column())

    coef = triangle.solve()[:, 0] * unit
    table = np.empty((1, len(basis.knots), 2, basis.degree + 1))
    _bsplines.derivatives(basis.knots, basis._bezier, coef, x_unit, table[0])
    curve = Pieces(basis.knots, table, np.array([centre]), x_unit, (), workers)
    spans += 1
    n = len(used.x)
    residual_df = n - found_edf if n - found_edf > 1e-9 else np.nan
    variance = squares / residual_df
    return RegressionSpline(
        basis,
        coef + centre,
        curve.rows_at(sample.x, 0, spans if n == len(sample.x) else None)[0],
        float(lam),
        found_edf,
        n * variance / residual_df * unit * unit,
        squares * unit * weight_unit * unit,
        variance * unit * weight_unit * unit,
        n - found_edf,
        curve,
        band.BandFactor(triangle.upper),
        variance**0.5 * unit,
    )


def _reduce(
    basis: BSplineBasis,
    sample: samples.Sample,
    spans: Indices,
    centre: float,
    unit: float,
    workers: int | None,
) -> band.Triangle:
    # B-splines are positive sums of Bernstein polynomials, so even a faint column stays accurate.
    triangles = cells.reduce_cells(
        *(sample.x, sample.y[0], sample.weights, spans),
        origins=basis.knots[:-1],
        scales=1 / (basis.knots[1:] - basis.knots[:-1]),
        y_centre=centre,
        y_unit=unit,
        degree=basis.degree,
        bernstein=True,
        workers=workers,
    )
    design = triangles[..., :-1] @ (binomials(basis.degree)[:, None] * basis._bezier)
    return cells.join_cells(design, triangles, np.arange(len(basis.knots) - 1), basis.size)


def _require_data(basis: BSplineBasis, column: int | None) -> None:
    if column is not None:
        knots = np.unique(basis.knot_vector[column : column + basis.degree + 2])
        raise ValueError(
            f"there are too few distinct x among the knots {', '.join(f'{k:.15g}' for k in knots)} "
            f"to determine a spline of degree {basis.degree}; remove knots there, or use a larger "
            "lam"
        )
