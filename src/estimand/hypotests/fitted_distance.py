"""Distance tests of a model whose parameters are fitted, by the parametric bootstrap."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, streams, threads
from estimand._core.errors import ConvergenceError, warn
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.empirical import quantile
from estimand.estimation import maximum_likelihood, newton
from estimand.estimation.likelihood import model_objective
from estimand.families import Model, Normal, ScipyModel, as_model
from estimand.families.samples import rows as sample_rows
from estimand.hypotests import _distances, _normal_fits
from estimand.hypotests.arguments import bounded_count, probability, require_squares, unit_of
from estimand.hypotests.distances import STANDARD_CDFS
from estimand.hypotests.row_fits import fit_rows

# SciPy solves their likelihood equations directly, which beats a search beyond these sizes.
_QUICK_FITS = dict.fromkeys(["beta", "gamma", "invgauss", "lognorm", "rayleigh"], 0)
_QUICK_FITS |= dict.fromkeys(["gumbel_l", "gumbel_r", "logistic"], 150)


@dataclass(frozen=True, eq=False)
class GoodnessOfFitResult(TestResult):
    """The result of `goodness_of_fit`.

    Attributes
    ----------
    statistic, pvalue : float
        The data count as one more resample, so the p-value is never 0.
    estimate : ndarray
        The fitted parameters, in the order of `names`.
    names : list of str
    null_distribution : ndarray
        The statistic of each simulated sample, at its own fit.

    Examples
    --------
    >>> es.hypotests.goodness_of_fit("normal", [1, 2, 4, 7, 11], rng=1).estimate
    array([ 5. , 16.5])
    """

    estimate: Floats
    names: list[str]
    null_distribution: Floats = field(repr=False)

    def critical_value(self, alpha: float = 0.05) -> float:
        """The value of the statistic above which the test rejects."""
        law = np.append(np.nan_to_num(self.null_distribution, nan=np.inf), np.inf)
        return float(quantile(law, 1 - probability("alpha", alpha), method="inverted_cdf"))


def fitted_parameter(model: Model, x: Floats, start: Data = None) -> Values:
    """The maximum-likelihood estimate alone, so that a closed form warns of no standard error."""
    if model == Normal():
        require_squares(x)
    return model.mle(x) if model.has_closed_mle else maximum_likelihood(model, x, start).coef


def _distance(u: Floats, statistic: str) -> Floats:
    """For rows of increasing probabilities; NaN for a row that has one."""
    u, out = checks.contiguous(u), np.empty((len(u), 4))
    undefined = np.isnan(u[:, 0] + u[:, -1])
    if undefined.any():
        u = np.where(undefined[:, None], np.inf, u)
    by_largest = statistic == "ks"
    if not (
        _distances.kolmogorov(u, u, 0, out) if by_largest else _distances.cramer_von_mises(u, out)
    ):
        raise ValueError("the model's distribution function does not rise from 0 to 1")
    return out[:, 0]


class _Fitter(NamedTuple):
    model: Model
    estimator: Callable[[Floats], Data] | None
    # The parameter that samples are drawn from and its directions of unit information, if they are
    # fitted all together.
    together: tuple[Floats, Floats] | None = None

    def about(self, theta: Floats, n: int) -> "_Fitter":
        """The fitter for samples from the law at theta."""
        model = self.model
        if self.estimator is not None or not isinstance(model, ScipyModel):
            return self
        if n > _QUICK_FITS.get(model.name, n) or not model.is_regular(model._unpack(theta)):
            return self
        with suppress(ValueError, ConvergenceError):
            information = model._information_matrix(theta)
            return self._replace(together=(theta, np.linalg.inv(np.linalg.cholesky(information))))
        return self

    @property
    def is_normal(self) -> bool:
        model = self.model
        named = isinstance(model, ScipyModel) and model.name == "norm"
        both = len(model.parameter_names) == 2
        return self.estimator is None and both and (named or model == Normal())

    def closed_form(self, rows: Floats) -> Values:
        return self.model._fit_rows(rows) if self.estimator is None else None

    def one(self, x: Floats, start: Data, first: bool = False) -> Floats:
        model = self.model
        if self.estimator is not None:
            return np.atleast_1d(model._single(self.estimator(x), "the estimate"))
        if (theta := self.closed_form(x[None])) is not None:
            if self.is_normal:
                theta[1] *= (len(x) / (len(x) - 1)) ** (1 if model == Normal() else 0.5)
            return np.asarray(theta.ravel())
        if isinstance(model, ScipyModel) and start is None:
            return np.array([*model._scipy_fit(x).values()], dtype=float)
        if first:
            return np.atleast_1d(fitted_parameter(model, x, start))
        return newton.maximise(model_objective(model, x, None), start).point

    def probabilities(self, rows: Floats, start: Data) -> Floats:
        """Each sorted row's fitted distribution function at its own values."""
        if self.is_normal:
            _normal_fits.fitted_probabilities(rows)
            return rows
        if (theta := self.closed_form(rows)) is not None:
            with np.errstate(all="ignore"):
                if isinstance(model := self.model, ScipyModel) and (
                    cdf := STANDARD_CDFS.get(f"{model.name}_gen")
                ):
                    given = model._keywords(theta)
                    return cdf((rows - given["loc"]) / given["scale"])
                return np.asarray(model._cdf(rows, theta))
        from scipy.stats import FitError

        thetas = np.full((len(self.model.parameter_names), len(rows), 1), np.nan)
        if self.together is not None:
            with np.errstate(all="ignore"):
                thetas[..., 0] = fit_rows(self.model, rows, *self.together).T
        for row in np.flatnonzero(np.isnan(thetas[0])):
            with suppress(ConvergenceError, FitError):
                thetas[:, row, 0] = self.one(rows[row], start)
        if isinstance(self.model, ScipyModel):
            return np.asarray(self.model._cdf(rows, thetas))
        for x, theta in zip(rows, thetas[..., 0].T, strict=True):
            x[:] = np.nan if np.isnan(theta[0]) else self.model._cdf(x, self.model._unpack(theta))
        return rows


