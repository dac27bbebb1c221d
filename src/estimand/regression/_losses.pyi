from collections.abc import Callable
from enum import IntEnum
from typing import Any

from typing_extensions import disjoint_base

from estimand._core.typing import Floats

class Shape(IntEnum):
    HUBER = 0
    BISQUARE = 1
    CAUCHY = 2
    CUSTOM = 3

@disjoint_base
class LossKernel:
    def __init__(
        self, shape: int, k: float, function: Callable[[Floats], Any] | None = None
    ) -> None: ...
    @property
    def error(self) -> BaseException | None: ...
    def __call__(self, u: Floats) -> Floats: ...

def settle_scale(scale_after: Callable[[float], float], scale: float, floor: float) -> float: ...
def variance_factor(psi: Floats, curvature: Floats, counts: Floats, rank: float) -> float: ...
