"""Tests whose null distribution is simulated."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimand._core import checks, streams
from estimand._core.typing import Array, Data, Seed
from estimand.resampling import functions, ties
from estimand.resampling.bootstrap_result import ALTERNATIVES
from estimand.resampling.null_laws import ResamplingTestResult
from estimand.resampling.samples import Samples, prepare
from estimand.resampling.sources import Statistic


def monte_carlo_test(
    data: Data = None,
    rvs: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    statistic: Any = None,
    *,
    vectorized: bool | None = None,
    n_resamples: int = 9999,
    batch: int | None = None,
    alternative: str = "two-sided",
    axis: int = 0,
    rng: Seed = None,
    nan_policy: str = "propagate",
    progress: bool = True,
    sample: Data = None,
) -> ResamplingTestResult:
    """A test against simulated samples, called as `scipy.stats.monte_carlo_test` is.

    Its level is guaranteed for a simple null hypothesis or a pivotal statistic. Otherwise simulate
    from the fit under the null, and let the statistic fit any nuisance parameters afresh.

    Parameters
    ----------
    data : array_like or sequence of array_like
        One sample, or one for each of `rvs`. Masked entries are left out.
    rvs : callable or sequence of callable
        ``rvs(size=(m, n))`` draws m samples under the null hypothesis. It runs on the calling
        thread.
    statistic : callable or str
        Any function of the samples, or a compiled statistic as for `bootstrap`.
    vectorized : bool, optional
        Whether the function takes batches and an ``axis``; by default, if it has that parameter.
    n_resamples : int
        The number of simulated samples.
    batch : int, optional
        How many of them are drawn and passed to a function at once.
    alternative : {"two-sided", "less", "greater"}
    axis : int
        The axis of the observations. The others hold separate problems.
    rng : optional
        Anything that `numpy.random.default_rng` takes. If given, each of `rvs` gets a generator as
        its parameter `rng` if it has one, and otherwise as `random_state`, as SciPy's laws take it.
    nan_policy : {"propagate", "omit", "raise"}
        Whether NaN is passed to the statistic, is dropped, or is an error.
    progress : bool
        Whether a long call may show a progress bar.
    sample : array_like, optional
        SciPy's other name for `data`.

    Returns
    -------
    ResamplingTestResult

    Examples
    --------
    >>> x = [0.9, 1.4, 0.2, 1.1, 0.4]
    >>> result = es.monte_carlo_test(x, scipy.stats.norm.rvs, np.mean, alternative="greater", rng=1)
    >>> print(result.pvalue.round(2), result.critical_value(0.05).round(1))
    0.04 0.7
    """
    alternative = checks.option("alternative", alternative, ALTERNATIVES)
    n_resamples = checks.count("n_resamples", n_resamples)
    if (data is None) == (sample is None) or rvs is None:
        raise TypeError("give data (or sample, its other name), rvs and statistic")
    data = sample if data is None else data
    data, samplers = (data, list(rvs)) if isinstance(rvs, Sequence) else ((data,), [rvs])
    if not all(map(callable, samplers)):
        raise TypeError("rvs must be a function or a sequence of functions")
    if not hasattr(data, "__len__") or len(data) != len(samplers):
        raise ValueError(
            f"data must hold a sample for each of the {len(samplers)} functions in rvs"
        )
    data = [each if np.iterable(each) else [each] for each in data]
    chosen, width, run = functions.choose(statistic, data, vectorized, batch, 1, progress)
    given = prepare(
        data, chosen._read, axis=axis, paired=False, nan_policy=nan_policy, width=width, minimum=1
    )
    key = None if rng is None else streams.draw_key(rng)

    def simulate(samples: Samples) -> list[Array]:
        observed = chosen._bind(samples, run).estimate
        own = observed.shape[: max(observed.ndim - len(samples.shape), 0)]
        # A generator for each sample, so that the batches do not interleave their draws.
        seeds = [
            {}
            if key is None
            else {
                "rng" if functions.takes(sampler, "rng") else "random_state": streams.generator(
                    key, j
                )
            }
            for j, sampler in enumerate(samplers)
        ]

        def compute(some: slice) -> Array:
            drawn = []
            for sampler, array, seed in zip(samplers, samples.arrays, seeds, strict=True):
                size = (some.stop - some.start, array.shape[-1])
                drawn.append(_draw(sampler, size, seed, chosen))
            values = chosen._evaluate(samples.like(drawn))
            # As in SciPy, a vectorised function may also put the resamples first.
            return values if values.shape == (*own, size[0]) else values.T

        per_batch = run._replace(batch=batch).batch_for(sum(a.shape[-1] for a in samples.arrays))
        null = run.fill(own, n_resamples, int(per_batch), compute)
        null = null.reshape(*own, *[1] * (observed.ndim - len(own)), n_resamples)
        tolerance = ties.tolerance(chosen, null, observed, samples)
        facts = (observed, tolerance, np.full_like(observed, n_resamples), np.zeros_like(observed))
        return [null, *(fact[..., None] for fact in facts)]

    with functions.quietly(chosen):
        null, observed, tolerance, count, exact = given.solve(simulate)
    given.report_undefined(observed)
    return ResamplingTestResult._of(null, observed, tolerance, count, exact, alternative)


def _draw(
    sampler: Callable[..., Any], size: tuple[int, int], seed: dict[str, Any], statistic: Statistic
) -> Array:
    try:
        drawn = statistic._read("the value of rvs", sampler(size=size, **seed))
    except TypeError as error:
        # Methods of a Generator and SciPy's rvs(**kwds) have no signature that would tell.
        if seed and "random_state" in str(error):
            raise TypeError(
                "rng cannot seed rvs, which takes neither rng nor random_state; if rvs has a "
                "generator of its own, leave rng out"
            ) from error
        raise
    if drawn.ndim < 2 or (len(drawn), drawn.shape[-1]) != size:
        raise ValueError(f"rvs gave shape {drawn.shape} for size={size}")
    return drawn
