"""Optimal tests about one parameter: the mean of an exponential family, or a uniform end point."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families import ExponentialFamily, Uniform, as_model
from estimand.families._sampling_laws import Kind, Order
from estimand.families.roots import last_inside
from estimand.families.samples import positive
from estimand.families.sampling_laws import SamplingLaw, StatisticLaw
from estimand.hypotests import _row_moments, tabulated
from estimand.hypotests.arguments import samples
from estimand.hypotests.critical_regions import ExactTestResult, Region, SampleTest, ScaleTestResult
from estimand.hypotests.statistic_laws import Maximum

_ORDERS = {
    "unbiased": Order.UNBIASED,
    "likelihood-ratio": Order.LIKELIHOOD_RATIO,
    "probability": Order.PROBABILITY,
}
METHODS = (*_ORDERS, "equal-tails")


def two_sided_pvalue(
    nulls: list[SamplingLaw], rankings: list[SamplingLaw], method: str, t: Values
) -> Values:
    """The largest null probability of the outcomes that `method` ranks as low as `t`."""
    region = Region(*rankings[0]._extremes(t, _ORDERS[method], rankings[-1].mean))
    if method != "unbiased" and np.ndim(region.low):
        # Whole atoms only, so one tail function on each side does.
        step = float(nulls[0].discrete)
        region = Region(region.low + step * region.at_low, region.high - step * region.at_high)
    first = region.probability(nulls[0])
    return first if len(nulls) == 1 else np.maximum(first, region.probability(nulls[1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class MonotoneTest(SampleTest):
    """A test whose statistic has a monotone likelihood ratio, about a value or an interval."""

    method: str = "unbiased"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(method=checks.option("method", self.method, METHODS))

    def _checked_null(self, null: Floats, discrete: bool) -> float | tuple[float, float]:
        if null.shape not in ((), (2,)) or (null.ndim and null[0] > null[1]):
            raise ValueError(f"null must be a number or an interval (low, high), not {null}")
        if self.method == "probability" and (null.ndim or not discrete):
            raise ValueError("method='probability' is for one null value of a discrete family")
        return (float(null[0]), float(null[1])) if null.ndim else float(null)

    @abstractmethod
    def _law(self, theta: Any) -> SamplingLaw: ...

    def _likelihood(self, theta: float) -> SamplingLaw:
        """A law with the data's profile likelihood, which nuisance parameters part from `_law`."""
        return self._law(theta)

    @cached_property
    def _ends(self) -> list[SamplingLaw]:
        return cast("list[SamplingLaw]", self._nulls)

    @cached_property
    def _rankings(self) -> list[SamplingLaw]:
        by_ratio = self.method == "likelihood-ratio"
        return [self._likelihood(theta) for theta in self._null_ends()] if by_ratio else self._ends

    @property
    def _has_plain_tails(self) -> bool:
        if self.alternative != "two-sided" or self.method == "equal-tails":
            return True
        return len(self._ends) == 1 and self._ends[0]._kind == Kind.GAUSSIAN

    def _pvalue(self, t: Values, share: Values = 1) -> Values:
        if self._has_plain_tails or (np.ndim(share) and not self._ends[0].discrete):
            return super()._pvalue(t, share) if self._has_plain_tails else self._pvalue(t)
        if np.ndim(share):
            raise ValueError("a two-sided randomised p-value needs method='equal-tails'")
        return self._two_sided_pvalue(t)

    def _two_sided_pvalue(self, t: Values) -> Values:
        return two_sided_pvalue(self._ends, self._rankings, self.method, t)

    def _exact_region(self) -> Region:
        if self._has_plain_tails:
            return super()._exact_region()
        law, order, top = self._rankings[0], _ORDERS[self.method], self._rankings[-1].mean
        summit, level = float(law._summit(order, top)), self.alpha * (1 + 1e-12 * law.discrete)

        def whole(t: Values) -> Values:
            return np.round(t) if law.discrete else t

        # The outcomes that are not rejected for certain form an interval about the likeliest.
        near = (
            np.maximum(np.floor(summit) + np.arange(2), 0) if law.discrete else np.array([summit])
        )
        start = near[np.argmax(self._pvalue(near))]
        reach = self._ends[0].cut(1e-15 * level, False), self._ends[-1].cut(1e-15 * level, True)
        outer = np.add(reach, [-1, 1]) if law.discrete else reach
        low, high = whole(last_inside(lambda t: self._pvalue(whole(t)) > level, start, outer, 512))
        if not law.discrete:
            return Region(float(low), float(high))
        return Region(float(low) + 0.0, float(high), *self._shares(low, high))

    def _shares(self, low: float, high: float) -> tuple[float, float]:
        """The probabilities of rejecting at the two ends that complete the size."""
        laws, ends = self._ends, np.array([low, high])
        room = np.array([self.alpha - Region(low, high).probability(law) for law in laws])
        masses = np.array(
            [[law.cdf(low) - law.below(low), law.at_least(high) - law.sf(high)] for law in laws]
        )
        by_ratio = len(laws) == 2 and self.method == "likelihood-ratio"
        if by_ratio and laws[0].n * laws[0].mean <= low and high <= laws[1].n * laws[1].mean:
            # At so high a level all that lies outside the interval rejects, and nothing else can.
            return 0.0, 0.0
        if low == high:
            shares = np.array([0, (room / masses[:, 1]).min()])
        elif self.method != "unbiased":
            pvalues = self._pvalue(ends)
            next_in_rank = pvalues <= pvalues.min() * (1 + 1e-12)
            shares = next_in_rank * (room / (masses @ next_in_rank)).min()
        elif len(laws) == 2:
            shares = np.linalg.solve(masses, room)
        else:
            # The slope of the power vanishes where both tails pull equally on the mean.
            gaps = ends - laws[0].n * laws[0].mean
            pulls = [self._pull(low - 1), self._pull(high)]
            shares = np.linalg.solve([masses[0], masses[0] * gaps], [room[0], pulls[0] - pulls[1]])
        at_low, at_high = np.where(shares > 1e-11, np.minimum(shares, 1), 0).tolist()
        return at_low, at_high

    def _pull(self, s: float) -> float:
        """E[mean - S; S <= s] of a discrete null law, whose successive masses have the ratio
        (a s + b) / (s + 1); the sum telescopes."""
        law = self._ends[0]
        mean, centre = law.mean, law.n * law.mean
        mass = law.cdf(s) - law.below(s) if s < centre else law.at_least(s) - law.sf(s)
        slopes = {Kind.BINOMIAL: -mean, Kind.POISSON: 0, Kind.NEGATIVE_BINOMIAL: mean / law._phi}
        return float(mass * (centre + slopes[law._kind] * s))


