from collections.abc import Callable
from enum import IntEnum
from typing import Any

from typing_extensions import disjoint_base

from estimand._core.typing import Array, Floats

TOLERANCE: float

class Pass(IntEnum):
    VALUE = 0
    OBSERVED = 1
    EXPECTED = 2
    FINAL = 3
    FROM_DATA = 4

class Outcome(IntEnum):
    CONVERGED = 0
    ILL_CONDITIONED = 1
    DIVERGING = 2
    INFEASIBLE = 3
    STUCK = 4
    RAISED = 5

@disjoint_base
class Problem:
    @property
    def error(self) -> BaseException | None: ...
    @property
    def iterations(self) -> int: ...
    @property
    def objective(self) -> float: ...

@disjoint_base
class GramProblem(Problem): ...

@disjoint_base
class PythonProblem(GramProblem):
    def __init__(
        self,
        function: Callable[[Floats, Pass], tuple[float, Any, Any, Any]],
        active: Array,
    ) -> None: ...
    def minimise(
        self, coef: Floats, tolerance: float, iterations: int, inverse: Floats
    ) -> Outcome: ...
