"""Estimation and finite-sample intervals."""

import functools
import time

import numpy as np
import pytest
from scipy import special, stats
from scipy.optimize import elementwise

import estimand as es

from racing import Race, TimedElsewhere, peer


class TimedOnce(TimedElsewhere):
    """A call that takes seconds, and so needs no repeats."""

    def __init__(self, call):
        start = time.perf_counter()
        self.values = call()
        self.seconds = time.perf_counter() - start


class SlowPeer(Race):
    """Subclasses give the peer's call as `theirs`, which for large data runs once in all."""

    large = True

    @functools.cached_property
    def once(self):
        return TimedOnce(self.theirs)

    def truth(self):
        return self.once.values

    def run_peer(self):
        return self.once if self.large else self.theirs()


class TestMixture(SlowPeer):
    """The answer is the log-likelihood. scikit-learn gets one start, and stops just short."""

    title, target, rtol = "normal mixture, n = 3e5, 3 components, to the maximum", 15, 1e-8
    n, means, sds, weights = 300_000, (-3, 0, 4), (1, 0.7, 1.5), (0.3, 0.4, 0.3)

    def prepare(self, rng):
        pytest.importorskip("sklearn.mixture")
        labels = rng.choice(len(self.weights), self.n, p=self.weights)
        self.x = rng.normal(np.take(self.means, labels), np.take(self.sds, labels))[:, None]

    def estimand(self):
        return es.gaussian_mixture(self.x, len(self.weights), rng=1).loglik

    @peer("scikit-learn")
    def scikit_learn(self):
        return self.run_peer()

    def theirs(self):
        from sklearn.mixture import GaussianMixture

        kind = "spherical" if self.x.shape[1] == 1 else "full"
        model = GaussianMixture(
            len(self.weights),
            covariance_type=kind,
            tol=1e-9,
            max_iter=10**4,
            reg_covar=0,
            random_state=1,
        )
        return model.fit(self.x).lower_bound_ * len(self.x)


class TestSmallMixture(TestMixture):
    title, target, n = "normal mixture, n = 500, 3 components, to the maximum", 2, 500
    large = False


class TestMultivariateMixture(TestMixture):
    title, target, n = "normal mixture, 2e4 x 5, 3 components, to the maximum", 2, 20_000

    def prepare(self, rng):
        pytest.importorskip("sklearn.mixture")
        centres = 1.5 * rng.normal(size=(3, 5))
        self.x = rng.normal(centres[rng.choice(3, self.n, p=self.weights)])


class TestIntervals(SlowPeer):
    title, target, size = "1e6 finite-sample intervals, Bernoulli", 10, 10**6
    family = "bernoulli"

    def prepare(self, rng):
        self.n = rng.integers(10, 10**4, self.size)
        self.mean = rng.integers(1, self.n) / self.n

    def estimand(self):
        return es.finite_sample_interval(self.mean, self.n, family=self.family)

    def divergence(self, a, b):
        return special.rel_entr(a, b) + special.rel_entr(1 - a, 1 - b)

    def ceiling(self):
        return 1 - 1e-15

    @peer("SciPy find_root")
    def scipy(self):
        return self.run_peer()

    def theirs(self):
        def equation(t, mean, radius):
            return self.divergence(mean, t) - radius

        return [
            elementwise.find_root(equation, bracket, args=(self.mean, np.log(40) / self.n)).x
            for bracket in [(self.mean / 1e3, self.mean), (self.mean, self.ceiling())]
        ]


class TestPoissonIntervals(TestIntervals):
    title, family = "1e6 finite-sample intervals, Poisson", "poisson"

    def divergence(self, a, b):
        return special.kl_div(a, b)

    def ceiling(self):
        return 2 * self.mean + 20 / self.n


class TestOneInterval(TestIntervals):
    title, target, size = "one finite-sample interval", 2, 1
    large = False


class TestHuber(Race):
    title, shape, rtol = "Huber location, 1,000 samples of 100", (1000, 100), 1e-5

    def prepare(self, rng):
        self.x = 5 + rng.standard_t(3, self.shape)

    def estimand(self):
        return es.estimation.robust_location(self.x).coef[:, 0]

    @peer("statsmodels")
    def statsmodels(self):
        from statsmodels.robust import mad, norms

        return norms.estimate_location(self.x.T, mad(self.x.T), norms.HuberT(), maxiter=200)


class TestLongHuber(TestHuber):
    title, shape = "Huber location, n = 1e6", (1, 10**6)


class TestKernelDensity(Race):
    title = "kernel density of 1e5 points at 500"

    def prepare(self, rng):
        self.x, self.t = rng.normal(size=10**5), np.linspace(-4, 4, 500)

    def estimand(self):
        return es.empirical.kernel_density(self.x, 0.1)(self.t)

    @peer("SciPy")
    def scipy(self):
        return stats.gaussian_kde(self.x, 0.1 / self.x.std(ddof=1))(self.t)
