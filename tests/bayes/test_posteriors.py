"""Conjugate, grid and numerical posteriors against closed forms, and against each other."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import estimand as es
from estimand.bayes import (
    BetaBinomial,
    GammaExponential,
    GammaPoisson,
    GridPosterior,
    InverseGammaNormal,
    NormalNormal,
    NumericalPosterior,
)

from support import every_holder

Y = [2, 0, 3, 1]
SEVEN = [1] * 7 + [0] * 3
RATE = es.families.DensityModel(
    lambda x, t: np.log(t) - t * x, bounds=(0, None), support=(0, np.inf)
)
# A prior, its model, data, the posterior and the log evidence.
PAIRS = [
    (BetaBinomial(2, 2), "bernoulli", SEVEN, stats.beta(9, 5), -6.97774765),
    (GammaPoisson(2, 1.5), "poisson", Y, stats.gamma(8, scale=1 / 5.5), -6.78679981),
    (GammaExponential(2, 1.5), RATE, Y, stats.gamma(6, scale=1 / 7.5), -6.49099616),
    (InverseGammaNormal(2, 1.5), "volatility", Y, stats.invgamma(4, scale=8.5), -9.63332910),
    (
        NormalNormal(0, 1, 4),
        es.families.Gaussian().with_dispersion(4),
        [1, 2, 3, 4],
        stats.norm(1.25, 0.5**0.5),
        -8.98241645,
    ),
]
pairs = pytest.mark.parametrize(("prior", "model", "x", "law", "evidence"), PAIRS)


@pairs
@pytest.mark.parametrize("numerical", [False, True])
def test_conjugate_pairs(prior, model, x, law, evidence, numerical):
    prior = NumericalPosterior(prior, model=model) if numerical else prior
    for posterior in (prior.update(x), prior.update(x[:1]).update([]).update(x[1:])):
        assert_allclose(posterior.log_evidence, evidence, atol=1e-8)
        assert_allclose([posterior.mean(), posterior.cov()], law.stats(), rtol=1e-10)
    levels = np.array([1e-9, 0.025, 0.5, 0.999])
    assert_allclose(posterior.quantile(levels), law.ppf(levels), rtol=1e-9)
    assert_allclose(posterior.cdf(law.ppf(levels)), levels, rtol=1e-9)
    assert_allclose(posterior.logpdf(law.ppf(levels)), law.logpdf(law.ppf(levels)), atol=1e-10)
    assert_allclose(posterior.probability(law.isf(1e-40)), law.sf(law.isf(1e-40)), rtol=1e-5)
    assert stats.kstest(posterior.sample(20_000, rng=1), law.cdf).pvalue > 0.01
    assert_allclose(es.estimation.delta_method(posterior, lambda t: 2 * t).se, 2 * law.std())
    assert "log evidence" in str(posterior.summary())


@pairs
def test_the_predictive_law_is_the_next_evidence(prior, model, x, law, evidence):
    exact, numerical = prior.update(x), NumericalPosterior(prior, model=model).update(x)
    predictive = exact.predictive()
    log_density = getattr(predictive, "logpmf", None) or predictive.logpdf
    assert_allclose(log_density(1), exact.update([1]).log_evidence - exact.log_evidence)
    assert_allclose(numerical.predictive().logpdf([0, 1]), log_density([0, 1]), rtol=1e-9)


def test_a_numerical_predictive_law():
    ours = NumericalPosterior(GammaPoisson(2, 1.5), model="poisson").update(Y).predictive()
    exact = stats.nbinom(8, 5.5 / 6.5)
    assert_allclose(ours.cdf([0, 2, 5]), exact.cdf([0, 2, 5]))
    assert ours.interval(0.9) == exact.interval(0.9)
    assert ours.pmf(0.5) == 0
    seen = np.bincount(ours.rvs(40_000, 1).astype(int))[:5] / 40_000
    assert_allclose(seen, exact.pmf(range(5)), atol=0.009)


@pytest.mark.parametrize(
    ("prior", "total", "sample", "marginal"),
    [
        (BetaBinomial(2, 2), 3, [1, 1, 0, 1], lambda t: stats.binom(4, t).pmf(3)),
        (GammaPoisson(2, 1.5), 6, Y, lambda t: stats.poisson(4 * t).pmf(6)),
        (GammaExponential(2, 1.5), 6, Y, lambda t: stats.gamma(4, scale=1 / t).pdf(6)),
        (InverseGammaNormal(2, 1.5), 14, Y, lambda t: stats.chi2(4, scale=t).pdf(14)),
        (NormalNormal(0, 1, 4), 6, Y, lambda t: stats.norm(4 * t, 4).pdf(6)),
    ],
)
def test_totals_in_place_of_data(prior, total, sample, marginal):
    posterior = prior.update(total, n=4)
    assert repr(posterior) == repr(prior.update(sample))
    assert_allclose(np.exp(posterior.log_evidence), prior.expect(marginal), rtol=1e-9)


@pairs
def test_batches_and_missing_values(prior, model, x, law, evidence):
    batch = prior.update([[*x, np.nan], [1.0] * (len(x) + 1)], nan_policy="omit")
    for j, alone in enumerate([prior.update(x), prior.update([1] * (len(x) + 1))]):
        assert_allclose(batch.log_evidence[j], alone.log_evidence)
        for method in ("equal_tailed", "shortest"):
            found = np.array(batch.credible_interval(method=method))[:, j]
            assert_allclose(found, alone.credible_interval(method=method))
    assert batch.sample(3, rng=1).shape == (3, 2)
    assert repr(prior.update(np.ma.masked_equal([*x, 99], 99))) == repr(prior.update(x))
    with pytest.raises(ValueError, match="missing values"):
        prior.update([np.nan])


@every_holder
def test_any_container(hold):
    for prior in (GammaPoisson(2, 1.5), GridPosterior([1, 2], model="poisson")):
        assert prior.update(hold(np.array(Y, float))).log_evidence == prior.update(Y).log_evidence


def test_flat_and_certain_normal_priors():
    flat = NormalNormal(0, np.inf, 4).update([1, 2, 3, 4])
    assert (flat.mean(), flat.cov()) == (2.5, 1)
    assert np.isnan(flat.log_evidence)
    certain = NormalNormal(1, 0, 4).update(Y)
    assert certain.credible_interval() == (1, 1)
    assert_allclose(certain.log_evidence, stats.norm(1, 2).logpdf(Y).sum())
    assert NormalNormal(0, 1, 4).shrinkage(4) == 0.5
    with pytest.raises(ValueError, match="flat prior"):
        NormalNormal(0, np.inf, 4).mean()


BETAS = [
    BetaBinomial(9, 5),
    NumericalPosterior(lambda t: 8 * np.log(t) + 4 * np.log1p(-t), support=(0, 1)),
]


@pytest.mark.parametrize("posterior", BETAS)
def test_estimates_and_intervals(posterior):
    law = stats.beta(9, 5)
    assert_allclose(posterior.estimate(), [9 / 14, law.var()])
    median, loss = posterior.estimate("ABSOLUTE")
    assert_allclose(median, 0.64983661, atol=1e-8)
    assert_allclose(loss, 9 / 14 * (1 - 2 * stats.beta(10, 5).cdf(median)))
    assert_allclose(posterior.credible_interval(), [0.38573834, 0.86142066], atol=1e-8)
    for found in (posterior.credible_interval(method="shortest"), *posterior.credible_set()):
        assert_allclose(found, [0.40130698, 0.87368789], atol=1e-8)
    pinball = posterior.estimate(lambda a, t: np.maximum(0.9 * (t - a), 0.1 * (a - t)))
    assert_allclose(pinball.estimate, law.ppf(0.9), rtol=1e-6)


def test_shortest_intervals_of_other_shapes():
    assert_allclose(
        BetaBinomial(8, 4).credible_interval(method="shortest"), [0.41205, 0.90663], atol=1e-5
    )
    assert_allclose(BetaBinomial(1, 4).credible_interval(method="shortest"), [0, 1 - 0.05**0.25])
    assert_allclose(BetaBinomial(4, 1).credible_interval(method="shortest"), [0.05**0.25, 1])
    low, high = BetaBinomial(0.5, 0.5).credible_set(0.5)
    assert_allclose(
        [*low, *high], [0, np.sin(np.pi / 8) ** 2, np.cos(np.pi / 8) ** 2, 1], atol=1e-7
    )
    assert_allclose(np.diff(BetaBinomial().credible_set(0.5)), 0.5)


def test_a_grid():
    prior = GridPosterior([0.5, 1], model="bernoulli")
    assert_allclose(prior.update([1] * 10).weights[1], 0.99902439, atol=1e-8)
    assert_array_equal(prior.update([1, 0]).weights, [1, 0])
    prior = GridPosterior([0.5, 0.9], model="bernoulli")
    assert_allclose(prior.update([1] * 10).weights[1], 0.99720707, atol=1e-8)
    posterior = prior.update([1, 0] * 5)
    assert_allclose(posterior.weights[1], 0.00601028, atol=1e-8)
    assert_allclose(np.exp(posterior.log_evidence), (0.5**10 + 0.09**5) / 2)
    uneven = GridPosterior([1, 2, 3], [1, 0, 3])
    assert_allclose(uneven.update(log_likelihood=[-1e9] * 3).weights, [0.25, 0, 0.75])
    with pytest.raises(ValueError, match="impossible at every point"):
        uneven.update(log_likelihood=[-np.inf, 0, -np.inf])


def test_the_sets_and_estimates_of_a_grid():
    law = GridPosterior(np.linspace(0, 1, 11)[[1, 3, 7, 8]], [1, 4, 2, 3])
    assert_allclose(law.credible_set(0.7), [0.3, 0.8])
    assert_allclose(law.credible_interval(0.5, method="shortest"), [0.7, 0.8])
    assert_allclose(law.estimate("absolute"), [0.3, 0.25])
    assert_allclose(law.estimate(lambda a, t: a != t), [0.3, 0.6])
    assert_allclose([law.probability(None, 0.3), np.exp(law.logpdf(0.3))], [0.5, 0.4])


def test_a_grid_of_two_parameters(rng):
    x = rng.normal(1, 2, 30)
    means, logs = np.meshgrid(np.linspace(-3, 5, 90), np.linspace(-0.5, 4, 70))
    points = np.column_stack([means.ravel(), np.exp(logs.ravel())])
    posterior = GridPosterior(points, model="normal").update(x)
    assert_allclose(posterior.mean(), [x.mean(), x.var() * 30 / 27], rtol=1e-6)
    assert_allclose(posterior.cov()[0, 0], x.var() / 27, rtol=1e-5)
    new = stats.t(29, x.mean(), x.std(ddof=1) * (31 / 30) ** 0.5)
    assert_allclose(posterior.predictive().pdf([0, 3]), new.pdf([0, 3]), rtol=1e-6)
    assert stats.kstest(posterior.predictive().rvs(5000, 1), new.cdf).pvalue > 0.01


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1e9, 1), (-3e-30, 1e-32), (5e40, 1e37)])
def test_a_flat_prior_at_any_scale(centre, spread, rng):
    x = rng.normal(centre, spread, 10_000)
    model = es.families.Gaussian().with_dispersion(spread**2)
    posterior = NumericalPosterior(model=model).update(x)
    expected = stats.norm(x.mean(), spread / 100).interval(0.95)
    assert_allclose(posterior.credible_interval(), expected, rtol=1e-15, atol=1e-9 * spread)
    assert_allclose(posterior.cov(), spread**2 / 10_000, rtol=1e-4 if centre == 1e9 else 1e-9)
    assert np.isnan(posterior.log_evidence)


def test_a_flat_prior_on_a_bounded_set_has_evidence():
    posterior = pickle.loads(pickle.dumps(NumericalPosterior(model="bernoulli").update(SEVEN)))
    assert_allclose(posterior.log_evidence, special.betaln(8, 4))
    wide = NumericalPosterior(support=(-50, 50)).update(log_likelihood=stats.norm(3).logpdf)
    assert_allclose(np.exp(wide.log_evidence), 0.01)


def test_separate_narrow_peaks():
    posterior = NumericalPosterior().update(log_likelihood=lambda t: -((np.abs(t) - 7) ** 2) * 5e7)
    sets = posterior.credible_set()
    assert_allclose(sets, [stats.norm(c, 1e-4).interval(0.95) for c in (-7, 7)], atol=1e-9)


def test_a_cauchy_location_against_quadrature():
    x, prior = np.array([1, 2, 4, 7, 11]), stats.norm(0, 10)
    posterior = NumericalPosterior(
        prior, model=es.families.ScipyModel(stats.cauchy, scale=1)
    ).update(x)

    def moment(k):
        return integrate.quad(
            lambda t: t**k * prior.pdf(t) * stats.cauchy.pdf(x - t).prod(),
            -80,
            80,
            points=x,
            epsabs=0,
        )[0]

    assert_allclose(
        [np.exp(posterior.log_evidence), posterior.mean()], [moment(0), moment(1) / moment(0)]
    )


def test_a_jump_and_a_heavy_tail():
    posterior = NumericalPosterior(model="uniform").update([0.5, 2, 1])
    assert_allclose(posterior.quantile([0.1, 0.99]), stats.pareto(2, scale=2).ppf([0.1, 0.99]))
    assert_allclose(posterior.mean(), 4)
    assert posterior.cov() == np.inf
    with pytest.raises(ValueError, match="every squared loss is infinite"):
        posterior.estimate()


def test_the_conjugate_prior_of_any_family():
    posterior = NumericalPosterior.conjugate("poisson", 2, 1.5).update(Y)
    exact = GammaPoisson(3, 1.5).update(Y)
    assert_allclose([posterior.mean(), posterior.log_evidence], [exact.mean(), exact.log_evidence])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NumericalPosterior(model="uniform").update([1]), "no finite integral towards inf"),
        (
            lambda: NumericalPosterior(lambda t: -np.log(t), model="poisson").update([0]),
            "towards 0",
        ),
        (
            lambda: NumericalPosterior(lambda t: -np.log1p(-t), model="bernoulli").update([1]),
            "towards 1",
        ),
        (lambda: NumericalPosterior().update(log_likelihood=lambda t: t), "no finite integral"),
        (lambda: NumericalPosterior().update(log_likelihood=lambda t: -np.sqrt(t)), "is nan at"),
        (lambda: NumericalPosterior(stats.norm(), model="poisson"), "pass support="),
        (lambda: NumericalPosterior(model="normal"), "several parameters"),
        (lambda: GridPosterior([0.5, 2], model="bernoulli"), "between 0 and 1"),
        (lambda: BetaBinomial(0, 1), "a is 0"),
        (lambda: BetaBinomial().update(7), "outnumber the trials"),
        (lambda: GammaPoisson(1, 1).update([1.5]), "must be a count"),
        (lambda: GammaExponential(1, 1).update([-1]), "must be positive"),
        (lambda: InverseGammaNormal(0.5, 1).estimate(), "infinite"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_normal_law_of_variance_zero_is_a_point_mass():
    point = NormalNormal(3, 0, noise=1).update([1, 2])
    for law in (point, es.bayes.GaussianPosterior([3], cov=0)):
        chances = [law.probability(*ends) for ends in [(3, 3), (None, 3), (3, None), (4, 5)]]
        assert chances == [1, 1, 1, 0]
    assert_array_equal(point.cdf([2.9, 3]), [0, 1])
    assert point.expect(np.square) == 9
    assert point.estimate("absolute") == (3, 0)
    assert point.credible_set() == [(3, 3)]


def test_a_very_firm_beta_prior_keeps_its_evidence():
    assert_allclose(BetaBinomial(1e15, 3e15).update([1, 0]).log_evidence, np.log(3 / 16))


@pytest.mark.parametrize(
    "batch",
    [
        BetaBinomial([9, 0.1], [5, 0.1]),
        GammaPoisson([0.001, 40], 2),
        InverseGammaNormal([3, 30], 2),
        NormalNormal(1, [2, 3], 1),
    ],
)
def test_the_absolute_loss_of_a_batch(batch):
    median, loss = batch.estimate("absolute")
    gap = lambda level: np.abs(batch.distribution.ppf(level) - median)  # noqa: E731
    assert_allclose(loss, integrate.quad_vec(gap, 0, 1, points=[0.5, 0.999], epsrel=1e-7)[0], 1e-6)


def test_a_single_precision_grid_holds_its_decimals():
    grid = GridPosterior(np.linspace(0, 1, 11, dtype=np.float32))
    assert_allclose(grid.probability(None, 0.3), 4 / 11)


def test_the_upper_tail_of_a_numerical_predictive_law():
    posterior = es.bayes.NumericalPosterior(stats.gamma(2), model="poisson").update([3, 1, 4])
    assert_allclose(posterior.predictive().sf([2, 20]), stats.nbinom(10, 0.8).sf([2, 20]), 1e-8)
