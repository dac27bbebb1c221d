"""The checked samples of a resampling call."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from estimand._core import checks
from estimand._core.typing import Array, Data, Flags


@dataclass(frozen=True, eq=False)
class Samples:
    """Arrays (..., n) with the same leading axes, and which of their entries to leave out."""

    arrays: list[Array]
    dropped: list[Flags] | None
    # The rounding unit of the data as they were given.
    precision: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    def complete_problems(self) -> Iterator[list[Array]]:
        """The one-dimensional samples of each problem, without the entries to leave out."""
        for index in np.ndindex(self.shape):
            pairs = zip(self.arrays, self.dropped or (), strict=True)
            yield [array[index][~dropped[index]] for array, dropped in pairs]


def prepare(data: Data, axis: int, paired: bool, nan_policy: str) -> Samples:
    nan_policy = checks.option("nan_policy", nan_policy, checks.NAN_POLICIES)
    if not isinstance(data, tuple | list | np.ndarray) or len(data) == 0 or np.ndim(data[0]) == 0:
        raise ValueError("data must be a sequence of samples; write a single one as (x,)")
    arrays = [checks.reals(f"data[{j}]", sample) for j, sample in enumerate(data)]
    sizes = [array.itemsize for array in arrays if array.dtype.kind == "f"]
    precision = float(np.finfo(f"f{min([8, *sizes])}").eps)
    masks = [checks.mask_of(sample) for sample in data]
    for j, array in enumerate(arrays):
        # Integers stay integers, which a statistic may use as indices, but too wide to overflow.
        if array.dtype.kind == "f":
            arrays[j] = array.astype(np.float64, copy=False)
        elif array.dtype.kind != "b" and array.dtype != np.uint64:
            arrays[j] = array.astype(np.int64, copy=False)
        if nan_policy == "raise":
            mask = masks[j]
            checks.no_nan(f"data[{j}]", array if mask is None else np.where(mask, 0, array))
        elif nan_policy == "omit" and (missing := np.isnan(array)).any():
            masks[j] = missing if masks[j] is None else missing | masks[j]

    dropped = None
    if any(mask is not None for mask in masks):
        pairs = zip(arrays, masks, strict=True)
        dropped = _aligned([np.zeros(a.shape, bool) if m is None else m for a, m in pairs], axis)
    arrays = _aligned(arrays, axis)
    lengths = [array.shape[-1] for array in arrays]
    if paired and len(set(lengths)) > 1:
        raise ValueError(f"paired samples must have the same length along axis, not {lengths}")
    if min(lengths) < 2:
        raise ValueError(f"each sample needs at least 2 observations along axis, not {lengths}")
    if paired and dropped is not None:
        dropped = [np.logical_or.reduce(dropped)] * len(dropped)
    return Samples(arrays, dropped, precision)


def _aligned(arrays: list[Array], axis: int) -> list[Array]:
    """Move `axis` to the end, and broadcast the other axes."""
    ndim = max(array.ndim for array in arrays)
    axis = normalize_axis_index(checks.count("axis", axis, -ndim), ndim)
    if ndim == 1:
        return [np.atleast_1d(array) for array in arrays]
    moved = [np.moveaxis(np.array(a, copy=None, ndmin=ndim), axis, -1) for a in arrays]
    try:
        shape = np.broadcast_shapes(*(array.shape[:-1] for array in moved))
    except ValueError:
        shapes = [array.shape for array in arrays]
        raise ValueError(f"samples of shapes {shapes} do not broadcast apart from axis") from None
    return [np.broadcast_to(array, (*shape, array.shape[-1])) for array in moved]
