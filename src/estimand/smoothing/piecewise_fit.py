"""A piecewise fit, with confidence statements that hold at every n."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Indices, Values
from estimand.smoothing.partitions import Partition
from estimand.smoothing.samples import read_points

if TYPE_CHECKING:
    from estimand.families import Family, Link
    from estimand.regression import GLMFit


def is_gaussian(family: "Family") -> bool:
    from estimand.families import Gaussian

    return isinstance(family, Gaussian)


def rows_by_cell(labels: Indices, n_cells: int) -> list[Indices]:
    order = np.argsort(labels.astype(np.min_scalar_type(n_cells)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=n_cells))[:-1])


@dataclass(frozen=True, eq=False)
class CellPolynomials:
    """Coefficients of ``(x - centre) / unit`` by cell, and their covariance at unit dispersion.

    They give the mean itself, unless there are `models`: those know their limits under separation.
    """

    centres: Floats
    units: Floats
    coef: Floats
    cov: Floats
    models: "dict[int, GLMFit] | None" = None

    def powers(self, x: Floats, labels: Indices | int) -> Floats:
        scaled = (x - self.centres[labels]) / self.units[labels]
        return np.vander(scaled, self.coef.shape[1], increasing=True)

    def mean(self, x: Floats, labels: Indices) -> Floats:
        if self.models is not None:
            out = np.full(len(x), np.nan)
            for cell, rows in enumerate(rows_by_cell(labels, len(self.coef))):
                if cell in self.models and len(rows := rows[np.isfinite(x[rows])]):
                    out[rows] = self.models[cell].predict(self.powers(x[rows], cell)[:, 1:])
            return out
        out = self.coef[:, -1].take(labels)
        if self.coef.shape[1] > 1:
            scaled = (x - self.centres.take(labels)) / self.units.take(labels)
            for coef in self.coef.T[-2::-1]:
                out *= scaled
                out += coef.take(labels)
        out[np.isnan(x)] = np.nan
        return out

    def variances(self, x: Floats, labels: Indices) -> Floats:
        powers = self.powers(x, labels)
        return np.asarray(np.einsum("ij,ijk,ik->i", powers, self.cov[labels], powers))


@dataclass(frozen=True, repr=False, eq=False)
class PiecewiseFit(Tabular):
    """A separate polynomial on each cell, made by `piecewise_regression`. Call it for the mean.

    An empty cell has NaN throughout, and the outer cells reach to infinity.

    Attributes
    ----------
    partition : Partition
    centres : ndarray
        The weighted mean of x in each cell.
    levels : ndarray
        The fitted mean at each centre; for degree 0, the cell's mean or other location.
    coef, se : ndarray
        ``coef[j, m]`` multiplies ``(x - centres[j])**m`` on the scale of the link.
    weights : ndarray
        The total weight of each cell.
    fitted : ndarray
        The mean at each x, in input order.
    dispersion : float
        Given, fixed by the family, or Pearson's estimate from all cells.

    Examples
    --------
    >>> es.smoothing.piecewise_regression(range(6), [1, 3, 2, 5, 4, 6], 2)([1, 4])
    array([2., 5.])
    """

    partition: Partition
    centres: Floats
    levels: Floats
    coef: Floats
    se: Floats
    weights: Floats
    fitted: Floats
    dispersion: float
    family: "Family"
    link: "Link"
    _curve: CellPolynomials
    # Infinite where the dispersion is known.
    _df: float
    _is_mean: bool

    def __call__(self, t: Data) -> Values:
        points = checks.floats("t", t)
        flat = points.ravel()
        return self._curve.mean(flat, self.partition.locate(flat)).reshape(points.shape)[()]

    @property
    def cov(self) -> Floats:
        """The covariance of ``coef.ravel()``, in which different cells are independent."""
        from scipy.linalg import block_diag

        spreads = np.sqrt(np.einsum("jkk->jk", self._curve.cov))
        factors = self.se / spreads
        return np.asarray(block_diag(*factors[:, None] * self._curve.cov * factors[..., None]))

    @property
    def _n_cells(self) -> int:
        return int(np.count_nonzero(self.weights))

    def _require_theory(self, what: str) -> None:
        if not self._is_mean:
            raise ValueError(f"{what} is for cell means, not for another location")
        if self._curve.models is not None:
            raise ValueError(f"{what} needs degree 0, or Gaussian responses with the identity link")
        if self._df < np.inf and not is_gaussian(self.family):
            raise ValueError(f"{what} of a {self.family.name} fit needs dispersion= in the fit")
        if not self.dispersion > 0:
            warn(f"the data give no estimate of the dispersion, so {what} is NaN")

    @property
    def _known_scale(self) -> float:
        return self.dispersion if self.dispersion > 0 else np.nan

    def excess(self, means: Data) -> Values:
        """The log-likelihood of a piecewise constant fit above that of other cell means.

        It is ``sum(weights * K(levels, means))``, for the Kullback-Leibler divergence K, over the
        last axis. The means whose excess is at most `critical_excess` are a joint confidence set.
        """
        if self.coef.shape[1] > 1:
            raise ValueError("the excess needs degree 0")
        self._require_theory("the excess")
        given, used = checks.floats("means", means), self.weights > 0
        if given.shape[-1:] not in ((), (1,), used.shape):
            raise ValueError(f"means has shape {given.shape}, but there are {len(used)} cells")
        others = np.broadcast_arrays(given, self.levels)[0][..., used]
        deviances = self.family.unit_deviance(self.levels[used], others)
        return (self.weights[used] * deviances).sum(axis=-1) / (2 * self._known_scale)

    def critical_excess(self, confidence_level: float = 0.95) -> float:
        """What the `excess` of the true means stays below with at least this probability: exactly
        for Gaussian responses, and otherwise by `excess_threshold`."""
        from scipy.special import chdtri, fdtri

        self._require_theory("the excess")
        level, k = checks.confidence_level(confidence_level), self._n_cells
        if not is_gaussian(self.family):
            return excess_threshold(k, level)
        twice = chdtri(k, 1 - level) if self._df == np.inf else k * fdtri(k, self._df, level)
        return float(twice / 2)

    def confidence_band(self, t: Data = None, confidence_level: float = 0.95) -> Interval:
        """A band that covers in all cells at once, with at least this probability at every n.

        It is given at `t`, by default the centres, and needs cells that were chosen without looking
        at y. For degree 0 it is `estimand.finite_sample_interval` in each of the k cells, at the
        level 1 - alpha/k, and covers the cells' average means. Gaussian fits with an estimated
        dispersion or a higher degree get Scheffe's exact band in each cell, at the same level. A
        quasi-family states no law, so its coverage is only approximate.
        """
        from scipy.special import chdtri, fdtri

        self._require_theory("the finite-sample band")
        miss = (1 - checks.confidence_level(confidence_level)) / self._n_cells
        points = self.centres if t is None else read_points("t", t)
        flat, size = points.ravel(), self.coef.shape[1]
        labels = np.arange(len(flat)) if t is None else self.partition.locate(flat)
        used = (self.weights[labels] > 0) & np.isfinite(flat)
        labels, ends = labels[used], np.full((2, len(flat)), np.nan)
        if size == 1 and self._df == np.inf:
            from estimand.bounds import finite_sample_interval

            filled, by_cell = self.weights > 0, np.empty((2, len(self.weights)))
            by_cell[:, filled] = finite_sample_interval(
                *(self.levels[filled], self.weights[filled], self.family, 1 - miss),
                dispersion=self.dispersion if self.family.estimates_dispersion else None,
            )
            ends[:, used] = by_cell[:, labels]
        else:
            known = self._df == np.inf
            square = chdtri(size, miss) if known else size * fdtri(size, self._df, 1 - miss)
            variances = self._curve.variances(flat[used], labels) * self._known_scale
            ends[:, used] = self._curve.mean(flat[used], labels)
            ends[:, used] += np.outer([-1, 1], np.sqrt(square * variances))
        return Interval(*ends.reshape(2, *points.shape))

    def summary(self) -> Table:
        """For each cell its rows, centre and level, and the coefficients with their errors."""
        columns = {"rows": self.partition.counts, "centre": self.centres, "level": self.levels}
        for power, (coef, se) in enumerate(zip(self.coef.T, self.se.T, strict=True)):
            columns |= {f"coef{power}": coef, f"se{power}": se}
        cells = [f"cell {cell}" for cell in range(len(self.coef))]
        title = f"piecewise regression, {self.family.name} family, {self.link.name} link"
        return Table(title, cells, columns, [f"dispersion {self.dispersion:.6g}"])

    def __repr__(self) -> str:
        n_cells, size = self.coef.shape
        return f"PiecewiseFit({self.family.name}, cells={n_cells}, degree={size - 1})"


def excess_threshold(
    n_cells: int, confidence_level: float = 0.95, *, method: str = "best"
) -> float:
    """A bound on the summed excess of k independent cells, in any exponential family, at every n.

    Parameters
    ----------
    n_cells : int
    confidence_level : float
    method : {"best", "union", "moment"}
        ``k log(2 k / alpha)``, the bound from the exponential moments of the excess, or the lesser.

    Examples
    --------
    >>> round(es.smoothing.excess_threshold(5), 4)
    16.5236
    """
    from scipy.optimize import brentq

    k, alpha = checks.count("n_cells", n_cells), 1 - checks.confidence_level(confidence_level)
    method = checks.option("method", method, ("best", "union", "moment"))
    union = float(k * np.log(2 * k / alpha))

    def log_chance(t: float) -> float:
        rate = np.sqrt(1 - 2 * k / t)
        return float(2 * k * np.arctanh(rate) - rate * t - np.log(alpha))

    moment = float(brentq(log_chance, 2 * k, 8 * k - 2 * np.log(alpha), xtol=1e-13))
    return {"best": min(union, moment), "union": union, "moment": moment}[method]
