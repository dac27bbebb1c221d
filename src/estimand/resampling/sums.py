"""Statistics that depend on the data through a few sums."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from estimand._core import checks, threads
from estimand._core.typing import Array, Floats, Key, Values
from estimand.resampling import _resampled_sums
from estimand.resampling._resample import Law
from estimand.resampling.compiled import OneSampleStatistic
from estimand.resampling.plans import Draws, Plan, Tilts
from estimand.resampling.samples import Samples
from estimand.resampling.sources import VALUES_PER_BATCH, LeaveOneOut, Run, WeightedSource

_DRAWS_PER_TASK = 1 << 21


class FunctionOfSums(OneSampleStatistic):
    """The base of statistics that are a function of the sums of a few features of each row.

    A subclass gives `features` and `from_sums`, and so gains every compiled scheme, permutation
    test and jackknife.

    Attributes
    ----------
    n_columns : int
        How many paired arrays it takes.
    centred : bool
        Whether `features` gets each column less a central value, so that offsets cost no digits.
        It suits a statistic that ignores a shift, or follows it as `origin` says.
    degree : int or None
        If given, `features` gets columns scaled to about 1, and the result is scaled back by this
        power of the first column's unit. Then no square overflows.

    Examples
    --------
    >>> class GeometricMean(es.resampling.FunctionOfSums):
    ...     def features(self, x):
    ...         return [np.log(x)]
    ...     def from_sums(self, sums, n):
    ...         return np.exp(sums[0] / n)
    >>> print(es.bootstrap(([1, 2, 4, 8, 16],), GeometricMean(), rng=1).statistic.round(9))
    4.0
    """

    centred: ClassVar[bool] = False
    degree: ClassVar[int | None] = None

    @abstractmethod
    def features(self, *columns: Floats) -> list[Floats]:
        """The quantities to be summed, each of the columns' shape."""

    @abstractmethod
    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        """The statistic of n rows, elementwise."""

    def origin(self, centre: Floats) -> Floats | float:
        """What the statistic gains when the first column's centre is added back."""
        return 0.0

    @property
    def _centred(self) -> bool:
        return self.centred

    def _bind(self, samples: Samples, run: Run) -> "Sums":
        return Sums(self, samples)


def _about_the_mean(products: Floats, first: Floats, second: Floats, n: Values) -> Floats:
    return np.asarray(products - first * (second / n))


def _squares_about_the_mean(squares: Floats, total: Floats, n: Values) -> Floats:
    # A resample of one repeated value has no variance, whatever rounding leaves.
    centred = _about_the_mean(squares, total, total, n)
    return np.where(centred < 4e-15 * squares, 0, centred)


@dataclass(frozen=True)
class Mean(FunctionOfSums):
    """The arithmetic mean; also ``"mean"`` or `numpy.mean`.

    Examples
    --------
    >>> print(es.jackknife(([1, 2, 4, 7, 11],), es.resampling.Mean()).statistic.round(4))
    5.0
    """

    centred = True

    def features(self, *columns: Floats) -> list[Floats]:
        return [columns[0]]

    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        return np.asarray(sums[0] / n)

    def origin(self, centre: Floats) -> Floats:
        return centre


@dataclass(frozen=True)
class Variance(FunctionOfSums):
    """The variance with divisor ``n - ddof``; also ``"variance"`` or `numpy.var`.

    Examples
    --------
    >>> print(es.jackknife(([1, 2, 4, 7, 11],), es.resampling.Variance(ddof=1)).statistic.round(4))
    16.5
    """

    ddof: float = 0
    centred, degree = True, 2

    def __post_init__(self) -> None:
        checks.number("ddof", self.ddof)

    def features(self, *columns: Floats) -> list[Floats]:
        return [columns[0], columns[0] ** 2]

    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        divisor = np.where(n > self.ddof, n - self.ddof, np.nan)
        return _squares_about_the_mean(sums[1], sums[0], n) / divisor


@dataclass(frozen=True)
class StandardDeviation(Variance):
    """The root of `Variance`; also ``"std"`` or `numpy.std`.

    Examples
    --------
    >>> result = es.jackknife(([1, 2, 4, 7, 11],), es.resampling.StandardDeviation())
    >>> print(result.statistic.round(4))
    3.6332
    """

    degree = 1

    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        return np.sqrt(super().from_sums(sums, n))


