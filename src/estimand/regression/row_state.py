"""A single fit brought together with its data again."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimand._core.typing import Array, Floats
from estimand.regression.base_fit import DATA_CHANGED
from estimand.regression.boundary import walls_of
from estimand.regression.estimate import WorkingEstimate
from estimand.regression.irls import Model
from estimand.regression.sandwich import Linearisation
from estimand.regression.workspace import Workspace

RESIDUALS = ("deviance", "pearson", "response", "working", "standardized")


class RowState:
    """Raises an error unless the data still give the fitted means and the deviance.

    That notices any change which matters, and costs the fit itself nothing.
    """

    def __init__(
        self, model: Model, estimate: WorkingEstimate, fitted: Floats, totals: Array
    ) -> None:
        self.model, self.estimate, self.fitted = model, estimate, fitted
        data = model.data
        self.y, self.counts = data.y[0], data.counts()
        self.weights = 1.0 * (self.counts > 0) if data.weights is None else data.weights[0]

        # Rows at an end of the mean's range play no part in the finite coefficients.
        self.at_edge: Any = np.zeros(len(fitted), dtype=bool)
        if estimate.separation is not None:
            self.at_edge = estimate.separation.null.coordinates(data.design).any(axis=1)
        if walls := walls_of(model.family, model.link):
            self.at_edge |= np.isin(fitted, [wall.mean for wall in walls])
        self.at_edge &= self.counts > 0
        inner = replace(model, data=data.without(self.at_edge)) if self.at_edge.any() else model
        self.space = Workspace(inner, estimate.basis)
        self.eta = self.space.eta(estimate.coef)
        self.terms = inner.row_terms(self.eta)
        if self.at_edge.any():
            y, means = self.y[self.at_edge], fitted[self.at_edge]
            with np.errstate(all="ignore"):
                self.terms.deviance[self.at_edge] = np.where(
                    y == means, 0, model.family.unit_deviance(y, means)
                )

        weights, rows = data.total_weights(), (self.counts > 0) & ~self.at_edge
        deviance = totals["deviance"]
        noise = 1e-12 * deviance + 1e-14 * np.sqrt(totals["magnitude"]) * np.sqrt(deviance)
        unchanged = (
            abs(weights @ self.terms.deviance - deviance) <= noise + 1e-27 * totals["magnitude"]
            and math.isclose(weights.sum(), totals["weight"], rel_tol=1e-12)
            and same_values(self.terms.mean[rows], fitted[rows], data.y, data.offset)
        )
        if not unchanged:
            raise ValueError(DATA_CHANGED)

    def linearisation(self) -> Linearisation:
        return Linearisation(
            self.space.design,
            self.estimate.inverse,
            self.weights * self.terms.score,
            self.weights * self.terms.expected,
            self.counts,
        )

    @cached_property
    def leverage(self) -> Floats:
        return self.linearisation().leverage()

    @cached_property
    def slack(self) -> Floats:
        """One minus the leverage; NaN for a row that is fitted exactly whatever its response."""
        slack = 1 - self.leverage
        return np.where(slack > 1e-10, slack, np.nan)

    def residuals(self, kind: str, dispersion: float) -> Floats:
        raw = self.y - self.fitted
        if kind == "response":
            return np.asarray(raw)
        if kind == "deviance":
            return np.asarray(
                np.sign(raw) * np.sqrt(np.maximum(self.weights * self.terms.deviance, 0))
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            if kind == "working":
                slopes = self.model.link.inverse_derivative(self.eta)
                return np.where(self.at_edge, np.nan, raw / slopes)
            size = np.abs(self.terms.score) * np.sqrt(self.weights / self.terms.expected)
            pearson = np.sign(raw) * np.where(self.terms.score == 0, 0, size)
            return np.asarray(
                pearson if kind == "pearson" else pearson / np.sqrt(dispersion * self.slack)
            )


def same_values(recomputed: Floats, stored: Floats, *sources: Floats | None) -> bool:
    """Whether fitted values agree to the rounding error of themselves and of their sources."""
    tolerance = 1e-11 * np.abs(stored).max(initial=0)
    tolerance += 1e-14 * sum(np.abs(source).max() for source in sources if source is not None)
    return bool((np.abs(recomputed - stored) <= tolerance).all())
