"""The Kolmogorov-Smirnov and Cramér-von Mises tests."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import kolmogorov, ndtr

from estimand._core import checks, sorting, threads
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Values
from estimand.empirical._crossing import kolmogorov_sf
from estimand.empirical._ranks import any_nan
from estimand.empirical.samples import Axes
from estimand.hypotests import _distances, cramer_law
from estimand.hypotests.arguments import ALTERNATIVES, side_of
from estimand.hypotests.batches import Batch

_INITIALS = {name[0]: name for name in ALTERNATIVES}
_BAD_CDF = "cdf gave NaN, as it does for parameters outside their space"
_NOT_A_CDF = "cdf is no distribution function: at the sorted data it falls, or leaves [0, 1]"
_LARGEST_AUTOMATIC, _LARGEST_EXACT = 10_000, 20_000_000

# For a small sample, SciPy's `cdf` methods take longer to read their arguments than a test takes.
STANDARD_CDFS: dict[str, Callable[[Floats], Floats]] = {
    "norm_gen": ndtr,
    "uniform_gen": lambda z: np.minimum(np.maximum(z, 0), 1),
    "expon_gen": lambda z: -np.expm1(-np.maximum(z, 0)),
}


@dataclass(frozen=True, repr=False, eq=False)
class KstestResult(TestResult):
    """The result of a Kolmogorov-Smirnov test.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    statistic_location : float or ndarray
        The smallest observation at which the distance is reached.
    statistic_sign : int or ndarray
        1 if the (first) ECDF lies above the other function there, and -1 if below.

    Examples
    --------
    >>> print(es.ks_2samp([1, 2, 3], [4, 5, 6]).statistic_location)
    3.0
    """

    statistic_location: Values
    statistic_sign: Values


def _ks_result(found: Sequence[Values], location: Values) -> KstestResult:
    sign = found[3]
    if sign.ndim == 0:
        sign = np.int8(sign) if sign == sign else sign
    elif not np.isnan(sign).any():
        sign = sign.astype(np.int8)
    return KstestResult(found[0], found[1], location, sign)


def _side(alternative: str) -> int:
    """SciPy reads only the first letter here, so that "two_sided" and "g" are in use."""
    initial = alternative[:1].lower() if isinstance(alternative, str) else ""
    return side_of(_INITIALS.get(initial, alternative))


def _standard_form(cdf: Any, args: tuple[Any, ...]) -> tuple[Any, float, float] | None:
    """For a method of one of the `STANDARD_CDFS` laws: its function, location and scale."""
    law = getattr(cdf, "__self__", None)
    family, given = getattr(law, "dist", law), {}
    kind = type(family)
    if kind.__name__ not in STANDARD_CDFS or not kind.__module__.startswith("scipy.stats"):
        return None
    if family is not law:
        args, given = (*law.args, *args), law.kwds  # type: ignore[union-attr]
    given = dict(zip(("loc", "scale"), args, strict=False), **given)
    loc, scale = given.get("loc", 0), given.get("scale", 1)
    plain = isinstance(loc, float | int) and isinstance(scale, float | int) and scale > 0
    if plain and cdf.__name__ == "cdf" and len(args) <= 2:
        return STANDARD_CDFS[kind.__name__], loc, scale
    return None


def _probabilities(cdf: Any, args: Any, workers: int | None) -> Callable[[Floats], Floats]:
    """The null distribution function, with infinity in place of NaN, which means missing."""
    if isinstance(cdf, str):
        law = getattr(import_module("scipy.stats"), cdf.lower(), None)
        if not hasattr(law, "rvs"):
            raise ValueError(f"cdf must name a distribution of scipy.stats, not {cdf!r}")
        cdf = law.cdf  # type: ignore[union-attr]
    if not callable(cdf):
        raise TypeError(f"cdf must be a function, such as scipy.stats.norm.cdf, not {cdf!r}")
    standard = _standard_form(cdf, args := tuple(args) if np.iterable(args) else (args,))

    def evaluate(x: Floats) -> Floats:
        if standard is None:
            values = checks.floats("the value of cdf", cdf(x.copy(), *args))
        else:
            function, loc, scale = standard
            z = x if loc == 0 and scale == 1 else (x - loc) / scale
            values = function(z) if x.size < 1 << 17 else _in_chunks(function, z, workers)
        if values.shape != x.shape:
            raise ValueError(f"cdf gave shape {values.shape} for points of shape {x.shape}")
        values = checks.contiguous(values).reshape(-1, x.shape[-1])
        return np.where(np.isnan(values), np.inf, values) if any_nan(values) else values

    return evaluate


def _in_chunks(function: Callable[[Floats], Floats], z: Floats, workers: int | None) -> Floats:
    flat, out = z.ravel(), np.empty(z.size)
    threads.run(lambda c: np.copyto(out[c], function(flat[c])), sorting.chunks_of(z.size), workers)
    return out.reshape(z.shape)


def ks_1samp(
    x: Data,
    cdf: Any,
    args: Sequence[Any] = (),
    alternative: str = "two-sided",
    method: str = "auto",
    *,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
    mode: str | None = None,
) -> KstestResult:
    """Kolmogorov's test of a fully specified continuous law, as `scipy.stats.ks_1samp`.

    Parameters
    ----------
    x : array_like
        The sample. Masked entries are left out.
    cdf : callable or str
        The distribution function, or the name of a law in `scipy.stats`. It is called once, as
        ``cdf(points, *args)``, with the sorted samples along the last axis.
    args : tuple
    alternative : {"two-sided", "less", "greater"}
        Where the true distribution function lies against `cdf`. So "greater" means smaller values.
    method : {"auto", "exact", "approx", "asymp"}
        For two sides: the law at this sample size (the first two), twice the one-sided p-value, or
        the limiting law. One-sided p-values are always exact.
    axis, nan_policy, keepdims, workers
        As for `ttest_1samp`.
    mode : str, optional
        SciPy's other name for `method`.

    Returns
    -------
    KstestResult

    Examples
    --------
    >>> print(np.round(es.ks_1samp([0.1, 0.2, 0.3, 0.4, 0.9], scipy.stats.uniform.cdf), 6))
    [0.4    0.3088]
    """
    side = _side(alternative)
    method = checks.option("method", mode or method, ("auto", "exact", "approx", "asymp"))
    batch = Batch({"x": x}, axis, nan_policy, keepdims, workers)
    batch.sort_and_pair_with(_probabilities(cdf, args, workers))
    sides = 1 if side else 0 if method == "approx" else 2

    def solve(rows: list[Floats], out: Floats) -> None:
        n = rows[0].shape[1]
        if not _distances.kolmogorov(rows[0], rows[1], side, out):
            raise ValueError(_NOT_A_CDF)
        if method == "asymp" and not side:
            out[:, 1] = kolmogorov(out[:, 0] * math.sqrt(n))
        else:
            kolmogorov_sf(n, out[:, 0], sides, out[:, 1])

    found = batch.solve(solve, 4, _BAD_CDF, 20 * batch.rows[0].shape[1])
    return _ks_result(found, found[2])


def ks_2samp(
    data1: Data,
    data2: Data,
    alternative: str = "two-sided",
    method: str = "auto",
    *,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
    mode: str | None = None,
) -> KstestResult:
    """Smirnov's test that two samples have one law, called as `scipy.stats.ks_2samp` is.

    Parameters
    ----------
    data1, data2 : array_like
        The samples. Integers are compared exactly. Masked entries are left out.
    alternative : {"two-sided", "less", "greater"}
        Where the first distribution function lies against the second.
    method : {"auto", "exact", "asymp"}
        The exact p-value is conditional on the ties, and is the default up to 10,000 observations
        in each sample. The asymptotic one is conservative if there are ties.
    axis, nan_policy, keepdims, workers
        As for `ttest_1samp`.
    mode : str, optional
        SciPy's other name for `method`.

    Returns
    -------
    KstestResult

    Examples
    --------
    >>> print(np.round(es.ks_2samp([1, 1, 1, 1, 2, 2, 3], [1, 2, 3, 3, 3, 3, 4, 4]), 4))
    [0.6071 0.0591]
    """
    side = _side(alternative)
    method = checks.option("method", mode or method, ("auto", "exact", "asymp"))
    batch = Batch({"data1": data1, "data2": data2}, axis, nan_policy, keepdims, workers)
    decoded = batch.keep_order_exactly()

    def solve(rows: list[Floats], out: Floats) -> None:
        m, n = rows[0].shape[1], rows[1].shape[1]
        exact = method == "exact" or (method == "auto" and max(m, n) <= _LARGEST_AUTOMATIC)
        if exact and m + n > _LARGEST_EXACT:
            raise ValueError(
                f"an exact test is limited to {_LARGEST_EXACT:,} observations; use method='asymp'"
            )
        x, y = sorting.sort_each(rows, workers)
        _distances.smirnov(x, y, side, exact, out)
        if exact:
            return
        size = m * n / (m + n)
        if side == 0:
            kolmogorov_sf(max(round(size), 1), out[:, 0], 2, out[:, 1])
        else:
            # Hodges's correction of the limit, "The significance probability of the Smirnov
            # two-sample test", 1958.
            z, skew = math.sqrt(size) * out[:, 0], (m + n + min(m, n)) / math.sqrt(m * n * (m + n))
            out[:, 1] = np.exp(-2 * z * (z + skew / 3))

    found = batch.solve(solve, 4, "", 8 * batch.rows[0].shape[1])
    location = found[2]
    if decoded is not None:
        empty = np.isnan(location)
        location = decoded[np.where(empty, 0, location).astype(np.intp)]
        location = np.where(empty, np.nan, location)[()] if empty.any() else location
    return _ks_result(found, location)


def cramervonmises(
    rvs: Data,
    cdf: Any,
    args: Sequence[Any] = (),
    *,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
) -> TestResult:
    """The Cramér-von Mises test of a fully specified law, as `scipy.stats.cramervonmises`.

    The p-value is Csörgő and Faraway's approximation at this sample size. In the far tail, where
    that fails, it is a large-deviation form that keeps falling to the end of the range, with a
    relative error of up to about a tenth.

    Parameters
    ----------
    rvs : array_like
        The sample, of at least two observations. Masked entries are left out.
    cdf, args
        As for `ks_1samp`.
    axis, nan_policy, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    TestResult

    Examples
    --------
    >>> print(es.cramervonmises([0.1, 0.2, 0.3, 0.4, 0.9], "uniform").statistic.round(6))
    0.156667
    """
    batch = Batch({"rvs": rvs}, axis, nan_policy, keepdims, workers)
    batch.sort_and_pair_with(_probabilities(cdf, args, workers))

    def solve(rows: list[Floats], out: Floats) -> None:
        if not _distances.cramer_von_mises(rows[1], out):
            raise ValueError(_NOT_A_CDF)
        cramer_law.fill_pvalues(rows[1].shape[1], out)

    found = batch.solve(solve, 2, f"a sample has one observation, or {_BAD_CDF}")
    return TestResult(found[0], found[1])
