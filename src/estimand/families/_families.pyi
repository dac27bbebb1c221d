from typing_extensions import disjoint_base

from estimand._core.typing import Floats
from estimand.families._links import LinkKernel
from estimand.families.base import Family

@disjoint_base
class FamilyKernel:
    error: BaseException | None
    def apply(self, link: LinkKernel, y: Floats, eta: Floats, out: Floats) -> None: ...

class Binomial(FamilyKernel): ...
class Poisson(FamilyKernel): ...

@disjoint_base
class Tweedie(FamilyKernel):
    def __init__(self, power: float) -> None: ...

@disjoint_base
class NegativeBinomial(FamilyKernel):
    def __init__(self, theta: float) -> None: ...

@disjoint_base
class PythonFamily(FamilyKernel):
    def __init__(self, family: Family) -> None: ...
