"""What quantile, robust and GEE fits have in common."""

import zlib
from dataclasses import dataclass

import numpy as np

from estimand._core.typing import Array, Floats
from estimand.regression.base_fit import DATA_CHANGED, RegressionFit
from estimand.regression.data import VECTORS, RegressionData
from estimand.regression.design import Design
from estimand.regression.row_state import same_values


def checksum(*arrays: Array | None) -> int:
    value = 0
    for array in arrays:
        if array is not None:
            value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value


def checksums(data: RegressionData) -> Floats:
    """For each fit, a number that changes with its vectors."""
    total = np.zeros(len(data.sources))
    for column, name in enumerate(VECTORS, 1):
        if (vectors := getattr(data, name)) is not None:
            total += np.array(list(map(zlib.crc32, vectors)))[data.sources[:, column]]
    return total


@dataclass(frozen=True, repr=False, eq=False)
class ResidualFit(RegressionFit):
    """A fit whose estimates hold their covariance itself."""

    def _rows(self) -> tuple[RegressionData, Design, Floats]:
        """A single fit's data, working design and linear predictor, if they are unchanged."""
        data, estimate = self._held_data(), self._estimates[0]
        design = estimate.basis.design(data.design)
        eta, rows = data.linear_predictor(design, estimate.coef), data.counts() > 0
        if checksums(data)[0] != self._totals["checksum"][0] or not same_values(
            self.link.inverse(eta[rows]), self.fitted[rows]
        ):
            raise ValueError(DATA_CHANGED)
        return data, design, eta

    def residuals(self) -> Floats:
        """The response less the fitted value."""
        shape = (self._held_data().design.n_rows,)
        return self._each(lambda fit: fit._rows()[0].y[0] - fit.fitted, shape)
