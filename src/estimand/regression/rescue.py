"""The careful path, for a fit that the kernel could not simply finish.

It finds aliased columns, separated rows and optima on a boundary. Fits with none of these never
come here, so they pay nothing for it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand._core.typing import Array, Flags, Floats, Indices
from estimand.regression import boundary
from estimand.regression._newton import Outcome
from estimand.regression.conditioning import NullSpace, condition
from estimand.regression.estimate import Status, WorkingEstimate
from estimand.regression.irls import Model, Run
from estimand.regression.separation import Separation, separated_rows
from estimand.regression.workspace import Workspace

INFEASIBLE = "no coefficients were found that keep every mean in the family's range"
NO_OPTIMUM = "the iteration found no optimum; the likelihood may have none"
NO_WEIGHT = "no observation has a positive weight"


class Rescued(NamedTuple):
    estimate: WorkingEstimate
    fitted: Floats
    totals: Array  # deviance, Pearson statistic, magnitude and iterations are this fit's


def conditioned(
    model: Model, order: Indices, weights: Floats | None = None, smallest_pivot: float = 1e-4
) -> tuple[Workspace, NullSpace]:
    """The model in a well-conditioned basis, by default under its prior weights."""
    weights = model.data.total_weights() if weights is None else weights
    basis, null = condition(
        model.data.design, weights, order, model.penalty, smallest_pivot=smallest_pivot
    )
    return Workspace(model, basis), null


def without_aliased(order: Indices, null: NullSpace) -> Indices:
    return order[~np.isin(order, null.columns)]


def rescue(model: Model, order: Indices) -> Rescued:
    """Fit a single model on the raw columns `order`."""
    pinned = boundary.pinned_rows(model, order)
    if not pinned.any():
        return _Rescue(model, order).solve()
    rescued = _Rescue(replace(model, data=model.data.without(pinned)), order).solve()
    rescued.fitted[pinned] = model.data.y[0, pinned]
    return rescued


def failure(space: Workspace, totals: Array, reason: str) -> Rescued:
    size = space.design.size
    estimate = WorkingEstimate(space.basis, np.zeros(size), np.zeros((size, size))).failed(reason)
    for name in {"deviance", "pearson", "objective", "scale"}.intersection(
        totals.dtype.names or ()
    ):
        totals[name] = np.nan
    return Rescued(estimate, np.full(space.design.n_rows, np.nan), totals)


class _Rescue:
    def __init__(self, model: Model, order: Indices) -> None:
        self.model, self.raw = model, model.data.design
        self.space, self.aliased = conditioned(model, order)
        self.order = without_aliased(order, self.aliased)
        self.null: NullSpace | None = None
        self.separated = np.zeros(self.raw.n_rows, dtype=bool)
        self.runaway = np.zeros(self.raw.size)
        self.walls = boundary.walls_of(model.family, model.link)
        self.signs = self._edge_signs()

    def _edge_signs(self) -> Floats:
        """The sign of the infinite linear predictor that fits each row best; 0 if there is none."""
        link, y = self.model.link, self.model.data.y[0]
        with np.errstate(all="ignore"):
            reachable = link.inverse(np.array([-np.inf, np.inf]))
            if reachable[0] < reachable[1]:
                y = np.clip(y, *reachable)
            best = link(y)
        return np.where(np.isinf(best), np.sign(best), 0)

    def solve(self) -> Rescued:
        if not self.model.data.counts().any():
            return failure(self.space, self.space.run().totals[0], NO_WEIGHT)
        while True:
            run = self.space.run()
            if self._is_interior(run):
                return self._finish(run)
            if self._separate(run.coefs[0], suspects_only=True):
                continue
            if (rescued := self._persevere(run)) is not None:
                return rescued
            if not self._separate(run.coefs[0], suspects_only=False):
                reason = INFEASIBLE if run.outcomes[0] == Outcome.INFEASIBLE else NO_OPTIMUM
                return failure(self.space, run.totals[0], reason)

    def _is_interior(self, run: Run) -> bool:
        if run.outcomes[0] != Outcome.CONVERGED:
            return False
        fitted = run.fitted[:, self.space.model.data.counts() > 0]
        return not (fitted.size and boundary.near_wall(self.model, fitted)[0])

    def _search(self, space: Workspace, coef: Floats, *, suspects_only: bool) -> Flags:
        """The separated rows, among all at an edge or only those that `coef` has driven there."""
        data = space.model.data
        candidates: Flags = (self.signs != 0) & (data.counts() > 0)
        if suspects_only and candidates.any():
            slopes = np.abs(space.model.row_terms(space.eta(coef)).score)
            candidates &= ~(slopes > 1e-3 * (max(slopes.mean(), np.abs(data.y).mean()) or 1))
        if not candidates.any():
            return candidates
        weights = np.where(candidates, 0, data.total_weights())
        null = condition(self.raw, weights, self.order, self.model.penalty)[1]
        return separated_rows(self.raw, null, self.signs, candidates, space.basis.to_raw @ coef)

    def _separate(self, coef: Floats, *, suspects_only: bool) -> bool:
        """Set aside the rows that are separated; return whether there were any."""
        found = self._search(self.space, coef, suspects_only=suspects_only)
        if not found.any():
            return False
        self.separated |= found
        self.runaway += self.space.basis.to_raw @ coef
        remaining = replace(self.model, data=self.model.data.without(self.separated))
        self.space, self.null = conditioned(remaining, self.order)
        return True

    def _persevere(self, run: Run) -> Rescued | None:
        """Go on with a fit in which no separation was found."""
        coef = run.coefs[0]
        if self.walls:
            start = boundary.feasible_start(self.space, self.walls)
            found = (
                None if start is None else boundary.fit_within_walls(self.space, self.walls, start)
            )
            if found is not None and found[0].converged:
                return self._finish_on_boundary(run, found[0].coef, found[1])
            coef = coef if found is None else found[0].coef
        space, model = self.space, self.space.model
        order = self.order if self.null is None else without_aliased(self.order, self.null)
        # Working weights that span many magnitudes can undo what the prior weights allowed.
        for smallest_pivot in (1e-4, 1e-2, 0.5, 0.5):
            weights = model.data.total_weights() * model.row_terms(space.eta(coef)).expected
            if not np.isfinite(weights).all():
                return None
            better, lost = conditioned(model, order, weights, smallest_pivot)
            if lost:
                return None
            space, run = better, better.run(better.coef_like(space, coef))
            if run.outcomes[0] in (Outcome.DIVERGING, Outcome.STUCK):
                # A patient fit would not notice separation, so it must be ruled out first.
                if self._search(space, run.coefs[0], suspects_only=False).any():
                    return None
                run = space.run(run.coefs[0], patient=True)
            if run.outcomes[0] == Outcome.CONVERGED:
                self.space = space
                return self._finish(run)
            coef = run.coefs[0]
        return None

    def _estimate(self, coef: Floats, inverse: Floats, status: Status) -> WorkingEstimate:
        separation = None
        if self.null is not None:
            rows = self.null.coordinates(self.raw.take(self.separated))
            outward = rows * self.signs[self.separated, None]
            separation = Separation.of(self.null, outward[outward.any(axis=1)], self.runaway)
            status = Status.SEPARATED
        return WorkingEstimate(
            self.space.basis, coef, inverse, status, self.aliased or None, separation
        )

    def _with_limits(self, estimate: WorkingEstimate, fitted: Floats) -> Floats:
        """Put in the means of rows that the finite coefficients do not speak for."""
        limits = np.where(self.separated, np.copysign(np.inf, self.signs), 0)
        idle = self.model.data.counts() == 0
        if idle.any():
            limits[idle] = estimate.row_limits(self.raw.take(idle))
        with np.errstate(all="ignore"):
            fitted[limits != 0] = self.model.link.inverse(limits[limits != 0])
        return fitted

    def _finish(self, run: Run) -> Rescued:
        estimate = self._estimate(run.coefs[0], run.inverses[0], Status.CONVERGED)
        fitted = self._with_limits(estimate, run.fitted[0])
        # A response beyond the means that the link can reach keeps a residual in the limit.
        rows = self.separated & (fitted != self.model.data.y[0])
        if rows.any():
            y, weights = self.model.data.y[0, rows], self.model.data.total_weights()[rows]
            family = self.model.family
            run.totals["deviance"] += weights @ family.unit_deviance(y, fitted[rows])
            run.totals["pearson"] += weights @ ((y - fitted[rows]) ** 2 / family.variance(y))
        return Rescued(estimate, fitted, run.totals[0])

    def _finish_on_boundary(self, run: Run, coef: Floats, held_at: Floats) -> Rescued:
        model, eta = self.space.model, self.space.eta(coef)
        # Rounding can put a row that merely touches its wall a hair outside.
        outside = np.isnan(model.row_terms(eta).deviance) & np.isnan(held_at)
        held_at = np.where(outside, model.data.y[0], held_at)
        held = ~np.isnan(held_at)
        terms = model.row_terms(np.where(held, np.inf, eta))
        weights, informative = model.data.total_weights(), terms.expected > 0
        with np.errstate(all="ignore"):
            terms.deviance[held] = model.family.unit_deviance(model.data.y[0, held], held_at[held])
        run.totals["deviance"] = weights @ terms.deviance
        squares = terms.score[informative] ** 2 / terms.expected[informative]
        run.totals["pearson"], run.totals["magnitude"] = weights[informative] @ squares, 0
        estimate = self._estimate(coef, np.full((len(coef), len(coef)), np.nan), Status.BOUNDARY)
        fitted = self._with_limits(estimate, np.where(held, held_at, terms.mean))
        return Rescued(estimate, fitted, run.totals[0])
