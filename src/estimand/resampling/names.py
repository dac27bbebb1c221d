"""The names and NumPy functions that stand for compiled statistics of one sample."""

import functools
import sys
from typing import Any

import numpy as np

from estimand._core import checks
from estimand.resampling.compiled import OneSampleStatistic
from estimand.resampling.ordered import Quantile, TrimmedMean
from estimand.resampling.ranked import Spearman
from estimand.resampling.sums import Mean, Pearson, RatioOfSums, StandardDeviation, Variance

BY_NAME: dict[str, OneSampleStatistic] = {
    "mean": Mean(),
    "median": Quantile(0.5),
    "variance": Variance(),
    "var": Variance(),
    "std": StandardDeviation(),
    "trimmed_mean": TrimmedMean(),
    "ratio_of_sums": RatioOfSums(),
    "pearson": Pearson(),
    "spearman": Spearman(),
}


def one_sample_statistic(statistic: Any) -> OneSampleStatistic | None:
    """What a name or a NumPy function, perhaps partial, stands for."""
    if isinstance(statistic, OneSampleStatistic):
        return statistic
    if isinstance(statistic, str):
        return BY_NAME[checks.option("statistic", statistic, BY_NAME)]
    function, options = statistic, {}
    if isinstance(statistic, functools.partial) and not statistic.args:
        function, options = statistic.func, statistic.keywords
    if not options and (function is np.mean or function is np.median):
        return BY_NAME[function.__name__]
    if options.keys() <= {"ddof"} and (function is np.var or function is np.std):
        return (Variance if function is np.var else StandardDeviation)(**options)
    if options.keys() <= {"q", "method"} and np.ndim(options.get("q", [])) == 0:
        if function is np.quantile:
            return Quantile(**options)
        if function is np.percentile:
            return Quantile(**options | {"q": options["q"] / 100})
    # Whoever holds SciPy's function has imported it already.
    trim_mean = getattr(sys.modules.get("scipy.stats"), "trim_mean", None)
    if function is trim_mean and options.keys() == {"proportiontocut"}:
        return TrimmedMean(options["proportiontocut"]) if options["proportiontocut"] < 0.5 else None
    return None
