"""Kernel density estimates, and the uncertainty of a sample quantile."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.empirical import _kernel_sums
from estimand.empirical.curves import records
from estimand.empirical.gridding import KERNELS, GriddedDensity, Gridder
from estimand.empirical.quantiles import order_statistics, quantile

Kernel = Callable[[Floats], Values]


def _gaussian(u: Floats) -> Floats:
    u *= u
    u *= -0.5
    u -= math.log(2 * math.pi) / 2
    return np.exp(u, out=u)


def _silverman(sd: Values, quartile_range: Values, n: Values) -> Values:
    # Ties can close the quartiles, but the bandwidth must stay positive.
    return 0.9 * np.where(quartile_range > 0, np.minimum(sd, quartile_range / 1.34), sd) * n**-0.2


def rule_of_thumb(rows: Floats) -> Floats:
    """Silverman's bandwidth for each row."""
    n = rows.shape[1]
    low, high = (
        quantile(rows, [0.25, 0.75], axis=1)
        if len(rows) > 1
        else np.array([[quantile(rows, 0.25)], [quantile(rows, 0.75)]])
    )
    # A quartile is within two standard deviations of the mean, so these sums barely cancel.
    with np.errstate(over="ignore", invalid="ignore"):
        sd = _deviation(rows, low)
        if not (safe := (sd > 1e-140) & (sd < 1e140)).all():
            unit = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=1))[1] - 1)
            sd = np.where(safe, sd, _deviation(rows / unit[:, None], low / unit) * unit)
        return np.asarray(_silverman(sd, high - low, n))


def _deviation(rows: Floats, origins: Floats) -> Floats:
    n, total, squares = rows.shape[1], np.zeros(len(rows)), np.zeros(len(rows))
    for part in threads.split(n, 1 << 15):
        gaps = rows[:, part] - origins[:, None]
        total += gaps.sum(axis=1)
        squares += np.einsum("ij,ij->i", gaps, gaps)
    return np.asarray(np.sqrt((squares - total * (total / n)) / max(n - 1, 1)))


def density_at(rows: Floats, points: Floats, bandwidths: Floats) -> Floats:
    """Each row's Gaussian density estimate at its own point."""
    if len(rows) == 1:
        sums, shape = np.zeros(1), KERNELS["gaussian"].shape
        given = checks.contiguous(rows[0]), None, checks.contiguous(points)
        _kernel_sums.at_queries(shape, bandwidths[0], *given, sums)
        return np.asarray(sums / rows.shape[1] / bandwidths)
    gaps = (rows - points[:, None]) / bandwidths[:, None]
    return np.asarray(_gaussian(gaps).mean(axis=1) / bandwidths)


