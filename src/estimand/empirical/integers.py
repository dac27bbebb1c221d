"""Integers that a float64 does not tell apart."""

import numpy as np

from estimand._core import checks
from estimand._core.typing import Array, Data

LARGEST_EXACT_INTEGER = 2.0**53


def exceeds_floats(dtype: np.dtype, values: Array) -> bool:
    """Whether `values` may include integers of `dtype` that a float64 does not tell apart."""
    return (
        dtype.kind in "iu"
        and dtype.itemsize == 8
        and values.size > 0
        and max(-float(values.min()), float(values.max())) >= LARGEST_EXACT_INTEGER
    )


def with_exact_integers(data: Data, nan_policy: str) -> Data:
    """Huge integers with nulls to omit, as a masked array: NumPy would read them as floats."""
    if nan_policy != "omit" or (isinstance(data, np.ndarray) and data.dtype.kind != "O"):
        return data
    try:
        rounded = checks.floats("data", data)
    except (TypeError, ValueError):
        return data  # the caller names what is wrong with it
    missing = np.isnan(rounded)
    if not (missing.any() and (np.abs(rounded) >= LARGEST_EXACT_INTEGER).any()):
        return data
    import narwhals as nw

    column = data.to_pylist() if hasattr(data, "null_count") and hasattr(data, "type") else data
    held = nw.from_native(column, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(held, nw.Series | nw.DataFrame):
        held = held.to_list() if isinstance(held, nw.Series) else held.rows()
    present = np.array(held, dtype=object)[~missing].tolist()
    if not all(isinstance(value, int | np.integer) for value in present):
        return data
    whole = np.zeros(rounded.shape, dtype=np.uint64 if max(present) >= 2**63 else np.int64)
    if not np.iinfo(whole.dtype).min <= min(present) <= max(present) < 2**64:
        return data
    whole[~missing] = present
    return np.ma.masked_array(whole, missing)
