"""The search for one end of a profile interval."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from estimand._core.errors import ConvergenceError, warn

_FAR_OUTSIDE = 1e3


def profile_end(
    excess: Callable[[float], float], inside: float, at_inside: float, step: float, tolerance: float
) -> float:
    """Where `excess`, which is `at_inside` <= 0 at `inside`, turns positive along `step`.

    Refits fail mostly far outside the interval, so a failure steers the search as such a point
    would. The result counts only if it does not rest on one.
    """
    known, failed = {inside: at_inside}, set()

    def bounded(value: float) -> float:
        if value not in known:
            try:
                known[value] = float(np.clip(excess(value), -_FAR_OUTSIDE, _FAR_OUTSIDE))
            except ConvergenceError:
                known[value] = _FAR_OUTSIDE
                failed.add(value)
        return known[value]

    for _ in range(40):
        if bounded(inside + step) > 0:
            break
        inside, step = inside + step, 2 * step
    else:
        return float(np.copysign(np.inf, step))
    end = float(brentq(bounded, inside, inside + step, xtol=tolerance, rtol=1e-15))
    nearest = min((value for value in known if known[value] > 0), key=lambda v: abs(v - end))
    if nearest in failed and abs(known.get(end, 1)) > 1e-6:
        warn("a refit failed near the end of a profile interval, so that end is NaN")
        return np.nan
    return end
