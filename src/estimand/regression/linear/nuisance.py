"""Estimating some coefficients of a linear model when the others are a nuisance.

In the whitened rows the model is y = X theta + Z eta + noise.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import null_space

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats
from estimand.bounds.noise import Noise
from estimand.regression.coefficients import Coefficients
from estimand.regression.data import POLICIES
from estimand.regression.encoding import Predictors
from estimand.regression.linear import algebra
from estimand.regression.linear.likelihood import (
    QuadraticLikelihood,
    broadcast_vector,
    selection,
)
from estimand.regression.linear.rows import Rows, read
from estimand.regression.linear.sets import TrueNoise
from estimand.regression.linear.wrong_model import single_model, standardised_score
from estimand.regression.losses import checked_scale

_MOST_SWEEPS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class LinearEstimate(Coefficients):
    """An estimate of the target that is affine in the response; made by a `PartitionedModel`.

    `cov` is its exact covariance. Tests and intervals are about its mean, and so about the target
    only where the `bias` is zero.

    Attributes
    ----------
    method : str
    sweeps : int
        How often the two blocks were alternated.
    converged : bool
        Whether alternation has reached the profile estimate.

    Examples
    --------
    >>> model = es.regression.partitioned(range(6), [1, 3, 2, 5, 4, 6], of="x1")
    >>> model.partial(1).coef.round(3)
    array([0.964])
    """

    method: str
    _model: "PartitionedModel"
    # The estimate is `_loadings @ y + _constant` in the whitened rows.
    _loadings: Floats
    _constant: Floats
    _nuisance: Floats | None
    sweeps: int = 0
    converged: bool = False

    @property
    def names(self) -> list[str]:
        return self._model.names

    @cached_property
    def coef(self) -> Floats:
        """The estimate of the target."""
        return self._loadings @ self._model._response() + self._constant

    @property
    def nuisance(self) -> Floats:
        """The nuisance coefficients from which `coef` was computed."""
        self._model._response()
        return np.asarray(self._nuisance)

    @cached_property
    def cov(self) -> Floats:
        """The exact covariance of `coef`."""
        return self._model._noise.covariance_of(self._loadings)

    @property
    def matrix(self) -> Floats:
        """The multipliers of the response, a row for each coefficient."""
        return self._model._rows.loadings(self._loadings)

    def target(self, mean: Data) -> Floats:
        """The mean of `coef` when the response has this mean."""
        return self._loadings @ self._model._rows.whitened_mean(mean) + self._constant

    def bias(self, truth: Data, nuisance: Data) -> Floats:
        """The mean of `coef` less `truth`, if these are the true target and nuisance."""
        model = self._model
        theta, eta = model._theta("truth", truth), model._eta("nuisance", nuisance)
        return self._loadings @ (model._X @ theta + model._Z @ eta) + self._constant - theta

    @property
    def _wald_df(self) -> float:
        return self._model._df

    def _heading(self) -> tuple[str, list[str]]:
        return f"{self.method} estimate", []

    def __repr__(self) -> str:
        return f"LinearEstimate({self.method}; {len(self.names)} coefficients)"


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedModel:
    """A linear model with a target and a nuisance; made by `partitioned`.

    It holds dense copies of the design. Where the nuisance's own columns are dependent, its
    coefficients are the shortest that fit, with the columns scaled to one length.

    Attributes
    ----------
    names, nuisance_names : list of str

    Examples
    --------
    >>> round(es.regression.partitioned(range(6), [1, 3, 2, 5, 4, 6], of="x1").rate, 3)
    0.682
    """

    names: list[str]
    nuisance_names: list[str]
    _rows: Rows
    _X: Floats
    _Z: Floats
    _has_response: bool
    _given: dict[str, Any] = field(default_factory=dict)

    def _response(self) -> Floats:
        if not self._has_response:
            raise ValueError("this needs a response, and the model was made without one")
        return np.asarray(self._rows.y[0])

    def _theta(self, name: str, values: Data) -> Floats:
        return broadcast_vector(name, values, len(self.names), "target coefficients")

    def _eta(self, name: str, values: Data) -> Floats:
        return broadcast_vector(name, values, self._Z.shape[1], "nuisance coefficients")

    @cached_property
    def _nuisance_span(self) -> tuple[Floats, Floats]:
        """An orthonormal basis of Z, and the coefficients that give each of its columns."""
        return _span(self._Z)

    def _without_nuisance(self, columns: Floats) -> Floats:
        basis = self._nuisance_span[0]
        # The second pass removes the rounding error of the first, which lies along the basis.
        for _ in range(2):
            columns = columns - basis @ (basis.T @ columns)
        return columns

    def _nuisance_fit(self, values: Floats) -> Floats:
        basis, coefs = self._nuisance_span
        return coefs @ (basis.T @ values)

    def _factors(self, columns: Floats, reason: str) -> tuple[Floats, Floats, Floats]:
        basis, upper = algebra.independent_qr(
            columns, algebra.column_norms(self._X), self.names, reason
        )
        return basis, upper, algebra.solve_upper(upper, np.eye(len(upper))).T

    @cached_property
    def _own(self) -> tuple[Floats, Floats, Floats]:
        return self._factors(self._X, "its column depends on those before it")

    @cached_property
    def _residuals(self) -> Floats:
        return self._without_nuisance(self._X)

    @cached_property
    def _efficient(self) -> tuple[Floats, Floats, Floats]:
        return self._factors(self._residuals, "its column depends on the nuisance or earlier ones")

    @cached_property
    def _residual_span(self) -> Floats:
        return _span(self._residuals, algebra.column_norms(self._X))[0]

    @cached_property
    def _df(self) -> float:
        if self._given["sigma"] is not None:
            return np.inf
        rank: int = self._nuisance_span[0].shape[1] + self._residual_span.shape[1]
        return self._rows.count - rank

    @cached_property
    def sigma(self) -> float:
        """The assumed scale of the errors, or else its estimate from the joint fit."""
        if self._given["sigma"] is not None:
            return float(self._given["sigma"])
        y, basis = self._without_nuisance(self._response()), self._residual_span
        norm = np.linalg.norm(y - basis @ (y @ basis))
        if self._df <= 0 or norm <= 1e-15 * np.linalg.norm(self._response()):
            raise ValueError("the residuals vanish, so they do not estimate sigma; give it")
        return float(norm / np.sqrt(self._df))

    @cached_property
    def _noise(self) -> TrueNoise:
        return TrueNoise(self._rows, self.sigma, self._given["covariance"], self._given["errors"])

    @property
    def projection(self) -> Floats:
        """C, the coefficients of X on Z. With ``X - Z C`` the nuisance is ``eta + C theta``."""
        return self._nuisance_fit(self._X)

    @property
    def orthogonalised(self) -> Floats:
        """``X - Z C``, in the whitened rows; it is orthogonal to Z."""
        return self._residuals.copy()

    @property
    def information(self) -> Floats:
        """The information about the target if the nuisance is known."""
        return self._X.T @ self._X / self.sigma**2

    @property
    def efficient_information(self) -> Floats:
        """The information that remains when it is not."""
        return self._residuals.T @ self._residuals / self.sigma**2

    @cached_property
    def rate(self) -> float:
        """The contraction by a sweep: the square of the top canonical correlation of X and Z."""
        cosines = np.linalg.svd(self._nuisance_span[0].T @ self._own[0], compute_uv=False)
        return float(min(cosines.max(initial=0) ** 2, 1))

    def swapped(self) -> "PartitionedModel":
        """The model in which the target and the nuisance have changed places."""
        if not self.nuisance_names:
            raise ValueError("the model has no nuisance")
        rows, names = self._rows, (self.nuisance_names, self.names)
        return PartitionedModel(*names, rows, self._Z, self._X, self._has_response, self._given)

    def profile(self) -> QuadraticLikelihood:
        """The target's likelihood, maximised over the nuisance.

        Its `coef` is the profile estimate, that of the joint fit; its `score` is the efficient
        score, and its `confidence_set` is exact however many nuisance coefficients there are.
        """
        (basis, upper, inverse), coef = self._efficient, None
        if self._has_response:
            coef = inverse @ (self._without_nuisance(self._response()) @ basis)
        score, sigma = standardised_score(self._noise, basis), self.sigma
        return QuadraticLikelihood(
            coef, upper / sigma, inverse * sigma, score, self.names, {}, self._df
        )

    @cached_property
    def _least_squares(self) -> Floats:
        basis, _, inverse = self._own
        return inverse @ basis.T

    def plug_in(self, pilot: Data = 0, *, matrix: Data = None) -> LinearEstimate:
        """Least squares for the target, after subtracting a pilot estimate of the nuisance.

        Parameters
        ----------
        pilot : array_like
            Taken as fixed, which makes this the partial estimate.
        matrix : array_like, optional
            The pilot is then ``pilot + matrix @ y``, and the covariance allows for its noise.
        """
        rows, eta, loadings = self._rows, self._eta("pilot", pilot), self._least_squares
        leak = loadings @ self._Z
        if matrix is None:
            return LinearEstimate("partial", self, loadings, -leak @ eta, eta)
        given = np.atleast_2d(checks.floats("matrix", matrix))
        if given.shape != self._Z.shape[::-1]:
            raise ValueError(f"matrix must have shape {self._Z.shape[::-1]}, not {given.shape}")
        checks.finite("matrix", given)
        eta = eta if rows.offset is None else eta + given @ rows.offset[0]
        whitened = rows.whitened_loadings("matrix", given)
        nuisance = eta + whitened @ rows.y[0]
        return LinearEstimate("plug-in", self, loadings - leak @ whitened, -leak @ eta, nuisance)

    def partial(self, nuisance: Data = 0) -> LinearEstimate:
        """Least squares for the target with the nuisance held at this value."""
        return self.plug_in(self._eta("nuisance", nuisance))

    @cached_property
    def _sweep(self) -> tuple[Floats, Floats]:
        """A sweep takes theta to the first matrix times y, plus the second times theta."""
        loadings = self._without_nuisance(self._least_squares.T).T
        return loadings, self._least_squares @ self._Z @ self.projection

    def two_step(self, start: Data = 0) -> LinearEstimate:
        """Fit the nuisance with the target held at `start`, then the target to what is left.

        It is biased unless X and Z are orthogonal, or the start is the truth.
        """
        theta, (loadings, carry) = self._theta("start", start), self._sweep
        eta = self._nuisance_fit(self._rows.y[0] - self._X @ theta)
        return LinearEstimate("two-step", self, loadings, carry @ theta, eta, 1)

    def alternate(
        self, start: Data = 0, *, sweeps: int | None = None, tolerance: float = 1e-10
    ) -> LinearEstimate:
        """Backfitting: repeat `two_step`, which converges to the profile estimate at `rate`.

        Parameters
        ----------
        start : array_like
        sweeps : int, optional
            Make exactly this many; by default as many as convergence takes.
        tolerance : float
            Convergence is when the error of ``X @ coef``, bounded from the last step and the rate,
            is this fraction of its size or of the first step's.
        """
        first, y = self._theta("start", start), self._response()
        if not 0 < (tolerance := checks.number("tolerance", tolerance)) < 1:
            raise ValueError(f"tolerance must lie between 0 and 1, not {tolerance}")
        (basis, _, inverse), upper, (loadings, carry) = self._efficient, self._own[1], self._sweep
        theta, step = first, loadings @ y + carry @ first - first
        size, done, converged = np.linalg.norm(upper @ step), 0, False
        limit = _MOST_SWEEPS if sweeps is None else checks.count("sweeps", sweeps)
        while done < limit and not (converged and sweeps is None):
            previous, theta, done = theta, theta + step, done + 1
            allowed = tolerance * (1 - self.rate) * max(size, np.linalg.norm(upper @ theta))
            converged = bool(np.linalg.norm(upper @ step) * self.rate <= allowed)
            step = carry @ step
        if sweeps is None and not converged:
            raise ConvergenceError(
                f"backfitting did not converge in {done} sweeps at the rate {self.rate:.12g}; "
                "profile() gives its limit"
            )
        left = np.linalg.matrix_power(carry, done)
        loadings = (inverse - left @ inverse) @ basis.T
        eta = self._nuisance_fit(y - self._X @ previous)
        return LinearEstimate("alternating", self, loadings, left @ first, eta, done, converged)

    def __repr__(self) -> str:
        sizes = f"{len(self.names)} target and {len(self.nuisance_names)} nuisance coefficients"
        return f"PartitionedModel({sizes})"


def _span(columns: Floats, norms: Floats | None = None) -> tuple[Floats, Floats]:
    norms = algebra.safe(algebra.column_norms(columns) if norms is None else norms)
    left, values, right = np.linalg.svd(columns / norms, full_matrices=False)
    kept = values > 4 * algebra.ALIASED
    return left[:, kept], right[kept].T / values[kept] / norms[:, None]


def _split(rows: Rows, of: Data) -> tuple[list[str], list[str], Floats, Floats]:
    design, encoding = rows.block(slice(0, rows.n)), rows.data.encoding
    matrix, names = selection(of, encoding.names, encoding.terms)
    reason = "its multipliers are zero, or depend on those before it"
    algebra.independent_qr(matrix.T, algebra.column_norms(matrix.T), names, reason)
    if set(names) <= set(encoding.names):
        others = np.flatnonzero(~matrix.any(axis=0))
        return names, [encoding.names[j] for j in others], design @ matrix.T, design[:, others]
    # In columns of one length the two parts stay distinct, whatever the units.
    norms = algebra.safe(algebra.column_norms(design))
    design, lengths = design / norms, algebra.column_norms((matrix / norms).T)
    unit = matrix / norms / lengths[:, None]
    nuisance = design @ null_space(unit)
    labels = [f"nuisance{j + 1}" for j in range(nuisance.shape[1])]
    return names, labels, design @ np.linalg.pinv(unit) / lengths, nuisance


def _masked_with(nuisance: Data, X: Data, y: Data, nan_policy: str) -> Data:
    """The response, masked in the rows that the nuisance lacks."""
    if isinstance(X, str):
        raise TypeError("with a formula, put all terms in it and name the target by of=")
    given, n = Predictors(nuisance), Predictors(X).n_rows
    if given.n_rows != n or given.batch_shape:
        raise ValueError(f"nuisance has {given.n_rows} rows, but X has {n}")
    omit = checks.option("nan_policy", nan_policy, POLICIES) == "omit"
    lacking = given.missing_rows() if omit else np.zeros(n, dtype=bool)
    if given.mask is not None:
        lacking |= given.mask
    if not lacking.any():
        return y
    values = np.zeros(n) if y is None else checks.vector("y", checks.floats("y", y))
    if len(values) != n:
        raise ValueError(f"y has {len(values)} rows, but X has {n}")
    own = checks.mask_of(y)
    return np.ma.masked_array(values, lacking if own is None else lacking | own.ravel())


def _joined(rows: Rows, nuisance: Data) -> tuple[list[str], list[str], Floats, Floats]:
    design, encoding, kept = rows.block(slice(0, rows.n)), rows.data.encoding, rows.data.kept
    first = int(encoding.intercept)
    if rows.size == first:
        raise ValueError("X has no columns, so there is no target")
    blank = None if kept is None else np.ma.masked_array(np.zeros(len(kept)), ~kept)
    try:
        given = read(nuisance, blank, None, intercept=first, nan_policy="raise", workers=None)
        columns = Rows(given, centred=False).block(slice(0, rows.n))
    except ValueError as error:
        raise ValueError(str(error).replace("X[", "nuisance[")) from None
    labels = given.encoding.names
    if given.encoding.levels is None:
        labels = [name.replace("x", "z") for name in labels]
    return encoding.names[first:], labels, design[:, first:], rows.whiten(columns.T).T


def partitioned(
    X: Data,
    y: Data = None,
    *,
    of: Data = None,
    nuisance: Data = None,
    true_covariance: Data = None,
    errors: Noise = "gaussian",
    data: Data = None,
    weights: Data = None,
    offset: Data = None,
    covariance: Data = None,
    sigma: float | None = None,
    intercept: bool = True,
    nan_policy: str = "raise",
) -> PartitionedModel:
    """A linear model in which only some coefficients are of interest.

    Parameters
    ----------
    X, y, data, weights, offset, covariance, intercept, nan_policy
        As for `misspecified`.
    of : str, dict, list of those, or array_like, optional
        The target: names of coefficients or terms, or independent rows of multipliers.
    nuisance : array_like, data frame or sparse matrix, optional
        Instead of `of`: X is the target, and these columns and the intercept are the nuisance.
        They may be dependent.
    true_covariance, errors
        As for `misspecified`.
    sigma : float, optional
        By default it is estimated; but it is 1 if `true_covariance` or `errors` is given.

    Returns
    -------
    PartitionedModel

    Examples
    --------
    >>> model = es.regression.partitioned(np.arange(6), [1, 3, 2, 5, 4, 6], of="x1", sigma=1)
    >>> model.profile().coef.round(4), model.two_step().coef.round(4), round(model.rate, 4)
    (array([0.8857]), array([0.2818]), 0.6818)
    """
    if (of is None) == (nuisance is None):
        raise TypeError("give either of=, which picks the target, or the columns of the nuisance=")
    sigma = checked_scale("sigma", sigma)
    options = {"weights": weights, "offset": offset, "nan_policy": nan_policy}
    has_response = y is not None or isinstance(X, str)
    if nuisance is not None:
        y = _masked_with(nuisance, X, y, nan_policy)
    rows = single_model(X, y, data, covariance, False, intercept=intercept, **options)
    noise = TrueNoise(rows, 1, true_covariance, errors)
    if sigma is None and not (true_covariance is None and noise.is_gaussian):
        sigma = 1
    names, others, *columns = _joined(rows, nuisance) if of is None else _split(rows, of)
    given = {"sigma": sigma, "covariance": true_covariance, "errors": errors}
    return PartitionedModel(names, others, rows, columns[0], columns[1], has_response, given)
