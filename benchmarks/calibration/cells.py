"""What a calibration study is made of. Each file levels_<subject>.py lists its CELLS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LEVEL = 0.05
KINDS = {
    "exact": "errs at the nominal rate, at every n",
    "conservative": "errs at most at that rate, at every n",
    "asymptotic": "errs at that rate for large n, to within a tenth of it",
    "asymptotic bound": "errs at most at that rate for large n, to within a tenth of it",
}


@dataclass(frozen=True)
class Cell:
    """One interval, band or test, on data for which it is meant.

    Attributes
    ----------
    errs : callable
        ``errs(rng, n)``, or if `batched` ``errs(rng, size, n)``, says whether a 95% set missed or
        a 5% test rejected a true null. A randomised test gives its probability of rejecting.
    replicates : int
        Enough for each n to take a second or so.
    """

    name: str
    kind: str
    errs: Callable
    sizes: tuple[int, int] = (10, 1000)
    replicates: int = 4000
    batched: bool = False


def misses(interval, truth):
    """A NaN end is a miss."""
    low, high = interval
    return ~(np.less_equal(low, truth) & np.less_equal(truth, high))


def rejects(test):
    return test.pvalue <= LEVEL
