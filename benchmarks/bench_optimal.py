"""Optimal tests."""

import importlib

import numpy as np
import pandas as pd
import scipy.stats

import estimand as es

from racing import Race, peer


class TestBinomial(Race):
    title, k, n, side = "binomial test, n = 30", 14, 30, "two-sided"

    def prepare(self, rng):
        self.p = 0.3

    def estimand(self):
        return es.hypotests.binomial_test(self.k, self.n, self.p, alternative=self.side).pvalue

    @peer("SciPy")
    def scipy(self):
        return scipy.stats.binomtest(self.k, self.n, self.p, self.side).pvalue


class TestBinomialOneSided(TestBinomial):
    title, side = "binomial test, one-sided, n = 30", "greater"


class TestBinomialLarge(TestBinomial):
    title, k, n = "binomial test, n = 1e7", 3_002_000, 10**7


class TestBinomialBatch(Race):
    title = "500 binomial tests, n = 200"

    def prepare(self, rng):
        self.k = rng.binomial(200, 0.3, 500)

    def estimand(self):
        return es.hypotests.binomial_test(self.k, 200, 0.3).pvalue

    @peer("SciPy loop")
    def scipy(self):
        return [scipy.stats.binomtest(k, 200, 0.3).pvalue for k in self.k]


class TestChiSquare(Race):
    title, shape = "chi-square test, 6 cells", (6,)

    def prepare(self, rng):
        self.counts = rng.poisson(30, self.shape)

    def estimand(self):
        return es.hypotests.chi_square_test(self.counts).pvalue

    @peer("SciPy")
    def scipy(self):
        return scipy.stats.chisquare(self.counts, axis=-1).pvalue


class TestChiSquareLarge(TestChiSquare):
    title, shape = "chi-square test, 1e6 cells", (10**6,)


class TestChiSquareBatch(TestChiSquare):
    title, shape = "1e5 chi-square tests of 6 cells", (10**5, 6)


class TestIndependence(Race):
    title, shape = "independence test, 3 x 4", (3, 4)

    def prepare(self, rng):
        self.table = rng.poisson(30, self.shape)

    def estimand(self):
        return es.hypotests.independence_test(self.table).pvalue

    @peer("SciPy")
    def scipy(self):
        return scipy.stats.chi2_contingency(self.table, correction=False).pvalue


class TestIndependenceLarge(TestIndependence):
    title, shape = "independence test, 1,000 x 1,000", (1000, 1000)


class TestLilliefors(Race):
    title, n, size, statistic = "KS test of a fitted normal, n = 50, B = 9,999", 50, 9999, "ks"
    law = scipy.stats.norm

    def prepare(self, rng):
        self.x = self.law.rvs(size=self.n, random_state=rng)

    def estimand(self):
        options = {"statistic": self.statistic, "n_resamples": self.size}
        return es.hypotests.goodness_of_fit(self.law, self.x, **options).statistic

    @peer("SciPy")
    def scipy(self):
        options = {"statistic": self.statistic, "n_mc_samples": self.size}
        return scipy.stats.goodness_of_fit(self.law, self.x, **options).statistic


class TestLillieforsLarge(TestLilliefors):
    title, n, size, statistic = "CvM test of a fitted normal, n = 5,000, B = 999", 5000, 999, "cvm"


class TestFittedExponential(TestLilliefors):
    title, law = "KS test of a fitted exponential, n = 50, B = 9,999", scipy.stats.expon


class TestFittedLogistic(TestLilliefors):
    title, law, size = "KS test of a fitted logistic, n = 50, B = 499", scipy.stats.logistic, 499
    # The time is all in SciPy's fit.
    target, rtol = 1, 1e-6


