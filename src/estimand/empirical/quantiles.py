"""Sample quantiles and order statistics along any axis."""

import numpy as np

from estimand._core import checks, chunks
from estimand._core.typing import Data, Values
from estimand.empirical import _quantiles, short_cuts, weighting
from estimand.empirical.levels import METHOD_CODES, Levels
from estimand.empirical.samples import Axes, Samples
from estimand.empirical.stored import StoredSamples


def quantile(
    a: Data,
    q: Data,
    axis: Axes = None,
    *,
    method: str = "linear",
    weights: Data = None,
    frequencies: Data = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
) -> Values:
    """Sample quantiles, with the shapes and methods of `numpy.quantile`.

    A position that is whole but for rounding counts as whole, so the inverse ECDF at ``k / n`` is
    the k-th order statistic for every k. Infinities and huge values interpolate correctly.

    Parameters
    ----------
    a : array_like
        The data. Masked entries are left out. Without weights, a Dask array or a memory map is
        read in chunks, and the result is still exact.
    q : float or array_like
        Probabilities, from 0 to 1.
    axis : int or tuple of int, optional
        The axes that make up one sample; by default all.
    method : str
        Any of the 13 methods of `numpy.quantile`.
    weights : array_like, optional
        Non-negative weights, shaped like `a` or like its `axis`. Needs ``method="inverted_cdf"``.
    frequencies : array_like, optional
        How often each value occurs, shaped as `weights` is. Works with every method.
    nan_policy : {"propagate", "omit", "raise"}
        Whether a NaN makes its sample's quantiles NaN, is dropped, or is an error.
    keepdims : bool
        Keep the reduced axes, with length 1.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    float or ndarray
        The axes of `q`, then the remaining axes of `a`. Values are float64, except that integers
        keep their dtype under the methods that never interpolate.

    Examples
    --------
    >>> es.quantile([1, 2, 4, 7, 11], [0.25, 0.5, 0.9])
    array([2. , 4. , 9.4])
    >>> print(es.quantile([10, 20, 30], 0.5, frequencies=[3, 2, 1]))
    15.0
    """
    plain = (
        type(a) is np.ndarray
        and axis is workers is None
        and keepdims is False
        and type(method) is type(nan_policy) is str
        and method in METHOD_CODES
        and nan_policy in checks.NAN_POLICIES
    )
    if plain and weights is frequencies is None:
        single = type(q) is float and 0 <= q <= 1
        found = (short_cuts.one if single else short_cuts.several)(a, q, METHOD_CODES[method])
        if found is not None:
            return found
    levels = Levels.checked("q", q, method)
    if weights is not None and method.lower() != "inverted_cdf":
        raise ValueError(
            f"weights need method='inverted_cdf', not {method!r}; "
            "for counts of repeated values, frequencies= works with every method"
        )
    name, mass = weighting.chosen(weights, frequencies)
    if plain and (found := short_cuts.weighted(a, levels, mass, weights is None)) is not None:
        return found
    samples = _as_samples(a, axis, nan_policy, workers, mass is None)
    values = samples.quantiles(levels, name, mass)
    return values.T.reshape(levels.shape + samples.result_shape(keepdims))[()]


def order_statistics(
    a: Data,
    ranks: Data,
    axis: Axes = -1,
    *,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> Values:
    """The values that would stand at the given ranks if each sample were sorted.

    Parameters
    ----------
    a : array_like
        The data. Integers are compared exactly. Masked entries are left out.
    ranks : int or array_like of int
        Ranks, where 1 is the smallest value.
    axis : int, tuple of int or None
        The axes that make up one sample.
    nan_policy : {"raise", "omit", "propagate"}
        Whether a NaN is an error, is dropped, or makes its sample's results NaN.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    scalar or ndarray
        As for `quantile`: the axes of `ranks`, then the remaining axes of `a`.

    Examples
    --------
    >>> es.order_statistics([7, 1, 11, 4, 2], [1, 3, 5])
    array([ 1,  4, 11])
    """
    if (
        type(a) is np.ndarray
        and type(ranks) is type(axis) is int
        and (a.ndim, axis, nan_policy, workers) == (1, -1, "raise", None)
        and 1 <= ranks <= len(a)
        and (found := short_cuts.one(a, ranks, _quantiles.RANKS)) is not None
    ):
        return found
    samples = _as_samples(a, axis, nan_policy, workers, True)
    wanted = checks.floats("ranks", ranks)
    n = samples.size
    checks.require(
        (wanted >= 1) & (wanted <= n) & (wanted == np.floor(wanted)),
        "ranks",
        wanted,
        f"ranks are whole numbers from 1 to the sample size, {n}",
    )
    levels = Levels(wanted.ravel(), wanted.shape, _quantiles.RANKS, 0.0)
    values = samples.quantiles(levels, "frequencies", None)
    return values.T.reshape(levels.shape + samples.result_shape(False))[()]


def _as_samples(a: Data, axis: Axes, nan_policy: str, workers: int | None, plain: bool) -> Samples:
    if plain and type(a) is not np.ndarray and (chunks.is_dask(a) or chunks.is_large_map(a)):
        return StoredSamples(a, axis, nan_policy, workers)
    return Samples(a, axis, nan_policy, workers)
