"""Statistics of the ordered sample: quantiles and trimmed means.

The data are sorted once. A resample's quantile lies near the data's own, so it is found by a short
walk from there, given the weight of the rows that come before.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimand._core import checks, sorting, streams, threads
from estimand._core.typing import Floats, Indices
from estimand.empirical.levels import Levels, interpolate
from estimand.resampling import _resampled_order, _resampled_sums
from estimand.resampling._resample import Law
from estimand.resampling.compiled import OneSampleStatistic
from estimand.resampling.plans import DirichletWeights, Draws, Plan
from estimand.resampling.samples import Samples
from estimand.resampling.sources import VALUES_PER_BATCH, LeaveOneOut, Run, WeightedSource
from estimand.resampling.units import add_by_code

# Rows of weights, or the units to leave out in turn.
Weighting = Floats | slice

# With smaller strata than this, drawing every row is quicker than a walk by binomials.
_SMALL_STRATUM = 200


@dataclass(frozen=True)
class Quantile(OneSampleStatistic):
    """One sample quantile, by any method of `estimand.quantile`.

    The median is also ``"median"`` or `numpy.median`. For independent rows the time does not grow
    with the sample, once it is sorted. Under Bayesian weights it inverts the weighted ECDF.

    Examples
    --------
    >>> x = np.arange(1000)
    >>> print(es.bootstrap((x,), es.resampling.Quantile(0.9), rng=1).statistic)
    899.1
    """

    q: float
    method: str = "linear"

    def __post_init__(self) -> None:
        checks.number("q", self.q)
        self._levels()

    def _levels(self) -> Levels:
        return Levels.checked("q", self.q, self.method)

    @property
    def _smooth(self) -> bool:
        return False

    def _bind(self, samples: Samples, run: Run) -> WeightedSource:
        if samples.by_unit or samples.layouts[0].unit_of is not None:
            return _WeightedQuantile(self, samples, run.workers)
        return _ExchangeableQuantile(self, samples, run.workers)


@dataclass(frozen=True)
class TrimmedMean(OneSampleStatistic):
    """The mean without ``int(proportion * n)`` values at each end, as `scipy.stats.trim_mean`.

    ``"trimmed_mean"`` cuts a tenth from each end.

    Examples
    --------
    >>> print(es.jackknife(([1, 2, 4, 7, 11],), es.resampling.TrimmedMean(0.2)).statistic.round(4))
    4.3333
    """

    proportion: float = 0.1

    def __post_init__(self) -> None:
        if not 0 <= checks.number("proportion", self.proportion) < 0.5:
            raise ValueError(f"proportion must lie in [0, 0.5), not {self.proportion}")

    def _bind(self, samples: Samples, run: Run) -> WeightedSource:
        return _WeightedTrimmedMean(self, samples, run.workers)


def sorted_rows(column: Floats, workers: int | None) -> tuple[Floats, Indices, Floats]:
    """A sorted row for each problem, and its order; and NaN where it holds one, else 0."""
    missing = np.isnan(column.min(axis=-1, keepdims=True))
    rows = checks.contiguous(np.where(missing, 0, column) if missing.any() else column)
    rows = rows.reshape(-1, column.shape[-1])
    if len(rows) == 1:
        values, order = sorting.sort_with_order(rows[0], workers)
        values, order = values[None], order[None]
    else:
        order = np.argsort(rows)
        values = np.take_along_axis(rows, order, 1)
    return values, order, np.where(missing, np.nan, 0)


class _Walker(WeightedSource):
    quick_jackknife = True
    features: Floats

    def __init__(self, samples: Samples, workers: int | None) -> None:
        self.samples, self.layout = samples, samples.layouts[0]
        self.ordered, order, self.origin = sorted_rows(samples.arrays[0], workers)
        self.units = order if self.layout.unit_of is None else self.layout.unit_of[order]

    def _by_unit(self, part: slice, values: Floats | None = None) -> Floats:
        """How many of each unit's rows lie in this part of the order, or their sum."""
        values = np.ones(1) if values is None else values[:, part]
        return add_by_code(values, self.units[:, part], self.layout.n_units)

    def _keep(self, *features: Floats) -> None:
        self.features = np.concatenate(features)
        self.totals = self.features.sum(axis=1, keepdims=True)

    def _sums(self, weighting: Weighting) -> Floats:
        """The axes are (feature, problem, resample)."""
        if isinstance(weighting, slice):
            sums: Floats = self.totals - self.features[:, weighting]
        else:
            sums = np.empty((len(self.features), len(weighting)))
            _resampled_sums.weighted_sums(self.features, weighting, sums)
        return np.reshape(sums, (-1, len(self.ordered), sums.shape[1]))

    def _walk(self, weighting: Weighting, anchor: int, distances: Floats) -> Floats:
        weights, first = (None, weighting.start) if isinstance(weighting, slice) else (weighting, 0)
        out = np.empty((2, *distances.shape))
        _resampled_order.walk(self.ordered, self.units, weights, first, anchor, distances, *out)
        return out

    @abstractmethod
    def _of(self, weighting: Weighting, counts: bool) -> Floats: ...

    def of_weights(self, weights: Weighting, counts: bool) -> Floats:
        return self._of(weights, counts).reshape(*self.samples.shape, -1)

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        size = VALUES_PER_BATCH // len(self.ordered)
        values = run.fill(
            self.samples.shape, self.layout.n_units, size, lambda b: self.of_weights(b, True)
        )
        return [LeaveOneOut(values, self.layout.bounds)]


