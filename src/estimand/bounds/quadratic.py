"""Tail bounds for the squared norm of linearly transformed noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular, svdvals

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.bounds import tails
from estimand.bounds.chi2_sum import WeightedChi2, weighted_chi2
from estimand.bounds.noise import Noise, SubExponential, conditions_of
from estimand.bounds.tails import Chernoff, GaussianZone, Inequality, TwoBranches

_TWO_BRANCHES: tuple[str, ...] = ("variance", "dimension")
METHODS = ("best", "exact", "chernoff", "explicit", "laurent-massart", *_TWO_BRANCHES)


@dataclass(frozen=True, eq=False, repr=False)
class QuadraticForm:
    """Bounds on the upper tail of ``|B noise|²``; made by `quadratic_form`.

    With p, v and λ the mean, standard deviation and largest weight of `law`, and a probability of
    ``exp(-x)``, the methods' thresholds for Gaussian or sub-Gaussian noise are these.

    ================= ====================================================================
    "best"            the least that is valid for the noise
    "exact"           the quantile, for Gaussian noise
    "chernoff"        from the best exponential moment
    "laurent-massart" ``p + v sqrt(2 x) + 2 λ x``
    "variance"        ``p + max(2 v sqrt(x), 6 λ x)``
    "dimension"       ``p + max(sqrt(6.6 λ p x), 6.6 λ x)``
    "explicit"        the least of the closed forms
    ================= ====================================================================

    For other noise each bound is doubled, and the chance of leaving the Gaussian `zone` is added.
    "best" then also chooses the zone's edge, and there is no "laurent-massart".

    Attributes
    ----------
    law : WeightedChi2
        The form's law under standard normal noise. Its mean is the effective dimension.
    effective_sample_size : float
        For a sum of independent errors, the reciprocal of the largest leverage; else 1.

    Examples
    --------
    >>> print(es.bounds.quadratic_form(1, 2).tail(6).round(6))
    0.049787
    """

    law: WeightedChi2
    _conditions: list[SubExponential] | None = None
    effective_sample_size: float = 1

    @property
    def is_gaussian(self) -> bool:
        """Whether the noise is normal, so that the best bound is the exact tail."""
        return self._conditions is None

    @property
    def _largest(self) -> float:
        return float(self.law.weights[-1])

    @cached_property
    def _normalised(self) -> WeightedChi2:
        return replace(self.law, weights=self.law.weights / self._largest)

    def _radius(self, condition: SubExponential) -> float:
        """Of the noise over its scale. A smaller one is valid too, and its square is finite."""
        radius = condition.radius * condition.scale * self.effective_sample_size**0.5
        return radius if radius == np.inf else min(radius, 1e100)

    def _zone(self, method: str, radius: float) -> GaussianZone:
        law = tails.equalised(self._normalised) if method == "dimension" else self._normalised
        return tails.gaussian_zone(law, radius, 2 / 3 if method == "variance" else 1)

    def _inequality(self, method: str, condition: SubExponential) -> Inequality:
        law, radius = self._normalised, self._radius(condition)
        if method in ("best", "exact") and self.is_gaussian:
            return tails.Exact(law)
        if method == "exact" or (method == "laurent-massart" and radius < np.inf):
            raise ValueError(f"method {method!r} does not hold for this noise; use 'best'")
        if method == "laurent-massart":
            return tails.LaurentMassart(law.mean(), law.std())
        if radius == np.inf:
            return TwoBranches.named(method, law) if method in _TWO_BRANCHES else Chernoff(law)
        zone = self._zone(method, radius)
        if method in _TWO_BRANCHES:
            return tails.TwoZones(TwoBranches.named(method, law, zone.mu), zone)
        kind = tails.BEST_BALL if method == "best" else tails.FIXED_BALL
        return Chernoff(law, kind, radius, zone.mu)

    def _inequalities(self, method: str) -> list[tuple[float, Inequality]]:
        """Valid inequalities, each with its unit, in an order that finds a good one early."""
        conditions = self._conditions or [SubExponential()]
        order = np.argsort((0.5 + 0.618034 * np.arange(len(conditions))) % 1)
        methods = _TWO_BRANCHES if method == "explicit" else (method,)
        if method == "explicit" and conditions[0].radius == np.inf:
            methods += ("laurent-massart",)
        return [
            (self._largest * conditions[i].scale ** 2, self._inequality(name, conditions[i]))
            for i in order
            for name in methods
        ]

    def log_tail(self, z: Data, method: str = "best") -> Values:
        """The log of `tail`, also where that underflows."""
        given, method = checks.floats("z", z), checks.option("method", method, METHODS)
        if not len(self.law.weights):
            return self.law.logsf(given)
        flat = given.ravel()
        least = np.zeros(len(flat))
        with np.errstate(invalid="ignore", over="ignore"):
            for unit, inequality in self._inequalities(method):
                least = np.minimum(least, inequality.log_tail(flat / unit))
        return least.reshape(given.shape)[()]

    def tail(self, z: Data, method: str = "best") -> Values:
        """A bound on the probability that the form exceeds z; at most 1."""
        return np.exp(self.log_tail(z, method))

    def threshold(self, probability: Data, method: str = "best") -> Values:
        """A value that the form exceeds with at most this probability."""
        given = checks.floats("probability", probability)
        valid = (given >= 0) & (given <= 1)
        checks.require(valid, "probability", given, "it must lie in [0, 1]")
        method = checks.option("method", method, METHODS)
        if not len(self.law.weights):
            return np.zeros(given.shape)[()]
        with np.errstate(all="ignore"):
            target = np.log(given.ravel())
            (unit, first), *others = self._inequalities(method)
            least = unit * first.threshold(target)
            for unit, other in others:
                if (better := other.log_tail(least / unit) < target).any():
                    least[better] = unit * other.threshold(target[better])
        return least.reshape(given.shape)[()]

    def _condition(self) -> SubExponential:
        if self._conditions is not None and len(self._conditions) > 1:
            raise ValueError("this depends on the radius; fix one with noise.within(radius)")
        if not len(self.law.weights):
            raise ValueError("the form is zero")
        return self._conditions[0] if self._conditions else SubExponential()

    def zone(self, method: str = "chernoff") -> GaussianZone:
        """Where a method's Gaussian-like bound gives way to an exponential one."""
        method = checks.option("method", method, ("chernoff", *_TWO_BRANCHES))
        return self._zone(method, self._radius(self._condition()))

    def gaussian_like_threshold(self, x: Data, method: str = "variance") -> Values:
        """A closed form at the exponent x, which holds with ``2 exp(-x)`` within the `zone` only.

        It is not a threshold at the level ``exp(-x)`` unless the noise is sub-Gaussian.
        """
        method, given = checks.option("method", method, _TWO_BRANCHES), checks.floats("x", x)
        checks.require(given >= 0, "x", given, "it must be at least 0")
        closed = TwoBranches.named(method, self._normalised, self.zone(method).mu)
        return self._largest * self._condition().scale ** 2 * closed.threshold(-given)

    def __repr__(self) -> str:
        noise = "Gaussian" if self.is_gaussian else "non-Gaussian"
        return f"{type(self).__name__}({noise} noise, effective dimension {self.law.mean():.6g})"