class TestTukey(Race):
    title, k, n, rtol = "Tukey's pairwise p-values, 4 groups of 10", 4, 10, 1e-8

    def prepare(self, rng):
        self.y = rng.normal(size=(self.k, self.n))
        self.group = np.repeat(np.arange(self.k), self.n)

    def estimand(self):
        return es.hypotests.anova(self.y.ravel(), self.group).contrasts().pvalue

    @peer("SciPy")
    def scipy(self):
        return scipy.stats.tukey_hsd(*self.y).pvalue[np.triu_indices(self.k, 1)]


class TestTukeyLarge(TestTukey):
    title, k, n = "Tukey's pairwise p-values, 8 groups of 1e4", 8, 10_000


class TestAnova(Race):
    title, n = "unbalanced 3 x 4 analysis of variance, type II, n = 100", 100

    def prepare(self, rng):
        a, b = rng.choice(list("pqr"), self.n), rng.choice(list("wxyz"), self.n)
        self.data = pd.DataFrame({"a": a, "b": b, "y": rng.normal(size=self.n)})

    def estimand(self):
        return es.hypotests.anova("y", ["a", "b"], data=self.data, kind="marginal").statistic

    @peer("statsmodels")
    def statsmodels(self):
        api = importlib.import_module("statsmodels.api")
        return api.stats.anova_lm(api.OLS.from_formula("y ~ a * b", self.data).fit(), typ=2)["F"][
            :3
        ]


class TestAnovaLarge(TestAnova):
    title, n = "unbalanced 3 x 4 analysis of variance, type II, n = 2e5", 200_000


def power_module():
    return importlib.import_module("statsmodels.stats.power")


class TestPower(Race):
    title, size = "power of the two-sample t test", None

    def prepare(self, rng):
        self.effect = rng.uniform(0.2, 0.8, self.size)

    def estimand(self):
        return es.hypotests.TTest(n=(40, 40)).power(self.effect)

    @peer("statsmodels")
    def statsmodels(self):
        return power_module().TTestIndPower().power(self.effect, 40, 0.05)


class TestPowerCurve(TestPower):
    title, size = "power of the two-sample t test at 1e4 effects", 10_000


class TestSampleSize(Race):
    title = "sample size of the two-sample t test"

    def prepare(self, rng):
        self.effect = 0.3

    def estimand(self):
        return es.hypotests.TTest(n=(2, 2)).sample_size(self.effect)[0]

    @peer("statsmodels")
    def statsmodels(self):
        return np.ceil(power_module().TTestIndPower().solve_power(self.effect, None, 0.05, 0.8))


class TestSampleSizeAnova(TestSampleSize):
    title = "sample size of a one-way analysis of variance"

    def estimand(self):
        return es.hypotests.FTest(3, 1).sample_size(self.effect**2)

    @peer("statsmodels")
    def statsmodels(self):
        return np.ceil(
            power_module().FTestAnovaPower().solve_power(self.effect, None, 0.05, 0.8, 4)
        )


class TestSampleSizeNormal(TestSampleSize):
    title = "sample size of the z test"

    def estimand(self):
        family = es.families.Gaussian().with_dispersion(1)
        return es.hypotests.ExponentialFamilyTest(family, 0).sample_size(self.effect)

    @peer("statsmodels")
    def statsmodels(self):
        return np.ceil(power_module().NormalIndPower().solve_power(self.effect, None, 0.05, 0.8, 0))


class TestPowerOneSided(TestPowerCurve):
    title = "power of the one-sided t test at 1e4 effects"

    def estimand(self):
        return es.hypotests.TTest(n=20, alternative="greater").power(self.effect)

    @peer("statsmodels")
    def statsmodels(self):
        return power_module().TTestPower().power(self.effect, 20, 0.05, alternative="larger")


class TestPowerAnova(TestPowerCurve):
    title = "power of a one-way analysis of variance at 1e4 effects"

    def estimand(self):
        return es.hypotests.FTest(3, 36).power(40 * self.effect**2)

    @peer("statsmodels")
    def statsmodels(self):
        return power_module().FTestAnovaPower().power(self.effect, 40, 0.05, 4)
