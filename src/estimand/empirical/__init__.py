"""The empirical distribution: quantiles, order statistics, the ECDF and densities."""

from estimand.empirical.crossing import uniform_order_cdf
from estimand.empirical.density import (
    KernelDensity,
    QuantileEstimate,
    kernel_density,
    quantile_estimate,
)
from estimand.empirical.distribution import ECDF, ecdf
from estimand.empirical.quantiles import order_statistics, quantile
from estimand.empirical.ranks import rankdata

__all__ = [
    "ECDF",
    "KernelDensity",
    "QuantileEstimate",
    "ecdf",
    "kernel_density",
    "order_statistics",
    "quantile",
    "quantile_estimate",
    "rankdata",
    "uniform_order_cdf",
]
