from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from estimand._core.typing import Array, Floats, Indices
from estimand.families._families import FamilyKernel
from estimand.families._links import LinkKernel
from estimand.regression._design import DesignKernel
from estimand.regression._newton import GramProblem, Pass

TOTALS: np.dtype[np.void]

@disjoint_base
class Likelihood:
    of_proportions: bool
    def __init__(
        self,
        design: DesignKernel,
        family: FamilyKernel,
        link: LinkKernel,
        canonical: bool,
        y: Floats,
        weights: Floats | None,
        frequencies: Floats | None,
        offset: Floats | None,
        sources: Indices,
    ) -> None: ...
    def saturated(self) -> float: ...
    def answer(
        self,
        kind: int,
        summary: bool,
        intercept_only: bool,
        without_information: bool,
        mean_y: float,
        coef: Floats,
        centre: Floats,
        length: int,
        inverse: Floats | None,
    ) -> Floats: ...
    @property
    def design(self) -> DesignKernel: ...
    @property
    def family(self) -> FamilyKernel: ...
    @property
    def link(self) -> LinkKernel: ...
    @property
    def canonical(self) -> bool: ...

@disjoint_base
class Fitter(GramProblem):
    def __init__(
        self,
        likelihood: Likelihood,
        active: Array,
        penalty: Floats | None,
        n_chunks: int,
        run_chunks: Callable[[Callable[[int], None], int], object],
    ) -> None: ...
    def stand_for(
        self, sum_elsewhere: Callable[[tuple[Any, ...]], Floats], thinning: float
    ) -> None: ...
    def with_firth(self) -> Fitter: ...
    def add_chunk(self, index: int) -> None: ...
    def sum_rows(self, coef: Floats, centre: Floats, kind: Pass) -> tuple[float, Any, Any, Any]: ...
    def fit(
        self,
        first: int,
        stop: int,
        intercept: bool,
        choose_centre: bool,
        start: Floats | None,
        patient: bool,
        linear: bool,
        centres: Floats,
        coefs: Floats,
        inverses: Floats,
        fitted: Floats,
        totals: Floats,
        outcomes: Array,
    ) -> None: ...
