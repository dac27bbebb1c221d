"""The empirical distribution: quantiles, order statistics, the ECDF and densities."""

from estimand.empirical.density import (
    KernelDensity,
    QuantileEstimate,
    kernel_density,
    quantile_estimate,
)
from estimand.empirical.distribution import ECDF, ecdf
from estimand.empirical.quantiles import order_statistics, quantile

__all__ = [
    "ECDF",
    "KernelDensity",
    "QuantileEstimate",
    "ecdf",
    "kernel_density",
    "order_statistics",
    "quantile",
    "quantile_estimate",
]
