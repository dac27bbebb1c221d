"""A user's log density and proposal distribution, evaluated on arrays of points."""

from typing import Any

import numpy as np

from estimand._core import callbacks, checks
from estimand._core.typing import Data, Floats

NO_OVERLAP = "the density is zero wherever the proposal fell; they must overlap"


def _read_support(support: Data) -> Floats:
    """The lower end or corner, then the upper one."""
    ends = checks.floats("support", support)
    form = "support must be (low, high), or for a box a tuple of its lower and upper corners"
    if ends.shape[:1] != (2,):
        raise ValueError(f"{form}, not {support!r}")
    low, high = np.where(np.isnan(ends.T), [-np.inf, np.inf], ends.T).T
    # Elsewhere `bounds` lists a pair for each coordinate, which in the plane has the same shape.
    like_bounds = isinstance(support, list) and ends.shape == (2, 2)
    if not np.all(low < high) or (like_bounds and not (ends[:, 0] >= ends[:, 1]).any()):
        raise ValueError(f"{form}, with low < high, not {support!r}")
    return np.array([low, high])


class LogDensity:
    """Outside its `support` the density is zero, and the function is not called."""

    def __init__(self, log_density: Any, support: Data, name: str = "log_density") -> None:
        callbacks.as_callback(name, log_density)
        self.name = name
        self.log_density, self._compiled = log_density, callbacks.is_compiled(log_density)
        self.support = None if support is None else _read_support(support)

    def __call__(self, points: Floats) -> Floats:
        if self.support is None:
            return self._evaluate(points)
        if self.support.shape[1:] not in ((), points.shape[1:]):
            raise ValueError(
                f"the corners of support have shape {self.support.shape[1:]}, but a point has "
                f"{points.shape[1:]}"
            )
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
    """A SciPy distribution, of the older or the newer interface, as a proposal.

    One of a single variable whose parameters are arrays has independent coordinates.
    """

    def __init__(self, proposal: Any) -> None:
        if not self.describes(proposal):
            raise TypeError(
                f"proposal must be a SciPy distribution such as scipy.stats.t(3), not {proposal!r}"
            )
        self.proposal = proposal
        self.discrete = not hasattr(proposal, "logpdf") or any(
            kind.__name__ == "DiscreteDistribution" for kind in type(proposal).__mro__
        )
        self.ends: Any = proposal.support() if hasattr(proposal, "support") else ()
        self._coordinates = np.shape(self.ends)[1:]
        self._kind = type(proposal).__name__.removesuffix("_frozen")

    @staticmethod
    def describes(proposal: Any) -> bool:
        # A data frame has `sample` too.
        has_density = hasattr(proposal, "logpdf") or hasattr(proposal, "logpmf")
        return has_density and (hasattr(proposal, "rvs") or hasattr(proposal, "sample"))

    def require_cover(self, support: Floats | None) -> None:
        if support is not None and len(self.ends):
            low, high = self.ends
            if np.any(low > support[0]) or np.any(high < support[1]):
                raise ValueError(
                    f"the proposal lives on ({low}, {high}), which does not cover the support "
                    f"{support.tolist()}"
                )

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        if hasattr(self.proposal, "rvs"):
            shape = (size, *self._coordinates) if self._coordinates else size
            return np.asarray(self.proposal.rvs(size=shape, random_state=rng))
        return np.asarray(self.proposal.sample(size, rng=rng))

    def log_density(self, points: Floats) -> Floats:
        function = self.proposal.logpmf if self.discrete else self.proposal.logpdf
        # These alone take their points along the last axis.
        turned = self._kind in ("dirichlet", "wishart", "invwishart")
        values = function(np.moveaxis(points, 0, -1) if turned else points)
        if self._coordinates:
            values = values.reshape(len(points), -1).sum(axis=1)
        return checks.contiguous(values).reshape(len(points))

    def onto_support(self, points: Floats) -> Floats:
        """Points nearby, for the laws whose density raises an error off their support."""
        if self._kind == "dirichlet":
            sizes = np.abs(points) + 1e-300
            return np.asarray(sizes / sizes.sum(axis=-1, keepdims=True))
        if self._kind == "vonmises_fisher":
            return np.asarray(points / np.linalg.norm(points, axis=-1, keepdims=True))
        if self._kind in ("wishart", "invwishart") and points.ndim > 2:
            values, vectors = np.linalg.eigh(points)
            sizes = np.abs(values) + 1e-10 * np.abs(values).max(axis=-1, keepdims=True)
            return np.asarray(vectors * sizes[..., None, :] @ np.swapaxes(vectors, -1, -2))
        return points
