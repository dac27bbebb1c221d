"""The profile likelihood of a parameter or of any function of the parameters."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import gammaincinv

from estimand._core.errors import ConvergenceError
from estimand._core.results import Interval
from estimand._core.typing import Floats
from estimand.estimation import newton
from estimand.estimation.result import Estimate
from estimand.families import differences

# Once the profile is this far under the cut, no further piece of the set is sought.
DEPTH = 15.0


class Profile:
    """The highest log-likelihood at each value of a coordinate or a function."""

    def __init__(
        self, loglik: newton.Objective, fit: Estimate, quantity: int | Callable[[Floats], float]
    ) -> None:
        self.loglik, self.fit, self.quantity = loglik, fit, quantity
        self.top = loglik(fit.coef)
        fallback = np.where(fit.coef == 0, 1e-3, 0.1 * np.abs(fit.coef))
        self.se = np.where(fit.se > 0, fit.se, fallback)
        self.visited = {self.value_of(fit.coef): fit.coef}

    def value_of(self, point: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(self.quantity(point) if callable(self.quantity) else point[self.quantity])

    def height(self, point: Floats) -> float:
        value = self.loglik(point)
        return value if value == value else -np.inf

    def __call__(self, value: float) -> float:
        near = self.visited[min(self.visited, key=lambda known: abs(known - value))]
        if not callable(self.quantity):
            points = self._with_coordinate(self.quantity, value, near)
        elif len(near) == 1:
            points = self._preimages(value)
        else:
            points = self._with_constraint(value, near)
        if not points:
            return -np.inf
        self.visited[value] = max(points, key=self.height)
        return self.height(self.visited[value])

    def _with_coordinate(self, j: int, value: float, near: Floats) -> list[Floats]:
        free = np.arange(len(near)) != j
        for base in (near, self.fit.coef, self.fit.coef + self.se, self.fit.coef - self.se):
            point = np.where(free, base, value)
            if np.isfinite(self.loglik(point)):
                if free.any():
                    rest = self.loglik.restricted(point.copy(), free)
                    point[free] = newton.climb(rest, point[free]).point
                return [point]
        return []

    @cached_property
    def _line(self) -> Floats:
        """A grid over the range of a single parameter."""
        centre, (low, high) = self.fit.coef[0], self.loglik.bounds[0]
        sides = [list(newton.outward(centre, self.se[0], end)) for end in (low, high)]
        return np.unique([centre, *sides[0], *sides[1]])

    def _turning_points(self, grid: Floats) -> Floats:
        """A finer grid, between whose points the function of a single parameter is monotone."""
        grid = np.interp(np.arange(8 * len(grid) - 7) / 8, np.arange(len(grid)), grid)
        rises = np.diff([self.value_of(t) for t in grid[:, None]])
        turns = []
        for i in np.flatnonzero(rises[:-1] * rises[1:] <= 0):
            left, width, sign = grid[i], grid[i + 2] - grid[i], np.sign(rises[i + 1] - rises[i])

            def along(
                s: float, left: float = left, width: float = width, sign: float = sign
            ) -> float:
                return sign * self.value_of(np.array([left + s * width]))

            found = minimize_scalar(along, bounds=(0, 1), method="bounded", options={"xatol": 1e-9})
            turns.append(left + width * found.x)
        return np.union1d(grid, turns)

    def _preimages(self, value: float) -> list[Floats]:
        def gap(t: float) -> float:
            return self.value_of(np.array([t])) - value

        grid = self._turning_points(self._line)
        gaps = np.array([gap(t) for t in grid])
        roots = [
            brentq(gap, grid[i], grid[i + 1], xtol=1e-14 * self.se[0])
            for i in np.flatnonzero(gaps[:-1] * gaps[1:] < 0)
        ]
        # A sign can also change across a pole.
        close = 1e-9 * abs(value) + 1e-9 * self._spread
        touches = grid[np.abs(gaps) <= 1e-14 * abs(value)]
        return [np.array([t]) for t in (*roots, *touches) if abs(gap(t)) <= close]

    @cached_property
    def _root(self) -> Floats:
        """The map from coordinates in which the log-likelihood is nearly spherical."""
        if np.isnan(self.fit.cov).any():
            return np.diag(self.se)
        return np.linalg.cholesky(self.fit.cov)

    @cached_property
    def _spread(self) -> float:
        """About the standard error of the quantity, also where its gradient vanishes."""
        coef = self.fit.coef
        slope = differences.smooth_jacobian(self.value_of, coef, self.se) @ self._root
        moved = [self.value_of(coef + shift) - self.value_of(coef) for shift in self._root.T / 4]
        spread = float(np.nanmax([np.linalg.norm(slope), *np.abs(moved)]))
        if not spread > 0:
            raise ValueError("the quantity does not depend on the parameter")
        return spread

    def _with_constraint(self, value: float, near: Floats) -> list[Floats]:
        coef, root = self.fit.coef, self._root
        unit = max(self._spread, abs(value - self.value_of(coef)))

        def gap(z: Floats) -> float:
            return (self.value_of(coef + root @ z) - value) / unit

        def drop(z: Floats) -> float:
            return min(self.top - self.height(coef + root @ z), 1e12)

        settings: dict[str, Any] = {
            "method": "SLSQP",
            "jac": "3-point",
            "constraints": {"type": "eq", "fun": gap},
            "options": {"ftol": 1e-12, "maxiter": 60},
        }
        # Further starts find other branches of a function that is not one-to-one.
        axes = 2 * np.eye(len(coef))
        points = []
        for z in (
            np.linalg.solve(root, near - coef),
            *np.hstack([axes, -axes]).reshape(-1, len(coef)),
        ):
            found = minimize(drop, z, **settings)
            if abs(gap(found.x)) < 1e-7 and found.fun < 1e12:
                points.append(coef + root @ found.x)
            if len(points) == 3:
                break
        return points

    def confidence_set(self, level: float) -> list[Interval]:
        cut = self.top - float(gammaincinv(0.5, level))
        if not callable(self.quantity):
            unit, bounds = self.se[self.quantity], self.loglik.bounds[self.quantity]
            return self._scan(cut, unit, bounds)
        if len(self.se) > 1:
            return self._scan(cut, self._spread, (-np.inf, np.inf))
        # The image of the parameter's own set.
        images = []
        for low, high in Profile(self.loglik, self.fit, 0).confidence_set(level):
            inner = self._line[(self._line > low) & (self._line < high)]
            ends = [end for end in (low, high) if np.isfinite(end)]
            grid = np.union1d(self._turning_points(np.union1d(inner, ends)), [low, high])
            values = [self.value_of(t) for t in grid[:, None]]
            images.append(Interval(np.nanmin(values), np.nanmax(values)))
        pieces = [min(images)]
        for image in sorted(images):
            if image.low > pieces[-1].high:
                pieces.append(image)
            pieces[-1] = Interval(pieces[-1].low, max(pieces[-1].high, image.high))
        return pieces

    def _walk(self, cut: float, unit: float, bound: float) -> list[tuple[float, float]]:
        """Values from the estimate towards a bound, each with its height over the cut."""
        centre = self.value_of(self.fit.coef)
        path = [(centre, self.top - cut)]
        # A set that reaches this far counts as unbounded.
        reach = (1e3 if callable(self.quantity) else 1e8) * unit
        values = [v for v in newton.outward(centre, unit, bound) if abs(v - centre) < reach]
        # The profile of a ratio rises again towards infinity.
        returns = callable(self.quantity) and self(values[-1]) > cut
        for value in values:
            try:
                path.append((value, max(self(value) - cut, -1e6)))
            except ConvergenceError:
                if path[-1][1] > 0:
                    raise
                break
            if path[-1][1] < -DEPTH and not returns:
                break
        # Another peak may reach the cut between two of these values.
        for (a, before), (_, here), (b, after) in list(zip(path, path[1:], path[2:], strict=False)):
            if max(before, after) + 1e-6 < here <= 0:
                peak = minimize_scalar(
                    lambda s, a=a, b=b: -max(self(a + s * (b - a)) - cut, -1e6), bounds=(0, 1)
                )
                path.append((a + peak.x * (b - a), -peak.fun))
        return sorted(path, key=lambda entry: abs(entry[0] - centre))

    def _scan(self, cut: float, unit: float, bounds: tuple[float, float]) -> list[Interval]:
        def margin(value: float) -> float:
            return max(self(value) - cut, -1e6)

        edges = []
        for bound in bounds:
            path = self._walk(cut, unit, bound)
            for (a, above), (b, beyond) in pairwise(path):
                if (above > 0) != (beyond > 0):
                    known = {a: above, b: beyond}
                    edges.append(
                        brentq(
                            lambda v, k=known: k[v] if v in k else margin(v),
                            a,
                            b,
                            xtol=1e-10 * unit,
                        )
                    )
            if path[-1][1] > 0:
                edges.append(bound)
        return [Interval(low, high) for low, high in np.sort(edges).reshape(-1, 2)]
