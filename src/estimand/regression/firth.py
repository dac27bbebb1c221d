"""Firth's correction: the likelihood is multiplied by Jeffreys's prior, which keeps estimates finite."""

from typing import Any

import numpy as np
from scipy.linalg import cho_solve, lapack

from estimand._core.typing import Floats, Indices
from estimand.regression import boundary
from estimand.regression._newton import Outcome, Pass
from estimand.regression.estimate import Estimate, Status
from estimand.regression.irls import Model
from estimand.regression.rescue import Rescued, conditioned, failure
from estimand.regression.workspace import Workspace, minimise_along

# The information omits the prior's own curvature, so convergence is only linear.
ITERATIONS = 2000


class FirthObjective:
    """The deviance less the log determinant of the information, as an `Objective`."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.weights = space, space.model.data.total_weights()
        self.active = np.ix_(space.basis.active, space.basis.active)

    def inverse(self, information: Floats) -> tuple[float, Floats]:
        """The log determinant and inverse, over the active columns."""
        lower, failed = lapack.dpotrf(information[self.active], lower=True)
        inverse = np.zeros_like(information)
        if failed or not np.isfinite(lower).all():
            return -np.inf, inverse
        inverse[self.active] = cho_solve((lower, True), np.eye(len(lower)))
        return 2 * float(np.log(np.diag(lower)).sum()), inverse

    def __call__(self, coef: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
        space = self.space
        value, magnitude, score, information = space.objective(coef, Pass.EXPECTED)
        log_determinant, inverse = self.inverse(information)
        # The objective can pass through zero, so its rounding error must enter the magnitude.
        value, magnitude = value - log_determinant, magnitude + 1e4 * abs(log_determinant) + 1
        if kind == Pass.VALUE or not np.isfinite(value):
            return value, None, None, None
        terms = space.model.row_terms(space.eta(coef))
        spread = self.weights * space.design.quadratic_forms(inverse)
        score = score + space.design.transposed_product(spread * terms.expected_slope / 2)
        extra = self.weights * np.maximum(terms.observed - terms.expected, 0)
        if space.model.family.mean_range[1] == 1:
            # For a proportion the prior acts as half a success and half a failure per leverage.
            extra += spread * terms.expected**2
        return value, magnitude, score, information + space.design.gram(extra)


def fit_firth(model: Model, order: Indices) -> Rescued:
    space, aliased = conditioned(model, order)
    run, objective = space.run(), FirthObjective(space)
    start: Floats | None = run.coefs[0]
    if run.outcomes[0] != Outcome.CONVERGED:
        walls = boundary.walls_of(model.family, model.link)
        start = boundary.feasible_start(space, walls) if walls else np.zeros(space.design.size)
    if start is None or not model.data.counts().any():
        return failure(space, run.totals[0], "no coefficients give a finite likelihood")
    found = minimise_along(objective, start, space.free_directions, ITERATIONS)
    if not found.converged:
        return failure(space, run.totals[0], "Firth's penalised likelihood found no optimum")

    terms, totals = model.row_terms(space.eta(found.coef)), run.totals[0]
    _, totals["magnitude"], _, information = space.objective(found.coef, Pass.EXPECTED)
    totals["deviance"], totals["iterations"] = objective.weights @ terms.deviance, found.iterations
    inverse = objective.inverse(information)[1]
    estimate = Estimate(space.basis, found.coef, inverse, Status.CONVERGED, aliased or None)
    return Rescued(estimate, terms.mean, totals)
