"""Conjugate priors of the one-parameter models."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import betaincinv, betaln, gammainccinv, gammaincinv, gammaln, ndtri, xlogy

from estimand._core import checks
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.bayes.posterior import ScalarPosterior
from estimand.bayes.tails import log_probability, normal_log_probability
from estimand.families.laws import Law, as_law
from estimand.families.samples import positive
from estimand.sampling.draws import shape_of


@dataclass(frozen=True, eq=False, repr=False)
class Conjugate(ScalarPosterior):
    """A prior whose posteriors are of its own kind. Its parameters may be arrays, for a batch.

    Examples
    --------
    >>> es.bayes.GammaPoisson(2, 1.5).update([[2, 0, 3, 1], [5, 4, 6, 5]]).mean().round(2)
    array([1.45, 4.  ])
    """

    log_evidence: Values = field(default=0.0, kw_only=True)
    _whole: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in self._parameters():
            object.__setattr__(self, name, np.array(self._check(name, getattr(self, name)))[()])

    def _check(self, name: str, value: Data) -> Floats:
        return positive(name, value)

    def _parameters(self) -> list[str]:
        return [entry.name for entry in fields(self) if entry.name != "log_evidence"]

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(np.shape(getattr(self, n)) for n in self._parameters()))

    @abstractmethod
    def _distribution(self) -> Any: ...

    @cached_property
    def distribution(self) -> Any:
        """The parameter's law as a SciPy distribution."""
        return self._distribution()

    @cached_property
    def _law(self) -> Law:
        if self._batch_shape:
            raise ValueError(f"this needs one posterior, not a batch of shape {self._batch_shape}")
        return as_law(self.distribution)

    @abstractmethod
    def _absorb(self, x: Floats, n: Floats, are_totals: bool) -> tuple[dict[str, Values], Values]:
        """The new parameters and the log evidence. Entries with n = 0 are missing, and x = 0."""

    def update(self, x: Data, n: Data = None, *, nan_policy: str = "raise") -> Self:
        """The posterior after the observations along the last axis of x.

        Parameters
        ----------
        x : array_like
            Leading axes are a batch.
        n : array_like, optional
            Each x is then the total of so many observations: trials, exposure, waiting times,
            values or squared deviations. The evidence is the density of the totals.
        nan_policy : {"raise", "omit"}
        """
        omit = checks.option("nan_policy", nan_policy, ("raise", "omit")) == "omit"
        values, counts = (
            np.atleast_1d(checks.floats("x", x)),
            checks.floats("n", 1 if n is None else n),
        )
        try:
            np.broadcast_shapes(values.shape, counts.shape)
        except ValueError:
            raise ValueError(f"n has shape {counts.shape}, but x has {values.shape}") from None
        masks = [mask for mask in (checks.mask_of(x), checks.mask_of(n)) if mask is not None]
        if omit:
            masks += [np.isnan(values), np.isnan(counts)]
        for missing in masks:
            values, counts = np.where(missing, 0, values), np.where(missing, 0, counts)
        checks.finite("x", values)
        if n is not None:
            checks.finite("n", counts)
            checks.weights("n", counts)
            values, counts = np.broadcast_arrays(values, counts)
            checks.require((counts > 0) | (values == 0), "x", values, "its n is 0")
        counts = np.broadcast_to(counts, values.shape)
        if self._whole:
            valid = (values >= 0) & (values == np.floor(values))
            checks.require(valid, "x", values, "it must be a count")
        changes, evidence = self._absorb(values, counts, n is not None)
        return replace(self, **changes, log_evidence=self.log_evidence + evidence)

    def logpdf(self, theta: Data) -> Values:
        return self.distribution.logpdf(checks.floats("theta", theta))

    def cdf(self, theta: Data) -> Values:
        return self.distribution.cdf(checks.floats("theta", theta))

    def sample(self, size: Data, *, rng: Seed = None) -> Floats:
        shape = shape_of(size) + self._batch_shape
        return np.asarray(self.distribution.rvs(shape, np.random.default_rng(rng)))

    def _log_probability(self, low: float, high: float, inside: bool) -> Values:
        return log_probability(self.distribution, low, high, inside)

    @abstractmethod
    def _stein_kernel(self, theta: Values) -> Values:
        """The mean of (mean - X) over X < theta, divided by the density at theta."""

    def _absolute_deviation(self, centre: Values) -> Values:
        with np.errstate(all="ignore"):
            below = self.pdf(centre) * self._stein_kernel(centre)
            shift = (self.mean() - centre) * (1 - 2 * self.cdf(centre))
            # A median can round to a pole at an end of the support.
            return np.where(np.isfinite(below), 2 * below + shift, np.abs(self.mean() - centre))[()]

    @abstractmethod
    def bayes_risk(self, n: Data) -> Values:
        """The least mean squared error that any estimator has over this prior, from n more
        observations: the expected posterior variance."""

    def __repr__(self) -> str:
        if self._batch_shape:
            return f"{type(self).__name__}(batch={self._batch_shape})"
        values = ", ".join(f"{name}={getattr(self, name):.6g}" for name in self._parameters())
        return f"{type(self).__name__}({values})"


