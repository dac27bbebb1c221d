from estimand._core.typing import Floats

SUMMARY: int
SHORT: int

def summarise_short(
    rows: Floats,
    others: Floats | None,
    precision: float,
    other_precision: float,
    out: Floats,
    group: int,
) -> None: ...
def summarise_pairs(
    x: Floats, y: Floats, x_precision: float, y_precision: float, work: Floats, out: Floats
) -> None: ...
def summarise(rows: Floats, cut: int, out: Floats, group: int) -> None: ...
def one_sample(groups: Floats, nulls: Floats | None, side: int, out: Floats) -> None: ...
def two_samples(groups: Floats, pooled: bool, side: int, out: Floats) -> None: ...
def one_way(groups: Floats, pooled: bool, out: Floats) -> None: ...
