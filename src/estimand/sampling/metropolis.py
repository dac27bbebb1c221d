"""Metropolis-Hastings sampling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, streams, threads
from estimand._core.algebra import gram_root
from estimand._core.errors import warn
from estimand._core.progress import Progress
from estimand._core.typing import Data, Floats, Seed
from estimand.sampling import adaptation
from estimand.sampling.chains import Chains
from estimand.sampling.driver import Driver
from estimand.sampling.target import Target


def metropolis_hastings(
    target: Target | Callable[[Floats], Any] | Any,
    x0: Data = None,
    n_draws: int = 1000,
    *,
    chains: int = 4,
    warmup: int | None = None,
    thin: int | None = None,
    proposal: Data = None,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> Chains:
    """Draw from a density by a proposal that tunes itself during the warm-up.

    It is a random walk, which for a built-in target is mixed with independent draws from a t law.

    Parameters
    ----------
    target : callable or Target
        The log density, up to a constant: a function of a vector that returns -inf outside the
        support, a built-in such as `glm_posterior`, or a `scipy.LowLevelCallable` or numba
        ``cfunc`` with the signature ``double (double *x, intptr_t dim, void *user_data)``.
    x0 : array_like, optional
        A point of positive density, around which the chains start; or one start for each chain,
        (chains, dim). A built-in target has its own.
    n_draws : int
        The number of draws to keep from each chain.
    chains : int
        The number of chains.
    warmup : int, optional
        Steps in which each chain tunes itself, and which are not kept. Before them, about 100 steps
        in each coordinate find the scales of a function. The default grows with the dimension.
    thin : int, optional
        Steps for each kept draw; by default ``2 * dim + 1``, or fewer with independent draws.
    proposal : float or array_like, optional
        A fixed normal step instead of a tuned one: its standard deviation, one for each
        coordinate, or its covariance matrix.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    workers : int, optional
        The number of threads: by default all for a compiled target, and one for a Python function.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    Chains
        If R-hat or the effective sample size says that they have not mixed, it warns.

    Examples
    --------
    >>> run = es.metropolis_hastings(lambda x: -0.5 * (x[0] - 3) ** 2, x0=0.0, rng=1)
    >>> run.draws.shape, round(float(run.draws.mean()))
    ((4, 1000, 1), 3)
    """
    threads.check_workers(workers)
    n_draws, n_chains = checks.count("n_draws", n_draws), checks.count("chains", chains)
    built_in = target if isinstance(target, Target) else None
    callback = built_in.callback() if built_in else callbacks.as_callback("target", target)
    starts = _starts(x0, n_chains, built_in)
    dim = starts.shape[1]
    step = None if proposal is None else _step_factor(proposal, dim, built_in)
    thin = None if thin is None else checks.count("thin", thin)
    warmup = None if warmup is None else checks.count("warmup", warmup, minimum=0)
    workers = workers if built_in else callbacks.default_workers(target, workers)

    with Progress("steps", None, progress) as bar, threads.serial_blas:
        driver = Driver(callback, starts, streams.draw_key(rng), workers, bar)
        tuned = _warm_up(driver, built_in, step, warmup, disperse=x0 is None or np.ndim(x0) < 2)
        warmup, thin = tuned.warmup, thin or tuned.thin
        bar.expect(n_draws * thin)
        draws, _ = driver.run(tuned.transitions, n_draws, thin)

    result = Chains(
        built_in.to_parameters(draws) if built_in else draws,
        sum(chain.accepted for chain in driver.chains) / (n_chains * n_draws * thin),
        list(built_in.names) if built_in else [f"x[{j}]" for j in range(dim)],
        warmup,
        thin,
    )
    if problem := result.problem():
        warn(problem)
    return result


def _warm_up(
    driver: Driver, built_in: Target | None, step: Floats | None, warmup: int | None, disperse: bool
) -> adaptation.Tuned:
    if step is not None:
        factor = step
    elif built_in:
        factor = np.linalg.cholesky(built_in.covariance)
    else:
        factor = np.diag(adaptation.find_scales(driver))
    if disperse:
        driver.disperse(2 * factor)
    if step is None and built_in:
        return adaptation.tune_leaps(driver, built_in.start, factor, warmup)
    thin = adaptation.default_thin(driver.dim)
    warmup = adaptation.default_warmup(driver.dim, step is not None) if warmup is None else warmup
    if step is None:
        step = adaptation.tune(driver, factor, warmup, trusted=False)
    else:
        driver.run(adaptation.walks(driver, step), -(-warmup // thin), thin)
    return adaptation.Tuned(list(adaptation.walks(driver, step)), warmup, thin)


def _starts(x0: Data, n_chains: int, built_in: Target | None) -> Floats:
    if x0 is None:
        if built_in is None:
            raise TypeError("x0 is required: give a point where the target's density is positive")
        return np.tile(built_in.start, (n_chains, 1))
    starts = np.atleast_1d(checks.floats("x0", x0))
    checks.require(np.isfinite(starts), "x0", starts, "a start must be finite")
    dim = len(built_in.names) if built_in else starts.shape[-1]
    if dim == 0 or starts.shape not in ((dim,), (n_chains, dim)):
        raise ValueError(f"x0 must have shape ({dim},) or ({n_chains}, {dim}), not {starts.shape}")
    starts = np.broadcast_to(starts, (n_chains, dim))
    return built_in.from_parameters(starts) if built_in else starts


def _step_factor(proposal: Data, dim: int, built_in: Target | None) -> Floats:
    """The lower Cholesky factor of a given step's covariance, in the sampler's coordinates."""
    step = checks.floats("proposal", proposal)
    checks.require(np.isfinite(step), "proposal", step, "it must be finite")
    if step.shape in ((), (dim,)):
        checks.require(step > 0, "proposal", step, "a standard deviation must be positive")
        factor = np.diag(np.broadcast_to(step, dim))
    elif step.shape != (dim, dim):
        raise ValueError(
            f"proposal must be a number or have shape ({dim},) or ({dim}, {dim}), not {step.shape}"
        )
    else:
        factor = checks.covariance_factor("proposal", step)
    if built_in is not None:
        # Map each step at the start; the small multiple keeps a transformed parameter in range.
        origin = built_in.to_parameters(built_in.start)
        moved = (built_in.from_parameters(origin + 1e-3 * factor.T) - built_in.start) * 1e3
        factor = gram_root(moved).T
    return checks.contiguous(factor)
