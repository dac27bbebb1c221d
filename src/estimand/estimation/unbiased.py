"""Estimators in closed form: best unbiased ones, Rao-Blackwellised ones, and shrinkage."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, poch

from estimand._core import checks, threads
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.estimation.result import Estimate
from estimand.families import Binomial, Gamma, Multinomial, Normal, Poisson, Uniform, as_model
from estimand.families.exponential import Dispersed, ExponentialFamily
from estimand.families.numerical import is_model
from estimand.families.samples import positive, rows
from estimand.families.summaries import SufficientStatistic
from estimand.sampling.conditional import conditional_samples

MOST_ARRANGEMENTS = 10**5


def _sd_power(statistic: SufficientStatistic, power: float) -> float:
    if statistic.n < 2 or not power > 1 - statistic.n:
        raise ValueError(f"sd ** {power:g} has no unbiased estimator from {statistic.n:g} values")
    return float((statistic.value[1] / 2) ** (power / 2) / poch((statistic.n - 1) / 2, power / 2))


def _parameter_power(statistic: SufficientStatistic, r: float) -> float:
    model, n, t = statistic.model, statistic.n, float(statistic.value)
    if r == 0:
        return 1.0
    if isinstance(model, Uniform) and model.discrete:
        if t == 1:
            return 1.0
        shrink = np.log1p(-1 / t)
        return float(t**r * np.expm1((n + r) * shrink) / np.expm1(n * shrink))
    if isinstance(model, Uniform) and r > -n:
        return float((n + r) / n * t**r)
    if (
        isinstance(model, Dispersed)
        and isinstance(model.family, Gamma)
        and r > -n / model.dispersion
    ):
        return float((t / model.dispersion) ** r / poch(n / model.dispersion, r))
    if r > 0 and r % 1 == 0:
        if isinstance(model, Binomial) and r <= n:
            return math.prod(max(t - j, 0) / (n - j) for j in range(int(r)))
        if isinstance(model, Poisson):
            return math.prod(max(t - j, 0) / n for j in range(int(r)))
        if r == 1 and isinstance(model, ExponentialFamily):
            return t / n
    raise ValueError(
        f"the power {r:g} of the {model.name} parameter has no known unbiased estimator from "
        f"{n:g} observations"
    )


def umvue(
    model: Any,
    x: Data,
    target: str | None = None,
    *,
    power: float = 1,
    polynomial: Data = None,
    quantile: float | None = None,
    nan_policy: str = "raise",
) -> float:
    """The unbiased estimate of least variance.

    Parameters
    ----------
    model : Model or str
        "normal", "bernoulli", "poisson", "exponential", "volatility", "uniform",
        "discrete_uniform", or for its mean any exponential family.
    x : array_like
    target : {"mean", "variance", "sd"}, optional
        For the normal model. The others have one parameter.
    power : float
        Estimate this power of the parameter, or of the normal variance or sd.
    polynomial : array_like, optional
        Estimate the polynomial with these coefficients, the constant first.
    quantile : float, optional
        Estimate this quantile of the normal law.
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> round(es.estimation.umvue("normal", [1, 2, 4, 7, 11], "sd"), 6)
    4.321363
    """
    statistic = as_model(model).sufficient_statistic(x, nan_policy=nan_policy)
    terms = {checks.number("power", power): 1.0}
    if polynomial is not None:
        terms = {r: c for r, c in enumerate(checks.floats("polynomial", polynomial)) if c}
    if not isinstance(statistic.model, Normal):
        if quantile is not None or target is not None or statistic.value.ndim:
            raise ValueError(f"no such estimator is known for the {statistic.model.name} model")
        return float(sum(c * _parameter_power(statistic, r) for r, c in terms.items()))
    if quantile is not None:
        if not 0 < checks.number("quantile", quantile) < 1:
            raise ValueError(f"quantile must lie between 0 and 1, not {quantile}")
        return float(statistic.value[0] + ndtri(quantile) * _sd_power(statistic, 1))
    name = checks.option("target", target or "mean", ("mean", "variance", "sd"))
    if name == "mean":
        if terms != {1: 1}:
            raise ValueError("powers are offered for the normal variance and sd, not the mean")
        return float(statistic.value[0])
    return float(sum(c * _sd_power(statistic, r * (1 + (name != "sd"))) for r, c in terms.items()))


class ConditionalMean(NamedTuple):
    """A Rao-Blackwellised estimate, and its Monte Carlo error: 0 after enumeration.

    Examples
    --------
    >>> found = es.estimation.rao_blackwell(lambda x: x[0], "bernoulli", [1, 0, 0, 0])
    >>> print(found.estimate.round(9))
    0.25
    """

    estimate: Values
    monte_carlo_se: Values


def _arrangements(statistic: SufficientStatistic) -> tuple[Floats, Floats] | None:
    """Every sample with this statistic and its probability, if they are few."""
    model, n = statistic.model, int(statistic.n)
    if not isinstance(model, Binomial | Poisson) or n > 1000:
        return None
    total, most = int(statistic.value), min(MOST_ARRANGEMENTS, 10**7 // n)
    if total == 0 or n == 1:
        return np.full((1, n), float(total)), np.ones(1)
    if isinstance(model, Binomial) and math.comb(n, total) <= most:
        places = np.array(list(itertools.combinations(range(n), total)))
        samples = np.zeros((len(places), n))
        np.put_along_axis(samples, places, 1, axis=1)
        return samples, np.full(len(samples), 1 / len(samples))
    if isinstance(model, Poisson) and math.comb(total + n - 1, n - 1) <= most:
        law = Multinomial(n, total)(np.full(n, 1 / n))
        assert law.points is not None
        return law.points, np.exp(law.logpdf(law.points))
    return None


def rao_blackwell(
    estimator: Callable[[Floats], Data],
    model: Any,
    x: Data,
    *,
    n_draws: int = 10_000,
    rng: Seed = None,
    vectorized: bool = False,
    nan_policy: str = "raise",
) -> ConditionalMean:
    """An estimator's mean given the sufficient statistic: the same bias, and no more convex risk.

    Small Bernoulli and Poisson problems are enumerated, and the rest simulated.

    Parameters
    ----------
    estimator : callable
        Of one sample; if `vectorized`, of an array with a sample in each row.
    model : Model, str or callable
        A callable ``sampler(x, size, rng)`` draws samples that have the statistic of x.
    x : array_like
    n_draws : int
    rng : seed or Generator, optional
    vectorized : bool
    nan_policy : {"raise", "omit"}

    Examples
    --------
    >>> found = es.estimation.rao_blackwell(lambda x: x[0] == 0, "poisson", [2, 0, 1, 0])
    >>> print(found.estimate.round(9))
    0.421875
    """
    data, generator = rows(x, nan_policy), np.random.default_rng(rng)
    size = checks.count("n_draws", n_draws, 2)
    if is_model(model):
        statistic = as_model(model).sufficient_statistic(data)
        if (listed := _arrangements(statistic)) is not None:
            exact = np.average(apply(estimator, listed[0], vectorized), axis=0, weights=listed[1])
            return ConditionalMean(exact, 0 * exact)
        model = lambda _, m, source: conditional_samples(statistic, m, source)  # noqa: E731
    values = np.concatenate(
        [
            apply(estimator, model(data, part.stop - part.start, generator), vectorized)
            for part in threads.split(size, 10**6 // data.size)
        ]
    )
    return ConditionalMean(values.mean(axis=0), values.std(axis=0, ddof=1) / math.sqrt(size))


def apply(estimator: Callable[[Floats], Data], samples: Floats, vectorized: bool) -> Floats:
    """The estimate from each sample, along the first axis."""
    values = np.asarray(estimator(samples) if vectorized else list(map(estimator, samples)), float)
    if values.shape[:1] != (len(samples),):
        raise ValueError(
            f"a vectorized estimator must return a row for each sample: {values.shape}"
        )
    return values


def uniform_endpoint(x: Data, order: float = 1, *, nan_policy: str = "raise") -> Estimate:
    """The estimate of theta in Uniform(0, theta) from the moment of a given order.

    Its variance is ``theta ** 2 / ((2 * order + 1) * n)``, and it tends to the maximum, which is
    the maximum-likelihood estimate, as the order grows.

    Examples
    --------
    >>> es.estimation.uniform_endpoint([1, 2, 3]).coef
    array([4.])
    """
    data, k = Uniform().check_sample(rows(x, nan_policy)), float(positive("order", order))
    top = float(positive("the largest value of x", data.max()))
    value = top * ((k + 1) * np.mean((data / top) ** k)) ** (1 / k)
    return Estimate(value, value**2 / ((2 * k + 1) * len(data)), ["upper"], "Moments")


def james_stein(x: Data, variance: Data = 1, *, positive_part: bool = True) -> Floats:
    """Shrink three or more independent normal means, along the last axis, towards zero.

    `variance` is the known variance of each entry. `positive_part` keeps the factor from going
    negative, which lowers the risk further.

    Examples
    --------
    >>> es.estimation.james_stein([2, 0, 0])
    array([1.5, 0. , 0. ])
    """
    data = np.atleast_1d(checks.floats("x", x))
    checks.finite("x", data)
    if data.shape[-1] < 3:
        raise ValueError(f"shrinkage gains only with at least 3 means, but x has {data.shape[-1]}")
    common = positive("variance", variance)
    if common.ndim and common.shape != data.shape[:-1]:
        raise ValueError("variance must be one number for each vector of means")
    length = ((data / np.sqrt(common)[..., None]) ** 2).sum(axis=-1, keepdims=True)
    factor = 1 - (data.shape[-1] - 2) / np.where(length > 0, length, np.inf)
    return np.asarray(data * (np.maximum(factor, 0) if positive_part else factor))


def hodges(mean: Data, n: Data, factor: float = 0.0) -> Values:
    """Hodges' superefficient estimator: `mean`, times `factor` if it is within n ** -0.25 of 0.

    Examples
    --------
    >>> es.estimation.hodges([0.05, 0.5], n=10_000)
    array([0. , 0.5])
    """
    value = checks.floats("mean", mean)
    checks.finite("mean", value)
    return np.where(np.abs(value) >= positive("n", n) ** -0.25, value, factor * value)[()]
