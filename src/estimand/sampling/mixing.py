"""The diagnostics of one quantity's chains, and their application to many quantities.

They follow Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021), "Rank-normalization, folding,
and localization".
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.fft

from estimand._core import sorting, threads
from estimand._core.typing import Floats, Indices
from estimand.sampling import _mixing

FEWEST_DRAWS = 4
_DRAWS_PER_TASK = 1 << 16


def lagged_sums(centred: Floats) -> Floats:
    """The products of draws that lie 0, 1, 2, ... apart, summed over the chains in the rows."""
    n = centred.shape[1]
    length = scipy.fft.next_fast_len(2 * n, real=True)
    spectra = scipy.fft.rfft(centred, length)
    return np.asarray(scipy.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=0), length)[:n])


def _size(halves: Floats, rescale: bool = False) -> float:
    """The effective size for the mean of chains that it may overwrite."""
    pooled, within = _mixing.centre_chains(halves, rescale)
    if not pooled > 0:
        return np.nan
    time = _mixing.autocorrelation_time(halves, pooled, within, None)
    if np.isnan(time):
        time = _mixing.autocorrelation_time(halves, pooled, within, lagged_sums(halves))
    return halves.size / time


def _reduction(halves: Floats, rescale: bool = False) -> float:
    pooled, within = _mixing.centre_chains(halves, rescale)
    return float((pooled / within) ** 0.5) if within else np.inf if pooled else np.nan


class Quantity:
    """The draws, (chain, draw), of one quantity. `known` is the table that scores share."""

    def __init__(self, draws: Floats, known: Floats, workers: int | None) -> None:
        half = draws.shape[1] // 2
        self.draws, self._known, self._workers = draws, known, workers
        self._halves = np.concatenate([draws[:, :half], draws[:, -half:]])

    @cached_property
    def _sorted(self) -> tuple[Floats, Indices]:
        return sorting.sort_with_order(self._halves.ravel(), self._workers)

    @cached_property
    def ordered(self) -> Floats:
        """All the draws, sorted."""
        if "_sorted" in vars(self) and self._halves.size == self.draws.size:
            return self._sorted[0]
        return sorting.sort(self.draws.ravel(), self._workers)

    def _scores(self, ordered: Floats, order: Indices) -> Floats:
        scores = np.empty(self._halves.size)
        _mixing.normal_scores(ordered, order, self._known, scores)
        return scores.reshape(self._halves.shape)

    def bulk_size(self) -> float:
        return _size(self._scores(*self._sorted))

    def mean_size(self) -> float:
        return _size(self._halves.copy(), rescale=True)

    def quantile_size(self, level: float) -> float:
        ordered = self.ordered
        if ordered[0] == ordered[-1]:
            return np.nan
        # No draw lies between this one and the interpolated quantile.
        size = _size((self._halves <= ordered[int(level * (len(ordered) - 1))]).astype(float))
        return self._halves.size if np.isnan(size) else size

    def tail_size(self) -> float:
        return min(self.quantile_size(0.05), self.quantile_size(0.95))

    def split_reduction(self) -> float:
        return _reduction(self._halves.copy(), rescale=True)

    def rank_reduction(self) -> float:
        ordered, order = self._sorted
        folded = np.empty_like(ordered), np.empty_like(order)
        _mixing.fold(ordered, order, *folded)
        bulk, tail = _reduction(self._scores(ordered, order)), _reduction(self._scores(*folded))
        return tail if tail > bulk else bulk


def measure(
    draws: Floats, *measures: Callable[[Quantity], float], workers: int | None = None
) -> Floats:
    """Each measure, along the first axis, of each quantity in draws of shape (chain, draw, ...)."""
    columns = draws.reshape(*draws.shape[:2], -1)
    out = np.full((len(measures), columns.shape[2]), np.nan)
    size = draws.shape[0] * draws.shape[1]

    def task(span: slice) -> None:
        known = np.zeros(size + 1)
        for j, column in enumerate(np.ascontiguousarray(columns[..., span].transpose(2, 0, 1))):
            quantity = Quantity(column, known, workers)
            out[:, span.start + j] = [of(quantity) for of in measures]

    if draws.shape[1] >= FEWEST_DRAWS:
        threads.run(task, threads.split(columns.shape[2], _DRAWS_PER_TASK // size), workers)
    return out.reshape(len(measures), *draws.shape[2:])