def form_law(weights: Data, df: Data, workers: int | None) -> WeightedChi2:
    """The Gaussian law of a form given by its weights, or by the matrix B."""
    values = checks.floats("weights", weights)
    checks.finite("weights", values)
    if values.ndim == 2 and values.size:
        values = svdvals(values, check_finite=False) ** 2
    rule = "the form must be positive semidefinite; weighted_chi2 takes either sign"
    checks.require(values >= 0, "weights", values, rule)
    return weighted_chi2(values, df, workers=workers)


def quadratic_form(
    weights: Data, df: Data = 1, *, noise: Noise = "gaussian", workers: int | None = None
) -> QuadraticForm:
    """Finite-sample bounds on the tail of ``|B noise|²``, from threshold to probability and back.

    Parameters
    ----------
    weights : array_like
        The eigenvalues of ``B'B``; or, in two dimensions, the matrix B itself.
    df : array_like
        How often each occurs: ``quadratic_form(1, p)`` is a p-dimensional squared norm.
    noise : {"gaussian", "sub-gaussian"}, SubExponential, Bernstein or ErrorLaw
        The first two have unit scale.
    workers : int, optional

    Returns
    -------
    QuadraticForm

    Examples
    --------
    >>> form = es.bounds.quadratic_form(1, 10, noise=es.bounds.SubExponential(radius=10))
    >>> print(f"{form.threshold(0.05):.3f} {form.tail(30):.5f}")
    27.490 0.02206
    """
    return QuadraticForm(form_law(weights, df, workers), conditions_of("noise", noise))


