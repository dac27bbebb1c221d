"""Newton's method by conjugate gradients, for fits whose information is too large to form.

Those are the multinomial logit, and any GLM with thousands of columns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

from estimand._core import threads
from estimand._core.typing import Floats, Indices
from estimand.families import Family, Link
from estimand.interop.inputs import Matrix, centres_of, column_moments, less
from estimand.regression.design import Design

# Up to this many dense columns, their Gram matrices pay for themselves as preconditioners.
_NARROW = 200


class Terms(NamedTuple):
    """Half the deviance and its derivatives in eta. Arrays have a row for each predictor."""

    loss: float
    score: Floats
    # The diagonal of the information, and the product with all of it.
    curvature: Floats
    times: Callable[[Floats], Floats]


Likelihood = Callable[[Floats], Terms]


def multinomial(codes: Indices, weights: Floats) -> Likelihood:
    observed = codes * len(codes) + np.arange(len(codes))

    def terms(eta: Floats) -> Terms:
        shifted = eta - eta.max(axis=0)
        shares = np.exp(shifted)
        totals = shares.sum(axis=0)
        shares /= totals
        means = weights * shares
        score, curvature = -means, means * (1 - shares)
        # Where classes are all but separated, one minus the observed share must keep its digits.
        score.put(observed, 0)
        missed = -score.sum(axis=0)
        score.put(observed, missed)
        curvature.put(observed, shares.take(observed) * missed)
        small = -np.log1p(-np.minimum(missed / weights, 0.5))
        losses = np.where(small < 0.5, small, np.log(totals) - shifted.take(observed))

        def times(change: Floats) -> Floats:
            change -= change.take(observed)
            change -= np.einsum("kn,kn->n", shares, change)
            change *= means
            return change

        return Terms(float(weights @ losses), score, curvature, times)

    return terms


def generalized(family: Family, link: Link, y: Floats, weights: Floats) -> Likelihood:
    def terms(eta: Floats) -> Terms:
        rows = family.row_terms(link, y, eta[0])
        curvature = weights * np.where(rows.observed > 0, rows.observed, rows.expected)[None]
        loss, score = float(weights @ rows.deviance) / 2, weights * rows.score[None]
        return Terms(loss, score, curvature, lambda change: curvature * change)

    return terms


class _Columns:
    """A column of ones if there is an intercept, then X standardised."""

    def __init__(self, X: Matrix, weights: Floats, intercept: bool, workers: int | None) -> None:
        means, spreads = column_moments(X, weights, workers)
        dense, (n, p) = isinstance(X, np.ndarray), X.shape
        self.intercept, self.workers = intercept, workers
        self.centres = centres_of(X, means) * intercept
        units = np.hypot(means - self.centres, spreads)
        # A constant column has nothing to add to an intercept.
        self.factors = 1 / np.where((spreads if intercept else units) > 0, units, np.inf)
        self.matrix: Any
        if dense:
            self.matrix = np.ones((n, intercept + p), order="F")
            np.subtract(X, self.centres, out=self.matrix[:, intercept:])
            self.matrix[:, intercept:] *= self.factors
        else:
            parts = [scipy.sparse.csr_array(np.ones((n, int(intercept)))), less(X, self.centres)]
            self.matrix = scipy.sparse.hstack(parts, format="csr")
            self.matrix.data *= np.r_[[1] * intercept, self.factors][self.matrix.indices]
        self.narrow = dense and p <= _NARROW
        self.squares: Any = None if self.narrow else self.matrix**2

    def times(self, coef: Floats) -> Floats:
        return np.ascontiguousarray(coef @ self.matrix.T)

    def preconditioner(self, curvature: Floats, ridge: Floats) -> Callable[[Floats], Floats]:
        """The inverse of each predictor's own information, or of its diagonal."""
        if not self.narrow:
            diagonal = curvature @ self.squares + ridge
            return lambda residual: residual / np.where(diagonal > 0, diagonal, np.inf)
        design = Design(len(self.matrix), False, [self.matrix[None]], workers=self.workers)
        blocks = np.array([design.gram(row) for row in curvature]) + np.diag(ridge)
        if ridge.any():
            inverses = np.linalg.inv(blocks + 1e-12 * blocks.max() * np.eye(len(ridge)))
        else:
            inverses = np.linalg.pinv(blocks, rtol=1e-13, hermitian=True)
        return lambda residual: (inverses @ residual[:, :, None])[:, :, 0]

    def raw(self, coef: Floats) -> tuple[Floats, Floats]:
        slopes = coef[:, self.intercept :] * self.factors
        return coef[:, 0] * self.intercept - slopes @ self.centres, slopes


def maximise(
    likelihood: Likelihood,
    X: Matrix,
    weights: Floats,
    start: Floats,
    penalty: Floats,
    intercept: bool,
    workers: int | None,
) -> tuple[Floats, Floats] | None:
    """Intercepts and slopes that minimise deviance + sum(penalty * slopes**2), or None if no
    minimum is found. `start` has an intercept for each predictor; several are to sum to zero."""
    columns = _Columns(X, weights, intercept, workers)
    ridge = np.r_[np.zeros(int(intercept)), penalty * columns.factors**2]
    coef = np.zeros((len(start), len(ridge)))
    coef[:, 0] = start * intercept
    eta = columns.times(coef)
    terms, first = likelihood(eta), 0.0
    residual = np.abs(terms.score).sum() / terms.curvature.sum()
    rounding = 1e-14 * np.abs(eta).max() + 1e-12 * residual
    # Under separation each step moves eta by about 1, until its score drowns in rounding error.
    with threads.serial_blas:
        for _ in range(200 if ridge.any() else 25):
            gradient = terms.score @ columns.matrix - ridge * coef
            first = first or float(np.linalg.norm(gradient))
            accuracy = np.clip(np.sqrt(np.linalg.norm(gradient) / (first or 1)), 1e-3, 0.1)
            step, solved = _newton_step(columns, terms, ridge, gradient, accuracy)
            change = columns.times(step)
            if solved and np.abs(change).max() <= 1e-6 * np.ptp(eta) + rounding:
                return columns.raw(coef + step)
            value = terms.loss + (ridge * coef**2).sum() / 2
            for length in 0.5 ** np.arange(60):
                trial, moved = coef + length * step, eta + length * change
                terms = likelihood(moved)
                if terms.loss + (ridge * trial**2).sum() / 2 <= value * (1 + 1e-13):
                    break
            else:
                return None
            coef, eta = trial, moved
    return None


def _newton_step(
    columns: _Columns, terms: Terms, ridge: Floats, gradient: Floats, accuracy: float
) -> tuple[Floats, bool]:
    shape, inverse = gradient.shape, columns.preconditioner(terms.curvature, ridge)

    def identified(coef: Floats) -> Floats:
        return coef - coef.mean(axis=0) if len(coef) > 1 else coef

    def operator(function: Callable[[Floats], Floats]) -> Any:
        def product(flat: Any) -> Any:
            return identified(function(flat.reshape(shape))).ravel()

        return LinearOperator((gradient.size, gradient.size), product, dtype=np.float64)

    information = operator(lambda v: terms.times(columns.times(v)) @ columns.matrix + ridge * v)
    right: Any = identified(gradient).ravel()
    step, unsolved = cg(information, right, rtol=accuracy, maxiter=500, M=operator(inverse))
    return np.asarray(step).reshape(shape), not unsolved
