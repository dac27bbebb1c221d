"""The Kaplan-Meier estimate from right-censored times."""

import math
from dataclasses import dataclass

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Indices, Values
from estimand.empirical import _survival
from estimand.empirical.curves import SurvivalCurve, band_around, records


def _bridge_quantile(end: float, level: float) -> float:
    """The quantile of the largest size of a Brownian bridge on [0, end] (Hall and Wellner)."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    k, spread = np.arange(-200, 201), math.sqrt(end * (1 - end))

    def excess(x: float) -> float:
        centres = 2 * k * (1 - end)
        inside = ndtr(x * (centres + 1) / spread) - ndtr(x * (centres - 1) / spread)
        return float(((-1.0) ** k * np.exp(-2 * (k * x) ** 2)) @ inside) - level

    return float(brentq(excess, 0.1 * math.sqrt(end), 10 * math.sqrt(end), xtol=1e-14))


@dataclass(frozen=True, repr=False, eq=False)
class KaplanMeier(SurvivalCurve, Tabular):
    """The product-limit curve, made by `kaplan_meier`. Call it to evaluate it.

    Attributes
    ----------
    times, survival : ndarray
        The distinct times of events, and the estimate from each on.
    se : ndarray
        Greenwood's standard error; NaN where the estimate is 0.
    n_risk, n_event : ndarray
        How many were at risk just before each time, and how many failed at it.
    n : int
    follow_up : float
        The last time of any record. The data say nothing about later ones.

    Examples
    --------
    >>> es.kaplan_meier([1, 2, 4, 7], [1, 0, 1, 0]).n_risk
    array([4, 2])
    """

    se: Floats
    n_risk: Indices
    n_event: Indices
    follow_up: float

    def confidence_interval(
        self, t: Data = None, *, confidence_level: float = 0.95, method: str = "log-log"
    ) -> Interval:
        """Pointwise large-sample intervals at `t`, by default at `times`.

        Before the first event, and where the estimate is 0, Greenwood's variance gives no
        interval. There it is the binomial one for no failure, or no survivor, among those at risk.

        Parameters
        ----------
        t : array_like, optional
        confidence_level : float
        method : {"log-log", "log", "linear"}
            The scale on which the interval is symmetric. R's default is "log".
        """
        from scipy.special import ndtri

        method = checks.option("method", method, ("log-log", "log", "linear"))
        tail, level = (1 - checks.confidence_level(confidence_level)) / 2, self.survival
        radius = np.multiply.outer([1, -1], ndtri(tail) * self.se)
        with np.errstate(all="ignore"):
            if method == "linear":
                ends = level + radius
            elif method == "log":
                ends = level * np.exp(radius / level)
            else:
                ends = level ** np.exp(radius / (level * np.log(level)))
        low, high = np.clip(ends, 0, 1)
        if len(level) and level[-1] == 0:
            # Those at risk stand for a sample that is larger by the share who failed earlier.
            before, bound = (level[-2], high[-2]) if len(level) > 1 else (1, 1)
            low[-1], high[-1] = 0, min(1 - tail ** (before / self.n_risk[-1]), bound)
        return Interval(self._at(t, low, tail ** (1 / self._first_at_risk)), self._at(t, high, 1))

    @property
    def _first_at_risk(self) -> int:
        return int(self.n_risk[0]) if len(self.times) else self.n

    def confidence_band(self, t: Data = None, *, confidence_level: float = 0.95) -> Interval:
        """Hall and Wellner's large-sample band, which holds the whole curve up to the last event.

        It is given at `t`, by default at `times`, and without censoring it is Kolmogorov's band.
        See also `resampling.bootstrap_band`.
        """
        level, alive = checks.confidence_level(confidence_level), self.survival > 0
        if not alive.any():
            raise ValueError("a band needs an event that leaves some records at risk")
        survival = self.survival[alive]
        growth = 1 + self.n * (self.se[alive] / survival) ** 2
        unit = _bridge_quantile(1 - 1 / growth[-1], level) / math.sqrt(self.n)
        widths = np.pad(survival * growth, (0, len(alive) - len(survival)), mode="edge")
        centre, radius = self(t), unit * self._at(t, widths, 1)
        return band_around(centre, radius)

    def quantile_interval(
        self, p: Data = 0.5, *, confidence_level: float = 0.95, method: str = "log-log"
    ) -> Interval:
        """Brookmeyer and Crowley's interval for a quantile, from `confidence_interval`.

        An end that follow-up does not reach is infinite above, and `follow_up` below.
        """
        ends = self.confidence_interval(confidence_level=confidence_level, method=method)
        low, high = (self._first_reaching(end, p) for end in ends)
        return Interval(np.minimum(low, self.follow_up), high)

    def summary(self, *, confidence_level: float = 0.95, method: str = "log-log") -> Table:
        """The life table, with pointwise intervals."""
        low, high = self.confidence_interval(confidence_level=confidence_level, method=method)
        columns: dict[str, Values] = {"at risk": self.n_risk, "events": self.n_event}
        columns |= {"survival": self.survival, "se": self.se, "low": low, "high": high}
        return Table("Kaplan-Meier estimate", [f"{t:.8g}" for t in self.times], columns)

    def _cells(self) -> Floats:
        """The counts of the kinds of record that the estimate tells apart."""
        cells = np.empty(2 * len(self.times) + 1)
        cells[1::2] = self.n_event
        cells[::2] = np.append(self.n, self.n_risk - self.n_event) - np.append(self.n_risk, 0)
        return cells

    def _refit(self, cells: Floats) -> Floats:
        """The curve at `times` for each row of other counts."""
        curves = np.empty((len(cells), len(self.times)))
        _survival.product_limits(cells, self.n, curves)
        return curves


def kaplan_meier(
    time: Data,
    event: Data = None,
    *,
    frequencies: Data = None,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> KaplanMeier:
    """The Kaplan-Meier estimate of a survival function from right-censored times.

    Parameters
    ----------
    time : array_like
    event : array_like, optional
        True or 1 where the event was seen, and False or 0 where the time is censored. At a tie,
        events come first. By default nothing is censored.
    frequencies : array_like, optional
        How often each record occurs.
    nan_policy : {"raise", "omit"}
    workers : int, optional

    Returns
    -------
    KaplanMeier
        A callable curve with `times`, `survival`, `se`, quantiles, intervals and a band.

    Examples
    --------
    >>> curve = es.kaplan_meier([1, 2, 4, 7, 11], [1, 0, 1, 0, 1])
    >>> curve.times, curve.survival.round(4)
    (array([ 1.,  4., 11.]), array([0.8   , 0.5333, 0.    ]))
    >>> print(curve.quantile(0.25))
    4.0
    """
    threads.check_workers(workers)
    arrays, counts = records({"time": time, "event": event}, frequencies, nan_policy)
    time, event = arrays["time"], arrays.get("event")
    n = cut = len(time)
    whole = None
    if counts is not None:
        if not (n := int(counts.sum())) <= 2**53:
            raise ValueError("frequencies must sum to at most 2**53")
        order = sorting.sort_with_order(time, workers)[1]
        if event is not None:
            order, cut = order[np.argsort(~event[order], kind="stable")], int(event.sum())
        times, whole = time[order], counts[order].astype(np.intp)
    elif event is None:
        times = sorting.sort(time, workers)
    else:
        # Sorting the two kinds apart is several times faster than sorting with the flags attached.
        times = np.empty(n)
        cut = _survival.split_by_event(time, event.view(np.uint8), times)
        if sorting.is_sorted(time):
            times[cut:] = times[cut:][::-1]
        elif n < 1 << 16:
            times[:cut].sort()
            times[cut:].sort()
        else:
            threads.run(np.ndarray.sort, [times[:cut], times[cut:]], workers)
    last = float(max(times[cut - 1], times[-1]))
    sets, curve = np.empty((2, cut), dtype=np.intp), np.empty((2, cut))
    size = _survival.product_limit(times, cut, whole, n, sets, curve)
    times, sets, curve = times[:size], sets[:, :size], curve[:, :size]
    if 2 * size < len(time):
        times, sets, curve = times.copy(), sets.copy(), curve.copy()
    return KaplanMeier(times, curve[0], n, curve[1], sets[0], sets[1], last)
