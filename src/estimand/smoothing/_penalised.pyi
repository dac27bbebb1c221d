from collections.abc import Callable

from typing_extensions import disjoint_base

from estimand._core.typing import Floats
from estimand.families._families import FamilyKernel
from estimand.families._links import LinkKernel
from estimand.regression._newton import Outcome, Problem

@disjoint_base
class PenalisedDeviance(Problem):
    barrier: bool
    def __init__(
        self,
        family: FamilyKernel,
        link: LinkKernel,
        canonical: bool,
        y: Floats,
        weights: Floats,
        offset: Floats,
        working: Floats,
    ) -> None: ...
    @property
    def deviance(self) -> float: ...
    def minimise(
        self,
        point: Floats,
        penalty: float,
        smooth: Callable[[], Floats] | None,
        tolerance: float,
        iterations: int,
    ) -> Outcome: ...
