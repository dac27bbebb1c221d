from estimand._core.typing import Floats, Indices

def triangulate(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    cells: Indices,
    origins: Floats,
    scales: Floats,
    y_centre: float,
    y_scale: float,
    bernstein: bool,
    triangles: Floats,
) -> None: ...
def evaluate(
    breaks: Floats,
    table: Floats,
    levels: Floats,
    x_scale: float,
    order: int,
    t: Floats,
    counts: Indices | None,
    out: Floats,
) -> None: ...
def moments(x: Floats, y: Floats, weights: Floats | None, cells: Indices, out: Floats) -> None: ...
def count_labels(cells: Indices, n_cells: int) -> Indices: ...
