"""Numerical derivatives whose steps come from the function, so that units do not matter.

`scipy.differentiate` wants a vectorised function and an absolute first step; likelihoods have
neither.
"""

from collections.abc import Callable

import numpy as np

from estimand._core.typing import Floats, Values

Function = Callable[[Floats], Values]


def calibrate(change: Callable[[Floats], float], x: Floats, guess: Floats | None = None) -> Floats:
    """For each coordinate, a step at which `change` of that shift is about 1.

    `change` should grow about in proportion to the step, and be NaN outside the domain.
    """
    steps = np.where(x == 0, 1e-3, 1e-3 * np.abs(x)) if guess is None else guess.copy()
    for j, axis in enumerate(np.eye(len(x))):
        step, ceiling, floor = steps[j], np.inf, 4 * np.spacing(abs(x[j]))
        for _ in range(60):
            with np.errstate(all="ignore"):
                size = change(step * axis)
            if not size < np.inf:
                ceiling = step / 8
                wanted = ceiling
            else:
                if 0.3 < size < 3:
                    break
                ceiling = step / 2 if size > 1 else ceiling
                wanted = min(step / np.clip(size, 1e-3, 1e3), ceiling)
            if max(wanted, floor) == step:
                break
            step = max(wanted, floor)
        # A power of two is added to x without rounding.
        steps[j] = 2.0 ** np.floor(np.log2(step))
    return steps


def curvature_steps(f: Function, x: Floats, guess: Floats | None = None) -> Floats:
    """Steps of about a fiftieth of a standard error, if `f` is a log-likelihood."""
    centre = f(x)
    target = max(4e-4, 1e-8 * abs(centre))

    def change(shift: Floats) -> float:
        up, down = f(x + shift) - centre, f(x - shift) - centre
        # The slope matters too, where the function is nearly straight.
        return float(np.sqrt(abs(up + down) / target) + abs(up - down) / (0.5 + abs(centre)))

    return calibrate(change, x, guess)


def jacobian(f: Function, x: Floats, steps: Floats) -> Floats:
    """First derivatives along a new last axis, to fourth order, from points within `steps`."""
    columns = [
        (8 * (f(x + shift / 2) - f(x - shift / 2)) - (f(x + shift) - f(x - shift))) / (6 * step)
        for step, shift in zip(steps, np.diag(steps), strict=True)
    ]
    return np.stack(columns, axis=-1)


def hessian(f: Function, x: Floats, steps: Floats) -> Floats:
    """Second derivatives along two new last axes, to fourth order."""
    centre, shifts = f(x), np.diag(steps)

    def along(shift: Floats) -> Values:
        near = (f(x + shift / 2) - centre) + (f(x - shift / 2) - centre)
        return (16 * near - (f(x + shift) - centre) - (f(x - shift) - centre)) / 3

    pure = [along(shift) for shift in shifts]
    out = np.empty((*np.shape(centre), len(x), len(x)))
    for i in range(len(x)):
        out[..., i, i] = pure[i]
        for j in range(i):
            mixed = 4 * along((shifts[i] + shifts[j]) / 2)
            out[..., i, j] = out[..., j, i] = (mixed - pure[i] - pure[j]) / 2
    return np.asarray(out / steps / steps[:, None])


def elementwise_derivative(f: Function, x: Floats, reach: Floats, order: int) -> Floats:
    """The first or second derivative of a vectorised function: Richardson's extrapolation on a
    ladder of steps down from `reach`, at the rung whose estimated error is least."""
    steps = np.multiply.outer(0.5 ** np.arange(24), reach)
    with np.errstate(all="ignore"):
        up, down = f(x + steps), f(x - steps)
        rungs = (up - down) / (2 * steps) if order == 1 else (up + down - 2 * f(x)) / steps**2
        for factor in (4, 16, 64):
            rungs = rungs[1:] + np.diff(rungs, axis=0) / (factor - 1)
        noise = 2e-16 * (np.abs(up) + np.abs(down)) / steps**order
        errors = np.abs(np.diff(rungs, axis=0)) + noise[4:]
    best = np.where(np.isnan(errors), np.inf, errors).argmin(axis=0)
    return np.asarray(np.take_along_axis(rungs[1:], best[None], axis=0)[0])


def _ladder(x: Floats, spread: Floats) -> Floats:
    """Steps that shrink from the spread of each coordinate, but stay clear of its rounding."""
    first = np.maximum(np.where(spread > 0, spread, 0), 1e-3 * np.abs(x))
    first = 2.0 ** np.floor(np.log2(np.where(first > 0, first, 1)))
    steps = np.outer(0.25 ** np.arange(14), first)
    return np.asarray(np.maximum(steps, 16 * np.spacing(np.abs(x))))


def _steadiest(derivative: Callable[[Floats], Floats], ladder: Floats) -> Floats:
    """Each entry where it changed least between rungs, stopping once all of them have settled."""
    with np.errstate(all="ignore"):
        previous = derivative(ladder[0])
        best = np.where(np.isfinite(previous), previous, np.nan)
        least = np.full(best.shape, np.inf)
        for steps in ladder[1:]:
            current = derivative(steps)
            error = np.abs(current - previous)
            # Past its best rung an entry is rounding noise, which can repeat itself exactly.
            better = (error < least) & ~(least <= 1e-9 * np.abs(best))
            better &= ~((least < 1e-4 * np.abs(best)) & (np.abs(current - best) > 4 * least))
            best, least = np.where(better, current, best), np.where(better, error, least)
            if (least <= 1e-9 * np.abs(best)).all():
                break
            previous = current
    return best


def guarded(f: Function, x: Floats) -> Function:
    """`f`, with NaN in place of the errors that the math module raises outside a domain."""
    missing = np.full(np.shape(f(x)), np.nan)

    def safe(point: Floats) -> Values:
        try:
            return f(point)
        except (ValueError, ArithmeticError):
            return missing

    return safe


def smooth_jacobian(f: Function, x: Floats, spread: Floats) -> Floats:
    """The Jacobian of any smooth function at a point known to within `spread`."""
    safe = guarded(f, x)
    return _steadiest(lambda steps: jacobian(safe, x, steps), _ladder(x, spread))


def smooth_hessian(f: Function, x: Floats, spread: Floats) -> Floats:
    """The Hessian of any smooth function at a point known to within `spread`."""
    safe = guarded(f, x)
    return _steadiest(lambda steps: hessian(safe, x, steps), _ladder(x, spread)[:7])
