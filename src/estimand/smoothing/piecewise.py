"""Piecewise constant and polynomial regression."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estimand._core import band, checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Flags, Floats, Indices
from estimand.smoothing import _cells, samples
from estimand.smoothing.cells import join_cells, reduce_cells
from estimand.smoothing.partitions import Partition, partition
from estimand.smoothing.piecewise_fit import (
    CellPolynomials,
    PiecewiseFit,
    is_gaussian,
    rows_by_cell,
)

if TYPE_CHECKING:
    from estimand.families import Family, Link


def piecewise_regression(
    x: Data,
    y: Data,
    cells: Partition | Data,
    degree: int = 0,
    weights: Data = None,
    *,
    family: "Family | str" = "gaussian",
    link: "Link | str | None" = None,
    location: Callable[[Floats], float] | None = None,
    dispersion: float | None = None,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> PiecewiseFit:
    """Fit a separate polynomial in each cell of a partition, by maximum likelihood.

    Parameters
    ----------
    x, y : array_like
        The data, in any order. x may be None for degree 0 on a `Partition`.
    cells : int, array_like or Partition
        A number of cells with equal counts, their edges, or a `partition`.
    degree : int
        0 gives the regressogram. Each cell with data needs ``degree + 1`` distinct x.
    weights : array_like, optional
        Non-negative precisions. For binomial proportions, the numbers of trials.
    family, link : str or object, optional
        As for `estimand.glm`.
    location : callable, optional
        For degree 0 without weights, what replaces the mean of a cell's responses, such as
        `numpy.median`.
    dispersion : float, optional
        The known factor on the family's variance, such as the variance of Gaussian errors.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its row.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    PiecewiseFit
        If a cell is empty it warns, and the fit is NaN there.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6]
    >>> es.smoothing.piecewise_regression(x, y, 2, degree=1).coef
    array([[2. , 0.5],
           [5. , 0.5]])
    """
    from estimand import families

    degree, family = checks.count("degree", degree, 0), families.as_family(family)
    link = families.as_link(family.default_link if link is None else link)
    linear = is_gaussian(family) and link == families.Identity()
    if location is not None and (degree or weights is not None):
        raise ValueError("location needs degree 0 and no weights")
    if dispersion is not None:
        if not 0 < (dispersion := checks.number("dispersion", dispersion)) < np.inf:
            raise ValueError(f"dispersion must be positive and finite, not {dispersion}")
        if not family.estimates_dispersion and dispersion != 1:
            raise ValueError(f"the {family.name} family fixes the dispersion at 1")
    elif not family.estimates_dispersion:
        dispersion = 1.0
    sample, cut = _read(x, y, cells, degree, weights, nan_policy, workers)
    used = sample.with_weight()
    samples.require_distinct(used.x, 1, "a piecewise fit")
    labels = cut.labels if sample.weights is None else cut.labels[sample.weights > 0]
    family.check_response(sample.y[0] if used is sample else _harmless(sample))

    n_cells, responses = len(cut.counts), used.y[0]
    moments = np.zeros((n_cells, 4))
    _cells.moments(used.x, responses, used.weights, labels, moments)
    levels: Floats
    at: Floats
    totals, centres, levels, squares = moments.T.copy()
    if not (filled := totals > 0).all():
        first, others = cut.describe(int(np.argmin(filled))), int(n_cells - filled.sum() - 1)
        warn(f"the fit is NaN for want of data in {first}" + (others > 0) * f" and {others} more")

    if degree == 0:
        if location is not None:
            means = levels.copy()
            for cell, rows in enumerate(rows_by_cell(labels, n_cells)):
                levels[cell] = location(responses[rows]) if len(rows) else np.nan
            squares += totals * (levels - means) ** 2
        variances = 1 / np.where(filled, totals, np.nan)[:, None, None]
        curve = CellPolynomials(centres, np.ones(n_cells), levels[:, None], variances)
        fitted: Floats = levels.take(cut.labels)
        squares, at = squares[filled], levels[filled]
    else:
        curve = _least_squares(used, labels, cut, centres, filled, degree, workers)
        if not linear:
            curve = _likelihood(curve, used, labels, family, link, workers)
        levels, fitted = curve.mean(centres, np.arange(n_cells)), curve.mean(sample.x, cut.labels)
        at = fitted if sample.weights is None else fitted[sample.weights > 0]
        squares = (responses - at) ** 2 * (1 if used.weights is None else used.weights)

    df = np.inf
    if dispersion is None:
        df = len(labels) - int(filled.sum()) * (degree + 1)
        if not is_gaussian(family):
            np.divide(squares, family.variance(at), out=squares, where=squares > 0)
        dispersion = float(squares.sum() / df) if df > 0 else np.nan

    units = curve.units[:, None] ** np.arange(degree + 1)
    coef, se = curve.coef / units, np.sqrt(dispersion * np.einsum("jkk->jk", curve.cov)) / units
    if degree == 0 and not linear:
        coef = link(coef)
        with np.errstate(all="ignore"):
            se *= np.sqrt(family.variance(curve.coef)) / np.abs(link.inverse_derivative(coef))
    se[~np.isfinite(coef) | (location is not None)] = np.nan
    return PiecewiseFit(
        *(cut, centres, levels, coef, se, totals, fitted, dispersion, family, link),
        *(curve, df, location is None),
    )


def _harmless(sample: samples.Sample) -> Floats:
    weights = np.asarray(sample.weights)
    return np.asarray(np.where(weights > 0, sample.y[0], sample.y[0, np.argmax(weights)]))


def _read(
    x: Data, y: Data, cells: Data, degree: int, weights: Data, nan_policy: str, workers: int | None
) -> tuple[samples.Sample, Partition]:
    if not isinstance(cells, Partition):
        sample = samples.read_sample(x, y, weights, nan_policy, workers)
        return sample, partition(sample.x, cells, workers=workers)
    if x is not None and cells.edges is not None:
        sample = samples.read_sample(x, y, weights, nan_policy, workers)
        found = cells.locate(sample.x)
        return sample, Partition(cells.edges, found, np.bincount(found, None, len(cells.counts)))
    if x is None and degree:
        raise ValueError(f"a fit of degree {degree} needs x")
    if len(cells.labels) != len(y):
        raise ValueError(f"y has {len(y)} rows, but the partition has {len(cells.labels)}")
    # The labels travel as one more column, so that they lose the same rows.
    x = np.zeros(len(y)) if x is None else x
    sample = samples.read_sample(x, y, weights, nan_policy, workers, offset=cells.labels)
    labels = np.asarray(sample.offset).astype(np.intp)
    return sample, Partition(cells.edges, labels, np.bincount(labels, None, len(cells.counts)))


def _least_squares(
    sample: samples.Sample,
    labels: Indices,
    cut: Partition,
    centres: Floats,
    filled: Flags,
    degree: int,
    workers: int | None,
) -> CellPolynomials:
    n_cells, size = len(centres), degree + 1
    lows, highs = np.full(n_cells, np.inf), np.full(n_cells, -np.inf)
    np.minimum.at(lows, labels, sample.x)
    np.maximum.at(highs, labels, sample.x)
    units = np.where(highs > lows, highs - lows, np.inf)
    centre, unit = (float(part[0]) for part in samples.centres_and_units(sample.y))
    weight_unit = 1.0 if sample.weights is None else samples.mean_weight(sample.weights)
    weights = None if sample.weights is None else sample.weights / weight_unit
    triangles = reduce_cells(
        *(sample.x, sample.y[0], weights, labels),
        origins=centres,
        scales=1 / units,
        y_centre=centre,
        y_unit=unit,
        degree=degree,
        bernstein=False,
        workers=workers,
    )[:, filled]
    n_filled = triangles.shape[1]
    joined = join_cells(triangles[..., :-1], triangles, np.arange(n_filled) * size, n_filled * size)
    if (column := joined.dependent_column()) is not None:
        raise ValueError(
            f"{cut.describe(np.flatnonzero(filled)[column // size])} has too few distinct x for "
            f"degree {degree}, which needs {size}; use fewer cells or a lower degree"
        )
    coef, cov = np.full((n_cells, size), np.nan), np.full((n_cells, size, size), np.nan)
    coef[filled] = joined.solve().reshape(-1, size) * unit
    coef[:, 0] += centre
    bands = band.BandFactor(joined.upper).inverse_bands.T.reshape(-1, size, size) / weight_unit
    i, j = np.indices((size, size))
    cov[filled] = bands[:, np.minimum(i, j), np.abs(i - j)]
    return CellPolynomials(centres, units, coef, cov)


def _likelihood(
    curve: CellPolynomials,
    sample: samples.Sample,
    labels: Indices,
    family: "Family",
    link: "Link",
    workers: int | None,
) -> CellPolynomials:
    from estimand.regression import glm

    coef, cov, models = curve.coef.copy(), curve.cov.copy(), {}
    for cell, rows in enumerate(rows_by_cell(labels, len(coef))):
        if len(rows):
            models[cell] = model = glm(
                curve.powers(sample.x[rows], cell)[:, 1:],
                sample.y[0, rows],
                family=family,
                link=link,
                weights=None if sample.weights is None else sample.weights[rows],
                workers=workers,
            )
            with np.errstate(invalid="ignore"):
                coef[cell], cov[cell] = model.coef, model.cov / model.dispersion
    return replace(curve, coef=coef, cov=cov, models=models)
