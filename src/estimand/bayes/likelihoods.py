"""A model's likelihood and predictive law, as functions of many parameter values at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks, threads
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.bayes.posterior import Posterior
from estimand.families import ExponentialFamily, Model, ScipyModel
from estimand.families.roots import last_inside
from estimand.families.samples import rows
from estimand.sampling.draws import shape_of


def log_densities(model: Model, x: Floats, thetas: Floats) -> Floats:
    """A row for each parameter value, and a column for each observation."""
    if isinstance(model, ScipyModel):
        with np.errstate(all="ignore"):
            return np.asarray(model._logpdf(x, thetas.reshape(len(thetas), -1).T[..., None]))
    return np.array([model._log_densities(x, np.atleast_1d(theta)) for theta in thetas])


class LogLikelihood:
    """Of a sample, with all its constants; NaN outside the parameter space."""

    def __init__(self, model: Model, x: Data, nan_policy: str) -> None:
        self.model, data = model, np.atleast_1d(checks.floats("x", x))
        if data.size:
            data = model.check_sample(rows(x if np.ndim(x) else data, nan_policy))
        self.data, self.counts = np.unique(data, axis=0, return_counts=True)
        self.statistic = None
        if isinstance(model, ExponentialFamily) and data.size:
            statistic = model._reduce(data, None)
            best = np.atleast_1d(statistic.mle())
            # All-zero waiting times, say, have no maximum to measure from.
            if np.isfinite(peak := model._log_densities(self.data, best) @ self.counts):
                self.statistic, self.peak = statistic, peak

    def __call__(self, thetas: Floats) -> Floats:
        if not self.data.size:
            return np.zeros(len(thetas))
        if self.statistic is not None:
            (low, high), out = self.model.bounds[0], np.full(len(thetas), np.nan)
            inside = (thetas > low) & (thetas < high)
            out[inside] = self.peak + self.statistic.log_likelihood(thetas[inside])
            ends = (thetas == low) | (thetas == high)
            if ends.any():
                out[ends] = log_densities(self.model, self.data, thetas[ends]) @ self.counts
            return out
        spans = threads.split(len(thetas), 2**16 // len(self.data))
        with np.errstate(all="ignore"):
            parts = [log_densities(self.model, self.data, thetas[s]) @ self.counts for s in spans]
        return np.concatenate([np.zeros(0), *parts])


def as_log_likelihood(model: Model | None, x: Data, given: Any, nan_policy: str) -> Any:
    """From data for a model, or else what the user gave in its place."""
    if (x is None) == (given is None):
        raise TypeError("give either data or a log_likelihood")
    if given is None and model is None:
        raise TypeError("data need a model: name one in the prior, or pass log_likelihood=")
    return LogLikelihood(model, x, nan_policy) if model and given is None else given


@dataclass(frozen=True, eq=False)
class Predictive:
    """The law of a new observation: a model averaged over a posterior.

    Its methods have the names of SciPy's. Missing values are refused.

    Examples
    --------
    >>> posterior = es.bayes.GridPosterior([0.5, 1], model="bernoulli").update([1])
    >>> print(posterior.predictive().pmf(1).round(6))
    0.833333
    """

    posterior: Posterior
    model: Model

    def _average(self, table: Callable[[Floats, Floats], Floats], x: Data) -> Values:
        points = checks.floats("x", x)
        checks.no_nan("x", points)
        shape = points.shape[: points.ndim - self.model._event_ndim]
        flat = points.reshape(-1, *points.shape[len(shape) :])
        return self.posterior.expect(lambda thetas: table(flat, thetas)).reshape(shape)[()]

    def pdf(self, x: Data) -> Values:
        """The density, or for a discrete model the probability."""

        def table(points: Floats, thetas: Floats) -> Floats:
            densities = np.exp(log_densities(self.model, points, thetas))
            whole = (points == np.floor(points)).reshape(len(points), -1).all(axis=1)
            return np.where(whole | (not self.model.discrete), densities, 0)

        return self._average(table, x)

    def logpdf(self, x: Data) -> Values:
        """The logarithm of `pdf`."""
        with np.errstate(divide="ignore"):
            return np.log(self.pdf(x))

    pmf, logpmf = pdf, logpdf

    def cdf(self, x: Data) -> Values:
        """The distribution function."""
        return self._average(
            lambda at, thetas: np.array([self.model.cdf(at, t) for t in thetas]), x
        )

    def sf(self, x: Data) -> Values:
        """The probability of a greater value."""

        def table(at: Floats, thetas: Floats) -> Floats:
            with np.errstate(divide="ignore"):
                return np.exp([self.model._logsf(at, self.model._single(t)) for t in thetas])

        return self._average(table, x)

    def ppf(self, q: Data) -> Values:
        """The quantile function."""
        levels = checks.floats("q", q)
        checks.require((levels > 0) & (levels < 1), "q", levels, "it must lie in (0, 1)")
        whole = np.floor if self.model.discrete else np.asarray
        below = last_inside(
            lambda x: self.cdf(whole(x)) < levels, np.full(levels.shape, -1e300), 1e300
        )
        return (whole(np.nextafter(below, np.inf)) + 0.0)[()]

    def interval(self, confidence: float) -> Interval:
        """The equal-tailed prediction interval."""
        level = checks.confidence_level(confidence)
        return Interval(*self.ppf([(1 - level) / 2, (1 + level) / 2]))

    def rvs(self, size: Data = (), random_state: Seed = None) -> Values:
        """Independent draws, each with its own parameter."""
        shape, rng = shape_of(size), np.random.default_rng(random_state)
        thetas = self.posterior.sample(int(np.prod(shape)), rng=rng)
        draws = draw_samples(self.model, thetas, 1, rng)[:, 0]
        return draws.reshape(shape + draws.shape[1:])[()]


def draw_samples(model: Model, thetas: Floats, n: int, rng: np.random.Generator) -> Floats:
    """A sample of size n for each parameter value."""
    if isinstance(model, ExponentialFamily) and model._density is not None:
        return np.asarray(model.sample(thetas[:, None], (len(thetas), n), rng))
    distinct, groups = np.unique(thetas, axis=0, return_inverse=True)
    counts = np.bincount(groups.ravel())
    draws = [model.sample(t, (k, n), rng) for t, k in zip(distinct, counts, strict=True)]
    return np.asarray(np.concatenate(draws)[np.argsort(np.argsort(groups.ravel(), kind="stable"))])


def predictive_of(posterior: Posterior, model: Model | None) -> Predictive:
    if model is None:
        raise ValueError("a predictive law needs a model; name one in the prior")
    return Predictive(posterior, model)
