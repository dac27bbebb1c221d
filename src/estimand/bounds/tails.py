"""The single inequalities for a quadratic form whose largest weight is 1, in both directions.

x is the exponent of a Gaussian-like bound exp(-x); p and v are the form's Gaussian mean and
standard deviation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq

from estimand._core import checks, threads
from estimand._core.typing import Floats
from estimand.bounds import _chernoff
from estimand.bounds._chernoff import SHELLS
from estimand.bounds.chi2_sum import WeightedChi2

CAPPED, FIXED_BALL, BEST_BALL = range(3)
# Rounds up 2 / (1 - log 2).
KAPPA = 6.6
LOG_2 = math.log(2)


class Inequality(Protocol):
    def log_tail(self, z: Floats) -> Floats:
        """The log of the bound on the probability beyond z; it may be positive."""

    def threshold(self, log_probability: Floats) -> Floats:
        """The least z at which `log_tail` is at most this."""


class GaussianZone(NamedTuple):
    """Where the tail of a norm stops being Gaussian-like, in units of the largest weight.

    Attributes
    ----------
    mu : float
        The largest multiplier for which the exponential moment of the form is used.
    edge : float
        The norm at which the zone ends.
    slope : float
        Beyond the edge the bound falls as ``exp(-slope * norm / 2)``.
    exponent : float
        The edge is passed with probability at most ``8.4 * exp(-exponent)``.

    Examples
    --------
    >>> form = es.bounds.quadratic_form(1, 10, noise=es.bounds.SubExponential(radius=10))
    >>> print(round(form.zone().edge, 3))
    8.284
    """

    mu: float
    edge: float
    slope: float
    exponent: float


def gaussian_zone(law: WeightedChi2, radius: float, cap: float = 1) -> GaussianZone:
    if radius == np.inf:
        return GaussianZone(1, np.inf, np.inf, np.inf)
    p = law.mean()
    ratio = radius / math.sqrt(p)
    share = brentq(lambda s: s * (1 + s * ratio) / math.hypot(1, s * ratio) - 1, 0.7, 1.01)
    mu = min(1 / (1 + (share * ratio) ** -2), cap, 1 - 1e-15)
    slope = radius - math.sqrt(mu * p)
    exponent = (slope**2 / mu + law.df @ np.log1p(-mu * law.weights)) / 2
    return GaussianZone(mu, slope / mu, slope, float(exponent))


def equalised(law: WeightedChi2) -> WeightedChi2:
    """The chi-square law of the same mean, whose exponential moments are larger."""
    return WeightedChi2(np.ones(1), np.array([law.mean()]), law._workers)


@dataclass(frozen=True)
class Exact:
    law: WeightedChi2

    def log_tail(self, z: Floats) -> Floats:
        return np.asarray(self.law.logsf(z))

    def threshold(self, log_probability: Floats) -> Floats:
        return np.asarray(self.law.isf(np.exp(log_probability)))


@dataclass(frozen=True)
class Chernoff:
    """The bounds of the kernel, times ``exp(log_factor)``."""

    law: WeightedChi2
    kind: int = CAPPED
    radius: float = np.inf
    cap: float = 1
    log_factor: float = 0

    def _evaluate(self, given: Floats, inverse: bool) -> Floats:
        law, flat = self.law, checks.contiguous(given)
        out, settings = np.empty_like(flat), (self.kind, self.radius, self.cap, inverse)

        def task(part: slice) -> None:
            _chernoff.evaluate(law.weights, law.df, *settings, flat[part], out[part])

        cost = (3 + len(law.weights)) * (12 if inverse else 1) * (1, 2, 10)[self.kind]
        threads.run(task, threads.split(len(flat), 100_000 // cost), law._workers, "bounds")
        return out

    def log_tail(self, z: Floats) -> Floats:
        return self._evaluate(z, False) + self.log_factor

    def threshold(self, log_probability: Floats) -> Floats:
        return self._evaluate(log_probability - self.log_factor, True)


@dataclass(frozen=True)
class TwoBranches:
    """``p + max(spread * sqrt(x), slope * x)``."""

    p: float
    spread: float
    slope: float

    @classmethod
    def named(cls, method: str, law: WeightedChi2, mu: float = 1) -> "TwoBranches":
        if method == "dimension":
            return cls(law.mean(), math.sqrt(KAPPA * law.mean()), KAPPA)
        return cls(law.mean(), 2 * law.std(), max(6, 4 / mu))

    def log_tail(self, z: Floats) -> Floats:
        excess = np.maximum(z - self.p, 0)
        return np.asarray(-np.minimum((excess / self.spread) ** 2, excess / self.slope))

    def threshold(self, log_probability: Floats) -> Floats:
        x = -log_probability
        return np.asarray(self.p + np.maximum(self.spread * np.sqrt(x), self.slope * x))


@dataclass(frozen=True)
class LaurentMassart:
    """``p + v * sqrt(2 x) + 2 x``."""

    p: float
    v: float

    def log_tail(self, z: Floats) -> Floats:
        excess = np.maximum(z - self.p, 0)
        x = 2 * (excess / (np.sqrt(self.v**2 + 4 * excess) + self.v)) ** 2
        return np.where(z == np.inf, -np.inf, -x)

    def threshold(self, log_probability: Floats) -> Floats:
        return np.asarray(self.p + self.v * np.sqrt(-2 * log_probability) - 2 * log_probability)


@dataclass(frozen=True)
class TwoZones:
    """Twice the Gaussian-like bound within the zone, and an exponential tail beyond it."""

    within: TwoBranches
    zone: GaussianZone

    def log_tail(self, z: Floats) -> Floats:
        _, edge, slope, exponent = self.zone
        at_edge = math.log(SHELLS) - exponent
        beyond = at_edge - slope * (np.sqrt(z) - edge) / 2
        inside = np.logaddexp(LOG_2 + self.within.log_tail(z), at_edge)
        return np.where(z >= edge**2, beyond, inside)

    def threshold(self, log_probability: Floats) -> Floats:
        _, edge, slope, exponent = self.zone
        spare = log_probability - (math.log(SHELLS) - exponent)
        inside = self.within.threshold(log_probability + np.log(-np.expm1(-spare)) - LOG_2)
        return np.where(spare > 0, np.minimum(inside, edge**2), (edge - 2 * spare / slope) ** 2)


@dataclass(frozen=True)
class Doubled:
    """Twice a closed form, wherever it is no less than the bound that justifies it."""

    within: TwoBranches
    floor: Chernoff

    def log_tail(self, z: Floats) -> Floats:
        return np.asarray(np.maximum(LOG_2 + self.within.log_tail(z), self.floor.log_tail(z)))

    def threshold(self, log_probability: Floats) -> Floats:
        closed = self.within.threshold(log_probability - LOG_2)
        return np.asarray(np.maximum(closed, self.floor.threshold(log_probability)))
