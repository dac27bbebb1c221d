from typing_extensions import disjoint_base

from estimand._core.typing import Floats, Indices
from estimand.regression._design import DesignKernel

def batch_product(
    design: DesignKernel,
    which: Indices,
    centres: Floats,
    coefs: Floats,
    start: int,
    stop: int,
    out: Floats,
) -> None: ...

@disjoint_base
class Rows:
    def __init__(
        self, design: DesignKernel, which: int, centre: Floats, start: int, stop: int
    ) -> None: ...
    def product(self, coef: Floats, exact: bool, out: Floats) -> None: ...
    def transposed_product(self, values: Floats) -> Floats: ...
    def gram(self, weights: Floats) -> Floats: ...
    def quadratic_forms(self, matrix: Floats, out: Floats) -> None: ...
    def add_by_group(self, values: Floats, groups: Indices, out: Floats) -> None: ...
