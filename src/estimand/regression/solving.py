"""From a model, or a batch, to its estimates: the kernel first, then care where it is needed."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand._core import threads
from estimand._core.errors import ConvergenceError, warn
from estimand._core.progress import Progress
from estimand._core.typing import Array, Floats, Indices
from estimand.regression.boundary import near_wall, walls_of
from estimand.regression.design import Design, blas_limit
from estimand.regression.encoding import Encoding
from estimand.regression.estimate import Status, WorkingEstimate, WorkingEstimates
from estimand.regression.firth import fit_firth
from estimand.regression.irls import Model, run_irls
from estimand.regression.rescue import Rescued, rescue

_OF_THE_FIT = {"deviance", "pearson", "magnitude", "iterations", "objective", "scale"}


class Solution(NamedTuple):
    estimates: WorkingEstimates
    fitted: Floats
    totals: Array


def solve(
    model: Model,
    start: Floats | None = None,
    *,
    order: Indices | None = None,
    linear: bool = False,
    firth: bool = False,
) -> Solution:
    """Fit the raw columns `order`, by default all; `start` is from another fit on this design."""
    data, design = model.data, model.data.design
    order = data.encoding.reported if order is None else order
    active = np.zeros(design.size, dtype=bool)
    active[order] = True
    with blas_limit(design.size):
        run = run_irls(
            model,
            design,
            active,
            model.penalty,
            choose_centre=True,
            start=start,
            linear=linear,
            firth=firth,
        )
    estimates = WorkingEstimates(design.n_dense, active, run.centres, run.coefs, run.inverses)
    solution = Solution(estimates, run.fitted, run.totals)

    if model.family.estimates_dispersion:
        _require_representable(data.y, run.totals["null_deviance"])
    troubled = run.outcomes != 0
    if walls_of(model.family, model.link):
        troubled |= near_wall(model, run.fitted)
    if np.count_nonzero(troubled):
        data.predictors.require_finite()
        for_each(
            model,
            np.flatnonzero(troubled),
            lambda fit: store(
                solution, fit, (fit_firth if firth else rescue)(model.pick(fit), order)
            ),
        )
    if design.intercept and np.count_nonzero(unknown := np.isnan(run.totals["null_deviance"])):
        for fit in np.flatnonzero(unknown).tolist():
            run.totals["null_deviance"][fit] = _null_deviance(model.pick(fit))
    return solution


def _require_representable(y: Floats, null_deviances: Floats) -> None:
    if np.count_nonzero((null_deviances > 1e-270) & (null_deviances < 1e300)) < len(null_deviances):
        size = np.abs(y).max()
        if size > 1e100 or 0 < size < 1e-100:
            raise ValueError(
                f"with responses of size {size:.0e} the deviance is outside the range of floating "
                "point; rescale y"
            )


def for_each(model: Model, fits: Indices, action: Callable[[int], object]) -> None:
    """Act on some fits of a batch, one at a time."""
    with threads.serial_blas, Progress("fits", len(fits), model.progress) as bar:
        for fit in fits.tolist():
            action(fit)
            bar.advance()


def solve_each(
    model: Model, method: Callable[[Model], Rescued], totals: "np.dtype[np.void]"
) -> Solution:
    """Fit a batch by a method for single models."""
    data, size = model.data, model.data.design.size
    n_fits = len(data.sources)
    data.predictors.require_finite()
    estimates = WorkingEstimates(
        data.design.n_dense,
        np.isin(np.arange(size), data.encoding.reported),
        np.zeros((n_fits, size)),
        np.zeros((n_fits, size)),
        np.broadcast_to(0.0, (n_fits, size, size)),
    )
    solution = Solution(estimates, np.empty((n_fits, data.design.n_rows)), np.empty(n_fits, totals))

    def fit_one(fit: int) -> None:
        estimates.special[fit], solution.fitted[fit], solution.totals[fit] = method(model.pick(fit))

    for_each(model, np.arange(n_fits), fit_one)
    return solution


def store(solution: Solution, fit: int, rescued: Rescued) -> None:
    """Put a single fit's results in place of the kernel's."""
    estimates = solution.estimates
    estimates.special[fit], solution.fitted[fit] = rescued.estimate, rescued.fitted
    estimates.centres[fit] = estimates.coefs[fit] = estimates.inverses[fit] = 0
    for name in _OF_THE_FIT.intersection(rescued.totals.dtype.names or ()):
        solution.totals[name][fit] = rescued.totals[name]


def _null_deviance(model: Model) -> float:
    design = Design(model.data.design.n_rows, True, [], workers=model.data.design.workers)
    null = replace(model, data=replace(model.data, design=design), penalty=None)
    return float(rescue(null, np.zeros(1, dtype=np.intp)).totals["deviance"])


def announce(estimates: WorkingEstimates, encoding: Encoding, batch_shape: tuple[int, ...]) -> None:
    """Warn once about whatever is out of the ordinary; raise if a single fit failed."""
    notes = {fit: describe(estimate, encoding) for fit, estimate in estimates.special.items()}
    notes = {fit: note for fit, note in notes.items() if note}
    if not notes:
        return
    first = min(notes)
    message = "; ".join(notes[first])
    if not batch_shape:
        if estimates.special[first].status == Status.FAILED:
            raise ConvergenceError(message)
    else:
        index = ", ".join(map(str, np.unravel_index(first, batch_shape)))
        message = (
            f"{len(notes)} of {len(estimates.coefs)} fits are not ordinary (see `status`); "
            f"in fit [{index}], {message}"
        )
    warn(message)


def describe(estimate: WorkingEstimate, encoding: Encoding) -> list[str]:
    """What a user should know about an estimate."""
    if estimate.status == Status.FAILED:
        return [f"the fit failed: {estimate.reason}"]
    notes = []
    names, columns = np.array(encoding.names), encoding.reported
    aliased = np.isin(columns, () if estimate.aliased is None else estimate.aliased.columns)
    if aliased.any():
        notes.append(f"aliased with earlier columns, and so given NaN: {', '.join(names[aliased])}")
    if estimate.separation is not None:
        infinite = (estimate.limits[columns] != 0) & ~aliased
        notes.append(
            f"the data are separated, so no finite estimate exists for {', '.join(names[infinite])}"
            " (a penalty or firth=True gives one)"
        )
    if estimate.status != Status.CONVERGED and np.isnan(estimate.inverse).all():
        notes.append(
            "the optimum is on the boundary of the mean's range, so Wald standard errors are NaN"
        )
    return notes
