from functools import partial

import numpy as np

import estimand as es
from estimand import empirical

from battery import Call, counts, invariant, location, spread, two_columns

LEVELS = [0.1, 0.5, 0.75]


def censored(rng, n):
    return *counts(rng, n), np.append([1.0, 1], rng.random(n - 2) < 0.7)


def intervals(rng, n):
    left = rng.integers(1, 30, n) * 1.0
    return left, left + rng.integers(0, 6, n)


def quantiles(x, mass=None, name="weights", **options):
    method = "inverted_cdf" if mass is not None and name == "weights" else "linear"
    return es.quantile(x, LEVELS, method=method, **{name: mass}, **options)


def by_keyword(function, name):
    return lambda *arrays, **options: function(*arrays[:-1], **{name: arrays[-1]}, **options)


def present(ranks):
    """An omitted value keeps its place, with a rank of NaN."""
    return ranks if ranks.ndim > 1 or np.isnan(ranks).all() else ranks[~np.isnan(ranks)]


def on_grid(density):
    return density.grid(40).density


def curve(fit):
    return np.concatenate([fit.survival, *fit.confidence_interval(), *fit.confidence_band()])


LONG = 300_000

CALLS = [
    Call(
        es.quantile,
        np.transpose,
        quantiles,
        units=(location(0),),
        batch=partial(quantiles, axis=1),
        large=LONG,
    ),
    Call(es.quantile, run=partial(es.quantile, q=0.5), units=(location(0),), variant="median"),
    Call(
        es.quantile,
        np.transpose,
        quantiles,
        two_columns,
        (location(0), invariant(1, shifts=False)),
        batch=partial(quantiles, axis=1),
        large=LONG,
        variant="weights",
    ),
    Call(
        es.quantile,
        np.transpose,
        partial(quantiles, name="frequencies"),
        two_columns,
        (location(0),),
        batch=partial(quantiles, name="frequencies", axis=1),
        variant="frequencies",
    ),
    Call(
        es.order_statistics,
        np.transpose,
        partial(es.order_statistics, ranks=[1, 7]),
        units=(location(0),),
        batch=partial(es.order_statistics, ranks=[1, 7]),
        large=LONG,
    ),
    Call(
        es.rankdata,
        present,
        units=(invariant(0),),
        batch=partial(es.rankdata, axis=1),
        large=LONG,
    ),
    Call(es.ecdf, lambda F: np.array(F.confidence_band()), units=(invariant(0),), large=LONG),
    Call(
        es.ecdf,
        lambda F: F.quantile(LEVELS),
        data=two_columns,
        units=(location(0), invariant(1, shifts=False)),
        large=LONG,
        variant="weights",
    ),
    Call(es.kaplan_meier, curve, data=censored, units=(invariant(0),), large=LONG),
    Call(
        es.kaplan_meier,
        curve,
        by_keyword(es.kaplan_meier, "frequencies"),
        lambda rng, n: (*censored(rng, n), *counts(rng, n)),
        (invariant(0),),
        variant="frequencies",
    ),
    Call(
        empirical.turnbull,
        lambda fit: fit.loglik,
        data=intervals,
        units=(invariant(0, 1),),
        rtol=1e-8,
    ),
    Call(empirical.length_biased, lambda fit: fit.mean, units=(spread(0, shifts=False),)),
    Call(
        empirical.length_biased,
        lambda fit: fit.mean,
        data=censored,
        units=(spread(0, shifts=False),),
        rtol=1e-7,
        variant="censored",
    ),
    Call(
        empirical.grenander,
        lambda fit: fit.heights[[0, -1]],
        units=(spread(0, power=-1, shifts=False),),
        large=LONG,
    ),
    Call(
        empirical.grenander,
        lambda fit: fit.heights[[0, -1]],
        by_keyword(empirical.grenander, "weights"),
        two_columns,
        (invariant(1, shifts=False),),
        variant="weights",
    ),
    Call(
        empirical.kernel_density,
        on_grid,
        units=(spread(0, power=-1),),
        large=LONG,
        endless=lambda: empirical.kernel_density(np.arange(3e6), 1e6)(np.arange(2e4)),
    ),
    Call(
        empirical.kernel_density,
        on_grid,
        by_keyword(empirical.kernel_density, "weights"),
        two_columns,
        (spread(0, power=-1), invariant(1, shifts=False)),
        variant="weights",
    ),
    Call(
        empirical.quantile_estimate,
        lambda found: [found.quantile, *found.confidence_interval],
        units=(location(0),),
    ),
    Call(empirical.quantile_estimate, lambda found: found.se, units=(spread(0),), variant="error"),
    Call(
        empirical.uniform_order_cdf,
        run=lambda upper: empirical.uniform_order_cdf(upper, lower=np.full(len(upper), 0.1)),
        data=lambda rng, n: (np.ones(n),),
    ),
]
# They take laws and sizes. tests/empirical/test_evaluation.py has the methods that take points.
WITHOUT_DATA = ["quantile_coverage", "quantile_standard_error"]
