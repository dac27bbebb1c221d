import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import stats

import estimand as es
from estimand import estimation as e
from estimand import families as f

D = [1, 2, 4, 7, 11]


def test_the_risk_of_the_sample_variance():
    exact = e.risk(
        lambda s: s, f.Gamma().with_dispersion(0.5), 3.2, target=lambda _: 4, vectorized=True
    )
    assert (exact.variance, exact.bias**2, exact.risk) == approx((5.12, 0.64, 5.76))
    simulated = e.risk(
        lambda x: x.var(axis=1), "normal", (0, 4), 5, target=lambda t: t[1], vectorized=True, rng=1
    )
    assert abs(simulated.risk - 5.76) < 4 * simulated.monte_carlo_se < 0.4
    assert simulated.risk == approx(simulated.variance + simulated.bias**2)
    largest = e.risk(np.max, "uniform", 2, 3, rng=1)
    assert abs(largest.risk - 0.4) < 4 * largest.monte_carlo_se < 0.02


def test_minimax_and_bayes_rules():
    nodes, prior = np.polynomial.legendre.leggauss(8)
    risks = {
        name: e.risk(
            lambda x, a=a: (x.sum(axis=1) + a) / (16 + 2 * a),
            "bernoulli",
            (nodes + 1) / 2,
            16,
            vectorized=True,
        )
        for name, a in [("flat", 2), ("laplace", 1)]
    }
    assert_allclose(risks["flat"].risk, 0.01)
    assert risks["flat"].worst_case == approx(0.01)
    assert risks["laplace"].bayes(prior) == approx(1 / 108)
    assert e.compare_rules(risks, prior)[2:] == ("flat", "laplace")
    assert not risks["flat"].dominates(risks["laplace"])


@pytest.mark.parametrize(
    ("loss", "parameter", "expected"),
    [
        ("absolute", None, np.sqrt(2 / np.pi)),
        ("sup", None, np.sqrt(2 / np.pi)),
        ("power", 4, 3),
        ("truncated", 1, 1 - 2 * stats.norm.pdf(1)),
        ("huber", 1, 1 + 2 * stats.norm.pdf(1) - 4 * stats.norm.sf(1)),
    ],
)
def test_losses(loss, parameter, expected):
    found = e.risk(
        lambda x: x,
        "normal",
        (3, 1),
        loss=loss,
        loss_parameter=parameter,
        target=lambda t: t[0],
        vectorized=True,
    )
    assert found.risk == approx(expected, rel=1e-9)


def test_the_risk_of_a_test_and_of_an_interval():
    shift = f.Gaussian().with_dispersion(1)
    wrong = e.risk(lambda x: x > 1.5, shift, [0, 2], loss="zero_one", target=lambda t: t > 0)
    assert_allclose(wrong.risk, stats.norm.sf([1.5, 0.5]), rtol=1e-9)
    assert e.risk(lambda x: (x - 2, x + 2), shift, 7, loss="noncoverage").risk == approx(
        2 * stats.norm.sf(2)
    )


def test_shrinkage():
    def means(length, size, rng):
        return rng.normal([length, 0, 0, 0, 0, 0], 1, (size, 6))

    options = {"target": lambda t: [t, 0, 0, 0, 0, 0], "vectorized": True, "rng": 1}
    plain = e.risk(lambda x: x, means, [0, 2], **options)
    stein = e.risk(lambda x: e.james_stein(x, positive_part=False), means, [0, 2], **options)
    assert abs(stein.risk[0] - 2) < 4 * stein.monte_carlo_se[0] < 0.2
    assert e.risk(e.james_stein, means, [0, 2], **options).dominates(stein)
    assert stein.dominates(plain)
    hodges = e.risk(
        lambda m: e.hodges(m, 100),
        f.Gaussian().with_dispersion(0.01),
        [0, 100**-0.25],
        vectorized=True,
    )
    assert_allclose(100 * hodges.risk, [0.018566, 5.5], atol=1e-6)


def test_umvues():
    assert np.std(D, ddof=1) / e.umvue("normal", D, "sd") == approx(0.9399856)
    assert e.umvue("normal", D, "sd") == approx(4.321363)
    assert e.umvue("normal", D, "variance") == approx(16.5)
    assert e.umvue("normal", D, quantile=0.9) == approx(10.538050)
    coins = np.arange(10) < 4
    assert e.umvue("bernoulli", coins, power=2) == approx(2 / 15)
    assert e.umvue("bernoulli", coins, polynomial=[0, 1, -1]) == approx(0.4 - 2 / 15)
    assert e.umvue("uniform", [1, 2, 3]) == approx(4)
    assert e.umvue("discrete_uniform", [1, 5, 2]) == approx(6.049180)
    assert e.umvue("exponential", D, power=-1) == approx(4 / 25)
    assert e.umvue("poisson", D, power=2) == approx(24)
    with pytest.raises(ValueError, match="power 11"):
        e.umvue("bernoulli", coins, power=11)


