from typing_extensions import disjoint_base

from estimand._core._callback import Callback
from estimand._core.typing import Floats

@disjoint_base
class Box:
    def __init__(
        self, low: Floats, high: Floats, anchor: Floats | None, stretch: Floats | None
    ) -> None: ...
    def place_rows(self, points: Floats, out: Floats, jacobians: Floats) -> None: ...

@disjoint_base
class Boxed(Callback):
    def __init__(self, inner: Callback, box: Box) -> None: ...
