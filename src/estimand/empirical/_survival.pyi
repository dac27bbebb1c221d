from estimand._core.typing import Floats

def split_by_event(time: Floats, event: Floats, out: Floats) -> int: ...
def risk_table(
    events: Floats,
    event_counts: Floats | None,
    censored: Floats,
    censored_counts: Floats | None,
    total: float,
    times: Floats,
    n_risk: Floats,
    n_event: Floats,
) -> int: ...
def product_limit(n_risk: Floats, n_event: Floats, survival: Floats, se: Floats) -> None: ...
def product_limits(cells: Floats, total: float, out: Floats) -> None: ...
