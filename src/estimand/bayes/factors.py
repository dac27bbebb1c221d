"""Bayes factors, and tests that average over priors."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from estimand._core import checks, threads
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.bayes.grid import GridPosterior
from estimand.bayes.likelihoods import draw_samples, log_densities
from estimand.bayes.posterior import Posterior, ScalarPosterior, closed_interval
from estimand.bayes.priors import quadrature
from estimand.estimation.decision import _outcomes
from estimand.families import as_model
from estimand.families.samples import positive, rows


@dataclass(frozen=True, repr=False, eq=False)
class BayesTest:
    """The evidence on a null hypothesis, and the decision of least expected cost.

    Attributes
    ----------
    log_bayes_factor : float
        The log ratio of the data's density under the null to that under the alternative.
    prior_odds : float
        Of the null.
    costs : (float, float)
        Of rejecting a true null, and of keeping a false one.

    Examples
    --------
    >>> es.bayes.bayes_test(0.5, es.bayes.BetaBinomial(), 7, n=10)
    BayesTest(bayes_factor=1.28906, null_probability=0.56314, reject=False)
    """

    log_bayes_factor: Values
    prior_odds: Values
    costs: tuple[float, float]

    @property
    def bayes_factor(self) -> Values:
        """Above 1 the data favour the null."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_bayes_factor)

    @property
    def posterior_odds(self) -> Values:
        """Of the null."""
        return self.bayes_factor * self.prior_odds

    @property
    def null_probability(self) -> Values:
        """The posterior probability of the null."""
        return expit(self.log_bayes_factor + np.log(self.prior_odds))

    @property
    def reject(self) -> Values:
        """Whether rejecting the null has the lower expected cost."""
        return self.posterior_odds * (1 + 1e-12) < self.costs[1] / self.costs[0]

    def __repr__(self) -> str:
        if np.ndim(self.log_bayes_factor):
            return f"BayesTest(batch={np.shape(self.log_bayes_factor)})"
        return (
            f"BayesTest(bayes_factor={self.bayes_factor:.6g}, "
            f"null_probability={self.null_probability:.6g}, reject={self.reject})"
        )


def _updated(
    prior: Posterior, data: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Posterior, Values]:
    """The posterior, and the evidence of these data alone."""
    if not isinstance(prior, Posterior):
        raise TypeError(f"a prior must be one of es.bayes, not {type(prior).__name__}")
    # A posterior from an improper start is a proper prior for further data.
    fresh = copy.copy(prior)
    object.__setattr__(fresh, "log_evidence", 0.0)
    posterior = fresh.update(*data, **options)
    if np.isnan(posterior.log_evidence).any():
        raise ValueError("a Bayes factor needs proper priors: an improper one has no evidence")
    return posterior, posterior.log_evidence


def _has_one_parameter(prior: Posterior) -> bool:
    if isinstance(prior, GridPosterior):
        return prior.points.ndim == 1
    return isinstance(prior, ScalarPosterior)


def bayes_test(
    null: Posterior | tuple[float | None, float | None] | Data,
    prior: Posterior,
    *data: Any,
    prior_odds: float | None = None,
    costs: tuple[float, float] = (1, 1),
    **options: Any,
) -> BayesTest:
    """Weigh a null hypothesis against an alternative.

    Parameters
    ----------
    null : Posterior, value or tuple (low, high)
        A prior of its own; one parameter value (a list, for several parameters); or the part of
        `prior` in a closed interval, against the rest. A point of a grid is such a part too.
    prior : Posterior
        The prior under the alternative, or the one that is split.
    *data, **options
        The arguments of the priors' `update`.
    prior_odds : float, optional
        Of the null; by default 1, or those that a split prior gives.
    costs : (float, float)
        Of rejecting a true null, and of keeping a false one.

    Returns
    -------
    BayesTest

    Examples
    --------
    >>> test = es.bayes.bayes_test((None, 0.5), es.bayes.BetaBinomial(), 7, n=10)
    >>> print(test.null_probability.round(8), test.reject)
    0.11328125 True
    """
    if np.shape(costs) != (2,):
        raise ValueError(f"costs must be those of the two kinds of error, not {costs!r}")
    if hasattr(null, "logpdf") and not isinstance(null, Posterior):
        raise TypeError("wrap the null's distribution in es.bayes.NumericalPosterior")
    if isinstance(null, list) and len(null) == 2 and _has_one_parameter(prior):
        raise TypeError(
            f"null is the list {null}: write an interval as a tuple, and several nulls as an array"
        )
    false_alarm, miss = positive("costs", costs)
    posterior, evidence = _updated(prior, data, options)
    log_odds = 0.0
    if isinstance(null, Posterior):
        log_factor = _updated(null, data, options)[1] - evidence
    elif isinstance(null, tuple) or isinstance(prior, GridPosterior):
        log_odds, after = (_log_odds(law, null) for law in (prior, posterior))
        if not np.isfinite(log_odds).all():
            raise ValueError(f"the prior must give weight both to {null} and to the rest")
        log_factor = after - log_odds
    else:
        # The ratio of Savage and Dickey, which is Bayes's theorem at one point.
        before = prior.logpdf(null)
        if not np.isfinite(before).all():
            raise ValueError(
                f"the prior's log density is {before} at {null}; give that null as a GridPosterior"
            )
        log_factor = posterior.logpdf(null) - before
    odds = np.exp(log_odds) if prior_odds is None else positive("prior_odds", prior_odds)[()]
    return BayesTest(log_factor, odds, (false_alarm, miss))


