"""Firth's correction: the likelihood times Jeffreys's prior, which keeps estimates finite."""

from typing import Any

import numpy as np

from estimand._core.typing import Floats, Indices
from estimand.families.links import central_difference
from estimand.regression import boundary
from estimand.regression._newton import Outcome, Pass
from estimand.regression.estimate import Status, WorkingEstimate
from estimand.regression.irls import Model
from estimand.regression.rescue import Rescued, conditioned, failure
from estimand.regression.workspace import Workspace, invert_active, minimise_along

# The prior's own curvature costs a pass for each coefficient, and matters only in small samples.
# It is left out until this many passes show that convergence is slow without it.
_CHEAP_PASSES = 12


class FirthObjective:
    """The deviance less the log determinant of the information, as an `Objective`."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.weights = space, space.model.data.total_weights()
        self.passes = 0
        self.fitter = space.model.fitter(space.design, space.basis.active, None).with_firth()

    @property
    def prior_matters(self) -> bool:
        return self.passes > _CHEAP_PASSES

    def inverse(self, information: Floats) -> Floats:
        return invert_active(information, self.space.free_directions)

    def __call__(self, coef: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
        value, magnitude, score, curvature = self.fitter.sum_rows(
            coef, self.space.design.centre, kind
        )
        if kind == Pass.VALUE or not np.isfinite(value):
            return value, None, None, None
        self.passes += 1
        exact = self.prior_matters and kind != Pass.EXPECTED
        return value, magnitude, score, self._hessian(coef) if exact else curvature

    def _hessian(self, coef: Floats) -> Floats:
        design, model, eta = self.space.design, self.space.model, self.space.eta(coef)
        terms = model.row_terms(eta)
        inverse = self.inverse(design.gram(self.weights * terms.expected))
        spread = self.weights * design.quadratic_forms(inverse)
        bend = central_difference(lambda values: model.row_terms(values).expected_slope, eta)
        slopes = self.weights * terms.expected_slope
        changes = np.array(
            [inverse @ design.gram(slopes * design.product(unit)) for unit in np.eye(design.size)]
        )
        traces = np.tensordot(changes, changes, axes=([1, 2], [2, 1]))
        return design.gram(self.weights * terms.observed - spread * bend / 2) + traces / 2


def fit_firth(model: Model, order: Indices) -> Rescued:
    space, aliased = conditioned(model, order)
    run, objective = space.run(), FirthObjective(space)
    start: Floats | None = run.coefs[0]
    if run.outcomes[0] != Outcome.CONVERGED:
        walls = boundary.walls_of(model.family, model.link)
        start = boundary.feasible_start(space, walls) if walls else np.zeros(space.design.size)
    if start is None or not model.data.counts().any():
        return failure(space, run.totals[0], "no coefficients give a finite likelihood")
    found = minimise_along(objective, start, space.free_directions)
    if not found.converged:
        return failure(space, run.totals[0], "Firth's penalised likelihood found no optimum")

    terms, totals = model.row_terms(space.eta(found.coef)), run.totals[0]
    _, totals["magnitude"], _, information = space.objective(found.coef, Pass.EXPECTED)
    totals["deviance"], totals["iterations"] = objective.weights @ terms.deviance, found.iterations
    inverse = objective.inverse(information)
    estimate = WorkingEstimate(space.basis, found.coef, inverse, Status.CONVERGED, aliased or None)
    return Rescued(estimate, terms.mean, totals)
