"""M-regression: linear fits that resist outlying responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Data, Floats, Values
from estimand.families.links import LINKS
from estimand.families.standard import FAMILIES
from estimand.regression import losses, residual_fit
from estimand.regression._newton import Pass
from estimand.regression.base_fit import common_fields
from estimand.regression.data import RegressionData, prepare
from estimand.regression.estimate import Status, WorkingEstimate
from estimand.regression.irls import Model
from estimand.regression.losses import Loss
from estimand.regression.quantile import least_check_loss
from estimand.regression.rescue import NO_WEIGHT, Rescued, conditioned, failure
from estimand.regression.residual_fit import ResidualFit
from estimand.regression.sandwich import Linearisation
from estimand.regression.solving import solve_each
from estimand.regression.workspace import Workspace, minimise_along


@dataclass(frozen=True, repr=False, eq=False)
class RobustFit(ResidualFit):
    """An M-regression, or a batch of them; made by `robust_regression`.

    `cov` is Huber's, for errors of one law. See `RegressionFit` for what all fits have.

    Attributes
    ----------
    loss : Loss
    """

    loss: Loss

    @property
    def scale(self) -> Values:
        """What the residuals were divided by, given or estimated."""
        return self._shaped(self._totals["scale"])

    @property
    def objective(self) -> Values:
        """The least sum of the loss, measured from its value at zero."""
        return self._shaped(self._totals["objective"])

    @property
    def loglik(self) -> Values:
        """NaN: a loss need not be that of any density."""
        return self._shaped(np.full(len(self._totals), np.nan))

    def _linearise(self) -> Linearisation:
        data, design, eta = self._rows()
        roots, counts = _root_weights(data), data.counts()
        _, score, _, curvature = self.loss.terms(roots * (data.y[0] - eta), self.scale or np.nan)
        free = self._estimates[0].basis.free_directions
        bread = residual_fit.invert_active(design.gram(counts * roots**2 * curvature), free)
        return Linearisation(design, bread, roots * score, roots**2 * curvature, counts)

    def _title(self) -> str:
        return f"M-regression, {type(self.loss).__name__} loss"

    def _figures(self) -> list[str]:
        return [f"scale {self.scale:.6g}, {self.n_obs} observations"]


def _root_weights(data: RegressionData) -> Floats:
    return np.ones(data.design.n_rows) if data.weights is None else np.sqrt(data.weights[0])


class _Descent:
    """Fits at one scale after another, each from the last."""

    def __init__(self, space: Workspace, loss: Loss) -> None:
        self.space, self.loss, self.data = space, loss, space.model.data
        self.roots, self.counts = _root_weights(self.data), self.data.counts()
        self.noise = residual_fit.rounding_level((self.roots * self.data.y[0])[self.counts > 0])
        # Median regression resists outliers at any scale, which a loss that is not convex needs.
        self.coef = least_check_loss(space, self.counts * self.roots, 0.5)

    def residuals(self, coef: Floats) -> Floats:
        return np.asarray(self.roots * (self.data.y[0] - self.space.eta(coef)))

    def scale_after(self, scale: float) -> float:
        design, weights = self.space.design, self.counts * self.roots**2

        def objective(coef: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
            residuals = self.residuals(coef)
            deviance, score, positive, curvature = self.loss.terms(residuals, scale)
            value = float(self.counts @ deviance)
            if kind == Pass.VALUE:
                return value, None, None, None
            # The small admixture keeps a flat direction from making the step singular.
            information = positive if kind == Pass.EXPECTED else curvature + 1e-8 * positive
            magnitude = (weights * positive) @ self.data.y[0] ** 2
            score = design.transposed_product(self.counts * self.roots * score)
            return value, magnitude, score, design.gram(weights * information)

        found = minimise_along(objective, self.coef, self.space.free_directions, 1000)
        if not found.converged:
            raise ConvergenceError("the iteration found no minimum of the loss")
        self.coef = found.coef
        return losses.median_scale(self.residuals(self.coef), self.counts)

    def settle(self) -> float:
        """WorkingEstimate the scale along with the coefficients; 0 if most rows are fitted exactly."""
        start, residuals = self.coef, np.abs(self.residuals(self.coef))
        if self.counts[residuals <= self.noise].sum() > self.counts.sum() / 2:
            return 0.0
        first = losses.median_scale(residuals, self.counts)
        scale = losses.settle_scale(self.scale_after, first, max(1e-7 * first, self.noise))
        if scale == 0:
            self.coef = start
        return scale


def _fit(model: Model, loss: Loss, scale: float | None) -> Rescued:
    data, totals = model.data, residual_fit.new_totals(model)
    space, aliased = conditioned(model, data.encoding.reported)
    if not data.counts().any():
        return failure(space, totals, NO_WEIGHT)
    try:
        descent = _Descent(space, loss)
        scale = descent.settle() if scale is None else scale
        if scale > 0:
            descent.scale_after(scale)
    except ConvergenceError as error:
        return failure(space, totals, str(error))
    deviance, score, _, curvature = loss.terms(descent.residuals(descent.coef), scale or np.nan)
    totals["scale"], totals["objective"] = scale, descent.counts @ deviance / 2
    factor = losses.variance_factor(score, curvature, descent.counts, int(space.basis.active.sum()))
    gram = space.design.gram(data.total_weights())
    cov = factor * residual_fit.invert_active(gram, space.free_directions)
    estimate = WorkingEstimate(space.basis, descent.coef, cov, Status.CONVERGED, aliased or None)
    return Rescued(estimate, space.eta(descent.coef), totals)


def robust_regression(
    X: Data,
    y: Data = None,
    *,
    data: Data = None,
    loss: Loss | str = "huber",
    scale: float | None = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> RobustFit:
    """Minimise the sum of ``loss.rho(residual / scale)``, starting from median regression.

    This resists outlying responses, but not outlying rows of X.

    Parameters
    ----------
    X, y, data, weights, frequencies, offset, intercept, nan_policy, workers, progress
        As for `lm`.
    loss : {"huber", "bisquare", "cauchy"} or Loss
    scale : float, optional
        By default, the fit's own median absolute residual over 0.6745.

    Returns
    -------
    RobustFit

    Examples
    --------
    >>> y = [0.1, 0.9, 2.2, 2.9, 3.9, 50, 6.1]
    >>> es.regression.robust_regression(range(7), y, loss="bisquare").coef.round(2)
    array([0.02, 1.  ])
    """
    loss, scale, family = (
        losses.as_loss(loss),
        losses.checked_scale("scale", scale),
        FAMILIES["gaussian"],
    )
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
    )
    model = Model(given, family, LINKS["identity"], None, progress)
    solution = solve_each(model, lambda one: _fit(one, loss, scale), residual_fit.TOTALS)
    if (solution.totals["scale"] == 0).any():
        warn("most rows can be fitted exactly, so the scale is 0 and standard errors are NaN")
    return RobustFit(*common_fields(model, solution), loss)
