"""Simulated annealing, for objectives with several peaks."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, streams
from estimand._core.errors import ConvergenceError
from estimand._core.progress import Progress
from estimand._core.typing import Data, Floats, Seed
from estimand.estimation.newton import Objective, maximise
from estimand.families.numerical import as_bounds
from estimand.families.samples import positive
from estimand.sampling._transitions import CoordinateWalk
from estimand.sampling.driver import Driver
from estimand.sampling.space import make_space, read_starts


@dataclass(frozen=True, repr=False, eq=False)
class AnnealingResult:
    """The best point that `anneal` found.

    Attributes
    ----------
    x : ndarray
    value : float
        The objective there.
    temperatures, trace : ndarray
        The schedule, and the best value seen by the end of each of its stages.

    Examples
    --------
    >>> es.estimation.anneal(lambda x: -((x[0] - 2) ** 2), 0, rng=1).x.round(6)
    array([2.])
    """

    x: Floats
    value: float
    temperatures: Floats
    trace: Floats

    def __repr__(self) -> str:
        return f"AnnealingResult(x={self.x}, value={self.value:.8g})"


def anneal(
    objective: Callable[[Floats], Any] | Any,
    x0: Data,
    *,
    bounds: Data = None,
    temperatures: Data = None,
    sweeps: int = 12,
    chains: int = 4,
    df: float = 2,
    polish: bool = True,
    vectorized: bool = False,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> AnnealingResult:
    """Maximise by Metropolis steps on ``exp(objective / T)``, as the temperature T falls.

    No run of finite length is sure to find the highest peak.

    Parameters
    ----------
    objective : callable
        Of a vector, and -inf where it is not defined. It may be compiled or `vectorized`.
    x0, bounds, chains, vectorized, rng, workers, progress
        As for `metropolis_hastings`.
    temperatures : array_like, optional
        The schedule. By default it has 80 stages that fall a millionfold from the spread of the
        objective within the bounds, or around x0.
    sweeps : int
        How often each chain moves each coordinate at each temperature. Step sizes adapt throughout.
    df : float
        The degrees of freedom of the steps, whose heavy tails let a chain jump between peaks.
    polish : bool
        Whether Newton's method finishes from the best point seen.

    Returns
    -------
    AnnealingResult

    Examples
    --------
    >>> x = np.array([1, 2, 4, 7, 11])
    >>> es.estimation.anneal(lambda t: -np.log1p((x - t) ** 2).sum(), 3.4, rng=1).x.round(5)
    array([2.29103])
    """
    starts, sweeps = read_starts(x0, checks.count("chains", chains)), checks.count("sweeps", sweeps)
    dim, df = starts.shape[1], float(positive("df", checks.number("df", df)))
    limits, space = as_bounds(bounds, dim), make_space(objective, vectorized, bounds, dim)
    widths = np.diff(limits)[:, 0]
    scales = np.where(widths < np.inf, widths / 2, np.where(starts[0], np.abs(starts[0]), 1))
    workers = callbacks.default_workers(objective, workers)
    with Progress("steps", None, progress) as bar:
        driver = Driver(space, space.from_parameters(starts), streams.draw_key(rng), workers, bar)
        if temperatures is None:
            schedule = _spread(driver, scales, limits) * np.geomspace(1, 1e-6, 80)
        else:
            schedule = checks.vector("temperatures", positive("temperatures", temperatures))
        bar.expect(len(schedule) * sweeps * dim)
        moves = [
            CoordinateWalk(dim, np.arange(dim), np.log(scales), df, 0.5, 0.25)
            for _ in driver.chains
        ]
        leader = max(driver.chains, key=lambda chain: chain.log_density)
        best, value, trace = leader.position.copy(), leader.log_density, []
        for temperature in schedule:
            for chain in driver.chains:
                chain.coldness = 1 / temperature
            points, values = driver.run(moves, sweeps, dim)
            if values.max() > value:
                best, value = points.reshape(-1, dim)[values.argmax()], float(values.max())
            trace.append(value)
    if np.abs(best).max() > 1e30 * scales.max():
        raise ConvergenceError(f"the objective was still rising at {best}; it may be unbounded")
    if polish:
        # Newton's method takes its steps from a log-likelihood's scale, which this imitates.
        unit = float(schedule.max(initial=0)) / 100 or 1.0
        # On a plateau or a ridge there is no single peak to polish.
        with contextlib.suppress(ConvergenceError):
            found = maximise(Objective(lambda x: space.at(x) / unit, limits), best).point
            if (polished := space.at(found)) >= value:
                best, value = found, polished
    return AnnealingResult(best, value, schedule, np.array(trace))


def _spread(driver: Driver, scales: Floats, limits: list[tuple[float, float]]) -> float:
    steps = scales * driver.rng.normal(size=(32, driver.dim))
    probes = np.clip(driver.chains[0].position + steps, *np.transpose(limits))
    values = np.array([driver.chains[0].log_density, *map(driver.evaluate, probes)])
    values = values[values > -np.inf]
    return float(values.max() - np.median(values) or np.ptp(values) or 1)
