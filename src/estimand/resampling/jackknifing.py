"""The jackknife."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from estimand._core import checks, streams
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Array, Data, Floats, Seed, Values
from estimand.resampling import functions, intervals
from estimand.resampling._resample import Law
from estimand.resampling.bootstrap_result import brief
from estimand.resampling.compiled import CompiledStatistic
from estimand.resampling.plans import Draws, Omissions, Plan, count_partitions, resamples_wanted
from estimand.resampling.samples import Samples, prepare
from estimand.resampling.sources import Source


@dataclass(frozen=True, repr=False, eq=False)
class JackknifeResult:
    """The result of `jackknife`.

    Attributes
    ----------
    statistic : float or ndarray
        The statistic of the data.
    bias, standard_error : float or ndarray
    values : ndarray
        The statistic without each unit or subset, along the last axis. Clusters come in the order
        of their labels, and independent samples one after the other. Where problems lose different
        numbers of missing entries, NaN fills the rest of this axis.
    df : float or ndarray
        The number of units less the number of samples.

    Examples
    --------
    >>> es.jackknife(([1, 2, 4, 7, 11],), np.mean).pseudo_values.round(6)
    array([ 1.,  2.,  4.,  7., 11.])
    """

    statistic: Values
    bias: Values
    standard_error: Values
    values: Floats
    df: Values
    _influence: Floats
    # Their products sum to the covariance.
    _deviations: Floats

    @property
    def corrected(self) -> Values:
        """The statistic less its bias. It can vary more, and leave the parameter's range."""
        return self.statistic - self.bias

    @property
    def variance(self) -> Values:
        return self.standard_error**2

    @property
    def covariance(self) -> Values:
        """The covariance matrix of a statistic's entries."""
        rows = self._deviations.reshape(-1, self._deviations.shape[-1])
        return np.squeeze(rows @ rows.T)[()]

    @property
    def influence(self) -> Floats:
        """``(n - 1) * (statistic - values)``, which approximates the influence of each unit."""
        if not self._influence.size:
            raise ValueError("influence values and pseudo-values need d=1")
        return self._influence

    @property
    def pseudo_values(self) -> Floats:
        """``n * statistic - (n - 1) * values``; for one sample their mean is `corrected`."""
        return np.asarray(np.asarray(self.statistic)[..., None] + self.influence)

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """Student's t interval around `corrected`."""
        quantile = stdtrit(self.df, (1 + checks.confidence_level(confidence_level)) / 2)
        margin = quantile * self.standard_error
        return Interval(self.corrected - margin, self.corrected + margin)

    def __repr__(self) -> str:
        return (
            f"JackknifeResult(statistic={brief(self.statistic)}, bias={brief(self.bias)}, "
            f"standard_error={brief(self.standard_error)})"
        )


def jackknife(
    data: Data,
    statistic: Any,
    *,
    d: int = 1,
    cluster: Data = None,
    n_resamples: float = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool = False,
    axis: int = 0,
    rng: Seed = None,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> JackknifeResult:
    """The jackknife's bias, standard error, pseudo-values and influence values.

    For a compiled statistic all leave-one-out values together take about one pass over the data,
    after any sorting; only Spearman's correlation with clusters takes one for each cluster.

    Parameters
    ----------
    data, statistic
        As for `bootstrap`.
    d : int
        How many units to leave out at a time. A quantile needs d well above the root of n.
    cluster : array_like, optional
        A label for each observation, or a tuple of those for independent samples. Whole clusters
        are then left out, which is the grouped jackknife.
    n_resamples : int or inf
        For d > 1, the number of random subsets; if there are no more than this, all are taken.
    batch, vectorized, paired, axis, rng, workers, progress
        As for `bootstrap`.
    nan_policy : {"raise", "omit", "propagate"}

    Returns
    -------
    JackknifeResult

    Examples
    --------
    >>> result = es.jackknife(([1, 2, 4, 7, 11],), np.var)
    >>> print(result.bias.round(9), result.corrected.round(9))
    -3.3 16.5
    """
    d = checks.count("d", d)
    if n_resamples != math.inf:
        n_resamples = checks.count("n_resamples", n_resamples, 2)
    chosen, width, run = functions.choose(statistic, data, vectorized, batch, workers, progress)
    given = prepare(
        data,
        chosen._read,
        axis=axis,
        paired=paired,
        nan_policy=nan_policy,
        width=width,
        cluster=cluster,
    )
    key = streams.draw_key(rng) if d > 1 else None

    def subsets(source: Source) -> list[Floats]:
        if key is None:
            return [group.values for group in source.leave_one_out(run)]
        layout, *others = source.samples.layouts
        if others or d >= layout.n_units:
            raise ValueError(f"d={d} needs a single or paired sample of more than {d} units")
        count, exact = resamples_wanted(n_resamples, count_partitions([d, layout.n_units - d]))
        size = np.array([layout.n_units - d], dtype=np.intp)
        plan: Plan = Omissions(layout, d) if exact else Draws(layout, Law.SUBSET, size, key)
        return [source.replicates([plan], count, run)]

    def solve(samples: Samples) -> list[Array]:
        source = chosen._bind(replace(samples, by_unit=True), run)
        groups, sizes = subsets(source), [layout.n_units for layout in samples.layouts]
        with np.errstate(all="ignore"):
            return _summaries(source, groups, sizes, d)

    with functions.quietly(chosen):
        *numbers, values, influence, deviations = given.solve(solve)
    given.report_undefined(numbers[0])
    estimate, bias, error, df = (number[..., 0][()] for number in numbers)
    if np.any(~np.isfinite(error) & ~np.isnan(estimate)):
        warn("some jackknife values are NaN or infinite, so there is no standard error")
    elif (
        isinstance(chosen, CompiledStatistic) and not chosen._smooth and d == 1 and cluster is None
    ):
        warn(
            "leaving out one observation does not estimate a quantile's standard error "
            "consistently; choose d well above the root of n, or use bootstrap"
        )
    return JackknifeResult(estimate, bias, error, values, df, influence, deviations)


def _summaries(source: Source, groups: list[Floats], sizes: list[int], d: int) -> list[Array]:
    bias = error = np.zeros_like(source.value)
    influence: list[Floats] = []
    deviations: list[Floats] = []
    for values, n in zip(groups, sizes, strict=True):
        factor, changes = (n - d) / d, values - source.value
        mean = changes.mean(axis=-1, keepdims=True)
        bias = bias + factor * mean
        error = np.hypot(error, np.sqrt(factor) * intervals.standard_deviation(values, 0))
        deviations.append((changes - mean) * np.sqrt(factor / values.shape[-1]))
        influence.append(-factor * (changes if d == 1 else changes[..., :0]))
    df = np.full_like(bias, sum(sizes) - len(sizes))
    series: list[list[Floats]] = [
        [source.origin + values for values in groups],
        influence,
        deviations,
    ]
    joined = [parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1) for parts in series]
    return [source.origin + source.value, bias, error, df, *joined]
