"""The laws of order statistics, for independent draws from a known parent."""

import math
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Indices, Seed, Values
from estimand.empirical.crossing import uniform_order_cdf
from estimand.empirical.parents import Parent, mass_between

if TYPE_CHECKING:
    from estimand.families import Law

Tails = tuple[Floats, Floats]

_FEW = 100


def _special() -> Any:
    # Imported on use, since a plain quantile must not pay for SciPy.
    return import_module("scipy.special")


def _beta_tail(a: Values, b: Values, near: Floats, far: Floats) -> Floats:
    """The mass of Beta(a, b) below a point, given by its distances from 0 and from 1."""
    special = _special()
    tail = np.asarray(special.betainc(a, b, near))
    # Rounding near 1 costs about `a` units in the last place; the complement is far slower.
    if np.any(a > _FEW) and (delicate := (near > 0.5) & (a > _FEW)).any():
        tail[delicate] = special.betaincc(
            *(np.broadcast_to(v, tail.shape)[delicate] for v in (b, a, far))
        )
    return tail


def _beta_tails(a: Values, b: Values, below: Floats, above: Floats) -> Tails:
    return _beta_tail(a, b, below, above), _beta_tail(b, a, above, below)


def _beta_point(a: int, b: int, below: Floats, above: Floats) -> Tails:
    """The inverse of `_beta_tails`."""
    special, low = _special(), below <= 0.5
    return (
        np.where(low, special.betaincinv(a, b, below), special.betainccinv(a, b, above)),
        np.where(low, special.betainccinv(b, a, below), special.betaincinv(b, a, above)),
    )


def checked_levels(name: str, q: Data) -> Floats:
    levels = checks.floats(name, q)
    checks.require(~((levels < 0) | (levels > 1)), name, levels, "it must lie from 0 to 1")
    return levels


def _ranks(ranks: Data, n: int) -> Indices:
    if n > 2**53:
        raise ValueError(f"n must be at most 2**53, not {n:.3g}")
    given = checks.floats("ranks", ranks)
    valid = (given >= 1) & (given <= n) & (given == np.floor(given))
    checks.require(valid, "ranks", given, f"ranks are whole numbers from 1 to n, {n}")
    return given.astype(np.intp)


def log_power(exponent: Values, base: Floats, complement: Floats) -> Floats:
    special = _special()
    near_one = special.xlog1py(exponent, -complement)
    return np.asarray(np.where(base < 0.5, special.xlogy(exponent, base), near_one))