def square_matrix(name: str, matrix: Data, size: int | None = None) -> Floats:
    """A finite symmetric matrix; a number counts as one of size 1."""
    values = np.atleast_2d(checks.floats(name, matrix))
    size = len(values) if size is None else size
    if values.shape != (size, size) or not size:
        raise ValueError(f"{name} must have shape ({size}, {size}), not {values.shape}")
    checks.finite(name, values)
    checks.symmetric(name, values)
    return values


def variances_of(name: str, matrix: Floats) -> Floats:
    """The eigenvalues of a standardised covariance, with those that are rounding error at 0."""
    values = np.linalg.eigvalsh(matrix)
    if values[0] < -1e-8 * values[-1]:
        raise ValueError(f"{name} must be positive semidefinite")
    return np.where(values > 1e-15 * values[-1], values, 0)


def score_form(information: Data, variance: Data, *, noise: Noise = "gaussian") -> QuadraticForm:
    """Bounds on ``score @ inv(information) @ score``.

    Parameters
    ----------
    information : array_like
        Positive definite.
    variance : array_like
        A matrix V² such that the score is V times the noise; for Gaussian noise, its covariance.
    noise
        As for `quadratic_form`.

    Returns
    -------
    QuadraticForm

    Examples
    --------
    >>> es.bounds.score_form([[4, 0], [0, 2]], np.eye(2)).law.weights.round(9)
    array([0.25, 0.5 ])
    """
    lower = checks.covariance_factor("information", square_matrix("information", information))
    half = solve_triangular(lower, square_matrix("variance", variance, len(lower)), lower=True)
    weights = variances_of("variance", solve_triangular(lower, half.T, lower=True))
    return quadratic_form(weights, noise=noise)


def form_of_sum(rows: Floats, errors: Noise) -> QuadraticForm:
    """Bounds on ``|errors @ rows|²``, where each independent error meets the condition."""
    left, values, _ = np.linalg.svd(rows, full_matrices=False)
    spanning = values > 1e-14 * values[0]
    leverage = (left[:, spanning] ** 2).sum(axis=1).max()
    law = weighted_chi2(np.where(spanning, values**2, 0))
    return QuadraticForm(law, conditions_of("errors", errors), float(1 / (leverage or 1)))


def least_squares_form(X: Data, errors: Noise, *, scales: Data = 1) -> QuadraticForm:
    """Bounds on ``|X (estimate - target)|²`` for least squares with independent errors.

    A threshold gives a confidence ellipsoid, and the tail a p-value, that hold at every n.

    Parameters
    ----------
    X : array_like, shape (n, p)
        The whole design, with any column of ones, of full column rank.
    errors : {"gaussian", "sub-gaussian"}, SubExponential, Bernstein or ErrorLaw
        What each error over its scale meets. For the last two the bound chooses the radius.
    scales : float or array_like

    Returns
    -------
    QuadraticForm

    Examples
    --------
    >>> laplace = es.bounds.ErrorLaw(lambda t: -np.log1p(-(t**2) / 2))
    >>> form = es.bounds.least_squares_form(np.vander(np.arange(5), 2), laplace)
    >>> round(form.effective_sample_size, 4)
    1.6667
    """
    design, spread = checks.floats("X", X), checks.floats("scales", scales)
    design = design[:, None] if design.ndim == 1 else design
    if design.ndim != 2 or not design.size:
        raise ValueError(f"X must be a matrix with a row for each error, not shape {design.shape}")
    if spread.shape not in ((), design.shape[:1]):
        raise ValueError(f"scales has shape {spread.shape}, but X has {len(design)} rows")
    checks.finite("X", design)
    checks.finite("scales", spread)
    checks.weights("scales", spread)
    reach = np.abs(design).max(axis=0)
    basis, values, _ = np.linalg.svd(design / np.where(reach > 0, reach, 1), full_matrices=False)
    if len(values) < len(reach) or values[-1] <= 1e-14 * values[0]:
        raise ValueError("the columns of X are dependent, so the coefficients are not identified")
    return form_of_sum(basis * spread[..., None], errors)
