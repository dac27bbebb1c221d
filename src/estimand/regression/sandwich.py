"""Covariances that stay valid under unequal variances, or dependence within clusters."""

from typing import NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Floats, Indices
from estimand.regression.design import Design

KINDS = ("hc0", "hc1", "hc2", "hc3")
_FULL_LEVERAGE = 1 - 1e-10


class Linearisation(NamedTuple):
    """An estimating equation, the sum of ``counts * scores * x`` over the rows x of `design`.

    `bread` inverts its derivative, the sum of ``counts * information * x x'`` and any penalty.
    """

    design: Design
    bread: Floats
    scores: Floats
    information: Floats
    counts: Floats

    def leverage(self) -> Floats:
        return self.information * self.design.quadratic_forms(self.bread)


def covariance(
    parts: Linearisation, rank: float, kind: str | None, groups: Indices | None
) -> tuple[Floats, Floats]:
    """The covariance in the design's basis, and as rows any directions where it is undefined."""
    kind = checks.option("kind", kind or ("hc3" if groups is None else "hc1"), KINDS)
    n = parts.counts.sum()
    undefined: Floats = np.empty((0, parts.design.size))
    inflation = n / (n - rank) if n > rank else np.nan
    if not np.isfinite(parts.bread).all():
        return parts.bread, undefined
    if groups is None:
        weights = parts.counts * parts.scores**2 * (inflation if kind == "hc1" else 1)
        if kind in ("hc2", "hc3"):
            leverage = parts.leverage()
            full = leverage > _FULL_LEVERAGE
            weights /= np.where(full, np.inf, 1 - leverage) ** (1 if kind == "hc2" else 2)
            if full.any():
                undefined = parts.design.take(full).to_array() @ parts.bread
                undefined *= np.sqrt(parts.information[full, None])
        return parts.bread @ parts.design.gram(weights) @ parts.bread, undefined

    sizes = np.bincount(groups, parts.counts)
    n_groups = np.count_nonzero(sizes)
    if n_groups < 2:
        raise ValueError("a cluster covariance needs at least 2 clusters")
    if n_groups <= rank:
        warn(f"with {n_groups} clusters for {rank:g} coefficients, the covariance is singular")
    totals = parts.design.sums_by_group(parts.counts * parts.scores, groups, len(sizes))
    if kind in ("hc2", "hc3"):
        influence, undefined = _corrected_influence(parts, groups, totals, kind)
        return influence.T @ influence, undefined
    factor = n_groups / (n_groups - 1) * (inflation * (n - 1) / n if kind == "hc1" else 1)
    influence = totals @ parts.bread
    return factor * (influence.T @ influence), undefined


def _corrected_influence(
    parts: Linearisation, groups: Indices, totals: Floats, kind: str
) -> tuple[Floats, Floats]:
    """Each cluster's influence, divided by a power of one minus its block of the hat matrix.

    That block has the eigenvalues of the cluster's whitened information, which is small.
    """
    active = np.diag(parts.bread) > 0
    root = np.zeros((len(active), active.sum()))
    root[active] = np.linalg.cholesky(parts.bread[np.ix_(active, active)])
    order = np.argsort(groups, kind="stable")
    weights, whitened = np.sqrt(parts.counts * parts.information), totals @ root
    undefined = [np.empty((0, active.sum()))]
    for group, rows in enumerate(np.split(order, np.cumsum(np.bincount(groups))[:-1])):
        block = parts.design.take(rows).to_array() @ root * weights[rows, None]
        _, singular, directions = np.linalg.svd(block, full_matrices=False)
        full = singular**2 > _FULL_LEVERAGE
        stretch = np.where(full, np.inf, 1 - singular**2) ** (-0.5 if kind == "hc2" else -1)
        whitened[group] += ((stretch - 1) * (directions @ whitened[group])) @ directions
        undefined.append(directions[full])
    return whitened @ root.T, np.vstack(undefined) @ root.T


def blank_undefined(cov: Floats, bread: Floats, undefined: Floats, to_raw: Floats) -> Floats:
    """Put NaN for the coefficients that a row or cluster of leverage 1 helps to determine."""
    if not len(undefined):
        return cov
    # Directions have unit length in the metric of the information, so this bounds their entries.
    errors = np.sqrt(np.vecdot(to_raw @ bread, to_raw))
    touched = (np.abs(undefined @ to_raw.T) > 1e-7 * errors).any(axis=0)
    warn(
        f"{touched.sum()} coefficients rest on observations of leverage 1, which leave no "
        "residual, so their HC2 and HC3 variances are NaN"
    )
    return np.where(touched | touched[:, None], np.nan, cov)
