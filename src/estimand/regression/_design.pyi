from typing_extensions import disjoint_base

from estimand._core.typing import Array, Floats

@disjoint_base
class DesignKernel:
    def __init__(
        self,
        n_rows: int,
        intercept: bool,
        blocks: list[Floats],
        indices: Array | None = None,
        row_starts: Array | None = None,
        values: Floats | None = None,
        reach: Floats | None = None,
    ) -> None: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_dense(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def stride(self) -> int: ...
