"""Maximum likelihood for any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from estimand._core import checks, threads
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.estimation import newton
from estimand.estimation.newton import Objective
from estimand.estimation.profile import Profile
from estimand.estimation.result import Estimate, invert
from estimand.families import differences
from estimand.families.model import Model
from estimand.families.numerical import as_bounds, as_model, is_model
from estimand.families.samples import weighted_rows

Quantity = int | str | Callable[[Values], float]


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodFit(Estimate):
    """An `Estimate` that can return to its likelihood, which a pickled copy leaves behind.

    A `quantity` is a parameter's position or name, or any function of the parameter.

    Examples
    --------
    >>> fit = es.estimation.maximum_likelihood("poisson", [2, 0, 3, 1])
    >>> np.round(fit.profile_set(), 3)
    array([[0.596, 3.04 ]])
    """

    _objective: Objective | None = field(default=None, repr=False)
    _scalar: bool = False
    _constrained: bool = field(default=False, kw_only=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_objective": None}

    def _likelihood(self) -> Objective:
        if self._objective is None:
            raise ValueError("a pickled fit has no likelihood; fit again")
        if not np.isclose(self._objective(self.coef), self.loglik or 0, rtol=1e-12, atol=0):
            raise ValueError("the data have changed since the fit")
        return self._objective

    def excess(self, theta: Data) -> float:
        """The log-likelihood at the estimate less that at `theta`."""
        likelihood, point = self._likelihood(), np.atleast_1d(checks.floats("theta", theta))
        if point.shape != self.coef.shape or np.isnan(value := likelihood(point)):
            raise ValueError(f"theta = {theta} is outside the parameter space")
        return likelihood(self.coef) - value

    def _profile(self, quantity: Quantity) -> Profile:
        if self.status == "one_step":
            raise ValueError("a one-step estimate is not a maximum, so it has no profile")
        if self._constrained:
            raise ValueError(
                "probabilities that sum to 1 have no profile here; fit one as Bernoulli"
            )
        if callable(quantity):
            return Profile(
                self._likelihood(), self, lambda v: quantity(v[0] if self._scalar else v)
            )
        if isinstance(quantity, str) and quantity not in self.names:
            raise ValueError(f"no parameter is called {quantity!r}; there are {self.names}")
        index = self.names.index(quantity) if isinstance(quantity, str) else quantity
        return Profile(self._likelihood(), self, range(len(self.coef))[index])

    def profile(self, values: Data, quantity: Quantity = 0) -> Values:
        """The highest log-likelihood at which the quantity has each of `values`."""
        profile, points = self._profile(quantity), checks.floats("values", values)
        return np.reshape([profile(value) for value in points.ravel().tolist()], points.shape)[()]

    def profile_set(self, quantity: Quantity = 0, confidence_level: float = 0.95) -> list[Interval]:
        """The likelihood-ratio confidence set of a quantity: its pieces, which may be unbounded."""
        return self._profile(quantity).confidence_set(checks.confidence_level(confidence_level))

    def confidence_interval(self, confidence_level: float = 0.95, method: str = "wald") -> Interval:
        """Wald's intervals, or with ``method="profile"`` the span of each `profile_set`."""
        if checks.option("method", method, ("wald", "profile")) == "wald":
            return super().confidence_interval(confidence_level)
        sets = [self.profile_set(j, confidence_level) for j in range(len(self.coef))]
        return Interval(np.array([s[0].low for s in sets]), np.array([s[-1].high for s in sets]))


def model_objective(model: Model, x: Floats, weights: Floats | None) -> Objective:
    # A density's temporary arrays then stay in the cache.
    spans = threads.split(len(x), 1 << 15)

    def loglik(vector: Floats) -> float:
        total = 0.0
        for span in spans:
            terms = model._log_densities(x[span], vector)
            total += float(terms.sum() if weights is None else terms @ weights[span])
        return total

    return Objective(loglik, model.bounds)


def report(found: newton.Optimum, names: Sequence[str]) -> None:
    """Warn of standard errors that do not exist."""
    if not found.free.all():
        edge = [
            names[j] if names else f"parameter {j}" for j in np.flatnonzero(~found.free).tolist()
        ]
        warn(f"the optimum has {', '.join(edge)} at a bound, where its standard error is NaN")
    elif np.isnan(found.cov).any():
        warn("the objective has a kink, an edge or a ridge at its optimum, so the errors are NaN")


def _closed_form(
    model: Model, x: Floats, weights: Floats | None, names: Sequence[str]
) -> LikelihoodFit:
    coef, objective = np.atleast_1d(model._mle(x, weights)), model_objective(model, x, weights)
    if not np.isfinite(loglik := objective(coef)):
        raise ValueError(
            f"the {model.name} likelihood is unbounded towards {coef}, since x has no spread"
        )
    n = len(x) if weights is None else weights.sum()
    edge = np.array([c in ends for c, ends in zip(coef, model.bounds, strict=True)])
    edge |= not model.is_regular(model._unpack(coef))
    cov = np.where(edge | edge[:, None], np.nan, model._mle_covariance(coef, n))
    if edge.any():
        warn(
            f"the {model.name} estimate lies at an edge, where it is not asymptotically normal, so "
            "its standard error is NaN; see finite_sample_interval and pivot_interval"
        )
    status = "boundary" if edge.any() else "converged"
    return LikelihoodFit(
        coef,
        cov,
        names or model.parameter_names,
        "Maximum likelihood",
        loglik,
        status,
        objective,
        len(coef) == 1,
        _constrained=model._event_ndim > 0,
    )


