"""P-values from a simulated or enumerated null distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import TestResult
from estimand._core.typing import Array, Floats, Values
from estimand.resampling.bootstrap_result import brief


@dataclass(frozen=True, repr=False, eq=False)
class ResamplingTestResult(TestResult):
    """The result of `permutation_test` or `monte_carlo_test`.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
        A two-sided p-value is twice the smaller tail. Unless the test is `exact`, the data count as
        one more resample, so that the p-value is valid and never 0.
    null_distribution : ndarray
        The statistic of each resample, along the first axis.
    monte_carlo_error : float or ndarray
        The standard error of the p-value that comes from the finite number of resamples.
    n_nonfinite : int or ndarray
        How many resamples gave NaN or an infinity. A NaN counts as at least as extreme as the data.
    exact : bool or ndarray
        Whether all arrangements were enumerated.
    alternative : str

    Examples
    --------
    >>> print(es.permutation_test(([4, 5, 6], [1, 2, 3]), "mean_difference").pvalue)
    0.1
    """

    null_distribution: Floats
    monte_carlo_error: Values
    n_nonfinite: Values
    exact: Values
    alternative: str
    # With a last axis of length 1.
    _tolerance: Floats
    _count: Array

    @classmethod
    def _of(
        cls,
        null: Floats,
        observed: Floats,
        tolerance: Floats,
        count: Array,
        exact: Array,
        alternative: str,
    ) -> Self:
        """All have a last axis. Only the first `count` of a problem's null values are real."""
        count, exact = np.nan_to_num(count).astype(np.intp), exact == 1
        padding, extra = null.shape[-1] - count, ~exact
        with np.errstate(invalid="ignore", divide="ignore"):
            less = count - (null > observed + tolerance).sum(axis=-1, keepdims=True)
            greater = count - (null < observed - tolerance).sum(axis=-1, keepdims=True)
            tails = {"less": less, "greater": greater, "two-sided": np.minimum(less, greater)}
            tail = (tails[alternative] + extra) / (count + extra)
            tail = np.where(np.isnan(observed), np.nan, tail)
            sides = 1 + (alternative == "two-sided")
            error = sides * np.sqrt(tail * (1 - tail) / count) * extra
        nonfinite = (~np.isfinite(null)).sum(axis=-1, keepdims=True) - padding
        if nonfinite.any():
            undefined = (np.isnan(null).sum(axis=-1, keepdims=True) - padding) * ~np.isnan(observed)
            if undefined.any():
                warn(
                    f"the statistic is NaN for {undefined.sum()} resamples, which count as at "
                    "least as extreme as the data"
                )
        statistic, pvalue, error, nonfinite, exact = (
            np.broadcast_to(array, observed.shape)[..., 0].copy()[()]
            for array in (observed, np.minimum(sides * tail, 1), error, nonfinite, exact)
        )
        null = np.moveaxis(null, -1, 0)
        return cls(statistic, pvalue, null, error, nonfinite, exact, alternative, tolerance, count)

    def _tail_tests(self, alpha: float) -> list[tuple[Floats, Floats]]:
        """For each tail, lower first: the critical value, and the chance of rejecting the data."""
        if not 0 < checks.number("alpha", alpha) < 1:
            raise ValueError(f"alpha must lie between 0 and 1, not {alpha}")
        signs = {"less": [-1], "greater": [1], "two-sided": [-1, 1]}[self.alternative]
        observed, exact = np.asarray(self.statistic)[..., None], np.asarray(self.exact)[..., None]
        null = np.moveaxis(self.null_distribution, 0, -1)
        null = np.broadcast_to(null, observed.shape[:-1] + null.shape[-1:])
        real = np.concatenate(
            [np.arange(null.shape[-1]) < self._count + 0 * exact, ~exact], axis=-1
        )
        allowed = alpha / len(signs) * real.sum(axis=-1, keepdims=True)
        tests = []
        for sign in signs:
            value, law = sign * observed, sign * np.concatenate([null, observed], axis=-1)
            law = np.sort(np.where(real, np.where(np.isnan(law), np.inf, law), -np.inf))
            rank = np.maximum(law.shape[-1] - 1 - (allowed * (1 + 1e-13)).astype(np.intp), 0)
            critical = np.take_along_axis(law, rank, -1)
            low, high = critical - self._tolerance, critical + self._tolerance
            beyond = (law > high).sum(axis=-1, keepdims=True)
            tied = np.maximum((law >= low).sum(axis=-1, keepdims=True) - beyond, 1)
            chance = np.where(
                value > high, 1, (value >= low) * np.maximum(allowed - beyond, 0) / tied
            )
            missing = np.where(np.isnan(observed), np.nan, 0)
            tests.append(((sign * critical + missing)[..., 0], (chance + missing)[..., 0]))
        return tests

    def critical_value(self, alpha: float = 0.05) -> Values:
        """The value beyond which the test rejects at level `alpha`; a pair if it is two-sided."""
        values = tuple(critical[()] for critical, _ in self._tail_tests(alpha))
        return values if len(values) == 2 else values[0]

    def rejection_probability(self, alpha: float = 0.05) -> Values:
        """The randomised test whose size is exactly `alpha`, at the data.

        It is 1 beyond the critical value, 0 short of it, and a fraction at it.
        """
        return np.sum([chance for _, chance in self._tail_tests(alpha)], axis=0)

    def __repr__(self) -> str:
        return (
            f"ResamplingTestResult(statistic={brief(self.statistic)}, pvalue={brief(self.pvalue)}, "
            f"monte_carlo_error={brief(self.monte_carlo_error)})"
        )
