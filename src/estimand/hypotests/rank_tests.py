"""The rank-sum, signed-rank and Kruskal-Wallis tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks, sorting
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Values
from estimand.empirical import ranks
from estimand.empirical._ranks import AVERAGE
from estimand.empirical.samples import Axes
from estimand.hypotests import _rank_sums, _score_sums
from estimand.hypotests.arguments import flag, side_of
from estimand.hypotests.batches import Batch, named
from estimand.hypotests.resampled import Resampler, centred_pvalues
from estimand.hypotests.score_laws import TOO_LARGE

ASYMPTOTIC, EXACT, MONTE_CARLO = range(3)
_METHOD_NAMES = np.array(["asymptotic", "exact", "monte_carlo", "none"])
_ZERO_METHODS = {
    "wilcox": _rank_sums.WILCOX,
    "pratt": _rank_sums.PRATT,
    "zsplit": _rank_sums.ZSPLIT,
}
# By default the rank-sum test is exact while the smaller sample is no larger than SciPy allows,
# and, if there are ties, the product of the sizes keeps the recursion to some milliseconds.
_SMALL_SAMPLE, _MOST_TIED_PAIRS = 8, 10_000
_FEW_PAIRS = 50


@dataclass(frozen=True, repr=False, eq=False)
class RankTestResult(TestResult):
    """The result of a rank test.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    zstatistic : float or ndarray
        The standardised statistic of the normal approximation, whichever method was used.
    method : str or ndarray
        Where the p-value comes from: "exact", "monte_carlo" or "asymptotic"; "none" if it is NaN.

    Examples
    --------
    >>> es.wilcoxon([1, -2, 3, 4]).method
    'exact'
    """

    zstatistic: Values
    _method: Values

    @property
    def method(self) -> Values:
        names = _METHOD_NAMES[np.nan_to_num(self._method, nan=-1).astype(np.intp)]
        return names if names.ndim else str(names)

    def _shown(self) -> list[str]:
        return ["statistic", "pvalue", "method"]


def rank_side(alternative: str, two_sided: str) -> int:
    convention = checks.option("two_sided", two_sided, ("doubled", "distance"))
    return side_of(alternative) or (_score_sums.DISTANCE if convention == "distance" else 0)


def _method(method: Any, names: tuple[str, ...]) -> tuple[str, Resampler | None]:
    if isinstance(method, str):
        return checks.option("method", method, names), None
    return "resampled", Resampler.of(method, ", ".join(map(repr, names)))


def _exact(doubled: Floats, m: int, observed: Floats, side: int, out: Floats) -> None:
    if not _score_sums.pvalues(doubled, m, observed, side, out[:, 1]):
        raise ValueError(f"{TOO_LARGE}, or a scipy.stats.PermutationMethod")
    out[:, 3] = EXACT


def _permuted(
    resampler: Resampler, scores: list[Floats], side: int, workers: int | None, out: Floats
) -> None:
    statistic, kind = (
        ("mean", "samples") if len(scores) == 1 else ("mean_difference", "independent")
    )
    result = resampler.permute(scores, statistic, kind, side, workers)
    out[:, 1], out[:, 3] = centred_pvalues(result, side), np.where(result.exact, EXACT, MONTE_CARLO)


def pooled_ranks(rows: list[Floats], scores: Floats | None, workers: int | None) -> Floats:
    """The mid-ranks of samples laid end to end, or their scores."""
    pooled = np.concatenate(rows, axis=1)
    out = np.empty(pooled.shape)
    ranks.rank_rows(pooled, AVERAGE, scores, out, workers)
    return out


def mannwhitneyu(
    x: Data,
    y: Data,
    use_continuity: bool = True,
    alternative: str = "two-sided",
    axis: Axes = 0,
    method: Any = "auto",
    *,
    two_sided: str = "doubled",
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
) -> RankTestResult:
    """The Wilcoxon-Mann-Whitney rank-sum test, called as `scipy.stats.mannwhitneyu` is.

    Parameters
    ----------
    x, y : array_like
        Independent samples. Integers are compared exactly. Masked entries are left out.
    use_continuity : bool
        Whether the normal approximation has a continuity correction of one half.
    alternative : {"two-sided", "less", "greater"}
        How the values of `x` tend to compare with those of `y`.
    method : {"auto", "exact", "asymptotic"} or scipy.stats.PermutationMethod
        The exact p-value is conditional on the ties, and can be had up to about 400 observations
        in each sample. It is the default if one sample has at most 8, unless there are ties and
        over 10,000 pairs.
    two_sided : {"doubled", "distance"}
        Twice the smaller tail; or the chance of being as far from the null mean, as in R's coin.
        They differ only if ties skew the law.
    axis, nan_policy, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    RankTestResult
        Its statistic is U, the number of pairs in which `x` is larger, with ties counted half.

    Examples
    --------
    >>> result = es.mannwhitneyu([1, 1, 2, 3], [2, 3, 3, 3, 4, 4], alternative="less")
    >>> print(result.statistic, round(result.pvalue * 210, 9), result.method)
    3.0 9.0 exact
    """
    side, continuity = rank_side(alternative, two_sided), flag("use_continuity", use_continuity) / 2
    method, resampler = _method(method, ("auto", "exact", "asymptotic"))
    batch = Batch({"x": x, "y": y}, axis, nan_policy, keepdims, workers)
    batch.keep_order_exactly()

    def solve(rows: list[Floats], out: Floats) -> None:
        m, n = rows[0].shape[1], rows[1].shape[1]
        small = {"auto": _SMALL_SAMPLE, "resampled": 1}.get(method, 0)
        exact = method == "exact" or min(m, n) <= small
        doubled = np.empty((len(out), m + n)) if exact else None
        first, second = sorting.sort_each(rows, workers)
        _rank_sums.rank_sums(first, second, side, continuity, doubled, out)
        if doubled is not None and method == "auto" and m * n > _MOST_TIED_PAIRS:
            untied = out[:, 3] == 0
            out[:, 3], some = ASYMPTOTIC, out[untied]
            if len(some) and m * n < 2e8:
                _exact(doubled[untied], m, 2 * some[:, 0] + m * (m + 1), side, some)
                out[untied] = some
        elif doubled is not None:
            _exact(doubled, m, 2 * out[:, 0] + m * (m + 1), side, out)
        elif resampler is not None:
            scores = np.split(pooled_ranks(rows, None, workers), [m], axis=1)
            _permuted(resampler, scores, side, workers, out)
        else:
            out[:, 3] = ASYMPTOTIC

    cost = 0 if resampler is None else resampler.cost
    if method == "exact":
        cost = (batch.rows[0].shape[1] * batch.rows[1].shape[1]) ** 2 // 100
    found = batch.solve(solve, 4, "", cost)
    return RankTestResult(found[0], found[1], found[2], found[3])


def wilcoxon(
    x: Data,
    y: Data = None,
    zero_method: str = "wilcox",
    correction: bool = False,
    alternative: str = "two-sided",
    method: Any = "auto",
    *,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    workers: int | None = None,
    mode: str | None = None,
) -> RankTestResult:
    """Wilcoxon's signed-rank test, called as `scipy.stats.wilcoxon` is.

    Parameters
    ----------
    x, y : array_like
        Paired samples, or the differences alone. Give both if you can: differences that agree to
        within the rounding of `x` and `y` then tie, as 0.3 - 0.1 and 1.3 - 1.1 should.
    zero_method : {"wilcox", "pratt", "zsplit"}
        Whether zero differences are dropped before ranking, dropped after it, or have their ranks
        split between the signs.
    correction : bool
        Whether the normal approximation has a continuity correction of one half.
    alternative : {"two-sided", "less", "greater"}
        Where the differences lie against 0.
    method : {"auto", "exact", "asymptotic"} or scipy.stats.PermutationMethod
        The exact p-value is conditional on the ties and zeros. It is the default up to 50 pairs,
        and can be had up to 1,990.
    axis, nan_policy, keepdims, workers
        As for `ttest_1samp`.
    mode : str, optional
        SciPy's other name for `method`.

    Returns
    -------
    RankTestResult
        Its statistic is the sum of the positive ranks; for two sides, the smaller of the two sums.

    Examples
    --------
    >>> x, y = [1.3, 2.4, 0.7, 5.6, 3.3, 4.9, 8.2], [1.1, 2.6, 0.5, 5.4, 3.0, 5.2, 7.7]
    >>> print(*es.wilcoxon(x, y, alternative="greater"))
    20.0 0.203125
    """
    side, continuity = side_of(alternative), flag("correction", correction) / 2
    zeros = _ZERO_METHODS[checks.option("zero_method", zero_method, _ZERO_METHODS)]
    method, resampler = _method(mode or method, ("auto", "exact", "asymptotic", "approx"))
    samples = {"x": x} if y is None else {"x": x, "y": y}
    batch = Batch(samples, axis, nan_policy, keepdims, workers, paired=True)
    first, second = (0, 0) if y is None else batch.prepare_differences()

    def solve(rows: list[Floats], out: Floats) -> None:
        gaps, errors = rows[0], None
        if y is not None:
            gaps, errors = np.empty(gaps.shape), np.empty(gaps.shape)
            _rank_sums.differences(rows[0], rows[1], first, second, gaps, errors)
        few = {"auto": _FEW_PAIRS, "resampled": 1}.get(method, 0)
        exact = method == "exact" or gaps.shape[1] <= few
        doubled = np.empty(gaps.shape) if exact or resampler else None
        ordered, order = ranks.sort_rows_with_order(np.abs(gaps), workers, stable=False)
        _rank_sums.signed_ranks(gaps, errors, ordered, order, zeros, side, continuity, doubled, out)
        if doubled is None:
            out[:, 3] = ASYMPTOTIC
        elif exact or resampler is None:
            _exact(doubled, _score_sums.SIGNS, out[:, 3], side, out)
        else:
            _permuted(resampler, [doubled], side, workers, out)

    cost = 0 if resampler is None else resampler.cost
    if method == "exact":
        cost = batch.rows[0].shape[1] ** 3 // 100
    found = batch.solve(solve, 4, "", cost)
    return RankTestResult(found[0], found[1], found[2], found[3])


def kruskal(
    *samples: Data,
    nan_policy: str = "propagate",
    axis: Axes = 0,
    keepdims: bool = False,
    workers: int | None = None,
) -> TestResult:
    """The Kruskal-Wallis test, corrected for ties, called as `scipy.stats.kruskal` is.

    Parameters
    ----------
    *samples : array_like
        Two or more groups. Integers are compared exactly. Masked entries are left out.
    nan_policy, axis, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    TestResult
        The p-value is from the chi-square approximation.

    Examples
    --------
    >>> print(np.round(es.kruskal([1, 1, 1], [2, 2, 2], [2, 2]), 4))
    [7.     0.0302]
    """
    batch = Batch(named(samples, "kruskal"), axis, nan_policy, keepdims, workers)
    batch.keep_order_exactly()

    def solve(rows: list[Floats], out: Floats) -> None:
        sizes = [sample.shape[1] for sample in rows]
        _rank_sums.kruskal_wallis(pooled_ranks(rows, None, workers), sizes, out)

    found = batch.solve(solve, 2, "all values are tied")
    return TestResult(found[0], found[1])
