"""The result of fitting a generalized linear model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimand._core.errors import warn
from estimand._core.results import Table
from estimand._core.typing import Array, Data, Floats, Values
from estimand.families import Family, Link
from estimand.regression import prediction
from estimand.regression.coefficients import Coefficients
from estimand.regression.encoding import Encoding
from estimand.regression.estimate import Estimates, Status
from estimand.regression.irls import Model
from estimand.regression.solving import describe


@dataclass(frozen=True, repr=False, eq=False)
class GLMFit(Coefficients):
    """A fitted generalized linear model, or a batch of them; made by `glm`.

    In a batch every attribute gains the batch's leading axes, and ``fit[i]`` is a single fit.
    A fit refers to its data without copying it. Pickling leaves the data and `fitted` behind.

    Attributes
    ----------
    family : Family
    link : Link
    batch_shape : tuple of int
        Empty for a single fit.
    """

    family: Family
    link: Link
    batch_shape: tuple[int, ...]
    _encoding: Encoding
    _estimates: Estimates
    _totals: Array
    # The degrees of freedom that a penalty takes from each fit.
    _shrinkage: Floats | None
    _has_offset: bool
    _model: Model | None
    _fitted: Floats | None

    def _shaped(self, values: Array) -> Values:
        """From one row for each fit to the batch's shape, or to a plain number."""
        if self.batch_shape:
            return values.reshape(self.batch_shape + values.shape[1:])
        return values[0] if values.ndim > 1 else values.item()

    def __getitem__(self, index: int | tuple[int, ...]) -> Self:
        flat = np.arange(math.prod(self.batch_shape)).reshape(self.batch_shape)[index]
        if flat.ndim:
            raise IndexError(f"give one index for each of the batch's axes, {self.batch_shape}")
        return self._pick(int(flat))

    def _pick(self, fit: int) -> Self:
        one = slice(fit, fit + 1)
        return replace(
            self,
            batch_shape=(),
            _estimates=self._estimates.pick(fit),
            _totals=self._totals[one],
            _shrinkage=None if self._shrinkage is None else self._shrinkage[one],
            _model=None if self._model is None else self._model.pick(fit),
            _fitted=None if self._fitted is None else self._fitted[one],
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None, "_fitted": None}

    @property
    def names(self) -> list[str]:
        return list(self._encoding.names)

    @cached_property
    def coef(self) -> Floats:
        return np.asarray(self._shaped(self._estimates.raw_coefs(self._encoding.reported)))

    @cached_property
    def se(self) -> Floats:
        errors = self._estimates.unit_errors(self._encoding.reported)
        if self.family.estimates_dispersion:
            errors *= np.sqrt(self._dispersions)[:, None]
        return np.asarray(self._shaped(errors))

    @cached_property
    def cov(self) -> Floats:
        matrices = self._estimates.unit_covariances(self._encoding.reported)
        return np.asarray(self._shaped(matrices * self._dispersions[:, None, None]))

    @property
    def fitted(self) -> Floats:
        """The fitted mean of each row."""
        if self._fitted is None:
            raise ValueError("a pickled fit leaves its data behind; use predict(X) for its means")
        return np.asarray(self._shaped(self._fitted))

    @cached_property
    def status(self) -> Values:
        """One of "converged", "separated", "boundary" and "failed"."""
        if not self.batch_shape:
            return self._estimates[0].status
        statuses = np.full(len(self._totals), Status.CONVERGED.value)
        for fit, estimate in self._estimates.special.items():
            statuses[fit] = estimate.status.value
        return self._shaped(statuses)

    @cached_property
    def _ranks(self) -> Array:
        ranks = np.full(len(self._totals), len(self._encoding.reported))
        for fit, estimate in self._estimates.special.items():
            ranks[fit] -= 0 if estimate.aliased is None else len(estimate.aliased.columns)
        return ranks

    @property
    def _edfs(self) -> Array:
        return self._ranks if self._shrinkage is None else self._ranks - self._shrinkage

    @cached_property
    def _residual_dfs(self) -> Array:
        return np.asarray(self._totals["count"].astype(np.int64) - self._edfs)

    @cached_property
    def _dispersions(self) -> Floats:
        if not self.family.estimates_dispersion:
            return np.ones(len(self._totals))
        df = self._residual_dfs
        return np.asarray(self._totals["pearson"] / np.where(df > 0, df, np.nan))

    @property
    def rank(self) -> Values:
        """The number of coefficients that are not aliased."""
        return self._shaped(self._ranks)

    @property
    def edf(self) -> Values:
        """The effective number of coefficients: `rank`, or less under a penalty."""
        return self._shaped(self._edfs)

    @property
    def n_obs(self) -> Values:
        """The number of observations with positive weight, counting frequencies."""
        return self._shaped(self._totals["count"].astype(np.int64))

    @property
    def df_resid(self) -> Values:
        """`n_obs` less `edf`."""
        return self._shaped(self._residual_dfs)

    @property
    def n_iterations(self) -> Values:
        """The number of steps taken on the full data."""
        return self._shaped(self._totals["iterations"].astype(np.int64))

    @property
    def deviance(self) -> Values:
        """The weighted sum of unit deviances, without any penalty."""
        return self._shaped(self._totals["deviance"])

    @property
    def null_deviance(self) -> Values:
        """The deviance of the intercept, if there is one, and the offset alone."""
        return self._shaped(self._totals["null_deviance"])

    @property
    def dispersion(self) -> Values:
        """Pearson's statistic over `df_resid`, or 1 where the family fixes it."""
        return self._shaped(self._dispersions)

    @property
    def loglik(self) -> Values:
        """The log-likelihood, constants included; NaN for a quasi-family."""
        totals = (self._totals[name] for name in ("deviance", "saturated", "count", "weight"))
        return self._shaped(self.family.loglik(*totals))

    @property
    def _wald_df(self) -> Values:
        if self.family.estimates_dispersion:
            return self.df_resid
        return self._shaped(np.full(len(self._totals), np.inf))

    def _testable(self) -> Values:
        if not self.family.estimates_dispersion:
            return True
        exact = self._totals["pearson"] <= 1e-30 * self._totals["magnitude"]
        if exact.any():
            warn("the model fits exactly, and no test is possible without residual variance")
        return self._shaped(~exact)

    def predict(self, X: Data = None, offset: Data = None, *, scale: str = "response") -> Floats:
        """The mean at new rows, encoded as the fit's own were.

        Parameters
        ----------
        X : array_like, data frame or sparse matrix
            As in the fit. Leading axes broadcast against a batch's.
        offset : array_like, optional
            Required if the fit had one.
        scale : {"response", "link"}
            Whether to give the mean or the linear predictor.

        Returns
        -------
        ndarray
            After separation, the limit; NaN where the data do not determine one.
        """
        rows = prediction.NewRows(X, offset, self._encoding, self._has_offset, self.batch_shape)
        return prediction.on_scale(scale, self.link, rows.linear_predictor(self._estimates))

    def _title(self) -> str:
        return f"Generalized linear model: {self.family.name} family, {self.link.name} link"

    def _figures(self) -> list[str]:
        return [
            f"deviance {self.deviance:.6g} on {self.df_resid:.10g} degrees of freedom, "
            f"null deviance {self.null_deviance:.6g}",
            f"dispersion {self.dispersion:.6g}, log-likelihood {self.loglik:.7g}, "
            f"{self.n_obs} observations",
        ]

    def summary(self, *, confidence_level: float = 0.95) -> Table:
        """The coefficients with their errors, tests and intervals, and the fit's main figures."""
        notes = []
        if not self.batch_shape:
            notes = self._figures() + describe(self._estimates[0], self._encoding)
        return self._table(self._title(), notes, confidence_level)

    def __repr__(self) -> str:
        state = f"batch_shape={self.batch_shape}" if self.batch_shape else self.status
        return (
            f"{type(self).__name__}({self.family.name}, {self.link.name} link, "
            f"{len(self.names)} coefficients, {state})"
        )
