"""The course of a run: warm-up or resumption, draws, and the verdict on them."""

from collections.abc import Sequence

import numpy as np

from estimand._core import checks, streams, threads
from estimand._core.errors import warn
from estimand._core.progress import Progress
from estimand._core.typing import Floats, Seed
from estimand.sampling.chains import Chains, State
from estimand.sampling.driver import Driver
from estimand.sampling.proposals import Proposal, Tuned
from estimand.sampling.space import Space


def run_chains(
    space: Space,
    proposal: Proposal,
    origin: Floats | Chains,
    n_draws: int,
    *,
    disperse: bool,
    warmup: int | None,
    thin: int | None,
    names: Sequence[str] | None,
    rng: Seed,
    workers: int | None,
    progress: bool,
) -> Chains:
    """`origin` is a start for each chain in working coordinates, or a run to continue."""
    threads.check_workers(workers)
    n_draws = checks.count("n_draws", n_draws)
    thin = None if thin is None else checks.count("thin", thin)
    warmup = None if warmup is None else checks.count("warmup", warmup, minimum=0)
    earlier = origin if isinstance(origin, Chains) else None
    starts = origin._state.positions if isinstance(origin, Chains) else origin
    if earlier and proposal._identity() != earlier._state.proposal:
        raise ValueError("to resume a run, pass the proposal or the blocks that it had")
    if earlier and not np.allclose(space.to_parameters(starts), earlier.draws[:, -1], 1e-9, 0):
        raise ValueError("to resume a run, pass the target and the bounds that it had")
    names = _names(earlier.names if earlier and names is None else names, starts.shape[1])

    with Progress("steps", None, progress) as bar, threads.serial_blas:
        driver = Driver(space, starts, streams.draw_key(0 if earlier else rng), workers, bar)
        if earlier:
            tuned = _resume(driver, earlier, thin)
        else:
            tuned = proposal._warm_up(driver, warmup, disperse)
        thin = thin or tuned.thin
        bar.expect(n_draws * thin * proposal._unit)
        moves = proposal._transitions(tuned.setting, driver)
        points, densities = driver.run(moves, n_draws, thin * proposal._unit)

    draws, densities = space.to_parameters(points), densities - space.log_jacobian(points)
    counts = np.sum([(chain.accepted, chain.tested) for chain in driver.chains], axis=0)
    if earlier:
        draws = np.concatenate([earlier.draws, draws], axis=1)
        densities = np.concatenate([earlier.log_density, densities], axis=1)
        counts += earlier._state.counts
    state = State(
        proposal._identity(),
        tuned.setting,
        space.anchor,
        points[:, -1].copy(),
        np.array([chain.log_density for chain in driver.chains]),
        [chain.words for chain in driver.chains],
        counts,
    )
    rate = float(counts[0] / counts[1]) if counts[1] else 1.0
    result = Chains(draws, densities, rate, names, tuned.warmup, thin, state)
    if problem := result.problem():
        warn(problem)
    return result


def _names(names: Sequence[str] | None, dim: int) -> list[str]:
    if names is None:
        return [f"x[{j}]" for j in range(dim)]
    labels = [names] if isinstance(names, str) else [str(name) for name in names]
    if not len(labels) == len(set(labels)) == dim:
        raise ValueError(f"names must be {dim} different labels, not {labels}")
    return labels


def _resume(driver: Driver, run: Chains, thin: int | None) -> Tuned:
    saved = run._state
    if thin not in (None, run.thin):
        raise ValueError(f"thin is {thin}, but the run to resume has {run.thin}")
    now = np.array([chain.log_density for chain in driver.chains])
    # A density that exact draws left unknown is NaN, and compares as unchanged.
    changed = np.abs(now - saved.densities) > 1e-9 * (1 + np.abs(now))
    if changed.any():
        raise ValueError("to resume a run, pass the target that it had")
    for chain, words in zip(driver.chains, saved.words, strict=True):
        chain.words = words
    return Tuned(saved.setting, run.warmup, run.thin)


def check_resumption(resume: Chains, x0: object, warmup: object) -> None:
    if not isinstance(resume, Chains):
        raise TypeError(f"resume must be the result of an earlier run, not {type(resume).__name__}")
    if x0 is not None or warmup is not None:
        raise ValueError("a resumed run goes on from where it stopped; drop x0 and warmup")
