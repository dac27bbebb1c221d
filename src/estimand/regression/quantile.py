"""Quantile regression."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Data, Floats, Values
from estimand.empirical import quantile
from estimand.families.links import LINKS
from estimand.families.standard import FAMILIES
from estimand.regression import residual_fit
from estimand.regression.base_fit import common_fields
from estimand.regression.data import RegressionData, prepare
from estimand.regression.design import Design
from estimand.regression.estimate import Status, WorkingEstimate
from estimand.regression.irls import Model
from estimand.regression.rescue import NO_WEIGHT, Rescued, conditioned, failure
from estimand.regression.residual_fit import ResidualFit
from estimand.regression.sandwich import Linearisation
from estimand.regression.solving import solve_each
from estimand.regression.vertex import minimise_check_loss
from estimand.regression.workspace import Workspace


@dataclass(frozen=True, repr=False, eq=False)
class QuantileFit(ResidualFit):
    """A fitted conditional quantile, or a batch of them; made by `quantile_regression`.

    `cov` is Powell's kernel sandwich, which allows the errors' density to differ from row to row.
    See `RegressionFit` for what all fits have.

    Attributes
    ----------
    q : float
    """

    q: float

    @property
    def objective(self) -> Values:
        """The least weighted sum of ``r * (q - (r < 0))`` over the residuals r."""
        return self._shaped(self._totals["objective"])

    @property
    def loglik(self) -> Values:
        """That of the asymmetric Laplace law, at its best scale."""
        n = self._totals["count"]
        with np.errstate(divide="ignore"):
            per_row = np.log(self.q * (1 - self.q) * n / self._totals["objective"]) - 1
        return self._shaped(n * per_row)

    def _linearise(self) -> Linearisation:
        data, design, eta = self._rows()
        free = self._estimates[0].basis.free_directions
        return _linearise(data, design, free, data.y[0] - eta, self.q)

    def _title(self) -> str:
        return f"quantile regression at {self.q:g}"

    def _figures(self) -> list[str]:
        return [f"objective {self.objective:.7g}, {self.n_obs} observations"]


def _bandwidth(residuals: Floats, data: RegressionData, q: float) -> float:
    """Hall and Sheather's (1988), carried from probabilities to the residuals' scale."""
    counts = data.counts()
    n, z = counts.sum(), ndtri(q)
    width = (ndtri(0.975) ** 2 * 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1) / n) ** (
        1 / 3
    )
    while not 0 < q - width < q + width < 1:
        width /= 2
    frequencies = None if (counts == 1).all() else counts
    low, high = quantile(residuals, [0.25, 0.75], frequencies=frequencies)
    with np.errstate(over="ignore", invalid="ignore"):
        deviation = np.sqrt(counts @ (residuals - counts @ residuals / n) ** 2 / max(n - 1, 1))
    noise = residual_fit.rounding_level(data.y[0, counts > 0])
    spreads = [spread for spread in (deviation, (high - low) / 1.34) if noise < spread < np.inf]
    return float((ndtri(q + width) - ndtri(q - width)) * min(spreads, default=np.nan))


def _linearise(
    data: RegressionData, design: Design, free: Floats, residuals: Floats, q: float
) -> Linearisation:
    counts, width = data.counts(), _bandwidth(residuals, data, q)
    weights = 1.0 * (counts > 0) if data.weights is None else data.weights[0]
    density = (
        weights
        * np.exp(-0.5 * (residuals / width).clip(-30, 30) ** 2)
        / (width * np.sqrt(2 * np.pi))
    )
    bread = residual_fit.invert_active(design.gram(counts * density), free)
    # Rounding must not decide the side of the rows that are fitted exactly.
    below = residuals < -1e-10 * width
    return Linearisation(design, bread, weights * (q - below), density, counts)


def least_check_loss(space: Workspace, weights: Floats, q: float) -> Floats:
    data, design = space.model.data, space.design
    y = data.y[0] if data.offset is None else data.y[0] - data.offset[0]
    if not space.basis.active.any():
        return np.zeros(design.size)
    if not weights.all():
        design, y, weights = design.take(weights > 0), y[weights > 0], weights[weights > 0]
    return minimise_check_loss(design, space.free_directions, y, weights, q)


def _fit(model: Model, q: float) -> Rescued:
    data, totals = model.data, residual_fit.new_totals(model)
    weights = data.total_weights()
    space, aliased = conditioned(model, data.encoding.reported)
    if not weights.any():
        return failure(space, totals, NO_WEIGHT)
    try:
        coef = least_check_loss(space, weights, q)
    except ConvergenceError as error:
        return failure(space, totals, str(error))
    fitted = space.eta(coef)
    residuals = data.y[0] - fitted
    totals["objective"] = weights @ (residuals * (q - (residuals < 0)))
    bread = _linearise(data, space.design, space.free_directions, residuals, q).bread
    meat = space.design.gram(weights if data.weights is None else weights * data.weights[0])
    cov = q * (1 - q) * bread @ meat @ bread
    return Rescued(
        WorkingEstimate(space.basis, coef, cov, Status.CONVERGED, aliased or None), fitted, totals
    )


def quantile_regression(
    X: Data,
    y: Data = None,
    q: float = 0.5,
    *,
    data: Data = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> QuantileFit:
    """Fit a linear model to a conditional quantile, exactly.

    The result is a vertex of the linear programme, proved optimal: it passes through as many
    observations as it has coefficients. Where the optimum is not unique it is one of them.

    Parameters
    ----------
    X, y, data, frequencies, offset, intercept, nan_policy, workers, progress
        As for `glm`, with formulas, data frames, sparse matrices and batches.
    q : float
        The quantile, between 0 and 1; by default the median.
    weights : array_like or str, optional
        Multipliers of each row's loss.

    Returns
    -------
    QuantileFit

    Examples
    --------
    >>> fit = es.quantile_regression([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 50])
    >>> fit.predict([10]).round(9), round(fit.objective, 9)
    (array([10.]), 22.5)
    """
    if not 0 < (q := checks.number("q", q)) < 1:
        raise ValueError(f"q must lie strictly between 0 and 1, not {q}")
    family = FAMILIES["gaussian"]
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
    solution = solve_each(model, lambda one: _fit(one, q), residual_fit.TOTALS)
    fit = QuantileFit(*common_fields(model, solution), q)
    if (np.isnan(fit.se) & ~np.isnan(fit.coef)).any():
        warn("the model fits exactly, so there are no residuals to give standard errors")
    return fit
