"""The empirical distribution function."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.results import Interval
from estimand._core.typing import Array, Data, Floats, Indices, Values
from estimand.empirical import _survival, crossing, weighting
from estimand.empirical.curves import band_around
from estimand.empirical.integers import exceeds_floats, with_exact_integers
from estimand.empirical.levels import Levels


class Share(NamedTuple):
    """An empirical probability and its standard error."""

    probability: Values
    se: Values


@dataclass(frozen=True, repr=False, eq=False)
class ECDF:
    """A right-continuous step function, made by `ecdf`. Call it to evaluate it.

    Attributes
    ----------
    n : int or None
        The number of observations; None under `weights`, which do not give one.

    Examples
    --------
    >>> es.ecdf([3, 1, 2, 2]).probabilities
    array([0.25, 0.75, 1.  ])
    """

    n: int | None
    _sorted: Array
    _cumulative: Floats | None
    _workers: int | None

    def __call__(self, t: Data) -> Values:
        """The share of the sample that is at most `t`; NaN where `t` is."""
        points = self._sorted
        queries = checks.reals("t", t) if checks.mask_of(t) is None else checks.floats("t", t)
        flat = queries.ravel()
        if points.dtype.kind == "f":
            counts = sorting.count_at_most(points, flat := checks.contiguous(flat), self._workers)
        else:
            counts, flat = _count_integers(points, flat), checks.contiguous(flat)
        shares = np.empty(queries.shape)
        _survival.shares_at(self._cumulative, len(points), flat, counts, shares.ravel())
        return shares[()]

    def _run_ends(self) -> Indices:
        last = np.ones(len(self._sorted), dtype=bool)
        np.not_equal(self._sorted[1:], self._sorted[:-1], out=last[:-1])
        return last.nonzero()[0]

    @cached_property
    def points(self) -> Array:
        """The distinct values of the sample, in order."""
        distinct: Array = self._sorted[self._run_ends()]
        return distinct

    @cached_property
    def probabilities(self) -> Floats:
        """The function's value at each of `points`."""
        if self._cumulative is not None:
            return np.asarray(self._cumulative[self._run_ends()] / self._cumulative[-1])
        shares = self._run_ends() + 1.0
        shares /= len(self._sorted)
        return shares

    def quantile(self, p: Data) -> Values:
        """The smallest value of the sample at which the function reaches `p`."""
        levels = Levels.checked("p", p, "inverted_cdf")
        if self._cumulative is None:
            values = self._sorted[levels.positions(len(self._sorted))[0]]
        else:
            counts = self.n is not None
            values = levels.of_weighted(self._sorted[None], self._cumulative[None], counts)
        return values.reshape(levels.shape)[()]

    def probability(self, low: Data, high: Data) -> Share:
        """The share of the sample above `low` and at most `high`, and its standard error.

        The error is NaN under `weights`.
        """
        share = np.maximum(self(high) - self(low), 0)
        return Share(share, np.sqrt(share * (1 - share) / (self.n or np.nan)))

    def confidence_band(
        self, t: Data = None, *, confidence_level: float = 0.95, method: str = "dkw"
    ) -> Interval:
        """A band that holds the whole true distribution function, at any sample size.

        Parameters
        ----------
        t : array_like, optional
            Where to evaluate the band; by default at `points`.
        confidence_level : float
        method : {"dkw", "ks", "local_levels"}
            The Dvoretzky-Kiefer-Wolfowitz inequality with Massart's constant; the narrowest band
            of constant width, from Kolmogorov's law at this n; or equal local levels, which is
            much narrower in the tails and a little wider in the middle. The last two have exactly
            the stated level if the true law is continuous, and more if not.
        """
        level, n = checks.confidence_level(confidence_level), self.n
        method = checks.option("method", method, ("dkw", "ks", "local_levels"))
        if n is None:
            raise ValueError(
                "a band needs a sample size, which weights do not give; "
                "if they count repeated values, pass them as frequencies"
            )
        centre = self.probabilities if t is None else self(t)
        if method == "local_levels":
            limits = crossing.local_level_limits(n, crossing.local_level(n, level))
            counts = np.rint(np.nan_to_num(centre) * n).astype(np.intp)
            return Interval(limits[counts] + 0 * centre, 1 - limits[n - counts] + 0 * centre)
        radius = (crossing.dkw_radius if method == "dkw" else crossing.kolmogorov_radius)(n, level)
        return band_around(centre, radius)

    def __repr__(self) -> str:
        size = f"{len(self._sorted)} weighted values" if self.n is None else f"n={self.n}"
        return f"ECDF({size}, from {self._sorted[0]:.6g} to {self._sorted[-1]:.6g})"


def _count_integers(points: Array, queries: Array) -> Array:
    """Search in the dtype of `points`: NumPy would compare mixed dtypes as floats."""
    limits = np.iinfo(points.dtype)
    whole = np.floor(checks.contiguous(queries)) if queries.dtype.kind in "fb" else queries
    inside = (whole >= limits.min) & (whole < limits.max + 1)
    counts = np.searchsorted(points, np.where(inside, whole, 0).astype(points.dtype), side="right")
    return np.where(inside, counts, np.where(whole > 0, len(points), 0))


def ecdf(
    sample: Data,
    weights: Data = None,
    *,
    frequencies: Data = None,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> ECDF:
    """The empirical distribution function of a sample.

    Parameters
    ----------
    sample : array_like
        One-dimensional data. Masked entries are left out.
    weights : array_like, optional
        Non-negative weights. They give no sample size, and so no confidence band.
    frequencies : array_like, optional
        How often each value occurs.
    nan_policy : {"raise", "omit"}
        Whether a NaN is an error or is dropped, along with its weight.
    workers : int, optional
        The number of threads, also for evaluation; by default all.

    Returns
    -------
    ECDF
        A callable ``F``, with ``F.quantile(p)`` and ``F.confidence_band()``.

    Examples
    --------
    >>> F = es.ecdf([3, 1, 2, 2])
    >>> F([0, 2, 2.5])
    array([0.  , 0.75, 0.75])
    >>> F.confidence_band(confidence_level=0.5).low.round(3)
    array([0.   , 0.334, 0.584])
    """
    threads.check_workers(workers)
    nan_policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    name, given = weighting.chosen(weights, frequencies)
    plain = type(sample) is np.ndarray and sample.ndim == 1 and sample.dtype.kind == "f"
    if plain and given is None and 0 < len(sample) < 1 << 16:
        # Sorting shows whether there is a NaN, which spares a short sample the search for one.
        points = sorting.sort(sample, workers)
        if points[-1] == points[-1]:
            return ECDF(len(points), points, None, workers)
    sample = with_exact_integers(sample, nan_policy)
    x = checks.vector("sample", checks.reals("sample", sample))
    mask = checks.mask_of(sample)
    keep, mass = checks.rows_with_weight("sample", x, mask, name, given, nan_policy)
    if keep is not None:
        x = x[keep]
    if len(x) == 0:
        raise ValueError("sample has no observations" + ("" if given is None else f" with {name}"))

    if mass is None:
        exact = exceeds_floats(x.dtype, x)
        if not exact and (tied := sorting.few_distinct(x, workers)) is not None:
            return ECDF(len(x), tied[0], np.cumsum(tied[1]), workers)
        return ECDF(len(x), np.sort(x) if exact else sorting.sort(x, workers), None, workers)
    counts = name == "frequencies"
    ordered, cumulative = weighting.sort_and_accumulate(x[None], mass[None], counts, workers)
    return ECDF(int(cumulative[0, -1]) if counts else None, ordered[0], cumulative[0], workers)
