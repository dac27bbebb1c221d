"""Choice of the smoothing parameter, for any linear smoother and a batch of responses.

All of it works on the logarithm of lam, in the smoother's own units.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimand._core import checks
from estimand._core.progress import Progress
from estimand._core.typing import Flags, Floats, Indices

_BATCH = 16
# Scores below this are rounding error, for responses of size 1.
_FLOOR = 1e-28


class Scores(NamedTuple):
    """For each row and lam: the logarithm of the criterion, edf, and n - edf."""

    value: Floats
    edf: Floats
    residual_df: Floats


class LinearSmoother(Protocol):
    @property
    def order(self) -> int: ...
    @property
    def n(self) -> int: ...
    @property
    def largest_edf(self) -> int: ...
    @property
    def log_range(self) -> tuple[float, float]: ...

    def scores(
        self, criterion: str, rows: Indices, logs: Floats, dispersion: float | None = None
    ) -> Scores:
        """The scores of response ``rows[i]`` along the evenly spaced ``logs[i]``."""


class Request(NamedTuple):
    """How lam is to be found: by the first of these that is given."""

    lam: float | None
    edf: float | None
    criterion: str
    progress: bool


def check_request(lam: Any, edf: Any) -> tuple[float | None, float | None]:
    if lam is not None and edf is not None:
        raise ValueError("give lam or edf, not both; lam=None leaves it to edf")
    if lam is not None and (lam := checks.number("lam", lam)) < 0:
        raise ValueError(f"lam must be at least 0, not {lam}")
    return lam, None if edf is None else checks.number("edf", edf)


def log_scaled(lam: float, log_unit: float) -> float:
    return float(np.log(lam) - log_unit) if lam else -np.inf


def grid_step(order: int) -> float:
    """The edf grows as the (2 order)-th root of 1 / lam, so by a quarter at each step."""
    return 0.45 * max(order, 1)


def gcv(squares: Floats, edf: Floats, residual_df: Floats) -> Floats:
    df = np.where(residual_df > 0, residual_df, np.nan)
    return np.asarray((edf + residual_df) * squares / df / df)


def validation_scores(
    squares: Floats, edf: Floats, residual_df: Floats, held_out: Floats | None = None
) -> Scores:
    """GCV, or leave-one-out if its sum of squares is given."""
    score = gcv(squares, edf, residual_df) if held_out is None else held_out / (edf + residual_df)
    return Scores(np.log(np.maximum(np.fmin(score, 1e300), _FLOOR)), edf, residual_df)


def restricted_value(
    penalised: Floats, logdet: Floats, df: int, dispersion: float | None
) -> Floats:
    """Minus twice the restricted log-likelihood over its degrees of freedom, up to a constant."""
    if dispersion is None:
        return np.asarray(np.log(np.maximum(penalised / df, _FLOOR)) + logdet / df)
    return np.asarray((penalised / dispersion + logdet) / df)


def restricted_scores(
    penalised: Floats, logdet: Floats, logs: Floats, n: int, order: int, dispersion: float | None
) -> Scores:
    """The slope of the log determinant gives the edf, well enough to tell where a scan ends."""
    edf = order - np.gradient(logdet, logs[0, 1] - logs[0, 0], axis=1)
    return Scores(restricted_value(penalised, logdet, n - order, dispersion), edf, n - edf)


def by_criterion(
    smoother: LinearSmoother,
    criterion: str,
    n_rows: int,
    progress: bool,
    dispersion: float | None = None,
    refine: bool = True,
) -> Floats:
    """Scan from the polynomial towards interpolation, then refine each row's best minima."""
    (bottom, top), step = smoother.log_range, grid_step(smoother.order)
    chosen, least = np.full(n_rows, top), np.full(n_rows, np.inf)
    if smoother.largest_edf <= smoother.order:
        return chosen
    rows, logs, scores = np.arange(n_rows), np.empty(0), Scores(*np.empty((3, n_rows, 0)))
    with Progress(criterion.upper(), None, progress) as bar:
        while len(rows):
            more = top - step * np.arange(len(logs), len(logs) + _BATCH)
            logs = np.append(logs, more)
            found = smoother.scores(criterion, rows, np.tile(more, (len(rows), 1)), dispersion)
            scores = Scores(*np.concatenate([scores, found], axis=2))
            bar.advance(_BATCH)
            unfitted = smoother.largest_edf - scores.edf[0, -1]
            complete = unfitted < 1e-4 or not logs[-1] >= bottom
            rough = unfitted < smoother.largest_edf / 4 and scores.edf[0, -1] > smoother.n / 2
            if not (complete or rough):
                continue
            minima = _eligible_minima(scores, criterion, smoother.n, complete)
            values = np.where(minima, scores.value, np.inf)
            close = minima & (values <= values.min(axis=1, keepdims=True) + 0.02 * refine)
            which, index = np.nonzero(close & (np.argsort(np.argsort(values, kind="stable")) < 3))
            centres, value = logs[index], values[which, index]
            if (inner := (index > 0) & (index < len(logs) - 1)).any():
                around = scores.value[which[inner, None], index[inner, None] + 1 - np.arange(3)]
                centres[inner], value[inner] = _refine(
                    partial(smoother.scores, criterion, rows[which[inner]], dispersion=dispersion),
                    *(centres[inner], around, step, 2 * refine),
                )
            np.minimum.at(least, rows[which], value)
            wins = value == least[rows[which]]
            chosen[rows[which[wins]]] = centres[wins]
            pending = ~minima.any(axis=1) & ~np.bool_(complete)
            rows, scores = rows[pending], Scores(*(part[pending] for part in scores))
    return chosen


