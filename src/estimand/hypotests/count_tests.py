"""The exact binomial and Poisson tests of totals, as the usual software states them."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import betainccinv, betaincinv, gammainccinv, gammaincinv

from estimand._core import checks, threads
from estimand._core.results import Interval, TestResult
from estimand._core.typing import Data, Floats, Values
from estimand.families._sampling_laws import Kind
from estimand.families.sampling_laws import SamplingLaw
from estimand.families.standard import Binomial, Poisson
from estimand.hypotests.arguments import ALTERNATIVES
from estimand.hypotests.one_parameter import METHODS, two_sided_pvalue

_BINOMIAL, _POISSON = Binomial(), Poisson()


@dataclass(frozen=True, repr=False, eq=False)
class CountTestResult(TestResult):
    """The result of `binomial_test` or `poisson_test`.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
        The statistic is the count.
    estimate : float or ndarray
        The proportion or the rate.
    alternative : str

    Examples
    --------
    >>> np.round(es.hypotests.binomial_test(3, 20).confidence_interval(), 3)
    array([0.032, 0.379])
    """

    estimate: Values
    alternative: str
    _law: SamplingLaw = field(repr=False)

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """Clopper and Pearson's or Garwood's exact interval; one-sided if the test is."""
        tail = (1 - checks.confidence_level(confidence_level)) / (
            1 + (self.alternative == "two-sided")
        )
        k, n = self.statistic, self._law.n
        if self._law._kind == Kind.BINOMIAL:
            top, low = 1.0, betaincinv(k, n - k + 1, tail)
            high = np.where(k == n, 1, betainccinv(k + 1, n - k, tail))
        else:
            top, low, high = np.inf, gammaincinv(k, tail) / n, gammainccinv(k + 1, tail) / n
        low = np.where((k == 0) | (self.alternative == "less"), 0, low)
        return Interval(low[()], np.where(self.alternative == "greater", top, high)[()])


def _counts(k: Data, law: SamplingLaw) -> Floats:
    counts = checks.floats("k", k)
    if counts.ndim or not (float(counts).is_integer() and 0 <= float(counts) <= 2**53):
        whole = (counts >= 0) & (counts == np.floor(counts)) & (counts <= 2**53)
        checks.require(whole, "k", counts, "a count is a whole number from 0 to 2**53")
    try:
        np.broadcast(counts, law.n, law.mean)
    except ValueError:
        shapes = ", ".join(str(np.shape(each)) for each in (counts, law.n, law.mean))
        raise ValueError(f"the shapes of the three arguments do not broadcast: {shapes}") from None
    return counts


def _test(
    law: SamplingLaw, k: Floats, alternative: str, method: str, workers: int | None
) -> CountTestResult:
    if workers is not None:
        threads.check_workers(workers)
        law = replace(law, _workers=workers)
    alternative = checks.option("alternative", alternative, ALTERNATIVES)
    method = checks.option("method", method, METHODS)

    def pvalues(counts: Floats) -> Values:
        if alternative != "two-sided":
            return law.tail(counts, 1, alternative == "greater")
        if method == "equal-tails":
            return np.minimum(2 * np.minimum(law.cdf(counts), law.at_least(counts)), 1)
        return two_sided_pvalue([law], [law], method, counts)

    one_law = k.size > 100 and np.ndim(law.mean) == np.ndim(law.n) == 0
    if one_law and (high := k.max()) - (low := k.min()) < k.size / 2:
        # Counts from a simulation repeat, so each value is tested once.
        pvalue = pvalues(np.arange(low, high + 1))[(k - low).astype(np.intp)]
    else:
        pvalue = pvalues(k)
    return CountTestResult(k[()], pvalue, k / law.n, alternative, law)


def binomial_test(
    k: Data,
    n: Data,
    p: Data = 0.5,
    *,
    alternative: str = "two-sided",
    method: str = "probability",
    workers: int | None = None,
) -> CountTestResult:
    """The exact test that k successes in n trials come from the probability p.

    The arguments broadcast. For critical values and power, see `ExponentialFamilyTest`.

    Parameters
    ----------
    k, n, p : array_like
    alternative : {"two-sided", "less", "greater"}
    method : {"probability", "likelihood-ratio", "equal-tails", "unbiased"}
        For a two-sided test. The default sums the outcomes that are no more likely than k, as R
        and SciPy do.
    workers : int, optional

    Returns
    -------
    CountTestResult

    Examples
    --------
    >>> es.hypotests.binomial_test([3, 10], 20, 0.3).pvalue.round(5)
    array([0.22042, 0.08345])
    """
    counts = _counts(k, law := _BINOMIAL._checked_sum_law(p, n, "p", "n"))
    if not (valid := counts <= law.n).all():
        checks.require(valid, "k", np.broadcast_to(counts, valid.shape), "it cannot exceed n")
    return _test(law, counts, alternative, method, workers)


def poisson_test(
    k: Data,
    exposure: Data = 1,
    rate: Data = 1,
    *,
    alternative: str = "two-sided",
    method: str = "probability",
    workers: int | None = None,
) -> CountTestResult:
    """The exact test that k events in an exposure come from a Poisson process of this rate.

    Parameters
    ----------
    k, exposure, rate : array_like
    alternative, method, workers
        As for `binomial_test`.

    Returns
    -------
    CountTestResult

    Examples
    --------
    >>> print(es.hypotests.poisson_test(310, 100, 2.75).pvalue.round(5))
    0.0374
    """
    law = _POISSON._checked_sum_law(rate, exposure, "rate", "exposure")
    return _test(law, _counts(k, law), alternative, method, workers)
