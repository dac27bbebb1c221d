"""Models whose linear predictor is confined, as a Poisson mean under the identity link is.

A wall is a finite linear predictor at which the mean reaches an end of its range. Newton's method
jams against walls, so these fits follow a logarithmic barrier inward from them, and then hold the
rows that it leaves touching.
"""

import functools
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from estimand._core.algebra import gram_root
from estimand._core.typing import Flags, Floats, Indices
from estimand.families import Family, Link
from estimand.regression import cones
from estimand.regression._newton import Pass
from estimand.regression.irls import Model
from estimand.regression.workspace import Minimum, Workspace, minimise_along


class Wall(NamedTuple):
    eta: float
    inward: float  # the sign of a step away from it
    mean: float


def walls_of(family: Family, link: Link) -> tuple[Wall, ...]:
    find = _known_walls if isinstance(link, Hashable) else _find_walls
    return find(family.mean_range[0], family.mean_range[1], family.typical_mean, link)


def _find_walls(low: float, high: float, typical: float, link: Link) -> tuple[Wall, ...]:
    with np.errstate(all="ignore"):
        *ends, centre = link(np.array([low, high, typical]))
    return tuple(
        Wall(eta, np.sign(centre - eta), mean)
        for eta, mean in zip(ends, (low, high), strict=True)
        if np.isfinite(eta) and low > -np.inf
    )


_known_walls = functools.lru_cache(maxsize=64)(_find_walls)


def near_wall(model: Model, fitted: Floats) -> Flags:
    """Which fits of a batch have a mean so near a wall that they may have stopped only for it."""
    near = np.zeros(len(fitted), dtype=bool)
    if model.family.includes_ends:
        for wall in walls_of(model.family, model.link):
            if np.isfinite(wall.mean):
                gaps = np.abs(fitted - wall.mean)
                near |= np.fmin.reduce(gaps, axis=1) <= 1e-9 * np.fmax.reduce(gaps, axis=1)
    return near


def feasible_start(space: Workspace, walls: tuple[Wall, ...]) -> Floats | None:
    """Coefficients that put every row well inside the walls, if there are any."""
    data, active = space.model.data, space.basis.active
    if space.design.intercept and active[0]:
        weights = data.total_weights()
        mean = weights @ data.y[0] / weights.sum()
        if mean in space.model.family.mean_range:
            mean = space.model.family.typical_mean
        coef = np.zeros(len(active))
        coef[0] = space.model.link(np.array([mean]))[0]
        if data.offset is not None:
            coef[0] -= walls[0].inward * (walls[0].inward * data.offset).min()
        if np.isfinite(space.objective(coef, Pass.VALUE)[0]):
            return coef
    rows = data.counts() > 0
    X = space.design.take(rows).to_array()[:, active]
    offset = np.zeros(len(X)) if data.offset is None else data.offset[0, rows]
    # A last coordinate multiplies the constants, which makes the conditions a cone.
    conditions = np.vstack(
        [wall.inward * np.column_stack([X, offset - wall.eta]) for wall in walls]
        + [np.eye(X.shape[1] + 1)[-1:]]
    )
    if not conditions.any(axis=1).all():
        return None
    whitening, generators, _ = cones.whiten(conditions)
    strict, direction = cones.interior(generators, generators.sum(axis=0))
    if not strict.all():
        return None
    direction = whitening @ direction
    return np.asarray(space.free_directions @ direction[:-1] / direction[-1])


