import math
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import optimize, special, stats

import estimand as es
from estimand import estimation as e
from estimand import families as f

from support import every_holder

D = np.array([1.0, 2, 4, 7, 11])
GAMMA, CAUCHY = f.ScipyModel(stats.gamma, loc=0), f.ScipyModel(stats.cauchy, scale=1)
# Its central moments are those of N(1, 4) up to the fourth.
NORMAL_LIKE = 1 + 2 * np.sqrt(3) * np.array([-1, 0, 0, 0, 0, 1])


def test_plug_in():
    fit = e.plug_in(
        NORMAL_LIKE, lambda y: np.column_stack([y, y * y]), lambda s: [s[0], s[1] - s[0] ** 2]
    )
    assert_allclose(fit.coef, [1, 4])
    assert_allclose(6 * fit.cov, np.diag([4, 32]), atol=1e-8)


def test_moments():
    x = stats.expon.ppf((np.arange(10**5) + 0.5) / 10**5, scale=3)
    for model in ("exponential", lambda t: 2 * t * t):
        fit = e.method_of_moments(model, x, 1, statistic=np.square)
        assert fit.coef[0] == approx(np.sqrt(np.mean(x * x) / 2), rel=1e-9)
        assert len(x) * fit.cov[0, 0] == approx(1.25 * 9, rel=0.01)
    assert_allclose(
        e.method_of_moments("normal", D + 1e6, (1e6, 1)).coef - [1e6, 0], [5, 13.2], rtol=1e-7
    )
    with pytest.warns(es.EstimandWarning, match="nearest"):
        edge = e.method_of_moments(lambda p: p, D, 0.5, bounds=(0, 1))
    assert (edge.coef[0], edge.status) == (1, "boundary")


def test_closed_forms():
    assert [e.uniform_endpoint([1, 2, 3], k).coef[0] for k in (1, 2)] == approx([4, np.sqrt(14)])
    with pytest.warns(es.EstimandWarning, match="edge"):
        assert e.maximum_likelihood("uniform", [1, 2, 3]).coef == 3
    normal = e.maximum_likelihood("normal", D)
    assert_allclose([normal.coef, normal.se**2], [[5, 13.2], [2.64, 2 * 13.2**2 / 5]])
    assert normal.loglik == approx(stats.norm.logpdf(D, 5, np.sqrt(13.2)).sum())
    assert e.maximum_likelihood(f.Laplace(1), D[:4]).coef == 3
    assert e.weighted_mean([1, 6], [1, 4]).cov == approx(0.8)
    counts = e.maximum_likelihood(f.Multinomial(3), np.eye(3), frequencies=[2, 3, 5])
    assert_allclose(counts.se**2, [0.016, 0.021, 0.025])


