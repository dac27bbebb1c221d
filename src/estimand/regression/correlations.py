"""Working correlations within subjects, for generalized estimating equations.

Moment estimates follow Liang and Zeger (1986): sums of products of Pearson residuals, over the
dispersion times the number of products less the number of coefficients.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats, Indices, Values


class Panel:
    """The subject and occasion, both numbered from 0, of each row."""

    def __init__(self, subjects: Indices, times: Indices) -> None:
        self.subjects, self.times = subjects, times
        self.sizes = np.bincount(subjects)
        self.n_times = int(times.max()) + 1

    @cached_property
    def neighbours(self) -> tuple[Indices, Indices]:
        """Each row that has an earlier one in its subject: that earlier row, and itself."""
        order = np.lexsort((self.times, self.subjects))
        same = self.subjects[order[1:]] == self.subjects[order[:-1]]
        return order[:-1][same], order[1:][same]

    def table(self, values: Floats) -> Floats:
        """By subject and occasion, with zeros where there is no row."""
        table = np.zeros((len(self.sizes), self.n_times))
        table[self.subjects, self.times] = values
        return table

    @cached_property
    def patterns(self) -> list[tuple[Indices, Indices]]:
        """Each set of occasions that occurs, with the rows of the subjects that have it."""
        rows = self.table(np.arange(1.0, len(self.times) + 1)).astype(np.intp) - 1
        rows = rows[self.sizes > 0]
        present, kinds = np.unique(rows >= 0, axis=0, return_inverse=True)
        groups = np.split(
            rows[np.argsort(kinds.ravel())], np.cumsum(np.bincount(kinds.ravel()))[:-1]
        )
        return [
            (np.flatnonzero(seen), group[:, seen])
            for seen, group in zip(present, groups, strict=True)
        ]


class Correlation(ABC):
    """`parameter` is a number or a matrix."""

    parameter: float | Floats = 0.0

    def __init__(self, panel: Panel) -> None:
        self.panel = panel

    @abstractmethod
    def update(self, residuals: Floats, rank: int) -> None:
        """Estimate from Pearson residuals that are divided by the root of the dispersion."""

    @abstractmethod
    def solve(self, values: Floats) -> Floats:
        """The inverse of the correlation matrix of all rows, times a vector."""


def _moment(total: Values, count: Values, rank: int) -> float:
    if count <= rank:
        raise ConvergenceError(
            f"{count:.0f} pairs within subjects are too few to estimate a correlation beside "
            f"{rank} coefficients"
        )
    return float(total / (count - rank))


def _require_definite(definite: bool, parameter: object) -> None:
    if not definite:
        raise ConvergenceError(
            f"the estimated working correlation is not positive definite ({parameter}); "
            "choose a simpler or a fixed one"
        )


class Independent(Correlation):
    def update(self, residuals: Floats, rank: int) -> None:
        self.parameter = 0.0

    def solve(self, values: Floats) -> Floats:
        return values


class Exchangeable(Correlation):
    def update(self, residuals: Floats, rank: int) -> None:
        sizes, sums = self.panel.sizes, np.bincount(self.panel.subjects, residuals)
        alpha = _moment((sums @ sums - residuals @ residuals) / 2, sizes @ (sizes - 1) / 2, rank)
        _require_definite(-1 / (sizes.max() - 1) < alpha < 1, alpha)
        self.parameter = alpha

    def solve(self, values: Floats) -> Floats:
        alpha, subjects = self.parameter, self.panel.subjects
        shares = alpha / (1 + (self.panel.sizes - 1) * alpha)
        return np.asarray(
            (values - (shares * np.bincount(subjects, values))[subjects]) / (1 - alpha)
        )


class Autoregressive(Correlation):
    """alpha to the power of the time between two rows, estimated from those 1 apart."""

    def update(self, residuals: Floats, rank: int) -> None:
        earlier, later = self.panel.neighbours
        gaps = self.panel.times[later] - self.panel.times[earlier]
        adjacent = gaps == 1
        total = residuals[earlier[adjacent]] @ residuals[later[adjacent]]
        self.parameter = alpha = _moment(total, adjacent.sum(), rank)
        _require_definite(abs(alpha) < 1, alpha)
        self._links = alpha**gaps

    def solve(self, values: Floats) -> Floats:
        # A Markov chain has a tridiagonal inverse.
        earlier, later = self.panel.neighbours
        result = values.copy()
        result[later] = innovations = (values[later] - self._links * values[earlier]) / (
            1 - self._links**2
        )
        result[earlier] -= self._links * innovations
        return result


class Fixed(Correlation):
    def __init__(self, panel: Panel, matrix: Floats) -> None:
        super().__init__(panel)
        self._set(matrix)

    def _set(self, matrix: Floats) -> None:
        self.parameter = matrix
        self._inverses = [np.linalg.inv(matrix[np.ix_(t, t)]) for t, _ in self.panel.patterns]

    def update(self, residuals: Floats, rank: int) -> None:
        """There is nothing to estimate."""

    def solve(self, values: Floats) -> Floats:
        result = np.empty_like(values)
        for (_, rows), inverse in zip(self.panel.patterns, self._inverses, strict=True):
            result[rows] = values[rows] @ inverse
        return result


class Unstructured(Fixed):
    def __init__(self, panel: Panel) -> None:
        super().__init__(panel, np.eye(panel.n_times))

    def update(self, residuals: Floats, rank: int) -> None:
        table, present = self.panel.table(residuals), self.panel.table(np.ones(len(residuals)))
        counts = present.T @ present
        _moment(0, counts.min(), rank)
        matrix = table.T @ table / (counts - rank)
        np.fill_diagonal(matrix, 1)
        smallest = np.linalg.eigvalsh(matrix)[0]
        _require_definite(smallest > 1e-12, f"an eigenvalue is {smallest:.3g}")
        self._set(matrix)


ESTIMATED: dict[str, type[Independent | Exchangeable | Autoregressive | Unstructured]] = {
    "independent": Independent,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "unstructured": Unstructured,
}
