"""A filter applied to the responses of one problem, and the choice of its parameter."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from estimand._core.errors import warn
from estimand._core.typing import Floats, Indices, Values
from estimand.regression.linear import risk
from estimand.regression.linear.filters import Filter, Tikhonov
from estimand.regression.linear.problem import Problem


@dataclass(frozen=True, eq=False)
class Filtered:
    """Some responses of one problem, each with its own parameter. Arrays have a row for each."""

    problem: Problem
    filter: Filter
    responses: Indices
    parameters: Floats
    working: Floats
    grids: Floats
    scores: Floats

    def pick(self, row: int) -> "Filtered":
        fields = ("responses", "parameters", "working", "grids", "scores")
        return replace(self, **{name: getattr(self, name)[row : row + 1] for name in fields})

    @cached_property
    def shrinkage(self) -> tuple[Floats, Floats]:
        return risk.shrinkage(self.problem.factors, self.filter, self.parameters)

    def shifted(self, working: Floats) -> Floats:
        """With the mean that was taken out of the responses put back."""
        working = working.copy()
        working[..., 0].T[...] += self.problem.shift[self.responses]
        return working

    def squares(self) -> Floats:
        factors = self.problem.factors
        removed = self.shrinkage[1] * factors.scores[self.responses]
        return np.asarray(factors.outside[self.responses] + np.vecdot(removed, removed))

    def own_variances(self) -> Floats:
        """The noise variance from this fit's residuals; too large by their bias."""
        problem, rest = self.problem, self.shrinkage[1]
        df = problem.count - problem.factors.rank + np.vecdot(rest, rest)
        return np.asarray(self.squares() / np.where(df > 0, df, np.nan))

    def variances(self) -> Floats:
        problem = self.problem
        if problem.count - problem.factors.rank < min(problem.count / 2, 30):
            if np.isnan(variances := self.own_variances()).any():
                warn("no degrees of freedom are left for sigma, so it is NaN; give it")
            return variances
        return risk.least_squares_variance(problem)[0][self.responses]

    def fitted(self) -> Floats:
        rows = self.problem.unchanged_rows()
        values = rows.fitted(self.shifted(self.working))
        if rows.data.omitted is not None:
            values[rows.data.omitted[self.responses]] = np.nan
        return values if rows.offset is None else values + rows.offset[self.responses]


def apply_parameters(problem: Problem, filter: Filter, parameters: Floats) -> Filtered:
    """Filter each response at its own parameter."""
    working, responses = None, np.arange(len(parameters))
    if type(filter) is Tikhonov and (parameters == parameters[0]).all():
        working = problem.solve(float(parameters[0]))
    if working is None:
        weights = risk.shrinkage(problem.factors, filter, parameters)[0]
        working = problem.factors.working(weights * problem.factors.scores)
    unscored = np.full((len(parameters), 1), np.nan)
    return Filtered(problem, filter, responses, parameters, working, parameters[:, None], unscored)


def apply_filter(problem: Problem, filter: Filter, criterion: str, sigma: float | None) -> Filtered:
    """Filter each response at the parameter that the criterion prefers for it."""
    grid = filter.parameters
    if filter.is_fixed:
        return apply_parameters(problem, filter, np.full(len(problem.shift), grid))
    if grid is None:
        grid = filter.default_grid(problem.factors.eigenvalues, False)
        if (
            criterion in ("loo", "gcv")
            and (sound := risk.well_validated(problem, filter, grid)).any()
        ):
            grid = grid[sound]
    variance: Values = None if sigma is None else sigma**2
    if variance is None and criterion == "guarded":
        variance = apply_filter(problem, Tikhonov(), "gcv", None).own_variances()[:, None]
    scores = risk.criterion_scores(problem, filter, grid, criterion, variance)
    if criterion == "guarded" and not isinstance(filter, Tikhonov):
        # The fitted values hardly notice weak directions, so keeping them may score well.
        pilot = apply_filter(problem, Tikhonov(), criterion, sigma).shrinkage[0]
        lengths = problem.squared_lengths
        noise = risk.along(problem, filter, grid, lambda weights, _: weights**2 @ lengths)
        scores[noise > np.maximum(4 * pilot**2 @ lengths, noise.min())[:, None]] = np.inf
    if len(grid) > 1 and np.isinf(scores).all(axis=1).any():
        raise ValueError(
            f"criterion {criterion!r} is undefined at every {filter.parameter_name}: "
            "some observation is fitted exactly, whatever the shrinkage"
        )
    filtered = apply_parameters(problem, filter, grid[scores.argmin(axis=1)])
    return replace(filtered, grids=np.broadcast_to(grid, scores.shape), scores=scores)
