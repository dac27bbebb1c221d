import pickle
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import special, stats

import estimand as es
from estimand import families as f

from support import every_holder

D = np.array([1.0, 2, 4, 7, 11])
EXPONENTIAL = f.as_model("exponential")
COUNTS = f.CumulantFamily(
    np.exp, mean_range=(0, np.inf), log_base=lambda x: -special.gammaln(x + 1), discrete=True
)
# A model, two parameters, and SciPy's version of its law.
MODELS = {
    "gaussian": (f.Gaussian().with_dispersion(4), 2, 3, lambda m: stats.norm(m, 2)),
    "bernoulli": (f.Binomial(), 0.3, 0.5, stats.bernoulli),
    "poisson": (f.Poisson(), 2, 3, stats.poisson),
    "exponential": (EXPONENTIAL, 2, 3, lambda m: stats.expon(scale=m)),
    "volatility": (f.Volatility(), 2, 3, lambda v: stats.norm(0, np.sqrt(v))),
    "gamma": (f.Gamma().with_dispersion(0.25), 2, 3, lambda m: stats.gamma(4, scale=m / 4)),
    "inverse gaussian": (
        f.InverseGaussian().with_dispersion(0.5),
        2,
        2.5,
        lambda m: stats.invgauss(m / 2, scale=2),
    ),
    "negative binomial": (f.NegativeBinomial(3), 2, 3, lambda m: stats.nbinom(3, 3 / (3 + m))),
    "cumulant": (COUNTS, 2, 3, stats.poisson),
    "normal": (f.Normal(), (0, 1), (1, 4), lambda t: stats.norm(t[0], np.sqrt(t[1]))),
    "laplace": (f.Laplace(), (0, 1), (1, 2), lambda t: stats.laplace(*t)),
    "laplace shift": (f.Laplace(2), 0, 1, lambda t: stats.laplace(t, 2)),
    "uniform": (f.Uniform(), 2, 3, lambda t: stats.uniform(0, t)),
    "discrete uniform": (f.Uniform(discrete=True), 4, 7, lambda t: stats.randint(1, t + 1)),
    "density": (
        f.DensityModel(lambda x, t: t - x - 2 * np.logaddexp(0, t - x)),
        0,
        1,
        stats.logistic,
    ),
    "scipy": (
        f.ScipyModel(stats.gamma, loc=0),
        (2, 1),
        (3, 2),
        lambda t: stats.gamma(t[0], scale=t[1]),
    ),
}
EXPONENTIALS = [name for name, case in MODELS.items() if isinstance(case[0], f.ExponentialFamily)]


