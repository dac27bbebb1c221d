"""Coordinates in which a quadratic penalty is a plain sum of squares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand._core.typing import Floats, Indices


@dataclass(frozen=True, eq=False)
class Standard:
    """Coefficients are ``(t * scale) @ turn``, and the penalty is ``|t[penalised]|²``.

    `turn` and its inverse `back` are None for a diagonal penalty. Vectors lie along the last axis.
    """

    scale: Floats
    free: Indices
    penalised: Indices | slice
    turn: Floats | None = None
    back: Floats | None = None

    @classmethod
    def of(cls, penalty: Floats) -> "Standard":
        turn = back = None
        sizes = penalty if penalty.ndim == 1 else np.diag(penalty).copy()
        if penalty.ndim == 2 and np.count_nonzero(penalty) > np.count_nonzero(sizes):
            mixed = np.flatnonzero(sizes > 0)
            spread, place = np.sqrt(sizes[mixed]), np.ix_(mixed, mixed)
            values, vectors = np.linalg.eigh(penalty[place] / spread / spread[:, None])
            sizes[mixed] = np.where(values > 1e-15 * len(mixed) ** 0.5 * values[-1], values, 0)
            turn, back = np.eye(len(sizes)), np.eye(len(sizes))
            turn[place], back[place] = vectors.T / spread, vectors * spread[:, None]
        free = np.flatnonzero(sizes <= 0)
        leading = not len(free) or free[-1] == len(free) - 1
        penalised = slice(len(free), None) if leading else np.flatnonzero(sizes > 0)
        return cls(1 / np.sqrt(np.where(sizes > 0, sizes, 1)), free, penalised, turn, back)

    def columns(self, design: Floats) -> Floats:
        """The design for t. The one given may be overwritten."""
        design = design if self.turn is None else design @ self.turn.T
        if (self.scale != 1).any():
            design *= self.scale
        return design

    def magnitudes(self, norms: Floats) -> Floats:
        """The size of the terms that make up each of `columns`."""
        return (norms if self.turn is None else np.abs(self.turn) @ norms) * self.scale

    def join(self, free: Floats, penalised: Floats) -> Floats:
        t = np.empty((*penalised.shape[:-1], len(self.scale)))
        t[..., self.free], t[..., self.penalised] = free, penalised
        t *= self.scale
        return t if self.turn is None else t @ self.turn

    def split(self, coef: Floats) -> tuple[Floats, Floats]:
        t = (coef if self.back is None else coef @ self.back) / self.scale
        return t[..., self.free], t[..., self.penalised]


@dataclass(frozen=True, eq=False)
class Presentation:
    """From working coefficients, those of centred columns or of a basis, to the user's."""

    centre: Floats
    basis: Floats | None = None

    @property
    def size(self) -> int:
        return len(self.centre if self.basis is None else self.basis)

    def raw(self, working: Floats) -> Floats:
        if self.basis is not None:
            return working @ self.basis.T
        coef = working.copy()
        coef[..., 0] -= working @ self.centre
        return coef

    @cached_property
    def _dual_basis(self) -> Floats:
        return np.linalg.pinv(np.asarray(self.basis))

    def on_raw(self, rows: Floats) -> Floats:
        """The multipliers of the user's coefficients that equal these of working ones."""
        if self.basis is not None:
            return rows @ self._dual_basis
        return rows + rows[:, :1] * self.centre

    def working(self, raw: Floats) -> Floats:
        if self.basis is not None:
            return raw @ self._dual_basis.T
        coef = raw.copy()
        coef[..., 0] += raw @ self.centre
        return coef
