"""The joint law of uniform order statistics, and the exact bands that follow from it."""

import functools
import math

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.empirical import _crossing

LARGEST_SAMPLE = 100_000


def uniform_order_cdf(upper: Data, *, lower: Data = None) -> float:
    """The probability that each order statistic of n uniform values is at most its own bound.

    The recursion has no subtraction, so tiny probabilities keep their relative accuracy. For any
    other continuous law, pass its distribution function at the bounds.

    Parameters
    ----------
    upper : array_like
        One bound for each of up to 100,000 order statistics. They need not rise.
    lower : array_like, optional
        Bounds from below, which must hold too.

    Returns
    -------
    float

    Examples
    --------
    >>> round(es.empirical.uniform_order_cdf([0.2, 0.5, 0.7]), 12)
    0.194
    """
    high = checks.vector("upper", checks.floats("upper", upper))
    n = len(high)
    low = np.zeros(n) if lower is None else checks.vector("lower", checks.floats("lower", lower))
    checks.kept_rows({"upper": high, "lower": low}, [], "raise")
    if n > LARGEST_SAMPLE:
        raise ValueError(f"the joint law is limited to {LARGEST_SAMPLE:,} values, not {n:,}")
    if n == 0:
        return 1.0
    high = np.minimum.accumulate(high.clip(0, 1)[::-1])[::-1]
    low = np.maximum.accumulate(low.clip(0, 1))
    # Paths of negligible probability are most of the work, and matter only to a tiny result.
    # By Massart's bound, they include all that stray further than `reach`.
    reach, ranks = math.sqrt(41 * n), np.arange(n)
    near = np.maximum(n * low, ranks - reach), np.minimum(n * high, ranks + 1 + reach)
    found = _crossing.probability_within(*near, 1e-35)
    return found if found > 1e-12 else _crossing.probability_within(n * low, n * high, 1e-305)


def dkw_radius(n: int, level: float) -> float:
    return math.sqrt(math.log(2 / (1 - level)) / (2 * n))


@functools.lru_cache(maxsize=256)
def kolmogorov_radius(n: int, level: float) -> float:
    """The distance within which the whole ECDF stays with probability `level`."""
    from scipy.optimize import brentq

    def excess(distance: float) -> float:
        out = np.empty(1)
        _crossing.kolmogorov_sf(n, np.array([distance]), 2, out)
        return float(out[0] - (1 - level))

    widest = min(1.01 * dkw_radius(n, level), 1)
    if n > 10**7:
        # The exact tail is a sum of n terms, and this is within 1e-8 of it.
        from scipy.special import kolmogi

        return float(kolmogi(1 - level) / math.sqrt(n) - 1 / (6 * n))
    return float(brentq(excess, 0.5 / n, widest, xtol=1e-14 * widest))


def local_level_limits(n: int, local: float) -> Floats:
    """For counts 0 to n, the lower limit that each uniform order statistic misses with `local`."""
    from scipy.special import betaincinv

    ranks = np.arange(1, n + 1)
    return np.append(0, betaincinv(ranks, ranks[::-1], local))


@functools.lru_cache(maxsize=256)
def local_level(n: int, level: float) -> float:
    """The chance with which each limit may be missed, if all are to hold with `level`."""
    from scipy.optimize import brentq

    if n > LARGEST_SAMPLE:
        raise ValueError(
            f"the band of equal local levels is limited to {LARGEST_SAMPLE:,} observations, "
            f"not {n:,}; method='ks' is exact too"
        )
    miss = 1 - level
    if miss < 1e-9:
        raise ValueError("the band of equal local levels needs a confidence_level below 1 - 1e-9")

    def excess(log_local: float) -> float:
        low = n * local_level_limits(n, math.exp(log_local))[1:]
        inside = _crossing.probability_within(low, n - low[::-1], 1e-18)
        return math.log(max(1 - inside, 1e-300) / miss)

    # Bonferroni's bound, and the level of one pair of limits, bracket the answer.
    ends = math.log(miss / (2.1 * n)), math.log(min(miss / 1.9, 0.5))
    return math.exp(brentq(excess, *ends, xtol=1e-11))
