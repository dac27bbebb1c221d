"""The kinds of built-in statistic."""

from abc import abstractmethod
from typing import ClassVar

from estimand.resampling.samples import Samples
from estimand.resampling.sources import Run, Statistic, WeightedSource


class CompiledStatistic(Statistic):
    """A statistic that is resampled by kernels."""

    @property
    @abstractmethod
    def _arity(self) -> tuple[int, int]:
        """The number of samples that it takes, and of paired columns in each."""

    @property
    def _smooth(self) -> bool:
        """Whether the jackknife estimates its variance consistently."""
        return True


class OneSampleStatistic(CompiledStatistic):
    n_columns: ClassVar[int] = 1

    @property
    def _arity(self) -> tuple[int, int]:
        return 1, self.n_columns

    @abstractmethod
    def _bind(self, samples: Samples, run: Run) -> WeightedSource: ...
