"""What an interval needs from a statistic and its data, however it is computed."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from estimand._core.typing import Floats, Key


class Run(NamedTuple):
    """How to spend the work."""

    workers: int | None
    progress: str | None


class LeaveOneOut(NamedTuple):
    """One sample's jackknife values along the last axis, each occurring `counts` times."""

    values: Floats
    counts: Floats | None = None


class Source(ABC):
    """A statistic bound to its data. The leading axes of each result are the statistic's own.

    Attributes
    ----------
    estimate : ndarray
        The statistic of the data.
    noise : ndarray
        How far rounding can part two values that are equal in exact arithmetic.
    """

    estimate: Floats
    noise: Floats

    @abstractmethod
    def replicates(self, keys: Key, n_resamples: int, run: Run) -> Floats:
        """The statistic of each resample, along the last axis; there is a key for each sample."""

    @abstractmethod
    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        """The jackknife values of each independent sample."""
