"""The standard families. Log-likelihoods follow the conventions of R's ``glm``."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, gammaln, logit

from estimand._core import checks
from estimand._core.typing import Floats, Values
from estimand.families import _families, densities
from estimand.families.base import CompiledFamily, Family


def _normal_loglik(deviance: Floats, saturated: Floats, n: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(saturated - n / 2 * (np.log(2 * np.pi * deviance / n) + 1))


@dataclass(frozen=True)
class Gaussian(CompiledFamily):
    """Constant variance. Weights are precisions.

    Examples
    --------
    >>> print(es.families.Gaussian().kl_divergence(0, 2))
    2.0
    """

    canonical_link = "identity"
    _density = densities.GAUSSIAN

    def _canonical(self, mean: Floats) -> Values:
        return mean

    def _mean(self, canonical: Floats) -> Values:
        return canonical

    def _cumulant(self, canonical: Floats) -> Values:
        return canonical**2 / 2

    def kernel(self) -> _families.FamilyKernel:
        return _families.FamilyKernel()

    def loglik(self, deviance: Floats, saturated: Floats, count: Floats, weight: Floats) -> Floats:
        return _normal_loglik(deviance, saturated, count)


@dataclass(frozen=True)
class Binomial(CompiledFamily):
    """Variance mean (1 - mean). The response is a proportion, and weights are the trials.

    Examples
    --------
    >>> print(es.families.Binomial().variance(0.25))
    0.1875
    """

    default_link = canonical_link = "logit"
    mean_range = (0.0, 1.0)
    estimates_dispersion = False
    discrete = True
    _density: ClassVar[densities.Density | None] = densities.BERNOULLI

    def _canonical(self, mean: Floats) -> Values:
        return logit(mean)

    def _mean(self, canonical: Floats) -> Values:
        return expit(canonical)

    def _cumulant(self, canonical: Floats) -> Values:
        return np.logaddexp(0, canonical)

    def kernel(self) -> _families.FamilyKernel:
        return _families.Binomial()


@dataclass(frozen=True)
class QuasiBinomial(Binomial):
    """The binomial mean and variance, with an estimated dispersion.

    Examples
    --------
    >>> es.families.QuasiBinomial().estimates_dispersion
    True
    """

    estimates_dispersion = True
    has_likelihood = False
    _density = None


class _PositiveFamily(CompiledFamily):
    default_link = "log"
    mean_range = (0.0, np.inf)


class _PowerFamily(_PositiveFamily):
    """Variance mean ** _power."""

    _power: float

    def _canonical(self, mean: Floats) -> Values:
        p = self._power
        return np.log(mean) if p == 1 else mean ** (1 - p) / (1 - p)

    def _mean(self, canonical: Floats) -> Values:
        p = self._power
        return np.exp(canonical) if p == 1 else np.abs((1 - p) * canonical) ** (1 / (1 - p))

    def _cumulant(self, canonical: Floats) -> Values:
        p = self._power
        return -np.log(-canonical) if p == 2 else self._mean(canonical) ** (2 - p) / (2 - p)


@dataclass(frozen=True)
class Poisson(_PowerFamily):
    """Variance equal to the mean.

    Examples
    --------
    >>> print(es.families.Poisson().mle([2, 0, 4]))
    2.0
    """

    canonical_link = "log"
    estimates_dispersion = False
    discrete = True
    _power = 1
    _density: ClassVar[densities.Density | None] = densities.POISSON

    def kernel(self) -> _families.FamilyKernel:
        return _families.Poisson()


@dataclass(frozen=True)
class QuasiPoisson(Poisson):
    """The Poisson mean and variance, with an estimated dispersion.

    Examples
    --------
    >>> es.families.QuasiPoisson().has_likelihood
    False
    """

    estimates_dispersion = True
    has_likelihood = False
    _density = None


@dataclass(frozen=True)
class Gamma(_PowerFamily):
    """Variance mean ** 2. As in R, the default link is the inverse.

    Examples
    --------
    >>> print(es.families.Gamma().with_dispersion(0.5).fisher_information(2))
    0.5
    """

    default_link = canonical_link = "inverse"
    includes_ends = False
    _power = 2
    _density = densities.GAMMA

    def kernel(self) -> _families.FamilyKernel:
        return _families.Tweedie(2)

    def loglik(self, deviance: Floats, saturated: Floats, count: Floats, weight: Floats) -> Floats:
        with np.errstate(all="ignore"):
            shape = weight / deviance
            # For a large shape the terms cancel, and Stirling's series takes over.
            constant = np.where(
                shape < 1e4,
                shape * (np.log(shape) - 1) - gammaln(shape),
                np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape),
            )
        return saturated + weight * (constant - 0.5)


@dataclass(frozen=True)
class InverseGaussian(_PowerFamily):
    """Variance mean ** 3.

    Examples
    --------
    >>> print(es.families.InverseGaussian().variance(2))
    8.0
    """

    default_link = canonical_link = "inverse_squared"
    includes_ends = False
    _power = 3
    _density = densities.INVERSE_GAUSSIAN

    @property
    def name(self) -> str:
        return "inverse_gaussian"

    def kernel(self) -> _families.FamilyKernel:
        return _families.Tweedie(3)

    def loglik(self, deviance: Floats, saturated: Floats, count: Floats, weight: Floats) -> Floats:
        return _normal_loglik(deviance, saturated, weight)


@dataclass(frozen=True)
class Tweedie(_PowerFamily):
    """Variance mean ** power, for a power of at least 1. Below 2 the response may be zero.

    The density has no closed form, so fits have no log-likelihood.

    Examples
    --------
    >>> print(es.families.Tweedie(1.5).variance(4).round(9))
    8.0
    """

    power: float
    has_likelihood = False

    def __post_init__(self) -> None:
        if not 1 <= checks.number("power", self.power) < np.inf:
            raise ValueError(f"power must be finite and at least 1, not {self.power}")
        object.__setattr__(self, "includes_ends", self.power < 2)
        object.__setattr__(self, "_power", self.power)

    @property
    def name(self) -> str:
        return f"tweedie({self.power:g})"

    def kernel(self) -> _families.FamilyKernel:
        return _families.Poisson() if self.power == 1 else _families.Tweedie(self.power)


@dataclass(frozen=True)
class NegativeBinomial(_PositiveFamily):
    """Variance mean + mean ** 2 / theta. Without a theta, `estimand.glm` estimates it.

    Examples
    --------
    >>> print(es.families.NegativeBinomial(2).variance(2))
    4.0
    """

    theta: float | None = None
    estimates_dispersion = False
    discrete = True

    def __post_init__(self) -> None:
        if self.theta is not None and not checks.number("theta", self.theta) > 0:
            raise ValueError(f"theta must be positive, not {self.theta}")

    @property
    def name(self) -> str:
        return "negative_binomial" + ("" if self.theta is None else f"({self.theta:.5g})")

    def kernel(self) -> _families.FamilyKernel:
        if self.theta is None:
            raise ValueError("this needs a NegativeBinomial with a given theta")
        if self.theta == np.inf:
            return _families.Poisson()
        return _families.NegativeBinomial(self.theta)

    @property
    def _size(self) -> float:
        if self.theta is None or self.theta == np.inf:
            raise ValueError("this needs a NegativeBinomial with a given, finite theta")
        return self.theta

    def _known_density(self) -> densities.Density:
        return densities.negative_binomial(self._size)

    def _canonical(self, mean: Floats) -> Values:
        return -np.log1p(self._size / mean)

    def _mean(self, canonical: Floats) -> Values:
        return self._size / np.expm1(np.abs(canonical))

    def _cumulant(self, canonical: Floats) -> Values:
        return self._size * np.log1p(self._mean(canonical) / self._size)


FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Binomial(),
        Poisson(),
        Gamma(),
        InverseGaussian(),
        QuasiPoisson(),
        QuasiBinomial(),
        NegativeBinomial(),
    )
}


def as_family(family: Family | str) -> Family:
    """The family of this name, or the object itself.

    Examples
    --------
    >>> es.families.as_family("Poisson")
    Poisson()
    """
    if isinstance(family, Family):
        return family
    return FAMILIES[checks.option("family", family, FAMILIES)]
