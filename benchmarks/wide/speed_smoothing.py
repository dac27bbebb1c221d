"""Peers that need sorted x sort it within their time, and all answer in input order."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg
from scipy import interpolate, stats

import estimand as es
from estimand import smoothing

from wide.cases import Case

UP_TO_1E5, UP_TO_1E6 = (30, 1000, 100_000), (30, 1000, 100_000, 1_000_000)
PLAIN = {"shapes": (), "ways": ()}
DISTINCT = ("heavy tails", "sorted")


def curve(draw, rng, n):
    """x is in (-1, 1)."""
    x = np.arctan(draw(n)) / (np.pi / 2)
    return x, np.sin(3 * x) + rng.normal(0, 0.3, n)


def curves(draw, rng, n):
    x = np.linspace(-1, 1, n)
    return x, np.sin(3 * x) + rng.normal(0, 0.3, (100, n))


def counts(draw, rng, n, size=()):
    x = curve(draw, rng, n)[0]
    return x, rng.poisson(np.exp(1 + np.sin(3 * x)), (*size, n))


def in_order(fit):
    def call(x, y):
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        order, out = np.argsort(x), np.empty(len(x))
        out[order] = fit(x[order], y[order])
        return out

    return call


def csaps(x, y):
    from csaps import csaps

    return csaps(x, y, x, smooth=0.5)


def scipy_spline(x, y, lam=None):
    return interpolate.make_smoothing_spline(x, y, lam=lam, axis=-1)(x)


def fitted(function, *arguments, **options):
    return lambda x, y: function(x, y, *arguments, **options).fitted


KNOTS = np.array([-1, -0.3, 0, 0.3, 1])
KNOT_VECTOR = np.pad(KNOTS, 3, mode="edge")
BASIS = smoothing.BSplineBasis(KNOTS)
EDGES = np.linspace(-1, 1, 6)


def p_spline(x, y):
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import SplineTransformer

    columns = SplineTransformer(12, knots="quantile").fit_transform(np.asarray(x)[:, None])
    return RidgeCV(np.geomspace(1e-4, 1e4, 30)).fit(columns, y).predict(columns)


def poisson_gam(x, y):
    from statsmodels.gam.api import BSplines, GLMGam
    from statsmodels.genmod.families import Poisson

    basis = BSplines(x[:, None], df=[10], degree=[3])
    return GLMGam(y, np.ones((len(y), 1)), basis, alpha=1.0, family=Poisson()).fit().fittedvalues


def spline_and_points(draw, rng, n):
    fit = es.smoothing_spline(*curve(draw, rng, 1000), lam=1)
    return fit, fit.to_ppoly(), curve(draw, rng, n)[0]


def polars_means(x, y):
    import polars as pl

    frame = pl.DataFrame({"cell": pl.Series(EDGES[1:-1]).search_sorted(pl.Series(x)), "y": y})
    return frame.group_by("cell").agg(pl.col("y").mean(), se=pl.col("y").std())


def pandas_cut(x, y):
    import pandas as pd

    return pd.qcut(x, 5, labels=False, duplicates="drop")


def bands(draw, rng, n):
    return rng.random((4, n)) + 8 * np.eye(4, 1), draw(n)


def banded(draw, rng, n):
    x, y = curve(draw, rng, n)
    return *BASIS.banded(x), y, BASIS(x)


def basis(name, ours, peer, theirs, **fields):
    call, peers = (lambda x, y: ours(x)), {peer: lambda x, y: theirs(x)}
    return Case(name, curve, call, peers, UP_TO_1E6, **PLAIN | fields)


NORMS = np.sqrt(np.arange(10) + 0.5)

CASES = [
    Case(
        "smoothing_spline, given lam",
        curve,
        fitted(es.smoothing_spline, 1),
        {"csaps": in_order(csaps), "SciPy": in_order(partial(scipy_spline, lam=1))},
        shapes=DISTINCT,
        ways=("data frame",),
        # The peers lose most of their digits when x are close.
        rtol=None,
        limits={"csaps": 10**5, "SciPy": 1000},
    ),
    Case(
        "smoothing_spline, GCV",
        curve,
        fitted(es.smoothing_spline),
        {"SciPy": in_order(scipy_spline)},
        UP_TO_1E5,
        ("ties",),
        (),
        rtol=None,
        limits={"SciPy": 1000},
    ),
    Case(
        "smoothing_spline, batch of 100",
        curves,
        fitted(es.smoothing_spline, 1),
        {"csaps": csaps, "SciPy": partial(scipy_spline, lam=1)},
        (30, 1000),
        rtol=1e-5,
        **PLAIN,
    ),
    Case(
        "smoothing_spline, Poisson, given lam",
        counts,
        fitted(es.smoothing_spline, 1, family="poisson"),
        {"statsmodels GLMGam": poisson_gam},
        UP_TO_1E5,
        rtol=None,
        **PLAIN,
    ),
    Case(
        "smoothing_spline, Poisson, REML",
        counts,
        fitted(es.smoothing_spline, family="poisson"),
        sizes=UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "smoothing_spline, Poisson, batch of 100",
        partial(counts, size=(100,)),
        fitted(es.smoothing_spline, 1, family="poisson"),
        sizes=(30, 1000),
        **PLAIN,
    ),
    Case(
        "spline at new points",
        spline_and_points,
        lambda fit, pieces, t: fit(t),
        {"SciPy PPoly": lambda fit, pieces, t: pieces(t)},
        UP_TO_1E6,
        ways=("float32",),
    ),
    Case(
        "spline confidence_band",
        spline_and_points,
        lambda fit, pieces, t: fit.confidence_band(t),
        sizes=UP_TO_1E5,
        **PLAIN,
    ),
    Case(
        "regression_spline",
        curve,
        fitted(es.regression_spline, KNOTS),
        {
            "SciPy make_lsq_spline": in_order(
                lambda x, y: interpolate.make_lsq_spline(x, y, KNOT_VECTOR)(x)
            ),
            "FITPACK": in_order(
                lambda x, y: interpolate.LSQUnivariateSpline(x, y, KNOTS[1:-1], bbox=[-1, 1])(x)
            ),
        },
        UP_TO_1E6,
        ways=("data frame",),
    ),
    Case(
        "regression_spline, tuned",
        curve,
        fitted(es.regression_spline, 10, lam=None),
        {"scikit-learn": p_spline},
        UP_TO_1E5,
        rtol=None,
        **PLAIN,
    ),
    Case(
        "series_estimator, 10 terms",
        curve,
        fitted(smoothing.series_estimator, "legendre", 10),
        {"NumPy": lambda x, y: np.polynomial.Legendre.fit(x, y, 9)(np.asarray(x))},
        UP_TO_1E6,
    ),
    Case(
        "series_estimator, GCV", curve, fitted(smoothing.series_estimator), {}, UP_TO_1E6, **PLAIN
    ),
    Case(
        "regressogram",
        curve,
        lambda x, y: smoothing.piecewise_regression(x, y, EDGES).levels,
        {"SciPy": lambda x, y: stats.binned_statistic(x, y, bins=EDGES)[0], "Polars": polars_means},
        ways=("data frame",),
    ),
    Case(
        "piecewise_regression, lines",
        curve,
        fitted(smoothing.piecewise_regression, 5, 1),
        sizes=UP_TO_1E6,
        **PLAIN,
    ),
    Case(
        "partition",
        curve,
        lambda x, y: smoothing.partition(x, 5).labels,
        {"pandas qcut": pandas_cut},
        UP_TO_1E6,
        rtol=None,
    ),
    Case(
        "band_cholesky and solve",
        bands,
        lambda bands, b: smoothing.band_cholesky(bands).solve(b),
        {"SciPy": partial(scipy.linalg.solveh_banded, lower=True)},
        UP_TO_1E6,
        **PLAIN,
    ),
    Case(
        "band_least_squares",
        banded,
        lambda rows, starts, y, dense: smoothing.band_least_squares(rows, starts, y).coef,
        {"NumPy lstsq": lambda rows, starts, y, dense: np.linalg.lstsq(dense, y)[0]},
        UP_TO_1E6,
        **PLAIN,
    ),
    basis(
        "BSplineBasis",
        BASIS,
        "SciPy",
        lambda x: interpolate.BSpline.design_matrix(x, KNOT_VECTOR, 3).toarray(),
    ),
    basis(
        "Legendre",
        smoothing.Legendre(10),
        "NumPy",
        lambda x: np.polynomial.legendre.legvander(x, 9) * NORMS,
    ),
    basis(
        "Cosine",
        lambda x: smoothing.Cosine(10, (-1, 1))(x)[:, 1:],
        "NumPy",
        lambda x: np.cos(np.outer(x + 1, np.arange(1, 10) * np.pi / 2)),
        target=1,
    ),
    basis(
        "OrthogonalPolynomials",
        lambda x: np.abs(smoothing.OrthogonalPolynomials(6, x)(x)),
        "NumPy QR",
        lambda x: np.abs(np.linalg.qr(np.vander(x, 6, increasing=True))[0]),
        target=1,
    ),
]

FIXED_COST = "some tens of small NumPy calls for checks, errors and the result"
CAUSES = {
    "spline at new points": "both sides are one compiled search and a cubic",
    "regression_spline": FIXED_COST,
    "regression_spline, tuned": "Python steps through the grid of lam",
    "series_estimator, 10 terms": FIXED_COST,
    "regressogram": FIXED_COST,
    "band_cholesky and solve": "a serial recurrence, as in LAPACK",
    "band_least_squares": "serial rotations; with 7 columns a dense QR has little to lose",
    "BSplineBasis": "zeroing and scattering the dense result",
    "Cosine": "a NumPy call for each term",
    "OrthogonalPolynomials": "it sorts and searches x, so as to serve new points too",
}
CASES = [replace(case, cause=CAUSES.get(case.name, "")) for case in CASES]
