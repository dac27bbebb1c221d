from estimand._core.typing import Floats

LANES: int

def evaluate(name: str, x: Floats, out: Floats) -> None: ...
