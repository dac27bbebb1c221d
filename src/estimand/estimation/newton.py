"""Damped Newton ascent of a function that is on the scale of a log-likelihood."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Flags, Floats
from estimand.estimation.result import invert
from estimand.families import differences

Bounds = Sequence[tuple[float, float]]
# Where, in standard errors, a local maximum is tested against its surroundings.
_PROBES = np.outer([-1, 1], [0.15, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5]).ravel()


class Optimum(NamedTuple):
    """`information` is minus the Hessian: NaN for a coordinate at a bound, and at a kink."""

    point: Floats
    value: float
    information: Floats
    free: Flags
    steps: Floats

    @property
    def status(self) -> str:
        return "converged" if self.free.all() else "boundary"

    @property
    def cov(self) -> Floats:
        cov, block = np.full_like(self.information, np.nan), np.ix_(self.free, self.free)
        if self.free.any():
            cov[block] = invert(self.information[block])
        return cov


def start_vector(start: Data) -> Floats:
    vector = checks.vector("start", np.atleast_1d(checks.floats("start", start)))
    checks.finite("start", vector)
    return vector.copy()


def outward(centre: float, unit: float, bound: float) -> Iterator[float]:
    """Points from near `centre` towards a bound, in growing strides of at first half a unit."""
    previous, distance = centre, unit / 2
    for _ in range(100):
        point = centre + np.copysign(distance, bound - centre)
        if abs(point - centre) >= abs(bound - centre):
            point = bound + (previous - bound) / 4
        if point == bound or distance > 1e9 * unit:
            return
        yield float(point)
        previous, distance = point, distance + max(unit, distance) / 2


@dataclass(frozen=True)
class Objective:
    """A function to maximise within bounds, and perhaps its gradient and minus its Hessian."""

    function: Callable[[Floats], float]
    bounds: Bounds
    gradient: Callable[[Floats], Floats] | None = None
    information: Callable[[Floats], Floats] | None = None

    def __call__(self, point: Floats) -> float:
        if not all(low <= x <= high for x, (low, high) in zip(point, self.bounds, strict=True)):
            return np.nan
        with np.errstate(all="ignore"):
            return float(self.function(point))

    def remembering(self) -> "Objective":
        """Steps are powers of two, so that differences of several kinds share their points."""
        seen: dict[bytes, float] = {}

        def function(point: Floats) -> float:
            if (key := point.tobytes()) not in seen:
                if len(seen) > 10_000:
                    seen.clear()
                seen[key] = self.function(point)
            return seen[key]

        return replace(self, function=function)

    def restricted(self, point: Floats, free: Flags) -> "Objective":
        """The function of some coordinates, with the others held at `point`."""
        if free.all():
            return self

        def function(part: Floats) -> float:
            whole = point.copy()
            whole[free] = part
            return self(whole)

        return Objective(function, [b for b, kept in zip(self.bounds, free, strict=True) if kept])

    def derivatives(self, point: Floats, steps: Floats) -> tuple[Floats, Floats]:
        gradient, information = self.gradient, self.information
        with np.errstate(all="ignore"):
            if gradient is None:
                slope = differences.jacobian(self, point, steps / 4)
            else:
                slope = gradient(point)
            if information is not None:
                # Far from the optimum the integral of an expected information may fail.
                with suppress(ConvergenceError):
                    return slope, information(point)
            if gradient is None:
                return slope, -differences.hessian(self, point, steps)
            matrix = differences.jacobian(gradient, point, steps)
            return slope, -(matrix + matrix.T) / 2


def _rough_derivatives(f: Objective, point: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """To second order, and mostly from the points that chose the steps."""
    centre, shifts = f(point), np.diag(steps)
    up, down = (np.array([f(point + sign * shift) for shift in shifts]) for sign in (1, -1))
    with np.errstate(all="ignore"):
        bends = np.diag(pure := (up - centre) + (down - centre))
        for i, j in itertools.combinations(range(len(point)), 2):
            shift = shifts[i] + shifts[j]
            both = (f(point + shift) - centre) + (f(point - shift) - centre)
            bends[i, j] = bends[j, i] = (both - pure[i] - pure[j]) / 2
        return (up - down) / (2 * steps), -bends / steps / steps[:, None]


def _direction(slope: Floats, information: Floats, steps: Floats) -> tuple[Floats, bool]:
    """Newton's step with every curvature made positive, and whether they all were."""
    values, vectors = np.linalg.eigh(information * steps * steps[:, None])
    floor = max(1e-11 * np.abs(values).max(), 1e-12)
    turned = vectors.T @ (slope * steps) / np.maximum(np.abs(values), floor)
    return steps * (vectors @ turned), bool(values[0] > floor)


def simplex_search(f: Objective, point: Floats, units: Floats, tolerance: float = 1e-9) -> Floats:
    """Nelder and Mead's search, for kinks. It restarts while that helps, as a simplex can stall."""

    def loss(shift: Floats) -> float:
        value = f(point + shift * units)
        return -value if value == value else np.inf

    simplex = np.eye(len(point) + 1, len(point), -1)
    for _ in range(20):
        before = f(point)
        found = minimize(
            loss,
            simplex[0],
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": tolerance, "fatol": np.inf},
        )
        point = point + found.x * units
        if -found.fun <= before + tolerance:
            return point
    raise ConvergenceError(f"the search was still improving at {point}; no optimum may exist")


