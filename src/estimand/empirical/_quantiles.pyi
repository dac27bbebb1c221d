from estimand._core.typing import Floats, Indices

METHODS: tuple[str, ...]
RANKS: int
SHORT: int
SPARE: int

def positions(
    n: int, q: Floats, method: int, precision: float, ranks: Indices, fractions: Floats
) -> None: ...
def interpolate(low: Floats, high: Floats, fractions: Floats, out: Floats) -> None: ...
def tally_bracket(
    x: Floats, low: float, high: float, inside: Floats
) -> tuple[int, int, int, int, int]: ...
def of_vector(x: Floats, q: float, method: int) -> float: ...
def of_rows(
    rows: Floats,
    q: Floats,
    method: int,
    precision: float,
    omit: bool,
    work: Floats | None,
    out: Floats,
) -> int: ...
def weighted_positions(
    cumulative: Floats,
    q: Floats,
    method: int,
    precision: float,
    counts: bool,
    low: Indices,
    high: Indices,
    fractions: Floats,
) -> None: ...
def of_sorted(x: Floats, q: Floats, method: int, out: Floats) -> bool: ...
def of_short_rows(rows: Floats, q: Floats, method: int, precision: float, out: Floats) -> bool: ...
def gather_masses(mass: Floats, order: Indices, counts: bool, out: Floats) -> bool: ...
def of_weighted(
    x: Floats,
    order: Indices,
    cumulative: Floats,
    q: Floats,
    method: int,
    precision: float,
    counts: bool,
    out: Floats,
) -> bool: ...
