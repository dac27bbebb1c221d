"""The result that estimators share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv, ndtri

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Values
from estimand.families import differences


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Tabular):
    """An estimate with its large-sample covariance.

    Attributes
    ----------
    coef : ndarray, shape (..., p)
        The estimate; leading axes are those of a batch.
    cov : ndarray, shape (..., p, p)
        Its covariance; NaN where normal theory gives none.
    names : list of str
    method : str
    loglik : float or None
        The log-likelihood, for a likelihood method.
    status : str
        "converged"; "boundary" at an edge of the parameter space; or "one_step".

    Examples
    --------
    >>> es.estimation.Estimate([2.0], [[0.04]]).confidence_interval().low.round(3)
    array([1.608])
    """

    coef: Floats
    cov: Floats
    names: Sequence[str] = ()
    method: str = "Estimate"
    loglik: float | None = None
    status: str = "converged"

    def __post_init__(self) -> None:
        coef, cov = np.atleast_1d(checks.floats("coef", self.coef)), checks.floats("cov", self.cov)
        p = coef.shape[-1]
        if cov.shape != (*coef.shape, p) and not cov.size == coef.size == 1:
            raise ValueError(f"cov must have shape {(*coef.shape, p)}, not {cov.shape}")
        names = list(self.names) or (["theta"] if p == 1 else [f"theta{j + 1}" for j in range(p)])
        if len(names) != p:
            raise ValueError(f"names has {len(names)} entries, but there are {p} parameters")
        object.__setattr__(self, "coef", coef)
        object.__setattr__(self, "cov", cov.reshape(*coef.shape, p))
        object.__setattr__(self, "names", names)

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """Wald's intervals. They hold only in large samples, and can leave the parameter space."""
        margin = -ndtri((1 - checks.confidence_level(confidence_level)) / 2) * self.se
        return Interval(self.coef - margin, self.coef + margin)

    def contains(self, theta: Data, confidence_level: float = 0.95) -> Values:
        """Whether Wald's confidence ellipsoid holds each `theta`, of shape (..., p)."""
        level = checks.confidence_level(confidence_level)
        inverse = invert(self.cov)
        if np.isnan(inverse).any():
            raise ValueError("there is no ellipsoid, since cov is not positive definite")
        gap = checks.floats("theta", theta) - self.coef
        distance = np.einsum("...i,...ij,...j", gap, inverse, gap)
        return distance <= 2 * gammaincinv(gap.shape[-1] / 2, level)

    def summary(self, confidence_level: float = 0.95) -> Table:
        """A table of estimates, standard errors and intervals."""
        low, high = self.confidence_interval(confidence_level)
        columns = {"estimate": self.coef, "se": self.se, "low": low, "high": high}
        labels = [
            f"{list(index[:-1]) or ''}{self.names[index[-1]]}"
            for index in np.ndindex(self.coef.shape)
        ]
        notes = [] if self.loglik is None else [f"log-likelihood {self.loglik:.8g}"]
        return Table(self.method, labels, {k: v.ravel() for k, v in columns.items()}, notes)

    def __repr__(self) -> str:
        if self.coef.ndim > 1:
            return f"{self.method}: a batch of shape {self.coef.shape[:-1]}"
        return repr(self.summary())


def invert(matrix: Floats, tolerance: float = 1e-12) -> Floats:
    """The inverse of a symmetric matrix; NaN unless it is positive definite, whatever its units."""
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
        outer = scale[..., None] * scale[..., None, :]
        scaled = matrix / outer
    if not np.isfinite(scaled).all() or np.linalg.eigvalsh(scaled).min() <= tolerance:
        return np.full_like(matrix, np.nan)
    return np.asarray(np.linalg.inv(scaled) / outer)


def invert_information(information: Floats) -> Floats:
    """The covariance from an information matrix that is good to about eight digits."""
    cov = invert(information, 1e-9)
    if np.isnan(cov).any():
        warn(
            "the information is singular: the parameters are not identified, or lie at an edge of "
            "their space, so the standard errors are NaN"
        )
    return cov


def observed_covariance(loglik: Callable[[Floats], float], theta: Floats) -> Floats:
    """The inverse of the observed information."""
    with np.errstate(all="ignore"):
        steps = differences.curvature_steps(loglik, theta)
        return invert_information(-differences.hessian(loglik, theta, steps))


def mean_with_covariance(statistic: Callable[[Floats], Data], x: Floats) -> tuple[Floats, Floats]:
    """The sample mean of a statistic, and the plug-in covariance of that mean."""
    values = checks.floats("the statistic", statistic(x))
    if values.shape[:1] != (len(x),):
        raise ValueError(f"the statistic must have a row for each observation, not {values.shape}")
    checks.finite("the statistic", values)
    values = values.reshape(len(x), -1)
    gaps = values - values[0]
    if not gaps.any():
        warn("the statistic is the same for every observation, so its covariance is NaN")
        return values[0], np.full(2 * values.shape[1:], np.nan)
    centre = gaps.mean(axis=0)
    gaps -= centre
    products = np.einsum("ij,ik", gaps, gaps) if gaps.shape[1] == 1 else gaps.T @ gaps
    return values[0] + centre, products / len(x) ** 2
