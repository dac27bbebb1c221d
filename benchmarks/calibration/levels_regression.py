"""Every statement is about the slope on the first of two columns, or about both slopes."""

from functools import partial

import numpy as np
from scipy import special

import estimand as es
from estimand import regression

from calibration.cells import Cell, misses, rejects

TRUTH = np.array([0.3, 0.4, -0.2])
FIRST, BOTH = [0, 1, 0], [[0, 1, 0], [0, 0, 1]]
NEW = np.array([[0.5, -1.0]])
AT_NEW = TRUTH[0] + NEW[0] @ TRUTH[1:]

RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta, 2),
    "heavy": lambda rng, eta: eta + rng.standard_t(3, eta.shape),
    "binomial": lambda rng, eta: rng.random(eta.shape) < special.expit(eta),
    "probit": lambda rng, eta: rng.normal(size=eta.shape) < eta,
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta) / 4),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 10),
    "quasipoisson": lambda rng, eta: 3 * rng.poisson(np.exp(eta) / 3),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
}


def draw(law, rng, size, n):
    """One design, and a batch of responses."""
    X = rng.uniform(-1.5, 1.5, (n, 2))
    eta = np.broadcast_to(TRUTH[0] + X @ TRUTH[1:], (*size, n))
    if law == "unequal":
        return X, rng.normal(eta, 0.3 + np.abs(X[:, 0]))
    return X, RESPONSES[law](rng, eta)


def slope_missed(interval):
    return misses(interval, TRUTH)[..., 1]


def wald(fit):
    return slope_missed(fit.confidence_interval())


def profile(fit):
    return slope_missed(fit.confidence_interval(method="profile"))


def joint(name):
    return lambda fit: rejects(getattr(fit, name)(BOTH, TRUTH[1:]))


def ellipsoid(fit):
    return ~fit.confidence_ellipsoid().contains(TRUTH)


def mean_missed(fit):
    return misses(fit.predict_interval(NEW), fit.link.inverse(AT_NEW))[..., 0]


def sandwich(kind, cluster=None):
    def errs(fit):
        labels = cluster and np.arange(fit.fitted.shape[-1]) // cluster
        return rejects(fit.wald_test(FIRST, TRUTH[1], cov=fit.robust_cov(kind, labels)))

    return errs


def cell(name, kind, fitter, law, errs, replicates, sizes=None):
    def batch(rng, size, n):
        return errs(fitter(*draw(law, rng, (size,), n)))

    sizes = sizes or ((8, 500) if kind == "exact" else (40, 1000))
    return Cell(name, kind, batch, sizes, replicates, batched=True)


def new_response(rng, size, n):
    interval = es.lm(*draw("gaussian", rng, (size,), n)).observation_interval(NEW)
    return misses(interval, rng.normal(AT_NEW, 2, (size, 1)))[:, 0]


def overall_f(rng, size, n):
    return rejects(es.lm(rng.normal(size=(n, 3)), rng.normal(size=(size, n))).f_test)


def weighted(rng, size, n):
    (X, y), weights = draw("gaussian", rng, (size,), n), rng.uniform(0.1, 5, n)
    eta = TRUTH[0] + X @ TRUTH[1:]
    return wald(es.lm(X, eta + (y - eta) / np.sqrt(weights), weights))


def autoregression(n):
    return 0.6 ** np.abs(np.subtract.outer(np.arange(n), np.arange(n)))


def correlated(rng, size, n):
    X = rng.normal(size=(n, 2))
    noise = rng.normal(size=(*size, n)) @ np.linalg.cholesky(autoregression(n)).T
    return X, TRUTH[0] + X @ TRUTH[1:] + noise


def generalized(rng, size, n):
    return wald(es.lm(*correlated(rng, (size,), n), covariance=autoregression(n)))


def anova(kind, family, rng, n):
    X = rng.normal(size=(n, 2))
    y = RESPONSES[family](rng, 0.5 + X[:, 0] / 3)
    return es.glm(X, y, family=family).anova(kind)["p"][1] <= 0.05


