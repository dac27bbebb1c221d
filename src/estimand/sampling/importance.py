"""Importance sampling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from estimand._core import callbacks, checks, streams, threads
from estimand._core.errors import warn
from estimand._core.typing import Array, Data, Floats, Seed, Values
from estimand.sampling.density import NO_OVERLAP, Distribution, LogDensity
from estimand.sampling.draws import shape_of

_BATCH = 1 << 15
# Past this the error of an estimate falls too slowly to be of use (Vehtari and others, 2024).
_LARGEST_TAIL_INDEX = 0.7


def _tail_index(sizes: Floats) -> float:
    n = len(sizes)
    count = int(np.ceil(min(n / 5, 3 * n**0.5)))
    largest = np.sort(np.partition(sizes, n - count - 1)[n - count - 1 :])
    excess = largest[largest > largest[0] * (1 + 1e-9)] - largest[0]
    if len(excess) < 5 or len(np.unique(excess)) < len(excess) / 2:
        return np.nan
    size, quartile = 30 + int(len(excess) ** 0.5), excess[int(len(excess) / 4 + 0.5) - 1]
    with np.errstate(all="ignore"):
        grid = (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile) + 1 / excess[-1]
        shapes = np.log1p(-np.outer(grid, excess)).mean(axis=1)
        shares = softmax(len(excess) * (np.log(-grid / shapes) - shapes))
        shape = np.log1p(-(grid @ shares) * excess).mean()
    # A weak prior at 1/2 steadies a short tail.
    return float((len(excess) * shape + 5) / (len(excess) + 10))


def _warn_if_dominated(what: str, sizes: Floats) -> None:
    """`sizes` are those of the terms of a sum, the largest of them 1."""
    effective = sizes.sum() ** 2 / (sizes @ sizes)
    if effective < min(len(sizes) / 10, 30) or (
        sizes.mean() < 0.2 and _tail_index(sizes) > _LARGEST_TAIL_INDEX
    ):
        warn(
            f"a few {what} dominate (effective size {effective:.3g}, tail index "
            f"{_tail_index(sizes):.2f}), so estimates and their errors are unreliable; use a "
            "proposal that is closer to the density, or has heavier tails"
        )


class MonteCarloEstimate(NamedTuple):
    """A value with its Monte Carlo standard error.

    Examples
    --------
    >>> value, error = es.sampling.MonteCarloEstimate(1.5, 0.01)
    """

    estimate: Values
    standard_error: Values


@dataclass(frozen=True, repr=False, eq=False)
class ImportanceSample:
    """Draws from a proposal, with the weights that make them stand for a target.

    Attributes
    ----------
    draws : ndarray
    log_weights : ndarray
        The target's log density less the proposal's.
    normalised : bool
        Whether the target was said to integrate to 1.

    Examples
    --------
    >>> sample = es.sampling.importance_sampling(lambda x: -abs(x), 50_000, scipy.stats.t(3), rng=1)
    >>> print(np.exp(sample.log_evidence).round(1))
    2.0
    """

    draws: Array
    log_weights: Floats
    normalised: bool

    @cached_property
    def _scaled(self) -> Floats:
        return np.asarray(np.exp(self.log_weights - self.log_weights.max()))

    @cached_property
    def weights(self) -> Floats:
        """The weights, scaled to sum to 1."""
        return np.asarray(self._scaled / self._scaled.sum())

    @property
    def effective_size(self) -> float:
        """``1 / sum(weights**2)``: about how many draws from the target are as informative."""
        return float(1 / (self.weights @ self.weights))

    @property
    def log_evidence(self) -> float:
        """The logarithm of the target's estimated integral."""
        return float(self.log_weights.max() + np.log(self._scaled.mean()))

    @property
    def log_evidence_se(self) -> float:
        """The standard error of `log_evidence`."""
        return float(self.weights.std(ddof=1) * len(self.weights) ** 0.5)

    @cached_property
    def tail_index(self) -> float:
        """The shape of a generalized Pareto law fitted to the largest weights (Zhang and Stephens,
        2009). The weights have a variance if it is under 1/2. It is NaN if too few of them differ.
        """
        return _tail_index(self._scaled)

    def expect(self, function: Callable[[Array], Data] = np.asarray) -> MonteCarloEstimate:
        """The target's mean of a function of an array of draws, by default of the draws.

        The function is called only where the target is positive. It warns if a few draws make up
        the estimate, as they can even where the weights alone are even enough.
        """
        live, n = self.log_weights > -np.inf, len(self.draws)
        values = checks.floats("the value of function", function(self.draws[live]))
        if values.shape[:1] != (live.sum(),):
            raise ValueError(f"function must give a result for each draw, not shape {values.shape}")
        checks.finite("the value of function", values)
        terms = np.zeros((n, *values.shape[1:]))
        terms[live] = (values.T * self._scaled[live]).T
        sizes = np.abs(terms).reshape(n, -1)
        if (largest := sizes.max(axis=0)).any():
            sizes = sizes[:, largest > 0] / largest[largest > 0]
            _warn_if_dominated("weighted values", sizes[:, sizes.sum(axis=0).argmin()])
        if self.normalised:
            unit = np.exp(self.log_weights.max())
            return MonteCarloEstimate(
                terms.mean(axis=0) * unit, terms.std(axis=0, ddof=1) * unit / n**0.5
            )
        weights = self.weights[live]
        mean = np.tensordot(weights, values, 1)[()]
        return MonteCarloEstimate(mean, np.sqrt(np.tensordot(weights**2, (values - mean) ** 2, 1)))

    def mean(self) -> Values:
        """The weighted mean of the draws."""
        return (self.draws.T @ self.weights).T

    def cov(self) -> Values:
        """Their weighted covariance."""
        return np.cov(self.draws.T, aweights=self.weights, ddof=0)[()]

    def resample(self, size: Data, *, rng: Seed = None) -> Array:
        """Unweighted draws, chosen with replacement in proportion to the weights."""
        return np.random.default_rng(rng).choice(self.draws, shape_of(size), p=self.weights)

    def __repr__(self) -> str:
        return f"ImportanceSample(size={len(self.draws)}, effective_size={self.effective_size:.0f})"


