"""Problems without a design matrix: a diagonal one, and one that is known by its products."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats
from estimand.regression.encoding import Encoding
from estimand.regression.linear.coordinates import Presentation, Standard
from estimand.regression.linear.iterative import conjugate_gradients
from estimand.regression.linear.problem import Factors, Problem
from estimand.regression.linear.rows import Rows
from estimand.regression.penalties import checked_penalty


class Diagonal(Problem):
    """A problem that is given in its spectral form."""

    def __init__(self, scores: Floats, eigenvalues: Floats) -> None:
        size = len(eigenvalues)
        self.rows = self.encoding = self.operator = self._left = None
        self.count, self.shift = size, np.zeros(len(scores))
        self.presentation, standard = Presentation(np.zeros(size)), Standard.of(np.ones(size))
        self.factors = Factors(
            standard, np.empty((0, 0)), np.empty((0, size)), eigenvalues, (), scores, self.shift
        )

    def held_rows(self) -> Rows:
        raise ValueError("this needs the rows of a design, which a sequence model does not have")


class ByProducts(Problem):
    """An operator, which has solutions but no spectrum. `rows` has everything but the columns."""

    def __init__(self, operator: Any, rows: Rows, penalty: Data, intercept: bool) -> None:
        if np.dtype(operator.dtype).kind not in "biuf":
            raise TypeError(f"X must hold real numbers, not values of dtype {operator.dtype}")
        if (kept := rows.data.kept) is not None:
            picking = scipy.sparse.eye_array(len(kept), format="csr")[kept]
            operator = aslinearoperator(picking) @ operator
        self.rows, self.operator, self._iterated = rows, operator, True
        self.encoding = Encoding(intercept, operator.shape[1])
        self.count, self.shift = rows.count, rows.shift
        self.presentation = Presentation(np.zeros(intercept + operator.shape[1]))
        self.penalty = checked_penalty(penalty, operator.shape[1])

    def held_rows(self) -> Rows:
        raise ValueError(
            "this needs the spectrum or the entries of X, which a LinearOperator does not give; "
            "see es.regression.inverse_problem"
        )

    def solve(self, lam: float) -> Floats:
        rows, penalty = super().held_rows(), lam * self.penalty
        if penalty.ndim == 2 or not penalty.all():
            raise ValueError("a LinearOperator needs lam > 0, and a positive, diagonal penalty")
        intercept = self.presentation.size > len(penalty)
        weights = rows.data.total_weights()
        working = conjugate_gradients(self.operator, rows.unwhitened_y, weights, penalty, intercept)
        if working is None:
            raise ConvergenceError(f"conjugate gradients did not converge at lam = {lam}; raise it")
        return working
