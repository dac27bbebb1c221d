"""Which of many points a picture needs. Every choice keeps the extremes."""

from typing import NamedTuple

import numpy as np

from estimand._core.typing import Array, Floats, Indices

# Fewer points than this are all drawn.
FEW = 5000
_LINE_CELLS, _CLOUD_CELLS = 2000, (220, 160)


def _cells(values: Array, count: int) -> Indices:
    low, span = values.min(), values.max() - values.min()
    return np.asarray((values - low) / (span or 1) * (count - 0.5), dtype=np.intp)


def monotone(x: Floats, y: Floats) -> Indices:
    """For a monotone curve: the points on both sides of each move to another cell of a grid."""
    if len(x) <= FEW:
        return np.arange(len(x))
    moves = np.diff(_cells(x, _LINE_CELLS)) | np.diff(_cells(y, _LINE_CELLS)) != 0
    return np.flatnonzero(np.r_[True, moves] | np.r_[moves, True])


def trace(y: Floats) -> Indices:
    """For a sequence: its ends, and the lowest and highest point of each stretch."""
    if len(y) <= FEW:
        return np.arange(len(y))
    length = -(-len(y) // 500)
    stretches = np.pad(y, (0, -len(y) % length), mode="edge").reshape(-1, length)
    starts = np.arange(0, len(y), length)
    return np.unique(
        np.r_[0, starts + stretches.argmin(1), starts + stretches.argmax(1), len(y) - 1]
    )


def cloud(x: Floats, y: Floats) -> tuple[Indices, Indices]:
    """For finite points: one from each occupied cell of a grid, and how many the cell holds."""
    cells = _cells(x, _CLOUD_CELLS[0]) * _CLOUD_CELLS[1] + _cells(y, _CLOUD_CELLS[1])
    counts = np.bincount(cells)
    member = np.empty(len(counts), dtype=np.intp)
    member[cells] = np.arange(len(x))
    kept = np.union1d(member[counts > 0], [x.argmin(), x.argmax(), y.argmin(), y.argmax()])
    return kept, counts[cells[kept]]


class Bins(NamedTuple):
    """Edges for a histogram, or the values themselves if they are few."""

    places: Floats
    discrete: bool


def bins(values: Floats, weights: Floats | None = None) -> Bins:
    """For sorted, finite values. Far outliers are left outside, lest they flatten all the rest."""
    gaps, span = np.diff(values), values[-1] - values[0]
    # Resampled statistics that are equal in theory differ by rounding.
    moves = gaps > max(1e-14 * max(-values[0], values[-1]), 0)
    shares = np.linspace(0, 1, len(values)) if weights is None else weights.cumsum() / weights.sum()
    tail, first, third, top = values[np.searchsorted(shares[:-1], [0.01, 0.25, 0.75, 0.99])]
    moves &= gaps > 1e-11 * (top - tail)
    if (distinct := moves.sum() + 1) <= min(40, max(len(values) // 2, min(len(values) - 1, 12), 1)):
        return Bins(values[np.r_[True, moves]], True)
    reach = top - tail or span
    low = values[0] if values[0] > tail - 1.5 * reach else tail - reach / 4
    high = values[-1] if values[-1] < top + 1.5 * reach else top + reach / 4
    size = len(values) if weights is None else weights.sum() ** 2 / (weights @ weights)
    width = 2 * (third - first or reach) / size ** (1 / 3)
    width = (high - low) / np.ceil(np.clip((high - low) / width, min(size**0.5 + 3, 40), 100))
    step = gaps[moves].min()
    if distinct < len(values) / 2 and step > width / 30:
        # On a lattice every bin must span the same number of its points.
        width, low = step * np.ceil(width / step), low - (low - values[0]) % step - step / 2
        return Bins(low + width * np.arange(np.ceil((high - low) / width) + 1), False)
    return Bins(np.linspace(low, high, round((high - low) / width) + 1), False)
