"""Effective sample size and R-hat.

Both follow Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021), "Rank-normalization, folding,
and localization". Internally the draws are arranged as (quantity, chain, draw).
"""

import numpy as np
import scipy.fft
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values
from estimand.empirical import quantile

_FEWEST_DRAWS = 4


def ess(draws: Data, *, method: str = "bulk") -> Values:
    """The effective sample size: how many independent draws would be as informative.

    Parameters
    ----------
    draws : array_like
        Of shape (chain, draw, ...); a vector is one chain.
    method : {"bulk", "tail", "mean"}
        For the normal scores of the ranks, for the 5% and 95% quantiles, or for the mean.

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
    method = checks.option("method", method, ("bulk", "tail", "mean"))
    return _announced(effective_size(_checked(draws), method))


def rhat(draws: Data) -> Values:
    """The rank-normalised split R-hat, which is under 1.01 for chains that have mixed.

    Parameters
    ----------
    draws : array_like
        Of shape (chain, draw, ...); a vector is one chain.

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
    return _announced(scale_reduction(_checked(draws)))


def _checked(draws: Data) -> Floats:
    array = np.atleast_2d(checks.floats("draws", draws))
    checks.require(np.isfinite(array), "draws", array, "draws must be finite")
    if array.shape[1] < _FEWEST_DRAWS or array.size == 0:
        raise ValueError(
            f"draws must have the shape (chain, draw, ...), with at least {_FEWEST_DRAWS} draws, "
            f"not {array.shape}"
        )
    return array


def _announced(values: Floats) -> Values:
    if np.isnan(values).any():
        warn("a quantity never moves in these chains, so its diagnostic is NaN")
    return values[()]


def effective_size(draws: Floats, method: str) -> Floats:
    if draws.shape[1] < _FEWEST_DRAWS:
        return np.full(draws.shape[2:], np.nan)
    halves = _halves(draws)
    if method == "tail":
        ends = quantile(draws.reshape(*draws.shape[:2], -1), [0.05, 0.95], axis=(0, 1))
        sizes = np.fmin(*(_geyer(1.0 * (halves <= end[:, None, None])) for end in ends))
    else:
        sizes = _geyer(_normal_scores(halves) if method == "bulk" else halves)
    return sizes.reshape(draws.shape[2:])


def scale_reduction(draws: Floats) -> Floats:
    if draws.shape[1] < _FEWEST_DRAWS:
        return np.full(draws.shape[2:], np.nan)
    halves = _halves(draws)
    folded = np.abs(halves - quantile(halves, 0.5, axis=(1, 2), keepdims=True))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [np.divide(*_variances(_normal_scores(x))) for x in (halves, folded)]
    return np.asarray(np.sqrt(np.fmax(*ratios))).reshape(draws.shape[2:])


def _halves(draws: Floats) -> Floats:
    chains = np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)
    half = draws.shape[1] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)


def _normal_scores(x: Floats) -> Floats:
    """Blom's scores of the mid-ranks within each quantity."""
    rows = x.reshape(len(x), -1)
    n = rows.shape[1]
    order = np.argsort(rows, axis=1) + n * np.arange(len(rows))[:, None]
    ordered = rows.take(order)
    begins = np.ones(rows.shape, dtype=bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(begins)
    lengths = np.diff(starts, append=rows.size)
    by_doubled_rank = ndtri((np.arange(2 * n + 1) / 2 - 0.375).clip(0) / (n + 0.25))
    scores = np.empty(rows.size)
    scores[order.ravel()] = np.repeat(by_doubled_rank[2 * (starts % n) + lengths + 1], lengths)
    return scores.reshape(x.shape)


def _variances(x: Floats) -> tuple[Floats, Floats]:
    """The pooled estimate of each quantity's variance, and the mean variance within chains."""
    n = x.shape[2]
    # Subtracting a draw makes the variance of a constant exactly zero.
    within = (x - x[..., :1]).var(axis=2, ddof=1).mean(axis=1)
    between = (x - x[:, :1, :1]).mean(axis=2).var(axis=1, ddof=1)
    return within * (n - 1) / n + between, within


def _geyer(x: Floats) -> Floats:
    """Effective sizes from Geyer's initial monotone sequence of autocorrelation pairs."""
    _, n_chains, n = x.shape
    pooled, within = _variances(x)
    length = scipy.fft.next_fast_len(2 * n, real=True)
    spectra = scipy.fft.rfft(x - x.mean(axis=2, keepdims=True), length)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    autocovariance = scipy.fft.irfft(power, length)[:, :n] / n
    rho = 1 - (within[:, None] - autocovariance) / np.where(pooled > 0, pooled, np.nan)[:, None]
    rho[:, 0] = 1

    n_pairs = max((n - 3) // 2, 0) + 1
    even = rho[:, 0 : 2 * n_pairs : 2]
    pairs = even + rho[:, 1 : 2 * n_pairs : 2]
    ended = ~(pairs > 0)
    ended[:, -1] = True
    rows, stop = np.arange(len(x)), ended.argmax(axis=1)
    kept = np.where(np.arange(n_pairs) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0)
    last = np.where(pairs[rows, stop] >= 0, even[rows, stop], np.maximum(even[rows, stop], 0))
    time = np.maximum(2 * kept.sum(axis=1) - 1 + last, 1 / np.log10(n_chains * n))
    return np.where(pooled > 0, n_chains * n / time, np.nan)
