"""Confidence intervals from bootstrap replicates, which lie along the last axis."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from estimand._core import checks
from estimand._core.typing import Floats
from estimand.empirical.levels import interpolate
from estimand.resampling import _resampled_sums
from estimand.resampling.sources import LeaveOneOut


class Replicates(NamedTuple):
    """All that an interval needs. Every field has a last axis, of length 1 where it is no series.

    The acceleration and the standard errors have a length of 0 if they were not computed.
    """

    values: Floats
    estimate: Floats
    # What the replicates estimate, in the world that they were drawn from.
    truth: Floats
    rescaling: Floats
    tolerance: Floats
    acceleration: Floats
    error: Floats
    errors: Floats

    def pivots(self) -> Floats:
        """A replicate without any error gives 0, even if its standard error is 0."""
        deviations = self.values - self.truth
        with np.errstate(all="ignore"):
            exact = (np.abs(deviations) <= self.tolerance) & (self.errors == 0)
            return np.where(exact, 0, deviations / self.errors)


def jackknife_moments(groups: Sequence[LeaveOneOut]) -> tuple[Floats, Floats]:
    """The jackknife standard error, and the acceleration of Efron (1987).

    That is a sixth of the skewness of the influence values, and zero where those are all equal, as
    they are for the median of tied data.
    """
    shape = (*groups[0].values.shape[:-1], 1)
    rows = [checks.contiguous(group.values).reshape(-1, group.values.shape[-1]) for group in groups]
    with np.errstate(all="ignore"):
        spread = functools.reduce(np.maximum, (v.max(axis=1) - v.min(axis=1) for v in rows))
        scales, moments = np.where(spread == 0, 1, spread), np.zeros((3, len(spread)))
        for values, group in zip(rows, groups, strict=True):
            _resampled_sums.add_jackknife_moments(
                values, group.counts, group.bounds, scales, moments
            )
        variance, squares, cubes = moments
        flat = (spread <= 2e-15 * np.abs(rows[0][:, 0])) | (squares == 0)
        acceleration = np.where(flat, 0, cubes / (6 * squares**1.5))
        return (scales * np.sqrt(variance)).reshape(shape), acceleration.reshape(shape)


def standard_deviation(values: Floats, ddof: int) -> Floats:
    """Exactly 0 for equal values, and free of overflow. It keeps the last axis."""
    n = values.shape[-1]
    with np.errstate(all="ignore"):
        scaled = values - values[..., :1]
        spread = np.abs(scaled).max(axis=-1, keepdims=True)
        scaled *= 1 / np.maximum(spread, 1e-300)
        scaled -= scaled.sum(axis=-1, keepdims=True) / n
        squares = np.square(scaled, out=scaled).sum(axis=-1, keepdims=True)
        return np.asarray(np.maximum(spread, 1e-300) * np.sqrt(squares / np.float64(n - ddof)))


def _quantiles(ordered: Floats, levels: Floats, exact: bool) -> Floats:
    """At levels that may differ from row to row: linear, or of the exact discrete law."""
    n = ordered.shape[-1]
    undefined = np.isnan(levels) | np.isnan(ordered[..., -1:])
    levels = np.where(undefined, 0, levels)
    places = np.maximum(np.ceil(levels * n * (1 - 1e-13)) - 1, 0) if exact else levels * (n - 1)
    low = places.astype(np.intp)
    starts = np.arange(0, ordered.size, n).reshape(*ordered.shape[:-1], 1)
    ends = (ordered.take(starts + rank) for rank in (low, np.minimum(low + 1, n - 1)))
    values = interpolate(next(ends), next(ends), places - low)
    return np.where(undefined, np.nan, values)


class _BCa:
    """The levels of the bias-corrected and accelerated interval."""

    def __init__(self, replicates: Replicates, levels: Floats) -> None:
        values, truth, tolerance = replicates.values, replicates.truth, replicates.tolerance
        halves = (values < truth - tolerance).view(np.uint8) + (values <= truth + tolerance)
        self.share = halves.sum(axis=-1, keepdims=True) / (2 * values.shape[-1])
        self.bias = ndtri(self.share)
        shifted = np.where(np.isfinite(self.bias), self.bias, np.nan) + ndtri(levels)
        # Past its pole the formula would turn back; the level has reached 0 or 1 by then.
        self.denominator = np.maximum(1 - replicates.acceleration * shifted, 1e-100)
        self.z = self.bias + shifted / self.denominator
        self.levels: Floats = ndtr(self.z)

    def added_variance(self) -> Floats:
        """The bias correction is itself simulated, from the same replicates as the quantile."""
        slope = np.exp((self.bias**2 - self.z**2) / 2) * (1 + self.denominator**-2)
        covariance = np.minimum(self.share, self.levels) - self.share * self.levels
        return np.asarray(slope * (slope * self.share * (1 - self.share) - 2 * covariance))


def _ends_at(replicates: Replicates, method: str, levels: Floats, exact: bool) -> Floats:
    """The ends that these quantiles of the replicates, or of their pivots, give."""
    values, estimate, truth, rescaling = replicates[:4]
    ordered = np.sort(replicates.pivots() if method == "studentized" else values)
    points = _quantiles(ordered, levels, exact)
    if method == "basic":
        return estimate + rescaling * (truth - points[..., ::-1])
    if method == "studentized":
        return estimate - replicates.error * points[..., ::-1]
    return np.where(np.isnan(estimate), np.nan, points)


def ends(replicates: Replicates, method: str, tail: float, exact: bool) -> Floats:
    """The two ends, along the last axis."""
    levels: Floats = np.array([tail, 1 - tail])
    with np.errstate(all="ignore"):
        if method == "normal":
            error = replicates.rescaling * standard_deviation(replicates.values, int(not exact))
            return np.asarray(replicates.estimate + ndtri(levels) * error)
        if method == "bca":
            levels = _BCa(replicates, levels).levels
        return _ends_at(replicates, method, levels, exact)


def monte_carlo_errors(replicates: Replicates, method: str, tail: float) -> Floats:
    """The standard errors of `ends` between simulations."""
    values = replicates.values
    levels: Floats = np.array([tail, 1 - tail])
    with np.errstate(all="ignore"):
        if method == "normal":
            spread = standard_deviation(values, 1)
            standard = (values - values.mean(axis=-1, keepdims=True)) / np.where(spread, spread, 1)
            relative = np.std(standard**2, axis=-1, keepdims=True) / (2 * np.sqrt(values.shape[-1]))
            return np.asarray(np.abs(ndtri(levels)) * replicates.rescaling * spread * relative)
        added: Floats = np.zeros(1)
        if method == "bca":
            bca = _BCa(replicates, levels)
            levels, added = bca.levels, bca.added_variance()
        # How far an end moves when its level moves by its own standard error.
        steps = np.sqrt(np.maximum(levels * (1 - levels) + added, 0) / values.shape[-1])
        below, above = (
            _ends_at(replicates, method, np.clip(moved, 0, 1), False)
            for moved in (levels - steps, levels + steps)
        )
        return np.where(above == below, 0, np.abs(above - below) / 2)
