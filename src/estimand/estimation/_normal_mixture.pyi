from estimand._core.typing import Floats

def expect(
    x: Floats,
    weights: Floats | None,
    start: int,
    stop: int,
    theta: Floats,
    sums: Floats,
    joint: Floats | None = None,
) -> tuple[float, int]: ...
def maximise(theta: Floats, sums: Floats, d: int) -> None: ...
