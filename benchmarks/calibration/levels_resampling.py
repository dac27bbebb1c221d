from functools import partial

import numpy as np
from scipy import signal, stats

import estimand as es
from estimand import resampling

from calibration.cells import LEVEL, Cell, misses, rejects


def skewed(rng, n):
    return (rng.gamma(2, size=n),)


def correlated(rng, n):
    x = rng.normal(size=n)
    return x, 0.6 * x + rng.normal(0, 0.8, n)


def two_arms(rng, n):
    return rng.gamma(2, size=n), rng.normal(2, 3, 2 * n)


def series(rng, n):
    return (signal.lfilter([1], [1, -0.3], rng.normal(size=n + 20))[20:],)


def interval(name, data, statistic, truth, options=lambda n: {}, sizes=(20, 1000), replicates=1500):
    def errs(rng, n):
        result = es.bootstrap(data(rng, n), statistic, n_resamples=999, rng=rng, **options(n))
        return misses(result.confidence_interval, truth)

    return Cell(f"`bootstrap`, {name}", "asymptotic", errs, sizes, replicates)


def clusters(rng, n):
    return (rng.normal(size=n // 2).repeat(2) + rng.normal(size=n),)


def parametric(rng, n):
    x = rng.exponential(2, n)
    scheme = resampling.Parametric(lambda rng, size: rng.exponential(x.mean(), size))
    result = es.bootstrap((x,), np.mean, scheme=scheme, n_resamples=999, rng=rng)
    return misses(result.confidence_interval, 2)


def of_fit(scheme, family, rng, n):
    x = rng.normal(size=n)
    if family == "gaussian":
        fit = es.lm(x, x + rng.normal(size=n) * (1 if scheme == "residual" else np.hypot(x, 1)))
    else:
        fit = es.glm(x, rng.poisson(np.exp(x / 2)), family=family)
    result = es.bootstrap(fit, scheme=scheme, n_resamples=399, rng=rng)
    return misses(result.confidence_interval, [0, 1 if family == "gaussian" else 0.5]).mean()


def permutation(statistic, data, rng, n, **options):
    test = es.permutation_test(data(rng, n), statistic, n_resamples=199, rng=rng, **options)
    return rejects(test)


def exchangeable(rng, n):
    return tuple(rng.standard_cauchy((2, n)))


def tied(rng, n):
    return tuple(rng.poisson(1, (2, n)))


def randomised(rng, n):
    test = es.permutation_test(
        tied(rng, n), "mean_difference", alternative="less", n_resamples=199, rng=rng
    )
    return test.rejection_probability(LEVEL)


def monte_carlo(rng, n):
    return rejects(es.monte_carlo_test(rng.normal(size=n), rng.normal, np.var, n_resamples=39))


def jackknife(rng, n):
    return misses(es.jackknife(correlated(rng, n), "pearson").confidence_interval(), 0.6)


def gini(rng, n):
    result = resampling.u_statistic(rng.random(n), lambda x, y: abs(x - y))
    return abs(result.statistic - 1 / 3) > stats.norm.isf(LEVEL / 2) * result.standard_error


def band(rng, n):
    life, end, times = rng.exponential(size=n), rng.exponential(3, n), np.linspace(0.1, 1, 10)
    curve = es.kaplan_meier(np.minimum(life, end), life <= end)
    found = resampling.bootstrap_band(curve, times, n_resamples=399, rng=rng)
    return misses(found.confidence_band, np.exp(-times)).any()


CELLS = [
    *(
        interval(f"mean, {method}", skewed, np.mean, 2, lambda n, m=method: {"method": m})
        for method in ("normal", "basic", "percentile", "BCa", "studentized")
    ),
    interval("median", skewed, np.median, stats.gamma(2).median()),
    interval("variance", skewed, np.var, 2, replicates=1000, sizes=(20, 2000)),
    interval("correlation", correlated, "pearson", 0.6, replicates=600),
    interval("two samples", two_arms, "mean_difference", 0, replicates=1000),
    interval("clusters", clusters, np.mean, 0, lambda n: {"cluster": np.arange(n) // 2}),
    interval(
        "strata",
        lambda rng, n: (rng.normal(np.arange(n) % 2 * 9),),
        np.mean,
        4.5,
        lambda n: {"strata": np.arange(n) % 2},
    ),
    interval("Bayesian", skewed, np.mean, 2, lambda n: {"scheme": "bayesian"}, (20, 300), 500),
    interval(
        "moving blocks",
        series,
        np.mean,
        0,
        lambda n: {"scheme": resampling.MovingBlocks(round(n**0.4))},
        (50, 3000),
        500,
    ),
    interval(
        "stationary blocks",
        series,
        np.mean,
        0,
        lambda n: {"scheme": resampling.StationaryBlocks(round(n**0.4))},
        (50, 3000),
        500,
    ),
    interval(
        "m out of n, for a maximum",
        lambda rng, n: (rng.random(n),),
        np.max,
        1,
        lambda n: {"scheme": resampling.MOutOfN(round(n**0.5), rate=1)},
        (50, 10_000),
        1000,
    ),
    interval(
        "subsampling",
        skewed,
        np.mean,
        2,
        lambda n: {"scheme": resampling.Subsampling(round(n**0.5))},
        (50, 10_000),
        1000,
    ),
    Cell("`bootstrap`, parametric", "asymptotic", parametric, (20, 200), 500),
    *(
        Cell(
            f"`bootstrap`, {family} fit, {scheme}",
            "asymptotic",
            partial(of_fit, scheme, family),
            (30, 500),
            count,
        )
        for scheme, family, count in [
            ("pairs", "gaussian", 300),
            ("residual", "gaussian", 500),
            ("wild", "gaussian", 500),
            ("pairs", "poisson", 200),
        ]
    ),
    Cell("`bootstrap_band`", "asymptotic", band, (30, 500), 500),
    Cell("`jackknife`, correlation", "asymptotic", jackknife, (20, 1000), 3000),
    Cell("`u_statistic`", "asymptotic", gini, (20, 300), 2000),
    Cell(
        "`permutation_test`, two samples",
        "exact",
        partial(permutation, "mean_difference", exchangeable),
        (10, 500),
        3000,
    ),
    Cell(
        "`permutation_test`, ties",
        "conservative",
        partial(permutation, "mean_difference", tied),
        (10, 500),
        3000,
    ),
    Cell("`permutation_test`, ties, randomised", "exact", randomised, (10, 500), 3000),
    Cell(
        "`permutation_test`, pairings",
        "exact",
        partial(permutation, "pearson", exchangeable),
        (10, 500),
        2000,
    ),
    Cell(
        "`permutation_test`, sign flips",
        "exact",
        partial(
            permutation,
            np.mean,
            lambda rng, n: exchangeable(rng, n)[:1],
            permutation_type="samples",
        ),
        (10, 500),
        3000,
    ),
    Cell(
        "`permutation_test`, Welch's t, unequal laws",
        "asymptotic",
        partial(permutation, "welch_t", two_arms),
        (10, 500),
        2000,
    ),
    Cell("`monte_carlo_test`", "exact", monte_carlo, (5, 300), 3000),
]
