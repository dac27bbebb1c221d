"""Ordinary, weighted and generalized least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import solve_triangular

from estimand._core import checks
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.families.links import LINKS
from estimand.families.standard import FAMILIES
from estimand.regression.data import RegressionData, prepare
from estimand.regression.design import Design
from estimand.regression.fit import GLMFit
from estimand.regression.generalized import announced
from estimand.regression.hypotheses import LinearTest
from estimand.regression.irls import Model
from estimand.regression.losses import checked_scale
from estimand.regression.refinement import refine
from estimand.regression.solving import solve


@dataclass(frozen=True, repr=False, eq=False)
class LinearFit(GLMFit):
    """A least-squares fit, or a batch of them; made by `lm`. It has all that a `GLMFit` has.

    After generalized least squares, `fitted` and response residuals are on the data's own scale,
    and other residuals, leverages and robust covariances are those of the whitened rows.

    Examples
    --------
    >>> round(es.lm(range(6), [1, 3, 2, 5, 4, 6]).sigma, 3)
    0.971
    """

    _raw_coefs: Floats | None = None
    _known_sigma: float | None = None
    # After whitening: the fitted values and residuals of the original rows.
    _unwhitened: Floats | None = None

    _HOLDS_DATA: ClassVar[tuple[str, ...]] = (*GLMFit._HOLDS_DATA, "_unwhitened")

    @cached_property
    def coef(self) -> Floats:
        return np.asarray(
            self._shaped(np.asarray(self._raw_coefs).take(self._encoding.reported, 1))
        )

    @property
    def _free_dispersion(self) -> bool:
        return self._known_sigma is None

    @cached_property
    def _dispersions(self) -> Floats:
        return super()._dispersions * (self._known_sigma or 1) ** 2

    @property
    def fitted(self) -> Floats:
        return (
            super().fitted if self._unwhitened is None else self._read_only(self._unwhitened[:, 0])
        )

    @property
    def sigma(self) -> Values:
        """The standard deviation of an error of unit weight, estimated or given."""
        return self._shaped(np.sqrt(self._dispersions))

    @property
    def r2(self) -> Values:
        """The share of the null model's sum of squares that the fit explains.

        Without an intercept it is uncentred. For a constant response it is NaN.
        """
        null = self._totals["null_deviance"]
        usable = null > 1e-30 * self._totals["magnitude"]
        return self._shaped(1 - self._totals["deviance"] / np.where(usable, null, np.nan))

    @property
    def adjusted_r2(self) -> Values:
        """`r2` with each sum of squares divided by its degrees of freedom."""
        df = np.where(self.df_resid > 0, self.df_resid, np.nan)
        return (1 - (1 - self.r2) * (self.n_obs - self._encoding.intercept) / df)[()]

    @property
    def f_test(self) -> LinearTest:
        """The test that all coefficients but the intercept are zero."""
        dispersion = np.where(self._testable(), self.dispersion, np.nan)
        explained = (self.null_deviance - self.deviance) / dispersion
        df = self.rank - self._encoding.intercept
        return LinearTest.from_chi_square(explained, df, self._wald_df)

    @property
    def loglik(self) -> Values:
        if self._known_sigma is None:
            return super().loglik
        variance, totals = self._known_sigma**2, self._totals
        spread = totals["count"] * np.log(2 * np.pi * variance) + totals["deviance"] / variance
        return self._shaped(totals["saturated"] - spread / 2)

    def residuals(self, kind: str = "response") -> Floats:
        """As for `GLMFit.residuals`, but by default the response less the fitted value."""
        residuals = super().residuals(kind)
        if self._unwhitened is not None and kind.lower() in ("response", "working"):
            return np.array(self._shaped(self._unwhitened[:, 1]))
        return residuals

    def _profile_interval(self, confidence_level: float) -> Interval:
        # The sum of squares is quadratic, so the exact profile interval is Wald's.
        return self.confidence_interval(confidence_level)

    def observation_interval(
        self, X: Data, offset: Data = None, *, weights: Data = 1, confidence_level: float = 0.95
    ) -> Interval:
        """Prediction intervals: each holds a new, independent response of the given precision."""
        precisions = checks.floats("weights", weights)
        checks.require(precisions > 0, "weights", precisions, "they must be positive")
        mean, variances = self._predictor_with_variance(X, offset)
        variances = variances + np.expand_dims(self.dispersion, -1) / precisions
        return self._wald_interval(mean, np.sqrt(variances), confidence_level)

    def _title(self) -> str:
        return "least squares"

    def _figures(self) -> list[str]:
        return [
            f"sigma {self.sigma:.6g} on {self.df_resid} degrees of freedom, "
            f"R-squared {self.r2:.5g} (adjusted {self.adjusted_r2:.5g}), {self.n_obs} observations"
        ]


def lm(
    X: Data,
    y: Data = None,
    weights: Data = None,
    *,
    data: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    covariance: Data = None,
    sigma: float | None = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> LinearFit:
    """Fit a linear model by least squares, to the accuracy that the stored data allow.

    Parameters
    ----------
    X, y, data, frequencies, offset, intercept, nan_policy, workers, progress
        As for `glm`, with formulas, data frames, sparse matrices and batches.
    weights : array_like or str, optional
        Precisions: an error has the variance ``sigma**2 / weights``.
    covariance : array_like, optional
        For generalized least squares, the n by n covariance of the errors over ``sigma**2``.
    sigma : float, optional
        A known scale of the errors. Inference then uses the normal law instead of Student's t.

    Returns
    -------
    LinearFit

    Examples
    --------
    >>> fit = es.lm([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6])
    >>> fit.coef.round(4), round(fit.r2, 4)
    (array([1.2857, 0.8857]), 0.7845)
    """
    sigma = checked_scale("sigma", sigma)
    family, link = FAMILIES["gaussian"], LINKS["identity"]
    given = prepare(
        X,
        y,
        frame=data,
        weights=weights,
        frequencies=frequencies,
        offset=offset,
        intercept=intercept,
        family=family,
        nan_policy=nan_policy,
        workers=workers,
        may_stream=covariance is None,
    )
    lower = None if covariance is None else noise_factor(covariance, given)
    model = Model(given if lower is None else _whitened(given, lower), family, link, None, progress)
    solution = solve(model, linear=True)
    raw_coefs, unwhitened = refine(model, solution), None
    if lower is not None:
        fitted = solution.fitted @ lower.T
        unwhitened = np.stack([fitted, given.y[given.sources[:, 1]] - fitted], axis=1)
        solution.totals["saturated"] = -np.log(np.diag(lower)).sum()
        if given.design.intercept:
            ones = model.data.design.blocks[0][:, :, :1]
            design = Design(len(lower), False, [ones])
            null = replace(model, data=replace(model.data, design=design))
            solution.totals["null_deviance"] = solve(null, order=np.arange(1)).totals["deviance"]
    return announced(
        LinearFit, model, solution, _raw_coefs=raw_coefs, _known_sigma=sigma, _unwhitened=unwhitened
    )


def noise_factor(covariance: Data, data: RegressionData) -> Floats:
    """The lower Cholesky factor of the covariance of the rows that were kept."""
    if data.weights is not None or data.frequencies is not None:
        raise ValueError("covariance does not combine with weights, frequencies or a batch's gaps")
    matrix = checks.floats("covariance", covariance)
    n = data.design.n_rows if data.kept is None else len(data.kept)
    if matrix.shape != (n, n):
        raise ValueError(
            f"covariance must have shape ({n}, {n}), not {matrix.shape}; "
            "for independent errors, give their inverse variances as weights"
        )
    if data.kept is not None:
        matrix = matrix[np.ix_(data.kept, data.kept)]
    checks.require(np.isfinite(matrix), "covariance", matrix, "it must be finite")
    return checks.covariance_factor("covariance", matrix)


def _whitened(data: RegressionData, lower: Floats) -> RegressionData:
    def whiten(rows: Floats) -> Floats:
        flat = solve_triangular(lower, rows.reshape(-1, len(lower)).T, lower=True)
        return checks.contiguous(flat.T).reshape(rows.shape)

    data.predictors.require_finite()
    n_designs = data.sources[:, 0].max() + 1
    columns = np.array([data.design.pick(which).to_array().T for which in range(n_designs)])
    design = Design(len(lower), False, [whiten(columns).swapaxes(1, 2)], None, data.design.workers)
    offset = None if data.offset is None else whiten(data.offset)
    return replace(data, design=design, y=whiten(data.y), offset=offset)
