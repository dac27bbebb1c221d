"""U-statistics: means of a symmetric kernel over all subsets of a given size."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, streams, threads
from estimand._core.errors import warn
from estimand._core.progress import Progress
from estimand._core.typing import Data, Floats, Indices, Key, Seed
from estimand.resampling import _resample, intervals
from estimand.resampling.linearisation import InfluenceResult
from estimand.resampling.plans import count_partitions, numbered_subsets, resamples_wanted
from estimand.resampling.ranked import Ranking
from estimand.resampling.sums import standardised

_SUBSETS_PER_TASK = 1 << 15


def _half_squared_difference(x: Floats, workers: int | None) -> Floats:
    x = standardised(checks.vector("data", x), centred=True, scaled=False)[0]
    squares = (x - x.mean()) ** 2
    return np.asarray((len(x) * squares + squares.sum()) / 2)


def _absolute_difference(x: Floats, workers: int | None) -> Floats:
    x = standardised(checks.vector("data", x), centred=True, scaled=False)[0]
    ranking = Ranking.of(x, workers)
    return np.asarray((ranking.signed_sums(x) + 2 * x * ranking.centred())[0])


def _concordance(x: Floats, workers: int | None) -> Floats:
    if x.shape[1:] != (2,):
        raise ValueError(f"the 'kendall' kernel needs data of shape (n, 2), not {x.shape}")
    return np.asarray(Ranking.of(x[:, 0], workers).concordance(Ranking.of(x[:, 1], workers))[0])


# For each observation, the kernel's sum over the pairs that contain it.
_PAIR_SUMS = {
    "variance": _half_squared_difference,
    "gini": _absolute_difference,
    "kendall": _concordance,
}


def u_statistic(
    data: Data,
    kernel: Callable[..., Any] | str,
    *,
    degree: int = 2,
    n_subsets: float = 10**7,
    rng: Seed = None,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> InfluenceResult:
    """A U-statistic, the unbiased estimate of a kernel's mean, with its jackknife standard error.

    The normal interval fails for a degenerate kernel, whose influence values vanish as n grows.

    Parameters
    ----------
    data : array_like
        The observations, numbers or arrays, along the first axis.
    kernel : callable or {"variance", "gini", "kendall"}
        A symmetric function of `degree` arrays of observations, which gives a number for each
        position along their first axis. The names stand for ``(x - y)**2 / 2``, ``abs(x - y)`` and
        the concordance of two rows of two columns (Kendall's tau-a). They use all pairs, in time
        of order n log n.
    degree : int
        The number of the kernel's arguments.
    n_subsets : int or inf
        If there are more subsets than this, as many are drawn at random, and the standard error
        includes that simulation's.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    nan_policy : {"raise", "omit"}
    workers : int, optional
        The number of threads: by default all, or one for a Python function.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    InfluenceResult

    Examples
    --------
    >>> es.resampling.u_statistic([1, 2, 4, 7, 11], lambda x, y: abs(x - y))
    InfluenceResult(statistic=5., standard_error=1.75119)
    """
    threads.check_workers(workers)
    m = checks.count("degree", degree)
    if n_subsets != math.inf:
        n_subsets = checks.count("n_subsets", n_subsets, 2)
    x = np.atleast_1d(checks.floats("data", data))
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    kept = checks.kept_rows({"data": x}, [checks.mask_of(data)], policy)
    x = checks.contiguous(x if kept is None else x[kept])
    n = len(x)
    if n < m:
        raise ValueError(f"a kernel of degree {m} needs at least {m} observations, not {n}")

    simulation_error = 0.0
    if callable(kernel):
        count, exact = resamples_wanted(n_subsets, count_partitions([m, n - m]))
        key = None if exact else streams.draw_key(rng)
        threads_allowed = callbacks.default_workers(kernel, workers)
        with np.errstate(invalid="ignore"):  # an infinite kernel is reported below
            estimate, shares, spread = _over_subsets(
                x, kernel, m, count, key, threads_allowed, progress
            )
        simulation_error = 0.0 if exact else spread / math.sqrt(count)
    else:
        pair_sums = _PAIR_SUMS[checks.option("kernel", kernel, _PAIR_SUMS)]
        if m != 2:
            raise ValueError(f"the {kernel!r} kernel has degree 2, not {m}")
        with np.errstate(all="ignore"):
            means = pair_sums(x, workers) / (n - 1)
            estimate = means.mean()
            shares = 2 * (means - estimate) / n

    # shares[i] is m/n times the excess of the kernel's mean over the subsets that contain i.
    factor = (n - 1) / (n - m) if n > m else math.nan
    values = factor * n * shares
    error = intervals.standard_deviation(values, 1)[0] / math.sqrt(n)
    if simulation_error:
        # Each random subset has put its noise into m of the shares, but adds it to the mean once.
        excess = m * factor**2 * n / (n - 1)
        error = simulation_error * np.sqrt(max((error / simulation_error) ** 2 - excess, 0) + 1)
    if not np.isfinite(error):
        warn("there is no standard error, since the kernel is not finite or has only one subset")
    return InfluenceResult(np.float64(estimate), error, values)


def _over_subsets(
    x: Floats,
    kernel: Callable[..., Any],
    m: int,
    count: int,
    key: Key | None,
    workers: int | None,
    progress: bool,
) -> tuple[float, Floats, float]:
    """The kernel's mean, each observation's share of the deviations from it, and their spread."""
    n = len(x)

    def of(subsets: Indices) -> Floats:
        values = checks.floats("the value of kernel", kernel(*(x[rows] for rows in subsets.T)))
        if values.shape != (len(subsets),):
            raise ValueError(
                f"kernel gave shape {values.shape} for {len(subsets)} subsets; it must take arrays "
                "and give one number for each position along their first axis"
            )
        return values

    def evaluate(batch: slice) -> tuple[Indices, Floats]:
        if key is None:
            subsets = numbered_subsets(n, m, batch)
        else:
            subsets = np.empty((batch.stop - batch.start, m), dtype=np.intp)
            _resample.small_subsets(n, key, batch.start, subsets)
        return subsets, of(subsets)

    probe, first = evaluate(slice(0, min(count, 64)))
    finite = np.nan_to_num(first, posinf=0, neginf=0)
    centre, scale = float(np.median(finite)), float(np.abs(finite).max()) or 1.0
    for order in (np.roll(np.arange(m), 1), np.r_[np.arange(m)[1::-1], 2:m]):
        if not np.allclose(of(probe[:, order]), first, 1e-6, 1e-6 * scale, equal_nan=True):
            raise ValueError(
                "kernel must be symmetric; average it over the orders of its arguments"
            )

    sums, appearances, total, squares = np.zeros(n), np.zeros(n), 0.0, 0.0
    batches = threads.split(count, max(_SUBSETS_PER_TASK // x[0].size, 1))
    with Progress("subsets", len(batches), progress) as bar:
        for some in threads.split(len(batches), 2 * threads.count_workers(workers)):
            for subsets, values in threads.run(evaluate, batches[some], workers):
                values = (values - centre) / scale
                total, squares = total + values.sum(), squares + (values * values).sum()
                for rows in subsets.T:
                    np.add.at(sums, rows, values)
                    np.add.at(appearances, rows, 1.0)
                bar.advance()
    mean = total / count
    spread = np.sqrt(max(squares / count - mean**2, 0))
    return centre + scale * mean, scale * (sums - mean * appearances) / count, scale * spread
