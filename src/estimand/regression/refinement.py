"""Iterative refinement of least squares, to the accuracy that the stored data allow."""

from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from estimand._core import threads
from estimand._core.typing import Floats
from estimand.families import Family, Link
from estimand.regression._refinement import sum_residuals, take_steps
from estimand.regression.data import RegressionData
from estimand.regression.design import WORK_PER_TASK
from estimand.regression.estimate import Status, WorkingEstimate
from estimand.regression.irls import Model
from estimand.regression.solving import Solution

if TYPE_CHECKING:
    from estimand.regression.chunked import ChunkedDesign


def _residual_sums(model: Model, centres: Floats, coefs: Floats, fitted: Floats) -> Floats:
    design = model.data.design
    if design.is_chunked:
        task = partial(_chunk_sums, model.family, model.link, centres, coefs)
        sums = cast("ChunkedDesign", design).sum_over(model.data, task)
        # The last two are the parts of the intercept, which do not depend on the rows.
        sums[:, -2:] = task(cast("ChunkedDesign", design).sampled(model.data))[:, -2:]
        return sums
    likelihood, chunks = model.likelihood(design), design.chunks
    out = np.zeros((len(chunks), len(coefs), design.size + 3))
    groups = threads.split(len(coefs), WORK_PER_TASK // (design.work + 5000))

    def add(task: tuple[slice, int]) -> None:
        fits, chunk = task
        rows = chunks[chunk]
        sum_residuals(
            likelihood, fits.start, rows.start, rows.stop,
            centres[fits], coefs[fits], fitted[fits], out[chunk, fits],
        )  # fmt: skip

    threads.run(add, [(fits, i) for fits in groups for i in range(len(chunks))], design.workers)
    if len(chunks) > 1:
        out[0, :, :-2] = out[:, :, :-2].sum(axis=0)
    return np.asarray(out[0])


def _chunk_sums(
    family: Family, link: Link, centres: Floats, coefs: Floats, data: RegressionData
) -> Floats:
    fitted = np.empty((1, data.design.n_rows))
    return _residual_sums(Model(data, family, link), centres, coefs, fitted)


def refine(model: Model, solution: Solution) -> Floats:
    """Finish the fitted values and sums of squares in place, and return the raw coefficients."""
    estimates, fitted, totals = solution
    # The careful path's fits were verified in their own basis, and keep what they have.
    special = list(estimates.special)
    kept = (fitted[special], totals[special]) if special else None
    centres, coefs = estimates.centres, estimates.coefs
    raw, squares = np.empty(coefs.shape), np.empty(len(coefs))
    for _ in range(4):
        sums = _residual_sums(model, centres, coefs, fitted)
        if take_steps(sums, estimates.inverses, centres, totals["magnitude"], coefs, raw, squares):
            break
    totals["deviance"] = totals["pearson"] = squares
    if kept:
        fitted[special], totals[special] = kept
        for fit in special:
            raw[fit] = _refine_raw(model.pick(fit), estimates.special[fit])
    return raw


def _refine_raw(model: Model, estimate: WorkingEstimate) -> Floats:
    """The derived columns were rounded once, which large residuals magnify; this undoes that."""
    to_raw = estimate.basis.to_raw
    coef = to_raw @ estimate.coef
    if estimate.status != Status.FAILED:
        sums = _residual_sums(
            model, np.zeros((1, len(coef))), coef[None], np.empty((1, model.data.design.n_rows))
        )
        with np.errstate(all="ignore"):
            step = to_raw @ (estimate.inverse @ (sums[0, :-3] @ to_raw))
            # Rounding the gradient costs the step this much; near singularity that is too much.
            noise = (
                np.abs(to_raw) @ np.abs(estimate.inverse) @ (np.abs(sums[0, :-3]) @ np.abs(to_raw))
            )
        coef = np.where(1e-15 * noise < np.abs(step), coef + step, coef)
    return np.asarray(coef + estimate.limits)
