"""Classical models that are not families of a regression."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import gammaln, ndtr, xlogy

from estimand._core import checks, threads
from estimand._core.typing import Data, Floats, Values
from estimand.families import divergences
from estimand.families.divergences import check_order
from estimand.families.exponential import Dispersed, ExponentialFamily
from estimand.families.laws import Law, probabilities
from estimand.families.model import Model
from estimand.families.samples import positive
from estimand.families.standard import Gamma, Poisson
from estimand.families.summaries import SufficientStatistic

# Rows whose temporary arrays stay in the cache.
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Volatility(Dispersed):
    """The normal law with mean 0, indexed by its variance. The natural statistic is x ** 2.

    Examples
    --------
    >>> print(es.families.Volatility().mle([-1, 3]))
    5.0
    """

    family: ExponentialFamily = field(default=Gamma(), init=False, repr=False)
    dispersion: float = field(default=2.0, init=False, repr=False)

    @property
    def name(self) -> str:
        return "volatility"

    def statistic(self, x: Data) -> Floats:
        return checks.floats("x", x) ** 2

    def support(self, theta: Data) -> tuple[float, float]:
        return (-np.inf, np.inf)

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        return -(x * x / theta + np.log(2 * np.pi * theta)) / 2

    def _cdf(self, x: Floats, theta: Values) -> Values:
        return ndtr(x / np.sqrt(theta))

    _logsf = Model._logsf

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.normal(0, np.sqrt(theta), size)


@dataclass(frozen=True)
class Normal(Model):
    """The normal law with ``theta = (mean, variance)``.

    Its sufficient statistic is the mean and the sum of squared deviations from it.

    Examples
    --------
    >>> model = es.families.Normal()
    >>> (model.sufficient_statistic([1, 2]) + model.sufficient_statistic([4, 7, 11])).mle()
    array([ 5. , 13.2])
    """

    parameter_names = ("mean", "variance")
    bounds = ((-np.inf, np.inf), (0.0, np.inf))
    has_closed_mle = True

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        return Volatility()._logpdf(x - theta[0], theta[1])

    def _cdf(self, x: Floats, theta: Values) -> Values:
        return Volatility()._cdf(x - theta[0], theta[1])

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.normal(theta[0], np.sqrt(theta[1]), size)

    def kl_divergence(self, a: Data, b: Data) -> Values:
        a, b = self.check_parameter(a, "a"), self.check_parameter(b, "b")
        return Volatility().kl_divergence(a[1], b[1]) + (a[0] - b[0]) ** 2 / (2 * b[1])

    def hellinger_rate(self, a: Data, b: Data, order: Data = 0.5) -> Values:
        a, b, mu = self.check_parameter(a, "a"), self.check_parameter(b, "b"), check_order(order)
        shift = mu * (1 - mu) * (a[0] - b[0]) ** 2 / (2 * (mu * a[1] + (1 - mu) * b[1]))
        return Volatility().hellinger_rate(a[1], b[1], mu) + shift

    def is_regular(self, theta: Data) -> bool:
        return True

    def _mle_covariance(self, vector: Floats, n: float) -> Floats:
        return np.diag([vector[1] / n, 2 * vector[1] ** 2 / n])

    def fisher_information(self, theta: Data) -> Values:
        variance = self.check_parameter(theta)[1]
        return np.diag([1 / variance, 0.5 / variance**2])

    def _score(self, x: Floats, vector: Floats, steps: Floats | None = None) -> Floats:
        slope = (x - vector[0]) / vector[1]
        return np.column_stack([slope, (slope * slope - 1 / vector[1]) / 2])

    def _statistic(self, x: Floats, weights: Floats | None) -> Values:
        if len(x) > _BLOCK:
            spans = threads.split(len(x), _BLOCK)
            parts = (self._reduce(x[s], None if weights is None else weights[s]) for s in spans)
            return functools.reduce(operator.add, parts).value
        # About one of the values, so that constant data give exactly zero.
        origin = x[0 if weights is None else weights.argmax()]
        gaps = x - origin
        mean = gaps.sum() / len(x) if weights is None else (gaps * weights).sum() / weights.sum()
        gaps -= mean
        # BLAS would wake its threads for this product, which can take longer than all the rest.
        return origin + mean, np.einsum("i,i", gaps, gaps if weights is None else gaps * weights)

    def _merge(self, a: SufficientStatistic, b: SufficientStatistic) -> Values:
        gap, share = b.value[0] - a.value[0], b.n / (a.n + b.n)
        return a.value[0] + share * gap, a.value[1] + b.value[1] + a.n * share * gap * gap

    def _estimate(self, statistic: SufficientStatistic) -> Values:
        return statistic.value / [1, statistic.n]

    def _fit_rows(self, x: Floats, location: Values = None) -> Values:
        origin = x[:, :1] if location is None else location
        gaps = x - origin
        shift = gaps.mean(axis=1, keepdims=True) if location is None else 0
        gaps -= shift
        variance = np.vecdot(gaps, gaps)[:, None] / x.shape[1]
        return np.stack(np.broadcast_arrays(origin + shift, variance))

    def _reduced_loglik(self, statistic: SufficientStatistic, theta: Values) -> Values:
        mean, variance = statistic.mle()
        return (
            -statistic.n / 2 * (np.log(theta[1]) + (variance + (mean - theta[0]) ** 2) / theta[1])
        )


@dataclass(frozen=True)
class Uniform(Model):
    """The uniform law on [0, theta], or with `discrete` on 1, ..., theta.

    Its sufficient statistic is the maximum. It is not regular, and has no Fisher information.

    Examples
    --------
    >>> print(es.families.Uniform().mle([1, 7, 4]))
    7.0
    """

    discrete: bool = False
    parameter_names = ("upper",)
    bounds = ((0.0, np.inf),)
    has_closed_mle = True

    def check_parameter(self, theta: Data, name: str = "theta") -> Values:
        value = super().check_parameter(theta, name)
        if self.discrete and value % 1:
            raise ValueError(f"{name} is {value}, but it must be a whole number")
        return value

    def support(self, theta: Data) -> tuple[float, float]:
        return (float(self.discrete), float(theta))

    def check_sample(self, x: Floats) -> Floats:
        x = super().check_sample(x)
        checks.require(x >= self.discrete, "x", x, f"the support starts at {self.discrete:d}")
        return x

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        return np.full(x.shape, -np.log(theta))

    def _cdf(self, x: Floats, theta: Values) -> Values:
        return np.clip((np.floor(x) if self.discrete else x) / theta, 0, 1)

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return (
            1 + rng.integers(int(theta), size=size) if self.discrete else theta * rng.random(size)
        )

    def kl_divergence(self, a: Data, b: Data) -> Values:
        a, b = self.check_parameter(a, "a"), self.check_parameter(b, "b")
        return np.log1p((b - a) / a) if a <= b else np.inf

    def hellinger_rate(self, a: Data, b: Data, order: Data = 0.5) -> Values:
        a, b, mu = self.check_parameter(a, "a"), self.check_parameter(b, "b"), check_order(order)
        return (mu if a <= b else 1 - mu) * np.log1p(abs(b - a) / min(a, b))

    def chi2_divergence(self, a: Data, b: Data) -> Values:
        return np.expm1(self.kl_divergence(a, b))

    def _mle_covariance(self, vector: Floats, n: float) -> Floats:
        return np.full((1, 1), np.nan)

    def _statistic(self, x: Floats, weights: Floats | None) -> Values:
        return x.max()

    def _merge(self, a: SufficientStatistic, b: SufficientStatistic) -> Values:
        return np.maximum(a.value, b.value)

    def _estimate(self, statistic: SufficientStatistic) -> Values:
        return statistic.value[()]

    def _fit_rows(self, x: Floats, location: Values = None) -> Values:
        return x.max(axis=1, keepdims=True)

    def _reduced_loglik(self, statistic: SufficientStatistic, theta: Values) -> Values:
        return -statistic.n * np.log(theta) if theta >= statistic.value else -np.inf


@dataclass(frozen=True)
class Laplace(Model):
    """The Laplace law: theta is its location if `scale` is given, else (location, scale).

    The estimate of location is the median; where a whole gap maximises, its middle.

    Examples
    --------
    >>> es.families.Laplace().mle([1, 2, 6]).round(4)
    array([2.    , 1.6667])
    """

    scale: float | None = None
    has_closed_mle = True

    def __post_init__(self) -> None:
        if self.scale is not None:
            positive("scale", checks.number("scale", self.scale))

    @property
    def parameter_names(self) -> Sequence[str]:
        return ("location", "scale")[: len(self.bounds)]

    @property
    def bounds(self) -> Sequence[tuple[float, float]]:
        return ((-np.inf, np.inf), (0.0, np.inf))[: 2 if self.scale is None else 1]

    def _both(self, theta: Values) -> Values:
        return theta if self.scale is None else (theta, self.scale)

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        location, scale = self._both(theta)
        return -np.abs(x - location) / scale - np.log(2 * scale)

    def _law(self, theta: Values) -> Law:
        return Law(super()._law(theta).logpdf, landmarks=(self._both(theta)[0],))

    def _cdf(self, x: Floats, theta: Values) -> Values:
        location, scale = self._both(theta)
        tail = np.exp(-np.abs(x - location) / scale) / 2
        return np.where(x < location, tail, 1 - tail)

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        location, scale = self._both(theta)
        return rng.laplace(location, scale, size)

    def kl_divergence(self, a: Data, b: Data) -> Values:
        m, s = self._both(self.check_parameter(a, "a"))
        n, t = self._both(self.check_parameter(b, "b"))
        r = abs(m - n) / s
        shift = r + np.expm1(-r) if r > 1e-4 else r * r * (1 / 2 - r / 6 + r * r / 24)
        return Gamma().kl_divergence(s, t) + s / t * shift

    def fisher_information(self, theta: Data) -> Values:
        scale = self._both(self.check_parameter(theta))[1]
        return self._squeeze(np.eye(len(self.bounds)) / scale**2)

    def _score(self, x: Floats, vector: Floats, steps: Floats | None = None) -> Floats:
        location, scale = self._both(self._unpack(vector))
        scores = [np.sign(x - location), np.abs(x - location) / scale - 1]
        return np.asarray(np.column_stack(scores[: len(vector)]) / scale)

    def _mle(self, x: Floats, weights: Floats | None) -> Values:
        if weights is not None:
            return super()._mle(x, weights)
        # The sufficient statistic is the sorted sample, of which the middle is enough.
        parted, half = np.partition(x, len(x) // 2), len(x) // 2
        median = parted[half] if len(x) % 2 else parted[half] / 2 + parted[:half].max() / 2
        if self.scale is not None:
            return median
        parted -= median
        return np.array([median, np.abs(parted, out=parted).sum() / len(x)])

    def _estimate(self, statistic: SufficientStatistic) -> Values:
        values, counts = statistic.value
        below = counts.cumsum()
        halves = below[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12])
        median = values[below.searchsorted(halves)].mean()
        spread = np.abs(values - median) @ counts / statistic.n
        return np.array([median, spread]) if self.scale is None else median

    def _fit_rows(self, x: Floats, location: Values = None) -> Values:
        centre = np.median(x, axis=1, keepdims=True) if location is None else location
        spread = np.abs(x - centre).mean(axis=1, keepdims=True)
        return np.stack(np.broadcast_arrays(centre, spread)) if self.scale is None else centre


@dataclass(frozen=True)
class Multinomial(Model):
    """Counts of `trials` draws over `n_categories`; theta holds all the probabilities.

    An observation is a row of counts, and the sufficient statistic is their sum. The information
    is ``trials * diag(1 / theta)``, which acts on directions that sum to zero.

    Examples
    --------
    >>> es.families.Multinomial(3, 4).mle([[1, 1, 2], [0, 3, 1]])
    array([0.125, 0.5  , 0.375])
    """

    n_categories: int
    trials: int = 1
    discrete = has_closed_mle = True
    _event_ndim = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_categories", checks.count("n_categories", self.n_categories, 2))
        object.__setattr__(self, "trials", checks.count("trials", self.trials))

    @property
    def parameter_names(self) -> Sequence[str]:
        return [f"p{j + 1}" for j in range(self.n_categories)]

    @property
    def bounds(self) -> Sequence[tuple[float, float]]:
        return [(0.0, 1.0)] * self.n_categories

    def check_parameter(self, theta: Data, name: str = "theta") -> Values:
        if np.shape(theta) != (self.n_categories,):
            raise ValueError(f"{name} must hold {self.n_categories} probabilities")
        return probabilities(name, theta)

    def check_sample(self, x: Floats) -> Floats:
        x = np.atleast_2d(x)
        if x.shape[1:] != (self.n_categories,):
            raise ValueError(f"x must have {self.n_categories} columns, but has shape {x.shape}")
        checks.require((x >= 0) & (x == np.floor(x)), "x", x, "counts are whole numbers >= 0")
        totals = x.sum(axis=1)
        checks.require(totals == self.trials, "the sum of x", totals, f"trials is {self.trials}")
        return x

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        possible = (x.sum(axis=-1) == self.trials) & (x == np.abs(np.floor(x))).all(axis=-1)
        terms = xlogy(x, theta) - gammaln(np.abs(x) + 1)
        return np.where(possible, gammaln(self.trials + 1) + terms.sum(axis=-1), -np.inf)

    def _log_densities(self, x: Floats, vector: Floats) -> Floats:
        return np.asarray(self._logpdf(x, np.where(vector >= 0, vector, np.nan)))

    def logpdf(self, x: Data, theta: Data) -> Values:
        return self._logpdf(checks.floats("x", x), self.check_parameter(theta))[()]

    def _law(self, theta: Values) -> Law:
        k, slots = self.n_categories, self.trials + self.n_categories - 1
        if math.comb(slots, k - 1) > 10**6:
            raise ValueError("the multinomial law has over a million outcomes, too many to list")
        bars = np.array([(-1, *c, slots) for c in itertools.combinations(range(slots), k - 1)])
        return Law(lambda x: self._logpdf(x, theta), discrete=True, points=np.diff(bars) - 1.0)

    def _cdf(self, x: Floats, theta: Values) -> Values:
        raise ValueError("a vector of counts has no distribution function on the line")

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.multinomial(self.trials, theta, size)

    def kl_divergence(self, a: Data, b: Data) -> Values:
        a, b = self.check_parameter(a, "a"), self.check_parameter(b, "b")
        return self.trials * Poisson().kl_divergence(a, b).sum()

    def hellinger_rate(self, a: Data, b: Data, order: Data = 0.5) -> Values:
        a, b = self.check_parameter(a, "a"), self.check_parameter(b, "b")
        return self.trials * divergences.hellinger_rate(a, b, order)

    def fisher_information(self, theta: Data) -> Values:
        with np.errstate(divide="ignore"):
            return np.diag(self.trials / self.check_parameter(theta))

    def _score(self, x: Floats, vector: Floats, steps: Floats | None = None) -> Floats:
        return np.asarray(x / vector - self.trials)

    def _mle_covariance(self, vector: Floats, n: float) -> Floats:
        return np.asarray((np.diag(vector) - np.outer(vector, vector)) / (n * self.trials))

    def _statistic(self, x: Floats, weights: Floats | None) -> Values:
        return x.sum(axis=0) if weights is None else weights @ x

    def _merge(self, a: SufficientStatistic, b: SufficientStatistic) -> Values:
        return a.value + b.value

    def _estimate(self, statistic: SufficientStatistic) -> Values:
        return statistic.value / statistic.value.sum()

    def _reduced_loglik(self, statistic: SufficientStatistic, theta: Values) -> Values:
        return xlogy(statistic.value, theta).sum()
