"""Minimisation of a deviance over the parameters of a nonlinear mean.

SciPy's least-squares solvers find the neighbourhood. Their own stopping rules prove nothing, so
the library's Newton loop then finishes the fit and tests its optimality.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import least_squares, leastsq

from estimand._core import threads
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats
from estimand.families import differences
from estimand.regression._newton import Pass
from estimand.regression.workspace import minimise

# From the curve's values to each row's weighted deviance, score and positive information.
Terms = Callable[[Floats], tuple[Floats, Floats, Floats]]

_TOLERANCE = 1e-18  # what differences of 11 digits can verify
_GAUSS_NEWTON_STEPS = 5


class CurveMinimum(NamedTuple):
    coef: Floats
    values: Floats
    jacobian: Floats
    deviance: float
    # The `whitening` there, once it is known to be a minimum.
    root: Any = None


class Jacobian:
    """A curve's numerical derivatives, good to about 11 digits. Steps are kept from call to call.

    A step should change the curve by far more than rounding does, but bend it only a little.
    """

    def __init__(self, curve: Callable[[Floats], Floats], point: Floats) -> None:
        self.curve = curve
        # Where the steps were last calibrated.
        self.point: Floats = np.full(len(point), np.nan)
        first = np.where(point == 0, 1e-4, 3e-4 * np.abs(point))
        self.steps: Floats = 2.0 ** np.floor(np.log2(first))

    def __call__(self, point: Floats, values: Floats) -> Floats:
        """One column for each parameter; `values` is the curve at `point`."""
        if (np.abs(point - self.point) <= self.steps).all():
            matrix = differences.jacobian(self.curve, point, 2 * self.steps)
            if np.isfinite(matrix).all():
                return matrix
        size, tried, self.point = np.abs(values).max(), {}, point
        doubled = 2 * values

        def excess(shift: Floats) -> float:
            ends = point + shift, point - shift
            above, below = map(self.curve, ends)
            change, bend = abs(above - below).max(), abs(above + below - doubled).max()
            if not change < np.inf:
                return np.nan
            if bend > 1e-3 * change + 1e-13 * size:
                return float(bend / (3e-4 * change)) if change else 1e3
            if change < 1e-4 * size and bend < 3e-5 * change + 1e-14 * size:
                return 1 / 16 if change else 1e-3
            tried.update({ends[0].tobytes(): above, ends[1].tobytes(): below})
            return 1

        def curve(at: Floats) -> Floats:
            return tried.pop(key) if (key := at.tobytes()) in tried else self.curve(at)

        self.steps = differences.calibrate(excess, point, self.steps)
        return differences.jacobian(curve, point, 2 * self.steps)


class CurveSolver:
    """`residuals`, whose squares sum to the deviance, and their derivatives are shortcuts."""

    def __init__(
        self,
        curve: Callable[[Floats], Floats],
        terms: Terms,
        derivatives: Callable[[Floats], Floats] | None,
        residuals: Callable[[Floats], Floats] | None = None,
        residual_jacobian: Callable[[Floats], Floats] | None = None,
        *,
        is_long: bool,
    ) -> None:
        self.curve, self.terms, self.derivatives = curve, terms, derivatives
        self.residuals = residuals or self._deviance_residuals
        self.residual_jacobian, self.is_long = residual_jacobian, is_long

    def _deviance_residuals(self, values: Floats) -> Floats:
        deviance, score, _ = self.terms(values)
        return np.asarray(np.copysign(np.sqrt(np.maximum(deviance, 0)), -score))

    def jacobian_near(self, point: Floats) -> Callable[[Floats, Floats], Floats]:
        derivatives = self.derivatives
        return Jacobian(self.curve, point) if derivatives is None else lambda b, _: derivatives(b)

    def solve(self, start: Floats) -> CurveMinimum:
        reason = "no minimum was found from this start; try another"
        # Products with a few columns gain nothing from BLAS threads, and stall on a busy host.
        with np.errstate(all="ignore"), threads.serial_blas if self.is_long else nullcontext():
            for candidate in self._candidates(start):
                try:
                    return self.polish(candidate)
                except ConvergenceError as error:
                    reason = str(error)
        raise ConvergenceError(reason)

    def _candidates(self, start: Floats) -> Iterator[Floats]:
        if not len(start):
            yield start
            return

        def bounded(coef: Floats) -> Floats:
            # MINPACK retreats from a huge value, but not from a NaN.
            residuals = self.residuals(self.curve(coef))
            return residuals if residuals @ residuals < np.inf else np.full(len(residuals), 1e140)

        for factor in (100, 0.1):
            options = {"full_output": True, "ftol": 1e-10, "xtol": 1e-10, "factor": factor}
            given = self.residual_jacobian if factor == 100 else None
            yield leastsq(bounded, start, (), given, maxfev=1000 * (len(start) + 1), **options)[0]  # type: ignore[call-overload]

        # Slower, but its differences do not assume that a parameter's size is its scale.
        jacobian = self.jacobian_near(start)

        def shifted(shift: Floats) -> Floats:
            return bounded(start + shift)

        def residual_jacobian(shift: Floats) -> Floats:
            values = self.curve(start + shift)
            residuals, (_, score, information) = self.residuals(values), self.terms(values)
            slopes = np.where(np.abs(residuals) > 0, -score / residuals, np.sqrt(information))
            return np.nan_to_num(slopes[:, None] * jacobian(start + shift, values))

        yield (
            start
            + least_squares(
                shifted,
                np.zeros(len(start)),
                residual_jacobian,
                x_scale="jac",
                xtol=None,
                ftol=1e-12,
                gtol=None,
                max_nfev=2000,
            ).x
        )

    def polish(self, coef: Floats) -> CurveMinimum:
        """Newton's method in coordinates that whiten the information at `coef`."""
        values, size = self.curve(coef), len(coef)
        if not size:
            return CurveMinimum(
                coef, values, np.empty((len(values), 0)), self.terms(values)[0].sum()
            )
        jacobian = self.jacobian_near(coef)
        last = CurveMinimum(coef, values, jacobian(coef, values), np.nan)
        basis = whitening(last.jacobian, self.terms(values)[2])
        passes = 0

        def score_at(point: Floats) -> Floats:
            values = self.curve(point)
            return np.asarray(self.terms(values)[1] @ jacobian(point, values) @ basis)

        def objective(shift: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
            nonlocal last, passes
            point = coef + basis @ shift
            known = (point == last.coef).all()
            values = last.values if known else self.curve(point)
            deviances, scores, weights = self.terms(values)
            deviance = float(deviances.sum())
            if kind == Pass.VALUE or not np.isfinite(deviance):
                return deviance, None, None, None
            columns = last.jacobian if known else jacobian(point, values)
            last, passes = CurveMinimum(point, values, columns, deviance), passes + 1
            whitened = columns @ basis
            score, information = scores @ whitened, (whitened.T * weights) @ whitened
            if passes > _GAUSS_NEWTON_STEPS and kind != Pass.EXPECTED:
                # Large residuals slow or defeat Gauss and Newton's method; use the true Hessian.
                step = 1e-4 * np.sqrt(deviance / len(values))
                hessian = np.array([score - score_at(point + step * d) for d in basis.T]) / step
                information = (hessian + hessian.T) / 2 if step > 0 else information
            rounding = weights @ (np.abs(values) + np.abs(columns) @ np.abs(point)) ** 2
            return deviance, rounding + 1e5 * deviance, score, information

        if not minimise(objective, np.zeros(size), 40, _TOLERANCE).converged:
            raise ConvergenceError("no minimum was found from this start; try another")
        return last._replace(root=whitening(last.jacobian, self.terms(last.values)[2]))


def whitening(jacobian: Floats, weights: Floats) -> Floats:
    """B with B B' the inverse information; an error if the parameters are not identified."""
    weighted = np.multiply(jacobian, np.sqrt(weights)[:, None], order="F")
    scale = np.abs(weighted).max(axis=0)
    if not np.isfinite(scale).all():
        raise ConvergenceError("the model has no finite derivatives where the iteration ended")
    weighted /= np.where(scale > 0, scale, 1)
    size = len(scale)
    upper = np.zeros((size, size), order="F")
    upper = lapack.dtpqrt(0, min(size, 8), upper, weighted, overwrite_a=True, overwrite_b=True)[0]
    inverse, singular = lapack.dtrtri(upper)
    if singular or not np.abs(upper).max() * np.abs(inverse).max() * size**2 < 1e9:
        _, values, directions = np.linalg.svd(upper)
        if not values[-1] > 1e-9 * values[0]:
            involved = ", ".join(f"b[{j}]" for j in np.flatnonzero(np.abs(directions[-1]) > 1e-3))
            raise ConvergenceError(
                f"where the iteration ended, the data do not identify {involved}; "
                "simplify the model or try another start"
            )
    return np.asarray(inverse / scale[:, None])
