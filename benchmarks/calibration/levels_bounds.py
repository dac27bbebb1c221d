from functools import partial

import numpy as np

import estimand as es
from estimand import bounds, families

from calibration.cells import LEVEL, Cell, misses

# A family, its true mean, and the mean of n draws.
MEANS = {
    "bernoulli": ("bernoulli", 0.15, lambda rng, size, n: rng.binomial(n, 0.15, size) / n),
    "poisson": ("poisson", 0.4, lambda rng, size, n: rng.poisson(0.4 * n, size) / n),
    "exponential": ("exponential", 2, lambda rng, size, n: rng.gamma(n, 2 / n, size)),
    "negative binomial": (
        families.NegativeBinomial(2),
        2,
        lambda rng, size, n: rng.negative_binomial(2 * n, 0.5, size) / n,
    ),
}


def interval(name, rng, size, n):
    family, truth, draw = MEANS[name]
    return misses(es.finite_sample_interval(draw(rng, size, n), n, family=family), truth)


def bounded(rng, size, n):
    means = 1 + 4 * rng.beta(0.1, 0.3, (size, n)).mean(axis=1)
    return misses(es.finite_sample_interval(means, n, family="bounded", support=(1, 5)), 2)


def pvalue(rng, size, n):
    family, truth, draw = MEANS["poisson"]
    return bounds.finite_sample_pvalue(draw(rng, size, n), n, truth, family) <= LEVEL


def concentration(rng, size, n):
    family, truth, draw = MEANS["exponential"]
    return misses(bounds.concentration_interval(truth, n, family), draw(rng, size, n))


def chi2_sum(rng, size, n):
    weights = np.cos(np.arange(n)) / np.arange(1, n + 1)
    return rng.normal(size=(size, n)) ** 2 @ weights > es.weighted_chi2(weights).isf(LEVEL)


NOISES = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "sub-gaussian": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    bounds.Bernstein(2**0.5, 1 / 3): lambda rng, shape: rng.poisson(4, shape) - 4,
}


def quadratic(noise, rng, size, n):
    weights = 1 / np.arange(1, n + 1)
    threshold = bounds.quadratic_form(weights, noise=noise).threshold(LEVEL)
    return NOISES[noise](rng, (size, n)) ** 2 @ weights > threshold


def least_squares(rng, size, n):
    X = np.vander(np.linspace(0, 1, n), 2)
    form = bounds.least_squares_form(X, bounds.ErrorLaw(lambda t: -np.log1p(-(t**2) / 2)))
    errors = rng.laplace(0, 0.5**0.5, (size, n)) @ np.linalg.qr(X)[0]
    return (errors**2).sum(axis=1) > form.threshold(LEVEL)


def constrained(rng, size, n):
    form = bounds.constrained_form(1, n, noise=bounds.Bernstein(10, 1 / 3))
    noise = rng.poisson(200, (size, n)) - 200
    return ((noise**2).sum(axis=1) > form.threshold(LEVEL)) & (
        np.abs(noise).max(axis=1) <= form.limit
    )


def cell(name, kind, errs, sizes=(10, 1000), replicates=20_000):
    return Cell(name, kind, errs, sizes, replicates, batched=True)


CELLS = [
    *(
        cell(f"`finite_sample_interval`, {name}", "conservative", partial(interval, name))
        for name in MEANS
    ),
    cell("`finite_sample_interval`, bounded", "conservative", bounded, (10, 300)),
    cell("`finite_sample_pvalue`", "conservative", pvalue),
    cell("`concentration_interval`", "conservative", concentration),
    cell("`weighted_chi2`, weights of both signs", "exact", chi2_sum, (3, 300)),
    *(
        cell(f"`quadratic_form`, {name}", kind, partial(quadratic, noise), (3, 300), 10_000)
        for noise, (name, kind) in zip(
            NOISES,
            [
                ("Gaussian", "exact"),
                ("uniform noise", "conservative"),
                ("Poisson noise", "conservative"),
            ],
            strict=True,
        )
    ),
    cell("`least_squares_form`, Laplace errors", "conservative", least_squares, replicates=5000),
    cell("`constrained_form`, Poisson noise", "conservative", constrained, (3, 100), 5000),
]
