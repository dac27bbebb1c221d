"""The cubic smoothing spline."""

from dataclasses import dataclass

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.typing import Data, Floats, Values
from estimand.smoothing import _state_space, selection
from estimand.smoothing.smoother import Smoother


@dataclass(frozen=True, repr=False, eq=False)
class SmoothingSpline:
    """A fitted spline, made by `smoothing_spline`. Call it to evaluate it.

    Attributes
    ----------
    fitted : ndarray
        The spline at each x, in input order.
    lam : float
        The smoothing parameter, given or chosen.
    edf : float
        The effective degrees of freedom: the trace of the smoother matrix.
    gcv : float
        ``(sum(w * residual**2) / sum(w)) / (1 - edf / n)**2``, over the n rows with weight.
    """

    fitted: Floats
    lam: float
    edf: float
    gcv: float
    _x: Floats
    _knots: Floats
    _x_unit: float
    _y_centre: float
    _workers: int | None

    def __call__(self, t: Data) -> Values:
        """The spline at `t`. Beyond the data it is a straight line."""
        points = checks.floats("t", t)
        flat = checks.contiguous(points.ravel())
        counts, out = sorting.count_at_most(self._x, flat, self._workers), np.empty(len(flat))
        threads.run(
            lambda c: _state_space.interpolate(
                self._x, self._knots, 1 / self._x_unit, flat[c], counts[c], out[c]
            ),
            sorting.chunks_of(len(flat)),
            self._workers,
        )
        out += self._y_centre
        return out.reshape(points.shape)[()]

    def __repr__(self) -> str:
        return (
            f"SmoothingSpline(n={len(self.fitted)}, lam={self.lam:.4g}, edf={self.edf:.4g}, "
            f"gcv={self.gcv:.4g})"
        )


def smoothing_spline(
    x: Data,
    y: Data,
    lam: float | None = None,
    weights: Data = None,
    *,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> SmoothingSpline:
    """The function f that minimises ``sum(w * (y - f(x))**2) + lam * integral(f''**2)``.

    It is a natural cubic spline with a knot at every distinct x. Time and memory are linear in
    the number of points, and accuracy does not depend on how closely they lie.

    Parameters
    ----------
    x, y : array_like
        The data, in any order. x may repeat.
    lam : float, optional
        The weight of roughness, on the scale of x: 0 interpolates, and infinity gives a straight
        line. By default it is the best local minimum of generalized cross-validation with at most
        n/2 degrees of freedom, or the global one if there is none or the data are free of noise.
    weights : array_like, optional
        Non-negative precisions of the responses.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its row.
    workers : int, optional
        The number of threads; by default all.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    SmoothingSpline

    Examples
    --------
    >>> fit = es.smoothing_spline([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6], lam=1)
    >>> fit([0, 2.5, 6]).round(4), round(fit.edf, 4)
    (array([1.2609, 3.5   , 6.7391]), 3.0285)
    """
    threads.check_workers(workers)
    nan_policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    if lam is not None and (lam := checks.number("lam", lam)) < 0:
        raise ValueError(f"lam must be at least 0, not {lam}")
    given = {"x": x, "y": y} | ({} if weights is None else {"weights": weights})
    arrays = checks.finite_rows(given, nan_policy)
    smoother = Smoother(arrays["x"], arrays["y"], arrays.get("weights"), workers)
    scaled = selection.by_gcv(smoother, progress) if lam is None else smoother.to_scaled(lam)
    knots, fitted, scores = smoother.fit(scaled)
    return SmoothingSpline(
        fitted,
        smoother.from_scaled(scaled) if lam is None else lam,
        float(scores.edf[0]),
        float(scores.gcv[0]) * smoother.y_unit * smoother.y_unit,
        smoother.x,
        knots,
        smoother.x_unit,
        smoother.y_centre,
        workers,
    )
