"""Regression."""

import functools
import timeit
import tracemalloc

import numpy as np
import scipy.optimize
import scipy.special

import estimand as es

from racing import Race, TimedElsewhere, note, peer

RESPONSES = {
    "binomial": lambda rng, eta: (rng.random(eta.shape) < scipy.special.expit(eta)).astype(float),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)).astype(float),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(eta) / 2),
}


def rustystats_fit(X_with_ones, y, family, link):
    from rustystats._rustystats import fit_glm_py

    fit = fit_glm_py(y, X_with_ones, family, link)
    fit.bse()
    return fit.params


class TestLogit(Race):
    title, target, rtol = "logit with standard errors, 1e6 x 20", 5, 1e-7
    family, link, shape = "binomial", "logit", (10**6, 20)

    def columns(self, rng):
        return rng.normal(size=self.shape)

    def prepare(self, rng):
        self.X = self.columns(rng)
        p = self.shape[-1]
        eta = 0.3 + (self.X - self.X.mean(axis=-2, keepdims=True)) @ (rng.normal(size=p) / p**0.5)
        self.y = RESPONSES[self.family](rng, eta * (1 if self.family == "binomial" else 0.5))
        self.with_ones = np.ascontiguousarray(np.insert(self.X, 0, 1, axis=-1))

    def truth(self):
        return self.sklearn(solver="newton-cholesky", tol=1e-12)

    def estimand(self):
        fit = es.glm(self.X, self.y, family=self.family, link=self.link)
        return fit.coef + 0 * fit.se

    @peer("glum")
    def glum(self):
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family=self.family, link=self.link, alpha=0)
        model.fit(self.X, self.y)
        return np.r_[model.intercept_, model.coef_]

    @peer("rustystats")
    def rustystats(self):
        return rustystats_fit(self.with_ones, self.y, self.family, self.link)

    @peer("scikit-learn L-BFGS")
    def sklearn(self, **options):
        from sklearn import linear_model

        model = {
            "binomial": lambda: linear_model.LogisticRegression(C=np.inf, **options),
            "poisson": lambda: linear_model.PoissonRegressor(alpha=0, **options),
            "gamma": lambda: linear_model.GammaRegressor(alpha=0, **options),
        }[self.family]().fit(self.X, self.y)
        return np.r_[model.intercept_, model.coef_.ravel()]

    @peer("scikit-learn Newton")
    def sklearn_newton(self):
        return self.sklearn(solver="newton-cholesky")


class TestLogitFortran(TestLogit):
    title, shape = "logit, 8e5 x 23, Fortran order, skewed and binary columns", (800_000, 23)

    def columns(self, rng):
        X = np.asfortranarray(rng.exponential(size=self.shape))
        X[:, ::2] = X[:, ::2] > 2
        return X


class TestGamma(TestLogit):
    title, target = "gamma with log link, 1e6 x 10", 4
    family, link, shape = "gamma", "log", (10**6, 10)


class TestPoissonWide(TestLogit):
    title, target = "Poisson, 2e5 x 100", 3
    family, link, shape = "poisson", "log", (200_000, 100)


class TestPoissonFactors(Race):
    title, target, rtol = "Poisson, 7e5 rows, 5 factors, 320 levels", 3, 1e-7

    def prepare(self, rng):
        import pandas as pd

        sizes = [200, 60, 30, 20, 10]
        codes = [rng.integers(size, size=700_000) for size in sizes]
        eta = sum(rng.normal(0, 0.2, size)[c] for size, c in zip(sizes, codes, strict=True))
        self.X = pd.DataFrame({f"f{j}": pd.Categorical(c) for j, c in enumerate(codes)})
        self.y = RESPONSES["poisson"](rng, eta - 1)

    def truth(self):
        return self.glum(gradient_tol=1e-12)

    def estimand(self):
        fit = es.glm(self.X, self.y, family="poisson")
        return fit.coef + 0 * fit.se

    @peer("glum")
    def glum(self, **options):
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, **options)
        model.fit(self.X, self.y)
        return np.r_[model.intercept_, model.coef_]


class TestLogitBatch(Race):
    title, target, rtol = "1,000 logit fits of 200 x 4", 30, 1e-7
    family, link, shape = "binomial", "logit", (1000, 200, 4)
    columns, prepare, estimand = TestLogit.columns, TestLogit.prepare, TestLogit.estimand

    @peer("statsmodels loop")
    def statsmodels(self):
        from statsmodels.api import Logit

        return [Logit(y, X).fit(disp=0).params for X, y in zip(self.with_ones, self.y, strict=True)]

    @peer("rustystats loop")
    def rustystats(self):
        pairs = zip(self.with_ones, self.y, strict=True)
        return [rustystats_fit(X, y, "binomial", "logit") for X, y in pairs]


class TestLeastSquares(Race):
    title, target, shape = "least squares, 1e6 x 20", 5, (10**6, 20)

    def prepare(self, rng):
        self.X = rng.normal(size=self.shape)
        self.y = 1 + self.X @ rng.normal(size=self.shape[1]) + rng.standard_t(3, self.shape[0])
        self.with_ones = np.insert(self.X, 0, 1, axis=1)

    def estimand(self):
        fit = es.lm(self.X, self.y)
        return fit.coef + 0 * fit.se

    @peer("np.linalg.lstsq")
    def numpy(self):
        return np.linalg.lstsq(self.with_ones, self.y)[0]

    @peer("scikit-learn")
    def sklearn(self):
        from sklearn.linear_model import LinearRegression

        model = LinearRegression().fit(self.X, self.y)
        return np.r_[model.intercept_, model.coef_]


class TestMedianRegression(Race):
    title, rtol, shape = "median regression, 2e5 x 10", 1e-6, (200_000, 10)
    prepare = TestLeastSquares.prepare

    def estimand(self):
        return es.quantile_regression(self.X, self.y).coef

    def truth(self):
        return self.r().values

    @peer("R quantreg, pfn")
    def r(self):
        call = "suppressWarnings(rq.fit.pfn(X, y, 0.5))$coefficients"
        return TimedElsewhere(call, "quantreg", X=self.with_ones, y=self.y)

    @peer("statsmodels")
    def statsmodels(self):
        from statsmodels.api import QuantReg

        return QuantReg(self.y, self.with_ones).fit().params


class TestMedianRegressionWide(TestMedianRegression):
    title, shape, statsmodels = "median regression, 3e4 x 60", (30_000, 60), None


def test_memory_and_time_grow_with_the_rows():
    rng = np.random.default_rng(2027)
    X = rng.normal(size=(10**7, 20))
    y = RESPONSES["binomial"](rng, 0.3 + X @ rng.normal(0, 0.2, 20))

    def fit(n):
        return es.glm(X[:n], y[:n], family="binomial").se

    small, large = (
        np.median(timeit.repeat(functools.partial(fit, n), number=1, repeat=7))
        for n in (10**6, 10**7)
    )
    tracemalloc.start()
    fit(10**7)
    extra = tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    note(
        "logit, 1e7 x 20",
        f"{large / small:.1f} times the time of 1e6 rows; extra memory {extra:.1%} of X",
    )
    assert extra < 0.25
