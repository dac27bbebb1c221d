"""Piecewise polynomials, and the calculus that all fitted splines share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Indices, Values
from estimand.smoothing import _cells
from estimand.smoothing.samples import unbatched

if TYPE_CHECKING:
    from scipy.interpolate import BSpline, PPoly

_FEW_POINTS = 200


@dataclass(frozen=True, eq=False)
class Pieces:
    """A batch of functions, less their `levels`, by their derivatives in x / x_unit.

    ``table[row, i, side, r]`` is the r-th at ``breaks[i]``, from the left (side 0) or the right.
    Breaks may repeat. The outer sides of the ends continue the function beyond them.
    """

    breaks: Floats
    table: Floats
    levels: Floats
    x_unit: float
    batch_shape: tuple[int, ...]
    workers: int | None

    def rows_at(self, t: Floats, order: int = 0, counts: Indices | None = None) -> Floats:
        """A derivative in scaled x, with a first axis for the batch. `counts`, if they are known,
        are the numbers of breaks at or below each t."""
        flat = checks.contiguous(t.ravel())
        out = np.empty((len(self.table), len(flat)))
        levels = self.levels if order == 0 else np.zeros_like(self.levels)
        fixed = self.breaks, self.table, levels, 1 / self.x_unit, order
        if len(flat) <= _FEW_POINTS:
            _cells.evaluate(*fixed, flat, counts, out)
            return out.reshape(len(out), *t.shape)
        if counts is None and not (len(flat) > 4 * len(self.breaks) and sorting.is_sorted(flat)):
            counts = sorting.count_at_most(self.breaks, flat, self.workers)

        def evaluate(some: slice) -> None:
            _cells.evaluate(
                *fixed, flat[some], None if counts is None else counts[some], out[:, some]
            )

        threads.run(evaluate, sorting.chunks_of(len(flat)), self.workers)
        return out.reshape(len(out), *t.shape)

    def __call__(self, t: Data, order: int = 0) -> Values:
        order = min(order, self.table.shape[3])
        values = self.rows_at(checks.floats("t", t), order)
        for _ in range(order):
            values /= self.x_unit
        return values.reshape(self.batch_shape + values.shape[1:])[()]

    @cached_property
    def antiderivative(self) -> "Pieces":
        """In scaled x, without the levels, and zero at the first break."""
        half, areas = np.diff(self.breaks) / self.x_unit / 2, np.zeros(self.table.shape[:2])
        for r in range(self.table.shape[3]):
            ends = self.table[:, :-1, 1, r] + (-1) ** r * self.table[:, 1:, 0, r]
            areas[:, 1:] += ends * half ** (r + 1) / math.factorial(r + 1)
        totals = np.cumsum(areas, axis=1)[:, :, None, None].repeat(2, axis=2)
        table = np.concatenate([totals, self.table], axis=3)
        return replace(self, table=table, levels=np.zeros_like(self.levels))

    def power_series(self, margin: float) -> tuple[Floats, Floats]:
        """Distinct breaks, with one more a margin beyond each end, and ``coef[row, piece, power]``
        of (x - the left end of the piece) / x_unit."""
        last = np.append(self.breaks[1:] > self.breaks[:-1], True)
        breaks, size = self.breaks[last], self.table.shape[3]
        margin = max(margin * self.x_unit, np.abs(breaks).max() * 1e-15)
        breaks = np.r_[breaks[0] - margin, breaks, breaks[-1] + margin]
        coef = np.empty((len(self.table), len(breaks) - 1, size))
        coef[:, 1:] = self.table[:, last, 1]
        coef[:, 1:, 0] += self.levels[:, None]
        for r in range(size):
            coef[:, 0, r] = self.rows_at(breaks[0], r)
            coef[:, :, r] /= math.factorial(r)
        return breaks, coef


class Spline(ABC):
    """What every fitted spline can do. For a generalized spline it is on the scale of the link."""

    @property
    @abstractmethod
    def _pieces(self) -> Pieces: ...

    def derivative(self, t: Data, order: int = 1) -> Values:
        """A derivative of the spline at `t`; where it jumps, the value on the right."""
        return self._pieces(t, checks.count("order", order, 0))

    def integral(self, a: Data, b: Data) -> Values:
        """The integral of the spline from `a` to `b`, which broadcast."""
        ends = np.stack(np.broadcast_arrays(checks.floats("a", a), checks.floats("b", b)))
        checks.require(~np.isinf(ends), "(a, b)", ends, "the limits must be finite")
        pieces = self._pieces
        areas = pieces.antiderivative.rows_at(ends) * pieces.x_unit
        levels = np.multiply.outer(pieces.levels, ends[1] - ends[0])
        return unbatched(areas[:, 1] - areas[:, 0] + levels, pieces.batch_shape)

    def to_ppoly(self) -> "PPoly":
        """The spline as SciPy's `PPoly`. One more piece at each end makes it extrapolate alike."""
        from scipy.interpolate import PPoly

        pieces = self._pieces
        breaks, coef = pieces.power_series(2**-20)
        coef /= pieces.x_unit ** np.arange(coef.shape[2])
        descending = unbatched(coef.transpose(0, 2, 1)[:, ::-1], pieces.batch_shape)
        return PPoly(descending, breaks, axis=len(pieces.batch_shape))

    def to_bspline(self) -> "BSpline":
        """The spline as SciPy's `BSpline`, with the breaks of `to_ppoly` as knots."""
        from scipy.interpolate import BSpline

        pieces = self._pieces
        breaks, coef = pieces.power_series(1)
        degree = coef.shape[2] - 1
        knots = np.pad(breaks, degree, mode="edge")
        # A coefficient is the blossom of any piece under its B-spline; the longest loses least.
        windows = np.lib.stride_tricks.sliding_window_view(knots, degree + 2)
        piece = np.arange(len(windows)) + np.argmax(np.diff(windows), axis=1) - degree
        symmetric = np.zeros((degree + 1, len(piece)))
        symmetric[0] = 1
        for knot in windows.T[1:-1]:
            symmetric[1:] += (knot - breaks[piece]) / pieces.x_unit * symmetric[:-1]
        symmetric /= np.array([[math.comb(degree, r)] for r in range(degree + 1)])
        blossoms = unbatched(np.einsum("bjr,rj->bj", coef[:, piece], symmetric), pieces.batch_shape)
        return BSpline(knots, blossoms, degree, axis=len(pieces.batch_shape))


def warn_without_dispersion() -> None:
    warn("no degrees of freedom are left for the dispersion, so standard errors are NaN")


def pointwise_band(
    values: Values, errors: Values, confidence_level: float, df: float = np.inf
) -> Interval:
    """By Student's t, where the errors rest on `df` degrees of freedom."""
    from scipy.special import stdtrit

    width = -stdtrit(df, (1 - checks.confidence_level(confidence_level)) / 2) * errors
    return Interval(values - width, values + width)
