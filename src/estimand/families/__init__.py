"""Exponential families, link functions, other parametric models, and divergences."""

from estimand.families.base import Family
from estimand.families.classical import Laplace, Multinomial, Normal, Uniform, Volatility
from estimand.families.cumulant import CumulantFamily, TiltedLaw, maximum_entropy, tilt
from estimand.families.divergences import (
    chi2_divergence,
    entropy,
    hellinger_distance,
    hellinger_rate,
    kl_divergence,
    kolmogorov_distance,
)
from estimand.families.exponential import ExponentialFamily
from estimand.families.laws import Law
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
from estimand.families.model import Model
from estimand.families.numerical import DensityModel, ScipyModel, as_model
from estimand.families.sampling_laws import SamplingLaw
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
from estimand.families.summaries import SufficientStatistic

__all__ = [
    "Binomial",
    "CLogLog",
    "CumulantFamily",
    "DensityModel",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "Identity",
    "InverseGaussian",
    "Laplace",
    "Law",
    "Link",
    "Log",
    "Logit",
    "Model",
    "Multinomial",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Power",
    "Probit",
    "QuasiBinomial",
    "QuasiPoisson",
    "SamplingLaw",
    "ScipyModel",
    "SufficientStatistic",
    "TiltedLaw",
    "Tweedie",
    "Uniform",
    "Volatility",
    "as_family",
    "as_link",
    "as_model",
    "chi2_divergence",
    "entropy",
    "hellinger_distance",
    "hellinger_rate",
    "kl_divergence",
    "kolmogorov_distance",
    "maximum_entropy",
    "tilt",
]
