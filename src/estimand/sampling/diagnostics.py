"""How far the draws of Markov chains can be trusted, and intervals from them."""

from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv, ndtr

from estimand._core import checks, sorting
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.empirical import quantile as sample_quantile
from estimand.sampling._mixing import centre_chains, shortest_windows
from estimand.sampling.mixing import FEWEST_DRAWS, Quantity, lagged_sums, measure

_SIZES = {"bulk": Quantity.bulk_size, "tail": Quantity.tail_size, "mean": Quantity.mean_size}
_REDUCTIONS = {"rank": Quantity.rank_reduction, "split": Quantity.split_reduction}
INTERVAL_METHODS = ("equal_tailed", "shortest")


def ess(draws: Data, *, method: str = "bulk", workers: int | None = None) -> Values:
    """The effective sample size: how many independent draws would be as informative.

    Parameters
    ----------
    draws : array_like or Chains
        Of shape (chain, draw, ...); a vector is one chain.
    method : {"bulk", "tail", "mean"}
        For the normal scores of the ranks, for the 5% and 95% quantiles, or for the mean.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    float or ndarray
        One value for each quantity; NaN, with a warning, for one that never moves.

    Examples
    --------
    >>> draws = np.random.default_rng(1).normal(size=(4, 1000))
    >>> print(3500 < es.ess(draws) < 4500)
    True
    """
    return _announced(draws, _SIZES[checks.option("method", method, _SIZES)], workers)


def rhat(draws: Data, *, method: str = "rank", workers: int | None = None) -> Values:
    """The split R-hat, which is under 1.01 for chains that have mixed.

    Parameters
    ----------
    draws, workers
        As for `ess`.
    method : {"rank", "split"}
        The larger of those for the normal scores of the draws and of their distances from the
        median, or the classical one for the draws themselves.

    Returns
    -------
    float or ndarray
        One value for each quantity; NaN, with a warning, for one that never moves.

    Examples
    --------
    >>> draws = np.random.default_rng(1).normal(size=(4, 1000))
    >>> print(es.rhat(draws) < 1.01, es.rhat(draws + [[0], [0], [0], [1]]) < 1.01)
    True False
    """
    return _announced(draws, _REDUCTIONS[checks.option("method", method, _REDUCTIONS)], workers)


def spread(quantity: Quantity) -> float:
    """The standard deviation, in any units."""
    gaps = quantity.draws - quantity.draws[0, 0]
    unit = np.abs(gaps).max() or 1.0
    return float((gaps / unit).std(ddof=1) * unit)


def mcse(draws: Data, *, quantile: float | None = None, workers: int | None = None) -> Values:
    """The Monte Carlo standard error of the mean of the draws, or of one of their quantiles.

    Parameters
    ----------
    draws, workers
        As for `ess`.
    quantile : float, optional
        Its level.

    Examples
    --------
    >>> print(es.sampling.mcse(np.random.default_rng(1).normal(size=(4, 2500))).round(2))
    0.01
    """
    if quantile is None:
        return _announced(draws, lambda q: spread(q) / q.mean_size() ** 0.5, workers)
    if not 0 < (level := checks.number("quantile", quantile)) < 1:
        raise ValueError(f"quantile must lie between 0 and 1, not {level}")

    def error(quantity: Quantity) -> float:
        size, ordered = quantity.quantile_size(level), quantity.ordered
        if np.isnan(size):
            return np.nan
        shares = betaincinv(size * level + 1, size * (1 - level) + 1, ndtr([-1, 1]))
        low, high = np.clip(shares * len(ordered) - 1, 0, len(ordered) - 1)
        return float(ordered[int(np.ceil(high))] - ordered[int(low)]) / 2

    return _announced(draws, error, workers)


def autocorrelation(draws: Data) -> Floats:
    """The autocorrelations within chains at lags 0, 1, 2, ..., along the first axis.

    Examples
    --------
    >>> es.sampling.autocorrelation([1, -1, 1, -1]).round(2)
    array([ 1.  , -0.75,  0.5 , -0.25])
    """
    array = _checked(draws)
    columns = np.array(array.reshape(*array.shape[:2], -1).transpose(2, 0, 1), order="C")
    out = np.full(columns.shape[::2], np.nan)
    for column, row in zip(columns, out, strict=True):
        if centre_chains(column, True)[1] > 0:
            sums = lagged_sums(column)
            np.divide(sums, sums[0], out=row)
    _warned(out[:, 0])
    return out.T.reshape(array.shape[1:])


def credible_interval(
    draws: Data, confidence_level: float = 0.95, *, method: str = "equal_tailed"
) -> Interval:
    """The interval that holds this share of each quantity's draws.

    Parameters
    ----------
    draws : array_like or Chains
        Of shape (chain, draw, ...); a vector is one chain.
    confidence_level : float
    method : {"equal_tailed", "shortest"}
        For a density with one peak, the shortest is the highest-density interval.

    Examples
    --------
    >>> print(*es.sampling.credible_interval([0, 1, 2, 3, 50], 0.6, method="shortest"))
    0.0 3.0
    """
    array, level = _checked(draws, 1), checks.confidence_level(confidence_level)
    if checks.option("method", method, INTERVAL_METHODS) == "equal_tailed":
        return Interval(*sample_quantile(array, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1)))

    ordered = np.array(array.reshape(-1, array[0, 0].size).T, order="C")
    if ordered.shape[1] < 1 << 17:
        ordered.sort()
    else:
        ordered = np.array([sorting.sort(row, None) for row in ordered])
    ends = np.empty((2, len(ordered)))
    shortest_windows(ordered, min(int(level * ordered.shape[1]), ordered.shape[1] - 1), ends)
    return Interval(*ends.reshape(2, *array.shape[2:]))


def _checked(draws: Data, fewest: int = FEWEST_DRAWS) -> Floats:
    given = draws.draws if hasattr(draws, "acceptance_rate") else draws
    array = checks.floats("draws", given)
    array = array if array.ndim > 1 else array.reshape(1, -1)
    checks.require(np.isfinite(array), "draws", array, "draws must be finite")
    if array.shape[1] < fewest or array.size == 0:
        raise ValueError(
            f"draws must have the shape (chain, draw, ...), with at least {fewest} draws, "
            f"not {array.shape}"
        )
    return array


def _announced(draws: Data, of: Callable[[Quantity], float], workers: int | None) -> Values:
    return _warned(measure(_checked(draws), of, workers=workers)[0])


def _warned(values: Values) -> Values:
    if np.isnan(values).any():
        warn("a quantity never moves in these chains, so its diagnostic is NaN")
    return values
