"""A penalised least-squares problem, and the one factorisation that serves every filter.

With X the whitened design and P the penalty, it finds directions T such that U = X T is
orthonormal and T'PT is diagonal. The unpenalised directions come first; the others have the
penalties 1 / eigenvalues. A response's scores are U'y, and an estimate is T (weights * scores).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from estimand._core.typing import Floats
from estimand.regression.encoding import INTERCEPT, Encoding
from estimand.regression.linear import algebra
from estimand.regression.linear.coordinates import Presentation, Standard
from estimand.regression.linear.iterative import conjugate_gradients
from estimand.regression.linear.rows import Rows
from estimand.regression.penalties import checked_penalty


@dataclass(frozen=True, eq=False)
class Reduced:
    """A design in standard coordinates: ``basis @ upper`` for the free columns, and
    ``basis @ coupling + residual`` for the penalised ones."""

    standard: Standard
    basis: Floats
    upper: Floats
    coupling: Floats
    residual: Floats
    magnitudes: Floats

    @cached_property
    def gram(self) -> Floats:
        matrix = self.residual
        return algebra.in_range(
            matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
        )


@dataclass(frozen=True, eq=False)
class Factors:
    """Vectors lie along the last axis; components are those along all columns of U."""

    standard: Standard
    upper: Floats
    coupling: Floats
    eigenvalues: Floats
    # The right singular vectors are the rows of the product of these; of the identity, if none.
    right: tuple[Floats, ...]
    scores: Floats
    # For each response, the sum of squares that no coefficients explain.
    outside: Floats

    @property
    def n_free(self) -> int:
        return len(self.upper)

    @property
    def rank(self) -> int:
        return self.n_free + len(self.eigenvalues)

    @property
    def deficiency(self) -> int:
        return len(self.standard.scale) - self.rank

    def working(self, components: Floats) -> Floats:
        """T times components."""
        spectral = components[..., self.n_free :] / np.sqrt(self.eigenvalues)
        return _completed(
            self, components[..., : self.n_free], reduce(np.dot, self.right, spectral)
        )

    def components(self, working: Floats) -> Floats:
        """U'X times coefficients."""
        free, penalised = self.standard.split(working)
        spectral = reduce(np.dot, [factor.T for factor in self.right[::-1]], penalised)
        free = free @ self.upper.T + penalised @ self.coupling.T
        return np.concatenate([free, spectral * np.sqrt(self.eigenvalues)], axis=-1)

    @cached_property
    def directions(self) -> Floats:
        """The columns of T, as rows."""
        return self.working(np.eye(self.rank))


def _completed(form: Reduced | Factors, free_components: Floats, penalised: Floats) -> Floats:
    free = algebra.solve_upper(form.upper, free_components - penalised @ form.coupling.T)
    return form.standard.join(free, penalised)


