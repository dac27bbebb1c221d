"""Posteriors on finitely many parameter values."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from estimand._core import checks
from estimand._core.results import Interval
from estimand._core.typing import Data, Flags, Floats, Seed, Values
from estimand.bayes.likelihoods import Predictive, as_log_likelihood, predictive_of
from estimand.bayes.posterior import Posterior
from estimand.families import as_model
from estimand.sampling.draws import shape_of

# Sums of probabilities that should reach a level exactly may fall short by this much.
_ROUNDING = 1e-12


class GridPosterior(Posterior):
    """A law on finitely many parameter values.

    Parameters
    ----------
    points : array_like, shape (k,) or (k, p)
    weights : array_like, optional
        Their prior weights, in any units; by default equal.
    model : Model, str or SciPy distribution, optional
        The law of an observation. Without it, `update` takes log-likelihoods.

    Examples
    --------
    >>> prior = es.bayes.GridPosterior([0.5, 0.9], model="bernoulli")
    >>> prior.update([1] * 10).weights.round(8)
    array([0.00279293, 0.99720707])
    """

    def __init__(self, points: Data, weights: Data = None, *, model: Any = None) -> None:
        values = np.atleast_1d(checks.floats("points", points))
        checks.finite("points", values)
        if values.ndim > 2 or not values.size:
            raise ValueError(f"points must have shape (k,) or (k, p), not {values.shape}")
        self.model = None if model is None else as_model(model)
        self.points = (values[:, 0] if values.shape[1:] == (1,) else values).copy()
        given = checks.reals("points", points).dtype
        self._precision = np.finfo(given if given.kind == "f" and given.itemsize < 8 else float).eps
        if self.model is not None:
            for end in (self.points.argmin(axis=0), self.points.argmax(axis=0)):
                for point in self.points[np.atleast_1d(end)]:
                    self.model._single(point, "points")
        mass = np.ones(len(values)) if weights is None else checks.floats("weights", weights)
        checks.finite("weights", mass)
        checks.weights("weights", mass)
        if mass.shape != (len(values),) or not mass.any():
            raise ValueError(f"weights must give a weight to each of the {len(values)} points")
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(mass) - np.log((mass / mass.max()).sum()) - np.log(mass.max())
        self.log_evidence = 0.0

    @property
    def weights(self) -> Floats:
        """The probability of each point."""
        return np.asarray(np.exp(self.log_weights))

    def update(
        self, x: Data = None, *, log_likelihood: Any = None, nan_policy: str = "raise"
    ) -> Self:
        """The posterior after observations x of the model, or after a `log_likelihood`: a value
        for each point, which may be -inf, or a function of the array of points."""
        given = as_log_likelihood(self.model, x, log_likelihood, nan_policy)
        values = checks.floats(
            "log_likelihood", given(self.points.copy()) if callable(given) else given
        )
        if values.shape != self.log_weights.shape:
            raise ValueError(
                f"log_likelihood has shape {values.shape}, but there are {len(self.points)} points"
            )
        checks.require(values < np.inf, "log_likelihood", values, "it must be finite or -inf")
        top = values.max(where=self.log_weights > -np.inf, initial=-np.inf)
        if top == -np.inf:
            raise ValueError("the data are impossible at every point that the prior allows")
        joint, posterior = values - top + self.log_weights, copy.copy(self)
        total = joint.max() + np.log(np.exp(joint - joint.max()).sum())
        posterior.log_weights, posterior.log_evidence = (
            joint - total,
            self.log_evidence + top + total,
        )
        return posterior

    def expect(self, function: Callable[[Floats], Data]) -> Values:
        live = self.weights > 0
        values = checks.floats("the value of function", function(self.points[live]))
        if values.shape[:1] != (live.sum(),):
            raise ValueError("the function must give a result for each point of an array")
        return np.tensordot(self.weights[live], values, 1)[()]

    def mean(self) -> Values:
        return self.weights @ self.points

    def cov(self) -> Values:
        gaps = self.points - self.mean()
        return gaps.T * self.weights @ gaps

    def _absolute_deviation(self, centre: Values) -> Values:
        return self.weights @ np.abs(self.points - centre)

    def _candidates(self) -> Floats:
        return np.concatenate(
            [super()._candidates(), self.points[np.argsort(self.log_weights)[-25:]]]
        )

    def _matches(self, theta: Data) -> Flags:
        at = np.expand_dims(checks.floats("theta", theta), -self.points.ndim)
        same = np.abs(at - self.points) <= self._slack()
        return np.asarray(same if self.points.ndim == 1 else same.all(axis=-1))

    def _log_weight(self, chosen: Flags) -> Values:
        return logsumexp(np.where(chosen, self.log_weights, -np.inf), axis=-1)

    def logpdf(self, theta: Data) -> Values:
        return self._log_weight(self._matches(theta))

    def _slack(self) -> Floats:
        """A computed grid holds 0.30000000000000004 where its user writes 0.3."""
        neighbours = np.diff(np.sort(self.points, axis=0), axis=0)
        gap = np.where(neighbours > 0, neighbours, np.inf).min(axis=0, initial=np.inf)
        return np.asarray(
            np.minimum(4 * self._precision * np.abs(self.points).max(axis=0), gap / 4)
        )

    def _log_probability(self, low: float, high: float, inside: bool) -> Values:
        if self.points.ndim > 1:
            raise ValueError("an interval is for one parameter; use expect with an indicator")
        chosen = (self.points >= low - self._slack()) & (self.points <= high + self._slack())
        return self._log_weight(chosen == inside)

    def _by_coordinate(self, of: Callable[[Floats, Floats], Floats]) -> Floats:
        """A function of each coordinate's sorted values and cumulative probabilities."""
        live, results = self.weights > 0, []
        for column in self.points[live].reshape(live.sum(), -1).T:
            values, groups = np.unique(column, return_inverse=True)
            cumulative = np.bincount(groups, self.weights[live]).cumsum()
            results.append(of(values, cumulative / cumulative[-1]))
        return results[0] if self.points.ndim == 1 else np.stack(results, axis=-1)

    def _quantile(self, levels: Floats) -> Values:
        wanted = levels * (1 - _ROUNDING)
        return self._by_coordinate(lambda values, below: values[below.searchsorted(wanted)])

    def _shortest(self, level: float) -> Interval:
        def ends(values: Floats, below: Floats) -> Floats:
            last = below.searchsorted(np.append(0, below[:-1]) + level * (1 - _ROUNDING))
            first = (np.append(values, np.inf)[last] - values).argmin()
            return np.asarray(values[[first, last[first]]])

        return Interval(*self._by_coordinate(ends))

    def credible_set(self, confidence_level: float = 0.95) -> Floats:
        """The fewest points with at least this probability, the most probable first."""
        order = np.argsort(-self.log_weights, kind="stable")
        level = checks.confidence_level(confidence_level) * (1 - _ROUNDING)
        return self.points[order[: self.weights[order].cumsum().searchsorted(level) + 1]]

    def sample(self, size: Data, *, rng: Seed = None) -> Floats:
        return np.random.default_rng(rng).choice(self.points, shape_of(size), p=self.weights)

    def predictive(self) -> Predictive:
        return predictive_of(self, self.model)

    def __repr__(self) -> str:
        return f"GridPosterior(points={len(self.points)})"
