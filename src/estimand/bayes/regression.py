"""The posterior distribution of a generalized linear model."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import minimize_scalar

from estimand._core import checks, threads
from estimand._core._callback import Callback
from estimand._core.algebra import gram_root
from estimand._core.typing import Data, Floats, Values
from estimand.bayes._glm_density import GLMDensity
from estimand.families import Family, Gamma, Link, NegativeBinomial, as_family, as_link
from estimand.regression import boundary
from estimand.regression._newton import Pass
from estimand.regression.data import prepare
from estimand.regression.irls import Model
from estimand.regression.rescue import conditioned
from estimand.regression.workspace import Workspace, minimise
from estimand.sampling import Target

# Prior standard deviations: of standardised coefficients, and of the log dispersion.
_COEFFICIENT_SCALE = 5.0
_DISPERSION_SCALE = 5.0


class GLMPosterior(Target):
    """A compiled target for `metropolis_hastings`, made by `glm_posterior`.

    Call it with parameters, along the last axis, for their log density up to a constant. They are
    the coefficients, then any unknown dispersion or negative binomial theta; see `names`.

    Examples
    --------
    >>> es.glm_posterior([0, 1, 2, 3], [1.0, 1.5, 4.0, 5.0], family="gamma", link="log").names
    ['intercept', 'x1', 'dispersion']
    """

    def __init__(self, model: Model, prior: tuple[Floats, Floats] | None) -> None:
        """`prior` is the mean of the raw coefficients, and a root of their precision."""
        self._has_theta = isinstance(model.family, NegativeBinomial) and model.family.theta is None
        if self._has_theta:
            model = replace(model, family=NegativeBinomial(1))
        data = model.data
        columns = data.encoding.reported
        self._size, self._has_dispersion = len(columns), model.family.estimates_dispersion
        self.names = data.encoding.names + ["dispersion"] * self._has_dispersion
        self.names += ["theta"] * self._has_theta
        self._weights = data.total_weights()
        self._mean_y = _central_mean(model)
        self._dispersion = self._null_dispersion(model) if self._has_dispersion else 1.0

        raw_mean, raw_root = prior or self._default_prior(model)
        root = np.zeros((self._size, data.design.size))
        root[:, columns] = raw_root
        # The prior joins in the choice of basis, so that it identifies aliased columns.
        information = 1 / self._dispersion * self._unit_information(model)
        space, unidentified = conditioned(
            replace(model, penalty=root.T @ root), columns, self._weights * information
        )
        if len(unidentified.columns):
            raise ValueError(
                "columns of X are aliased and the prior is too wide to tell them apart"
            )
        self._space = Workspace(model, space.basis, space.design)
        self._places = np.flatnonzero(space.basis.active)
        self._to_raw = space.basis.to_raw[np.ix_(columns, self._places)]
        self._prior_mean = np.linalg.solve(self._to_raw, raw_mean)
        self._prior_root = gram_root(raw_root @ self._to_raw)
        self.start, self.covariance = self._approximate()
        if self._has_theta:
            self._approximate_with_theta()

    def _approximate_with_theta(self) -> None:
        """Theta is orthogonal to the coefficients, so few turns settle both."""
        space, density = self._space, self.callback()

        def fall(log_theta: float) -> float:
            value = np.empty(1)
            density.evaluate_rows(np.append(self.start, log_theta)[None], value)
            return -float(value[0])

        for _ in range(3):
            centre = minimize_scalar(fall, bounds=(-20, 25), options={"xatol": 1e-3}).x
            model = replace(space.model, family=NegativeBinomial(np.exp(centre)))
            self._space = Workspace(model, space.basis, space.design)
            self.start, self.covariance = self._approximate()
        curvature = (fall(centre + 0.1) + fall(centre - 0.1) - 2 * fall(centre)) / 0.01
        self.start = np.append(self.start, centre)
        self.covariance = block_diag(self.covariance, [1 / max(curvature, _DISPERSION_SCALE**-2)])

    def _null_dispersion(self, model: Model) -> float:
        deviances = model.family.unit_deviance(model.data.y[0], self._mean_y)
        dispersion = float(self._weights @ deviances / model.data.counts().sum())
        if not dispersion > 0 or np.ptp(model.data.y[0, self._weights > 0]) == 0:
            raise ValueError("y is constant, so the dispersion has no scale for its prior")
        return dispersion

    def _unit_information(self, model: Model) -> float:
        y = np.array([self._mean_y])
        return float(model.family.row_terms(model.link, y, np.array(model.link(y))).expected[0])

    def _default_prior(self, model: Model) -> tuple[Floats, Floats]:
        """The mean of the raw coefficients, and a root of their precision."""
        data, shares = model.data, self._weights / self._weights.sum()
        design, columns = data.design, data.encoding.reported
        eta = float(model.link(np.array([self._mean_y]))[0])
        level = eta - (0 if data.offset is None else shares @ data.offset[0])
        unit = 1.0
        if not model.link.kernel().unitless:
            spread = np.sqrt(shares @ (data.y[0] - self._mean_y) ** 2) or abs(self._mean_y)
            unit = spread / abs(model.link.inverse_derivative(eta))
        means = design.transposed_product(shares)
        centre = np.zeros(design.size)
        if design.intercept:
            centre[1 : design.n_dense] = means[1 : design.n_dense]
        squares = np.diag(design.with_columns(design.blocks, centre).gram(shares))
        prior_mean = np.zeros(self._size)
        if design.intercept:
            spreads = np.sqrt(np.maximum(squares - (means - centre) ** 2, 0))
            spreads = np.where(spreads > 1e-14 * np.abs(means), spreads, np.abs(means))
        else:
            spreads, unit = np.sqrt(squares), np.hypot(unit, level)
        root = np.diag(np.where(spreads > 0, spreads, 1)[columns])
        if design.intercept:
            root[0], prior_mean[0] = means[columns], level
        return prior_mean, root / (_COEFFICIENT_SCALE * unit)

    def _approximate(self) -> tuple[Floats, Floats]:
        """The mode and the inverse information there, in working coordinates."""
        space, free = self._space, self._space.free_directions
        precision = self._prior_root.T @ self._prior_root
        n, dispersion = space.model.data.counts().sum(), self._dispersion

        def objective(coef: Floats, kind: Pass) -> tuple[float, Any, Any, Any]:
            deviance, magnitude, score, information = space.objective(free @ coef, kind)
            pull = precision @ (coef - self._prior_mean)
            value = float(deviance / dispersion + pull @ (coef - self._prior_mean))
            if score is None:
                return value, None, None, None
            information = free.T @ information @ free / dispersion + precision
            return value, magnitude / dispersion, score @ free / dispersion - pull, information

        coef = self._feasible_start()
        for _ in range(8 if self._has_dispersion else 1):
            found = minimise(objective, coef)
            # A mode on a wall is a poor start, so stop short of it.
            coef = found.coef if found.converged else 0.9 * found.coef + 0.1 * coef
            if self._has_dispersion:
                deviance = space.objective(free @ coef, Pass.VALUE)[0]
                dispersion = (deviance + dispersion / n) / (n + 1 / n)
        covariance = np.linalg.inv(objective(coef, Pass.EXPECTED)[3])
        covariance = (covariance + covariance.T) / 2
        if not self._has_dispersion:
            return coef, covariance
        return np.append(coef, np.log(dispersion)), block_diag(covariance, 2 / n)

    def _feasible_start(self) -> Floats:
        space, model = self._space, self._space.model
        walls = boundary.walls_of(model.family, model.link)
        start = boundary.feasible_start(space, walls) if walls else np.zeros(space.design.size)
        if start is None:
            raise ValueError("no coefficients keep every mean in the family's range")
        if not walls and space.design.intercept:
            offset = 0 if model.data.offset is None else model.data.offset.mean()
            raw = np.zeros(self._size)
            raw[0] = model.link(np.array([self._mean_y]))[0] - offset
            return np.asarray(np.linalg.solve(self._to_raw, raw))
        return start[self._places]

    @cached_property
    def _groups(self) -> tuple[Floats, Floats]:
        """The distinct responses with their weights, or the distinct weights with their counts."""
        data = self._space.model.data
        weights = np.ones(data.y.shape[1]) if data.weights is None else data.weights[0]
        keys, masses = (data.y[0], self._weights) if self._has_theta else (weights, data.counts())
        values, groups = np.unique(keys[masses > 0], return_inverse=True)
        return values, np.bincount(groups, masses[masses > 0]).astype(np.float64)

    def callback(self) -> Callback:
        space, data = self._space, self._space.model.data
        mean, root = self._prior_mean, self._prior_root
        values, counts = None, data.counts().sum(keepdims=True)
        if self._has_dispersion or self._has_theta:
            mean = np.append(mean, np.log(self._dispersion))
            root = block_diag(root, np.array([1 / _DISPERSION_SCALE]))
        if self._has_theta or isinstance(space.model.family, Gamma):
            values, counts = self._groups
        likelihood = space.model.likelihood(space.design)
        return GLMDensity(
            likelihood,
            space.design.centre,
            self._places,
            mean,
            checks.contiguous(root),
            values,
            counts,
            self._has_theta,
        )

    def to_parameters(self, points: Floats) -> Floats:
        coef, log_dispersion = np.split(points, [self._size], axis=-1)
        return np.concatenate([coef @ self._to_raw.T, np.exp(log_dispersion)], axis=-1)

    def from_parameters(self, parameters: Floats) -> Floats:
        coef, dispersion = np.split(parameters, [self._size], axis=-1)
        working = np.linalg.solve(self._to_raw, coef.reshape(-1, self._size).T).T
        with np.errstate(divide="ignore"):
            log_dispersion = np.log(np.maximum(dispersion, 0))
        return np.concatenate([working.reshape(coef.shape), log_dispersion], axis=-1)

    def log_jacobian(self, points: Floats) -> Values:
        return points[..., self._size :].sum(axis=-1)

    def __repr__(self) -> str:
        model = self._space.model
        return f"GLMPosterior({model.family.name}, {model.link.name} link, {self.names})"


def _central_mean(model: Model) -> float:
    """The mean response, moved inside the family's range if it is at an end."""
    weights = model.data.total_weights()
    if not weights.any():
        raise ValueError("no observation has a positive weight")
    mean = weights @ model.data.y[0] / weights.sum()
    if mean in model.family.mean_range:
        mean += (model.family.typical_mean - mean) / (1 + weights.sum())
    if not np.isfinite(model.link(np.array([mean]))[0]):
        raise ValueError(f"the {model.link.name} link is not defined at the mean response, {mean}")
    return float(mean)


