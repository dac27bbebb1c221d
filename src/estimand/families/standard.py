"""The standard families. Log-likelihoods follow the conventions of R's ``glm``."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from estimand._core import checks
from estimand._core.typing import Floats
from estimand.families import _families
from estimand.families.base import CompiledFamily, Family


def _normal_loglik(deviance: Floats, saturated: Floats, n: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(saturated - n / 2 * (np.log(2 * np.pi * deviance / n) + 1))


@dataclass(frozen=True)
class Gaussian(CompiledFamily):
    """Constant variance. Weights are precisions."""

    canonical_link = "identity"

    def kernel(self) -> _families.FamilyKernel:
        return _families.FamilyKernel()

    def loglik(self, deviance: Floats, saturated: Floats, count: Floats, weight: Floats) -> Floats:
        return _normal_loglik(deviance, saturated, count)


@dataclass(frozen=True)
class Binomial(CompiledFamily):
    """Variance mean (1 - mean). The response is a proportion, and weights are the trials."""

    default_link = canonical_link = "logit"
    mean_range = (0.0, 1.0)
    estimates_dispersion = False

    def kernel(self) -> _families.FamilyKernel:
        return _families.Binomial()


@dataclass(frozen=True)
class QuasiBinomial(Binomial):
    """The binomial mean and variance, with an estimated dispersion."""

    estimates_dispersion = True
    has_likelihood = False


class _PositiveFamily(CompiledFamily):
    default_link = "log"
    mean_range = (0.0, np.inf)


@dataclass(frozen=True)
class Poisson(_PositiveFamily):
    """Variance equal to the mean."""

    canonical_link = "log"
    estimates_dispersion = False

    def kernel(self) -> _families.FamilyKernel:
        return _families.Poisson()


@dataclass(frozen=True)
class QuasiPoisson(Poisson):
    """The Poisson mean and variance, with an estimated dispersion."""

    estimates_dispersion = True
    has_likelihood = False


@dataclass(frozen=True)
class Gamma(_PositiveFamily):
    """Variance mean ** 2. As in R, the default link is the inverse."""

    default_link = canonical_link = "inverse"
    includes_ends = False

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
class InverseGaussian(_PositiveFamily):
    """Variance mean ** 3."""

    default_link = canonical_link = "inverse_squared"
    includes_ends = False

    @property
    def name(self) -> str:
        return "inverse_gaussian"

    def kernel(self) -> _families.FamilyKernel:
        return _families.Tweedie(3)

    def loglik(self, deviance: Floats, saturated: Floats, count: Floats, weight: Floats) -> Floats:
        return _normal_loglik(deviance, saturated, weight)


@dataclass(frozen=True)
class Tweedie(_PositiveFamily):
    """Variance mean ** power, for a power of at least 1. Below 2 the response may be zero.

    The density has no closed form, so fits have no log-likelihood.
    """

    power: float
    has_likelihood = False

    def __post_init__(self) -> None:
        if not 1 <= checks.number("power", self.power) < np.inf:
            raise ValueError(f"power must be finite and at least 1, not {self.power}")
        object.__setattr__(self, "includes_ends", self.power < 2)

    @property
    def name(self) -> str:
        return f"tweedie({self.power:g})"

    def kernel(self) -> _families.FamilyKernel:
        return _families.Poisson() if self.power == 1 else _families.Tweedie(self.power)


@dataclass(frozen=True)
class NegativeBinomial(_PositiveFamily):
    """Variance mean + mean ** 2 / theta. Without a theta, `estimand.glm` estimates it."""

    theta: float | None = None
    estimates_dispersion = False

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
    """The family of this name, or the object itself."""
    if isinstance(family, Family):
        return family
    return FAMILIES[checks.option("family", family, FAMILIES)]