class _WeightedQuantile(_Walker):
    def __init__(self, statistic: Quantile, samples: Samples, workers: int | None) -> None:
        super().__init__(samples, workers)
        self.statistic, self.levels = statistic, statistic._levels()
        self.position = functools.cache(self._position)
        self.anchor = int(self.position(self.layout.n_rows)[0])
        self._keep(self._by_unit(slice(None)), self._by_unit(slice(self.anchor)))
        self.value = self.of_weights(np.ones((1, self.layout.n_units)), True)

    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        (plan,) = plans
        if (
            isinstance(plan, Draws)
            and plan.law == Law.REPLACEMENT
            and not (self.samples.by_unit or self.layout.clustered)
            and self.layout.n_rows > _SMALL_STRATUM * len(plan.sizes)
        ):
            return self._stratified(plan, count, run)
        return super().replicates(plans, count, run)

    def _stratified(self, plan: Draws, count: int, run: Run) -> Floats:
        (rank,), _, fraction = self.levels.positions(plan.size)
        n_rows, n_ranks = self.layout.stratum_sizes, 1 + int(fraction[0] > 0)
        strata = np.repeat(np.arange(len(n_rows)), n_rows)[self.units]
        before = [np.bincount(row[: self.anchor], minlength=len(n_rows)) for row in strata]

        def compute(batch: slice) -> Floats:
            places = np.empty((len(strata), n_ranks, batch.stop - batch.start), dtype=np.intp)
            for row, counts, out in zip(strata, before, places, strict=True):
                _resampled_order.stratified_ranks(
                    *(row, n_rows, plan.sizes, counts, self.anchor, rank, n_ranks),
                    *(plan.key, batch.start, out),
                )
            low, high = (np.take_along_axis(self.ordered, places[:, j], 1) for j in (0, -1))
            return interpolate(low, high, fraction).reshape(*self.samples.shape, -1)

        steps = len(n_rows) + self.layout.n_rows // math.isqrt(plan.size)
        return run.fill(
            self.samples.shape, count, VALUES_PER_BATCH // (steps * len(strata)), compute
        )

    def _position(self, n: int) -> tuple[float, float]:
        (low,), _, (fraction,) = self.levels.positions(n)
        return low, fraction

    def _of(self, weighting: Weighting, counts: bool) -> Floats:
        sizes, before = self._sums(weighting)
        if not counts:
            targets = np.maximum(self.levels.q * sizes, 1e-300)  # 0 stands for the least value
            return np.asarray(self._walk(weighting, self.anchor, targets - before)[0])
        distinct, which = np.unique(sizes[0].astype(np.intp), return_inverse=True)
        ranks, fractions = np.array(list(map(self.position, distinct.tolist()))).T[:, which]
        low = self._walk(weighting, self.anchor, ranks + 1 - before)[0]
        if not fractions.any():
            return np.asarray(low)
        high = self._walk(weighting, self.anchor, ranks + 1 + (fractions > 0) - before)[0]
        return interpolate(low, high, fractions)


