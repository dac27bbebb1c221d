from functools import partial

import numpy as np
from scipy import stats

import estimand as es

from wide.cases import Case, one_sample, two_samples

MODERATE = (30, 1000, 100_000)


def resamples(x):
    """As many as let a peer finish."""
    return 9999 if len(x) <= 30 else 999 if len(x) <= 1000 else 39


def pearson(x, y, axis):
    return stats.pearsonr(x, y, axis=axis).statistic


def bootstrap(name, statistic, theirs, data=one_sample, method="percentile", axis=0, **fields):
    def call(function, statistic, *samples):
        options = {"paired": theirs is pearson, "method": method, "axis": axis, "rng": 1}
        return function(
            samples, statistic, n_resamples=resamples(samples[0]), **options
        ).standard_error

    peers = {"SciPy": partial(call, stats.bootstrap, theirs)}
    peers |= fields.pop("peers", {})
    fields = {"sizes": MODERATE, "rtol": 0.6} | fields
    return Case(f"bootstrap, {name}", data, partial(call, es.bootstrap, statistic), peers, **fields)


def by_rapidstats(x):
    import rapidstats

    return rapidstats.Bootstrap(resamples(x), method="percentile", seed=1).mean(x)


def difference(x, y, axis):
    return x.mean(axis) - y.mean(axis)


def midhinge(x, axis):
    return np.quantile(x, [0.25, 0.75], axis=axis).mean(axis=0)


def permutation(name, statistic, theirs, kind="independent", **fields):
    def call(function, statistic, *samples):
        count = resamples(samples[0])
        return function(
            samples, statistic, permutation_type=kind, n_resamples=count, rng=1
        ).statistic

    peers = {"SciPy": partial(call, stats.permutation_test, theirs)}
    ours = partial(call, es.permutation_test, statistic)
    return Case(f"permutation_test, {name}", two_samples, ours, peers, sizes=MODERATE, **fields)


def monte_carlo(function, x):
    return function(x, np.random.default_rng(1).normal, np.var, n_resamples=resamples(x)).statistic


def jackknife_by_hand(x):
    x = np.asarray(x)
    values = np.array([np.delete(x, i).var() for i in range(len(x))])
    return values.std() * np.sqrt(len(x) - 1)


def compiled_mean():
    import numba

    signature = "float64(CPointer(float64), intp, voidptr)"
    return numba.cfunc(signature)(lambda x, n, _: numba.carray(x, n).mean())


def gini_by_hand(x):
    x = np.asarray(x)
    return np.abs(x[:, None] - x).sum() / len(x) / (len(x) - 1)


def of_fit(scheme, X, y):
    return es.bootstrap(es.lm(X, y), scheme=scheme, n_resamples=199, rng=1).standard_error


def pairs_by_hand(X, y):
    rows = np.random.default_rng(1).integers(len(y), size=(199, len(y)))
    X, y = np.insert(np.asarray(X), 0, 1, axis=1), np.asarray(y)
    return np.std([np.linalg.lstsq(X[r], y[r])[0] for r in rows], axis=0)


def regression(draw, rng, n):
    return draw((n, 2)), rng.normal(size=n)


CASES = [
    # rapidstats overflows its stack on 9,999 resamples of a short sample.
    bootstrap("mean of a short sample", np.mean, np.mean, sizes=(30,)),
    bootstrap(
        "mean",
        np.mean,
        np.mean,
        peers={"rapidstats": by_rapidstats},
        sizes=(1000, 10**5, 10**7),
        limits={"SciPy": 10**5},
    ),
    bootstrap("mean, BCa", np.mean, np.mean, method="bca", limits={"SciPy": 1000}),
    bootstrap("median", np.median, np.median, rtol=None),
    bootstrap("standard deviation", np.std, np.std, shapes=("ties", "sorted")),
    bootstrap("correlation", "pearson", pearson, two_samples),
    bootstrap("difference of means", "mean_difference", difference, two_samples),
    bootstrap(
        "a batch of 10 means",
        np.mean,
        np.mean,
        lambda draw, rng, n: (draw((n, 10)),),
        sizes=(30, 1000),
        ways=("float32", "Fortran order"),
    ),
    bootstrap("compiled callback", compiled_mean(), np.mean),
    bootstrap(
        "Python statistic",
        midhinge,
        midhinge,
        target=1,
        rtol=None,
        cause="two thirds of the time is in the statistic, for both",
    ),
    Case(
        "bootstrap of a fit, pairs",
        regression,
        partial(of_fit, "pairs"),
        {"NumPy loop": pairs_by_hand},
        sizes=(30, 1000, 10_000),
        rtol=0.6,
    ),
    Case(
        "bootstrap of a fit, wild",
        regression,
        partial(of_fit, "wild"),
        sizes=MODERATE,
        shapes=(),
        ways=(),
    ),
    permutation("means", "mean_difference", difference),
    permutation("paired means", "mean_difference", difference, "samples"),
    permutation("correlation", "pearson", pearson, "pairings"),
    permutation("Python statistic", difference, difference, target=1),
    Case(
        "monte_carlo_test",
        one_sample,
        partial(monte_carlo, es.monte_carlo_test),
        {"SciPy": partial(monte_carlo, stats.monte_carlo_test)},
        sizes=MODERATE,
        target=1,
        shapes=(),
        cause="both spend most on `rvs`; ours also centres and scales each sample",
    ),
    Case(
        "jackknife, variance",
        one_sample,
        lambda x: es.jackknife((x,), np.var).standard_error,
        {"NumPy loop": jackknife_by_hand},
        limits={"NumPy loop": 1000},
    ),
    Case(
        "influence, variance",
        one_sample,
        lambda x: es.resampling.influence((x,), np.var),
        shapes=(),
        ways=(),
    ),
    Case(
        "u_statistic, Python kernel",
        one_sample,
        lambda x: es.resampling.u_statistic(x, lambda a, b: abs(a - b)).statistic,
        {"NumPy broadcast": gini_by_hand},
        sizes=(30, 1000),
        target=1,
        cause="ours also gives each row's influence and a standard error",
    ),
]
