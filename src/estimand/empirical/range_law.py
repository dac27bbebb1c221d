"""The law of the sample range."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand._core import checks, threads
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.empirical.order_laws import JointOrderLaw, checked_levels, log_power
from estimand.empirical.parents import Parent, mass_between

_ALL_EDGES = np.append(np.arange(-700.0, -4, 8), np.arange(-4, 5))
# A term of at most 1 adds under 1e-19 beyond these, which matters only to a small result.
_USUAL_EDGES = np.array([-44.0, -24, -12, -6, -3, 0, 2, 4])


class RangeLaw:
    """The law of the largest less the smallest of n independent draws.

    Parameters
    ----------
    parent : frozen SciPy distribution or families.Law
        The continuous law of one draw.
    n : int
        At least 2.

    Examples
    --------
    >>> law = es.empirical.RangeLaw(scipy.stats.norm(), 5)
    >>> print(law.cdf(3).round(7), round(law.mean(), 7))
    0.7891235 2.3259289
    """

    def __init__(self, parent: Any, n: int) -> None:
        self.n = checks.count("n", n, minimum=2)
        self._parent = Parent(parent)
        self._parent.require_density("the law of the range")
        self._ends = JointOrderLaw(self._parent, self.n, [1, self.n])

    def _given_minimum(
        self, w: Data, term: Callable[..., Floats], negative: float, bounded: bool = True
    ) -> Values:
        """Average a term over the minimum. The others then lie within w with a known chance."""
        from estimand.families.laws import integrate

        def integrand(v: Floats, widths: Floats) -> Floats:
            """v is the log of the minimum's cumulative hazard, which follows Gumbel's law."""
            logs = -np.exp(v) / self.n
            start = -np.expm1(logs), np.exp(logs)
            ends = self._parent.quantile(*start) + widths[:, None]
            stop = self._parent.tails(ends)
            mass = mass_between(start, stop)
            # Over a short stretch the midpoint rule is better than the difference.
            if (short := mass < 1e-4 * np.minimum(*start)).any():
                middle = self._parent.log_density(ends - widths[:, None] / 2)
                mass = np.where(short, widths[:, None] * np.exp(middle), mass)
            inside, outside = np.minimum(np.array([mass, stop[1]]) / start[1], 1)
            values = np.nan_to_num(term(inside, outside, ends, start[1]), posinf=0)
            return np.asarray(values * np.exp(v - np.exp(v)))

        given = checks.floats("w", w)
        out = np.where(given < 0, negative, np.nan).ravel()
        places = np.flatnonzero(given >= 0)
        for edges, size in ((_USUAL_EDGES, 32), (_ALL_EDGES, 8))[not bounded :]:
            for some in threads.split(len(places), size):
                widths = given.flat[places[some]]
                with np.errstate(all="ignore"):
                    out[places[some]] = integrate(partial(integrand, widths=widths), edges, 1e-12)
            places = places[~(out[places] > 1e-6)]
        return out.reshape(given.shape)[()]

    def cdf(self, w: Data) -> Values:
        """The probability of a range of at most `w`."""

        def term(inside: Floats, outside: Floats, *_: Floats) -> Floats:
            return np.exp(log_power(self.n - 1, inside, outside))

        return np.minimum(self._given_minimum(w, term, 0), 1)

    def sf(self, w: Data) -> Values:
        """The probability of a range above `w`."""

        def term(inside: Floats, outside: Floats, *_: Floats) -> Floats:
            return -np.expm1(log_power(self.n - 1, inside, outside))

        return np.minimum(self._given_minimum(w, term, 1), 1)

    def pdf(self, w: Data) -> Values:
        """The density."""

        def term(inside: Floats, outside: Floats, ends: Floats, above: Floats) -> Floats:
            logs = log_power(self.n - 2, inside, outside) + self._parent.log_density(ends)
            return np.asarray((self.n - 1) * np.exp(logs) / above)

        return self._given_minimum(w, term, 0, bounded=False)

    def _quantile(self, below: float, above: float) -> float:
        from scipy.optimize import brentq

        if not (below > 0 and above > 0):
            support = self._parent.law.support
            return 0.0 if below == 0 else support[1] - support[0] if above == 0 else np.nan
        # Each extreme passes its bound with less than half of the upper tail.
        low, high = self._ends._margins()
        widest = high.isf(above / 3) - low.ppf(above / 3)

        def excess(w: float) -> float:
            return float(self.cdf(w) - below if below < 0.5 else above - self.sf(w))

        return float(brentq(excess, 0, widest, xtol=1e-300, rtol=1e-12, maxiter=2000))

    def ppf(self, q: Data) -> Values:
        """The inverse of `cdf`."""
        levels = checked_levels("q", q)
        return np.vectorize(self._quantile, [float])(levels, 1 - levels)[()]

    def isf(self, q: Data) -> Values:
        """The inverse of `sf`."""
        levels = checked_levels("q", q)
        return np.vectorize(self._quantile, [float])(1 - levels, levels)[()]

    def mean(self) -> float:
        """The mean."""
        return float(np.diff(self._ends.mean())[0])

    def var(self) -> float:
        """The variance."""
        cov = self._ends.cov()
        return math.inf if np.isinf(cov).any() else float(cov.trace() - 2 * cov[0, 1])

    def std(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.var())

    def rvs(self, size: int | tuple[int, ...] = (), *, rng: Seed = None) -> Values:
        """Random draws."""
        return np.diff(self._ends.rvs(size, rng=rng))[..., 0][()]

    def __repr__(self) -> str:
        return f"RangeLaw(n={self.n})"
