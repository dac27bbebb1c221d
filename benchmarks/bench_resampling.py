"""Resampling."""

import functools
import importlib
import tracemalloc

import numpy as np
import pytest
import scipy.stats

import estimand as es

from racing import Race, note, peer


class TestMean(Race):
    """Intervals are random, so they are compared in units of their width."""

    title, target, rtol = "bootstrap mean, n = 1e5, B = 2,000", 6, 0.1
    n, n_resamples, method, statistic = 10**5, 2000, "percentile", staticmethod(np.mean)
    # What SciPy is given, where that is not `statistic`.
    function = None

    def samples(self, rng):
        return (rng.exponential(size=self.n),)

    def prepare(self, rng):
        self.data = self.samples(rng)
        self.options = {"n_resamples": self.n_resamples, "method": self.method, "rng": 1}
        self.options["paired"] = len(self.data) > 1

    def error(self, answer):
        return np.abs(np.subtract(answer, self.expected)).max() / np.ptp(self.expected)

    def estimand(self):
        return es.bootstrap(self.data, self.statistic, **self.options).confidence_interval

    @peer("SciPy")
    def scipy(self):
        # Its default of a single batch is slower, and needs gigabytes.
        options = {"batch": 10**6 // self.n, **self.options}
        result = scipy.stats.bootstrap(self.data, self.function or self.statistic, **options)
        return tuple(result.confidence_interval)

    @functools.cached_property
    def series(self):
        return importlib.import_module("polars").Series(self.data[0])

    @peer("rapidstats")
    def rapidstats(self):
        from rapidstats import Bootstrap

        return Bootstrap(self.n_resamples, method=self.method, seed=1).mean(self.series)[::2]


class TestBCaMean(TestMean):
    title, target, n, n_resamples, method = "BCa mean, n = 100, B = 9,999", 8, 100, 9999, "bca"
    rapidstats = None  # its BCa crashes the interpreter on this input, in version 0.4.2


class TestMedian(TestMean):
    title, target = "bootstrap median, n = 1e5, B = 2,000", 500
    statistic, rapidstats = staticmethod(np.median), None


def correlation(x, y, axis):
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


class TestCorrelation(TestBCaMean):
    title, target, n = "BCa correlation, n = 1e4, B = 9,999", 15, 10**4
    statistic, function = "pearson", staticmethod(correlation)

    def samples(self, rng):
        return tuple(rng.normal(size=(2, self.n)).cumsum(axis=0))


class TestSpearman(TestCorrelation):
    title, target, n, n_resamples = "BCa Spearman correlation, n = 1,000, B = 2,000", 2, 1000, 2000
    statistic = "spearman"

    @staticmethod
    def function(x, y, axis):
        return correlation(*(scipy.stats.rankdata(a, axis=axis) for a in (x, y)), axis)


class TestVariance(TestBCaMean):
    title, target, n, n_resamples = "BCa variance, n = 5,000, B = 2,000", 2, 5000, 2000
    statistic = staticmethod(np.var)


class TestTrimmedMean(TestVariance):
    title = "BCa trimmed mean, n = 5,000, B = 2,000"
    statistic = functools.partial(scipy.stats.trim_mean, proportiontocut=0.1)


class TestPythonStatistic(TestVariance):
    title, target, n = "BCa of a Python function, n = 1,000, B = 2,000", 1, 1000

    @staticmethod
    def statistic(x, axis):
        return np.sqrt(x).mean(axis)


def mean_difference(x, y, axis):
    return x.mean(axis) - y.mean(axis)


class TestPermutation(Race):
    title, target, rtol = "permutation test of means, n = 1e4, B = 9,999", 15, 0.05
    n, statistic = 10**4, "mean_difference"

    def prepare(self, rng):
        self.data = np.split(rng.exponential(size=self.n), [self.n * 2 // 5])

    def error(self, answer):
        return abs(answer - self.expected)

    def estimand(self):
        return es.permutation_test(self.data, self.statistic, rng=1).pvalue

    @peer("SciPy")
    def scipy(self):
        batch = 10**6 // self.n
        return scipy.stats.permutation_test(self.data, mean_difference, batch=batch, rng=1).pvalue


class TestPythonPermutation(TestPermutation):
    title, target = "permutation test of a Python function, n = 200, B = 9,999", 1
    n, statistic = 200, staticmethod(mean_difference)


class TestRefits(Race):
    title, target, rtol = "2,000 bootstrap refits of a logit, 1,000 x 5", 20, 0.1

    def prepare(self, rng):
        self.X = rng.normal(size=(1000, 5))
        self.y = 1.0 * (rng.logistic(size=1000) < 0.3 + self.X @ rng.normal(0, 0.5, 5))
        self.with_ones = np.c_[np.ones(1000), self.X]

    def estimand(self):
        fit = es.glm(self.X, self.y, family="binomial")
        return es.bootstrap(fit, n_resamples=2000, rng=1).standard_error

    def loop(self, refit):
        resamples = np.random.default_rng(1).integers(1000, size=(2000, 1000))
        return np.std([refit(self.with_ones.take(i, 0), self.y[i]) for i in resamples], axis=0)

    @peer("rustystats loop")
    def rustystats(self):
        from rustystats._rustystats import fit_glm_py

        return self.loop(lambda X, y: fit_glm_py(y, X, "binomial", "logit").params)

    @peer("statsmodels loop")
    def statsmodels(self):
        from statsmodels.api import Logit

        start = Logit(self.y, self.with_ones).fit(disp=0).params
        return self.loop(lambda X, y: Logit(y, X).fit(start, disp=0).params)


@pytest.mark.parametrize("statistic", ["mean", "median"])
class TestMemory:
    def test_bca_at_ten_million(self, statistic):
        x = np.random.default_rng(2027).exponential(size=10**7)
        tracemalloc.start()
        es.bootstrap((x,), statistic, n_resamples=199, rng=1)
        extra = tracemalloc.get_traced_memory()[1] / x.nbytes
        tracemalloc.stop()
        note(f"BCa {statistic}, n = 1e7", f"extra memory {extra:.2f} times the data")
        assert extra < 3
