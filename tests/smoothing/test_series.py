import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import BarycentricInterpolator

import estimand as es
from estimand.smoothing import (
    Chebyshev,
    Cosine,
    Fourier,
    Hermite,
    Legendre,
    OrthogonalPolynomials,
    series_estimator,
)

NAMES = ["cosine", "fourier", "legendre", "chebyshev", "hermite", "polynomial"]


@pytest.mark.parametrize(
    "basis",
    [
        Legendre(12, (3, 8)),
        Chebyshev(12, (-5, 0)),
        Cosine(12, (1, 4)),
        Fourier(12, (1, 4)),
        Fourier(1),
        Hermite(250),
        Hermite(12, kind="Physicists", loc=3, scale=2),
    ],
    ids=repr,
)
def test_bases_are_orthonormal(basis):
    nodes, weights = basis.quadrature(300)
    columns = basis(nodes) * np.sqrt(weights)[:, None]
    assert_allclose(columns.T @ columns, np.eye(basis.size), atol=1e-11)


def test_the_projection_of_a_known_function():
    basis, t = Legendre(3), np.linspace(-1, 1, 7)
    projection = basis.project(lambda x: x**3)
    assert_allclose(projection(t), 0.6 * t, atol=1e-13)
    assert_allclose(projection.squared_bias, 8 / 175, rtol=1e-12)
    nodes, weights = np.polynomial.legendre.leggauss(5)
    assert_allclose(basis.kernel(t[:, None], nodes) @ (weights * nodes**3), 0.6 * t, atol=1e-14)


def test_the_recurrence_of_a_measure():
    nodes, weights = np.polynomial.legendre.leggauss(20)
    basis, j = OrthogonalPolynomials(9, nodes, weights), np.arange(1, 9)
    a, b = basis.recurrence
    assert_allclose([*a, *b[1:]], [*np.zeros(9), *(j / np.sqrt(4 * j**2 - 1))], atol=1e-14)
    p, q = basis([0.3, -0.8])
    assert_allclose([p, q], Legendre(9)([0.3, -0.8]), atol=1e-13)
    christoffel_darboux = b[8] * (p[8] * q[7] - p[7] * q[8]) / 1.1
    assert_allclose(basis.first(8).kernel(0.3, -0.8), christoffel_darboux, rtol=1e-12)


def test_data_orthogonal_polynomials_up_to_the_number_of_nodes(rng):
    x = 1.7e9 + rng.lognormal(size=80).repeat(2)
    columns = OrthogonalPolynomials(80, x)(x)
    assert_allclose(columns.T @ columns, np.eye(80), atol=1e-13)
    with pytest.raises(ValueError, match="there are 80"):
        OrthogonalPolynomials(81, x)


def test_chebyshev():
    norms = np.sqrt(np.pi / np.r_[1, np.full(15, 2)])
    assert_allclose(Chebyshev(16)(0.3)[5] * norms[5], 0.99888)
    expected = [1.2660659, 1.1303182, 0.2714953]
    assert_allclose((Chebyshev(16).project(np.exp, 16).coef / norms)[:3], expected, atol=1e-7)
    assert_allclose(np.polynomial.chebyshev.chebinterpolate(np.exp, 15)[:3], expected, atol=1e-7)


def test_legendre():
    values = Legendre(30)([0.3, 1]) / np.sqrt(np.arange(30) + 0.5)
    assert_allclose([values[0, 3], *values[1]], [-0.3825, *np.ones(30)], rtol=1e-13)


def test_hermite():
    physicists = Hermite(5, kind="physicists")(0.5)[4] * np.sqrt(np.sqrt(np.pi) * 16 * 24)
    probabilists = Hermite(5)(0.5)[4] * np.sqrt(np.sqrt(2 * np.pi) * 24)
    assert_allclose([physicists, probabilists], [1, 1.5625], rtol=1e-13)


def test_waves_are_orthonormal_on_grids():
    cosines, waves = Cosine(12)((np.arange(12) + 0.5) / 12), Fourier(11)(np.arange(1, 13) / 12)
    assert_allclose(cosines.T @ cosines / 12, np.eye(12), atol=1e-14)
    assert_allclose(waves.T @ waves / 12, np.eye(11), atol=1e-14)
    assert_allclose(Fourier(3)(0.25), [1, np.sqrt(2), 0], atol=1e-15)


def test_barycentric_interpolation_is_scipys():
    interpolant = BarycentricInterpolator([0, 1, 2], [1, 3, 7])
    assert_allclose(interpolant.wi / interpolant.wi[0] / 2, [0.5, -1, 0.5])
    assert_allclose(interpolant(1.5), 4.75)


