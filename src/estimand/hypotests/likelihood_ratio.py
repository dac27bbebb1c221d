"""The general likelihood-ratio test."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from estimand._core import checks, streams, threads
from estimand._core.errors import ConvergenceError, warn
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.estimation import newton
from estimand.estimation.likelihood import model_objective
from estimand.estimation.newton import Objective
from estimand.families import Model, Normal, as_model
from estimand.families.numerical import as_bounds, is_model
from estimand.families.samples import rows as sample_rows
from estimand.hypotests.arguments import bounded_count, described, require_squares

_NO_SPREAD = "the likelihood is unbounded, since x has no spread"


@dataclass(frozen=True, eq=False)
class LikelihoodRatioResult(TestResult):
    """The result of `likelihood_ratio_test`.

    Attributes
    ----------
    statistic, pvalue : float
        The statistic is twice the difference of `loglik` and `null_loglik`.
    df : int
        The number of restrictions that are equations.
    method : {"chi2", "simulation"}
        Where the p-value came from.
    estimate, null_estimate : ndarray
    loglik, null_loglik : float
    null_distribution : ndarray or None
        The simulated statistics.

    Examples
    --------
    >>> es.hypotests.likelihood_ratio_test("poisson", [1, 2, 6], 2).estimate
    array([3.])
    """

    df: int
    method: str
    estimate: Floats
    null_estimate: Floats
    loglik: float
    null_loglik: float
    null_distribution: Floats | None = field(default=None, repr=False)

    @property
    def likelihood_ratio(self) -> float:
        """The highest likelihood under the null hypothesis over the highest of all."""
        return float(np.exp(-self.statistic / 2))


class _Fit(NamedTuple):
    point: Floats
    value: float


def _maximum(objective: Objective, start: Floats) -> _Fit:
    found = newton.maximise(objective, start)
    return _Fit(found.point, found.value)


@dataclass(frozen=True, eq=False)
class _Box:
    """Each parameter lies between two ends, which are equal if it is fixed."""

    low: Floats
    high: Floats
    restricted: bool

    @property
    def dimension(self) -> int:
        return int((self.low < self.high).sum())

    def fit(self, objective: Objective, start: Floats, best: Floats) -> _Fit:
        point, free = np.clip(best, self.low, self.high), self.low < self.high
        if not free.any() or (point == best).all():
            return _Fit(point, objective(point))
        if not np.isfinite(objective(point)):
            point = np.clip(start, self.low, self.high)
        bounds = list(zip(self.low[free].tolist(), self.high[free].tolist(), strict=True))
        found = _maximum(Objective(objective.restricted(point, free).function, bounds), point[free])
        point[free] = found.point
        return _Fit(point, found.value)


@dataclass(frozen=True, eq=False)
class _Curve:
    """The parameter is a function of fewer."""

    function: Callable[[Values], Data]
    start: Floats
    scalar: bool
    restricted: bool = False

    @property
    def dimension(self) -> int:
        return len(self.start)

    def _lifted(self, point: Floats) -> Floats:
        return np.atleast_1d(
            checks.floats("null", self.function(point[0] if self.scalar else point))
        )

    def fit(self, objective: Objective, start: Floats, best: Floats) -> _Fit:
        if self._lifted(self.start).shape != best.shape:
            raise ValueError(f"null must give all {len(best)} parameters")
        inner = Objective(lambda t: objective(self._lifted(t)), as_bounds(None, len(self.start)))
        found = _maximum(inner, self.start)
        return _Fit(self._lifted(found.point), found.value)


def _hypothesis(null: Any, null_start: Data, names: Sequence[str], bounds: Data) -> _Box | _Curve:
    if callable(null):
        if null_start is None:
            raise TypeError("a null that is a function of fewer parameters needs null_start")
        return _Curve(null, newton.start_vector(null_start), np.ndim(null_start) == 0)
    if not isinstance(null, Mapping):
        if len(values := np.atleast_1d(checks.floats("null", null))) != len(names):
            raise ValueError(f"null must give all of {[*names]}, or be a dict of some of them")
        null = dict(enumerate(values))
    (low, high), restricted = np.array(bounds, dtype=float).T, False
    for key, value in null.items():
        if key not in (*names, *range(len(names))):
            raise ValueError(f"no parameter is called {key!r}; there are {[*names]}")
        j = names.index(key) if isinstance(key, str) else key
        ends = as_bounds(value, 1)[0] if np.ndim(value) else [checks.number("null", value)] * 2
        restricted |= bool(np.ndim(value)) or ends[0] in (low[j], high[j])
        low[j], high[j] = max(low[j], ends[0]), min(high[j], ends[1])
        if low[j] > high[j]:
            raise ValueError(f"null puts {names[j]} at {value}, outside its range")
    return _Box(low, high, restricted)


def _normal_fits(x: Floats, null: _Box) -> tuple[_Fit, _Fit]:
    """Both likelihoods follow from two moments."""
    mean, deviation = described(x)[:2].tolist()
    if not deviation:
        raise ConvergenceError(_NO_SPREAD)

    def fit(centre: float, least: float, most: float) -> _Fit:
        squares = deviation * deviation + (mean - centre) * (mean - centre)
        variance = min(max(squares, least), most)
        loss = math.log(2 * math.pi * variance) + squares / variance if variance else math.nan
        return _Fit(np.array([centre, variance]), -len(x) / 2 * loss)

    (low, least), (high, most) = null.low.tolist(), null.high.tolist()
    return fit(mean, 0, math.inf), fit(min(max(mean, low), high), least, most)


class _Comparison(NamedTuple):
    model: Model
    null: _Box | _Curve

    def fits(self, x: Floats, start: Floats | None) -> tuple[_Fit, _Fit]:
        if self.model == Normal() and isinstance(self.null, _Box):
            return _normal_fits(x, self.null)
        objective = model_objective(self.model, x, None)
        if self.model.has_closed_mle:
            point = np.atleast_1d(self.model._reduce(x, None).mle())
            if not np.isfinite(value := objective(point)):
                raise ConvergenceError(_NO_SPREAD)
            if (theta := self._closed_null(x[None])) is not None:
                return _Fit(point, value), _Fit(theta.ravel(), objective(theta.ravel()))
            return _both(objective, self.null, point, _Fit(point, value))
        return _both(objective, self.null, self.model._guess(x) if start is None else start)

    def _closed_null(self, rows: Floats) -> Values:
        """The estimate under the null hypothesis from each row, if it has a closed form."""
        model, null = self.model, self.null
        if not (isinstance(null, _Box) and model.has_closed_mle) or model._event_ndim:
            return None
        if (theta := model._fit_rows(rows)) is None:
            return None
        # Each parameter's likelihood has one peak, so the nearest allowed value is best. That of a
        # location does not depend on the scale.
        if len(null.low) == 1:
            return np.clip(theta, null.low, null.high)
        theta = model._fit_rows(rows, np.clip(theta[0], null.low[0], null.high[0]))
        return np.clip(theta, null.low[:, None, None], null.high[:, None, None])

    def statistics(self, draws: Floats, start: Floats) -> Floats:
        if (restricted := self._closed_null(draws)) is not None:
            model, best = self.model, self.model._fit_rows(draws)
            if len(start) == 1 and hasattr(model, "canonical"):
                return np.asarray(2 * draws.shape[1] * model.kl_divergence(best, restricted)[:, 0])
            with np.errstate(all="ignore"):
                gaps = model._logpdf(draws, best) - model._logpdf(draws, restricted)
            return np.asarray(2 * np.maximum(gaps.sum(axis=1), 0))
        found = np.full(len(draws), np.nan)
        for row, x in enumerate(draws):
            try:
                full, null = self.fits(x, start)
            except ConvergenceError:
                continue
            found[row] = 2 * max(full.value - null.value, 0)
        return found


def _both(
    objective: Objective, null: _Box | _Curve, start: Floats, full: _Fit | None = None
) -> tuple[_Fit, _Fit]:
    full = full or _maximum(objective, start)
    restricted = null.fit(objective, start, full.point)
    if restricted.value > full.value + 1e-9 * (1 + abs(full.value)):
        # The first search ended on a lesser peak.
        full = _maximum(objective, restricted.point)
    return full, restricted


def likelihood_ratio_test(
    model: Any,
    x: Data = None,
    null: Any = None,
    *,
    method: str = "auto",
    start: Data = None,
    null_start: Data = None,
    bounds: Data = None,
    names: Sequence[str] = (),
    n_resamples: int = 999,
    rng: Seed = None,
    nan_policy: str = "raise",
    progress: bool = True,
) -> LikelihoodRatioResult:
    """The likelihood-ratio test of a restriction of any model.

    Parameters
    ----------
    model : Model, str, SciPy distribution or callable
        A callable is the total log-likelihood ``loglik(theta)``. It takes no `x`, and cannot be
        simulated from.
    x : array_like, optional
    null : array_like, dict or callable
        The whole parameter; or a dict, by name or position, of values or of intervals (low, high),
        with None for an open side; or a function that gives the parameter from fewer.
    method : {"auto", "chi2", "simulation"}
        The chi-square law holds in large samples for equations inside a regular model, and "auto"
        uses it there. For intervals, boundaries and irregular models it simulates from the null
        fit, or from the nearer end of an interval, and refits each sample. Ask for that too
        where the null leaves a parameter unidentified, as in a mixture.
    start, bounds, names
        As for `estimation.maximum_likelihood`; `bounds` and `names` are for a callable.
    null_start : array_like, optional
        Where to start the search over the parameter of a function `null`.
    n_resamples : int
    rng : optional
    nan_policy : {"raise", "omit"}
    progress : bool

    Returns
    -------
    LikelihoodRatioResult

    Examples
    --------
    >>> result = es.hypotests.likelihood_ratio_test("normal", [1, 2, 4, 7, 11], {"mean": 2})
    >>> print(f"{result.statistic:.6f} {result.pvalue:.6f}", result.null_estimate)
    2.599377 0.106906 [ 2.  22.2]
    """
    method = checks.option("method", method, ("auto", "chi2", "simulation"))
    n_resamples = bounded_count("n_resamples", n_resamples)
    if null is None or (x is None) == is_model(model):
        raise TypeError("give a model, x and null; or a log-likelihood, null= and start=")
    first, comparison = None if start is None else newton.start_vector(start), None
    if is_model(model):
        law = as_model(model)
        data = law.check_sample(sample_rows(x, nan_policy))
        if law == Normal():
            require_squares(data)
        hypothesis = _hypothesis(null, null_start, list(law.parameter_names), law.bounds)
        # Probabilities that sum to 1 have one dimension less, and no box but a point keeps that.
        if law._event_ndim and isinstance(hypothesis, _Box):
            if hypothesis.dimension:
                raise ValueError("null must give all the probabilities, or be a function for them")
            law.check_parameter(hypothesis.low, "null")
        comparison = _Comparison(law, hypothesis)
        full, restricted = comparison.fits(data, first)
        regular = law._event_ndim or law == Normal() or law.is_regular(law._unpack(full.point))
        df = len(full.point) - law._event_ndim - hypothesis.dimension
    elif first is None:
        raise TypeError("a log-likelihood needs start=")
    else:
        names = list(names) or [f"theta{j + 1}" for j in range(len(first))]
        box, scalar = as_bounds(bounds, len(first)), np.ndim(start) == 0
        hypothesis = _hypothesis(null, null_start, names, box)
        objective = Objective(lambda v: model(v[0] if scalar else v), box)
        full, restricted = _both(objective, hypothesis, first)
        regular, df = True, len(first) - hypothesis.dimension
    if np.isnan(restricted.value):
        raise ValueError(f"the null value {restricted.point} is outside the parameter space")
    if df < 1 and not hypothesis.restricted:
        raise ValueError("null restricts nothing")
    standard = regular and not hypothesis.restricted
    if method == "auto":
        method = "chi2" if standard else "simulation"
    if (method == "chi2" and not standard) or (method == "simulation" and comparison is None):
        raise ValueError(
            "the chi-square law is wrong for an interval, a boundary or an irregular model, and "
            "simulation needs a model such as families.DensityModel, not a log-likelihood"
        )
    statistic, draws = 2 * max(full.value - restricted.value, 0), None
    pvalue = float(chdtrc(df, statistic))
    if method == "simulation" and comparison is not None:
        key, n, theta = streams.draw_key(rng), len(data), law._unpack(restricted.point)

        def task(part: slice) -> Floats:
            size, generator = (part.stop - part.start, n), streams.generator(key, part.start)
            drawn = np.asarray(law._sample(theta, size, generator), dtype=float)
            return comparison.statistics(drawn, restricted.point)

        batched = comparison._closed_null(data[None]) is not None
        parts = threads.split(n_resamples, (1 << 16) // n if batched else 4)
        label = "simulation" if progress else None
        draws = np.concatenate(threads.run(task, parts, None if batched else 1, label))
        if failed := np.isnan(draws).sum():
            warn(f"{failed} simulated samples had no fit, and count as at least as extreme as x")
        slack = 1e-9 * min(statistic, 1e300) + 1e-13 * (abs(full.value) + n)
        pvalue = (1 + float((~(draws < statistic - slack)).sum())) / (1 + n_resamples)
        pvalue = pvalue if statistic < np.inf else 0.0
    return LikelihoodRatioResult(
        statistic,
        pvalue,
        df,
        method,
        full.point,
        restricted.point,
        full.value,
        restricted.value,
        draws,
    )
