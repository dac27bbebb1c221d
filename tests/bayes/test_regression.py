import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimand as es

from support import assert_follows, simulate_glm

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
WEIGHTS = np.array([1.0, 2, 1, 3, 1, 2])


@pytest.mark.parametrize(
    ("family", "link", "loglik"),
    [
        ("poisson", "log", lambda eta, _: WEIGHTS * stats.poisson.logpmf(Y_A, np.exp(eta))),
        ("gaussian", "identity", lambda eta, d: stats.norm.logpdf(Y_A, eta, np.sqrt(d / WEIGHTS))),
        (
            "gamma",
            "log",
            lambda eta, d: stats.gamma.logpdf(Y_A, WEIGHTS / d, 0, np.exp(eta) * d / WEIGHTS),
        ),
        (
            "inverse_gaussian",
            "identity",
            lambda eta, d: stats.invgauss.logpdf(Y_A, eta * d / WEIGHTS, 0, WEIGHTS / d),
        ),
    ],
)
def test_the_density_is_likelihood_times_prior(family, link, loglik, rng):
    posterior = es.glm_posterior(
        X_A, Y_A, family=family, link=link, weights=WEIGHTS, offset=X_A % 2, prior_scale=[2, 3]
    )
    points = rng.uniform(0.1, 1, (5, len(posterior.names)))
    expected = np.array([loglik(p[0] + p[1] * X_A + X_A % 2, p[-1]).sum() for p in points])
    expected += stats.norm.logpdf(points[:, :2], 0, [2, 3]).sum(axis=1)
    if family != "poisson":
        deviances = es.families.as_family(family).unit_deviance(
            Y_A, np.average(Y_A, weights=WEIGHTS)
        )
        expected += stats.lognorm.logpdf(points[:, 2], 5, 0, WEIGHTS @ deviances / 6)
    assert_allclose(np.diff(posterior(points)), np.diff(expected), rtol=1e-10)


def marginal_cdfs(log_density, *grids):
    mass = special.softmax(log_density(*np.meshgrid(*grids, indexing="ij")))
    for axis, grid in enumerate(grids):
        marginal = mass.sum(axis=1 - axis)
        cumulative = np.cumsum(marginal) - marginal / 2
        yield lambda x, grid=grid, cumulative=cumulative: np.interp(x, grid, cumulative)


@pytest.mark.parametrize("y", [[0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1]])
def test_a_small_skewed_logit_against_quadrature(y):
    def log_density(a, b):
        terms = (special.log_expit((2 * v - 1) * (a + b * x)) for x, v in zip(X_A, y, strict=True))
        return sum(terms) - (a**2 + b**2) / 50

    posterior = es.glm_posterior(X_A, y, family="binomial", prior_scale=5)
    draws = es.metropolis_hastings(posterior, n_draws=20_000, rng=1).draws
    for j, cdf in enumerate(marginal_cdfs(log_density, *[np.linspace(-30, 30, 1201)] * 2)):
        assert_follows(draws[..., j], cdf)


def test_a_posterior_against_a_wall():
    y = np.array([0, 0, 1, 3, 4, 7])

    def log_density(a, b):
        means = [np.maximum(a + b * x, 1e-300) for x in X_A]
        return sum(v * np.log(m) - m for v, m in zip(y, means, strict=True)) - (a**2 + b**2) / 200

    posterior = es.glm_posterior(X_A, y, family="poisson", link="identity", prior_scale=10)
    draws = es.metropolis_hastings(posterior, n_draws=10_000, rng=2).draws
    grids = (np.arange(1200) + 0.5) / 200, np.linspace(-1, 3, 801)
    for j, cdf in enumerate(marginal_cdfs(log_density, *grids)):
        assert_follows(draws[..., j], cdf)


