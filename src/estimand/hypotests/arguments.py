"""Checks of the options and samples that many tests take."""

import math
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.empirical._survival import all_finite
from estimand.hypotests import _row_moments

ALTERNATIVES = {"two-sided": 0, "less": -1, "greater": 1}


def side_of(alternative: str) -> int:
    return ALTERNATIVES[checks.option("alternative", alternative, ALTERNATIVES)]


def flag(name: str, value: object) -> bool:
    if value is True or value is False or (isinstance(value, int | np.bool_) and value in (0, 1)):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}")


def probability(name: str, value: Any) -> float:
    level = value if type(value) is float else checks.number(name, value)
    if not 0 < level < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")
    return level


def bounded_count(name: str, value: Any, least: int = 1, most: int = 10**9) -> int:
    if (count := checks.count(name, value, least)) > most:
        raise ValueError(f"{name} is limited to {most:,}, not {count:.3g}")
    return count


def samples(
    name: str, x: Data, axis: int = -1, nan_policy: str = "raise", *, finite: bool = True
) -> Floats:
    """Samples along the last axis. Masked and omitted entries leave a single sample."""
    omit = checks.option("nan_policy", nan_policy, ("raise", "omit")) == "omit"
    data, dropped = checks.floats(name, x), checks.mask_of(x)
    if data.ndim == 0:
        raise ValueError(f"{name} must be an array of observations, not a single number")
    if axis != -1 and not -data.ndim <= checks.count("axis", axis, -64) < data.ndim:
        raise ValueError(f"axis is {axis}, but {name} has shape {data.shape}")
    if data.ndim == 2 and data.shape[1] == 1 and axis == -1:
        data = data[:, 0]
    if (dropped := np.isnan(data) if omit else dropped) is not None and dropped.any():
        if data.ndim > 1:
            raise ValueError(
                f"the samples of {name} must share one size; test those with gaps singly"
            )
        data = data[~dropped.ravel()]
    if finite and not (data.flags.c_contiguous and all_finite(data.ravel())):
        checks.finite(name, data)
    if not data.shape[axis]:
        raise ValueError(f"{name} has no observations")
    return data if axis == -1 else np.moveaxis(data, axis, -1)


def described(data: Floats, shape: bool = False) -> Floats:
    """The mean, deviation (divisor n), and with `shape` skewness and kurtosis, of the `samples`."""
    rows = checks.contiguous(data).reshape(-1, data.shape[-1])
    out = np.empty((len(rows), 4))
    _row_moments.describe(rows, shape, out)
    return out.T.reshape(4, *data.shape[:-1])


def unit_of(values: Floats) -> float:
    """1, or the power of two to divide by if squares of the values would overflow or vanish."""
    size = max(-values.min(), values.max())
    if size == 0 or 1e-100 < size < 1e100:
        return 1.0
    return math.ldexp(1, math.frexp(size)[1] - 1) if size < math.inf else math.inf


def require_squares(x: Floats) -> None:
    """For a fit whose parameter is a variance."""
    if 0 < (size := described(x)[1]) < 1e-150 or size > 1e150:
        raise ValueError(
            f"x spreads over about {size:.0e}, so no float holds its variance; change its units"
        )
