"""Inference that holds at every sample size, information bounds, and quadratic forms."""

from estimand.bounds.chi2_sum import WeightedChi2, weighted_chi2
from estimand.bounds.constrained import ConstrainedForm, constrained_form, sup_norm_median
from estimand.bounds.deviation import (
    chebyshev_bound,
    chebyshev_sample_size,
    critical_excess,
    deviation_bound,
    excess_exponential_moment_bound,
    excess_moment_bound,
    gaussian_error_moment,
)
from estimand.bounds.information import (
    ChapmanRobbinsBound,
    InformationBound,
    chapman_robbins,
    covariance_bound,
    cramer_rao,
)
from estimand.bounds.likelihood_sets import (
    concentration_interval,
    excess,
    finite_sample_interval,
    finite_sample_pvalue,
)
from estimand.bounds.noise import Bernstein, ErrorLaw, SubExponential
from estimand.bounds.quadratic import QuadraticForm, least_squares_form, quadratic_form, score_form
from estimand.bounds.tails import GaussianZone

__all__ = [
    "Bernstein",
    "ChapmanRobbinsBound",
    "ConstrainedForm",
    "ErrorLaw",
    "GaussianZone",
    "InformationBound",
    "QuadraticForm",
    "SubExponential",
    "WeightedChi2",
    "chapman_robbins",
    "chebyshev_bound",
    "chebyshev_sample_size",
    "concentration_interval",
    "constrained_form",
    "covariance_bound",
    "cramer_rao",
    "critical_excess",
    "deviation_bound",
    "excess",
    "excess_exponential_moment_bound",
    "excess_moment_bound",
    "finite_sample_interval",
    "finite_sample_pvalue",
    "gaussian_error_moment",
    "least_squares_form",
    "quadratic_form",
    "score_form",
    "sup_norm_median",
    "weighted_chi2",
]
