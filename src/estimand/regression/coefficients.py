"""What all regression fits share: coefficients, their covariance, and Wald inference."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from estimand._core import checks
from estimand._core.results import Interval, Table
from estimand._core.typing import Floats, Values


class Coefficients(ABC):
    """Named coefficients with an estimated covariance. A batch's axes come first in every array."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """A label for each coefficient."""

    @property
    @abstractmethod
    def coef(self) -> Floats:
        """The intercept, then the columns in order."""

    @property
    @abstractmethod
    def cov(self) -> Floats:
        """The estimated covariance of `coef`."""

    @property
    @abstractmethod
    def _wald_df(self) -> Values:
        """The degrees of freedom of Student's t, or infinity for the normal law."""

    @cached_property
    def se(self) -> Floats:
        """The standard errors of `coef`."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    def _testable(self) -> Values:
        """False for a fit whose estimated variance is no more than rounding error."""
        return True

    @cached_property
    def statistics(self) -> Floats:
        """Each coefficient over its standard error."""
        usable = np.expand_dims(self._testable(), -1) & (self.se > 0)
        return self.coef / np.where(usable, self.se, np.nan)

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided Wald p-values; from Student's t where the dispersion is estimated."""
        return np.asarray(2 * stdtr(np.expand_dims(self._wald_df, -1), -np.abs(self.statistics)))

    def _interval(self, centre: Values, se: Values, confidence_level: float) -> Interval:
        tail = (1 - checks.confidence_level(confidence_level)) / 2
        quantile = -stdtrit(self._wald_df, tail)
        radius = se * np.reshape(
            quantile, np.shape(quantile) + (1,) * (np.ndim(se) > np.ndim(quantile))
        )
        return Interval(centre - radius, centre + radius)

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """Wald intervals for the coefficients."""
        return self._interval(self.coef, self.se, confidence_level)

    def _table(self, title: str, notes: list[str], confidence_level: float) -> Table:
        low, high = self._interval(self.coef, self.se, confidence_level)
        tail = 50 * (1 - confidence_level)
        columns = {
            "coef": self.coef,
            "se": self.se,
            "z" if np.isinf(self._wald_df).all() else "t": self.statistics,
            "p": self.pvalues,
            f"{tail:.4g}%": low,
            f"{100 - tail:.4g}%": high,
        }
        rows = [
            f"{list(fit)} {name}" if fit else name
            for fit in np.ndindex(self.coef.shape[:-1])
            for name in self.names
        ]
        return Table(title, rows, {name: column.ravel() for name, column in columns.items()}, notes)