def test_a_normal_mean_and_variance_against_quadrature():
    def log_density(mean, log_variance):
        terms = (stats.norm.logpdf(v, mean, np.exp(log_variance / 2)) for v in Y_A)
        prior = stats.norm.logpdf(mean, 3.5, 5 * Y_A.std())
        return sum(terms) + prior + stats.norm.logpdf(log_variance, np.log(Y_A.var()), 5)

    posterior = es.glm_posterior(np.empty((6, 0)), Y_A, family="gaussian")
    run = es.metropolis_hastings(posterior, n_draws=20_000, rng=3)
    assert run.names == ["intercept", "dispersion"]
    mean, variance = marginal_cdfs(log_density, np.linspace(-12, 19, 901), np.linspace(-3, 8, 501))
    assert_follows(run.draws[..., 0], mean)
    assert_follows(np.log(run.draws[..., 1]), variance)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_a_default_run_mixes_and_nears_the_fit(family, rng):
    X, y = simulate_glm(rng, family, (1000, 4))
    X = X * [1e-6, 1, 1e6, 1] + [0, 1.7e9, 0, 0]
    options = {"family": family, "link": "log" if family == "gamma" else None}
    fit = es.glm(X, y, **options)
    table = es.metropolis_hastings(es.glm_posterior(X, y, **options), rng=4).summary()
    assert_allclose((table["mean"][:5] - fit.coef) / fit.se, 0, atol=0.2)
    assert_allclose(table["sd"][:5], fit.se, rtol=0.1)


def test_the_default_prior_is_free_of_units(rng):
    points = rng.uniform(0.5, 1, (4, 3))
    plain = es.glm_posterior(X_A, Y_A, family="gaussian")(points)
    a, b, variance = points.T
    changed = np.c_[1e3 * (a - 70 * b) + 5, 1e3 * b * 10, 1e6 * variance]
    scaled = es.glm_posterior(X_A / 10 + 7, 1e3 * Y_A + 5, family="gaussian")(changed)
    assert_allclose(np.diff(scaled), np.diff(plain), rtol=1e-9)


def test_the_prior_identifies_aliased_columns():
    posterior = es.glm_posterior(np.c_[X_A, X_A], Y_A, family="poisson", prior_scale=2)
    draws = es.metropolis_hastings(posterior, [0, 0, 0], rng=5).draws
    assert_follows(draws[..., 1] - draws[..., 2], stats.norm(0, np.sqrt(8)).cdf)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"family": "quasipoisson"}, "no likelihood"),
        ({"prior_scale": 0}, "positive and finite"),
        ({"prior_scale": [1, 2, 3]}, "one number or 2"),
        ({"X": [0, 1, np.nan, 3, 4, 5]}, r"X\[2, 0\] is nan"),
        ({"y": [Y_A, Y_A]}, "not of a batch"),
        ({"y": np.ones(6), "family": "gamma"}, "y is constant"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.glm_posterior(**{"X": X_A, "y": Y_A, "family": "poisson"} | changes)


def test_a_nearly_separated_sample_under_a_correlated_prior():
    x, y = np.array([0.1, 0.2, 0.3, 0.5, 0.55, 1, 3, 9]), np.array([0, 0, 0, 1, 0, 1, 1, 1])
    prior = stats.multivariate_normal([-1, 2], [[25, -20], [-20, 100]])

    def log_density(a, b):
        terms = (special.log_expit((2 * v - 1) * (a + b * u)) for u, v in zip(x, y, strict=True))
        return sum(terms) + prior.logpdf(np.stack(np.broadcast_arrays(a, b), axis=-1))

    posterior = es.glm_posterior(
        "y ~ x",
        data={"x": x, "y": y},
        family="binomial",
        prior_mean=prior.mean,
        prior_cov=prior.cov,
    )
    draws = es.metropolis_hastings(posterior, n_draws=10_000, rng=3).draws
    grids = np.linspace(-30, 10, 801), np.linspace(-10, 60, 801)
    for j, cdf in enumerate(marginal_cdfs(log_density, *grids)):
        assert_follows(draws[..., j], cdf)


@pytest.mark.parametrize("y", [[0, 7, 1, 0, 12, 3, 0, 2], [3, 4, 2, 3, 5, 3, 4, 2]])
def test_an_unknown_negative_binomial_theta(y):
    def log_density(a, log_theta):
        theta = np.exp(log_theta)
        terms = (stats.nbinom.logpmf(v, theta, theta / (theta + np.exp(a))) for v in y)
        return sum(terms) - (a - 1) ** 2 / 8 - log_theta**2 / 50

    options = {"family": "negative_binomial", "prior_mean": 1, "prior_scale": 2}
    posterior = es.glm_posterior(np.empty((8, 0)), y, **options)
    run = es.metropolis_hastings(posterior, n_draws=10_000, rng=4)
    cdfs = marginal_cdfs(log_density, np.linspace(-4, 8, 400), np.linspace(-7, 22, 400))
    for draws, cdf in zip([run["intercept"], np.log(run["theta"])], cdfs, strict=True):
        assert_follows(draws, cdf)
    assert_allclose(run.log_density[0, :50], posterior(run.draws[0, :50]))
