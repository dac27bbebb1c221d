"""Bounds on the excess, ``L(estimate) - L(truth) = n K(estimate, truth)``, and on a mean's error.

Those on the excess hold for every n, in every one-parameter exponential family.
"""

import numpy as np
from scipy.special import gamma, poch

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families.samples import positive

ALTERNATIVES = ("two-sided", "less", "greater")


def _factor(alternative: str, constant: Data) -> Floats:
    sides = 2 if checks.option("alternative", alternative, ALTERNATIVES) == "two-sided" else 1
    return sides * positive("constant", constant)


def _miss_rate(confidence_level: Data) -> Floats:
    level = checks.floats("confidence_level", confidence_level)
    rule = "it must lie between 0 and 1, as 0.95 does"
    checks.require((level > 0) & (level < 1), "confidence_level", level, rule)
    return 1 - level


def deviation_bound(
    z: Data, *, alternative: str = "two-sided", rate: Data = 1, constant: Data = 1
) -> Values:
    """A bound on the probability that the excess passes z: ``2 constant exp(-rate z)``, at most 1.

    Parameters
    ----------
    z : array_like
    alternative : {"two-sided", "less", "greater"}
        On one side of the truth the factor 2 goes. That bound also holds for the log likelihood
        ratio of any fixed parameter to the truth.
    rate, constant : array_like
        For a wrong family, such that ``E exp(rate (L(t) - L(truth))) <= constant`` at both ends t
        of the concentration interval. Gaussian data whose variance is f times the assumed one have
        rate 1 / f.

    Examples
    --------
    >>> print(es.bounds.deviation_bound(np.log(40)).round(12))
    0.05
    """
    level = checks.floats("z", z)
    checks.require(level == level, "z", level, "it must be a number")
    exponent = np.log(_factor(alternative, constant)) - positive("rate", rate) * level
    return np.exp(np.minimum(exponent, 0))


def critical_excess(
    confidence_level: Data = 0.95,
    *,
    alternative: str = "two-sided",
    rate: Data = 1,
    constant: Data = 1,
) -> Values:
    """The z at which `deviation_bound` is ``1 - confidence_level``.

    Examples
    --------
    >>> print(round(es.bounds.critical_excess(0.95), 4))
    3.6889
    """
    logarithm = np.log(_factor(alternative, constant) / _miss_rate(confidence_level))
    return np.maximum(logarithm, 0) / positive("rate", rate)


def excess_moment_bound(power: Data) -> Values:
    """A bound on ``E excess ** power``: twice ``Gamma(power + 1)``.

    Examples
    --------
    >>> print(es.bounds.excess_moment_bound(2))
    4.0
    """
    return 2 * gamma(positive("power", power) + 1)


def excess_exponential_moment_bound(lam: Data) -> Values:
    """A bound on ``E exp(lam * excess)``, for lam in [0, 1): ``(1 + lam) / (1 - lam)``.

    Examples
    --------
    >>> print(es.bounds.excess_exponential_moment_bound(0.5))
    3.0
    """
    value = checks.floats("lam", lam)
    checks.require((value >= 0) & (value < 1), "lam", value, "it must lie in [0, 1)")
    return (1 + value) / (1 - value)


def gaussian_error_moment(power: Data, variance: Data = 1, n: Data = 1) -> Values:
    """``E |mean - truth| ** power``, exactly, for the mean of n normal observations.

    Examples
    --------
    >>> print(es.bounds.gaussian_error_moment(4).round(9))
    3.0
    """
    half = positive("power", power) / 2
    return poch(0.5, half) * (2 * positive("variance", variance) / positive("n", n)) ** half


def _variance(variance: Data) -> Floats:
    value = checks.floats("variance", variance)
    checks.require((value >= 0) & (value < np.inf), "variance", value, "it must be finite and >= 0")
    return value


def chebyshev_bound(margin: Data, variance: Data, n: Data = 1) -> Values:
    """Chebyshev's bound on the probability that a mean of n observations errs by over `margin`.

    Examples
    --------
    >>> print(es.bounds.chebyshev_bound(0.5, 1, n=80))
    0.05
    """
    return np.minimum(_variance(variance) / (positive("n", n) * positive("margin", margin) ** 2), 1)


def chebyshev_sample_size(margin: Data, variance: Data, confidence_level: Data = 0.95) -> Values:
    """The least n at which `chebyshev_bound` is at most ``1 - confidence_level``.

    Examples
    --------
    >>> print(es.bounds.chebyshev_sample_size(0.1, 1))
    2000.0
    """
    miss = _miss_rate(confidence_level)
    needed = _variance(variance) / (miss * positive("margin", margin) ** 2)
    # A size that is whole but for the rounding of the level counts as whole.
    return np.maximum(np.ceil(needed * (1 - 1e-15 / miss)), 1)