def log_density(law):
    return law.logpmf if hasattr(law.dist, "pmf") else law.logpdf


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_scipy(name, rng):
    model, a, b, law = MODELS[name]
    p, q = law(a), law(b)
    x = np.append(p.ppf([0.01, 0.3, 0.8, 0.999]), -1)
    assert_allclose(model.logpdf(x, a), log_density(p)(x), rtol=1e-10)
    assert_allclose(model.cdf(x, a), p.cdf(x), rtol=1e-10, atol=1e-15)
    assert model.entropy(a) == approx(p.entropy(), rel=1e-8)
    with np.errstate(all="ignore"):
        ends = dict(zip(("lb", "ub"), p.ppf([1e-16, 1 - 1e-16]), strict=True))
        kl = p.expect(lambda x: log_density(p)(x) - log_density(q)(x), **ends)
        affinity = p.expect(lambda x: np.exp(0.3 * (log_density(q)(x) - log_density(p)(x))), **ends)
    assert model.kl_divergence(a, b) == approx(kl, rel=1e-6) == f.kl_divergence(p, q)
    assert model.hellinger_rate(a, b, 0.3) == approx(-np.log(affinity), rel=1e-6)
    assert model.chi2_divergence(a, b) == approx(f.chi2_divergence(p, q), rel=1e-8)
    draws = model.sample(a, 4000, rng)
    assert np.abs(es.ecdf(draws)(draws) - p.cdf(draws)).max() < 0.032


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_cumulant_mean_and_canonical_parameter(name):
    family, a, b, _ = MODELS[name]
    u, v = family.canonical([a, b])
    assert_allclose(family.mean([u, v]), [a, b], rtol=1e-10)
    by_cumulant = family.cumulant(v) - family.cumulant(u) - a * (v - u)
    assert family.kl_divergence(a, b) == approx(by_cumulant, rel=1e-9)
    variance = family.expect(lambda x: (family.statistic(x) - a) ** 2, a)
    assert family.fisher_information(a) == approx(1 / variance, rel=1e-8)
    assert es.bounds.cramer_rao(family, a, 7).efficiency(variance / 7) == approx(1, rel=1e-8)


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_the_excess_is_n_times_the_divergence(name, rng):
    family, a, b, law = MODELS[name]
    x = law(a).rvs(20, random_state=rng)
    best = family.mle(x)
    direct = (log_density(law(best))(x) - log_density(law(b))(x)).sum()
    assert es.bounds.excess(best, 20, b, family) == approx(direct, rel=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_statistics_merge_and_give_the_likelihood(name, rng):
    model, a, b, law = MODELS[name]
    x = law(a).rvs(30, random_state=rng)
    merged = sum(model.sufficient_statistic(chunk) for chunk in np.split(x, [7, 19]))
    direct = (log_density(law(a))(x) - log_density(law(b))(x)).sum()
    assert merged.n == 30
    assert merged.log_likelihood(a) - merged.log_likelihood(b) == approx(direct, rel=1e-8)


def test_known_divergences():
    assert f.Binomial().kl_divergence(0.3, 0.5) == approx(0.08228288, abs=1e-8)
    assert f.Poisson().kl_divergence(2, 3) == approx(0.18906978, abs=1e-8)
    assert EXPONENTIAL.kl_divergence(2, 3) == approx(0.07213177, abs=1e-8)
    assert f.Poisson().hellinger_rate(2, 3, 0.3) == approx(0.04130613, abs=1e-8)
    assert f.Binomial().hellinger_rate(0.3, 0.5, 0.3) == approx(0.01768127, abs=1e-8)
    assert f.Gaussian().with_dispersion(4).hellinger_rate(1, 4, 0.3) == approx(0.21 * 9 / 8)
    assert f.kl_divergence(stats.norm(), stats.norm(1, 2)) == approx(0.443147, abs=1e-6)
    assert 2 * f.hellinger_distance(stats.norm(), stats.norm(1)) ** 2 == approx(0.235006, abs=1e-6)
    assert f.kolmogorov_distance(stats.binom(100, 0.5), stats.norm(50, 5)) == approx(
        0.0397946, abs=1e-7
    )
    assert f.entropy([0.5, 0, 0.5]) == approx(np.log(2))


def test_divergences_at_the_edges():
    assert f.Uniform().kl_divergence(3, 2) == f.kl_divergence([0.5, 0.5], [1, 0]) == np.inf
    assert f.kl_divergence(stats.norm(), stats.uniform(-50, 100)) == np.inf
    assert f.kl_divergence(stats.cauchy(), stats.norm()) == np.inf
    assert f.chi2_divergence(stats.norm(0, 2), stats.norm()) == np.inf
    assert_allclose(f.Poisson().kl_divergence([0, 0, 1], [0, 2, 0]), [0, 2, np.inf])
    assert_allclose(f.Poisson().hellinger_rate([0, 0], [0, 2]), [0, 1])
    assert_allclose(f.Binomial().hellinger_distance([0, 0], [1, 0.75]), [1, np.sqrt(0.5)])
    assert f.hellinger_rate(stats.norm(), stats.norm(100)) == approx(1250)


@pytest.mark.parametrize("gap", [1e-14, 1e-9, 1e-4, 0.014, 0.016, 0.3])
def test_the_divergence_of_near_means_keeps_its_digits(gap):
    with mpmath.workdps(60):
        a, b = mpmath.mpf(0.3), mpmath.mpf(0.3 + gap)
        exact = a * mpmath.log(a / b) + (1 - a) * mpmath.log((1 - a) / (1 - b))
    assert_allclose(f.Binomial().kl_divergence(0.3, 0.3 + gap), float(exact), rtol=1e-12)


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e6, 1), (0, 1e-8), (-3e9, 1e7)])
def test_numerical_information_in_any_units(centre, unit):
    def logpdf(x, theta):
        return -(((x - theta[0]) / theta[1]) ** 2) / 2 - np.log(theta[1] * np.sqrt(2 * np.pi))

    information = f.DensityModel(logpdf, ["mean", "sd"]).fisher_information([centre, unit])
    assert_allclose(information * unit**2, np.diag([1, 2]), atol=1e-6)


def test_information():
    assert f.ScipyModel(stats.logistic, scale=1).fisher_information(5) == approx(1 / 3, rel=1e-8)
    assert f.Binomial().fisher_information(0.3) == approx(4.7619048)
    assert_allclose(f.Normal().fisher_information((1, 4)), np.diag([1 / 4, 1 / 32]))
    gamma = f.ScipyModel(stats.gamma, loc=0).fisher_information((0.5, 2))
    assert_allclose(gamma, [[special.polygamma(1, 0.5), 0.5], [0.5, 0.125]], rtol=1e-7)
    assert_allclose(f.Poisson().score(D, 2), D / 2 - 1)
    assert f.Poisson().observed_information(D, 2) == approx(5 / 4)
    assert f.Poisson().observed_information(D, 2, method="outer") == approx(
        np.mean((D / 2 - 1) ** 2)
    )
    with pytest.warns(es.EstimandWarning, match="rank 1 of 2"):
        f.DensityModel(
            lambda x, t: stats.norm.logpdf(x, t[0] + t[1]), ["a", "b"]
        ).fisher_information([0, 1])


