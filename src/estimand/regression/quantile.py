"""Quantile regression."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Values
from estimand.families.links import LINKS
from estimand.families.standard import FAMILIES
from estimand.regression._residual_fits import QuantileFitter
from estimand.regression.base_fit import common_fields
from estimand.regression.data import prepare
from estimand.regression.from_vertex import solve_from_vertex
from estimand.regression.irls import Model
from estimand.regression.residual_fit import ResidualFit
from estimand.regression.sandwich import Linearisation
from estimand.regression.workspace import invert_active


@dataclass(frozen=True, repr=False, eq=False)
class QuantileFit(ResidualFit):
    """A fitted conditional quantile, or a batch of them; made by `quantile_regression`.

    `cov` is Powell's kernel sandwich, which allows the errors' density to differ from row to row.
    See `RegressionFit` for what all fits have.

    Attributes
    ----------
    q : float

    Examples
    --------
    >>> round(es.quantile_regression(range(5), [0, 1, 9, 3, 4]).objective, 9)
    3.5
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
        counts, width, residuals = data.counts(), self._totals["scale"][0], data.y[0] - eta
        weights = 1.0 * (counts > 0) if data.weights is None else data.weights[0]
        density = weights * np.exp(-0.5 * (residuals / width).clip(-30, 30) ** 2)
        density /= width * np.sqrt(2 * np.pi)
        free = self._estimates[0].basis.free_directions
        bread = invert_active(design.gram(counts * density), free)
        # Rounding must not decide the side of the rows that are fitted exactly.
        below = residuals < -1e-10 * width
        return Linearisation(design, bread, weights * (self.q - below), density, counts)

    def _title(self) -> str:
        return f"quantile regression at {self.q:g}"

    def _figures(self) -> list[str]:
        return [f"objective {self.objective:.7g}, {self.n_obs} observations"]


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
    solution = solve_from_vertex(model, partial(QuantileFitter, q=q), q)
    fit = QuantileFit(*common_fields(model, solution), q)
    if (np.isnan(fit.se) & ~np.isnan(fit.coef)).any():
        warn("the model fits exactly, so there are no residuals to give standard errors")
    return fit
