"""Sampling."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import scipy.signal
import scipy.special
import scipy.stats
from threadpoolctl import threadpool_limits

import estimand as es

from racing import Race, peer


class ChainRace(Race):
    """Times are per effective draw of the worst coordinate, warm-up included."""

    rtol = 0.2

    def units(self, draws):
        return es.ess(draws).min()

    def error(self, draws):
        """Of the means, in standard deviations."""
        mean, sd = self.expected
        return np.max(np.abs(draws.mean(axis=(0, 1)) - mean) / sd)


class TestLogitPosterior(ChainRace):
    title, target = "Metropolis-Hastings, logit 1,000 x 10, per effective draw", 10

    def prepare(self, rng):
        self.X = rng.normal(size=(1000, 10))
        self.y = 1.0 * (rng.random(1000) < scipy.special.expit(self.X @ rng.normal(0, 0.3, 10)))
        self.design = np.insert(self.X, 0, 1, axis=1)
        fit = es.glm(self.X, self.y, family="binomial")
        self.mode, self.cov = fit.coef, fit.cov

    def truth(self):
        """By importance sampling."""
        proposal = scipy.stats.multivariate_t(self.mode, self.cov, df=20, seed=0)
        points = proposal.rvs(20_000)
        eta = points @ self.design.T
        log_posterior = eta @ self.y - np.logaddexp(0, eta).sum(1) - (points**2).sum(1) / 200
        weights = scipy.special.softmax(log_posterior - proposal.logpdf(points))
        return weights @ points, np.sqrt(np.diag(self.cov))

    def estimand(self):
        posterior = es.glm_posterior(self.X, self.y, family="binomial", prior_scale=10)
        return es.metropolis_hastings(posterior, rng=1).draws

    @functools.cached_property
    def numba_chain(self):
        import numba

        @numba.njit(nogil=True, fastmath=True)
        def chain(X, y, start, step, rng):
            draws, coef, current = np.empty((10_000, len(start))), start, -1e300
            for i in range(len(draws)):
                trial = coef + step @ rng.standard_normal(len(start))
                eta, value = X @ trial, -(trial @ trial) / 200
                for j in range(len(y)):
                    value += y[j] * eta[j] - np.log1p(np.exp(eta[j]))
                if np.log(rng.random()) < value - current:
                    coef, current = trial, value
                draws[i] = coef
            return draws

        return chain

    @peer("threaded numba loop, ideal step given")
    def numba(self):
        step = np.linalg.cholesky(self.cov) * 2.38 / np.sqrt(11)
        chain = functools.partial(self.numba_chain, self.design, self.y, self.mode, step)
        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.array(list(pool.map(chain, np.random.default_rng(1).spawn(4))))


class TestPythonDensity(ChainRace):
    title, target = "Metropolis-Hastings, Python density in 5 dimensions, per effective draw", 1

    def prepare(self, rng):
        root = rng.normal(size=(5, 5))
        self.precision = np.linalg.inv(root @ root.T)
        self.sd = np.linalg.norm(root, axis=1)

    def log_density(self, x):
        return -0.5 * (x @ self.precision @ x)

    def truth(self):
        return np.zeros(5), self.sd

    def estimand(self):
        return es.metropolis_hastings(self.log_density, np.ones(5), rng=1).draws

    @peer("emcee")
    def emcee(self, vectorize=False):
        from emcee import EnsembleSampler

        sampler = EnsembleSampler(32, 5, self.log_density, vectorize=vectorize)
        sampler.run_mcmc(np.random.default_rng(0).normal(size=(32, 5)), 3000)
        return sampler.get_chain(discard=500).swapaxes(0, 1)


class TestLogConcave(Race):
    title, target, rtol = "accept-reject, 1e7 draws from a Python log density", 3, 2e-3

    def prepare(self, rng):
        self.law = scipy.stats.gamma(3.5)

    def truth(self):
        return self.law.ppf([0.1, 0.5, 0.9])

    def error(self, draws):
        return super().error(np.quantile(draws, [0.1, 0.5, 0.9]))

    def estimand(self):
        options = {"support": (0, np.inf), "log_concave": True, "rng": 1}
        return es.accept_reject(lambda x: 2.5 * np.log(x) - x, 10**7, **options).draws

    @peer("SciPy TransformedDensityRejection")
    def scipy(self):
        from scipy.stats.sampling import TransformedDensityRejection

        density = SimpleNamespace(
            pdf=lambda x: x**2.5 * math.exp(-x), dpdf=lambda x: (2.5 - x) * x**1.5 * math.exp(-x)
        )
        rng = np.random.default_rng(1)
        return TransformedDensityRejection(density, domain=(0, np.inf), random_state=rng).rvs(10**7)


class Diagnostics(Race):
    """Bulk and tail effective sizes, and R-hat."""

    target = 5

    def prepare(self, rng):
        import arviz

        self.arviz = arviz
        self.draws = scipy.signal.lfilter([1], [1, -self.rho], rng.normal(size=self.shape), axis=1)
        self.given = arviz.convert_to_dataset(self.draws) if self.draws.ndim > 2 else self.draws

    def truth(self):
        return self.by_arviz()

    def estimand(self):
        return np.array(
            [es.ess(self.draws), es.ess(self.draws, method="tail"), es.rhat(self.draws)]
        )

    @peer("ArviZ")
    def by_arviz(self):
        arviz, given = self.arviz, self.given
        values = arviz.ess(given), arviz.ess(given, method="tail"), arviz.rhat(given)
        return np.array([getattr(value, "x", value) for value in values])


class TestDiagnosticsOfOne(Diagnostics):
    title, shape, rho = "ESS and R-hat, 4 chains of 1,000", (4, 1000), 0.5


class TestDiagnosticsOfMany(Diagnostics):
    title, shape, rho = "ESS and R-hat, 4 chains of 1,000 x 100", (4, 1000, 100), 0.8


class TestDiagnosticsOfLong(Diagnostics):
    title, shape, rho = "ESS and R-hat, 4 slow chains of 250,000", (4, 250_000), 0.99


class TestVectorisedDensity(TestPythonDensity):
    title = "Metropolis-Hastings, vectorised density in 5 dimensions, per effective draw"

    def log_density(self, x):
        return -0.5 * (x @ self.precision * x).sum(axis=1)

    def estimand(self):
        return es.metropolis_hastings(self.log_density, np.ones(5), vectorized=True, rng=1).draws

    @peer("emcee")
    def emcee(self):
        return super().emcee(vectorize=True)
