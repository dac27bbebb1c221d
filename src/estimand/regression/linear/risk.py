"""The exact risk of a filter, and the estimates of it by which a filter is tuned."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from estimand._core import checks, threads
from estimand._core.typing import Data, Flags, Floats, Values
from estimand.regression.linear._leave_one_out import GRID_MULTIPLE, add_squared_errors
from estimand.regression.linear.filters import Filter, Tikhonov
from estimand.regression.linear.problem import Factors, Problem
from estimand.regression.linear.rows import vector_of

LOSSES = ("estimation", "prediction")
CRITERIA = ("loo", "gcv", "prediction_risk", "estimation_risk", "guarded")
_ENTRIES = 1 << 21  # of the weights held at once


class Risk(NamedTuple):
    """An expected squared error and its two parts.

    Attributes
    ----------
    total, squared_bias, variance : float or ndarray

    Examples
    --------
    >>> print(es.regression.sequence_model(eigenvalues=[1, 1], sigma=1).risk([1, 0], [3, 2]).total)
    5.0
    """

    total: Values
    squared_bias: Values
    variance: Values


def shrinkage(factors: Factors, filter: Filter, grid: Floats) -> tuple[Floats, Floats]:
    """The weights of all components at each parameter, and one less them."""
    if isinstance(filter, Tikhonov) and factors.deficiency and not grid.all():
        raise ValueError(
            f"the coefficients are not identified without a penalty: X has rank {factors.rank}, "
            f"but {factors.rank + factors.deficiency} columns; use lam > 0 or a Cutoff"
        )
    weights, rest = np.ones((len(grid), factors.rank)), np.zeros((len(grid), factors.rank))
    weights[:, factors.n_free :] = filter.weights(grid[:, None], factors.eigenvalues)
    rest[:, factors.n_free :] = filter.complements(grid[:, None], factors.eigenvalues)
    return weights, rest


def along(
    problem: Problem, filter: Filter, grid: Floats, task: Callable[[Floats, Floats], Floats]
) -> Floats:
    """A function of `shrinkage`, with the grid along its last axis, in bounded memory."""
    parts = threads.split(len(grid), _ENTRIES // problem.presentation.size)
    return np.concatenate([task(*shrinkage(problem.factors, filter, grid[i])) for i in parts], -1)


class Truth:
    """True coefficients or a true mean, in the components of a problem."""

    def __init__(self, problem: Problem, truth: Data, mean: Data) -> None:
        self.problem, self.coef, self.outside = problem, None, 0.0
        if truth is not None:
            self.coef = vector_of("truth", truth, problem.presentation.size, "coefficients")
        if mean is None and self.coef is None:
            raise TypeError("give the true coefficients as truth, or the true mean")
        if mean is None and problem.presentation.basis is not None:
            problem.held_rows()
            mean = problem.operator @ self.coef
        if mean is not None:
            self.components, self.outside = problem.project(mean)
        elif self.coef is not None:
            self.components = problem.factors.components(problem.presentation.working(self.coef))

    def _needed_coef(self) -> Floats:
        if self.coef is None:
            raise TypeError("the estimation loss needs truth; with only a mean, use 'prediction'")
        return self.coef

    def parts(self, weights: Floats, rest: Floats, sigma: Values, loss: str) -> Floats:
        """The squared bias and the variance of each row of weights."""
        if checks.option("loss", loss, LOSSES) == "prediction":
            bias, variance = self.outside + rest**2 @ self.components**2, (weights**2).sum(axis=1)
        else:
            errors = self.problem.raw(weights * self.components) - self._needed_coef()
            bias, variance = np.vecdot(errors, errors), weights**2 @ self.problem.squared_lengths
        return np.array([bias, sigma**2 * variance])

    def best_weights(self, sigma: float, loss: str) -> Floats:
        """The weights in [0, 1] of least risk, for the penalised components."""
        problem, free = self.problem, self.problem.factors.n_free
        signal = self.components[free:]
        if checks.option("loss", loss, LOSSES) == "prediction" or not len(signal):
            return signal**2 / (signal**2 + sigma**2)
        coef, lengths = self._needed_coef(), np.sqrt(problem.squared_lengths[free:])
        if problem.is_orthogonal:
            return np.clip(signal * problem.factors.components(coef) / (signal**2 + sigma**2), 0, 1)
        # The directions overlap, so the weights are coupled.
        columns = np.vstack([problem.directions[free:].T * signal, np.diag(sigma * lengths)])
        wanted = np.append(coef - self.components[:free] @ problem.directions[:free], 0 * lengths)
        unit, norms = np.linalg.norm(wanted) or 1, np.linalg.norm(columns, axis=0)
        scaled = lsq_linear(columns / norms, wanted / unit, (0, norms / unit), method="bvls").x
        return np.asarray(np.clip(scaled * unit / norms, 0, 1))


def least_squares_variance(problem: Problem) -> tuple[Floats, float]:
    """The unbiased estimate of the noise variance for each response, and its degrees of freedom."""
    df = problem.count - problem.factors.rank
    if df <= 0:
        raise ValueError("least squares leaves no residuals to estimate the noise from; give sigma")
    return problem.factors.outside / df, df


def leave_one_out(problem: Problem, rest: Floats) -> Floats:
    """The weighted mean squared error of predicting each observation from the others."""
    rows, factors = problem.held_rows(), problem.factors
    if rows.lower is not None:
        raise ValueError("leave-one-out does not apply to correlated errors; use criterion='gcv'")
    left, (n_grid, rank), counts = problem.left(), rest.shape, rows.data.counts()
    saturated = bool(rank >= np.count_nonzero(counts))
    padded = np.vstack([rest, *[rest[-1]] * (-n_grid % GRID_MULTIPLE)])
    scores, counts = checks.contiguous(factors.scores), checks.contiguous(counts)

    def block(i: slice) -> Floats:
        sums = np.zeros((len(scores), len(padded)))
        add_squared_errors(left(i), rows.y[:, i], counts[i], scores, padded, saturated, sums)
        return sums

    return rows.total(block, rank + len(scores) * n_grid // 20)[:, :n_grid] / problem.count


def criterion_scores(
    problem: Problem, filter: Filter, grid: Floats, criterion: str, variance: Values
) -> Floats:
    """A row of scores along the grid for each response; infinite where there is none.

    The noise `variance` is a number, a column, or None for that of least squares.
    """
    factors, n = problem.factors, problem.count
    if variance is None and criterion not in ("loo", "gcv"):
        variance = least_squares_variance(problem)[0][:, None]

    def scores(weights: Floats, rest: Floats) -> Floats:
        if criterion == "loo" and factors.rank:
            return leave_one_out(problem, rest)
        if criterion == "estimation_risk":
            if problem.is_orthogonal:
                removed = factors.scores**2 * problem.squared_lengths @ (rest**2).T
            else:
                removed = np.array([(problem.raw(rest * c) ** 2).sum(1) for c in factors.scores])
            return np.asarray(removed + variance * ((weights - rest) @ problem.squared_lengths))
        squares = factors.outside[:, None] + factors.scores**2 @ (rest**2).T
        if criterion not in ("loo", "gcv"):
            charge = 4 if criterion == "guarded" else 2
            return np.asarray(squares + variance * (charge * weights.sum(axis=1) - n))
        return np.asarray(n * squares / (n - factors.rank + rest.sum(axis=1)) ** 2)

    with np.errstate(divide="ignore", invalid="ignore"):
        values = along(problem, filter, grid, scores)
    return np.where(np.isnan(values), np.inf, values)


def well_validated(problem: Problem, filter: Filter, grid: Floats) -> Flags:
    """Where the residuals amount to a tenth of the observations or more.

    With fewer, a cross-validation score is the square of a handful of errors, and is often the
    least by chance; in an inverse problem that fit is all noise.
    """
    spare = problem.count - problem.factors.rank
    if spare >= problem.count / 10:
        return np.ones(len(grid), dtype=bool)
    first, second = spare + along(
        problem, filter, grid, lambda _, rest: np.array([rest.sum(1), (rest**2).sum(1)])
    )
    return np.asarray(first**2 > problem.count / 10 * second)
