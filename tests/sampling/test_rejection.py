import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

BETA, UNIFORM = stats.beta(2, 5), stats.uniform()


def test_a_given_bound():
    result = es.accept_reject(BETA.logpdf, 200_000, proposal=UNIFORM, log_bound=np.log(2.5), rng=1)
    assert stats.kstest(result.draws, BETA.cdf).pvalue > 1e-3
    assert_allclose(result.acceptance_rate, 0.4, atol=0.003)
    assert len(np.unique(result.draws)) == 200_000


@pytest.mark.parametrize(
    ("target", "proposal", "bound"),
    [
        (stats.norm(), stats.cauchy(), 1.520347),
        (stats.norm(), stats.laplace(), 1.315489),
        (stats.beta(2.7, 6.3), UNIFORM, 2.669744),
        (stats.beta(2.7, 6.3), stats.beta(2, 6), 1.67181),
        (stats.norm(1e6, 1e-3), stats.Normal(mu=1e6, sigma=2e-3), 2),
        (stats.expon(), stats.cauchy(), np.pi),
    ],
)
def test_a_searched_bound(target, proposal, bound):
    result = es.accept_reject(target.logpdf, 50_000, proposal=proposal, rng=2)
    assert bound <= np.exp(result.log_bound) < 1.002 * bound
    assert stats.kstest(result.draws, target.cdf).pvalue > 1e-3


def test_several_dimensions():
    def log_disc(x):
        return np.where((x**2).sum(axis=1) < 1, 0, -np.inf)

    proposal = stats.multivariate_normal(np.zeros(2))
    draws = es.accept_reject(log_disc, (100, 300), proposal=proposal, rng=3).draws
    assert draws.shape == (100, 300, 2)
    assert stats.kstest((draws**2).sum(axis=2).ravel(), UNIFORM.cdf).pvalue > 1e-3


def test_a_discrete_proposal():
    target = stats.binom(5, 0.4)
    draws = es.accept_reject(target.logpmf, 50_000, proposal=stats.poisson(2), rng=4).draws
    assert stats.chisquare(np.bincount(draws), 50_000 * target.pmf(range(6))).pvalue > 1e-3


def test_the_density_is_not_called_outside_its_support():
    result = es.accept_reject(np.log, 20_000, proposal=stats.norm(), support=(0, 1), rng=5)
    assert stats.kstest(result.draws, lambda x: x**2).pvalue > 1e-3


def test_a_compiled_density_gives_the_same_draws():
    compiled = numba.cfunc("float64(CPointer(float64), intp, voidptr)")(
        lambda x, n, _: -(x[0] ** 2)
    )
    draws = [
        es.accept_reject(density, 1000, proposal=stats.norm(), log_bound=1, rng=6).draws
        for density in (compiled, lambda x: -(x**2))
    ]
    assert_array_equal(*draws)


@pytest.mark.parametrize("size", [1, 20_000])
def test_too_low_a_bound_gives_the_point_and_no_draws(size):
    with pytest.raises(es.sampling.EnvelopeError, match=r"exceeds the envelope at 0\.") as caught:
        es.accept_reject(BETA.logpdf, size, proposal=UNIFORM, log_bound=0, rng=7)
    assert_allclose([caught.value.point, np.exp(caught.value.log_ratio)], [0.2, 2.4576], atol=0.01)


def test_a_density_equal_to_its_envelope():
    bound = np.log(2 * np.pi) / 2
    result = es.accept_reject(lambda x: -x * x / 2, 999, proposal=stats.norm(), log_bound=bound)
    assert result.acceptance_rate == 1


@pytest.mark.parametrize(
    ("density", "options", "message"),
    [
        (stats.cauchy.logpdf, {"proposal": stats.norm()}, "heavier tails"),
        (stats.norm.logpdf, {"support": (-1, 1)}, "does not cover the support"),
        (BETA.logpdf, {"log_bound": 60}, "only 0 of .* proposals were accepted"),
        (stats.uniform(5).logpdf, {}, "must overlap"),
        (lambda x: x * np.nan, {"log_bound": 0}, "log_density is nan at"),
        (lambda x: 0.0, {}, "one value for each"),
    ],
)
def test_bad_input(density, options, message):
    with pytest.raises(ValueError, match=message):
        es.accept_reject(density, 10, **{"proposal": UNIFORM, "rng": 8} | options)


def test_a_proposal_is_required():
    with pytest.raises(TypeError, match="give a proposal, or log_concave"):
        es.accept_reject(BETA.logpdf, 10)


@pytest.mark.parametrize(
    ("log_density", "proposal", "first", "law"),
    [
        (lambda x: np.log(x) @ [1, 2, 1], stats.dirichlet([1, 1, 1]), 0, stats.beta(2, 5)),
        (lambda x: -(x * x).sum(axis=1) / 2, stats.t([3, 5]), 1, stats.norm()),
        (lambda x: -(x * x).sum(axis=1) / 2, stats.Normal(sigma=[2, 3]), 1, stats.norm()),
        (lambda x: 0 * x[:, 0], stats.vonmises_fisher([0, 0, 1], 1), 2, stats.uniform(-1, 2)),
        (
            lambda x: np.log(np.linalg.det(x)) - np.einsum("kii->k", x) / 2,
            stats.wishart(4, 2 * np.eye(2)),
            0,
            stats.chi2(5),
        ),
    ],
)
def test_proposals_of_several_variables(log_density, proposal, first, law):
    draws = es.accept_reject(log_density, 3000, proposal, rng=1).draws
    assert stats.kstest(draws.reshape(3000, -1)[:, first], law.cdf).pvalue > 1e-3


def test_a_box_is_given_by_its_corners():
    def draw(support):
        flat = stats.uniform([0, 0], 3)
        return es.accept_reject(lambda x: 0 * x[:, 0], 2000, flat, support=support, rng=1).draws

    assert_allclose(draw(([0, 2], [1, 3])).mean(axis=0), [0.5, 2.5], atol=0.03)
    with pytest.raises(ValueError, match="lower and upper corners"):
        draw([(0, 1), (2, 3)])
