"""Where a peer wants a column of ones, making it is left out of its time."""

import functools
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy import special

import estimand as es
from estimand import regression

from wide.cases import Case

UP_TO_1E5, UP_TO_1E6 = (30, 1000, 100_000), (30, 1000, 100_000, 1_000_000)
PLAIN = {"shapes": (), "ways": ()}
RESPONSES = {
    "gaussian": lambda draw, rng, eta: eta + draw(eta.shape[::-1]).T,
    "binomial": lambda draw, rng, eta: 1.0 * (rng.random(eta.shape) < special.expit(eta)),
    "poisson": lambda draw, rng, eta: 1.0 * rng.poisson(np.exp(eta.clip(-4, 4))),
    "gamma": lambda draw, rng, eta: rng.gamma(2, np.exp(eta.clip(-4, 4)) / 2),
    "counts": lambda draw, rng, eta: (
        rng.negative_binomial(1, 1 / (1 + 3 * np.exp(eta.clip(-4, 4)))) * 1.0
    ),
}


def problem(law="gaussian", p=5, batch=()):
    """X, y, and X with a column of ones."""

    def data(draw, rng, n):
        X = np.moveaxis(draw((n, *batch, p)), 0, -2).copy()
        y = RESPONSES[law](draw, rng, 0.3 + X @ np.resize([0.5, -0.5], p) / p**0.5)
        return X, np.ascontiguousarray(y), np.insert(X, 0, 1, axis=-1)

    return data


def ours(function, read=lambda fit: fit.coef + 0 * fit.se, **options):
    return lambda X, y, _: read(function(X, y, **options))


def looped(peer):
    return lambda *arrays: [peer(*one) for one in zip(*arrays, strict=True)]


@functools.cache
def sm():
    import statsmodels.api

    return statsmodels.api


def with_errors(result):
    return np.asarray(result.params + 0 * result.bse)


def ols(X, y, ones):
    return with_errors(sm().OLS(y, ones).fit())


def lstsq(X, y, ones):
    ones, y = np.asarray(ones, dtype=float), np.asarray(y, dtype=float)
    coef, squares = np.linalg.lstsq(ones, y)[:2]
    return coef + 0 * np.sqrt(np.diag(np.linalg.inv(ones.T @ ones)) * squares.sum())


def sklearn(name, **options):
    def call(X, y, _):
        from sklearn import linear_model

        model = getattr(linear_model, name)(**options).fit(X, y)
        return np.r_[model.intercept_, model.coef_.ravel()]

    return call


def rustystats(family, link):
    def call(X, y, ones):
        from rustystats._rustystats import fit_glm_py

        fit = fit_glm_py(np.asarray(y, float), np.ascontiguousarray(ones, float), family, link)
        fit.bse()
        return fit.params

    return call


# scikit-learn gives no standard errors, so its users need these for them.
INFORMATION = {
    "binomial": lambda eta: 0.25 / np.cosh(eta / 2) ** 2,
    "poisson": np.exp,
    "gamma": np.ones_like,
}


def glm(family, link, estimator, p=5, sizes=UP_TO_1E6, **fields):
    options = {"C": np.inf} if family == "binomial" else {"alpha": 0}

    def with_sklearn(X, y, ones):
        coef, ones = sklearn(estimator, **options)(X, y, ones), np.asarray(ones)
        weighted = ones * np.sqrt(INFORMATION[family](ones @ coef))[:, None]
        return coef + 0 * np.sqrt(np.diag(np.linalg.inv(weighted.T @ weighted)))

    peers = {"rustystats": rustystats(family, link), "scikit-learn": with_sklearn}
    call, name = ours(es.glm, family=family, link=link), f"glm, {family}, p = {p}"
    return Case(name, problem(family, p), call, peers, sizes, **{"rtol": 1e-3} | fields)


def frames(draw, rng, n):
    import pandas as pd

    X, y, _ = problem("poisson", 2)(draw, rng, n)
    return (pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "g": rng.choice(list("uvw"), n)}),)


def formula(text):
    def statsmodels(data):
        return with_errors(sm().formula.glm(text, data, family=sm().families.Poisson()).fit())

    def glum(data):
        from glum import GeneralizedLinearRegressor

        return GeneralizedLinearRegressor(family="poisson", formula=text, drop_first=True).fit(data)

    return Case(
        f"glm, formula {text}",
        frames,
        lambda data: np.sort((fit := es.glm(text, data=data, family="poisson")).coef + 0 * fit.se),
        {"statsmodels": lambda data: np.sort(statsmodels(data)), "glum": glum},
        UP_TO_1E5,
        **PLAIN,
    )


