"""A user's log density, evaluated on arrays of points."""

from typing import Any

import numpy as np

from estimand._core import callbacks, checks
from estimand._core.typing import Data, Floats


class LogDensity:
    """Outside its `support` the density is zero, and the function is not called."""

    def __init__(self, log_density: Any, support: Data) -> None:
        callbacks.as_callback("log_density", log_density)
        self.log_density = log_density
        self.support = None if support is None else checks.floats("support", support)
        if self.support is not None and not (
            self.support.shape[:1] == (2,) and (self.support[0] < self.support[1]).all()
        ):
            raise ValueError(f"support must be (low, high) with low < high, not {support!r}")

    def __call__(self, points: Floats) -> Floats:
        if self.support is None:
            return self._evaluate(points)
        inside = (points >= self.support[0]) & (points <= self.support[1])
        inside = inside.reshape(len(points), -1).all(axis=1)
        values = np.full(len(points), -np.inf)
        if inside.any():
            values[inside] = self._evaluate(points[inside])
        return values

    def _evaluate(self, points: Floats) -> Floats:
        if callbacks.is_compiled(self.log_density):
            callback = callbacks.as_callback("log_density", self.log_density)
            values: Floats = np.empty(len(points))
            with callbacks.raising_errors(callback):
                callback.evaluate_rows(checks.contiguous(points).reshape(len(points), -1), values)
            return values
        # A copy, since the points become draws and the function may work in place.
        values = checks.floats("the value of log_density", self.log_density(points.copy()))
        if values.size != len(points):
            raise ValueError(
                f"log_density must return one value for each of the {len(points)} points along "
                f"the first axis of its argument, but returned shape {values.shape}"
            )
        return checks.contiguous(values).reshape(len(points))
