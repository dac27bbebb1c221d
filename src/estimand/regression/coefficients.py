"""What all regression fits share: coefficients, their covariance, and Wald inference."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Values
from estimand.regression import hypotheses
from estimand.regression.hypotheses import Contrast, Ellipsoid, LinearTest


class Coefficients(Tabular, ABC):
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

    @abstractmethod
    def _heading(self) -> tuple[str, list[str]]:
        """The summary's title and notes."""

    # A fit never changes, and a copy made by pickling would lose its data.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def _terms(self) -> dict[str, list[str]]:
        return {}

    def _testable(self) -> Values:
        """False for a fit whose estimated variance is no more than rounding error."""
        return True

    def _profile_interval(self, confidence_level: float) -> Interval:
        raise ValueError("this fit maximises no smooth likelihood, so it has no profile intervals")

    def _combine(self, matrix: Floats, cov: Data = None) -> tuple[Floats, Floats]:
        """Estimates of ``matrix @ coef`` and their covariance; NaN if they need a missing one."""
        cov = self.cov if cov is None else checks.floats("cov", cov)
        if cov.shape != (*self.coef.shape, len(self.names)):
            raise ValueError(f"cov must have the shape of the fit's own, not {cov.shape}")
        unknown = ~np.isfinite(self.coef)
        estimate = np.where(unknown, 0, self.coef) @ matrix.T
        estimate[unknown @ (matrix.T != 0)] = np.nan
        unknown |= np.isnan(np.diagonal(cov, axis1=-2, axis2=-1))
        combined = matrix @ np.nan_to_num(cov) @ matrix.T
        terms = np.vecdot(np.abs(matrix) @ np.abs(np.nan_to_num(cov)), np.abs(matrix))
        if (lost := np.diagonal(combined, axis1=-2, axis2=-1) < 1e-11 * terms).any():
            warn("a variance cancels to rounding error, so it is NaN; centre the columns of X")
        spoiled = np.where(lost | unknown @ (matrix.T != 0), np.nan, 0)
        return estimate, combined + spoiled[..., None] + spoiled[..., None, :]

    @cached_property
    def se(self) -> Floats:
        """The standard errors of `coef`."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @cached_property
    def statistics(self) -> Floats:
        """Each coefficient over its standard error."""
        usable = np.expand_dims(self._testable(), -1) & (self.se > 0)
        return self.coef / np.where(usable, self.se, np.nan)

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided Wald p-values; from Student's t where the dispersion is estimated."""
        return np.asarray(2 * stdtr(np.expand_dims(self._wald_df, -1), -np.abs(self.statistics)))

    def _wald_interval(self, centre: Floats, se: Floats, confidence_level: float) -> Interval:
        tail = (1 - checks.confidence_level(confidence_level)) / 2
        radius = -se * np.asarray(stdtrit(self._wald_df, tail), dtype=float)[..., None]
        return Interval(centre - radius, centre + radius)

    def confidence_interval(self, confidence_level: float = 0.95, method: str = "wald") -> Interval:
        """An interval for each coefficient.

        Parameters
        ----------
        confidence_level : float
        method : {"wald", "profile"}
            A profile interval holds the values at which the least deviance, over the dispersion,
            is within the chi-square quantile of its minimum. Unlike Wald's it is valid under
            separation, where an end is infinite.
        """
        if checks.option("method", method, ("wald", "profile")) == "profile":
            return self._profile_interval(checks.confidence_level(confidence_level))
        return self._wald_interval(self.coef, self.se, confidence_level)

    def contrast(
        self, weights: Data, *, confidence_level: float = 0.95, cov: Data = None
    ) -> Contrast:
        """Linear combinations of the coefficients, with their errors and Wald intervals.

        Parameters
        ----------
        weights : array_like, dict or list of dict
            A multiplier for each coefficient, or a matrix of such rows, or multipliers by name.
        confidence_level : float
        cov : array_like, optional
            A covariance of the coefficients to use instead of `cov`, such as a robust one.
        """
        estimate, cov = self._combine(hypotheses.as_matrix(weights, self.names, self._terms), cov)
        se = np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 0))
        values = [estimate, se, *self._wald_interval(estimate, se, confidence_level)]
        if isinstance(weights, dict) or (
            np.ndim(weights) == 1 and np.asarray(weights).dtype.kind in "biuf"
        ):
            values = [value[..., 0][()] for value in values]
        return Contrast(values[0], values[1], Interval(*values[2:]), cov)

    def _restrictions(self, hypothesis: Data, value: Data) -> tuple[Floats, Floats]:
        matrix = hypotheses.as_matrix(hypothesis, self.names, self._terms)
        return hypotheses.independent_rows(matrix, value)

    def _wald_distance(self, matrix: Floats, values: Floats, cov: Data) -> Floats:
        estimate, combined = self._combine(matrix, cov)
        distance = hypotheses.squared_distance(estimate - values, combined)
        if (
            cov is not None
            and (np.isnan(distance) & np.isfinite(combined).all(axis=(-2, -1))).any()
        ):
            warn("the covariance of these restrictions is singular, so the test is NaN")
        return distance

    def wald_test(self, hypothesis: Data, value: Data = 0, *, cov: Data = None) -> LinearTest:
        """Wald's test that ``hypothesis @ coef == value``.

        Parameters
        ----------
        hypothesis : array_like, str, dict, or list of str or dict
            Rows of multipliers, names of coefficients or terms, or multipliers by name.
        value : float or array_like
        cov : array_like, optional
            A covariance of the coefficients to use instead of `cov`, such as a robust one.
        """
        matrix, values = self._restrictions(hypothesis, value)
        distance = self._wald_distance(matrix, values, cov)
        distance = np.where(self._testable(), distance, np.nan)
        return LinearTest.from_chi_square(distance, len(matrix), self._wald_df)

    def confidence_ellipsoid(self, confidence_level: float = 0.95, of: Data = None) -> Ellipsoid:
        """A joint Wald region for all coefficients, or for those that `of` names or combines.

        It is exact for least squares with normal errors.
        """
        matrix = self._restrictions(self.names if of is None else of, 0)[0]
        level = checks.confidence_level(confidence_level)
        return Ellipsoid.at_level(*self._combine(matrix), level, self._wald_df)

    def summary(self, *, confidence_level: float = 0.95) -> Table:
        """The coefficients with their errors, tests and intervals, and the fit's main figures."""
        low, high = self._wald_interval(self.coef, self.se, confidence_level)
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
        title, notes = self._heading()
        return Table(title, rows, {name: column.ravel() for name, column in columns.items()}, notes)
