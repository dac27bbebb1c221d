import numpy as np
from typing_extensions import disjoint_base

from estimand._core.typing import Array, Floats
from estimand.regression._irls import Likelihood
from estimand.regression._losses import LossKernel
from estimand.regression._newton import GramProblem

TOTALS: np.dtype[np.void]

@disjoint_base
class ResidualFitter(GramProblem):
    def __init__(self, likelihood: Likelihood, active: Array, q: float) -> None: ...
    def fit(
        self,
        first: int,
        stop: int,
        intercept: bool,
        started: bool,
        centres: Floats,
        coefs: Floats,
        covs: Floats,
        fitted: Floats,
        totals: Floats,
        outcomes: Array,
    ) -> None: ...

class QuantileFitter(ResidualFitter): ...

@disjoint_base
class RobustFitter(ResidualFitter):
    def __init__(
        self, likelihood: Likelihood, active: Array, loss: LossKernel, given_scale: float
    ) -> None: ...
