from functools import partial

import numpy as np

import estimand as es
from estimand import smoothing

from battery import Call, counts, invariant, location, two_columns


def fitted(fit):
    return fit.fitted


def weighted(rng, n):
    return *two_columns(rng, n), rng.integers(1, 5, n) * 1.0


def on_a_grid(rng, n):
    """Every sample has the same x, as the responses of a batch must."""
    x = np.arange(n) * 7 % 60
    return x * 1.0, (x * (60 - x) // 20 + rng.integers(1, 20, n)) * 1.0


CURVE = (invariant(0), location(1))


def curve(function, variant="", units=CURVE, fields=(), **options):
    fields = {"data": two_columns, "large": 140_000} | dict(fields)
    run = partial(function, **options)
    return Call(function, fitted, run, units=units, variant=variant, **fields)


def spline(variant, units=CURVE, fields=(), **options):
    def batch(x, y):
        return es.smoothing_spline(x[0], y, **options)

    fields = {"data": on_a_grid, "batch": batch, "large": 25_000, "rtol": 1e-7} | dict(fields)
    return curve(es.smoothing_spline, variant, units, fields, **options)


def with_weights(function, **given):
    def run(x, y, weights, **options):
        return function(x, y, weights=weights, **given, **options)

    units = (invariant(2, shifts=False),)
    return Call(function, fitted, run, weighted, units, rtol=1e-7, variant="weights")


def many_splines(**options):
    rng = np.random.default_rng(0)
    x, y = rng.random(2000), rng.integers(2, size=(5000, 2000), dtype=np.uint8)
    es.smoothing_spline(x, y, **options)


def at_new_points(fit, name):
    return Call(type(fit), run=getattr(fit, name), variant=name)


def basis_for_data(kind):
    return Call(kind, run=lambda x: kind.for_data(x, 2, 2)(x), variant="for_data")


def bands(rng, n):
    return (np.vstack([rng.integers(20, 60, n), rng.integers(1, 9, n)]) * 1.0,)


def banded_rows(rng, n):
    rows, y = rng.integers(1, 60, (n, 2)), rng.integers(1, 60, n)
    return rows * 1.0, np.arange(n) % 3 * 1.0, y * 1.0


EXAMPLE = two_columns(np.random.default_rng(1), 40)

CALLS = [
    spline("GCV", fields={"endless": many_splines}),
    spline("edf", edf=5, order=3),
    spline(
        "Poisson",
        (invariant(0),),
        {"large": 2000, "rtol": 1e-6, "endless": partial(many_splines, family="binomial")},
        family="poisson",
    ),
    with_weights(es.smoothing_spline, edf=5),
    curve(es.regression_spline, knots=1, degree=2),
    curve(es.regression_spline, "REML", fields={"rtol": 1e-7}, knots=5, lam=None, criterion="reml"),
    with_weights(es.regression_spline, knots=1, degree=2),
    curve(smoothing.series_estimator),
    curve(smoothing.series_estimator, "polynomial", basis="polynomial", n_terms=4),
    with_weights(smoothing.series_estimator, basis="legendre", n_terms=4),
    curve(smoothing.piecewise_regression, cells=3),
    curve(smoothing.piecewise_regression, "lines", cells=2, degree=1),
    curve(
        smoothing.piecewise_regression,
        "Poisson",
        (invariant(0),),
        cells=2,
        degree=1,
        family="poisson",
    ),
    Call(
        smoothing.partition,
        lambda cut: cut.edges,
        partial(smoothing.partition, cells=4),
        units=(location(0),),
        large=300_000,
    ),
    Call(
        smoothing.Partition,
        lambda cut: cut.labels,
        smoothing.Partition.from_labels,
        units=(invariant(0),),
    ),
    Call(smoothing.band_cholesky, lambda factor: factor.inverse_bands, data=bands),
    Call(smoothing.band_least_squares, lambda found: found.coef, data=banded_rows),
    basis_for_data(smoothing.BSplineBasis),
    basis_for_data(smoothing.TruncatedPower),
    Call(
        smoothing.OrthogonalPolynomials,
        run=lambda x: smoothing.OrthogonalPolynomials(4, x)(x),
        units=(invariant(0),),
    ),
    *(
        Call(type(basis), run=basis, data=counts, batch=basis)
        for basis in (
            smoothing.Legendre(4, (0, 60)),
            smoothing.Chebyshev(4, (0, 60)),
            smoothing.Cosine(4, (0, 60)),
            smoothing.Fourier(4, (0, 60)),
            smoothing.Hermite(4, loc=30, scale=15),
        )
    ),
    at_new_points(es.smoothing_spline(*EXAMPLE, edf=4), "confidence_band"),
    at_new_points(es.regression_spline(*EXAMPLE, 2), "confidence_band"),
    at_new_points(smoothing.series_estimator(*EXAMPLE), "confidence_band"),
    at_new_points(smoothing.piecewise_regression(*EXAMPLE, 3), "confidence_band"),
]
WITHOUT_DATA = ["excess_threshold"]
