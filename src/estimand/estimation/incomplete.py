"""EM for any model, and for censored and missing data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import erfcx, log_ndtr

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.fixed_point import ascend
from estimand._core.typing import Data, Floats, Values
from estimand.estimation import newton
from estimand.estimation.likelihood import LikelihoodFit
from estimand.estimation.result import Estimate, invert
from estimand.families import Normal, differences
from estimand.families.numerical import as_bounds


@dataclass(frozen=True, repr=False, eq=False)
class EMFit(LikelihoodFit):
    """A `LikelihoodFit` with the `trace` of the log-likelihood, and its number `n_steps`.

    Examples
    --------
    >>> es.estimation.censored_mle("exponential", [1, 2, 6], [1, 0, 1]).coef.round(6)
    array([4.5])
    """

    trace: Floats = field(default_factory=lambda: np.empty(0))
    n_steps: int = 0


def _covariance(objective: newton.Objective, point: Floats) -> tuple[Floats, str]:
    slope, information = objective.derivatives(point, differences.curvature_steps(objective, point))
    cov = invert(information, 1e-9)
    if slope @ cov @ slope < 1e-3:
        return cov, "converged"
    warn(
        "EM's limit is not a regular maximum: it is a saddle or lies on a bound, or the parameters "
        "are constrained or not identified; its standard errors are NaN"
    )
    return np.nan * cov, "stationary"


def em(
    e_step: Callable[[Values], Any],
    m_step: Callable[[Any], Data],
    loglik: Callable[[Values], float],
    start: Data,
    *,
    bounds: Data = None,
    accelerate: bool = True,
    standard_errors: bool = True,
    tolerance: float = 1e-9,
    max_steps: int = 20_000,
    names: Sequence[str] = (),
    progress: bool = True,
) -> EMFit:
    """Maximise a likelihood by accelerated expectation-maximisation.

    Parameters
    ----------
    e_step : callable
        From theta, in the shape of `start`, to whatever `m_step` needs.
    m_step : callable
        From that to the next theta.
    loglik : callable
        The log-likelihood of the observed data.
    start : array_like
    bounds : (low, high) or a sequence of them, optional
        Acceleration tries points beyond EM's own path, and keeps one only if it raises `loglik`.
        Give bounds if `loglik` is finite at invalid parameters.
    accelerate : bool
    standard_errors : bool
        From the observed information, for which theta must be free of constraints such as a sum.
    tolerance : float
        For the estimated distance to the limit, as a share of the way travelled. A small step
        alone never ends the iteration.
    max_steps : int
    names : sequence of str
    progress : bool

    Returns
    -------
    EMFit
        Its status is "stationary", with a warning, if the limit is not a regular maximum.

    Raises
    ------
    ConvergenceError
        If a plain step lowers the log-likelihood, which means a fault in the three functions, or
        if `max_steps` pass.

    Examples
    --------
    >>> es.estimation.em(
    ...     lambda t: 125 * t / (2 + t),
    ...     lambda w: (w + 34) / (w + 72),
    ...     lambda t: 125 * np.log(2 + t) + 38 * np.log(1 - t) + 34 * np.log(t),
    ...     start=0.5,
    ... ).coef.round(7)
    array([0.6268215])
    """
    first, scalar = newton.start_vector(start), np.ndim(start) == 0
    limits, budget = as_bounds(bounds, len(first)), checks.count("max_steps", max_steps)
    observed = newton.Objective(lambda v: loglik(v[0] if scalar else v.copy()), limits)
    if not np.isfinite(observed(first)):
        raise ValueError(f"the log-likelihood is {observed(first)} at start = {start}")
    objective = newton.Objective(differences.guarded(observed, first), limits)

    def step(point: Floats) -> tuple[Floats, float]:
        if not np.isfinite(value := objective(point)):
            return point, np.nan
        image = np.ravel(m_step(e_step(point[0] if scalar else point.copy()))).astype(float)
        if image.shape != point.shape:
            raise ValueError(f"m_step returned {image.size} values for {len(point)} parameters")
        return image, value

    ascent = ascend(
        step,
        first,
        tolerance=checks.number("tolerance", tolerance),
        max_steps=budget,
        accelerate=accelerate,
        progress="EM" if progress else None,
    )
    if not ascent.converged:
        raise ConvergenceError(
            f"EM was still moving after {ascent.n_steps} steps, at {ascent.point}"
        )
    cov, status = np.full(2 * first.shape, np.nan), "converged"
    if standard_errors:
        cov, status = _covariance(objective, ascent.point)
    return EMFit(
        ascent.point,
        cov,
        names,
        "EM",
        ascent.value,
        status,
        objective,
        scalar,
        ascent.trace,
        ascent.n_steps,
    )


def _censored_normal(seen: Floats, censored: Floats) -> EMFit:
    exact, n = Normal().sufficient_statistic(seen), len(seen) + len(censored)
    centre, squares = exact.value
    if squares == 0 and not (censored > centre).any():
        raise ValueError("the events all have one time, so the likelihood is unbounded")

    def e_step(theta: Floats) -> Floats:
        sd = np.sqrt(theta[1])
        z = (censored - theta[0]) / sd
        hazard = np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))
        # Moments about the present mean, which keep their digits.
        first = exact.n * (centre - theta[0]) + sd * hazard.sum()
        second = squares + exact.n * (centre - theta[0]) ** 2 + theta[1] * (len(z) + z @ hazard)
        return np.array([theta[0], first / n, second / n])

    def loglik(theta: Floats) -> float:
        tails = log_ndtr((theta[0] - censored) / np.sqrt(theta[1])).sum()
        return float(exact.log_likelihood(theta) - exact.n * np.log(2 * np.pi) / 2 + tails)

    start = Normal().mle(np.append(seen, np.maximum(censored, seen.min())))
    return em(
        e_step,
        lambda m: (m[0] + m[1], m[2] - m[1] ** 2),
        loglik,
        start,
        names=Normal.parameter_names,
    )


def censored_mle(model: str, time: Data, event: Data, *, nan_policy: str = "raise") -> EMFit:
    """Maximum likelihood from right-censored data, by EM.

    Parameters
    ----------
    model : {"exponential", "normal"}
        As everywhere, the parameters are the mean, and the mean and variance.
    time : array_like
    event : array_like
        True where the time was observed, and false where it is a lower bound.
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> es.estimation.censored_mle("normal", [1, 2, 4, 7, 11], [1, 0, 1, 0, 1]).coef.round(2)
    array([ 6.85, 18.36])
    """
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    name = checks.option("model", model, ("exponential", "normal"))
    times, flags = checks.finite_rows({"time": time, "event": event}, policy).values()
    checks.require((flags == 0) | (flags == 1), "event", flags, "it must be 0 or 1")
    if not (events := flags.sum()):
        raise ValueError("there is no event, so the likelihood has no maximum")
    if name == "normal":
        return _censored_normal(times[flags == 1], times[flags == 0])
    checks.require(times >= 0, "time", times, "an exponential time is not negative")
    if not (total := times.sum()):
        raise ValueError("every time is 0, so the likelihood is unbounded")
    return em(
        lambda mean: total + (len(times) - events) * mean,
        lambda completed: completed / len(times),
        lambda mean: -events * np.log(mean) - total / mean,
        total / events,
        bounds=(0, None),
        names=["mean"],
    )


@dataclass(frozen=True, repr=False, eq=False)
class PairedRates(Estimate):
    """An `Estimate` of the common ratio, with each pair's baseline in `rates`.

    Examples
    --------
    >>> es.estimation.paired_poisson([2, 4], [4, 8]).rates.round(6)
    array([2., 4.])
    """

    rates: Floats = field(default_factory=lambda: np.empty(0))


def paired_poisson(x: Data, y: Data) -> PairedRates:
    """Fit ``x ~ Poisson(rate)``, ``y ~ Poisson(ratio * rate)``, with a rate for each pair.

    Entries of x may be missing (NaN or masked). The result is the limit of EM, which has a closed
    form: the incomplete pairs say nothing about the ratio.

    Examples
    --------
    >>> fit = es.estimation.paired_poisson([np.nan, 2, 4, 6], [3, 5, 7, 9])
    >>> print(fit.coef, fit.rates.round(4))
    [1.75] [1.7143 2.5455 4.     5.4545]
    """
    before, after = (
        checks.vector("x", checks.floats("x", x)),
        checks.vector("y", checks.floats("y", y)),
    )
    if len(before) != len(after):
        raise ValueError(f"y has {len(after)} rows, but x has {len(before)}")
    seen = ~np.isnan(before)
    for name, counts in [("x", np.where(seen, before, 0)), ("y", after)]:
        valid = (counts >= 0) & (counts == np.floor(counts)) & (counts < np.inf)
        checks.require(valid, name, counts, "counts are whole numbers >= 0")
    base, raised = before[seen].sum(), after[seen].sum()
    if not base or not raised:
        raise ValueError("the complete pairs need a positive total of x and of y")
    ratio = raised / base
    rates = np.where(seen, (before + after) / (1 + ratio), after / ratio)
    cov = np.array([[ratio**2 * (1 / base + 1 / raised)]])
    return PairedRates(ratio, cov, ["ratio"], "Paired Poisson rates", rates=rates)