def null_ends(null: float | tuple[float, float]) -> tuple[float, ...]:
    return tuple(dict.fromkeys(null)) if isinstance(null, tuple) else (null,)


@dataclass(frozen=True, eq=False)
class ExponentialFamilyTest(MonotoneTest):
    """The optimal test about the mean of a one-parameter exponential family.

    The statistic is the sum of the observations, or of their squares for "volatility", with its
    exact law. A one-sided test is uniformly most powerful, and the default two-sided one is that
    among unbiased tests.

    Parameters
    ----------
    family : ExponentialFamily or str
        Such as "binomial", "poisson", "exponential" or ``Gaussian().with_dispersion(sigma**2)``.
        The sums of a `families.CumulantFamily` with a `log_base` are convolved: exactly if it is
        discrete, and otherwise to about 1e-5 in every probability. It takes the methods "unbiased"
        and "equal-tails".
    null : float or (low, high)
        The mean of one observation. With an interval, the null hypothesis is that it lies inside.
    n : float, optional
        The number of observations; for the Poisson family, any exposure.
    method : {"unbiased", "likelihood-ratio", "equal-tails", "probability"}
        How a two-sided test balances its tails. "probability" rejects the least likely outcomes,
        as R and SciPy do. For an interval, "equal-tails" is Bonferroni's test.
    alternative, alpha, randomised
        See `ExactTest`.

    Examples
    --------
    >>> test = es.hypotests.ExponentialFamilyTest("binomial", 0.3, n=20)
    >>> test.critical_values, np.round(test.randomisation, 4)
    (Interval(low=2.0, high=10.0), array([0.6928, 0.1923]))
    >>> print(test.power(0.5).round(4), test.sample_size(0.5, power=0.9))
    0.4459 63
    """

    family: Any
    null: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        family = as_model(self.family, "family")
        if not isinstance(family, ExponentialFamily):
            raise ValueError(
                f"the {family.name} model is no one-parameter exponential family; see TTest, "
                "VarianceTest, UniformEndpointTest and likelihood_ratio_test"
            )
        null = np.asarray(family.check_parameter(self.null, "null"))
        low, high = family.mean_range
        checks.require((null > low) & (null < high), "null", null, "it must lie inside its range")
        self._set(family=family, null=self._checked_null(null, family.discrete))
        if not self._is_tabulated:
            law = family.sum_law(null, 1 if self.n is None else checks.number("n", self.n))
            if law.discrete and law.n * null.max() > 2**53:
                raise ValueError("the expected total is above 2**53, where floats cannot count")
            return
        family(self._null_ends()[0])  # refuses a family without a density
        self._set(n=None if self.n is None else checks.count("n", self.n))
        if (self.n or 0) > self._most:
            raise ValueError(f"n is limited to {self._most:,} for a {family.name} family")
        if self.method not in ("unbiased", "equal-tails"):
            raise ValueError(
                f"for a {family.name} family, method must be 'unbiased' or 'equal-tails'; see "
                "also likelihood_ratio_test"
            )

    @cached_property
    def _is_tabulated(self) -> bool:
        return not self.family._has_sum_law

    @property
    def _most(self) -> int:
        return tabulated.MOST_TERMS if self._is_tabulated else super()._most

    @cached_property
    def _balance(self) -> tabulated.Balance | None:
        balanced = self.alternative == "two-sided" and self.method == "unbiased"
        return (
            tabulated.Balance(cast("Any", self._nulls)) if balanced and self._is_tabulated else None
        )

    def _exact_region(self) -> Region:
        return self._balance.region(self.alpha) if self._balance else super()._exact_region()

    @property
    def _has_plain_tails(self) -> bool:
        return not self._balance and super()._has_plain_tails

    def _two_sided_pvalue(self, t: Values) -> Values:
        return self._balance.pvalue(t) if self._balance else super()._two_sided_pvalue(t)

    def power(self, theta: Any) -> Values:
        if self._is_tabulated and np.ndim(theta):
            return np.vectorize(super().power, [float])(self.family.check_parameter(theta))
        return super().power(theta)

    def _null_ends(self) -> tuple[Any, ...]:
        return null_ends(self.null)

    def _law(self, theta: Any) -> Any:
        mean = self.family.check_parameter(theta)
        if self._is_tabulated:
            return tabulated.sum_law(self.family, float(mean), self._n)
        return self.family._sum_law(mean, self._n)

    def pvalue(self, statistic: Data) -> Values:
        total = checks.floats("statistic", statistic)
        if self.family.discrete:
            checks.require(
                ~(np.floor(total) < total), "statistic", total, "a total is a whole number"
            )
        return super().pvalue(total)

    def log_likelihood_ratio(self, statistic: Data) -> Values:
        """The log of the highest likelihood over the highest that the null hypothesis allows."""
        mean, ends = checks.floats("statistic", statistic) / self._n, self._null_ends()
        low = -np.inf if self.alternative == "greater" else ends[0]
        high = np.inf if self.alternative == "less" else ends[-1]
        return self._n * self.family.kl_divergence(mean, np.clip(mean, low, high))

    def __call__(self, x: Data, *, axis: int = -1, nan_policy: str = "raise") -> ExactTestResult:
        """Test the observations. For a total that is already known, use `pvalue`."""
        data, family = samples("x", x, axis, nan_policy, finite=False), self.family
        rows, totals = (
            checks.contiguous(data).reshape(-1, data.shape[-1]),
            np.empty(data.shape[:-1]),
        )
        # One pass gives the sums, and shows whether any value needs a closer look.
        low, high, whole = _row_moments.add_up(rows, totals.reshape(-1))
        (bottom, top), closed = family.mean_range, family.discrete
        inside = bottom <= low <= high <= top if closed else bottom < low <= high < top
        if not (inside and (whole or not closed) and np.isfinite(totals).all()):
            family.check_sample(samples("x", x, axis, nan_policy).ravel())
        if (terms := family.statistic(data)) is not data:
            totals = terms.sum(axis=-1)
        return self._for_data(data.shape[-1])._result(totals[()])


