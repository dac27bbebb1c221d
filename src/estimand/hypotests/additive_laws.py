"""The law of a sum of independent terms: by convolution, or else by simulation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import streams, threads
from estimand._core.typing import Floats, Key
from estimand.families.laws import Law
from estimand.hypotests.statistic_laws import Atoms

# The most pairs of atoms that one convolution may form, and the most points of a lattice.
_MOST_PAIRS = 4_000_000
_LONGEST_LATTICE = 60_000
_NEGLIGIBLE = 1e-300
_MOST_DRAWS = 2 * 10**9

Draw = Callable[[tuple[int, int], np.random.Generator], Floats]


class TooManyAtoms(ValueError):
    def __init__(self) -> None:
        super().__init__("the statistic has too many values to list; use method='simulation'")


def outcomes(law: Law) -> tuple[Floats, Floats]:
    """The points of a discrete law that have more than a negligible mass, and their masses."""
    points = law.points
    reach = 256
    while points is None:
        low, high = max(law._mode - reach, law.support[0]), min(law._mode + reach, law.support[1])
        ends = np.array([end for end in (low, high) if end not in law.support])
        if (law.log_density(ends) < np.log(_NEGLIGIBLE)).all():
            points = np.arange(low, high + 1)
        elif (reach := 4 * reach) > _MOST_PAIRS:
            raise TooManyAtoms
    masses = np.exp(law.log_density(points))
    return points[masses > _NEGLIGIBLE], masses[masses > _NEGLIGIBLE]


def sampler(law: Any, as_law: Law) -> Draw:
    """Draws by the distribution's own method where it has one."""
    if hasattr(law, "rvs"):
        return lambda size, rng: law.rvs(size=size, random_state=rng)
    if hasattr(law, "sample"):
        return lambda size, rng: law.sample(size, rng=rng)
    return lambda size, rng: as_law.quantile(rng.random(size))


def _lattice_step(a: Atoms, b: Atoms) -> float | None:
    """A step of which the gaps of both are small multiples, if there is one."""
    gaps = np.concatenate([np.diff(a.values), np.diff(b.values)])
    if not len(gaps):
        return None
    widest = max(np.ptp(a.values), np.ptp(b.values))
    if widest > _LONGEST_LATTICE * gaps.min():
        return None
    step = widest / np.round(widest / gaps.min())
    offsets = np.concatenate([a.values - a.values[0], b.values - b.values[0]])
    on_it = np.abs(offsets - step * np.round(offsets / step)) <= a.tolerance + b.tolerance
    return float(step) if on_it.all() else None


def _convolve(a: Atoms, b: Atoms) -> Atoms:
    """For finite values. Direct sums, unlike the FFT, keep the digits of the far tails."""
    tolerance = a.tolerance + b.tolerance
    if (step := _lattice_step(a, b)) is not None:
        dense = [
            np.bincount(np.round((c.values - c.values[0]) / step).astype(np.intp), c.masses)
            for c in (a, b)
        ]
        masses = np.asarray(np.convolve(dense[0], dense[1]), dtype=float)
        total = Atoms(a.values[0] + b.values[0] + step * np.arange(len(masses)), masses, tolerance)
    elif len(a.values) * len(b.values) > _MOST_PAIRS:
        raise TooManyAtoms
    else:
        sums, products = np.add.outer(a.values, b.values), np.outer(a.masses, b.masses)
        total = Atoms.pooled(sums.ravel(), products.ravel(), tolerance)
    kept = total.masses >= min(_NEGLIGIBLE, total.masses.max())
    return Atoms(total.values[kept], total.masses[kept], tolerance)


def convolved(terms: list[tuple[Atoms, int]]) -> Atoms:
    """The sum of so many copies of each term. An infinite term decides the sum, and where both
    infinities occur, which neither of two hypotheses allows, it counts as -inf."""
    total, log_finite, log_not_lowest = Atoms(np.zeros(1), np.ones(1), 0.0), 0.0, 0.0
    formed = 0
    for term, count in terms:
        finite, lowest = np.isfinite(term.values), term.values == -np.inf
        with np.errstate(divide="ignore"):
            log_finite += count * np.log1p(-min(term.masses[~finite].sum(), 1))
            log_not_lowest += count * np.log1p(-min(term.masses[lowest].sum(), 1))
        power = Atoms(term.values[finite], term.masses[finite], term.tolerance)
        if not finite.any():
            power = Atoms(np.zeros(1), np.zeros(1), 0.0)
        doubling = _lattice_step(power, power) is not None
        while count:
            if (
                formed := formed + len(total.values) * len(power.values) * (not doubling)
            ) > 8 * _MOST_PAIRS:
                raise TooManyAtoms
            if count % 2 or not doubling:
                total, count = _convolve(total, power), count - 1
            else:
                power, count = _convolve(power, power), count // 2
    ends = -np.expm1(log_not_lowest), np.exp(log_not_lowest) - np.exp(log_finite)
    values = np.concatenate([[-np.inf], total.values, [np.inf]])
    masses = np.concatenate([ends[:1], total.masses, ends[1:]])
    return Atoms(values[masses > 0], masses[masses > 0], total.tolerance)


def simulated(
    statistic: Callable[[int, np.random.Generator], Floats], n: int, size: int, key: Key
) -> Floats:
    """`size` values of a statistic of n observations, of which it draws so many samples at once."""

    if n * size > _MOST_DRAWS:
        raise ValueError(
            f"{size} samples of {n} are over the limit of {_MOST_DRAWS:.0e} draws; resample less"
        )

    def task(part: slice) -> Floats:
        return statistic(part.stop - part.start, streams.generator(key, part.start))

    return np.concatenate(threads.run(task, threads.split(size, (1 << 18) // n), 1, "simulation"))
