"""M-regression: linear fits that resist outlying responses."""

from dataclasses import dataclass

import numpy as np

from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values
from estimand.families.links import LINKS
from estimand.families.standard import FAMILIES
from estimand.regression import losses
from estimand.regression._residual_fits import RobustFitter
from estimand.regression.base_fit import common_fields
from estimand.regression.data import RegressionData, prepare
from estimand.regression.from_vertex import solve_from_vertex
from estimand.regression.irls import Model
from estimand.regression.losses import Loss
from estimand.regression.residual_fit import ResidualFit
from estimand.regression.sandwich import Linearisation
from estimand.regression.workspace import invert_active


@dataclass(frozen=True, repr=False, eq=False)
class RobustFit(ResidualFit):
    """An M-regression, or a batch of them; made by `robust_regression`.

    `cov` is Huber's, for errors of one law. See `RegressionFit` for what all fits have.

    Attributes
    ----------
    loss : Loss

    Examples
    --------
    >>> round(es.regression.robust_regression(range(6), [1, 3, 2, 5, 4, 6]).scale, 3)
    1.228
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
        bread = invert_active(design.gram(counts * roots**2 * curvature), free)
        return Linearisation(design, bread, roots * score, roots**2 * curvature, counts)

    def _title(self) -> str:
        return f"M-regression, {type(self.loss).__name__} loss"

    def _figures(self) -> list[str]:
        return [f"scale {self.scale:.6g}, {self.n_obs} observations"]


def _root_weights(data: RegressionData) -> Floats:
    return np.ones(data.design.n_rows) if data.weights is None else np.sqrt(data.weights[0])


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
    solution = solve_from_vertex(
        model,
        lambda likelihood, active: RobustFitter(likelihood, active, loss.kernel(), scale or 0),
        q=0.5,
        weight_power=0.5,
        threaded=loss.is_compiled or workers is not None,
    )
    if (solution.totals["scale"] == 0).any():
        warn("most rows can be fitted exactly, so the scale is 0 and standard errors are NaN")
    return RobustFit(*common_fields(model, solution), loss)
