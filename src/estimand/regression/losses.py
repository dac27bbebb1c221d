"""Loss functions for M-regression, and the scale that standardises their residuals."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.typing import Floats
from estimand.empirical import quantile
from estimand.families.links import central_difference


class Loss(ABC):
    """The contrast rho of a standardised residual. To define one, write `rho` and `psi`.

    For the maximum likelihood estimate under an error density, rho is minus its logarithm.

    Examples
    --------
    >>> class Logistic(es.regression.Loss):
    ...     def rho(self, u):
    ...         return 2 * np.logaddexp(u / 2, -u / 2)
    ...     def psi(self, u):
    ...         return np.tanh(u / 2)
    >>> fit = es.regression.robust_regression([0, 1, 2], [0, 2, 1], loss=Logistic(), scale=1)
    >>> fit.coef.round(2)
    array([0.48, 0.5 ])
    """

    @abstractmethod
    def rho(self, u: Floats) -> Floats:
        """The loss, least at zero."""

    @abstractmethod
    def psi(self, u: Floats) -> Floats:
        """Its derivative."""

    def psi_derivative(self, u: Floats) -> Floats:
        """Its second derivative. By default it is found numerically."""
        return np.asarray(central_difference(self.psi, u))

    def terms(
        self, residuals: Floats, scale: float | Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Like a family's: the deviance, the score, a positive weight, and the true curvature."""
        u = residuals / scale
        psi, curvature = self.psi(u), self.psi_derivative(u)
        weights = np.where(u == 0, curvature, psi / np.where(u == 0, 1, u))
        deviance = 2 * (self.rho(u) - self.rho(np.zeros(1)))
        return deviance, psi / scale, weights / scale**2, curvature / scale**2


@dataclass(frozen=True)
class _Tuned(Loss):
    k: float

    def __post_init__(self) -> None:
        if not 0 < checks.number("k", self.k) < np.inf:
            raise ValueError(f"k must be positive and finite, not {self.k}")


@dataclass(frozen=True)
class Huber(_Tuned):
    """Quadratic up to k and linear beyond. Each default k is 95% efficient for normal errors."""

    k: float = 1.345

    def rho(self, u: Floats) -> Floats:
        clipped = self.psi(u)
        return clipped * (u - clipped / 2)

    def psi(self, u: Floats) -> Floats:
        return u.clip(-self.k, self.k)

    def psi_derivative(self, u: Floats) -> Floats:
        return 1.0 * (np.abs(u) <= self.k)


@dataclass(frozen=True)
class Bisquare(_Tuned):
    """Tukey's biweight, which ignores residuals beyond k. It is not convex."""

    k: float = 4.685

    def _squares(self, u: Floats) -> Floats:
        return np.asarray((u / self.k).clip(-1, 1) ** 2)

    def rho(self, u: Floats) -> Floats:
        t = self._squares(u)
        return self.k**2 / 6 * t * (3 - t * (3 - t))

    def psi(self, u: Floats) -> Floats:
        return u * (1 - self._squares(u)) ** 2

    def psi_derivative(self, u: Floats) -> Floats:
        t = self._squares(u)
        return (1 - t) * (1 - 5 * t)


@dataclass(frozen=True)
class Cauchy(_Tuned):
    """The loss of Cauchy errors with scale k. It is not convex."""

    k: float = 2.385

    def rho(self, u: Floats) -> Floats:
        return np.asarray(self.k**2 / 2 * np.log1p((u / self.k) ** 2))

    def psi(self, u: Floats) -> Floats:
        return np.asarray(u / (1 + (u / self.k) ** 2))

    def psi_derivative(self, u: Floats) -> Floats:
        t = (u / self.k) ** 2
        return np.asarray((1 - t) / (1 + t) / (1 + t))


_LOSSES: dict[str, Loss] = {"huber": Huber(), "bisquare": Bisquare(), "cauchy": Cauchy()}


def as_loss(loss: Loss | str) -> Loss:
    return loss if isinstance(loss, Loss) else _LOSSES[checks.option("loss", loss, _LOSSES)]


def checked_scale(name: str, scale: float | None) -> float | None:
    if scale is not None and not 0 < (scale := checks.number(name, scale)) < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {scale}")
    return scale


def median_scale(residuals: Floats, counts: Floats) -> float:
    """The median absolute residual, scaled to estimate a normal standard deviation."""
    frequencies = None if (counts == 1).all() else counts
    return float(quantile(np.abs(residuals), 0.5, frequencies=frequencies) / ndtri(0.75))


def settle_scale(scale_after: Callable[[float], float], scale: float) -> float:
    """The scale that a fit reproduces from its own residuals; 0 if it shrinks without limit."""
    known: dict[float, float] = {}

    def drift(log_scale: float) -> float:
        if log_scale not in known:
            known[log_scale] = float(
                np.log(max(scale_after(np.exp(log_scale)), 1e-300)) - log_scale
            )
        return known[log_scale]

    near = start = np.log(scale)
    step = np.clip(1.5 * drift(near), -1, 1)
    if step == 0:
        return scale
    while drift(near + step) * step > 0:
        near, step = near + step, np.clip(2 * step, -1, 1)
        if abs(near - start) > 35:
            return 0.0
    return float(np.exp(brentq(drift, near, near + step, xtol=1e-11)))


def variance_factor(psi: Floats, curvature: Floats, counts: Floats, rank: int) -> float:
    """What multiplies the inverse of X'X in Huber's (1981) covariance, with his correction."""
    n = counts.sum()
    mean = counts @ curvature / n
    if not (n > rank and mean > 0):
        return np.nan
    correction = 1 + rank / n * (counts @ (curvature - mean) ** 2 / n) / mean**2
    return float(correction**2 * (counts @ psi**2) / (n - rank) / mean**2)
