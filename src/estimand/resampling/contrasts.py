"""Comparisons of one compiled statistic between two samples."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from estimand._core.typing import Floats, Values
from estimand.resampling.compiled import CompiledStatistic, OneSampleStatistic
from estimand.resampling.names import one_sample_statistic
from estimand.resampling.plans import Plan
from estimand.resampling.samples import Samples
from estimand.resampling.sources import LeaveOneOut, Run, Source
from estimand.resampling.sums import MeanAndError


@dataclass(frozen=True, init=False)
class Contrast(CompiledStatistic):
    of: OneSampleStatistic

    def __init__(self, of: Any) -> None:
        statistic = one_sample_statistic(of)
        if statistic is None:
            raise TypeError(
                f"{type(self).__name__} takes a compiled statistic of one sample, such as 'mean' "
                f"or Quantile(0.95), not {of!r}"
            )
        object.__setattr__(self, "of", statistic)

    @property
    def _arity(self) -> tuple[int, int]:
        return 2, self.of.n_columns

    @property
    def _smooth(self) -> bool:
        return self.of._smooth

    @property
    def _centred(self) -> bool:
        return self.of._centred

    @abstractmethod
    def _combine(self, origins: Sequence[Values], first: Floats, second: Floats) -> Floats:
        """From each side's origin, and its results less that."""

    def _bind(self, samples: Samples, run: Run) -> Source:
        return _Contrasted(self, samples, run)


class Difference(Contrast):
    """A compiled statistic of the first sample less that of the second.

    A name with ``"_difference"`` appended, such as ``"median_difference"``, means the same. For a
    statistic of two columns the data are ``(x1, y1, x2, y2)``.

    Examples
    --------
    >>> tail = es.resampling.Difference(es.resampling.Quantile(0.75))
    >>> print(es.bootstrap((np.arange(101) * 2, np.arange(101)), tail, rng=1).statistic)
    75.0
    """

    def _combine(self, origins: Sequence[Values], first: Floats, second: Floats) -> Floats:
        return np.asarray((origins[0] - origins[1]) + (first - second))


class Ratio(Contrast):
    """A compiled statistic of the first sample over that of the second; see `Difference`.

    A name with ``"_ratio"`` appended, such as ``"variance_ratio"``, means the same.

    Examples
    --------
    >>> x, y = [1, 2, 4, 7], [2, 1, 5, 9]
    >>> print(es.jackknife((x, y), es.resampling.Ratio(np.mean)).statistic.round(4))
    0.8235
    """

    def _combine(self, origins: Sequence[Values], first: Floats, second: Floats) -> Floats:
        return np.asarray((origins[0] + first) / (origins[1] + second))


class WelchT(Contrast):
    """Welch's t, the difference of two means over its standard error; also ``"welch_t"``.

    Permuting it tests equal means at nearly the right level even if the variances differ. Equal
    means give 0, even without any variance.

    Examples
    --------
    >>> x, y = [1, 2, 4, 7], [2, 1, 5, 9]
    >>> print(es.jackknife((x, y), es.resampling.WelchT()).statistic.round(4))
    -0.3361
    """

    def __init__(self) -> None:
        super().__init__(MeanAndError())

    def __repr__(self) -> str:
        return "WelchT()"

    def _combine(self, origins: Sequence[Values], first: Floats, second: Floats) -> Floats:
        difference = (origins[0][0] - origins[1][0]) + (first[0] - second[0])
        return np.where(difference == 0, 0, difference / np.hypot(first[1], second[1]))


class _Contrasted(Source):
    statistic: Contrast

    def __init__(self, statistic: Contrast, samples: Samples, run: Run) -> None:
        self.statistic, self.samples = statistic, samples
        self.paired, width = len(samples.layouts) == 1, statistic.of.n_columns
        by_unit = samples.by_unit or self.paired
        self.first, self.second = (
            statistic.of._bind(
                replace(samples, arrays=side, layouts=[layout], by_unit=by_unit), run
            )
            for side, layout in [
                (samples.arrays[:width], samples.layouts[0]),
                (samples.arrays[width:], samples.layouts[-1]),
            ]
        )
        self.value = self._combine(self.first.value, self.second.value)
        self.quick_jackknife = self.first.quick_jackknife and self.second.quick_jackknife

    def _combine(self, first: Floats, second: Floats) -> Floats:
        return self.statistic._combine((self.first.origin, self.second.origin), first, second)

    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        # Paired sides follow one plan by the same route, and so see the same resamples.
        first = self.first.replicates(plans[:1], count, run)
        return self._combine(first, self.second.replicates(plans[-1:], count, run))

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        (first,), (second,) = self.first.leave_one_out(run), self.second.leave_one_out(run)
        if self.paired:
            return [first._replace(values=self._combine(first.values, second.values))]
        return [
            first._replace(values=self._combine(first.values, self.second.value)),
            second._replace(values=self._combine(self.first.value, second.values)),
        ]
