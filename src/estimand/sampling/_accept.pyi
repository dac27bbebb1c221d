from estimand._core.typing import Floats, Indices, Key

def decide(
    log_target: Floats,
    log_proposal: Floats,
    log_bound: float,
    key: Key,
    index: int,
    accepted: Indices,
) -> tuple[int, int]: ...
