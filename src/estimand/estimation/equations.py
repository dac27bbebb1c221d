"""M-estimators, estimating equations and the method of moments, with sandwich covariances."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.labels import group_codes
from estimand._core.typing import Data, Floats, Values
from estimand.estimation import newton
from estimand.estimation.likelihood import LikelihoodFit, report
from estimand.estimation.result import Estimate, invert, mean_with_covariance
from estimand.families import differences
from estimand.families.numerical import as_bounds, as_model, is_model
from estimand.families.samples import rows

PerRow = Callable[[Floats, Values], Data]


class _Units:
    """The observations, a function of each, and the clusters within which its values are summed."""

    def __init__(
        self, name: str, function: PerRow, x: Data, start: Data, cluster: Data, nan_policy: str
    ) -> None:
        self.name, self.function, self.scalar = name, function, np.ndim(start) == 0
        self.x, self.start, self.cluster = rows(x, nan_policy), newton.start_vector(start), None
        if cluster is not None:
            given = checks.floats("x", x)
            kept = np.asarray(~np.isnan(given).reshape(len(given), -1).any(axis=1))
            self.cluster = group_codes("cluster", cluster, len(self.x), kept)

    def terms(self, point: Floats, width: int) -> Floats:
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(self.x, point[0] if self.scalar else point), float)
        if values.shape != (len(self.x), width) and (width, values.shape) != (1, (len(self.x),)):
            raise ValueError(
                f"{self.name} must return shape {(len(self.x), width)}, one row for each "
                f"observation, not {values.shape}"
            )
        return values.reshape(len(self.x), width)

    def sandwich(self, bread: Floats, terms: Floats) -> Floats:
        if self.cluster is not None:
            terms = np.column_stack([np.bincount(self.cluster, column) for column in terms.T])
        if len(terms) <= terms.shape[1] or not terms.any():
            warn("too few independent units vary to estimate a covariance, so it is NaN")
            return np.full_like(bread, np.nan)
        influence = terms @ bread.T
        return np.asarray(influence.T @ influence)


def _column_sums(terms: Floats) -> Floats:
    """NumPy sums one column pairwise, but several with a slow inner loop."""
    return np.asarray(terms.sum(axis=0) if terms.shape[1] == 1 else np.ones(len(terms)) @ terms)


def estimating_equations(
    psi: PerRow,
    x: Data,
    start: Data,
    *,
    cluster: Data = None,
    names: Sequence[str] = (),
    nan_policy: str = "raise",
) -> Estimate:
    """The root of ``psi(x, theta).sum(axis=0)``, by damped Newton steps.

    Parameters
    ----------
    psi : callable
        It returns shape (n, p), has mean zero at the truth, and is smooth in theta.
    x : array_like, shape (n, ...)
    start : array_like
    cluster : array_like, optional
        Labels of the independent groups of rows.
    names : sequence of str
    nan_policy : {"raise", "omit"}

    Returns
    -------
    Estimate
        With the sandwich covariance, without a small-sample correction.

    Examples
    --------
    >>> fit = es.estimation.estimating_equations(lambda x, t: x - t, [1, 2, 4, 7, 11], 0)
    >>> print(fit.coef.round(9), fit.cov.round(9))
    [5.] [[2.64]]
    """
    units = _Units("psi", psi, x, start, cluster, nan_policy)
    point, steps = units.start, None

    def total(at: Floats) -> Floats:
        return _column_sums(units.terms(at, len(at)))

    terms = units.terms(point, len(point))
    checks.finite("psi at start", terms)
    for _ in range(200):
        here = _column_sums(terms)
        noise = np.sqrt(np.einsum("ij,ij->j", terms, terms)) + 1e-300

        def change(shift: Floats, at: Floats = point, noise: Floats = noise) -> float:
            return float(np.abs((total(at + shift) - total(at - shift)) / noise).max() / 0.01)

        steps = differences.calibrate(change, point, steps)
        slope = differences.jacobian(total, point, steps) * steps
        size = np.abs(slope).max(axis=1, keepdims=True) + 1e-300
        if not np.isfinite(slope).all() or np.linalg.cond(slope / size) > 1e11:
            raise ConvergenceError(
                f"the equations' derivative is singular at {point}: the parameters are not "
                "identified, psi is not smooth, or there is no root"
            )
        bread = np.linalg.inv(slope / size) / size.T
        step = bread @ here
        if np.abs(step).max() < 1e-7 or (np.abs(step * steps) <= 4 * np.spacing(abs(point))).all():
            cov = units.sandwich(bread * steps[:, None], terms)
            return Estimate(point - step * steps, cov, names, "Estimating equations")
        for length in 0.5 ** np.arange(40):
            trial = point - length * step * steps
            terms = units.terms(trial, len(point))
            if math.hypot(*(following := bread @ _column_sums(terms))) < math.hypot(*step):
                break
        else:
            break
        point, moved, correction = trial, length * step, np.eye(len(point))
        # Broyden's updates take one call for each step, for as long as they converge quickly.
        while math.hypot(*following) > 1e-9:
            fall = correction @ (step - following)
            if not (fit := moved @ fall) > 0:
                break
            correction += np.outer(moved - fall, moved @ correction) / fit
            trial = point - (moved := correction @ following) * steps
            new_terms = units.terms(trial, len(point))
            step, after = following, bread @ _column_sums(new_terms)
            if not math.hypot(*after) < math.hypot(*step) / 2:
                break
            point, terms, following = trial, new_terms, after
    raise ConvergenceError(f"the equations have no root near {point}; try another start")


@dataclass(frozen=True, repr=False, eq=False)
class MEstimate(Estimate):
    """An `Estimate` with the contrast's `minimum`, and its `excess` over that at any theta.

    Examples
    --------
    >>> round(es.estimation.m_estimate(lambda x, t: (x - t) ** 2, [1, 3], 0).minimum, 9)
    2.0
    """

    minimum: float = np.nan
    _fit: LikelihoodFit | None = None

    def excess(self, theta: Data) -> float:
        """The total contrast at `theta` less its minimum."""
        assert self._fit is not None
        return self._fit.excess(theta)


def m_estimate(
    contrast: PerRow,
    x: Data,
    start: Data,
    *,
    bounds: Data = None,
    cluster: Data = None,
    names: Sequence[str] = (),
    nan_policy: str = "raise",
) -> MEstimate:
    """The minimiser of ``contrast(x, theta).sum()``, with the sandwich covariance.

    With minus a log density as the contrast it is the quasi-maximum-likelihood estimate, whose
    errors hold under a wrong model. At a kink the errors are NaN. `bounds` gives (low, high) for
    each parameter; the other arguments are those of `estimating_equations`.

    Examples
    --------
    >>> fit = es.estimation.m_estimate(lambda x, t: (x - t) ** 2, [1, 2, 4, 7, 11], 0)
    >>> print(fit.coef.round(6), round(fit.excess(4), 6))
    [5.] 5.0
    """
    units = _Units("contrast", contrast, x, start, cluster, nan_policy)
    point, limits = units.start, as_bounds(bounds, len(units.start))

    def terms(at: Floats) -> Floats:
        return units.terms(at, 1)[:, 0]

    def objective(unit: float) -> newton.Objective:
        return newton.Objective(lambda at: -terms(at).sum() / unit, limits)

    checks.finite("contrast at start", first := terms(point))
    # The search wants the scale of a log-likelihood, on which the sandwich's layers are equal.
    unit = float(np.abs(first).mean()) or 1.0
    for _ in range(4):
        found = newton.maximise(objective(unit), point)
        point, bread = found.point, np.nan_to_num(found.cov)
        with np.errstate(all="ignore"):
            scores = np.where(found.free, differences.jacobian(terms, point, found.steps), 0) / unit
        ratio = np.sum(scores @ bread * scores) / len(point)
        if not bread.any():
            ratio = np.abs(terms(point)).mean() / unit
        if not 1e-20 < ratio < np.inf or 0.1 < ratio < 10:
            break
        unit *= ratio
    report(found, names)
    cov = np.where(np.isnan(found.cov), np.nan, units.sandwich(bread, scores) if bread.any() else 0)
    minimum = float(terms(point).sum())
    fit = LikelihoodFit(point, cov, loglik=-minimum, _objective=objective(1))
    return MEstimate(point, cov, names, "M-estimate", None, found.status, minimum, fit)


def method_of_moments(
    model: Any,
    x: Data,
    start: Data = None,
    *,
    statistic: Callable[[Floats], Data] | None = None,
    bounds: Data = None,
    names: Sequence[str] = (),
    nan_policy: str = "raise",
) -> Estimate:
    """The parameter at which a statistic's expectation equals its sample mean.

    Parameters
    ----------
    model : Model, str, SciPy distribution or callable
        A callable gives the statistic's expectation from theta.
    x : array_like
    start : array_like, optional
        A callable needs one.
    statistic : callable, optional
        From the observations to shape (n, k); by default their first p powers. More moments than
        parameters are weighted by their inverse covariance.
    bounds : (low, high) or a sequence of them, optional
        If no parameter within them has the sample's moments, the one with the nearest is returned.
    names : sequence of str
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> fit = es.estimation.method_of_moments("exponential", [1, 7], statistic=np.square)
    >>> print(fit.coef.round(6))
    [3.535534]
    """
    data, law = rows(x, nan_policy), None
    if is_model(model):
        law = as_model(model)
        data = checks.vector("x", law.check_sample(data))
        start = law._unpack(law._guess(data)) if start is None else law._single(start, "start")
        names, bounds = names or law.parameter_names, law.bounds if bounds is None else bounds
    elif start is None:
        raise ValueError("a function of theta needs a start")
    point, scalar = newton.start_vector(start), np.ndim(start) == 0
    # Powers about the mean span the same moments as raw ones, and keep their digits.
    origin = 0 if law is None else data.mean()
    g = statistic or (
        lambda y: np.vander(checks.vector("x", y) - origin, len(point) + 1, True)[:, 1:]
    )
    observed, noise = mean_with_covariance(g, data)

    def moments(at: Floats) -> Floats:
        theta = at[0] if scalar else at
        if law is None:
            return np.reshape(model(theta), observed.shape).astype(float)
        if statistic is None and (known := law._moments_about(theta, origin)) is not None:
            return known
        try:
            member = law(theta)
        except ValueError:
            return np.full(observed.shape, np.nan)
        return np.reshape(member.expect(g), observed.shape)

    if len(observed) < len(point):
        raise ValueError(f"{len(observed)} moments cannot identify {len(point)} parameters")
    metric = invert(noise)
    if np.isnan(metric).any():
        metric = np.diag(
            1 / (np.nan_to_num(np.diag(noise)) + (1e-3 * observed) ** 2 + ~observed.astype(bool))
        )

    def solve(weight: Floats, first: Floats) -> newton.Optimum:
        def closeness(at: Floats) -> float:
            gap = moments(at) - observed
            return float(-gap @ weight @ gap / 2)

        return newton.maximise(newton.Objective(closeness, as_bounds(bounds, len(first))), first)

    found = solve(metric, point)
    if len(observed) == len(point) and (found.value < -1e-8 or not found.free.all()):
        found = solve(np.eye(len(point)) * np.diag(metric).min(), found.point)
        warn("no parameter has the sample's moments; this has the nearest, and NaN for its errors")
        return Estimate(found.point, np.nan * found.cov, names, "Moments", status="boundary")
    report(found, names)
    slope = differences.jacobian(moments, found.point, found.steps)
    bread = invert(slope.T @ metric @ slope) @ slope.T @ metric
    return Estimate(found.point, bread @ noise @ bread.T, names, "Moments", status=found.status)
