"""Linear predictors, and their variances, at new rows."""

import math

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats
from estimand.regression.data import row_values
from estimand.regression.encoding import Encoding, Predictors
from estimand.regression.estimate import Status, WorkingEstimates

_FIRST = np.zeros(1, dtype=np.intp)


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
        self._predictors, self.offset = predictors, None
        if offset is not None:
            self.offset = row_values("offset", checks.floats("offset", offset), predictors)
            checks.finite("offset", np.asarray(self.offset))
        # For each row of the results, its fit and its design.
        self.shape, self.fits, self.designs = (self.design.n_rows,), _FIRST, _FIRST
        if batch_shape or predictors.batch_shape:
            shapes = batch_shape, predictors.batch_shape
            pairs = np.broadcast_arrays(*(np.arange(math.prod(s)).reshape(s) for s in shapes))
            self.fits, self.designs = (indices.flatten() for indices in pairs)
            self.shape = pairs[0].shape + self.shape

    def products(self, centres: Floats, coefs: Floats) -> Floats:
        """A row for each pair. X is searched for missing values only if they may be to blame."""
        values = self.design.products(self.designs, centres[self.fits], coefs[self.fits])
        if not np.isfinite(values).all():
            self._predictors.require_finite()
        return values

    def with_offset(self, values: Floats) -> Floats:
        values = values.reshape(self.shape)
        return values if self.offset is None else values + self.offset

    def linear_predictor(self, estimates: WorkingEstimates) -> Floats:
        fits, designs = self.fits, self.designs
        eta = self.products(estimates.centres, estimates.coefs)
        undetermined, special = 0, list(estimates.special)
        for row in np.flatnonzero(np.isin(fits, special)) if special else ():
            estimate, raw = estimates[fits[row]], self.design.pick(designs[row])
            limits = estimate.row_limits(raw)
            eta[row] = estimate.basis.design(raw).product(estimate.coef) + limits
            undetermined += (estimate.status != Status.FAILED) * np.isnan(limits).sum()
        if undetermined:
            warn(
                f"{undetermined} predictions are NaN: they depend on coefficients that aliasing "
                "or separation leaves undetermined"
            )
        return self.with_offset(eta)

    def variances(self, estimates: WorkingEstimates) -> Floats:
        """Of the linear predictors, at a dispersion of 1."""
        out = np.empty((len(self.fits), self.design.n_rows))
        for row, (fit, which) in enumerate(
            zip(self.fits.tolist(), self.designs.tolist(), strict=True)
        ):
            estimate, raw = estimates[fit], self.design.pick(which)
            forms = estimate.basis.design(raw).quadratic_forms(estimate.inverse)
            np.maximum(forms, 0, out=out[row])
            if fit in estimates.special:
                out[row, estimate.row_limits(raw) != 0] = np.nan
        return out.reshape(self.shape)
