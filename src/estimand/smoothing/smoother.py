"""The smoother of one data set, in units where x spans 1 and y and the weights are about 1."""

from typing import NamedTuple

import numpy as np

from estimand._core import sorting, threads
from estimand._core.typing import Floats, Indices
from estimand.smoothing import _state_space
from estimand.smoothing._state_space import LANES

# In these units a smaller lam interpolates to the last digit, and its square does not underflow.
SMALLEST_LAM = 1e-100
_THREADED_KNOTS = 20_000


class Scores(NamedTuple):
    """For each lam: the residual sum of squares, edf, and n - edf without cancellation."""

    squares: Floats
    edf: Floats
    residual_df: Floats

    @property
    def gcv(self) -> Floats:
        n = self.edf + self.residual_df
        df = np.where(self.residual_df > 0, self.residual_df, np.nan)
        return np.asarray(n * self.squares / df**2)


class Smoother:
    def __init__(self, x: Floats, y: Floats, weights: Floats | None, workers: int | None) -> None:
        self.workers = workers
        self.order: Indices | None = None
        if (x[1:16] >= x[:-1][:15]).all() and (x[1:] >= x[:-1]).all():
            self.x = x.copy()
        else:
            self.x, self.order = sorting.sort_with_order(x, workers)
            y, weights = self._in_order(y), None if weights is None else self._in_order(weights)

        self.weighted_x, self.weight_unit = self.x, 1.0
        if weights is not None and weights.any():
            y = np.where(weights > 0, y, y[np.argmax(weights)])
            self.weighted_x, largest = self.x[weights > 0], weights.max()
            self.weight_unit = float(largest * ((weights / largest).sum() / len(self.weighted_x)))
            weights = weights / self.weight_unit
        elif weights is not None:
            self.weighted_x = self.x[:0]
        self.n = len(self.weighted_x)
        if self.n == 0 or self.weighted_x[0] == self.weighted_x[-1]:
            raise ValueError(
                "a cubic smoothing spline needs at least 2 distinct x with positive weight, "
                f"but there {'is 1' if self.n else 'are none'}"
            )
        self.x_unit = float(self.weighted_x[-1] - self.weighted_x[0])
        self.y_centre = float(sorting.sorted_subsample(y, 9)[4])
        self.y_unit = float(max(y.max() - self.y_centre, self.y_centre - y.min())) or 1.0
        self._series = _state_space.Series(
            self.x, y, weights, 1 / self.x_unit, self.y_centre, 1 / self.y_unit
        )

    def _in_order(self, values: Floats) -> Floats:
        out, order = np.empty(len(values)), np.asarray(self.order)
        threads.run(
            lambda chunk: values.take(order[chunk], out=out[chunk], mode="clip"),
            sorting.chunks_of(len(values)),
            self.workers,
        )
        return out

    def to_scaled(self, lam: float) -> float:
        return lam / self.x_unit / self.weight_unit / self.x_unit / self.x_unit

    def from_scaled(self, lam: float) -> float:
        return lam * self.x_unit * self.weight_unit * self.x_unit * self.x_unit

    def _sweep(self, lams: Floats, knots: Floats | None, fitted: Floats | None) -> Floats:
        """Up to LANES values of lam. Each half of the knots is a task."""
        n = len(self.x)
        noise = 1 / np.maximum(np.resize(lams, LANES), SMALLEST_LAM)
        halves = [(1, n // 2), (-1, n - n // 2)]
        n_states = n // 2 // _state_space.KNOTS_PER_STATE + 2
        states, totals = np.empty((2, n_states, _state_space.STATE_SIZE)), np.empty((2, 3, LANES))
        order = None if knots is None else self.order

        def filter_half(i: int) -> None:
            self._series.filter(noise, *halves[i], states[i])

        def smooth_half(i: int) -> None:
            self._series.smooth(
                noise, *halves[i], states[i], states[1 - i, -1], totals[i], knots, order, fitted
            )

        for phase in (filter_half, smooth_half):
            if n < _THREADED_KNOTS:
                phase(0)
                phase(1)
            else:
                threads.run(phase, range(2), self.workers)
        return np.asarray(totals[0] + totals[1])[:, : len(lams)]

    def scores(self, lams: Floats) -> Scores:
        groups = [lams[group] for group in threads.split(len(lams), LANES)]
        # Long sweeps are threaded inside, short ones across groups, and the shortest not at all.
        workers = self.workers if len(self.x) > 2000 else 1
        if len(self.x) >= _THREADED_KNOTS * 50:
            parts = [self._sweep(group, None, None) for group in groups]
        else:
            parts = threads.run(lambda group: self._sweep(group, None, None), groups, workers)
        return Scores(*np.hstack(parts))

    def fit(self, lam: float) -> tuple[Floats, Floats, Scores]:
        """The values and slopes at the knots, the fitted values in input order, and the scores."""
        knots, fitted = np.empty((len(self.x), 2)), np.empty(len(self.x))
        return knots, fitted, Scores(*self._sweep(np.array([lam]), knots, fitted))
