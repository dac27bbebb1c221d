import functools
from importlib import import_module

import numpy as np
from scipy import optimize, stats

import estimand as es
from estimand import empirical

from wide.cases import SIZES, Case, one_sample, two_samples

QUARTILES, PERCENTILES = [0.25, 0.5, 0.75], np.arange(1, 100) / 100
UP_TO_1E6 = (*SIZES[:3], 10**6)


def polars(x):
    """The series shares the array's memory."""
    return import_module("polars").Series(np.asarray(x))


def by_sorting(x, q, axis=-1):
    ordered = np.moveaxis(np.sort(x, axis=axis), axis, 0)
    fraction, rank = np.modf(np.multiply(q, len(ordered) - 1))
    low, high = ordered[rank.astype(int)], ordered[rank.astype(int) + 1]
    return low + fraction * (high - low)


def by_partition(x):
    middle = x.shape[-1] // 2
    parted = np.partition(x, middle)
    return (parted[..., middle] + parted[..., :middle].max(axis=-1)) / 2


def rows(draw, rng, n):
    return (draw((30, n // 30)).T.copy(),)


def weighted(draw, rng, n):
    return draw(n), rng.random(n)


def counted(draw, rng, n):
    return draw(n), rng.integers(1, 4, n)


def censored(draw, rng, n):
    return np.exp(draw(n) / 4), rng.random(n) < 0.7


def positive(draw, rng, n):
    return (np.abs(draw(n)) + 0.01,)


def inspected(draw, rng, n):
    life = np.abs(draw(n))
    return np.maximum(life - rng.random(n), 0).round(2), (life + rng.random(n)).round(2) + 0.005


def statsmodels_curve(time, event):
    fit = import_module("statsmodels.duration.survfunc").SurvfuncRight(time, event)
    return fit.surv_prob[:9], fit.surv_prob_se[:9]


def our_curve(time, event):
    fit = es.kaplan_meier(time, event)
    return fit.survival[:9], fit.se[:9]


def scipy_interval(time, event):
    data = stats.CensoredData.right_censored(time, ~np.asarray(event))
    return [end.evaluate(1) for end in stats.ecdf(data).sf.confidence_interval(method="log-log")]


def numpy_band(x):
    counts = np.unique(x, return_counts=True)[1]
    shares, radius = counts.cumsum() / len(x), np.sqrt(np.log(40) / (2 * len(x)))
    return np.maximum(shares - radius, 0), np.minimum(shares + radius, 1)


def isotonic_density(x):
    gaps = np.diff(np.sort(x), prepend=0)
    return 1 / (len(x) * optimize.isotonic_regression(gaps).x[-1])


def numpy_length_biased(x):
    times, counts = np.unique(x, return_counts=True)
    masses = counts / times
    masses /= masses.sum()
    mean = masses @ times
    return mean, np.linalg.norm((times - mean) * masses / np.sqrt(counts)), 1 - masses.cumsum()[0]


def our_length_biased(x):
    fit = empirical.length_biased(x)
    return fit.mean, fit.mean_se, fit.survival[0]


def statsmodels_density(x):
    kdensityfft = import_module("statsmodels.nonparametric.kde").kdensityfft
    return kdensityfft(np.asarray(x, dtype=float), bw="silverman", gridsize=1024)[0]


def scipy_median(x):
    """Without the standard error, which SciPy lacks."""
    return stats.quantile_test(x, q=0).confidence_interval()


ORDER_LAW = empirical.OrderStatisticLaw(stats.Normal(), 9, 3)
RANGE_LAW = empirical.RangeLaw(stats.Normal(), 5)


@functools.cache
def scipy_order_law():
    return stats.order_statistic(stats.Normal(), r=3, n=9)


CASES = [
    Case(
        "quantile, median",
        one_sample,
        lambda x: es.quantile(x, 0.5),
        {"np.partition": by_partition, "Polars": lambda x: polars(x).median()},
        cause="a call of 1 to 2 µs; float32 is widened first",
    ),
    Case(
        "quantile, 99 percentiles",
        one_sample,
        lambda x: es.quantile(x, PERCENTILES),
        {"np.sort": lambda x: by_sorting(x, PERCENTILES)},
        cause="below n = 262,144 both spend their time in np.sort",
    ),
    Case(
        "quantile, medians of rows of 30",
        rows,
        lambda x: es.quantile(x, 0.5, axis=1),
        {"np.sort": lambda x: by_sorting(x, 0.5)},
        sizes=SIZES[1:],
        ways=("float32", "Fortran order"),
        cause="a sorting network only matches np.sort on one thread",
    ),
    Case(
        "quantile, medians of rows of 1,000",
        lambda draw, rng, n: (draw((n // 1000, 1000)),),
        lambda x: es.quantile(x, 0.5, axis=1),
        {"np.partition": by_partition},
        sizes=SIZES[2:],
        ways=("float32",),
        cause="one thread below n = 131,072, against NumPy's vector partition",
    ),
    Case(
        "quantile, weights",
        weighted,
        lambda x, w: es.quantile(x, QUARTILES, weights=w, method="inverted_cdf"),
        {"NumPy": lambda x, w: np.quantile(x, QUARTILES, weights=w, method="inverted_cdf")},
        sizes=UP_TO_1E6,
    ),
    Case(
        "quantile, frequencies",
        counted,
        lambda x, f: es.quantile(x, QUARTILES, frequencies=f),
        {"NumPy": lambda x, f: np.quantile(np.repeat(x, f), QUARTILES)},
        sizes=UP_TO_1E6,
        cause="np.argsort of a short sample",
    ),
    Case(
        "order_statistics",
        one_sample,
        lambda x: es.order_statistics(x, len(x) // 3),
        {"np.partition": lambda x: np.partition(x, len(x) // 3 - 1)[len(x) // 3 - 1]},
        cause="a call of 1 to 2 µs; float32 is widened first",
    ),
    Case(
        "rankdata",
        one_sample,
        es.rankdata,
        {"SciPy": stats.rankdata, "Polars": lambda x: polars(x).rank().to_numpy()},
        sizes=UP_TO_1E6,
    ),
    Case(
        "ecdf, at as many points",
        two_samples,
        lambda x, t: es.ecdf(x)(t),
        {"NumPy": lambda x, t: np.sort(x).searchsorted(t, side="right") / len(x)},
        sizes=UP_TO_1E6,
        cause="4 µs of checks and objects, beside two bare NumPy calls",
    ),
    Case(
        "ecdf, band",
        one_sample,
        lambda x: es.ecdf(x).confidence_band(),
        {"NumPy": numpy_band},
        sizes=UP_TO_1E6,
        cause="both spend their time in np.sort and in fresh arrays",
    ),
    Case(
        "kaplan_meier",
        censored,
        our_curve,
        {"statsmodels": statsmodels_curve},
        sizes=UP_TO_1E6,
    ),
    Case(
        "kaplan_meier, interval",
        censored,
        lambda time, event: es.kaplan_meier(time, event).confidence_interval(1),
        {"SciPy": scipy_interval},
        sizes=UP_TO_1E6,
    ),
    Case(
        "turnbull",
        inspected,
        lambda left, right: empirical.turnbull(left, right).loglik,
        {"lifelines": lambda *ends: import_module("lifelines.fitters.npmle").npmle(*ends)},
        sizes=SIZES[:3],
        rtol=None,
        limits={"lifelines": 30},
    ),
    Case(
        "length_biased",
        positive,
        our_length_biased,
        {"NumPy": numpy_length_biased},
        sizes=UP_TO_1E6,
        target=1,
        cause="checks and the curve's other fields, beside a bare formula",
    ),
    Case(
        "length_biased, censored",
        censored,
        lambda time, event: empirical.length_biased(time, event).mean,
        sizes=(30, 1000, 20_000),
        ways=(),
    ),
    Case(
        "grenander",
        positive,
        lambda x: empirical.grenander(x).heights[-1],
        {"SciPy": isotonic_density},
        sizes=UP_TO_1E6,
        cause="both spend their time in np.sort",
    ),
    Case(
        "kernel_density, on a grid",
        one_sample,
        lambda x: empirical.kernel_density(x).grid().density,
        {
            "statsmodels": statsmodels_density,
            "KDEpy": lambda x: import_module("KDEpy").FFTKDE(bw="silverman").fit(np.asarray(x))(),
        },
        sizes=UP_TO_1E6,
        rtol=None,
        cause="a lattice fine enough for the stated error, which peers lack",
    ),
    Case(
        "kernel_density, at 99 points",
        one_sample,
        lambda x: empirical.kernel_density(x, 0.2 * np.std(x, ddof=1))(PERCENTILES),
        {"SciPy": lambda x: stats.gaussian_kde(x, 0.2)(PERCENTILES)},
        sizes=SIZES[:3],
    ),
    Case(
        "quantile_estimate",
        one_sample,
        lambda x: empirical.quantile_estimate(x).confidence_interval,
        {"SciPy": scipy_median},
        sizes=UP_TO_1E6,
    ),
    Case(
        "uniform_order_cdf",
        lambda draw, rng, n: (np.arange(1, n + 1) / n + n**-0.5,),
        empirical.uniform_order_cdf,
        sizes=(30, 1000, 10_000),
        shapes=(),
        ways=(),
    ),
    Case(
        "OrderStatisticLaw.cdf",
        one_sample,
        ORDER_LAW.cdf,
        {"SciPy": lambda x: scipy_order_law().cdf(x)},
        sizes=SIZES[:3],
        target=1,
        cause="both spend their time in SciPy's incomplete beta function",
    ),
    Case(
        "RangeLaw.cdf",
        positive,
        RANGE_LAW.cdf,
        {"SciPy": lambda w: stats.studentized_range.cdf(w, 5, np.inf)},
        sizes=(30, 300),
        shapes=(),
        ways=(),
        target=1,
        cause="quadrature for any parent; SciPy's is compiled for the normal",
    ),
]
