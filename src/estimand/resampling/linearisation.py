"""Estimates whose standard error comes from influence values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Array, Data, Floats, Values
from estimand.resampling import functions, intervals
from estimand.resampling.bootstrap_result import brief
from estimand.resampling.compiled import CompiledStatistic
from estimand.resampling.plans import Tilts
from estimand.resampling.samples import Samples, prepare


@dataclass(frozen=True, repr=False, eq=False)
class InfluenceResult:
    """The result of `influence` or `u_statistic`.

    Attributes
    ----------
    statistic, standard_error : float or ndarray
    influence : ndarray
        The influence of each observation or given point, along the last axis.

    Examples
    --------
    >>> es.resampling.influence(([1, 2, 4, 7, 11],), np.mean).influence.round(6)
    array([-4., -3., -1.,  2.,  6.])
    """

    statistic: Values
    standard_error: Values
    influence: Floats

    @property
    def variance(self) -> Values:
        return self.standard_error**2

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The normal interval."""
        margin = ndtri((1 + checks.confidence_level(confidence_level)) / 2) * self.standard_error
        return Interval(self.statistic - margin, self.statistic + margin)

    def __repr__(self) -> str:
        return (
            f"InfluenceResult(statistic={brief(self.statistic)}, "
            f"standard_error={brief(self.standard_error)})"
        )


def influence(
    data: Data,
    statistic: Any,
    *,
    at: Data = None,
    batch: int | None = None,
    vectorized: bool | None = None,
    axis: int = 0,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> InfluenceResult:
    """The plug-in estimate, its empirical influence function and the infinitesimal jackknife.

    The influence of a point is the derivative of the statistic as weight moves to that point. It is
    found by differences, so the statistic must be smooth in the weights; a quantile is not.

    Parameters
    ----------
    data : sequence of array_like
        One sample, as ``(x,)``, or paired ones.
    statistic : callable or str
        A compiled statistic, or a function with a parameter `weights`, which sum to 1.
    at : sequence of array_like, optional
        Points at which to give the influence, in the form of `data`. By default the data.
    batch, vectorized, axis, workers, progress
        As for `bootstrap`.
    nan_policy : {"raise", "omit", "propagate"}

    Returns
    -------
    InfluenceResult

    Examples
    --------
    >>> es.resampling.influence(([1, 2, 4, 7, 11],), np.var).influence.round(6)
    array([  2.8,  -4.2, -12.2,  -9.2,  22.8])
    """
    chosen, _, run = functions.choose(statistic, data, vectorized, batch, workers, progress)
    if isinstance(chosen, CompiledStatistic) and not chosen._smooth:
        raise ValueError(
            "a quantile is not smooth in the weights, and its influence needs a density; use "
            "bootstrap for its standard error"
        )
    given = prepare(data, axis=axis, paired=True, nan_policy=nan_policy)
    points = None
    if at is not None:
        if not isinstance(at, tuple | list) or len(at) != len(data):
            raise ValueError(f"at must be a tuple of {len(data)} arrays of points, as data is")
        points = prepare(at, axis=axis, paired=True, nan_policy="raise", minimum=1).arrays

    def solve(samples: Samples) -> list[Array]:
        samples = replace(samples, by_unit=True, weighted=True)
        n = samples.layouts[0].n_rows
        step = min(1e-5, 0.5 / n)  # which keeps the weights positive

        def tilted(of: Samples, *steps: float) -> list[Floats]:
            source, (layout,) = chosen._bind(of, run), of.layouts
            return [source.replicates([Tilts(layout, n, s)], layout.n_rows, run) for s in steps]

        up, down = tilted(samples, step, -step)
        values = (up - down) / (2 * step)
        error = intervals.standard_deviation(values, 0) / np.sqrt(n)
        if points is not None:
            joined = [
                np.concatenate([array, np.broadcast_to(new, (*samples.shape, new.shape[-1]))], -1)
                for array, new in zip(samples.arrays, points, strict=True)
            ]
            # A new point can only gain weight; this one-sided rule is of second order too.
            none, once, twice = tilted(samples.like(joined), 0, step, 2 * step)
            values = ((4 * (once - none) - (twice - none)) / (2 * step))[..., n:]
        return [chosen._bind(samples, run).estimate[..., None], error, values]

    with functions.quietly(chosen):
        estimate, error, values = given.solve(solve)
    given.report_undefined(estimate)
    if (np.isnan(error) & ~np.isnan(estimate)).any():
        warn("there is no standard error, since the statistic is not finite near the data")
    return InfluenceResult(estimate[..., 0][()], error[..., 0][()], values)