def in_fours(rng, size, n):
    """Rows that share a random effect, and part of their columns, in fours."""
    subject = np.arange(n) // 4
    X = rng.normal(size=(n, 2)) + rng.normal(size=(n // 4, 2))[subject]
    effects = rng.normal(size=(size, n // 4))[:, subject]
    return X / 2, TRUTH[0] + X / 2 @ TRUTH[1:], effects, subject


def clustered(kind, rng, size, n):
    X, eta, effects, _ = in_fours(rng, size, n)
    return sandwich(kind, 4)(es.lm(X, rng.normal(eta + effects)))


def gee(correlation, rng, size, n):
    X, eta, effects, subject = in_fours(rng, size, n)
    y = rng.poisson(np.exp(eta + 0.4 * effects - 0.08))
    return wald(regression.gee(X, y, subject=subject, family="poisson", correlation=correlation))


def decay(x, b):
    return b[0] * np.exp(-b[1] * x)


def nonlinear(errs, rng, n, family=None, **options):
    x, truth = rng.uniform(0, 4, n), np.array([20, 0.4])
    mean = decay(x, truth)
    if family:
        fit = regression.nonlinear_glm(decay, x, rng.poisson(mean), truth, family=family)
    else:
        fit = es.nonlinear_least_squares(decay, x, rng.normal(mean), truth, **options)
    return errs(fit, truth)


def rate_missed(fit, truth, method="wald"):
    return misses(fit.confidence_interval(method=method), truth)[1]


def curve_missed(fit, truth):
    return misses(fit.predict_interval([1.0]), decay(1.0, truth))[0]


def shrunken(rng, n, *, sigma=None, radius=0):
    fit = es.ridge(*draw("gaussian", rng, (), n), 5, sigma=sigma)
    covered = TRUTH if radius else fit.target(TRUTH)
    return ~fit.confidence_set(radius=radius).contains(covered)


def wrong_noise(rng, n):
    fit = regression.misspecified(*correlated(rng, (), n), true_covariance=autoregression(n))
    return ~fit.confidence_set().contains(TRUTH)


def signs(rng, n):
    X = rng.normal(size=(n, 2))
    y = TRUTH[0] + X @ TRUTH[1:] + rng.choice([-1, 1], n)
    return ~regression.misspecified(X, y, errors="sub-gaussian").confidence_set().contains(TRUTH)


def nuisance(errs, rng, n, **options):
    return errs(regression.partitioned(*draw("gaussian", rng, (), n), of="x1", **options))


def quadratic(rng, n):
    X, spreads = rng.normal(size=(n, 3)), rng.uniform(0.5, 2, n)
    score_cov = X.T * spreads**2 @ X
    found = regression.quadratic_likelihood(
        X.T @ X, rng.normal(0, spreads) @ X, score_cov=score_cov
    )
    return ~found.confidence_set().contains(np.zeros(3))


def glm(family, **options):
    return partial(es.glm, family=family, **options)


FAMILIES = {
    "binomial": glm("binomial"),
    "probit": glm("binomial", link="probit"),
    "poisson": glm("poisson"),
    "gamma": glm("gamma", link="log"),
    "inverse_gaussian": glm("inverse_gaussian", link="log"),
    "quasipoisson": glm("quasipoisson"),
}
LIMIT, LOGIT, FIRTH = "asymptotic", FAMILIES["binomial"], glm("binomial", firth=True)

CELLS = [
    cell("`lm`, t interval", "exact", es.lm, "gaussian", wald, 20_000),
    cell("`lm`, known sigma", "exact", partial(es.lm, sigma=2), "gaussian", wald, 20_000),
    cell("`lm`, F test", "exact", es.lm, "gaussian", joint("wald_test"), 20_000),
    cell("`lm`, ellipsoid", "exact", es.lm, "gaussian", ellipsoid, 20_000),
    cell("`lm`, interval for a mean", "exact", es.lm, "gaussian", mean_missed, 5000),
    cell(
        "`lm`, likelihood ratio", "exact", es.lm, "gaussian", joint("likelihood_ratio_test"), 1000
    ),
    Cell("`lm`, new response", "exact", new_response, (8, 500), 5000, batched=True),
    Cell("`lm`, overall F test", "exact", overall_f, (8, 500), 20_000, batched=True),
    Cell("`lm`, weights", "exact", weighted, (8, 500), 20_000, batched=True),
    Cell("`lm`, known correlation", "exact", generalized, (8, 200), 10_000, batched=True),
    *(
        Cell(f"`anova`, {kind}, {family}", level, partial(anova, kind, family), (10, 300), 500)
        for kind, family, level in [
            ("sequential", "gaussian", "exact"),
            ("marginal", "poisson", LIMIT),
        ]
    ),
    *(
        cell(f"`lm`, {kind}, unequal variances", LIMIT, es.lm, "unequal", sandwich(kind), 1500)
        for kind in ("HC0", "HC1", "HC2", "HC3")
    ),
    *(
        Cell(f"`lm`, clustered {kind}", LIMIT, partial(clustered, kind), (40, 1000), 1000, True)
        for kind in ("HC1", "HC2", "HC3")
    ),
    *(cell(f"`glm`, {law}, Wald", LIMIT, fit, law, wald, 6000) for law, fit in FAMILIES.items()),
    cell("`glm`, estimated theta", LIMIT, glm("negative_binomial"), "negative_binomial", wald, 400),
    cell("`glm`, binomial, interval for a mean", LIMIT, LOGIT, "binomial", mean_missed, 4000),
    cell("`glm`, binomial, ellipsoid", LIMIT, LOGIT, "binomial", ellipsoid, 6000),
    cell("`glm`, binomial, profile", LIMIT, LOGIT, "binomial", profile, 150),
    cell("`glm`, binomial, score test", LIMIT, LOGIT, "binomial", joint("score_test"), 700),
    *(
        cell(
            f"`glm`, {law}, likelihood ratio",
            LIMIT,
            FAMILIES[law],
            law,
            joint("likelihood_ratio_test"),
            700,
        )
        for law in ("binomial", "gamma")
    ),
    cell(
        "`glm`, overdispersed counts, HC3",
        LIMIT,
        FAMILIES["poisson"],
        "negative_binomial",
        sandwich("HC3"),
        1500,
    ),
    cell("`glm`, Firth, Wald", LIMIT, FIRTH, "binomial", wald, 5000),
    cell(
        "`glm`, Firth, likelihood ratio",
        LIMIT,
        FIRTH,
        "binomial",
        joint("likelihood_ratio_test"),
        250,
    ),
    *(
        cell(
            f"`quantile_regression`, {name}",
            LIMIT,
            partial(es.quantile_regression, q=q),
            law,
            wald,
            2000,
            (50, 3000),
        )
        for name, q, law in [
            ("median, heavy tails", 0.5, "heavy"),
            ("median, unequal variances", 0.5, "unequal"),
            ("0.9", 0.9, "gaussian"),
        ]
    ),
    *(
        cell(
            f"`robust_regression`, {loss}",
            LIMIT,
            partial(regression.robust_regression, loss=loss),
            "heavy",
            wald,
            3000,
        )
        for loss in ("huber", "bisquare", "cauchy")
    ),
    cell(
        "`robust_regression`, HC3",
        LIMIT,
        regression.robust_regression,
        "unequal",
        sandwich("HC3"),
        500,
    ),
    *(
        Cell(f"`gee`, {name}", LIMIT, partial(gee, name), (200, 2000), 1500, batched=True)
        for name in ("independent", "exchangeable", "ar1", "unstructured")
    ),
    *(
        Cell(name, LIMIT, partial(nonlinear, errs, **options), (10, 300), count)
        for name, errs, options, count in [
            ("`nonlinear_least_squares`, Wald", rate_missed, {}, 1000),
            ("`nonlinear_least_squares`, interval for a mean", curve_missed, {}, 1000),
            ("`nonlinear_least_squares`, profile", partial(rate_missed, method="profile"), {}, 100),
            ("`nonlinear_least_squares`, Huber", rate_missed, {"loss": "huber", "scale": 1}, 300),
            ("`nonlinear_glm`, Poisson", rate_missed, {"family": "poisson"}, 500),
        ]
    ),
    *(
        Cell(name, kind, errs, (8, 100), count)
        for name, kind, errs, count in [
            ("`ridge`, set for the target", "exact", partial(shrunken, sigma=2), 500),
            ("`ridge`, the same with sigma estimated", "exact", shrunken, 200),
            (
                "`ridge`, set for the truth",
                "conservative",
                partial(shrunken, sigma=2, radius=0.5),
                500,
            ),
            ("`misspecified`, correlated errors", "exact", wrong_noise, 500),
            ("`misspecified`, sub-Gaussian errors", "conservative", signs, 500),
            (
                "`partitioned`, profile set",
                "exact",
                partial(nuisance, lambda model: ~model.profile().confidence_set().contains(0.4)),
                1000,
            ),
            (
                "`partitioned`, partial estimate",
                "exact",
                partial(
                    nuisance,
                    lambda model: misses(model.partial(TRUTH[::2]).confidence_interval(), 0.4)[0],
                ),
                1000,
            ),
            ("`quadratic_likelihood`, wrong score variance", "exact", quadratic, 500),
        ]
    ),
]
