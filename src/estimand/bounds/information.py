"""Lower bounds on the variance of an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families import differences
from estimand.families.classical import Uniform
from estimand.families.numerical import as_model
from estimand.families.samples import positive


@dataclass(frozen=True, eq=False)
class InformationBound:
    """A lower bound, in the order of matrices, on an estimator's covariance.

    Attributes
    ----------
    variance : float or ndarray
        A number for a scalar estimator, else a matrix.
    risk : float
        The bound on its mean squared error: the trace, plus the squared bias.

    Examples
    --------
    >>> print(es.bounds.cramer_rao("poisson", 3, n=10).efficiency(0.6))
    0.5
    """

    variance: Values
    risk: float

    def efficiency(self, variance: Data) -> Values:
        """The bound over an estimator's variance; for a vector, in each coordinate."""
        actual = checks.floats("variance", variance)
        bound = np.diag(self.variance) if np.ndim(self.variance) else self.variance
        return bound / positive("variance", np.diag(actual) if actual.ndim == 2 else actual)


def _bound(matrix: Floats, bias: Values = 0) -> InformationBound:
    risk = float(np.trace(matrix) + np.sum(np.square(bias)))
    return InformationBound(matrix[0, 0] if len(matrix) == 1 else matrix, risk)


def covariance_bound(cross: Data, cov: Data) -> InformationBound:
    """The bound ``cross @ inv(cov) @ cross.T``, from an estimator's covariances with any functions.

    Parameters
    ----------
    cross : array_like, shape (k,) or (m, k)
        The covariance of the estimator with each function.
    cov : array_like, shape (k, k)
        The covariance of the functions. With the scores as the functions it is the information,
        `cross` is the gradient of the estimator's mean, and the bound is Cramér and Rao's.

    Examples
    --------
    >>> print(es.bounds.covariance_bound([1, 0], [[4, 0], [0, 1]]).variance)
    0.25
    """
    rows, matrix = (
        np.atleast_2d(checks.floats(*pair)) for pair in [("cross", cross), ("cov", cov)]
    )
    if rows.ndim != 2 or matrix.shape != 2 * rows.shape[1:]:
        raise ValueError(f"cross has shape {rows.shape}, which does not fit cov's {matrix.shape}")
    checks.finite("cross", rows)
    checks.finite("cov", matrix)
    root = solve_triangular(checks.covariance_factor("cov", matrix), rows.T, lower=True)
    return _bound(root.T @ root)


def cramer_rao(
    model: Any,
    theta: Data,
    n: float = 1,
    *,
    target: Callable[[Values], Data] | None = None,
    expectation: Callable[[Values], Data] | None = None,
) -> InformationBound:
    """The Cramér-Rao bound for estimators from n observations of a regular model.

    Parameters
    ----------
    model : Model, str or SciPy distribution
    theta : array_like
    n : float
    target : callable, optional
        The function of theta that is estimated; by default theta itself.
    expectation : callable, optional
        A biased estimator's mean, as a function of theta; by default the target.

    Examples
    --------
    >>> bound = es.bounds.cramer_rao("normal", (0, 4), 5, target=lambda theta: theta[1])
    >>> print(bound.variance.round(9), bound.efficiency(8).round(9))
    6.4 0.8
    """
    law = as_model(model)
    law._require_regular(theta)
    vector, size = np.atleast_1d(law._single(theta)), float(positive("n", n))
    try:
        cov = law._mle_covariance(vector, size)
    except np.linalg.LinAlgError:
        raise ValueError("the information is singular, so theta is not identified") from None
    mean = expectation or target
    if mean is None:
        return _bound(cov)

    def value(function: Callable[[Values], Data] | None, point: Floats) -> Floats:
        return point if function is None else np.ravel(function(law._unpack(point))).astype(float)

    slope = differences.smooth_jacobian(lambda v: value(mean, v), vector, np.sqrt(np.diag(cov)))
    return _bound(slope @ cov @ slope.T, value(mean, vector) - value(target, vector))


class ChapmanRobbinsBound(NamedTuple):
    """The bound on the variance, and the other parameter value that gives it.

    Examples
    --------
    >>> round(es.bounds.chapman_robbins("uniform", 1).variance, 6)
    0.25
    """

    variance: float
    alternative: float


def chapman_robbins(
    model: Any,
    theta: float,
    n: float = 1,
    *,
    target: Callable[[float], float] | None = None,
) -> ChapmanRobbinsBound:
    """The Hammersley-Chapman-Robbins bound on the variance of an unbiased estimator.

    It needs no smoothness, so it serves where the support moves with the parameter, and is never
    below the Cramér-Rao bound. The model has one parameter, and `target` is the function of it that
    is estimated.

    Examples
    --------
    >>> print(np.round(es.bounds.chapman_robbins("uniform", 1), 6))
    [0.25 0.5 ]
    """
    law = as_model(model)
    if len(law.bounds) != 1:
        raise ValueError(f"the model must have one parameter, not {', '.join(law.parameter_names)}")
    centre, size, ((low, high),) = float(law._single(theta)), float(positive("n", n)), law.bounds
    function = target or float
    whole = isinstance(law, Uniform) and law.discrete

    def divergence(t: float) -> float:
        if not low < t < high or np.isnan(law.support(t)[0]):
            return np.inf
        with np.errstate(over="ignore"):
            return float(np.expm1(size * np.log1p(law.chi2_divergence(t, centre))))

    def ratio(t: float) -> float:
        spread = divergence(t)
        return (function(t) - function(centre)) ** 2 / spread if 0 < spread < np.inf else 0.0

    def change(shift: Floats) -> float:
        return float(np.sqrt(min(divergence(centre + shift[0]), divergence(centre - shift[0]))))

    if whole:
        grid = np.unique(np.round(centre - np.geomspace(1, centre, 2000)))
    else:
        unit = differences.calibrate(change, np.array([centre]))[0]
        offsets = unit * 2.0 ** np.arange(-12, 6)
        grid = centre + np.concatenate([-offsets[::-1], offsets])
    values = [ratio(t) for t in grid]
    best = int(np.argmax(values))
    found = ChapmanRobbinsBound(float(values[best]), float(grid[best]))
    beside = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    if not whole and not beside[0] < centre < beside[1]:
        peak = minimize_scalar(
            lambda s: -ratio(grid[best] + s * unit),
            bounds=tuple((np.array(beside) - grid[best]) / unit),
            method="bounded",
            options={"xatol": 1e-9},
        )
        found = max(found, ChapmanRobbinsBound(float(-peak.fun), float(grid[best] + peak.x * unit)))
    if not law.is_regular(centre):
        return found
    limit = cramer_rao(law, centre, size, target=target).variance
    return (
        ChapmanRobbinsBound(float(limit), centre) if limit >= found.variance * (1 - 1e-9) else found
    )
