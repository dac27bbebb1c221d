"""Linear models for the means of the cells of a factorial layout.

A term is a tuple of factors by position, and () is the intercept. Columns are coded to sum to zero
over each factor, so that a marginal mean involves only the terms within its own.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array, eye_array

from estimand._core.typing import Data, Floats, Indices
from estimand.regression import lm

Term = tuple[int, ...]

_LARGEST_DESIGN = 2 * 10**8


def within(term: Term) -> list[Term]:
    """The term and all that are marginal to it."""
    return [part for k in range(len(term) + 1) for part in itertools.combinations(term, k)]


class Solved(NamedTuple):
    """A fit in which the factor `absorbed` is swept out, so that its many levels need no columns.

    `coef` and its covariance `root @ root.T` are of the columns `kept` among those of `terms`. The
    rows of `aliases` are the combinations of all those columns that give zero. For each level of
    the absorbed factor, `averages` holds the mean of the response and then of each column.
    """

    absorbed: int
    terms: list[Term]
    averages: Floats
    kept: Indices
    aliases: Floats
    coef: Floats
    root: Floats
    fitted: Floats


def _independent_columns(design: Floats) -> tuple[Indices, Floats]:
    """Some columns that span all, and the combinations that vanish. Entries are of order 1."""
    gram, tolerance = design.T @ design, 1e-12 * len(design)
    if gram.diagonal().max() <= tolerance:
        return np.arange(0), np.eye(len(gram))
    upper, pivots, rank, _ = dpstrf(gram, tol=tolerance)
    kept, aliases = pivots[:rank] - 1, np.eye(len(gram))[pivots[rank:] - 1]
    aliases[:, kept] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
    return kept, aliases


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
        blocks = [np.empty((n, 0))]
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
        """For terms that include the intercept and some main effect."""
        absorbed = max((t[0] for t in terms if len(t) == 1), key=self.shape.__getitem__)
        others = [term for term in terms if term not in ((), (absorbed,))]
        table: Floats = np.column_stack([self.means, self.columns(others, self.levels)])
        index, counts = self.margin((absorbed,))
        averaging = csr_array((self.counts / counts[index], (index, np.arange(len(index)))))
        averages = np.asarray(averaging @ table)
        table -= averages[index]
        y, design = table[:, 0], table[:, 1:]
        kept = np.arange(design.shape[1])
        aliases: Floats = np.empty((0, len(kept)))
        if design.size and len(design) < math.prod(self.shape):
            kept, aliases = _independent_columns(design)
        coef: Floats = np.empty(0)
        root: Floats = np.empty((0, 0))
        fitted = averages[index, 0]
        if len(kept):
            fit = lm(design[:, kept], y, self.counts, intercept=False, sigma=1)
            coef, root, fitted = fit.coef, np.linalg.cholesky(fit.cov), fitted + fit.fitted
        return Solved(absorbed, others, averages, kept, aliases, coef, root, fitted)

    def combine(self, solved: Solved, term: Term, weights: Data) -> tuple[Floats, Floats]:
        """Combinations of a term's marginal means less the origin, and their variances over that
        of an error. Both are NaN for one that is not estimable."""
        grid = np.zeros((len(self.shape), math.prod(self.shape_of(term))), dtype=np.intp)
        grid[list(term)] = np.indices(self.shape_of(term)).reshape(len(term), -1)
        size, n = self.shape[solved.absorbed], grid.shape[1]
        inverse = 1 / self.margin((solved.absorbed,))[1]
        weigh: Any = eye_array(n, format="csr") if weights is None else csr_array(weights)
        if solved.absorbed in term:
            shares = weigh @ csr_array((np.ones(n), (np.arange(n), grid[solved.absorbed])))
            averages, variances = shares @ solved.averages, shares.power(2) @ inverse
        else:
            totals = weigh @ np.ones(n)
            averages = np.outer(totals, solved.averages.mean(axis=0))
            variances = totals**2 * inverse.sum() / size**2
        # The coefficients are independent of the absorbed factor's averages.
        rows = weigh @ self.columns(solved.terms, grid, term) - averages[:, 1:]
        slack = 1e-8 * (abs(weigh) @ np.ones(n))
        estimable = (np.abs(rows @ solved.aliases.T) <= slack[:, None]).all(axis=1)
        rows, missing = rows[:, solved.kept], np.where(estimable, 0, np.nan)
        variances = variances + ((rows @ solved.root) ** 2).sum(axis=1)
        return averages[:, 0] + rows @ solved.coef + missing, variances + missing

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
        return solved.fitted, self.shape[solved.absorbed] + len(solved.kept)
