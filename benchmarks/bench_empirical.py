"""Quantiles and the ECDF."""

import functools
import importlib

import numpy as np
import scipy.stats

import estimand as es

from racing import Race, peer


class TestMedian(Race):
    title, target, n = "median, n = 1e7", 3, 10**7

    def prepare(self, rng):
        self.x = rng.normal(size=self.n)

    @functools.cached_property
    def series(self):
        return importlib.import_module("polars").Series(self.x)

    def estimand(self):
        return es.quantile(self.x, 0.5)

    @peer("np.median")
    def numpy(self):
        return np.median(self.x)

    @peer("np.partition")
    def partition(self):
        parted = np.partition(self.x, self.n // 2)
        return (parted[self.n // 2] + parted[: self.n // 2].max()) / 2

    @peer("Polars")
    def polars(self):
        return self.series.median()


class TestMedianTied(TestMedian):
    title = "median, n = 1e7, Poisson counts"

    def prepare(self, rng):
        self.x = rng.poisson(4, self.n).astype(float)


class TestMedianSorted(TestMedian):
    title = "median, n = 8e6, sorted, heavy tails"
    n = 8 * 10**6

    def prepare(self, rng):
        self.x = np.sort(rng.standard_cauchy(self.n))


class TestPercentiles(Race):
    title, n = "99 percentiles, n = 1e7", 10**7
    q = np.arange(1, 100) / 100

    def prepare(self, rng):
        self.x = rng.normal(size=self.n)

    def estimand(self):
        return es.quantile(self.x, self.q)

    @peer("np.quantile")
    def numpy(self):
        return np.quantile(self.x, self.q)

    @peer("np.sort")
    def sort(self):
        ordered = np.sort(self.x)
        fraction, rank = np.modf(self.q * (self.n - 1))
        low, high = ordered[rank.astype(int)], ordered[rank.astype(int) + 1]
        return low + fraction * (high - low)


class TestPercentilesSkewed(TestPercentiles):
    title = "99 percentiles, n = 1e7, log-normal, rounded"

    def prepare(self, rng):
        self.x = rng.lognormal(3, 2, self.n).round()


class TestPercentilesTied(TestPercentiles):
    title = "99 percentiles, n = 1e7, Poisson counts"
    prepare = TestMedianTied.prepare


class TestECDF(Race):
    title = "ECDF of 1e7 points at 1e6 points"

    def prepare(self, rng):
        self.x, self.t = rng.normal(size=10**7), rng.normal(size=10**6)

    def estimand(self):
        return es.ecdf(self.x)(self.t)

    @peer("NumPy, sorting the queries")
    def numpy(self):
        order, out = np.argsort(self.t), np.empty(len(self.t))
        out[order] = np.searchsorted(np.sort(self.x), self.t[order], side="right")
        return out / len(self.x)

    @peer("SciPy")
    def scipy(self):
        return scipy.stats.ecdf(self.x).cdf.evaluate(self.t)


class TestECDFTied(TestECDF):
    title = "ECDF of 1e7 points at 1e6 points, log-normal, rounded"
    scipy = None

    def prepare(self, rng):
        self.x, self.t = rng.lognormal(3, 2, 10**7).round(), rng.lognormal(3, 2, 10**6)