def _log_rising(start: Values, steps: Values) -> Values:
    """log Gamma(start + steps) / Gamma(start), in a form that a very firm prior does not spoil."""
    added = np.where(steps > 0, steps, 1)
    return np.where(steps > 0, gammaln(added) - betaln(start, added), 0)


def _gamma_evidence(shape: Values, rate: Values, more_shape: Values, more_rate: Values) -> Values:
    """The log ratio of two gamma integrals."""
    rising = _log_rising(shape, more_shape)
    return rising - shape * np.log1p(more_rate / rate) - more_shape * np.log(rate + more_rate)


def _gamma_base(x: Floats, shapes: Floats) -> Values:
    """The sum of log(x^(shape - 1) / Gamma(shape)), without the missing entries."""
    valid = (x > 0) | ((x == 0) & np.isin(shapes, (0, 1)))
    checks.require(valid, "x", x, "it must be positive")
    shapes = np.where(shapes > 0, shapes, 1)
    return (xlogy(shapes - 1, x) - gammaln(shapes)).sum(axis=-1)


@dataclass(frozen=True, eq=False, repr=False)
class BetaBinomial(Conjugate):
    """A Beta(a, b) law for the chance of success in Bernoulli trials.

    Examples
    --------
    >>> es.bayes.BetaBinomial(2, 2).update(7, n=10)
    BetaBinomial(a=9, b=5)
    """

    a: Values = 1.0
    b: Values = 1.0
    _whole = True

    def _distribution(self) -> Any:
        return stats.beta(self.a, self.b)

    def mean(self) -> Values:
        return self.a / (self.a + self.b)

    def cov(self) -> Values:
        return self.mean() * self.b / (self.a + self.b) / (self.a + self.b + 1)

    def _inverse(self, levels: Floats) -> Floats:
        return np.asarray(betaincinv(self.a, self.b, levels))

    def _absorb(self, x: Floats, n: Floats, are_totals: bool) -> tuple[dict[str, Values], Values]:
        checks.weights("n", n, whole=True)
        checks.require(x <= n, "x", x, "successes cannot outnumber the trials n, by default 1")
        wins, losses = x.sum(axis=-1), (n - x).sum(axis=-1)
        orders = -(np.log1p(n) + betaln(x + 1, n - x + 1)).sum(axis=-1) if are_totals else 0
        evidence = _log_rising(self.a, wins) + _log_rising(self.b, losses)
        evidence = evidence - _log_rising(self.a + self.b, wins + losses)
        return {"a": self.a + wins, "b": self.b + losses}, orders + evidence

    def _stein_kernel(self, theta: Values) -> Values:
        return theta * (1 - theta) / (self.a + self.b)

    def predictive(self, n: int = 1) -> Any:
        """The beta-binomial law of the successes in n more trials."""
        return stats.betabinom(checks.count("n", n), self.a, self.b)

    def bayes_risk(self, n: Data) -> Values:
        return self.cov() / (1 + positive("n", n) / (self.a + self.b))


@dataclass(frozen=True, eq=False, repr=False)
class _Gamma(Conjugate):
    shape: Values
    rate: Values

    def _distribution(self) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)

    def mean(self) -> Values:
        return self.shape / self.rate

    def cov(self) -> Values:
        return self.shape / self.rate / self.rate

    def _inverse(self, levels: Floats) -> Floats:
        return np.asarray(gammaincinv(self.shape, levels) / self.rate)

    def _stein_kernel(self, theta: Values) -> Values:
        return theta / self.rate


