"""Estimators and their uncertainty, risk and optimality, EM and mixtures."""

from estimand.estimation.annealing import AnnealingResult, anneal
from estimand.estimation.decision import Risk, RuleComparison, compare_rules, risk
from estimand.estimation.delta import (
    Moments,
    approximate_moments,
    delta_method,
    plug_in,
    second_order_delta,
)
from estimand.estimation.distance import (
    DistanceEstimate,
    cramer_von_mises_distance,
    minimum_distance,
    pivot_interval,
    supremum_distance,
)
from estimand.estimation.equations import (
    MEstimate,
    estimating_equations,
    m_estimate,
    method_of_moments,
)
from estimand.estimation.finite import FiniteModel
from estimand.estimation.incomplete import EMFit, PairedRates, censored_mle, em, paired_poisson
from estimand.estimation.likelihood import LikelihoodFit, maximum_likelihood
from estimand.estimation.location import (
    LocationEstimate,
    proportion,
    robust_location,
    weighted_mean,
)
from estimand.estimation.mixture_fit import MixtureFit
from estimand.estimation.mixtures import Mixture, mixture
from estimand.estimation.normal_mixture import GaussianMixture, gaussian_mixture
from estimand.estimation.result import Estimate
from estimand.estimation.unbiased import (
    ConditionalMean,
    hodges,
    james_stein,
    rao_blackwell,
    umvue,
    uniform_endpoint,
)

__all__ = [
    "AnnealingResult",
    "ConditionalMean",
    "DistanceEstimate",
    "EMFit",
    "Estimate",
    "FiniteModel",
    "GaussianMixture",
    "LikelihoodFit",
    "LocationEstimate",
    "MEstimate",
    "Mixture",
    "MixtureFit",
    "Moments",
    "PairedRates",
    "Risk",
    "RuleComparison",
    "anneal",
    "approximate_moments",
    "censored_mle",
    "compare_rules",
    "cramer_von_mises_distance",
    "delta_method",
    "em",
    "estimating_equations",
    "gaussian_mixture",
    "hodges",
    "james_stein",
    "m_estimate",
    "maximum_likelihood",
    "method_of_moments",
    "minimum_distance",
    "mixture",
    "paired_poisson",
    "pivot_interval",
    "plug_in",
    "proportion",
    "rao_blackwell",
    "risk",
    "robust_location",
    "second_order_delta",
    "supremum_distance",
    "umvue",
    "uniform_endpoint",
    "weighted_mean",
]
