"""What a fit keeps of its solution: enough to report and predict, and nothing of the data."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from estimand._core.algebra import gram_root
from estimand._core.typing import Flags, Floats, Indices
from estimand.regression.conditioning import Basis, NullSpace
from estimand.regression.design import Design
from estimand.regression.separation import Separation


class Status(StrEnum):
    """How a fit ended. Members compare equal to their names in lower case.

    Examples
    --------
    >>> es.lm(range(6), [1, 3, 2, 5, 4, 6]).status == "converged"
    True
    """

    CONVERGED = "converged"
    SEPARATED = "separated"
    BOUNDARY = "boundary"
    FAILED = "failed"


@dataclass(frozen=True, eq=False)
class WorkingEstimate:
    """One fit's finite coefficients and inverse information, in its working basis."""

    basis: Basis
    coef: Floats
    inverse: Floats
    status: Status = Status.CONVERGED
    aliased: NullSpace | None = None
    separation: Separation | None = None
    reason: str = ""  # for a failure

    def failed(self, reason: str) -> "WorkingEstimate":
        return WorkingEstimate(
            self.basis, self.coef * np.nan, self.inverse * np.nan, Status.FAILED, reason=reason
        )

    def combine(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Linear functions of the raw coefficients, and their covariance at a dispersion of 1.

        A function of infinite coefficients may itself be finite, as a difference of two can be.
        """
        limits: Floats = np.zeros(len(matrix))
        if self.separation is not None:
            vectors = self.separation.null.vectors
            products = matrix @ vectors
            products[np.abs(products) <= 1e-10 * (np.abs(matrix) @ np.abs(vectors))] = 0
            limits = self.separation.limits(products)
        if self.aliased is not None:
            limits[matrix[:, self.aliased.columns].any(axis=1)] = np.nan
        rows = matrix @ (self.basis.to_raw * self.basis.active)
        spoiled = np.where(limits == 0, 0, np.nan)
        return rows @ self.coef + limits, rows @ self.inverse @ rows.T + spoiled + spoiled[:, None]

    def distance(self, matrix: Floats, values: Floats) -> float:
        """Wald's squared distance of `combine` from some values, by square roots throughout."""
        estimates, covariance = self.combine(matrix)
        active = self.basis.active
        lower, failed = lapack.dpotrf(self.inverse[np.ix_(active, active)], lower=True)
        if failed or not np.isfinite(covariance).all() or len(matrix) > len(lower):
            return np.nan
        rows = matrix @ self.basis.to_raw[:, active] @ lower
        upper = gram_root(rows.T)
        if not (np.diag(upper) > 1e-13 * np.linalg.norm(rows, axis=1)).all():
            return np.nan
        return float((solve_triangular(upper, estimates - values, trans="T") ** 2).sum())

    @cached_property
    def limits(self) -> Floats:
        """For each raw column: 0 if its coefficient is finite, else an infinity or NaN."""
        limits: Floats = np.zeros(len(self.basis.centre))
        if self.separation is not None:
            limits = self.separation.limits(self.separation.null.vectors)
        if self.aliased is not None:
            limits[self.aliased.columns] = np.nan
        return limits

    def row_limits(self, raw: Design) -> Floats:
        """For each row: 0 if its linear predictor is finite, else an infinity or NaN."""
        limits: Floats = np.zeros(raw.n_rows)
        if self.separation is not None:
            limits = self.separation.limits(self.separation.null.coordinates(raw))
        if self.aliased is not None:
            limits[self.aliased.coordinates(raw).any(axis=1)] = np.nan
        return limits

    def report(self, matrix: Floats, columns: Indices) -> tuple[Floats, Floats]:
        """The standard errors and covariance of raw coefficients from a working covariance."""
        to_raw = (self.basis.to_raw * self.basis.active)[columns]
        # Scaling each row keeps an error representable even where its square is not.
        scale = np.abs(to_raw).max(axis=1)
        scale[self.limits[columns] != 0] = np.nan
        with np.errstate(all="ignore"):
            to_raw = to_raw / scale[:, None]
            scaled = to_raw @ matrix @ to_raw.T
            scaled = (scaled + scaled.T) / 2
            return scale * np.sqrt(np.maximum(np.diag(scaled), 0)), scale[:, None] * scaled * scale


@dataclass(frozen=True, eq=False)
class WorkingEstimates:
    """A batch. Most fits need only their centres; those that needed more are kept in `special`."""

    n_dense: int
    active: Flags
    centres: Floats
    coefs: Floats
    inverses: Floats
    special: dict[int, WorkingEstimate] = field(default_factory=dict)

    def __getitem__(self, fit: int) -> WorkingEstimate:
        if fit in self.special:
            return self.special[fit]
        basis = Basis(self.n_dense, self.centres[fit], np.empty((len(self.active), 0)), self.active)
        return WorkingEstimate(basis, self.coefs[fit], self.inverses[fit])

    def pick(self, fit: int) -> "WorkingEstimates":
        one = slice(fit, fit + 1)
        special = {0: self.special[fit]} if fit in self.special else {}
        return WorkingEstimates(
            self.n_dense,
            self.active,
            self.centres[one],
            self.coefs[one],
            self.inverses[one],
            special,
        )

    def raw_coefs(self, columns: Indices) -> Floats:
        coefs = self.coefs.copy()
        coefs[:, 0] -= np.vecdot(self.centres, self.coefs)
        for fit, estimate in self.special.items():
            coefs[fit] = estimate.basis.to_raw @ estimate.coef + estimate.limits
        return coefs.take(columns, axis=1)

    def combine(self, matrix: Floats) -> tuple[Floats, Floats]:
        """`WorkingEstimate.combine` for each fit."""
        rows = matrix - matrix[:, :1] * self.centres[:, None]
        values = (rows @ self.coefs[:, :, None])[:, :, 0]
        covariances = rows @ self.inverses @ rows.swapaxes(1, 2)
        for fit, estimate in self.special.items():
            values[fit], covariances[fit] = estimate.combine(matrix)
        return values, covariances

    def traces(self, penalty: Floats) -> Floats:
        """The degrees of freedom that a penalty takes from each fit."""
        traces: Floats = np.einsum("fij,ij->f", self.inverses, penalty)
        for fit, estimate in self.special.items():
            traces[fit] = np.sum(estimate.inverse * np.asarray(estimate.basis.penalty(penalty)))
        return traces

    def _intercept_rows(self) -> tuple[Floats, Floats]:
        """The raw intercept's covariance with the centred coefficients, and its variance."""
        rows = self.inverses[:, 0] - (self.centres[:, None] @ self.inverses)[:, 0]
        return rows, rows[:, 0] - np.vecdot(self.centres, rows)

    def unit_errors(self, columns: Indices) -> Floats:
        """Standard errors at a dispersion of 1."""
        variances = self.inverses.diagonal(0, 1, 2).copy()
        variances[:, 0] = self._intercept_rows()[1]
        errors = np.sqrt(variances.take(columns, axis=1))
        for fit, estimate in self.special.items():
            errors[fit] = estimate.report(estimate.inverse, columns)[0]
        return errors

    def unit_covariances(self, columns: Indices) -> Floats:
        matrices = self.inverses.copy()
        rows, variances = self._intercept_rows()
        matrices[:, 0], matrices[:, :, 0], matrices[:, 0, 0] = rows, rows, variances
        matrices = matrices[:, columns[:, None], columns]
        for fit, estimate in self.special.items():
            matrices[fit] = estimate.report(estimate.inverse, columns)[1]
        return matrices
