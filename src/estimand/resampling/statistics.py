"""Statistics that are resampled in compiled code."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.typing import Floats, Key
from estimand.empirical.levels import Levels, interpolate
from estimand.resampling import _resample
from estimand.resampling.sources import LeaveOneOut, Run, Source

_DRAWS_PER_TASK = 1 << 21


class CompiledStatistic(ABC):
    """A statistic of one sample."""

    @abstractmethod
    def bind(self, rows: Floats, precision: float, workers: int | None) -> Source:
        """For samples, one to a row, whose values were rounded to `precision`."""


class FunctionOfSums(CompiledStatistic):
    """A statistic that depends on the data through the sums of a few features of each value.

    Features are of the values less a central one, so that an offset costs no digits.
    """

    @abstractmethod
    def features(self, centred: Floats) -> Floats:
        """From (problem, value) to (problem, feature, value)."""

    @abstractmethod
    def from_sums(self, sums: list[Floats], n: int, centre: Floats) -> Floats:
        """The statistic of n values."""

    @abstractmethod
    def noise(self, spread: Floats, error: Floats) -> Floats:
        """The change in the statistic if values of this spread each change by `error`."""

    def bind(self, rows: Floats, precision: float, workers: int | None) -> Source:
        return _Sums(self, rows, precision)


@dataclass(frozen=True)
class Mean(FunctionOfSums):
    """The arithmetic mean; also ``"mean"`` or `numpy.mean`."""

    def features(self, centred: Floats) -> Floats:
        return centred[:, None]

    def from_sums(self, sums: list[Floats], n: int, centre: Floats) -> Floats:
        return centre + sums[0] / n

    def noise(self, spread: Floats, error: Floats) -> Floats:
        return error


@dataclass(frozen=True)
class Variance(FunctionOfSums):
    """The variance with divisor ``n - ddof``; also ``"variance"`` or `numpy.var`."""

    ddof: float = 0

    def features(self, centred: Floats) -> Floats:
        return np.stack([centred, centred * centred], axis=1)

    def from_sums(self, sums: list[Floats], n: int, centre: Floats) -> Floats:
        squares = sums[1] - sums[0] * (sums[0] / n)
        # A resample of one repeated value has no variance, whatever rounding leaves.
        squares = np.where(squares < 1e-15 * sums[1], 0, squares)
        return squares / (n - self.ddof if n > self.ddof else np.nan)

    def noise(self, spread: Floats, error: Floats) -> Floats:
        return 2 * spread * error


@dataclass(frozen=True)
class StandardDeviation(Variance):
    """The root of `Variance`; also ``"std"`` or `numpy.std`."""

    def from_sums(self, sums: list[Floats], n: int, centre: Floats) -> Floats:
        return np.sqrt(super().from_sums(sums, n, centre))

    def noise(self, spread: Floats, error: Floats) -> Floats:
        return error


@dataclass(frozen=True)
class Quantile(CompiledStatistic):
    """One sample quantile, by any method of `estimand.quantile`.

    The median is also ``"median"`` or `numpy.median`. The time does not grow with the sample, once
    it is sorted.

    Examples
    --------
    >>> x = np.arange(1000)
    >>> print(es.bootstrap((x,), es.resampling.Quantile(0.9), rng=1).statistic)
    899.1
    """

    q: float
    method: str = "linear"

    def __post_init__(self) -> None:
        Levels.checked("q", checks.number("q", self.q), self.method)

    def bind(self, rows: Floats, precision: float, workers: int | None) -> Source:
        ordered = sorting.sort(rows[0], workers)[None] if len(rows) == 1 else np.sort(rows)
        ordered[np.isnan(ordered[:, -1])] = np.nan
        return _OrderStatistics(Levels.checked("q", self.q, self.method), ordered, precision)


class _Sums(Source):
    def __init__(self, statistic: FunctionOfSums, rows: Floats, precision: float) -> None:
        self.statistic, self.n = statistic, rows.shape[1]
        spaced = np.sort(rows[:, :: max(1, self.n // 64)])
        self.centre = spaced[:, spaced.shape[1] // 2, None]
        centred = checks.contiguous(rows - self.centre)
        self.features = statistic.features(centred)
        self.totals = self.features.sum(axis=2, keepdims=True)
        self.estimate = self._finish(self.totals, self.n)[:, 0]
        spread = np.abs(centred).sum(axis=1) / self.n
        # Errors in the data average out; the arithmetic adds a few units in the last place.
        size = np.abs(self.centre[:, 0]) + spread
        error = 2 * precision * size / np.sqrt(self.n) + 8 * np.finfo(float).eps * spread
        self.noise = statistic.noise(spread, error) + np.spacing(abs(self.estimate))

    def _finish(self, sums: Floats, n: int) -> Floats:
        return self.statistic.from_sums(list(sums.swapaxes(0, 1)), n, self.centre)

    def replicates(self, keys: Key, n_resamples: int, run: Run) -> Floats:
        n_problems, n_features, n = self.features.shape
        sums = np.zeros((n_problems, n_features, n_resamples))
        per_stream = min(max(_DRAWS_PER_TASK // n, 16), _resample.MOST_PER_STREAM)
        groups = list(enumerate(threads.split(n_resamples, per_stream)))
        per_task = _DRAWS_PER_TASK // (n * per_stream)
        tasks = [
            (problems, groups[some])
            for problems in threads.split(n_problems, per_task)
            for some in threads.split(len(groups), per_task // n_problems)
        ]

        def resample(task: tuple[slice, list[tuple[int, slice]]]) -> None:
            problems, streams = task
            for index, group in streams:
                _resample.resampled_sums(
                    self.features[problems], keys[0], index, sums[problems, :, group]
                )

        threads.run(resample, tasks, *run)
        return self._finish(sums, n)

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        # Without the centre, which only shifts the values and would round their differences away.
        sums = list((self.totals - self.features).swapaxes(0, 1))
        return [LeaveOneOut(self.statistic.from_sums(sums, self.n - 1, 0 * self.centre))]


class _OrderStatistics(Source):
    def __init__(self, levels: Levels, ordered: Floats, precision: float) -> None:
        self.levels, self.ordered, self.n = levels, ordered, ordered.shape[1]
        low, high, fraction = levels.positions(self.n)
        self.rank, self.fraction = int(low[0]), fraction[0]
        self.estimate = interpolate(ordered[:, low], ordered[:, high], self.fraction)[:, 0]
        size = np.abs(ordered[:, [low[0], high[0]]]).max(axis=1)
        self.noise = 2 * precision * size * (self.fraction > 0)

    def replicates(self, keys: Key, n_resamples: int, run: Run) -> Floats:
        low, high = np.empty((2, n_resamples), dtype=np.intp)

        def resample(task: tuple[int, slice]) -> None:
            index, group = task
            _resample.resampled_ranks(self.n, self.rank, keys[0], index, low[group], high[group])

        threads.run(resample, list(enumerate(threads.split(n_resamples, 1 << 15))), *run)
        return interpolate(self.ordered[:, low], self.ordered[:, high], self.fraction)

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        # All that matters is whether the omitted value is below, at or above the upper rank.
        (low,), (high,), (fraction,) = self.levels.positions(self.n - 1)
        lows, highs = [low + 1, low, low], [high + 1, high + 1, high]
        values = interpolate(self.ordered[:, lows], self.ordered[:, highs], fraction)
        return [LeaveOneOut(values, np.array([low + 1.0, high - low, self.n - 1 - high]))]


_BY_NAME: dict[str, CompiledStatistic] = {
    "mean": Mean(),
    "median": Quantile(0.5),
    "variance": Variance(),
    "var": Variance(),
    "std": StandardDeviation(),
}


def recognise(statistic: Any) -> CompiledStatistic | None:
    """The compiled statistic that a name or a NumPy function, perhaps partial, stands for."""
    if isinstance(statistic, CompiledStatistic):
        return statistic
    if isinstance(statistic, str):
        return _BY_NAME[checks.option("statistic", statistic, _BY_NAME)]
    function, options = statistic, {}
    if isinstance(statistic, functools.partial) and not statistic.args:
        function, options = statistic.func, statistic.keywords
    if not options and (function is np.mean or function is np.median):
        return _BY_NAME[function.__name__]
    if options.keys() <= {"ddof"} and (function is np.var or function is np.std):
        return (Variance if function is np.var else StandardDeviation)(**options)
    if options.keys() <= {"q", "method"} and np.ndim(options.get("q", [])) == 0:
        if function is np.quantile:
            return Quantile(**options)
        if function is np.percentile:
            return Quantile(**options | {"q": options["q"] / 100})
    return None
