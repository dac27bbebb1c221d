"""Refits under linear restrictions, for likelihood-ratio and score tests and profile intervals."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import ndtri

from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats, Indices
from estimand.regression import firth
from estimand.regression._newton import Pass
from estimand.regression.estimate import Status
from estimand.regression.hypotheses import independent_rows
from estimand.regression.irls import Model
from estimand.regression.profile_search import profile_end
from estimand.regression.rescue import INFEASIBLE, conditioned, rescue, without_aliased
from estimand.regression.row_state import RowState
from estimand.regression.workspace import Objective, minimise_along


class Restricted(NamedTuple):
    objective: float
    coef: Floats | None  # in the fit's working basis, if Newton's method found it
    fitted: Floats | None  # otherwise


def eliminate(matrix: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The solutions ``b + N t`` of independent restrictions; t are some of the coordinates."""
    rank, size = matrix.shape
    orthogonal, upper, order = qr(matrix, mode="economic", pivoting=True)
    solved = solve_triangular(
        upper[:, :rank], np.column_stack([values @ orthogonal, upper[:, rank:]])
    )
    point, directions = np.zeros(size), np.eye(size)[:, order[rank:]]
    point[order[:rank]], directions[order[:rank]] = solved[:, 0], -solved[:, 1:]
    return point, directions


