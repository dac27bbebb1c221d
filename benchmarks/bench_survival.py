"""Survival and order statistics."""

import functools
import importlib

import numpy as np
import scipy.stats

import estimand as es

from racing import Race, TimedElsewhere, peer


def censored(rng, n):
    life, leaving = rng.weibull(1.5, n), rng.exponential(2, n)
    return np.minimum(life, leaving), life <= leaving


class TestKaplanMeier(Race):
    title, n = "Kaplan-Meier, n = 5e5", 500_000
    at = np.array([0.2, 0.5, 1.0])

    def prepare(self, rng):
        self.time, self.event = censored(rng, self.n)

    def estimand(self):
        return es.kaplan_meier(self.time, self.event)(self.at)

    @peer("SciPy")
    def scipy(self):
        data = scipy.stats.CensoredData.right_censored(self.time, ~self.event)
        return scipy.stats.ecdf(data).sf.evaluate(self.at)

    @peer("statsmodels")
    def statsmodels(self):
        module = importlib.import_module("statsmodels.duration.survfunc")
        fit = module.SurvfuncRight(self.time, self.event)
        return fit.surv_prob[fit.surv_times.searchsorted(self.at, side="right") - 1]

    @peer("lifelines")
    def lifelines(self):
        fitter = importlib.import_module("lifelines").KaplanMeierFitter()
        return fitter.fit(self.time, self.event).predict(self.at).to_numpy()


class TestKaplanMeierTied(TestKaplanMeier):
    title = "Kaplan-Meier, n = 5e5, whole days"

    def prepare(self, rng):
        super().prepare(rng)
        self.time = np.ceil(self.time * 365) / 365


class TestKaplanMeierSmall(TestKaplanMeier):
    title, n = "Kaplan-Meier, n = 60", 60


class TestLogRank(Race):
    title, n = "log-rank test, n = 3e5", 300_000

    def prepare(self, rng):
        self.time, self.event = censored(rng, self.n)
        self.group = rng.integers(2, size=self.n)

    def estimand(self):
        return es.hypotests.logrank(self.time, self.event, self.group).statistic

    @peer("SciPy")
    def scipy(self):
        arms = (
            scipy.stats.CensoredData.right_censored(self.time[rows], ~self.event[rows])
            for rows in (self.group == 0, self.group == 1)
        )
        return scipy.stats.logrank(*arms).statistic ** 2

    @peer("statsmodels")
    def statsmodels(self):
        module = importlib.import_module("statsmodels.duration.survfunc")
        return module.survdiff(self.time, self.event, self.group)[0]


class TestLogRankSmall(TestLogRank):
    title, n = "log-rank test, n = 60", 60


class TestTurnbull(Race):
    title, n, rtol = "Turnbull, n = 300, to the maximum", 300, 1e-6

    def prepare(self, rng):
        life = rng.gamma(2, size=self.n)
        self.left = np.maximum(life - rng.exponential(size=self.n), 0).round(2)
        self.right = (life + 0.01 + rng.exponential(size=self.n)).round(2) + 0.005

    def truth(self):
        """Plain EM, with mass allowed at every right end."""
        ends = np.unique(self.right)
        inside = (self.left[:, None] < ends) & (ends <= self.right[:, None])
        inside, masses = inside.astype(float), np.full(len(ends), 1 / len(ends))
        for _ in range(30_000):
            masses = np.maximum(masses * ((1 / (inside @ masses)) @ inside) / self.n, 1e-100)
        return np.log(inside @ masses).sum()

    def estimand(self):
        return es.empirical.turnbull(self.left, self.right).loglik

    @peer("lifelines")
    def lifelines(self):
        npmle = importlib.import_module("lifelines.fitters.npmle").npmle
        masses, intervals = npmle(self.left, self.right)
        ends = np.array([interval.right for interval in intervals])
        return np.log(((self.left[:, None] < ends) & (ends <= self.right[:, None])) @ masses).sum()


class TestGrenander(Race):
    title, n = "Grenander, n = 1e6", 10**6

    def prepare(self, rng):
        self.x = rng.exponential(size=self.n)

    def estimand(self):
        return es.empirical.grenander(self.x).heights[-1]

    @peer("np.sort and SciPy's isotonic regression")
    def scipy(self):
        gaps = np.diff(np.sort(self.x), prepend=0)
        return 1 / (self.n * scipy.optimize.isotonic_regression(gaps).x[-1])


class TestGrenanderSmall(TestGrenander):
    title, n = "Grenander, n = 100", 100


class TestDensityGrid(Race):
    title, n, rtol = "kernel density on a grid of 1,024, n = 1e6", 10**6, 1e-4

    def prepare(self, rng):
        self.x = rng.normal(size=self.n)
        self.width = 0.9 * self.n**-0.2
        self.limits = self.x.min() - 4 * self.width, self.x.max() + 4 * self.width

    @functools.cached_property
    def grid(self):
        return np.linspace(*self.limits, 1024)

    def truth(self):
        return [scipy.stats.norm.pdf(self.x, t, self.width).mean() for t in self.grid[::32]]

    def estimand(self):
        return es.empirical.kernel_density(self.x, self.width).grid().density[::32]

    @peer("KDEpy")
    def kdepy(self):
        return importlib.import_module("KDEpy").FFTKDE(bw=self.width).fit(self.x)(self.grid)[::32]

    @peer("statsmodels")
    def statsmodels(self):
        kdensityfft = importlib.import_module("statsmodels.nonparametric.kde").kdensityfft
        return kdensityfft(self.x, bw=self.width, gridsize=1024, cut=4)[0][::32]

    @peer("R density")
    def r(self):
        low, high = map(float, self.limits)
        call = f"density(x, {self.width!r}, n=1024, from={low!r}, to={high!r})$y[seq(1, 1024, 32)]"
        return TimedElsewhere(call, x=self.x)


class TestDensityGridSmall(TestDensityGrid):
    title, n = "kernel density on a grid of 1,024, n = 200", 200


class TestDensityExact(Race):
    title = "kernel density, exact, n = 2e4 at 500 points"

    def prepare(self, rng):
        self.x, self.t = rng.normal(size=20_000), rng.normal(size=500)

    def estimand(self):
        return es.empirical.kernel_density(self.x, 0.2 * self.x.std(ddof=1))(self.t)

    @peer("SciPy")
    def scipy(self):
        return scipy.stats.gaussian_kde(self.x, 0.2)(self.t)
