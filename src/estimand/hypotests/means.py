"""Student's and Welch's tests of means, and the one-way F test."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from estimand._core import checks, sorting
from estimand._core.results import Interval, TestResult
from estimand._core.typing import Data, Floats, Values
from estimand.empirical.samples import Axes
from estimand.hypotests import _mean_tests
from estimand.hypotests.arguments import flag, side_of
from estimand.hypotests.batches import Batch, named
from estimand.hypotests.resampled import Resampler

_NO_VARIANCE = "the variance estimate is zero or undefined (constant, infinite or too few values)"


@dataclass(frozen=True, repr=False, eq=False)
class TtestResult(TestResult):
    """The result of a t test.

    Attributes
    ----------
    statistic, pvalue, df : float or ndarray
    estimate, standard_error : float or ndarray
        The mean or difference of means, and its error.

    Examples
    --------
    >>> print(es.ttest_ind([1, 2, 3], [2, 4, 6]).estimate)
    -2.0
    """

    df: Values
    estimate: Values = field(repr=False)
    standard_error: Values = field(repr=False)
    _side: int = field(repr=False)

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The interval for `estimate`, with one infinite end if the test is one-sided."""
        miss = (1 - checks.confidence_level(confidence_level)) / (1 if self._side else 2)
        error = np.where(self.standard_error > 0, self.standard_error, np.nan)
        reach = -stdtrit(self.df, miss) * error
        low = self.estimate - (reach + np.inf if self._side < 0 else reach)
        return Interval(low, self.estimate + (reach + np.inf if self._side > 0 else reach))


@dataclass(frozen=True, repr=False, eq=False)
class OneWayResult(TestResult):
    """The result of `f_oneway`.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    df, df_resid : float or ndarray
        The degrees of freedom of the numerator and of the denominator.

    Examples
    --------
    >>> print(es.f_oneway([1, 2, 3], [2, 4, 6]).df_resid)
    4.0
    """

    df: Values
    df_resid: Values


def _one_sample_result(found: Any, side: int) -> TtestResult:
    df = found[2]
    if df.ndim == 0:
        df = np.int64(df) if df == df else df
    elif not np.isnan(df).any():
        df = df.astype(np.int64)
    return TtestResult(found[0], found[1], df, found[3], found[4], side)


def ttest_1samp(
    a: Data,
    popmean: Data,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: bool = False,
    workers: int | None = None,
) -> TtestResult:
    """Student's test of a mean, called as `scipy.stats.ttest_1samp` is.

    Parameters
    ----------
    a : array_like
        The sample. Masked entries are left out.
    popmean : float or array_like
        The mean under the null hypothesis. An array has length 1 along `axis`.
    axis : int, tuple of int or None
        The axes of the observations. The others hold separate problems.
    nan_policy : {"propagate", "omit", "raise"}
        Whether a NaN makes its problem's result NaN, is dropped, or is an error.
    alternative : {"two-sided", "less", "greater"}
    keepdims : bool
        Keep the reduced axes, with length 1.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    TtestResult
        A sample that is constant, but for rounding, has a p-value of NaN and a warning.

    Examples
    --------
    >>> result = es.ttest_1samp([5.1, 4.9, 6.2, 5.8, 5.5], 5)
    >>> print(result.pvalue.round(4), np.round(result.confidence_interval(), 2))
    0.1 [4.85 6.15]
    """
    side = side_of(alternative)
    null = np.array([popmean]) if type(popmean) in (float, int) else popmean
    batch = Batch({"a": a, "popmean": null}, axis, nan_policy, keepdims, workers)
    if batch.rows[1].shape[1] != 1:
        raise ValueError(
            f"popmean must have length 1 along axis {axis}, but has shape {np.shape(popmean)}"
        )

    def solve(rows: list[Floats], out: Floats) -> None:
        _mean_tests.one_sample(_summaries(rows[:1], 0, workers), rows[1], side, out)

    return _one_sample_result(batch.solve(solve, 5, _NO_VARIANCE, raw=True), side)


def ttest_rel(
    a: Data,
    b: Data,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: bool = False,
    workers: int | None = None,
) -> TtestResult:
    """Student's test of the mean of ``a - b``, called as `scipy.stats.ttest_rel` is.

    Parameters
    ----------
    a, b : array_like
        Paired samples. A pair with a masked entry is left out.
    axis, nan_policy, alternative, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    TtestResult
        Differences that are constant, but for the rounding of `a` and `b`, have a p-value of NaN
        and a warning.

    Examples
    --------
    >>> print(es.ttest_rel([3, 5, 4, 6], [1, 4, 4, 3]).statistic.round(4))
    2.3238
    """
    side = side_of(alternative)
    batch = Batch({"a": a, "b": b}, axis, nan_policy, keepdims, workers, paired=True)
    first, second = batch.prepare_differences()

    def solve(rows: list[Floats], out: Floats) -> None:
        x, y = rows
        summary = np.empty((len(out), 1, _mean_tests.SUMMARY))
        if x.shape[1] <= _mean_tests.SHORT:
            _mean_tests.summarise_short(x, y, first, second, summary, 0)
        else:
            x, y = checks.contiguous(x), checks.contiguous(y)
            _mean_tests.summarise_pairs(x, y, first, second, np.empty(x.shape[1]), summary)
        _mean_tests.one_sample(summary, None, side, out)

    return _one_sample_result(batch.solve(solve, 5, _NO_VARIANCE, raw=True), side)


