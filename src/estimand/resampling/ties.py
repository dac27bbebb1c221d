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
    return some, spread if spread.all() else np.where(spread, spread, some[..., -1] - some[..., 0])


def _within_pairs(samples: Samples) -> Floats | float:
    """The spread of the differences of paired samples, which may be all that a statistic sees."""
    if len(samples.layouts) > 1 or len(samples.arrays) < 2:
        return np.inf
    step = samples.layouts[0].n_rows // 1000 | 1
    first, second = (samples.arrays[j][..., ::step] for j in (0, len(samples.arrays) // 2))
    differences = np.subtract(first, second, dtype=float)
    spread = np.abs(differences - differences[..., :1]).mean(axis=-1)
    # Differences that are constant but for rounding have no spread.
    return np.where(spread > 8 * samples.precision * np.abs(first).mean(axis=-1), spread, np.inf)


def tolerance(
    statistic: Statistic, replicates: Floats, estimate: Floats, samples: Samples
) -> Floats:
    if not replicates.size:
        return np.zeros_like(estimate)
    with np.errstate(all="ignore"):
        # The data's size, and their spread, over the part of it that moves the statistic.
        condition = cancellation = np.ones(())
        reals = [array for array in samples.arrays if array.dtype.kind in "biuf"]
        within_pairs = _within_pairs(samples) if len(reals) == len(samples.arrays) else np.inf
        for array in reals:
            some, spread = _bulk(array)
            size = np.abs(some[..., some.shape[-1] // 2]) + spread
            moving = np.where(spread > 0, np.fmin(spread, within_pairs), np.inf)
            condition = np.fmax(condition, size / moving)
            cancellation = np.fmax(cancellation, spread / moving)
        if condition.shape != estimate.shape:
            condition, cancellation = condition.max(), cancellation.max()

        some, spread = _bulk(replicates)
        root_n = np.sqrt(max(array.shape[-1] for array in samples.arrays))
        share = 2 * samples.precision * condition + 4 * _EPSILON * root_n * cancellation
        if not statistic._centred:
            # Errors average out, as the sampling error does, except in arithmetic on raw values and
            # in statistics such as quantiles, which take few values.
            few = (some[..., 1:] == some[..., :-1]).sum(axis=-1) > some.shape[-1] // 2
            share = share + 4 * np.maximum(few * samples.precision, _EPSILON) * root_n * condition
        last_places = (4 if statistic._centred else 32) * _EPSILON * np.abs(estimate)
        result = np.minimum(share, 0.01) * spread + last_places
        return np.where(np.isfinite(result), result, 0)
