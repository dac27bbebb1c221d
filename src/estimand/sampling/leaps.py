"""For a target with a normal approximation: independent t draws, mixed with a random walk.

Where the approximation is good nearly every draw is effective, in any dimension. Where it is not,
the walk is tuned as usual, and the t law is fitted to the chains instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from estimand._core.typing import Floats, Indices
from estimand.sampling import adaptation
from estimand.sampling._chain import Chain
from estimand.sampling._transitions import LeapOrWalk, Transition
from estimand.sampling.driver import Driver
from estimand.sampling.proposals import Proposal, RandomWalk, Tuned

_WALK = RandomWalk()


class _Leap(NamedTuple):
    centre: Floats
    root: Floats
    whitening: Floats
    df: float
    step: Floats

    def transition(self) -> LeapOrWalk:
        walk = _WALK._walk(self.step)
        return LeapOrWalk(self.centre, self.root, self.whitening, self.df, 0.85, walk)


def _trial(
    driver: Driver, steps: int, centre: Floats, root: Floats, step: Floats, df: float
) -> tuple[_Leap, float]:
    """The proposal, and the share of its leaps that are accepted."""
    whitening = solve_triangular(root, np.eye(driver.dim), lower=True)
    leap = _Leap(centre, np.ascontiguousarray(root), np.ascontiguousarray(whitening), df, step)
    moves = [leap.transition() for _ in driver.chains]
    driver.discard(moves, steps)
    return leap, float(np.mean([move.leap_rate for move in moves]))


class Leaps(Proposal):
    def _transition(self, setting: Any, chain: Chain, places: Indices) -> Transition:
        return setting.transition() if isinstance(setting, _Leap) else _WALK._walk(setting)

    def _warm_up(self, driver: Driver, warmup: int | None, disperse: bool) -> Tuned:
        target = driver.space.built_in
        assert target is not None
        dim, mode, factor = driver.dim, target.start, np.linalg.cholesky(target.covariance)
        if disperse:
            driver.disperse(2 * factor)
        total = adaptation.default_warmup(dim, True) if warmup is None else warmup
        pilot = min(400, total // 2)
        step = np.ascontiguousarray(factor * 2.38 / np.sqrt(dim))
        leap, rate = _trial(driver, pilot, mode, factor, step, max(5, 2 * dim))
        if rate > 0.75:
            rest = 0 if warmup is None else total - pilot
            driver.discard(self._transitions(leap, driver), rest)
            return Tuned(leap, pilot + rest, 2)

        tuner = adaptation.Tuner(_WALK._walk, np.arange(dim), factor, trusted=True)
        adaptation.tune(driver, [tuner], max(total - 2 * pilot, 0))
        step, centre = tuner.step, mode
        if pilot > 1:
            draws = driver.run(self._transitions(step, driver), pilot // 2)[0]
            effective = draws[..., 0].size * adaptation.EFFICIENCY / dim
            centre = mode + effective / (effective + dim) * (draws.mean(axis=(0, 1)) - mode)
        root = step * np.sqrt(dim) / 2.38
        refitted, new_rate = _trial(driver, pilot - pilot // 2, centre, root, step, max(4, dim))
        if max(rate, new_rate) < 0.2:
            return Tuned(step, total, adaptation.default_thin(dim))
        # The tails that a poor approximation misses mix more slowly than its acceptance suggests.
        thin = math.ceil(2.5 / max(rate, new_rate) ** 1.5)
        return Tuned(leap if rate > new_rate else refitted, total, thin)
