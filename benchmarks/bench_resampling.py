import functools
import importlib

import numpy as np
import scipy.stats

import estimand as es

from racing import Race, peer


class TestMean(Race):
    """Intervals are random, so they are compared in units of their width."""

    title, target, rtol = "bootstrap mean, n = 1e5, B = 2,000", 6, 0.1
    n, n_resamples, method, statistic = 10**5, 2000, "percentile", staticmethod(np.mean)

    def prepare(self, rng):
        self.x = rng.exponential(size=self.n)
        self.options = {"n_resamples": self.n_resamples, "method": self.method, "rng": 1}

    def error(self, answer):
        return np.abs(np.subtract(answer, self.expected)).max() / np.ptp(self.expected)

    def estimand(self):
        return es.bootstrap((self.x,), self.statistic, **self.options).confidence_interval

    @peer("SciPy")
    def scipy(self):
        options = {"batch": 10**6 // self.n, **self.options}
        return tuple(
            scipy.stats.bootstrap((self.x,), self.statistic, **options).confidence_interval
        )

    @functools.cached_property
    def series(self):
        return importlib.import_module("polars").Series(self.x)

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


class TestVariance(TestMean):
    title, target, n, method = "BCa variance, n = 5,000, B = 2,000", 2, 5000, "bca"
    statistic, rapidstats = staticmethod(np.var), None


class TestPythonStatistic(TestMean):
    title, target, n, method = "BCa of a Python function, n = 1,000, B = 2,000", 1, 1000, "bca"
    rapidstats = None

    @staticmethod
    def statistic(x, axis):
        return np.sqrt(x).mean(axis)
