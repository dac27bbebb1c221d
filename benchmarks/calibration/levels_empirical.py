import numpy as np

import estimand as es
from estimand import empirical

from calibration.cells import Cell, misses

MEDIAN = np.log(2)


def band(method, discrete=False):
    """The true law is checked on both sides of each step."""

    def errs(rng, n):
        F = es.ecdf(np.ceil(5 * rng.random(n)) / 5 if discrete else rng.random(n))
        if discrete:
            t = np.arange(1, 5) / 5
            return misses(F.confidence_band(t, method=method), t).any()
        t = np.append(F.points, np.nextafter(F.points, 0))
        return misses(F.confidence_band(t, method=method), t).any()

    return errs


def quantile_interval(p, discrete=False):
    def errs(rng, n):
        x, truth = rng.exponential(size=n), -np.log1p(-p)
        x, truth = (np.ceil(4 * x), np.ceil(4 * truth)) if discrete else (x, truth)
        return misses(empirical.quantile_estimate(x, p).confidence_interval, truth)

    return errs


def quantile_error(rng, n):
    found = empirical.quantile_estimate(rng.logistic(size=n))
    return abs(found.quantile) > 1.959964 * found.se


def curve(rng, n, step=None):
    """A third are censored, and follow-up ends at time 2."""
    life, leaving = rng.exponential(size=n), np.minimum(rng.exponential(3, n), 2)
    if step:
        life, leaving = np.ceil(life / step) * step, np.ceil(leaving / step) * step
    return es.kaplan_meier(np.minimum(life, leaving), life <= leaving)


def pointwise(method, step=None):
    return lambda rng, n: misses(
        curve(rng, n, step).confidence_interval(1, method=method), np.exp(-1)
    )


def hall_wellner(rng, n):
    fit = curve(rng, n)
    t = np.append(fit.times, np.nextafter(fit.times, 0))
    return misses(fit.confidence_band(t), np.exp(-t)).any()


def length_biased_mean(rng, n):
    fit = empirical.length_biased(rng.gamma(6, size=n))
    return abs(fit.mean - 5) > 1.959964 * fit.mean_se


CELLS = [
    Cell("ECDF band, DKW", "conservative", band("dkw")),
    Cell("ECDF band, Kolmogorov", "exact", band("ks")),
    Cell("ECDF band, Kolmogorov, five values", "conservative", band("ks", True)),
    Cell("ECDF band, equal local levels", "exact", band("local_levels"), (10, 300)),
    Cell(
        "ECDF band, equal local levels, five values",
        "conservative",
        band("local_levels", True),
        (10, 300),
    ),
    Cell("interval for a median", "conservative", quantile_interval(0.5), replicates=6000),
    Cell(
        "interval for a 90th percentile, ties",
        "conservative",
        quantile_interval(0.9, True),
        replicates=6000,
    ),
    Cell("median ± 1.96 errors", "asymptotic", quantile_error, (20, 5000), 4000),
    *(
        Cell(
            f"Kaplan-Meier interval, {method}", "asymptotic", pointwise(method), (20, 1000), 10_000
        )
        for method in ("log-log", "log", "linear")
    ),
    Cell(
        "Kaplan-Meier interval, ties", "asymptotic", pointwise("log-log", 0.25), (20, 1000), 10_000
    ),
    Cell("Hall-Wellner band", "asymptotic", hall_wellner, (20, 2000), 1200),
    Cell(
        "Brookmeyer-Crowley interval",
        "asymptotic",
        lambda rng, n: misses(curve(rng, n).quantile_interval(), MEDIAN),
        (20, 1000),
        6000,
    ),
    Cell("length-biased mean ± 1.96 errors", "asymptotic", length_biased_mean, (20, 1000), 6000),
]
