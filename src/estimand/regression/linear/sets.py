"""Confidence ellipsoids whose threshold comes from a quadratic form, and the noise behind it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import cho_solve
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg
from scipy.special import fdtri

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats, Values
from estimand.bounds.chi2_sum import weighted_chi2
from estimand.bounds.noise import Noise, conditions_of
from estimand.bounds.quadratic import (
    METHODS,
    QuadraticForm,
    form_of_sum,
    quadratic_form,
    square_matrix,
    variances_of,
)
from estimand.regression.linear.rows import Rows


@dataclass(frozen=True, eq=False, repr=False)
class ConfidenceSet:
    """The points b with ``|metric @ (b - centre)|² <= threshold``.

    Where a filter drops directions the set leaves them unrestricted, and `axes` are those of its
    section along the others.

    Attributes
    ----------
    centre, metric : ndarray
    threshold : float
    form : QuadraticForm
        The law of the statistic at the target, or bounds on it, if sigma is known.

    Examples
    --------
    >>> region = es.ridge(range(6), [1, 3, 2, 5, 4, 6], 1, sigma=1).confidence_set()
    >>> region.contains([[1, 1], [0, 0]])
    array([ True, False])
    """

    centre: Floats
    metric: Floats
    threshold: float
    form: QuadraticForm
    # The set is the centre plus short vectors times this, which has few rows for a long signal.
    _spread: Floats

    @property
    def axes(self) -> Floats:
        """The semi-axes as rows, longest first."""
        _, lengths, directions = np.linalg.svd(self._spread, full_matrices=False)
        return np.asarray(np.sqrt(self.threshold) * lengths[:, None] * directions)

    def contains(self, points: Data) -> Values:
        """Whether each point, along the last axis, lies inside."""
        return (self.statistic(points) <= self.threshold)[()]

    def statistic(self, points: Data) -> Values:
        """The squared distance of each point from the centre."""
        return ((deviations("points", points, self.centre) @ self.metric.T) ** 2).sum(axis=-1)

    def __repr__(self) -> str:
        return f"ConfidenceSet({len(self.centre)} coordinates, threshold {self.threshold:.6g})"


def deviations(name: str, points: Data, centre: Floats) -> Floats:
    values = np.atleast_1d(checks.floats(name, points))
    if values.shape[-1] != len(centre):
        raise ValueError(f"{name} must have {len(centre)} coordinates, not shape {values.shape}")
    checks.no_nan(name, values)
    return values - centre


def critical_value(form: QuadraticForm, confidence_level: float, method: str, df: float) -> float:
    """The threshold of a form, or of its ratio to an independent variance estimate on `df`."""
    level, law = checks.confidence_level(confidence_level), form.law
    if df == np.inf or not len(law.weights):
        return float(form.threshold(1 - level, method))
    if checks.option("method", method, METHODS) not in ("best", "exact"):
        raise ValueError(f"method {method!r} needs a known sigma")
    size = law.df.sum()
    highest = law.weights[-1] * size * fdtri(size, df, level)
    if law.weights[0] > (1 - 1e-12) * law.weights[-1]:
        return float(highest)

    def gap(share: float) -> float:
        ratio = weighted_chi2(np.append(law.weights, -share * highest / df), np.append(law.df, df))
        return float(ratio.logsf(0) - np.log1p(-level))

    return float(highest * brentq(gap, 0, 1.01, xtol=1e-300, rtol=1e-11))


class TrueNoise:
    """What the errors are really like: their covariance and, if not normal, their law.

    The covariance is kept as it came, a vector, matrix or operator. None means the assumed one.
    """

    def __init__(self, rows: Rows, sigma: float, covariance: Data, errors: Noise) -> None:
        self.rows, self.sigma, self.errors = rows, sigma, errors
        self.is_gaussian = conditions_of("errors", errors) is None
        if rows.data.frequencies is not None:
            raise ValueError("true_covariance and errors do not combine with frequencies")
        self.covariance: Any = None if covariance is None else self._checked(covariance)
        independent = rows.lower is None if covariance is None else self._is_diagonal
        if not (self.is_gaussian or independent):
            raise ValueError(
                "bounds for errors that are not normal need them to be independent; "
                "give true_covariance as a vector of variances"
            )

    @property
    def _is_diagonal(self) -> bool:
        return bool(self.covariance.ndim == 1)

    def _checked(self, given: Data) -> Any:
        name, rows, kept = "true_covariance", self.rows, self.rows.data.kept
        has_products = isinstance(given, LinearOperator) or scipy.sparse.issparse(given)
        if not has_products:
            given = checks.floats(name, given)
            if given.ndim < 2:
                variances = rows.aligned(name, given if given.ndim else np.full(rows.n, given))
                checks.weights(name, variances)
                return variances.copy()
            if kept is not None and given.shape == (len(kept),) * 2:
                given = given[np.ix_(kept, kept)]
            matrix = square_matrix(name, given, rows.n)
            checks.weights(f"the diagonal of {name}", matrix.diagonal())
            return matrix
        if kept is not None and given.shape == (len(kept),) * 2:
            picking = aslinearoperator(scipy.sparse.eye_array(len(kept), format="csr")[kept])
            given = picking @ aslinearoperator(given) @ picking.T
        if given.shape != (rows.n, rows.n):
            raise ValueError(f"{name} must have shape ({rows.n}, {rows.n}), not {given.shape}")
        return given

    def covariance_of(self, whitened: Floats) -> Floats:
        """The covariance of each row times the whitened errors."""
        if self.covariance is None:
            return self.sigma**2 * (whitened @ whitened.T)
        loadings = self.rows.loadings(whitened)
        if self._is_diagonal:
            return np.asarray(loadings * self.covariance @ loadings.T)
        matrix = square_matrix("true_covariance", loadings @ (self.covariance @ loadings.T))
        return (matrix + matrix.T) / 2

    def form(self, whitened: Floats) -> QuadraticForm:
        """For the sum of squares of those products."""
        if not len(whitened):
            return quadratic_form(0)
        if self.is_gaussian:
            return quadratic_form(variances_of("true_covariance", self.covariance_of(whitened)))
        if self.covariance is None:
            return form_of_sum(self.sigma * whitened.T, self.errors)
        return form_of_sum((self.rows.loadings(whitened) * np.sqrt(self.covariance)).T, self.errors)

    def information_of(self, columns: Floats) -> Floats:
        """``columns.T @ inv(covariance) @ columns``."""
        matrix = self.covariance
        if matrix is None:
            whitened = self.rows.whiten(columns.T) / self.sigma
            return whitened @ whitened.T
        if self._is_diagonal:
            checks.require(matrix > 0, "true_covariance", matrix, "this needs positive variances")
            return np.asarray(columns.T / matrix @ columns)
        if isinstance(matrix, np.ndarray):
            lower = checks.covariance_factor("true_covariance", matrix)
            return np.asarray(columns.T @ cho_solve((lower, True), columns))
        solutions = [cg(matrix, column, rtol=1e-11) for column in columns.T]
        if any(failed for _, failed in solutions):
            raise ConvergenceError("conjugate gradients did not converge on true_covariance")
        return np.asarray(np.array([solution for solution, _ in solutions]) @ columns)
