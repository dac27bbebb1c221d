"""Statistics of ranks."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from estimand._core.typing import Array, Floats, Indices
from estimand.resampling import _resampled_order
from estimand.resampling.compiled import OneSampleStatistic
from estimand.resampling.ordered import sorted_rows
from estimand.resampling.samples import Samples
from estimand.resampling.sources import LeaveOneOut, Run, WeightedSource
from estimand.resampling.units import add_by_code


@dataclass(frozen=True)
class Spearman(OneSampleStatistic):
    """Spearman's correlation of paired columns, with mid-ranks; also ``"spearman"``.

    Examples
    --------
    >>> x, y = [1, 2, 4, 7], [2, 1, 5, 9]
    >>> print(es.jackknife((x, y), es.resampling.Spearman()).statistic.round(4))
    0.8
    """

    n_columns = 2

    def _bind(self, samples: Samples, run: Run) -> WeightedSource:
        return _RankCorrelation(self, samples, run.workers)

    def _scores(self, column: Floats) -> Floats:
        ranking = Ranking.of(column, None)
        return ranking.centred().reshape(column.shape) + ranking.missing


class Ranking(NamedTuple):
    """For each problem: the number of each row's distinct value, and the order of the rows."""

    codes: Indices
    order: Indices
    missing: Floats

    @classmethod
    def of(cls, column: Array, workers: int | None) -> Self:
        if column.dtype.kind in "iu":  # exactly, beyond 2^53
            column = np.unique(column, return_inverse=True)[1].reshape(column.shape)
        values, order, missing = sorted_rows(column, workers)
        codes = np.zeros_like(order)
        steps = np.cumsum(values[:, 1:] != values[:, :-1], axis=1)
        np.put_along_axis(codes, order[:, 1:], steps, 1)
        return cls(codes, order, missing)

    def signed_sums(self, values: Floats) -> Floats:
        """For each row, the sum of the values of higher rows less that of lower ones."""
        totals = add_by_code(values, self.codes, self.codes.shape[1])
        through = np.cumsum(totals, axis=1)
        return np.take_along_axis(through[:, -1:] - 2 * through + totals, self.codes, 1)

    def centred(self) -> Floats:
        """Mid-ranks less their mean."""
        return self.signed_sums(np.full(1, -0.5))

    def concordance(self, other: "Ranking") -> Floats:
        """For each row, how many others are concordant with it, less how many are discordant."""
        if other is self:
            ties = add_by_code(np.ones(1), self.codes, self.codes.shape[1])
            return np.asarray(self.codes.shape[1] - np.take_along_axis(ties, self.codes, 1))
        out = np.zeros(self.codes.shape)
        _resampled_order.concordance(self.codes, other.codes, self.order, out)
        return out


def _products_without_each(x: Ranking, y: Ranking) -> Floats:
    """Without row i, the centred rank of row j moves by half the sign of x[i] - x[j]."""
    a, b = x.centred(), y.centred()
    products = a * b
    moved = (x.signed_sums(b) + y.signed_sums(a)) / 2 - x.concordance(y) / 4
    return np.asarray(products.sum(axis=1, keepdims=True) - products - moved)


class _RankCorrelation(WeightedSource):
    def __init__(self, statistic: Spearman, samples: Samples, workers: int | None) -> None:
        self.statistic, self.samples, self.layout = statistic, samples, samples.layouts[0]
        self.x, self.y = (Ranking.of(column, workers) for column in samples.arrays)
        self.origin = self.x.missing + self.y.missing
        self.value = self.of_weights(np.ones((1, self.layout.n_units)), True)
        self.quick_jackknife = not self.layout.clustered

    def of_weights(self, weights: Floats, counts: bool) -> Floats:
        out = np.empty((len(self.x.codes), len(weights)))
        by_row = self.layout.by_row(weights)
        _resampled_order.weighted_spearman(self.x.codes, self.y.codes, by_row, out)
        return np.clip(out, -1, 1).reshape(*self.samples.shape, -1)

    def _batch(self) -> int:
        return super()._batch() * self.layout.n_units // self.layout.n_rows

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        if self.layout.clustered:
            return super().leave_one_out(run)
        x, y = self.x, self.y
        squares = _products_without_each(x, x) * _products_without_each(y, y)
        values = self.layout.totals(_products_without_each(x, y) / np.sqrt(squares))
        return [LeaveOneOut(values.reshape(*self.samples.shape, -1), self.layout.bounds)]
