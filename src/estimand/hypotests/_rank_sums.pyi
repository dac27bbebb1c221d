from estimand._core.typing import Floats, Indices

WILCOX: int
PRATT: int
ZSPLIT: int

def normal_pvalues(excess: Floats, sd: Floats, side: int, out: Floats) -> None: ...
def rank_sums(
    x: Floats, y: Floats, side: int, continuity: float, doubled: Floats | None, out: Floats
) -> None: ...
def differences(
    x: Floats,
    y: Floats,
    x_precision: float,
    y_precision: float,
    out: Floats,
    errors: Floats,
) -> None: ...
def signed_ranks(
    gaps: Floats,
    errors: Floats | None,
    ordered: Floats,
    order: Indices,
    zero_method: int,
    side: int,
    continuity: float,
    doubled: Floats | None,
    out: Floats,
) -> None: ...
def kruskal_wallis(ranks: Floats, sizes: list[int], out: Floats) -> None: ...
