from functools import partial

import numpy as np

import estimand as es
from estimand import estimation

from calibration.cells import Cell, misses


def wald(name, fit, truth, replicates=1000, sizes=(20, 1000)):
    """The share of the parameters that their intervals miss."""

    def errs(rng, n):
        return misses(fit(rng, n).confidence_interval(), truth).mean()

    return Cell(name, "asymptotic", errs, sizes, replicates)


def normal(rng, n):
    return estimation.maximum_likelihood("normal", rng.normal(1, 2, n))


def profile(rng, n):
    fit = estimation.maximum_likelihood("exponential", rng.exponential(2, n))
    return all(misses(piece, 2) for piece in fit.profile_set())


def location(method, rng, size, n):
    fit = estimation.robust_location(rng.standard_t(3, (size, n)), method)
    return misses(fit.confidence_interval(), 0)[:, 0]


def proportion(rng, size, n):
    return misses(estimation.proportion(rng.binomial(n, 0.3, size), n).confidence_interval(), 0.3)[
        :, 0
    ]


def weighted(rng, n):
    variances = np.geomspace(1, 100, n)
    fit = estimation.weighted_mean(rng.normal(0, np.sqrt(variances)), variances)
    return misses(fit.confidence_interval(), 0)[0]


def pivot(rng, n):
    return misses(estimation.pivot_interval("exponential", rng.exponential(2, n)), 2)


def clustered(rng, n):
    cluster = np.arange(n) // 2
    x = rng.normal(size=n // 2)[cluster] + rng.normal(size=n)
    return estimation.estimating_equations(lambda x, t: np.tanh(x - t), x, 0, cluster=cluster)


def censored(rng, n):
    life, end = rng.normal(1, 2, n), rng.normal(2, 2, n)
    return estimation.censored_mle("normal", np.minimum(life, end), life <= end)


def paired(rng, n):
    rates = rng.uniform(2, 9, n)
    x = np.where(np.arange(n) == 0, np.nan, rng.poisson(rates))
    return estimation.paired_poisson(x, rng.poisson(1.5 * rates))


def mixture(rng, n):
    x = rng.normal(5 * (rng.random(n) < 0.4))
    return es.gaussian_mixture(x, 2, rng=rng, n_starts=3).estimate(x)


def logistic(rng, n):
    return estimation.maximum_likelihood(
        es.families.DensityModel(lambda x, t: t - x - 2 * np.logaddexp(0, t - x)),
        rng.logistic(size=n),
        0,
    )


CELLS = [
    wald("`maximum_likelihood`, closed form", normal, [1, 4], 4000),
    wald("`maximum_likelihood`, numerical", logistic, 0),
    Cell(
        "`contains`, the Wald ellipsoid",
        "asymptotic",
        lambda rng, n: ~normal(rng, n).contains([1, 4]),
        (20, 1000),
    ),
    Cell("`profile_set`", "asymptotic", profile, (20, 1000), 400),
    wald(
        "`delta_method`",
        lambda rng, n: estimation.delta_method(normal(rng, n), lambda t: t[0] / t[1]),
        0.25,
    ),
    wald(
        "`plug_in`",
        lambda rng, n: estimation.plug_in(rng.gamma(2, size=n), function=np.log),
        np.log(2),
        2000,
    ),
    wald(
        "`method_of_moments`",
        lambda rng, n: estimation.method_of_moments("exponential", rng.exponential(2, n)),
        2,
        300,
    ),
    wald("`uniform_endpoint`", lambda rng, n: estimation.uniform_endpoint(rng.random(n)), 1, 4000),
    wald(
        "`m_estimate`, wrong model",
        lambda rng, n: estimation.m_estimate(
            lambda x, t: np.exp(t) - x * t, rng.gamma(2, size=n), 0
        ),
        np.log(2),
    ),
    wald("`estimating_equations`, clusters", clustered, 0),
    wald(
        "`minimum_distance`",
        lambda rng, n: estimation.minimum_distance("exponential", rng.exponential(2, n), rng=rng),
        2,
        200,
        (20, 300),
    ),
    wald("`censored_mle`", censored, [1, 4], 400),
    wald("`paired_poisson`", paired, 1.5, 4000),
    wald("`gaussian_mixture(...).estimate`", mixture, [0.6, 0, 1, 0.4, 5, 1], 200, (60, 1000)),
    *(
        Cell(
            f"`robust_location`, {method}",
            "asymptotic",
            partial(location, method),
            (20, 1000),
            10_000,
            True,
        )
        for method in ("huber", "median", "lp")
    ),
    Cell("`proportion`", "asymptotic", proportion, (20, 1000), 40_000, True),
    Cell("`weighted_mean`", "exact", weighted, (3, 1000)),
    Cell("`pivot_interval`", "exact", pivot, (3, 300), 500),
]
