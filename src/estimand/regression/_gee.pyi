from enum import IntEnum

from typing_extensions import disjoint_base

from estimand._core.typing import Array, Floats, Indices
from estimand.regression._irls import Likelihood
from estimand.regression._newton import GramProblem

class Structure(IntEnum):
    INDEPENDENT = 0
    EXCHANGEABLE = 1
    AR1 = 2
    UNSTRUCTURED = 3
    FIXED = 4

class Ending(IntEnum):
    SOLVED = 0
    EXACT = 1
    FEW_PAIRS = 2
    INDEFINITE = 3
    SINGULAR = 4
    UNSOLVED = 5

@disjoint_base
class Correlation:
    def __init__(
        self, structure: Structure, subjects: Indices, times: Indices, order: Indices, width: int
    ) -> None: ...

@disjoint_base
class EquationFitter(GramProblem):
    def __init__(self, likelihood: Likelihood, active: Array, correlation: Correlation) -> None: ...
    def fit(
        self,
        first: int,
        noises: Floats,
        centres: Floats,
        coefs: Floats,
        breads: Floats,
        fitted: Floats,
        parameters: Floats,
        dispersions: Floats,
        endings: Array,
        scores: Floats,
    ) -> None: ...
