"""Samples with weights or frequencies."""

import numpy as np

from estimand._core import _buckets, checks, sorting
from estimand._core.typing import Array, Data, Floats
from estimand.empirical.integers import LARGEST_EXACT_INTEGER, exceeds_floats


def chosen(weights: Data, frequencies: Data) -> tuple[str, Data]:
    """The name and value of the weighting that was given; frequencies of None if neither was."""
    if weights is not None and frequencies is not None:
        raise ValueError("give weights or frequencies, not both; their product serves as weights")
    return ("frequencies", frequencies) if weights is None else ("weights", weights)


def sort_and_accumulate(
    rows: Array, mass: Floats, counts: bool, workers: int | None
) -> tuple[Array, Floats]:
    """Sort each row, which holds no NaN, and sum its weights in that order."""
    if len(rows) == 1 and not exceeds_floats(rows.dtype, rows):
        values, order = sorting.sort_with_order(checks.contiguous(rows[0]), workers)
        ordered, cumulative = values[None], mass[0].take(order)[None]
    else:
        order = np.argsort(rows, axis=1)
        ordered = np.take_along_axis(rows, order, axis=1)
        cumulative = checks.contiguous(np.take_along_axis(mass, order, axis=1))
    if not counts:
        # A power of two changes no ratio, and keeps the sum from overflowing.
        np.ldexp(cumulative, -np.frexp(cumulative.max(axis=1, keepdims=True))[1], out=cumulative)
    _buckets.accumulate(cumulative)
    if counts and not cumulative[:, -1].max() <= LARGEST_EXACT_INTEGER:
        raise ValueError("frequencies must sum to at most 2**53; pass them as weights instead")
    return ordered, cumulative
