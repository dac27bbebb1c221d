from estimand._core.typing import Floats, Indices

def accumulate(
    times: Floats,
    codes: Indices,
    counts: Floats | None,
    risk_power: float,
    rho: float,
    gamma: float,
    totals: Floats,
    cov: Floats,
) -> None: ...
