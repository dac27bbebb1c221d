from estimand._core.typing import Floats, Indices

SHORT: int
AVERAGE: int
LOWEST: int
HIGHEST: int
DENSE: int
ORDINAL: int

def any_nan(rows: Floats) -> bool: ...
def sort_short(rows: Floats, ordered: Floats, order: Indices) -> None: ...
def rank_short(rows: Floats, method: int, scores: Floats | None, out: Floats) -> bool: ...
def rank_sorted(
    ordered: Floats, order: Indices, method: int, scores: Floats | None, out: Floats
) -> None: ...
