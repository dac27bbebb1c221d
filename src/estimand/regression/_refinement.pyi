from estimand._core.typing import Floats
from estimand.regression._irls import Likelihood

def sum_residuals(
    likelihood: Likelihood,
    first: int,
    start: int,
    stop: int,
    centres: Floats,
    coefs: Floats,
    fitted: Floats,
    out: Floats,
) -> None: ...
def take_steps(
    sums: Floats,
    inverses: Floats,
    centres: Floats,
    magnitudes: Floats,
    coefs: Floats,
    raw: Floats,
    squares: Floats,
) -> bool: ...
