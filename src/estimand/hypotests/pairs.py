"""Differences of paired samples, with the rounding errors that decide which of them tie."""

import numpy as np

from estimand._core.typing import Floats
from estimand.hypotests import _rank_sums
from estimand.hypotests.batches import Batch

# The spacing of floats next to 1, by their size in bytes. Integers are exact.
_PRECISIONS = {2: 2.0**-10, 4: 2.0**-23}


class Pairs:
    def __init__(self, batch: Batch) -> None:
        self.precisions = [
            _PRECISIONS.get(rows.itemsize, 2.0**-52) if rows.dtype.kind == "f" else 0
            for rows in batch.rows
        ]
        batch.subtract_exactly()

    def differences(self, rows: list[Floats]) -> tuple[Floats, Floats]:
        gaps, errors = np.empty(rows[0].shape), np.empty(rows[0].shape)
        first, second = self.precisions
        _rank_sums.differences(rows[0], rows[1], first, second, gaps, errors)
        return gaps, errors
