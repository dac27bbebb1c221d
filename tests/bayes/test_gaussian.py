import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.bayes import GaussianPosterior

X, Y = np.array([[1, 0], [1, 1], [1, 2]]), np.array([1, 2, 4])


@pytest.mark.parametrize("prior", [{"cov": 1}, {"precision": np.eye(2)}])
def test_at_once_or_row_by_row(prior):
    start = by_rows = GaussianPosterior([0, 0], **prior)
    for row, y in zip(X, Y, strict=True):
        by_rows = by_rows.update(row, y, noise=1)
    for posterior in (start.update(X, Y, noise=1), by_rows):
        assert_allclose(posterior.mean() * 15, [12, 19])
        assert_allclose(posterior.cov() * 15, [[6, -3], [-3, 4]])
        assert_allclose(posterior.log_evidence, -5.47750737, atol=1e-8)


@pytest.mark.parametrize(("n", "p", "rank"), [(30, 4, 4), (3, 9, 9), (5, 6, 2), (2, 6, 4)])
def test_against_the_covariance_form(n, p, rank, rng):
    design, y, mean = rng.normal(size=(n, p)), rng.normal(size=n), rng.normal(size=p)
    root, noise = rng.normal(size=(p, rank)), stats.wishart(n + 2, np.eye(n)).rvs(random_state=rng)
    prior, cross = GaussianPosterior(mean, root @ root.T), root @ root.T @ design.T
    marginal = design @ cross + noise
    posterior = prior.update(design, y, noise=noise)
    assert_allclose(posterior.mean(), mean + cross @ np.linalg.solve(marginal, y - design @ mean))
    assert_allclose(
        posterior.cov(), prior.cov() - cross @ np.linalg.solve(marginal, cross.T), atol=1e-12
    )
    evidence = stats.multivariate_normal(design @ mean, marginal).logpdf(y)
    assert_allclose(posterior.log_evidence, evidence)
    assert_allclose(prior.predictive(design, noise=noise, joint=True).logpdf(y), evidence)
    assert_allclose(prior.predictive(design, noise=noise).var(), np.diag(marginal))


def test_a_flat_prior_gives_weighted_least_squares(rng):
    design = rng.normal(size=(9000, 3)) * [1e-7, 1, 1e8]
    y, noise = rng.normal(size=9000), rng.uniform(1, 3, 9000)
    scaled = design / [1e-7, 1, 1e8] / np.sqrt(noise)[:, None]
    start = GaussianPosterior(np.zeros(3), precision=0).update(design[:2], y[:2], noise=noise[:2])
    with pytest.raises(ValueError, match="still flat in 1 directions"):
        start.mean()
    posterior = start.update(design[2:], y[2:], noise=noise[2:])
    assert_allclose(
        posterior.mean() * [1e-7, 1, 1e8], np.linalg.lstsq(scaled, y / np.sqrt(noise))[0]
    )
    assert_allclose(posterior.cov()[1, 1], np.linalg.inv(scaled.T @ scaled)[1, 1])
    assert np.isnan(posterior.log_evidence)


def test_a_ridge_penalty_that_leaves_a_direction_free():
    penalty = np.array([[1, -1], [-1, 1]])
    posterior = GaussianPosterior(0, precision=3 * penalty / 2).update(X, Y, noise=2)
    assert_allclose(posterior.mean(), np.linalg.solve(X.T @ X + 3 * penalty, X.T @ Y))
    assert_allclose(posterior.cov(), 2 * np.linalg.inv(X.T @ X + 3 * penalty), atol=1e-15)


def test_conditioning():
    given = GaussianPosterior([0, 0], [[1, 0.6], [0.6, 1]]).condition(1, 2)
    assert_allclose([*given.mean(), *given.cov()[0]], [1.2, 0.64])
    assert_allclose(given.log_evidence, stats.norm.logpdf(2))
    assert_allclose(given.probability(0), stats.norm(1.2, 0.8).sf(0))
    with pytest.raises(ValueError, match="singular covariance"):
        GaussianPosterior(0, np.ones((3, 3))).condition([0, 1], [1, 1])


def test_sets_estimates_and_draws():
    posterior = GaussianPosterior([0, 0], 1).update(X, Y, noise=1)
    mean, cov = np.array([12, 19]) / 15, np.array([[6, -3], [-3, 4]]) / 15
    draws = posterior.sample(100_000, rng=1)
    assert_allclose(np.cov(draws.T), cov, rtol=0.02)
    assert_allclose(posterior.credible_set(0.9).contains(draws).mean(), 0.9, atol=0.004)
    assert_allclose(
        posterior.logpdf(draws[:3]), stats.multivariate_normal(mean, cov).logpdf(draws[:3])
    )
    assert_allclose(
        posterior.credible_interval(), stats.norm(mean, np.diag(cov) ** 0.5).interval(0.95)
    )
    assert_allclose(posterior.estimate().expected_loss, 10 / 15)
    linex = posterior.estimate(lambda a, t: (np.exp(a - t) - (a - t)).sum(axis=1))
    assert_allclose(linex.estimate, mean - np.diag(cov) / 2, atol=2e-4)
    assert_allclose(es.estimation.delta_method(posterior, np.sum).se ** 2, cov.sum())


def test_missing_rows_and_bad_input():
    prior = GaussianPosterior([0, 0], 1)
    kept = prior.update([*X, [1, np.nan]], [*Y, 0], noise=np.eye(4), nan_policy="omit")
    assert_allclose(kept.mean() * 15, [12, 19])
    with pytest.raises(ValueError, match="any intercept too"):
        prior.update(X[:, :1], Y, noise=1)
    with pytest.raises(ValueError, match="positive semidefinite"):
        GaussianPosterior([0, 0], [[1, 2], [2, 1]])


def test_dependent_contrasts_have_the_rank_of_their_covariance():
    law = GaussianPosterior([0, 0, 0], cov=1).transform([[0.1, 0.3, 0.7], [0.3, 0.9, 2.1]])
    assert_allclose(law.credible_set().threshold, stats.chi2.ppf(0.95, 1))
    with pytest.raises(ValueError, match="singular"):
        law.logpdf([0, 0])
