"""Samples along the axes of a Dask array or a memory map."""

import math
from functools import partial
from typing import Any

import numpy as np

from estimand._core import checks, chunks, threads
from estimand._core.errors import warn
from estimand._core.typing import Array, Data
from estimand.empirical import streaming
from estimand.empirical.integers import exceeds_floats
from estimand.empirical.levels import Levels, interpolate
from estimand.empirical.samples import NO_DATA, Axes, Samples, as_axes

_MISSING = "a holds NaN, but missing values are not allowed; drop them, or pass nan_policy='omit'"


class StoredSamples(Samples):
    """Short samples are loaded a few at a time. Each long one is streamed."""

    def __init__(self, a: Data, axis: Axes, nan_policy: str, workers: int | None) -> None:
        threads.check_workers(workers)
        checks.reals("a", np.empty(0, a.dtype))
        self.workers = workers
        self.nan_policy = checks.option("nan_policy", nan_policy, checks.NAN_POLICIES)
        self.array = chunks.with_known_shape(a) if chunks.is_dask(a) else a
        self.axes = as_axes(axis, a.ndim)
        self.size = math.prod(self.array.shape[i] for i in self.axes)

    def quantiles(self, levels: Levels, mass_name: str, mass: Data) -> Array:
        others = [i for i in range(self.array.ndim) if i not in self.axes]
        array: Any = self.array.transpose(*others, *self.axes)
        return self._of(array, len(others), levels)

    def _of(self, array: Any, n_leading: int, levels: Levels) -> Array:
        axes = tuple(range(n_leading, array.ndim))
        solve = partial(_in_memory, axes, self.nan_policy, levels)
        if array.size == 0 or not len(levels.q):
            return solve(np.broadcast_to(np.zeros((), array.dtype), array.shape))
        if n_leading == 0:
            return self._streamed(array, levels)[None]
        if array.size // len(array) > streaming.GATHERED:
            parts = [self._of(array[i], n_leading - 1, levels) for i in range(len(array))]
        else:
            source = chunks.Chunks.of_rows([array], self.workers)[0]
            parts = source.map([solve] * len(source))
        return np.concatenate([part for part in parts if len(part)])

    def _streamed(self, array: Any, levels: Levels) -> Array:
        stream = streaming.Stream(array, self.workers)
        if stream.n_missing and self.nan_policy == "raise":
            raise ValueError(_MISSING)
        if stream.n_missing and self.nan_policy == "propagate":
            return np.full(len(levels.q), np.nan)
        levels.check_size(stream.n)
        if not stream.n:
            warn(NO_DATA)
            return np.full(len(levels.q), np.nan)
        low, high, fractions = levels.positions(stream.n)
        below, above = np.split(stream.select(np.append(low, high)), 2)
        if not (levels.selects and array.dtype.kind in "iu"):
            return interpolate(below, above, fractions)
        dtype = array.dtype.newbyteorder("=")
        if exceeds_floats(dtype, below):
            return np.array(list(map(stream.exact_integer, low, below)), dtype)
        return np.asarray(below.astype(dtype))


def _in_memory(axes: tuple[int, ...], nan_policy: str, levels: Levels, array: Array) -> Array:
    return Samples(array, axes, nan_policy, 1).quantiles(levels, "frequencies", None)
