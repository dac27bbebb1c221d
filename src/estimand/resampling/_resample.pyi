from enum import IntEnum

from estimand._core.typing import Floats, Indices, Key

class Law(IntEnum):
    REPLACEMENT = 0
    SUBSET = 1
    MOVING = 2
    CIRCULAR = 3
    STATIONARY = 4
    DIRICHLET = 5

def drawn_indices(
    law: Law, length: float, bounds: Indices, sizes: Indices, key: Key, first: int, out: Indices
) -> None: ...
def drawn_weights(
    law: Law, length: float, bounds: Indices, sizes: Indices, key: Key, first: int, out: Floats
) -> None: ...
def shuffles(key: Key, first: int, out: Indices) -> None: ...
def partitions(sizes: Indices, total: int, first: int, out: Indices) -> None: ...
def following_subsets(out: Indices) -> None: ...
def small_subsets(n: int, key: Key, index: int, out: Indices) -> None: ...
