"""How far rounding can part two values of a statistic that are equal in exact arithmetic.

Rounding moves the data by a tiny share of their spread: their precision, times their size over that
spread. It moves the statistic by about that share of its own spread over the resamples. This needs
no knowledge of the statistic, and holds where cancellation leaves it far smaller than the data.
"""

import numpy as np

from estimand._core.typing import Array, Floats
from estimand.resampling.samples import Samples
from estimand.resampling.sources import Statistic

_EPSILON = np.finfo(float).eps


def _bulk(values: Array) -> tuple[Floats, Floats]:
    """Up to 200 finite values along the last axis, sorted, and the spread of most of them."""
    # An odd step does not resonate with the powers of two in an enumeration.
    some = np.sort(values[..., :: values.shape[-1] // 100 | 1]).astype(float, copy=False)
    if not (finite := np.isfinite(some)).all():
        stand_in = np.where(finite, some, -np.inf).max(axis=-1, keepdims=True)
        some = np.sort(np.where(finite, some, stand_in))
    cut = some.shape[-1] // 10
    spread = some[..., -1 - cut] - some[..., cut]
    return some, np.where(spread > 0, spread, some[..., -1] - some[..., 0])


def tolerance(
    statistic: Statistic,
    replicates: Floats,
    estimate: Floats,
    samples: Samples,
    differences: Array | None = None,
) -> Floats:
    """`differences` are those within pairs, where they are all that a resample changes."""
    if not replicates.size:
        return np.zeros_like(estimate)
    with np.errstate(all="ignore"):
        condition = np.ones(())
        for array in samples.arrays:
            some, spread = _bulk(array)
            size = np.abs(some[..., some.shape[-1] // 2]) + spread
            if differences is not None:
                spread = np.abs(differences).mean(axis=-1)
            condition = np.fmax(condition, np.where(spread > 0, size / spread, 0))
        if condition.shape != estimate.shape:
            condition = condition.max()

        some, spread = _bulk(replicates)
        root_n = np.sqrt(max(array.shape[-1] for array in samples.arrays))
        share = 2 * samples.precision * condition + 4 * _EPSILON * root_n
        if not statistic._centred:
            # Errors average out, as the sampling error does, except in arithmetic on raw values and
            # in statistics such as quantiles, which take few values.
            few = (some[..., 1:] == some[..., :-1]).sum(axis=-1) > some.shape[-1] // 2
            share = share + 4 * np.maximum(few * samples.precision, _EPSILON) * root_n * condition
        last_places = (4 if statistic._centred else 32) * _EPSILON * np.abs(estimate)
        result = np.minimum(share, 0.01) * spread + last_places
        return np.where(np.isfinite(result), result, 0)