def glm_posterior(
    X: Data,
    y: Data = None,
    *,
    data: Data = None,
    family: Family | str,
    link: Link | str | None = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    intercept: bool = True,
    prior_mean: Data = None,
    prior_scale: Data = None,
    prior_cov: Data = None,
    nan_policy: str = "raise",
) -> GLMPosterior:
    """The posterior of a generalized linear model, as a compiled target for a sampler.

    Parameters
    ----------
    X, y, data, family, link, weights, frequencies, offset, intercept, nan_policy
        As for `glm`, for a single model. The family must have a likelihood.
    prior_mean : float or array_like, optional
        The mean of a normal prior on the raw coefficients, the intercept too; by default 0.
    prior_scale, prior_cov : float or array_like, optional
        Its independent standard deviations, or else its covariance matrix.

    Returns
    -------
    GLMPosterior
        It refers to the data without copying them.

    Notes
    -----
    The default prior is free of units. On centred and standardised columns, each slope is
    N(0, (5 s)**2), and the intercept has that spread around the link of the mean response. Here s
    is 1 for the log, logit, probit and cloglog links, and otherwise the standard deviation of the
    response, carried to the link's scale.

    The logarithm of a dispersion is normal with standard deviation 5, around that of the mean
    deviance of a constant fit. That of an unknown negative binomial theta is N(0, 5**2).

    Examples
    --------
    >>> posterior = es.glm_posterior([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6], family="poisson")
    >>> run = es.metropolis_hastings(posterior, rng=1)
    >>> run.names, round(float(run.draws[..., 1].mean()), 1)
    (['intercept', 'x1'], 0.3)
    """
    family = as_family(family)
    if not family.has_likelihood:
        raise ValueError(f"the {family.name} family has no likelihood here, and so no posterior")
    given = prepare(
        X,
        y,
        frame=data,
        weights=weights,
        frequencies=frequencies,
        offset=offset,
        intercept=intercept,
        family=family,
        nan_policy=nan_policy,
        workers=None,
    )
    if given.batch_shape:
        raise ValueError(
            f"a posterior is of one model, not of a batch of shape {given.batch_shape}"
        )
    given.predictors.require_finite()
    prior = _read_prior(prior_mean, prior_scale, prior_cov, len(given.encoding.names))
    model = Model(given, family, as_link(family.default_link if link is None else link))
    with threads.serial_blas:
        return GLMPosterior(model, prior)


def _read_prior(mean: Data, scale: Data, cov: Data, size: int) -> tuple[Floats, Floats] | None:
    if mean is None and scale is None and cov is None:
        return None
    if (scale is None) == (cov is None):
        raise TypeError("a prior of your own needs exactly one of prior_scale and prior_cov")

    def vector(name: str, values: Floats) -> Floats:
        checks.finite(name, values)
        if values.shape not in ((), (size,)):
            raise ValueError(f"{name} must be one number or {size}, not {values.shape}")
        return np.broadcast_to(values, size)

    centre = vector("prior_mean", checks.floats("prior_mean", 0 if mean is None else mean))
    if cov is None:
        scales = checks.floats("prior_scale", scale)
        checks.require(scales > 0, "prior_scale", scales, "it must be positive and finite")
        return centre, np.diag(1 / vector("prior_scale", scales))
    matrix = np.atleast_2d(checks.floats("prior_cov", cov))
    if matrix.shape != (size, size):
        raise ValueError(f"prior_cov must have shape ({size}, {size}), not {matrix.shape}")
    checks.finite("prior_cov", matrix)
    factor = checks.covariance_factor("prior_cov", matrix)
    return centre, solve_triangular(factor, np.eye(size), lower=True)
