"""A single model in a working basis, for the steps that Python directs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand._core.typing import Floats
from estimand.regression._newton import TOLERANCE, Outcome, Pass, PythonProblem
from estimand.regression.conditioning import Basis
from estimand.regression.design import Design
from estimand.regression.irls import Model, Run, run_irls

# (coef, kind of pass) -> (objective, magnitude, score, information); see PythonProblem.
Objective = Callable[[Floats, Pass], tuple[float, Any, Any, Any]]


class Minimum(NamedTuple):
    converged: bool
    coef: Floats
    objective: float
    inverse: Floats
    iterations: int


def minimise(
    objective: Objective, start: Floats, iterations: int = 200, tolerance: float = TOLERANCE
) -> Minimum:
    """The library's Newton loop on an objective written in Python."""
    size = len(start)
    coef, inverse = np.array(start), np.full((size, size), np.nan)
    if size == 0:
        value = objective(coef, Pass.VALUE)[0]
        return Minimum(bool(np.isfinite(value)), coef, value, inverse, 0)
    problem = PythonProblem(objective, np.ones(size, dtype=np.uint8))
    with np.errstate(all="ignore"):
        converged = problem.minimise(coef, tolerance, iterations, inverse) == Outcome.CONVERGED
    return Minimum(converged, coef, problem.objective, inverse, problem.iterations)


def minimise_along(
    objective: Objective, origin: Floats, directions: Floats, iterations: int = 200
) -> Minimum:
    """Minimise over `origin` plus the span of the columns of `directions`."""

    def restricted(shift: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
        value, magnitude, score, information = objective(origin + directions @ shift, kind)
        if score is None:
            return value, None, None, None
        return value, magnitude, score @ directions, directions.T @ information @ directions

    found = minimise(restricted, np.zeros(directions.shape[1]), iterations)
    return found._replace(
        coef=origin + directions @ found.coef, inverse=directions @ found.inverse @ directions.T
    )


def invert_active(matrix: Floats, free: Floats) -> Floats:
    """The inverse within the span of the columns of `free`."""
    return np.asarray(free @ np.linalg.inv(free.T @ matrix @ free) @ free.T)


class Workspace:
    def __init__(self, model: Model, basis: Basis, design: Design | None = None) -> None:
        self.model, self.basis = model, basis
        self.design = basis.design(model.data.design) if design is None else design
        self.penalty = basis.penalty(model.penalty)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fitter"}

    @cached_property
    def _fitter(self) -> Any:
        return self.model.fitter(self.design, self.basis.active, None)

    @cached_property
    def free_directions(self) -> Floats:
        return self.basis.free_directions

    def run(self, start: Floats | None = None, *, patient: bool = False) -> Run:
        return run_irls(
            self.model, self.design, self.basis.active, self.penalty, start=start, patient=patient
        )

    def eta(self, coef: Floats) -> Floats:
        return self.model.data.linear_predictor(self.design, coef)

    def objective(self, coef: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
        """The penalised deviance, as an `Objective`."""
        value, magnitude, score, information = self._fitter.sum_rows(coef, self.design.centre, kind)
        if self.penalty is None:
            return value, magnitude, score, information
        pull = self.penalty @ coef
        if score is None:
            return value + coef @ pull, None, None, None
        return value + coef @ pull, magnitude, score - pull, information + self.penalty

    def coef_like(self, other: "Workspace", coef: Floats) -> Floats:
        """The coefficients that equal `coef` of another basis for the same columns."""
        used = self.basis.to_raw[:, self.basis.active]
        used_rows = other.basis.to_raw[:, other.basis.active].any(axis=1)
        result = np.zeros(self.design.size)
        raw = (other.basis.to_raw @ coef)[used_rows]
        result[self.basis.active] = np.linalg.solve(used[used_rows], raw)
        return result
