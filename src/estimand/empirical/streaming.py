"""Exact quantiles of a Dask array or a memory map, in a few passes and little memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, sorting
from estimand._core._buckets import Buckets
from estimand._core.chunks import Chunks
from estimand._core.typing import Array, Floats, Indices
from estimand.empirical import selection

# So many values are gathered in one process; more are narrowed down by another round.
GATHERED = 1 << 23
_SAMPLE = 1 << 14


class _Edges:
    """`Buckets` that end at the values of a sample. They are slower, but always part it evenly,
    also where the first round has left a few narrow clusters."""

    def __init__(self, sample: Floats) -> None:
        self.edges = np.unique(sample)
        self.size = len(self.edges) + 1

    def locate(self, x: Floats, out: Indices) -> None:
        out[:] = self.edges.searchsorted(x)

    def count(self, x: Floats, counts: Array) -> None:
        counts[:] = np.bincount(self.edges.searchsorted(x), minlength=self.size)

    def collect(self, x: Floats, wanted: Array, skip: Floats, out: Floats) -> int:
        homes = self.edges.searchsorted(x)
        kept = x[(wanted[homes] != 0) & (x != skip[homes])]
        out[: len(kept)] = kept
        return len(kept)


class _Sieve(NamedTuple):
    """Keeps the values in the `wanted` buckets of a sample, except one repeated value in each."""

    sample: Floats
    is_first: bool
    wanted: Array = np.zeros(0, np.uint8)

    def tools(self) -> tuple[Any, Floats]:
        if self.is_first:
            buckets = Buckets(self.sample)
            return buckets, selection.repeated_values(buckets, self.sample)
        edges = _Edges(self.sample)
        return edges, np.append(edges.edges, np.nan)

    def apply(self, x: Floats) -> Floats:
        (buckets, repeated), out = self.tools(), np.empty(len(x) + 1)
        return out[: buckets.collect(x, self.wanted, repeated, out)].copy()


def _present(chunk: Array) -> Array:
    return np.ma.compressed(chunk) if np.ma.isMaskedArray(chunk) else np.ravel(chunk, "K")


def _on_values(sieves: tuple[_Sieve, ...], task: Callable[[Floats], Any], chunk: Array) -> Any:
    x = checks.contiguous(checks.reals("a", _present(chunk)))
    if len(x) and np.isnan(x.min()):
        x = x[x == x]
    for sieve in sieves:
        x = sieve.apply(x)
    return task(x)


def _survey(size: int, x: Floats) -> tuple[int, Floats]:
    return len(x), sorting.sorted_subsample(x, size) if len(x) else x


def _count_cells(sieve: _Sieve, x: Floats) -> Indices:
    """For each bucket, how many values are below its repeated one, equal to it, and above."""
    buckets, repeated = sieve.tools()
    cells, counts = np.zeros((buckets.size, 3), np.intp), np.zeros(buckets.size, np.uint32)
    for span in sorting.chunks_of(len(x)):
        counts[:] = 0
        buckets.count(x[span], counts)
        cells[:, 0] += counts
    if (tied := repeated == repeated).any():
        others = sieve._replace(wanted=tied.view(np.uint8)).apply(x)
        homes = selection.locate(buckets, others)
        cells[tied, 1], cells[tied, 0] = cells[tied, 0], 0
        np.add.at(cells, (homes, 2 * (others > repeated[homes])), 1)
        cells[tied, 1] -= cells[tied, 0] + cells[tied, 2]
    return cells


def _size(chunk: Array) -> int:
    return len(_present(chunk))


def _sized_survey(size: int, chunk: Array) -> tuple[int, Floats, int]:
    count, sample = _on_values((), partial(_survey, size), chunk)
    return count, sample, _size(chunk) - count


def _tally_integers(value: float, chunk: Array) -> tuple[int, Array, Indices]:
    x = _present(chunk)
    rounded = x.astype(np.float64)
    return int((rounded < value).sum()), *np.unique(x[rounded == value], return_counts=True)


class Stream:
    """The values of an array, of which `n` are numbers and `n_missing` NaN."""

    def __init__(self, array: Any, workers: int | None) -> None:
        self.chunks, self.workers = Chunks.of_values(array, workers), workers
        self._each = max(2 * _SAMPLE // len(self.chunks), 16)
        surveys = self._map(partial(_sized_survey, self._each))
        self.n, self.n_missing = (sum(survey[k] for survey in surveys) for k in (0, 2))
        self._first = surveys

    def _map(self, task: Callable[[Array], Any]) -> list[Any]:
        return self.chunks.map([task] * len(self.chunks))

    def select(self, ranks: Indices) -> Floats:
        """The values at `ranks`, counted from 0."""
        out, open_, ranks = np.empty(len(ranks)), np.arange(len(ranks)), ranks.copy()
        sieves: tuple[_Sieve, ...] = ()
        surveys, n = self._first, self.n
        while n > GATHERED:
            if sieves:
                surveys = self._map(partial(_on_values, sieves, partial(_survey, self._each)))
            sieve = _Sieve(_pooled(surveys), not sieves)
            task = partial(_on_values, sieves, partial(_count_cells, sieve))
            cells = self.chunks.total([task] * len(self.chunks)).ravel()
            _require_same(cells.sum(), n)
            homes = cells.cumsum().searchsorted(ranks, side="right")
            tied = homes % 3 == 1
            out[open_[tied]] = sieve.tools()[1][homes[tied] // 3]
            open_, ranks, homes = open_[~tied], ranks[~tied], homes[~tied]
            wanted = np.zeros(len(cells) // 3, np.uint8)
            wanted[homes // 3] = 1
            kept = cells * np.outer(wanted, [1, 0, 1]).ravel()
            ranks -= (cells - kept).cumsum()[homes]
            sieves, n = (*sieves, sieve._replace(wanted=wanted)), int(kept.sum())
        if len(open_):
            rest = np.concatenate(self._map(partial(_on_values, sieves, np.asarray)))
            _require_same(len(rest), n)
            out[open_] = selection.select(rest, ranks, self.workers)
        return out

    def exact_integer(self, rank: int, rounded: float) -> int:
        """The integer at this rank, among those that round to one float."""
        below, values, counts = zip(*self._map(partial(_tally_integers, rounded)), strict=True)
        candidates = np.concatenate(values)
        order = np.argsort(candidates)
        place = np.concatenate(counts)[order].cumsum().searchsorted(rank - sum(below), side="right")
        return int(candidates[order[place]])


def _require_same(count: int, expected: int) -> None:
    if count != expected:
        raise ValueError("the array gave other values in a second pass; persist it first")


def _pooled(surveys: list[Any]) -> Floats:
    """A sorted sample in which each chunk counts as its length does."""
    values = np.concatenate([survey[1] for survey in surveys])
    weights = np.concatenate([np.full(len(s[1]), s[0] / max(len(s[1]), 1)) for s in surveys])
    order = np.argsort(values)
    below = weights[order].cumsum()
    return np.asarray(
        values[order[below.searchsorted((np.arange(_SAMPLE) + 0.5) / _SAMPLE * below[-1])]]
    )
