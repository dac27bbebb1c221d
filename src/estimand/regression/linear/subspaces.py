"""An operator on a subspace: a given one, or that of its leading singular vectors."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, aslinearoperator, eigsh

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats
from estimand.regression.penalties import dense_floats

_NEEDS_TRANSPOSE = "rank needs the transpose too; pass a LinearOperator with rmatvec"


def _leading_directions(operator: Any, rank: int) -> Floats:
    if rank >= min(operator.shape):
        raise ValueError(
            f"rank must be less than {min(operator.shape)}, the smaller side of the operator; for "
            "the whole spectrum pass a matrix, or the identity as the basis"
        )
    products, size = aslinearoperator(operator), operator.shape[1]
    # The starts are fixed, so that the result is too.
    generator = np.random.default_rng(0)

    def search(known: Floats, count: int) -> tuple[Floats, Floats]:
        """The leading eigenpairs of A'A, apart from the known vectors."""

        def normal(vector: Floats) -> Floats:
            image = products.rmatvec(products.matvec(vector - known @ (vector @ known)) / unit)
            return np.asarray((image - known @ (image @ known)) / unit)

        square = LinearOperator((size, size), normal, dtype=np.float64)
        values, vectors = eigsh(square, count, v0=generator.standard_normal(size))
        return values, vectors

    try:
        unit = np.abs(products.matvec(generator.standard_normal(size))).max()
        if not 0 < unit < np.inf:
            raise ValueError("the operator's image must be finite, and not zero")
        values, vectors = search(np.empty((size, 0)), rank)
        # Lanczos's method can miss copies of a repeated value, and a periodic blur has many.
        for _ in range(rank):
            (value,), vector = search(vectors, 1)
            if value <= values.min() + 1e-13 * values.max():
                break
            vectors[:, values.argmin()], values[values.argmin()] = vector[:, 0], value
    except NotImplementedError:
        raise TypeError(_NEEDS_TRANSPOSE) from None
    except ArpackError as error:
        raise ConvergenceError(f"the leading singular vectors were not found: {error}") from None
    return np.linalg.qr(vectors[:, np.argsort(-values)])[0]


def on_basis(operator: Any, basis: Data, rank: int | None) -> tuple[Any, Floats, Floats]:
    """Something with products, the basis, and its image."""
    function = operator if callable(operator) and not isinstance(operator, LinearOperator) else None
    if not (callable(operator) or scipy.sparse.issparse(operator)):
        operator = checks.floats("operator", operator)
        checks.finite("operator", operator)
    if function is None and operator.ndim != 2:
        raise ValueError(f"operator must be a matrix, but has shape {operator.shape}")
    if basis is None and function is not None:
        raise TypeError(_NEEDS_TRANSPOSE)
    if basis is None:
        basis = _leading_directions(operator, checks.count("rank", rank))
    columns = dense_floats("basis", basis).copy()
    columns = columns[:, None] if columns.ndim == 1 else columns
    checks.finite("basis", columns)
    if columns.ndim != 2 or not columns.size or not (function or len(columns) == operator.shape[1]):
        raise ValueError(
            f"basis has shape {columns.shape}, but needs a row for each column of the operator"
        )
    if function is None:
        image = operator @ columns
    else:
        image = np.column_stack([np.ravel(function(column.copy())) for column in columns.T])
        shape = (len(image), len(columns))
        operator = LinearOperator(shape, lambda v: function(np.array(v).ravel()), dtype=np.float64)
    image = checks.floats("the operator's image", image)
    checks.finite("the operator's image", image)
    return operator, columns, image
