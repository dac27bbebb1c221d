"""Optimal tests about normal means and variances when the other parameter is unknown."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values
from estimand.families import Volatility
from estimand.families._sampling_laws import Kind
from estimand.families.samples import positive
from estimand.families.sampling_laws import SamplingLaw
from estimand.hypotests.arguments import described, samples
from estimand.hypotests.critical_regions import ExactTestResult, SampleTest, ScaleTestResult
from estimand.hypotests.means import ttest_1samp, ttest_ind
from estimand.hypotests.noncentral import Fisher, Student
from estimand.hypotests.one_parameter import MonotoneTest, null_ends


def _pair(n: Any, least: int) -> tuple[int, int]:
    if not (type(n) is tuple and len(n) == 2) and np.shape(n) != (2,):
        raise ValueError(f"n must be the sizes of two samples, not {n!r}")
    return checks.count("n", n[0], least), checks.count("n", n[1], least)


def _scaled_pair(like: Any, first: int) -> tuple[int, int]:
    """Two sizes in about the ratio of `like`, and each at least 2."""
    return first, max(-(-first * like[1] // like[0]), 2)


def _spread(data: Floats, mean: float | None = None) -> Values:
    """The root of each sample's mean square about its own mean, or a given one."""
    found = described(data if mean is None else data - mean)
    return found[1] if mean is None else np.hypot(found[0], found[1])


@dataclass(frozen=True, eq=False)
class TTest(SampleTest):
    """Student's test of a normal mean, or of the difference of two with a common variance.

    It is uniformly most powerful among unbiased tests. The parameter of `power` and `sample_size`
    is Cohen's d: the true value less `null`, in standard deviations. For a known variance see
    `ExponentialFamilyTest`.

    Parameters
    ----------
    null : float
    n : int or (int, int), optional
        A pair makes it the two-sample test. For pairs of observations, test their differences.
    alternative, alpha
        See `ExactTest`.

    Examples
    --------
    >>> print(es.hypotests.TTest(n=10).power(1).round(6))
    0.803097
    >>> es.hypotests.TTest(n=(2, 2)).sample_size(0.5, power=0.8)
    (64, 64)
    """

    null: float = 0.0

    _fewest = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.null) is not float or not math.isfinite(self.null):
            self._set(null=checks.number("null", self.null))
            checks.finite("null", np.array(self.null))
        if self.n is not None:
            single = type(self.n) is not tuple and (type(self.n) is int or np.ndim(self.n) == 0)
            self._set(n=checks.count("n", self.n, 2) if single else _pair(self.n, 1))

    def _resized(self, n: int) -> Self:
        return replace(self, n=_scaled_pair(self.n, n) if isinstance(self.n, tuple) else n)

    def _null_ends(self) -> tuple[Any, ...]:
        return (0.0,)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return self.n if isinstance(self.n, tuple) else (self._n,)

    @property
    def df(self) -> int:
        """The degrees of freedom."""
        if not (df := sum(self._sizes) - len(self._sizes)):
            raise ValueError("two single observations leave nothing to estimate the variance from")
        return df

    def _law(self, theta: Any) -> Student:
        effect = theta if isinstance(theta, float) else checks.floats("theta", theta)
        return Student(self.df, effect / math.sqrt(sum(1 / n for n in self._sizes)))

    def power(self, theta: Any) -> Values:
        law, two_sided = self._law(theta), self.alternative == "two-sided"
        cut = Student(law.df).cut(self.alpha / (1 + two_sided), True)
        if two_sided:
            return Fisher(1, law.df, law.shift * law.shift).sf(cut * cut)
        return law.sf(cut) if self.alternative == "greater" else law.cdf(-cut)

    def log_likelihood_ratio(self, statistic: Data) -> Values:
        """The log of the highest likelihood over the highest at `null`, for each t."""
        return sum(self._sizes) / 2 * np.log1p(checks.floats("statistic", statistic) ** 2 / self.df)

    def __call__(
        self, x: Data, y: Data = None, *, axis: int = -1, nan_policy: str = "raise"
    ) -> ExactTestResult:
        """Test one sample, or the mean of x less that of y."""
        first = samples("x", x, axis, nan_policy)
        if y is None:
            test = self._for_data(first.shape[-1])
            return test._result(ttest_1samp(first, self.null, axis=-1).statistic)
        second = samples("y", y, axis, nan_policy)
        test = self._for_data((first.shape[-1], second.shape[-1]))
        return test._result(
            ttest_ind(first - self.null if self.null else first, second, axis=-1).statistic
        )


