"""Numbered resamples of one group's units, as indices or as weights."""

import bisect
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from estimand._core.typing import Floats, Indices, Key
from estimand.resampling import _resample
from estimand.resampling._resample import Law
from estimand.resampling.units import Layout, add_by_code

MOST_ENUMERATED = 10**8


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    """A resample depends on its number alone, and not on the batch that it is asked for in."""

    layout: Layout

    @property
    def size(self) -> int:
        """The number of units in a resample."""
        return self.layout.n_units

    @abstractmethod
    def weights(self, batch: slice) -> Floats:
        """One row for each resample, which sums to `size`."""


class Selection(Plan):
    """A plan whose weights are counts."""

    @abstractmethod
    def indices(self, batch: slice) -> Indices:
        """One row of units for each resample."""

    def weights(self, batch: slice) -> Floats:
        return add_by_code(np.ones(1), self.indices(batch), self.layout.n_units)


@dataclass(frozen=True, eq=False)
class Draws(Selection):
    """Random resamples with sizes[h] units of stratum h; a subset of size -1 has any size."""

    law: Law
    sizes: Indices
    key: Key
    length: float = 1

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    def indices(self, batch: slice) -> Indices:
        out = np.empty((batch.stop - batch.start, self.size), dtype=np.intp)
        _resample.drawn_indices(
            self.law, self.length, self.layout.bounds, self.sizes, self.key, batch.start, out
        )
        return out

    def weights(self, batch: slice) -> Floats:
        out = np.empty((batch.stop - batch.start, self.layout.n_units))
        _resample.drawn_weights(
            self.law, self.length, self.layout.bounds, self.sizes, self.key, batch.start, out
        )
        return out


@dataclass(frozen=True, eq=False)
class DirichletWeights(Plan):
    key: Key

    def weights(self, batch: slice) -> Floats:
        return Draws(self.layout, Law.DIRICHLET, self.layout.stratum_sizes, self.key).weights(batch)


@dataclass(frozen=True, eq=False)
class Tilts(Plan):
    """Resample i is ``(1 - step) F + step * (unit i)``, where F weighs the first n units alike."""

    n: int
    step: float

    @property
    def size(self) -> int:
        return self.n

    def weights(self, batch: slice) -> Floats:
        out = np.eye(batch.stop - batch.start, self.layout.n_units, batch.start)
        out *= self.step * self.n
        out[:, : self.n] += 1 - self.step
        return out


@dataclass(frozen=True, eq=False)
class AllResamples(Selection):
    """Every sequence of draws with replacement, each `stride` times in a row."""

    stride: int

    def indices(self, batch: slice) -> Indices:
        sizes = self.layout.stratum_sizes
        radices = np.repeat(sizes, sizes)
        places = self.stride * (np.cumprod(radices) // radices)
        digits = np.arange(batch.start, batch.stop)[:, None] // places % radices
        return np.asarray(digits + np.repeat(self.layout.bounds[:-1], sizes))


@dataclass(frozen=True, eq=False)
class Omissions(Selection):
    """Every way to leave out d units; for d = 0, the data again and again."""

    d: int

    @property
    def size(self) -> int:
        return self.layout.n_units - self.d

    def indices(self, batch: slice) -> Indices:
        kept = np.broadcast_to(np.arange(self.size), (batch.stop - batch.start, self.size))
        if self.d:
            for omitted in numbered_subsets(self.layout.n_units, self.d, batch).T:
                kept = kept + (kept >= omitted[:, None])
        return kept


def numbered_subsets(n: int, size: int, batch: slice) -> Indices:
    """Increasing rows. The subset c[0] < c[1] < ... has the number sum of comb(c[j], j + 1)."""
    out, rank = np.empty((batch.stop - batch.start, size), dtype=np.intp), batch.start
    for j in range(size, 0, -1):
        out[0, j - 1] = bisect.bisect(range(n), rank, key=lambda c, j=j: math.comb(c, j)) - 1  # type: ignore[misc]
        rank -= math.comb(out[0, j - 1], j)
    _resample.following_subsets(out)
    return out


def count_partitions(sizes: list[int]) -> float:
    """The ways to deal items into parts of these sizes: exact to 2^53, and infinite far beyond."""
    if math.lgamma(sum(sizes) + 1) - sum(math.lgamma(size + 1) for size in sizes) > 60:
        return math.inf
    return float(math.prod(math.comb(sum(sizes[: j + 1]), size) for j, size in enumerate(sizes)))


def resamples_wanted(n_resamples: float, total: float) -> tuple[int, bool]:
    """How many resamples to take, and whether those are all that there are."""
    if total > n_resamples:
        return int(n_resamples), False
    if total > MOST_ENUMERATED:
        raise ValueError(
            f"an enumeration is limited to {MOST_ENUMERATED:,} resamples, and these data have "
            "more; give a smaller n_resamples for random ones"
        )
    return int(total), True
