"""The units that are resampled: rows or clusters of rows, within strata."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from estimand._core.errors import warn
from estimand._core.typing import Floats, Indices
from estimand.resampling import _resampled_sums


@dataclass(frozen=True, eq=False)
class Layout:
    """Stratum h holds the units from ``bounds[h]`` to ``bounds[h + 1]``."""

    n_rows: int
    bounds: Indices
    # None where row i is unit i.
    unit_of: Indices | None = None

    @classmethod
    def plain(cls, n: int) -> Self:
        if n >= 1 << 32:
            raise ValueError("a sample must have fewer than 2**32 observations")
        return cls(n, np.array([0, n], dtype=np.intp))

    @classmethod
    def of(cls, n: int, cluster: Indices | None, strata: Indices | None) -> Self:
        """From the `label_codes` of the rows."""
        unit_of = None if cluster is None else _without_gaps(cluster)
        n_units = n if unit_of is None else int(unit_of.max()) + 1
        if n_units < 2 and cluster is not None:
            raise ValueError("cluster must have at least 2 different labels")
        if strata is None:
            return cls(n, cls.plain(n_units).bounds, unit_of)
        of_units = strata = _without_gaps(strata)
        if unit_of is not None:
            of_units = np.empty(n_units, dtype=np.intp)
            of_units[unit_of] = strata
            if (of_units[unit_of] != strata).any():
                raise ValueError(
                    "a cluster has rows in several strata; give each cluster one stratum, and "
                    "clusters of different strata different labels"
                )
        sizes = np.bincount(of_units)
        if sizes.min() == 1:
            warn(
                f"{np.count_nonzero(sizes == 1)} of {len(sizes)} strata have a single unit, whose "
                "variability the resamples miss; merge them with others"
            )
        places = np.empty(n_units, dtype=np.intp)
        narrow = of_units.astype(np.min_scalar_type(len(sizes)))  # for NumPy's radix sort
        places[np.argsort(narrow, kind="stable")] = np.arange(n_units)
        return cls(
            n, np.append(0, np.cumsum(sizes)), places if unit_of is None else places[unit_of]
        )

    @functools.cached_property
    def n_units(self) -> int:
        return int(self.bounds[-1])

    @property
    def stratum_sizes(self) -> Indices:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def clustered(self) -> bool:
        return self.n_units < self.n_rows

    @functools.cached_property
    def _members(self) -> tuple[Indices, Indices, Indices]:
        """The rows in the order of their units, and each unit's start and size in that order."""
        units = self.units()
        sizes = np.bincount(units)
        return np.argsort(units, kind="stable"), np.cumsum(sizes) - sizes, sizes

    @functools.cached_property
    def ragged(self) -> bool:
        """Whether resamples differ in their number of rows."""
        return self.clustered and bool(np.ptp(self._members[2]))

    def units(self) -> Indices:
        return np.arange(self.n_rows) if self.unit_of is None else self.unit_of

    def by_row(self, weights: Floats) -> Floats:
        return weights if self.unit_of is None else weights.take(self.unit_of, axis=-1)

    def totals(self, values: Floats) -> Floats:
        """Sums over the rows of each unit, along the last axis."""
        if self.unit_of is None:
            return values
        return add_by_code(values, self.unit_of, self.n_units)

    def resample(self, drawn: Indices) -> tuple[Indices, "Layout"]:
        """The rows of resamples of units (one resample, if `ragged`), and how they are laid out.

        A unit that is drawn twice counts as two. Smaller resamples are given no strata.
        """
        complete = drawn.shape[1] == self.n_units
        bounds = self.bounds if complete else Layout.plain(drawn.shape[1]).bounds
        if self.unit_of is None:
            return drawn, Layout(drawn.shape[1], bounds)
        order, starts, sizes = self._members
        if not self.clustered:
            if complete:  # each place keeps its stratum
                return order[drawn.take(self.unit_of, axis=1)], self
            return order[drawn], Layout(drawn.shape[1], bounds)
        lengths = sizes[drawn[0]]
        shifts = np.repeat(starts[drawn] - (np.cumsum(lengths) - lengths), lengths, axis=1)
        unit_of = np.repeat(np.arange(len(lengths)), lengths)
        return order[shifts + np.arange(len(unit_of))], Layout(len(unit_of), bounds, unit_of)

    def in_blocks(self, length: int) -> "Layout":
        """With runs of about `length` consecutive units as the units, two or more to a stratum."""
        sizes = self.stratum_sizes
        lengths = np.clip(sizes // 2, 1, length)
        counts = sizes // lengths
        bounds = np.append(0, np.cumsum(counts))
        h = np.repeat(np.arange(len(sizes)), sizes)
        places = np.arange(self.n_units) - self.bounds[h]
        blocks = bounds[h] + np.minimum(places // lengths[h], counts[h] - 1)
        return Layout(self.n_rows, bounds, blocks[self.units()])


def add_by_code(values: Floats, codes: Indices, size: int) -> Floats:
    """`numpy.bincount` along the last axis."""
    shape = np.broadcast_shapes(values.shape, codes.shape)
    out = np.zeros((*shape[:-1], size))
    if 0 not in shape:
        _resampled_sums.add_by_unit(
            np.broadcast_to(values, shape).reshape(-1, shape[-1]),
            np.broadcast_to(codes, shape).reshape(-1, shape[-1]),
            out.reshape(-1, size),
        )
    return out


def _without_gaps(codes: Indices) -> Indices:
    used = np.zeros(codes.max() + 1, dtype=bool)
    used[codes] = True
    return codes if used.all() else (np.cumsum(used) - 1)[codes]
