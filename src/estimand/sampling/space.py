"""The coordinates in which chains move, with the target's log density there."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from estimand._core import callbacks, checks
from estimand._core._callback import Callback, PythonCallback
from estimand._core.typing import Data, Floats, Values
from estimand.families.numerical import as_bounds
from estimand.sampling._bounded import Box, Boxed
from estimand.sampling.density import LogDensity
from estimand.sampling.target import Target


class Space:
    """A function's own coordinates. `together` is its density for rows, if it is vectorised."""

    together: Callable[[Floats], Floats] | None = None
    built_in: Target | None = None

    def __init__(self, target: Any, vectorized: bool) -> None:
        self.source = callbacks.as_callback("target", target)
        if vectorized and not callbacks.is_compiled(target):
            self.together = self._rows = LogDensity(target, None, "target")

    def callback(self) -> Callback:
        if (together := self.together) is None:
            return self.source
        return PythonCallback(lambda point: together(point[None]))

    def at(self, point: Floats) -> float:
        """The log density of one point."""
        value = np.empty(1)
        with callbacks.raising_errors(self.source):
            self._callback.evaluate_rows(np.array([point]), value)
        return float(value[0])

    @cached_property
    def _callback(self) -> Callback:
        return self.callback()

    def to_parameters(self, points: Floats) -> Floats:
        return points

    def from_parameters(self, parameters: Floats) -> Floats:
        return parameters

    def log_jacobian(self, points: Floats) -> Values:
        return 0.0


class TargetSpace(Space):
    built_in: Target

    def __init__(self, target: Target) -> None:
        self.built_in, self.source = target, target.callback()

    def callback(self) -> Callback:
        return self.built_in.callback()

    def to_parameters(self, points: Floats) -> Floats:
        return self.built_in.to_parameters(points)

    def from_parameters(self, parameters: Floats) -> Floats:
        return self.built_in.from_parameters(parameters)

    def log_jacobian(self, points: Floats) -> Values:
        return self.built_in.log_jacobian(points)


class BoundedSpace(Space):
    """A box, which if `stretched` is mapped to the whole space by logarithms and logits."""

    def __init__(
        self, target: Any, vectorized: bool, bounds: Data, dim: int, stretched: bool
    ) -> None:
        super().__init__(target, vectorized)
        self.low, self.high = checks.contiguous(np.transpose(as_bounds(bounds, dim)))
        self._box, self._stretched = Box(self.low, self.high, stretched), stretched
        if self.together is not None:
            self.together = self._inside_rows

    def _place(self, points: Floats) -> tuple[Floats, Floats]:
        rows = checks.contiguous(points).reshape(-1, len(self.low))
        parameters, jacobians = np.empty(rows.shape), np.empty(len(rows))
        self._box.place_rows(rows, parameters, jacobians)
        return parameters.reshape(points.shape), jacobians.reshape(points.shape[:-1])

    def _inside_rows(self, points: Floats) -> Floats:
        parameters, values = self._place(points)
        if (inside := values > -np.inf).any():
            values[inside] += self._rows(parameters[inside])
        return values

    def callback(self) -> Callback:
        return super().callback() if self.together else Boxed(self.source, self._box)

    def to_parameters(self, points: Floats) -> Floats:
        return self._place(points)[0]

    def log_jacobian(self, points: Floats) -> Values:
        return self._place(points)[1]

    def from_parameters(self, parameters: Floats) -> Floats:
        above, below = parameters - self.low, self.high - parameters
        gaps = np.minimum(above, below)
        for start, gap in zip(parameters, gaps, strict=True):
            rule = f"it must lie {'strictly ' * self._stretched}within its bounds"
            checks.require(gap > 0 if self._stretched else gap >= 0, "x0", start, rule)
        if not self._stretched:
            return parameters
        with np.errstate(invalid="ignore"):
            logits = np.log(above) - np.log(below)
        one_sided = np.where(gaps < np.inf, np.log(gaps), parameters)
        return np.where(np.isfinite(logits), logits, one_sided)


def make_space(target: Any, vectorized: bool, bounds: Data, dim: int, stretched: bool) -> Space:
    if bounds is None:
        return Space(target, vectorized)
    return BoundedSpace(target, vectorized, bounds, dim, stretched)


def read_starts(x0: Data, n_chains: int, dim: int | None = None) -> Floats:
    """A row for each chain."""
    if x0 is None:
        raise TypeError("x0 is required: give a point where the target's density is positive")
    starts = np.atleast_1d(checks.floats("x0", x0))
    checks.require(np.isfinite(starts), "x0", starts, "a start must be finite")
    dim = dim or starts.shape[-1]
    if dim == 0 or starts.shape not in ((dim,), (n_chains, dim)):
        raise ValueError(f"x0 must have shape ({dim},) or ({n_chains}, {dim}), not {starts.shape}")
    return np.broadcast_to(starts, (n_chains, dim))
