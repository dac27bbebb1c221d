"""The linear rank test, for two samples or a trend."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from estimand._core import checks, streams
from estimand._core.typing import Data, Flags, Floats, Indices, Seed, Values
from estimand.empirical.samples import Axes
from estimand.hypotests import _rank_sums, _row_moments, score_laws
from estimand.hypotests.arguments import probability
from estimand.hypotests.batches import Batch, precision_of
from estimand.hypotests.rank_tests import (
    ASYMPTOTIC,
    EXACT,
    MONTE_CARLO,
    RankTestResult,
    pooled_ranks,
    rank_side,
)
from estimand.hypotests.resampled import Resampler
from estimand.hypotests.score_laws import NullLaw
from estimand.hypotests.scores import rank_scores

# What fixes a null law: the sorted scores, the sorted constants, and the tolerance for ties.
Pattern = tuple[bytes, bytes, float]

# By default the normal law is trusted once this many observations lie outside the largest group,
# and as many outside the largest run of equal scores.
_ENOUGH = 30
# With that many on each side, no exact law of a larger sample is cheap.
_NEVER_CHEAP = 2000


class _Null(NamedTuple):
    """A law in the units of the work, the observed sum in them, and their size."""

    law: NullLaw
    observed: float
    unit: float


@dataclass(frozen=True, repr=False, eq=False)
class LinearRankResult(RankTestResult):
    """The result of `linear_rank_test`.

    Its methods, for a single problem, describe the randomised test whose size is exactly `alpha`
    under the law that gave the p-value. A two-sided test puts half of `alpha` in each tail.

    Attributes
    ----------
    statistic, pvalue, zstatistic : float or ndarray
    method : str or ndarray
        "exact", "monte_carlo" or "asymptotic".
    mean, variance : float or ndarray
        The statistic's moments under the null hypothesis, given the ties.

    Examples
    --------
    >>> print(es.hypotests.linear_rank_test([1, 5], [2, 3, 4]).mean)
    6.0
    """

    mean: Values
    variance: Values
    _side: int
    _null: _Null | None

    def _tails(self, alpha: float) -> list[tuple[float, float, float]]:
        """For each tail: the critical value, and the chances of rejecting there and at the data."""
        alpha = probability("alpha", alpha)
        if self._null is None:
            raise ValueError("critical values need a single problem, with a p-value")
        sides = [self._side] if abs(self._side) == 1 else [-1, 1]
        (law, observed, unit), tails = self._null, []
        for side in sides:
            value, share = law.critical(alpha / len(sides), side)
            gap = value - observed
            chance = share if abs(gap) <= 2 * law.tolerance else float(side * gap < 0)
            tails.append((float(self.statistic.item() + gap * unit), share, chance))
        return tails

    def critical_value(self, alpha: float = 0.05) -> Values:
        """The value beyond which the test rejects; a pair if it is two-sided."""
        values = tuple(value for value, _, _ in self._tails(alpha))
        return values if len(values) == 2 else values[0]

    def boundary_probability(self, alpha: float = 0.05) -> Values:
        """The chance of rejecting at exactly the critical value; a pair if it is two-sided."""
        shares = tuple(share for _, share, _ in self._tails(alpha))
        return shares if len(shares) == 2 else shares[0]

    def rejection_probability(self, alpha: float = 0.05) -> float:
        """The chance of rejecting these data: 1 beyond a critical value, and a fraction at it."""
        return sum(chance for _, _, chance in self._tails(alpha))


def linear_rank_test(
    x: Data,
    y: Data = None,
    *,
    trend: Data = None,
    scores: Any = "wilcoxon",
    alternative: str = "two-sided",
    method: str = "auto",
    two_sided: str = "doubled",
    n_resamples: int = 9999,
    rng: Seed = None,
    axis: Axes = 0,
    nan_policy: str = "raise",
    keepdims: bool = False,
    workers: int | None = None,
) -> LinearRankResult:
    """A test of exchangeability by a sum of scores of ranks.

    For two samples the statistic is the sum of the scores of `x` in the pooled sample. For a trend
    it is the sum of `trend` times the scores of `x`. Tied values share the mean of their scores,
    and the null law is conditional on the ties.

    Parameters
    ----------
    x, y : array_like
        Two independent samples; or `x` alone, with `trend`. Masked entries are left out.
    trend : array_like, optional
        A number for each value of `x`, such as a dose or a time.
    scores : str, callable or array_like
        "wilcoxon", "van_der_waerden", "fisher_yates", "savage" or "median"; a function on (0, 1),
        as for `rank_scores`; or one score for each rank.
    alternative : {"two-sided", "less", "greater"}
        With rising scores, "greater" means that `x` is the larger sample, or rises with `trend`.
    method : {"auto", "exact", "monte_carlo", "asymptotic"}
        For Wilcoxon and median scores, an exact law reaches about 400 observations in each of two
        samples, or a trend of 14; for other scores, 24 and 10. By default it is used while it takes
        under about 0.1 s. After that the law is simulated, unless there are at least 60
        observations, with 30 outside the largest group and 30 outside the largest run of equal
        scores.
    two_sided : {"doubled", "distance"}
        Twice the smaller tail; or the chance of being as far from the null mean, as in R's coin.
    n_resamples : int
        The number of random permutations in a simulation.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    nan_policy : {"raise", "omit", "propagate"}
    axis, keepdims, workers
        As for `ttest_1samp`.

    Returns
    -------
    LinearRankResult

    Examples
    --------
    >>> x, y = [1.8, 3.1, 4.2, 5.5], [0.3, 1.1, 2.0, 2.7, 3.6]
    >>> result = es.hypotests.linear_rank_test(x, y, scores="savage", alternative="greater")
    >>> print(result.statistic.round(5), round(result.pvalue * 126, 9), result.method)
    2.03254 9.0 exact
    """
    if (y is None) == (trend is None):
        raise TypeError("give either a second sample y, or a trend")
    side = rank_side(alternative, two_sided)
    method = checks.option("method", method, ("auto", "exact", "monte_carlo", "asymptotic"))
    unused = rng is None and method in ("exact", "asymptotic")
    key = np.zeros(4, dtype=np.uint64) if unused else streams.draw_key(rng)
    resampler = Resampler(checks.count("n_resamples", n_resamples), None, key)
    samples = {"x": x, "trend": trend} if y is None else {"x": x, "y": y}
    batch = Batch(samples, axis, nan_policy, keepdims, workers, paired=y is None)
    batch.keep_order_exactly(1 if y is None else 2)
    precisions = [2.0**-52, precision_of(batch.rows[1]) if y is None else 0]
    if not isinstance(scores, str) and not callable(scores):
        precisions[0] = precision_of(checks.reals("scores", scores))
        scores = checks.contiguous(checks.vector("scores", checks.floats("scores", scores)))
        checks.finite("scores", scores)
    single = math.prod(batch.problems) == 1
    test = _Test(scores, precisions, y is None, side, method, resampler, workers, single)
    statistic, pvalue, z, used, mean, variance = batch.solve(test, 6, "", 200)
    return LinearRankResult(statistic, pvalue, z, used, mean, variance, side, test.null)


class _Standard(NamedTuple):
    """Rows less their smallest values, over powers of two: no offset or unit then costs digits."""

    values: Floats
    origin: Floats
    unit: Floats
    # The rounding error of the given numbers, in the new units. Whole numbers have none.
    blur: Floats
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, rows: Floats, precision: float) -> Self:
        values, facts = np.empty(rows.shape), np.empty((5, len(rows)))
        _row_moments.standardise(rows, precision, values, facts)
        return cls(values, *facts)

    def given_mean(self) -> Floats:
        return np.asarray(self.origin + self.unit * self.mean)


@dataclass(eq=False)
class _Test:
    """The solver. A row holds the statistic, p, z, the method, the mean and the variance."""

    scores: Any
    # Of the scores, and of the constants.
    precisions: list[float]
    trend: bool
    side: int
    method: str
    resampler: Resampler
    workers: int | None
    single: bool
    null: _Null | None = None
    tables: dict[int, Floats] = field(default_factory=dict)
    # Laws that many rows share, as untied ones do, are kept for the rest of the batch.
    common: dict[Pattern, NullLaw | None] = field(default_factory=dict)

    def _table(self, n: int) -> Floats:
        if isinstance(self.scores, np.ndarray):
            if len(self.scores) != n:
                raise ValueError(f"scores has {len(self.scores)} values, but there are {n} ranks")
            return self.scores
        if n not in self.tables:
            self.tables[n] = checks.contiguous(rank_scores(n, self.scores))
        return self.tables[n]

    def _total(self, scores: Floats, constants: Floats, m: int) -> Floats:
        return np.asarray((scores * constants if self.trend else scores[:, :m]).sum(axis=1))

    def __call__(self, rows: list[Floats], out: Floats) -> None:
        ranked = rows[:1] if self.trend else rows
        m, n = rows[0].shape[1], sum(each.shape[1] for each in ranked)
        scores = pooled_ranks(ranked, self._table(n), self.workers)
        constants = rows[1] if self.trend else (np.arange(n) < m)[None] * 1.0
        if self.trend and not np.isfinite(constants).all():
            raise ValueError("trend holds an infinity, but it must be finite")
        a, c = map(_Standard.of, (scores, constants), self.precisions)
        sums, unit = self._total(a.values, c.values, m), a.unit * c.unit
        mean, sd = n * a.mean * c.mean, a.deviation * c.deviation * (n / math.sqrt(max(n - 1, 1)))
        _rank_sums.normal_pvalues(sums - mean, sd, self.side, out)
        with np.errstate(over="ignore"):
            out[:, 0], out[:, 3] = self._total(scores, constants, m), ASYMPTOTIC
            out[:, 4], out[:, 5] = n * a.given_mean() * c.given_mean(), (sd * unit) ** 2
        law: NullLaw = score_laws.Normal(mean[0], sd[0], 0)
        if self.method != "asymptotic":
            out[sd == 0, 3] = EXACT
            law = self._refine(a, c, sums, sd > 0, out) or law
        if self.single:
            self.null = _Null(law, sums[0], unit[0])

    def _refine(
        self, scores: _Standard, constants: _Standard, sums: Floats, varies: Flags, out: Floats
    ) -> NullLaw | None:
        """Replace normal p-values by better ones, once for each pattern of ties."""
        a, law = np.sort(scores.values), None
        c, n = np.broadcast_to(np.sort(constants.values), a.shape), a.shape[1]
        tolerance = 2 * ((scores.blur + 1e-13) * c.sum(axis=1) + constants.blur * a.sum(axis=1))
        few = (np.maximum(_majority(a), _majority(c)) > n - _ENOUGH) | (n < 2 * _ENOUGH)
        if self.method == "auto" and n > _NEVER_CHEAP:
            varies = varies & few
        groups: dict[Pattern, list[int]] = {}
        for row in np.flatnonzero(varies):
            key = a[row].tobytes(), c[row].tobytes(), float(tolerance[row])
            groups.setdefault(key, []).append(int(row))
        for key, rows in groups.items():
            pattern, law = (a[rows[0]], c[rows[0]], key[2]), None
            if self.method != "monte_carlo":
                law = self.common.get(key) or score_laws.exact_law(
                    *pattern, self.method == "auto", len(rows)
                )
                if len(rows) > max(len(out) // 2, 1) and len(self.common) < 4:
                    self.common[key] = law
            if law is not None:
                out[rows, 1], out[rows, 3] = law.pvalues(sums[rows], self.side), EXACT
            elif self.method == "exact":
                raise ValueError(f"{score_laws.TOO_LARGE} or 'monte_carlo'")
            elif self.method == "monte_carlo" or few[rows[0]]:
                law = self._simulate(*pattern, sums, rows, out)
        return law

    def _simulate(
        self, a: Floats, c: Floats, tolerance: float, sums: Floats, rows: list[int], out: Floats
    ) -> NullLaw:
        """One null sample serves all rows. Each p-value counts its own data as one more."""
        n, m = len(a), int((c == c[-1]).sum())
        mean, sd = map(float, score_laws.moments(a, c))
        if min(m, n - m) > 1 and c[0] == c[n - m - 1]:
            data, statistic, kind = [a[:m], a[m:]], "mean_difference", "independent"
            scale = (c[-1] - c[0]) * m * (n - m) / n
        else:
            data, statistic, kind, scale = [a, c], "pearson", "pairings", sd * math.sqrt(n - 1)
        result = self.resampler.permute(data, statistic, kind, 0, self.workers)
        null, extra = np.sort(mean + scale * result.null_distribution), int(not result.exact)

        def law_of(values: Floats) -> NullLaw:
            return score_laws.Listed(mean, sd, tolerance, values, np.ones(len(values)))

        counted = law_of(null).pvalues(sums[rows], self.side) * len(null)
        out[rows, 1] = np.minimum(
            (counted + extra * (1 + (self.side == 0))) / (len(null) + extra), 1
        )
        out[rows, 3] = MONTE_CARLO if extra else EXACT
        return law_of(np.sort(np.append(null, sums[rows[:extra]])))


def _majority(ordered: Floats) -> Indices:
    """How many of each row equal its median: the longest run, if that is over half."""
    return np.asarray((ordered == ordered[:, ordered.shape[1] // 2, None]).sum(axis=1))
