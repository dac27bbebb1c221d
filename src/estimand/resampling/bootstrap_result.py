"""The result of a bootstrap."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Floats, Values
from estimand.resampling import intervals
from estimand.resampling.intervals import Replicates
from estimand.resampling.schemes import METHODS, Scheme

ALTERNATIVES = ("two-sided", "less", "greater")


def check_method(method: str | None, scheme: type[Scheme]) -> str:
    if method is None:
        return scheme._methods[0]
    if isinstance(method, str) and method.lower() == "studentised":
        method = "studentized"
    method = checks.option("method", method, METHODS)
    if method not in scheme._methods:
        raise ValueError(
            f"the {method!r} interval does not suit the {scheme.__name__} scheme; method must be "
            f"one of {', '.join(map(repr, scheme._methods))}"
        )
    return method


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapResult(Tabular):
    """The result of `bootstrap`. It keeps the replicates, and nothing of the data.

    Attributes
    ----------
    confidence_interval : Interval
    bootstrap_distribution : ndarray
        The statistic of each resample, along the last axis.
    standard_error : float or ndarray
        Their standard deviation: with divisor ``n_resamples - 1`` unless `exact`, and rescaled to
        the whole sample if resamples are smaller.
    statistic : float or ndarray
        The statistic of the data.
    n_nonfinite : int or ndarray
        How many replicates are NaN or infinite. None is dropped: a NaN makes the interval NaN.
    method, confidence_level, alternative
        Those of `confidence_interval`.
    exact : bool
        Whether all resamples were enumerated.

    Examples
    --------
    >>> result = es.bootstrap(([1, 2, 4, 7, 11],), np.mean, n_resamples=np.inf)
    >>> print(result.standard_error.round(4))
    1.6248
    """

    confidence_interval: Interval
    bootstrap_distribution: Floats
    standard_error: Values
    statistic: Values
    n_nonfinite: Values
    method: str
    confidence_level: float
    alternative: str
    exact: bool
    _replicates: Replicates
    _scheme: type[Scheme]
    _names: list[str] | None

    @classmethod
    def _of(
        cls,
        replicates: Replicates,
        scheme: type[Scheme],
        method: str,
        confidence_level: float,
        alternative: str,
        exact: bool,
        names: list[str] | None = None,
    ) -> Self:
        ends = intervals.ends(replicates, method, _tail(confidence_level, alternative), exact)
        if alternative != "two-sided":
            side = int(alternative == "greater")
            ends[..., side] = np.inf if side else -np.inf
        values = replicates.values
        spread = intervals.standard_deviation(values, int(not exact))
        n_nonfinite = np.zeros(values.shape[:-1], dtype=np.intp)[()]
        if not np.isfinite(spread).all():
            n_nonfinite = (~np.isfinite(values)).sum(axis=-1)
        _report(replicates, method, ends, spread, n_nonfinite)
        return cls(
            Interval(ends[..., 0][()], ends[..., 1][()]),
            values,
            (replicates.rescaling * spread)[..., 0][()],
            replicates.estimate[..., 0][()],
            n_nonfinite,
            *(method, confidence_level, alternative, exact, replicates, scheme, names),
        )

    @property
    def monte_carlo_error(self) -> Interval:
        """The standard error of each end that comes from the finite number of resamples."""
        tail = _tail(self.confidence_level, self.alternative)
        errors = intervals.monte_carlo_errors(self._replicates, self.method, tail)
        fixed = np.array([self.alternative == "less", self.alternative == "greater"]) | self.exact
        return Interval(*np.moveaxis(np.where(fixed, 0, errors), -1, 0))

    @property
    def bias(self) -> Values:
        """The mean of the replicates less the value that they estimate."""
        values, _, truth, rescaling = self._replicates[:4]
        with np.errstate(invalid="ignore"):
            return (rescaling * (values - truth)).mean(axis=-1)

    @property
    def covariance(self) -> Values:
        """The covariance matrix of a statistic's entries."""
        values = self._replicates.rescaling * (self.bootstrap_distribution - self._replicates.truth)
        return np.cov(values.reshape(-1, values.shape[-1]), ddof=int(not self.exact))[()]

    @property
    def acceleration(self) -> Values:
        """The acceleration of the BCa interval."""
        self._require("bca")
        return self._replicates.acceleration[..., 0][()]

    @property
    def pivots(self) -> Floats:
        """Each replicate's error over its own standard error."""
        self._require("studentized")
        return self._replicates.pivots()

    def _require(self, method: str) -> None:
        if method == "bca" and not self._replicates.acceleration.size:
            raise ValueError(
                "BCa needs a jackknife of the data, which this result has not run; repeat the call "
                "with method='BCa', n_resamples=0 and bootstrap_result set to this result"
            )
        if method == "studentized" and not self._replicates.errors.size:
            raise ValueError(
                "a studentised interval needs a standard error for each resample; call bootstrap "
                "with method='studentized' or with standard_error"
            )

    def interval(
        self,
        confidence_level: float | None = None,
        *,
        method: str | None = None,
        alternative: str | None = None,
        nan_policy: str = "propagate",
    ) -> Interval:
        """Another interval from the same replicates; what is not given stays as it was.

        With ``nan_policy="omit"`` it is that of the resamples whose statistic is not NaN.

        Examples
        --------
        >>> result = es.bootstrap(([1, 2, 4, 7, 11],), np.mean, n_resamples=np.inf)
        >>> np.round(result.interval(0.95, method="percentile"), 6)
        array([2. , 8.4])
        """
        method = check_method(self.method if method is None else method, self._scheme)
        self._require(method)
        level = self.confidence_level if confidence_level is None else confidence_level
        side = self.alternative if alternative is None else alternative
        options = (checks.confidence_level(level), checks.option("alternative", side, ALTERNATIVES))

        def of(replicates: Replicates) -> Interval:
            return self._of(
                replicates, self._scheme, method, *options, self.exact
            ).confidence_interval

        if checks.option("nan_policy", nan_policy, ("propagate", "omit")) == "propagate":
            return of(self._replicates)
        ends = np.full((*np.shape(self.statistic), 2), np.nan)
        for index in np.ndindex(ends.shape[:-1]):
            one = Replicates(*(field[index] for field in self._replicates))
            kept = ~np.isnan(one.values)
            if one.errors.size:
                kept &= ~np.isnan(one.errors) | (method != "studentized")
                one = one._replace(errors=one.errors[kept])
            if kept.any():
                ends[index] = of(one._replace(values=one.values[kept]))
        return Interval(ends[..., 0][()], ends[..., 1][()])

    def summary(self) -> Table:
        """The estimate, bias, standard error and interval of each entry of the statistic."""
        shape = np.shape(self.statistic)
        rows = self._names or [", ".join(map(str, i)) or "statistic" for i in np.ndindex(shape)]
        columns: dict[str, Any] = {
            "estimate": self.statistic,
            "bias": self.bias,
            "se": self.standard_error,
            **self.confidence_interval._asdict(),
            "mc error": np.maximum(*self.monte_carlo_error),
            "not finite": self.n_nonfinite,
        }
        title = (
            f"Bootstrap: {100 * self.confidence_level:g}% {self.method.replace('bca', 'BCa')} "
            f"interval from {self.bootstrap_distribution.shape[-1]:,} resamples"
        )
        return Table(title, rows, {name: np.ravel(column) for name, column in columns.items()})

    def __repr__(self) -> str:
        estimate, error, low, high = map(
            brief, (self.statistic, self.standard_error, *self.confidence_interval)
        )
        return (
            f"BootstrapResult(statistic={estimate}, standard_error={error}, "
            f"confidence_interval=({low}, {high}))"
        )


