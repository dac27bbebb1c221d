"""Null laws of a sum of constants times permuted scores."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy.special import gammaln, ndtr

from estimand._core.typing import Floats, Indices
from estimand.hypotests import _score_sums

TOO_LARGE = "these samples are too large for the exact law; use method='asymptotic'"
# The most sums that are held at once, by default and on request.
_FEW_SUMS, _MOST_SUMS = 600_000, 20_000_000
_FEW_STEPS = 3e7


@dataclass(frozen=True, eq=False)
class NullLaw(ABC):
    """Sums that differ by less than `tolerance` are equal."""

    mean: float
    sd: float
    tolerance: float

    @abstractmethod
    def tail(self, t: Floats, side: int) -> Floats:
        """P(T >= t) for side 1, and P(T <= t) for side -1."""

    def pvalues(self, t: Floats, side: int) -> Floats:
        found: Floats
        if side == _score_sums.DISTANCE:
            gap = np.abs(t - self.mean)
            found = self.tail(self.mean + gap, 1) + self.tail(self.mean - gap, -1)
        else:
            found = (
                self.tail(t, side) if side else 2 * np.minimum(self.tail(t, 1), self.tail(t, -1))
            )
        return np.minimum(found, 1)

    def critical(self, alpha: float, side: int) -> tuple[float, float]:
        """The value beyond which lies at most `alpha`, and the share of its atom that is short."""
        if not self.sd > 0:
            return self.mean, alpha

        def tail(distance: float) -> float:
            return float(self.tail(np.array([self.mean + side * distance]), side)[0])

        # Chebyshev's inequality brackets it, but for the error of a simulated law.
        inside, outside = -self.sd / math.sqrt(1 - alpha), self.sd / math.sqrt(alpha)
        allowed = alpha * (1 + 1e-13)
        while tail(inside) <= allowed or tail(outside) > allowed:
            inside, outside = 2 * inside, 2 * outside
        for _ in range(60):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if tail(middle) > allowed else (inside, middle)
        value = inside - self.tolerance
        beyond, through = tail(value + 2 * self.tolerance), tail(value)
        share = max(alpha - beyond, 0) / (through - beyond) if self.tolerance else 0.0
        return self._nearest(self.mean + side * value), share

    def _nearest(self, t: float) -> float:
        return t


class Normal(NullLaw):
    def tail(self, t: Floats, side: int) -> Floats:
        return np.asarray(ndtr(side * (self.mean - t) / self.sd))


@dataclass(frozen=True, eq=False)
class _Lattice(NullLaw):
    """`origin` plus `step` times the sum of m of these whole scores."""

    whole: Floats
    m: int
    origin: float
    step: float

    def tail(self, t: Floats, side: int) -> Floats:
        steps = side * np.ceil((side * (t - self.origin) - self.tolerance) / self.step)
        ends = self.whole[: self.m].sum() - 1, self.whole[-self.m :].sum() + 1
        out = np.empty(len(t))
        if not _score_sums.pvalues(self.whole[None], self.m, steps.clip(*ends), side, out):
            raise ValueError(f"{TOO_LARGE} or 'monte_carlo'")
        return out

    def _nearest(self, t: float) -> float:
        return self.origin + self.step * round((t - self.origin) / self.step)


def _subset_sums(scores: Floats, most: int) -> list[Floats]:
    """The sums of all subsets of each size up to `most`, in the order of their last members."""
    sums: list[Floats] = [np.zeros(1)]
    before = np.ones(len(scores), dtype=np.intp)
    for _ in range(min(most, len(scores))):
        # `before` counts the subsets of the last size that lie wholly before each score.
        starts = before.cumsum() - before
        others = np.arange(before.sum()) - np.repeat(starts, before)
        sums.append(np.repeat(scores, before) + sums[-1][others])
        before = starts
    return sums


@dataclass(frozen=True, eq=False)
class _Halves(NullLaw):
    """`origin` plus the sum of m of the scores, met from the sums of two parts of them."""

    scores: Floats
    m: int
    origin: float
    cut: int

    @cached_property
    def _pairs(self) -> list[tuple[Floats, Floats]]:
        left, right = (_subset_sums(part, self.m) for part in np.split(self.scores, [self.cut]))
        sizes = [k for k in range(len(left)) if self.m - k < len(right)]
        return [(-np.sort(left[k])[::-1], np.sort(right[self.m - k])) for k in sizes]

    def tail(self, t: Floats, side: int) -> Floats:
        edges, counts = t - self.origin - side * self.tolerance, np.zeros(len(t))
        for negated, right in self._pairs:
            block = max((1 << 20) // len(negated), 1)
            for start in range(0, len(t), block):
                below = right.searchsorted(edges[start : start + block, None] + negated)
                counts[start : start + block] += (below if side < 0 else len(right) - below).sum(1)
        return counts / math.comb(len(self.scores), self.m)


@dataclass(frozen=True, eq=False)
class Listed(NullLaw):
    """Rising values, and their weights."""

    values: Floats
    weights: Floats

    @cached_property
    def _tails(self) -> dict[int, Floats]:
        below, above = self.weights.cumsum(), self.weights[::-1].cumsum()[::-1]
        return {-1: np.append(0, below / below[-1]), 1: np.append(above / above[0], 0)}

    def tail(self, t: Floats, side: int) -> Floats:
        return self._tails[side][self.values.searchsorted(t - side * self.tolerance)]

    def _nearest(self, t: float) -> float:
        return float(self.values[self.values.searchsorted(t - self.tolerance)])


def _deal(scores: Floats, levels: Floats, sizes: Indices) -> tuple[Floats, Floats]:
    """The law of the sum as each score in turn joins a group. States that agree are merged.

    A state's code says, in mixed radix, how many places each group has filled.
    """
    radices = np.cumprod(np.append(1, sizes[:-1] + 1)).astype(np.int64)
    codes, sums, weights = np.zeros(1, dtype=np.int64), np.zeros(1), np.ones(1)
    for i, score in enumerate(scores):
        free = sizes[:, None] - codes // radices[:, None] % (sizes[:, None] + 1)
        group, state = np.nonzero(free)
        codes, sums = codes[state] + radices[group], sums[state] + score * levels[group]
        weights = weights[state] * free[group, state] / (len(scores) - i)
        order = np.lexsort([sums, codes])
        codes, sums = codes[order], sums[order]
        starts = np.flatnonzero(np.append(True, (np.diff(codes) != 0) | (np.diff(sums) != 0)))
        codes, sums, weights = codes[starts], sums[starts], np.add.reduceat(weights[order], starts)
    return sums, weights


def _on_lattice(values: Floats) -> tuple[Floats, float] | None:
    """Rising values as whole multiples of one step from the first, if they are such."""
    gaps, slack = values - values[0], 1e-14 * np.abs(values[[0, -1]]).max()
    parts = 1
    while parts <= 1e6:
        steps = gaps * (parts / gaps[-1])
        off = np.abs(steps - steps.round()) > slack * parts / gaps[-1]
        if not off.any():
            whole = steps.round()
            return whole, float(gaps[-1] / parts)
        more = Fraction(steps[off.argmax()]).limit_denominator(int(1e6 // parts))
        if more.denominator == 1:
            break
        parts *= more.denominator
    return None


def _log_choose(n: float, k: Indices) -> Floats:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


def moments(scores: Floats, constants: Floats) -> tuple[Floats, Floats]:
    """Along the last axis: the null mean and standard deviation."""
    n = scores.shape[-1]
    # From the first value, so that a constant row has no spread at all.
    spreads = [(each - each[..., :1]).std(axis=-1) for each in (scores, constants)]
    sd = spreads[0] * spreads[1] * n / math.sqrt(max(n - 1, 1))
    return n * scores.mean(axis=-1) * constants.mean(axis=-1), sd


def exact_law(
    scores: Floats, constants: Floats, tolerance: float, cheaply: bool, queries: int
) -> NullLaw | None:
    """The law for rising scores and constants, neither all equal; None if it is too much work."""
    n, most = len(scores), _FEW_SUMS if cheaply else _MOST_SUMS
    mean, sd = map(float, moments(scores, constants))
    # The two play the same part, so the one with fewer values forms the groups.
    (levels, sizes), other = np.unique(constants, return_counts=True), scores
    if len(levels) > 2 and len((swapped := np.unique(scores, return_counts=True))[0]) < len(levels):
        (levels, sizes), other = swapped, constants
    lattice = _on_lattice(other)

    if len(levels) == 2:
        m, gap, origin = int(sizes[1]), levels[1] - levels[0], levels[0] * other.sum()
        if lattice is not None:
            whole, step = lattice
            span = whole[-m:].sum() - whole[:m].sum()
            if span * m * (n - m) <= (_FEW_STEPS if cheaply else 1e12):
                start = origin + gap * m * other[0]
                return _Lattice(mean, sd, tolerance, whole, m, start, gap * step)
        if 2 * m > n:
            m, gap, origin = n - m, -gap, levels[1] * other.sum()
        each_size = _log_choose(n - n // 2, np.arange(min(m, n - n // 2) + 1))
        if np.logaddexp.reduce(each_size) > math.log(most):
            return None
        # Many queries repay listing every sum.
        listed = math.comb(n, m) <= min(_MOST_SUMS, queries * math.exp(each_size.max()))
        return _Halves(mean, sd, tolerance, gap * other, m, origin, 0 if listed else n // 2)

    log_states = gammaln(n + 1) - gammaln(sizes + 1).sum()
    steps = _on_lattice(levels)
    if lattice is not None and steps is not None:
        whole = np.repeat(steps[0], sizes)
        span = lattice[0] @ (whole - whole[::-1]) + 1
        log_states = min(log_states, np.log1p(sizes).sum() + math.log(span))
    if log_states > math.log(most):
        return None
    if lattice is None or steps is None:
        return Listed(mean, sd, tolerance, *_deal(other, levels, sizes))
    sums, weights = _deal(lattice[0], steps[0], sizes)
    sums = (sums - lattice[0].sum() * whole.sum() / n) * (lattice[1] * steps[1]) + mean
    return Listed(mean, sd, tolerance, sums, weights)
