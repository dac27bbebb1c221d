"""The checked samples of a resampling call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.labels import label_codes
from estimand._core.typing import Array, Data, Flags, Indices
from estimand.resampling.units import Layout


@dataclass(frozen=True, eq=False)
class Samples:
    """Arrays (..., n) with the same leading axes, in equal groups that are resampled together."""

    arrays: list[Array]
    layouts: list[Layout]
    # The rounding unit of the data as they were given.
    precision: float
    # Whether results must refer to the units one by one, which rules out some shortcuts.
    by_unit: bool = False
    # Whether the call weighs the observations, so that a function may require weights.
    weighted: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    @property
    def groups(self) -> list[list[Array]]:
        width = len(self.arrays) // len(self.layouts)
        return [self.arrays[j : j + width] for j in range(0, len(self.arrays), width)]

    def like(self, arrays: list[Array]) -> Self:
        """Other data in as many groups, without strata or clusters."""
        width = len(arrays) // len(self.layouts)
        layouts = [Layout.plain(array.shape[-1]) for array in arrays[::width]]
        return replace(self, arrays=arrays, layouts=layouts)


@dataclass(frozen=True, eq=False)
class Given:
    """What the user gave, with the rows of each group to leave out."""

    arrays: list[Array]
    dropped: list[Flags] | None
    clusters: list[Indices | None]
    strata: list[Indices | None]
    precision: float
    minimum: int

    def _samples(self, arrays: list[Array], kept: Sequence[Flags | slice]) -> Samples | None:
        width = len(arrays) // len(kept)
        arrays = [array[..., kept[j // width]] for j, array in enumerate(arrays)]
        sizes = [array.shape[-1] for array in arrays[::width]]
        if min(sizes) < self.minimum:
            return None
        layouts = [
            Layout.of(n, *(None if codes is None else codes[rows] for codes in labels))
            for n, rows, *labels in zip(sizes, kept, self.clusters, self.strata, strict=True)
        ]
        return Samples(arrays, layouts, self.precision)

    def report_undefined(self, estimate: Array) -> None:
        """Warn of a NaN, in a result of `solve`, that no missing value accounts for."""
        if (undefined := np.isnan(estimate[..., 0])).any():
            excused = [_missing(array).any(axis=-1) for array in self.arrays]
            excused += [rows.any(axis=-1) for rows in self.dropped or ()]
            if undefined.mean() > np.logical_or.reduce(excused).mean():
                warn("the statistic of the data is NaN, as a correlation with a constant is")

    def solve(self, task: Callable[[Samples], list[Array]]) -> list[Array]:
        """Run a task whose results have the axes (own..., problems..., one more).

        Problems that lose different entries have different sizes, so each is then solved alone.
        Results that differ in length are padded with NaN.
        """
        shape = self.arrays[0].shape[:-1]
        if self.dropped is None:
            problems = [self._samples(self.arrays, [slice(None)] * len(self.strata))]
        else:
            problems = [
                self._samples([a[index] for a in self.arrays], [~d[index] for d in self.dropped])
                for index in np.ndindex(shape)
            ]
        results = [None if samples is None else task(samples) for samples in problems]
        solved = [result for result in results if result is not None]
        if not solved:
            raise ValueError(
                f"each sample needs at least {self.minimum} observations that are not missing"
            )
        if self.dropped is None or not shape:
            return solved[0]
        if len(solved) < len(results):
            warn(
                f"some samples have fewer than {self.minimum} observations that are not missing, "
                "and give NaN"
            )
        stacks = []
        for j, example in enumerate(solved[0]):
            own, length = example.shape[:-1], max(result[j].shape[-1] for result in solved)
            stack = np.full((*own, len(results), length), np.nan)
            for i, result in enumerate(results):
                if result is not None:
                    stack[..., i, : result[j].shape[-1]] = result[j]
            stacks.append(stack.reshape(*own, *shape, length))
        return stacks


def prepare(
    data: Data,
    read: Callable[[str, Data], Array] = checks.reals,
    *,
    axis: int,
    paired: bool,
    nan_policy: str,
    width: int = 1,
    cluster: Data = None,
    strata: Data = None,
    minimum: int = 2,
) -> Given:
    """Check the data. All arrays go together if `paired`, and otherwise each run of `width`."""
    nan_policy = checks.option("nan_policy", nan_policy, checks.NAN_POLICIES)
    arrays = [read(f"data[{j}]", sample) for j, sample in enumerate(data)]
    precision = max(map(_precision, arrays))
    masks = [checks.mask_of(sample) for sample in data]
    for j, array in enumerate(arrays):
        # Integers stay integers, which a statistic may use as indices, but too wide to overflow.
        if array.dtype.kind == "f":
            arrays[j] = array.astype(np.float64, copy=False)
        elif array.dtype.kind in "iu" and array.dtype != np.uint64:
            arrays[j] = array.astype(np.int64, copy=False)
        mask = masks[j]
        if nan_policy != "propagate" and (missing := _missing(array)).any():
            if nan_policy == "raise":
                visible = missing if mask is None else missing & ~mask
                checks.no_nan(f"data[{j}]", np.where(visible, np.nan, 0))
            else:
                masks[j] = missing if mask is None else missing | mask

    flags = None
    if any(mask is not None for mask in masks):
        pairs = zip(arrays, masks, strict=True)
        flags = _aligned([np.zeros(a.shape, bool) if m is None else m for a, m in pairs], axis)
    arrays = _aligned(arrays, axis)
    width = len(arrays) if paired else width
    starts, lengths = range(0, len(arrays), width), [array.shape[-1] for array in arrays]
    if any(len(set(lengths[j : j + width])) > 1 for j in starts):
        raise ValueError(f"paired samples must have the same length along axis, not {lengths}")
    if min(lengths) < minimum:
        raise ValueError(
            f"each sample needs at least {minimum} observations along axis, not {lengths}"
        )
    if arrays[0].size == 0:
        raise ValueError(f"data of shape {arrays[0].shape[:-1]} apart from axis hold no sample")
    dropped = flags and [np.logical_or.reduce(flags[j : j + width]) for j in starts]

    labels = {"cluster": cluster, "strata": strata}
    codes = {name: _codes(name, given, lengths[::width]) for name, given in labels.items()}
    for name, of_groups in codes.items():
        for j, of_rows in enumerate(of_groups):
            if of_rows is not None and of_rows.min() < 0:
                dropped = dropped or [np.zeros(arrays[start].shape, bool) for start in starts]
                if nan_policy != "omit" and (unlabelled := (of_rows < 0) & ~dropped[j]).any():
                    raise ValueError(
                        f"{name}[{np.argmax(unlabelled) % len(of_rows)}] is missing; pass "
                        "nan_policy='omit' to drop such rows"
                    )
                dropped[j] = dropped[j] | (of_rows < 0)
    return Given(arrays, dropped, codes["cluster"], codes["strata"], precision, minimum)


def _missing(array: Array) -> Flags:
    if array.dtype.kind == "O":
        return np.asarray(np.frompyfunc(checks.is_missing, 1, 1)(array), dtype=bool)
    return np.asarray(array != array)


def _precision(array: Array) -> float:
    """The rounding unit. Integers have none, and coarse floats lose nothing of whole numbers."""
    if array.dtype.kind != "f":
        return 0.0
    if array.itemsize < 8:
        unit = np.finfo(array.dtype).eps
        with np.errstate(invalid="ignore"):
            if ((np.floor(array) < array) | (np.abs(array) > 2 / unit)).any():
                return float(unit)
    return float(np.finfo(float).eps)


def count_samples(data: Any) -> int:
    if (
        not isinstance(data, Sequence | np.ndarray)
        or not np.iterable(data)
        or len(data) == 0
        or not np.iterable(data[0])
    ):
        raise ValueError("data must be a sequence of samples; write a single one as (x,)")
    return len(data)


def _codes(name: str, labels: Data, lengths: list[int]) -> list[Indices | None]:
    if labels is None:
        return [None] * len(lengths)
    nested = isinstance(labels, tuple | list) and len(labels) == len(lengths)
    if not nested or any(each is not None and np.ndim(each) == 0 for each in labels):
        if len(lengths) > 1:
            raise ValueError(
                f"{name} must be a tuple with the labels of each of the {len(lengths)} independent "
                "samples; if their rows belong together, pass paired=True"
            )
        labels = [labels]
    return [
        None if each is None else label_codes(name, each, n)
        for each, n in zip(labels, lengths, strict=True)
    ]


def _aligned(arrays: list[Array], axis: int) -> list[Array]:
    """Move `axis` to the end, and broadcast the other axes."""
    ndim = max(1, *(array.ndim for array in arrays))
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
