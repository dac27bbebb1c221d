"""Inference that holds at every sample size, information bounds, and quadratic forms."""

from estimand.bounds.chi2_sum import WeightedChi2, weighted_chi2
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

__all__ = [
    "ChapmanRobbinsBound",
    "InformationBound",
    "WeightedChi2",
    "chapman_robbins",
    "chebyshev_bound",
    "chebyshev_sample_size",
    "concentration_interval",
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
    "weighted_chi2",
]
