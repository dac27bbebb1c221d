"""Link functions, which map a mean to a linear predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families import _links


def central_difference(function: Callable[[Floats], Values], x: Floats) -> Values:
    """A derivative to about ten digits, by steps relative to x, which never cross zero."""
    step = 6e-6 * np.where(x == 0, 1, np.abs(x))
    return (function(x + step) - function(x - step)) / (2 * step)


class Link(ABC):
    """A monotone map from the mean to the linear predictor, eta.

    To define one, subclass it and write the three abstract methods for arrays.

    Examples
    --------
    >>> class Cauchit(es.families.Link):
    ...     def __call__(self, mean):
    ...         return scipy.stats.cauchy.ppf(mean)
    ...     def inverse(self, eta):
    ...         return 0.5 + np.arctan(eta) / np.pi
    ...     def inverse_derivative(self, eta):
    ...         return 1 / (np.pi * (1 + eta**2))
    >>> fit = es.glm([0, 1, 2, 3, 4, 5], [0, 0, 1, 0, 1, 1], family="binomial", link=Cauchit())
    >>> print(fit.status)
    converged
    """

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def __call__(self, mean: Data) -> Values:
        """The linear predictor; infinite at a mean that it only approaches."""

    @abstractmethod
    def inverse(self, eta: Data) -> Values:
        """The mean."""

    @abstractmethod
    def inverse_derivative(self, eta: Data) -> Values:
        """The derivative of the mean in eta."""

    def inverse_second_derivative(self, eta: Data) -> Values:
        """The second derivative of the mean in eta. By default it is found numerically."""
        return central_difference(self.inverse_derivative, checks.floats("eta", eta))

    def kernel(self) -> _links.LinkKernel:
        """The compiled form, for kernels."""
        return _links.PythonLink(self)


class _CompiledLink(Link):
    def _apply(self, name: str, values: Data, row: int) -> Values:
        array = checks.floats(name, values)
        inverse = name == "eta"
        out = np.empty((3 if inverse else 1, array.size))
        self.kernel().apply(checks.contiguous(array.ravel()), inverse, out)
        return out[row].reshape(array.shape).copy()[()]

    def __call__(self, mean: Data) -> Values:
        return self._apply("mean", mean, 0)

    def inverse(self, eta: Data) -> Values:
        return self._apply("eta", eta, 0)

    def inverse_derivative(self, eta: Data) -> Values:
        return self._apply("eta", eta, 1)

    def inverse_second_derivative(self, eta: Data) -> Values:
        return self._apply("eta", eta, 2)


@dataclass(frozen=True)
class Identity(_CompiledLink):
    """eta = mean.

    Examples
    --------
    >>> print(es.families.Identity()(2))
    2.0
    """

    def kernel(self) -> _links.LinkKernel:
        return _links.LinkKernel()


@dataclass(frozen=True)
class Log(_CompiledLink):
    """eta = log(mean).

    Examples
    --------
    >>> print(es.families.Log()(1))
    0.0
    """

    def kernel(self) -> _links.LinkKernel:
        return _links.Log()


@dataclass(frozen=True)
class Logit(_CompiledLink):
    """eta = log(mean / (1 - mean)).

    Examples
    --------
    >>> print(es.families.Logit().inverse(0))
    0.5
    """

    def kernel(self) -> _links.LinkKernel:
        return _links.Logit()


@dataclass(frozen=True)
class Probit(_CompiledLink):
    """eta is the standard normal quantile of the mean.

    Examples
    --------
    >>> print(es.families.Probit()(0.975).round(2))
    1.96
    """

    def kernel(self) -> _links.LinkKernel:
        return _links.Probit()


@dataclass(frozen=True)
class CLogLog(_CompiledLink):
    """eta = log(-log(1 - mean)).

    Examples
    --------
    >>> print(es.families.CLogLog().inverse(0).round(4))
    0.6321
    """

    def kernel(self) -> _links.LinkKernel:
        return _links.CLogLog()


@dataclass(frozen=True)
class Power(_CompiledLink):
    """eta = mean ** exponent, for an exponent other than 0 (`Log`) and 1 (`Identity`).

    Examples
    --------
    >>> print(es.families.Power(0.5)(9))
    3.0
    """

    exponent: float

    def __post_init__(self) -> None:
        exponent = checks.number("exponent", self.exponent)
        if exponent in (0, 1) or np.isinf(exponent):
            raise ValueError(
                f"exponent must be finite and neither 0 nor 1, not {exponent}; "
                "those are the links 'log' and 'identity'"
            )

    @property
    def name(self) -> str:
        names = {-1: "inverse", -2: "inverse_squared", 0.5: "sqrt"}
        return names.get(self.exponent, f"power({self.exponent:g})")

    def kernel(self) -> _links.LinkKernel:
        return _links.Power(self.exponent)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (Identity(), Log(), Logit(), Probit(), CLogLog(), Power(-1), Power(-2), Power(0.5))
}


def as_link(link: Link | str) -> Link:
    """The link of this name, or the object itself.

    Examples
    --------
    >>> es.families.as_link("logit")
    Logit()
    """
    return link if isinstance(link, Link) else LINKS[checks.option("link", link, LINKS)]
