"""A regression fit, its observations as units, and its linear approximation."""

import functools

import numpy as np

from estimand._core.labels import group_codes
from estimand._core.typing import Array, Data, Floats, Indices
from estimand.regression.fit import GLMFit
from estimand.resampling.units import Layout, add_by_code

# Entries of a dense copy of the design that is worth making whatever the design's own size.
_SMALL = 1 << 21


class Fitted:
    """A row stands for as many observations as its frequency, and for none if its weight is 0.

    To first order, Pearson residuals e move the coefficients by ``coordinates(e) @ to_coef.T``,
    where the coordinates are those in an orthonormal basis of the weighted design.
    """

    def __init__(self, fit: GLMFit, cluster: Data, strata: Data) -> None:
        if fit.batch_shape:
            raise ValueError("bootstrap takes a single fit; pick one of the batch, as in fit[0]")
        self.fit, self.state = fit, fit._state()
        self.model, self.parts = self.state.model, self.state.linearisation()
        counts = self.parts.counts.astype(np.intp)
        self.n_rows, self.n = len(counts), int(counts.sum())
        self.rows = None if (counts == 1).all() else np.repeat(np.arange(self.n_rows), counts)
        self.layout = Layout.of(
            self.n, self._codes("cluster", cluster), self._codes("strata", strata)
        )

    def _codes(self, name: str, labels: Data) -> Indices | None:
        if labels is None:
            return None
        return self.by_observation(group_codes(name, labels, self.n_rows, self.model.data.kept))

    def by_observation(self, values: Array) -> Array:
        return values if self.rows is None else values.take(self.rows, axis=-1)

    def by_row(self, values: Floats) -> Floats:
        """Sums over the observations of each row."""
        return values if self.rows is None else add_by_code(values, self.rows, self.n_rows)

    @functools.cached_property
    def root(self) -> Floats:
        """A square root of the inverse information, with a column for each free coefficient."""
        bread = self.parts.bread
        free = np.diag(bread) > 0
        root = np.zeros((len(free), free.sum()))
        root[free] = np.linalg.cholesky(bread[np.ix_(free, free)])
        return root

    @functools.cached_property
    def to_coef(self) -> Floats:
        basis = self.state.estimate.basis
        return (basis.to_raw * basis.active)[self.model.data.encoding.reported] @ self.root

    @functools.cached_property
    def root_information(self) -> Floats:
        return np.sqrt(self.parts.information)

    @functools.cached_property
    def residuals(self) -> Floats:
        """Pearson's, signed as they pull on the linear predictor."""
        scale = np.where(self.root_information > 0, self.root_information, np.inf)
        return self.by_observation(self.parts.scores / scale)

    @functools.cached_property
    def _basis(self) -> Floats | None:
        design = self.parts.design
        if self.n_rows * design.size > _SMALL:
            return None
        return np.asarray(design.to_array() @ self.root * self.root_information[:, None])

    def coordinates(self, values: Floats) -> Floats:
        """Of each row of values on the observations."""
        values, design = self.by_row(values), self.parts.design
        if self._basis is not None:
            return values @ self._basis
        products = [design.transposed_product(row * self.root_information) for row in values]
        return np.array(products) @ self.root

    def expand(self, coordinates: Floats) -> Floats:
        """The values on the observations that each row of coordinates stands for."""
        if self._basis is not None:
            return self.by_observation(coordinates @ self._basis.T)
        products = [self.parts.design.product(self.root @ row) for row in coordinates]
        return self.by_observation(np.array(products) * self.root_information)

    def pull(self, direction: Floats, residuals: Floats) -> Floats:
        """How far each unit's residuals move the quantity with this row of `to_coef`."""
        return self.layout.totals(self.expand(direction[None]) * residuals)
