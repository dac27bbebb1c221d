"""Linear predictors, and their variances, at new rows."""

import math

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats
from estimand.regression.data import row_values
from estimand.regression.encoding import Encoding, Predictors
from estimand.regression.estimate import Status, WorkingEstimates


class NewRows:
    """Checked rows and offsets, paired with the fits of a batch by broadcasting."""

    def __init__(
        self,
        X: Data,
        offset: Data,
        encoding: Encoding,
        had_offset: bool,
        batch_shape: tuple[int, ...],
    ) -> None:
        if encoding.formula is not None:
            from estimand.regression.formula import as_frame

            frame = as_frame(X)
            if offset is None and encoding.offset_column in frame.columns:
                offset = encoding.offset_column
            if isinstance(offset, str):
                offset = frame.get_column(offset).to_numpy()
            X = encoding.formula.columns(X)
        if offset is None and had_offset:
            raise ValueError("the fit had an offset, so predictions need one too; pass offset=")
        predictors = Predictors(X, like=encoding)
        self.design = predictors.design(encoding, None)
        predictors.require_finite()
        self.offset = 0.0
        if offset is not None:
            self.offset = row_values("offset", checks.floats("offset", offset), predictors)
            checks.finite("offset", np.asarray(self.offset))
        fits, designs = (
            np.arange(math.prod(shape)).reshape(shape)
            for shape in (batch_shape, predictors.batch_shape)
        )
        pairs = np.broadcast(fits, designs)
        self.shape, self.pairs = (*pairs.shape, self.design.n_rows), np.array(list(pairs), np.intp)

    def linear_predictor(self, estimates: WorkingEstimates) -> Floats:
        fits, designs = self.pairs.reshape(-1, 2).T.copy()
        eta = self.design.products(designs, estimates.centres[fits], estimates.coefs[fits])
        undetermined = 0
        for row in np.flatnonzero(np.isin(fits, list(estimates.special))):
            estimate, raw = estimates[fits[row]], self.design.pick(designs[row])
            limits = estimate.row_limits(raw)
            eta[row] = estimate.basis.design(raw).product(estimate.coef) + limits
            undetermined += (estimate.status != Status.FAILED) * np.isnan(limits).sum()
        if undetermined:
            warn(
                f"{undetermined} predictions are NaN: they depend on coefficients that aliasing "
                "or separation leaves undetermined"
            )
        return eta.reshape(self.shape) + self.offset

    def variances(self, estimates: WorkingEstimates) -> Floats:
        """Of the linear predictors, at a dispersion of 1."""
        out = np.empty((self.pairs.size // 2, self.design.n_rows))
        for row, (fit, which) in enumerate(self.pairs.reshape(-1, 2)):
            estimate, raw = estimates[fit], self.design.pick(which)
            forms = estimate.basis.design(raw).quadratic_forms(estimate.inverse)
            out[row] = np.where(estimate.row_limits(raw) == 0, np.maximum(forms, 0), np.nan)
        return out.reshape(self.shape)
