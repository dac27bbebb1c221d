"""Bounds on a squared norm jointly with a limit on another norm, such as the largest entry."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.typing import Data, Values
from estimand.bounds import tails
from estimand.bounds.noise import Bernstein, SubExponential
from estimand.bounds.quadratic import QuadraticForm, form_law
from estimand.bounds.tails import Chernoff, GaussianZone, Inequality, TwoBranches
from estimand.families.samples import positive


def sup_norm_median(dimension: Data, *, projected: bool = False) -> Values:
    """A radius that holds all entries of a standard normal vector with probability at least 1/2.

    Parameters
    ----------
    dimension : array_like
    projected : bool
        By default the radius is the least one. If true it is ``sqrt(2 log dimension)``, which also
        serves for an orthogonal projection of that rank from any larger space.

    Examples
    --------
    >>> print(es.bounds.sup_norm_median(10).round(6))
    1.831895
    """
    p = positive("dimension", dimension)
    checks.require((p >= 1) & (p == np.floor(p)), "dimension", p, "it must be a whole number")
    least = -ndtri(-np.expm1(-math.log(2) / p) / 2)
    return np.where(projected & (p > 1), np.sqrt(2 * np.log(p)), least)[()]


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedForm(QuadraticForm):
    """Bounds on the chance that ``|P noise|² > z`` *and* ``P² noise`` is within `limit`.

    It is made by `constrained_form`, and has the methods of a `QuadraticForm`.

    Attributes
    ----------
    limit : float
        On the other norm, in the units of the noise.
    median : float
        The median radius in that norm.

    Examples
    --------
    >>> round(es.bounds.constrained_form(1, 10, noise=es.bounds.Bernstein(10, 1 / 3)).limit)
    557
    """

    limit: float = np.inf
    median: float = 0

    def _zone(self, method: str, radius: float) -> GaussianZone:
        law, r = self._normalised, self.median
        mu = 1.0
        if radius < np.inf:
            u = self.limit / self._condition().scale
            mu = self._largest * (2 * radius / (r + math.sqrt(r**2 + 4 * radius * u))) ** 2
        if mu >= 1 - 1e-14:
            return GaussianZone(1, np.inf, np.inf, np.inf)
        z = law.df @ (law.weights / (1 - mu * law.weights))
        exponent = (mu * z + law.df @ np.log1p(-mu * law.weights)) / 2
        return GaussianZone(mu, math.sqrt(z), mu * math.sqrt(z), float(exponent))

    def _inequality(self, method: str, condition: SubExponential) -> Inequality:
        law, radius = self._normalised, self._radius(condition)
        if radius == np.inf or method in ("exact", "laurent-massart"):
            return super()._inequality(method, condition)
        mu = self._zone(method, radius).mu
        capped = Chernoff(law, cap=mu, log_factor=tails.LOG_2)
        if method in ("best", "chernoff"):
            return capped
        return tails.Doubled(TwoBranches.named(method, law, mu), capped)


def constrained_form(
    weights: Data,
    df: Data = 1,
    *,
    noise: SubExponential | Bernstein,
    limit: float | None = None,
    median: float | None = None,
    workers: int | None = None,
) -> ConstrainedForm:
    """Bounds on projected noise whose exponential moments are limited in another norm.

    Independent errors meet their condition entry by entry, so in the sup norm, and that ball is
    far larger than the Euclidean one. The price is a joint event: to bound ``|P noise|²`` alone,
    add the probability that the other norm of ``P² noise`` exceeds `limit`.

    Parameters
    ----------
    weights, df : array_like
        The eigenvalues of P² with their counts, or the symmetric matrix P, whose eigenvalues lie in
        [0, 1]. A projector of rank p is ``1, p``.
    noise : SubExponential or Bernstein
        The radius of the first is in the other norm. The second is used up to ``1 / (2 c)``.
    limit : float, optional
        By default the largest at which the whole tail is Gaussian-like.
    median : float, optional
        A median of the other norm of P times standard normal noise; by default for the sup norm.
    workers : int, optional

    Returns
    -------
    ConstrainedForm

    Examples
    --------
    >>> counts = es.bounds.Bernstein(sigma=10, c=1 / 3)  # centred Poisson, of mean 200
    >>> form = es.bounds.constrained_form(1, 10, noise=counts)
    >>> print(f"{form.threshold(0.05):.0f} {form.limit:.1f}")
    10996 557.1
    """
    if isinstance(noise, Bernstein):
        noise = noise.within(1 / (2 * noise.c) if noise.c else np.inf)
    if not isinstance(noise, SubExponential):
        raise TypeError(f"noise must be a SubExponential or Bernstein, not {type(noise).__name__}")
    law = form_law(weights, df, workers)
    if (law.weights > 1 + 1e-10).any():
        raise ValueError(f"weights reach {law.weights[-1]}, but a sub-projector's are at most 1")
    if median is None:
        # The union bound behind the logarithm needs only that the variances add up to the mean.
        rank_one = law.df.sum() <= 1
        median = sup_norm_median(1) if rank_one else math.sqrt(2 * math.log(max(law.mean(), 2)))
    median = float(positive("median", checks.number("median", median)))
    if limit is None:
        limit = (noise.radius * noise.scale - median) * noise.scale
        if limit <= 0:
            raise ValueError(
                f"the noise's radius times its scale, {noise.radius * noise.scale:.6g}, must "
                f"exceed the median radius {median:.6g}; give a limit, or use quadratic_form"
            )
    else:
        limit = float(positive("limit", checks.number("limit", limit)))
    return ConstrainedForm(law, [noise], 1, limit, median)
