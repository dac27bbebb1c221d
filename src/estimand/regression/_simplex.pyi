from enum import IntEnum

from typing_extensions import disjoint_base

from estimand._core.typing import Floats, Indices

PADDING: int

class Slot(IntEnum):
    HELD = -1
    IDLE = -2

@disjoint_base
class Simplex:
    def __init__(
        self,
        columns: Floats,
        weights: Floats,
        q: float,
        residuals: Floats,
        signs: Floats,
        pull: Floats,
        edges: Floats,
        basis: Indices,
        work: Floats,
    ) -> None: ...
    def descend(self, tolerance: float, most: int) -> int: ...