def _tail(confidence_level: float, alternative: str) -> float:
    return (1 - confidence_level) / (1 + (alternative == "two-sided"))


def brief(value: Values) -> str:
    return np.array2string(np.asarray(value), precision=6, threshold=6)


def _report(
    replicates: Replicates, method: str, ends: Floats, spread: Floats, n_nonfinite: Values
) -> None:
    """Warn of the gravest thing that is amiss, for statistics that are not NaN themselves."""
    defined = ~np.isnan(replicates.estimate[..., 0])
    n = replicates.values.shape[-1]
    if count := (n_nonfinite * defined).sum():
        warn(
            f"{count} of {n * defined.sum()} bootstrap replicates are NaN or infinite; "
            "result.interval(nan_policy='omit') leaves out those that are NaN"
        )
    elif ((spread <= replicates.tolerance / 4)[..., 0] & defined).any():
        warn("every resample gives the same value, so the interval has no width and no meaning")
    elif method == "bca" and np.isnan(ends[defined]).any():
        warn(
            "the BCa interval is undefined, since all replicates lie on one side of the statistic "
            "or it has no leave-one-out values; try method='percentile'"
        )
    elif method == "studentized":
        if (unknown := ~(replicates.error > 0)[..., 0] & defined).any():
            ends[unknown] = np.nan
            warn("the standard error of the data is 0 or NaN, so there is no studentised interval")
        elif count := np.count_nonzero(np.isnan(replicates.errors[defined])):
            warn(f"{count} of {n * defined.sum()} resamples have a standard error of NaN")
        elif count := np.count_nonzero((replicates.errors == 0) & (replicates.pivots() == 0)):
            warn(f"{count} of {n * defined.sum()} pivots are 0/0, and were taken as 0")
