"""Arrays that are too large to load, as consecutive chunks of rows."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from estimand._core import extras, threads
from estimand._core.typing import Data

# A memory map beyond this is never copied whole.
LARGE_BYTES = 1 << 26
_BYTES_PER_CHUNK = 1 << 23
_FAN_IN = 8


def is_dask(data: Data) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "chunks") and hasattr(data, "rechunk")


def is_large_map(data: Data) -> bool:
    return isinstance(data, np.memmap) and data.nbytes > LARGE_BYTES


def with_known_shape(array: Any) -> Any:
    """A Dask array that came from a filter or a data frame must be counted first."""
    return array[...].copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def in_whole_rows(array: Any) -> Any:
    array = with_known_shape(array)
    if all(count == 1 for count in array.numblocks[1:]):
        return array
    return array.rechunk({axis: -1 if axis else "auto" for axis in range(array.ndim)})


def _add(*parts: Any) -> Any:
    return functools.reduce(operator.add, parts)


class Chunks:
    """Each of `pieces` is a list of arrays, some of which Dask may have yet to compute.

    Dask schedules those, on its current cluster or its own threads. Others use the library's.
    """

    def __init__(self, pieces: list[list[Any]], lazy: bool, workers: int | None) -> None:
        self.pieces, self.lazy, self.workers = pieces, lazy, workers

    @classmethod
    def of_rows(cls, arrays: Sequence[Any], workers: int | None) -> tuple[Self, list[slice]]:
        """Arrays of one length, cut as the first is, and the rows of each chunk."""
        first = arrays[0]
        if is_dask(first):
            first = in_whole_rows(first)
            stops = np.cumsum(first.chunks[0]).tolist()
            spans = list(map(slice, [0, *stops[:-1]], stops))
        else:
            spans = threads.split(len(first), _BYTES_PER_CHUNK // (8 * max(first[0].size, 1)))
        # Optimised apart, arrays with a common source would each compute it.
        columns = [
            array.rechunk((first.chunks[0], *array.shape[1:])).to_delayed(len(arrays) == 1).ravel()
            if is_dask(array)
            else [array[span] for span in spans]
            for array in (first, *arrays[1:])
        ]
        return cls(list(map(list, zip(*columns, strict=True))), is_dask(first), workers), spans

    @classmethod
    def of_values(cls, array: Any, workers: int | None) -> Self:
        """One array, in whatever pieces it is stored."""
        if is_dask(array):
            return cls([[piece] for piece in array.to_delayed().ravel()], True, workers)
        if array.flags.forc:
            array = array.reshape(-1, order="A")
        return cls.of_rows([array], workers)[0]

    def __len__(self) -> int:
        return len(self.pieces)

    def subset(self, indices: Sequence[int]) -> Self:
        return type(self)([self.pieces[i] for i in indices], self.lazy, self.workers)

    def _delayed(self, tasks: Sequence[Callable[..., Any]]) -> list[Any]:
        dask = extras.require("dask", "dask")
        return [
            dask.delayed(functools.partial(threads.as_task, task), pure=False)(*piece)
            for task, piece in zip(tasks, self.pieces, strict=True)
        ]

    def map(self, tasks: Sequence[Callable[..., Any]]) -> list[Any]:
        """Each task's result on its own chunk's arrays."""
        if not self.lazy:
            return threads.run(lambda i: tasks[i](*self.pieces[i]), range(len(self)), self.workers)
        dask = extras.require("dask", "dask")
        return list(dask.compute(*self._delayed(tasks)))

    def total(self, tasks: Sequence[Callable[..., Any]]) -> Any:
        """The sum of `map`, in a fixed order and without all its terms in one place."""
        if not self.lazy:
            groups = threads.split(len(self), _FAN_IN**2)
            return _add(*(_add(*self.subset(range(len(self))[g]).map(tasks[g])) for g in groups))
        dask = extras.require("dask", "dask")
        terms = self._delayed(tasks)
        while len(terms) > 1:
            add = dask.delayed(_add, pure=False)
            terms = [add(*terms[group]) for group in threads.split(len(terms), _FAN_IN)]
        return terms[0].compute()
