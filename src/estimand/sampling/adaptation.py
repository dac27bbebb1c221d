"""Tuning of random walks during the warm-up.

A walk aims at the step of Gelman, Roberts and Gilks (1996): the target's covariance times
2.38^2 / dim.
"""

from collections.abc import Callable, Sequence

import numpy as np

from estimand._core.algebra import gram_root
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats, Indices
from estimand.sampling._transitions import CoordinateWalk, Transition, Walk
from estimand.sampling.driver import Driver

# Effective draws per step of a tuned walk, times the dimension.
EFFICIENCY = 0.3

# From a factor, a log scale, a gain and the acceptance rate to aim at.
MakeWalk = Callable[[Floats, float, float, float], Walk]


def default_thin(dim: int) -> int:
    """Enough that about half of the draws are effective."""
    return 2 * dim + 1


def default_warmup(dim: int, has_covariance: bool) -> int:
    """A covariance takes of the order of dim effective draws, and each of those dim steps."""
    return 500 + 200 * dim + (0 if has_covariance else 500 + 30 * dim**2)


def find_scales(driver: Driver, places: Indices) -> Floats:
    """Conditional standard deviations of some coordinates, roughly, from within 1e20 of a guess."""
    start = np.abs(driver.chains[0].position[places])
    log_scales = np.tile(np.log(np.where(start > 0, start / 10, 1)), (len(driver.chains), 1))
    for gain, sweeps in ((2.0, 80), (0.4, 25)):
        moves = [CoordinateWalk(driver.dim, places, row, np.inf, gain, 0.3) for row in log_scales]
        driver.discard(moves, sweeps * len(places))
    # A normal step of 3.9 standard deviations is accepted 30% of the time.
    return np.asarray(np.exp(log_scales.mean(axis=0)) / 3.9)


class Tuner:
    """Learns the step of some coordinates, from a Cholesky factor of their covariance.

    Each window ends with the covariance within chains over the later part of the warm-up so far,
    shrunk towards the previous estimate, or the first if that is `trusted`.
    """

    def __init__(
        self, make: MakeWalk, places: Indices, factor: Floats, trusted: bool, ease: float = 1
    ) -> None:
        dim = len(places)
        self.make, self.places, self.factor, self.trusted = make, places, factor, trusted
        self.aim, self.log_scale = ease * (0.234 + 0.21 / dim), np.log(2.38 / np.sqrt(dim))
        self.anchor, self.anchor_weight = factor, (30 if trusted else 1) * dim
        self.history: list[Floats] = []

    @property
    def step(self) -> Floats:
        return np.asarray(self.factor * np.exp(self.log_scale))

    def absorb(self, draws: Floats, thin: int, window: int) -> None:
        dim = len(self.places)
        self.history = [*self.history, draws[..., self.places]][-min(3, (window + 1) // 2) :]
        recent = np.concatenate(self.history, axis=1)
        centred = (recent - recent.mean(axis=1, keepdims=True)).reshape(-1, dim)
        if not np.abs(centred).max() < 1e150:
            raise ConvergenceError("the chains ran off to infinity; is the density integrable?")
        effective = len(centred) * thin * EFFICIENCY / dim
        share = effective / (effective + self.anchor_weight)
        # Factoring the draws themselves keeps correlations that a covariance matrix rounds to 1.
        stacked = [centred * np.sqrt(share / len(centred)), self.anchor.T * np.sqrt(1 - share)]
        self.factor = np.ascontiguousarray(gram_root(np.vstack(stacked)).T)
        if not self.trusted:
            self.anchor = self.factor


def tune(
    driver: Driver,
    tuners: Sequence[Tuner],
    steps: int,
    assemble: Callable[[int, Sequence[Walk]], Transition] = lambda chain, walks: walks[0],
    unit: int = 1,
) -> None:
    """Run the warm-up in growing windows. `assemble` makes a chain's transition from a walk for
    each tuner, and that takes `unit` steps to use each of them once."""
    dim = max(len(tuner.places) for tuner in tuners)
    thin, windows = 1 + dim // 3, _windows(steps, 20 + 10 * dim)
    for number, length in enumerate(windows, 1):
        gain = min(0.5, 15 / length)
        walks = [
            [tuner.make(tuner.factor, tuner.log_scale, gain, tuner.aim) for tuner in tuners]
            for _ in driver.chains
        ]
        moves = [assemble(chain, own) for chain, own in enumerate(walks)]
        draws = driver.run(moves, -(-length // thin), thin * unit)[0]
        for j, tuner in enumerate(tuners):
            tuner.log_scale = np.mean([own[j].log_scale for own in walks])
            if number < len(windows):
                tuner.absorb(draws, thin, number)


def _windows(steps: int, length: float) -> list[int]:
    """Lengths that grow by a quarter each, then a tenth of the steps for the scale alone."""
    lengths, left = [], steps - steps // 10
    while left > 0:
        lengths.append(left if left < 2 * length else int(length))
        left, length = left - lengths[-1], length * 1.25
    return lengths + [steps // 10] * (steps >= 10)
