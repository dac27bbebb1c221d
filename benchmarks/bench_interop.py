"""scikit-learn estimators."""

import numpy as np
import scipy.sparse

import estimand as es

from racing import Race, peer


def scaled(model):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(with_mean=False), model)


class TestClassifier(Race):
    title, shape, classes, rtol = "GLMClassifier, 3e5 x 20", (300_000, 20), 2, 1e-6

    def columns(self, rng):
        return rng.normal(size=self.shape) + rng.normal(size=(self.shape[0], 1))

    def prepare(self, rng):
        self.X = self.columns(rng)
        eta = self.X @ rng.normal(size=(self.shape[1], self.classes))
        self.y = (eta / eta.std() + rng.gumbel(size=eta.shape)).argmax(axis=1)

    def answer(self, model):
        return model.fit(self.X, self.y).predict_proba(self.X[:100])

    def logistic(self, **options):
        from sklearn.linear_model import LogisticRegression

        return self.answer(scaled(LogisticRegression(max_iter=5000, **options)))

    def truth(self):
        return self.logistic(solver="newton-cg", tol=1e-12)

    def estimand(self):
        return self.answer(es.interop.GLMClassifier())

    @peer("scikit-learn")
    def default(self):
        return self.logistic()

    @peer("scikit-learn, converged")
    def converged(self):
        return self.logistic(solver="newton-cg", tol=1e-8)


class TestSmallClassifier(TestClassifier):
    title, shape = "GLMClassifier, 200 x 5", (200, 5)


class TestMultinomial(TestClassifier):
    title, shape, classes, target = "GLMClassifier, 5 classes, 5e4 x 20", (50_000, 20), 5, 1


class TestWideClassifier(TestClassifier):
    title, shape, target = "GLMClassifier, sparse 1e4 x 2e4", (10_000, 20_000), 1

    def columns(self, rng):
        return scipy.sparse.random_array(self.shape, density=0.002, rng=rng, format="csr")


class TestPoisson(Race):
    title, shape, rtol = "GLMRegressor, Poisson, 3e5 x 20", (300_000, 20), 1e-6

    def prepare(self, rng):
        self.X = rng.normal(size=self.shape) + rng.normal(size=(self.shape[0], 1))
        self.y = rng.poisson(np.exp(self.X @ rng.normal(0, 0.1, self.shape[1])))

    def answer(self, model):
        return model.fit(self.X, self.y).predict(self.X[:100])

    def estimand(self):
        return self.answer(es.interop.GLMRegressor("poisson"))

    @peer("scikit-learn, Newton")
    def newton(self):
        from sklearn.linear_model import PoissonRegressor

        return self.answer(PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8))

    @peer("scikit-learn")
    def default(self):
        from sklearn.linear_model import PoissonRegressor

        return self.answer(PoissonRegressor(alpha=0))


class TestSmallPoisson(TestPoisson):
    title, shape = "GLMRegressor, Poisson, 200 x 5", (200, 5)


class TestQuantile(Race):
    title, rtol = "QuantileRegressor, 3,000 x 10", 1e-7

    def prepare(self, rng):
        self.X = rng.normal(size=(3000, 10))
        self.y = self.X.sum(axis=1) + rng.standard_t(3, 3000)

    def estimand(self):
        return es.interop.QuantileRegressor(0.8).fit(self.X, self.y).coef_

    @peer("scikit-learn")
    def sklearn(self):
        from sklearn.linear_model import QuantileRegressor

        return QuantileRegressor(quantile=0.8, alpha=0).fit(self.X, self.y).coef_


class TestSpline(Race):
    """The two models differ, so each is held to the true mean."""

    title, size, rtol = "SplineRegressor, 1e5 x 4", 100_000, 0.02

    def prepare(self, rng):
        self.X = rng.uniform(-2, 2, (self.size, 4))
        a, b, c, _ = self.X.T
        self.mean = np.sin(3 * a) + b**2 + c
        self.y = self.mean + rng.normal(0, 0.3, self.size)

    def truth(self):
        return self.mean[:100]

    def estimand(self):
        return es.interop.SplineRegressor().fit(self.X, self.y).predict(self.X[:100])

    @peer("scikit-learn")
    def sklearn(self):
        from sklearn.linear_model import RidgeCV
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import SplineTransformer

        model = make_pipeline(SplineTransformer(27), RidgeCV(np.geomspace(1e-3, 1e3, 13)))
        return model.fit(self.X, self.y).predict(self.X[:100])


class TestSmallSpline(TestSpline):
    title, size, rtol = "SplineRegressor, 500 x 4", 500, 0.1
