"""Loss functions for M-regression, and the scale that standardises their residuals."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.empirical import quantile
from estimand.families.links import central_difference
from estimand.regression._losses import LossKernel, Shape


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
        rho, psi, curvature = self._evaluate(u)
        weights = np.where(u == 0, curvature, psi / np.where(u == 0, 1, u))
        return 2 * rho, psi / scale, weights / scale**2, curvature / scale**2

    def _evaluate(self, u: Floats) -> Any:
        if self.is_compiled:
            return self.kernel()(u)
        return self.rho(u) - self.rho(np.zeros(1)), self.psi(u), self.psi_derivative(u)

    @property
    def is_compiled(self) -> bool:
        """Whether it is a built-in loss, and not a subclass with Python methods."""
        return type(self) in (Huber, Bisquare, Cauchy)

    def kernel(self) -> LossKernel:
        """The compiled form, for kernels."""
        return LossKernel(Shape.CUSTOM, 1, self._evaluate)


@dataclass(frozen=True)
class _Tuned(Loss):
    k: float
    _SHAPE: ClassVar[Shape]

    def __post_init__(self) -> None:
        if not 0 < checks.number("k", self.k) < np.inf:
            raise ValueError(f"k must be positive and finite, not {self.k}")

    def _derivative(self, u: Data, order: int) -> Floats:
        values = checks.floats("u", u)
        rows = LossKernel(self._SHAPE, self.k)(checks.contiguous(values.ravel()))
        return np.asarray(rows[order].reshape(values.shape))

    def rho(self, u: Floats) -> Floats:
        return self._derivative(u, 0)

    def psi(self, u: Floats) -> Floats:
        return self._derivative(u, 1)

    def psi_derivative(self, u: Floats) -> Floats:
        return self._derivative(u, 2)

    def kernel(self) -> LossKernel:
        return LossKernel(self._SHAPE, self.k) if self.is_compiled else super().kernel()


@dataclass(frozen=True)
class Huber(_Tuned):
    """Quadratic up to k and linear beyond. Each default k is 95% efficient for normal errors.

    Examples
    --------
    >>> es.regression.Huber(2).psi([1, 5])
    array([1., 2.])
    """

    k: float = 1.345
    _SHAPE = Shape.HUBER


@dataclass(frozen=True)
class Bisquare(_Tuned):
    """Tukey's biweight, which ignores residuals beyond k. It is not convex.

    Examples
    --------
    >>> es.regression.Bisquare(2).psi([1, 5])
    array([0.5625, 0.    ])
    """

    k: float = 4.685
    _SHAPE = Shape.BISQUARE


@dataclass(frozen=True)
class Cauchy(_Tuned):
    """The loss of Cauchy errors with scale k. It is not convex.

    Examples
    --------
    >>> es.regression.Cauchy(1).psi([1, 3])
    array([0.5, 0.3])
    """

    k: float = 2.385
    _SHAPE = Shape.CAUCHY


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
