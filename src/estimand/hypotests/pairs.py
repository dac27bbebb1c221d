"""Differences of paired samples, with the rounding errors that decide which of them tie."""

import numpy as np

from estimand._core.typing import Array, Floats
from estimand.hypotests import _rank_sums
from estimand.hypotests.batches import Batch

# The spacing of floats next to 1, by their size in bytes. Integers are exact.
_PRECISIONS = {2: 2.0**-10, 4: 2.0**-23}


def precision_of(array: Array) -> float:
    return _PRECISIONS.get(array.itemsize, 2.0**-52) if array.dtype.kind == "f" else 0


class Pairs:
    def __init__(self, batch: Batch) -> None:
        self.precisions = [precision_of(rows) for rows in batch.rows]
        batch.subtract_exactly()

    def differences(self, rows: list[Floats], undefined: float) -> tuple[Floats, Floats]:
        """`undefined` stands for the difference of equal infinities."""
        gaps, errors = np.empty(rows[0].shape), np.empty(rows[0].shape)
        first, second = self.precisions
        _rank_sums.differences(rows[0], rows[1], first, second, undefined, gaps, errors)
        return gaps, errors
