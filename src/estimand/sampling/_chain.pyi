from typing_extensions import disjoint_base

from estimand._core._callback import Callback
from estimand._core.typing import Floats, Key

@disjoint_base
class Transition: ...

@disjoint_base
class RandomWalk(Transition):
    def __init__(self, factor: Floats, log_scale: float, gain: float, aim: float) -> None: ...
    @property
    def log_scale(self) -> float: ...

@disjoint_base
class LeapOrWalk(Transition):
    def __init__(
        self,
        centre: Floats,
        factor: Floats,
        whitening: Floats,
        df: float,
        share: float,
        walk: RandomWalk,
    ) -> None: ...
    @property
    def leap_rate(self) -> float: ...

@disjoint_base
class CoordinateWalk(Transition):
    def __init__(self, log_scales: Floats, gain: float, aim: float) -> None: ...

@disjoint_base
class Chain:
    log_density: float
    accepted: int
    def __init__(self, target: Callback, dim: int, key: Key, index: int) -> None: ...
    @property
    def position(self) -> Floats: ...
    @property
    def proposal(self) -> Floats: ...
    def advance(
        self, transition: Transition, thin: int, draws: Floats, densities: Floats
    ) -> float | None: ...
