from estimand._core.typing import Array, Floats, Indices

def accumulate(
    times: Floats,
    codes: Array,
    counts: Floats | None,
    sizes: Indices,
    risk_power: float,
    rho: float,
    gamma: float,
    totals: Floats,
    cov: Floats,
) -> None: ...