class OrderStatisticLaw:
    """The law of the `rank`-th smallest of n independent draws.

    Both of its tails keep their relative accuracy. Its methods are named as SciPy's are.

    Parameters
    ----------
    parent : frozen SciPy distribution or families.Law
        The law of one draw, continuous or discrete.
    n : int
    rank : int
        From 1, the minimum, to n.

    Examples
    --------
    >>> largest = es.empirical.OrderStatisticLaw(scipy.stats.norm(), 5, 5)
    >>> print(round(largest.mean(), 7), largest.cdf(0).round(5))
    1.1629645 0.03125
    """

    def __init__(self, parent: Any, n: int, rank: int) -> None:
        self.n = checks.count("n", n)
        self.rank = int(_ranks(checks.count("rank", rank), self.n))
        self._parent = parent if isinstance(parent, Parent) else Parent(parent)
        self._shapes = self.rank, self.n - self.rank + 1

    def _tail(self, x: Data, upper: bool) -> Values:
        points, (a, b) = checks.floats("x", x), self._shapes[:: -1 if upper else 1]
        near = self._parent.tail(points, upper)
        far = self._parent.tail(points, not upper) if a > _FEW else near
        return _beta_tail(a, b, near, far)[()]

    def cdf(self, x: Data) -> Values:
        """The probability of a value of at most `x`."""
        return self._tail(x, False)

    def sf(self, x: Data) -> Values:
        """The probability of a value above `x`."""
        return self._tail(x, True)

    def _log_density(self, x: Floats) -> Floats:
        (a, b), own = self._shapes, self._parent.log_density(x)
        below, above = self._parent.tails(x)
        if not self._parent.law.discrete:
            powers = log_power(a - 1, below, above) + log_power(b - 1, above, below)
            with np.errstate(invalid="ignore"):
                return np.where(powers == -np.inf, powers, own + powers - _special().betaln(a, b))
        atom = np.exp(own)
        before = _beta_tails(a, b, np.maximum(below - atom, 0), np.minimum(above + atom, 1))
        with np.errstate(divide="ignore"):
            return np.log(mass_between(before, _beta_tails(a, b, below, above)))

    def pdf(self, x: Data) -> Values:
        """The density, for a continuous parent."""
        self._parent.require_density("pdf")
        return np.exp(self._log_density(checks.floats("x", x)))

    def pmf(self, x: Data) -> Values:
        """The probability of exactly `x`, which is 0 for a continuous parent."""
        points = checks.floats("x", x)
        if self._parent.law.discrete:
            return np.exp(self._log_density(points))
        return np.where(np.isnan(points), points, 0)[()]

    def _quantile(self, below: Floats, above: Floats) -> Values:
        if self._parent.law.discrete:
            # The inverse beta function must not round a level past the atom that reaches it.
            below, above = below * (1 - 1e-13), np.minimum(above * (1 + 1e-13), 1)
        return self._parent.quantile(*_beta_point(*self._shapes, below, above))[()]

    def ppf(self, q: Data) -> Values:
        """The inverse of `cdf`."""
        return self._quantile(levels := checked_levels("q", q), 1 - levels)

    def isf(self, q: Data) -> Values:
        """The inverse of `sf`."""
        return self._quantile(1 - (levels := checked_levels("q", q)), levels)

    def rvs(self, size: int | tuple[int, ...] | None = None, *, rng: Seed = None) -> Values:
        """Random draws, each at a cost that does not grow with n."""
        generator = np.random.default_rng(rng)
        first, second = (np.asarray(generator.gamma(shape, size=size)) for shape in self._shapes)
        return self._parent.quantile(first / (first + second), second / (first + second))[()]

    @cached_property
    def _law(self) -> "Law":
        parent, marks = self._parent.law, tuple(self.ppf([0.01, 0.5, 0.99]))
        return type(parent)(
            self._log_density, parent.support, parent.discrete, parent.points, marks
        )

    def expect(self, f: Callable[[Floats], Values]) -> Values:
        """The mean of a vectorised function of the order statistic, by quadrature or summation."""
        return self._law.expect(f)

    def mean(self) -> float:
        """The mean; infinite or NaN where the parent's tails are too heavy."""
        median = self._law.landmarks[1]
        return float(median + self.expect(lambda x: x - median))

    def var(self) -> float:
        """The variance."""
        mean = self.mean()
        return float(self.expect(lambda x: (x - mean) ** 2)) if math.isfinite(mean) else math.inf

    def std(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.var())

    def __repr__(self) -> str:
        return f"OrderStatisticLaw(n={self.n}, rank={self.rank})"


