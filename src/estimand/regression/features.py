"""Columns made from predictors."""

import itertools

import numpy as np

from estimand._core import checks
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
    products = [
        values[..., list(factors)].prod(axis=-1)
        for total in range(1, checks.count("degree", degree) + 1)
        for factors in itertools.combinations_with_replacement(range(values.shape[-1]), total)
    ]
    return np.stack(products, axis=-1)