def goodness_of_fit(
    model: Any,
    x: Data,
    *,
    statistic: str = "ks",
    estimator: Callable[[Floats], Data] | None = None,
    start: Data = None,
    n_resamples: int = 9999,
    rng: Seed = None,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> GoodnessOfFitResult:
    """The Kolmogorov-Smirnov or Cramér-von Mises test of a continuous model with fitted parameters.

    Samples are drawn from the fit, and each is fitted again. For a model of location and scale the
    test is exact, and for the normal it is Lilliefors's. For a known law see `ks_1samp`.

    Parameters
    ----------
    model : Model, str or SciPy distribution
        To fix some parameters, pass a `families.ScipyModel`.
    x : array_like
    statistic : {"ks", "cvm"}
    estimator : callable, optional
        A function from a sorted sample to the parameter, such as a minimum-distance fit. By default
        maximum likelihood; but with both normal parameters free, the variance has divisor n - 1.
    start : array_like, optional
        For a numerical fit. Without it a SciPy distribution is fitted by its own ``fit``.
    n_resamples : int
    rng : optional
    nan_policy : {"raise", "omit"}
    workers : int, optional
        By default all, but one where each sample is fitted by a call of its own.
    progress : bool

    Returns
    -------
    GoodnessOfFitResult

    Examples
    --------
    >>> x = np.random.default_rng(1).exponential(size=80)
    >>> for model in ("exponential", "normal"):
    ...     print(model, es.hypotests.goodness_of_fit(model, x, rng=1).pvalue < 0.01)
    exponential False
    normal True
    """
    threads.check_workers(workers)
    statistic = checks.option("statistic", statistic, ("ks", "cvm"))
    n_resamples, law = bounded_count("n_resamples", n_resamples), as_model(model)
    if estimator is not None and not callable(estimator):
        raise TypeError(f"estimator must be a function of a sample, not {estimator!r}")
    if law.discrete:
        raise ValueError("these distances need a continuous model; see grouped_chi_square_test")
    data, fitter = np.sort(law.check_sample(sample_rows(x, nan_policy))), _Fitter(law, estimator)
    n, names = len(data), list(law.parameter_names)
    if n <= len(names) or data[0] == data[-1]:
        raise ValueError(f"x needs more than {len(names)} observations, and not all equal")
    if (unit := unit_of(data) if fitter.is_normal else 1) != 1:
        data = data / unit
    estimate = fitter.one(data, start, first=True)
    theta, start = law._single(estimate, "the estimate"), None if start is None else estimate
    if estimator is None:
        low, high = law.support(theta)
        if data[0] < low - 1e-9 * abs(low) or data[-1] > high + 1e-9 * (abs(high) + np.ptp(data)):
            raise ValueError(
                f"x reaches outside ({low:g}, {high:g}), the support of the fitted law"
            )
    observed = float(_distance(np.atleast_2d(law._cdf(data, theta)), statistic)[0])
    key, batched = streams.draw_key(rng), fitter.closed_form(data[None]) is not None
    if not batched and n_resamples >= 50:
        fitter = fitter.about(estimate, n)
        batched = fitter.together is not None

    def task(part: slice) -> Floats:
        size, generator = (part.stop - part.start, n), streams.generator(key, part.start)
        if fitter.is_normal:
            drawn = np.empty(size)
            _normal_fits.draw(key, part.start, drawn)
        else:
            drawn = checks.contiguous(law._sample(theta, size, generator))
        drawn.sort()
        return _distance(fitter.probabilities(drawn, start), statistic)

    size = (1 << 16) // n if batched else math.ceil(3000 / (n + 50))
    # A row that the joint search leaves to SciPy takes milliseconds.
    parts = threads.split(n_resamples, min(size, 250) if fitter.together else size)
    workers = 1 if workers is None and not batched else workers
    null = np.concatenate(threads.run(task, parts, workers, "bootstrap" if progress else None))
    if failed := np.isnan(null).sum():
        warn(f"{failed} simulated samples had no fit, and count as at least as extreme as x")
    pvalue = (1 + float((~(null < observed * (1 - 1e-10))).sum())) / (1 + n_resamples)
    if unit != 1:
        with np.errstate(over="ignore"):
            estimate = estimate * unit * [1, unit if law == Normal() else 1]
        if not 0 < estimate[1] < np.inf:
            warn("no float holds the fitted variance of x, but its test stands")
    return GoodnessOfFitResult(observed, pvalue, estimate, names, null)