def _log_factorials(counts: Floats) -> Values:
    """Their sum along the last axis; from a table, where that is the shorter."""
    if (largest := counts.max(initial=0)) > counts.size / 4 - 100:
        return gammaln(counts + 1).sum(axis=-1)
    return gammaln(np.arange(1, largest + 2)).take(counts.astype(np.intp)).sum(axis=-1)


@dataclass(frozen=True, eq=False, repr=False)
class GammaPoisson(_Gamma):
    """A gamma law, of the given shape and rate, for the mean of Poisson counts.

    Examples
    --------
    >>> es.bayes.GammaPoisson(2, 1.5).update([2, 0, 3, 1])
    GammaPoisson(shape=8, rate=5.5)
    """

    _whole = True

    def _absorb(self, x: Floats, n: Floats, are_totals: bool) -> tuple[dict[str, Values], Values]:
        count, exposure = x.sum(axis=-1), n.sum(axis=-1)
        evidence = _gamma_evidence(self.shape, self.rate, count, exposure)
        base = (xlogy(x, n).sum(axis=-1) if are_totals else 0) - _log_factorials(x)
        return {"shape": self.shape + count, "rate": self.rate + exposure}, base + evidence

    def predictive(self, n: Data = 1) -> Any:
        """The negative binomial law of the count in an exposure of n."""
        return stats.nbinom(self.shape, self.rate / (self.rate + positive("n", n)))

    def bayes_risk(self, n: Data) -> Values:
        return self.shape / self.rate / (self.rate + positive("n", n))


@dataclass(frozen=True, eq=False, repr=False)
class GammaExponential(_Gamma):
    """A gamma law, of the given shape and rate, for the rate of exponential waiting times.

    Examples
    --------
    >>> es.bayes.GammaExponential(2, 1.5).update([2, 0, 3, 1])
    GammaExponential(shape=6, rate=7.5)
    """

    def _absorb(self, x: Floats, n: Floats, are_totals: bool) -> tuple[dict[str, Values], Values]:
        base, count, time = _gamma_base(x, n), n.sum(axis=-1), x.sum(axis=-1)
        evidence = base + _gamma_evidence(self.shape, self.rate, count, time)
        return {"shape": self.shape + count, "rate": self.rate + time}, evidence

    def predictive(self) -> Any:
        """The Lomax law of one more waiting time."""
        return stats.lomax(self.shape, scale=self.rate)

    def bayes_risk(self, n: Data) -> Values:
        return self.cov() * (self.shape + 1) / (self.shape + positive("n", n) + 1)


