"""Resampling: the bootstrap, and the statistics that it runs in compiled code."""

from estimand.resampling.bootstrapping import BootstrapResult, bootstrap
from estimand.resampling.statistics import Mean, Quantile, StandardDeviation, Variance

__all__ = ["BootstrapResult", "Mean", "Quantile", "StandardDeviation", "Variance", "bootstrap"]