@pytest.mark.parametrize("name", NAMES)
def test_least_squares_on_a_basis(name, rng):
    x, y, weights = 1.7e9 + 1e5 * rng.random(300), rng.normal(size=300), rng.uniform(1, 9, 300)
    fit = pickle.loads(pickle.dumps(series_estimator(x, y, name.upper(), 6, weights)))
    X = fit.basis(x)
    inverse = np.linalg.inv((X.T * weights) @ X)
    coef = inverse @ (weights * y @ X)
    variance = weights @ (y - X @ coef) ** 2 / 294
    assert_allclose([fit.coef, fit.se], [coef, np.sqrt(variance * np.diag(inverse))], rtol=1e-9)
    width = stats.t(294).ppf(0.975) * np.sqrt(variance * np.sum(X @ inverse * X, axis=1))
    assert_allclose(fit.confidence_band(x), [fit.fitted - width, X @ coef + width], atol=1e-11)


@pytest.mark.parametrize("criterion", ["gcv", "aic", "bic"])
def test_the_number_of_terms_minimises_the_criterion(criterion, rng):
    x = rng.random(80)
    y = 50 * (np.abs(x - 0.4) + rng.normal(0, 0.03, 80))
    X, k = Cosine(20)(x), np.arange(1, 21)
    squares = np.array([np.linalg.lstsq(X[:, :m], y)[1][0] for m in k])
    expected = {
        "gcv": 80 * squares / (80 - k) ** 2,
        "aic": 80 * np.log(squares / 80) + 2 * k + 2 * k * (k + 1) / (79 - k),
        "bic": 80 * np.log(squares / 80) + k * np.log(80),
    }[criterion]
    fit = series_estimator(x, y, Cosine(20), criterion=criterion)
    assert_allclose(fit.scores, expected, rtol=1e-10)
    assert fit.n_terms == 1 + np.argmin(expected)


@pytest.mark.parametrize("waves", [40, 120])
def test_the_search_reaches_a_fine_signal(waves, rng):
    x = np.linspace(0, 1, 600)
    y = np.cos(waves * np.pi * x) + rng.normal(0, 0.1, 600)
    assert series_estimator(x, y, criterion="bic").n_terms == waves + 1


@pytest.mark.parametrize("name", NAMES)
def test_constant_data_and_few_distinct_x(name, rng):
    x = np.arange(40) % 4
    assert series_estimator(x, np.full(40, 0.3), name).n_terms == 1
    assert_allclose(series_estimator(x, x**3, name).fitted, x**3, atol=1e-12)


def test_a_named_fourier_basis_fits_a_sampled_cycle():
    months = np.arange(36) % 12
    fit = series_estimator(months, np.sin(2 * np.pi * months / 12), "fourier")
    assert_allclose([fit.n_terms, fit(15)], [2, 1])


def test_many_rows_on_any_workers(rng):
    x = rng.random(140_000)
    one, three = (series_estimator(x, x**4, "legendre", 5, workers=k).fitted for k in (1, 3))
    assert_array_equal(one, three)
    assert_allclose(one, x**4, atol=1e-13)


def test_a_basis_of_ones_own():
    class Powers(es.smoothing.Basis):
        size = 4

        def columns(self, x):
            return np.vander(x, 4, increasing=True)

    x = np.arange(10)
    assert_allclose(series_estimator(x, 1 + 2 * x, Powers()).coef, [1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: series_estimator([0, 1, 1], [1, 2, 3], n_terms=3), "at least 3 distinct x"),
        (lambda: series_estimator([0, 1], [1, 2], Cosine(1), 2), "only 1 functions"),
        (lambda: series_estimator([0, 1, 2], [1, 2, 3], Cosine(3), 3), "term 3 of the basis"),
        (lambda: series_estimator([0, 1], [1, 2], "wavelet"), "basis must be one of"),
        (lambda: Legendre(3, (1, 1)), "domain must be"),
        (lambda: Hermite(3, scale=0), "scale > 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_high_degrees_agree_with_numpy():
    u, j = np.linspace(-1, 1, 41), np.arange(200)
    legendre, chebyshev = np.polynomial.legendre.legvander, np.polynomial.chebyshev.chebvander
    assert_allclose(Legendre(200)(u) / np.sqrt(j + 0.5), legendre(u, 199), atol=1e-11)
    assert_allclose(
        Chebyshev(200)(u)[:, 1:] * np.sqrt(np.pi / 2), chebyshev(u, 199)[:, 1:], 0, 1e-11
    )
