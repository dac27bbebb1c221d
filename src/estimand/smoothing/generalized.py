"""Smoothing splines for any family: IRLS, with the smoother as its least-squares step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand._core.errors import ConvergenceError
from estimand._core.progress import Progress
from estimand._core.typing import Floats
from estimand.families import Family, Link, NegativeBinomial
from estimand.families.links import LINKS
from estimand.regression._newton import Outcome
from estimand.regression.negative_binomial import ThetaLikelihood
from estimand.smoothing import selection
from estimand.smoothing._penalised import PenalisedDeviance
from estimand.smoothing._state_space import Output
from estimand.smoothing.smoother import SMALLEST_LAM, Smoother

_FINAL_TOLERANCE, _SEARCH_TOLERANCE = 1e-22, 1e-13
_BARRIERS = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11)
_NO_ROWS = np.empty(0, dtype=np.intp)


class NoFiniteFit(ValueError):
    """The likelihood rises without end along an unpenalised polynomial."""


class Point(NamedTuple):
    """The spline's value and the penalty's force at each row, and the lam that they refer to."""

    values: Floats
    lam: float

    @property
    def penalty(self) -> float:
        f, forces = self.values.T
        return max(float(((f - f.mean()) * forces).sum()), 0.0)


class Generalized:
    """One response, in the sorted order and with the scaled weights of `data`.

    Between calls `working` is the least-squares problem at `point`.
    """

    def __init__(
        self, data: Smoother, y: Floats, offset: Floats, family: Family, link: Link
    ) -> None:
        self.data, self.y, self.offset, self.family, self.link = data, y, offset, family, link
        self.weights = np.ones(len(y)) if data.weights is None else data.weights
        self._check_existence()
        mean = np.average(y, weights=self.weights)
        self.level = float(link(mean) - np.average(offset, weights=self.weights))
        at_mean = family.row_terms(link, np.array([mean]), np.array([link(mean)]))
        # The unit of information; dividing by it keeps the working weights about 1.
        self.scale = float(at_mean.expected[0])
        if not (np.isfinite(self.level) and 0 < self.scale < np.inf):
            raise ConvergenceError(f"the {link.name} link cannot reach the mean response, {mean}")
        walls = [end for end in family.mean_range if np.isfinite([end, link(end)]).all()]
        self._walled = np.flatnonzero(np.isin(y, walls) & (self.weights > 0)) if walls else _NO_ROWS
        self._responses, self._inwards = y.copy(), mean - y[self._walled]
        self._arrays = np.zeros((2, len(y)))
        self._problem = PenalisedDeviance(
            *(family.kernel(), link.kernel(), link == LINKS.get(family.canonical_link or "")),
            *(self._responses, self.weights / self.scale, offset, self._arrays),
        )
        self.data = replace(data, weight_unit=data.weight_unit * self.scale)
        self.unit = 1.0 if link.kernel().unitless else abs(self.level) or 1.0
        self._solver = replace(
            self.data,
            y=self._arrays[:1],
            weights=self._arrays[1],
            places=None,
            centres=np.array([self.level]),
            units=np.array([self.unit]),
        )
        self.point = self._constant()
        self._problem.minimise(self.point.values, 0, None, 0, 0)
        if not np.isfinite(self._problem.objective):
            raise ConvergenceError(
                f"with this offset the {link.name} link has no valid constant fit to start from"
            )
        self._null_deviance, self.unbounded = self.deviance, False

    def _check_existence(self) -> None:
        """A polynomial of degree < order cannot follow order + 1 alternating signs, so the fit is
        finite if that many x, by turns, resist a rise and a fall of the linear predictor."""
        x, y, order = self.data.weighted_x, self.y[self.weights > 0], self.data.order
        ends = [
            end if np.isfinite(end) and np.isinf(self.link(end)) else np.nan
            for end in self.family.mean_range
        ]
        resisting = [x[y != end] for end in ends]
        self._has_ends = min(map(len, resisting)) < len(x)
        for first in (0, 1):
            position, turns = -np.inf, 0
            while turns <= order:
                side = resisting[(first + turns) % 2]
                if (index := np.searchsorted(side, position, side="right")) == len(side):
                    break
                position, turns = side[index], turns + 1
            if turns > order:
                return
        if len(np.intersect1d(*resisting)) < order:
            raise NoFiniteFit(
                f"no finite fit exists: a polynomial of degree below {order}, which is not "
                "penalised, separates the responses at the end of the range from the others"
            )

    def _constant(self) -> Point:
        return Point(np.tile([self.level, 0.0], (len(self.y), 1)), np.inf)

    @property
    def working(self) -> Smoother:
        return replace(self._solver)

    @property
    def deviance(self) -> float:
        """In the units of the working problem's sum of squares."""
        return self._problem.deviance / self.unit / self.unit

    @property
    def dispersion(self) -> float | None:
        """A known dispersion, in the same units."""
        if self.family.estimates_dispersion:
            return None
        return 1 / self.data.weight_unit / self.unit / self.unit

    def fit(self, log_lam: float, tolerance: float = _FINAL_TOLERANCE) -> None:
        lam, last = max(float(np.exp(log_lam)), SMALLEST_LAM), self.point

        def smooth() -> Floats:
            return np.asarray(self._solver.solve(np.array([lam]), Output.FORCES)[0][0])

        def converges(point: Point, tolerance: float) -> bool:
            outcome = self._problem.minimise(point.values, point.penalty, smooth, tolerance, 500)
            return outcome == Outcome.CONVERGED

        if len(self._walled):
            # Moving these responses inwards puts a logarithmic barrier on the wall, which fades.
            point, self._problem.barrier = Point(self._constant().values, lam), True
            for share in _BARRIERS:
                self._responses[self._walled] = self.y[self._walled] + share * self._inwards
                converged = converges(point, tolerance if share == _BARRIERS[-1] else 1e-2 * share)
        else:
            # A much larger lam would magnify the rounding errors of the last forces.
            warm = lam <= 1e4 * last.lam < np.inf
            point = Point(last.values * [1, lam / last.lam], lam) if warm else last
            if not (converged := warm and converges(point, tolerance)):
                point = Point(self._constant().values, lam)
                converged = converges(point, tolerance)
        if not converged:
            raise ConvergenceError(
                f"the {self.family.name} spline with the {self.link.name} link did not converge; "
                "try a larger lam or another link"
            )
        self.point, self._problem.barrier = point, False
        if len(self._walled) and not self.touches_wall:
            self._problem.minimise(point.values, point.penalty, None, 0, 0)

    @property
    def touches_wall(self) -> bool:
        """Whether a mean is at an end of its range that the link reaches at a finite place."""
        rows = self._walled
        distances = self.point.values[rows, 0] + self.offset[rows] - self.link(self.y[rows])
        return bool((np.abs(distances) < 1e-7 * self.unit).any())

    def edf(self, log_lam: float) -> float:
        self.fit(log_lam)
        return self._solver.edf(log_lam)

    def _is_running_off(self) -> bool:
        """Whether the fit is all but perfect, with responses that only infinity would match."""
        share = self._null_deviance / self.data.n
        unit = min(self.dispersion or 1e-6 * share, share)
        return self._has_ends and self.deviance < 1e-3 * unit

    def _score(self, criterion: str, log_lam: float) -> float:
        """The criterion at the converged fit; infinite where there is none to speak of."""
        try:
            self.fit(log_lam, _SEARCH_TOLERANCE)
        except ConvergenceError:
            return np.inf
        f, lams = self.point.values[:, 0], np.exp([log_lam])
        if self._is_running_off():
            return np.inf
        if criterion == "reml":
            logdet = self._solver.sweep(np.zeros(1, np.intp), lams, Output.LIKELIHOOD)[1]
            penalised = np.array([self.deviance + self.point.penalty / self.unit / self.unit])
            df = self.data.n - self.data.order
            return float(selection.restricted_value(penalised, logdet, df, self.dispersion)[0])
        variances, (_, edf, residual_df, _) = self._solver.solve(lams, Output.VARIANCES)
        held_out = None
        if criterion == "loo":
            # One Newton step away from the fit stands for the fit without the row.
            used, (responses, weights) = self.weights > 0, self._arrays
            leverage = np.minimum(weights * variances[0, :, 0], 1 - 1e-15)
            eta = f - leverage / (1 - leverage) * (responses - f) + self.offset
            deviances = self.family.row_terms(self.link, self.y[used], eta[used]).deviance
            held_out = np.array([(self.weights[used] * deviances).sum()]) / self.scale
            held_out = np.nan_to_num(held_out / self.unit / self.unit, nan=np.inf)
        deviance = np.array([self.deviance])
        return float(selection.validation_scores(deviance, edf, residual_df, held_out).value[0])

    def choose(self, criterion: str, progress: bool) -> float:
        """Scans of the working problem, which cost no iterations, find where in the whole range
        the best lam lies. The exact criterion is then minimised from there."""
        (bottom, top), step = self.data.log_range, selection.grid_step(self.data.order)
        if self.data.largest_edf <= self.data.order:
            return top
        scores: dict[float, float] = {}
        with Progress(criterion.upper(), None, progress) as bar:

            def score(log_lam: float) -> float:
                if (log_lam := round(log_lam, 9)) not in scores:
                    scores[log_lam] = self._score(criterion, log_lam)
                    bar.advance()
                return scores[log_lam]

            def scan(dispersion: float | None) -> float:
                found = selection.by_criterion(self.working, criterion, 1, False, dispersion, False)
                return float(found[0])

            # At the constant start the residuals hold the signal, so they are overdispersed.
            best = first = scan(None)
            for _ in range(4):
                better = scan(self.dispersion) if np.isfinite(score(best)) else best
                if abs(better - best) < step or score(better) >= score(best):
                    break
                best = better
            while best < top and score(best) >= score(best + step):
                best += step
            while best > bottom and score(best - step) < score(best) - 1e-10:
                best -= step

            if not np.isfinite(score(best - step)):
                # Laplace's approximation falls without end as binary data become separated, so
                # only a local minimum means anything.
                grid = np.arange(best, top + step, step)
                values = np.array([score(log_lam) for log_lam in grid.tolist()])
                falls = np.append(values[1:] < values[:-1], False)
                minima = 1 + np.flatnonzero(falls[:-1] & ~falls[1:])
                if len(minima) == 0:
                    self.unbounded = True
                    return max(first, best)
                best = float(grid[minima[np.argmin(values[minima])]])
            for width in (step, step / 8) if best < top else ():
                around = score(best - width), score(best), score(best + width)
                if np.isfinite(around).all():
                    best += width * float(selection.vertex(*around))
        return best


