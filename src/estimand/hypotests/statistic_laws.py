"""Laws of test statistics beside those that the families give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families.laws import probabilities
from estimand.families.sampling_laws import StatisticLaw


class Summed(StatisticLaw):
    """A law with `masses` in order, which are summed from each end to keep the tails' digits."""

    masses: Floats

    @cached_property
    def _lower(self) -> Floats:
        return np.asarray(np.minimum(np.append(0, self.masses.cumsum()), 1))

    @cached_property
    def _upper(self) -> Floats:
        return np.asarray(np.minimum(np.append(self.masses[::-1].cumsum()[::-1], 0), 1))


@dataclass(frozen=True, eq=False)
class Atoms(Summed):
    """A law on increasing `values`. One within `tolerance` of an atom is that atom."""

    values: Floats
    masses: Floats
    tolerance: float

    @classmethod
    def pooled(cls, values: Floats, masses: Floats, tolerance: float) -> Self:
        """From values in any order, of which those that differ by rounding become one."""
        order = np.argsort(values)
        values, masses = values[order], masses[order]
        starts = np.flatnonzero(np.append(True, values[1:] > values[:-1] + tolerance))
        return cls(values[starts], np.add.reduceat(masses, starts), tolerance)

    def _look_up(self, table: Floats, t: Data, inclusive: bool) -> Values:
        if inclusive:
            count = self.values.searchsorted(t + self.tolerance, side="right")
        else:
            count = self.values.searchsorted(t - self.tolerance)
        return np.where(np.isnan(t), np.nan, table[count])[()]

    def cdf(self, t: Data) -> Values:
        return self._look_up(self._lower, t, True)

    def sf(self, t: Data) -> Values:
        return self._look_up(self._upper, t, True)

    def below(self, t: Data) -> Values:
        return self._look_up(self._lower, t, False)

    def at_least(self, t: Data) -> Values:
        return self._look_up(self._upper, t, False)

    def cut(self, level: float, upper: bool) -> Values:
        if upper:
            return self.values[np.argmax(self._upper[1:] <= level)]
        return self.values[self._lower[:-1].searchsorted(level, side="right") - 1]

    def snap(self, t: Data) -> Values:
        index = self.values.searchsorted(t - self.tolerance)
        atom = self.values[np.minimum(index, len(self.values) - 1)]
        return np.where((atom - self.tolerance <= t) & (t <= atom + self.tolerance), atom, t)[()]


@dataclass(frozen=True, eq=False)
class Frozen(StatisticLaw):
    """A distribution of `scipy.stats`, or any object with its `cdf`, `sf`, `ppf` and `isf`."""

    law: Any

    def _mass(self, t: Data) -> Values:
        return self.law.pmf(np.where(np.isinf(t), np.nan, t)) if hasattr(self.law, "pmf") else 0

    def cdf(self, t: Data) -> Values:
        return self.law.cdf(t)

    def sf(self, t: Data) -> Values:
        return self.law.sf(t) if hasattr(self.law, "sf") else self.law.ccdf(t)

    def below(self, t: Data) -> Values:
        return self.cdf(np.where(self._mass(t) > 0, t - 1, t))

    def at_least(self, t: Data) -> Values:
        return self.sf(np.where(self._mass(t) > 0, t - 1, t))

    def cut(self, level: float, upper: bool) -> Values:
        names = ("isf", "iccdf") if upper else ("ppf", "icdf")
        return getattr(self.law, names[not hasattr(self.law, names[0])])(level)


@dataclass(frozen=True, eq=False)
class Affine(StatisticLaw):
    """The law of ``shift + slope * T``. With `whole`, T is a whole number."""

    law: StatisticLaw
    shift: float
    slope: float
    whole: bool = False

    def _inverse(self, t: Data) -> Values:
        value = (np.asarray(t) - self.shift) / self.slope
        if not self.whole:
            return value
        slack = 1e-12 * (np.abs(value) + abs(self.shift / self.slope) + 1)
        with np.errstate(invalid="ignore"):
            return np.where(np.abs(value - np.round(value)) < slack, np.round(value), value)

    def cdf(self, t: Data) -> Values:
        return self.law.tail(self._inverse(t), 1, self.slope < 0)

    def below(self, t: Data) -> Values:
        return self.law.tail(self._inverse(t), 0, self.slope < 0)

    def sf(self, t: Data) -> Values:
        return self.law.tail(self._inverse(t), 0, self.slope > 0)

    def at_least(self, t: Data) -> Values:
        return self.law.tail(self._inverse(t), 1, self.slope > 0)

    def cut(self, level: float, upper: bool) -> Values:
        return self.shift + self.slope * self.law.cut(level, upper == (self.slope > 0))

    def snap(self, t: Data) -> Values:
        return self.shift + self.slope * self._inverse(t) if self.whole else t


@dataclass(frozen=True, eq=False)
class Maximum(StatisticLaw):
    """The largest of n uniform values on [0, `end`]."""

    end: Values
    n: int
    discrete = False

    def cdf(self, t: Data) -> Values:
        return np.clip(t / self.end, 0, 1) ** self.n

    def sf(self, t: Data) -> Values:
        with np.errstate(divide="ignore"):
            return -np.expm1(self.n * np.log1p(np.clip((t - self.end) / self.end, -1, 0))) + 0.0

    def cut(self, level: float, upper: bool) -> Values:
        return self.end * (1 - level if upper else level) ** (1 / self.n)


def rounding_of(values: Floats) -> float:
    """How far apart two of these computed values may be and still be equal."""
    return 1e-13 * float(np.abs(values[np.isfinite(values)]).max(initial=0))


def as_statistic_law(name: str, law: Any) -> StatisticLaw:
    """From a SciPy distribution, probabilities of 0, 1, 2, ..., or (values, probabilities)."""
    if isinstance(law, StatisticLaw):
        return law
    if (points := getattr(getattr(law, "dist", law), "xk", None)) is not None:
        law = (points + (law.support()[0] - points[0]), getattr(law, "dist", law).pk)
    if hasattr(law, "cdf"):
        return Frozen(law)
    table = checks.floats(name, law)
    if table.ndim == 1:
        table = np.stack([np.arange(len(table)), table])
    if table.ndim != 2 or len(table) != 2:
        raise ValueError(f"{name} must be a distribution, probabilities or (values, probabilities)")
    checks.no_nan(name, table)
    return Atoms.pooled(table[0], probabilities(name, table[1]), rounding_of(table[0]))