@dataclass(frozen=True)
class MeanAndError(StandardDeviation):
    """The mean and its standard error, along a first axis."""

    ddof: float = 1

    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        return np.stack([sums[0] / n, super().from_sums(sums, n) / np.sqrt(n)])

    def origin(self, centre: Floats) -> Floats:
        return np.stack([centre, np.zeros_like(centre)])


@dataclass(frozen=True)
class RatioOfSums(FunctionOfSums):
    """``sum(x) / sum(y)`` of paired columns, as for clicks per view; also ``"ratio_of_sums"``.

    Examples
    --------
    >>> x, y = [1, 2, 4, 7], [2, 1, 5, 9]
    >>> print(es.jackknife((x, y), es.resampling.RatioOfSums()).statistic.round(4))
    0.8235
    """

    n_columns = 2

    def features(self, *columns: Floats) -> list[Floats]:
        return list(columns)

    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        return sums[0] / sums[1]


@dataclass(frozen=True)
class Pearson(FunctionOfSums):
    """Pearson's correlation of paired columns; also ``"pearson"``.

    Examples
    --------
    >>> x, y = [1, 2, 4, 7], [2, 1, 5, 9]
    >>> print(es.jackknife((x, y), es.resampling.Pearson()).statistic.round(4))
    0.964
    """

    n_columns, centred, degree = 2, True, 0

    def features(self, *columns: Floats) -> list[Floats]:
        x, y = columns
        return [x, y, x * x, y * y, x * y]

    def from_sums(self, sums: list[Floats], n: Values) -> Floats:
        x, y, xx, yy, xy = sums
        squares = _squares_about_the_mean(xx, x, n) * _squares_about_the_mean(yy, y, n)
        scale = np.sqrt(np.where(squares > 0, squares, np.nan))
        return np.clip(_about_the_mean(xy, x, y, n) / scale, -1, 1)

    def _scores(self, column: Floats) -> Floats:
        return column


