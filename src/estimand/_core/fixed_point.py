"""The accelerated driver of EM and of other maps that never lower an objective.

Each cycle tries Anderson's multisecant step, which converges like a quasi-Newton method near a
maximum. Where that step points downhill or lowers the objective, as it does near a saddle, the
cycle falls back on SQUAREM (Varadhan and Roland, 2008), and from there on the plain map. If that
goes on for long the ascent is on a curved, nearly level ridge, and damped Newton steps on the map's
Jacobian take over.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from estimand._core.errors import ConvergenceError
from estimand._core.progress import Progress
from estimand._core.typing import Floats

# The image of a point, and the objective at the point itself: NaN outside the domain.
Step = Callable[[Floats], tuple[Floats, float]]

EPS = float(np.finfo(float).eps)
MEMORY = 12
PATIENCE = 25


class Ascent(NamedTuple):
    """Where an ascent ended. `trace` is the objective at each accepted point."""

    point: Floats
    value: float
    trace: Floats
    n_steps: int
    converged: bool


class LeftDomain(ConvergenceError):
    """The plain map led to `point`, where the objective is not finite."""

    def __init__(self, point: Floats) -> None:
        super().__init__(f"the iteration reached {point}, where the log-likelihood is not finite")
        self.point = point


class _Visit(NamedTuple):
    point: Floats
    move: Floats
    value: float


class _Climber:
    def __init__(self, step: Step, start: Floats, scale: Floats | None, size: float) -> None:
        self.step, self.start, self.size = step, start, size
        self.n_steps, self.reach, self.damping = 0, 4.0, 1e-3
        self.here = self.visit(start)
        if not math.isfinite(self.here.value):
            raise LeftDomain(start)
        self.trace = [self.here.value]
        self.fixed_scale = scale is not None
        self.scale = np.abs(self.here.move) + 1e-300 if scale is None else scale
        # Rows of differences between successive points, and between their moves.
        self.secants = np.zeros((2, min(MEMORY, len(start)), len(start)))
        self.known = 0

    def visit(self, point: Floats) -> _Visit:
        self.n_steps += 1
        image, value = self.step(point)
        return _Visit(point, image - point, value)

    def accept(self, visit: _Visit) -> None:
        row = self.known % self.secants.shape[1]
        self.secants[0, row] = visit.point - self.here.point
        self.secants[1, row] = visit.move - self.here.move
        self.known += 1
        self.here = visit
        self.trace.append(visit.value)
        if not self.fixed_scale:
            # The distance travelled depends on neither the origin nor the unit of a coordinate.
            self.scale = np.maximum(self.scale, np.abs(visit.point - self.start))

    @property
    def rounding(self) -> float:
        return 16 * EPS * (abs(self.here.value) + self.size)

    def attempt(self, leap: Floats) -> bool:
        return self.consider(self.visit(self.here.point + leap))

    def consider(self, visit: _Visit) -> bool:
        good = self.here.value - self.rounding <= visit.value < np.inf
        if good := good and math.isfinite(visit.move.sum()):
            self.accept(visit)
        return good

    def plain(self) -> None:
        visit = self.visit(self.here.point + self.here.move)
        if not math.isfinite(visit.value):
            raise LeftDomain(visit.point)
        # Far looser than the rounding of one sum, since an M step may itself be iterative.
        if visit.value < self.here.value - 1e6 * self.rounding:
            raise ConvergenceError(
                f"the log-likelihood fell from {self.here.value:.12g} to {visit.value:.12g} in a "
                f"plain step from {self.here.point}, which EM cannot do; check the E step, the M "
                "step and the log-likelihood, and that the bounds hold only valid parameters"
            )
        self.accept(visit)

    def squarem(self) -> None:
        first = self.here.move
        self.plain()
        bend = self.here.move - first
        size, curve = _norm(first / self.scale), _norm(bend / self.scale)
        length = self.reach if size >= self.reach * curve else size / curve
        while length > 1:
            if self.attempt((2 * length - 1) * first + length * length * bend):
                self.reach *= 4 if length == self.reach else 1
                self.plain()
                return
            length /= 4
            self.reach = max(4.0, length)

    def newton(self) -> bool:
        """A leap that stretches each eigendirection of the move by 1 / (|1 - rate| + damping)."""
        point, move, _ = self.here
        probes = [self.visit(point + shift) for shift in np.diag(1e-7 * self.scale)]
        pull = np.array([(move - probe.move) / self.scale for probe in probes]).T / 1e-7
        if not np.isfinite(pull).all() or not all(math.isfinite(p.value) for p in probes):
            return False
        gaps, vectors = np.linalg.eig(pull)
        inverse = np.linalg.pinv(vectors)

        def stretched(visit: _Visit, damping: float) -> _Visit:
            parts = inverse @ (visit.move / self.scale) / (np.abs(gaps) + damping)
            return self.visit(visit.point + self.scale * (vectors @ parts).real)

        for tries in range(8):
            best = stretched(self.here, self.damping)
            # The leap leaves a curved ridge, and the fast directions alone lead back to it.
            for _ in range(6):
                if not math.isfinite(best.value + best.move.sum()):
                    break
                corrected = stretched(best, 10 * self.damping + 1e-3)
                if not corrected.value > best.value:
                    break
                best = corrected
            if self.consider(best):
                self.damping = max(self.damping / (1 if tries else 5), 1e-12)
                return True
            self.damping = min(4 * self.damping, 1)
        return False

    def forecast(self) -> tuple[Floats | None, float]:
        """Anderson's leap if it points uphill, and the estimated distance to the limit."""
        shifts, changes = self.secants[:, : self.known] / self.scale
        move = self.here.move / self.scale
        gram = changes @ changes.T
        squares = gram.diagonal() + 1e-300
        # A map that contracts at rate r has |shift| / |change| = 1 / (1 - r).
        slowness = math.sqrt(((shifts * shifts).sum(axis=1) / squares).max())
        gram.flat[:: len(gram) + 1] = squares * (1 + 1e-12)
        _, mix, failed = dposv(gram, changes @ move)
        leap = move - mix @ (shifts + changes)
        distance = max(_norm(leap), _norm(move) * max(slowness, 1))
        return (leap * self.scale if not failed and leap @ move > 0 else None), distance


