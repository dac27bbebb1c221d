"""Exponential families and link functions."""

from estimand.families.base import Family
from estimand.families.links import (
    CLogLog,
    Identity,
    Link,
    Log,
    Logit,
    Power,
    Probit,
    as_link,
)
from estimand.families.standard import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
    as_family,
)

__all__ = [
    "Binomial",
    "CLogLog",
    "Family",
    "Gamma",
    "Gaussian",
    "Identity",
    "InverseGaussian",
    "Link",
    "Log",
    "Logit",
    "NegativeBinomial",
    "Poisson",
    "Power",
    "Probit",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
    "as_family",
    "as_link",
]
