"""Generalized estimating equations, for repeated measurements of subjects."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.labels import group_codes, label_codes
from estimand._core.typing import Data, Floats, Values
from estimand.families import Family, Link, as_family, as_link
from estimand.regression._gee import Structure
from estimand.regression.base_fit import common_fields
from estimand.regression.data import POLICIES, RegressionData, prepare
from estimand.regression.irls import Model
from estimand.regression.panel import Panel, solve_equations
from estimand.regression.residual_fit import ResidualFit
from estimand.regression.sandwich import Linearisation, blank_vanishing

_ESTIMATED = ("independent", "exchangeable", "ar1", "unstructured")


@dataclass(frozen=True, repr=False, eq=False)
class GEEFit(ResidualFit):
    """The solution of generalized estimating equations, or a batch of them; made by `gee`.

    `cov` is the sandwich over subjects, valid whatever the true correlation, and inference is by
    the normal law. See `RegressionFit` for what all fits have.

    Attributes
    ----------
    family : Family
    n_subjects : int

    Examples
    --------
    >>> y, subject = [1, 2, 4, 0, 3, 1, 3, 5, 6, 2, 2, 5], np.arange(12) // 3
    >>> es.regression.gee([0, 1, 2] * 4, y, subject=subject, family="poisson").n_subjects
    4
    """

    family: Family
    n_subjects: int
    _structure: str
    _parameters: Floats
    _model_covs: Floats

    @property
    def correlation(self) -> Values:
        """The working correlation: a number, or for "unstructured" and a fixed one, a matrix."""
        return self._shaped(self._parameters)

    @property
    def dispersion(self) -> Values:
        """Pearson's statistic over `df_resid`."""
        return self._shaped(self._totals["scale"])

    @property
    def model_cov(self) -> Floats:
        """The covariance of `coef` if the working correlation is the true one."""
        return np.asarray(self._shaped(self._model_covs))

    @cached_property
    def cov(self) -> Floats:
        return blank_vanishing(
            super().cov, np.sqrt(np.diagonal(self.model_cov, axis1=-2, axis2=-1))
        )

    @cached_property
    def se(self) -> Floats:
        return np.where(np.isnan(np.diagonal(self.cov, axis1=-2, axis2=-1)), np.nan, super().se)

    def _combine(self, matrix: Floats, cov: Data = None) -> tuple[Floats, Floats]:
        blanked = cov is None and (np.isnan(self.se) & ~np.isnan(self.coef)).any()
        return super()._combine(matrix, self.cov if blanked else cov)

    @property
    def loglik(self) -> Values:
        """NaN: the equations state no joint law."""
        return self._shaped(np.full(len(self._totals), np.nan))

    @property
    def _wald_df(self) -> Values:
        return self._shaped(np.full(len(self._totals), np.inf))

    def _linearise(self) -> Linearisation:
        raise ValueError("the covariance of a GEE fit is already the sandwich over its subjects")

    def robust_cov(self, kind: str | None = None, cluster: Data = None) -> Floats:
        """The same as `cov`; no other kind or clustering is offered."""
        return self.cov if kind is None and cluster is None else super().robust_cov(kind, cluster)

    def _title(self) -> str:
        return (
            f"estimating equations, {self.family.name} family, {self.link.name} link, "
            f"{self._structure} correlation"
        )

    def _figures(self) -> list[str]:
        alpha = f", correlation {self.correlation:.5g}" if np.ndim(self.correlation) == 0 else ""
        return [
            f"dispersion {self.dispersion:.6g}{alpha}, "
            f"{self.n_obs} observations of {self.n_subjects} subjects"
        ]


def _without_unplaced(subject: Data, time: Data, nan_policy: str) -> tuple[Data, Data, Data]:
    """Subject codes, times, and frequencies that are masked where either is missing.

    Such a row gets a subject of its own, so that it disturbs no other.
    """
    if np.ndim(subject) == 0:
        raise ValueError("subject must have a label for each row, or name a column of data=")
    if not len(subject):
        return subject, time, None
    codes = label_codes("subject", subject, len(subject))
    columns, masks = {"subject": np.where(codes < 0, np.nan, 0)}, [checks.mask_of(subject)]
    if time is not None:
        columns["time"] = checks.vector("time", checks.floats("time", time))
        masks.append(checks.mask_of(time))
    kept = checks.kept_rows(columns, masks, checks.option("nan_policy", nan_policy, POLICIES))
    if kept is None:
        return codes, time, None
    if time is not None:
        time = np.where(kept, columns["time"], columns["time"][kept.argmax()])
    codes = np.where(kept, codes, codes.max() + np.cumsum(~kept))
    return codes, time, np.ma.masked_array(np.ones(len(kept)), ~kept)


