"""Quadratic penalties on coefficients."""

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.regression.data import RegressionData


def dense_floats(name: str, values: Data) -> Floats:
    """As `checks.floats`, but a sparse matrix is accepted too."""
    return checks.floats(name, values.toarray() if hasattr(values, "toarray") else values)


def checked_penalty(penalty: Data, size: int) -> Floats:
    """A penalty on `size` coefficients: its diagonal, or a positive semidefinite matrix."""
    given = dense_floats("penalty", penalty)
    checks.require(np.isfinite(given), "penalty", given, "it must be finite")
    if given.shape in ((), (size,)):
        checks.require(given >= 0, "penalty", given, "it must be at least 0")
        return np.full(size, given)
    if given.shape != (size, size):
        raise ValueError(
            f"penalty must be a number or have shape ({size},) or ({size}, {size}), for the "
            f"coefficients other than the intercept, not {given.shape}"
        )
    checks.symmetric("penalty", given)
    given = (given + given.T) / 2
    scale = np.sqrt(np.abs(np.diag(given)))
    scale[scale == 0] = 1e-8 * (scale.max(initial=0) or 1e-100)
    if size and np.linalg.eigvalsh(given / scale / scale[:, None])[0] < -1e-10:
        raise ValueError("penalty must be positive semidefinite")
    return given


def penalty_matrix(penalty: Data, data: RegressionData) -> Floats | None:
    """A checked penalty on the columns of the design, or None if it is zero."""
    columns = data.encoding.reported[int(data.encoding.intercept) :]
    given = checked_penalty(penalty, len(columns))
    matrix = np.zeros((data.design.size, data.design.size))
    matrix[np.ix_(columns, columns)] = given if given.ndim == 2 else np.diag(given)
    return matrix if matrix.any() else None
