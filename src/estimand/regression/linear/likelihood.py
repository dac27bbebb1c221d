"""Quadratic log-likelihoods, whose score may have another law than the model says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from estimand._core import checks
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.bounds.quadratic import QuadraticForm, quadratic_form, square_matrix, variances_of
from estimand.regression import hypotheses
from estimand.regression.coefficients import Coefficients
from estimand.regression.linear import algebra
from estimand.regression.linear.rows import vector_of
from estimand.regression.linear.sets import ConfidenceSet, critical_value, deviations


@dataclass(frozen=True, eq=False)
class Score:
    """A standardised score: its covariance, and the form of any orthonormal combinations of it."""

    cov: Floats
    # For errors that are not normal: a row of their multipliers for each entry, and the bound.
    loadings: Floats | None = None
    bound: Callable[[Floats], QuadraticForm] | None = None

    def combined(self, rows: Floats) -> "Score":
        loadings = None if self.loadings is None else rows @ self.loadings
        return Score(rows @ self.cov @ rows.T, loadings, self.bound)

    def form(self) -> QuadraticForm:
        if self.loadings is None or self.bound is None:
            return quadratic_form(variances_of("the covariance of the noise", self.cov))
        return self.bound(self.loadings)


def selection(of: Data, names: list[str], terms: dict[str, list[str]]) -> tuple[Floats, list[str]]:
    """Rows of multipliers for some functions of the coefficients, and their names."""
    matrix = hypotheses.as_matrix(of, names, terms)
    labels = [
        names[int(row.argmax())] if np.count_nonzero(row) == 1 == row.max() else f"target{i + 1}"
        for i, row in enumerate(matrix)
    ]
    return matrix, labels


@dataclass(frozen=True, eq=False, repr=False)
class QuadraticLikelihood(Coefficients):
    """A log-likelihood ``L(coef) - (b - coef) @ information @ (b - coef) / 2``.

    `cov` is the sandwich covariance, on which `se`, `summary`, `contrast` and `wald_test` rest;
    those take the estimate to be normal. `confidence_set` is the likelihood's own ellipsoid, with a
    threshold that makes it valid for the stated noise.

    Examples
    --------
    >>> print(es.regression.quadratic_likelihood([[4]], [4]).excess([0]))
    2.0
    """

    _coef: Floats | None
    # Any square root of the information, ``_root.T @ _root``, and its inverse.
    _root: Floats
    _inverse: Floats
    # That of ``_root @ (coef - target)``.
    _score: Score
    _names: list[str]
    _groups: dict[str, list[str]]
    _df: float = np.inf

    @property
    def names(self) -> list[str]:
        return list(self._names)

    @property
    def _terms(self) -> dict[str, list[str]]:
        return self._groups

    @property
    def _wald_df(self) -> float:
        return self._df

    @property
    def coef(self) -> Floats:
        """The maximum."""
        if self._coef is None:
            raise ValueError("this needs a response, and the model was made without one")
        return self._coef

    @cached_property
    def cov(self) -> Floats:
        """The true covariance of `coef`."""
        return self._inverse @ self._score.cov @ self._inverse.T

    @property
    def information(self) -> Floats:
        """Minus the Hessian; after `profile`, the efficient information."""
        return self._root.T @ self._root

    @property
    def model_cov(self) -> Floats:
        """The covariance that the model claims, the inverse of the `information`."""
        return self._inverse @ self._inverse.T

    @cached_property
    def form(self) -> QuadraticForm:
        """The law of twice the `excess` at the target, or bounds on it."""
        return self._score.form()

    def _standardised(self, at: Data) -> Floats:
        return -deviations("at", at, self.coef) @ self._root.T

    def excess(self, at: Data) -> Values:
        """The log-likelihood at its maximum less that at each point, along the last axis."""
        return (self._standardised(at) ** 2).sum(axis=-1) / 2

    @cached_property
    def _to_symmetric(self) -> Floats:
        left, _, right = np.linalg.svd(self._root)
        return np.asarray(left @ right)

    def score(self, at: Data, *, standardised: bool = False) -> Floats:
        """The gradient; after `profile`, the efficient score.

        If `standardised`, it is divided by the symmetric root D of the information. At zero that
        gives ``D @ coef``, the p observations to which the model is equivalent.
        """
        return self._standardised(at) @ (self._to_symmetric if standardised else self._root)

    def score_cov(self, *, standardised: bool = False) -> Floats:
        """The true covariance of the `score`."""
        factor = self._to_symmetric if standardised else self._root
        return factor.T @ self._score.cov @ factor

    def threshold(self, confidence_level: float = 0.95, method: str = "best") -> float:
        """A critical value for twice the `excess`; `method` is as for `QuadraticForm`."""
        return critical_value(self.form, confidence_level, method, self._df)

    def miss_rate(self, confidence_level: float = 0.95) -> float:
        """How often the uncorrected chi-square ellipsoid misses, or a bound on that."""
        miss = 1 - checks.confidence_level(confidence_level)
        return miss if self._df < np.inf else float(self.form.tail(chdtri(len(self._root), miss)))

    def confidence_set(self, confidence_level: float = 0.95, method: str = "best") -> ConfidenceSet:
        """The points at which twice the `excess` is within the `threshold`."""
        threshold = self.threshold(confidence_level, method)
        return ConfidenceSet(self.coef, self._root, threshold, self.form, self._inverse.T)

    def _target_factors(self, of: Data) -> tuple[Floats, list[str], Floats, Floats]:
        matrix, labels = selection(of, self._names, self._groups)
        spread = (matrix @ self._inverse).T
        magnitudes = np.linalg.norm(np.abs(matrix) @ np.abs(self._inverse), axis=1)
        reason = "its multipliers are zero, or depend on those before it"
        return matrix, labels, *algebra.independent_qr(spread, magnitudes, labels, reason)

    def profile(self, of: Data) -> "QuadraticLikelihood":
        """The likelihood of some coefficients, maximised over the rest.

        Parameters
        ----------
        of : str, dict, list of those, or array_like
            Names of coefficients or terms, or independent rows of multipliers.
        """
        matrix, labels, basis, upper = self._target_factors(of)
        root = algebra.solve_upper(upper, np.eye(len(upper)))
        coef = None if self._coef is None else matrix @ self._coef
        score = self._score.combined(basis.T)
        return QuadraticLikelihood(coef, root, upper.T, score, labels, {}, self._df)

    def constrained(self, of: Data, value: Data = 0) -> Floats:
        """All coefficients at the maximum under ``of @ b == value``; `of` is as for `profile`."""
        matrix, _, basis, upper = self._target_factors(of)
        gaps = matrix @ self.coef - broadcast_vector("value", value, len(matrix), "restrictions")
        return self.coef - self._inverse @ (
            basis @ algebra.solve_upper(upper, gaps, transposed=True)
        )

    def _profile_interval(self, confidence_level: float) -> Interval:
        return self.confidence_interval(confidence_level)

    def _heading(self) -> tuple[str, list[str]]:
        return "quadratic likelihood", [f"effective dimension {np.trace(self._score.cov):.5g}"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._names)} coefficients)"


def broadcast_vector(name: str, values: Data, size: int, what: str) -> Floats:
    """As `vector_of`, but one number stands for all entries."""
    array = checks.floats(name, values)
    return vector_of(name, array if array.ndim else np.full(size, array), size, what)


def quadratic_likelihood(
    information: Data,
    gradient: Data = 0,
    at: Data = 0,
    *,
    score_cov: Data = None,
    names: Sequence[str] | None = None,
) -> QuadraticLikelihood:
    """A quadratic log-likelihood, from its curvature and its gradient at any one point.

    Parameters
    ----------
    information : array_like
        Minus the Hessian; positive definite.
    gradient, at : array_like
    score_cov : array_like, optional
        The covariance of the gradient; by default the information, as in a correct model.
        Confidence sets take the gradient to be normal.
    names : sequence of str, optional

    Returns
    -------
    QuadraticLikelihood

    Examples
    --------
    >>> joint = es.regression.quadratic_likelihood([[6, 15], [15, 55]], [21, 68], names=["a", "b"])
    >>> joint.coef.round(4), joint.profile("b").information.round(9)
    (array([1.2857, 0.8857]), array([[17.5]]))
    """
    matrix = square_matrix("information", information)
    size, root = len(matrix), checks.covariance_factor("information", matrix).T
    labels = [f"x{j + 1}" for j in range(size)] if names is None else list(names)
    if len(labels) != size:
        raise ValueError(f"names has {len(labels)} entries, but there are {size} coefficients")
    if (weak := root.diagonal() ** 2 < algebra.ALIASED * matrix.diagonal()).any():
        raise ValueError(f"{labels[weak.argmax()]} is not identified: information is singular")
    inverse, cov = algebra.solve_upper(root, np.eye(size)).T, np.eye(size)
    if score_cov is not None:
        cov = inverse.T @ square_matrix("score_cov", score_cov, size) @ inverse
        variances_of("score_cov", cov)
    step = inverse @ (broadcast_vector("gradient", gradient, size, "coefficients") @ inverse)
    coef = broadcast_vector("at", at, size, "coefficients") + step
    return QuadraticLikelihood(coef, root, inverse, Score(cov), labels, {})
