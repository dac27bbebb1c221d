"""Least squares when the mean is not linear, or the noise is not what the model says."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.bounds.noise import Noise
from estimand.bounds.quadratic import variances_of
from estimand.regression.linear import algebra
from estimand.regression.linear.coordinates import Presentation
from estimand.regression.linear.likelihood import QuadraticLikelihood, Score
from estimand.regression.linear.risk import LOSSES, Risk
from estimand.regression.linear.rows import Rows, read
from estimand.regression.linear.sets import TrueNoise
from estimand.regression.losses import checked_scale


def single_model(
    X: Data, y: Data, data: Data, covariance: Data, centred: bool, **options: Any
) -> Rows:
    given = read(X, y, data, workers=None, **options)
    if given.batch_shape:
        raise ValueError(f"this takes one design and response, not a batch of {given.batch_shape}")
    return Rows(given, covariance, centred=centred)


def standardised_score(noise: TrueNoise, basis: Floats) -> Score:
    """That of the whitened errors along orthonormal columns, over the assumed sigma."""
    loadings = basis.T / noise.sigma
    cov = np.eye(len(loadings)) if noise.covariance is None else noise.covariance_of(loadings)
    variances_of("true_covariance", cov)
    return Score(cov) if noise.is_gaussian else Score(cov, loadings, noise.form)


@dataclass(frozen=True, eq=False, repr=False)
class MisspecifiedFit(QuadraticLikelihood):
    """A least-squares fit judged under the true law of the data; made by `misspecified`.

    It has all that a `QuadraticLikelihood` has, and holds a matrix of the size of X.

    Examples
    --------
    >>> round(es.regression.misspecified(range(6), true_covariance=2).miss_rate(), 3)
    0.224
    """

    _noise: TrueNoise = field(kw_only=True)
    # Orthonormal in the whitened rows, over sigma: the fit is `_inverse @ _basis.T @ y`.
    _basis: Floats = field(kw_only=True)

    @cached_property
    def _columns(self) -> Floats:
        """X times `_inverse`."""
        rows = self._noise.rows
        rows.require_unchanged()
        return rows.fitted(Presentation(rows.centre).working(self._inverse.T)).T

    def target(self, mean: Data) -> Floats:
        """What `coef` estimates, without bias, when the response has this mean."""
        return self._inverse @ (self._noise.rows.whitened_mean(mean) @ self._basis)

    def risk(self, mean: Data = None, *, loss: str = "estimation") -> Risk:
        """The exact expected squared error.

        Parameters
        ----------
        mean : array_like, optional
            The true mean of the response; by default one that is linear in X.
        loss : {"estimation", "prediction"}
            The squared distance of `coef` from the `target`, or the unweighted one of the fitted
            values from the mean.
        """
        rows, bias = self._noise.rows, 0.0
        if checks.option("loss", loss, LOSSES) == "estimation":
            return Risk(float(np.trace(self.cov)), bias, float(np.trace(self.cov)))
        if mean is not None:
            gaps = rows.aligned("mean", mean) - self._columns @ (
                rows.whitened_mean(mean) @ self._basis
            )
            bias = float(((gaps if rows.offset is None else gaps - rows.offset[0]) ** 2).sum())
        variance = float(np.vdot(self._columns.T @ self._columns, self._score.cov))
        return Risk(bias + variance, bias, variance)

    @cached_property
    def efficient_cov(self) -> Floats:
        """The covariance of least squares under the true covariance, which no linear fit beats."""
        information = self._noise.information_of(self._columns)
        return np.asarray(self._inverse @ np.linalg.solve(information, self._inverse.T))

    @property
    def efficiency_loss(self) -> Floats:
        """`cov` less `efficient_cov`; positive semidefinite."""
        return self.cov - self.efficient_cov

    def _heading(self) -> tuple[str, list[str]]:
        return "least squares under the true noise", super()._heading()[1]


def misspecified(
    X: Data,
    y: Data = None,
    *,
    true_covariance: Data = None,
    errors: Noise = "gaussian",
    data: Data = None,
    weights: Data = None,
    offset: Data = None,
    covariance: Data = None,
    sigma: float = 1,
    intercept: bool = True,
    nan_policy: str = "raise",
) -> MisspecifiedFit:
    """Least squares under an assumed noise, with exact inference under the true one.

    The mean need not be linear: all statements are about the `target`, its projection.

    Parameters
    ----------
    X, y, data, offset, intercept, nan_policy
        As for `lm`, but not a batch. Covariances, risks and thresholds need no `y`.
    true_covariance : float, array_like, sparse matrix or LinearOperator, optional
        The variance of all errors or of each, or their covariance; by default the assumed one.
    errors : {"gaussian", "sub-gaussian"}, SubExponential, Bernstein or ErrorLaw
        What each error over its standard deviation meets; see `es.bounds.least_squares_form`.
        Unless they are normal, the errors must be independent.
    weights, covariance, sigma
        The assumed noise, as for `lm`.

    Returns
    -------
    MisspecifiedFit

    Examples
    --------
    >>> t = np.arange(6)
    >>> model = es.regression.misspecified(t, true_covariance=0.5 ** abs(t - t[:, None]))
    >>> round(model.miss_rate(), 4), round(model.threshold(), 3), model.target(t**2).round(3)
    (0.1986, 11.363, array([-3.333,  5.   ]))
    """
    sigma = checked_scale("sigma", sigma) or 1
    options = {"weights": weights, "offset": offset, "nan_policy": nan_policy}
    rows = single_model(X, y, data, covariance, True, intercept=intercept, **options)
    noise, encoding = TrueNoise(rows, sigma, true_covariance, errors), rows.data.encoding
    columns = rows.block(slice(0, rows.n))
    norms = algebra.column_norms(columns)
    reason = "its column depends on those before it"
    basis, upper = algebra.independent_qr(
        columns, norms + norms[0] * np.abs(rows.centre), encoding.names, reason
    )
    presentation, identity = Presentation(rows.centre), np.eye(rows.size)
    root = presentation.on_raw(upper) / sigma
    inverse = sigma * presentation.raw(algebra.solve_upper(upper, identity)).T
    score, basis = standardised_score(noise, basis), basis / sigma
    coef = inverse @ (rows.y[0] @ basis)
    coef[0] += rows.shift[0]
    return MisspecifiedFit(
        coef if y is not None or isinstance(X, str) else None,
        root, inverse, score, list(encoding.names), encoding.terms, _noise=noise, _basis=basis,
    )  # fmt: skip
