"""The bootstrap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, streams, threads
from estimand._core.typing import Array, Data, Floats, Key, Seed
from estimand.resampling import functions, intervals, schemes, ties
from estimand.resampling.bootstrap_result import ALTERNATIVES, BootstrapResult, check_method
from estimand.resampling.compiled import CompiledStatistic
from estimand.resampling.functions import Function
from estimand.resampling.intervals import Replicates
from estimand.resampling.plans import Plan, Selection
from estimand.resampling.samples import Samples, prepare
from estimand.resampling.schemes import Bayesian, Parametric, Residual, Scheme, Wild
from estimand.resampling.sources import Run, Source, Statistic, of_resamples


def bootstrap(
    data: Data,
    statistic: Any = None,
    *,
    n_resamples: float = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool = False,
    axis: int = 0,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str | None = None,
    bootstrap_result: BootstrapResult | None = None,
    rng: Seed = None,
    scheme: Scheme | str = "iid",
    cluster: Data = None,
    strata: Data = None,
    standard_error: Callable[..., Any] | str | None = None,
    n_inner: int = 100,
    nan_policy: str = "propagate",
    workers: int | None = None,
    progress: bool = True,
) -> BootstrapResult:
    """A bootstrap confidence interval and standard error, called as `scipy.stats.bootstrap` is.

    Memory is of the order of the data plus the replicates.

    Parameters
    ----------
    data : sequence of array_like, or a fit
        The samples; write a single one as ``(x,)``. Masked entries are left out. For a fit of `lm`
        or `glm`, the statistic is its coefficients, or a function of them.
    statistic : callable or str
        Any function of the samples. These run in compiled code: `numpy.mean`, `numpy.median`,
        `numpy.var`, `numpy.std`; their names, "trimmed_mean", "ratio_of_sums", "pearson" and
        "spearman", each also with "_difference" or "_ratio" appended; and the classes in
        `estimand.resampling`. A compiled callback gets the samples joined end to end.
    n_resamples : int or inf
        The number of resamples. Infinity enumerates them all, for up to 8 units or so.
    batch : int, optional
        How many resamples a function gets at once. It changes no result.
    vectorized : bool, optional
        Whether the function takes batches and an ``axis``; by default, if it has that parameter.
    paired : bool
        Resample the samples' rows together rather than each sample by itself. The two columns of
        a compiled correlation or ratio of sums always stay together.
    axis : int
        The axis of the observations. The others hold separate problems.
    confidence_level : float
    alternative : {"two-sided", "less", "greater"}
        "less" gives an upper limit alone, and "greater" a lower one.
    method : {"BCa", "percentile", "basic", "normal", "studentized"}, optional
        By default BCa; basic for `MOutOfN` and `Subsampling`; percentile for the other schemes.
        BCa evaluates a function once more for each unit.
    bootstrap_result : BootstrapResult, optional
        An earlier result whose replicates are added to the new ones, of which there may be none.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    scheme : str or Scheme
        "iid", "bayesian", `MovingBlocks`, `StationaryBlocks`, `Parametric`, `MOutOfN` or
        `Subsampling`; for a fit also "pairs" (the same as "iid"), "residual", "wild" or `Wild`.
    cluster, strata : array_like, optional
        A label for each observation, or a tuple of those for independent samples. Whole clusters
        are the units that are drawn, and each stratum is resampled by itself.
    standard_error : {"jackknife", "bootstrap"} or callable, optional
        How a studentised interval finds the standard error of each resample; a function is called
        as `statistic` is. By default the jackknife, or for quantiles an inner bootstrap. A fit
        uses its own formula.
    n_inner : int
        The number of resamples of an inner bootstrap.
    nan_policy : {"propagate", "omit", "raise"}
        Whether NaN is passed to the statistic, is dropped, or is an error.
    workers : int, optional
        The number of threads: by default all, or one for a Python function.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    BootstrapResult

    Examples
    --------
    >>> x = np.repeat([1, 2, 3, 4, 5, 6, 7], [3, 5, 6, 5, 5, 4, 3])
    >>> es.bootstrap((x,), np.median, rng=1)
    BootstrapResult(statistic=4., standard_error=0.6..., confidence_interval=(3., 5.))
    """
    scheme = schemes.as_scheme(scheme)
    method = check_method(method, type(scheme))
    alternative = checks.option("alternative", alternative, ALTERNATIVES)
    confidence_level = checks.confidence_level(confidence_level)
    exact = n_resamples == math.inf
    if not exact:
        n_resamples = checks.count("n_resamples", n_resamples, int(bootstrap_result is None))
    elif type(scheme) is not Scheme or bootstrap_result is not None:
        raise ValueError("n_resamples=inf needs the 'iid' scheme, and no bootstrap_result")
    if standard_error is not None:
        check_method("studentized", type(scheme))
    names = None
    # The seed of an earlier result must not just repeat its replicates.
    n_earlier = np.uint64(np.size(getattr(bootstrap_result, "bootstrap_distribution", ())))

    if hasattr(data, "_checked_model"):
        if standard_error is not None:
            raise ValueError("a fit has its own standard errors, so standard_error does not apply")
        # Only now, since they bring in the regression package.
        from estimand.resampling.fitted import Fitted
        from estimand.resampling.refits import bootstrap_fit

        threads.check_workers(workers)
        names = data.names if statistic is None else None
        function = None if statistic is None else Function("statistic", statistic, vectorized)
        run, keys = (
            Run(workers, "refits" if progress else None),
            streams.draw_key(rng, 1) ^ n_earlier,
        )
        fitted = Fitted(data, cluster, strata)
        replicates = bootstrap_fit(fitted, function, scheme, method, n_resamples, keys, run)
    elif hasattr(data, "coef") and hasattr(data, "names"):
        raise TypeError(
            f"bootstrap takes fits of lm and glm, not a {type(data).__name__}; pass the columns as "
            "paired samples, with a statistic that fits them"
        )
    else:
        if isinstance(scheme, Residual | Wild):
            raise ValueError("the residual and wild schemes need a fit of lm or glm as data")
        if isinstance(scheme, Parametric) and not (cluster is None and strata is None):
            raise ValueError("a parametric law makes its own structure; drop cluster and strata")
        chosen, width, run = functions.choose(statistic, data, vectorized, batch, workers, progress)
        given = prepare(
            data,
            chosen._read,
            axis=axis,
            paired=paired,
            nan_policy=nan_policy,
            width=width,
            cluster=cluster,
            strata=strata,
        )
        errors = None
        if method == "studentized" or standard_error is not None:
            errors = _choose_errors(standard_error, chosen, vectorized, n_inner)
        if isinstance(scheme, Parametric) or isinstance(errors, Function):
            run = run._replace(workers=callbacks.default_workers(None, workers))
        keys = streams.draw_key(rng, 2, len(given.arrays)) ^ n_earlier
        job = _Bootstrap(chosen, scheme, method, n_resamples, errors, keys, run)
        with functions.quietly(chosen):
            replicates = Replicates(*given.solve(job))
        given.report_undefined(replicates.estimate)

    if bootstrap_result is not None:
        replicates = _with_earlier(replicates, bootstrap_result, type(scheme))
        exact = getattr(bootstrap_result, "exact", False) and not n_resamples
    return BootstrapResult._of(
        replicates, type(scheme), method, confidence_level, alternative, exact, names
    )


def _choose_errors(
    choice: Callable[..., Any] | str | None,
    statistic: Statistic,
    vectorized: bool | None,
    n_inner: int,
) -> Function | int:
    """A formula, or the size of an inner bootstrap, which is 0 for the jackknife."""
    if choice is None:
        rough = isinstance(statistic, CompiledStatistic) and not statistic._smooth
        choice = "bootstrap" if rough else "jackknife"
    if not isinstance(choice, str):
        return Function("standard_error", choice, vectorized)
    inner = checks.option("standard_error", choice, ("jackknife", "bootstrap")) == "bootstrap"
    return checks.count("n_inner", n_inner, 2) if inner else 0


@dataclass(frozen=True, eq=False)
class _Bootstrap:
    statistic: Statistic
    scheme: Scheme
    method: str
    n_resamples: float
    errors: Function | int | None
    # For the outer and the inner resamples of each group.
    keys: Key
    run: Run

    def __call__(self, samples: Samples) -> list[Array]:
        if isinstance(self.scheme, Bayesian):
            samples = replace(samples, weighted=True)
        source = self.statistic._bind(samples, self.run)
        estimate = source.origin + source.value
        plans, count = schemes.plans_of(
            self.scheme, samples.layouts, self.keys[0], self.n_resamples
        )
        error = errors = acceleration = estimate[..., :0]
        if self.errors is not None:
            error = self._standard_error(source, samples)
            shape = (2, *estimate.shape[:-1])
            values, errors = self._of_resamples(self._with_error, shape, samples, plans, count)
        elif isinstance(self.scheme, Parametric):
            shape = estimate.shape[:-1]
            values = self._of_resamples(self.statistic._evaluate, shape, samples, plans, count)
        else:
            values = source.origin + source.replicates(plans, count, self.run)
        if self.method == "bca" or (source.quick_jackknife and type(self.scheme) is Scheme):
            acceleration = self._jackknife(source, samples, self.run)[1]

        truth = estimate
        if isinstance(self.scheme, Parametric) and self.scheme.truth is not None:
            truth = checks.floats("truth", self.scheme.truth)[..., None] + np.zeros_like(estimate)
        rescaling = np.full_like(estimate, self.scheme._rescaling(samples.layouts))
        tolerance = ties.tolerance(self.statistic, values, estimate[..., 0], samples)
        return [
            values,
            estimate,
            truth,
            rescaling,
            tolerance[..., None],
            acceleration,
            error,
            errors,
        ]

    def _of_resamples(
        self,
        evaluate: Callable[[Samples], Array],
        shape: tuple[int, ...],
        samples: Samples,
        plans: list[Plan],
        count: int,
    ) -> Floats:
        if isinstance(self.scheme, Parametric):
            return self.scheme._of_draws(evaluate, shape, samples, self.keys[0, 0], count, self.run)
        selections = [plan for plan in plans if isinstance(plan, Selection)]
        return of_resamples(evaluate, shape, samples, selections, count, self.run)

    def _jackknife(self, source: Source, samples: Samples, run: Run) -> tuple[Floats, Floats]:
        layouts = list(map(self.scheme._independent, samples.layouts))
        if layouts != samples.layouts:
            source = self.statistic._bind(replace(samples, layouts=layouts), run)
        return intervals.jackknife_moments(source.leave_one_out(run))

    def _standard_error(self, source: Source, samples: Samples) -> Floats:
        run = Run(self.run.workers)
        if isinstance(self.errors, Function):
            errors = self.errors([array.copy() for array in samples.arrays])[..., None]
            if errors.shape != source.value.shape or (errors < 0).any():
                raise ValueError(
                    "standard_error must give a value of at least 0 for each entry of the statistic"
                )
            return errors
        if not self.errors:
            return self._jackknife(source, samples, run)[0]
        # The same inner draws serve every resample, which makes the error one fixed function.
        plans = self.scheme._plans(samples.layouts, self.keys[1])
        return intervals.standard_deviation(source.replicates(plans, self.errors, run), 1)

    def _with_error(self, resamples: Samples) -> Floats:
        source = self.statistic._bind(resamples, Run(1))
        return np.stack([source.estimate, self._standard_error(source, resamples)[..., 0]])


def _with_earlier(new: Replicates, earlier: BootstrapResult, scheme: type[Scheme]) -> Replicates:
    if not hasattr(earlier, "bootstrap_distribution"):
        raise ValueError("bootstrap_result must be the result of an earlier bootstrap")
    values = np.asarray(earlier.bootstrap_distribution)
    if values.shape[:-1] != new.values.shape[:-1]:
        raise ValueError(
            f"bootstrap_result is of a statistic of shape {values.shape[:-1]}, "
            f"not {new.values.shape[:-1]}"
        )
    # SciPy's results hold the replicates alone.
    old = getattr(earlier, "_replicates", new._replace(errors=new.errors[..., :0]))
    if getattr(earlier, "_scheme", Scheme) is not scheme or not np.array_equal(
        old.rescaling, new.rescaling, equal_nan=True
    ):
        raise ValueError("bootstrap_result comes from another scheme")
    if new.error.size and not old.errors.size:
        raise ValueError("bootstrap_result has no standard errors for a studentised interval")
    errors = np.concatenate([old.errors, new.errors], axis=-1) if new.error.size else new.errors
    return new._replace(
        values=np.concatenate([values, new.values], axis=-1),
        tolerance=np.maximum(old.tolerance, new.tolerance),
        errors=errors,
    )