@pytest.mark.parametrize(
    "model",
    [
        f.Uniform(),
        f.ScipyModel(stats.expon, scale=1),
        f.DensityModel(lambda x, t: stats.uniform.logpdf(x, 0, t)),
    ],
)
def test_an_irregular_model_has_no_information(model):
    with pytest.raises(ValueError, match="not regular"):
        model.fisher_information(2)


def test_multinomial(rng):
    model, p, q = f.Multinomial(3, trials=4), np.array([0.2, 0.3, 0.5]), [0.4, 0.4, 0.2]
    x = model.sample(p, 5000, rng)
    assert_allclose(model.logpdf(x[:9], p), stats.multinomial(4, p).logpmf(x[:9]))
    assert_allclose(model.mle(x), p, atol=0.015)
    assert model.entropy(p) == approx(stats.multinomial(4, p).entropy())
    assert model.kl_divergence(p, q) == approx(4 * stats.entropy(p, q))
    assert model.hellinger_rate(p, q) == approx(-4 * np.log(np.sqrt(p * q).sum()))
    assert_allclose(es.bounds.cramer_rao(model, p).variance, stats.multinomial(4, p).cov() / 16)


def test_maximum_entropy():
    die = f.maximum_entropy(lambda x: x, 4.5, range(1, 7))
    assert_allclose([die.canonical[0], die.pdf(6)], [0.371049, 0.347494], atol=1e-6)
    bell = f.maximum_entropy(lambda x: np.column_stack([x, x * x]), [1, 5])
    assert_allclose(bell.pdf(D), stats.norm(1, 2).pdf(D), rtol=1e-8)
    geometric = f.maximum_entropy(lambda x: x, 3, (0, np.inf), discrete=True)
    assert geometric.canonical[0] == approx(np.log(0.75))
    coins = f.tilt(
        lambda x: x, special.logit(0.3), range(6), log_base=lambda x: np.log(special.comb(5, x))
    )
    assert_allclose(
        [coins.cumulant, coins.moments[0], coins.cov[0, 0]], [-5 * np.log(0.7), 1.5, 1.05]
    )
    for mean in (6, 7):
        with pytest.raises(ValueError, match="convex hull"):
            f.maximum_entropy(lambda x: x, mean, range(1, 7))


def test_a_cumulant_function_on_a_half_line():
    family = f.CumulantFamily(lambda v: -np.log(-v), (-np.inf, 0), mean_range=(0, np.inf))
    means = np.array([1e-6, 2, 1e6])
    assert_allclose(family.canonical(means), -1 / means, rtol=1e-9)
    assert_allclose(family.variance(means), means**2, rtol=1e-7)
    with pytest.raises(ValueError, match="convex"):
        f.CumulantFamily(np.cos)


def test_a_users_family_gets_a_canonical_parameter():
    class Counts(f.Family):
        mean_range, estimates_dispersion = (0, np.inf), False

        def variance(self, mean):
            return mean

        def unit_deviance(self, y, mean):
            return 2 * special.kl_div(y, mean)

    assert np.diff(Counts().canonical([2, 3]))[0] == approx(np.log(1.5))
    assert Counts().hellinger_rate(2, 3, 0.3) == approx(0.04130613, abs=1e-8)


@every_holder
def test_any_container(hold):
    assert_allclose(f.Normal().mle(hold(D)), [5, 13.2])


def test_shifted_data_keep_their_variance_and_statistics_pickle():
    merged = sum(f.Normal().sufficient_statistic(part + 1e9) for part in np.split(D, [2]))
    assert pickle.loads(pickle.dumps(merged)).mle()[1] == approx(13.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: f.Poisson().kl_divergence([1, -1], 2), r"a\[1\] is -1"),
        (lambda: f.Poisson().mle([1, 2.5]), r"x\[1\] is 2.5"),
        (lambda: f.Binomial().mle([0, 2]), "outside the support"),
        (lambda: f.Normal().sample((0, -1), 3), "variance is -1"),
        (lambda: f.ScipyModel(stats.gamma, loc=0).entropy((-1, 1)), "parameter space"),
        (lambda: EXPONENTIAL.cumulant(1), "canonical is 1"),
        (lambda: f.QuasiPoisson().sample(1, 3), "no known density"),
        (lambda: f.as_model("gaussian"), "dispersion"),
        (lambda: f.DensityModel(lambda x, t: -x * x).entropy(0), "total mass"),
        (
            lambda: f.Poisson().sufficient_statistic(D) + f.Normal().sufficient_statistic(D),
            "merged",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_importing_leaves_scipy_stats_alone():
    code = "import sys, estimand.families; assert 'scipy.stats' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_tails_that_diverge_or_underflow():
    assert np.isnan(f.ScipyModel(stats.cauchy).expect(lambda x: x, (0, 1)))
    exact = 100 * np.sqrt(2 / np.pi) + np.log(0.02) - stats.norm.entropy()
    assert f.kl_divergence(stats.norm(), stats.laplace(0, 0.01)) == approx(exact, rel=1e-9)
