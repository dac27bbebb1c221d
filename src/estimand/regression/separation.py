"""Data for which the likelihood keeps rising as some coefficients run off to infinity.

A row is at an edge if its response is fitted best by an infinite linear predictor, as a zero count
is under the log link. A direction separates if it moves some such rows outward, none inward, and
no other row at all. These directions form a cone, and the fit is the limit along its interior.
"""

from dataclasses import dataclass

import numpy as np

from estimand._core import threads
from estimand._core.typing import Flags, Floats
from estimand.regression import cones
from estimand.regression.conditioning import NullSpace
from estimand.regression.design import Design


@dataclass(frozen=True, eq=False)
class Separation:
    """The directions d, in whitened null-space coordinates, with ``generators @ d >= 0``."""

    null: NullSpace
    whitening: Floats
    generators: Floats  # of unit length, those nearest to the cone's wall first
    interior: Floats

    @classmethod
    def of(cls, null: NullSpace, outward: Floats, guess: Floats) -> "Separation":
        """From the separated rows' outward null-space coordinates, and the raw coefficients."""
        whitening, generators, _ = cones.whiten(outward)
        interior = cones.interior(generators, _whitened_guess(outward, whitening, null, guess))[1]
        return cls(null, whitening, generators[np.argsort(generators @ interior)], interior)

    def limits(self, coordinates: Floats) -> Floats:
        """For linear functions given by their null-space coordinates: 0 where they stay finite,
        an infinity where every separating direction gives it, and NaN where they disagree."""
        limits = np.zeros(len(coordinates))
        moving = coordinates.any(axis=1)
        rows, places = cones.distinct_directions(coordinates[moving] @ self.whitening)
        signs = np.sign(rows @ self.interior)
        certain = np.zeros(len(rows), dtype=bool)
        for chunk in threads.split(len(rows), 1024):
            certain[chunk] = cones.implied(self.generators, rows[chunk] * signs[chunk, None])
        values = np.where(certain & (signs != 0), np.copysign(np.inf, signs), np.nan)
        limits[moving] = values[places]
        return limits


def separated_rows(
    raw: Design, null: NullSpace, signs: Floats, candidates: Flags, guess: Floats
) -> Flags:
    """The candidates that some direction in the other rows' null space sends to their edge."""
    separated = np.zeros(raw.n_rows, dtype=bool)
    outward = null.coordinates(raw.take(candidates)) * signs[candidates, None]
    moving = outward.any(axis=1)
    if moving.any():
        outward = outward[moving]
        whitening, generators, places = cones.whiten(outward)
        strict, _ = cones.interior(generators, _whitened_guess(outward, whitening, null, guess))
        separated[np.flatnonzero(candidates)[moving]] = strict[places]
    return separated


def _whitened_guess(outward: Floats, whitening: Floats, null: NullSpace, coef: Floats) -> Floats:
    """The direction in which the iteration was running away."""
    return np.asarray((outward @ np.nan_to_num(coef[null.columns])) @ (outward @ whitening))
