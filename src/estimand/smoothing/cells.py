"""Least squares for functions that are polynomials on the cells of a partition."""

import numpy as np

from estimand._core import band, threads
from estimand._core.typing import Floats, Indices
from estimand.smoothing import _cells


def reduce_cells(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    cells: Indices,
    *,
    origins: Floats,
    scales: Floats,
    y_centre: float,
    y_unit: float,
    degree: int,
    bernstein: bool,
    workers: int | None,
) -> Floats:
    """Triangles ``(chunk, cell, row, column)`` that have the same cross products as the cells'
    rows of local polynomials and response; see `_cells.triangulate`."""
    chunks = threads.split(len(x), max(1 << 16, 64 * len(origins)))
    triangles = np.zeros((len(chunks), len(origins), degree + 2, degree + 2))

    def reduce(i: int) -> None:
        rows = chunks[i]
        part = None if weights is None else weights[rows]
        local = origins, scales, y_centre, 1 / y_unit, bernstein
        _cells.triangulate(x[rows], y[rows], part, cells[rows], *local, triangles[i])

    threads.run(reduce, range(len(chunks)), workers)
    return triangles


def join_cells(design: Floats, triangles: Floats, starts: Indices, size: int) -> band.Triangle:
    """One band problem. `design` is the triangles' local columns in terms of the global ones, of
    which each cell has a run that begins at its entry of `starts`."""
    n_chunks, _, n_rows, width = design.shape
    return band.triangulate(
        np.ascontiguousarray(design).reshape(-1, width),
        starts.repeat(n_rows)[None].repeat(n_chunks, axis=0).ravel(),
        np.ascontiguousarray(triangles[..., -1]).reshape(-1, 1),
        size,
    )
