"""A fitted smoothing spline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.smoothing import selection
from estimand.smoothing._state_space import Output
from estimand.smoothing.pieces import Pieces, Spline, pointwise_band, warn_without_dispersion
from estimand.smoothing.samples import read_points, unbatched
from estimand.smoothing.smoother import Smoother

if TYPE_CHECKING:
    from estimand.estimation import Estimate
    from estimand.families import Link


class Part(NamedTuple):
    """Fits that share their weights, with an entry for each, in the units of their smoother."""

    smoother: Smoother
    lams: Floats
    deviance: Floats
    pearson: Floats
    edf: Floats
    residual_df: Floats
    known_dispersion: float | None = None
    # The ratio of the smoother's unit of weight to the mean prior weight.
    information: float = 1.0

    @property
    def dispersion(self) -> Floats:
        if self.known_dispersion is not None:
            return np.array([self.known_dispersion])
        return self.pearson / np.where(self.residual_df > 0, self.residual_df, np.nan)

    def unscaled(self, squares: Floats) -> Floats:
        return squares * self.smoother.units * self.smoother.weight_unit * self.smoother.units


@dataclass(frozen=True, repr=False, eq=False)
class SmoothingSpline(Spline):
    """A fitted spline, made by `smoothing_spline`. Call it for the mean at any points.

    For a batch of responses, every result has the batch's axes first. The fit keeps its own copy of
    the data, from which it finds derivatives, leverages and bands when they are first asked for.

    Attributes
    ----------
    fitted : ndarray
        The mean at each x, in input order.
    lam : float
        The smoothing parameter, given or chosen.
    edf : float
        The effective degrees of freedom: the trace of the smoother matrix.
    order : int
        The derivative that was penalised.
    status : str
        "converged"; "boundary" if the mean reaches the end of its range; or "unselected" if the
        criterion for lam has no minimum before it does. In a batch also "separated" or "failed",
        with NaN results.
    family : Family or None
        With any theta that was estimated; None for a least-squares spline.

    Examples
    --------
    >>> round(es.smoothing_spline(range(6), [1, 3, 2, 5, 4, 6], lam=1).integral(0, 5), 3)
    17.5
    """

    fitted: Floats
    lam: Values
    edf: Values
    order: int
    status: Values
    family: Values
    _link: "Link | None"
    _parts: list[Part]
    _batch_shape: tuple[int, ...]

    def _collect(self, result: Callable[[Part], Floats]) -> Values:
        return unbatched(_joined([result(part) for part in self._parts]), self._batch_shape)

    @property
    def deviance(self) -> Values:
        """The deviance; for Gaussian responses, the weighted residual sum of squares."""
        return self._collect(lambda part: part.unscaled(part.deviance))

    @property
    def dispersion(self) -> Values:
        """Pearson's statistic over ``n - edf``, or 1 where the family fixes it."""
        return self._collect(
            lambda part: np.ones(1) if part.known_dispersion else part.unscaled(part.dispersion)
        )

    @property
    def gcv(self) -> Values:
        """``(deviance / sum(w)) / (1 - edf / n)**2``, over the n rows with weight."""
        return self._collect(
            lambda part: (
                selection.gcv(part.deviance, part.edf, part.residual_df)
                * part.smoother.units
                * part.information
                * part.smoother.units
            )
        )

    @cached_property
    def leverage(self) -> Floats:
        """The diagonal of the smoother matrix, in input order."""

        def of(part: Part) -> Floats:
            smoother = part.smoother
            values = smoother.solve(part.lams, Output.VARIANCES)[0][:, :, 0]
            if smoother.weights is not None:
                values *= smoother.in_input_order(smoother.weights)
            values[np.isnan(part.edf)] = np.nan
            return values

        return np.asarray(self._collect(of))

    @cached_property
    def _pieces(self) -> Pieces:
        first = self._parts[0].smoother
        table = _joined([p.smoother.solve(p.lams, Output.DERIVATIVES)[0] for p in self._parts])
        return Pieces(
            first.x,
            table.reshape(*table.shape[:2], 2, 2 * self.order),
            _joined([part.smoother.centres for part in self._parts]),
            *(first.x_unit, self._batch_shape, first.workers),
        )

    def linear_predictor(self, t: Data, offset: Data = None) -> Values:
        """The spline at `t`, plus any offset. Beyond the data it is a polynomial of degree
        ``order - 1``."""
        values = self._pieces(t)
        return values if offset is None else values + checks.floats("offset", offset)

    def __call__(self, t: Data, offset: Data = None) -> Values:
        """The mean at `t`. Without an offset it is the mean at offset 0, such as a rate."""
        return self._mean(self.linear_predictor(t, offset))

    def _mean(self, eta: Values) -> Values:
        return eta if self._link is None else self._link.inverse(eta)

    def standard_error(self, t: Data) -> Values:
        """The posterior standard deviation of the spline at `t`, on the scale of the link.

        It allows for the bias of smoothing on average over x (Wahba 1983), and takes lam as known.
        """
        points = read_points("t", t)
        finite = np.isfinite(points)

        def of(part: Part) -> Floats:
            out = np.full((len(part.lams), *points.shape), np.nan)
            variances = part.smoother.variances(part.lams, points[finite])
            out[:, finite] = np.sqrt(variances * part.dispersion[:, None])
            return np.asarray((out.T * part.smoother.units).T)

        self._warn_without_dispersion()
        return self._collect(of)

    def estimate(self, t: Data) -> "Estimate":
        """The spline at a few points, on the scale of the link, with their posterior covariance.

        `estimand.estimation.delta_method` takes it, for a contrast or a ratio of such values.
        """
        from estimand.estimation import Estimate

        points = checks.vector("t", np.atleast_1d(checks.floats("t", t)))
        checks.finite("t", points)

        def of(part: Part) -> Floats:
            out = np.full((len(part.lams), len(points), len(points)), np.nan)
            for j in np.flatnonzero(np.isfinite(part.edf)):
                unit = part.smoother.units[j]
                out[j] = part.smoother.covariance(part.lams[j], points) * unit * unit
            return np.asarray(out * part.dispersion[:, None, None])

        self._warn_without_dispersion()
        names = [f"f({point:.6g})" for point in points]
        return Estimate(self.linear_predictor(points), self._collect(of), names, "Smoothing spline")

    def _warn_without_dispersion(self) -> None:
        if any((part.residual_df <= 0).any() and not part.known_dispersion for part in self._parts):
            warn_without_dispersion()

    def confidence_band(
        self, t: Data, confidence_level: float = 0.95, *, offset: Data = None
    ) -> Interval:
        """The pointwise Bayesian band for the mean at `t`, from `standard_error`.

        Each call takes time of the order of the data, so pass all the points at once.
        """
        eta = self.linear_predictor(t, offset)
        band = pointwise_band(eta, self.standard_error(t), confidence_level)
        return band if self._link is None else _through_link(self._link, eta, *band)

    def __repr__(self) -> str:
        size = f"n={self.fitted.shape[-1]}, order={self.order}"
        if self._batch_shape:
            return f"SmoothingSpline({size}, batch={self._batch_shape})"
        return f"SmoothingSpline({size}, lam={self.lam:.4g}, edf={self.edf:.4g})"


def _joined(arrays: list[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _through_link(link: "Link", eta: Values, low: Values, high: Values) -> Interval:
    from estimand.families import Power

    if isinstance(link, Power):
        # A power link ends at zero, where the mean is 0 or infinite.
        low = np.where(eta > 0, np.maximum(low, 0), low)
        high = np.where(eta < 0, np.minimum(high, -0.0), high)
    ends = link.inverse(low), link.inverse(high)
    return Interval(np.minimum(*ends), np.maximum(*ends))
