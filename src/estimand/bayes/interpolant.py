"""A log density on the line, tabulated once so that integrals and quantiles need no more calls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import logsumexp

from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats
from estimand.families.cumulant import NotIntegrable
from estimand.families.laws import Law

Function = Callable[[Floats], Floats]

_NODES = chebyshev.chebpts2(17)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, 16))
# Panels whose part in the mass and in the variance is this far down, in logarithms, are left out.
_DEPTH = 80
_FARTHEST = 4.0**149
_MOST_PEAKS = 12


class NoDensity(ValueError):
    """The density is zero wherever it was tried."""


@dataclass(frozen=True, eq=False)
class _Panels:
    """Chebyshev series on disjoint panels, in order, and -inf between them."""

    left: Floats
    right: Floats
    coef: Floats

    def __call__(self, x: Floats) -> Floats:
        index = np.maximum(self.left.searchsorted(x, side="right") - 1, 0)
        left, right = self.left[index], self.right[index]
        t = np.clip(2 * (x - left) / (right - left) - 1, -1, 1)
        values = chebyshev.chebval(t, self.coef[:, index], tensor=False)
        return np.where((x >= left) & (x <= right), values, -np.inf)


@dataclass(frozen=True, eq=False)
class TabulatedLaw(Law):
    logpdf: _Panels

    def _around(self, centres: Data) -> Floats:
        edges = np.union1d(self.logpdf.left, self.logpdf.right)
        return np.union1d(edges, np.clip(centres, edges[0], edges[-1]))

    @cached_property
    def _mode(self) -> float:
        return self.landmarks[0]


def _heights(function: Function, x: Floats) -> Floats:
    """Far from the mass a formula may overflow, which here counts as no density."""
    values = function(x)
    return np.where(values < np.inf, values, -np.inf)


def _climb(function: Function, x: Floats, heights: Floats) -> tuple[float, float, float]:
    """The place, height and width of the peak between the outer two of three points."""
    for _ in range(120):
        level = heights[1] - heights[[0, 2]].min() < 0.05
        if level or x[2] - x[0] < 32 * np.spacing(np.abs(x).max()) + 1e-90:
            break
        grid = np.union1d(np.linspace(x[0], x[2], 16), x[1])
        values = _heights(function, grid)
        around = np.clip(values.argmax() + np.arange(-1, 2), 0, len(grid) - 1)
        x, heights = grid[around], values[around]
    return x[1], heights[1], x[2] - x[0]


def _scan(
    function: Function, support: tuple[float, float], landmarks: Floats
) -> tuple[Floats, list[tuple[float, float, float]]]:
    """Edges that resolve the ends and each peak, and the peaks, the highest first."""
    low, high = np.clip(np.nextafter(support, support[::-1]), -_FARTHEST, _FARTHEST)
    centres = [0.0, np.median(landmarks)] if len(landmarks) else [0.0]
    grid = np.append(Law(function, support)._around(centres), landmarks)
    # Beside zero the next float is so close that a density there is singular or underflows.
    grid = np.unique(np.clip(grid[(grid != 0) | (low < 0 < high)], low, high))
    heights = _heights(function, grid)
    if heights.max() == -np.inf:
        raise NoDensity("no point of positive density was found; give its support or landmarks")
    with np.errstate(invalid="ignore"):
        slack = 1e-9 * (1 + np.abs(np.maximum(heights[1:], heights[:-1])))
        rises = np.sign(np.diff(heights)) * ~(np.abs(np.diff(heights)) <= slack)
    rises = np.r_[1, np.nan_to_num(rises), -1]
    moves = np.flatnonzero(rises)
    turns = np.flatnonzero(np.diff(rises[moves]) < 0)
    tops = [a + heights[a:b].argmax() for a, b in zip(moves[turns], moves[turns + 1], strict=True)]
    peaks = []
    for top in sorted(tops, key=lambda index: -heights[index])[:_MOST_PEAKS]:
        # The neighbours must differ by more than rounding, or the climb would not start.
        before, after = moves[moves <= top][-1] - 1, moves[moves > top][0]
        around = np.clip([before, top, after], 0, len(grid) - 1)
        peaks.append(_climb(function, grid[around], heights[around]))
    peaks.sort(key=lambda peak: -peak[1])
    reach = np.append(2.0 ** np.arange(12), 4.0 ** np.arange(6, 40))
    near = [place + width * np.r_[-reach, 0, reach] for place, _, width in peaks]
    return np.unique(np.clip(np.concatenate([grid, *near]), grid[0], grid[-1])), peaks


def tabulate(
    function: Function, support: tuple[float, float], landmarks: Floats
) -> tuple[TabulatedLaw, float]:
    """The normalised law of a log density, and the log of its integral."""
    edges, peaks = _scan(function, support, landmarks)
    heights, (mode, top, width) = function(edges), peaks[0]
    # Only amid no mass can an undefined value be put down to overflow.
    matter = np.convolve(heights > top - _DEPTH, [1, 0, 1], "same") > 0
    _require_proper(np.where(matter & np.isnan(heights), np.nan, 0), edges)
    heights = np.where(heights < np.inf, heights, -np.inf)
    left, right = edges[:-1], edges[1:]
    masses = np.maximum(heights[:-1], heights[1:]) - top + np.log(right - left)
    # The lower end of each panel bounds the total from below.
    total = logsumexp(np.minimum(heights[:-1], heights[1:]) - top + np.log(right - left))
    total = max(total, np.log(np.spacing(abs(mode))))
    _require_integrable(left, right, masses - logsumexp(masses), support)

    def shares(left: Floats, right: Floats, masses: Floats) -> Floats:
        distance = np.maximum(np.abs(left - mode), np.abs(right - mode))
        return np.asarray(masses - total + 2 * np.log1p(distance / max(width, np.exp(total))))

    wanted, done = shares(left, right, masses) > -_DEPTH, []
    left, right = left[wanted], right[wanted]
    while len(left):
        if len(left) > 20_000:
            raise ConvergenceError("the density is too irregular to integrate")
        x = np.clip(left[:, None] + np.outer(right - left, (_NODES + 1) / 2), None, right[:, None])
        values = function(x.ravel()).reshape(x.shape) - top
        _require_proper(values, x)
        share = shares(left, right, values.max(axis=1) + np.log(right - left))
        blur = np.spacing(np.maximum(-left, right)) / (right - left)
        with np.errstate(all="ignore"):
            coef = values @ _TO_COEFFICIENTS.T
            error = np.abs(coef[:, -3:]).sum(axis=1)
            noise = 4e-15 * (abs(top) + np.abs(values).max(axis=1)) + 4 * blur * np.ptp(values, 1)
            # Many open panels mean noise in the density, which halving does not cure.
            tolerance = np.minimum((1e-13 if len(left) < 1000 else 1e-7) * np.exp(-share), 0.01)
            settled = np.isfinite(error) & (error <= np.maximum(noise, tolerance))
        done.append((left[settled], right[settled], coef[settled]))
        split = ~settled & (share > -_DEPTH) & (blur < 0.25)
        middle = left[split] / 2 + right[split] / 2
        left, right = np.append(left[split], middle), np.append(middle, right[split])

    left, right, coef = (np.concatenate(part) for part in zip(*done, strict=True))
    if not len(left):
        raise ValueError(f"the density is narrower than floating point can resolve at {mode}")
    order = np.argsort(left)
    panels = _Panels(left[order], right[order], coef[order].T.copy())
    law = TabulatedLaw(panels, support, landmarks=(mode,))
    log_mass = float(np.log(law.total(lambda x: np.exp(panels(x))[None])[0]))
    panels.coef[0] -= log_mass
    return law, top + log_mass


def _require_proper(values: Floats, x: Floats) -> None:
    if not (proper := values < np.inf).all():
        raise ValueError(
            f"the log density is {values.flat[proper.argmin()]} at {x.flat[proper.argmin()]}; "
            "return -inf outside the support, or pass support="
        )


def _require_integrable(
    left: Floats, right: Floats, shares: Floats, support: tuple[float, float]
) -> None:
    for end in support:
        if np.isinf(end):
            outermost, limit = np.sign(end) * (left + right) > _FARTHEST / 16, 1e-9
        else:
            reach = max(1e-87, 64 * np.spacing(abs(end)))
            outermost, limit = np.maximum(np.abs(left - end), np.abs(right - end)) < reach, 1e-3
        if np.exp(shares[outermost]).sum() > limit:
            raise NotIntegrable(
                f"the density has no finite integral towards {end}, or too much of it lies "
                "where floats cannot reach; use a proper prior, more data, or the parameter's "
                "logarithm or logit"
            )