class JointOrderLaw:
    """The joint law of several order statistics of n independent draws.

    Parameters
    ----------
    parent : frozen SciPy distribution or families.Law
        The law of one draw. Only `cdf` and `mean` take a discrete one.
    n : int
    ranks : array_like of int, optional
        Rising ranks, from 1 to n; by default all.

    Examples
    --------
    >>> pair = es.empirical.JointOrderLaw(scipy.stats.uniform(), 5, [2, 4])
    >>> print(pair.pdf([0.3, 0.7]).round(9), round(1 / pair.cov()[0, 1], 9))
    4.32 63.0
    """

    def __init__(self, parent: Any, n: int, ranks: Data = None) -> None:
        self.n = checks.count("n", n)
        chosen = np.arange(1, self.n + 1) if ranks is None else _ranks(ranks, self.n)
        self.ranks = checks.vector("ranks", np.atleast_1d(chosen))
        checks.require(np.diff(self.ranks, prepend=0) > 0, "ranks", self.ranks, "ranks must rise")
        self._parent = parent if isinstance(parent, Parent) else Parent(parent)

    def _points(self, x: Data) -> Floats:
        points = checks.floats("x", x)
        if points.shape[-1:] != self.ranks.shape:
            raise ValueError(
                f"x needs a last axis of length {len(self.ranks)}, one value for each rank, but "
                f"has shape {points.shape}"
            )
        return points

    def pdf(self, x: Data) -> Values:
        """The density at points along the last axis of `x`; 0 unless they rise."""
        self._parent.require_density("pdf")
        points, special = self._points(x), _special()
        below, above = self._parent.tails(points)
        inner = mass_between((below[..., :-1], above[..., :-1]), (below[..., 1:], above[..., 1:]))
        masses = np.concatenate([below[..., :1], inner, above[..., -1:]], axis=-1)
        between = np.diff(self.ranks, prepend=0, append=self.n + 1) - 1
        logs = math.lgamma(self.n + 1) - special.gammaln(between + 1).sum()
        logs = logs + special.xlogy(between, masses).sum(axis=-1)
        density = np.exp(logs + self._parent.log_density(points).sum(axis=-1))
        return np.where((points[..., 1:] < points[..., :-1]).any(axis=-1), 0, density)[()]

    def cdf(self, x: Data) -> Values:
        """The probability that each is at most its value along the last axis of `x`."""

        def one(levels: Floats) -> float:
            bounds = np.ones(self.n)
            bounds[self.ranks - 1] = levels
            return np.nan if np.isnan(levels).any() else uniform_order_cdf(bounds)

        return np.apply_along_axis(one, -1, self._parent.tails(self._points(x))[0])[()]

    def _margins(self) -> list[OrderStatisticLaw]:
        return [OrderStatisticLaw(self._parent, self.n, rank) for rank in self.ranks]

    def mean(self) -> Floats:
        """The mean of each."""
        return np.array([law.mean() for law in self._margins()])

    def cov(self) -> Floats:
        """The covariance matrix; NaN between two of which one has no finite variance.

        Its entries off the diagonal come from a fixed rule, with about 12 digits if the parent's
        density is smooth and 4 if it jumps.
        """
        self._parent.require_density("cov")
        variances, means = np.array([law.var() for law in self._margins()]), self.mean()
        # The tanh-sinh rule, on the levels of the larger one and of the ratio of the uniforms.
        steps = np.arange(-128, 129) / 32
        below = 1 / (1 + np.exp(-math.pi * np.sinh(steps)))
        above = below[::-1]
        weights = math.pi / 32 * np.cosh(steps) * below * above
        out = np.diag(variances)
        for i, j in zip(*np.triu_indices(len(means), 1), strict=True):
            r, s = self.ranks[i], self.ranks[j]
            if not np.isfinite(variances[[i, j]]).all():
                out[i, j] = out[j, i] = np.nan
                continue
            u, u_rest = _beta_point(s, self.n - s + 1, below, above)
            v, v_rest = _beta_point(r, s - r, below, above)
            larger = self._parent.quantile(u, u_rest) - means[j]
            smaller = self._parent.quantile(np.outer(v, u), u_rest + np.outer(v_rest, u)) - means[i]
            # A parent without an accurate upper tail gives infinities where no weight is.
            products = np.nan_to_num(smaller * larger, posinf=0, neginf=0)
            out[i, j] = out[j, i] = weights @ products @ weights
        return out

    def rvs(self, size: int | tuple[int, ...] = (), *, rng: Seed = None) -> Floats:
        """Random draws, with the ranks along a new last axis."""
        shapes = np.diff(self.ranks, prepend=0, append=self.n + 1)
        shape = (*np.atleast_1d(size).astype(int), len(shapes))
        spacings = np.random.default_rng(rng).gamma(shapes, size=shape)
        spacings /= spacings.sum(axis=-1, keepdims=True)
        above = spacings[..., :0:-1].cumsum(axis=-1)[..., ::-1]
        return self._parent.quantile(spacings[..., :-1].cumsum(axis=-1), above)

    def __repr__(self) -> str:
        return f"JointOrderLaw(n={self.n}, ranks={self.ranks})"


def quantile_coverage(n: int, p: Data, low: Data, high: Data) -> Values:
    """The probability that two order statistics enclose the true quantile.

    It is the same for every continuous law, and a lower bound for others.

    Parameters
    ----------
    n : int
    p : float or array_like
        The level of the quantile.
    low, high : int or array_like
        The ranks of the ends. 0 and n + 1 stand for infinite ends.

    Examples
    --------
    >>> print(es.empirical.quantile_coverage(20, 0.5, 6, 15).round(7))
    0.9586105
    """
    n, levels = checks.count("n", n), checked_levels("p", p)
    tails = []
    for name, given in (("high", high), ("low", low)):
        rank = checks.floats(name, given)
        valid = (rank >= 0) & (rank <= n + 1) & (rank == np.floor(rank))
        checks.require(valid, name, rank, f"ranks are whole numbers from 0 to n + 1, {n + 1}")
        inner = np.clip(rank, 1, n)
        below, above = _beta_tails(inner, n - inner + 1, levels, 1 - levels)
        proper = rank == inner
        tails.append((np.where(proper, below, rank == 0), np.where(proper, above, rank > n)))
    return mass_between(*tails)[()]


def quantile_standard_error(parent: Any, n: int, p: Data = 0.5) -> Values:
    """The large-sample standard error of a sample quantile, for a known continuous law.

    It is ``sqrt(p (1 - p) / n)`` over the density at the true quantile. `quantile_estimate` gives
    it from data, and `OrderStatisticLaw` at a finite n.

    Examples
    --------
    >>> print(es.empirical.quantile_standard_error(scipy.stats.norm(), 100).round(5))
    0.12533
    """
    law, levels = Parent(parent), checked_levels("p", p)
    law.require_density("the standard error of a quantile")
    checks.require((levels > 0) & (levels < 1), "p", levels, "it must lie between 0 and 1")
    spread = np.sqrt(levels * (1 - levels) / checks.count("n", n))
    return spread * np.exp(-law.log_density(law.quantile(levels, 1 - levels)))