class _Barrier:
    def __init__(self, space: Workspace, walls: tuple[Wall, ...]) -> None:
        self.space, self.walls, self.strength = space, walls, 0.0
        self.rows = space.model.data.counts() > 0
        self.inward = np.array([[wall.inward] for wall in walls])
        self.places = np.array([[wall.eta] for wall in walls])

    def gaps(self, coef: Floats) -> Floats:
        """One row for each wall."""
        return np.where(self.rows, self.inward * (self.space.eta(coef) - self.places), np.inf)

    def __call__(self, coef: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
        # The expected information is infinite at a wall, and would hide any distance still to go.
        kind = Pass.OBSERVED if kind == Pass.FINAL else kind
        value, magnitude, score, information = self.space.objective(coef, kind)
        gaps = self.gaps(coef)
        # The linear term stops the barrier from pushing rows away without limit.
        relative = gaps[:, self.rows] / self.scale
        value += 2 * self.strength * (relative - np.log(relative)).sum()
        if score is None or not np.isfinite(value):
            return value, None, None, None
        push = (self.inward * (1 / gaps - self.rows / self.scale)).sum(axis=0)
        score = score + self.strength * self.space.design.transposed_product(push)
        stiffness = self.space.design.gram((gaps**-2).sum(axis=0))
        return value, magnitude, score, information + self.strength * stiffness

    def follow(self, start: Floats) -> list[Floats]:
        """Minimisers under ever weaker barriers, as far as the arithmetic allows."""
        self.scale = self.gaps(start)[:, self.rows].mean()
        path = [start]
        for _ in range(12):
            per_row = self.space.objective(path[-1], Pass.VALUE)[0] / self.rows.sum()
            self.strength = min(self.strength or np.inf, per_row) / 10
            found = minimise_along(self, path[-1], self.space.free_directions)
            if not found.converged:
                break
            path.append(found.coef)
        return path


def fit_within_walls(
    space: Workspace, walls: tuple[Wall, ...], start: Floats
) -> tuple[Minimum, Floats] | None:
    """The minimum, and the mean of each row held at a wall (NaN for the others).

    If no row is held, the coefficients are a start close to an interior optimum.
    """
    barrier = _Barrier(space, walls)
    path = barrier.follow(start)
    if len(path) < 3:
        return None
    coef, data = path[-1], space.model.data
    bound = space.objective(coef, Pass.VALUE)[0]
    ends = np.array([[wall.mean] for wall in walls])
    with np.errstate(invalid="ignore"):
        # A gap that is closing shrinks tenfold with the barrier, or by the root of that if the row
        # exerts no force on its wall.
        shrinkage = barrier.gaps(coef) / barrier.gaps(path[-2])
        costs = data.total_weights() * space.model.family.unit_deviance(data.y[0], ends)
    attempts = []
    for limit in (0.15, 0.5):
        touching = (shrinkage < limit) & np.isfinite(costs)
        held = touching.any(axis=0)
        if not held.any():
            continue
        wall_of_row = touching.argmax(axis=0)
        gaps = barrier.places[wall_of_row[held], 0] - space.eta(coef)[held]
        found = _hold(space, held, gaps, coef)
        at_walls = costs[wall_of_row[held], held].sum()
        # The barrier's value is within its strength per row of the least possible.
        if (
            found is not None
            and found.converged
            and found.objective + at_walls <= bound * (1 + 1e-12)
        ):
            attempts.append((found, np.where(held, ends[wall_of_row, 0], np.nan)))
    if attempts:
        return attempts[-1]
    nothing = np.full((len(coef), len(coef)), np.nan)
    return Minimum(False, coef, bound, nothing, len(path)), np.full(space.design.n_rows, np.nan)


def _hold(space: Workspace, held: Flags, gaps: Floats, coef: Floats) -> Minimum | None:
    """Move the held rows' linear predictors by `gaps`, and minimise over what remains free."""
    model = space.model
    free = space.free_directions
    free = free / np.sqrt(np.diag(space.design.gram(model.data.counts())))[space.basis.active]
    rows = space.design.take(held).to_array() @ free
    shift = np.linalg.lstsq(rows, gaps, rcond=1e-12)[0]
    if np.abs(rows @ shift - gaps).max() > 1e-3 * np.abs(gaps).max():
        return None
    others = Workspace(replace(model, data=model.data.without(held)), space.basis, space.design)
    directions = free @ null_space(gram_root(rows), rcond=1e-12)
    return minimise_along(others.objective, coef + free @ shift, directions)


def pinned_rows(model: Model, order: Indices) -> Flags:
    """Rows that no coefficient moves, and whose offset puts them on a wall, at their response."""
    data = model.data
    pinned = np.zeros(data.design.n_rows, dtype=bool)
    for wall in walls_of(model.family, model.link):
        pinned |= (data.y[0] == wall.mean) & (
            wall.eta == (0 if data.offset is None else data.offset[0])
        )
    if pinned.any():
        pinned[pinned] = ~data.design.take(pinned).to_array()[:, order].any(axis=1)
    return pinned
