"""The delta method, for any fit of the library."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values
from estimand.bounds.chi2_sum import WeightedChi2, weighted_chi2
from estimand.estimation.result import Estimate, mean_with_covariance
from estimand.families import differences
from estimand.families.samples import rows

Function = Callable[[Values], Data]


def _given(centre: Data, cov: Data) -> Estimate:
    estimate = Estimate(centre, cov)
    checks.finite("the estimate", estimate.coef)
    checks.finite("cov", estimate.cov)
    for matrix in estimate.cov.reshape(-1, *estimate.cov.shape[-2:]):
        checks.symmetric("cov", matrix)
        scale = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
        if np.linalg.eigvalsh(matrix / scale / scale[:, None])[0] < -1e-8:
            raise ValueError("cov must be positive semidefinite")
    return estimate


def _moments(fit: Any) -> tuple[Values, Callable[[], Data]] | None:
    """A result's estimate, and how to get its covariance; None for anything else."""
    if hasattr(fit, "coef"):
        return fit.coef, lambda: fit.cov
    if hasattr(fit, "bootstrap_distribution"):
        rows = np.reshape(fit.bootstrap_distribution, (np.size(fit.statistic), -1))
        return fit.statistic, lambda: np.cov(rows)
    if hasattr(fit, "statistic") and hasattr(fit, "covariance"):
        return fit.statistic, lambda: fit.covariance
    if hasattr(fit, "log_evidence"):
        return fit.mean(), fit.cov
    if hasattr(fit, "draws"):
        draws = np.reshape(fit.draws, (-1, *(np.shape(fit.draws)[1:][-1:] or [1])))
        return draws.mean(axis=0), lambda: np.cov(draws.T)
    if hasattr(fit, "estimate"):
        raise TypeError(
            f"a {type(fit).__name__} has no covariance of its own; pass fit.estimate(...) instead"
        )
    return None


def _as_estimate(fit: Any, cov: Data) -> tuple[Estimate, tuple[int, ...]]:
    """The estimate as vectors, and the shape in which the user's function takes one."""
    if (moments := _moments(fit)) is None:
        if cov is None:
            raise TypeError("pass a fit, a posterior or resamples, or an estimate with its cov")
        return _given(fit, cov), np.shape(fit)[-1:]
    centre, cov = moments[0], np.atleast_2d(moments[1]() if cov is None else cov)
    if cov.ndim > 2:
        return Estimate(centre, cov), np.shape(centre)[-1:]
    return Estimate(np.ravel(centre), cov), np.shape(centre)


def _on_vectors(function: Function, shape: tuple[int, ...]) -> Callable[[Floats], Floats]:
    return lambda v: np.ravel(function(v.reshape(shape)[()])).astype(float)


def _linearise(
    g: Callable[[Floats], Floats], coef: Floats, cov: Floats, slope: Floats | None
) -> tuple[Floats, Floats, bool]:
    """The value, its covariance, and whether curvature swamps the slope."""
    usable = np.isfinite(coef) & np.isfinite(np.diag(cov))
    se = np.sqrt(np.where(usable, np.diag(cov), 0))
    with np.errstate(all="ignore"):
        value, stand_in = g(coef), np.where(np.isfinite(coef), coef, 1.0)
        if slope is None:
            slope = differences.smooth_jacobian(g, stand_in, se)
        slope = np.reshape(slope, (len(value), len(coef)))
        # An aliased or infinite coefficient spoils only the outputs that depend on it.
        spoiled = (slope[:, ~usable] != 0).any(axis=1) | ~np.isfinite(value)
        slope = np.where(spoiled[:, None], np.nan, slope[:, usable])
        out = slope @ cov[np.ix_(usable, usable)] @ slope.T
        safe = differences.guarded(g, stand_in)
        shifts = [*np.diag(se), se]
        bends = [np.abs(safe(stand_in + s) + safe(stand_in - s) - 2 * value) for s in shifts]
        return (
            value,
            out,
            bool((np.array(bends) > 20 * np.sqrt(np.diag(out)) + 1e-14 * abs(value)).any()),
        )


