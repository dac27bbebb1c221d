from enum import IntEnum

from typing_extensions import disjoint_base

from estimand._core.typing import Floats, Indices

LANES: int

class Output(IntEnum):
    TOTALS = 0
    LEAVE_ONE_OUT = 1
    FITTED = 2
    FORCES = 3
    VARIANCES = 4
    DERIVATIVES = 5
    LIKELIHOOD = 6

@disjoint_base
class Sweep:
    def __init__(
        self,
        order: int,
        x: Floats,
        x_scale: float,
        y: Floats,
        centres: Floats,
        units: Floats,
        weights: Floats | None,
        rows: Indices,
        noise: Floats,
        output: Output,
        totals: Floats,
        out: Floats | None,
        places: Indices | None,
    ) -> None: ...
    def workspace_shape(self) -> tuple[int, int, int]: ...
    def run(self, start: int, stop: int, stage: int, stages: int, states: Floats) -> None: ...
