import numpy as np
import pytest
import scipy.optimize
import statsmodels.api as sm
from numpy.testing import assert_allclose

import estimand as es
from estimand.regression import Loss, robust_regression

STACKLOSS = sm.datasets.stackloss.load_pandas()
X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


@pytest.mark.parametrize(
    ("loss", "norm"),
    [("huber", sm.robust.norms.HuberT()), ("Bisquare", sm.robust.norms.TukeyBiweight())],
)
def test_matches_statsmodels(loss, norm):
    fit = robust_regression(STACKLOSS.exog, STACKLOSS.endog, loss=loss)
    model = sm.RLM(STACKLOSS.endog, sm.add_constant(STACKLOSS.exog), norm)
    peer = model.fit(tol=1e-13, conv="coefs", maxiter=500)
    assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-8)
    assert_allclose(fit.scale, peer.scale, rtol=1e-8)


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_given_scale_matches_scipy(loss, rng):
    X, weights = rng.normal(size=(500, 2)), rng.uniform(1, 4, 500)
    y, design = X @ [1, 2] + rng.standard_t(2, 500), np.c_[np.ones(500), X]
    fit = robust_regression(X, y, loss=loss, scale=2, weights=weights)
    roots = np.sqrt(weights)
    peer = scipy.optimize.least_squares(
        lambda b: roots * (y - design @ b),
        [0, 1, 2],
        loss=loss,
        f_scale=2 * fit.loss.k,
        ftol=None,
        gtol=None,
        xtol=1e-14,
    )
    assert_allclose(fit.coef, peer.x, atol=1e-7)
    assert_allclose(fit.objective, peer.cost / 4)
    u = roots * fit.residuals() / 2
    bread = np.linalg.inv(design.T * weights * fit.loss.psi_derivative(u) @ design)
    meat = design.T * weights * (2 * fit.loss.psi(u)) ** 2 @ design
    assert_allclose(fit.robust_cov("hc0"), bread @ meat @ bread)


def test_the_gaussian_density_gives_least_squares():
    class Gaussian(Loss):
        def rho(self, u):
            return u**2 / 2 + np.log(2 * np.pi) / 2

        def psi(self, u):
            return u

    fit = robust_regression(X_A, Y_A, loss=Gaussian())
    assert_allclose([fit.coef, fit.se], [[9 / 7, 31 / 35], es.lm(X_A, Y_A).se])


@pytest.mark.parametrize("loss", ["huber", "bisquare", "cauchy"])
def test_units_and_gross_outliers_do_not_matter(loss, rng):
    X, y = rng.normal(size=(30, 40, 2)), rng.standard_t(3, (30, 40))
    y[:, 0] = 1e7
    plain = robust_regression(X, y, loss=loss)
    y[:, 0] = 1e15
    changed = robust_regression(X * 1e5, (y + 1000) * 1e-30, loss=loss)
    assert_allclose(changed.coef[:, 1:] * 1e35, plain.coef[:, 1:], atol=1e-6)
    assert_allclose(changed.scale * 1e30, plain.scale, rtol=1e-5)


def test_an_exact_majority_has_no_scale():
    with pytest.warns(es.EstimandWarning, match="scale is 0"):
        fit = robust_regression(X_A, [0, 1, 2, 3, 4, 50])
    assert_allclose(fit.coef, [0, 1], atol=1e-14)
    assert np.isnan(fit.pvalues).all()