def _panel(subject: Data, time: Data, data: RegressionData, spaced: bool) -> Panel:
    n = data.design.n_rows
    subjects = group_codes("subject", subject, n, data.kept)
    if time is None:
        # Number the rows before any were dropped, so that a missing visit leaves a gap.
        whole = data.kept is not None and len(subject) == len(data.kept)
        labels = group_codes("subject", subject, len(subject), None) if whole else subjects
        order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
        times = np.empty(len(labels), dtype=np.intp)
        times[order] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return Panel(subjects, times[data.kept] if whole else times)
    values = checks.vector("time", checks.floats("time", time))
    values = (
        values[data.kept] if data.kept is not None and len(values) == len(data.kept) else values
    )
    times = group_codes("time", values, n, None)
    if spaced:
        whole = np.isfinite(values) & (values == np.floor(values))
        checks.require(whole, "time", values, "an autoregression needs whole numbers")
        times = (values - values.min()).astype(np.intp)
        times //= np.gcd.reduce(times) or 1
    panel = Panel(subjects, times)
    earlier, later = panel.neighbours
    if (repeated := times[earlier] == times[later]).any():
        raise ValueError(
            f"rows {earlier[repeated][0]} and {later[repeated][0]} have the same subject and time"
        )
    return panel


def _fixed_matrix(correlation: Data, n_times: int) -> Floats:
    matrix = checks.floats("correlation", correlation)
    if matrix.shape != (n_times, n_times):
        raise ValueError(
            f"correlation must be {n_times} by {n_times}, for the occasions, not {matrix.shape}"
        )
    checks.require(np.isfinite(matrix), "correlation", matrix, "it must be finite")
    if not np.allclose(np.diag(matrix), 1):
        raise ValueError("correlation must have ones on its diagonal")
    checks.covariance_factor("correlation", matrix)
    return matrix


def gee(
    X: Data,
    y: Data = None,
    *,
    subject: Data,
    family: Family | str,
    data: Data = None,
    link: Link | str | None = None,
    correlation: Data = "exchangeable",
    time: Data = None,
    weights: Data = None,
    offset: Data = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> GEEFit:
    """Fit a marginal regression to rows that are dependent within subjects.

    Parameters
    ----------
    X, y, data, family, link, weights, offset, intercept, nan_policy, workers, progress
        As for `glm`. The family gives only the variance function.
    subject : array_like or str
        A label for each row. Rows may come in any order, and subjects may differ in size.
    correlation : {"exchangeable", "independent", "ar1", "unstructured"} or array_like
        The working correlation to estimate, or a fixed matrix over the sorted distinct times.
    time : array_like or str, optional
        The occasion of each row; by default its position within its subject. For "ar1" these are
        whole numbers, and the unit of lag is the greatest common divisor of their differences.

    Returns
    -------
    GEEFit

    Examples
    --------
    >>> y = [1, 2, 4, 0, 3, 1, 3, 5, 6, 2, 2, 5]
    >>> subject = np.repeat(["a", "b", "c", "d"], 3)
    >>> fit = es.regression.gee([0, 1, 2] * 4, y, subject=subject, family="poisson")
    >>> fit.coef.round(4), round(fit.correlation, 4)
    (array([0.523 , 0.4552]), 0.585)
    """
    family = as_family(family)
    subject, time = (
        data[value] if isinstance(value, str) and data is not None else value
        for value in (subject, time)
    )
    subject, time, frequencies = _without_unplaced(subject, time, nan_policy)
    given = prepare(
        X,
        y,
        frame=data,
        weights=weights,
        frequencies=frequencies,
        offset=offset,
        intercept=intercept,
        family=family,
        nan_policy=nan_policy,
        workers=workers,
    )
    name = "fixed"
    if isinstance(correlation, str):
        name = checks.option("correlation", correlation, _ESTIMATED)
    panel = _panel(subject, time, given, spaced=name == "ar1")
    parameter: Floats = np.eye(panel.n_times) if name == "unstructured" else np.zeros((1, 1))
    if name == "fixed":
        parameter = _fixed_matrix(correlation, panel.n_times)
    model = Model(
        given, family, as_link(family.default_link if link is None else link), None, progress
    )
    solution, parameters, model_covs = solve_equations(
        model, panel, Structure[name.upper()], parameter
    )
    if name not in ("fixed", "unstructured"):
        parameters = parameters[:, 0, 0]
    size = len(given.encoding.names)
    present = slice(None) if given.omitted is None else ~given.omitted.all(axis=0)
    n_subjects = int(np.count_nonzero(np.bincount(panel.subjects[present])))
    fit = GEEFit(*common_fields(model, solution), family, n_subjects, name, parameters, model_covs)
    if n_subjects <= size:
        warn(f"with {n_subjects} subjects for {size} coefficients, the covariance is singular")
    return fit
