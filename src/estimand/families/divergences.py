"""Entropy, and distances between two laws.

A law here is a frozen SciPy distribution, a `Law`, or a vector of the probabilities of 0, 1, 2, ...
"""

from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Floats, Values
from estimand.families.laws import Law, as_law

UNDERFLOW = -745.0


def _pair(p: Any, q: Any) -> tuple[Law, Law, tuple[float, ...]]:
    """Both laws, and the places where the second one peaks or jumps."""
    first, second = as_law(p, "p"), as_law(q, "q")
    if first.discrete != second.discrete:
        raise ValueError("one law is discrete and the other continuous, so they share no density")
    return first, second, second.landmarks if second.discrete else second.landmarks + second.support


def _escapes(inner: Law, outer: Law) -> bool:
    """Whether `inner` has mass outside the range of `outer`, however far out in its tail."""
    beyond = inner.support[0] < outer.support[0] or inner.support[1] > outer.support[1]
    return inner.points is None and beyond


def check_order(order: Any) -> Floats:
    value = checks.floats("order", order)
    checks.require((value >= 0) & (value <= 1), "order", value, "it must lie in [0, 1]")
    return value


def entropy(p: Any) -> float:
    """The entropy of a law, ``-E log p(X)``, in nats.

    Examples
    --------
    >>> round(es.families.entropy([0.5, 0.5]), 4)
    0.6931
    """
    law = as_law(p, "p")
    return float(-law.expect(law.log_density))


def kl_divergence(p: Any, q: Any) -> float:
    """The Kullback-Leibler divergence ``E_p log(p / q)``; infinite if q misses mass of p.

    Examples
    --------
    >>> round(es.families.kl_divergence(scipy.stats.norm(), scipy.stats.norm(1, 2)), 6)
    0.443147
    """
    first, second, marks = _pair(p, q)
    if _escapes(first, second):
        return np.inf
    lowest = 0.0

    def terms(x: Floats) -> Floats:
        nonlocal lowest
        other = second.log_density(x)
        missed = other == -np.inf
        lowest = other[~missed].min(initial=lowest)
        return np.column_stack([first.log_density(x) - np.where(missed, UNDERFLOW, other), missed])

    value, missed = first.expect(terms, marks=marks)
    # Some of SciPy's log densities are the log of a density, which underflows in its tails.
    if missed and (lowest > UNDERFLOW + 50 or first.points is not None):
        return np.inf
    if missed > 1e-10:
        raise ValueError("the log density of q underflows where p has mass; pass q as a Law")
    return max(float(value), 0.0)


def _log_moment(p: Law, q: Law, marks: tuple[float, ...], power: float) -> float:
    """log E_p (q / p) ** power. The integrand may peak far out in the tails of both laws."""

    def log_term(x: Floats) -> Values:
        mine, other = p.log_density(x), q.log_density(x)
        return np.where(np.minimum(mine, other) > -np.inf, mine + power * (other - mine), -np.inf)

    with np.errstate(all="ignore"):
        return Law(log_term, p.support, p.discrete, p.points, p.landmarks + marks).log_mass()


def hellinger_rate(p: Any, q: Any, order: float = 0.5) -> float:
    """Minus the log of the affinity, the integral of ``p ** (1 - order) * q ** order``.

    It adds over independent observations. The affinity itself is ``exp(-rate)``.

    Examples
    --------
    >>> print(round(es.families.hellinger_rate(scipy.stats.norm(), scipy.stats.norm(2)), 9))
    0.5
    """
    first, second, marks = _pair(p, q)
    power = float(check_order(order))

    def shortfall(x: Floats) -> Values:
        ratio = second.log_density(x) - first.log_density(x)
        return np.where(ratio > -np.inf, -np.expm1(power * np.minimum(ratio, 700)), 1)

    # The first form keeps its digits for near laws, the second for distant ones.
    lost = float(first.expect(shortfall, marks=marks))
    if lost < 0.01:
        return max(float(-np.log1p(-lost)), 0.0)
    return -_log_moment(first, second, marks, power)


def hellinger_distance(p: Any, q: Any) -> float:
    """The Hellinger metric ``sqrt(1 - affinity)``, in [0, 1].

    The integral of ``(sqrt(p) - sqrt(q)) ** 2`` is twice its square.

    Examples
    --------
    >>> print(round(es.families.hellinger_distance([1, 0], [0, 1]), 9))
    1.0
    """
    return float(np.sqrt(-np.expm1(-hellinger_rate(p, q))))


def chi2_divergence(p: Any, q: Any) -> float:
    """The chi-square divergence, the integral of ``(p - q) ** 2 / q``.

    Examples
    --------
    >>> round(es.families.chi2_divergence([0.5, 0.5], [0.2, 0.8]), 9)
    0.5625
    """
    second, first, marks = _pair(q, p)
    if _escapes(first, second):
        return np.inf
    if first.points is not None:
        missed = second.log_density(first.points) == -np.inf
        if (missed & (first.log_density(first.points) > -np.inf)).any():
            return np.inf
    if (log_moment := _log_moment(second, first, marks, 2)) > 0.01:
        return float(np.expm1(log_moment)) if log_moment < 709 else np.inf
    return float(
        second.expect(
            lambda x: np.expm1(np.minimum(first.log_density(x) - second.log_density(x), 350)) ** 2,
            marks=marks,
        )
    )


def kolmogorov_distance(p: Any, q: Any) -> float:
    """The largest gap between the distribution functions of two SciPy distributions.

    Both sides of every jump are examined.

    Examples
    --------
    >>> coins, curve = scipy.stats.binom(100, 0.5), scipy.stats.norm(50, 5)
    >>> round(es.families.kolmogorov_distance(coins, curve), 7)
    0.0397946
    """
    levels = np.append(np.arange(1, 4096) / 4096, [1e-12, 1e-9, 1e-6, 1 - 1e-6, 1 - 1e-9])
    grid = np.concatenate([(d.ppf if hasattr(d, "ppf") else d.icdf)(levels) for d in (p, q)])
    checks.require(~np.isnan(grid), "a quantile", grid, "the parameters must lie in their space")
    for _ in range(6):
        grid = np.unique(np.append(grid, np.nextafter(grid, -np.inf)))
        gaps = np.abs(p.cdf(grid) - q.cdf(grid))
        best = int(gaps.argmax())
        around = np.linspace(grid[max(best - 2, 0)], grid[min(best + 2, len(grid) - 1)], 200)
        grid = np.concatenate([around, np.round(around), grid[best : best + 1]])
    return float(gaps[best])
