from collections.abc import Callable

from scipy import LowLevelCallable
from typing_extensions import disjoint_base

from estimand._core.typing import Floats

@disjoint_base
class Callback:
    error: BaseException | None
    def evaluate_rows(self, rows: Floats, out: Floats) -> None: ...

@disjoint_base
class PythonCallback(Callback):
    def __init__(self, function: Callable[[Floats], object]) -> None: ...

@disjoint_base
class CompiledCallback(Callback):
    def __init__(self, low_level_callable: LowLevelCallable) -> None: ...

class Flat(Callback): ...
