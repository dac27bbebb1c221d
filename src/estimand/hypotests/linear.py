"""Linear hypotheses: their power, their exact tests in the normal model, and Wald's test."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf
from scipy.optimize import brentq

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values
from estimand.families.samples import positive
from estimand.families.sampling_laws import StatisticLaw
from estimand.hypotests.arguments import probability
from estimand.hypotests.critical_regions import ExactTest, smallest_size
from estimand.hypotests.noncentral import Fisher
from estimand.regression import LinearFit, LinearTest, hypotheses, lm


@dataclass(frozen=True, eq=False)
class FTest(ExactTest):
    """The F test of `df` linear restrictions, or the chi-square test if the variance is known.

    Its parameter is the noncentrality: the squared distance of the true means from the null
    hypothesis, over the variance. It also gives the large-sample power of Wald's, Pearson's and
    likelihood-ratio tests.

    Parameters
    ----------
    df : float
    df_resid : float
        The degrees of freedom of the estimated variance; infinite if that is known.
    alpha : float

    Examples
    --------
    >>> print(es.hypotests.FTest(3, 20).power(10).round(6))
    0.667753
    >>> print(round(es.hypotests.FTest(10).detectable(0.8), 5))
    16.24111
    """

    df: float
    df_resid: float = np.inf
    alternative: str = field(default="greater", init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("df", "df_resid"):
            if not isinstance(value := getattr(self, name), int | float):
                self._set(**{name: checks.number(name, value)})
        if not (0 < self.df < np.inf and self.df_resid > 0):
            raise ValueError(f"df and df_resid must be positive, not {self.df} and {self.df_resid}")

    def _null_ends(self) -> tuple[Any, ...]:
        return (0.0,)

    def _law(self, theta: Any) -> StatisticLaw:
        if type(theta) is not float or not theta >= 0:
            theta = checks.floats("theta", theta)
            checks.require(theta >= 0, "theta", theta, "a noncentrality is not negative")
        return Fisher(self.df, self.df_resid, theta)

    def power(self, theta: Any) -> Values:
        return self._law(theta).sf(self._nulls[0].cut(self.alpha, True))

    def detectable(self, power: float = 0.8) -> float:
        """The noncentrality at which the test has this power."""
        target, high = probability("power", power), 10 * math.sqrt(self.df)
        if target <= self.alpha:
            return 0.0
        while self.power(high) < target:
            high *= 4
        return float(brentq(lambda theta: self.power(theta) - target, 0, high, xtol=1e-14))

    def sample_size(
        self, effect: float, power: float = 0.8, n_parameters: int | None = None
    ) -> int:
        """The smallest total n at which the test has this power.

        Parameters
        ----------
        effect : float
            The noncentrality for each observation, which is Cohen's f squared.
        power : float
        n_parameters : int, optional
            The rank of the model, by default ``df + 1``. A finite `df_resid` becomes n less that.
        """
        target, each = probability("power", power), float(positive("effect", effect))
        rank = checks.count("n_parameters", self.df + 1 if n_parameters is None else n_parameters)
        known = self.df_resid == np.inf

        def power_at(n: int) -> Values:
            return (self if known else replace(self, df_resid=n - rank)).power(n * each)

        return smallest_size(power_at, target, 1 if known else rank + 1)


@dataclass(frozen=True, eq=False)
class LinearHypothesisResult(LinearTest):
    """A `LinearHypothesis` tested on a response. It has the fields of a `regression.LinearTest`.

    Attributes
    ----------
    coef, restricted_coef : ndarray
        The least-squares estimate, and the one under the hypothesis.
    likelihood_ratio : float or ndarray
        Twice the log of the likelihood ratio.

    Examples
    --------
    >>> es.hypotests.LinearHypothesis([0, 1, 2], "x1", 1)([1, 4, 4]).restricted_coef.round(9)
    array([2., 1.])
    """

    coef: Floats
    restricted_coef: Floats
    likelihood_ratio: Values


class LinearHypothesis:
    """The hypothesis ``hypothesis @ coef == value`` in a normal linear model of a given design.

    It gives the power before there is a response. Call it with one, or a batch, to test it.

    Parameters
    ----------
    X : array_like, data frame or sparse matrix
        A design of full rank, as for `lm`.
    hypothesis, value
        As for `wald_test`.
    sigma : float, optional
        A known scale of the errors, which makes the test chi-square instead of F.
    alpha : float
    **options
        `weights`, `covariance` and `intercept`, as for `lm`.

    Attributes
    ----------
    test : FTest
        The test's critical value, and its power by noncentrality.

    Examples
    --------
    >>> no_slope = es.hypotests.LinearHypothesis([0, 1, 2, 3, 4], "x1")
    >>> result = no_slope([1, 3, 2, 5, 4])
    >>> print(result.statistic.round(4), result.pvalue.round(4), result.coef.round(4))
    5.3333 0.1041 [1.4 0.8]
    >>> print(no_slope.power([0, 1], sigma=1).round(3), no_slope.sample_size([0, 1], 1, 0.9))
    0.573 10
    """

    def __init__(
        self,
        X: Data,
        hypothesis: Data,
        value: Data = 0,
        *,
        sigma: float | None = None,
        alpha: float = 0.05,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - {"weights", "covariance", "intercept"}:
            raise TypeError(f"there is no option {min(unknown)!r}")
        self._X, self._options, self._sigma = X, options, sigma
        # At unit scale the covariance does not depend on the response.
        if not (shape := np.shape(X)):
            raise TypeError(f"X must be a design with a row for each observation, not {X!r}")
        fit = self._fit(np.zeros(shape[0]), 1.0)
        if fit.batch_shape or fit.rank < len(fit.names):
            raise ValueError("X must be one design, without aliased columns")
        self._matrix, self._values = fit._restrictions(hypothesis, value)
        self._n, self._rank = int(fit.n_obs), len(fit.names)
        if self._df_resid(1) < 1:
            raise ValueError("X leaves no residual degree of freedom; add rows, or give sigma")
        # The covariance of the restrictions may be singular to rounding. Then they are whitened in
        # rounds, each from a fresh covariance (shifted Cholesky QR).
        # Scaling by the errors first keeps every covariance within the range of floats.
        errors, size = fit.se, len(self._matrix)
        scales = np.abs(self._matrix) @ errors
        rows, self._root = self._matrix / scales[:, None], np.diag(scales)
        for _ in range(8):
            cov = fit.contrast(np.vstack([rows, np.diag(1 / errors)])).cov[:size]
            root, failed = dpotrf(cov[:, :size], lower=True)
            if not failed and (root.diagonal() ** 2 > 0.01 * cov.diagonal()).all():
                break
            root = np.linalg.cholesky(cov[:, :size] + 1e-12 * np.diag(cov.diagonal()))
            rows, self._root = dtrsm(1, root, rows, lower=True), self._root @ root
        else:
            raise ValueError("the rows of hypothesis are dependent, but for rounding")
        self._root, self._pull = (
            self._root @ root,
            dtrsm(1, root, cov[:, size:], lower=True) * errors,
        )
        self.test = FTest(len(self._matrix), self._df_resid(1), alpha=alpha)

    def _df_resid(self, copies: int) -> float:
        return copies * self._n - self._rank if self._sigma is None else np.inf

    def _fit(self, y: Data, sigma: float | None) -> LinearFit:
        return lm(self._X, y, sigma=sigma, **self._options)

    def _whitened_gap(self, coef: Floats) -> Floats:
        gap = coef @ self._matrix.T - self._values
        flat = dtrsm(1, self._root, gap.reshape(-1, gap.shape[-1]).T, lower=True)
        return np.asarray(flat.T).reshape(gap.shape)

    def noncentrality(
        self, coef: Data = None, sigma: float | None = None, *, mean: Data = None
    ) -> Values:
        """The noncentrality at the true `coef`, or at a true `mean` of each row.

        `sigma` is by default the known one. A mean outside the model counts by its projection,
        and the power that follows is then exact only if the variance is known.
        """
        if (coef is None) == (mean is None):
            raise TypeError("give either coef or mean")
        if sigma is None and self._sigma is None:
            raise TypeError("the power depends on the scale of the errors; give sigma")
        scale = positive("sigma", self._sigma if sigma is None else sigma)
        if self._sigma is not None and (scale != self._sigma).any():
            raise ValueError(f"the test takes sigma to be {self._sigma}, not {sigma}")
        coef = checks.floats("coef", coef) if mean is None else self._fit(mean, 1.0).coef
        if coef.shape[-1:] != (self._rank,):
            raise ValueError(f"coef must have {self._rank} entries, any intercept first")
        checks.finite("coef", coef)
        return (self._whitened_gap(coef) ** 2).sum(axis=-1) / scale**2

    def power(self, coef: Data = None, sigma: float | None = None, *, mean: Data = None) -> Values:
        """The probability of rejecting; see `noncentrality`."""
        return self.test.power(self.noncentrality(coef, sigma, mean=mean))

    def sample_size(self, coef: Data, sigma: float | None = None, power: float = 0.8) -> int:
        """The number of rows in the fewest whole copies of the design that reach this power."""
        each, target = float(self.noncentrality(coef, sigma)), probability("power", power)

        def power_at(copies: int) -> Values:
            return replace(self.test, df_resid=self._df_resid(copies)).power(copies * each)

        return self._n * smallest_size(power_at, target, 1)

    def __repr__(self) -> str:
        return f"LinearHypothesis(df={len(self._matrix)}, n={self._n}, rank={self._rank})"

    def __call__(self, y: Data) -> LinearHypothesisResult:
        """Test a response, or a batch of them along the last axis."""
        fit = self._fit(y, self._sigma)
        gap = self._whitened_gap(fit.coef)
        if self._sigma is None and not np.all(np.isfinite(fit.pvalues)):
            # The fit knows when it leaves no residual variance to test against.
            test = fit.wald_test(self._matrix, self._values)
        else:
            scaled = gap / np.asarray(self._sigma or fit.sigma)[..., None]
            distance = (scaled * scaled).sum(axis=-1)
            test = LinearTest.from_chi_square(distance, len(self._matrix), self.test.df_resid)
        restricted = fit.coef - gap @ self._pull
        ratio = test.statistic
        if self._sigma is None:
            ratio = self._n * np.log1p(test.statistic * test.df / test.df_resid)
        return LinearHypothesisResult(
            test.statistic, test.pvalue, test.df, test.df_resid, fit.coef, restricted, ratio
        )


def wald_test(estimate: Any, hypothesis: Data, value: Data = 0) -> LinearTest:
    """Wald's large-sample test that ``hypothesis @ coef == value``, for any estimate.

    Parameters
    ----------
    estimate
        Anything with `coef`, `cov` and `names`, such as an `estimation.Estimate`. The statistic is
        always chi-square; a regression's own ``wald_test`` uses F where it can.
    hypothesis : array_like, str, dict, or list of str or dict
        Rows of multipliers, names of coefficients, or multipliers by name.
    value : float or array_like

    Examples
    --------
    >>> estimate = es.estimation.Estimate([1.0, 3.0], [[1, 0], [0, 1]], names=["a", "b"])
    >>> print(es.hypotests.wald_test(estimate, {"a": 1, "b": -1}).statistic.round(6))
    2.0
    """
    if hasattr(estimate, "wald_test"):
        test = estimate.wald_test(hypothesis, value)
        scale = np.where(np.isinf(test.df_resid), 1, test.df)
        return LinearTest.from_chi_square(test.statistic * scale, test.df, np.inf)
    matrix = hypotheses.as_matrix(hypothesis, list(estimate.names), {})
    matrix, values = hypotheses.independent_rows(matrix, value)
    used = matrix.any(axis=0)
    matrix, cov = matrix[:, used], estimate.cov[..., used, :][..., used]
    gap = estimate.coef[..., used] @ matrix.T - values
    distance = hypotheses.squared_distance(gap, matrix @ cov @ matrix.T)
    if np.isnan(distance).any():
        warn("the covariance of these restrictions is singular or undefined, so the test is NaN")
    return LinearTest.from_chi_square(distance, len(matrix), np.inf)