def _one_step(f: Objective, point: Floats) -> tuple[Floats, Floats]:
    def derivatives(at: Floats) -> tuple[Floats, Floats]:
        if not np.isfinite(f(at)):
            raise ValueError(f"the likelihood vanishes at {at}; one step needs a better start")
        return f.derivatives(at, differences.curvature_steps(f, at))

    slope, information = derivatives(point)
    if np.isnan(step := invert(information) @ slope).any():
        raise ValueError("the log-likelihood is not concave at start; use method='scoring'")
    cov = invert(derivatives(point + step)[1])
    return point + step, invert(information) if np.isnan(cov).any() else cov


def maximum_likelihood(
    model: Any,
    x: Data = None,
    start: Data = None,
    *,
    method: str = "newton",
    one_step: bool = False,
    bounds: Data = None,
    score: Callable[[Values], Data] | None = None,
    information: Callable[[Values], Data] | None = None,
    restarts: Sequence[Data] = (),
    frequencies: Data = None,
    names: Sequence[str] = (),
    nan_policy: str = "raise",
) -> LikelihoodFit:
    """Maximise a likelihood, in closed form where the model has one.

    Parameters
    ----------
    model : Model, str, SciPy distribution or callable
        A callable is the total log-likelihood ``loglik(theta)``, and takes no `x`.
    x : array_like, optional
    start : array_like, optional
        A callable gets theta in the shape of `start`. Built-in and continuous SciPy models need
        none.
    method : {"newton", "scoring"}
        Scoring uses the expected information, for its steps and for the covariance.
    one_step : bool
        Take one undamped step, which is efficient from a root-n consistent start.
    bounds : (low, high) or a sequence of them, optional
    score, information : callable, optional
        The gradient and minus the Hessian (or its expectation) of the total log-likelihood.
    restarts : sequence of array_like
        Further starts, for a likelihood with distant peaks. Near ones are always looked for.
    frequencies : array_like, optional
        Counts of repeated observations.
    names : sequence of str
    nan_policy : {"raise", "omit"}

    Returns
    -------
    LikelihoodFit

    Raises
    ------
    ConvergenceError
        If there is no finite, unique maximum.

    Examples
    --------
    >>> model = es.families.ScipyModel(scipy.stats.gamma, loc=0)
    >>> es.estimation.maximum_likelihood(model, [1, 2, 4, 7, 11]).coef.round(5)
    array([1.6869 , 2.96402])
    """
    scoring = checks.option("method", method, ("newton", "scoring")) == "scoring"
    if one_step and start is None:
        raise ValueError("one_step needs a start")
    expected = None
    if is_model(model):
        law = as_model(model)
        if x is None:
            raise ValueError("a model needs the observations x")
        data, counts = weighted_rows(x, frequencies, nan_policy, "frequencies")
        data = law.check_sample(data)
        if law.has_closed_mle and not one_step and bounds is None:
            return _closed_form(law, data, counts, names)
        if law._event_ndim:
            raise ValueError(f"the {law.name} model is fitted only in closed form")
        if one_step or scoring:
            law._require_regular(law._guess(data) if start is None else start)
        first = law._guess(data) if start is None else np.atleast_1d(law._single(start, "start"))
        loglik, scalar = model_objective(law, data, counts).function, len(first) == 1
        names, bounds = names or law.parameter_names, law.bounds if bounds is None else bounds
        if scoring:
            n = len(data) if counts is None else counts.sum()
            expected = lambda v: n * law._information_matrix(v)  # noqa: E731
    else:
        if x is not None or start is None or frequencies is not None:
            raise ValueError(
                "a log-likelihood function takes start= and no data; for a log density of x use "
                "families.DensityModel"
            )
        if scoring and information is None:
            raise ValueError("scoring needs a model, or the expected information")
        first, scalar = newton.start_vector(start), np.ndim(start) == 0
        loglik = lambda v: model(v[0] if scalar else v)  # noqa: E731

    def shaped(function: Callable[[Values], Data], *shape: int) -> Callable[[Floats], Floats]:
        return lambda v: np.reshape(function(v[0] if scalar else v), shape).astype(float)

    p = len(first)
    objective = Objective(
        loglik,
        as_bounds(bounds, p),
        score and shaped(score, p),
        expected if information is None else shaped(information, p, p),
    )
    if one_step:
        point, cov = _one_step(objective, first)
        return LikelihoodFit(
            point, cov, names, "One-step estimate", objective(point), "one_step", objective, scalar
        )
    starts = [first, *map(newton.start_vector, restarts)]
    found = max((newton.maximise(objective, s) for s in starts), key=lambda optimum: optimum.value)
    report(found, names)
    return LikelihoodFit(
        found.point,
        found.cov,
        names,
        "Maximum likelihood",
        found.value,
        found.status,
        objective,
        scalar,
    )
