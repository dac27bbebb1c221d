"""Fits that begin at the least check loss: the kernel first, then care where it is needed."""

from collections.abc import Callable

import numpy as np

from estimand._core import threads
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Array, Flags, Floats
from estimand.regression._irls import Likelihood
from estimand.regression._newton import Outcome
from estimand.regression._residual_fits import TOTALS, ResidualFitter
from estimand.regression.design import WORK_PER_TASK, Design, blas_limit
from estimand.regression.estimate import Status, WorkingEstimate, WorkingEstimates
from estimand.regression.irls import Model, Run
from estimand.regression.rescue import NO_WEIGHT, Rescued, conditioned, failure
from estimand.regression.residual_fit import checksums
from estimand.regression.solving import Solution, for_each, store
from estimand.regression.vertex import minimise_check_loss
from estimand.regression.workspace import Workspace

MakeFitter = Callable[[Likelihood, Array], ResidualFitter]

# For more rows, or more entries, it pays to solve a subsample first.
_MOST_ROWS, _MOST_ENTRIES = 10_000, 200_000


def least_check_loss(space: Workspace, weights: Floats, q: float) -> Floats:
    data, design = space.model.data, space.design
    y = data.y[0] if data.offset is None else data.y[0] - data.offset[0]
    if not space.basis.active.any():
        return np.zeros(design.size)
    if not weights.all():
        design, y, weights = design.take(weights > 0), y[weights > 0], weights[weights > 0]
    return minimise_check_loss(design, space.free_directions, y, weights, q)


def _call(fitter: ResidualFitter, fits: slice, design: Design, started: bool, run: Run) -> None:
    totals = run.totals.view(np.float64).reshape(len(run.totals), -1)
    fitter.fit(fits.start, fits.stop, design.intercept, started, *run[:4], totals, run.outcomes)


def _with_care(model: Model, make: MakeFitter, q: float, weight_power: float) -> Rescued:
    data = model.data
    space, aliased = conditioned(model, data.encoding.reported)
    run, weights = Run.blank(1, space.design, TOTALS), data.counts()
    if not weights.any():
        return failure(space, run.totals[0], NO_WEIGHT)
    weights = weights if data.weights is None else weights * data.weights[0] ** weight_power
    try:
        run.centres[0], run.coefs[0] = space.design.centre, least_check_loss(space, weights, q)
    except ConvergenceError as error:
        return failure(space, run.totals[0], str(error))
    fitter = make(model.likelihood(space.design), space.basis.active.view(np.uint8))
    _call(fitter, slice(0, 1), space.design, True, run)
    if run.outcomes[0] != Outcome.CONVERGED:
        return failure(space, run.totals[0], "the iteration found no minimum of the loss")
    parts = space.basis, run.coefs[0], run.inverses[0], Status.CONVERGED, aliased or None
    return Rescued(WorkingEstimate(*parts), run.fitted[0], run.totals[0])


def solve_from_vertex(
    model: Model, make: MakeFitter, q: float, weight_power: float = 1, *, threaded: bool = True
) -> Solution:
    """The check loss at `q` has the weights to this power. The estimates hold their covariance."""
    data, design = model.data, model.data.design
    data.predictors.require_finite()
    active: Flags = np.zeros(design.size, dtype=bool)
    active[data.encoding.reported] = True
    run = Run.blank(len(data.sources), design, TOTALS)
    run.outcomes[:] = Outcome.STUCK

    def fit(fits: slice) -> None:
        _call(make(model.likelihood(design), active.view(np.uint8)), fits, design, False, run)

    if design.n_rows <= _MOST_ROWS and design.n_rows * design.size <= _MOST_ENTRIES:
        tasks = threads.split(len(data.sources), WORK_PER_TASK // (30 * design.work + 100_000))
        with blas_limit(design.size):
            threads.run(
                fit, tasks, design.workers if threaded else 1, "fits" * model.progress or None
            )
    estimates = WorkingEstimates(design.n_dense, active, run.centres, run.coefs, run.inverses)
    solution = Solution(estimates, run.fitted, run.totals)

    def take_care(fit: int) -> None:
        single = model.pick(fit)
        store(solution, fit, _with_care(single, make, q, weight_power))
        run.totals["count"][fit] = single.data.counts().sum()

    if run.outcomes.any():
        for_each(model, np.flatnonzero(run.outcomes), take_care)
    run.totals["checksum"] = checksums(data)
    return solution
