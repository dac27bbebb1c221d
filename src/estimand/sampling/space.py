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
    anchor: Floats | None = None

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
    """A box. With an `anchor` it is mapped to the whole space by logarithms and logits."""

    def __init__(
        self, target: Any, vectorized: bool, bounds: Data, dim: int, anchor: Floats | None
    ) -> None:
        super().__init__(target, vectorized)
        self.low, self.high = checks.contiguous(np.transpose(as_bounds(bounds, dim)))
        self.anchor, self._stretch = None if anchor is None else anchor.copy(), None
        if anchor is not None:
            self._require_inside(anchor)
            # A unit step is of the size of the anchor, or of its distance from a nearer bound.
            nearness = 1 / (anchor - self.low) + 1 / (self.high - anchor)
            self._stretch = np.minimum(np.where(anchor, np.abs(anchor), 1) * nearness, 1)
        self._box = Box(self.low, self.high, self.anchor, self._stretch)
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

    def _require_inside(self, start: Floats) -> None:
        strict = self.anchor is not None
        less = np.less if strict else np.less_equal
        rule = f"it must lie {'strictly ' * strict}within its bounds"
        checks.require(less(self.low, start) & less(start, self.high), "x0", start, rule)

    def from_parameters(self, parameters: Floats) -> Floats:
        for start in parameters:
            self._require_inside(start)
        if self.anchor is None or self._stretch is None:
            return parameters
        with np.errstate(all="ignore"):
            logs = []
            for end in (self.low, self.high):
                share = (parameters - self.anchor) / (self.anchor - end)
                ratio = (parameters - end) / (self.anchor - end)
                logs.append(np.where(share > -0.5, np.log1p(share), np.log(ratio)))
            return np.where(self._stretch > 0, (logs[0] - logs[1]) / self._stretch, parameters)


def make_space(
    target: Any, vectorized: bool, bounds: Data, dim: int, anchor: Floats | None = None
) -> Space:
    if bounds is None:
        return Space(target, vectorized)
    return BoundedSpace(target, vectorized, bounds, dim, anchor)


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
