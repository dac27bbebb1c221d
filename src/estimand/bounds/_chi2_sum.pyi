from estimand._core.typing import Floats

def evaluate(
    weights: Floats,
    df: Floats,
    sign: float,
    inverse: bool,
    given: Floats,
    out: Floats,
) -> None: ...
