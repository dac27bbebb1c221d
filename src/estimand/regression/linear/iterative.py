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
    equations bounds the error. The result is None unless that proves nine digits.
    """
    scale, shares, transposed = penalty**-0.5, weights / weights.sum(), X.T

    def gradient(values: Floats) -> Floats:
        centred = values - shares @ values if intercept else values
        return np.asarray(scale * (transposed @ (weights * centred)))

    def normal(t: Floats) -> Floats:
        product = gradient(X @ (scale * t))
        product += t
        return product

    system, rows = LinearOperator((len(scale),) * 2, normal, dtype=np.float64), []
    with threads.serial_blas:
        for response in y:
            wanted = gradient(response)
            if not np.isfinite(size := np.linalg.norm(wanted)):
                raise ValueError("the products with X are not finite")
            wanted /= size or 1
            # The solution is no shorter than the first step.
            tolerance = max(0.9 * _ACCURACY / max(float(wanted @ normal(wanted)), 1), 1e-16)
            t = cg(system, wanted, rtol=0, atol=tolerance, maxiter=_MOST_STEPS)[0]
            if not np.linalg.norm(wanted - normal(t)) <= _ACCURACY * np.linalg.norm(t):
                return None
            coef = size * scale * t
            rows.append(np.append(shares @ (response - X @ coef), coef) if intercept else coef)
    return np.array(rows)
