from functools import partial

import numpy as np

import estimand as es
from estimand import regression

from battery import Call, design, invariant, location, spread, two_columns


def slopes(fit):
    return np.concatenate([fit.coef[..., 1:], fit.se[..., 1:]], axis=-1)


def coefficients(fit):
    return np.concatenate([fit.coef, fit.se], axis=-1)


def weighted(rng, n):
    return *design(rng, n), rng.integers(1, 5, n) * 1.0


def continuous(rng, n):
    """Few ties, so that an optimum is seldom open."""
    X = rng.integers(1, 250, (n, 2))
    return X * 1.0, (X.sum(axis=1) // 5 + rng.integers(1, 150, n)) * 1.0


def binary(rng, n):
    X, y = design(rng, n)
    return X, 1.0 * (y > 35)


def panel(rng, n):
    return *design(rng, n), np.arange(n) % min(n // 4, 250) * 1.0


def saturating(rng, n):
    x = rng.integers(1, 60, n)
    return x * 1.0, 200 * x // (10 + x) + rng.integers(1, 20, n) * 1.0


def michaelis_menten(x, b):
    return b[0] * x / (b[1] + x)


LINEAR = (spread(1), spread(0, power=-1))
UNITLESS = (spread(0, power=-1),)


def model(function, units, variant="", read=slopes, fields=(), **options):
    run = partial(function, **options)
    fields = {"data": design, "batch": run, "large": 60_000} | dict(fields)
    return Call(function, read, run, units=units, variant=variant, **fields)


def method(function, name, run, **fields):
    """What is computed from a fit and its data together."""

    def from_fit(*arrays, **options):
        return np.asarray(run(function(*arrays, **options)))

    return Call(function, run=from_fit, variant=name, **{"data": design} | fields)


def with_vector(function, name, units=(), **given):
    def run(X, y, vector, **options):
        return function(X, y, **{name: vector}, **given, **options)

    return Call(function, coefficients, run, weighted, units, batch=run, variant=name)


def at_new_rows(fit, name):
    def run(X):
        return np.asarray(getattr(fit, name)(X))

    return Call(type(fit), run=run, data=lambda rng, n: design(rng, n)[:1], variant=name)


def gee(X, y, subject, **options):
    return regression.gee(X, y, subject=subject, **options)


def curve(function, units=(), variant="", **options):
    run = partial(function, michaelis_menten, start=[200, 10], **options)
    return Call(function, coefficients, run, saturating, units, rtol=1e-7, variant=variant)


def filtered(function, **given):
    def run(*arrays, **options):
        return function(*arrays, **given, **options).fit(regression.Tikhonov(3))

    return run


def information(rng, n):
    X = rng.integers(0, 4, (12, 2))
    return X.T @ X + np.eye(2), rng.integers(1, 60, 2) * 1.0


def many(function, n_fits, **options):
    def call():
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(2000, 40)), rng.integers(2, size=2000) * 1.0
        function(X, y, offset=np.broadcast_to(0.0, (n_fits, 2000)), **options)

    return {"endless": call}


EXAMPLE = design(np.random.default_rng(1), 30)
POISSON = partial(es.glm, family="poisson")


def three_tests(X, y, **options):
    fit = POISSON(X, y, **options)
    tests = fit.likelihood_ratio_test, fit.score_test, fit.wald_test
    return np.array([test([0, 1, 0]).statistic for test in tests])


CALLS = [
    model(es.lm, LINEAR),
    with_vector(es.lm, "weights", (invariant(2, shifts=False),)),
    method(es.lm, "fitted", lambda fit: fit.fitted, units=(location(1), invariant(0))),
    method(
        es.lm,
        "diagnostics",
        lambda fit: [fit.residuals("standardized"), fit.leverage(), fit.cooks_distance()],
        units=(invariant(0), invariant(1)),
    ),
    method(
        es.lm,
        "robust_cov",
        lambda fit: fit.robust_cov()[1:, 1:],
        units=(spread(1, power=2), spread(0, power=-2)),
    ),
    model(es.glm, UNITLESS, fields=many(POISSON, 2000), family="poisson"),
    model(es.glm, (*UNITLESS, invariant(1, shifts=False)), "gamma", family="gamma", link="log"),
    model(es.glm, UNITLESS, "theta", fields={"rtol": 1e-7}, family="negative_binomial"),
    model(
        es.glm,
        UNITLESS,
        "Firth",
        fields={"data": binary} | many(es.glm, 2000, family="binomial", firth=True),
        family="binomial",
        firth=True,
    ),
    with_vector(es.glm, "frequencies", family="poisson"),
    with_vector(es.glm, "offset", family="poisson", penalty=2),
    Call(es.glm, run=three_tests, data=design, units=(invariant(0),), variant="tests"),
    model(
        es.quantile_regression,
        LINEAR,
        fields={"data": continuous} | many(es.quantile_regression, 2000),
        q=0.37,
    ),
    model(
        regression.robust_regression,
        LINEAR,
        fields={"data": continuous, "rtol": 1e-7} | many(regression.robust_regression, 2000),
    ),
    model(
        regression.robust_regression,
        LINEAR,
        "bisquare",
        fields={"data": continuous, "rtol": 1e-7},
        loss="bisquare",
    ),
    Call(
        regression.gee,
        slopes,
        partial(gee, family="poisson"),
        panel,
        UNITLESS,
        batch=lambda X, y, subject: gee(X, y, subject[0], family="poisson"),
        smallest=40,
        **many(regression.gee, 2000, subject=np.arange(2000) // 4, family="gaussian"),
    ),
    curve(es.nonlinear_least_squares),
    curve(es.nonlinear_least_squares, variant="Huber", loss="huber", scale=4),
    curve(regression.nonlinear_glm, family="poisson"),
    model(es.ridge, (spread(1),), lam=30),
    model(es.ridge, LINEAR, "tuned"),
    Call(
        regression.spectrum,
        slopes,
        filtered(regression.spectrum),
        design,
        (spread(1),),
        large=60_000,
    ),
    Call(
        regression.inverse_problem,
        coefficients,
        filtered(regression.inverse_problem),
        design,
        (spread(1, shifts=False),),
    ),
    Call(
        regression.sequence_model,
        lambda fit: fit.coef,
        filtered(regression.sequence_model),
        units=(spread(0, shifts=False),),
        batch=filtered(regression.sequence_model),
    ),
    Call(
        regression.misspecified,
        lambda fit: fit.coef[1:],
        partial(regression.misspecified, true_covariance=2),
        design,
        LINEAR,
    ),
    Call(
        regression.partitioned,
        coefficients,
        lambda X, y, **options: regression.partitioned(X, y, of=[0, 1, 0], **options).profile(),
        design,
        LINEAR,
    ),
    Call(
        regression.quadratic_likelihood,
        lambda likelihood: likelihood.coef,
        data=information,
        units=(spread(1, shifts=False), spread(0, power=-1, shifts=False)),
    ),
    Call(
        regression.polynomial_features,
        run=partial(regression.polynomial_features, degree=3),
        data=lambda rng, n: (np.transpose(two_columns(rng, n)),),
        batch=partial(regression.polynomial_features, degree=3),
    ),
    at_new_rows(es.lm(*EXAMPLE), "observation_interval"),
    at_new_rows(POISSON(*EXAMPLE), "predict_interval"),
    at_new_rows(es.ridge(*EXAMPLE), "predict"),
]
WITHOUT_DATA = []
