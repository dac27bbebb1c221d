"""Estimates and intervals from the model's distribution function at the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammainccinv, gammaincinv

from estimand._core import checks
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.estimation import newton
from estimand.estimation.likelihood import report
from estimand.estimation.result import Estimate, invert
from estimand.families import differences
from estimand.families.model import Model
from estimand.families.numerical import as_model
from estimand.families.samples import rows


def _sorted_levels(u: Data) -> Floats:
    levels = checks.vector("u", checks.floats("u", u))
    checks.require((levels >= 0) & (levels <= 1), "u", levels, "a cdf's values lie in [0, 1]")
    if not len(levels):
        raise ValueError("u has no values")
    return np.sort(levels)


def _gaps(ordered: Floats) -> Floats:
    return ordered - np.arange(0.5, len(ordered)) / len(ordered)


def _squared_gaps(ordered: Floats) -> float:
    gaps = _gaps(ordered)
    return float(1 / (12 * len(gaps)) + np.einsum("i,i", gaps, gaps))


def _largest_gap(ordered: Floats) -> float:
    return float(0.5 / len(ordered) + np.abs(_gaps(ordered)).max())


def cramer_von_mises_distance(u: Data) -> float:
    """The Cramér-von Mises distance of a sample from a continuous law, given its cdf values u.

    Examples
    --------
    >>> print(round(es.estimation.cramer_von_mises_distance([0.25, 0.75]), 6))
    0.041667
    """
    return _squared_gaps(_sorted_levels(u))


def supremum_distance(u: Data) -> float:
    """The largest gap between a sample's ECDF and a continuous law, given its cdf values u.

    Examples
    --------
    >>> print(round(es.estimation.supremum_distance([0.1, 0.4, 0.7]), 6))
    0.3
    """
    return _largest_gap(_sorted_levels(u))


@dataclass(frozen=True, repr=False, eq=False)
class DistanceEstimate(Estimate):
    """An `Estimate` with the `distance` that it attains.

    Examples
    --------
    >>> round(es.estimation.minimum_distance("uniform", [1, 3, 5, 7], rng=1).distance, 6)
    0.020833
    """

    distance: float = np.nan


def _prepare(model: Any, x: Data, start: Data, nan_policy: str) -> tuple[Model, Floats, Floats]:
    law = as_model(model)
    if law.discrete:
        raise ValueError(f"this needs a continuous model, but {law.name} is discrete")
    data = np.sort(law.check_sample(rows(x, nan_policy)))
    first = law._guess(data) if start is None else start
    return law, data, np.atleast_1d(law._single(first, "start"))


def _cdf(law: Model, x: Floats, point: Floats) -> Floats:
    if not all(low < v < high for v, (low, high) in zip(point, law.bounds, strict=True)):
        return np.full(len(x), np.nan)
    return np.asarray(law._cdf(x, law._unpack(point)))


def minimum_distance(
    model: Any,
    x: Data,
    start: Data = None,
    *,
    distance: str | Callable[[Floats, Values], float] = "cramer_von_mises",
    n_resamples: int = 200,
    rng: Seed = None,
    nan_policy: str = "raise",
) -> DistanceEstimate:
    """The member of a continuous model that is nearest to the empirical distribution.

    Parameters
    ----------
    model : Model, str or SciPy distribution
    x : array_like
    start : array_like, optional
    distance : {"cramer_von_mises", "supremum"} or callable
        A callable is ``distance(x, theta)``, and gets the sorted sample.
    n_resamples : int
        The Cramér-von Mises estimate has a covariance in closed form. The others take theirs from
        this many samples of the fitted model; 0 leaves it NaN.
    rng : seed or Generator, optional
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> es.estimation.minimum_distance("uniform", [1, 3, 5, 7]).coef.round(6)
    array([8.])
    """
    law, data, first = _prepare(model, x, start, nan_policy)
    replicates, names = checks.count("n_resamples", n_resamples, 0), law.parameter_names
    if not callable(distance):
        distance = checks.option("distance", distance, ("cramer_von_mises", "supremum"))
    smooth = newton.Objective(lambda point: -10 * _squared_gaps(_cdf(law, data, point)), law.bounds)
    found = newton.maximise(smooth, first)
    if distance == "cramer_von_mises":
        report(found, names)
        slopes = differences.jacobian(
            lambda point: _cdf(law, data, point), found.point, found.steps
        )
        # An observation raises the ECDF at every point above it.
        pulls = np.cumsum(slopes[::-1], axis=0)
        influence = (pulls - pulls.mean(axis=0)) @ invert(slopes.T @ slopes) / len(data)
        cov = np.where(np.isnan(found.cov), np.nan, influence.T @ influence)
        return DistanceEstimate(
            found.point, cov, names, "Minimum distance", None, found.status, -found.value / 10
        )

    def gap(sample: Floats, point: Floats) -> float:
        if callable(distance):
            return float(distance(sample, law._unpack(point)))
        return _largest_gap(_cdf(law, sample, point))

    unit = abs(gap(data, found.point)) or 1.0

    def nearest(sample: Floats, point: Floats, tolerance: float) -> Floats:
        objective = newton.Objective(lambda at: -gap(sample, at) / unit, law.bounds)
        return newton.simplex_search(objective, point, 32 * found.steps, tolerance)

    best = nearest(data, found.point, 1e-9)
    cov = np.full_like(found.cov, np.nan)
    if replicates > 1:
        generator = np.random.default_rng(rng)
        samples = (law.sample(law._unpack(best), len(data), generator) for _ in range(replicates))
        cov = np.atleast_2d(
            np.cov([nearest(np.sort(s), best, 3e-2) for s in samples], rowvar=False)
        )
    return DistanceEstimate(best, cov, names, "Minimum distance", distance=gap(data, best))


def pivot_interval(
    model: Any,
    x: Data,
    confidence_level: float = 0.95,
    *,
    tail: str = "upper",
    start: Data = None,
    nan_policy: str = "raise",
) -> Interval:
    """An exact interval for the one parameter of a continuous model whose cdf is monotone in it.

    Minus the sum of the logs of the observations' tail probabilities has the Gamma(n) law.

    Parameters
    ----------
    model : Model, str or SciPy distribution
    x : array_like
    confidence_level : float
    tail : {"upper", "lower"}
        The upper tail suits the exponential law, and the lower one the uniform.
    start : float, optional
        Where the search begins.
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> low, high = es.estimation.pivot_interval("exponential", [2] * 10)
    >>> print(f"the rate is between {1 / high:.6f} and {1 / low:.6f}")
    the rate is between 0.239769 and 0.854240
    """
    miss = 1 - checks.confidence_level(confidence_level)
    upper = checks.option("tail", tail, ("upper", "lower")) == "upper"
    law, data, first = _prepare(model, x, start, nan_policy)
    if len(first) != 1:
        raise ValueError(f"the model must have one parameter, not {', '.join(law.parameter_names)}")

    def pivot(theta: float) -> float:
        with np.errstate(divide="ignore"):
            logs = law._logsf(data, theta) if upper else np.log(law._cdf(data, theta))
        return float(np.minimum(-logs.sum(), 1e100))

    def change(shift: Floats) -> float:
        return float(
            np.abs(_cdf(law, data, first + shift) - _cdf(law, data, first - shift)).max() / 0.05
        )

    unit, centre = differences.calibrate(change, first)[0], float(first[0])
    drift = _cdf(law, data, first + unit) - _cdf(law, data, first - unit)
    if drift.max() > 0 > drift.min():
        raise ValueError(f"the {law.name} distribution function is not monotone in the parameter")
    rising, ends = (drift.sum() > 0) == upper, []
    for level in gammaincinv(len(data), miss / 2), gammainccinv(len(data), miss / 2):
        below, previous = pivot(centre) < level, centre
        end = law.bounds[0][int(below == rising)]
        for point in newton.outward(centre, unit, end):
            if np.isnan(pivot(point)):
                raise ValueError(f"the search left the parameter space at {point}; set its bounds")
            if (pivot(point) < level) != below:
                end = brentq(lambda t, c=level: pivot(t) - c, previous, point, xtol=1e-14 * unit)
                break
            previous = point
        ends.append(end)
    return Interval(min(ends), max(ends))
