"""Grenander's estimate of a density that never rises."""

import math
from dataclasses import dataclass

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.typing import Data, Floats, Values
from estimand.empirical import _masses, weighting
from estimand.empirical.curves import records


@dataclass(frozen=True, repr=False, eq=False)
class Grenander:
    """A step density, made by `grenander`. Call it to evaluate it.

    Attributes
    ----------
    knots : ndarray
        The origin, and the right end of each step.
    heights : ndarray
        The density on each ``(knots[j], knots[j + 1]]``.
    probabilities : ndarray
        The distribution function at `knots`, where it meets the ECDF.

    Examples
    --------
    >>> es.empirical.grenander([1, 3, 4, 8]).cdf([1, 6])
    array([0.25 , 0.875])
    """

    knots: Floats
    heights: Floats
    probabilities: Floats

    def __call__(self, t: Data) -> Values:
        queries = checks.floats("t", t)
        step = np.searchsorted(self.knots[1:], queries)
        values = np.where(queries < self.knots[0], 0, np.append(self.heights, 0)[step])
        return np.where(np.isnan(queries), np.nan, values)[()]

    def cdf(self, t: Data) -> Values:
        """The distribution function: the least concave majorant of the ECDF."""
        return np.interp(checks.floats("t", t), self.knots, self.probabilities)

    def __repr__(self) -> str:
        low, high = self.knots[[0, -1]]
        return f"Grenander({len(self.heights)} steps, from {low:.6g} to {high:.6g})"


def grenander(
    x: Data,
    *,
    origin: float = 0.0,
    weights: Data = None,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> Grenander:
    """The maximum-likelihood estimate of a density that never rises after `origin`.

    It converges at the rate n ** (1/3), and the ordinary bootstrap fails for it; see
    `resampling.MOutOfN`.

    Parameters
    ----------
    x : array_like
        Values above `origin`. One at it would make the likelihood unbounded.
    origin : float
    weights : array_like, optional
    nan_policy : {"raise", "omit"}
    workers : int, optional

    Examples
    --------
    >>> f = es.empirical.grenander([1, 3, 4, 8])
    >>> f.knots, 1 / f.heights
    (array([0., 1., 4., 8.]), array([ 4.,  6., 16.]))
    """
    threads.check_workers(workers)
    if type(origin) is not float or not math.isfinite(origin):
        checks.finite("origin", np.array(origin := checks.number("origin", origin)))
    arrays = records({"x": x, "weights": weights}, None, nan_policy)[0]
    values, masses, below = arrays["x"], arrays.get("weights"), None
    if masses is None:
        ordered = sorting.sort(values, workers)
    elif not masses.any():
        raise ValueError("x has no observations with weights")
    else:
        rows = masses > 0
        found = weighting.sort_and_accumulate(
            values[None, rows], masses[None, rows], False, workers
        )
        ordered, below = found[0][0], found[1][0]
    if not ordered[0] > origin:
        checks.require(values > origin, "x", values, f"it must lie above the origin, {origin}")
    table = _masses.concave_majorant(ordered, below, origin)
    return Grenander(table[0], table[1, 1:], table[2])
