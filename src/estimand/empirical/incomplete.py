"""Nonparametric maximum likelihood from interval-censored and from length-biased samples."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.errors import ConvergenceError
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Indices, Values
from estimand.empirical import _masses
from estimand.empirical._masses import Runs
from estimand.empirical.curves import SurvivalCurve, records, tail_sums

# The log-likelihood per observation ends within this of its maximum.
_GAP = 1e-9


class _Problem(NamedTuple):
    """Observation i, seen counts[i] times, is one of the points start[i]:stop[i]; see `_masses`."""

    start: Indices
    stop: Indices
    cost: Floats
    counts: Floats

    def solve(self, progress: bool) -> tuple[Floats, float]:
        """The shares at the maximum, and the log-likelihood."""
        # Imported here, since a plain quantile must not pay for SciPy.
        from estimand._core.fixed_point import ascend

        runs, n, size = Runs(*self[:3]), float(self.counts.sum()), len(self.cost)
        cycles = min(max(2_000_000 // len(self.counts), 1), 8)

        def step(shares: Floats) -> tuple[Floats, float]:
            image = shares.copy()
            return image, runs.improve(image, self.counts, n, cycles)[0]

        # The driver's products are too short for threads, which would only wait on each other.
        with threads.serial_blas if size > 5000 else nullcontext():
            shares = ascend(
                step,
                np.full(size, 1 / size),
                scale=np.ones(size),
                size=n,
                tolerance=1e-12,
                accelerate=False,
                progress="EM" if progress else None,
            ).point
        # The driver watches the masses, but the optimality condition is on the gradient.
        if not runs.refit(shares[None], self.counts[None], n, _GAP):
            raise ConvergenceError("the masses did not reach the maximum of the likelihood")
        return shares, runs.improve(shares, self.counts, n, 0)[0]


@dataclass(frozen=True, repr=False, eq=False)
class Turnbull(SurvivalCurve, Tabular):
    """The estimate from interval-censored data, made by `turnbull`. Call it to evaluate it.

    The data do not say where within one of `intervals` its mass lies. The curve and its quantiles
    put it at the right end, and `bounds` gives both extremes.

    Attributes
    ----------
    intervals : Interval
        The ends of the intervals (low, high] that have mass; they are equal at an exact time.
    times, survival, masses : ndarray
        The right ends, the estimate from each on, and the mass of each interval.
    loglik : float
    n : int

    Examples
    --------
    >>> es.empirical.turnbull([0, 0, 1, 0], [1, 1, 2, 2]).summary()
    Turnbull's estimate
               mass  survival
    (0, 1]  0.66667   0.33333
    (1, 2]  0.33333         0
    """

    intervals: Interval
    loglik: float

    @property
    def _slack(self) -> float:
        return _GAP

    def bounds(self, t: Data) -> Interval:
        """The lowest and highest P(T > t) among the laws that maximise the likelihood."""
        queries, (left, right) = checks.floats("t", t), self.intervals
        # Mass can lie just after an open left end, but not at it.
        earliest = np.where(left < right, np.nextafter(left, np.inf), left)
        lowest = np.append(1, self.survival)[np.searchsorted(earliest, queries, side="right")]
        return Interval(np.where(np.isnan(queries), np.nan, lowest)[()], self(queries))

    def summary(self) -> Table:
        """The mass of each interval, and the survival beyond it."""
        ends = zip(*self.intervals, strict=True)
        rows = [f"({a:.8g}, {b:.8g}]" if a < b else f"{a:.8g}" for a, b in ends]
        return Table("Turnbull's estimate", rows, {"mass": self.masses, "survival": self.survival})


def turnbull(
    left: Data,
    right: Data,
    *,
    frequencies: Data = None,
    nan_policy: str = "raise",
    progress: bool = True,
) -> Turnbull:
    """Turnbull's maximum-likelihood estimate of a law from intervals (left, right].

    Parameters
    ----------
    left, right : array_like
        Equal ends are an exact time. `right` is infinite for a right-censored time, and `left` is
        -inf, or 0 for lifetimes, for a left-censored one.
    frequencies : array_like, optional
    nan_policy : {"raise", "omit"}
    progress : bool

    Returns
    -------
    Turnbull

    Examples
    --------
    >>> es.empirical.turnbull([0, 0, 1, 0], [1, 1, 2, 2]).masses.round(6)
    array([0.666667, 0.333333])
    """
    if right is None:
        raise TypeError("right must hold real numbers, not None")
    arrays, counts = records({"left": left, "right": right}, frequencies, nan_policy)
    low, high = arrays["left"], arrays["right"]
    valid = (low <= high) & (low < np.inf) & (high > -np.inf)
    checks.require(valid, "left", low, "an interval needs left <= right and room for a finite time")
    # On whole numbers, 2k stands for the k-th distinct end and 2k + 1 for the gap after it.
    ends, ranks = np.unique(np.concatenate([low, high]), return_inverse=True)
    first, last = 2 * ranks[: len(low)] + (low < high), 2 * ranks[len(low) :]
    marks = np.zeros((2 * len(ends), 2), dtype=bool)
    marks[first, 0] = marks[last, 1] = True
    # Only an innermost interval, where an opening is directly followed by a closing, has mass.
    places = np.flatnonzero(marks)
    inner = np.flatnonzero(places[1:] % 2 > places[:-1] % 2)
    opens, closes = places[inner] // 2, places[inner + 1] // 2
    passed = np.cumsum(np.bincount(closes + 1, minlength=len(marks) + 1))
    base = len(inner) + 1
    kinds, index = np.unique(passed[first] * base + passed[last + 1], return_inverse=True)
    counts = np.bincount(index, counts).astype(float)
    masses, loglik = _Problem(kinds // base, kinds % base, np.ones(len(inner)), counts).solve(
        progress
    )
    # A point that the last steps were still emptying holds no more than their tolerance.
    held = masses > _GAP / counts.sum()
    intervals = Interval(ends[opens[held] // 2], ends[closes[held] // 2])
    survival = tail_sums(masses[held] / masses[held].sum())
    return Turnbull(intervals.high, survival, int(counts.sum()), intervals, loglik)


@dataclass(frozen=True, repr=False, eq=False)
class LengthBiased(SurvivalCurve):
    """The law behind a biased sample, made by `length_biased`. Call it for P(T > t).

    Attributes
    ----------
    times, survival, masses : ndarray
        The distinct times, censored or not; the estimate from each on; and the mass at each.
    mean, mean_se : float
        The law's mean and its large-sample standard error. Under censoring that is NaN; see
        `resampling.bootstrap_band`.
    n : int

    Examples
    --------
    >>> es.empirical.length_biased([1, 3]).masses
    array([0.75, 0.25])
    """

    mean: float
    mean_se: float
    # From the last time back to the first, since the masses grow that way.
    _problem: _Problem = field(repr=False)
    _shares: Floats = field(repr=False)

    @property
    def follow_up(self) -> float:
        """The last time of any record."""
        return float(self.times[-1])

    @property
    def _slack(self) -> float:
        return _GAP if _is_censored(self._problem) else super()._slack

    def _cells(self) -> Floats:
        return self._problem.counts

    def _refit(self, cells: Floats) -> Floats:
        problem = self._problem
        if not _is_censored(problem):
            return tail_sums(_unbiased(cells, problem.cost))
        shares = np.tile(self._shares + 1e-3 / len(self._shares), (len(cells), 1))
        if not Runs(*problem[:3]).refit(shares, cells, self.n, 100 * _GAP):
            raise ConvergenceError("a resample did not reach the maximum of its likelihood")
        return tail_sums(_unbiased(shares, problem.cost))


def _is_censored(problem: _Problem) -> bool:
    return bool((problem.stop > problem.start + 1).any())


def _unbiased(shares: Floats, cost: Floats) -> Floats:
    masses = (shares / cost)[..., ::-1]
    return np.asarray(masses / masses.sum(axis=-1, keepdims=True))


def length_biased(
    time: Data,
    event: Data = None,
    *,
    bias: Callable[[Floats], Values] | None = None,
    frequencies: Data = None,
    nan_policy: str = "raise",
    progress: bool = True,
) -> LengthBiased:
    """Estimate a law from a sample that includes each value in proportion to its size.

    Parameters
    ----------
    time : array_like
    event : array_like, optional
        False or 0 where the time, counted from onset, is censored. The estimate is then Vardi's,
        for a prevalent cohort whose onsets come at a steady rate.
    bias : callable, optional
        For uncensored data, another positive function to which the chance of inclusion is
        proportional. It gets an array of times.
    frequencies : array_like, optional
    nan_policy : {"raise", "omit"}
    progress : bool

    Returns
    -------
    LengthBiased

    Examples
    --------
    >>> print(round(es.empirical.length_biased([1, 2, 4, 7, 11]).mean, 6))
    2.520458
    """
    if bias is not None and not callable(bias):
        raise TypeError(f"bias must be a function of the times, not {bias!r}")
    arrays, counts = records({"time": time, "event": event}, frequencies, nan_policy)
    time, seen = arrays["time"], arrays.get("event", np.ones(1, dtype=bool))
    if bias is None and not time.min() > 0:
        checks.require(time > 0, "time", time, "a length-biased time is positive")
    if bias is not None and not seen.all():
        raise ValueError("bias needs uncensored data; under censoring only length bias is modelled")
    if counts is None and seen.all():
        ordered, counts = sorting.few_distinct(time, None) or (sorting.sort(time, None), None)
        labels = None
    else:
        ordered, order = sorting.sort_with_order(time, None)
        labels = np.broadcast_to(seen, time.shape)[order].view(np.uint8)
        counts = None if counts is None else counts[order]
    times, counts, start, stop = _masses.kinds_of_record(ordered, labels, counts)
    cost = times if bias is None else checks.floats("bias", bias(times.copy()))
    if bias is not None and (
        cost.shape != times.shape or not 0 < cost.min() <= cost.max() < np.inf
    ):
        raise ValueError("bias must give a finite, positive number for each of an array of times")
    problem = _Problem(start, stop, cost[::-1] / cost.max(), counts)
    n, censored = counts.sum(), labels is not None and _is_censored(problem)
    shares = problem.solve(progress)[0] if censored else counts / n
    masses = _unbiased(shares, problem.cost)
    mean, se = float((masses * times).sum()), np.nan
    if (labels is None or seen.all()) and len(times) > 1:
        unit = max(-times[0], times[-1])
        terms = (times - mean) / unit * masses
        se = float(unit * math.sqrt(np.einsum("i,i", terms / counts[::-1], terms)))
    return LengthBiased(times, tail_sums(masses), int(n), mean, se, problem, shares)
