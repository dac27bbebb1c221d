"""Pearson's and the likelihood-ratio chi-square tests of counts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri, xlogy

from estimand._core import checks, threads
from estimand._core.errors import warn
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Values
from estimand.bounds import weighted_chi2
from estimand.estimation import maximum_likelihood
from estimand.families import as_model, differences
from estimand.families.samples import rows as sample_rows
from estimand.hypotests import _counts
from estimand.hypotests.arguments import bounded_count, probability
from estimand.hypotests.fitted_distance import fitted_parameter

_STATISTICS = ("pearson", "likelihood-ratio")
_CELLS_PER_TASK = 1 << 16


@dataclass(frozen=True, repr=False, eq=False)
class ChiSquareResult(TestResult):
    """A chi-square test of counts.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    df : int or ndarray
        Cells, rows and columns that expect nothing are not counted.
    observed, expected, residuals : ndarray
        The counts, their means under the null hypothesis, and Pearson's residuals.
    estimate : float or ndarray or None
        The parameters that were fitted.
    weights : ndarray or None
        For parameters fitted to raw data, the weights of the further chi-square terms of the law.

    Examples
    --------
    >>> es.hypotests.chi_square_test([20, 30]).residuals
    array([-1.,  1.])
    """

    df: Values
    observed: Floats = field(repr=False)
    # None for independence, where the margins give them.
    _shares: Floats | None = field(repr=False)
    estimate: Values = field(default=None, repr=False)
    weights: Floats | None = field(default=None, repr=False)

    @cached_property
    def expected(self) -> Floats:
        totals = self.observed.sum(axis=-1, keepdims=True)
        if self._shares is not None:
            return np.asarray(np.broadcast_to(totals, self.observed.shape) * self._shares)
        columns = self.observed.sum(axis=-2, keepdims=True)
        with np.errstate(invalid="ignore"):
            return np.asarray(totals * (columns / totals.sum(axis=-2, keepdims=True)))

    @property
    def residuals(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray((self.observed - self.expected) / np.sqrt(self.expected))


def _checked_counts(name: str, counts: Data, ndim: int) -> Floats:
    """A copy, since the result keeps it."""
    given = (
        checks.reals(name, counts)
        if checks.mask_of(counts) is None
        else checks.floats(name, counts)
    )
    if given.ndim < ndim or min(given.shape[-ndim:]) < 2:
        shape = "two cells" if ndim == 1 else "two rows and two columns"
        raise ValueError(f"{name} needs at least {shape}, but has shape {given.shape}")
    array = np.array(given, dtype=float, order="C")
    if not _counts.are_counts(array.reshape(-1)):
        whole = (array >= 0) & (array == np.floor(array)) & (array < np.inf)
        checks.require(whole, name, array, "counts are whole numbers >= 0, not shares or rates")
    return array


def _tested(
    fill: Callable[[slice, Floats], None],
    shape: tuple[int, ...],
    size: int,
    n_fitted: int,
    workers: int | None,
) -> tuple[Values, Values, Values]:
    """The statistics, p-values and degrees of freedom of a batch of tables of `size` cells."""
    threads.check_workers(workers)
    out, pvalue = np.empty((math.prod(shape), 3)), np.empty(math.prod(shape))

    def task(part: slice) -> None:
        fill(part, out[part])
        _counts.find_pvalues(out[part], n_fitted, pvalue[part])

    threads.run(task, threads.split(len(out), _CELLS_PER_TASK // (size + 8)), workers)
    if np.isnan(pvalue).any():
        warn("a table has no degrees of freedom left, or no counts, so its p-value is NaN")
    elif (least := out[:, 2].min(initial=np.inf)) < 5 - 1e-9:
        warn(
            f"a cell expects only {least:.3g}, so the chi-square law may be far off; pool cells, "
            "or use monte_carlo_test"
        )
    df = out[:, 1].astype(int)
    return out[:, 0].reshape(shape)[()], pvalue.reshape(shape)[()], df.reshape(shape)[()]


def _checked_shares(probabilities: Data, size: int) -> Floats:
    if probabilities is None:
        return np.array([1 / size])
    shares = checks.floats("probabilities", probabilities)
    if shares.shape[-1:] != (size,):
        raise ValueError(f"probabilities must be one for each of {size} cells, not {shares.shape}")
    totals = shares.sum(axis=-1, keepdims=True)
    if not (shares.min() >= 0 and np.abs(totals - 1).max() < 1e-6):
        checks.require(shares >= 0, "probabilities", shares, "a probability lies in [0, 1]")
        raise ValueError(
            "probabilities must sum to 1 over cells that cover every outcome; divide expected "
            "counts or ratios by their sum"
        )
    return np.asarray(shares / totals)


def chi_square_test(
    observed: Data,
    probabilities: Data | Callable[[Values], Data] = None,
    *,
    statistic: str = "pearson",
    start: Data = None,
    bounds: Data = None,
    n_fitted: int = 0,
    workers: int | None = None,
) -> ChiSquareResult:
    """The chi-square test that counts come from given, or fitted, cell probabilities.

    It warns if a cell expects fewer than 5. A count in an impossible cell gives a p-value of 0.

    Parameters
    ----------
    observed : array_like
        Counts along the last axis. The other axes hold separate problems.
    probabilities : array_like or callable, optional
        By default equal. A function of a parameter is fitted to the counts by maximum likelihood.
    statistic : {"pearson", "likelihood-ratio"}
    start, bounds
        For the parameter of a function, as for `estimation.maximum_likelihood`.
    n_fitted : int
        How many parameters of the probabilities you fitted to these counts yourself. For estimates
        from the raw data, see `grouped_chi_square_test`.
    workers : int, optional

    Returns
    -------
    ChiSquareResult

    Examples
    --------
    >>> peas = es.hypotests.chi_square_test([315, 108, 101, 32], np.array([9, 3, 3, 1]) / 16)
    >>> print(peas.statistic.round(6), peas.df, peas.pvalue.round(6))
    0.470024 3 0.925426
    """
    pearson = checks.option("statistic", statistic, _STATISTICS) == "pearson"
    counts, n_fitted = (
        _checked_counts("observed", observed, 1),
        bounded_count("n_fitted", n_fitted, 0),
    )
    size, estimate = counts.shape[-1], None
    if callable(probabilities):
        if start is None or counts.ndim > 1:
            raise ValueError("a function of parameters needs start=, and one vector of counts")
        shares_at = probabilities
        _checked_shares(shares_at(start), size)

        def loglik(theta: Values) -> float:
            shares = np.asarray(shares_at(theta), dtype=float)
            return float(xlogy(counts, shares).sum()) if shares.min() >= 0 else np.nan

        estimate = maximum_likelihood(loglik, start=start, bounds=bounds).coef
        n_fitted, estimate = n_fitted + len(estimate), estimate.reshape(np.shape(start))[()]
        probabilities = shares_at(estimate)
    shares = _checked_shares(probabilities, size)
    if shares.ndim > 1:
        counts, shares = map(checks.contiguous, np.broadcast_arrays(counts, shares))
    flat, flat_shares = (
        counts.reshape(-1, size),
        checks.contiguous(shares).reshape(-1, shares.shape[-1]),
    )

    def fill(part: slice, out: Floats) -> None:
        _counts.against_shares(
            flat[part], flat_shares[part if shares.ndim > 1 else ...], pearson, out
        )

    found = _tested(fill, counts.shape[:-1], size, n_fitted, workers)
    return ChiSquareResult(*found, counts, shares, estimate)


def independence_test(
    table: Data, *, statistic: str = "pearson", workers: int | None = None
) -> ChiSquareResult:
    """The chi-square test that the rows and columns of a table of counts are independent.

    It makes no continuity correction, and warns if a cell expects fewer than 5.

    Parameters
    ----------
    table : array_like
        Counts along the last two axes. The other axes hold separate problems.
    statistic : {"pearson", "likelihood-ratio"}
    workers : int, optional

    Returns
    -------
    ChiSquareResult

    Examples
    --------
    >>> print(es.hypotests.independence_test([[20, 10], [10, 20]]).statistic.round(4))
    6.6667
    """
    pearson = checks.option("statistic", statistic, _STATISTICS) == "pearson"
    counts = _checked_counts("table", table, 2)
    flat = counts.reshape(-1, *counts.shape[-2:])
    found = _tested(
        lambda part, out: _counts.against_margins(flat[part], pearson, out),
        counts.shape[:-2],
        math.prod(counts.shape[-2:]),
        0,
        workers,
    )
    return ChiSquareResult(*found, counts, None)


def mann_wald_cells(n: int, alpha: float = 0.05) -> float:
    """Mann and Wald's number of equally likely cells for n observations. Half of it often serves.

    Examples
    --------
    >>> round(es.hypotests.mann_wald_cells(1000), 2)
    59.65
    """
    z = float(ndtri(probability("alpha", alpha)))
    if z >= 0:
        raise ValueError(f"alpha must be below 0.5, not {alpha}")
    return float(4 * 2**0.2 * ((checks.count("n", n) - 1) / -z) ** 0.4)


def grouped_chi_square_test(
    x: Data,
    model: Any,
    cells: int | Data = None,
    *,
    theta: Data = None,
    statistic: str = "pearson",
    start: Data = None,
    nan_policy: str = "raise",
) -> ChiSquareResult:
    """The chi-square test of a model, from raw data that are grouped into cells.

    An estimate from the raw data does not take a whole degree of freedom for each parameter. The
    p-value is from Chernoff and Lehmann's law: chi-square on `df`, plus `weights` times further
    chi-square terms.

    Parameters
    ----------
    x : array_like
    model : Model, str or SciPy distribution
    cells : int or array_like, optional
        A number of equally likely cells, or the inner edges of cells (a, b]. By default half of
        `mann_wald_cells`, but with 5 expected in each. A discrete model gets cells near those.
    theta : array_like, optional
        A known parameter. By default it is fitted by maximum likelihood, from `start` if need be.
    statistic : {"pearson", "likelihood-ratio"}
    start : array_like, optional
    nan_policy : {"raise", "omit"}

    Returns
    -------
    ChiSquareResult

    Examples
    --------
    >>> x = np.random.default_rng(1).exponential(size=200)
    >>> fits = [es.hypotests.grouped_chi_square_test(x, m) for m in ("exponential", "normal")]
    >>> [bool(fit.pvalue < 0.01) for fit in fits]
    [False, True]
    """
    law = as_model(model)
    data = law.check_sample(checks.vector("x", sample_rows(x, nan_policy)))
    fitted, n = theta is None, len(data)
    theta = law._single(fitted_parameter(law, data, start) if fitted else theta)
    vector = np.atleast_1d(theta)
    if cells is None:
        cells = max(min(round(mann_wald_cells(n) / 2), n // 5), 2)
    if np.ndim(cells):
        edges = checks.vector("cells", checks.floats("cells", cells))
        if not (len(edges) and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError("cells must be finite, increasing inner edges")
    else:
        size = bounded_count("cells", cells, 2, 10**6)
        edges = np.unique(law(theta).quantile(np.arange(1, size) / size))

    def shares_at(point: Floats) -> Floats:
        return np.asarray(np.diff(law._cdf(edges, law._unpack(point)), prepend=0, append=1))

    shares = shares_at(vector)
    counts = np.bincount(np.searchsorted(edges, data), minlength=len(shares))
    result = chi_square_test(counts, shares, statistic=statistic)
    # An estimated end point converges too fast to move the law.
    if not fitted or not law.is_regular(theta) or np.isnan(result.pvalue):
        return replace(result, estimate=theta if fitted else None)
    information, used = law._information_matrix(vector), shares > 0
    steps = 1e-3 / np.sqrt(information.diagonal())
    slopes = differences.jacobian(shares_at, vector, steps)[used] / np.sqrt(shares[used, None])
    whitened = np.linalg.solve(np.linalg.cholesky(information), slopes.T)
    kept = np.linalg.svd(whitened, compute_uv=False)[: result.df] ** 2
    weights, df = np.where(kept < 1 - 1e-8, 1 - kept, 0), result.df - len(kept)
    if df or weights.any():
        pvalue = weighted_chi2(np.append(np.ones(df), weights)).sf(result.statistic)
    else:
        warn("the fit matches these cells by force, so the p-value is NaN; use more cells")
        pvalue = np.nan
    return replace(result, pvalue=pvalue, df=df, estimate=theta, weights=weights)
