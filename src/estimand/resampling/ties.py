"""How far rounding can part two values of a statistic that are equal in exact arithmetic.

Rounding moves the data by a tiny share of their spread: their precision, times their size over that
spread. It moves the statistic by about that share of its own spread over the resamples. This needs
no knowledge of the statistic, and holds where cancellation leaves it far smaller than the data.
"""

from collections.abc import Sequence

import numpy as np

from estimand._core.typing import Array, Floats

_EPSILON = np.finfo(float).eps


def _bulk(values: Array) -> tuple[Floats, Floats]:
    """The size and the spread of most of the finite values along the last axis."""
    # An odd step does not resonate with the powers of two in an enumeration.
    spaced = values[..., :: values.shape[-1] // 100 | 1]
    finite = np.isfinite(spaced)
    stand_in = np.where(finite, spaced, -np.inf).max(axis=-1, keepdims=True)
    spaced = np.sort(np.where(finite, spaced, stand_in))
    cut = spaced.shape[-1] // 10
    low, high = spaced[..., cut], spaced[..., -1 - cut]
    tied = low == high
    low, high = np.where(tied, spaced[..., 0], low), np.where(tied, spaced[..., -1], high)
    return np.maximum(-low, high), high - low


def tolerance(
    replicates: Floats,
    estimate: Floats,
    arrays: Sequence[Array],
    precision: float,
    differences: Array | None = None,
) -> Floats:
    """`differences` are those within pairs, where they are all that a resample changes."""
    with np.errstate(all="ignore"):
        share = np.zeros(())
        for array in arrays:
            size, spread = _bulk(array)
            if differences is not None:
                spread = np.abs(differences).mean(axis=-1)
            error = 2 * precision + 4 * _EPSILON * np.sqrt(array.shape[-1])
            share = np.fmax(share, np.where(spread > 0, error * size / spread, 0))
        if share.shape != estimate.shape:
            share = share.max()
        spread = _bulk(replicates)[1] if replicates.size else np.zeros(())
        result = np.minimum(share, 0.01) * spread + 16 * _EPSILON * np.abs(estimate)
        return np.where(np.isfinite(result), result, 0)
