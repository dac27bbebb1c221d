"""The nonparametric bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from estimand._core import callbacks, checks, streams, threads
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Array, Data, Floats, Seed, Values
from estimand.resampling import functions, intervals, samples, statistics
from estimand.resampling.sources import Run, Source


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapResult:
    """The result of `bootstrap`.

    Attributes
    ----------
    confidence_interval : Interval
    bootstrap_distribution : ndarray
        The statistic of each resample, along the last axis.
    standard_error : float or ndarray
        Their standard deviation, with divisor ``n_resamples - 1``.
    statistic : float or ndarray
        The statistic of the data.
    """

    confidence_interval: Interval
    bootstrap_distribution: Floats
    standard_error: Values
    statistic: Values

    def __repr__(self) -> str:
        estimate, error, low, high = (
            np.array2string(np.asarray(value), precision=6, threshold=6)
            for value in (self.statistic, self.standard_error, *self.confidence_interval)
        )
        return (
            f"BootstrapResult(statistic={estimate}, standard_error={error}, "
            f"confidence_interval=({low}, {high}))"
        )


class _Outcome(NamedTuple):
    estimate: Floats
    noise: Floats
    acceleration: Floats
    replicates: Floats


def bootstrap(
    data: Data,
    statistic: Any,
    *,
    n_resamples: int = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool = False,
    axis: int = 0,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "BCa",
    bootstrap_result: BootstrapResult | None = None,
    rng: Seed = None,
    nan_policy: str = "propagate",
    workers: int | None = None,
    progress: bool = True,
) -> BootstrapResult:
    """A bootstrap confidence interval and standard error, called as `scipy.stats.bootstrap` is.

    Memory is of the order of the data plus the replicates.

    Parameters
    ----------
    data : sequence of array_like
        The samples; write a single one as ``(x,)``. Masked entries are left out.
    statistic : callable or str
        Any function of the samples. These run in compiled code: `numpy.mean`, `numpy.median`,
        `numpy.var`, `numpy.std` or their names, and the classes in `estimand.resampling`. A
        compiled function of one sample, as for `metropolis_hastings`, runs without the GIL.
    n_resamples : int
        The number of resamples.
    batch : int, optional
        How many resamples a function gets at once. It changes no result.
    vectorized : bool, optional
        Whether the function takes batches and an ``axis``; by default, if it has that parameter.
    paired : bool
        Resample the samples' rows together rather than each sample by itself.
    axis : int
        The axis of the observations. The others hold separate problems.
    confidence_level : float
    alternative : {"two-sided", "less", "greater"}
        "less" gives an upper limit alone, and "greater" a lower one.
    method : {"BCa", "percentile", "basic"}
        BCa evaluates a function once more for each observation.
    bootstrap_result : BootstrapResult, optional
        An earlier result whose replicates are added to the new ones, of which there may be none.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    nan_policy : {"propagate", "omit", "raise"}
        Whether NaN is passed to the statistic, is dropped, or is an error.
    workers : int, optional
        The number of threads: by default all, or one for a Python function.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    BootstrapResult

    Examples
    --------
    >>> x = np.repeat([1, 2, 3, 4, 5, 6, 7], [3, 5, 6, 5, 5, 4, 3])
    >>> es.bootstrap((x,), np.median, rng=1)
    BootstrapResult(statistic=4., standard_error=0.6..., confidence_interval=(3., 5.))
    """
    threads.check_workers(workers)
    method = checks.option("method", method, ("bca", "percentile", "basic"))
    alternative = checks.option("alternative", alternative, ("two-sided", "less", "greater"))
    tail = (1 - checks.confidence_level(confidence_level)) / (1 + (alternative == "two-sided"))
    n_resamples = checks.count("n_resamples", n_resamples, minimum=int(bootstrap_result is None))
    batch = None if batch is None else checks.count("batch", batch)
    given = samples.prepare(data, axis, paired, nan_policy)
    compiled = statistics.recognise(statistic)
    if compiled is not None and len(given.arrays) != 1:
        raise ValueError(f"{compiled} is a statistic of one sample, not {len(given.arrays)}")
    if compiled is None:
        function = functions.along_last_axis(statistic, vectorized, len(given.arrays))
        workers = callbacks.default_workers(statistic, workers)
    keys = streams.draw_key(rng, len(given.arrays))
    run = Run(workers, "resamples" if progress else None)

    def resample(arrays: list[Array]) -> _Outcome:
        if compiled is None:
            source = functions.FunctionSource(function, arrays, paired, batch, given.precision)
            return _outcome(source, keys, n_resamples, method, run)
        rows = arrays[0].reshape(-1, arrays[0].shape[-1]).astype(np.float64, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            bound = compiled.bind(rows, given.precision, workers)
            parts = _outcome(bound, keys, n_resamples, method, run)
        return _Outcome(*(part.reshape(arrays[0].shape[:-1] + part.shape[1:]) for part in parts))

    outcome = resample(given.arrays) if given.dropped is None else _each_problem(given, resample)
    if bootstrap_result is not None:
        outcome = _with_earlier(outcome, bootstrap_result)
    return _result(outcome, method, alternative, tail)


def _outcome(source: Source, keys: Array, n_resamples: int, method: str, run: Run) -> _Outcome:
    acceleration = np.zeros_like(source.estimate)
    replicates = source.replicates(keys, n_resamples, run)
    if method == "bca":
        jackknife = source.leave_one_out(run)
        with np.errstate(invalid="ignore"):
            acceleration = intervals.acceleration(jackknife)
    return _Outcome(source.estimate, np.asarray(source.noise), acceleration, replicates)


def _each_problem(given: samples.Samples, resample: Callable[[list[Array]], _Outcome]) -> _Outcome:
    """Problems that lose different entries have different sizes, so each is resampled alone."""
    outcomes = [
        resample(arrays) if min(map(len, arrays)) > 1 else None
        for arrays in given.complete_problems()
    ]
    example = next((outcome for outcome in outcomes if outcome is not None), None)
    if example is None:
        raise ValueError("each sample needs at least 2 observations that are not missing")
    if any(outcome is None for outcome in outcomes):
        warn("some samples have fewer than 2 observations that are not missing, and give NaN")
    blank = _Outcome(*(np.full_like(part, np.nan) for part in example))
    own = example.estimate.ndim
    stacks = (
        np.stack(parts, axis=own)
        for parts in zip(*(outcome or blank for outcome in outcomes), strict=True)
    )
    return _Outcome(*(s.reshape(s.shape[:own] + given.shape + s.shape[own + 1 :]) for s in stacks))


def _with_earlier(outcome: _Outcome, earlier: BootstrapResult) -> _Outcome:
    if not hasattr(earlier, "bootstrap_distribution"):
        raise ValueError("bootstrap_result must be the result of an earlier bootstrap")
    replicates = np.asarray(earlier.bootstrap_distribution)
    if replicates.shape[:-1] != outcome.estimate.shape:
        raise ValueError(
            f"bootstrap_result is of a statistic of shape {replicates.shape[:-1]}, "
            f"not {outcome.estimate.shape}"
        )
    return outcome._replace(replicates=np.concatenate([replicates, outcome.replicates], axis=-1))


def _result(outcome: _Outcome, method: str, alternative: str, tail: float) -> BootstrapResult:
    estimate, noise, acceleration, replicates = outcome
    ordered, levels = np.sort(replicates), np.array([tail, 1 - tail])
    with np.errstate(all="ignore"):
        if method == "bca":
            levels = intervals.bca_levels(ordered, estimate, noise, acceleration, levels)
        ends = intervals.quantiles(ordered, levels)
        if method == "basic":
            ends = estimate[..., None] + (estimate[..., None] - ends[..., ::-1])
        ends[np.isnan(estimate)] = np.nan
        constant = ordered[..., -1] - ordered[..., 0] <= noise
        error = _standard_deviation(ordered)

    defined = ~np.isnan(estimate)
    if not np.isfinite(ordered[defined][:, [0, -1]]).all():
        count = np.count_nonzero(~np.isfinite(ordered[defined]))
        warn(f"{count} of {ordered[defined].size} bootstrap replicates are NaN or infinite")
    elif np.isnan(ends[defined]).any():
        warn(
            "the BCa interval is undefined, since all replicates lie on one side of the statistic "
            "or it has no leave-one-out values; try method='percentile'"
        )
    elif constant[defined].any():
        warn("every resample gives the same value, so the interval has no width and no meaning")
    low, high = ends[..., 0], ends[..., 1]
    if alternative == "less":
        low = np.full_like(low, -np.inf)
    elif alternative == "greater":
        high = np.full_like(high, np.inf)
    return BootstrapResult(Interval(low[()], high[()]), replicates, error[()], estimate[()])


def _standard_deviation(ordered: Floats) -> Floats:
    """With divisor n - 1; exactly 0 for equal values, and free of overflow."""
    n = ordered.shape[-1]
    spread = ordered[..., -1:] - ordered[..., :1]
    scaled = (ordered - ordered[..., n // 2, None]) / np.where(spread > 0, spread, 1)
    scaled -= scaled.sum(axis=-1, keepdims=True) / n
    return np.asarray(spread[..., 0] * np.sqrt((scaled * scaled).sum(axis=-1) / np.float64(n - 1)))
