"""The kernels' short cuts, each against the optimality condition that it must meet."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

from support import quietly

N_FITS = 25


def awkward_batch(rng, n, tied):
    X, y = rng.normal(size=(N_FITS, n, 2)), rng.standard_t(2, (N_FITS, n))
    X, y = (X.round(), y.round()) if tied else (X, y)
    weights = rng.uniform(0.2, 3, (N_FITS, n)) * (rng.random((N_FITS, n)) > 0.1)
    vectors = {"frequencies": rng.integers(4, size=(N_FITS, n)), "offset": rng.integers(3, size=n)}
    return X, y, vectors | {"weights": weights}


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_quantiles_reach_the_linear_programmes_minimum(rng, tied, intercept):
    X, y, given = awkward_batch(rng, 40, tied)
    fits = quietly(es.quantile_regression, X, y, 0.3, intercept=intercept, **given)
    for i, mass in enumerate(given["weights"] * given["frequencies"]):
        columns = np.insert(X[i], 0, 1, axis=1) if intercept else X[i]
        dual = optimize.linprog(
            given["offset"] - y[i],
            A_eq=columns.T,
            b_eq=np.zeros(columns.shape[1]),
            bounds=np.outer(mass, [-0.7, 0.3]),
        )
        assert_allclose(fits.objective[i], -dual.fun, rtol=1e-9)


class Clipped(es.regression.Huber):
    """A subclass goes through its Python methods."""

    def psi(self, u):
        return np.clip(u, -self.k, self.k)


@pytest.mark.parametrize(
    "loss", [es.regression.Huber(), es.regression.Bisquare(), es.regression.Cauchy(), Clipped()]
)
def test_robust_fits_solve_their_equations_at_their_own_scale(rng, loss):
    X, y, given = awkward_batch(rng, 60, tied=False)
    fits = es.regression.robust_regression(X, y, loss=loss, **given)
    roots, counts = np.sqrt(given["weights"]), given["frequencies"] * (given["weights"] > 0)
    for i, residuals in enumerate(roots * (y - fits.fitted)):
        median = np.median(np.abs(residuals).repeat(counts[i]))
        assert_allclose(fits.scale[i], median / stats.norm.ppf(0.75), rtol=1e-9)
        scores = counts[i] * roots[i] * loss.psi(residuals / fits.scale[i])
        assert_allclose(scores @ np.insert(X[i], 0, 1, axis=1), 0, atol=1e-8)


def test_an_error_in_a_loss_reaches_the_caller(rng):
    class Broken(es.regression.Huber):
        def psi(self, u):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        es.regression.robust_regression(*awkward_batch(rng, 20, False)[:2], loss=Broken())


@pytest.mark.parametrize("n", [8, 30, 300])
def test_firth_fits_solve_the_modified_score(rng, n):
    X = rng.normal(size=(4 * N_FITS, n, 3))
    y = rng.random(X.shape[:2]) < special.expit(3 * X[..., 0])
    fits, columns = es.glm(X, y, family="binomial", firth=True), np.insert(X, 0, 1, axis=2)
    mean = special.expit(np.vecdot(columns, fits.coef[:, None]))
    weighted = columns * (mean * (1 - mean))[..., None]
    inverse = np.linalg.inv(weighted.mT @ columns)
    leverage = np.vecdot(weighted @ inverse, columns)
    assert_allclose((y - mean + leverage * (0.5 - mean))[:, None] @ columns, 0, atol=1e-8)
    assert_allclose(fits.cov, inverse, rtol=1e-7, atol=1e-11)
    assert_allclose(fits.fitted, mean, atol=1e-12)
    assert_allclose(fits.deviance, -2 * np.log(np.where(y, mean, 1 - mean)).sum(axis=1))


@pytest.mark.parametrize(("n", "p", "penalty"), [(1500, 260, 0), (1500, 260, 5), (45_000, 50, 0)])
def test_wide_fits_end_with_a_fresh_information(rng, n, p, penalty):
    X = rng.normal(size=(n, p))
    X[:, 0] = np.arange(n) // 64 == 3  # a column that a sample of the rows can miss
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.5 / p**0.5, p)))
    fit, columns = es.glm(X, y, family="poisson", penalty=penalty), np.insert(X, 0, 1, axis=1)
    mean, ridge = np.exp(columns @ fit.coef), np.diag([0] + [penalty] * p)
    inverse = np.linalg.inv(columns.T * mean @ columns + ridge)
    assert_allclose(inverse @ ((y - mean) @ columns - ridge @ fit.coef), 0, atol=1e-10)
    assert_allclose(fit.se, np.sqrt(np.diag(inverse)), rtol=1e-8)


@pytest.mark.parametrize("structure", ["exchangeable", "ar1", "unstructured"])
def test_estimating_equations_hold_on_a_shuffled_panel_with_gaps(rng, structure):
    subject, time = np.divmod(rng.permutation(400)[:330], 4)
    X = rng.normal(size=(3, 330, 2))
    X[1, :, 1] = 2 * X[1, :, 0]
    y = rng.poisson(np.exp(X[..., 0] / 3 + rng.normal(0, 0.4, 100)[subject]))
    y[2] = 1
    with pytest.warns(es.EstimandWarning, match="2 of 3 fits"):
        fits = es.regression.gee(
            X, y, subject=subject, time=time, family="poisson", correlation=structure
        )
    assert fits.status.tolist() == ["converged", "converged", "failed"]
    for i, size in enumerate([3, 2]):
        alpha, roots = fits.correlation[i], np.sqrt(fits.fitted[i])
        lags = np.abs(time - time[:, None])
        if structure == "unstructured":
            within = alpha[np.ix_(time, time)]
        else:
            within = alpha ** (lags if structure == "ar1" else np.sign(lags))
        columns = np.insert(X[i], 0, 1, axis=1)[:, :size] * roots[:, None]
        solved = np.linalg.solve(within * (subject == subject[:, None]), columns)
        scores = np.eye(100)[subject].T @ (solved * (y[i] / roots - roots)[:, None])
        bread = np.linalg.inv(columns.T @ solved)
        assert_allclose(scores.sum(axis=0), 0, atol=1e-8)
        assert_allclose(fits.cov[i, :size, :size], bread @ scores.T @ scores @ bread)
        assert_allclose(fits.model_cov[i, :size, :size], bread * fits.dispersion[i])
