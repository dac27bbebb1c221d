"""What the fits that Python directs, one model at a time, have in common."""

import zlib
from dataclasses import dataclass

import numpy as np

from estimand._core.typing import Array, Floats
from estimand.regression.base_fit import DATA_CHANGED, RegressionFit
from estimand.regression.data import RegressionData
from estimand.regression.design import Design
from estimand.regression.irls import Model
from estimand.regression.row_state import same_values

TOTALS = np.dtype([(name, float) for name in ("count", "objective", "scale", "checksum")])


def checksum(*arrays: Array | None) -> int:
    value = 0
    for array in arrays:
        if array is not None:
            value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value


def _vectors_checksum(data: RegressionData) -> int:
    return checksum(data.y, data.weights, data.frequencies, data.offset)


def new_totals(model: Model) -> Array:
    """A record of `TOTALS` for a single model, whose objective and scale are still to come."""
    record = (model.data.counts().sum(), np.nan, np.nan, _vectors_checksum(model.data))
    return np.array([record], dtype=TOTALS)[0]  # type: ignore[no-any-return]


def invert_active(matrix: Floats, free: Floats) -> Floats:
    """The inverse within the span of the columns of `free`."""
    return np.asarray(free @ np.linalg.inv(free.T @ matrix @ free) @ free.T)


@dataclass(frozen=True, repr=False, eq=False)
class ResidualFit(RegressionFit):
    """A fit whose estimates hold their covariance itself."""

    def _rows(self) -> tuple[RegressionData, Design, Floats]:
        """A single fit's data, working design and linear predictor, if they are unchanged."""
        data, estimate = self._held_data(), self._estimates[0]
        design = estimate.basis.design(data.design)
        eta, rows = data.linear_predictor(design, estimate.coef), data.counts() > 0
        if _vectors_checksum(data) != self._totals["checksum"][0] or not same_values(
            self.link.inverse(eta[rows]), self.fitted[rows]
        ):
            raise ValueError(DATA_CHANGED)
        return data, design, eta

    def residuals(self) -> Floats:
        """The response less the fitted value."""
        shape = (self._held_data().design.n_rows,)
        return self._each(lambda fit: fit._rows()[0].y[0] - fit.fitted, shape)
