from enum import IntEnum

from estimand._core.typing import Floats

class Shape(IntEnum):
    GAUSSIAN = 0
    EPANECHNIKOV = 1
    TRIANGULAR = 2

def at_queries(
    shape: Shape, bandwidth: float, x: Floats, masses: Floats | None, queries: Floats, out: Floats
) -> None: ...
def onto_grid(
    shape: Shape,
    bandwidth: float,
    reach: float,
    x: Floats,
    masses: Floats | None,
    grid: Floats,
    out: Floats,
) -> None: ...
def bin_linearly(
    x: Floats, masses: Floats | None, origin: float, rate: float, offset: float, out: Floats
) -> None: ...
def copy_with_range(x: Floats, out: Floats) -> tuple[float, float]: ...
def space_evenly(first: float, last: float, out: Floats) -> None: ...
def interpolate_cubically(nodes: Floats, values: Floats, grid: Floats, out: Floats) -> float: ...
