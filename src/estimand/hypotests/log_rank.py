"""The log-rank test and its weighted forms."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr

from estimand._core import checks, sorting, threads
from estimand._core.errors import warn
from estimand._core.results import Table, Tabular, TestResult
from estimand._core.typing import Array, Data, Floats
from estimand.hypotests import _logrank
from estimand.hypotests.arguments import ALTERNATIVES
from estimand.hypotests.grouping import grouped_records

_RISK_POWERS = {"logrank": 0.0, "gehan": 1.0, "tarone-ware": 0.5}


@dataclass(frozen=True, eq=False)
class LogRankResult(TestResult, Tabular):
    """The result of `logrank`.

    Attributes
    ----------
    statistic, pvalue : float
        The chi-square statistic, on `df` degrees of freedom.
    df : int
    z : float
        For two groups, the signed root: positive if the first has more events than expected.
    groups : ndarray
        The labels, in order.
    observed, expected : ndarray
        The number of events in each group, and its mean under the null hypothesis.

    Examples
    --------
    >>> es.hypotests.logrank([1, 2, 3, 4], [1, 1, 1, 0], list("abab")).observed
    array([2., 1.])
    """

    df: int
    z: float
    groups: Array
    observed: Floats
    expected: Floats

    def summary(self) -> Table:
        """The events of each group, seen and expected."""
        columns = {"observed": self.observed, "expected": self.expected}
        note = f"chi-square {self.statistic:.5g} on {self.df} df, p = {self.pvalue:.4g}"
        return Table("Log-rank test", [*map(str, self.groups)], columns, [note])


def _weighting(weights: str | tuple[float, float]) -> tuple[float, float, float]:
    if isinstance(weights, str):
        return _RISK_POWERS[checks.option("weights", weights, _RISK_POWERS)], 0, 0
    powers = checks.floats("weights", weights)
    if powers.shape != (2,) or not 0 <= powers.min() <= powers.max() < np.inf:
        raise ValueError(
            "weights must be a name or two powers (rho, gamma) >= 0; for counts of records, "
            "pass frequencies"
        )
    return 0, powers[0], powers[1]


def _quadratic_form(score: Floats, cov: Floats) -> tuple[float, int]:
    """The statistic and its rank. Groups that are never at risk together are not compared."""
    if len(score) == 2:
        return (score[0] ** 2 / cov[0, 0], 1) if cov[0, 0] else (np.nan, 0)
    live = cov.diagonal() > 0
    scale = np.sqrt(cov.diagonal()[live])
    values, vectors = np.linalg.eigh(cov[live][:, live] / scale / scale[:, None])
    kept = values > 1e-11
    form = ((score[live] / scale) @ vectors[:, kept]) ** 2 @ (1 / values[kept])
    return (form if kept.any() else np.nan), int(kept.sum())


def logrank(
    time: Data,
    event: Data,
    group: Data,
    *,
    strata: Data = None,
    weights: str | tuple[float, float] = "logrank",
    alternative: str = "two-sided",
    frequencies: Data = None,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> LogRankResult:
    """The log-rank test that groups of right-censored times have one survival function.

    The p-value is the large-sample one, with the hypergeometric variance at ties.

    Parameters
    ----------
    time, event : array_like
        As for `kaplan_meier`.
    group : array_like
        A label of any kind for each record.
    strata : array_like, optional
        Labels of strata. Groups are compared within each, and the comparisons summed.
    weights : {"logrank", "gehan", "tarone-ware"} or (rho, gamma)
        A time counts by 1, by the number at risk, by its root, or by Fleming and Harrington's
        ``S ** rho * (1 - S) ** gamma``. ``(1, 0)`` is Peto's test, and R's ``rho=1``.
    alternative : {"two-sided", "less", "greater"}
        For two groups, how the first one's hazard compares with the second's.
    frequencies : array_like, optional
    nan_policy : {"raise", "omit"}
    workers : int, optional

    Returns
    -------
    LogRankResult

    Examples
    --------
    >>> time, event = [1, 2, 3, 5, 4, 6, 7, 9], [1, 1, 1, 0, 1, 1, 0, 1]
    >>> result = es.hypotests.logrank(time, event, list("aaaabbbb"))
    >>> print(round(result.statistic, 4), result.observed, result.expected.round(3))
    2.6972 [3. 3.] [1.462 4.538]
    """
    threads.check_workers(workers)
    alternative = checks.option("alternative", alternative, ALTERNATIVES)
    powers, columns = _weighting(weights), {"group": group}
    columns |= {} if strata is None else {"strata": strata}
    given = {"time": time, "event": event}
    arrays, counts, factors = grouped_records(given, columns, frequencies, nan_policy)
    groups, labels = factors[0]
    if len(labels) < 2 or (len(labels) > 2 and alternative != "two-sided"):
        wanted = "at least" if alternative == "two-sided" else "exactly"
        raise ValueError(f"a {alternative} test needs {wanted} two groups, not {len(labels)}")
    if len(labels) > 2000:
        raise ValueError(f"group has {len(labels)} labels, over the limit of 2000")

    times, order = sorting.sort_with_order(arrays["time"], workers)
    sizes = np.array([len(times)])
    if strata is not None:
        # NumPy sorts narrow integers in linear time.
        layers = factors[1].codes.astype(np.min_scalar_type(len(factors[1].levels)))
        regroup, sizes = np.argsort(layers[order], kind="stable"), np.bincount(factors[1].codes)
        times, order = times[regroup], order[regroup]
    codes = 2 * groups.astype(np.uint16) + arrays.get("event", np.uint16(1))
    totals, cov = np.zeros((3, len(labels))), np.zeros((len(labels), len(labels)))
    mass = None if counts is None else counts[order]
    _logrank.accumulate(times, codes.take(order), mass, sizes, *powers, totals, cov)
    cov += cov.T
    # Each row sums to zero, and a variance found that way cannot cancel.
    cov.flat[:: len(cov) + 1] = -cov.sum(axis=1)

    statistic, df = _quadratic_form(totals[2], cov)
    if not df:
        warn("no event happened while two groups were at risk, so the test is NaN")
    z = np.copysign(np.sqrt(statistic), totals[2, 0]) if len(labels) == 2 else np.nan
    pvalue = chdtrc(max(df, 1), statistic)
    if alternative != "two-sided":
        pvalue = ndtr(z if alternative == "less" else -z)
    return LogRankResult(float(statistic), float(pvalue), df, float(z), labels, *totals[:2])
