"""Priors as users give them, and their Fisher information."""

import itertools
from typing import Any

import numpy as np
from scipy.special import expit

from estimand._core import checks
from estimand._core.typing import Floats, Values
from estimand.bayes.gaussian import GaussianPosterior
from estimand.bayes.grid import GridPosterior
from estimand.bayes.numerical import NumericalPosterior
from estimand.estimation.result import invert
from estimand.families.differences import elementwise_derivative
from estimand.families.laws import Law, as_law

_MOST_PRODUCT_DIMENSIONS = 3


def as_distribution(prior: Any) -> Any:
    """The SciPy distribution of a conjugate or Gaussian prior; anything else as it is."""
    if isinstance(prior, GaussianPosterior):
        from scipy.stats import multivariate_normal

        return multivariate_normal(prior.mean(), prior.cov())
    return getattr(prior, "distribution", prior)


def is_multinormal(prior: Any) -> bool:
    return hasattr(prior, "cov_object")


def is_product(prior: Any) -> bool:
    return isinstance(prior, list | tuple) and any(hasattr(part, "cdf") for part in prior)


def is_continuous(prior: Any) -> bool:
    """Whether it is a law with a density on the line."""
    if isinstance(prior, NumericalPosterior):
        return True
    return hasattr(prior, "support") and not as_law(prior, "the prior").discrete


def quantiles(prior: Any, levels: Floats) -> Floats:
    """Of a scalar prior."""
    for name in ("ppf", "icdf", "quantile"):
        if hasattr(prior, name):
            return np.asarray(getattr(prior, name)(levels), dtype=float)
    raise TypeError(f"the prior must be a SciPy distribution or one of es.bayes, not {prior!r}")


def quadrature(prior: Any, step: float = 1 / 12) -> tuple[Floats, Floats]:
    """Points and weights that average a smooth function over a prior, or over a single value.

    It is the tanh-sinh rule on the scale of probability, which bears singular ends.
    """
    prior = as_distribution(prior)
    if isinstance(prior, GridPosterior):
        return prior.points[prior.weights > 0], prior.weights[prior.weights > 0]
    if is_multinormal(prior) or is_product(prior):
        from scipy.stats import norm

        parts = [norm()] * len(prior.mean) if is_multinormal(prior) else prior
        if len(parts) > _MOST_PRODUCT_DIMENSIONS:
            raise ValueError(f"quadrature takes at most {_MOST_PRODUCT_DIMENSIONS} parameters")
        nodes, shares = zip(*(quadrature(part, step * len(parts)) for part in parts), strict=True)
        points = np.array(list(itertools.product(*nodes)))
        if is_multinormal(prior):
            points = prior.mean + points @ np.linalg.cholesky(prior.cov).T
        return points, np.prod(list(itertools.product(*shares)), axis=1)
    if not hasattr(prior, "cdf"):
        return checks.floats("the prior", prior)[None], np.ones(1)
    law = prior._law if isinstance(prior, NumericalPosterior) else as_law(prior, "the prior")
    if law.discrete:
        points = law._table[0]
        weights = np.exp(law.log_density(points))
    else:
        t = np.arange(-int(3.7 / step), int(3.7 / step) + 1) * step
        levels, rest = expit(np.pi * np.sinh(t)), expit(-np.pi * np.sinh(t))
        points, weights = quantiles(prior, levels), np.cosh(t) * levels * rest
        if hasattr(prior, "isf"):
            points = np.where(t > 0, prior.isf(rest), points)
        weights *= (points > law.support[0]) & (points < law.support[1])
    kept = weights > 1e-30
    return points[kept], weights[kept] / weights[kept].sum()


def prior_information(prior: Any) -> Values:
    """The Fisher information of a prior: the mean square of the slope of its log density.

    It is infinite unless the density is continuous and vanishes fast enough at the ends of its
    support; that of a uniform prior is infinite, not 0.

    Parameters
    ----------
    prior : SciPy distribution, prior of `es.bayes`, or a list of independent ones

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> print(es.bayes.prior_information(scipy.stats.beta(3, 3)))
    40.0
    """
    prior = as_distribution(prior)
    if is_product(prior):
        return np.diag([prior_information(part) for part in prior])
    if is_multinormal(prior):
        return invert(prior.cov)
    if isinstance(prior, GridPosterior):
        return np.inf if prior.points.ndim == 1 else np.diag([np.inf] * prior.points.shape[1])
    if isinstance(prior, NumericalPosterior):
        law = Law(prior.logpdf, prior.support, landmarks=tuple(prior._law.typical_points()))
    else:
        law = as_law(prior, "the prior")
    name = getattr(getattr(prior, "dist", None), "name", None)
    if name in ("norm", "cosine", "gamma", "beta"):
        shapes, _, scale = prior.dist._parse_args(*prior.args, **prior.kwds)
        if min(shapes, default=3) <= 2:
            return np.inf
        factor = (sum(shapes) - 1) * (sum(shapes) - 2) if name == "beta" else 1
        return factor * (sum(1 / (shape - 2) for shape in shapes) or 1) / scale**2
    return np.inf if law.discrete else _integrated_information(law)


def _integrated_information(law: Law) -> float:
    deciles = law.typical_points()
    centre, spread, (low, high) = deciles[4], deciles[-1] - deciles[0], law.support

    margin, at_ends = 1e-6 * spread, 0.0
    for end, inward in ((low, 1), (high, -1)):
        if np.isfinite(end):
            # The density is taken to be a power of the distance this close to its end.
            outer, inner = law.log_density(end + inward * margin * np.array([1, 0.1]))
            power = (outer - inner) / np.log(10) if inner > -np.inf else np.inf
            if power < 1.01:
                return np.inf
            at_ends += power**2 / (power - 1) * np.exp(outer) / margin if power < np.inf else 0

    def terms(x: Floats) -> Floats:
        room = np.minimum(x - low, high - x)
        reach = np.minimum((spread + np.abs(x - centre)) / 16, room / 2)
        slope = np.nan_to_num(elementwise_derivative(law.log_density, x, reach, 1)) * spread
        slope *= room > margin
        return np.column_stack([slope**2, slope, slope * (x - centre) / spread])

    total, mean, tilt = law.expect(terms, tolerance=1e-8)
    # Integration by parts gives 0 and -1, unless the density jumps somewhere.
    if abs(mean) > 1e-4 or abs(tilt + 1) > 1e-4:
        return np.inf
    return float(total / spread**2 + at_ends)