def _norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)


def ascend(
    step: Step,
    start: Floats,
    *,
    scale: Floats | None = None,
    size: float = 1.0,
    tolerance: float = 1e-9,
    max_steps: int = 20_000,
    accelerate: bool = True,
    progress: str | None = None,
) -> Ascent:
    """Iterate `step` to its limit.

    A small move does not end the iteration: the estimated distance to the limit must be under
    `tolerance`, in units of `scale` (by default, of the way travelled), or else neither the
    objective nor the move may have improved beyond rounding for many cycles. `size` is about the
    number of terms in the objective, which sets its rounding error where they cancel.
    """
    with np.errstate(all="ignore"), Progress(progress or "", None, progress is not None) as bar:
        climber = _Climber(step, start, scale, size)
        climber.plain()
        best_value, least_move, idle, setbacks = -np.inf, np.inf, 0, 0.0
        while True:
            leap, distance = climber.forecast()
            point, move, value = climber.here
            length = _norm(move / climber.scale)
            if value > best_value + climber.rounding or length < least_move / 2:
                best_value, least_move, idle = value, length, 0
            idle += 1
            converged = distance <= tolerance or length == 0 or idle > PATIENCE
            if converged or climber.n_steps >= max_steps:
                return Ascent(point, value, np.array(climber.trace), climber.n_steps, converged)
            if not accelerate:
                climber.plain()
            elif leap is not None and (climber.attempt(leap) or climber.attempt(leap / 4)):
                setbacks += 0.2
            else:
                climber.squarem()
                setbacks += 1
            if setbacks > 10 + len(start) / 2 and len(start) <= 500:
                # Otherwise the next cycle would pay for another Jacobian in vain.
                setbacks *= climber.newton()
            bar.advance()
