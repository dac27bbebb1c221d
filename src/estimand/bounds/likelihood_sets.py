"""Likelihood intervals and p-values that are valid at every sample size."""

from typing import Any

import numpy as np

from estimand._core import checks, threads
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.bounds import _level_sets
from estimand.bounds.deviation import ALTERNATIVES, critical_excess, deviation_bound
from estimand.families import standard
from estimand.families.base import CompiledFamily
from estimand.families.exponential import Dispersed, ExponentialFamily
from estimand.families.numerical import MODELS
from estimand.families.samples import positive

_NAMED = {name: model for name, model in MODELS.items() if isinstance(model, ExponentialFamily)}
_NAMED |= {"bounded": standard.Binomial(), "normal": standard.Gaussian()}
_KERNELS: dict[type, str] = {
    standard.Binomial: "binomial",
    standard.QuasiBinomial: "binomial",
    standard.Poisson: "poisson",
    standard.QuasiPoisson: "poisson",
    standard.Gamma: "gamma",
}


class _Setting:
    """A family at dispersion 1, the effective sample size, and the map from a range to [0, 1]."""

    def __init__(self, family: Any, n: Data, dispersion: Data, support: Data) -> None:
        if not isinstance(family, ExponentialFamily):
            family = _NAMED[checks.option("family", family, _NAMED)]
        if dispersion is None and getattr(family, "estimates_dispersion", False):
            raise ValueError(
                f"the {family.name} family needs its known dispersion, the variance of one "
                "observation over the variance function; pass dispersion="
            )
        factor = 1 if dispersion is None else positive("dispersion", dispersion)
        self.size = positive("n", n) / (factor * family.dispersion)
        self.named: ExponentialFamily = family
        self.family: ExponentialFamily = family.family if isinstance(family, Dispersed) else family
        self.support = None
        if support is not None:
            if type(self.family) is not standard.Binomial:
                raise ValueError("support is the range of the data under family='bounded'")
            low, high = self.support = [checks.floats("support", end) for end in support]
            positive("the width of support", high - low)

    def inward(self, name: str, mean: Data) -> Values:
        if self.support is None:
            return self.named.check_parameter(mean, name)
        (low, high), value = self.support, checks.floats(name, mean)
        # A mean of values at one end may round to just beyond it.
        slack = 1e-14 * np.maximum(np.abs(low), np.abs(high))
        inside = (value >= low - slack) & (value <= high + slack)
        checks.require(inside, name, np.broadcast_to(value, inside.shape), "it is outside support")
        return np.clip((value - low) / (high - low), 0, 1)

    def interval(self, ends: Floats, alternative: str) -> Interval:
        if (side := alternative.lower()) != "two-sided":
            open_end = int(side == "greater")
            ends[open_end] = self.family.mean_range[open_end]
        if self.support is not None:
            low, high = self.support
            return Interval(*(low * (1 - end) + high * end for end in ends))
        return Interval(ends[0], ends[1])

    def level_set(self, mean: Values, z: Values, reverse: bool, workers: int | None) -> Floats:
        threads.check_workers(workers)
        mean, radius = np.broadcast_arrays(mean, z / self.size)
        if type(self.family) is standard.Gaussian:
            margin = np.sqrt(2 * radius)
            return np.stack([mean - margin, mean + margin])
        shape, ends = mean.shape, np.empty((2, mean.size))
        mean, radius = (checks.contiguous(array).ravel() for array in (mean, radius))
        kind = _level_sets.KINDS.get(_KERNELS.get(type(self.family), ""))

        def task(part: slice) -> None:
            if kind is None:
                ends[:, part] = self.family._level_set(mean[part], radius[part], reverse)
            else:
                solve = _level_sets.concentration_ends if reverse else _level_sets.likelihood_ends
                solve(kind, mean[part], radius[part], ends[0, part], ends[1, part])

        if kind is None and workers is None and not isinstance(self.family, CompiledFamily):
            workers = 1
        parts = threads.split(len(mean), 2048 if kind is None else 32768)
        threads.run(task, parts, workers, "intervals")
        return ends.reshape(2, *shape)


