"""The empirical distribution: quantiles, order statistics, the ECDF and densities."""

from estimand.empirical.crossing import uniform_order_cdf
from estimand.empirical.density import (
    KernelDensity,
    QuantileEstimate,
    kernel_density,
    quantile_estimate,
)
from estimand.empirical.distribution import ECDF, ecdf
from estimand.empirical.order_laws import (
    JointOrderLaw,
    OrderStatisticLaw,
    quantile_coverage,
    quantile_standard_error,
)
from estimand.empirical.quantiles import order_statistics, quantile
from estimand.empirical.range_law import RangeLaw
from estimand.empirical.ranks import rankdata

__all__ = [
    "ECDF",
    "JointOrderLaw",
    "KernelDensity",
    "OrderStatisticLaw",
    "QuantileEstimate",
    "RangeLaw",
    "ecdf",
    "kernel_density",
    "order_statistics",
    "quantile",
    "quantile_coverage",
    "quantile_estimate",
    "quantile_standard_error",
    "rankdata",
    "uniform_order_cdf",
]