def importance_sampling(
    log_density: Callable[[Floats], Any] | Any,
    size: int,
    proposal: Any,
    *,
    normalised: bool = False,
    support: Data = None,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> ImportanceSample:
    """Weighted draws for a density, from a proposal that covers it.

    Parameters
    ----------
    log_density, proposal, support, rng, workers, progress
        As for `accept_reject`. A built-in target such as `glm_posterior` is a log density too.
    size : int
        The number of draws.
    normalised : bool
        Your word that the density integrates to 1. Estimates are then unbiased, and a proposal
        need cover only where the function is not zero, as for a rare event.

    Returns
    -------
    ImportanceSample
        It warns if the weights are so uneven that standard errors cannot be trusted.

    Examples
    --------
    >>> wide = scipy.stats.norm(0, 2)
    >>> sample = es.sampling.importance_sampling(lambda x: -x**2 / 2, 100_000, wide, rng=1)
    >>> value, error = sample.expect(lambda x: x**2)
    >>> print(value.round(1), error.round(3), round(sample.effective_size / 100_000, 2))
    1.0 0.004 0.66
    """
    size, key = checks.count("size", size, 2), streams.draw_key(rng)
    target, law = LogDensity(log_density, support), Distribution(proposal)
    if not normalised:
        law.require_cover(target.support)

    def draw(span: slice) -> tuple[Array, Floats]:
        # SciPy drops the first axis of a single multivariate draw.
        count = span.stop - span.start
        points = law.draw(max(count, 2), streams.generator(key, span.start))
        ratios = target(points) - law.log_density(points)
        if not (proper := ratios < np.inf).all():
            raise ValueError(
                f"the log weight is {ratios[proper.argmin()]} at {points[proper.argmin()]}; "
                "return -inf outside the support, or pass support="
            )
        return points[:count], ratios[:count]

    workers = callbacks.default_workers(log_density, workers)
    parts = threads.run(draw, threads.split(size, _BATCH), workers, "batches" if progress else None)
    draws, log_weights = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
    if log_weights.max() == -np.inf:
        raise ValueError(NO_OVERLAP)
    sample = ImportanceSample(draws, log_weights, normalised)
    if not normalised:
        _warn_if_dominated("weights", sample._scaled)
    return sample
