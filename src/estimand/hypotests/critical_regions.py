"""Tests of exact size: their critical regions, power functions and sample sizes."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.results import Interval, TestResult
from estimand._core.typing import Data, Seed, Values
from estimand.families.sampling_laws import StatisticLaw
from estimand.hypotests.arguments import ALTERNATIVES, probability
from estimand.hypotests.statistic_laws import as_statistic_law

_LARGEST_SAMPLE = 10**15


def smallest_size(
    power_at: Callable[[int], Values], target: float, least: int, most: int = _LARGEST_SAMPLE
) -> int:
    """The n from `least` on at which a rising power first reaches the target.

    The normal quantile of a power is nearly linear in the root of n, so secants need few steps.
    """
    failed, enough, n, goal = least - 1, None, least, ndtri(target)
    root, height = 0.0, math.nan
    for attempt in itertools.count():
        if np.ndim(power := power_at(n)):
            raise ValueError(f"a sample size is for one parameter value, not {np.shape(power)}")
        failed, enough = (failed, n) if power >= target else (n, enough)
        if enough is not None and enough - failed == 1:
            break
        if failed >= most:
            raise ValueError(
                f"no sample size up to {most:.3g} reaches that power; is the value within the "
                "alternative?"
            )
        before, (root, height) = (root, height), (math.sqrt(n), float(ndtri(power)))
        slope = (height - before[1]) / (root - before[0]) if root != before[0] else math.nan
        if 0 < slope < math.inf and math.isfinite(height) and attempt % 8 < 6:
            n = math.ceil(min(max(root + (goal - height) / slope, 0) ** 2, 50 * n))
        else:
            n = 8 * n if enough is None else (failed + enough) // 2
        n = min(max(n, failed + 1), most if enough is None else enough - 1)
    return failed + 1


class Region(NamedTuple):
    """Reject below `low` and above `high`, and at each with its own probability."""

    low: Values
    high: Values
    at_low: Values = 0.0
    at_high: Values = 0.0

    def probability(self, law: StatisticLaw) -> Values:
        lower, upper = (
            law.tail(self.low, self.at_low, False),
            law.tail(self.high, self.at_high, True),
        )
        return np.minimum(lower + upper, 1)


def cut_with_share(law: StatisticLaw, level: float, upper: bool) -> tuple[float, float]:
    """The cut, and the share of its atom, that make a tail of exactly this probability."""
    point = float(law.cut(level, upper))
    if not law.discrete:
        return point, 0.0
    beyond, through = law.tail(point, 0, upper), law.tail(point, 1, upper)
    if beyond < through <= level * (1 + 1e-12):
        # The whole atom fits but for rounding, so the test need not randomise.
        point = float(law.cut(level * (1 + 2e-12), upper))
        beyond, through = law.tail(point, 0, upper), law.tail(point, 1, upper)
    room = level - beyond if level > beyond * (1 + 1e-12) else 0
    return point, float(min(room / (through - beyond), 1)) if through > beyond else 0.0


@dataclass(frozen=True, repr=False, eq=False)
class ExactTestResult(TestResult):
    """An `ExactTest` applied to data.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
        The p-value is the least level at which the test rejects for certain.
    test : ExactTest
        The test at the data's sample size, with its critical values and power.

    Examples
    --------
    >>> print(es.hypotests.UniformEndpointTest(1)([0.2, 1.5]).rejection_probability)
    1.0
    """

    test: "ExactTest" = field(repr=False)

    @property
    def rejection_probability(self) -> Values:
        """The test function at the data: 0, 1, or a fraction at a critical value."""
        return self.test.rejection_probability(self.statistic)


@dataclass(frozen=True, repr=False, eq=False)
class ScaleTestResult(ExactTestResult):
    """The result of a test about a variance, a ratio of variances or a uniform end point.

    Examples
    --------
    >>> result = es.hypotests.VarianceTest(4, method="equal-tails")([1, 2, 4, 7, 11])
    >>> print(np.round(result.confidence_interval(), 3))
    [  5.923 136.246]
    """

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The values of the parameter that a test of this `method` and side would not reject."""
        null, alpha = self.test._null_ends()[0], 1 - checks.confidence_level(confidence_level)
        changes: dict[str, Any] = {"null": null, "alpha": alpha}
        low, high = replace(self.test, **changes).critical_values
        top = self.statistic * (null / low) if low > 0 else self.statistic * 0 + np.inf
        return Interval(self.statistic * (null / high), top)


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactTest(ABC):
    """A test that rejects where a statistic lies outside its critical values.

    It is a design, which needs no data: it has a size, a power function and sample sizes. Calling
    it with data gives an `ExactTestResult`, and then `n` is that of the data. Samples lie along
    `axis`, by default the last, and the other axes hold separate problems. A NaN is an error,
    unless a single sample is passed with ``nan_policy="omit"``.

    Attributes
    ----------
    alternative : {"two-sided", "less", "greater"}
    alpha : float
        The level.
    randomised : bool
        Whether a discrete statistic rejects at a critical value with the probability that makes
        the size exactly `alpha`. No coin is ever tossed for you: see `rejection_probability`.

    Examples
    --------
    >>> test = es.hypotests.ExponentialFamilyTest("binomial", 0.5, n=10, randomised=False)
    >>> round(test.size * 1024, 9)
    22.0
    """

    alternative: str = "two-sided"
    alpha: float = 0.05
    randomised: bool = True

    def __post_init__(self) -> None:
        self._set(alternative=checks.option("alternative", self.alternative, ALTERNATIVES))
        self._set(alpha=probability("alpha", self.alpha))

    def _set(self, **checked: Any) -> None:
        vars(self).update(checked)

    @abstractmethod
    def _law(self, theta: Any) -> StatisticLaw:
        """The law of the statistic at a parameter, which this checks."""

    @abstractmethod
    def _null_ends(self) -> tuple[Any, ...]:
        """The null value of the parameter, or the two ends of an interval of them."""

    @cached_property
    def _nulls(self) -> list[StatisticLaw]:
        return [self._law(theta) for theta in self._null_ends()]

    def _exact_region(self) -> Region:
        """By default one tail, or two of equal probability."""
        level = self.alpha / (1 + (self.alternative == "two-sided"))
        low, at_low, high, at_high = -np.inf, 0.0, np.inf, 0.0
        if self.alternative != "greater":
            low, at_low = cut_with_share(self._nulls[0], level, False)
        if self.alternative != "less":
            high, at_high = cut_with_share(self._nulls[-1], level, True)
        return Region(low, high, at_low, at_high)

    def _pvalue(self, t: Values, share: Values = 1) -> Values:
        """The p-value that counts this share of the probability at `t` itself."""
        if self.alternative != "two-sided":
            upper = self.alternative == "greater"
            return self._nulls[-upper].tail(t, share, upper)
        lower = self._nulls[0].tail(t, share, False)
        # The two randomised tails are complements, which keeps the smaller uniform.
        upper = self._nulls[-1].tail(t, share if np.ndim(share) == 0 else 1 - share, True)
        return np.minimum(2 * np.minimum(lower, upper), 1)

    @cached_property
    def _region(self) -> Region:
        region = self._exact_region()
        return region if self.randomised else Region(region.low, region.high)

    @property
    def critical_values(self) -> Interval:
        """The test rejects below `low` and above `high`; one is infinite if it is one-sided."""
        return Interval(*self._region[:2])

    @property
    def randomisation(self) -> tuple[float, float]:
        """The probabilities of rejecting at the lower and at the upper critical value."""
        return self._region[2:]

    @property
    def size(self) -> float:
        """The largest probability of rejecting a true null hypothesis."""
        return float(max(self._region.probability(law) for law in self._nulls))

    def power(self, theta: Any) -> Values:
        """The probability of rejecting at each `theta`."""
        return self._region.probability(self._law(theta))

    def rejection_probability(self, statistic: Data) -> Values:
        """The test function at each value of the statistic."""
        t, region = self._nulls[0].snap(checks.floats("statistic", statistic)), self._region
        chance = (t < region.low) + (t > region.high) + region.at_low * (t == region.low)
        return np.where(np.isnan(t), np.nan, chance + region.at_high * (t == region.high))[()]

    def pvalue(self, statistic: Data) -> Values:
        """The p-value of each value of the statistic."""
        return self._pvalue(checks.floats("statistic", statistic))

    def randomised_pvalue(self, statistic: Data, rng: Seed = None) -> Values:
        """A p-value that is exactly uniform under the null, from a uniform draw at an atom."""
        t = checks.floats("statistic", statistic)
        shares = np.random.default_rng(rng).random(t.shape or 1)
        return self._pvalue(t, shares).reshape(t.shape)[()]

    def _result(self, statistic: Values) -> ExactTestResult:
        return ExactTestResult(statistic, self._pvalue(statistic), self)

    def _scale_result(self, statistic: Values) -> ScaleTestResult:
        return ScaleTestResult(statistic, self._pvalue(statistic), self)


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleTest(ExactTest):
    """An `ExactTest` on `n` observations. Without `n` it can still find sample sizes."""

    n: Any = None

    _fewest = 1

    @property
    def _most(self) -> int:
        return _LARGEST_SAMPLE

    @property
    def _n(self) -> Any:
        if self.n is None:
            raise ValueError("this needs a sample size: give n, or call the test with data")
        return self.n

    def _resized(self, n: int) -> Self:
        return replace(self, n=n)

    def _for_data(self, n: Any) -> Self:
        if self.n is not None and self.n != n:
            raise ValueError(f"the test is for n = {self.n}, but the data have n = {n}")
        if self.n is not None:
            return self
        # Samples of one size often follow each other, and the null law may have been costly.
        last: Self | None = vars(self).get("_last")
        if last is None or last.n != n:
            self._set(_last=(last := replace(self, n=n)))
        return last

    def sample_size(self, theta: Any, power: float = 0.8) -> Any:
        """The smallest `n` at which the power at `theta` reaches `power`.

        For two samples it is a pair, in the ratio of the test's own `n` if it has one. Without
        randomisation the power of a discrete test rises in a sawtooth, so some larger n fall short.
        """
        target = probability("power", power)
        smooth = self if self.randomised else replace(self, randomised=True)
        n = smallest_size(
            lambda n: smooth._resized(n).power(theta), target, self._fewest, self._most
        )
        # Randomising only adds power, so no smaller n can do without it.
        while not self.randomised and self._resized(n).power(theta) < target:
            n += 1
        return self._resized(n).n


