"""Accept-reject sampling."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, streams, threads
from estimand._core.progress import Progress
from estimand._core.typing import Array, Data, Floats, Indices, Seed
from estimand.sampling import _accept
from estimand.sampling.draws import AcceptRejectResult, shape_of
from estimand.sampling.envelope import Envelope
from estimand.sampling.log_concave import LogConcaveSampler

_LARGEST_BATCH = 1 << 15
_HOPELESS_RATE = 1e-6


class EnvelopeError(ValueError):
    """The density was seen above its envelope, so draws would be biased.

    Attributes
    ----------
    point : float or ndarray
        Where it was seen.
    log_ratio : float
        The log density less the proposal's there, which `log_bound` must at least equal.

    Examples
    --------
    >>> issubclass(es.sampling.EnvelopeError, ValueError)
    True
    """

    point: Any
    log_ratio: float


def accept_reject(
    log_density: Callable[[Floats], Any] | Any,
    size: int | tuple[int, ...],
    proposal: Any = None,
    *,
    log_bound: float | None = None,
    support: Data = None,
    log_concave: bool = False,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> AcceptRejectResult:
    """Exact, independent draws from a density that a multiple of a proposal density covers.

    Parameters
    ----------
    log_density : callable
        The log density, up to a constant, of an array of points along its first axis. It may also
        be compiled, as for `metropolis_hastings`.
    size : int or tuple of int
        The number or shape of the draws.
    proposal : SciPy distribution
        Anything with ``rvs`` or ``sample``, and ``logpdf`` or ``logpmf``. The density counts as
        zero where it cannot fall, unless `support` says otherwise, which is an error.
    log_bound : float, optional
        An upper bound of ``log_density(x) - proposal.logpdf(x)``. By default it is searched for.
    support : (low, high), optional
        The density is zero outside this interval, and is not called there. None is no bound. For
        a box, `low` and `high` are its corners.
    log_concave : bool
        Your word that the log density, of one variable, is concave. No proposal is then needed, and
        draws are far faster; see `es.sampling.LogConcaveSampler`.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    workers : int, optional
        The number of threads: by default all for a compiled density, and one for a Python function.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    AcceptRejectResult

    Raises
    ------
    EnvelopeError
        If any proposal shows the density above the envelope. No draws are returned.
    ValueError
        If fewer than one proposal in a million is accepted.

    Examples
    --------
    >>> result = es.accept_reject(lambda x: -x**2 / 2, 10_000, proposal=scipy.stats.cauchy(), rng=1)
    >>> round(result.acceptance_rate, 1), round(float(result.draws.std()), 1)
    (0.7, 1.0)
    """
    threads.check_workers(workers)
    if log_concave:
        if proposal is not None or log_bound is not None:
            raise ValueError(
                "log_concave=True builds its own envelope; drop proposal and log_bound"
            )
        # A few draws do not repay a tight envelope.
        tolerance = max(0.004, min(0.3, (math.prod(shape_of(size)) + 1) ** -0.5 * 5))
        sampler = LogConcaveSampler(log_density, support, tolerance=tolerance)
        return sampler.draw(size, rng=rng, workers=workers, progress=progress)
    if proposal is None:
        raise TypeError("give a proposal, or log_concave=True if the log density is concave")
    shape = shape_of(size)
    envelope, key = Envelope(log_density, proposal, support), streams.draw_key(rng)
    if log_bound is None:
        log_bound = envelope.search_bound(streams.generator(key, 0))
    elif np.isinf(log_bound := checks.number("log_bound", log_bound)):
        raise ValueError(f"log_bound must be finite, not {log_bound}")
    bound, wanted = log_bound, math.prod(shape)

    def batch_size(index: int) -> int:
        # Even a few draws take enough proposals to test the bound.
        return min(max(2 * wanted, 1024) << min(index - 1, 5), _LARGEST_BATCH)

    def try_batch(index: int) -> tuple[Array, Indices] | ValueError:
        points = envelope.draw(batch_size(index), streams.generator(key, index))
        target, proposed = envelope.log_target(points), envelope.log_proposal(points)
        accepted = np.empty(len(points), dtype=np.intp)
        count, worst = _accept.decide(target, proposed, bound, key, index, accepted)
        if worst >= 0:
            return _violation(points[worst], target[worst], proposed[worst], bound)
        return points[accepted[:count]], accepted[:count]

    n_threads = threads.count_workers(callbacks.default_workers(log_density, workers))
    draws, filled, n_proposals, index = None, 0, 0, 1
    with Progress("draws", wanted, progress) as bar:
        while draws is None or filled < wanted:
            expected = (wanted - filled) * n_proposals / (filled + 1) / _LARGEST_BATCH
            indices = range(index, index + min(int(expected) + 1, 4 * n_threads))
            # Batches are consumed in order, and those past the last draw are ignored, so that
            # neither draws nor errors depend on the number of threads.
            for outcome in threads.run(try_batch, indices, n_threads):
                if isinstance(outcome, ValueError):
                    raise outcome
                points, places = (values[: wanted - filled] for values in outcome)
                if draws is None:
                    draws = np.empty((wanted, *points.shape[1:]), dtype=points.dtype)
                draws[filled : filled + len(points)] = points
                filled += len(points)
                bar.advance(len(points))
                if filled == wanted:
                    n_proposals += int(places[-1]) + 1 if wanted else 0
                    break
                n_proposals += batch_size(index)
                index += 1
                if n_proposals * _HOPELESS_RATE > filled + 10:
                    raise ValueError(
                        f"only {filled} of {n_proposals} proposals were accepted; lower log_bound "
                        "or choose a proposal closer to the density"
                    )
    rate = wanted / n_proposals if wanted else np.nan
    return AcceptRejectResult(draws.reshape(shape + draws.shape[1:]), rate, n_proposals, bound)


def _violation(point: Any, target: float, proposed: float, log_bound: float) -> ValueError:
    if np.isnan(target):
        return ValueError(
            f"log_density is nan at {point}; return -inf outside the support, or pass support="
        )
    error = EnvelopeError(
        f"the density exceeds the envelope at {point}: log_density - proposal.logpdf is "
        f"{target - proposed:.9g} there, but log_bound is {log_bound:.9g}; raise log_bound or "
        "choose a proposal with heavier tails"
    )
    error.point, error.log_ratio = point, float(target - proposed)
    return error
