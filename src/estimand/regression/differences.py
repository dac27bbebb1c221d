"""Jacobians by finite differences, with steps that suit each parameter whatever its units."""

from collections.abc import Callable

import numpy as np

from estimand._core.typing import Floats


class Jacobian:
    """Five-point differences, good to about 11 digits. Steps are kept from call to call.

    A step should change the function by far more than rounding does, but bend it only a little;
    the second difference measures that bend.
    """

    def __init__(self, function: Callable[[Floats], Floats], point: Floats) -> None:
        self.function = function
        self.steps = np.where(point == 0, 1e-4, 2e-4 * np.abs(point))

    def __call__(self, point: Floats, values: Floats) -> Floats:
        """One column for each parameter; `values` is the function at `point`."""
        size = np.abs(values).max()
        return np.array([self._column(point, values, size, j) for j in range(len(point))]).T

    def _either_side(self, point: Floats, j: int, step: float) -> tuple[Floats, Floats]:
        above, below = point.copy(), point.copy()
        above[j] += step
        below[j] -= step
        return self.function(above), self.function(below)

    def _column(self, point: Floats, values: Floats, size: float, j: int) -> Floats:
        step, shrunk = self.steps[j], False
        for attempt in range(30, -1, -1):
            step = (point[j] + max(step, 4 * abs(np.spacing(point[j])))) - point[j]
            above, below = self._either_side(point, j, step)
            first = above - below
            change, bend = np.abs(first).max(), np.abs(above + below - 2 * values).max()
            if not attempt:
                break
            if not np.isfinite(change):
                step, shrunk = step / 10, True
            elif bend > 1e-3 * change + 1e-13 * size:
                step, shrunk = step * max(3e-4 * change / bend, 1e-3), True
            elif not shrunk and change < 1e-4 * size and bend < 3e-5 * change + 1e-14 * size:
                step *= 10 if change else 1e3
            else:
                break
        self.steps[j] = step
        above, below = self._either_side(point, j, 2 * step)
        return np.asarray((8 * first - (above - below)) / (12 * step))
