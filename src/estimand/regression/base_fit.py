"""What fits with a linear predictor share: batches, names, predictions and robust covariances."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from estimand._core import checks, chunks
from estimand._core.labels import group_codes
from estimand._core.results import Interval
from estimand._core.typing import Array, Data, Floats, Values
from estimand.families import Link
from estimand.regression import sandwich
from estimand.regression.coefficients import Coefficients
from estimand.regression.data import RegressionData
from estimand.regression.design import blas_limit
from estimand.regression.encoding import Encoding
from estimand.regression.estimate import Status, WorkingEstimates
from estimand.regression.irls import Model
from estimand.regression.prediction import NewRows
from estimand.regression.solving import Solution, announce, describe

DATA_CHANGED = "the data have changed since the fit, which refers to them without a copy; fit again"


@dataclass(frozen=True, repr=False, eq=False)
class RegressionFit(Coefficients):
    """A fitted model with a linear predictor, or a batch of them.

    In a batch every attribute gains the batch's leading axes, and ``fit[i]`` is a single fit.
    A fit refers to its data without copying them, and a method that needs them again raises an
    error if they have changed. Pickling leaves the data and `fitted` behind.

    Attributes
    ----------
    link : Link
    batch_shape : tuple of int
        Empty for a single fit.

    Examples
    --------
    >>> fits = es.lm([0, 1, 2], [[0, 1, 3], [5, 3, 2]])
    >>> fits.batch_shape, fits[1].predict([3]).round(3)
    ((2,), array([0.333]))
    """

    link: Link
    batch_shape: tuple[int, ...]
    _encoding: Encoding
    _has_offset: bool
    _estimates: WorkingEstimates
    # Figures by name, among them "count". Like every array field it has a row for each fit.
    _totals: Array
    _fitted: Floats | None
    _data: RegressionData | None

    _HOLDS_DATA: ClassVar[tuple[str, ...]] = ("_fitted", "_data")

    def _shaped(self, values: Array) -> Values:
        """From one row for each fit to the batch's shape, or to a plain number."""
        if self.batch_shape:
            return values.reshape(self.batch_shape + values.shape[1:])
        return values[0] if values.ndim > 1 else values.item()

    def __getitem__(self, index: int | tuple[int, ...]) -> Self:
        if not self.batch_shape:
            raise TypeError("a single fit cannot be indexed")
        flat = np.arange(math.prod(self.batch_shape)).reshape(self.batch_shape)[index]
        if flat.ndim:
            raise IndexError(f"give one index for each of the batch's axes, {self.batch_shape}")
        return self._pick(int(flat))

    def _pick(self, fit: int) -> Self:
        changes: dict[str, Any] = {"batch_shape": ()}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray) and field.metadata.get("by_fit", True):
                changes[field.name] = value[fit : fit + 1]
            elif isinstance(value, WorkingEstimates | RegressionData):
                changes[field.name] = value.pick(fit)
        return replace(self, **changes)

    def _each(self, method: Callable[[Self], Any], shape: tuple[int, ...]) -> Floats:
        """Apply a method for single fits, with results of this shape; failed fits give NaN."""
        results = np.full((len(self._totals), *shape), np.nan)
        with blas_limit(len(self._estimates.active)):
            for fit in range(len(results)):
                if self._estimates[fit].status != Status.FAILED:
                    results[fit] = method(self._pick(fit) if self.batch_shape else self)
        return results.reshape(self.batch_shape + shape)

    def __getstate__(self) -> dict[str, Any]:
        return {
            field.name: None if field.name in self._HOLDS_DATA else getattr(self, field.name)
            for field in fields(self)
        }

    def _held_data(self) -> RegressionData:
        if self._data is None:
            raise ValueError("a pickled fit leaves its data behind, and this needs them; fit again")
        return self._data

    @property
    def names(self) -> list[str]:
        return list(self._encoding.names)

    @property
    def _terms(self) -> dict[str, list[str]]:
        return self._encoding.terms

    @cached_property
    def coef(self) -> Floats:
        return np.asarray(self._shaped(self._estimates.raw_coefs(self._encoding.reported)))

    @cached_property
    def _dispersions(self) -> Floats:
        """What each estimate's `inverse` is multiplied by to give its covariance."""
        return np.ones(len(self._totals))

    @cached_property
    def se(self) -> Floats:
        errors = self._estimates.unit_errors(self._encoding.reported)
        return np.asarray(self._shaped(errors * np.sqrt(self._dispersions)[:, None]))

    @cached_property
    def cov(self) -> Floats:
        matrices = self._estimates.unit_covariances(self._encoding.reported)
        return np.asarray(self._shaped(matrices * self._dispersions[:, None, None]))

    def _combine(self, matrix: Floats, cov: Data = None) -> tuple[Floats, Floats]:
        if cov is not None:
            return super()._combine(matrix, cov)
        estimates, covariances = self._estimates.combine(self._on_raw_columns(matrix))
        return self._shaped(estimates), self._shaped(covariances * self._dispersions[:, None, None])

    def _wald_distance(self, matrix: Floats, values: Floats, cov: Data) -> Floats:
        distances = np.array(super()._wald_distance(matrix, values, cov))
        if cov is None and not (distances < np.inf).all():
            # Almost perfectly correlated estimates are still distinct in the working basis.
            raw, flat = self._on_raw_columns(matrix), distances.reshape(-1)
            usable = ~(np.isnan(self.se) & np.isfinite(self.coef)).reshape(len(flat), -1).any(
                axis=1
            )
            for fit in np.flatnonzero(~(flat < np.inf) & usable & (self._dispersions > 0)).tolist():
                flat[fit] = self._estimates[fit].distance(raw, values) / self._dispersions[fit]
        return distances

    def _on_raw_columns(self, matrix: Floats) -> Floats:
        raw = np.zeros((len(matrix), len(self._estimates.active)))
        raw[:, self._encoding.reported] = matrix
        return raw

    @property
    def fitted(self) -> Floats:
        """The fitted value of each row; read-only."""
        if self._fitted is None:
            raise ValueError("a pickled fit leaves its data behind; use predict(X) for its means")
        return self._read_only(self._fitted)

    def _read_only(self, values: Floats) -> Floats:
        view = np.asarray(self._shaped(values)).view()
        view.flags.writeable = False
        return view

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
        return self._ranks

    @cached_property
    def _residual_dfs(self) -> Array:
        return np.asarray(self._totals["count"].astype(np.int64) - self._edfs)

    @property
    def rank(self) -> Values:
        """The number of coefficients that are not aliased."""
        return self._shaped(self._ranks)

    @property
    def n_obs(self) -> Values:
        """The number of observations with positive weight, counting frequencies."""
        return self._shaped(self._totals["count"].astype(np.int64))

    @property
    def df_resid(self) -> Values:
        """`n_obs` less the number of coefficients, or their effective number under a penalty."""
        return self._shaped(self._residual_dfs)

    @property
    def _wald_df(self) -> Values:
        return self.df_resid

    def _new_rows(self, X: Data, offset: Data) -> NewRows:
        return NewRows(X, offset, self._encoding, self._has_offset, self.batch_shape)

    def predict(self, X: Data, offset: Data = None, *, scale: str = "response") -> Values:
        """The fitted value at new rows, encoded as the fit's own were.

        Parameters
        ----------
        X : array_like, data frame or sparse matrix
            As in the fit; a data frame for a formula. Leading axes broadcast against a batch's.
        offset : array_like or str, optional
            Required if the fit had one, unless it was a named column that `X` has too.
        scale : {"response", "link"}
            Whether to give the mean or the linear predictor.

        Returns
        -------
        ndarray
            After separation, the limit; NaN where the data do not determine one. For a Dask array
            it is a Dask array.
        """
        on_link = checks.option("scale", scale, ("response", "link")) == "link"
        if chunks.is_dask(X) and not self.batch_shape:
            from estimand.regression.chunked import predict_lazily

            return predict_lazily(partial(copy.copy(self).predict, scale=scale), X, offset)
        eta = self._new_rows(X, offset).linear_predictor(self._estimates)
        return eta if on_link else np.asarray(self.link.inverse(eta))

    def _predictor_with_variance(self, X: Data, offset: Data) -> tuple[Floats, Floats]:
        rows = self._new_rows(X, offset)
        dispersions = self._dispersions.reshape(*self.batch_shape, 1)
        return rows.linear_predictor(self._estimates), rows.variances(self._estimates) * dispersions

    def predict_interval(
        self, X: Data, offset: Data = None, *, confidence_level: float = 0.95
    ) -> Interval:
        """Pointwise intervals for `predict`: Wald's on the link's scale, carried to the mean's."""
        eta, variances = self._predictor_with_variance(X, offset)
        return self._to_means(eta, self._wald_interval(eta, np.sqrt(variances), confidence_level))

    def _to_means(self, eta: Floats, ends: Interval) -> Interval:
        return through_link(self.link, ends)

    @abstractmethod
    def _linearise(self) -> sandwich.Linearisation:
        """A single fit's estimating equation, once its data are seen to be unchanged."""

    def robust_cov(self, kind: str | None = None, cluster: Data = None) -> Floats:
        """A sandwich covariance of `coef`, which does not rely on the model for the variance.

        Parameters
        ----------
        kind : {"HC0", "HC1", "HC2", "HC3"}, optional
            By default HC3, or HC1 with clusters.
        cluster : array_like, optional
            A label for each row; rows that share one may be dependent. With G clusters, HC0 is
            multiplied by G / (G - 1), and HC1 also by (n - 1) / (n - p), as in Stata and R's
            sandwich. HC2 and HC3 are the bias-reduced and jackknife forms, CR2 and CR3.
        """
        data, columns = self._held_data(), self._encoding.reported
        groups = None
        if cluster is not None:
            groups = group_codes("cluster", cluster, data.design.n_rows, data.kept)

        def single(fit: RegressionFit) -> Floats:
            estimate, parts = fit._estimates[0], fit._linearise()
            matrix, undefined = sandwich.covariance(parts, fit._edfs[0], kind, groups)
            cov = estimate.report(matrix, columns)[1]
            to_raw = estimate.basis.to_raw[columns]
            cov = sandwich.blank_undefined(cov, parts.bread, undefined, to_raw)
            return sandwich.blank_vanishing(cov, fit.se)

        return self._each(single, (len(columns), len(columns)))

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _figures(self) -> list[str]:
        """Lines about a single fit, for its summary."""

    def _heading(self) -> tuple[str, list[str]]:
        if self.batch_shape:
            return self._title(), []
        return self._title(), self._figures() + describe(self._estimates[0], self._encoding)

    def __repr__(self) -> str:
        state = f"batch_shape={self.batch_shape}" if self.batch_shape else self.status
        return f"{type(self).__name__}({self._title()}; {len(self.names)} coefficients, {state})"


def through_link(link: Link, ends: Interval) -> Interval:
    """From an interval for the linear predictor to one for the mean, which may fall with it."""
    first, second = link.inverse(ends)
    return Interval(np.minimum(first, second), np.maximum(first, second))


def common_fields(
    model: Model, solution: Solution
) -> tuple[Link, tuple[int, ...], Encoding, bool, WorkingEstimates, Array, Floats, RegressionData]:
    """The fields of a `RegressionFit`, after the warning or error that the solution deserves."""
    data, (estimates, fitted, totals) = model.data, solution
    if estimates.special:
        announce(estimates, data.encoding, data.batch_shape)
    if data.omitted is not None:
        fitted[data.omitted] = np.nan
    has_offset = data.offset is not None
    return model.link, data.batch_shape, data.encoding, has_offset, estimates, totals, fitted, data