@dataclass(frozen=True, repr=False, eq=False)
class KernelDensity:
    """A density estimate, made by `kernel_density`. Call it to evaluate it.

    Attributes
    ----------
    bandwidth : float

    Examples
    --------
    >>> es.empirical.kernel_density([0, 10], 1).modes().round(3) + 0
    array([ 0., 10.])
    """

    bandwidth: float
    _points: Floats
    _range: tuple[float, float]
    # They sum to 1; None if they are equal.
    _masses: Floats | None
    _kernel: str | Kernel
    _workers: int | None

    @property
    def _divisor(self) -> float:
        return self.bandwidth * (len(self._points) if self._masses is None else 1)

    def __call__(self, t: Data) -> Values:
        """The exact sum over the sample at each `t`. For many points `grid` is far faster."""
        queries = checks.floats("t", t)
        flat, kernel, masses = checks.contiguous(queries.ravel()), self._kernel, self._masses
        points, sums = self._points, np.zeros(len(flat))

        def task(part: slice) -> None:
            if isinstance(kernel, str):
                shape = KERNELS[kernel].shape
                _kernel_sums.at_queries(
                    shape, self.bandwidth, points, masses, flat[part], sums[part]
                )
                return
            for block in threads.split(len(points), 4096):
                with np.errstate(over="ignore"):
                    terms = np.asarray(kernel((flat[part, None] - points[block]) / self.bandwidth))
                sums[part] += terms.sum(axis=1) if masses is None else terms @ masses[block]

        size = 2**20 // len(points) if isinstance(kernel, str) else 2**16 // min(len(points), 4096)
        threads.run(task, threads.split(len(flat), size), self._workers, "density")
        return (sums / self._divisor).reshape(queries.shape)[()]

    def grid(
        self, size: int = 1024, limits: Data = None, *, tolerance: float = 1e-4
    ) -> GriddedDensity:
        """The density at evenly spaced points, in time linear in the sample size.

        Parameters
        ----------
        size : int
        limits : (low, high), optional
            By default the range of the sample, and four bandwidths more on each side; one for a
            kernel that ends there.
        tolerance : float
            The largest error allowed besides rounding, as a share of the highest density on or
            near the grid. A callable kernel is summed exactly, with `size` terms for each point.

        Returns
        -------
        GriddedDensity
            The `points`, the `density`, and a bound on its `error` that holds for any data.

        Examples
        --------
        >>> x = np.random.default_rng(1).normal(size=100_000)
        >>> f = es.empirical.kernel_density(x)
        >>> points, density, error = f.grid(200)
        >>> print(np.abs(density - f(points)).max() < error < 1e-4 * density.max())
        True
        """
        size = checks.count("size", size, 2)
        tolerance = tolerance if type(tolerance) is float else checks.number("tolerance", tolerance)
        if not 1e-12 <= tolerance < 1:
            raise ValueError(f"tolerance must lie between 1e-12 and 1, not {tolerance}")
        facts = KERNELS[self._kernel] if isinstance(self._kernel, str) else None
        if limits is None:
            margin = self.bandwidth * (4 if facts is None else min(facts.reach, 4))
            low, high = self._range[0] - margin, self._range[1] + margin
        elif (ends := checks.floats("limits", limits)).shape != (2,):
            raise ValueError(f"limits must be a pair (low, high), not {limits}")
        else:
            low, high = ends.tolist()
        if not 0 < high - low < np.inf:
            raise ValueError(f"limits must be finite, with low < high, not {low} and {high}")
        points = np.empty(size)
        _kernel_sums.space_evenly(low, high, points)
        if facts is None:
            return GriddedDensity(points, self(points), 0.0)
        gridder = Gridder(facts, self.bandwidth, self._points, self._masses, self._workers)
        sums, error = gridder.sums(points, tolerance)
        return GriddedDensity(points, sums / self._divisor, float(error / self._divisor))

    def modes(self) -> Floats:
        """The local maxima, in order."""
        step, origin = self.bandwidth / 8, self._points[0]
        cells = np.unique(np.round((self._points - origin) / step))
        grid = origin + step * np.unique(np.add.outer(cells, np.arange(-12, 13)))
        heights = self(grid)
        peaks = grid[1:-1][(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]
        for _ in range(12):
            around = peaks[:, None] + step * np.linspace(-1, 1, 9)
            peaks, step = around[np.arange(len(peaks)), self(around).argmax(axis=1)], step / 4
        return np.asarray(peaks)

    def __repr__(self) -> str:
        return f"KernelDensity({len(self._points)} points, bandwidth={self.bandwidth:.6g})"


def _kept(x: Floats, workers: int | None) -> tuple[Floats, tuple[float, float]]:
    """A copy and its range from one pass. The range is NaN unless all values are finite."""
    copy = np.empty(len(x))
    if len(x) < 1 << 18:
        return copy, _kernel_sums.copy_with_range(x, copy)
    parts = sorting.chunks_of(len(x))
    ends = threads.run(lambda c: _kernel_sums.copy_with_range(x[c], copy[c]), parts, workers)
    return copy, (float(np.min(ends)), float(np.max(ends)))


def kernel_density(
    x: Data,
    bandwidth: float | None = None,
    *,
    weights: Data = None,
    kernel: str | Kernel = "gaussian",
    nan_policy: str = "raise",
    workers: int | None = None,
) -> KernelDensity:
    """A kernel estimate of a density on the line.

    Parameters
    ----------
    x : array_like
    bandwidth : float, optional
        By default ``0.9 * min(sd, IQR / 1.34) * n ** -0.2``, with the effective n under weights.
    weights : array_like, optional
        The mass of each point.
    kernel : {"gaussian", "epanechnikov", "triangular"} or callable
        The bandwidth is the Gaussian's standard deviation, and the half-width of the others.
    nan_policy : {"raise", "omit"}
    workers : int, optional

    Returns
    -------
    KernelDensity
        A callable ``f``, with ``f.grid()`` and ``f.modes()``.

    Examples
    --------
    >>> print(es.empirical.kernel_density([1, 2, 4, 7, 11], 2)(4).round(7))
    0.0900821
    """
    threads.check_workers(workers)
    checks.option("nan_policy", nan_policy, ("raise", "omit"))
    masses, ends = None, (np.nan, np.nan)
    if weights is None and type(x) is np.ndarray and x.ndim == 1 and len(x):
        points, ends = _kept(checks.contiguous(checks.reals("x", x)), workers)
    if math.isnan(ends[0]):
        arrays = records({"x": x, "weights": weights}, None, nan_policy)[0]
        (points, ends), masses = _kept(arrays["x"], workers), arrays.get("weights")
    if masses is not None:
        if not masses.any():
            raise ValueError("x has no observations with weights")
        masses = masses / masses.max()
        masses /= masses.sum()
    if bandwidth is not None:
        width = bandwidth if isinstance(bandwidth, float) else checks.number("bandwidth", bandwidth)
    elif masses is None:
        width = rule_of_thumb(points[None])[0]
    else:
        low, high = quantile(points, [0.25, 0.75], method="inverted_cdf", weights=masses)
        unit = max(-ends[0], ends[1]) or 1
        n, gaps = 1 / (masses * masses).sum(), (points - low) / unit
        sd = unit * math.sqrt(
            ((gaps - (gaps * masses).sum()) ** 2 * masses).sum() * n / max(n - 1, 1)
        )
        width = _silverman(sd, high - low, n)
    if not 0 < width < np.inf:
        raise ValueError(f"bandwidth must be finite and > 0, not {width}; constant data need one")
    if callable(kernel):
        return KernelDensity(float(width), points, ends, masses, kernel, workers or 1)
    name = checks.option("kernel", kernel, KERNELS)
    return KernelDensity(float(width), points, ends, masses, name, workers)


class QuantileEstimate(NamedTuple):
    """A sample quantile, its standard error, and an interval between two order statistics.

    Examples
    --------
    >>> es.empirical.quantile_estimate(np.arange(1, 21)).ranks
    (6, 15)
    """

    quantile: float
    se: float
    confidence_interval: Interval
    ranks: tuple[int, int]
    coverage: float


def quantile_estimate(
    x: Data, p: float = 0.5, confidence_level: float = 0.95, *, nan_policy: str = "raise"
) -> QuantileEstimate:
    """A quantile by the inverse ECDF, with a standard error and a distribution-free interval.

    The error is ``sqrt(p (1 - p) / n)`` over a kernel estimate of the density. The interval misses
    on each side with at most half the allowed probability; its `coverage` is exact for a continuous
    law, and a lower bound for others. An end is infinite if the sample is too small to give it.

    Examples
    --------
    >>> found = es.empirical.quantile_estimate(np.arange(1, 21))
    >>> print(found.ranks, round(found.coverage, 7))
    (6, 15) 0.9586105
    """
    # Imported here, since a plain quantile must not pay for SciPy.
    from scipy.special import betainc, betaincc

    miss, level = 1 - checks.confidence_level(confidence_level), checks.number("p", p)
    if not 0 < level < 1:
        raise ValueError(f"p must lie between 0 and 1, not {p}")
    data = records({"x": x}, None, nan_policy)[0]["x"]
    n, value = len(data), quantile(data, level, method="inverted_cdf")

    def below(rank: int) -> float:
        """The probability that fewer than `rank` observations lie under the true quantile."""
        return float(betaincc(rank, n - rank + 1, level)) if rank else 0.0

    def above(rank: int) -> float:
        return float(betainc(rank, n - rank + 1, level)) if rank <= n else 0.0

    first = bisect_right(range(n + 1), miss / 2, key=below) - 1
    last = n + 2 - bisect_right(range(n + 1, 0, -1), miss / 2, key=above)
    low, high = (order_statistics(data, rank) for rank in (max(first, 1), min(last, n)))
    interval = Interval(low if first else -np.inf, high if last <= n else np.inf)
    width, se = rule_of_thumb(data[None]), np.nan
    if width[0] > 0:
        se = (
            math.sqrt(level * (1 - level) / n) / density_at(data[None], np.array([value]), width)[0]
        )
    else:
        warn("x is constant, so its quantile has no standard error")
    return QuantileEstimate(
        float(value), se, interval, (first, last), 1 - below(first) - above(last)
    )
