from typing_extensions import disjoint_base

from estimand._core.typing import Floats, Indices, Key

@disjoint_base
class Boxes:
    def __init__(self, masses: Floats, spans: Floats, n_sure: int) -> None: ...
    def draw(self, key: Key, index: int, out: Floats, tentative: Indices) -> int: ...
