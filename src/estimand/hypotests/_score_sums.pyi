from estimand._core.typing import Floats

SIGNS: int
DISTANCE: int

def pvalues(scores: Floats, m: int, observed: Floats, side: int, out: Floats) -> bool: ...