class Restrictor:
    def __init__(self, state: RowState, with_firth: bool) -> None:
        self.state, self.model, self.estimate = state, state.model, state.estimate
        self.space, self.with_firth = state.space, with_firth
        self.order = self.model.data.encoding.reported
        if self.estimate.aliased is not None:
            self.order = without_aliased(self.order, self.estimate.aliased)
        self.least = float(self.objective(self.estimate.coef, Pass.VALUE)[0])
        weights = self.model.data.total_weights()
        self.edge_deviance = float((weights * state.terms.deviance)[state.at_edge].sum())

    @property
    def objective(self) -> Objective:
        return firth.FirthObjective(self.space) if self.with_firth else self.space.objective

    def minimum(self, matrix: Floats, values: Floats) -> Restricted:
        """Subject to ``matrix @ b == values``, for raw coefficients b that are not aliased."""
        unusual = self.estimate.limits[self.order] != 0
        interior = np.isfinite(self.estimate.inverse).all()
        if interior and not matrix[:, self.order[unusual]].any():
            found = self._by_newton(matrix, values)
            if found is not None:
                return found
        if self.with_firth:
            raise ConvergenceError("Firth's fit found no optimum under a restriction")
        return self._by_rescue(matrix, values)

    def _by_newton(self, matrix: Floats, values: Floats) -> Restricted | None:
        """From the nearest restricted point in the fit's own metric."""
        basis, coef = self.space.basis, self.estimate.coef
        root = self._root
        rows = matrix @ (basis.to_raw * basis.active)
        scale = np.abs(rows @ root).max(axis=1)
        orthogonal, upper = np.linalg.qr((rows @ root).T / scale, mode="complete")
        rank = len(rows)
        shift = solve_triangular(upper[:rank], (values - rows @ coef) / scale, trans="T")
        start = coef + root @ (orthogonal[:, :rank] @ shift)
        free = root @ orthogonal[:, rank:]
        objective = self.objective
        attempts = [minimise_along(objective, start, free)]
        if isinstance(objective, firth.FirthObjective) and objective.prior_matters and free.size:
            # The objective is then far from convex, so also try along its flattest direction.
            curvature = free.T @ objective(attempts[0].coef, Pass.OBSERVED)[3] @ free
            flattest = free @ np.linalg.eigh(curvature)[1][:, 0]
            attempts += [
                minimise_along(objective, attempts[0].coef + side * flattest, free)
                for side in (-3, 3)
            ]
        minima = [
            Restricted(found.objective, found.coef, None) for found in attempts if found.converged
        ]
        return min(minima, key=lambda found: found.objective, default=None)

    @cached_property
    def _root(self) -> Floats:
        active = self.space.basis.active
        lower = np.linalg.cholesky(self.estimate.inverse[np.ix_(active, active)])
        return np.asarray(self.space.free_directions @ lower)

    def _by_rescue(self, matrix: Floats, values: Floats) -> Restricted:
        """As a model of its own, which may be separated or on a boundary in new ways."""
        data, raw = self.model.data, self.model.data.design
        solved, directions = eliminate(matrix[:, self.order], values)
        embed = np.eye(raw.size)[:, self.order]
        point, directions = embed @ solved, embed @ directions
        mixed = np.count_nonzero(directions, axis=0) > 1
        extra = [raw.product(column, exact=True)[None, :, None] for column in directions.T[mixed]]
        to_raw = np.insert(np.eye(raw.size), [raw.n_dense], directions[:, mixed], axis=1)
        plain = directions[:, ~mixed].argmax(axis=0)
        order = np.append(
            plain + len(extra) * (plain >= raw.n_dense), raw.n_dense + np.arange(len(extra))
        )
        order, penalty, constant = np.sort(order), self.model.penalty, 0.0
        if penalty is not None:
            # Move the origin to the restricted penalty's minimum, which removes its linear term.
            pulled = directions.T @ penalty
            point -= directions @ np.linalg.lstsq(pulled @ directions, pulled @ point)[0]
            constant, penalty = float(point @ penalty @ point), to_raw.T @ penalty @ to_raw
        data = replace(
            data,
            design=raw.with_columns([*raw.blocks, *extra]),
            offset=data.linear_predictor(raw, point)[None],
        )
        value, fitted, _ = self._refit(replace(self.model, data=data, penalty=penalty), order)
        return Restricted(value + constant, None, fitted)

    def _refit(self, model: Model, order: Indices) -> tuple[float, Floats, int]:
        """The least objective, on the scale of `least`, with the means and the rank."""
        estimate, fitted, totals = rescue(model, order)
        rank = len(order) - len(estimate.aliased or ())
        if estimate.reason == INFEASIBLE:
            return np.inf, fitted, rank
        if estimate.status == Status.FAILED:
            raise ConvergenceError(f"a restricted fit failed: {estimate.reason}")
        value, penalty = (
            totals["deviance"] - self.edge_deviance,
            estimate.basis.penalty(model.penalty),
        )
        return (
            value + (0 if penalty is None else estimate.coef @ penalty @ estimate.coef),
            fitted,
            rank,
        )

    def submodel(self, columns: Indices) -> tuple[float, int]:
        """The least objective and the rank with only these raw columns."""
        dropped = self.order[~np.isin(self.order, columns)]
        if not len(dropped):
            return self.least, len(self.order)
        if self.with_firth or self.estimate.aliased is None:
            units = np.eye(self.model.data.design.size)[dropped]
            return self.minimum(units, np.zeros(len(units))).objective, len(self.order) - len(units)
        # Without some columns, others may no longer be aliased.
        value, _, rank = self._refit(self.model, columns)
        return value, rank

    def test(self, matrix: Floats, values: Floats, by_score: bool) -> tuple[float, int]:
        """The chi-square statistic at a dispersion of 1, and its degrees of freedom.

        Aliased coefficients count as zero, so restrictions on them alone fall away.
        """
        matrix = matrix * np.isin(np.arange(matrix.shape[1]), self.order)
        binding = matrix.any(axis=1)
        if not binding.any() or values[~binding].any():
            return np.nan, 0
        matrix, values = independent_rows(matrix[binding], values[binding])
        found = self.minimum(matrix, values)
        if not by_score:
            return found.objective - self.least, len(matrix)
        if found.coef is not None:
            score = self.objective(found.coef, Pass.EXPECTED)[2]
            information = self.space.objective(found.coef, Pass.EXPECTED)[3]
            score, information = score @ self._root, self._root.T @ information @ self._root
        elif self.model.penalty is not None or not np.isfinite(found.objective):
            return np.nan, len(matrix)
        else:
            terms = self.model.row_terms(self.model.link(found.fitted))
            weights = self.model.data.total_weights()
            if not np.isfinite(terms.expected).all():
                return np.nan, len(matrix)
            space = conditioned(self.model, self.order, weights * terms.expected)[0]
            free = space.free_directions
            score = space.design.transposed_product(weights * terms.score) @ free
            information = free.T @ space.design.gram(weights * terms.expected) @ free
        return float(score @ np.linalg.solve(information, score)), len(matrix)

    def profile(self, coef: Floats, se: Floats, dispersion: float, level: float) -> Floats:
        """The lower ends, and the upper ones."""
        raw, columns = self.model.data.design, self.model.data.encoding.reported
        limit, ends = -ndtri((1 - level) / 2), np.full((2, len(columns)), np.nan)
        if not dispersion > 0:
            return ends
        for j, column in enumerate(columns):
            if column not in self.order:
                continue
            if np.isnan(coef[j]):
                ends[:, j] = -np.inf, np.inf
                continue
            unit = np.eye(1, raw.size, column)

            def excess(value: float, sign: int = 1, unit: Floats = unit) -> float:
                rise = self.minimum(unit, np.array([value])).objective - self.least
                return sign * float(np.sqrt(max(rise, 0) / dispersion) - limit)

            scale = se[j] if se[j] > 0 else self._natural_scale(unit[0])
            if np.isfinite(coef[j]):
                ends[:, j] = [
                    profile_end(excess, coef[j], -limit, sign * 1.1 * limit * scale, 1e-10 * scale)
                    for sign in (-1, 1)
                ]
                continue
            # The profile falls all the way to the infinite estimate, so it crosses the limit once.
            outward, at_zero = np.sign(coef[j]) * scale, min(excess(0), 1e3)
            if at_zero > 0:
                end = profile_end(partial(excess, sign=-1), 0, -at_zero, outward, 1e-10 * scale)
            else:
                end = profile_end(excess, 0, at_zero, -outward, 1e-10 * scale)
            ends[:, j] = sorted([end, coef[j]])
        return ends

    def _natural_scale(self, unit: Floats) -> float:
        """A change in a coefficient that moves the linear predictor noticeably."""
        values = self.model.data.design.product(unit)
        size = 1 if self.model.link.kernel().unitless else np.abs(self.state.eta).mean() / 10 or 1
        return float(size / (np.ptp(values) or np.abs(values).max() or 1))
