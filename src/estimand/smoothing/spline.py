"""The smoothing spline: the call, and its course for Gaussian and other responses."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Data, Floats
from estimand.smoothing import selection
from estimand.smoothing._state_space import Output
from estimand.smoothing.samples import Sample, read_sample, unbatched, without_copies
from estimand.smoothing.selection import Request
from estimand.smoothing.smoother import Smoother, in_order, make_smoother
from estimand.smoothing.spline_fit import Part, SmoothingSpline

if TYPE_CHECKING:
    from estimand.families import Family, Link


def smoothing_spline(
    x: Data,
    y: Data,
    lam: float | None = None,
    weights: Data = None,
    *,
    order: int = 2,
    family: "Family | str" = "gaussian",
    link: "Link | str | None" = None,
    offset: Data = None,
    criterion: str | None = None,
    edf: float | None = None,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> SmoothingSpline:
    """The f that minimises ``sum(w * (y - f(x))**2) + lam * integral(f^(order)**2)``.

    It is a natural spline of degree ``2 * order - 1`` with a knot at every distinct x. For other
    families the deviance replaces the sum, and f is the linear predictor. Time and memory are
    linear in the number of points, and accuracy does not depend on how closely they lie.

    Parameters
    ----------
    x : array_like
        Shape ``(n,)``, in any order. Values may repeat.
    y : array_like
        Shape ``(..., n)``. Leading axes are a batch of responses, each with its own lam.
    lam : float, optional
        The weight of roughness, on the scale of x: 0 interpolates, and infinity gives a polynomial
        of degree ``order - 1``. By default `criterion` or `edf` chooses it.
    weights : array_like, optional
        Non-negative precisions, shape ``(n,)``. For binomial proportions, the numbers of trials.
    order : {1, 2, 3}
        The derivative that is penalised; 2 gives the cubic spline.
    family, link : str or object, optional
        As for `estimand.glm`. A negative binomial without theta gets the likeliest one.
    offset : array_like, optional
        A known term of the linear predictor, shape ``(n,)``.
    criterion : {"gcv", "loo", "reml"}, optional
        By default GCV for Gaussian responses with the identity link, and otherwise REML. For
        Gaussian responses cross-validation takes its best local minimum with at most n/2 degrees
        of freedom, or the global one if there is none or the data are free of noise.
    edf : float, optional
        The effective degrees of freedom that the fit is to have.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its x from every response.
    workers : int, optional
        The number of threads; by default all.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    SmoothingSpline

    Raises
    ------
    ValueError
        If no finite fit exists, as for binary responses that a straight line separates.
    ConvergenceError
        If the iterations fail. In a batch both give that fit NaN and a `status` instead.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6]
    >>> fit = es.smoothing_spline(x, y, lam=1)
    >>> fit([0, 2.5, 6]).round(4), round(fit.edf, 4)
    (array([1.2609, 3.5   , 6.7391]), 3.0285)
    >>> es.smoothing_spline(x, y, lam=2, family="poisson").fitted.round(2)
    array([1.38, 2.14, 2.96, 3.95, 4.74, 5.83])
    """
    if (order := checks.count("order", order)) > 3:
        raise ValueError(f"order must be 1, 2 or 3, not {order}")
    lam, edf = selection.check_request(lam, edf)
    if criterion is not None:
        criterion = checks.option("criterion", criterion, ("gcv", "loo", "reml"))
    sample = read_sample(x, y, weights, nan_policy, workers, offset=offset, batches=True)
    if not (isinstance(family, str) and family.lower() == "gaussian" and link is None):
        from estimand import families

        family = families.as_family(family)
        link = families.as_link(family.default_link if link is None else link)
        if (family, link) != (families.Gaussian(), families.Identity()):
            request = Request(lam, edf, criterion or "reml", progress)
            return _generalized(sample, order, family, link, request, workers)
    return _gaussian(sample, order, Request(lam, edf, criterion or "gcv", progress), workers)


def _exp(logs: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(logs)


def _choose(smoother: Smoother, criterion: str, progress: bool) -> Floats:
    logs = selection.by_criterion(smoother, criterion, len(smoother.y), progress)
    for row, y in enumerate(smoother.y if smoother.largest_edf < smoother.n else ()):
        if (distinct := without_copies(smoother.x, y, smoother.weights)) is not None:
            own = make_smoother(distinct, smoother.order, smoother.workers)
            logs[row] = selection.by_criterion(own, criterion, 1, progress)[0]
            logs[row] += np.log(own.weight_unit)
    return logs


def _gaussian(sample: Sample, order: int, request: Request, workers: int | None) -> SmoothingSpline:
    lam, edf, criterion, progress = request
    if sample.offset is not None:
        sample = sample._replace(y=sample.y - sample.offset)
    smoother, n_rows = make_smoother(sample, order, workers), len(sample.y)
    if lam is not None:
        logs = np.full(n_rows, selection.log_scaled(lam, smoother.log_lam_unit))
    elif edf is not None:
        logs = np.full(n_rows, selection.by_edf(smoother, smoother.edf, edf))
    else:
        logs = _choose(smoother, criterion, progress)
    scaled = _exp(logs)
    out, (squares, edfs, residual_df, _) = smoother.solve(scaled, Output.FITTED)
    fitted = out[:, :, 0]
    if sample.offset is not None:
        fitted += sample.offset
    part = Part(smoother, scaled, squares, squares, edfs, residual_df)
    lams = _exp(logs + smoother.log_lam_unit) if lam is None else np.full(n_rows, lam)
    shape = sample.batch_shape
    return SmoothingSpline(
        fitted=unbatched(fitted, shape),
        lam=unbatched(lams, shape),
        edf=unbatched(edfs, shape),
        order=order,
        status=np.full(shape, "converged") if shape else "converged",
        family=None,
        _link=None,
        _parts=[part],
        _batch_shape=shape,
    )


def _generalized(
    sample: Sample,
    order: int,
    family: "Family",
    link: "Link",
    request: Request,
    workers: int | None,
) -> SmoothingSpline:
    from estimand.smoothing.generalized import NoFiniteFit, fit_response

    lam, edf = request.lam, request.edf
    data, shape = make_smoother(sample, order, workers), sample.batch_shape
    if lam == 0 or (edf == data.largest_edf and edf > order):
        raise ValueError(
            f"a {family.name} spline cannot interpolate: lam must be positive, and edf below the "
            "number of distinct x"
        )
    family.check_response(unbatched(data.in_input_order(data.y), shape))
    offset: Floats = np.zeros(len(data.x))
    if sample.offset is not None:
        offset = in_order(sample.offset, data.places, workers)
    fitted, lams = np.full(data.y.shape, np.nan), np.full(len(data.y), np.nan)
    parts, status, families = [], [], np.full(len(data.y), family, dtype=object)
    for row, y in enumerate(data.y):
        try:
            model, log_lam = fit_response(data, y, offset, family, link, request)
        except (NoFiniteFit, ConvergenceError) as error:
            if not shape:
                raise
            status.append("separated" if isinstance(error, NoFiniteFit) else "failed")
            blank = np.full(1, np.nan)
            absent = replace(data, y=y[None], centres=blank, units=blank)
            parts.append(Part(absent, np.ones(1), blank, blank, blank, blank))
            continue
        working, scaled = replace(model.working, places=data.places), _exp(np.array([log_lam]))
        families[row] = model.family
        pearson, edfs, residual_df, _ = working.sweep(np.zeros(1, np.intp), scaled, Output.TOTALS)
        totals = np.array([model.deviance]), pearson, edfs, residual_df
        parts.append(Part(working, scaled, *totals, model.dispersion, model.scale))
        status.append("boundary" if model.touches_wall else "converged")
        status[-1] = "unselected" if model.unbounded else status[-1]
        fitted[row] = link.inverse(model.point.values[:, 0] + offset)
        lams[row] = _exp(np.array(log_lam + working.log_lam_unit)) if lam is None else lam
    _announce(status)
    return SmoothingSpline(
        fitted=unbatched(data.in_input_order(fitted), shape),
        lam=unbatched(lams, shape),
        edf=unbatched(np.concatenate([part.edf for part in parts]), shape),
        order=order,
        status=np.reshape(status, shape) if shape else status[0],
        family=families.reshape(shape)[()],
        _link=link,
        _parts=parts,
        _batch_shape=shape,
    )


def _announce(status: list[str]) -> None:
    meanings = {
        "separated": "no finite fit exists, so the result is NaN",
        "failed": "the iterations failed, so the result is NaN",
        "boundary": "the mean reaches the end of its range, where edf and bands are unreliable",
        "unselected": "the criterion has no minimum before the mean reaches the end of its range, "
        "so lam is that of a Gaussian approximation; consider giving lam or edf",
    }
    notes = [
        (f"in {status.count(name)} of {len(status)} fits " if len(status) > 1 else "") + meaning
        for name, meaning in meanings.items()
        if name in status
    ]
    if notes:
        warn("; ".join(notes))
