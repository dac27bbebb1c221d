"""Factorisations that take the fast way through a Gram matrix only where it costs no accuracy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg import blas, lapack

from estimand._core import threads
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats

# A Gram matrix is used down to this reciprocal condition number, which leaves ten digits.
WELL_CONDITIONED = 1e-6
# A combination of columns this small, beside the terms that cancel in it, is rounding error.
ALIASED = 1e-14
# Columns whose sizes differ by more than this need Jacobi's method for their small singular values.
_GRADED = 1e5


def lapack_threads(size: int) -> AbstractContextManager[None]:
    """Threads gain a decomposition of moderate size little, and cost it dearly on a busy host."""
    return threads.serial_blas if 16 < size <= 1500 else nullcontext()


def safe(values: Floats) -> Floats:
    """Divisors: the values, with 1 for 0."""
    return np.where(values > 0, values, 1)


def in_range(squares: Floats) -> Floats:
    if not np.isfinite(squares).all():
        raise ValueError("sums of squares of the data overflow; rescale X and y")
    return squares


def column_norms(matrix: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.sqrt(in_range(np.einsum("ij,ij->j", matrix, matrix)))


def sound_cholesky(matrix: Floats, least: float = WELL_CONDITIONED) -> Floats | None:
    """The upper factor, or None unless the matrix is well conditioned after scaling."""
    try:
        upper = np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None
    inverse = 1 / np.sqrt(matrix.diagonal())
    norm = (np.abs(matrix) @ inverse * inverse).max()
    return upper if lapack.dpocon(upper * inverse, norm)[0] > least else None


def solve_upper(upper: Floats, rows: Floats, *, transposed: bool = False) -> Floats:
    """Each row x of the result has ``upper @ x``, or ``x @ upper``, equal to that of `rows`."""
    if not rows.size:
        return rows
    # LAPACK's dtrtrs wakes the BLAS threads for the smallest system, which stalls on a busy host.
    return np.asarray(blas.dtrsm(1, upper, rows.T, trans_a=int(transposed))).T.reshape(rows.shape)


def independent_qr(
    columns: Floats, magnitudes: Floats, names: Sequence[str], reason: str
) -> tuple[Floats, Floats]:
    """The QR factors, or an error that names the first column that depends on earlier ones."""
    if columns.shape[1] == 1 and (norm := np.linalg.norm(columns)) > 4 * ALIASED * magnitudes[0]:
        return columns / norm, np.array([[norm]])
    basis, upper = np.linalg.qr(columns)
    sound = np.zeros(columns.shape[1], dtype=bool)
    sound[: len(upper)] = np.abs(upper.diagonal()) > 4 * ALIASED * magnitudes[: len(upper)]
    if sound.all():
        sound = np.abs(solve_upper(upper, np.eye(len(upper)))) @ magnitudes < 0.25 / ALIASED
    if not sound.all():
        raise ValueError(f"{names[int(np.argmin(sound))]} is not identified: {reason}")
    return basis, upper


def _jacobi(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    if matrix.shape[0] < matrix.shape[1]:
        right, values, left = _jacobi(matrix.T)
        return left.T, values, right.T
    values, left, right, work, _, failed = lapack.dgejsv(matrix, joba=2, jobu=0, jobv=0, jobp=0)
    if failed:
        raise ConvergenceError("the singular value decomposition did not converge")
    return left, values * (work[0] / work[1]), right.T


def singular(
    matrix: Floats, gram: Floats, most: int, magnitudes: Floats
) -> tuple[Floats, Floats, tuple[Floats, ...]]:
    """The singular triplets that are more than rounding error, of which there are at most `most`.

    `gram` is the smaller of the matrix's two. The right vectors are the rows of the product of the
    last result, which for a wide matrix is costly and seldom needed.
    """
    wide, squares = len(gram) < matrix.shape[1], gram.diagonal()
    if not most:
        return matrix[:, :0], np.empty(0), (matrix[:0],)
    norms = np.sqrt(squares)
    if not wide and (np.abs(gram - np.diag(squares)) <= 1e-13 * norms * norms[:, None]).all():
        # Orthogonal columns of one length keep their order, on which a projection depends.
        order = np.argsort(-np.log(safe(norms)).round(10), kind="stable")
        order = order[norms[order] > ALIASED * magnitudes[order]]
        return matrix[:, order] / norms[order], norms[order], (np.eye(len(gram))[order],)
    # Cholesky's method shows at a tenth of the cost when the eigenvalues would be of no use.
    if most < max(len(gram), 20) or sound_cholesky(gram, WELL_CONDITIONED / 30) is not None:
        squares, vectors = np.linalg.eigh(gram)
        squares, vectors = squares[::-1][:most], vectors[:, ::-1][:, :most].copy()
        if squares[-1] > max(WELL_CONDITIONED * squares[0], ALIASED**2 * magnitudes @ magnitudes):
            values = np.sqrt(squares)
            if wide:
                return vectors, values, ((vectors / values).T, matrix)
            return matrix @ vectors / values, values, (vectors.T,)
    norms = column_norms(matrix)
    if graded := norms.max() > _GRADED * norms.min(where=norms > 0, initial=np.inf):
        left, values, right = _jacobi(matrix)
    else:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    noise = ALIASED * np.sqrt(right**2 @ magnitudes**2) + (0 if graded else ALIASED * values[0])
    kept = np.flatnonzero(values > noise)[:most]
    return left[:, kept], values[kept], (right[kept],)