def standardised(column: Array, centred: bool, scaled: bool) -> tuple[Floats, Floats, Floats]:
    """The column less a centre and over a power of two, and those two."""
    centre = np.zeros((*column.shape[:-1], 1))
    unit, given, column = centre + 1, column, column.astype(float, copy=False)
    if centred:
        spaced = np.sort(column[..., :: max(1, column.shape[-1] // 32)])
        middle = spaced[..., spaced.shape[-1] // 2, None]
        centre = np.where(np.isfinite(middle), middle, 0)
        if given.dtype.kind in "iu" and np.abs(centre).max() > 2**52:
            # Such integers, as nanosecond times are, lose their last bits as floats.
            column = ((given >> 11 << 11) - centre) + (given & 2047)
        else:
            column = column - centre
    if scaled:
        largest = np.abs(column).max(axis=-1, keepdims=True)
        unit = np.ldexp(0.5, np.frexp(np.where(np.isfinite(largest), largest, 1))[1])
        column = column / unit
    return column, centre, unit


class Sums(WeightedSource):
    """Features have the axes (problems..., feature, unit). Clusters have their size as one more."""

    statistic: FunctionOfSums
    quick_jackknife = True

    def __init__(self, statistic: FunctionOfSums, samples: Samples) -> None:
        self.statistic, self.samples, self.layout = statistic, samples, samples.layouts[0]
        columns, centres, units = zip(
            *(
                standardised(a, statistic.centred, statistic.degree is not None)
                for a in samples.arrays
            ),
            strict=True,
        )
        self.origin, self.unit = statistic.origin(centres[0]), units[0]
        features = [np.asarray(feature, dtype=float) for feature in statistic.features(*columns)]
        if self.layout.clustered:
            features.append(np.broadcast_to(1.0, columns[0].shape))
        totals = [self.layout.totals(feature)[..., None, :] for feature in features]
        self.features = checks.contiguous(
            totals[0] if len(totals) == 1 else np.concatenate(totals, axis=-2)
        )
        self.rows = self.features.reshape(-1, self.layout.n_units)
        self.value = self._finish(self.rows.sum(axis=1, keepdims=True), self.layout.n_units)

    def _finish(self, sums: Floats, n: Values) -> Floats:
        """From one row of sums for each of `rows`."""
        shaped = sums.reshape(*self.features.shape[:-1], sums.shape[-1])
        parts = [shaped[..., k, :] for k in range(shaped.shape[-2])]
        values = self.statistic.from_sums(
            *((parts[:-1], parts[-1]) if self.layout.clustered else (parts, n))
        )
        for _ in range(self.statistic.degree or 0):
            values = values * self.unit
        return values

    def of_weights(self, weights: Floats, counts: bool) -> Floats:
        sums = np.empty((len(self.rows), len(weights)))
        _resampled_sums.weighted_sums(self.rows, weights, sums)
        return self._finish(sums, weights[0].sum())

    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        (plan,) = plans
        if isinstance(plan, Tilts):
            base = (1 - plan.step) * self.rows[:, : plan.n].sum(axis=1, keepdims=True)
            return self._finish(base + plan.step * plan.n * self.rows, plan.n)
        if isinstance(plan, Draws) and plan.law == Law.REPLACEMENT:
            return self._finish(self._with_replacement(plan, count, run), plan.size)
        return super().replicates(plans, count, run)

    def _with_replacement(self, plan: Draws, count: int, run: Run) -> Floats:
        features = self.features.reshape(-1, *self.features.shape[-2:])
        sums = np.zeros((*features.shape[:2], count))
        work = plan.size + self.layout.n_units // 32
        per_stream = min(
            max(_DRAWS_PER_TASK // work, 16), _resampled_sums.MOST_PER_STREAM, count or 1
        )
        groups = list(enumerate(threads.split(count, per_stream)))
        per_task = _DRAWS_PER_TASK // (work * per_stream)
        tasks = [
            (problems, groups[some])
            for problems in threads.split(len(features), per_task)
            for some in threads.split(len(groups), per_task // len(features))
        ]
        n, bounds, sizes = self.layout.n_units, self.layout.bounds, plan.sizes
        # For a small sample, one draw from the sums of all ordered pairs does the work of two.
        in_pairs = n <= min(128, count // 8) and features.shape[1] == len(sizes) == 1
        if in_pairs:
            bounds, sizes = np.array([0, n * n, n * n + n]), np.array(divmod(plan.size, 2))

        def resample(task: tuple[slice, list[tuple[int, slice]]]) -> None:
            problems, streams = task
            table = features[problems]
            if in_pairs:
                pairs = (table + table.swapaxes(1, 2)).reshape(-1, 1, n * n)
                table = np.concatenate([pairs, table], axis=2)
            for index, group in streams:
                out = sums[problems, :, group]
                _resampled_sums.resampled_sums(table, bounds, sizes, plan.key, index, out)

        threads.run(resample, tasks, run.workers, run.progress)
        return sums.reshape(len(self.rows), count)

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        n, size = self.layout.n_units, max(VALUES_PER_BATCH // len(self.rows), 256)
        chunks = np.add.reduceat(self.rows, np.arange(0, n, size), axis=1)
        rests = np.empty_like(chunks)
        _resampled_sums.sums_of_others(chunks, np.zeros(len(chunks)), rests)

        def compute(chunk: slice) -> Floats:
            sums = np.empty((len(self.rows), chunk.stop - chunk.start))
            _resampled_sums.sums_of_others(self.rows[:, chunk], rests[:, chunk.start // size], sums)
            return self._finish(sums, n - 1)

        return [LeaveOneOut(run.fill(self.value.shape[:-1], n, size, compute), self.layout.bounds)]

    def split(self, size: int | None, key: Key, count: int, run: Run) -> Floats:
        n = self.layout.n_rows
        rows = self.rows if size else self.rows.reshape(-1, n // 2)

        def compute(batch: slice) -> Floats:
            inside, outside = np.empty((2, len(rows), batch.stop - batch.start))
            _resampled_sums.split_sums(rows, size or -1, key, batch.start, inside, outside)
            if size is None:
                inside, outside = inside[::2] + outside[1::2], outside[::2] + inside[1::2]
            n_inside = size or n // 2
            return np.stack([self._finish(inside, n_inside), self._finish(outside, n - n_inside)])

        per_task = 4 * _DRAWS_PER_TASK // (self.rows.size + 100 * len(rows) + 400)
        return run.fill((2, *self.value.shape[:-1]), count, per_task, compute)
