"""One ridge penalty from products alone, for operators and large sparse designs."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from estimand._core import threads
from estimand._core.typing import Floats

_MOST_STEPS = 5000
_ACCURACY = 1e-9


def conjugate_gradients(
    X: Any, y: Floats, weights: Floats, penalty: Floats, intercept: bool
) -> Floats | None:
    """For each row of y, any intercept and the coefficients, under a positive diagonal penalty.

    In the coordinates of the penalty no eigenvalue is under 1, so the residual of the normal
    equations, or of their dual, bounds the error. The result is None without nine proven digits.
    """
    scale, root, shares = penalty**-0.5, np.sqrt(weights), weights / weights.sum()
    transposed, dual = X.T, len(root) < len(scale)

    def whitened(values: Floats) -> Floats:
        return np.asarray(root * (values - shares @ values if intercept else values))

    def backward(values: Floats) -> Floats:
        weighted = root * values
        if intercept:
            weighted -= shares * weighted.sum()
        return np.asarray(scale * (transposed @ weighted))

    def normal(v: Floats) -> Floats:
        if dual:
            return whitened(X @ (scale * backward(v))) + v
        return backward(whitened(X @ (scale * v))) + v

    size = min(len(root), len(scale))
    system, rows = LinearOperator((size, size), normal, dtype=np.float64), []
    with threads.serial_blas:
        for response in y:
            wanted = whitened(response) if dual else backward(whitened(response))
            unit = float(np.linalg.norm(wanted)) or 1
            solution, wanted, tolerance = np.zeros(size), wanted / unit, _ACCURACY / 100
            for _ in range(2):
                solution = cg(
                    system, wanted, solution, rtol=0, atol=tolerance, maxiter=_MOST_STEPS
                )[0]
                t = backward(solution) if dual else solution
                residual = wanted - (whitened(X @ (scale * t)) + solution if dual else normal(t))
                if not np.isfinite(error := np.linalg.norm(residual)):
                    raise ValueError("the products with X are not finite")
                if error <= (allowed := _ACCURACY * float(np.linalg.norm(t))):
                    break
                tolerance = max(allowed / 2, 1e-16)
            else:
                return None
            coef = unit * scale * t
            rows.append(np.append(shares @ (response - X @ coef), coef) if intercept else coef)
    return np.array(rows)
