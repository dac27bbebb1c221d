"""Tuning of proposals during the warm-up.

A random walk aims at the step of Gelman, Roberts and Gilks (1996):
the target's covariance times 2.38^2 / dim.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from estimand._core.algebra import gram_root
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats
from estimand.sampling._chain import CoordinateWalk, LeapOrWalk, RandomWalk, Transition
from estimand.sampling.driver import Driver

# Effective draws per step of a tuned walk, times the dimension.
_EFFICIENCY = 0.3


class Tuned(NamedTuple):
    transitions: list[Transition]
    warmup: int
    thin: int


def default_thin(dim: int) -> int:
    """Enough that about half of the draws are effective."""
    return 2 * dim + 1


def default_warmup(dim: int, has_covariance: bool) -> int:
    """A covariance takes of the order of dim effective draws, and each of those dim steps."""
    return 500 + 200 * dim + (0 if has_covariance else 500 + 30 * dim**2)


def find_scales(driver: Driver) -> Floats:
    """The target's conditional standard deviations, roughly, from anywhere within 1e20 of 1."""
    start = np.abs(driver.chains[0].position)
    log_scales = np.tile(np.log(np.where(start > 0, start / 10, 1)), (len(driver.chains), 1))
    for gain, sweeps in ((2.0, 80), (0.4, 25)):
        driver.run([CoordinateWalk(row, gain, 0.3) for row in log_scales], sweeps * driver.dim)
    # A normal step of 3.9 standard deviations is accepted 30% of the time.
    return np.asarray(np.exp(log_scales.mean(axis=0)) / 3.9)


def tune(driver: Driver, factor: Floats, steps: int, trusted: bool) -> Floats:
    """Run the warm-up from a Cholesky factor of the target's covariance; return the step's.

    Windows grow, and each ends with the covariance within chains over the later part of the
    warm-up so far, shrunk towards the previous estimate, or the first if that is `trusted`.
    """
    dim, n_chains = driver.dim, len(driver.chains)
    aim, log_scale = 0.234 + 0.21 / dim, np.log(2.38 / np.sqrt(dim))
    anchor, anchor_weight = factor, (30 if trusted else 1) * dim
    thin = 1 + dim // 3
    history: list[Floats] = []
    windows = _windows(steps, 20 + 10 * dim)
    for number, length in enumerate(windows, 1):
        gain = min(0.5, 15 / length)
        moves = [RandomWalk(factor, log_scale, gain, aim) for _ in range(n_chains)]
        history.append(driver.run(moves, -(-length // thin), thin)[0])
        log_scale = np.mean([walk.log_scale for walk in moves])
        if number == len(windows):
            break
        history = history[-min(3, (number + 1) // 2) :]
        recent = np.concatenate(history, axis=1)
        centred = (recent - recent.mean(axis=1, keepdims=True)).reshape(-1, dim)
        if not np.abs(centred).max() < 1e150:
            raise ConvergenceError("the chains ran off to infinity; is the density integrable?")
        effective = len(centred) * thin * _EFFICIENCY / dim
        share = effective / (effective + anchor_weight)
        # Factoring the draws themselves keeps correlations that a covariance matrix rounds to 1.
        stacked = [centred * np.sqrt(share / len(centred)), anchor.T * np.sqrt(1 - share)]
        factor = np.ascontiguousarray(gram_root(np.vstack(stacked)).T)
        if not trusted:
            anchor = factor
    return np.asarray(factor * np.exp(log_scale))


def walks(driver: Driver, step: Floats) -> list[RandomWalk]:
    return [RandomWalk(step, 0, 0, 0) for _ in driver.chains]


def tune_leaps(driver: Driver, mode: Floats, factor: Floats, warmup: int | None) -> Tuned:
    """For a target with a normal approximation: independent t draws, mixed with a random walk.

    Where the approximation is good nearly every draw is effective, in any dimension. Where it is
    not, the walk is tuned as usual, and the t law is fitted to the chains instead.
    """
    dim = driver.dim
    total = default_warmup(dim, True) if warmup is None else warmup
    pilot = min(400, total // 2)

    def trial(
        centre: Floats, root: Floats, step: Floats, df: float
    ) -> tuple[list[LeapOrWalk], float]:
        root = np.ascontiguousarray(root)
        whitening = np.ascontiguousarray(solve_triangular(root, np.eye(dim), lower=True))
        moves = [
            LeapOrWalk(centre, root, whitening, df, 0.85, walk) for walk in walks(driver, step)
        ]
        driver.run(moves, pilot)
        return moves, float(np.mean([move.leap_rate for move in moves]))

    step = np.ascontiguousarray(factor * 2.38 / np.sqrt(dim))
    moves, rate = trial(mode, factor, step, max(5, 2 * dim))
    if rate > 0.75:
        rest = 0 if warmup is None else total - pilot
        driver.run(moves, rest)
        return Tuned(list(moves), pilot + rest, 2)

    step = tune(driver, factor, max(total - 2 * pilot, 0), trusted=True)
    root = step * np.sqrt(dim) / 2.38
    centre = mode
    if pilot:
        draws = driver.run(walks(driver, step), pilot // 2)[0]
        effective = draws[..., 0].size * _EFFICIENCY / dim
        centre = mode + effective / (effective + dim) * (draws.mean(axis=(0, 1)) - mode)
    pilot -= pilot // 2
    refitted, new_rate = trial(centre, root, step, max(4, dim))
    if max(rate, new_rate) < 0.2:
        return Tuned(list(walks(driver, step)), total, default_thin(dim))
    # The tails that a poor approximation misses mix more slowly than its acceptance rate suggests.
    thin = math.ceil(2.5 / max(rate, new_rate) ** 1.5)
    return Tuned(list(moves if rate > new_rate else refitted), total, thin)


def _windows(steps: int, length: float) -> list[int]:
    """Lengths that grow by a quarter each, then a tenth of the steps for the scale alone."""
    lengths, left = [], steps - steps // 10
    while left > 0:
        lengths.append(left if left < 2 * length else int(length))
        left, length = left - lengths[-1], length * 1.25
    return lengths + [steps // 10] * (steps >= 10)
