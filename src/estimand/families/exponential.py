"""One-parameter exponential families, indexed by their mean."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families.densities import Density
from estimand.families.divergences import check_order
from estimand.families.laws import Law
from estimand.families.model import Model
from estimand.families.roots import last_inside
from estimand.families.samples import positive
from estimand.families.sampling_laws import SamplingLaw
from estimand.families.summaries import SufficientStatistic

# Gauss-Legendre on [0, 1], for the integral of s / variance(a + s (b - a)).
_NODES, _WEIGHTS = (part / 2 for part in np.polynomial.legendre.leggauss(5))
_NODES = _NODES + 0.5


class ExponentialFamily(Model):
    """Densities ``h(x) exp(T(x) v - cumulant(v))``, indexed by the mean of T(x), usually x.

    Divergences, information and the maps between the mean and the canonical parameter v broadcast.
    Every `Family` of a regression is one; see also `CumulantFamily`.

    Attributes
    ----------
    dispersion : float
        T has the variance ``dispersion * variance(mean)``.

    Examples
    --------
    >>> poisson = es.families.Poisson()
    >>> print(poisson.kl_divergence(2, 3).round(8), poisson.fisher_information(2))
    0.18906978 0.5
    """

    mean_range: tuple[float, float] = (-np.inf, np.inf)
    includes_ends: bool = True
    dispersion: float = 1.0
    has_closed_mle = True
    _density: ClassVar[Density | None] = None

    @abstractmethod
    def variance(self, mean: Data) -> Values:
        """The variance function."""

    @abstractmethod
    def unit_deviance(self, y: Data, mean: Data) -> Values:
        """Twice the integral of ``(y - t) / variance(t)`` from `mean` to `y`."""

    @property
    def parameter_names(self) -> Sequence[str]:
        return ("mean",)

    @property
    def bounds(self) -> Sequence[tuple[float, float]]:
        return (self.mean_range,)

    @property
    def typical_mean(self) -> float:
        """Some value well inside `mean_range`."""
        low, high = self.mean_range
        return (max(low, min(0.0, high - 1)) + min(high, max(1.0, low + 1))) / 2

    def with_dispersion(self, dispersion: float) -> "ExponentialFamily":
        """The family with a known dispersion: the Gaussian variance, or 1 / the gamma shape."""
        return Dispersed(
            self, float(positive("dispersion", checks.number("dispersion", dispersion)))
        )

    def check_parameter(self, theta: Data, name: str = "theta") -> Values:
        """An array of means, which may lie at an end of their range if observations can."""
        mean, (low, high) = checks.floats(name, theta), self.mean_range

        def inside(values: Floats) -> Values:
            closed = (values >= low) & (values <= high) & np.isfinite(values)
            return closed if self.includes_ends else (values > low) & (values < high)

        if mean.size and not (inside(mean.min()) and inside(mean.max())):
            kind = "" if self.includes_ends else "strictly "
            rule = f"a {self.name} mean is finite and lies {kind}between {low:g} and {high:g}"
            checks.require(inside(mean), name, mean, rule)
        return mean[()]

    def statistic(self, x: Data) -> Floats:
        """The natural statistic T of each observation."""
        return checks.floats("x", x)

    def check_sample(self, x: Floats) -> Floats:
        x = super().check_sample(x)
        low, high = self.support(self.typical_mean)
        inside = (x >= low) & (x <= high) if self.includes_ends else (x > low) & (x < high)
        checks.require(inside, "x", x, f"that is outside the support of the {self.name} family")
        return x

    def support(self, theta: Data) -> tuple[float, float]:
        return self.mean_range

    # At dispersion 1. The defaults follow from the deviance, with v = 0 at the typical mean.

    def _canonical(self, mean: Floats) -> Values:
        centre, deviance = self.typical_mean, self.unit_deviance
        both = deviance(mean, centre) + deviance(centre, mean)
        return np.where(mean == centre, 0, both / (2 * (mean - centre)))

    def _mean(self, canonical: Floats) -> Values:
        side = np.where(canonical > 0, 1, -1)
        end = np.where(side > 0, *self.mean_range[::-1])
        return last_inside(
            lambda m: side * (self._canonical(m) - canonical) <= 0, self.typical_mean, end
        )

    def _cumulant(self, canonical: Floats) -> Values:
        centre = self.typical_mean
        return centre * canonical + self.unit_deviance(centre, self._mean(canonical)) / 2

    def canonical(self, mean: Data) -> Values:
        """The canonical parameter at a mean; infinite at an end of its range."""
        with np.errstate(all="ignore"):
            return (self._canonical(self.check_parameter(mean, "mean")) / self.dispersion)[()]

    def _canonical_range(self) -> Floats:
        with np.errstate(all="ignore"):
            ends = np.asarray(self._canonical(np.array(self.mean_range)))
        return np.where(np.isnan(ends), [-np.inf, np.inf], ends)

    def _check_canonical(self, canonical: Data) -> Floats:
        value = checks.floats("canonical", canonical)
        low, high = self._canonical_range() / self.dispersion + 0.0
        rule = f"for the {self.name} family it lies in [{low:g}, {high:g}]"
        checks.require((value >= low) & (value <= high), "canonical", value, rule)
        return value * self.dispersion

    def mean(self, canonical: Data) -> Values:
        """The mean at a canonical parameter: the derivative of the cumulant function."""
        with np.errstate(all="ignore"):
            return np.asarray(self._mean(self._check_canonical(canonical)))[()]

    def cumulant(self, canonical: Data) -> Values:
        """The cumulant, or log partition, function."""
        with np.errstate(all="ignore"):
            return (self._cumulant(self._check_canonical(canonical)) / self.dispersion)[()]

    def _divergence(self, a: Values, b: Values) -> Values:
        """Half the unit deviance. It cancels for near means, where the integral takes over."""
        a, b = np.broadcast_arrays(a, b)
        (low, high), shape = self.mean_range, a.shape
        a, b = a.ravel(), b.ravel()
        with np.errstate(all="ignore"):
            value = np.array(self.unit_deviance(a, b), dtype=float) / 2
            near = (np.abs(b - a) < 0.05 * np.minimum(a - low, high - a)) & (value < np.inf)
            if low == -np.inf and high == np.inf:
                near &= value < 1e-3
            if near.any():
                a, gap = a[near], b[near] - a[near]
                variances = self.variance(a[:, None] + gap[:, None] * _NODES)
                value[near] = gap * (gap[:, None] / variances * (_NODES * _WEIGHTS)).sum(axis=1)
        return value.reshape(shape)

    def kl_divergence(self, a: Data, b: Data) -> Values:
        a, b = self.check_parameter(a, "a"), self.check_parameter(b, "b")
        return (self._divergence(a, b) / self.dispersion)[()]

    def _level_set(self, mean: Floats, radius: Floats, reverse: bool) -> Floats:
        """The ends, along a new first axis, of the means t with K(mean, t) <= radius at
        dispersion 1, or with `reverse` K(t, mean) <= radius."""

        def inside(t: Floats) -> Values:
            return (self._divergence(t, mean) if reverse else self._divergence(mean, t)) <= radius

        return last_inside(inside, mean, np.reshape(self.mean_range, (2, *[1] * mean.ndim)))

    def _tilt(self, a: Data, b: Data, share: Values) -> tuple[Values, Values, Values]:
        """a, b and the mean whose canonical parameter is `share` of the way from a's to b's."""
        a, b = self.check_parameter(a, "a"), self.check_parameter(b, "b")
        with np.errstate(all="ignore"):
            canonical = (1 - share) * self._canonical(a) + share * self._canonical(b)
            low, high = self._canonical_range()
            between = np.where(
                (canonical < low) | (canonical > high), np.nan, self._mean(canonical)
            )
        return a, b, np.where((a == b) | (share == 0), a, np.where(share == 1, b, between))

    def hellinger_rate(self, a: Data, b: Data, order: Data = 0.5) -> Values:
        share = check_order(order)
        a, b, between = self._tilt(a, b, share)
        # A sum of two divergences, which cannot cancel as the three cumulants do.
        with np.errstate(invalid="ignore"):
            parts = [
                (1 - share) * self._divergence(between, a),
                share * self._divergence(between, b),
            ]
        return np.where(np.isnan(between), np.inf, np.nansum(parts, axis=0) / self.dispersion)[()]

    def chi2_divergence(self, a: Data, b: Data) -> Values:
        a, b, beyond = self._tilt(a, b, -1)
        with np.errstate(all="ignore"):
            exponent = self._divergence(a, b) + self._divergence(a, beyond)
            return np.where(np.isnan(exponent), np.inf, np.expm1(exponent / self.dispersion))[()]

    def is_regular(self, theta: Data) -> bool:
        return True

    def fisher_information(self, theta: Data) -> Values:
        """The information about the mean. That about the canonical parameter is its reciprocal."""
        with np.errstate(divide="ignore"):
            return (
                1 / (self.dispersion * np.asarray(self.variance(self.check_parameter(theta))))[()]
            )

    def _score(self, x: Floats, vector: Floats, steps: Floats | None = None) -> Floats:
        return np.asarray((self.statistic(x)[:, None] - vector) * self.fisher_information(vector))

    def _moments_about(self, theta: Values, origin: float) -> Floats | None:
        low, high = self.mean_range
        if type(self).statistic is not ExponentialFamily.statistic:
            return None
        return np.array([theta - origin if low < theta < high else np.nan])

    def _mle_covariance(self, vector: Floats, n: float) -> Floats:
        return np.atleast_2d(self.dispersion * self.variance(vector) / n)

    def _known_density(self) -> Density:
        if self._density is None:
            raise ValueError(f"the {self.name} family has no known density")
        return self._density

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        peak = self._known_density().peak(x, self.dispersion)
        values = peak - self._divergence(x, theta) / self.dispersion
        return values if self.includes_ends else np.where(np.isnan(values), -np.inf, values)

    def _log_densities(self, x: Floats, vector: Floats) -> Floats:
        if self.includes_ends and vector[0] in self.mean_range and np.isfinite(vector[0]):
            return np.where(self.statistic(x) == vector[0], 0, -np.inf)
        return super()._log_densities(x, vector)

    def _law(self, theta: Values) -> Law:
        logpdf, marks = super()._law(theta).logpdf, (float(theta),)
        return Law(logpdf, self.support(theta), self.discrete, landmarks=marks)

    def sum_law(self, mean: Data, n: Data) -> SamplingLaw:
        """The exact law of the sum of T over n observations. `mean` and `n` broadcast.

        Examples
        --------
        >>> print(es.families.Binomial().sum_law(0.2, 13).sf(5).round(8))
        0.03003532
        """
        return self._checked_sum_law(mean, n, "mean", "n")

    def _checked_sum_law(self, mean: Data, n: Data, mean_name: str, n_name: str) -> SamplingLaw:
        low, high = self.mean_range
        # Plain numbers that are plainly valid skip the checks, which cost more than a tail does.
        if isinstance(mean, float) and type(n) is int and low < mean < high and 0 < n <= 2**53:
            return self._sum_law(mean, float(n))
        sizes = positive(n_name, n)
        if high < np.inf:
            whole = (sizes == np.floor(sizes)) & (sizes <= 2**53)
            checks.require(whole, n_name, sizes, "trials are whole numbers up to 2**53")
        return self._sum_law(self.check_parameter(mean, mean_name), sizes[()])

    @property
    def _has_sum_law(self) -> bool:
        try:
            self._known_density()
        except ValueError:
            return False
        return True

    def _sum_law(self, mean: Values, n: Values) -> SamplingLaw:
        density = self._known_density()
        return SamplingLaw(density.kind, mean, n, density.shape or self.dispersion)

    def _cdf(self, x: Floats, theta: Values) -> Values:
        return np.asarray(self._sum_law(theta, 1).cdf(x))

    def _logsf(self, x: Floats, theta: Values) -> Values:
        logsf = self._known_density().logsf
        return super()._logsf(x, theta) if logsf is None else logsf(x, theta, self.dispersion)

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._known_density().draw(rng, theta, size, self.dispersion)

    def _statistic(self, x: Floats, weights: Floats | None) -> Values:
        """The sum of T."""
        return self.statistic(x).sum() if weights is None else self.statistic(x) @ weights

    def _merge(self, a: SufficientStatistic, b: SufficientStatistic) -> Values:
        return a.value + b.value

    def _estimate(self, statistic: SufficientStatistic) -> Values:
        return np.clip(statistic.value / statistic.n, *self.mean_range)

    def _fit_rows(self, x: Floats, location: Values = None) -> Values:
        return self.statistic(x).mean(axis=1, keepdims=True)

    def _reduced_loglik(self, statistic: SufficientStatistic, theta: Values) -> Values:
        return -statistic.n * self.kl_divergence(statistic.mle(), theta)


@dataclass(frozen=True)
class Dispersed(ExponentialFamily):
    """An exponential family at a known dispersion, made by `ExponentialFamily.with_dispersion`."""

    family: ExponentialFamily
    dispersion: float = 1.0

    def __post_init__(self) -> None:
        for shared in ("mean_range", "includes_ends", "discrete"):
            object.__setattr__(self, shared, getattr(self.family, shared))

    @property
    def name(self) -> str:
        return self.family.name

    def with_dispersion(self, dispersion: float) -> ExponentialFamily:
        return self.family.with_dispersion(dispersion)

    def variance(self, mean: Data) -> Values:
        return self.family.variance(mean)

    def unit_deviance(self, y: Data, mean: Data) -> Values:
        return self.family.unit_deviance(y, mean)

    def _canonical(self, mean: Floats) -> Values:
        return self.family._canonical(mean)

    def _mean(self, canonical: Floats) -> Values:
        return self.family._mean(canonical)

    def _cumulant(self, canonical: Floats) -> Values:
        return self.family._cumulant(canonical)

    def _level_set(self, mean: Floats, radius: Floats, reverse: bool) -> Floats:
        return self.family._level_set(mean, radius, reverse)

    def _known_density(self) -> Density:
        if self.discrete and self.dispersion != 1:
            raise ValueError(f"the {self.name} family has a density only at dispersion 1")
        return self.family._known_density()