@dataclass(frozen=True, eq=False)
class VarianceTest(MonotoneTest):
    """The optimal test about the variance of normal observations.

    The statistic is the sum of squares over the null variance (the lower end, for an interval), so
    it is chi-square. The test relies on normality even in large samples.

    Parameters
    ----------
    null : float or (low, high)
    n : int, optional
    mean : float, optional
        The mean, if it is known.
    method : {"unbiased", "likelihood-ratio", "equal-tails"}
        For a two-sided test. Equal tails, the choice of most software, give a biased test.
    alternative, alpha
        See `ExactTest`.

    Examples
    --------
    >>> np.round(es.hypotests.VarianceTest(1, n=10).critical_values, 5)
    array([ 2.95321, 20.30495])
    >>> result = es.hypotests.VarianceTest(4, alternative="greater")([1, 2, 4, 7, 11])
    >>> print(result.pvalue.round(4), np.round(result.confidence_interval(), 3))
    0.0024 [6.956   inf]
    """

    null: Any
    mean: float | None = field(default=None, kw_only=True)

    _fewest = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(null=self._checked_null(positive("null", self.null), False))
        if self.mean is not None:
            self._set(mean=checks.number("mean", self.mean), _fewest=1)
            checks.finite("mean", np.array(self.mean))
        self._set(n=None if self.n is None else checks.count("n", self.n, self._fewest))

    def _null_ends(self) -> tuple[Any, ...]:
        return null_ends(self.null)

    @property
    def df(self) -> int:
        """The degrees of freedom."""
        return int(self._n - (self.mean is None))

    def _law(self, theta: Any) -> SamplingLaw:
        return Volatility()._sum_law(positive("theta", theta) / self._null_ends()[0], self.df)

    def _likelihood(self, theta: float) -> SamplingLaw:
        return replace(self._law(theta), n=self._n)

    def __call__(self, x: Data, *, axis: int = -1, nan_policy: str = "raise") -> ScaleTestResult:
        """Test the observations."""
        data = samples("x", x, axis, nan_policy)
        test = self._for_data(data.shape[-1])
        with np.errstate(over="ignore"):
            ratio = _spread(data, self.mean) / math.sqrt(self._null_ends()[0])
            statistic = data.shape[-1] * ratio**2
        return test._scale_result(statistic)


@dataclass(frozen=True, eq=False)
class VarianceRatioTest(MonotoneTest):
    """The optimal test about the variance of one normal sample over that of another.

    The statistic is the ratio of the sample variances over the null ratio (the lower end, for an
    interval), so it has the F law. The test relies on normality even in large samples.

    Parameters
    ----------
    null : float or (low, high)
    n : (int, int), optional
    method : {"unbiased", "likelihood-ratio", "equal-tails"}
        For a two-sided test. R's ``var.test`` has equal tails. For equal sizes all three agree.
    alternative, alpha
        See `ExactTest`.

    Examples
    --------
    >>> es.hypotests.VarianceRatioTest().sample_size(2, power=0.8)
    (68, 68)
    """

    null: Any = 1.0

    _fewest = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(null=self._checked_null(positive("null", self.null), False))
        self._set(n=None if self.n is None else _pair(self.n, 2))

    def _resized(self, n: int) -> Self:
        return replace(self, n=_scaled_pair(self.n or (1, 1), n))

    def _null_ends(self) -> tuple[Any, ...]:
        return null_ends(self.null)

    @property
    def df(self) -> tuple[int, int]:
        """The degrees of freedom."""
        return self._n[0] - 1, self._n[1] - 1

    def _law(self, theta: Any) -> SamplingLaw:
        scale = positive("theta", theta) / self._null_ends()[0]
        return SamplingLaw(Kind.FISHER, scale, self.df[0] / 2, self.df[1] / 2)

    def _likelihood(self, theta: float) -> SamplingLaw:
        # The likelihood peaks where the variances with divisors n have the null ratio.
        (n, m), scale = self._n, self._law(theta).mean
        return SamplingLaw(Kind.FISHER, scale * n * (m - 1) / (m * (n - 1)), n / 2, m / 2)

    def __call__(
        self, x: Data, y: Data, *, axis: int = -1, nan_policy: str = "raise"
    ) -> ScaleTestResult:
        """Test the variance of x over that of y."""
        first, second = samples("x", x, axis, nan_policy), samples("y", y, axis, nan_policy)
        test = self._for_data((first.shape[-1], second.shape[-1]))
        top, bottom = _spread(first), _spread(second)
        if (flat := (top == 0) | (bottom == 0)).any():
            warn("a sample is constant, which no normal law gives, so its test is NaN")
            bottom = np.where(flat, np.nan, bottom)
        with np.errstate(over="ignore"):
            n, m = test.n
            statistic = (top / bottom) ** 2 * (n * (m - 1) / (m * (n - 1))) / self._null_ends()[0]
        return test._scale_result(statistic)