@dataclass(frozen=True, eq=False)
class RandomisedTest(ExactTest):
    """The test of exactly the size `alpha` from any statistic whose null law is known.

    Call it with the statistic. Its `power` takes the statistic's law under an alternative.

    Parameters
    ----------
    law
        A frozen SciPy distribution, a `families.SamplingLaw`, the probabilities of 0, 1, 2, ...,
        or a pair (values, probabilities).
    alternative, alpha, randomised
        See `ExactTest`. By default large values reject; a two-sided test has equal tails.

    Examples
    --------
    >>> test = es.hypotests.RandomisedTest(scipy.stats.binom(13, 0.2))
    >>> test.rejection_probability([4, 5, 6]).round(6)
    array([0.      , 0.288944, 1.      ])
    >>> print(test.power(scipy.stats.binom(13, 0.5)).round(6))
    0.754867
    """

    law: Any
    alternative: str = field(default="greater", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(law=as_statistic_law("law", self.law))

    def _law(self, theta: Any) -> StatisticLaw:
        return as_statistic_law("the law", theta)

    def _null_ends(self) -> tuple[Any, ...]:
        return (self.law,)

    def __call__(self, statistic: Data) -> ExactTestResult:
        """Test each value of the statistic."""
        checks.no_nan("statistic", values := checks.floats("statistic", statistic))
        return self._result(values[()])
