"""A smoothing spline's band is Bayesian. It covers at its level when the curve is drawn from the
prior, and for a fixed curve only on average over x (Nychka, 1988)."""

from functools import partial

import numpy as np
from scipy import special

import estimand as es
from estimand import smoothing

from calibration.cells import Cell, misses

POINTS = np.linspace(0.05, 0.95, 10)


def wave(x):
    return np.sin(2 * np.pi * x)


def from_the_prior(order, rng, size, n):
    """Brownian motion or its integral, exactly, on an even grid."""
    x, lam = np.arange(n) / n, 0.01 if order == 2 else 1
    steps, bridges = rng.normal(0, (n * lam) ** -0.5, (2, size, n))
    curve = steps.cumsum(axis=1)
    if order == 2:
        curve = (curve - steps / 2 + bridges / 12**0.5).cumsum(axis=1) / n
    fit = es.smoothing_spline(x, rng.normal(curve), lam, order=order)
    return misses(fit.confidence_band(x[n // 3]), curve[:, n // 3])


def on_average(criterion, rng, size, n):
    x = rng.random(n)
    fit = es.smoothing_spline(x, rng.normal(wave(x), 0.5, (size, n)), criterion=criterion)
    return misses(fit.confidence_band(POINTS), wave(POINTS)).mean(axis=1)


RESPONSES = {
    "gaussian": (lambda eta: eta, lambda rng, mean: rng.normal(mean)),
    "poisson": (np.exp, lambda rng, mean: rng.poisson(mean)),
    "binomial": (special.expit, lambda rng, mean: rng.random(len(mean)) < mean),
    "gamma": (np.exp, lambda rng, mean: rng.exponential(mean)),
}


def generalized(family, rng, n):
    x, (inverse, draw) = rng.random(n), RESPONSES[family]
    fit = es.smoothing_spline(x, draw(rng, inverse(wave(x))), family=family)
    return misses(fit.confidence_band(POINTS), inverse(wave(POINTS))).mean()


def in_the_span(fitter, rng, n):
    """A parabola, which the fit's basis holds."""
    x = np.linspace(0, 1, n)
    return misses(fitter(x, rng.normal(x * x)).confidence_band(0.3), 0.09)


def penalised(rng, n):
    x = rng.random(n)
    fit = es.regression_spline(x, rng.normal(wave(x), 0.5), 12, lam=None, criterion="reml")
    return misses(fit.confidence_band(POINTS), wave(POINTS)).mean()


def steps(family, dispersion, rng, n):
    inverse, draw = RESPONSES[family]
    levels, x = inverse(np.array([-1, 0.5, 0, 1])), np.arange(n)
    y = draw(rng, levels[4 * x // n])
    return smoothing.piecewise_regression(x, y, 4, family=family, dispersion=dispersion), levels


def band(family, dispersion, rng, n):
    fit, levels = steps(family, dispersion, rng, n)
    return misses(fit.confidence_band(), levels).any()


def excess(family, dispersion, rng, n):
    fit, levels = steps(family, dispersion, rng, n)
    return fit.excess(levels) > fit.critical_excess()


def lines(rng, n):
    x, t = np.linspace(0, 1, n), np.linspace(0, 1, 50)
    fit = smoothing.piecewise_regression(x, rng.normal(x), 3, degree=1)
    return misses(fit.confidence_band(t), t).any()


LAWS = [("gaussian", 1), ("gaussian", None), ("poisson", None), ("binomial", None), ("gamma", 1)]


def label(family, dispersion):
    return family + ", unknown variance" * (family == "gaussian" and not dispersion)


CELLS = [
    *(
        Cell(
            f"`smoothing_spline`, order {order}, curve from the prior",
            "asymptotic",
            partial(from_the_prior, order),
            (20, 500),
            10_000,
            batched=True,
        )
        for order in (1, 2)
    ),
    *(
        Cell(
            f"`smoothing_spline` by {criterion}, average over x",
            "asymptotic bound",
            partial(on_average, criterion),
            (30, 1000),
            1000,
            batched=True,
        )
        for criterion in ("gcv", "loo", "reml")
    ),
    *(
        Cell(
            f"`smoothing_spline`, {family}, average over x",
            "asymptotic bound",
            partial(generalized, family),
            (100, 1000),
            150,
        )
        for family in ("poisson", "binomial")
    ),
    Cell(
        "`regression_spline`",
        "exact",
        partial(in_the_span, partial(es.regression_spline, knots=[0.5])),
        (10, 500),
        2000,
    ),
    Cell(
        "`regression_spline` by REML, average over x",
        "asymptotic bound",
        penalised,
        (40, 1000),
        200,
    ),
    Cell(
        "`series_estimator`",
        "exact",
        partial(in_the_span, partial(smoothing.series_estimator, basis="legendre", n_terms=4)),
        (10, 500),
        2000,
    ),
    *(
        Cell(
            f"regressogram band, {label(*law)}",
            "conservative",
            partial(band, *law),
            (12, 1000),
            1000,
        )
        for law in LAWS
    ),
    *(
        Cell(
            f"regressogram excess, {label(*law)}",
            "exact" if law[0] == "gaussian" else "conservative",
            partial(excess, *law),
            (12, 1000),
            2000,
        )
        for law in LAWS
    ),
    Cell("piecewise linear band", "conservative", lines, (12, 1000), 1500),
]
