"""Polyhedral cones: the directions d with ``generators @ d >= 0``, for unit-length generators."""

import numpy as np
from scipy.optimize import linprog, nnls

from estimand._core.algebra import gram_root
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Flags, Floats, Indices

_TOLERANCE = 1e-9


def distinct_directions(rows: Floats) -> tuple[Floats, Indices]:
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    # Sorting one projection is far faster than sorting rows, and equal rows share it.
    keys = (rows * np.sqrt(np.arange(2, rows.shape[1] + 2)) ** np.pi).sum(axis=1)
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], places


def whiten(outward: Floats) -> tuple[Floats, Floats, Indices]:
    """Coordinates that make the geometry free of the columns' units and offsets."""
    scale = np.abs(outward).max(axis=0)
    scale[scale == 0] = 1
    _, singular, right = np.linalg.svd(gram_root(outward / scale))
    singular = np.pad(singular, (0, len(right) - len(singular)))
    whitening = right.T / np.where(singular > 1e-14 * singular[0], singular, 1) / scale[:, None]
    return whitening, *distinct_directions(outward @ whitening)


def interior(generators: Floats, guess: Floats) -> tuple[Flags, Floats]:
    """The most generators that a direction can make positive with none negative, and one such."""
    if (generators @ guess > _TOLERANCE * np.linalg.norm(guess)).all():
        return np.ones(len(generators), dtype=bool), guess
    # Each round finds a direction that frees more rows. Rows already freed need no constraint,
    # since a large enough multiple of the earlier directions outweighs any later one.
    strict, direction = np.zeros(len(generators), dtype=bool), np.zeros(generators.shape[1])
    while not strict.all():
        rest = generators[~strict]
        step = _push(rest)
        freed = rest @ step > 100 * _TOLERANCE
        if not freed.any():
            break
        room = (generators[strict] @ direction).min(initial=1) / np.linalg.norm(step)
        direction = direction + step * room / 2
        strict[~strict] = freed
    return strict, direction


def _push(generators: Floats) -> Floats:
    """Maximise the sum of the products subject to none being negative, adding rows as needed."""
    total = generators.sum(axis=0)
    used = np.zeros(len(generators), dtype=bool)
    used[:: max(1, len(generators) // 1000)] = True
    while True:
        solution = linprog(
            -total,
            A_ub=-generators[used],
            b_ub=np.zeros(used.sum()),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": _TOLERANCE / 10},
        )
        if solution.x is None:
            raise ConvergenceError(f"the search for separation failed: {solution.message}")
        products = np.where(used, 0, generators @ solution.x)
        if products.min() >= -_TOLERANCE:
            return np.asarray(solution.x)
        worst = np.argsort(products)[:1000]
        used[worst[products[worst] < 0]] = True


def implied(generators: Floats, rows: Floats) -> Flags:
    """Which rows are non-negative combinations of the generators (Farkas's lemma).

    Each solution also settles the other rows inside its simplex or behind its hyperplane.
    """
    found, undecided = np.zeros(len(rows), dtype=bool), np.ones(len(rows), dtype=bool)
    working = generators[: 20 * rows.shape[1]]
    while undecided.any():
        row = int(np.argmax(undecided))
        shares, distance = nnls(working.T, rows[row], maxiter=30 * len(working))
        if distance <= _TOLERANCE:
            simplex = working[shares > 0]
            others = rows @ np.linalg.pinv(simplex)
            inside = (others >= 0).all(axis=1)
            inside &= np.linalg.norm(others @ simplex - rows, axis=1) <= _TOLERANCE
            inside[row] = True
            found |= inside & undecided
            undecided &= ~inside
            continue
        normal = (rows[row] - shares @ working) / distance
        overshoot = generators @ normal
        if overshoot.max() > max((working @ normal).max(), 0) + _TOLERANCE / 100:
            working = np.vstack([working, generators[np.argmax(overshoot)]])
        else:
            undecided &= rows @ normal <= _TOLERANCE
            undecided[row] = False
    return found