def fitted(law, fitter, model):
    def data(draw, rng, n):
        X, y, ones = problem(law)(draw, rng, n)
        return fitter(X, y), model(y, ones), X, ones, np.arange(n) // 5

    return data


LINEAR = fitted("gaussian", es.lm, lambda y, ones: sm().OLS(y, ones).fit())
LOGIT = fitted(
    "binomial",
    partial(es.glm, family="binomial"),
    lambda y, ones: sm().GLM(y, ones, sm().families.Binomial()).fit(),
)


def method(name, data, call, theirs, **fields):
    return Case(name, data, call, {"statsmodels": theirs}, UP_TO_1E5, **PLAIN | fields)


def influence(result):
    from statsmodels.stats.outliers_influence import OLSInfluence

    return OLSInfluence(result).cooks_distance[0]


def smaller_logit(fit, result, X, ones, groups):
    return sm().GLM(result.model.endog, ones[:, :-1], result.family).fit()


def quantreg(X, y, ones):
    return with_errors(sm().QuantReg(y, ones).fit())


def rlm(norm):
    def call(X, y, ones):
        return with_errors(sm().RLM(y, ones, getattr(sm().robust.norms, norm)()).fit())

    return call


def gee(X, y, ones):
    options = {"family": sm().families.Poisson(), "cov_struct": sm().cov_struct.Exchangeable()}
    return with_errors(sm().GEE(y, ones, np.arange(len(y)) // 5, **options).fit())


def our_gee(X, y, _):
    fit = regression.gee(X, y, subject=np.arange(np.shape(y)[-1]) // 5, family="poisson")
    return fit.coef + 0 * fit.se


def negative_binomial(X, y, ones):
    return with_errors(sm().NegativeBinomial(y, ones).fit(method="newton", disp=0))[:-1]


def decay(x, b):
    return b[0] * np.exp(-b[1] * x) + b[2]


def decay_jacobian(x, b):
    decayed = np.exp(-b[1] * x)
    return np.column_stack([decayed, -b[0] * x * decayed, np.ones(len(x))])


def decaying(draw, rng, n):
    x = rng.uniform(0, 5, n)
    return x, decay(x, [3, 0.7, 1]) + 0.1 * draw(n)


def curve_fit(x, y, **options):
    return scipy.optimize.curve_fit(lambda x, *b: decay(x, b), x, y, [1, 1, 0.5], **options)[0]


def curve(name, theirs, function=es.nonlinear_least_squares, **options):
    def call(x, y):
        return (fit := function(decay, x, y, [1, 1, 0.5], **options)).coef + 0 * fit.se

    peers = {"SciPy": theirs} if theirs else {}
    return Case(name, decaying, call, peers, UP_TO_1E5, ("ties",), ("float32",), 1e-4, 1)


def by_least_squares(x, y):
    options = {"loss": "huber", "f_scale": 0.1345}
    return scipy.optimize.least_squares(lambda b: decay(x, b) - y, [1, 1, 0.5], **options).x


GRID = np.geomspace(1e-2, 1e4, 50)


def coef(fit):
    return fit.coef


def principal_components(X, y, _):
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression

    reduction = PCA(3).fit(X)
    return LinearRegression().fit(reduction.transform(X), y).coef_ @ reduction.components_


def blurred(draw, rng, n):
    t = np.linspace(0, 1, n)
    blur = np.exp(-np.abs(t - t[:, None]) * 20) / n
    return blur, blur @ np.sin(6 * t) + 1e-3 * draw(n)


def truncated_svd(blur, image):
    left, values, right = np.linalg.svd(blur)
    return image @ left[:, :10] / values[:10] @ right[:10]


def polynomial_features(X, y, _):
    from sklearn.preprocessing import PolynomialFeatures

    return PolynomialFeatures(3, include_bias=False).fit_transform(X)


def correlated(draw, rng, n):
    return *problem()(draw, rng, n), scipy.linalg.toeplitz(0.5 ** np.arange(n))


def batch(name, law, call, peer, **fields):
    peers = {name: looped(function) for name, function in peer.items()}
    return Case(
        f"{name}, batch of 50", problem(law, 3, (50,)), call, peers, (30, 1000), **PLAIN | fields
    )


LEAST_SQUARES = {"NumPy lstsq": lstsq, "statsmodels": ols}
FIRTH = ours(es.glm, family="binomial", firth=True)
WIDE = {"sizes": (5000,), **PLAIN}

CASES = [
    Case(
        "lm, p = 2",
        problem(p=2),
        ours(es.lm),
        LEAST_SQUARES,
        ways=("float32", "Fortran order", "data frame"),
        limits={"statsmodels": 10**5},
    ),
    Case("lm, p = 500", problem(p=500), ours(es.lm), {"NumPy lstsq": lstsq}, **WIDE),
    batch("lm", "gaussian", ours(es.lm), {"NumPy lstsq": lstsq}),
    Case(
        "lm, covariance",
        correlated,
        lambda X, y, _, cov: (fit := es.lm(X, y, covariance=cov)).coef + 0 * fit.se,
        {"statsmodels": lambda X, y, ones, cov: with_errors(sm().GLS(y, ones, cov).fit())},
        (30, 1000),
        target=1,
        **PLAIN,
    ),
    glm(
        "binomial",
        "logit",
        "LogisticRegression",
        2,
        ways=("float32", "Fortran order", "data frame"),
    ),
    # With heavy-tailed columns rustystats stops far from the maximum.
    glm("poisson", "log", "PoissonRegressor", shapes=("ties", "sorted")),
    glm("gamma", "log", "GammaRegressor", **PLAIN),
    glm("binomial", "logit", "LogisticRegression", 500, (10_000,), **PLAIN),
    batch(
        "glm",
        "poisson",
        ours(es.glm, family="poisson"),
        {"rustystats": rustystats("poisson", "log")},
        rtol=1e-3,
    ),
    formula("y ~ a + b + g"),
    formula("y ~ a * b + np.abs(a)"),
    Case(
        "glm, estimated theta",
        problem("counts", 2),
        ours(es.glm, family="negative_binomial"),
        {"statsmodels": negative_binomial},
        UP_TO_1E5,
        rtol=1e-3,
        **PLAIN,
    ),
    Case("glm, Firth", problem("binomial"), FIRTH, sizes=UP_TO_1E5, **PLAIN),
    batch("glm, Firth", "binomial", FIRTH, {}),
    method(
        "predict",
        LOGIT,
        lambda fit, _, X, *rest: fit.predict(X),
        lambda _, result, X, ones, groups: result.predict(ones),
    ),
    method(
        "predict_interval",
        LOGIT,
        lambda fit, _, X, *rest: fit.predict_interval(X).low,
        lambda _, result, X, ones, groups: result.get_prediction(ones).conf_int()[:, 0],
        rtol=1e-3,
    ),
    Case(
        "lm and robust_cov, HC3",
        problem(),
        ours(es.lm, lambda fit: fit.robust_cov()),
        {"statsmodels": lambda X, y, ones: sm().OLS(y, ones).fit(cov_type="HC3").cov_params()},
        UP_TO_1E5,
        **PLAIN,
    ),
    method(
        "robust_cov, clusters",
        LINEAR,
        lambda fit, *rest: fit.robust_cov(cluster=rest[-1]),
        lambda _, result, *rest: result.get_robustcov_results(
            "cluster", groups=rest[-1]
        ).cov_params(),
    ),
    method(
        "cooks_distance",
        LINEAR,
        lambda fit, *rest: fit.cooks_distance(),
        lambda _, result, *rest: influence(result),
    ),
    method(
        "wald_test",
        LINEAR,
        lambda fit, *rest: fit.wald_test(np.eye(6)[1:]).statistic,
        lambda _, result, *rest: result.f_test(np.eye(6)[1:]).fvalue,
    ),
    method(
        "likelihood_ratio_test",
        LOGIT,
        lambda fit, *rest: fit.likelihood_ratio_test("x5").statistic,
        lambda *given: smaller_logit(*given).deviance - given[1].deviance,
    ),
    Case(
        "profile intervals",
        LOGIT,
        lambda fit, *rest: fit.confidence_interval(method="profile"),
        sizes=UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "quantile_regression",
        problem(),
        ours(es.quantile_regression),
        {"statsmodels": quantreg},
        UP_TO_1E5,
        rtol=None,
    ),
    batch(
        "quantile_regression",
        "gaussian",
        ours(es.quantile_regression),
        {"statsmodels": quantreg},
        rtol=None,
    ),
    Case(
        "robust_regression, Huber",
        problem(),
        ours(regression.robust_regression),
        {"statsmodels": rlm("HuberT")},
        UP_TO_1E5,
        rtol=1e-4,
    ),
    Case(
        "robust_regression, bisquare",
        problem(),
        ours(regression.robust_regression, loss="bisquare"),
        {"statsmodels": rlm("TukeyBiweight")},
        UP_TO_1E5,
        rtol=1e-3,
        **PLAIN,
    ),
    batch(
        "robust_regression",
        "gaussian",
        ours(regression.robust_regression),
        {"statsmodels": rlm("HuberT")},
        rtol=1e-3,
    ),
    Case(
        "gee",
        problem("poisson", 2),
        our_gee,
        {"statsmodels": gee},
        UP_TO_1E5,
        rtol=1e-4,
        limits={"statsmodels": 1000},
        **PLAIN,
    ),
    batch("gee", "poisson", our_gee, {"statsmodels": gee}, rtol=1e-3, limits={"statsmodels": 30}),
    curve("nonlinear_least_squares", curve_fit),
    curve(
        "nonlinear_least_squares, Jacobian",
        partial(curve_fit, jac=lambda x, *b: decay_jacobian(x, b)),
        jacobian=decay_jacobian,
    ),
    curve("nonlinear_least_squares, Huber", by_least_squares, loss="huber", scale=0.1),
    curve("nonlinear_glm", None, regression.nonlinear_glm, family="gamma"),
    Case(
        "ridge, one penalty",
        problem(),
        ours(es.ridge, coef, lam=10),
        {"scikit-learn": sklearn("Ridge", alpha=10)},
        UP_TO_1E6,
    ),
    Case(
        "ridge, leave-one-out",
        problem(),
        ours(es.ridge, coef, lam=GRID),
        {"scikit-learn": sklearn("RidgeCV", alphas=GRID)},
        UP_TO_1E5,
    ),
    *(
        Case(
            f"ridge, {name}, p = 500",
            problem(p=500),
            ours(es.ridge, coef, lam=lam),
            {"scikit-learn": peer},
            (100, 5000),
            target=1,
            **PLAIN,
        )
        for name, lam, peer in [
            ("one penalty", 10, sklearn("Ridge", alpha=10)),
            ("leave-one-out", GRID, sklearn("RidgeCV", alphas=GRID)),
        ]
    ),
    batch(
        "ridge",
        "gaussian",
        ours(es.ridge, coef, lam=10),
        {"scikit-learn": sklearn("Ridge", alpha=10)},
    ),
    Case(
        "spectrum, principal components",
        problem(),
        ours(regression.spectrum, lambda form: form.fit(regression.Cutoff(3)).coef[1:]),
        {"scikit-learn": principal_components},
        UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "inverse_problem, cut-off",
        blurred,
        lambda blur, image: regression.inverse_problem(blur, image).fit(regression.Cutoff(10)).coef,
        {"NumPy svd": truncated_svd},
        (30, 1000),
        target=1,
        **PLAIN,
    ),
    Case(
        "sequence_model",
        lambda draw, rng, n: (draw(n) + 50 / np.arange(1, n + 1),),
        lambda z: regression.sequence_model(z, sigma=1).fit(regression.Tikhonov()).coef,
        sizes=UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "misspecified",
        problem(),
        ours(regression.misspecified, lambda fit: fit.threshold(), true_covariance=2),
        sizes=UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "partitioned",
        problem(),
        ours(regression.partitioned, lambda model: model.profile().se, of="x1"),
        sizes=UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "polynomial_features",
        problem(p=3),
        lambda X, *rest: regression.polynomial_features(X, 3),
        {"scikit-learn": polynomial_features},
        UP_TO_1E6,
    ),
]

FIXED_COST = "a fixed 0.1 ms of checks, refinement and result objects in Python"
RECHECK = "it first recomputes the fit's rows, to notice changed data"
CAUSES = {
    "lm, p = 2": FIXED_COST,
    "lm, covariance": FIXED_COST,
    "lm and robust_cov, HC3": f"{FIXED_COST}; {RECHECK}",
    "robust_cov, clusters": RECHECK,
    "cooks_distance": RECHECK,
    "wald_test": "a dozen NumPy calls on tiny matrices",
    "likelihood_ratio_test": RECHECK,
    "predict": "checks of X, and a link that also forms two derivatives, against one product",
    "nonlinear_least_squares": "two Jacobians of 11 digits, to prove the minimum, double the calls",
    "nonlinear_least_squares, Jacobian": "the proof of the minimum follows the same MINPACK run",
    "nonlinear_least_squares, Huber": "it fits least squares first, and proves both minima",
    "inverse_problem, cut-off": "the same SVD, after checks and a test of the condition",
}
CASES = [replace(case, cause=CAUSES.get(case.name, "")) for case in CASES]
