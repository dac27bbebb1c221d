"""Columns made from predictors."""

import math

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats


def polynomial_features(x: Data, degree: int, *, centre: Data = 0) -> Floats:
    """All products of the predictors up to a total degree, without the constant.

    Parameters
    ----------
    x : array_like
        Of shape ``(..., n, d)``; a vector is one predictor.
    degree : int
    centre : float or array_like
        Subtracted first. It changes the coefficients of a fit, but not its fitted values.

    Returns
    -------
    ndarray
        The columns by degree: for two predictors, a, b, a², ab, b², and so on.

    Examples
    --------
    >>> es.regression.polynomial_features([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])
    """
    values = np.atleast_1d(checks.floats("x", x))
    values = (values[:, None] if values.ndim == 1 else values) - checks.floats("centre", centre)
    degree, width = checks.count("degree", degree), values.shape[-1]
    if not np.isfinite(values).all():
        warn("x or centre has missing or infinite values, and so have their products")
    out = np.empty((math.comb(width + degree, degree) - 1, *values.shape[:-1]))
    out[:width] = np.moveaxis(values, -1, 0)
    # The products of the last degree whose first factor is j or later start at starts[j].
    starts, stop = list(range(width)), width
    with np.errstate(invalid="ignore"):
        for _ in range(1, degree):
            end = stop
            for j, start in enumerate(starts):
                starts[j], stop = stop, stop + end - start
                np.multiply(out[start:end], out[j], out=out[starts[j] : stop])
    return np.moveaxis(out, 0, -1)