def test_rao_blackwell():
    assert e.rao_blackwell(lambda x: x[0] == 0, "poisson", [2, 0, 1, 4]) == approx((0.75**7, 0))
    assert e.rao_blackwell(lambda x: x[0] * x[1], "bernoulli", np.arange(10) < 4) == approx(
        (2 / 15, 0)
    )
    for estimator, model, x, exact in [
        (lambda x: x[:, 0] == 0, "poisson", np.ones(40), (39 / 40) ** 40),
        (lambda x: 2 * x[:, 0], "uniform", D, 13.2),
        (lambda x: 2 * x[:, 0] - 1, "discrete_uniform", [1, 5, 2], 6.049180),
        (lambda x: x[:, 0] > 5, "exponential", D, 0.8**4),
        (lambda x: abs(x[:, 0] - x[:, 1]) * np.sqrt(np.pi) / 2, "normal", D, 4.321363),
        (lambda x: x[:, 0] ** 2, f.Gaussian().with_dispersion(10), D, 33),
        (lambda x: abs(x[:, 0] - x[:, 1]), stats.logistic, D, 5),
    ]:
        value, error = e.rao_blackwell(estimator, model, x, n_draws=100_000, vectorized=True, rng=1)
        assert abs(value - exact) < 4 * error < 0.02 * exact


@pytest.mark.parametrize(
    "name",
    ["bernoulli", "poisson", "normal", "volatility", "uniform", "discrete_uniform", "laplace"],
)
def test_conditional_samples_keep_the_statistic(name):
    model = f.as_model(name)
    statistic = model.sufficient_statistic([1, 0, 1] if name == "bernoulli" else D)
    for sample in es.sampling.conditional_samples(statistic, 20, rng=1):
        assert_allclose(model.sufficient_statistic(sample).value, statistic.value)


def test_a_poisson_pair_is_binomial_given_its_sum():
    draws = es.sampling.conditional_samples(f.SufficientStatistic(f.Poisson(), 2, 5), 20_000, rng=1)
    counts = np.bincount(draws[:, 0].astype(int))
    assert stats.chisquare(counts, 20_000 * stats.binom.pmf(np.arange(6), 5, 0.5)).pvalue > 0.001


def test_completeness_of_the_binomial():
    def model(size):
        p = np.linspace(0.1, 0.9, size)
        return e.FiniteModel(stats.binom.pmf(np.arange(5), 4, p[:, None])), p

    assert [model(size)[0].is_complete() for size in (4, 5, 9)] == [False, True, True]
    binomial, p = model(9)
    assert binomial.unbiased_estimator(1 / p) is None
    assert_allclose(binomial.umvue(p * p), np.array([0, 0, 2, 6, 12]) / 12, atol=1e-12)


def test_sufficiency_for_two_poissons():
    first, second = np.transpose(list(itertools.product(range(25), repeat=2)))
    rates = np.array([[0.5], [1], [2]])
    model = e.FiniteModel(stats.poisson.pmf(first, rates) * stats.poisson.pmf(second, rates))
    assert model.is_sufficient(first + second)
    assert not model.is_sufficient(first + 2 * second)
    assert_array_equal(model.minimal_partition(), first + second)
    assert model.is_ancillary(first - second, first_order=True)
    assert not model.is_ancillary(first - second)


def test_an_incomplete_model_has_few_umvues():
    shift = e.FiniteModel([[0.5, 0.25, 0.25, 0], [0, 0.5, 0.5, 0], [0.2, 0.4, 0.4, 0]])
    assert shift.is_ancillary([0, 0, 0, 1])
    assert_allclose(shift.table @ shift.unbiased_estimators_of_zero().T, 0, atol=1e-15)
    table = np.array(
        [[a, a * a, q, 1 - a - a * a - q] for a, q in [(0.1, 0.2), (0.2, 0.1), (0.3, 0.4)]]
    )
    curved = e.FiniteModel(table)
    assert curved.unbiased_estimator(table[:, 0]) is not None
    assert curved.umvue(table[:, 0]) is None
    assert_allclose(curved.umvue([2, 2, 2]), 2)
