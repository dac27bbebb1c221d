"""Ridge and quadratic forms."""

import numpy as np
import scipy.integrate
import scipy.sparse

import estimand as es

from racing import Race, TimedElsewhere, peer


class TestRidgePath(Race):
    title, rtol = "ridge, 100 penalties by leave-one-out, 1e5 x 100", 1e-8
    shape, responses = (10**5, 100), ()
    grid = np.geomspace(1e-2, 1e5, 100)

    def columns(self, rng):
        return rng.normal(size=self.shape)

    def prepare(self, rng):
        self.X, (n, p) = self.columns(rng), self.shape
        coef = rng.normal(size=(p, *self.responses)) / p**0.5
        self.y = np.ascontiguousarray((self.X @ coef).T + rng.normal(size=(*self.responses, n)))

    def estimand(self):
        return es.ridge(self.X, self.y, self.grid).coef[..., 1:]

    @peer("scikit-learn")
    def sklearn(self):
        from sklearn.linear_model import RidgeCV

        return RidgeCV(self.grid, alpha_per_target=True).fit(self.X, self.y.T).coef_


class TestCollinearPath(TestRidgePath):
    title, rtol = "ridge, 100 penalties by leave-one-out, 5e4 x 100, nearly collinear", 1e-6
    shape = (5 * 10**4, 100)

    def columns(self, rng):
        n, p = self.shape
        return rng.normal(size=(n, 5)) @ rng.normal(size=(5, p)) + 1e-3 * rng.normal(size=(n, p))


class TestManyResponsesPath(TestRidgePath):
    title = "ridge, 100 penalties by leave-one-out, 2,000 x 20, 50 responses"
    shape, responses = (2000, 20), (50,)


class TestRidge(TestRidgePath):
    title = "ridge, one penalty, 1e5 x 100"

    def estimand(self):
        return es.ridge(self.X, self.y, 10).coef[..., 1:]

    @peer("scikit-learn")
    def sklearn(self):
        from sklearn.linear_model import Ridge

        return Ridge(10).fit(self.X, self.y.T).coef_


class TestSparseWideRidge(TestRidge):
    title, shape, target = "ridge, one penalty, sparse 5,000 x 50,000", (5000, 50_000), 1

    def columns(self, rng):
        return scipy.sparse.random_array(self.shape, density=1e-3, format="csr", rng=rng)

    @peer("scikit-learn")
    def sklearn(self):
        from sklearn.linear_model import Ridge

        return Ridge(10, tol=1e-12).fit(self.X, self.y).coef_


class TestWeightedChi2(Race):
    title, rtol = "weighted chi-square tail, 20 weights, 20 points", 1e-6

    def prepare(self, rng):
        self.weights, self.points = rng.uniform(0.1, 1, 20), np.linspace(5, 40, 20)

    def estimand(self):
        return es.weighted_chi2(self.weights).sf(self.points)

    @peer("Imhof by SciPy quad")
    def imhof(self):
        def integrand(u, t):
            phase = (np.arctan(self.weights * u).sum() - t * u) / 2
            return np.sin(phase) / u / np.prod(1 + (self.weights * u) ** 2) ** 0.25

        parts = [scipy.integrate.quad(integrand, 0, np.inf, (t,), limit=200) for t in self.points]
        return 0.5 + np.array(parts)[:, 0] / np.pi

    @peer("R mgcv")
    def mgcv(self):
        call = "psum.chisq(q, w, tol=1e-9)"
        return TimedElsewhere(call, "mgcv", q=self.points, w=self.weights)