def fit_response(
    data: Smoother,
    y: Floats,
    offset: Floats,
    family: Family,
    link: Link,
    request: selection.Request,
) -> tuple[Generalized, float]:
    """The converged model and its log lam. An unknown theta takes turns with the spline."""
    if family != NegativeBinomial():
        model = Generalized(data, y, offset, family, link)
        if request.lam is not None:
            log_lam = selection.log_scaled(request.lam, model.data.log_lam_unit)
        elif request.edf is not None:
            log_lam = selection.by_edf(data, model.edf, request.edf)
        else:
            log_lam = model.choose(request.criterion, request.progress)
        model.fit(log_lam)
        return model, log_lam

    theta = 1.0
    for turn in range(200):
        model, log_lam = fit_response(data, y, offset, NegativeBinomial(theta), link, request)
        likelihood = ThetaLikelihood(y, model.weights)
        mean = link.inverse((model.point.values[:, 0] + offset)[likelihood.rows])
        last, theta = theta, likelihood.maximiser(mean, theta)
        if theta > 1e4 * max(mean.max(), 1):
            theta = np.inf  # the variance is Poisson's to four digits
        if abs(1 / theta - 1 / last) <= 1e-5 / theta:
            return model, log_lam
        if turn == 7 and request.lam is None and request.edf is None:
            # The search's own tolerance must not keep the two from settling.
            request = request._replace(lam=float(np.exp(log_lam + model.data.log_lam_unit)))
    raise ConvergenceError("theta did not settle; give one, as in NegativeBinomial(2)")
