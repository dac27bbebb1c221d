"""Input checks, and conversion of what users hold to arrays. No input is ever modified."""

import numbers
import operator
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np

from estimand._core.typing import Array, Data, Flags, Floats

NAN_POLICIES = ("propagate", "omit", "raise")


def option(name: str, value: object, choices: Collection[str]) -> str:
    """The lower-case form of `value`, which must be one of `choices`."""
    if isinstance(value, str) and (lowered := value.lower()) in choices:
        return lowered
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number, which may be written as a float such as 1e6."""
    try:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        whole = operator.index(whole)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if whole < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {whole}")
    return whole


def number(name: str, value: Any) -> float:
    """One real number, not NaN."""
    array = reals(name, value)
    if array.ndim != 0 or np.isnan(array):
        raise ValueError(f"{name} must be a single number, not {value!r}")
    return float(array)


def confidence_level(value: Any) -> float:
    level = value if type(value) is float else number("confidence_level", value)
    if not 0 < level < 1:
        raise ValueError(f"confidence_level must lie between 0 and 1, as 0.95 does, not {value!r}")
    return level


def reals(name: str, data: Data) -> Array:
    """An array of booleans, integers or floats in its own dtype and layout. Nulls become NaN.

    A masked array gives its underlying data; see `mask_of`.
    """
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind != "O":
        raise TypeError(f"{name} must hold real numbers, not values of dtype {array.dtype}")
    values = [_object_to_float(name, item) for item in array.flat]
    return np.array(values, dtype=np.float64).reshape(array.shape)


def is_missing(item: Any) -> bool:
    """Whether a Python object is None, NaN, or pandas's NA or NaT."""
    if isinstance(item, float | np.floating):
        return bool(np.isnan(item))
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def _object_to_float(name: str, item: Any) -> float:
    if is_missing(item):
        return np.nan
    if isinstance(item, numbers.Real | Decimal | np.bool_):
        return float(item)
    raise TypeError(f"{name} must hold real numbers, not {type(item).__name__} such as {item!r}")


def mask_of(data: Data) -> Flags | None:
    """Which entries of a masked array, or of a list of them, are masked; None if none are."""
    if isinstance(data, list | tuple) and len(data) and not isinstance(data[0], float | int):
        if not any(hasattr(row, "recordmask") for row in data):
            return None
        data = np.ma.stack(data)
    if type(data) is not np.ndarray and hasattr(data, "recordmask") and np.ma.is_masked(data):
        return np.asarray(data.mask)
    return None


def floats(name: str, data: Data) -> Floats:
    """Aligned native float64 in any layout, copied only if need be. Masked entries become NaN."""
    array = reals(name, data).astype(np.float64, copy=False)
    if (mask := mask_of(data)) is not None:
        return np.where(mask, np.nan, array)
    return array if array.flags.aligned else array.copy()


def contiguous(array: Array) -> Floats:
    """C-contiguous, aligned float64, as kernels take it."""
    array = np.ascontiguousarray(array, dtype=np.float64)
    return array if array.flags.aligned else array.copy()


def vector(name: str, array: Array) -> Array:
    """A 1-D array; a single column counts as one."""
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}")
    return array


def require(valid: Any, name: str, values: Array, rule: str) -> None:
    """Raise for the first entry of `values` that is not `valid`, as in "x[3] is -1, but {rule}"."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), values.shape)
        place = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(f"{place} is {values[index]}, but {rule}")


def no_nan(name: str, values: Array) -> None:
    require(
        values == values,
        name,
        values,
        "missing values are not allowed; drop them, or pass nan_policy='omit' where it exists",
    )


def finite(name: str, values: Array) -> None:
    if values.size and not (-np.inf < values.min() and values.max() < np.inf):
        no_nan(name, values)
        require(np.isfinite(values), name, values, "it must be finite")


def weights(name: str, values: Floats, *, whole: bool = False) -> None:
    """Check weights or, with `whole`, frequencies. NaN is left to the policy on missing values."""
    if values.size and not (values.min() >= 0 and values.max() < np.inf):
        valid = ~((values < 0) | (values == np.inf))
        require(valid, name, values, f"{name} must be finite and >= 0")
    if whole:
        require(~(np.floor(values) < values), name, values, f"{name} must be whole numbers")


def kept_rows(
    arrays: dict[str, Array], masks: Collection[Flags | None], nan_policy: str
) -> Flags | None:
    """The rows to keep of arrays that share their first axis, or None for all of them.

    Masked rows always go. A row with a NaN goes under "omit", and is an error under "raise".
    """
    (first, reference), *others = arrays.items()
    for name, array in others:
        if len(array) != len(reference):
            raise ValueError(f"{name} has {len(array)} rows, but {first} has {len(reference)}")
    dropped = [mask.reshape(len(mask), -1).any(axis=1) for mask in masks if mask is not None]
    masked = np.logical_or.reduce(dropped) if dropped else None
    for name, array in arrays.items():
        if array.dtype.kind == "f" and array.size and np.isnan(array.min()):
            if nan_policy == "omit":
                dropped.append(np.isnan(array).reshape(len(array), -1).any(axis=1))
            else:
                no_nan(name, array if masked is None else np.where(masked, 0, array.T).T)
    return ~np.logical_or.reduce(dropped) if dropped else None


def rows_with_weight(
    name: str, x: Array, x_mask: Flags | None, weights_name: str, given: Data, nan_policy: str
) -> tuple[Flags | None, Floats | None]:
    """The `kept_rows` of x, less those of weight zero, and the checked weights of what remains.

    Weights called "frequencies" must be whole.
    """
    if given is None:
        return kept_rows({name: x}, [x_mask], nan_policy), None
    mass = vector(weights_name, floats(weights_name, given))
    weights(weights_name, mass, whole=weights_name == "frequencies")
    keep = kept_rows({name: x, weights_name: mass}, [x_mask, mask_of(given)], nan_policy)
    if not mass.all():
        keep = (mass > 0) & (True if keep is None else keep)
    return keep, mass if keep is None else mass[keep]


def finite_rows(given: dict[str, Data], nan_policy: str) -> dict[str, Floats]:
    """Contiguous vectors of one length and finite values; "weights" are checked as such."""
    arrays = {name: vector(name, floats(name, data)) for name, data in given.items()}
    keep = kept_rows(arrays, [mask_of(data) for data in given.values()], nan_policy)
    for name, array in arrays.items():
        (weights if name == "weights" else finite)(
            name, array if keep is None else np.where(keep, array, 0)
        )
    return {name: contiguous(a if keep is None else a[keep]) for name, a in arrays.items()}


def symmetric(name: str, matrix: Floats) -> None:
    scale = np.sqrt(np.abs(np.diag(matrix)))
    close = np.abs(matrix - matrix.T) <= 1e-6 * scale * scale[:, None]
    require(close, name, matrix, f"{name} must be a symmetric matrix")


def covariance_factor(name: str, matrix: Floats) -> Floats:
    """The lower Cholesky factor of a finite square matrix that must be a covariance."""
    symmetric(name, matrix)
    try:
        return np.asarray(np.linalg.cholesky(matrix), dtype=np.float64)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite") from None
