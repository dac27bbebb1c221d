from estimand._core.typing import Floats

SHELLS: float

def evaluate(
    weights: Floats,
    df: Floats,
    kind: int,
    radius: float,
    cap: float,
    inverse: bool,
    given: Floats,
    out: Floats,
) -> None: ...
