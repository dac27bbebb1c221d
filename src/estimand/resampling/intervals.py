"""Confidence intervals from bootstrap replicates, which lie along the last axis."""

import numpy as np
from scipy.special import ndtr, ndtri

from estimand._core.typing import Floats
from estimand.empirical.levels import interpolate
from estimand.resampling.sources import LeaveOneOut


def quantiles(ordered: Floats, levels: Floats) -> Floats:
    """Linear quantiles of sorted replicates, at levels that may differ from row to row."""
    last = ordered.shape[-1] - 1
    places = np.broadcast_to(np.nan_to_num(levels) * last, (*ordered.shape[:-1], levels.shape[-1]))
    low = places.astype(np.intp)
    ends = (np.take_along_axis(ordered, i, -1) for i in (low, np.minimum(low + 1, last)))
    values = interpolate(next(ends), next(ends), places - low)
    return np.where(np.isnan(levels) | np.isnan(ordered[..., -1:]), np.nan, values)


def acceleration(samples: list[LeaveOneOut]) -> Floats:
    """A sixth of the skewness of the jackknife influence values (Efron 1987).

    It is zero where those are all equal, as they are for the median of tied data.
    """
    deviations = []
    for values, counts in samples:
        n = values.shape[-1] if counts is None else counts.sum()
        total = (
            values.sum(axis=-1, keepdims=True) if counts is None else (values @ counts)[..., None]
        )
        deviation = total / n - values
        deviation *= (n - 1) / n
        deviations.append((deviation, counts, np.ptp(values, axis=-1)))
    largest = np.max([spread for *_, spread in deviations], axis=0)
    flat = largest <= np.max([8e-16 * np.abs(values[..., 0]) for values, _ in samples], axis=0)
    squares = cubes = 0
    for deviation, counts, _ in deviations:
        deviation /= np.where(flat, np.inf, largest)[..., None]
        weighted = deviation**2 if counts is None else deviation**2 * counts
        squares, cubes = (
            squares + weighted.sum(axis=-1),
            cubes + np.einsum("...i,...i", weighted, deviation),
        )
    return np.where(flat, 0, cubes / (6 * np.where(flat, 1, squares) ** 1.5))


def bca_levels(
    replicates: Floats, estimate: Floats, noise: Floats, acceleration: Floats, levels: Floats
) -> Floats:
    """The levels at which percentiles give the bias-corrected and accelerated interval."""
    below = np.count_nonzero(replicates < (estimate - noise)[..., None], axis=-1)
    through = np.count_nonzero(replicates <= (estimate + noise)[..., None], axis=-1)
    bias = ndtri((below + through) / (2 * replicates.shape[-1]))[..., None]
    shifted = np.where(np.isfinite(bias), bias, np.nan) + ndtri(levels)
    denominator = 1 - acceleration[..., None] * shifted
    # Past its pole the formula would turn back; the level has reached 0 or 1 by then.
    return np.asarray(ndtr(bias + shifted / np.maximum(denominator, 1e-300)))
