"""Tests for an exponential family whose sums have no closed-form law."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.optimize import brentq

from estimand._core.typing import Data, Floats, Values
from estimand.empirical.parents import mass_between
from estimand.families import ExponentialFamily
from estimand.hypotests import additive_laws
from estimand.hypotests.critical_regions import Region
from estimand.hypotests.statistic_laws import Atoms, Summed

# Beyond this, one term would span too few of the cells.
MOST_TERMS = 10**7
_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class _Histogram(Summed):
    edges: Floats
    masses: Floats
    discrete = False

    def cdf(self, t: Data) -> Values:
        return np.interp(t, self.edges, self._lower)

    def sf(self, t: Data) -> Values:
        return np.interp(t, self.edges, self._upper)

    def cut(self, level: float, upper: bool) -> Values:
        if upper:
            return np.interp(level, self._upper[::-1], self.edges[::-1])
        return np.interp(level, self._lower, self.edges)


def _continuous_sum(family: ExponentialFamily, mean: float, n: int) -> _Histogram:
    """Terms are rounded to a lattice and convolved by FFT, and the first two moments restored."""
    law, variance = family(mean), float(family.variance(mean))
    low, high = law.quantile(np.array([1e-14, 1 - 1e-14]))
    width = min(n * (high - low), 2 * (high - low + 10 * math.sqrt(n * variance)))
    size = min(math.ceil((high - low) / width * _CELLS), _CELLS)
    inner = low + width / _CELLS * np.arange(1, size)
    masses, cells = np.maximum(np.diff(law.cdf(inner), prepend=0, append=1), 0), np.arange(size)
    centre = masses @ cells
    step = math.sqrt(n * variance / (n * (masses @ (cells - centre) ** 2) + 1 / 12))
    total = np.maximum(fft.irfft(fft.rfft(masses, _CELLS) ** n, _CELLS), 0)
    # The convolution is circular, so its window may start anywhere.
    first = max(min(round(n * centre) - _CELLS // 2, n * (size - 1) + 1 - _CELLS), 0)
    edges = n * mean + step * (np.arange(_CELLS + 1) + (first - n * centre - 0.5))
    return _Histogram(edges, np.roll(total, -first) / total.sum())


def sum_law(family: ExponentialFamily, mean: float, n: int) -> Atoms | _Histogram:
    """Exact for a discrete family, and otherwise good to about 1e-5 in absolute terms."""
    if mean in family.mean_range:
        return Atoms(np.array([n * mean]), np.ones(1), 0.0)
    if not family.discrete:
        return _continuous_sum(family, mean, n)
    try:
        return additive_laws.convolved([(Atoms(*additive_laws.outcomes(family(mean)), 0.0), n)])
    except additive_laws.TooManyAtoms:
        raise ValueError(
            f"a sum of {n} terms has too many values to list; see likelihood_ratio_test"
        ) from None


class Balance:
    """The two-sided regions whose power is level at one null law, or equal at two.

    Each outcome pulls the power down on one side and up on the other, and a region's two tails must
    pull equally. An atom counts as spread over a unit cell, of which a part is a randomisation.
    """

    def __init__(self, laws: list[Atoms | _Histogram]) -> None:
        self._law = laws[0]
        self._half = 0.5 * self._law.discrete
        knots = [
            law.edges if isinstance(law, _Histogram) else np.add.outer([-0.5, 0.5], law.values)
            for law in laws
        ]
        if isinstance(law := laws[0], _Histogram):
            # The pull changes its sign at the mean, which must not lie within a cell.
            knots.append(np.array([law.masses @ (law.edges[:-1] + law.edges[1:]) / 2]))
        edges = np.unique(np.concatenate(knots, axis=None))
        tails = [(law.cdf(edges), law.sf(edges)) for law in laws]
        masses = [mass_between((a[:-1], b[:-1]), (a[1:], b[1:])) for a, b in tails]
        if len(laws) == 1:
            middles = (edges[:-1] + edges[1:]) / 2
            pulls = masses[0] * (masses[0] @ middles / masses[0].sum() - middles)
        else:
            pulls = masses[0] - masses[1]
        pulled = pulls.cumsum()
        # An atom at the mean pulls neither way, and is the last to be rejected.
        first, last = np.flatnonzero(pulled >= pulled.max() * (1 - 2e-7 * self._half))[[0, -1]] + 1
        left, right = slice(last + 1), slice(None, last - 1, -1)
        # From each end inwards: the place, the pull so far, and the probability so far.
        self._left = np.stack(
            [edges[left], np.append(0, pulls[:last].clip(0).cumsum()), tails[0][0][left]]
        )
        self._right = np.stack(
            [edges[right], np.append(0, (-pulls[right]).clip(0).cumsum()), tails[0][1][right]]
        )
        self._rising = self._left[:, : first + 1]

    def _level(self, place: Values, upper: bool) -> Values:
        """The size of the region with this cut on one side."""
        own, other = (self._right, self._rising) if upper else (self._left, self._right)
        sign = -1 if upper else 1
        pull, mass = (np.interp(sign * place, sign * own[0], column) for column in own[1:])
        return mass + np.interp(pull * (other[1, -1] / own[1, -1]), other[1], other[2])

    def pvalue(self, t: Values) -> Values:
        lower, upper = self._level(t + self._half, False), self._level(t - self._half, True)
        return np.minimum(np.where(t < self._left[0][-1], lower, upper), 1)[()]

    def region(self, alpha: float) -> Region:
        places, pulls, _ = self._left
        precision = 1e-14 * (places[-1] - places[0])
        low = brentq(lambda t: self._level(t, False) - alpha, places[0], places[-1], xtol=precision)
        high = float(np.interp(np.interp(low, places, pulls), self._right[1], self._right[0]))
        if not self._law.discrete:
            return Region(low, high)
        first, last = float(math.floor(low + 0.5)), float(math.ceil(high - 0.5))
        return Region(first, last, low + 0.5 - first, last + 0.5 - high)
