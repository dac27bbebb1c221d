"""Checking a sample whose observations are the rows of an array."""

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats


def weighted_rows(
    x: Data, weights: Data = None, nan_policy: str = "raise", name: str = "weights"
) -> tuple[Floats, Floats | None]:
    """Finite rows and their positive weights. Weights called "frequencies" must be whole."""
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    arrays = {"x": checks.floats("x", x)}
    if arrays["x"].ndim == 0:
        raise ValueError("x must be an array of observations, not a single number")
    if weights is not None:
        arrays[name] = checks.vector(name, checks.floats(name, weights))
        checks.weights(name, arrays[name], whole=name == "frequencies")
    keep = checks.kept_rows(arrays, [checks.mask_of(x), checks.mask_of(weights)], policy)
    if weights is not None and not arrays[name].all():
        keep = (arrays[name] > 0) & (True if keep is None else keep)
    checks.finite("x", arrays["x"] if keep is None else np.where(keep, arrays["x"].T, 0).T)
    if keep is not None:
        arrays = {key: array[keep] for key, array in arrays.items()}
    if not arrays["x"].size:
        raise ValueError("x has no observations")
    return arrays["x"], None if weights is None else checks.contiguous(arrays[name])


def rows(x: Data, nan_policy: str = "raise") -> Floats:
    """The finite rows of an unweighted sample."""
    return weighted_rows(x, None, nan_policy)[0]


def positive(name: str, value: Data) -> Floats:
    """An array of positive, finite numbers."""
    array = checks.floats(name, value)
    if array.size and not (array.min() > 0 and array.max() < np.inf):
        checks.require((array > 0) & (array < np.inf), name, array, "it must be finite and > 0")
    return array