def _refine(
    score: Callable[[Floats], Scores], centres: Floats, around: Floats, step: float, rounds: int
) -> tuple[Floats, Floats]:
    """The place and value of minima, from the values a step to either side: finer grids, which
    fill the vector lanes, and then a parabola."""
    each = np.arange(len(centres))
    for _ in range(rounds):
        step *= 2 / 9
        grid = centres[:, None] + step * np.arange(-3.5, 4)
        finer = np.column_stack([around[:, 0], score(grid).value, around[:, 2]])
        low = np.argmin(finer[:, 1:-1], axis=1)
        centres, around = grid[each, low], finer[each[:, None], low[:, None] + np.arange(3)]
    return centres + step * vertex(*around.T), around[:, 1]


def vertex(left: Any, middle: Any, right: Any) -> Any:
    """Where between -1 and 1 the parabola through values at -1, 0 and 1 is least."""
    bend = left - 2 * middle + right
    return np.clip((left - right) / np.where(bend > 0, 2 * bend, np.inf), -1, 1)


def _eligible_minima(scores: Scores, criterion: str, n: int, complete: bool) -> Flags:
    """The grid points near which a row's choice may lie; none if its scan must go on.

    Cross-validation takes a local minimum with edf <= n/2 where it can, since the global one nearly
    interpolates in about a tenth of small noisy samples. That is overruled by a gain far beyond
    what noise could give, as for a wiggly noise-free curve.
    """
    value = scores.value
    # The margin sends a flat stretch, where rounding decides, to its smoothest end.
    falls = np.ones((len(value), value.shape[1] + 1), dtype=bool)
    falls[:, 1:-1], falls[:, -1] = value[:, 1:] < value[:, :-1] - 1e-10, not complete
    minima = falls[:, :-1] & ~falls[:, 1:]
    preferred = minima if criterion == "reml" else minima & (scores.edf <= n / 2)
    gain = np.minimum(value - np.where(preferred, value, np.inf).min(axis=1, keepdims=True), 0)
    if criterion == "reml":
        overruled = gain[:, -1] < 0
    else:
        # A tenth of the variance or less, on enough degrees of freedom that Chernoff's bound for a
        # chi-square puts the chance of this below 1e-4.
        log_chance = scores.residual_df / 2 * (np.maximum(gain, -700) + 1 - np.exp(gain))
        overruled = ((gain < np.log(0.1)) & (log_chance < np.log(1e-4))).any(axis=1)
    settled = preferred.any(axis=1) & ~overruled
    return np.asarray(np.where(settled[:, None], preferred, minima & complete))


def by_edf(smoother: LinearSmoother, edf_at: Callable[[float], float], target: float) -> float:
    """The log lam at which the edf is `target`."""
    from scipy.optimize import brentq

    order, largest, (bottom, top) = smoother.order, smoother.largest_edf, smoother.log_range
    if not order <= target <= largest:
        raise ValueError(f"edf must lie between {order} and {largest} for these data, not {target}")
    if target in (order, largest):
        return np.inf if target == order else -np.inf
    high = top + 40
    # Evenly spread x would reach the target well below the first point tried.
    low = max(top - 7 - 2 * order * np.log(np.pi * target), bottom)
    while edf_at(low) < target:
        if low < bottom:
            raise ValueError(f"no lam gives these data an edf as large as {target}")
        low, high = low - 4 * grid_step(order), low
    if edf_at(high) >= target:
        return high
    return float(brentq(lambda log: edf_at(log) - target, low, high, xtol=1e-10))
