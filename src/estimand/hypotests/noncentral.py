"""The noncentral t, F and chi-square laws.

Each is a Poisson mixture of central laws. Along a power curve those central tails are the same for
every noncentrality, so the mixture is one polynomial, which is many times faster than SciPy's sums.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from estimand._core.typing import Data, Floats, Values
from estimand.families._sampling_laws import Kind
from estimand.families.sampling_laws import SamplingLaw, StatisticLaw

_SHORTEST_CURVE = 200
_LARGEST_MEAN = 100.0


def _mixture(base: Floats, step: float, tails: Callable[[Floats], Floats]) -> Floats:
    """exp(-m) sum base^k tails(k step) / Gamma(k step + 1), where m = |base| ^ (1 / step)."""
    means = np.abs(base) ** (1 / step)
    orders = np.arange(0, means.max() + 9 * math.sqrt(means.max()) + 12, step)
    # Dividing the variable by a constant keeps the last coefficients from underflowing.
    unit = max(means.max(), 1)
    coefficients = tails(orders) * np.exp(orders * math.log(unit) - special.gammaln(orders + 1))
    total, scaled = np.zeros_like(means), base / unit**step
    for coefficient in coefficients[::-1].tolist():
        total *= scaled
        total += coefficient
    return np.asarray(total * np.exp(-means))


def _along_curve(
    parameter: Values,
    near: Values,
    series: Callable[[Floats], Floats],
    each: Callable[[Values], Values],
) -> Values:
    values = np.empty(parameter.shape)
    values[~near] = each(parameter[~near])
    if near.any():
        values[near] = np.clip(series(parameter[near]), 0, 1)
    return values


def _is_curve(parameter: Values, t: Data) -> bool:
    return getattr(parameter, "size", 1) >= _SHORTEST_CURVE and np.ndim(t) == 0 and 0 < t < np.inf


def _is_central(parameter: Values) -> bool:
    return isinstance(parameter, float) and not parameter


def _repaired(value: Values, limit: Callable[[], Values]) -> Values:
    """SciPy gives NaN for some probabilities within rounding of 0 or 1."""
    if isinstance(value, float) and value == value:
        return value
    return np.asarray(np.where(np.isnan(value), limit(), value))[()]


@dataclass(frozen=True, eq=False)
class Student(StatisticLaw):
    """Student's t with a noncentrality `shift`; only the central law has cuts."""

    df: float
    shift: Values = 0.0
    discrete = False

    def cdf(self, t: Data) -> Values:
        return Student(self.df, -self.shift).sf(-t)

    def sf(self, t: Data) -> Values:
        if _is_central(self.shift):
            return special.stdtr(self.df, -t)

        def each(shift: Values) -> Values:
            return _repaired(
                special.nctdtr(self.df, -shift, -t), lambda: np.heaviside(shift - t, 0.5)
            )

        def tails(orders: Floats) -> Floats:
            return np.asarray(Fisher(2 * orders + 1, self.df).sf(t * t / (2 * orders + 1)) / 2)

        if not _is_curve(self.shift, t):
            return each(self.shift)
        near = self.shift**2 < 2 * _LARGEST_MEAN
        return _along_curve(self.shift, near, lambda d: _mixture(d / 2**0.5, 0.5, tails), each)

    def cut(self, level: float, upper: bool) -> Values:
        return special.stdtrit(self.df, level) * (-1 if upper else 1)


@dataclass(frozen=True, eq=False)
class Fisher(StatisticLaw):
    """The F law, or with infinite `df_resid` the chi-square; only a central law has cuts."""

    df: Values
    df_resid: float
    noncentrality: Values = 0.0
    discrete = False

    @property
    def _central(self) -> SamplingLaw:
        if self.df_resid == np.inf:
            return SamplingLaw(Kind.GAMMA, 1.0, self.df, 2.0)
        return SamplingLaw(Kind.FISHER, 1.0, self.df / 2, self.df_resid / 2)

    def _lower(self, t: Data, noncentrality: Values) -> Values:
        t = np.maximum(t, 0)
        value: Values
        if self.df_resid == np.inf:
            value = special.chndtr(t, self.df, noncentrality)
        else:
            value = special.ncfdtr(self.df, self.df_resid, noncentrality, t)
            # On (1, 1) degrees of freedom SciPy gives 1 for a negligible noncentrality.
            if np.any(lost := noncentrality < 1e-14):
                value = np.where(lost, special.fdtr(self.df, self.df_resid, t), value)[()]
        return _repaired(value, lambda: np.where(noncentrality > t, 0, np.nan))

    def cdf(self, t: Data) -> Values:
        if _is_central(self.noncentrality):
            return self._central.cdf(t)
        return self._lower(t, self.noncentrality)

    def sf(self, t: Data) -> Values:
        if _is_central(self.noncentrality):
            return self._central.sf(t)
        if not _is_curve(self.noncentrality, t):
            return 1 - self._lower(t, self.noncentrality)

        def tails(orders: Floats) -> Floats:
            df = self.df + 2 * orders
            return np.asarray(
                Fisher(df, self.df_resid).sf(t if self.df_resid == np.inf else t * self.df / df)
            )

        return _along_curve(
            self.noncentrality,
            self.noncentrality < 2 * _LARGEST_MEAN,
            lambda theta: _mixture(theta / 2, 1, tails),
            lambda theta: 1 - self._lower(t, theta),
        )

    def cut(self, level: float, upper: bool) -> Values:
        level = level if upper else 1 - level
        if self.df_resid == np.inf:
            return special.chdtri(self.df, level)
        # The smaller of a beta quantile and its complement has all its digits.
        rest = special.betaincinv(self.df_resid / 2, self.df / 2, level)
        share = (
            1 - rest if rest < 0.99 else special.betainccinv(self.df / 2, self.df_resid / 2, level)
        )
        return self.df_resid * share / (self.df * rest)
