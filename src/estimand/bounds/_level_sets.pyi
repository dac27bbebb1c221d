from estimand._core.typing import Floats

KINDS: dict[str, int]

def likelihood_ends(kind: int, mean: Floats, radius: Floats, low: Floats, high: Floats) -> None: ...
def concentration_ends(
    kind: int, mean: Floats, radius: Floats, low: Floats, high: Floats
) -> None: ...