def _summaries(rows: list[Floats], trim: float, workers: int | None) -> Floats:
    out = np.empty((len(rows[0]), len(rows), _mean_tests.SUMMARY))
    for j, sample in enumerate(rows):
        if cut := int(trim * sample.shape[1]):
            _mean_tests.summarise(sorting.sort_rows(sample, workers), cut, out, j)
        elif sample.shape[1] <= _mean_tests.SHORT:
            _mean_tests.summarise_short(sample, None, 0, 0, out, j)
        else:
            _mean_tests.summarise(checks.contiguous(sample), 0, out, j)
    return out


def ttest_ind(
    a: Data,
    b: Data,
    *,
    axis: Axes = 0,
    equal_var: bool = True,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    trim: float = 0,
    method: Any = None,
    keepdims: bool = False,
    workers: int | None = None,
) -> TtestResult:
    """The t test of two independent samples, called as `scipy.stats.ttest_ind` is.

    Parameters
    ----------
    a, b : array_like
        The samples. Masked entries are left out.
    equal_var : bool
        Whether to pool the variances, as Student does; Welch's test does not.
    trim : float
        The share to cut from each end of each sample, for Yuen's test of trimmed means.
    method : scipy.stats.PermutationMethod or scipy.stats.MonteCarloMethod, optional
        Where the p-value comes from, if not from Student's law. Without `rvs`, a simulation draws
        normal samples.
    axis, nan_policy, alternative, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    TtestResult

    Examples
    --------
    >>> t, p = es.ttest_ind([1, 2, 3], [2, 4, 6])
    >>> print(t.round(5), p.round(5))
    -1.54919 0.19626
    """
    side, pooled = side_of(alternative), flag("equal_var", equal_var)
    if not 0 <= (trim if type(trim) is int else checks.number("trim", trim)) < 0.5:
        raise ValueError(f"trim must be at least 0 and below 0.5, not {trim}")
    batch = Batch({"a": a, "b": b}, axis, nan_policy, keepdims, workers)

    def solve(rows: list[Floats], out: Floats) -> None:
        _mean_tests.two_samples(_summaries(rows, trim, workers), pooled, side, out)

    if method is None:
        found = batch.solve(solve, 5, _NO_VARIANCE, raw=not trim)
        return TtestResult(found[0], found[1], found[2], found[3], found[4], side)

    resampler = Resampler.of(method, "None, a scipy.stats.MonteCarloMethod", simulation=True)
    if resampler.rvs is not None:
        batch.workers = 1

    def statistic(x: Floats, y: Floats, axis: int) -> Floats:
        out = np.empty((x[..., 0].size, 5))
        rows = [checks.contiguous(each.reshape(len(out), -1)) for each in (x, y)]
        _mean_tests.two_samples(_summaries(rows, trim, workers), pooled, 0, out)
        return out[:, 0].reshape(x.shape[:-1])

    def resample(rows: list[Floats], out: Floats) -> None:
        solve(rows, out)
        if resampler.simulates:
            simulated = resampler.simulate(rows, statistic, side)
            out[:, 1] = np.where(np.isnan(out[:, 1]), np.nan, simulated)
        elif min(sample.shape[1] for sample in rows) > 1:
            # Under permutation, the pooled t rises with the difference of means.
            chosen = statistic if trim else "mean_difference" if pooled else "welch_t"
            permuted = resampler.permute(rows, chosen, "independent", side, workers).pvalue
            out[:, 1] = np.where(np.isnan(out[:, 3]), np.nan, permuted)
        else:
            out[:, 1] = np.nan

    found = batch.solve(resample, 5, _NO_VARIANCE, resampler.cost)
    return TtestResult(found[0], found[1], found[2], found[3], found[4], side)


def f_oneway(
    *samples: Data,
    axis: Axes = 0,
    equal_var: bool = True,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
) -> OneWayResult:
    """The one-way analysis of variance, called as `scipy.stats.f_oneway` is.

    Parameters
    ----------
    *samples : array_like
        Two or more groups. Masked entries are left out.
    equal_var : bool
        Whether the groups share a variance. If not, the test is Welch's.
    axis, nan_policy, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    OneWayResult

    Examples
    --------
    >>> print(np.round(es.f_oneway([1, 2, 3], [2, 4, 6], [6, 7, 11]), 6))
    [7.    0.027]
    """
    pooled = flag("equal_var", equal_var)
    batch = Batch(named(samples, "f_oneway"), axis, nan_policy, keepdims, workers)

    def solve(rows: list[Floats], out: Floats) -> None:
        _mean_tests.one_way(_summaries(rows, 0, workers), pooled, out)

    found = batch.solve(solve, 4, _NO_VARIANCE, raw=True)
    return OneWayResult(found[0], found[1], found[2], found[3])
