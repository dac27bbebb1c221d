from collections.abc import Callable
from enum import IntEnum

import numpy as np
from typing_extensions import disjoint_base

from estimand._core._callback import Callback
from estimand._core.typing import Floats, Key
from estimand.sampling._transitions import Transition

class Outcome(IntEnum):
    DONE = 0
    TARGET_FAILED = 1
    TRANSITION_FAILED = 2
    IMPROPER = 3

@disjoint_base
class Chain:
    log_density: float
    coldness: float
    tested: int
    accepted: int
    words: list[int]
    def __init__(self, target: Callback, dim: int, key: Key, index: int) -> None: ...
    @property
    def target(self) -> Callback: ...
    @property
    def position(self) -> Floats: ...
    @property
    def proposal(self) -> Floats: ...
    @property
    def value(self) -> float: ...
    def generator(self) -> np.random.Generator: ...
    def advance(
        self, transition: Transition, thin: int, draws: Floats, densities: Floats
    ) -> int: ...

@disjoint_base
class ChainBits(np.random.BitGenerator):
    def __init__(self, chain: Chain) -> None: ...

def advance_together(
    chains: list[Chain],
    transitions: list[Transition],
    log_densities: Callable[[Floats], Floats],
    thin: int,
    draws: Floats,
    densities: Floats,
) -> tuple[int, int]: ...
