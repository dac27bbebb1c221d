"""Draws as functions of uniform numbers, and back."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.typing import Array, Data, Floats, Seed, Values
from estimand.families.laws import probabilities
from estimand.families.numerical import as_bounds
from estimand.families.roots import last_inside
from estimand.families.samples import positive
from estimand.sampling.draws import shape_of

Function = Callable[[Floats], Data]
_CHUNK = 1 << 14


def open_uniforms(rng: Seed, shape: tuple[int, ...]) -> Floats:
    """Never 0, so that no draw is an infinite end of a support."""
    return np.asarray(np.maximum(np.random.default_rng(rng).random(shape), 2.0**-54))


def _evaluate(name: str, function: Function, x: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values = checks.floats(f"the value of {name}", function(x.flatten()))
    if values.size != x.size:
        raise ValueError(f"{name} must return one value for each entry of an array")
    if np.isnan(values).any():
        advice = "; pass its support" * (name == "cdf")
        raise ValueError(f"{name} is nan at {x.flat[np.isnan(values).argmax()]}{advice}")
    return values.reshape(x.shape)


def _search(cdf: Function, levels: Floats, low: Values, high: Values) -> Floats:
    start = np.broadcast_to(low, levels.shape)
    below = last_inside(lambda x: cdf(x) < levels, start, high)
    return np.where(cdf(start) >= levels, start, np.nextafter(below, high))


def _spanning_nodes(cdf: Function, support: Data, count: int) -> Floats:
    """Points beyond every level, and `count` quantiles, each with the float before it, which shows
    whether it is an atom."""
    low, high = as_bounds(support, 1)[0]
    # Growing steps meet the ends before a formula can overflow.
    reach, origin, ends = 16.0 ** np.arange(-60, 256), np.clip(0, low, high), []
    for side, level, bound in ((-1, 0, low), (1, 1, high)):
        for points in np.split(np.clip(origin + side * reach, low, high), [60, *range(64, 316, 4)]):
            if (met := np.abs(cdf(points) - level) <= (2.0**-54, 2.0**-50)[level]).any():
                break
        if not met.any() and not (side < 0 and np.isfinite(bound)):
            raise ValueError(f"cdf must tend to {level}, but ends at {cdf(points)[-1]}")
        ends.append(points[met.argmax()] if met.any() else bound)
    nodes = _search(cdf, np.arange(1, count) / count, *ends) if count > 1 else np.empty(0)
    return np.unique(np.r_[ends, nodes, np.nextafter(nodes, ends[0])])


class CdfInverse:
    """The quantile function of any cdf, to the resolution of the levels: secant steps between
    sorted nodes that span it, and bisection where those do not settle."""

    def __init__(self, cdf: Function, nodes: Floats) -> None:
        self.cdf, self.nodes, levels = cdf, nodes, cdf(nodes)
        if (falls := np.diff(levels) < -1e-12).any():
            raise ValueError(f"cdf must not fall, but does after {nodes[falls.argmax()]}")
        self.levels = np.maximum.accumulate(levels)

    def __call__(self, levels: Floats) -> Floats:
        upper = np.minimum(self.levels.searchsorted(levels), len(self.nodes) - 1)
        out, lower = self.nodes[upper], np.maximum(upper - 1, 0)
        rows = np.flatnonzero(np.nextafter(self.nodes[lower], out) < out)
        low, high, wanted = self.nodes[lower[rows]], out[rows], levels[rows]
        x, miss = low, self.levels[lower[rows]] - wanted
        last, last_miss = high, self.levels[upper[rows]] - wanted
        for _ in range(10):
            if not len(rows):
                return out
            with np.errstate(all="ignore"):
                secant = x - miss * (x - last) / (miss - last_miss)
            last, last_miss, x = x, miss, np.fmin(np.fmax(secant, low), high)
            out[rows], miss = x, self.cdf(x) - wanted
            if not (unsettled := np.abs(miss) > 2.0**-50 * wanted).all():
                kept = np.flatnonzero(unsettled)
                state = low, high, wanted, x, miss, last, last_miss
                low, high, wanted, x, miss, last, last_miss = (values[kept] for values in state)
                rows = rows[kept]
        if len(rows):
            out[rows] = _search(self.cdf, wanted, low, high)
        return out


def inverse_transform(
    size: int | tuple[int, ...] | None = None,
    *,
    quantile: Function | None = None,
    cdf: Function | None = None,
    pmf: Data = None,
    values: Data = None,
    support: Data = None,
    uniforms: Data = None,
    rng: Seed = None,
) -> Array:
    """Draws ``inf {x: F(x) >= U}`` for uniform U, from one of `quantile`, `cdf` and `pmf`.

    Parameters
    ----------
    size : int or tuple of int
        The number or shape of the draws.
    quantile, cdf : callable
        Of an array. A cdf may have jumps and flat parts, and is inverted to rounding error.
    pmf : array_like
        The probabilities of `values`, which are by default 0, 1, 2, ...
    values : array_like, optional
    support : (low, high), optional
        `cdf` is not called outside it.
    uniforms : array_like, optional
        Your own U in (0, 1), in place of `size`: antithetic, common or quasi-random numbers.
    rng : optional
        Anything that `numpy.random.default_rng` takes.

    Examples
    --------
    >>> cdf = lambda x: -np.expm1(-2 * x)
    >>> es.sampling.inverse_transform(cdf=cdf, support=(0, None), uniforms=[0.5]).round(7)
    array([0.3465736])
    """
    if sum(given is not None for given in (quantile, cdf, pmf)) != 1:
        raise TypeError("give exactly one of quantile, cdf and pmf")
    if (size is None) == (uniforms is None):
        raise TypeError("give either size or uniforms")
    if (values is not None and pmf is None) or (support is not None and cdf is None):
        raise TypeError("values go with pmf, and support goes with cdf")
    if uniforms is None:
        levels = open_uniforms(rng, shape_of(size))
    else:
        levels = checks.floats("uniforms", uniforms)
        checks.require((levels > 0) & (levels < 1), "uniforms", levels, "it must lie in (0, 1)")
    if quantile is not None:
        return _evaluate("quantile", quantile, levels)[()]
    flat = levels.ravel()
    if cdf is not None:
        checked, count = partial(_evaluate, "cdf", cdf), min(flat.size // 64 + 1, 1024)
        inverse = CdfInverse(checked, _spanning_nodes(checked, support, count))
        draws = [inverse(flat[span]) for span in threads.split(flat.size, _CHUNK)]
        return np.concatenate([flat[:0], *draws]).reshape(levels.shape)[()]
    table = checks.vector("pmf", checks.floats("pmf", pmf))
    cumulative = table.cumsum()
    if not (len(table) and table.min() >= 0 and abs(cumulative[-1] - 1) < 1e-6):
        probabilities("pmf", table)
    # Scaling the levels keeps the last value within reach, and rounding cannot carry one past it.
    index = sorting.count_at_most(cumulative, np.nextafter(flat * cumulative[-1], 0), None)
    if values is not None and len(values) != len(cumulative):
        raise ValueError(f"values has {len(values)} entries, but pmf has {len(cumulative)}")
    index = index.reshape(levels.shape)[()]
    return index if values is None else np.asarray(values)[index]


def probability_integral_transform(x: Data, cdf: Function | Any, *, rng: Seed = None) -> Values:
    """``F(x)``, which is uniform if x follows F. At an atom it is drawn from the jump of F.

    Parameters
    ----------
    x : array_like
    cdf : callable or SciPy distribution
    rng : optional
        Anything that `numpy.random.default_rng` takes.

    Examples
    --------
    >>> es.sampling.probability_integral_transform([0, 1], scipy.stats.norm()).round(4)
    array([0.5   , 0.8413])
    """
    points, function = checks.floats("x", x), getattr(cdf, "cdf", cdf)
    checks.no_nan("x", points)
    # SciPy's discrete laws shift and round their argument, which can swallow a single last bit.
    integers = (
        hasattr(cdf, "pmf")
        and (points == np.floor(points)).all()
        and bool(np.any(cdf.pmf(points[np.isfinite(points)])))
    )
    upper = _evaluate("cdf", function, points)
    lower = _evaluate("cdf", function, points - 1 if integers else np.nextafter(points, -np.inf))
    jumps = np.where(upper - lower > 1e-12 * upper, upper - lower, 0)
    return (upper - jumps * open_uniforms(rng, points.shape))[()]


def _exponential_sums(terms: int, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    sums = np.zeros(shape)
    for span in threads.split(terms, 2**20 // max(math.prod(shape), 1)):
        sums -= np.log(open_uniforms(rng, (span.stop - span.start, *shape))).sum(axis=0)
    return sums


def integer_gamma(shape: int, size: Data, *, rate: float = 1, rng: Seed = None) -> Floats:
    """Gamma draws of a whole `shape`, each from exactly that many uniform numbers.

    NumPy's ``Generator.gamma`` takes any shape, and is faster for all but small ones.

    Examples
    --------
    >>> print(es.sampling.integer_gamma(3, 10_000, rate=2, rng=1).mean().round(1))
    1.5
    """
    sums = _exponential_sums(
        checks.count("shape", shape), shape_of(size), np.random.default_rng(rng)
    )
    return sums / positive("rate", rate)


def integer_beta(a: int, b: int, size: Data, *, rng: Seed = None) -> Floats:
    """Beta draws of whole shapes, each from exactly a + b uniform numbers.

    Examples
    --------
    >>> print(es.sampling.integer_beta(2, 3, 10_000, rng=1).mean().round(1))
    0.4
    """
    terms, generator = (checks.count("a", a), checks.count("b", b)), np.random.default_rng(rng)
    first, second = (_exponential_sums(count, shape_of(size), generator) for count in terms)
    return first / (first + second)
