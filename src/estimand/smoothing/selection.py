"""Choice of the smoothing parameter by generalized cross-validation."""

import numpy as np

from estimand._core.progress import Progress
from estimand._core.typing import Floats
from estimand.smoothing.smoother import SMALLEST_LAM, Scores, Smoother

# Of log lam. The edf grows as the fourth root of 1 / lam, so by a quarter at each step.
_STEP = 0.9
_BATCH = 16


def by_gcv(smoother: Smoother, progress: bool) -> float:
    """GCV's best local minimum with edf <= n/2 if there is one, else its global minimum.

    The global minimum nearly interpolates in about a tenth of small noisy samples. It is still
    taken where its gain is far beyond what noise could give, as for a wiggly noise-free curve.
    """
    x = smoother.weighted_x
    n_distinct = 1 + np.count_nonzero(x[1:] != x[:-1])
    top = np.log(1e3 * smoother.n)
    if n_distinct == 2:
        return float(np.exp(top))
    logs, scores = np.empty(0), Scores(*np.empty((3, 0)))
    with Progress("GCV", None, progress) as bar:
        while True:
            more = top - _STEP * np.arange(len(logs), len(logs) + _BATCH)
            logs = np.append(logs, more)
            scores = Scores(*np.hstack([scores, smoother.scores(np.exp(more))]))
            bar.advance(_BATCH)
            if scores.squares[0] < 1e-28 * smoother.n:
                return float(np.exp(top))  # the data lie on a line
            unfitted = n_distinct - scores.edf[-1]
            complete = unfitted < 1e-4 or logs[-1] < np.log(SMALLEST_LAM)
            if complete or (unfitted < n_distinct / 4 and scores.edf[-1] > smoother.n / 2):
                candidates = _candidates(scores, smoother.n, complete)
                if len(candidates):
                    break
        refined = [_refine(smoother, logs, scores.gcv, index) for index in candidates]
    return float(np.exp(min(refined)[1]))


def _candidates(scores: Scores, n: int, complete: bool) -> list[int]:
    """Grid points near which the chosen minimum may lie; none if the scan must go on."""
    gcv = scores.gcv
    # The margin sends a flat stretch, where rounding decides, to its smoothest end.
    falls = np.diff(gcv, prepend=np.inf, append=np.inf if complete else 0) < -1e-10 * np.append(
        gcv, 0
    )
    minima = np.flatnonzero(falls[:-1] & ~falls[1:])
    smooth = minima[scores.edf[minima] <= n / 2]
    if len(smooth) and not _is_decisive(gcv / gcv[smooth].min(), scores.residual_df):
        minima = smooth
    elif not complete:
        return []
    best = minima[np.argsort(gcv[minima])[:3]]
    return [int(index) for index in best if gcv[index] <= 1.02 * gcv[best[0]]]


def _is_decisive(ratios: Floats, df: Floats) -> bool:
    """Whether some fit has a tenth of the variance or less, on enough degrees of freedom that
    Chernoff's bound for a chi-square puts the chance of this below 1e-4."""
    with np.errstate(divide="ignore"):
        log_chance = df / 2 * (np.log(ratios) + 1 - ratios)
    return bool(((ratios < 0.1) & (log_chance < np.log(1e-4))).any())


def _refine(smoother: Smoother, logs: Floats, gcv: Floats, index: int) -> tuple[float, float]:
    """The least GCV near a grid point and its log lam: two finer grids, then a parabola."""
    centre, step = logs[index], _STEP
    if index in (0, len(logs) - 1):
        return gcv[index], centre
    values = gcv[[index + 1, index, index - 1]]
    for _ in range(2):
        step *= 2 / 9
        grid = centre + step * np.arange(-4.5, 5)
        finer = np.r_[values[0], smoother.scores(np.exp(grid[1:-1])).gcv, values[2]]
        best = 1 + int(np.argmin(finer[1:-1]))
        centre, values = grid[best], finer[best - 1 : best + 2]
    bend = values[0] - 2 * values[1] + values[2]
    shift = np.clip((values[0] - values[2]) / (2 * bend), -1, 1) if bend > 0 else 0
    return values[1], centre + step * shift