class _WeightedTrimmedMean(_Walker):
    def __init__(self, statistic: TrimmedMean, samples: Samples, workers: int | None) -> None:
        super().__init__(samples, workers)
        self.statistic, self.proportion = statistic, float(statistic.proportion)
        n = self.layout.n_rows
        self.low = int(self.proportion * n)
        self.high = n - self.low
        centre = np.nan_to_num(self.ordered[:, n // 2, None], posinf=0, neginf=0)
        self.ordered -= centre
        self.origin = self.origin + centre.reshape(*samples.shape, 1)
        middle = slice(self.low, self.high)
        self._keep(
            *map(self._by_unit, (slice(self.low), middle, slice(self.high, n))),
            self._by_unit(middle, self.ordered),
        )
        self.value = self.ordered[:, middle].mean(axis=1).reshape(*samples.shape, 1)

    def _of(self, weighting: Weighting, counts: bool) -> Floats:
        before, inside, after, total = self._sums(weighting)
        size = before + inside + after
        cut = np.floor(self.proportion * size) if counts else self.proportion * size
        total = total - self._walk(weighting, self.low, cut - before)[1]
        total = total + self._walk(weighting, self.high, after - cut)[1]
        return np.asarray(total / (size - 2 * cut))


class _ExchangeableQuantile(WeightedSource):
    """Where it does not matter which row a value came from, only ranks need be drawn."""

    statistic: Quantile
    quick_jackknife = True

    def __init__(self, statistic: Quantile, samples: Samples, workers: int | None) -> None:
        self.statistic, self.samples, self.workers = statistic, samples, workers
        self.levels, (column,) = statistic._levels(), samples.arrays
        self.n = column.shape[-1]
        if column.ndim == 1:
            self.ordered = sorting.sort(column, workers)
        else:
            self.ordered = np.sort(column.astype(float, copy=False))
        self.origin = np.where(np.isnan(self.ordered[..., -1:]), np.nan, 0)
        self.value = self._between(*self.levels.positions(self.n))

    def _between(self, low: Indices, high: Indices, fraction: Floats) -> Floats:
        return interpolate(self.ordered[..., low], self.ordered[..., high], fraction)

    @functools.cached_property
    def _weighted(self) -> _WeightedQuantile:
        return _WeightedQuantile(self.statistic, self.samples, self.workers)

    def of_weights(self, weights: Floats, counts: bool) -> Floats:
        return self._weighted.of_weights(weights, counts)

    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        (plan,) = plans
        if isinstance(plan, DirichletWeights):
            # The cumulative weights are n - 1 sorted uniforms; a binomial number are below q.
            ranks = streams.generator(plan.key, 0).binomial(self.n - 1, self.levels.q[0], count)
            return self.ordered[..., ranks]
        if not (isinstance(plan, Draws) and plan.law == Law.REPLACEMENT):
            return super().replicates(plans, count, run)
        (rank,), _, fraction = self.levels.positions(plan.size)
        low, high = np.empty((2, count), dtype=np.intp)

        def draw(task: tuple[int, slice]) -> None:
            index, group = task
            _resampled_order.resampled_ranks(
                self.n, plan.size, rank, plan.key, index, low[group], high[group]
            )

        threads.run(draw, list(enumerate(threads.split(count, 1 << 15))), run.workers, run.progress)
        return self._between(low, high, fraction)

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        # All that matters is whether the omitted value is below, at or above the upper rank.
        (low,), (high,), fraction = self.levels.positions(self.n - 1)
        lows, highs = np.array([[low + 1, low, low], [high + 1, high + 1, high]])
        counts = np.array([low + 1.0, high - low, self.n - 1 - high])
        return [LeaveOneOut(self._between(lows, highs, fraction), np.array([0, 3]), counts)]
