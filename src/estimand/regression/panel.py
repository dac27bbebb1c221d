"""Estimating equations on a panel of subjects: from the fit under independence to the solution."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand._core import threads
from estimand._core.typing import Array, Floats, Indices
from estimand.regression._gee import Correlation, Ending, EquationFitter, Structure
from estimand.regression._residual_fits import TOTALS
from estimand.regression.design import WORK_PER_TASK, Design, blas_limit
from estimand.regression.estimate import Status, WorkingEstimates
from estimand.regression.irls import Model
from estimand.regression.residual_fit import checksums
from estimand.regression.solving import Solution, solve

_REASONS = {
    Ending.EXACT: "the model fits exactly, so residuals show no correlation",
    Ending.FEW_PAIRS: "{:.0f} pairs within subjects are too few to estimate a correlation beside "
    "the coefficients",
    Ending.INDEFINITE: "the estimated working correlation is not positive definite; choose a "
    "simpler or a fixed one",
    Ending.SINGULAR: "the estimating equations became singular",
    Ending.UNSOLVED: "the estimating equations were not solved; try a simpler correlation",
}


class Panel:
    """The subject and occasion, both numbered from 0, of each row."""

    def __init__(self, subjects: Indices, times: Indices) -> None:
        self.subjects, self.times = subjects, times
        self.n_subjects, self.n_times = int(subjects.max()) + 1, int(times.max()) + 1
        self.order = np.lexsort((times, subjects))

    @cached_property
    def neighbours(self) -> tuple[Indices, Indices]:
        """Each row that has an earlier one in its subject: that earlier row, and itself."""
        same = self.subjects[self.order[1:]] == self.subjects[self.order[:-1]]
        return self.order[:-1][same], self.order[1:][same]


class _Found(NamedTuple):
    """The kernel's arrays in its own order, then the sandwiches. Each has a row for each fit."""

    noises: Floats
    centres: Floats
    coefs: Floats
    breads: Floats
    fitted: Floats
    parameters: Floats
    dispersions: Floats
    endings: Array
    covs: Floats


def _run(
    model: Model,
    design: Design,
    start: tuple[Array, Floats, Floats, Floats],
    panel: Panel,
    structure: Structure,
    parameter: Floats,
) -> _Found:
    (active, noises, centres, coefs), size = start, design.size
    n_fits = len(coefs)
    found = _Found(
        noises,
        centres,
        coefs.copy(),
        breads=np.zeros((n_fits, size, size)),
        fitted=np.empty((n_fits, design.n_rows)),
        parameters=np.tile(parameter, (n_fits, 1, 1)),
        dispersions=np.empty(n_fits),
        endings=np.empty(n_fits, dtype=np.int8),
        covs=np.empty((n_fits, size, size)),
    )

    def fit(fits: slice) -> None:
        layout = panel.subjects, panel.times, panel.order, len(parameter)
        fitter = EquationFitter(
            model.likelihood(design), active.view(np.uint8), Correlation(structure, *layout)
        )
        scores = np.zeros((fits.stop - fits.start, panel.n_subjects, size))
        fitter.fit(fits.start, *found[:8], scores)
        influence = scores @ found.breads[fits]
        found.covs[fits] = influence.mT @ influence

    tasks = threads.split(n_fits, WORK_PER_TASK // (10 * size * design.work + 100_000))
    with blas_limit(size):
        threads.run(fit, tasks, design.workers, "fits" if model.progress else None)
    if panel.n_subjects < 2:
        found.covs[:] = np.nan
    return found


def solve_equations(
    model: Model, panel: Panel, structure: Structure, parameter: Floats
) -> tuple[Solution, Floats, Floats]:
    """The solution with its sandwich, and each fit's correlation and model covariance.

    `parameter` is a matrix over the occasions, or 1 by 1 for a correlation that is one number.
    """
    first, _, sums = solve(model)
    with np.errstate(all="ignore"):
        share = sums["magnitude"] / sums["pearson"]
        noises = np.where(share < 1e30, 1e-22 + 1e-29 * sums["count"] * share, np.inf)
    ordinary = noises.copy()
    ordinary[list(first.special)] = np.inf
    start = first.active, ordinary, first.centres, first.coefs
    found = _run(model, model.data.design, start, panel, structure, parameter)
    with np.errstate(all="ignore"):
        found.breads[:] *= np.where(found.endings, 0, found.dispersions)[:, None, None]
    robust = replace(first, coefs=found.coefs, inverses=found.covs, special={})
    assumed: WorkingEstimates = replace(robust, inverses=found.breads, special={})

    for fit in np.flatnonzero(found.endings).tolist():
        estimate, ending = first[fit], found.endings[fit]
        if fit in first.special and estimate.status == Status.CONVERGED:
            single, basis = model.pick(fit), estimate.basis
            design = basis.design(single.data.design)
            start = basis.active, noises[[fit]], design.centre[None], estimate.coef[None]
            own = _run(single, design, start, panel, structure, parameter)
            found.parameters[fit] = own.parameters[0]
            if not (ending := own.endings[0]):
                robust.special[fit] = replace(estimate, coef=own.coefs[0], inverse=own.covs[0])
                assumed.special[fit] = replace(estimate, inverse=own.breads[0] * own.dispersions[0])
                found.fitted[fit], found.dispersions[fit] = own.fitted[0], own.dispersions[0]
                continue
        reason = f"the fit under independence ended as {estimate.status}"
        if estimate.status == Status.CONVERGED:
            reason = _REASONS[ending].format(found.parameters[fit, 0, 0])
        robust.special[fit] = assumed.special[fit] = estimate.failed(reason)
        found.fitted[fit] = found.parameters[fit] = found.dispersions[fit] = np.nan
    totals = np.zeros(len(sums), dtype=TOTALS)
    totals["count"], totals["scale"] = sums["count"], found.dispersions
    totals["checksum"] = checksums(model.data)
    model_covs = assumed.unit_covariances(model.data.encoding.reported)
    return Solution(robust, found.fitted, totals), found.parameters, model_covs