def test_wald():
    assert_allclose(
        np.ravel(e.proportion(3, 10).confidence_interval()), [0.015974, 0.584026], atol=1e-6
    )
    assert_allclose(
        np.ravel(e.proportion(40, 100).confidence_interval()), [0.303982, 0.496018], atol=1e-6
    )
    with pytest.warns(es.EstimandWarning, match="no width"):
        low, high = e.proportion(np.arange(21), 20).confidence_interval()
    covered = ((low <= 0.05) & (high >= 0.05))[:, 0]
    assert stats.binom.pmf(np.arange(21), 20, 0.05) @ covered == approx(0.638940, abs=1e-6)
    edge = np.sqrt(stats.chi2.ppf(0.95, 2) * 0.75)
    fit = e.Estimate([0, 0], [[1, 0.5], [0.5, 1]])
    assert_array_equal(fit.contains([[edge - 1e-6, 0], [edge + 1e-6, 0]]), [True, False])


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize("method", ["newton", "scoring"])
def test_gamma_likelihood(method, unit):
    fit = e.maximum_likelihood(GAMMA, D * unit, (1, unit), method=method)
    shape, scale = fit.coef / [1, unit]
    assert (shape, 1 / scale) == approx((1.686898, 0.337380), abs=1e-6)
    information = 5 * np.array(
        [[special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
    )
    assert_allclose(fit.se / [1, unit], np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-6)


def test_cauchy_likelihood():
    assert e.maximum_likelihood(CAUCHY, D, 4, one_step=True).coef[0] == approx(3.628995, abs=1e-6)
    assert e.maximum_likelihood(CAUCHY, D, 4, one_step=True, method="scoring").coef[0] == approx(
        3.792, abs=1e-6
    )
    assert e.maximum_likelihood(CAUCHY, D, 4).coef[0] == approx(2.291030, abs=1e-6)
    far = e.maximum_likelihood(CAUCHY, [0, 1000, 1000.1], 0, restarts=[990])
    assert far.coef[0] == approx(1000.05, abs=1e-3)


def test_a_likelihood_function_with_and_without_derivatives(rng):
    X = sm.add_constant(rng.normal(size=(300, 2)) * [1e-4, 1e4])
    peer = sm.Logit(rng.random(300) < special.expit(X @ [0.3, 1e4, 1e-4]), X)
    exact = peer.fit(disp=0)
    for given in (
        {},
        {"score": peer.score},
        {"score": peer.score, "information": lambda b: -peer.hessian(b)},
    ):
        fit = e.maximum_likelihood(peer.loglike, start=np.zeros(3), **given)
        assert_allclose([fit.coef, fit.se], [exact.params, exact.bse], rtol=1e-6)


def test_likelihoods_without_an_interior_maximum():
    with pytest.raises(es.ConvergenceError):
        e.maximum_likelihood(lambda b: -np.logaddexp(0, -b * D).sum(), start=0)
    with pytest.raises(es.ConvergenceError, match="not identified"):
        e.maximum_likelihood(lambda b: -((D - b[0] - b[1]) ** 2).sum(), start=[0, 0])
    with pytest.raises(ValueError, match="unbounded"):
        e.maximum_likelihood("normal", [0.1] * 7)
    with pytest.warns(es.EstimandWarning, match="b at a bound"):
        fit = e.maximum_likelihood(
            lambda t: -((t[0] - t[1]) ** 2) / 2 - (t[1] + 1) ** 2,
            start=[3, 3],
            bounds=[(None, None), (0, None)],
            names=["a", "b"],
        )
    assert_allclose([fit.coef, fit.se], [[0, 0], [1, np.nan]], atol=1e-7)


def test_profile_of_one_parameter():
    fit = e.maximum_likelihood("bernoulli", [1, 0], frequencies=[4, 6])
    assert_allclose(
        np.ravel(fit.confidence_interval(method="profile")), [0.145642, 0.700022], atol=1e-6
    )
    assert e.delta_method(fit, lambda p: p * (1 - p)).coef[0] == approx(0.24)
    assert_allclose(
        fit.profile_set(lambda p: p * (1 - p)), [[0.145642 * 0.854358, 0.25]], atol=1e-6
    )
    heights = fit.profile([0.24, 0.21, 0.3], lambda p: p * (1 - p))
    assert_allclose(heights, [fit.loglik, 4 * np.log(0.3) + 6 * np.log(0.7), -np.inf])
    with pytest.warns(es.EstimandWarning):
        none = e.maximum_likelihood("bernoulli", np.zeros(10))
    assert_allclose(none.profile_set(), [[0, -np.expm1(-stats.chi2.ppf(0.95, 1) / 20)]])
    assert len(e.maximum_likelihood(CAUCHY, [-8, 8, 8.1, -8.2], 7).profile_set()) == 2


def test_profile_with_a_nuisance_parameter():
    fit = e.maximum_likelihood("normal", D)
    margin = np.sqrt(13.2 * np.expm1(stats.chi2.ppf(0.95, 1) / 5))
    for quantity in ("mean", lambda theta: theta[0]):
        assert_allclose(fit.profile_set(quantity), [[5 - margin, 5 + margin]], rtol=1e-6)
    with pytest.raises(ValueError, match="pickled"):
        pickle.loads(pickle.dumps(fit)).excess([5, 1])


def test_fiellers_set_is_two_half_lines():
    fit = e.maximum_likelihood(lambda t: -((t - [4, 1]) ** 2).sum() / 2, start=[0, 0])
    c = stats.chi2.ppf(0.95, 1)
    low, high = np.sort(np.roots([1 - c, -8, 16 - c]))
    assert_allclose(
        fit.profile_set(lambda t: t[0] / t[1]), [[-np.inf, low], [high, np.inf]], rtol=1e-6
    )


@pytest.mark.parametrize("unit", [1, 1e-8, 1e8])
def test_m_estimates(unit):
    fit = e.m_estimate(lambda x, t: (x - t) ** 2, D * unit, 0)
    assert_allclose(
        [fit.coef[0] / unit, fit.cov[0, 0] / unit**2, fit.minimum / unit**2],
        [5, 2.64, 66],
        rtol=1e-7,
    )
    for extra in (0, 100 * np.sin(D)):
        poisson = e.m_estimate(lambda x, t, c=extra: unit * (t - x * np.log(t) + c), D, 1)
        assert poisson.coef[0] == approx(5, rel=1e-8)
        assert poisson.excess(3) / unit == approx(5 * f.Poisson().kl_divergence(5, 3))
    with pytest.warns(es.EstimandWarning, match="kink"):
        assert e.m_estimate(lambda x, t: abs(x - t), D * unit, 0).coef[0] / unit == approx(4)


def test_estimating_equations(rng):
    fit = e.estimating_equations(lambda x, t: x - t, D, 0)
    assert (fit.coef[0], fit.cov[0, 0]) == approx((5, 2.64))
    X = sm.add_constant(rng.normal(size=(80, 2)) * [1e-5, 1e5])
    y, groups = rng.normal(size=80) * (1 + 1e5 * X[:, 1]), rng.integers(9, size=80)

    def psi(rows, b):
        return (rows[:, 0] - rows[:, 1:] @ b)[:, None] * rows[:, 1:]

    for cluster, options in [
        (None, {"cov_type": "HC0"}),
        (
            groups.astype(str),
            {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}},
        ),
    ]:
        exact = sm.OLS(y, X / [1, 1e-5, 1e5]).fit(**options)
        fit = e.estimating_equations(psi, np.column_stack([y, X]), np.zeros(3), cluster=cluster)
        assert_allclose(
            np.array([fit.coef, fit.se]) * [1, 1e-5, 1e5], [exact.params, exact.bse], rtol=1e-8
        )
    assert e.estimating_equations(lambda x, t: x - np.exp(t), D, -5).coef[0] == approx(np.log(5))
    with pytest.raises(es.ConvergenceError):
        e.estimating_equations(lambda x, t: x + np.exp(t), D, 0)


def test_minimum_distance(rng):
    assert e.cramer_von_mises_distance([0.7, 0.1, 0.4]) == approx(0.06)
    assert e.supremum_distance([0.7, 0.1, 0.4]) == approx(0.3)
    x = stats.norm.ppf((np.arange(400) + 0.5) / 400, 3, 2)
    for distance in (
        "cramer_von_mises",
        "supremum",
        lambda y, t: np.abs(y - t[0] - np.sqrt(t[1]) * (x - 3) / 2).sum(),
    ):
        assert_allclose(
            e.minimum_distance("normal", x, (0, 1), distance=distance, n_resamples=0).coef,
            [3, 4],
            rtol=1e-6,
        )
    shift = f.Gaussian().with_dispersion(4)
    # The influence function is the integral of the squared density, which gives this variance.
    variance = 4 * 3 * np.arcsin(2 / 3) / 2
    assert e.minimum_distance(shift, x).cov[0, 0] == approx(variance / 400, rel=0.01)
    resampled = e.minimum_distance(shift, x, distance=lambda y, t: abs(y.mean() - t), rng=rng)
    assert resampled.se[0] == approx(0.1, rel=0.15)


def test_pivots():
    low, high = e.pivot_interval("exponential", [2] * 10)
    assert (1 / high, 1 / low) == approx((0.239769, 0.854240), abs=1e-6)
    exact = stats.gmean(D) * np.exp(np.array(stats.gamma.interval(0.95, 5)) / 5)
    assert_allclose(
        e.pivot_interval("uniform", D / 2 + 5, tail="lower").high,
        stats.gmean(D / 2 + 5) * exact[1] / stats.gmean(D),
    )


def test_robust_location():
    x = [1, 2, 3, 4, 100]
    assert e.robust_location(x, "median").coef == 3
    assert e.robust_location(x, threshold=2.5, scale=1).coef == 3.125
    for method in ("huber", lambda r: np.clip(r, -4, 4)):
        fit = e.robust_location([1, 2, 4, 7, 50], method, threshold=4, scale=1)
        assert (fit.coef[0], fit.cov[0, 0]) == approx((4.5, 2.5625))
        assert_allclose(fit.influence([5.5, 50]), [1.25, 5])
    mean = e.robust_location(D, "lp", power=2)
    assert (mean.coef[0], mean.cov[0, 0]) == approx((5, 2.64))
    z = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    assert 1e-5 / e.robust_location(z).cov[0, 0] == approx(0.95, abs=1e-3)
    assert e.robust_location(z, "median").cov[0, 0] * 1e5 == approx(np.pi / 2, rel=0.01)
    with pytest.warns(es.EstimandWarning, match="NaN"):
        flat = e.robust_location([[0, 1, 20, 23], [5, 5, 5, 5]], threshold=1, scale=1)
    assert_array_equal(flat.coef[:, 0], [10.5, 5])


def test_a_batch_of_locations(rng):
    x = rng.standard_t(2, (37, 9000))
    fit = e.robust_location(x, axis=0, workers=2)
    for j in (0, 4000, 8999):
        k = 1.345 * stats.median_abs_deviation(x[:, j], scale="normal")
        root = optimize.brentq(
            lambda t, j=j, k=k: np.clip(x[:, j] - t, -k, k).sum(), -9, 9, xtol=1e-15
        )
        assert fit.coef[j, 0] == approx(root, abs=1e-13)
        assert fit.coef[j] == e.robust_location(x[:, j]).coef
    x[3, 1] = np.nan
    assert (
        e.robust_location(x[:, :3].T, nan_policy="omit").coef[1]
        == e.robust_location(np.delete(x[:, 1], 3)).coef
    )
    with pytest.raises(ValueError, match=r"x\[3, 1\] is nan"):
        e.robust_location(x)


@every_holder
def test_any_container(hold):
    assert e.robust_location(hold(D)).coef == e.robust_location(D).coef
    assert e.maximum_likelihood("poisson", hold(D)).coef == 5


def test_delta_method():
    assert e.delta_method(2, math.log, cov=0.04).se[0] == approx(0.1, rel=1e-10)
    assert e.delta_method(1e-9, math.log, cov=4e-18).se[0] == approx(2, rel=1e-8)
    assert e.delta_method(1e6, math.sin, cov=1e-4).se[0] == approx(0.01 * math.cos(1e6), rel=1e-7)
    A, cov = np.array([[1, 2], [0, 3], [4, -1]]), np.array([[2, 1], [1, 3]])
    assert_allclose(e.delta_method([0, 5], lambda v: A @ v, cov).cov, A @ cov @ A.T, rtol=1e-10)
    with pytest.warns(es.EstimandWarning, match="second_order_delta"):
        e.delta_method(0.5, lambda p: p * (1 - p), cov=0.01)


def test_delta_method_on_the_librarys_results(rng):
    x, y = rng.normal(size=(3, 50, 1)), rng.poisson(3, (3, 50))
    fit = es.glm(x, y, family="poisson")
    assert_allclose(e.delta_method(fit, np.exp).se, np.exp(fit.coef) * fit.se, rtol=1e-9)
    with pytest.warns(es.EstimandWarning):
        aliased = es.glm(np.hstack([x[0], x[0]]), y[0], family="poisson")
    assert_allclose(e.delta_method(aliased, lambda b: 2 * b[1:]).se, [2 * fit.se[0, 1], np.nan])
    line = es.lm(x[0], y[0])
    assert e.delta_method(line, np.sum).cov[0, 0] == approx(line.cov.sum())
    chains = es.metropolis_hastings(es.glm_posterior(x[0], y[0], family="poisson"), rng=1)
    assert e.delta_method(chains, lambda b: b[1]).se[0] == approx(chains.draws[..., 1].std(ddof=1))
    boot = es.bootstrap((y[0],), np.mean, rng=1)
    assert e.delta_method(boot, math.log).se[0] == approx(boot.standard_error / y[0].mean())


def test_second_order():
    law = e.second_order_delta(0.5, lambda p: p * (1 - p), cov=0.25)
    assert (law.mean(), law.var(), law.cdf(-1)) == approx((-0.25, 0.125, stats.chi2.sf(4, 1)))
    assert_allclose(e.second_order_delta([0, 0], np.prod, np.eye(2)).weights, [-0.5, 0.5])
    cov = [[0.04, 0.01], [0.01, 0.09]]
    assert e.approximate_moments([2, 4], lambda v: v[0] / v[1], cov) == approx(
        (0.5021875, 0.00328125), rel=1e-8
    )
    with pytest.raises(ValueError, match="not zero"):
        e.second_order_delta(1, np.exp, cov=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_three_parameter_weibull_is_at_least_as_good_as_scipys(seed):
    x = np.random.default_rng(seed).weibull(2, 300)
    theirs = stats.weibull_min.logpdf(x, *stats.weibull_min.fit(x)).sum()
    fit = e.maximum_likelihood(stats.weibull_min, x)
    assert fit.loglik >= max(theirs, stats.weibull_min.logpdf(x, 2).sum()) - 1e-9


def test_multinomial_probabilities_have_no_free_profile():
    with pytest.raises(ValueError, match="sum to 1"):
        e.maximum_likelihood(f.Multinomial(3, 4), [[1, 2, 1]]).profile_set()
