"""Resampling: the bootstrap, permutation and Monte Carlo tests, the jackknife and U-statistics."""

from estimand.resampling.bootstrap_result import BootstrapResult
from estimand.resampling.bootstrapping import bootstrap
from estimand.resampling.contrasts import Difference, Ratio, WelchT
from estimand.resampling.curves import BootstrapBand, bootstrap_band
from estimand.resampling.jackknifing import JackknifeResult, jackknife
from estimand.resampling.linearisation import InfluenceResult, influence
from estimand.resampling.monte_carlo import monte_carlo_test
from estimand.resampling.null_laws import ResamplingTestResult
from estimand.resampling.ordered import Quantile, TrimmedMean
from estimand.resampling.permutation import permutation_test
from estimand.resampling.ranked import Spearman
from estimand.resampling.schemes import (
    Bayesian,
    MOutOfN,
    MovingBlocks,
    Parametric,
    Residual,
    StationaryBlocks,
    Subsampling,
    Wild,
)
from estimand.resampling.sums import (
    FunctionOfSums,
    Mean,
    Pearson,
    RatioOfSums,
    StandardDeviation,
    Variance,
)
from estimand.resampling.u_statistics import u_statistic

__all__ = [
    "Bayesian",
    "BootstrapBand",
    "BootstrapResult",
    "Difference",
    "FunctionOfSums",
    "InfluenceResult",
    "JackknifeResult",
    "MOutOfN",
    "Mean",
    "MovingBlocks",
    "Parametric",
    "Pearson",
    "Quantile",
    "Ratio",
    "RatioOfSums",
    "ResamplingTestResult",
    "Residual",
    "Spearman",
    "StandardDeviation",
    "StationaryBlocks",
    "Subsampling",
    "TrimmedMean",
    "Variance",
    "WelchT",
    "Wild",
    "bootstrap",
    "bootstrap_band",
    "influence",
    "jackknife",
    "monte_carlo_test",
    "permutation_test",
    "u_statistic",
]