@dataclass(frozen=True, eq=False)
class UniformEndpointTest(SampleTest):
    """The uniformly most powerful test about theta, for uniform observations on [0, theta].

    The statistic is the maximum. Even the two-sided test is uniformly most powerful.

    Parameters
    ----------
    null : float
    n : int, optional
    alternative, alpha
        See `ExactTest`.

    Examples
    --------
    >>> test = es.hypotests.UniformEndpointTest(1, n=5)
    >>> print(round(test.critical_values.low, 6), test.power(1.2).round(6))
    0.54928 0.618216
    """

    null: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(null=float(positive("null", checks.number("null", self.null))))
        self._set(n=None if self.n is None else checks.count("n", self.n))

    def _null_ends(self) -> tuple[Any, ...]:
        return (self.null,)

    def _law(self, theta: Any) -> StatisticLaw:
        return Maximum(positive("theta", theta), self._n)

    def _exact_region(self) -> Region:
        if self.alternative != "two-sided":
            return super()._exact_region()
        return Region(float(self._nulls[0].cut(self.alpha, False)), self.null)

    def _pvalue(self, t: Values, share: Values = 1) -> Values:
        if self.alternative != "two-sided":
            return super()._pvalue(t, share)
        return np.where(t > self.null, 0, self._nulls[0].cdf(t + 0 * share))[()]

    def __call__(self, x: Data, *, axis: int = -1, nan_policy: str = "raise") -> ScaleTestResult:
        """Test the observations."""
        data = samples("x", x, axis, nan_policy)
        Uniform().check_sample(data.ravel())
        return self._for_data(data.shape[-1])._scale_result(data.max(axis=-1))