def _log_odds(law: Posterior, null: Any) -> Values:
    if isinstance(null, tuple):
        ends = closed_interval(null)
        return law._log_probability(*ends, True) - law._log_probability(*ends, False)
    assert isinstance(law, GridPosterior)
    same = law._matches(null)
    return law._log_weight(same) - law._log_weight(~same)


@dataclass(frozen=True, eq=False)
class AveragedLikelihoodTest(TestResult):
    """The result of `averaged_likelihood_test`. `method` is "exact" or "monte_carlo".

    Examples
    --------
    >>> es.bayes.averaged_likelihood_test([1, 1, 0], "bernoulli", 0.5, 0.9).method
    'exact'
    """

    method: str


def averaged_likelihood_test(
    x: Data,
    model: Any,
    null: Any,
    alternative: Any,
    *,
    n_resamples: int = 9999,
    nan_policy: str = "raise",
    rng: Seed = None,
) -> AveragedLikelihoodTest:
    """Reject if the log-likelihood's average over one prior is far above that over another.

    The statistic is not a log Bayes factor, which averages the likelihood itself.

    Parameters
    ----------
    x : array_like
    model : Model, str or SciPy distribution
    null, alternative : value, SciPy distribution or Posterior
        Weights on the parameter. The p-value is that for a parameter drawn from `null`. It is
        exact if the samples are few enough to list, and otherwise simulated.
    n_resamples : int
    nan_policy : {"raise", "omit"}
    rng : seed or Generator, optional

    Examples
    --------
    >>> x = [1] * 7 + [0] * 3
    >>> test = es.bayes.averaged_likelihood_test(x, "bernoulli", 0.5, scipy.stats.beta(2, 2))
    >>> print(test.statistic.round(8))
    -1.40186153
    """
    law = as_model(model)
    data = law.check_sample(rows(x, nan_policy))
    (thetas, shares), (others, other_shares) = quadrature(null), quadrature(alternative)
    for theta in (*thetas[[0, -1]], *others[[0, -1]]):
        law._single(theta, "the prior")

    def terms(values: Floats) -> Floats:
        """Each observation's part, and the size of what cancels in it."""
        with np.errstate(invalid="ignore"):
            null_part = shares @ log_densities(law, values, thetas)
            other_part = other_shares @ log_densities(law, values, others)
            return np.array([other_part - null_part, np.abs(other_part) + np.abs(null_part)])

    def statistic(samples: Floats, axis: int = -1) -> Floats:
        values, index = np.unique(samples, return_inverse=True)
        return np.asarray(terms(values)[0][index.reshape(samples.shape)].sum(axis=axis))

    observed, size = terms(data).sum(axis=1)
    if np.isnan(observed):
        raise ValueError("both priors give weight to parameters under which x is impossible")
    # Statistics that differ by less than the error of the quadrature are tied.
    floor = observed - (1e-10 * size if np.isfinite(size) else 0)
    listed = [_outcomes(law(theta), len(data)) for theta in thetas] if law.discrete else [None]
    if all(outcomes is not None for outcomes in listed):
        tails = [
            chances @ (statistic(samples) >= floor) for samples, chances in filter(None, listed)
        ]
        return AveragedLikelihoodTest(observed, min(shares @ tails, 1.0), "exact")
    generator, count = np.random.default_rng(rng), checks.count("n_resamples", n_resamples)
    hits = 0
    for span in threads.split(count, 2**15 // len(data)):
        drawn = generator.choice(thetas, span.stop - span.start, p=shares)
        hits += int((statistic(draw_samples(law, drawn, len(data), generator)) >= floor).sum())
    return AveragedLikelihoodTest(observed, (hits + 1) / (count + 1), "monte_carlo")
