"""Bayes factors, Bayes and minimax risk, and their lower bounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import logsumexp

import estimand as es
from estimand import bayes
from estimand.bayes import BetaBinomial, GammaPoisson, GridPosterior, NormalNormal, bayes_test
from estimand.families import ScipyModel

SEVEN = [1] * 7 + [0] * 3
UNIT_NORMAL = es.families.Gaussian().with_dispersion(1)


@pytest.mark.parametrize("prior", [BetaBinomial(), bayes.NumericalPosterior(model="bernoulli")])
def test_seven_of_ten(prior):
    for null in (0.5, GridPosterior(0.5, model="bernoulli")):
        assert_allclose(bayes_test(null, prior, SEVEN).bayes_factor, 1.2890625)
    split = bayes_test((None, 0.5), prior, SEVEN)
    assert_allclose(split.null_probability, 0.11328125)
    assert split.reject
    assert not bayes_test((None, 0.5), prior, SEVEN, costs=(19, 1)).reject
    assert_allclose(bayes_test(0.5, prior, SEVEN, prior_odds=0.5).posterior_odds, 1.2890625 / 2)
    narrow = bayes_test((0.4, 0.6), prior, SEVEN)
    mass = np.diff(stats.beta(8, 4).cdf([0.4, 0.6]))[0]
    assert_allclose([narrow.prior_odds, narrow.bayes_factor], [0.25, 4 * mass / (1 - mass)])


def test_a_point_against_a_normal_prior():
    assert_allclose(
        bayes_test(0, NormalNormal(0, 1, 4), [2] * 4).bayes_factor, 0.52026010, atol=1e-8
    )
    linear = bayes_test([0], bayes.GaussianPosterior(0, 1), np.ones(4), [2] * 4, noise=4)
    assert_allclose(linear.bayes_factor, 0.52026010, atol=1e-8)
    far = bayes_test((None, 0), NormalNormal(0, 1, 1), [100])
    assert_allclose(far.log_bayes_factor, stats.norm.logcdf(-50 * 2**0.5))


def test_two_simple_hypotheses():
    test = bayes_test(0.5, GridPosterior([0.5, 0.9], [3, 1], model="bernoulli"), SEVEN)
    assert_allclose([test.bayes_factor, test.prior_odds], [0.5**10 / 0.9**7 / 0.1**3, 3])


def test_improper_priors_are_refused():
    for prior in (NormalNormal(0, np.inf, 1), bayes.NumericalPosterior(model=UNIT_NORMAL)):
        with pytest.raises(ValueError, match="proper priors"):
            bayes_test(0, prior, [1, 2])
        trained = bayes_test(0, prior.update([0]), [2])
        assert_allclose(trained.bayes_factor, stats.norm.pdf(2) / stats.norm.pdf(2, 0, 2**0.5))


def test_the_averaged_likelihood_test():
    test = bayes.averaged_likelihood_test(SEVEN, "bernoulli", 0.5, stats.beta(2, 2))
    assert_allclose(test.statistic, -1.40186153, atol=1e-8)
    # A symmetric prior averages every sample to the same value.
    assert_allclose(test.pvalue, 1)
    test = bayes.averaged_likelihood_test(SEVEN, "bernoulli", 0.5, BetaBinomial(3, 1))
    assert_allclose(test.pvalue, stats.binom(10, 0.5).sf(6))
    x = [0.3, 1.2, 0.8, 1.1]
    test = bayes.averaged_likelihood_test(x, UNIT_NORMAL, stats.norm(0, 0.5), stats.norm(1), rng=1)
    assert test.method == "monte_carlo"
    assert_allclose(test.pvalue, stats.norm(0, 0.5**0.5).sf(0.85), atol=0.012)


def test_the_least_bayes_risks():
    assert_allclose(BetaBinomial(3, 3).bayes_risk(10), 3 / 224)
    assert_allclose(GammaPoisson(5, 2).bayes_risk(10), 5 / 24)
    assert_allclose(NormalNormal(0, 1, 4).bayes_risk(4), 0.5)
    linear = bayes.GaussianPosterior([0, 0], 1).bayes_risk([[1, 0], [1, 1], [1, 2]], noise=1)
    assert_allclose(linear, 10 / 15)
    for prior in (bayes.GammaExponential(5, 2), bayes.InverseGammaNormal(5, 2)):

        def variance_times_density(total, prior=prior):
            posterior = prior.update(total[..., None], n=6)
            return posterior.cov() * np.exp(posterior.log_evidence)

        assert_allclose(
            prior.bayes_risk(6), integrate.tanhsinh(variance_times_density, 1e-9, 1e9).integral
        )


def test_the_bayes_risk_of_a_rule():
    successes = ScipyModel(stats.binom, n=10)
    found = bayes.bayes_risk(lambda s: s / 10, successes, BetaBinomial(3, 3), vectorized=True)
    assert_allclose(found, [3 / 140, 0])
    assert found.estimate < es.estimation.risk(lambda s: s / 10, successes, [0.3, 0.5]).worst_case
    value, error = bayes.bayes_risk(
        lambda x: (x.sum(axis=1) + 5) / 12,
        "poisson",
        GammaPoisson(5, 2),
        10,
        vectorized=True,
        rng=1,
    )
    assert abs(value - 5 / 24) < 4 * error < 0.005
    even = bayes.bayes_risk(np.tanh, UNIT_NORMAL, GridPosterior([-1, 1]), vectorized=True)
    assert_allclose(even.estimate, 0.44959951, atol=1e-8)


def test_minimax_brackets():
    found = bayes.minimax_risk(ScipyModel(stats.binom, n=4), np.linspace(0, 1, 41))
    assert found.bracket.low <= 1 / 36 + 1e-15 <= found.bracket.high + 2e-15
    assert_allclose(found.bracket, 1 / 36, rtol=2e-6)
    assert_allclose(found.rule, (np.arange(5) + 1) / 6, atol=1e-5)
    bounded = bayes.minimax_risk(UNIT_NORMAL, np.linspace(-1, 1, 21))
    assert_allclose(bounded.bracket, 0.44959951, rtol=2e-6)
    assert_allclose(bounded.prior[[0, -1]], 0.5, atol=1e-3)


def test_a_bracket_for_given_weights_and_a_table():
    table = [[0.9, 0.1], [0.3, 0.7]]
    found = bayes.minimax_risk(table, [0, 1], loss="absolute", prior=[3, 1], max_steps=0)
    assert_allclose(found.bracket, [0.15, 0.3])
    # The minimax test is randomised, and errs with probability 1/4.
    assert_allclose(bayes.minimax_risk(table, [0, 1], loss="absolute").bracket.low, 0.25, rtol=5e-3)


@pytest.mark.parametrize(
    ("prior", "information"),
    [
        (stats.beta(3, 3), 40),
        (GammaPoisson(5, 2), 4 / 3),
        (stats.norm(3, 2), 0.25),
        (stats.cosine(1, 2 / np.pi), np.pi**2 / 4),
        (stats.logistic(1e3, 1e-2), 1e4 / 3),
        (stats.t(3), 2 / 3),
        (stats.laplace(), 1),
        (stats.chi2(10), 1 / 12),
        (bayes.NumericalPosterior(stats.beta(3, 3)), 40),
        (stats.multivariate_normal([0, 0], [[2, 1], [1, 1]]), [[1, -1], [-1, 2]]),
        (stats.uniform(), np.inf),
        (stats.expon(), np.inf),
        (stats.beta(2, 5), np.inf),
        (stats.triang(0.5), np.inf),
        (stats.truncnorm(-3, 3), np.inf),
        (stats.poisson(3), np.inf),
    ],
)
def test_the_information_of_a_prior(prior, information):
    assert_allclose(bayes.prior_information(prior), information, rtol=1e-5)


def test_van_trees():
    assert_allclose(bayes.van_trees("bernoulli", BetaBinomial(3, 3), 10).risk, 1 / 90)
    assert_allclose(bayes.van_trees("poisson", GammaPoisson(5, 2), 10).risk, 3 / 19)
    rate = bayes.van_trees(lambda t: t**-2, bayes.GammaExponential(5, 2), 10)
    assert_allclose(1 / rate.risk, 40 / 12 + 4 / 3)
    assert_allclose(bayes.van_trees(1 / 4, NormalNormal(0, 1, 4), 4).risk, 0.5)
    linear = bayes.van_trees([[3, 3], [3, 5]], bayes.GaussianPosterior([0, 0], 1))
    assert_allclose(linear.variance * 15, [[6, -3], [-3, 4]])
    both = bayes.van_trees("normal", [stats.norm(), stats.gamma(5, scale=0.5)], 10)
    assert_allclose(1 / np.diag(both.variance), [10 / 2 + 1, 10 / 6 + 4 / 3])
    assert bayes.van_trees("bernoulli", stats.uniform(), 10).risk == 0
    with pytest.raises(ValueError, match="not regular"):
        bayes.van_trees("uniform", stats.gamma(5))


def test_the_minimax_lower_bound():
    assert_allclose(bayes.minimax_lower_bound(UNIT_NORMAL, (-1, 1)).risk, 0.09199967, atol=1e-8)
    assert_allclose(bayes.minimax_lower_bound(4, (-1e6, 1e6)).risk, 1 / 4)
    box = bayes.minimax_lower_bound(np.eye(2), [(-1, 1), (0, 4)])
    assert_allclose(box.risk, 1 / (1 + np.pi**2) + 1 / (1 + np.pi**2 / 4))
    whole = bayes.van_trees("bernoulli", stats.cosine(0.5, 0.5 / np.pi), 10_000).risk
    found = bayes.minimax_lower_bound("bernoulli", (0, 1), 10_000).risk
    assert 1.03 * whole < found < 1 / (4 * 101**2)


def test_log_bayes_factors_beyond_underflow():
    def log_sum(law, start, stop):
        return logsumexp(law.logpmf(np.arange(start, stop)))

    # Tails of beta and gamma laws of whole shapes are binomial and Poisson sums.
    flat, wins = es.bayes.BetaBinomial(), np.array([[7000], [900_000]])
    found = es.bayes.bayes_test((None, 0.5), flat, wins, n=[[10**4], [10**6]]).log_bayes_factor
    expected = [
        log_sum(stats.binom(10**4 + 1, 0.5), 7001, 9000),
        log_sum(stats.binom(10**6 + 1, 0.5), 900_001, 901_000),
    ]
    assert_allclose(found, expected, rtol=1e-10)
    found = es.bayes.bayes_test((0.5, None), flat, 3000, n=10**4).log_bayes_factor
    assert_allclose(found, expected[0], rtol=1e-10)
    for unit in (1, 1e-30):
        prior, edge = es.bayes.GammaPoisson(1, 1 / unit), unit * np.log(2)
        counts = stats.poisson(10**4 * np.log(2))
        for total, sign, span in [(2000, -1, (0, 2001)), (20_000, 1, (20_001, 22_000))]:
            test = es.bayes.bayes_test((None, edge), prior, total, n=9999 / unit)
            assert_allclose(test.log_bayes_factor, sign * log_sum(counts, *span), rtol=1e-10)


@pytest.mark.parametrize(
    ("null", "message"), [([0.4, 0.6], "as a tuple"), (stats.beta(2, 2), "NumericalPosterior")]
)
def test_a_null_that_could_be_misread_is_refused(null, message):
    with pytest.raises(TypeError, match=message):
        es.bayes.bayes_test(null, es.bayes.BetaBinomial(), 7, n=10)
