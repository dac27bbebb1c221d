"""Exact laws of statistics, with both tails at full relative accuracy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from estimand._core import checks, threads
from estimand._core.typing import Data, Values
from estimand.families import _sampling_laws
from estimand.families._sampling_laws import Kind, Order

_DISCRETE = (Kind.BINOMIAL, Kind.POISSON, Kind.NEGATIVE_BINOMIAL)
_PER_TASK = 1 << 12


class StatisticLaw(ABC):
    """What a test needs of a law. The default tails suit one without atoms."""

    @property
    def discrete(self) -> bool:
        """Whether the law may have atoms."""
        return True

    @abstractmethod
    def cdf(self, t: Data) -> Values:
        """P(T <= t)."""

    @abstractmethod
    def sf(self, t: Data) -> Values:
        """P(T > t)."""

    @abstractmethod
    def cut(self, level: float, upper: bool) -> Values:
        """The innermost point with a probability of at most `level` above it, or else below it."""

    def below(self, t: Data) -> Values:
        """P(T < t)."""
        return self.cdf(t)

    def at_least(self, t: Data) -> Values:
        """P(T >= t)."""
        return self.sf(t)

    def snap(self, t: Data) -> Values:
        """The atom that `t` is but for rounding, else `t`."""
        return t

    def tail(self, t: Data, share: Values, upper: bool) -> Values:
        """The probability beyond `t`, with a share of that at `t`."""
        beyond, through = (self.sf, self.at_least) if upper else (self.below, self.cdf)
        if isinstance(share, int | float) and share in (0, 1):
            return through(t) if share else beyond(t)
        return (1 - share) * beyond(t) + share * through(t)


@dataclass(frozen=True, eq=False)
class SamplingLaw(StatisticLaw):
    """The law of a sum of terms of an exponential family; see `ExponentialFamily.sum_law`.

    Attributes
    ----------
    mean, n : float or ndarray
        The mean of one term, and the number of terms.

    Examples
    --------
    >>> print(es.families.Binomial().sum_law(0.5, 4).cdf(1))
    0.3125
    """

    _kind: Kind
    mean: Values
    n: Values
    _phi: float
    _workers: int | None = None

    @property
    def discrete(self) -> bool:
        """Whether the law is on the whole numbers."""
        return self._kind in _DISCRETE

    def _apply(self, function: np.ufunc, *arguments: Values) -> Values:
        given = (float(self._kind), self.mean, self.n, self._phi, *arguments)
        with np.errstate(all="ignore"):
            shape = np.broadcast(*given)
            if shape.size <= _PER_TASK:
                return function(*given, dtype=float)
            flat: list[Values] = [
                a if np.ndim(a) == 0 else np.broadcast_to(a, shape.shape).ravel() for a in given
            ]
            out = np.empty((function.nout, shape.size))

            def task(part: slice) -> None:
                inputs = (a if np.ndim(a) == 0 else a[part] for a in flat)
                function(*inputs, out=tuple(out[:, part]))

            threads.run(task, threads.split(shape.size, _PER_TASK), self._workers)
        return out.reshape(-1, *shape.shape)[0 if function.nout == 1 else ...]

    def cdf(self, t: Data) -> Values:
        return self._apply(_sampling_laws.tail, checks.floats("t", t), 0.0)

    def sf(self, t: Data) -> Values:
        return self._apply(_sampling_laws.tail, checks.floats("t", t), 1.0)

    def below(self, t: Data) -> Values:
        return self.cdf(np.ceil(checks.floats("t", t)) - 1 if self.discrete else t)

    def at_least(self, t: Data) -> Values:
        return self.sf(np.ceil(checks.floats("t", t)) - 1 if self.discrete else t)

    def cut(self, level: float, upper: bool) -> Values:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        return self._apply(_sampling_laws.cut, level, float(upper))

    def _summit(self, order: Order, top_mean: Values) -> Values:
        return self._apply(_sampling_laws.summit, top_mean, float(order))

    def _extremes(self, t: Values, order: Order, top_mean: Values) -> Values:
        """The region of the outcomes that rank as low as `t` under means from ours to `top_mean`:
        its two cuts, and the shares of their atoms."""
        return self._apply(_sampling_laws.extremes, top_mean, float(order), t)
