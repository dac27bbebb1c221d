"""Exponential families that the user defines: by a cumulant function, or by moments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats, Values
from estimand.families import differences
from estimand.families.exponential import ExponentialFamily
from estimand.families.laws import Law
from estimand.families.model import Model
from estimand.families.roots import last_inside

Curve = Callable[[Floats], Values]


class CumulantFamily(ExponentialFamily):
    """The exponential family of a strictly convex cumulant function.

    Parameters
    ----------
    cumulant : callable
        The function d(v), for arrays. Its derivatives are found numerically.
    canonical_range : tuple of float
        The open interval on which it is finite.
    mean_range : tuple of float
        The range of its derivative, and so of the data.
    log_base : callable, optional
        log h(x). Only densities, expectations and draws need it.
    discrete : bool
        Whether the data are integers.

    Examples
    --------
    >>> counts = es.families.CumulantFamily(np.exp, mean_range=(0, np.inf))
    >>> print(counts.kl_divergence(2, 3).round(8))
    0.18906978
    """

    def __init__(
        self,
        cumulant: Curve,
        canonical_range: tuple[float, float] = (-np.inf, np.inf),
        *,
        mean_range: tuple[float, float] = (-np.inf, np.inf),
        log_base: Curve | None = None,
        discrete: bool = False,
    ) -> None:
        self._function, self._log_base, self.discrete = cumulant, log_base, discrete
        self._range = np.array(canonical_range, dtype=float)
        self.mean_range = (float(mean_range[0]), float(mean_range[1]))
        low, high = self._range
        if not (low < high and mean_range[0] < mean_range[1]):
            raise ValueError("canonical_range and mean_range must each be (low, high), low < high")
        self._centre = 0.0 if low < 0 < high else (max(low, high - 2) + min(high, low + 2)) / 2
        if not np.isfinite(self._centre):
            self._centre = low + 1 if high == np.inf else high - 1
        centre = np.array([self._centre])
        bend = differences.curvature_steps(lambda v: float(cumulant(v)[0]), centre)[0]
        self._unit = 64 * bend
        room = min(self._unit, self._centre - low, high - self._centre)
        probes = self._centre + room * np.linspace(-0.9, 0.9, 7)
        if not (self._derivative(probes, 2) > 0).all():
            raise ValueError("cumulant must be finite and strictly convex on canonical_range")

    @property
    def name(self) -> str:
        return "cumulant"

    def _derivative(self, v: Floats, order: int) -> Floats:
        room = np.minimum(v - self._range[0], self._range[1] - v) / 2
        reach = np.minimum(room, np.maximum(np.abs(v), self._unit))
        return differences.elementwise_derivative(self._function, v, reach, order)

    def _canonical_range(self) -> Floats:
        return self._range

    def _cumulant(self, canonical: Floats) -> Values:
        return np.asarray(self._function(canonical))

    def _mean(self, canonical: Floats) -> Values:
        mean = np.clip(self._derivative(np.asarray(canonical), 1), *self.mean_range)
        mean = np.where(canonical == self._range[0], self.mean_range[0], mean)
        return np.where(canonical == self._range[1], self.mean_range[1], mean)

    def _search(self, inside: Curve, start: Values, side: Values) -> Floats:
        # The search keeps to where the function's values still resolve its slope.
        ends = np.clip(
            self._range, self._centre - 1e30 * self._unit, self._centre + 1e30 * self._unit
        )
        return last_inside(inside, start, np.where(side > 0, ends[1], ends[0]))

    def _solve(self, mean: Values) -> Floats:
        """A finite canonical parameter: at an end of the range, one that is as good as infinite."""
        side = np.where(mean > self._mean(np.array(self._centre)), 1, -1)
        found = self._search(
            lambda v: side * (self._derivative(v, 1) - mean) < 0, self._centre, side
        )
        gap = np.abs(self._mean(found) - mean)
        attained = ~(gap > 1e-6 * (np.abs(mean) + 1 / self._unit))
        checks.require(attained, "a mean", np.asarray(mean), "the cumulant never has that slope")
        return found

    def _canonical(self, mean: Floats) -> Values:
        found = np.where(mean == self.mean_range[0], self._range[0], self._solve(mean))
        return np.where(mean == self.mean_range[1], self._range[1], found)

    def variance(self, mean: Data) -> Values:
        mean = checks.floats("mean", mean)
        return np.where(np.isin(mean, self.mean_range), 0, self._derivative(self._solve(mean), 2))[
            ()
        ]

    def _gap(self, mean: Values, own: Values, other: Values) -> Values:
        """The divergence from the law with this mean and canonical parameter to another."""
        with np.errstate(all="ignore"):
            return np.maximum(self._function(other) - self._function(own) - mean * (other - own), 0)

    def unit_deviance(self, y: Data, mean: Data) -> Values:
        y, mean = checks.floats("y", y), checks.floats("mean", mean)
        value = 2 * self._gap(y, self._solve(y), self._solve(mean))
        return np.where(np.isin(mean, self.mean_range) & (y != mean), np.inf, value)[()]

    def _level_set(self, mean: Floats, radius: Floats, reverse: bool) -> Floats:
        own, side = self._solve(mean), np.reshape([-1, 1], (2, *[1] * mean.ndim))

        def inside(v: Floats) -> Values:
            gap = self._gap(self._mean(v), v, own) if reverse else self._gap(mean, own, v)
            return gap <= radius

        ends = self._mean(self._search(inside, own, side))
        return np.stack([np.fmin(ends[0], mean), np.fmax(ends[1], mean)])

    def _base(self) -> Curve:
        if self._log_base is None:
            raise ValueError("densities, expectations and draws need the family's log_base")
        return self._log_base

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        return self._law(theta).logpdf(x)

    def _law(self, theta: Values) -> Law:
        base, v = self._base(), self._solve(theta)
        constant = self._function(v)
        return Law(lambda x: base(x) + x * v - constant, self.mean_range, self.discrete)

    _cdf = Model._cdf
    _logsf = Model._logsf
    _sample = Model._sample


@dataclass(frozen=True, eq=False)
class TiltedLaw:
    """The law ``h(x) exp(canonical @ t(x) - cumulant)``, made by `tilt` or `maximum_entropy`.

    Attributes
    ----------
    canonical : ndarray
    cumulant : float
    law : Law
        It gives densities, the distribution function and expectations.
    moments, cov : ndarray
        The mean and covariance of t(X): the cumulant function's gradient and Hessian. `cov` is
        also the Fisher information.

    Examples
    --------
    >>> es.families.tilt(lambda x: x, -2, support=(0, np.inf)).moments.round(9)
    array([0.5])
    """

    canonical: Floats
    cumulant: float
    law: Law
    _statistic: Curve

    @cached_property
    def moments(self) -> Floats:
        return np.asarray(self.law.expect(self._statistic))

    @cached_property
    def cov(self) -> Floats:
        def outer(x: Floats) -> Floats:
            gaps = self._statistic(x) - self.moments
            return np.asarray(gaps[:, :, None] * gaps[:, None])

        return np.asarray(self.law.expect(outer))

    def pdf(self, x: Data) -> Values:
        """The density, or the probability."""
        points = checks.floats("x", x)
        return np.exp(self.law.log_density(points.ravel())).reshape(points.shape)[()]


class NotIntegrable(ValueError):
    """A canonical parameter lies outside its family."""


def tilt(
    statistic: Curve,
    canonical: Data,
    support: Data = (-np.inf, np.inf),
    *,
    log_base: Curve | None = None,
    discrete: bool = False,
) -> TiltedLaw:
    """The member of an exponential family at a canonical parameter.

    Parameters
    ----------
    statistic : callable
        t(x), from n points to an array of shape (n,) or (n, k).
    canonical : array_like, shape (k,)
    support : tuple or array_like
        A tuple of two is a range, of integers if `discrete`. A list, array or `range` holds all
        the possible points.
    log_base : callable, optional
        log h(x), by default 0.
    discrete : bool

    Raises
    ------
    ValueError
        If the cumulant function is infinite there.

    Examples
    --------
    >>> print(es.families.tilt(lambda x: x, -2, support=(0, np.inf)).pdf(0).round(9))
    2.0
    """
    eta = np.atleast_1d(checks.floats("canonical", canonical))
    checks.finite("canonical", eta)
    points = None
    if not (isinstance(support, tuple) and len(support) == 2):
        points, discrete = np.unique(checks.floats("support", support)), True
    ends = (float(np.min(support)), float(np.max(support)))

    def rows(x: Floats) -> Floats:
        return np.asarray(statistic(x), dtype=float).reshape(len(x), len(eta))

    def exponent(x: Floats) -> Values:
        return rows(x) @ eta + (0 if log_base is None else log_base(x))

    cumulant = Law(exponent, ends, discrete, points).log_mass()
    if not np.isfinite(cumulant):
        raise NotIntegrable(
            f"canonical = {eta} is outside the family: the density is not integrable"
        )
    law = Law(lambda x: exponent(x) - cumulant, ends, discrete, points)
    return TiltedLaw(eta, cumulant, law, rows)


def maximum_entropy(
    statistic: Curve,
    moments: Data,
    support: Data = (-np.inf, np.inf),
    *,
    log_base: Curve | None = None,
    discrete: bool = False,
    start: Data = None,
) -> TiltedLaw:
    """The law of greatest entropy, relative to the base, under which t(X) has given means.

    With the sample means of t as `moments` it is the maximum-likelihood fit. The other arguments
    are those of `tilt`. On an unbounded support, `start` is a canonical parameter whose density is
    integrable; without it a few simple ones are tried.

    Examples
    --------
    >>> die = es.families.maximum_entropy(lambda x: x, 4.5, range(1, 7))
    >>> print(die.canonical.round(6), die.pdf(6).round(6))
    [0.371049] 0.347494
    """
    target = np.atleast_1d(checks.floats("moments", moments))
    checks.finite("moments", target)

    def at(eta: Floats) -> TiltedLaw | None:
        try:
            return tilt(statistic, eta, support, log_base=log_base, discrete=discrete)
        except (NotIntegrable, ConvergenceError):
            return None

    axes = np.diag(1 / np.where(target == 0, 1, np.abs(target)))[::-1]
    guesses = [0 * target, *-axes, *axes] if start is None else [start]
    fit = next(filter(None, map(at, guesses)), None)
    if fit is None:
        raise ValueError("pass as start a canonical parameter at which the density is integrable")
    for _ in range(200):
        gap = fit.law.expect(lambda x: target - np.reshape(statistic(x), (len(x), -1)))
        scale = np.sqrt(np.diag(fit.cov))
        if not (scale > 0).all() or np.linalg.cond(fit.cov / scale / scale[:, None]) > 1e13:
            break
        step = np.linalg.solve(fit.cov, gap)
        # At the edge of the hull the gap vanishes too, but the step in the exponent does not.
        if np.abs(fit._statistic(fit.law.extremes()) - target).max(axis=0) @ np.abs(step) < 1e-7:
            return at(fit.canonical + step) or fit
        value = fit.cumulant - fit.canonical @ target
        slack = 1e-12 * (1 + abs(fit.cumulant))
        trials = filter(None, map(at, fit.canonical + np.outer(0.5 ** np.arange(40), step)))
        better = next(
            (t for t in trials if t.cumulant - t.canonical @ target < value + slack), None
        )
        if better is None or (better.canonical == fit.canonical).all():
            break
        fit = better
    raise ValueError(
        f"no law of this family has moments {target}: they must lie strictly inside the convex "
        "hull of the statistic's values, and its components must be linearly independent"
    )
