"""Contrasts with intervals and p-values that hold for all of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Floats
from estimand.hypotests.linear import FTest
from estimand.hypotests.studentized_range import StudentizedRange

ADJUSTMENTS = ("tukey", "scheffe", "bonferroni", "none")


@dataclass(frozen=True, repr=False, eq=False)
class Comparisons(Tabular):
    """Contrasts of means, made by `Anova.contrasts`. It prints as a table.

    Attributes
    ----------
    names : list of str
    estimate, se, statistic, pvalue : ndarray
        The statistic is t, and the p-value is adjusted by `method`.
    confidence_interval : Interval
        Simultaneous intervals, of `critical_value` standard errors on each side.
    method : str
    confidence_level : float

    Examples
    --------
    >>> es.hypotests.anova([1, 3, 2, 6, 7, 9], list("aabbcc")).contrasts().estimate
    array([2., 6., 4.])
    """

    names: Sequence[str]
    estimate: Floats
    se: Floats
    method: str
    confidence_level: float
    df_resid: int
    # How many means are compared, and the dimension of the contrasts that Scheffé's method covers.
    _n_means: int
    _dimension: int

    @property
    def statistic(self) -> Floats:
        return self.estimate / self.se

    @cached_property
    def _range(self) -> StudentizedRange:
        return StudentizedRange(self._n_means, self.df_resid)

    @property
    def _n_tests(self) -> int:
        return max(int(np.isfinite(self.estimate).sum()), 1) if self.method == "bonferroni" else 1

    @cached_property
    def pvalue(self) -> Floats:
        size = np.abs(self.statistic)
        if not self.df_resid:
            return size
        if self.method == "tukey":
            return self._range.sf(np.sqrt(2) * size)
        if self.method == "scheffe":
            return np.asarray(fdtrc(self._dimension, self.df_resid, size**2 / self._dimension))
        return np.asarray(np.minimum(2 * self._n_tests * stdtr(self.df_resid, -size), 1))

    @cached_property
    def critical_value(self) -> float:
        alpha = 1 - self.confidence_level
        if not self.df_resid:
            return np.nan
        if self.method == "tukey":
            return self._range.isf(alpha) / float(np.sqrt(2))
        if self.method == "scheffe":
            test = FTest(self._dimension, self.df_resid, alpha=alpha)
            return float(np.sqrt(self._dimension * test.critical_values.high))
        return float(-stdtrit(self.df_resid, alpha / (2 * self._n_tests)))

    @property
    def confidence_interval(self) -> Interval:
        radius = self.critical_value * self.se
        return Interval(self.estimate - radius, self.estimate + radius)

    def summary(self) -> Table:
        """The contrasts with their intervals and p-values."""
        low, high = self.confidence_interval
        columns = {"estimate": self.estimate, "se": self.se, "low": low, "high": high}
        title = (
            f"Contrasts, {100 * self.confidence_level:.6g}% intervals, adjustment: {self.method}"
        )
        return Table(title, self.names, columns | {"p": self.pvalue})

    def __repr__(self) -> str:
        return repr(self.summary())
