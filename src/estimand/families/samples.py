"""Checking a sample whose observations are the rows of an array."""

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats


def weighted_rows(
    x: Data, weights: Data = None, nan_policy: str = "raise", name: str = "weights"
) -> tuple[Floats, Floats | None]:
    """Finite rows and their positive weights. Weights called "frequencies" must be whole."""
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    rows = checks.floats("x", x)
    if rows.ndim == 0:
        raise ValueError("x must be an array of observations, not a single number")
    keep, mass = checks.rows_with_weight("x", rows, checks.mask_of(x), name, weights, policy)
    checks.finite("x", rows if keep is None else np.where(keep, rows.T, 0).T)
    if keep is not None:
        rows = rows[keep]
    if not rows.size:
        raise ValueError("x has no observations")
    return rows, None if mass is None else checks.contiguous(mass)


def rows(x: Data, nan_policy: str = "raise") -> Floats:
    """The finite rows of an unweighted sample."""
    return weighted_rows(x, None, nan_policy)[0]


def positive(name: str, value: Data) -> Floats:
    """An array of positive, finite numbers."""
    array = checks.floats(name, value)
    if array.size and not (array.min() > 0 and array.max() < np.inf):
        checks.require((array > 0) & (array < np.inf), name, array, "it must be finite and > 0")
    return array
