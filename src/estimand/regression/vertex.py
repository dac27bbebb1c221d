"""The exact minimum of the check loss.

A fit to a subsample tells the sign of most residuals. Those rows then add only a linear term, the
simplex method solves for the rest, and any row that turns out to have the wrong sign joins them
(Portnoy and Koenker 1997).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from estimand._core import sorting
from estimand._core.errors import ConvergenceError
from estimand._core.streams import generator
from estimand._core.typing import Floats, Indices
from estimand.regression._simplex import Simplex
from estimand.regression.design import Design

_SUBSAMPLING = 6


class _Rows(NamedTuple):
    design: Design
    y: Floats
    weights: Floats
    # Tiny additions to y that break ties, and a spread by which to judge each residual.
    jitter: Floats
    spread: Floats

    def take(self, rows: Indices) -> "_Rows":
        return _Rows(self.design.take(rows), *(values[rows] for values in self[1:]))

    def residuals(self, coef: Floats) -> Floats:
        return (self.y - self.design.product(coef)) + self.jitter


class _Vertex(NamedTuple):
    coef: Floats
    basis: Indices
    signs: Floats


def minimise_check_loss(
    design: Design, free: Floats, y: Floats, weights: Floats, q: float
) -> Floats:
    """The coefficients, in the span of `free`, for a well-conditioned design and weights > 0."""
    weights = weights / weights.mean()
    lower = np.linalg.cholesky(free.T @ design.gram(weights / len(y)) @ free)
    whitening = solve_triangular(lower, free.T, lower=True).T
    spread = np.sqrt(np.maximum(design.quadratic_forms(whitening @ whitening.T), 1e-300))
    sample = sorting.sorted_subsample(y, 255)
    centre = sample[len(sample) // 2] if design.intercept else 0.0
    deviations = np.abs(sample - centre)
    size = (
        np.median(deviations[deviations > 0]) if deviations.any() else np.abs(y - centre).max() or 1
    )
    y, coef = y - centre, None
    noise = generator(np.zeros(4, dtype=np.uint64), 1).uniform(-size, size, len(y))

    for amount in (1e-9, 1e-12, 1e-15):
        vertex = _solve(_Rows(design, y, weights, amount * noise, spread), whitening, q, coef)
        if (vertex.basis < 0).any():
            break
        exact = design.take(vertex.basis).to_array() @ whitening
        coef = whitening @ np.linalg.solve(exact, y[vertex.basis])
        coef += whitening @ np.linalg.solve(
            exact, y[vertex.basis] - design.take(vertex.basis).product(coef, exact=True)
        )
        # The vertex's dual solution stays feasible without the jitter. It proves optimality unless
        # a residual changes sign, and those that do add up to the duality gap.
        residuals = y - design.product(coef)
        wrong = np.flatnonzero(residuals * vertex.signs < 0)
        rounding = 1e-14 * (
            np.abs(y[wrong]) + spread[wrong] * np.abs(lower.T @ (coef @ free)).sum()
        )
        if (np.abs(residuals[wrong]) <= rounding).all():
            coef[0] += centre
            return np.asarray(coef)
    raise ConvergenceError("the simplex method could not prove its vertex optimal")


def _solve(rows: _Rows, whitening: Floats, q: float, start: Floats | None) -> _Vertex:
    n, size = len(rows.y), whitening.shape[1]
    n_sample = n // _SUBSAMPLING
    # The subsample misplaces the fit by this share of the rows, at 2.5 standard errors each way.
    share = 5 * np.sqrt(q * (1 - q) * size / max(n_sample, 1)) + 3 * size / max(n_sample, 1)
    if n < 1500 or share > 0.6:
        share, start = 1, np.zeros(len(whitening)) if start is None else start
    elif start is None:
        offsets = generator(np.zeros(4, dtype=np.uint64), n).integers(_SUBSAMPLING, size=n_sample)
        sample = rows.take(np.arange(n_sample) * _SUBSAMPLING + offsets)
        start = _solve(sample, whitening, q, None).coef

    residuals, kept = rows.residuals(start), np.zeros(n, dtype=bool)
    while True:
        distances = np.abs(residuals) / rows.spread
        ordered = sorting.sorted_subsample(distances, 4096)
        kept |= distances <= (ordered[int(share * len(ordered))] if share < 1 else np.inf)
        signs, chosen = np.where(residuals < 0, -1.0, 1.0), np.flatnonzero(kept)
        slopes = np.where(kept, 0, rows.weights * (q - (residuals < 0)))
        found = _pivot(
            whitening.T @ rows.design.take(chosen).to_array().T,
            residuals[chosen],
            rows.weights[chosen],
            q,
            rows.design.transposed_product(slopes) @ whitening,
            1e-14 * n,
        )
        if found is None or (len(chosen) < n and (found.basis < 0).any()):
            if len(chosen) == n:
                raise ConvergenceError("the simplex method lost its way to rounding error")
            share *= 2
            continue
        coef = start + whitening @ found.coef
        moved = rows.residuals(coef)
        wrong = ~kept & (moved * signs < 0)
        if not wrong.any():
            signs[chosen] = found.signs
            return _Vertex(coef, np.where(found.basis < 0, -1, chosen[found.basis.clip(0)]), signs)
        if wrong.sum() < len(chosen) / 4:
            start, residuals, kept, share = coef, moved, wrong, share * 1.2
        else:
            share *= 2


def _pivot(
    columns: Floats, y: Floats, weights: Floats, q: float, linear: Floats, tolerance: float
) -> _Vertex | None:
    """Minimise the check loss less ``linear @ coef``; None if that is unbounded."""
    size, n = columns.shape
    simplex = Simplex(size, n, q)
    np.asarray(simplex.columns)[:, :n], np.asarray(simplex.linear)[:] = columns, linear
    np.asarray(simplex.y)[:n], np.asarray(simplex.weights)[:n] = y, weights
    if not simplex.minimise(tolerance):
        return None
    return _Vertex(np.array(simplex.coef), np.array(simplex.basis), np.asarray(simplex.signs)[:n])
