"""Maximum likelihood for many samples from one fitted law, by Newton steps taken all together."""

import itertools

import numpy as np

from estimand._core.typing import Floats
from estimand.families import Model

# In units in which one observation has unit information.
_STEP, _TOLERANCE = 1e-3, 1e-4
_MOST_STEPS = 25


def fit_rows(model: Model, rows: Floats, theta: Floats, basis: Floats) -> Floats:
    """An estimate for each row, searched from `theta`; NaN where no maximum was confirmed.

    The rows of `basis` are the directions of unit information. The model's log density must
    broadcast over its parameters.
    """
    size = len(theta)
    pairs = list(itertools.combinations(range(size), 2))
    offsets = _STEP * np.vstack([basis, -basis, *(basis[j] + basis[k] for j, k in pairs)])

    def height(x: Floats, points: Floats) -> Floats:
        return np.asarray(model._logpdf(x, points.T[..., None]).mean(axis=1))

    found, live = np.full((len(rows), size), np.nan), np.arange(len(rows))
    points = np.tile(theta, (len(rows), 1))
    here = height(rows, points)
    for _ in range(_MOST_STEPS):
        rises = np.stack([height(rows, points + offset) - here for offset in offsets], axis=1)
        usable = np.isfinite(rises).all(axis=1)
        rises[~usable] = 0
        ahead, behind = rises[:, :size], rises[:, size : 2 * size]
        hessian = (ahead + behind)[:, None] * np.eye(size)
        for (j, k), both in zip(pairs, rises[:, 2 * size :].T, strict=True):
            hessian[:, j, k] = hessian[:, k, j] = both - ahead[:, j] - ahead[:, k]
        bends, axes = np.linalg.eigh(-hessian / _STEP**2)
        slopes = np.einsum("ij,ijk->ik", (ahead - behind) / (2 * _STEP), axes)
        steps = np.einsum("ijk,ik->ij", axes, slopes / np.maximum(np.abs(bends), 1e-3))
        lengths = np.linalg.norm(steps, axis=1)
        steps = (steps / np.maximum(lengths, 1)[:, None]) @ basis
        done = usable & (lengths < _TOLERANCE) & (bends[:, 0] > 1e-3)
        found[live[done]] = (points + steps)[done]

        waiting, moved = np.flatnonzero(usable & ~done), np.zeros(len(live), dtype=bool)
        for share in (1, 0.25, 0.03):
            if len(waiting):
                trial = points[waiting] + share * steps[waiting]
                better = (there := height(rows[waiting], trial)) > here[waiting]
                taken, waiting = waiting[better], waiting[~better]
                points[taken], here[taken], moved[taken] = trial[better], there[better], True
        if not moved.any():
            break
        live, rows, points, here = live[moved], rows[moved], points[moved], here[moved]
    return found
