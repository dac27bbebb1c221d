"""Regression with a mean that is nonlinear in its parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Data, Flags, Floats
from estimand.families import Family, Gaussian, Identity, Link, as_family, as_link
from estimand.regression import losses
from estimand.regression._losses import settle_scale, variance_factor
from estimand.regression.curve import Curve, CurveData
from estimand.regression.curve_solver import CurveMinimum, whitening
from estimand.regression.estimate import Status
from estimand.regression.irls import saturated_loglik
from estimand.regression.losses import Loss
from estimand.regression.nonlinear_fit import NonlinearFit


def nonlinear_least_squares(
    model: Callable[[Any, Floats], Any],
    x: Data,
    y: Data,
    start: Data,
    *,
    weights: Data = None,
    jacobian: Callable[[Any, Floats], Any] | None = None,
    loss: Loss | str | None = None,
    scale: float | None = None,
    nan_policy: str = "raise",
) -> NonlinearFit:
    """Find the b that minimises ``sum(weights * (y - model(x, b))**2)``.

    Parameters
    ----------
    model : callable
        ``model(x, b)`` gives the mean of every row.
    x : array_like or data frame
        Passed to the model: as a read-only float array, or if a data frame, as it is.
    y : array_like
        The responses.
    start : array_like
        A first guess of b. The result is the local minimum that it leads to.
    weights : array_like, optional
        Precisions of the responses.
    jacobian : callable, optional
        ``jacobian(x, b)`` gives the derivatives, (rows, parameters); by default they are numerical.
    loss : str or Loss, optional
        A robust loss in place of the square, with its `scale`; see `robust_regression`.
    scale : float, optional
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its row.

    Returns
    -------
    NonlinearFit

    Raises
    ------
    ConvergenceError
        Unless the gradient vanishes at a point where every parameter is identified.

    Examples
    --------
    >>> def decay(t, b):
    ...     return b[0] * np.exp(-b[1] * t)
    >>> es.nonlinear_least_squares(decay, [0, 1, 2, 3], [8.1, 3.9, 2.1, 1], [1, 1]).coef.round(2)
    array([8.07, 0.7 ])
    """
    if loss is None and scale is not None:
        raise ValueError("scale belongs to a loss, and there is none")
    data = CurveData(x, y, weights, Gaussian(), nan_policy)
    loss = None if loss is None else losses.as_loss(loss)
    return _fit(
        model,
        jacobian,
        data,
        start,
        Gaussian(),
        Identity(),
        loss,
        losses.checked_scale("scale", scale),
    )


def nonlinear_glm(
    model: Callable[[Any, Floats], Any],
    x: Data,
    y: Data,
    start: Data,
    *,
    family: Family | str,
    link: Link | str = "identity",
    weights: Data = None,
    jacobian: Callable[[Any, Floats], Any] | None = None,
    nan_policy: str = "raise",
) -> NonlinearFit:
    """Fit a nonlinear mean by maximum likelihood under any family.

    Parameters
    ----------
    model, x, y, start, weights, jacobian, nan_policy
        As for `nonlinear_least_squares`.
    family : str or Family
        As for `glm`.
    link : str or Link
        The scale of the model's value; by default it is the mean itself.

    Returns
    -------
    NonlinearFit

    Examples
    --------
    >>> def saturating(dose, b):
    ...     return b[0] * dose / (b[1] + dose)
    >>> dose, rate = [1, 2, 6], [2, 3, 4.5]
    >>> fit = es.regression.nonlinear_glm(saturating, dose, rate, [1, 1], family="poisson")
    >>> fit.coef.round(6)
    array([6., 2.])
    """
    family = as_family(family)
    data = CurveData(x, y, weights, family, nan_policy)
    return _fit(model, jacobian, data, start, family, as_link(link), None, None)


def _fit(
    model: Callable[..., Any],
    jacobian: Callable[..., Any] | None,
    data: CurveData,
    start: Data,
    family: Family,
    link: Link,
    loss: Loss | None,
    scale: float | None,
) -> NonlinearFit:
    first = np.array(checks.vector("start", np.atleast_1d(checks.floats("start", start))))
    checks.require(np.isfinite(first), "start", first, "it must be finite")
    counts, rank = 1.0 * (data.weights > 0), len(first)
    n = int(counts.sum())
    if not 0 < rank <= n:
        raise ValueError(
            f"start has {rank} parameters, but must have from 1 to {n}, the observations"
        )
    curve = Curve(model, jacobian, data.x, len(data.y))
    with np.errstate(all="ignore"):
        values = curve(first)
        valid = np.isfinite(values) & np.isfinite(data.terms(family, link, None, 1)(values)[0])
    checks.require(
        valid, "model(x, start)", values, f"the {family.name} family needs a finite deviance there"
    )

    if loss is None:
        found = data.solver(curve, family, link, None, 1).solve(first)
        _, score, information = data.terms(family, link, None, 1)(found.values)
        low, high = family.mean_range
        if (edge := (data.y == low) | (data.y == high)).any():
            _require_interior(found, score, information, edge)
        pearson = (score[information > 0] ** 2 / information[information > 0]).sum()
        variance = dispersion = 1.0
        if family.estimates_dispersion:
            variance = dispersion = float(pearson / (n - rank)) if n > rank else np.nan
        totals = (
            found.deviance,
            saturated_loglik(family, data.y, data.weights),
            n,
            data.weights.sum(),
        )
        loglik = float(family.loglik(*np.array(totals)[:, None])[0])
        exact = family.estimates_dispersion and pearson <= 1e-30 * (information @ found.values**2)
    else:
        found, scale = _under_loss(curve, data, first, loss, scale)
        roots = np.sqrt(data.weights)
        _, psi, _, curvature = loss.terms(roots * (data.y - found.values), scale)
        variance, dispersion = variance_factor(psi, curvature, counts, rank), scale**2
        found = found._replace(root=whitening(found.jacobian, data.weights))
        loglik, exact = np.nan, False
    if np.isnan(variance):
        warn("no degrees of freedom are left for the dispersion, so standard errors are NaN")
    root = found.root * np.sqrt(variance)
    return NonlinearFit(
        *(family, link, loss, found.deviance, dispersion, loglik, n, n - rank, rank),
        *(Status.CONVERGED, found.coef, root, bool(exact), model, jacobian, data, found.values),
    )


def _require_interior(found: CurveMinimum, score: Floats, information: Floats, edge: Flags) -> None:
    """Near a limit the gradient vanishes, but a step would still remove a row's residual."""
    moves = found.jacobian @ (found.root @ (score @ found.jacobian @ found.root))
    if (running := edge & (information * np.abs(moves) > 0.1 * np.abs(score))).any():
        raise ConvergenceError(
            f"no finite, interior estimate exists: the mean of row {running.argmax()} runs to the "
            "end of its range, as under separation"
        )


def _under_loss(
    curve: Curve, data: CurveData, start: Floats, loss: Loss, scale: float | None
) -> tuple[CurveMinimum, float]:
    """From the least-squares fit, by way of Huber's, which is convex in the residuals."""
    found = data.solver(curve, Gaussian(), Identity(), None, 1).solve(start)
    counts = 1.0 * (data.weights > 0)

    def current_scale() -> float:
        return losses.median_scale(np.sqrt(data.weights) * (data.y - found.values), counts)

    for stage in [loss] if isinstance(loss, losses.Huber) else [losses.Huber(), loss]:

        def scale_after(value: float, stage: Loss = stage) -> float:
            nonlocal found
            found = data.solver(curve, Gaussian(), Identity(), stage, value).solve(found.coef)
            return current_scale()

        settled = scale or (
            current_scale() and settle_scale(scale_after, current_scale(), 1e-12 * current_scale())
        )
        if not settled:
            raise ConvergenceError("most rows can be fitted exactly, so the scale is 0; give one")
        scale_after(settled)
    return found, settled
