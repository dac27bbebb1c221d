"""Small pieces of dense linear algebra."""

import numpy as np

from estimand._core.typing import Floats


def gram_root(rows: Floats) -> Floats:
    """The upper Cholesky factor of rows'rows, without the loss of digits in forming that."""
    upper = np.asarray(np.linalg.qr(rows, mode="r"))
    return np.asarray(upper * np.where(np.diag(upper) < 0, -1, 1)[:, None])
