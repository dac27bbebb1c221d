"""Partitions of a design into cells."""

from dataclasses import dataclass

import numpy as np

from estimand._core import checks, sorting
from estimand._core.labels import label_codes
from estimand._core.typing import Data, Floats, Indices
from estimand.smoothing import _cells


@dataclass(frozen=True, repr=False, eq=False)
class Partition:
    """The cells of a design, made by `partition` or `Partition.from_labels`.

    Attributes
    ----------
    edges : ndarray or None
        Cell j is ``[edges[j], edges[j + 1])``, and the last one is closed. None for given labels.
    labels : ndarray
        The cell of each row, from 0.
    counts : ndarray
        The number of rows in each cell.

    Examples
    --------
    >>> es.smoothing.Partition.from_labels(["b", "a", "b"]).counts
    array([1, 2])
    """

    edges: Floats | None
    labels: Indices
    counts: Indices

    @classmethod
    def from_labels(cls, labels: Data) -> "Partition":
        """A cell for each distinct label, or each distinct row of labels, in sorted order."""
        values = np.asarray(labels)
        if values.ndim not in (1, 2):
            raise ValueError(f"labels must have one or two dimensions, not shape {values.shape}")
        codes = np.zeros(len(values), dtype=np.intp)
        if not values.size:
            raise ValueError("labels is empty, so there is nothing to partition")
        for column in [labels] if values.ndim == 1 else values.T:
            within = label_codes("labels", column, len(values))
            checks.require(
                within >= 0, "labels", np.asarray(column), "missing labels are not allowed"
            )
            codes = np.unique(codes * (within.max() + 1) + within, return_inverse=True)[1]
        return cls(None, codes, np.bincount(codes))

    @property
    def empty(self) -> Indices:
        """The cells without a row."""
        return np.flatnonzero(self.counts == 0)

    def locate(self, t: Data) -> Indices:
        """The cell of each point; the outer cells reach to infinity."""
        if self.edges is None:
            raise ValueError("cells that were given by labels have no edges to place a point by")
        points = checks.floats("t", t)
        found = sorting.count_at_most(self.edges[1:-1], checks.contiguous(points.ravel()), None)
        return np.clip(found, 0, len(self.counts) - 1).reshape(points.shape)

    def describe(self, cell: int) -> str:
        """A cell's name, for messages."""
        if self.edges is None:
            return f"cell {cell}"
        return f"cell {cell} (from {self.edges[cell]:.15g} to {self.edges[cell + 1]:.15g})"

    def __repr__(self) -> str:
        return f"Partition(cells={len(self.counts)}, empty={len(self.empty)})"


def partition(
    x: Data, cells: Data, *, method: str = "count", workers: int | None = None
) -> Partition:
    """Cut the range of x into cells. Tied x always share one.

    Parameters
    ----------
    x : array_like
        The design.
    cells : int or array_like
        The number of cells, or their increasing edges, which must reach over x.
    method : {"count", "width"}
        Whether a number of cells get equal counts or equal widths. Equal counts cut midway between
        neighbouring x, at the nearer end of any tie, so heavy ties can leave fewer cells.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    Partition

    Examples
    --------
    >>> cut = es.smoothing.partition([0, 1, 2, 3, 4, 50], 2)
    >>> cut.edges, cut.counts
    (array([ 0. ,  2.5, 50. ]), array([3, 3]))
    """
    method = checks.option("method", method, ("count", "width"))
    values = checks.contiguous(checks.vector("x", checks.floats("x", x)))
    if len(values) == 0:
        raise ValueError("x is empty, so there is nothing to partition")
    low, high = values.min(), values.max()
    if not -np.inf < low <= high < np.inf:
        checks.finite("x", values)
    if np.ndim(cells) > 0:
        edges = np.array(checks.vector("cells", checks.floats("cells", cells)))
        if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
            raise ValueError("cells must be a number, or at least two increasing edges")
        if low < edges[0] or high > edges[-1]:
            inside = (values >= edges[0]) & (values <= edges[-1])
            checks.require(inside, "x", values, f"the edges run from {edges[0]} to {edges[-1]}")
    elif method == "width":
        if (n_cells := checks.count("cells", cells)) > max(len(values), 10**7):
            raise ValueError(f"cells is {n_cells}, but there are only {len(values)} x")
        edges = np.linspace(low, high, n_cells + 1)
        # An edge moves down to an x that lies on it but for rounding.
        slack = min(4 * np.spacing(np.abs(edges).max()), 1e-6 * (edges[1] - edges[0]))
        np.minimum.at(edges, sorting.count_at_most(edges[1:-1] - slack, values, workers), values)
    else:
        edges = _equal_counts(sorting.sort(values, workers), checks.count("cells", cells))
    labels = sorting.count_at_most(edges[1:-1], values, workers)
    return Partition(edges, labels, _cells.count_labels(labels, len(edges) - 1))


def _equal_counts(x: Floats, n_cells: int) -> Floats:
    if n_cells > len(x):
        raise ValueError(f"cells is {n_cells}, but there are only {len(x)} x")
    ideal = np.arange(1, n_cells) * len(x) // n_cells
    first, stop = (np.searchsorted(x, x[ideal], side=side) for side in ("left", "right"))
    earlier = (first > 0) & ((ideal - first <= stop - ideal) | (stop == len(x)))
    cuts = np.unique(np.where(earlier, first, stop))
    cuts = cuts[cuts < len(x)]
    middles = x[cuts - 1] / 2 + x[cuts] / 2
    return np.concatenate([x[:1], np.where(middles > x[cuts - 1], middles, x[cuts]), x[-1:]])
