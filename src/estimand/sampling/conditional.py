"""Samples given a sufficient statistic, whose law is free of the parameter."""

import numpy as np

from estimand._core import checks
from estimand._core.typing import Floats, Seed
from estimand.families import (
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Normal,
    Poisson,
    Uniform,
    Volatility,
)
from estimand.families.exponential import Dispersed
from estimand.families.summaries import SufficientStatistic


def _below_maximum(top: float, whole: bool, size: int, n: int, rng: np.random.Generator) -> Floats:
    if not whole:
        draws = top * rng.random((size, n))
        draws[np.arange(size), rng.integers(n, size=size)] = top
        return draws
    if top == 1:
        return np.ones((size, n))
    # The place where the maximum first appears is a truncated geometric variable.
    decay = np.log1p(-1 / top)
    first = np.floor(np.log1p(rng.random((size, 1)) * np.expm1(n * decay)) / decay)
    place = np.arange(n)
    draws = rng.integers(1, int(top) + (place >= first))
    return np.where(place == np.minimum(first, n - 1), top, draws)


def conditional_samples(statistic: SufficientStatistic, size: int, rng: Seed = None) -> Floats:
    """Samples from the law of the data given their sufficient statistic.

    Parameters
    ----------
    statistic : SufficientStatistic
        From ``model.sufficient_statistic(x)``, or ``SufficientStatistic(model, n, value)``. For a
        model without a reduction it is the sorted sample, and the draws are permutations.
    size : int
    rng : seed or Generator, optional

    Returns
    -------
    ndarray, shape (size, n)

    Examples
    --------
    >>> total = es.families.Poisson().sufficient_statistic([2, 0, 5])
    >>> es.sampling.conditional_samples(total, 4, rng=1).sum(axis=1)
    array([7., 7., 7., 7.])
    """
    if not isinstance(statistic, SufficientStatistic):
        raise TypeError(
            f"statistic must come from model.sufficient_statistic(x), not be {statistic!r}"
        )
    size, n = checks.count("size", size), checks.count("the statistic's n", statistic.n)
    model, generator = statistic.model, np.random.default_rng(rng)
    value = checks.floats("the statistic's value", statistic.value)
    family = model.family if isinstance(model, Dispersed) else model
    dispersion = getattr(model, "dispersion", 1.0)
    if isinstance(model, Normal | Volatility) or isinstance(family, Gaussian):
        noise = generator.standard_normal((size, n))
        if not isinstance(model, Volatility):
            noise -= noise.mean(axis=1, keepdims=True)
        if isinstance(family, Gaussian):
            return np.asarray(value / n + np.sqrt(dispersion) * noise)
        centre, squares = value if isinstance(model, Normal) else (0, value)
        lengths = np.linalg.norm(noise, axis=1, keepdims=True) + 1e-300
        return np.asarray(centre + np.sqrt(squares) * noise / lengths)
    if isinstance(model, Uniform):
        return _below_maximum(float(value), model.discrete, size, n, generator)
    if isinstance(family, Gamma):
        return np.asarray(value * generator.dirichlet(np.full(n, 1 / dispersion), size))
    if isinstance(family, Poisson | NegativeBinomial):
        shares = np.full(n, 1 / n)
        if isinstance(family, NegativeBinomial):
            shares = generator.dirichlet(np.full(n, family._size), size)
        return generator.multinomial(checks.count("the total", float(value), 0), shares, size) * 1.0
    if isinstance(family, Binomial):
        if checks.count("the total", float(value), 0) > n:
            raise ValueError(f"the total {value} is more than the {n} trials")
        sample = (np.arange(n) < value) * 1.0
    elif value.ndim == 2:
        checks.weights("the counts", value[1], whole=True)
        sample = np.repeat(value[0], value[1].astype(int))
    else:
        raise ValueError(f"no conditional sampler is known for the {model.name} model")
    return generator.permuted(np.tile(sample, (size, 1)), axis=1)
