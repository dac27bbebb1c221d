"""Codes for the categorical and string columns of data frames."""

import numbers
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np

from estimand._core.typing import Array

_LABELS = (nw.String, nw.Categorical, nw.Enum, nw.Object)


def factorize(series: "nw.Series[Any]") -> tuple[Array, list[Any]] | None:
    """Codes, with -1 for nulls, and levels in their declared or else sorted order.

    Return None for a column of numbers. Each library's own encoder is used, since narwhals has no
    way to the codes that a categorical column already holds.
    """
    if not isinstance(dtype := series.dtype, _LABELS):
        return None
    native, declared = series.to_native(), isinstance(dtype, nw.Categorical | nw.Enum)
    if series.implementation.is_polars():
        if series.dtype != nw.Enum:
            text = series.cast(nw.String)
            native = text.cast(nw.Enum(text.drop_nulls().unique().sort())).to_native()
        codes = native.to_physical().cast(int).fill_null(-1).to_numpy()
        return codes, native.dtype.categories.to_list()
    if series.implementation.is_pyarrow():
        encoded = native.dictionary_encode().combine_chunks()
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        levels = encoded.dictionary.to_pylist()
    elif declared and hasattr(native, "cat"):
        codes, levels = native.cat.codes.to_numpy(), native.cat.categories.tolist()
    else:
        codes, uniques = native.factorize()
        levels, declared = uniques.tolist(), False
        if all(isinstance(level, numbers.Real | Decimal | np.bool_) for level in levels):
            return None
    if declared:
        return codes, levels
    try:
        ordered = sorted(levels)
    except TypeError:
        raise TypeError(f"column {series.name!r} mixes text with other values") from None
    return recode(codes, levels, ordered), ordered


def recode(codes: Array, levels: list[Any], new_levels: list[Any], unseen: int = -2) -> Array:
    """The codes under other levels. Nulls stay -1."""
    place = {level: code for code, level in enumerate(new_levels)}
    table = np.array([*(place.get(level, unseen) for level in levels), -1], dtype=np.int32)
    return table[codes]
