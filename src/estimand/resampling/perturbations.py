"""The residual and wild bootstraps, which keep a fit's design and redraw its errors.

Least squares is linear in the response, so a refit is one product. A generalized linear model is
refitted as its working linear model (Moulton and Zeger 1991; Kline and Santos 2012), since redrawn
responses such as 1.3 successes need not have a likelihood.
"""

import functools
import math
from abc import ABC, abstractmethod

import numpy as np

from estimand._core import streams
from estimand._core.errors import warn
from estimand._core.typing import Floats, Key
from estimand.resampling._resample import Law
from estimand.resampling.fitted import Fitted
from estimand.resampling.plans import Draws
from estimand.resampling.schemes import Residual, Wild

_ROOT_5 = math.sqrt(5)
_EQUALLY_LIKELY = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel(),
}


def _multipliers(name: str, rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    if name == "normal":
        return rng.standard_normal(shape)
    if name == "mammen":
        high = rng.random(shape) < (_ROOT_5 - 1) / (2 * _ROOT_5)
        return high * _ROOT_5 + (1 - _ROOT_5) / 2
    values = _EQUALLY_LIKELY[name]
    return values.take(rng.integers(len(values), size=shape, dtype=np.uint32), mode="clip")


class Perturbation(ABC):
    def __init__(self, fitted: Fitted, key: Key) -> None:
        if fitted.fit.status != "converged" or not fitted.fit.df_resid > 0:
            raise ValueError(
                "the residual and wild bootstraps need a converged fit with residual degrees of "
                "freedom; use scheme='pairs'"
            )
        self.fitted, self.key = fitted, key
        # The number of values that one replicate takes.
        self.work = fitted.n

    @functools.cached_property
    def slack(self) -> Floats:
        return self.fitted.by_observation(self.fitted.state.slack)

    @abstractmethod
    def draw(self, batch: slice) -> Floats:
        """New errors, a row for each replicate."""

    @abstractmethod
    def standard_errors(self, residuals: Floats) -> Floats:
        """Of each coefficient, for each row of residuals."""

    def changes(self, batch: slice) -> Floats:
        """Of each coefficient, for each replicate."""
        return self.fitted.to_coef @ self.fitted.coordinates(self.draw(batch)).T

    def changes_and_errors(self, batch: slice) -> Floats:
        errors = self.draw(batch)
        coordinates = self.fitted.coordinates(errors)
        residuals = errors - self.fitted.expand(coordinates)
        return np.stack([self.fitted.to_coef @ coordinates.T, self.standard_errors(residuals)])


class _Redrawn(Perturbation):
    def __init__(self, fitted: Fitted, key: Key) -> None:
        super().__init__(fitted, key)
        layout = fitted.layout
        if layout.clustered:
            raise ValueError("residuals cannot be redrawn by cluster; use scheme='wild' or 'pairs'")
        # A row of leverage 1 has no residual to give, so the others make up for it.
        usable = layout.totals(1.0 * ~np.isnan(self.slack))
        pool = layout.totals(np.nan_to_num(fitted.residuals / np.sqrt(self.slack)))
        sizes, starts = layout.stratum_sizes, layout.bounds[:-1]
        counts = np.maximum(np.add.reduceat(usable, starts), 1)
        pool -= usable * np.repeat(np.add.reduceat(pool, starts) / counts, sizes)
        self.pool = pool * np.repeat(np.sqrt(sizes / counts), sizes)
        self.plan = Draws(layout, Law.REPLACEMENT, sizes, key)

    def draw(self, batch: slice) -> Floats:
        return self.fitted.layout.by_row(self.pool.take(self.plan.indices(batch), mode="clip"))

    def standard_errors(self, residuals: Floats) -> Floats:
        sigmas = np.sqrt(np.vecdot(residuals, residuals) / self.fitted.fit.df_resid)
        return np.outer(np.hypot.reduce(self.fitted.to_coef, axis=1, initial=0), sigmas)


class _Multiplied(Perturbation):
    """Its covariance is HC2, or with clusters HC1 times G/(G - 1)."""

    def __init__(self, fitted: Fitted, key: Key, multipliers: str, studentised: bool) -> None:
        super().__init__(fitted, key)
        self.multipliers, layout = multipliers, fitted.layout
        if len(layout.bounds) > 2:
            raise ValueError("the wild bootstrap keeps each residual in its row, so drop strata")
        self.cluster_coordinates = None
        if layout.clustered:
            inflation = layout.n_units / (layout.n_units - 1) * (fitted.n - 1) / fitted.fit.df_resid
            self.residuals = fitted.residuals * np.sqrt(inflation)
        else:
            if count := np.count_nonzero(np.isnan(self.slack)):
                warn(
                    f"{count} observations have leverage 1 and so no residual; the wild bootstrap "
                    "understates the error of the coefficients that rest on them"
                )
            self.residuals = np.nan_to_num(fitted.residuals / np.sqrt(self.slack))
        size = fitted.parts.design.size
        if layout.clustered and not studentised and layout.n_units * size <= 4 * fitted.n:
            # A replicate then needs the clusters alone, and not their rows.
            units = np.zeros(fitted.n_rows, dtype=np.intp)
            units[fitted.by_observation(np.arange(fitted.n_rows))] = layout.units()
            scores = fitted.by_row(self.residuals) * fitted.root_information
            totals = fitted.parts.design.sums_by_group(scores, units, layout.n_units)
            self.cluster_coordinates, self.work = totals @ fitted.root, layout.n_units

    def _factors(self, batch: slice) -> Floats:
        shape = (batch.stop - batch.start, self.fitted.layout.n_units)
        return _multipliers(self.multipliers, streams.generator(self.key, batch.start), shape)

    def draw(self, batch: slice) -> Floats:
        return np.asarray(self.fitted.layout.by_row(self._factors(batch)) * self.residuals)

    def changes(self, batch: slice) -> Floats:
        if self.cluster_coordinates is None:
            return super().changes(batch)
        return np.asarray(self.fitted.to_coef @ (self._factors(batch) @ self.cluster_coordinates).T)

    def standard_errors(self, residuals: Floats) -> Floats:
        scales = np.abs(self.fitted.to_coef).max(axis=1, keepdims=True)
        directions = self.fitted.to_coef / np.where(scales > 0, scales, 1)
        pulls = (self.fitted.pull(direction, residuals) for direction in directions)
        return np.asarray(scales * np.sqrt([np.vecdot(pull, pull) for pull in pulls]))


def perturbation(
    scheme: Residual | Wild, fitted: Fitted, key: Key, studentised: bool
) -> Perturbation:
    if isinstance(scheme, Residual):
        return _Redrawn(fitted, key)
    return _Multiplied(fitted, key, scheme.multipliers, studentised)
