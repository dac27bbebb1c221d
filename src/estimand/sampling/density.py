"""A user's log density and proposal distribution, evaluated on arrays of points."""

from typing import Any

import numpy as np

from estimand._core import callbacks, checks
from estimand._core.typing import Data, Floats


class LogDensity:
    """Outside its `support` the density is zero, and the function is not called."""

    def __init__(self, log_density: Any, support: Data, name: str = "log_density") -> None:
        callbacks.as_callback(name, log_density)
        self.name = name
        self.log_density, self._compiled = log_density, callbacks.is_compiled(log_density)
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
        if self._compiled:
            callback = callbacks.as_callback(self.name, self.log_density)
            values: Floats = np.empty(len(points))
            with callbacks.raising_errors(callback):
                callback.evaluate_rows(checks.contiguous(points).reshape(len(points), -1), values)
            return values
        # A copy, since the points become draws and the function may work in place.
        values = checks.floats(f"the value of {self.name}", self.log_density(points.copy()))
        if values.size != len(points):
            raise ValueError(
                f"{self.name} must return one value for each of the {len(points)} points along "
                f"the first axis of its argument, but returned shape {values.shape}"
            )
        return checks.contiguous(values).reshape(len(points))


class Distribution:
    """A SciPy distribution, of the older or the newer interface, as a proposal."""

    def __init__(self, proposal: Any) -> None:
        if not self.describes(proposal):
            raise TypeError(
                f"proposal must be a SciPy distribution such as scipy.stats.t(3), not {proposal!r}"
            )
        self.proposal = proposal
        self.discrete = not hasattr(proposal, "logpdf") or any(
            kind.__name__ == "DiscreteDistribution" for kind in type(proposal).__mro__
        )

    @staticmethod
    def describes(proposal: Any) -> bool:
        # A data frame has `sample` too.
        has_density = hasattr(proposal, "logpdf") or hasattr(proposal, "logpmf")
        return has_density and (hasattr(proposal, "rvs") or hasattr(proposal, "sample"))

    def require_cover(self, support: Floats | None) -> None:
        if support is not None and hasattr(self.proposal, "support"):
            low, high = self.proposal.support()
            if np.any(low > support[0]) or np.any(high < support[1]):
                raise ValueError(
                    f"the proposal lives on ({low}, {high}), which does not cover the support "
                    f"{support.tolist()}"
                )

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        if hasattr(self.proposal, "rvs"):
            return np.asarray(self.proposal.rvs(size=size, random_state=rng))
        return np.asarray(self.proposal.sample(size, rng=rng))

    def log_density(self, points: Floats) -> Floats:
        function = self.proposal.logpmf if self.discrete else self.proposal.logpdf
        return checks.contiguous(function(points)).reshape(len(points))
