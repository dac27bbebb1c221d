"""Gibbs sampling, with Metropolis steps for blocks that have no exact draw."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand._core import callbacks, checks
from estimand._core._callback import Flat
from estimand._core.typing import Data, Floats, Indices, Seed
from estimand.families.numerical import as_bounds
from estimand.sampling import adaptation
from estimand.sampling._chain import Chain
from estimand.sampling._transitions import PythonMove, Scan, Transition, Walk
from estimand.sampling.chains import Chains
from estimand.sampling.density import Distribution
from estimand.sampling.driver import Driver
from estimand.sampling.proposals import Independence, Proposal, RandomWalk, Tuned, as_proposal
from estimand.sampling.running import check_resumption, run_chains
from estimand.sampling.space import make_space, read_starts


class _Sweep(Proposal):
    """Its setting has the step factor of each block that walks, and None for the others."""

    def __init__(self, blocks: Any, dim: int, at_random: bool) -> None:
        pairs = list(blocks.items() if isinstance(blocks, Mapping) else blocks)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError("blocks must pair the indices of each block with its update")
        self.dim, self.at_random, self._unit = dim, at_random, len(pairs)
        self.blocks = [_places(indices, dim) for indices, _ in pairs]
        self.updates = [
            update
            if callable(update) and not Distribution.describes(update)
            else as_proposal(update)
            for _, update in pairs
        ]
        if missed := set(range(dim)).difference(*self.blocks):
            raise ValueError(f"no block holds coordinate {min(missed)}, so it would never move")
        uses = np.bincount(np.concatenate(self.blocks))
        for places, update in zip(self.blocks, self.updates, strict=True):
            if isinstance(update, Independence) and uses[places].max() > 1:
                raise ValueError("a block with independent proposals must not overlap another")
        self.tested = [j for j, update in enumerate(self.updates) if isinstance(update, Proposal)]

    def _identity(self) -> Any:
        return self.at_random, [
            (places.tolist(), update._identity() if isinstance(update, Proposal) else None)
            for places, update in zip(self.blocks, self.updates, strict=True)
        ]

    def _require_cover(self, bounds: Floats) -> None:
        for places, update in zip(self.blocks, self.updates, strict=True):
            if isinstance(update, Proposal) and np.isfinite(bounds[:, places]).any():
                update._require_cover(bounds[:, places])

    def _scan(self, setting: Any, chain: Chain, walks: Mapping[int, Walk]) -> Transition:
        rng, moves = chain.generator(), list[Transition]()
        for j, (places, update) in enumerate(zip(self.blocks, self.updates, strict=True)):
            if j in walks:
                moves.append(walks[j])
            elif isinstance(update, Proposal):
                moves.append(update._transition(setting[j], chain, places))
            else:
                moves.append(PythonMove(update, None, rng, self.dim, len(places), True))
        return Scan(self.dim, moves, self.blocks, self.at_random)

    def _transition(self, setting: Any, chain: Chain, places: Indices) -> Transition:
        return self._scan(setting, chain, {})

    def _warm_up(self, driver: Driver, warmup: int | None, disperse: bool) -> Tuned:
        setting: list[Floats | None] = [None] * len(self.blocks)
        tuners, spread = {}, np.zeros(self.dim)
        for j, (places, update) in enumerate(zip(self.blocks, self.updates, strict=True)):
            if isinstance(update, RandomWalk):
                if update.step is None:
                    factor = np.diag(adaptation.find_scales(driver, places))
                    tuners[j] = update._tuner(places, factor, trusted=False)
                else:
                    factor = setting[j] = update._factor(len(places))
                spread[places] = np.linalg.norm(factor, axis=1)
        if disperse and spread.any():
            driver.disperse(np.diag(2 * spread))
        largest = max((len(self.blocks[j]) for j in self.tested), default=0)
        sweeps = adaptation.default_warmup(largest, not tuners) if warmup is None else warmup

        def assemble(chain: int, walks: Sequence[Walk]) -> Transition:
            return self._scan(setting, driver.chains[chain], dict(zip(tuners, walks, strict=True)))

        if tuners:
            adaptation.tune(driver, list(tuners.values()), sweeps, assemble, self._unit)
        else:
            driver.discard(self._transitions(setting, driver), sweeps, self._unit)
        for j, tuner in tuners.items():
            setting[j] = tuner.step
        return Tuned(setting, sweeps, adaptation.default_thin(largest))


def _places(indices: Any, dim: int) -> Indices:
    try:
        places = np.atleast_1d(np.arange(dim)[indices if np.ndim(indices) == 0 else list(indices)])
    except IndexError:
        raise ValueError(f"{indices!r} are not indices of {dim} coordinates") from None
    if not 0 < len(places) == len(np.unique(places)) == places.size:
        raise ValueError(f"a block needs distinct indices, not {indices!r}")
    return np.ascontiguousarray(places, dtype=np.intp)


def gibbs(
    blocks: Mapping[Any, Any] | Sequence[tuple[Any, Any]],
    x0: Data = None,
    n_draws: int = 1000,
    *,
    log_density: Callable[[Floats], Any] | Any = None,
    scan: str = "systematic",
    chains: int = 4,
    warmup: int | None = None,
    thin: int | None = None,
    bounds: Data = None,
    names: Sequence[str] | None = None,
    resume: Chains | None = None,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> Chains:
    """Draw from a density by updating one block of coordinates at a time.

    Parameters
    ----------
    blocks : dict, or list of pairs
        The index, indices or slice of each block, with its update. A function ``f(x, rng)`` draws
        the block from its law given the newest values of the whole vector x. Anything that
        `metropolis_hastings` takes as a `proposal` makes a Metropolis step in the block's own
        coordinates; ``RandomWalk()`` tunes itself.
    x0 : array_like
        The start, or one for each chain. Only the blocks that walk are dispersed, so give
        scattered starts where you can.
    n_draws : int
    log_density : callable, optional
        The joint log density, which Metropolis steps need. It may be compiled.
    scan : {"systematic", "random"}
        Whether a sweep takes the blocks in order, or as many of them at random.
    warmup, thin : int, optional
        In sweeps. Without Metropolis steps the defaults are 500 and 1.
    bounds : (low, high) or a sequence of them, optional
        Metropolis steps that leave these are refused without a call of `log_density`.
    chains, names, resume, rng, workers, progress
        As for `metropolis_hastings`.

    Returns
    -------
    Chains
        Its acceptance rate is that of the Metropolis steps.

    Examples
    --------
    >>> blocks = {
    ...     0: lambda x, rng: rng.normal(0.6 * x[1], 0.8),
    ...     1: lambda x, rng: rng.normal(0.6 * x[0], 0.8),
    ... }
    >>> draws = es.sampling.gibbs(blocks, [0, 0], rng=1).draws.reshape(-1, 2)
    >>> print(np.corrcoef(draws.T)[0, 1].round(1))
    0.6
    """
    at_random = checks.option("scan", scan, ("systematic", "random")) == "random"
    disperse, n_chains = np.ndim(x0) < 2, checks.count("chains", chains)
    if resume is not None:
        check_resumption(resume, x0, warmup)
        x0, n_chains = resume.draws[:, -1], len(resume.draws)
    starts = read_starts(x0, n_chains)
    sweep = _Sweep(blocks, starts.shape[1], at_random)
    if sweep.tested and log_density is None:
        raise TypeError("a block with Metropolis steps needs the joint log_density")
    if bounds is not None:
        sweep._require_cover(np.transpose(as_bounds(bounds, starts.shape[1])))
    target = Flat() if log_density is None else log_density
    space = make_space(target, False, bounds, starts.shape[1])
    all_walk = all(isinstance(update, RandomWalk) for update in sweep.updates)
    return run_chains(
        *(space, sweep, resume or space.from_parameters(starts), n_draws),
        disperse=disperse,
        warmup=warmup,
        thin=thin,
        names=names,
        rng=rng,
        workers=callbacks.default_workers(target if all_walk else None, workers),
        progress=progress,
    )