def finite_sample_interval(
    mean: Data,
    n: Data,
    family: Any,
    confidence_level: Data = 0.95,
    *,
    alternative: str = "two-sided",
    dispersion: Data = None,
    support: Data = None,
    critical_value: Data = None,
    workers: int | None = None,
) -> Interval:
    """A confidence interval for a mean whose coverage is at least the stated one at every n.

    It holds the means t with ``n K(mean, t) <= log(2 / alpha)``, where K is the Kullback-Leibler
    divergence. It stays inside the parameter space, and maps through any monotone function. All
    numeric arguments broadcast.

    Parameters
    ----------
    mean : array_like
        The sample mean; of the squares for "volatility".
    n : array_like
        The number of observations, or of binomial trials in all.
    family : str or ExponentialFamily
        "bernoulli" (or "binomial"), "poisson", "exponential", "volatility"; "gaussian", "gamma" or
        "inverse_gaussian" with a `dispersion`; or "bounded", which holds for any law on `support`.
    confidence_level : array_like
    alternative : {"two-sided", "less", "greater"}
        "less" gives an upper limit, and "greater" a lower one.
    dispersion : array_like, optional
        The known factor on the family's variance: the Gaussian variance, or 1 / the gamma shape.
    support : (low, high), optional
        The range of "bounded" data; by default (0, 1).
    critical_value : array_like, optional
        Replaces ``log(2 / alpha)``; see `bounds.critical_excess` for wrong families. Half the
        chi-square quantile gives the likelihood-ratio interval, exact only for Gaussian data.
    workers : int, optional

    Returns
    -------
    Interval

    Examples
    --------
    >>> low, high = es.finite_sample_interval([0, 0.3], 10, family="bernoulli")
    >>> low.round(4), high.round(4)
    (array([0.    , 0.0422]), array([0.3085, 0.7152]))
    """
    setting = _Setting(family, n, dispersion, support)
    z = critical_excess(confidence_level, alternative=alternative)
    if critical_value is not None:
        z = positive("critical_value", critical_value)
    ends = setting.level_set(setting.inward("mean", mean), z, False, workers)
    return setting.interval(ends, alternative)


def concentration_interval(
    mean: Data,
    n: Data,
    family: Any,
    confidence_level: Data = 0.95,
    *,
    alternative: str = "two-sided",
    dispersion: Data = None,
    support: Data = None,
    method: str = "exact",
    workers: int | None = None,
) -> Interval:
    """The range in which the sample mean falls with at least the stated probability.

    It holds the t with ``n K(t, mean) <= log(2 / alpha)``, for the true `mean`, and may end at the
    edge of the parameter space. ``method="quadratic"`` gives its large-sample form. The other
    arguments are those of `finite_sample_interval`.

    Examples
    --------
    >>> print(np.round(es.bounds.concentration_interval(2, 10, "poisson"), 5))
    [0.91577 3.33229]
    """
    setting = _Setting(family, n, dispersion, support)
    z = critical_excess(confidence_level, alternative=alternative)
    centre = setting.inward("mean", mean)
    if checks.option("method", method, ("exact", "quadratic")) == "exact":
        return setting.interval(setting.level_set(centre, z, True, workers), alternative)
    margin = np.sqrt(2 * z * setting.family.variance(centre) / setting.size)
    return setting.interval(np.stack([centre - margin, centre + margin]), alternative)


def excess(
    mean: Data, n: Data, theta: Data, family: Any, *, dispersion: Data = None, support: Data = None
) -> Values:
    """The log-likelihood at its maximum less that at the mean `theta`: ``n K(mean, theta)``.

    The other arguments are those of `finite_sample_interval`.

    Examples
    --------
    >>> print(es.bounds.excess(2, 10, 3, "poisson").round(4))
    1.8907
    """
    setting = _Setting(family, n, dispersion, support)
    estimate, other = setting.inward("mean", mean), setting.inward("theta", theta)
    return setting.size * setting.family.kl_divergence(estimate, other)


def finite_sample_pvalue(
    mean: Data,
    n: Data,
    theta: Data,
    family: Any,
    *,
    alternative: str = "two-sided",
    dispersion: Data = None,
    support: Data = None,
) -> Values:
    """A p-value, valid at every n, for the hypothesis that the true mean is `theta`.

    It is under alpha exactly when `finite_sample_interval`, whose arguments it shares, leaves
    `theta` out.

    Examples
    --------
    >>> print(es.bounds.finite_sample_pvalue(0, 10, 0.5, "bernoulli").round(9))
    0.001953125
    """
    side = checks.option("alternative", alternative, ALTERNATIVES)
    z = excess(mean, n, theta, family, dispersion=dispersion, support=support)
    if side != "two-sided":
        above = checks.floats("mean", mean) > checks.floats("theta", theta)
        z = np.where(above == (side == "greater"), z, 0)
    return deviation_bound(z, alternative=side)
