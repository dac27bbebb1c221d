"""The empirical distribution: quantiles, order statistics and the ECDF."""

from estimand.empirical.distribution import ECDF, ecdf
from estimand.empirical.quantiles import order_statistics, quantile

__all__ = ["ECDF", "ecdf", "order_statistics", "quantile"]
