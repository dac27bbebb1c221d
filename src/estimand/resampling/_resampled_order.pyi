from estimand._core.typing import Floats, Indices, Key

def resampled_ranks(
    n: int, size: int, rank: int, key: Key, index: int, low: Indices, high: Indices
) -> None: ...
def stratified_ranks(
    strata: Indices,
    n_rows: Indices,
    sizes: Indices,
    before: Indices,
    anchor: int,
    rank: int,
    n_ranks: int,
    key: Key,
    first: int,
    out: Indices,
) -> None: ...
def walk(
    ordered: Floats,
    units: Indices,
    weights: Floats | None,
    first_omitted: int,
    anchor: int,
    distances: Floats,
    reached: Floats,
    passed: Floats,
) -> None: ...
def weighted_spearman(x: Indices, y: Indices, weights: Floats, out: Floats) -> None: ...
def concordance(x: Indices, y: Indices, order: Indices, out: Floats) -> None: ...