def delta_method(
    fit: Any,
    function: Function,
    cov: Data = None,
    *,
    jacobian: Function | None = None,
    names: Sequence[str] = (),
) -> Estimate:
    """A smooth function of an estimate, with the covariance ``J cov J'``.

    Parameters
    ----------
    fit : result or array_like
        Any fit with `coef` and `cov` (a batch too), a posterior, chains, a bootstrap or jackknife
        result, or an estimate. For a mixture pass ``fit.estimate(x)``, which holds its parameters,
        and for a smoothing spline ``fit.estimate(t)``, which holds its values at the points t.
    function : callable
        From the parameter to a number or a vector.
    cov : array_like, optional
        The estimate's covariance; for a fit, it replaces the fit's own.
    jacobian : callable, optional
        The function's derivatives, a row for each output. By default they are found numerically.
    names : sequence of str

    Returns
    -------
    Estimate

    Warns
    -----
    EstimandWarning
        If the gradient nearly vanishes; see `second_order_delta`.

    Examples
    --------
    >>> es.estimation.delta_method(2, np.log, cov=0.04).se.round(9)
    array([0.1])
    """
    estimate, shape = _as_estimate(fit, cov)
    g, slope = _on_vectors(function, shape), jacobian and _on_vectors(jacobian, shape)
    batch = estimate.coef.shape[:-1]
    parts = [
        _linearise(g, estimate.coef[i], estimate.cov[i], slope(estimate.coef[i]) if slope else None)
        for i in np.ndindex(batch)
    ]
    values, covs, flat = map(np.array, zip(*parts, strict=True))
    if flat.any():
        warn(
            "the function's curvature outweighs its gradient, so this standard error is too "
            "small; see second_order_delta"
        )
    elif np.isnan(covs).any() and np.isfinite(estimate.cov).all():
        warn("the function is not finite and smooth at the estimate, so its error is NaN")
    k = values.shape[1]
    return Estimate(values.reshape(*batch, k), covs.reshape(*batch, k, k), names, "Delta method")


def _expand(fit: Any, function: Function, cov: Data) -> tuple[Floats, Floats, Floats, Floats]:
    """A scalar function's value, gradient and Hessian, and the covariance."""
    estimate, shape = _as_estimate(fit, cov)
    g = _on_vectors(function, shape)
    if estimate.coef.ndim > 1 or g(estimate.coef).size != 1:
        raise ValueError("this takes one estimate, and a function that returns one number")
    checks.finite("cov", estimate.cov)
    gradient = differences.smooth_jacobian(g, estimate.coef, estimate.se)[0]
    hessian = differences.smooth_hessian(g, estimate.coef, estimate.se)[0]
    checks.finite("the function's Hessian", hessian)
    return g(estimate.coef)[0], gradient, hessian, estimate.cov


def second_order_delta(fit: Any, function: Function, cov: Data = None) -> WeightedChi2:
    """The limit law of ``function(estimate) - function(theta)`` where the gradient vanishes.

    The arguments are those of `delta_method`, with the true theta as `fit`. If `cov` is that of
    ``sqrt(n) * (estimate - theta)``, the law is that of n times the difference.

    Examples
    --------
    >>> law = es.estimation.second_order_delta(0.5, lambda p: p * (1 - p), cov=0.25)
    >>> print(round(law.mean(), 9), round(law.var(), 9))
    -0.25 0.125
    """
    _, gradient, hessian, matrix = _expand(fit, function, cov)
    weights = np.linalg.eigvals(hessian @ matrix).real / 2
    largest = np.abs(weights).max()
    if np.sqrt(gradient @ matrix @ gradient) > 0.3 * largest:
        raise ValueError(f"the gradient is {gradient}, not zero; use delta_method")
    return weighted_chi2(np.where(np.abs(weights) > 1e-9 * largest, weights, 0))


class Moments(NamedTuple):
    """A mean and a variance.

    Examples
    --------
    >>> round(es.estimation.approximate_moments(2, np.square, cov=1).mean, 6)
    5.0
    """

    mean: float
    variance: float


def approximate_moments(
    fit: Any, function: Function, cov: Data = None, *, order: int = 2
) -> Moments:
    """The mean, to first or second order, and the first-order variance of ``function(X)``.

    The arguments are those of `delta_method`, with the mean of X as `fit`. The true moments need
    not exist: a ratio wants a denominator that is well away from zero.

    Examples
    --------
    >>> cov = [[0.04, 0.01], [0.01, 0.09]]
    >>> np.round(es.estimation.approximate_moments([2, 4], lambda v: v[0] / v[1], cov), 7)
    array([0.5021875, 0.0032812])
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    value, gradient, hessian, matrix = _expand(fit, function, cov)
    correction = np.sum(hessian * matrix) / 2 if order == 2 else 0
    return Moments(float(value + correction), float(gradient @ matrix @ gradient))


def plug_in(
    x: Data,
    statistic: Callable[[Floats], Data] | None = None,
    function: Function | None = None,
    *,
    names: Sequence[str] = (),
    nan_policy: str = "raise",
) -> Estimate:
    """A smooth function of sample means, with its delta-method covariance.

    Parameters
    ----------
    x : array_like, shape (n, ...)
    statistic : callable, optional
        From the observations to the values, of shape (n, k), that are averaged; by default x.
    function : callable, optional
        Of the vector of means; by default the means themselves.
    names : sequence of str
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> es.estimation.plug_in([[1, 2], [2, 3], [3, 7]], function=lambda s: s[0] / s[1]).coef
    array([0.5])
    """
    mean, cov = mean_with_covariance(statistic or np.asarray, rows(x, nan_policy))
    if function is None:
        return Estimate(mean, cov, names, "Sample means")
    return delta_method(Estimate(mean, cov), function, names=names)
