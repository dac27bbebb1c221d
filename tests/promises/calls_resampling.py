from functools import partial

import numpy as np

import estimand as es
from estimand import resampling

from battery import Call, counts, design, invariant, location, spread, two_columns


def ends(result):
    return np.stack(result.confidence_interval, axis=-1)


def pvalue(result):
    return result.pvalue


def error(result):
    return result.standard_error


def of_samples(function, read, statistic, units, data=counts, variant="", **fields):
    options = {"n_resamples": 199} if function in (es.bootstrap, es.permutation_test) else {}
    options |= fields.pop("options", {})

    def run(*samples, **given):
        return function(samples, statistic, **options, **given)

    batch = partial(run, axis=-1)
    name = f"{getattr(statistic, '__name__', statistic)} {variant}"
    return Call(function, read, run, data, (units,), batch=batch, variant=name, **fields)


def midrange(x, axis=-1):
    return (x.max(axis) + x.min(axis)) / 2 + x.mean(axis) - np.median(x, axis)


LONG = np.random.default_rng(0).normal(size=200_000)
BLOCKS = {"scheme": resampling.MovingBlocks(3)}


def of_fit(scheme):
    def run(X, y, **options):
        fit = es.lm(X, y, nan_policy=options.pop("nan_policy", "raise"))
        return es.bootstrap(fit, n_resamples=99, scheme=scheme, **options)

    units = (spread(1, shifts=False),)
    return Call(es.bootstrap, error, run, design, units, variant=scheme, signature=run_signature)


def run_signature(rng, workers, nan_policy="raise"):
    """The options of a fit and its bootstrap together."""


def band(time, **options):
    curve = es.kaplan_meier(time, np.arange(len(time)) % 4 > 0)
    return resampling.bootstrap_band(curve, n_resamples=49, **options)


CALLS = [
    of_samples(
        es.bootstrap,
        ends,
        np.mean,
        location(0),
        large=30_000,
        endless=lambda: es.bootstrap((LONG,), np.mean, n_resamples=10**7),
    ),
    of_samples(es.bootstrap, ends, np.median, location(0)),
    of_samples(
        es.bootstrap,
        ends,
        np.std,
        spread(0),
        variant="studentized",
        options={"method": "studentized"},
    ),
    of_samples(es.bootstrap, ends, "trimmed_mean", location(0)),
    of_samples(es.bootstrap, ends, "pearson", invariant(0), two_columns),
    of_samples(es.bootstrap, ends, "spearman", invariant(1), two_columns),
    of_samples(es.bootstrap, ends, "mean_difference", spread(0, 1), two_columns, paired=False),
    of_samples(es.bootstrap, ends, np.mean, location(0), variant="blocks", options=BLOCKS),
    of_samples(es.bootstrap, ends, midrange, location(0), large=300),
    *map(of_fit, ("pairs", "residual", "wild")),
    of_samples(
        es.permutation_test,
        pvalue,
        "welch_t",
        invariant(0, 1),
        two_columns,
        paired=False,
        endless=lambda: es.permutation_test((LONG, LONG), "mean_difference", n_resamples=10**7),
    ),
    of_samples(es.permutation_test, pvalue, "pearson", invariant(0), two_columns),
    of_samples(es.jackknife, error, np.var, spread(0, power=2)),
    of_samples(
        es.jackknife,
        error,
        midrange,
        spread(0),
        large=300,
        endless=lambda: es.jackknife((LONG,), midrange),
    ),
    of_samples(resampling.influence, error, np.mean, spread(0), rtol=1e-7),
    Call(
        es.monte_carlo_test,
        pvalue,
        lambda x, rng, **options: es.monte_carlo_test(
            x,
            partial(np.random.default_rng(rng).normal, 30, 17),
            np.mean,
            n_resamples=99,
            **options,
        ),
    ),
    Call(
        resampling.u_statistic,
        lambda result: [result.statistic, result.standard_error],
        partial(resampling.u_statistic, kernel=lambda x, y: abs(x - y)),
        units=(spread(0),),
        endless=lambda: resampling.u_statistic(LONG, np.multiply, n_subsets=10**10),
    ),
    Call(
        resampling.bootstrap_band,
        lambda band: band.radius,
        band,
        units=(invariant(0, shifts=False),),
    ),
]
WITHOUT_DATA = []
