"""One battery for every link and family, against formulas in high precision."""

import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimand import families
from estimand.families import as_family, as_link

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": mp.exp,
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cloglog": lambda eta: -mp.expm1(-mp.exp(eta)),
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
    "sqrt": lambda eta: eta**2,
    families.Power(1 / 3): lambda eta: eta**3,
}
VARIANCES = {
    "gaussian": lambda m: mp.mpf(1),
    "binomial": lambda m: m * (1 - m),
    "poisson": lambda m: m,
    "gamma": lambda m: m**2,
    "inverse_gaussian": lambda m: m**3,
    families.Tweedie(1.5): lambda m: m**1.5,
    families.Tweedie(2.5): lambda m: m**2.5,
    families.NegativeBinomial(1.25): lambda m: m + m**2 / 1.25,
}


@pytest.mark.parametrize("name", INVERSE_LINKS, ids=str)
def test_link_and_its_derivatives(name):
    link, exact = pickle.loads(pickle.dumps(as_link(name))), INVERSE_LINKS[name]
    eta = np.array([0.01, 0.3, 1.7])
    methods = [link.inverse, link.inverse_derivative, link.inverse_second_derivative]
    for order, method in enumerate(methods):
        expected = [float(mp.diff(exact, value, order)) for value in eta]
        assert_allclose(method(eta), expected, rtol=1e-12, atol=1e-15)
    assert_allclose(link(link.inverse(eta)), eta, rtol=1e-12)


@pytest.mark.parametrize("link_name", INVERSE_LINKS, ids=str)
@pytest.mark.parametrize("name", VARIANCES, ids=str)
def test_row_terms_follow_from_the_variance_function(name, link_name):
    family, link = as_family(name), as_link(link_name)
    variance, inverse = VARIANCES[name], INVERSE_LINKS[link_name]
    y = np.array([0.0 if family.includes_ends else 0.05, 0.9, 0.31])
    eta = link(np.array([0.4, 0.2, 0.3]))

    def information(e):
        return mp.diff(inverse, e) ** 2 / variance(inverse(e))

    def exact(y, e):
        def score(e):
            return (y - inverse(e)) * mp.diff(inverse, e) / variance(inverse(e))

        deviance = 2 * mp.quad(lambda t: (y - t) / variance(t), [inverse(e), y])
        return [
            inverse(e),
            deviance,
            score(e),
            information(e),
            -mp.diff(score, e),
            mp.diff(information, e),
        ]

    with mp.workdps(30):
        expected = np.array([exact(*map(mp.mpf, row)) for row in zip(y, eta, strict=True)], float)
    assert_allclose(family.row_terms(link, y, eta), expected.T, rtol=1e-10, atol=1e-12)
    assert_allclose(family.variance(0.3), float(variance(0.3)), rtol=1e-14)
    assert_allclose(family.unit_deviance(y, [0.4, 0.2, 0.3]), expected[:, 1], rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "link", "y", "eta", "deviance", "score"),
    [
        ("binomial", "logit", 1, -5000, 10000, 1),
        ("binomial", "logit", 1, 50, 2 * np.exp(-50), np.exp(-50)),
        ("binomial", "probit", 1, -60, -2 * mp.log(mp.ncdf(-60)), mp.npdf(60) / mp.ncdf(-60)),
        ("binomial", "cloglog", 0, 10, 2 * np.exp(10), -np.exp(10)),
        ("binomial", "cloglog", 1, -900, 1800, 1),
        ("binomial", "cloglog", 1, 900, 0, 0),
        ("poisson", "log", 1, -5000, 9998, 1),
        ("poisson", "log", 0, -5000, 0, 0),
        ("poisson", "identity", 1e12 + 1e6, 1e12, 1 - 1e-6 / 3, 1e-6),
    ],
)
def test_far_tails(name, link, y, eta, deviance, score):
    terms = as_family(name).row_terms(as_link(link), np.array([y], float), np.array([eta], float))
    assert_allclose([terms.deviance[0], terms.score[0]], [float(deviance), float(score)], rtol=1e-9)
    assert np.isfinite(terms).all()


def test_values_at_the_ends_of_the_range():
    assert_array_equal(families.Binomial().variance([0, 1]), [0, 0])
    assert_array_equal(families.Poisson().unit_deviance([0, 1], 0), [0, np.inf])
    assert_array_equal(families.Logit()([0, 1]), [-np.inf, np.inf])
    for name in ("logit", "probit", "cloglog"):
        assert_array_equal(as_link(name).inverse([-np.inf, np.inf, np.nan]), [0, 1, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: as_family("normal"), "family must be one of 'gaussian'"),
        (lambda: as_link("tanh"), "link must be one of"),
        (lambda: families.Tweedie(0.5), "at least 1"),
        (lambda: families.NegativeBinomial(0), "theta must be positive"),
        (lambda: families.Power(0), "neither 0 nor 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