@dataclass(frozen=True, eq=False, repr=False)
class InverseGammaNormal(Conjugate):
    """An inverse gamma law for the variance of normal observations with the known mean `centre`.

    Examples
    --------
    >>> es.bayes.InverseGammaNormal(2, 1.5).update([2, 0, 3, 1])
    InverseGammaNormal(shape=4, scale=8.5, centre=0)
    """

    shape: Values
    scale: Values
    centre: Values = 0.0

    def _check(self, name: str, value: Data) -> Floats:
        return _finite(name, value) if name == "centre" else positive(name, value)

    def _distribution(self) -> Any:
        return stats.invgamma(self.shape, scale=self.scale)

    def mean(self) -> Values:
        with np.errstate(divide="ignore"):
            return self.scale / np.maximum(self.shape - 1, 0) + np.zeros(self._batch_shape)

    def cov(self) -> Values:
        with np.errstate(divide="ignore"):
            return self.mean() ** 2 / np.maximum(self.shape - 2, 0)

    def _inverse(self, levels: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(
                self.scale / gammainccinv(self.shape, levels) + np.zeros(self._batch_shape)
            )

    def _absorb(self, x: Floats, n: Floats, are_totals: bool) -> tuple[dict[str, Values], Values]:
        count = n.sum(axis=-1) / 2
        if are_totals:
            base, squares = _gamma_base(x, n / 2) - count * np.log(2), x.sum(axis=-1) / 2
        else:
            base = -count * np.log(2 * np.pi)
            squares = (n * (x - self.centre[..., None]) ** 2).sum(axis=-1) / 2
        evidence = base + _gamma_evidence(self.shape, self.scale, count, squares)
        return {"shape": self.shape + count, "scale": self.scale + squares}, evidence

    def _stein_kernel(self, theta: Values) -> Values:
        return theta**2 / np.maximum(self.shape - 1, 0)

    def predictive(self) -> Any:
        """Student's law of one more observation."""
        return stats.t(2 * self.shape, self.centre, np.sqrt(self.scale / self.shape))

    def bayes_risk(self, n: Data) -> Values:
        with np.errstate(all="ignore"):
            risk = self.cov() * (self.shape - 1) / (self.shape + positive("n", n) / 2 - 1)
        return np.where(self.shape > 2, risk, np.inf)[()]


def _finite(name: str, value: Data) -> Floats:
    array = checks.floats(name, value)
    checks.finite(name, array)
    return array


@dataclass(frozen=True, eq=False, repr=False)
class NormalNormal(Conjugate):
    """A normal law for the mean of normal observations whose variance `noise` is known.

    The `variance` may be infinite, for a flat prior, or 0, for a point mass at `centre`.

    Examples
    --------
    >>> es.bayes.NormalNormal(0, 1, noise=4).update([1, 2, 3, 4])
    NormalNormal(centre=1.25, variance=0.5, noise=4)
    """

    centre: Values
    variance: Values
    noise: Values

    def _check(self, name: str, value: Data) -> Floats:
        if name != "variance":
            return _finite(name, value) if name == "centre" else positive(name, value)
        array = checks.floats(name, value)
        checks.require(array >= 0, name, array, "it must be >= 0")
        return array

    def _spread(self) -> Values:
        rule = "a flat prior is no distribution until it has seen data"
        checks.require(self.variance < np.inf, "variance", self.variance, rule)
        return np.sqrt(self.variance) + np.zeros(self._batch_shape)

    def _distribution(self) -> Any:
        # SciPy has no normal law of scale 0; this one is a point mass to all the digits.
        return stats.norm(self.centre, np.maximum(self._spread(), 1e-300))

    def mean(self) -> Values:
        return self.centre + 0 * self._spread()

    def cov(self) -> Values:
        return self.variance + 0 * self._spread()

    def _inverse(self, levels: Floats) -> Floats:
        spread = self._spread()
        return np.asarray(self.centre + spread * ndtri(np.where(spread > 0, levels, 0.5)))

    def _stein_kernel(self, theta: Values) -> Values:
        return self.variance

    @cached_property
    def _law(self) -> Law:
        if self._batch_shape or self.variance > 0:
            return super()._law
        return Law(np.zeros_like, (self.centre,) * 2, True, np.array([self.centre]))

    def cdf(self, theta: Data) -> Values:
        points = checks.floats("theta", theta)
        return np.where((self.variance == 0) & (points == self.centre), 1, super().cdf(points))[()]

    def _log_probability(self, low: float, high: float, inside: bool) -> Values:
        return normal_log_probability(self.centre, self._spread(), low, high, inside)

    def _shortest(self, level: float) -> Interval:
        return self.credible_interval(level)

    def credible_set(self, confidence_level: float = 0.95) -> list[Interval]:
        return [self.credible_interval(confidence_level)]

    def shrinkage(self, n: Data) -> Values:
        """The weight that `centre` keeps beside the mean of n observations."""
        return self.noise / (self.noise + positive("n", n) * self.variance)

    def _absorb(self, x: Floats, n: Floats, are_totals: bool) -> tuple[dict[str, Values], Values]:
        count, sizes = n.sum(axis=-1), np.where(n > 0, n, 1)
        seen = count > 0
        count = np.where(seen, count, 1)
        mean, kept, error = x.sum(axis=-1) / count, self.shrinkage(count), self.noise / count
        with np.errstate(all="ignore"):
            taken = 1 / (1 + error / self.variance)
            twice = (
                (n > 0).sum(axis=-1) * np.log(2 * np.pi * self.noise)
                + (
                    np.log(sizes) + (x - n * mean[..., None]) ** 2 / sizes / self.noise[..., None]
                ).sum(-1)
                + np.log1p(self.variance / error)
                + (mean - self.centre) ** 2 / (self.variance + error)
            )
        changes = {
            "centre": np.where(seen, kept * self.centre + taken * mean, self.centre),
            "variance": np.where(seen, taken * error, self.variance),
        }
        return changes, np.where(seen, np.where(self.variance < np.inf, -twice / 2, np.nan), 0)[()]

    def predictive(self, n: Data = 1) -> Any:
        """The normal law of the mean of n more observations."""
        spread = np.hypot(self._spread(), np.sqrt(self.noise / positive("n", n)))
        return stats.norm(self.centre, spread)

    def bayes_risk(self, n: Data) -> Values:
        with np.errstate(divide="ignore"):
            return 1 / (1 / self.variance + positive("n", n) / self.noise)