class Problem:
    """Nothing is factorised until it is needed: one penalty often takes only Cholesky's method."""

    # Whether it was solved by iteration, since factorising it might be out of reach.
    _iterated = False

    def __init__(self, rows: Rows, penalty: Any, basis: Floats | None = None) -> None:
        self.rows: Rows | None = rows
        self.encoding: Encoding | None = rows.data.encoding
        self.count, self.shift = rows.count, rows.shift
        self.presentation = Presentation(rows.centre, basis)
        # With a basis, the user's operator, which gives the mean of coefficients outside the span.
        self.operator: Any = None
        first = int(rows.design.intercept)
        given = checked_penalty(penalty, rows.size - first)
        self.penalty: Floats = np.zeros((rows.size,) * given.ndim)
        self.penalty[(slice(first, None),) * given.ndim] = given
        self._left: Floats | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) if self._iterated else {"factors": self.factors} | vars(self)
        dropped = ("rows", "operator", "_left", "_products", "_reduced_rows")
        return state | dict.fromkeys(dropped)

    def __deepcopy__(self, memo: object) -> "Problem":
        # It never changes, and a copy made by pickling would lose the data.
        return self

    @property
    def names(self) -> list[str]:
        if self.encoding is None or self.presentation.basis is not None:
            return [f"x{j + 1}" for j in range(self.presentation.size)]
        return list(self.encoding.names)

    def held_rows(self) -> Rows:
        if self.rows is None:
            raise ValueError("pickling leaves the data behind, and this needs them; fit again")
        return self.rows

    def unchanged_rows(self) -> Rows:
        self.held_rows().require_unchanged()
        return self.held_rows()

    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            gram, cross = self.held_rows().products()
        return algebra.in_range(gram), algebra.in_range(cross)

    def _reduce(self, root: Floats) -> Reduced:
        """`root` has the Gram matrix of the working design, and is overwritten."""
        rows, standard = self.held_rows(), Standard.of(self.penalty)
        norms = algebra.column_norms(root)
        magnitudes = standard.magnitudes(norms + norms[0] * np.abs(rows.centre))
        root, encoding = standard.columns(root), rows.data.encoding
        basis, upper = root[:, :0], root[:0, :0].copy()
        if len(free := standard.free):
            # Naming every column of a wide design would cost more than the fit.
            only_intercept = encoding.intercept and len(free) == 1
            labels = [INTERCEPT] if only_intercept else [encoding.names[j] for j in free]
            if standard.turn is not None:
                labels = ["a combination of coefficients"] * len(free)
            reason = "X and the penalty share a null vector"
            basis, upper = algebra.independent_qr(root[:, free], magnitudes[free], labels, reason)
        residual = root[:, standard.penalised]
        coupling = basis.T @ residual
        if len(free):
            step = 50_000 // root.shape[1] + 1
            for start in range(0, len(root), step):
                residual[start : start + step] -= np.dot(basis[start : start + step], coupling)
        return Reduced(standard, basis, upper, coupling, residual, magnitudes[standard.penalised])

    @cached_property
    def _reduced_rows(self) -> Reduced:
        rows = self.held_rows()
        return self._reduce(rows.block(slice(0, rows.n)))

    def _compressed(self) -> tuple[Floats, Floats]:
        """A square design, and responses, with the cross products of the real ones."""
        gram, cross = self._products
        if (upper := algebra.sound_cholesky(gram)) is not None:
            return upper.copy(), algebra.solve_upper(upper, cross, transposed=True)
        # The Gram matrix has lost its small eigenvalues, but its eigenvectors turn the columns into
        # nearly orthogonal ones, whose own Gram matrix loses nothing.
        norms = algebra.safe(np.sqrt(gram.diagonal()))
        turn = np.linalg.eigh(gram / norms / norms[:, None])[1]
        gram, cross = self.unchanged_rows().products(turn / norms[:, None])
        lengths = algebra.safe(np.sqrt(gram.diagonal()))
        squares, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
        values = np.sqrt(np.where(squares > 1e-15 * squares[-1], squares, 0))
        root = (values[:, None] * vectors.T * lengths) @ turn.T * norms
        return root, cross / lengths @ vectors * (values > 0) / algebra.safe(values)

    @cached_property
    def factors(self) -> Factors:
        rows = self.held_rows()
        if short := rows.n <= 2 * rows.size:
            if "_reduced_rows" not in vars(self):
                rows.require_unchanged()
            reduced, y = self._reduced_rows, rows.y
        else:
            with algebra.lapack_threads(rows.size):
                root, y = self._compressed()
                reduced = self._reduce(root)
        basis, residual, gram = reduced.basis, reduced.residual, reduced.gram
        most = min(len(basis) - basis.shape[1], residual.shape[1])
        with algebra.lapack_threads(len(gram)):
            left, values, right = algebra.singular(residual, gram, most, reduced.magnitudes)
        free = y @ basis
        scores = np.hstack([free, (y - free @ basis.T) @ left])
        totals = np.vecdot(rows.y, rows.y)
        outside = totals - np.vecdot(scores, scores)
        factors = Factors(
            reduced.standard, reduced.upper, reduced.coupling, values**2, right, scores, outside
        )
        if short:
            self._left = np.hstack([basis, left])
        if factors.rank >= (rows.n if rows.root is None else np.count_nonzero(rows.root)):
            return replace(factors, outside=0 * outside)
        if (outside < 1e-4 * totals).any():
            return replace(factors, outside=self._unexplained(factors, rows.y, scores))
        return factors

    def _unexplained(self, factors: Factors, y: Floats, scores: Floats) -> Floats:
        rows = self.unchanged_rows()
        if self._left is not None:
            return np.asarray(((y - scores @ self._left.T) ** 2).sum(axis=1))
        fitted = rows.multiplier(factors.working(scores).T)
        return rows.total(lambda i: ((y[:, i].T - fitted(i)) ** 2).sum(axis=0), rows.size + len(y))

    def left(self) -> Callable[[slice], Floats]:
        """The function from a range of rows to those rows of U."""
        rows, factors = self.unchanged_rows(), self.factors
        return (
            rows.multiplier(factors.directions.T) if self._left is None else self._left.__getitem__
        )

    def project(self, mean: Any) -> tuple[Floats, float]:
        """The scores of another response, and what they leave unexplained."""
        rows, left = self.held_rows(), self.left()
        values = rows.whitened_mean(mean)
        scores = rows.total(lambda i: values[i] @ left(i), 2 * rows.size)
        return scores, float(self._unexplained(self.factors, values[None], scores[None])[0])

    def solve(self, lam: float) -> Floats | None:
        """Working coefficients at one penalty without the spectrum; None if that is unsafe."""
        rows = self.rows
        if rows is None or "factors" in vars(self):
            return None
        if lam * float(self.penalty.max(initial=0)) > 1e300:
            return None
        large = rows.size > (500 if rows.n < rows.size else 4000)
        if large and rows.design.indexed and rows.lower is None and self.penalty.ndim == 1:
            intercept, working = rows.design.intercept, None
            if (penalty := lam * self.penalty[int(intercept) :]).all():
                y, weights = rows.unwhitened_y, rows.data.total_weights()
                working = conjugate_gradients(rows.sparse(), y, weights, penalty, intercept)
            if working is not None:
                self._iterated = True
                return working
        if rows.n >= rows.size:
            gram, cross = self._products
            penalty = lam * self.penalty
            return _solved(gram + (penalty if penalty.ndim == 2 else np.diag(penalty)), cross)
        reduced = self._reduced_rows
        if not lam or len(reduced.gram) == reduced.residual.shape[1]:
            return None
        # The free directions are absent from the responses, and must not spoil the condition.
        free, matrix = rows.y @ reduced.basis, np.dot(reduced.basis, reduced.basis.T)
        matrix *= reduced.gram.diagonal().mean()
        matrix += reduced.gram
        matrix.flat[:: rows.n + 1] += lam
        dual = _solved(matrix, rows.y - free @ reduced.basis.T)
        return None if dual is None else _completed(reduced, free, dual @ reduced.residual)

    @property
    def is_orthogonal(self) -> bool:
        """Whether the directions are known to be orthogonal, with the lengths of the penalty's."""
        scale, plain = self.factors.standard.scale, self.factors.standard.turn is None
        return (
            plain
            and not self.factors.n_free
            and self.presentation.basis is None
            and not np.ptp(scale)
        )

    def raw(self, components: Floats) -> Floats:
        return self.presentation.raw(self.factors.working(components))

    @cached_property
    def directions(self) -> Floats:
        """The columns of T for the user's coefficients, as rows."""
        return self.presentation.raw(self.factors.directions)

    @cached_property
    def squared_lengths(self) -> Floats:
        if self.is_orthogonal:
            return np.asarray(self.factors.standard.scale[0] ** 2 / self.factors.eigenvalues)
        return np.asarray(np.vecdot(self.directions, self.directions))


def _solved(matrix: Floats, rows: Floats) -> Floats | None:
    upper = algebra.sound_cholesky(matrix)
    if upper is None:
        return None
    return algebra.solve_upper(upper, algebra.solve_upper(upper, rows, transposed=True))
