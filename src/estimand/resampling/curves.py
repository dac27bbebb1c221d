"""The bootstrap of a whole survival curve."""

from dataclasses import dataclass

import numpy as np

from estimand._core import checks, streams, threads
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Seed
from estimand.empirical import KaplanMeier, LengthBiased, quantile
from estimand.resampling import _resample


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapBand:
    """The result of `bootstrap_band`.

    Attributes
    ----------
    times, estimate, standard_error : ndarray
    confidence_interval : Interval
        Pointwise percentile intervals.
    confidence_band : Interval
        The estimate plus and minus `radius`, within [0, 1]. It holds at all `times` at once.
    radius : float
    bootstrap_distribution : ndarray, shape (times, resamples)

    Examples
    --------
    >>> curve = es.kaplan_meier(np.arange(100), np.arange(100) % 4 > 0)
    >>> print(round(es.resampling.bootstrap_band(curve, [20, 40], rng=1).radius, 1))
    0.1
    """

    times: Floats
    estimate: Floats
    standard_error: Floats
    confidence_interval: Interval
    confidence_band: Interval
    radius: float
    bootstrap_distribution: Floats

    def __repr__(self) -> str:
        return f"BootstrapBand({len(self.times)} times, radius={self.radius:.4g})"


def bootstrap_band(
    curve: KaplanMeier | LengthBiased,
    t: Data = None,
    *,
    n_resamples: int = 1999,
    confidence_level: float = 0.95,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> BootstrapBand:
    """Standard errors, intervals and a simultaneous band for a curve, by resampling its records.

    Parameters
    ----------
    curve : KaplanMeier or LengthBiased
        Turnbull's and Grenander's estimates converge too slowly for this bootstrap.
    t : array_like, optional
        Times within the follow-up. By default the curve's own, or 500 spread evenly among them.
    n_resamples : int
    confidence_level : float
    rng, workers, progress
        As for `bootstrap`.

    Returns
    -------
    BootstrapBand

    Examples
    --------
    >>> curve = es.kaplan_meier(np.arange(100), np.arange(100) % 4 > 0)
    >>> es.resampling.bootstrap_band(curve, [20, 40, 60], rng=1).standard_error.round(2)
    array([0.04, 0.05, 0.05])
    """
    if not isinstance(curve, KaplanMeier | LengthBiased):
        raise TypeError(
            f"curve must come from kaplan_meier or length_biased, not be a {type(curve).__name__}; "
            "for estimates of cube-root rate, use bootstrap with the MOutOfN scheme"
        )
    threads.check_workers(workers)
    n_resamples = checks.count("n_resamples", n_resamples, 2)
    level, size = checks.confidence_level(confidence_level), len(curve.times)
    if not size:
        raise ValueError("the curve has no event, so every resample would give the same")
    if t is None:
        t = curve.times[np.linspace(0, size - 1, min(size, 500)).round().astype(np.intp)]
    times = checks.vector("t", np.atleast_1d(checks.floats("t", t))).copy()
    if not len(times):
        raise ValueError("t holds no time")
    checks.require(times <= curve.follow_up, "t", times, f"follow-up ends at {curve.follow_up}")
    steps = np.searchsorted(curve.times, times, side="right") - 1
    cells, n, key = curve._cells(), curve.n, streams.draw_key(rng)
    filled = np.flatnonzero(cells)
    firsts = (np.cumsum(cells) - cells)[filled].astype(np.intp)
    replicates = np.empty((len(times), n_resamples))
    # Where records are heavily tied it is cheaper to draw the count of each kind.
    by_kind = n > 30 * len(filled)

    def task(rows: slice) -> None:
        count = rows.stop - rows.start
        drawn = np.zeros((count, len(cells)))
        if by_kind:
            drawn[:] = streams.generator(key, rows.start).multinomial(n, cells / n, count)
        else:
            weights = np.empty((count, n))
            bounds, law = np.array([0, n]), _resample.Law.REPLACEMENT
            _resample.drawn_weights(law, 1, bounds, bounds[1:], key, rows.start, weights)
            drawn[:, filled] = np.add.reduceat(weights, firsts, axis=1)
        replicates[:, rows] = np.where(steps < 0, 1, curve._refit(drawn)[:, steps]).T

    per_task = (1 << 16) // (len(cells) if by_kind else n)
    threads.run(
        task, threads.split(n_resamples, per_task), workers, "bootstrap" if progress else None
    )
    estimate = curve(times)
    distances = np.abs(replicates - estimate[:, None]).max(axis=0)
    radius = float(quantile(distances, level, method="inverted_cdf"))
    pointwise = quantile(replicates, [(1 - level) / 2, (1 + level) / 2], axis=1, workers=workers)
    band = Interval(np.maximum(estimate - radius, 0), np.minimum(estimate + radius, 1))
    errors = replicates.std(axis=1, ddof=1)
    return BootstrapBand(times, estimate, errors, Interval(*pointwise), band, radius, replicates)
