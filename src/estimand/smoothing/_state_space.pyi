from typing_extensions import disjoint_base

from estimand._core.typing import Floats, Indices

LANES: int
KNOTS_PER_STATE: int
STATE_SIZE: int

@disjoint_base
class Series:
    def __init__(
        self,
        x: Floats,
        y: Floats,
        weights: Floats | None,
        x_scale: float,
        y_centre: float,
        y_scale: float,
    ) -> None: ...
    def filter(self, noise: Floats, direction: int, count: int, states: Floats) -> None: ...
    def smooth(
        self,
        noise: Floats,
        direction: int,
        count: int,
        states: Floats,
        arriving: Floats,
        totals: Floats,
        knots: Floats | None = None,
        order: Indices | None = None,
        fitted: Floats | None = None,
    ) -> None: ...

def interpolate(
    x: Floats, knots: Floats, x_scale: float, t: Floats, counts: Indices, out: Floats
) -> None: ...
