"""Linear models for the means of the cells of a factorial layout.

A term is a tuple of factors by position, and () is the intercept. Columns are coded to sum to zero
over each factor, so that a marginal mean involves only the terms within its own.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from estimand._core.typing import Flags, Floats, Indices
from estimand.regression import LinearFit, lm

Term = tuple[int, ...]

_LARGEST_DESIGN = 2 * 10**8


def within(term: Term) -> list[Term]:
    """The term and all that are marginal to it."""
    return [part for k in range(len(term) + 1) for part in itertools.combinations(term, k)]


class Solved(NamedTuple):
    """A fit to the columns `kept`. The rows of `aliases` are the combinations that give zero."""

    fit: LinearFit
    kept: Indices
    aliases: Floats

    def estimable(self, rows: Floats) -> Flags:
        slack = 1e-8 * np.abs(rows).sum(axis=1, keepdims=True)
        return np.asarray((np.abs(rows @ self.aliases.T) <= slack).all(axis=1))


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells that hold data: each one's level of each factor, count, and mean less `origin`."""

    shape: tuple[int, ...]
    levels: Indices
    counts: Floats
    means: Floats
    origin: float

    def shape_of(self, term: Term) -> tuple[int, ...]:
        return tuple(self.shape[j] for j in term)

    def margin(self, term: Term) -> tuple[Indices, Floats]:
        """Each cell's place in the table of a term, and the counts of that table."""
        index = np.zeros(len(self.counts), dtype=np.intp)
        for j in term:
            index = index * self.shape[j] + self.levels[j]
        counts = np.bincount(index, self.counts, math.prod(self.shape_of(term)))
        return index, np.asarray(counts, dtype=float)

    def columns(self, terms: Sequence[Term], levels: Indices, only: Term | None = None) -> Floats:
        """The design at these levels; with `only`, averaged over all other factors."""
        n = levels.shape[1]
        widths = [math.prod(size - 1 for size in self.shape_of(term)) for term in terms]
        if n * sum(widths) > _LARGEST_DESIGN:
            raise ValueError(
                f"the layout needs {sum(widths)} columns for {n} cells, which is over the limit of "
                f"{_LARGEST_DESIGN:.0e} entries; leave out interactions, or use lm(...).anova()"
            )
        blocks = []
        for term, width in zip(terms, widths, strict=True):
            block = np.ones((n, 1))
            if only is not None and not set(term) <= set(only):
                block = np.zeros((n, width))
            else:
                for j in term:
                    last = self.shape[j] - 1
                    coded = (levels[j, :, None] == np.arange(last)) - 1.0 * (
                        levels[j, :, None] == last
                    )
                    block = (block[:, :, None] * coded[:, None]).reshape(n, -1)
            blocks.append(block)
        return np.hstack(blocks)

    def solve(self, terms: Sequence[Term]) -> Solved:
        """Empty cells alias columns. They are found from the pattern alone, whatever the counts."""
        design = self.columns(terms, self.levels)
        kept, aliases = np.arange(design.shape[1]), np.empty((0, design.shape[1]))
        if len(design) < math.prod(self.shape):
            gram = design.T @ design
            upper, pivots, rank, _ = dpstrf(gram, tol=1e-11 * gram.diagonal().max())
            kept, dropped = pivots[:rank] - 1, pivots[rank:] - 1
            aliases = np.eye(len(gram))[dropped]
            aliases[:, kept] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
            design = design[:, kept]
        return Solved(lm(design, self.means, self.counts, intercept=False, sigma=1), kept, aliases)

    def _projected(self, term: Term, values: Floats) -> tuple[Floats, int]:
        index, counts = self.margin(term)
        means = np.bincount(index, self.counts * values)[index] / counts[index]
        return means, int(np.count_nonzero(counts))

    def _is_orthogonal(self) -> bool:
        """Whether every cell is there, and equally often."""
        return len(self.counts) == math.prod(self.shape) and not np.ptp(self.counts)

    def fitted(self, terms: Sequence[Term]) -> tuple[Floats, int]:
        """The fitted mean of each cell, and the rank. `terms` are in order of their length."""
        if len(terms[-1]) == len(self.shape) and len(terms) == 2 ** len(self.shape):
            return self.means, len(self.means)
        if set(terms) == set(within(terms[-1])):
            return self._projected(terms[-1], self.means)
        if self._is_orthogonal():
            table, total, rank = self.means.reshape(self.shape), np.zeros(self.shape), 0
            for term in terms:
                part = table.mean(tuple(set(range(table.ndim)) - set(term)), keepdims=True)
                for j in term:
                    part = part - part.mean(j, keepdims=True)
                total, rank = total + part, rank + math.prod(k - 1 for k in self.shape_of(term))
            return total.ravel(), rank
        solved = self.solve(terms)
        return solved.fit.fitted, len(solved.kept)
