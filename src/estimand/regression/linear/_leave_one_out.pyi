from estimand._core.typing import Floats

GRID_MULTIPLE: int

def add_squared_errors(
    basis: Floats,
    y: Floats,
    counts: Floats,
    scores: Floats,
    rest: Floats,
    saturated: bool,
    out: Floats,
) -> None: ...
