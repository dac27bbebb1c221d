"""A generalized linear model, and runs of the IRLS kernel on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from estimand._core import threads
from estimand._core.typing import Array, Flags, Floats
from estimand.families import Family, Link
from estimand.families.base import RowTerms
from estimand.families.links import LINKS
from estimand.regression import _irls
from estimand.regression.data import RegressionData
from estimand.regression.deferred import deferred
from estimand.regression.design import WORK_PER_TASK, Design

if TYPE_CHECKING:
    from estimand.regression.chunked import ChunkedDesign


@dataclass(frozen=True, eq=False)
class Model:
    data: RegressionData
    family: Family
    link: Link
    # On the columns of the data's own design.
    penalty: Floats | None = None
    progress: bool = False

    def pick(self, fit: int) -> "Model":
        return replace(self, data=self.data.pick(fit))

    def likelihood(self, design: Design) -> _irls.Likelihood:
        data = self.data
        likelihood = _irls.Likelihood(
            design.kernel,
            self.family.kernel(),
            self.link.kernel(),
            self.link == LINKS.get(self.family.canonical_link or ""),
            np.asarray(data.y),
            _loaded(data.weights),
            _loaded(data.frequencies),
            _loaded(data.offset),
            data.sources,
        )
        likelihood.of_proportions = self.family.mean_range[1] == 1
        return likelihood

    def fitter(self, design: Design, active: Flags, penalty: Floats | None) -> _irls.Fitter:
        if design.is_chunked:
            return self._remote_fitter(cast("ChunkedDesign", design), active, penalty)

        def run_chunks(task: Callable[[int], None], n_chunks: int) -> None:
            threads.run(task, range(n_chunks), design.workers, "IRLS" if self.progress else None)

        return _irls.Fitter(
            self.likelihood(design), active.view(np.uint8), penalty, design.n_chunks, run_chunks
        )

    def _remote_fitter(
        self, design: "ChunkedDesign", active: Flags, penalty: Floats | None
    ) -> _irls.Fitter:
        def sum_elsewhere(request: tuple[Any, ...]) -> Floats:
            return design.sum_over(self.data, partial(_sum_chunk, self.family, self.link, request))

        sample = design.sampled(self.data)
        fitter = replace(self, data=sample).fitter(sample.design, active, penalty)
        fitter.stand_for(sum_elsewhere, design.n_rows / sample.design.n_rows)
        return fitter

    def row_terms(self, eta: Floats) -> RowTerms:
        """For the first fit. Rows that do not count, or lie at infinity, contribute nothing."""
        terms = self.family.row_terms(self.link, self.data.y[0], eta)
        idle = (self.data.counts() == 0) | np.isinf(eta)
        for term in terms[1:] if idle.any() else ():
            term[idle] = 0
        return terms


def _loaded(vectors: Floats | None) -> Floats | None:
    return None if vectors is None else np.asarray(vectors)


def _sum_chunk(
    family: Family, link: Link, request: tuple[Any, ...], data: RegressionData
) -> Floats:
    return Model(data, family, link).likelihood(data.design).answer(*request)


class Run(NamedTuple):
    """What the kernel reports, one row for each fit. Coefficients refer to centred columns."""

    centres: Floats
    coefs: Floats
    inverses: Floats
    fitted: Floats
    totals: Array
    outcomes: Array

    @classmethod
    def blank(cls, n_fits: int, design: Design, totals: "np.dtype[np.void]") -> "Run":
        return cls(
            np.zeros((n_fits, design.size)),
            np.empty((n_fits, design.size)),
            np.empty((n_fits, design.size, design.size)),
            np.empty((n_fits, 0 if design.is_chunked else design.n_rows)),
            np.zeros(n_fits, dtype=totals),
            np.empty(n_fits, dtype=np.int8),
        )


def run_irls(
    model: Model,
    design: Design,
    active: Flags,
    penalty: Floats | None,
    *,
    choose_centre: bool = False,
    start: Floats | None = None,
    patient: bool = False,
    linear: bool = False,
    firth: bool = False,
) -> Run:
    """Fit every model of the batch on `design`, which may be in another basis than the data's."""
    n_fits, size = len(model.data.sources), design.size
    run = Run.blank(n_fits, design, _irls.TOTALS)
    if not choose_centre:
        run.centres[:] = design.centre
    totals = run.totals.view(np.float64).reshape(n_fits, _irls.TOTALS.itemsize // 8)
    intercept = design.intercept and bool(active[0])

    def fit(fits: slice) -> None:
        fitter = model.fitter(design, active, penalty)
        (fitter.with_firth() if firth else fitter).fit(
            *(
                fits.start,
                fits.stop,
                intercept,
                choose_centre and intercept,
                start,
                patient,
                linear,
            ),
            *(run.centres, run.coefs, run.inverses, run.fitted, totals, run.outcomes),
        )

    if n_fits == 1:
        fit(slice(0, 1))
    else:
        tasks = threads.split(n_fits, WORK_PER_TASK // (5 * design.work + size**3 + 20_000))
        threads.run(fit, tasks, design.workers, "fits" if model.progress else None)
    if design.is_chunked:
        # Refinement may yet improve the coefficients, in place.
        centred = design.with_columns(design.blocks, run.centres[0])
        predictor = partial(model.data.linear_predictor, centred, run.coefs[0])
        return run._replace(fitted=deferred(lambda: model.link.inverse(predictor())))
    return run


def saturated_loglik(family: Family, y: Floats, weights: Floats) -> float:
    """The kernel's sum of saturated terms, as `Family.loglik` takes it."""
    design, link = Design(len(y), True, []).kernel, LINKS["identity"].kernel()
    weights, sources = np.ascontiguousarray(weights), np.zeros((1, 5), dtype=np.intp)
    return _irls.Likelihood(
        design, family.kernel(), link, False, y[None], weights[None], None, None, sources
    ).saturated()