def _line_search(f: Objective, point: Floats, value: float, step: Floats) -> tuple[Floats, Flags]:
    """A better point if there is one, and which of its coordinates stopped at a bound."""
    low, high = np.transpose(f.bounds)
    for halvings in range(60):
        wanted = point + step * 0.5**halvings
        stopped = (wanted <= low) | (wanted >= high)
        edge = np.where(stopped, np.clip(wanted, low, high), wanted)
        for trial in (edge, edge + 1e-12 * stopped * (point - edge))[: 1 + stopped.any()]:
            if value - 1e-14 * abs(value) <= f(trial) < np.inf:
                return trial, stopped
    return point, np.zeros(len(point), dtype=bool)


def climb(f: Objective, point: Floats) -> Optimum:
    low, high = np.transpose(f.bounds)
    free, steps = (point > low) & (point < high), np.where(point == 0, 1e-3, 1e-3 * np.abs(point))
    information = np.full((len(point), len(point)), np.nan)
    point, stalls, far = point.copy(), 0, f.gradient is None and f.information is None
    for _ in range(500):
        if not free.any():
            break
        part, here = f.restricted(point.copy(), free), point[free]
        steps[free] = differences.curvature_steps(part, here, steps[free])
        value = part(here)
        if far:
            slope, curvature = _rough_derivatives(part, here, steps[free])
            if far := bool(np.isfinite(curvature).all()):
                step = _direction(slope, curvature, steps[free])[0]
                trial, stopped = _line_search(part, here, value, step)
                gain = 0 if stopped.any() else part(trial) - value
                point[free], far = trial if gain > 0 else here, gain > 1e-3 + 1e-9 * abs(value)
                continue
        slope, curvature = part.derivatives(here, steps[free])
        if np.isfinite(curvature).all() and np.isfinite(slope).all():
            step, concave = _direction(slope, curvature, steps[free])
            point[free], stopped = _line_search(part, here, value, step)
            if stopped.any():
                free[free] = ~stopped
                continue
            # The gradient cannot be resolved beyond the rounding of the value or of the point.
            resolved = (np.abs(step) <= 4 * np.spacing(np.abs(here))).all()
            if concave and (step @ slope < 1e-15 + 1e-22 * value**2 or resolved):
                finer = -differences.hessian(part, here, steps[free] / 4).diagonal()
                if part.information or np.allclose(finer, curvature.diagonal(), rtol=0.3, atol=0):
                    information[np.ix_(free, free)] = curvature
                    break
            stalls += part(point[free]) <= value + 1e-13 * (1 + abs(value))
            if stalls < 6:
                continue
        point[free] = simplex_search(part, point[free], 16 * steps[free])
        break
    else:
        raise ConvergenceError(
            f"the objective was still improving at {point}; it may be unbounded, or need a "
            "better start"
        )
    return Optimum(point, f(point), information, free, steps)


def _refuse_ridge(f: Objective, found: Optimum, slack: float) -> None:
    point, steps = found.point[found.free], found.steps[found.free]
    scaled = f.derivatives(point, steps)[1] * steps * steps[:, None]
    if np.isfinite(scaled).all():
        flattest = np.linalg.eigh(scaled)[1][:, 0]
        if all(f(point + t * steps * flattest) > found.value - slack for t in (-2, 2)):
            raise ConvergenceError(
                f"the objective has a level ridge through {found.point}, so parameters "
                f"{np.flatnonzero(found.free)[np.abs(flattest) > 0.01]} are not identified"
            )


def _better_neighbour(f: Objective, found: Optimum) -> Floats | None:
    """A higher point nearby. An error if the top is a ridge or a plateau that never falls."""
    cov, slack = found.cov, 1e-9 + 1e-13 * abs(found.value)
    best, highest = None, found.value + slack
    for j, axis in enumerate(np.diag(found.steps)):
        if cov[j, j] > 0:
            shifts = np.outer(_PROBES, np.nan_to_num(cov[j]) / np.sqrt(cov[j, j]))
            # Where the quadratic approximation holds this far out, nothing lies between.
            if all(11 < found.value - f(found.point + s * shifts[-1]) < 14 for s in (-1, 1)):
                continue
        else:
            shifts = np.outer(np.outer([-1, 1], 4.0 ** np.arange(-8, 12)), axis)
        values = np.array([f(found.point + shift) for shift in shifts])
        values[~np.isfinite(values)] = -np.inf
        if values.max() > highest:
            best, highest = found.point + shifts[values.argmax()], values.max()
        elif best is None and max(values[len(values) // 2 - 1], values[-1]) > found.value - slack:
            raise ConvergenceError(
                f"the objective is flat along parameter {j} from {found.point}: its optimum is "
                "at infinity, or that parameter is not identified"
            )
    if best is None and found.free.sum() > 1 and np.isnan(cov.diagonal()[found.free]).any():
        _refuse_ridge(f.restricted(found.point, found.free), found, slack)
    return best


def maximise(f: Objective, start: Floats) -> Optimum:
    """A local maximum that no point within a few standard errors along an axis beats."""
    f = f.remembering()
    if not np.isfinite(f(start)):
        raise ValueError(
            f"the objective is {f(start)} at start = {start}; it must lie within the bounds, "
            "and make every observation possible"
        )
    point: Floats | None = start
    for _ in range(30):
        assert point is not None
        found = climb(f, point)
        if (point := _better_neighbour(f, found)) is None:
            return found
    raise ConvergenceError(f"the objective was still improving at {point}; it may be unbounded")
