"""Sufficiency, completeness and unbiased estimation in a model with finitely many outcomes."""

import numpy as np
from scipy.linalg import null_space
from scipy.sparse.csgraph import connected_components

from estimand._core import checks
from estimand._core.typing import Data, Floats, Indices
from estimand.families.laws import probabilities


class FiniteModel:
    """A model given by a table of probabilities. Its verdicts hold for the grid in the table.

    A statistic is an array with a label or a number for each outcome. Outcomes that no parameter
    can produce are ignored.

    Parameters
    ----------
    table : array_like, shape (n_parameters, n_outcomes)
        Each row sums to one.
    tolerance : float
        The relative difference under which numbers count as equal.

    Examples
    --------
    >>> p = np.array([[0.2], [0.5], [0.7]])
    >>> tosses = es.estimation.FiniteModel(np.hstack([(1 - p) ** 2, p - p * p, p - p * p, p * p]))
    >>> tosses.minimal_partition(), tosses.is_complete([0, 1, 1, 2])
    (array([0, 1, 1, 2]), True)
    >>> tosses.umvue(p).round(9) + 0
    array([0. , 0.5, 0.5, 1. ])
    """

    def __init__(self, table: Data, *, tolerance: float = 1e-9) -> None:
        self.table = probabilities("table", table)
        if self.table.ndim != 2:
            raise ValueError(f"table must have a row for each parameter, not {self.table.shape}")
        self.tolerance = checks.number("tolerance", tolerance)
        self._possible = np.asarray(self.table.any(axis=0))
        self._live = self.table[:, self._possible]

    def _cells(self, statistic: Data) -> Indices:
        labels = np.asarray(statistic)
        if labels.shape[:1] != self._possible.shape:
            raise ValueError(
                f"the statistic must have a value for each of {len(self._possible)} outcomes"
            )
        axis = 0 if labels.ndim > 1 else None
        return np.unique(labels[self._possible], axis=axis, return_inverse=True)[1].ravel()

    def _law(self, cells: Indices) -> Floats:
        return np.array([np.bincount(cells, row) for row in self._live])

    def _on_all_outcomes(self, values: Floats) -> Floats:
        out = np.zeros((*values.shape[:-1], len(self._possible)))
        out[..., self._possible] = values
        return out

    def minimal_partition(self) -> Indices:
        """A minimal sufficient statistic: outcomes share a label if their likelihoods are
        proportional. Impossible ones get -1."""
        shapes = (self._live / self._live.max(axis=0)).T
        labels = np.full(len(shapes), -1)
        while (open_ := np.flatnonzero(labels < 0)).size:
            first = shapes[open_[0]]
            same = (np.abs(shapes[open_] - first) <= self.tolerance * first).all(axis=1)
            labels[open_[same]] = labels.max() + 1
        return (self._on_all_outcomes(labels + 1.0) - 1).astype(np.intp)

    def is_sufficient(self, statistic: Data) -> bool:
        """Whether the statistic refines the minimal partition."""
        cells = self._cells(statistic)
        pairs = np.column_stack([cells, self.minimal_partition()[self._possible]])
        return bool(len(np.unique(pairs, axis=0)) == cells.max() + 1)

    def is_ancillary(self, statistic: Data, *, first_order: bool = False) -> bool:
        """Whether its law, or with `first_order` its mean, is free of the parameter."""
        law = self._law(self._cells(statistic))
        size = law.max(axis=0)
        if first_order:
            values = checks.floats("statistic", statistic)[self._possible]
            law, size = self._live @ values, (self._live @ np.abs(values)).max(axis=0)
        return bool((np.ptp(law, axis=0) <= self.tolerance * size).all())

    def _zeros(self, law: Floats) -> Floats:
        """Columns that span the functions of mean zero, for the law scaled to unit columns."""
        scaled = law / law.max(axis=0)
        return np.asarray(
            null_space(scaled / scaled.max(axis=1, keepdims=True), 1e-4 * self.tolerance)
        )

    def is_complete(self, statistic: Data = None) -> bool:
        """Whether no function of the statistic (by default, of the data) but 0 has mean zero."""
        law = self._live if statistic is None else self._law(self._cells(statistic))
        return law.shape[1] <= len(law) and self._zeros(law).size == 0

    def unbiased_estimators_of_zero(self) -> Floats:
        """Rows that span the estimators whose mean is zero for every parameter."""
        basis = self._zeros(self._live).T / self._live.max(axis=0)
        return self._on_all_outcomes(basis / np.abs(basis).max(axis=1, keepdims=True))

    def _solve(self, cells: Indices, target: Data) -> Floats | None:
        law, wanted = self._law(cells), checks.floats("target", target).ravel()
        checks.finite("target", wanted)
        if len(wanted) != len(law):
            raise ValueError(f"target must have a value for each of the {len(law)} parameters")
        scale = law.max(axis=0)
        values = np.linalg.lstsq(law / scale, wanted)[0] / scale
        if np.abs(law @ values - wanted).max() > self.tolerance * np.abs(wanted).max():
            return None
        return self._on_all_outcomes(values[cells])

    def unbiased_estimator(self, target: Data) -> Floats | None:
        """Some estimator whose mean at each parameter is the `target` there; None if none is."""
        return self._solve(self.minimal_partition()[self._possible], target)

    def umvue(self, target: Data) -> Floats | None:
        """The unbiased estimator of least variance at every parameter; None if there is none."""
        minimal = self.minimal_partition()[self._possible]
        zeros = self._zeros(self._law(minimal))
        # Multiplying by the estimator must map the estimators of zero into themselves. So it
        # commutes with their projector, and is constant on each block of that matrix.
        linked = np.abs(zeros @ zeros.T) > self.tolerance
        return self._solve(
            connected_components(linked, directed=False)[1].astype(np.intp)[minimal], target
        )
