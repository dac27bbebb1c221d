"""Metropolis-Hastings sampling."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimand._core import callbacks, checks
from estimand._core.typing import Data, Floats, Seed
from estimand.families.numerical import as_bounds
from estimand.sampling.chains import Chains
from estimand.sampling.leaps import Leaps
from estimand.sampling.proposals import Independence, Proposal, RandomWalk, as_proposal
from estimand.sampling.running import check_resumption, run_chains
from estimand.sampling.space import Space, TargetSpace, make_space, read_starts
from estimand.sampling.target import Target


def metropolis_hastings(
    target: Target | Callable[[Floats], Any] | Any,
    x0: Data = None,
    n_draws: int = 1000,
    *,
    chains: int = 4,
    warmup: int | None = None,
    thin: int | None = None,
    proposal: Proposal | Data = None,
    bounds: Data = None,
    vectorized: bool = False,
    names: Sequence[str] | None = None,
    resume: Chains | None = None,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> Chains:
    """Draw from a density by Markov chains, whose proposal by default tunes itself.

    That is a random walk, which for a built-in target is mixed with independent draws from a t law.

    Parameters
    ----------
    target : callable or Target
        The log density, up to a constant: a function of a vector that returns -inf outside the
        support, a built-in such as `glm_posterior`, or a `scipy.LowLevelCallable` or numba
        ``cfunc`` with the signature ``double (double *x, intptr_t dim, void *user_data)``.
    x0 : array_like, optional
        A point of positive density, around which the chains start; or one start for each chain,
        (chains, dim). A built-in target and an independence proposal have their own.
    n_draws : int
        The number of draws to keep from each chain.
    chains : int
        The number of chains.
    warmup : int, optional
        Steps in which each chain tunes itself, and which are not kept. Before them, about 100 steps
        in each coordinate find the scales of a function. The default grows with the dimension.
    thin : int, optional
        Steps for each kept draw; by default ``2 * dim + 1``, or fewer with independent draws.
    proposal : Proposal, SciPy distribution, float or array_like, optional
        A `RandomWalk`, `Independence` or `CustomProposal` of `es.sampling`. A distribution proposes
        independently. Numbers fix a normal step: its standard deviation, one for each coordinate,
        or its covariance matrix.
    bounds : (low, high) or a sequence of them, optional
        The range of all parameters or of each; None is no bound. The target is never called
        outside. A tuned walk moves on the log or logit scale, and allows for that in the density.
    vectorized : bool
        Whether `target` takes a matrix with a point in each row, and returns a value for each. All
        chains then share one call.
    names : sequence of str, optional
        A label for each parameter.
    resume : Chains, optional
        A finished run, to which `n_draws` more are added with its own tuning and random streams.
        Pass the same target, proposal and bounds again.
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
    built_in = target if isinstance(target, Target) else None
    mover, n_chains = as_proposal(proposal), checks.count("chains", chains)
    is_walk = isinstance(mover, RandomWalk)
    stretched = isinstance(mover, RandomWalk) and mover.step is None
    own_coordinates = built_in is not None and is_walk and bounds is None
    disperse = x0 is None or np.ndim(x0) < 2
    if resume is not None:
        check_resumption(resume, x0, warmup)
        x0, n_chains = resume.draws[:, -1], len(resume.draws)
    elif x0 is None and built_in:
        x0 = built_in.to_parameters(built_in.start)
    elif x0 is None and isinstance(mover, Independence):
        x0 = mover._start(lambda x: make_space(target, vectorized, bounds, len(x)).at(x))
    starts = read_starts(x0, n_chains, len(built_in.names) if built_in else None)

    if bounds is not None:
        mover._require_cover(np.transpose(as_bounds(bounds, starts.shape[1])))

    space: Space
    if built_in and own_coordinates:
        space, mover = TargetSpace(built_in), Leaps() if proposal is None else mover
    else:
        anchor = resume._state.anchor if resume else starts[0] if stretched else None
        space = make_space(target, vectorized or bool(built_in), bounds, starts.shape[1], anchor)
        workers = callbacks.default_workers(target if is_walk else None, workers)
    return run_chains(
        *(space, mover, resume or space.from_parameters(starts), n_draws),
        disperse=disperse,
        warmup=warmup,
        thin=thin,
        names=built_in.names if built_in and names is None else names,
        rng=rng,
        workers=workers,
        progress=progress,
    )
