from typing_extensions import disjoint_base

from estimand._core._callback import Callback
from estimand._core.typing import Floats, Indices
from estimand.regression._irls import Likelihood

@disjoint_base
class GLMDensity(Callback):
    def __init__(
        self,
        likelihood: Likelihood,
        centre: Floats,
        places: Indices,
        mean: Floats,
        root: Floats,
        values: Floats | None,
        counts: Floats,
        has_theta: bool,
    ) -> None: ...
