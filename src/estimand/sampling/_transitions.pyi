from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from estimand._core.typing import Floats, Indices

@disjoint_base
class Transition:
    error: BaseException | None

@disjoint_base
class Walk(Transition):
    def __init__(
        self,
        factor: Floats,
        df: float,
        sides: Floats | None,
        log_scale: float,
        gain: float,
        aim: float,
    ) -> None: ...
    @property
    def log_scale(self) -> float: ...

@disjoint_base
class LeapOrWalk(Transition):
    def __init__(
        self, centre: Floats, factor: Floats, whitening: Floats, df: float, share: float, walk: Walk
    ) -> None: ...
    @property
    def leap_rate(self) -> float: ...

@disjoint_base
class CoordinateWalk(Transition):
    def __init__(
        self, dim: int, places: Indices, log_scales: Floats, df: float, gain: float, aim: float
    ) -> None: ...

@disjoint_base
class Independent(Transition):
    def __init__(
        self, restock: Callable[[], tuple[Floats, Floats]], log_density: float
    ) -> None: ...

@disjoint_base
class PythonMove(Transition):
    def __init__(
        self,
        draw: Callable[[Floats, np.random.Generator], Any],
        log_density: Callable[[Floats, Floats], Any] | None,
        rng: np.random.Generator,
        dim: int,
        size: int,
        exact: bool,
    ) -> None: ...

@disjoint_base
class Scan(Transition):
    def __init__(
        self, dim: int, moves: Sequence[Transition], blocks: Sequence[Indices], at_random: bool
    ) -> None: ...
