"""The empirical distribution: quantiles, order statistics, the ECDF and densities."""

from estimand.empirical.crossing import uniform_order_cdf
from estimand.empirical.curves import SurvivalCurve
from estimand.empirical.density import (
    KernelDensity,
    QuantileEstimate,
    kernel_density,
    quantile_estimate,
)
from estimand.empirical.distribution import ECDF, ecdf
from estimand.empirical.gridding import GriddedDensity
from estimand.empirical.incomplete import LengthBiased, Turnbull, length_biased, turnbull
from estimand.empirical.monotone import Grenander, grenander
from estimand.empirical.order_laws import (
    JointOrderLaw,
    OrderStatisticLaw,
    quantile_coverage,
    quantile_standard_error,
)
from estimand.empirical.quantiles import order_statistics, quantile
from estimand.empirical.range_law import RangeLaw
from estimand.empirical.ranks import rankdata
from estimand.empirical.survival import KaplanMeier, kaplan_meier

__all__ = [
    "ECDF",
    "Grenander",
    "GriddedDensity",
    "JointOrderLaw",
    "KaplanMeier",
    "KernelDensity",
    "LengthBiased",
    "OrderStatisticLaw",
    "QuantileEstimate",
    "RangeLaw",
    "SurvivalCurve",
    "Turnbull",
    "ecdf",
    "grenander",
    "kaplan_meier",
    "kernel_density",
    "length_biased",
    "order_statistics",
    "quantile",
    "quantile_coverage",
    "quantile_estimate",
    "quantile_standard_error",
    "rankdata",
    "turnbull",
    "uniform_order_cdf",
]
