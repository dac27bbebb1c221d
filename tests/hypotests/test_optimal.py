import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import linprog
from statsmodels.stats import power as peer_power

import estimand as es
from estimand.families import (
    Binomial,
    CumulantFamily,
    Gamma,
    Gaussian,
    InverseGaussian,
    Laplace,
    NegativeBinomial,
    Poisson,
    ScipyModel,
)
from estimand.hypotests import (
    ExponentialFamilyTest,
    LocallyBestTest,
    NeymanPearsonTest,
    RandomisedTest,
    TTest,
    UniformEndpointTest,
    VarianceRatioTest,
    VarianceTest,
    binomial_test,
    likelihood_ratio_test,
    poisson_test,
)

from support import every_holder, reference

D = [1, 2, 4, 7, 11]
NORMAL = Gaussian().with_dispersion(1)
SIDES = {"two-sided": "pvalue", "less": "pvalue_less", "greater": "pvalue_greater"}


def close(found, expected, digits=8):
    assert_allclose(found, expected, rtol=0, atol=10.0**-digits)


def r_case(name):
    return next(case for case in reference("r.json")["tests"] if case["test"] == name)


SUMS = {
    "binomial": (Binomial(), 0.3, stats.binom(12, 0.3)),
    "poisson": (Poisson(), 0.7, stats.poisson(8.4)),
    "negative binomial": (NegativeBinomial(0.5), 2, stats.nbinom(6, 0.2)),
    "gaussian": (Gaussian().with_dispersion(3), -1, stats.norm(-12, 6)),
    "gamma": (Gamma().with_dispersion(4), 2, stats.gamma(3, scale=8)),
    "inverse gaussian": (InverseGaussian().with_dispersion(3), 2, stats.invgauss(0.5, scale=48)),
}
every_family = pytest.mark.parametrize(("family", "mean", "law"), SUMS.values(), ids=SUMS)


@every_family
def test_the_law_of_a_sum(family, mean, law):
    ours, t = family.sum_law(mean, 12), np.array([-30, -1, 0, 1, 2.5, 7, 12, 40, 150, np.inf])
    assert_allclose([ours.cdf(t), ours.sf(t)], [law.cdf(t), law.sf(t)], rtol=1e-10)
    assert_allclose([ours.cut(0.01, False), ours.cut(0.01, True)], [law.ppf(0.01), law.isf(0.01)])


@every_family
@pytest.mark.parametrize("alpha", [0.001, 0.05, 0.6])
def test_sizes_are_exact_and_the_default_is_unbiased(family, mean, law, alpha):
    def design(null=mean, **options):
        return ExponentialFamilyTest(family, null, n=12, alpha=alpha, **options)

    tests = [design(alternative="less"), design(alternative="greater"), design()]
    tests += [design(method=m) for m in ("likelihood-ratio", "equal-tails")]
    tests += [design(method="probability")] if family.discrete else []
    for test in tests:
        low, high = test.critical_values
        size = law.cdf(low) + law.sf(high)
        if family.discrete:
            size = law.pmf(s := np.arange(400)) @ test.rejection_probability(s)
            assert_array_equal(test.pvalue(s) <= alpha, test.rejection_probability(s) == 1)
        assert_allclose([size, test.size], alpha, rtol=1e-9)
    beside = design().power(mean * np.array([1 - 1e-5, 1 + 1e-5]))
    assert abs(beside[1] - beside[0]) < 1e-10 * alpha + 1e-13
    assert (beside > alpha).all()
    interval = sorted([mean, 1.6 * mean])
    assert_allclose(design(interval).power(interval), alpha, rtol=1e-9)
    # The likelihood ratio never rejects a mean inside the interval, however high the level.
    laws, (low, high) = family.sum_law(interval, 12), np.multiply(12, interval)
    outside = (laws.below(low) + laws.sf(high)).max()
    assert design(interval, method="likelihood-ratio").size == pytest.approx(min(alpha, outside))


def test_a_randomised_test(rng):
    law = stats.binom(13, 0.2)
    for given in (law, law.pmf(np.arange(14)), Binomial().sum_law(0.2, 13)):
        test = RandomisedTest(given)
        close([test.critical_values.high, test.randomisation[1], test.size], [5, 0.28894412, 0.05])
        close(RandomisedTest(given, randomised=False).size, 0.03003532)
        close(test(5).pvalue, law.sf(4))
    for side in SIDES:
        test = RandomisedTest(law, alternative=side)
        uniform = test.randomised_pvalue(rng.binomial(13, 0.2, 20_000), rng)
        assert stats.kstest(uniform, "uniform").pvalue > 0.01
    tied = RandomisedTest(([0.1 + 0.2, 0.3, 0], [0.05, 0.05, 0.9]))
    close(tied.rejection_probability([0.3, 0.1 + 0.2]), 0.5)
    for side, cut in [("less", 1), ("greater", 3)]:
        whole_atom = RandomisedTest(stats.binom(4, 0.5), alpha=1 / 16, alternative=side)
        assert cut in whole_atom.critical_values
        assert whole_atom.randomisation == (0, 0)


def test_neyman_pearson():
    for laws in [([0.8, 0.2], [0.5, 0.5]), (stats.bernoulli(0.2), stats.bernoulli(0.5))]:
        close(NeymanPearsonTest(*laws, n=13).power(laws[1]), 0.75486708)
        close(NeymanPearsonTest(*laws, n=13, randomised=False).power(laws[1]), 0.70947266)
    for null, rival in [(0.5, 0.75), (0.5, 0.25)]:
        test = NeymanPearsonTest(null, rival, model="bernoulli", n=10)
        close([test.randomisation[1], test.power(rival)], [0.893333, 0.495559], 6)
        close(test(np.arange(10) < (8 if rival > null else 2)).rejection_probability, 0.893333, 6)
    test = NeymanPearsonTest(0, 0.5, model=NORMAL, n=16)
    close(test.critical_values.high, 1.28970725)
    close(test.minimise_errors(), [0, 0.15865525, 0.15865525, 2 * 0.15865525], 7)
    assert test.sample_size(0.5) == 25
    close(NeymanPearsonTest(0, 0.5, model=NORMAL, n=25).power(0.5), 0.803765, 6)


def test_neyman_pearson_by_enumeration():
    null, rival = np.array([0.5, 0.3, 0.15, 0.05, 0, 0]), np.array([0, 0.35, 0.3, 0.33, 0.02, 0])
    outcomes = np.indices((6,) * 4).reshape(4, -1).T
    p0, p1 = null[outcomes].prod(axis=1), rival[outcomes].prod(axis=1)
    test, possible = NeymanPearsonTest(null, rival, n=4, alpha=0.01), p0 + p1 > 0
    chance = test(outcomes[possible]).rejection_probability

    best = -linprog(-p1, A_ub=[p0], b_ub=[0.01], bounds=(0, 1)).fun
    close([chance @ p0[possible], chance @ p1[possible], test.power(rival)], [0.01, best, best])
    close(test.minimise_errors((3, 1)).risk, np.minimum(3 * p0, p1).sum())
    with pytest.raises(ValueError, match="impossible"):
        test([5, 1, 1, 1])
    counts = NeymanPearsonTest(stats.poisson(1), stats.poisson(2), n=5)
    close(counts.power(counts.rival), 0.60476038)


def test_neyman_pearson_by_simulation():
    test = NeymanPearsonTest(stats.norm(), stats.norm(0.5), n=25, n_resamples=40_000, rng=1)
    assert test.simulated
    assert test.power(test.rival) == pytest.approx(0.803765, abs=0.012)
    assert test(np.full(25, 9)).pvalue == pytest.approx(1 / 40_001)
    ends = NeymanPearsonTest(stats.uniform(), stats.uniform(0, 1.2), n=5, rng=1)
    assert ends.power(ends.rival) == pytest.approx(0.61821631, abs=0.006)


def test_a_normal_mean_with_known_variance():
    greater = ExponentialFamilyTest(NORMAL, 0, n=4, alternative="greater")
    close(
        [greater.power(1), ExponentialFamilyTest(NORMAL, 0, n=4).power(1)], [0.63876003, 0.51600527]
    )
    assert greater.sample_size(0.5) == 25
    for width, k in [(0, 1.95996398), (1, 1.68147744), (4, 1.64485371)]:
        test = ExponentialFamilyTest(NORMAL, (0, width), n=1, method="likelihood-ratio")
        close(test.critical_values, [-k, width + k])
    close(ExponentialFamilyTest(NORMAL, (0, 100), n=1).critical_values, [-1.64485363, 101.64485363])
    with pytest.raises(ValueError, match="within the alternative"):
        greater.sample_size(-0.5)


def test_one_sided_tests():
    counts = ExponentialFamilyTest("poisson", 1, n=5, alternative="greater")
    close([counts.critical_values.high, counts.randomisation[1]], [9, 0.50107965])
    close(counts.power([2]), [0.60476038])
    close(counts.log_likelihood_ratio([3, 10]), [0, 10 * np.log(2) - 5])
    waits = ExponentialFamilyTest("exponential", 1, n=5, alternative="greater")
    close([waits.critical_values.high, waits.power(2)], [9.15351903, 0.51759877])
    plain = ExponentialFamilyTest("binomial", 0.2, alternative="greater", randomised=False)
    powers = [stats.binom.sf(stats.binom.isf(0.05, n, 0.2), n, 0.35) for n in range(1, 99)]
    assert plain.sample_size(0.35) == 1 + np.argmax(np.array(powers) >= 0.8)


def test_two_sided_and_interval_tests():
    def binomial(null, method):
        return ExponentialFamilyTest("binomial", null, n=20, method=method)

    ratio, best = binomial(0.3, "likelihood-ratio"), binomial(0.3, "unbiased")
    close([ratio.log_likelihood_ratio(10), ratio.pvalue(10)], [1.74353387, 0.08344503])
    close(binomial(0.3, "equal-tails")(np.arange(20) < 10).pvalue, 0.09592379)
    close([*best.critical_values, *best.randomisation], [2, 10, 0.692826, 0.192282], 6)
    for method in ("unbiased", "likelihood-ratio"):
        test = ExponentialFamilyTest("exponential", 1, n=5, method=method)
        close(test.critical_values, [1.75807948, 10.86444889])
    ratio, best = binomial((0.3, 0.5), "likelihood-ratio"), binomial((0.3, 0.5), "unbiased")
    close([ratio.log_likelihood_ratio(15), *ratio.pvalue([15, 8])], [2.61624072, 0.02071476, 1])
    close([*best.critical_values, *best.randomisation], [3, 14, 0.199759, 0.781478], 6)
    assert binomial((0.3, 0.5), "equal-tails").size < 0.026
    assert pickle.loads(pickle.dumps(best)).power(0.7) == best.power(0.7)


@pytest.mark.parametrize("method", ["unbiased", "likelihood-ratio", "probability", "equal-tails"])
def test_extreme_designs(method):
    for family, null, n in [
        ("binomial", 0.5, 1),
        ("binomial", 0.999, 3),
        ("binomial", 0.3, 10**10),
        ("poisson", 1e-4, 1),
        ("poisson", 2, 0.5),
    ]:
        test = ExponentialFamilyTest(family, null, n=n, method=method)
        assert test.size == pytest.approx(0.05, rel=1e-8)


def test_binomial_and_poisson_tests_match_r():
    for side, key in SIDES.items():
        for name, test in [("binom", binomial_test), ("poisson", poisson_test)]:
            case = r_case(name)
            found = test(**case["inputs"], alternative=side)
            assert_allclose(
                [found.statistic, found.pvalue], [case["statistic"], case[key]], rtol=1e-12
            )


def test_the_binomial_test_matches_scipy():
    for n, p in [(1, 0.5), (9, 0.3), (10, 0.5), (14, 1 / 3), (25, 0.02), (6, 0), (6, 1)]:
        k = np.arange(n + 1)
        for side in SIDES:
            ours = binomial_test(k, n, p, alternative=side)
            peers = [stats.binomtest(j, n, p, alternative=side) for j in k]
            assert_allclose(ours.pvalue, [peer.pvalue for peer in peers], rtol=1e-11)
            ends = np.array(ours.confidence_interval())[:, n // 2]
            assert_allclose(ends, peers[n // 2].proportion_ci(), atol=1e-10)
    k = np.arange(10_000).reshape(2, -1)
    assert binomial_test(k, 10**4, 0.4).pvalue[0, 3900] == binomial_test(3900, 10**4, 0.4).pvalue
    assert_allclose(poisson_test(10, 2).confidence_interval(), [2.397694, 9.195178], rtol=1e-6)


def test_far_tails_keep_their_digits():
    assert_allclose(binomial_test(0, 1000).pvalue, 2.0**-999, rtol=1e-12)
    exact = float(mpmath.gammainc(200, 0, 3, regularized=True))
    assert_allclose(poisson_test(200, 3).pvalue, exact, rtol=1e-11)


def test_student():
    test = TTest(n=10)
    close(
        [test.log_likelihood_ratio(test.critical_values.high), test.power(1)],
        [2.25090158, 0.80309686],
    )
    assert test.critical_values.high**2 == pytest.approx(stats.f.isf(0.05, 1, 9))
    found = TTest(2)(D)
    ratio = np.exp(-found.test.log_likelihood_ratio(found.statistic))
    close([found.statistic**2, ratio, found.pvalue], [30 / 11, 0.272617, 0.173992], 6)
    found = TTest()([1, 2, 3], [2, 4, 6])
    close([found.statistic, found.pvalue], [-1.54919334, 0.19626118])
    effects = np.array([-0.3, 0, 0.4])
    assert_allclose(
        TTest(n=(20, 40)).power(effects), peer_power.TTestIndPower().power(effects, 20, 0.05, 2)
    )
    needed = peer_power.TTestPower().solve_power(0.2, None, 0.05, 0.9, "larger")
    assert TTest(alternative="greater").sample_size(0.2, 0.9) == np.ceil(needed)
    for n in (2, 30, 10**6):
        rising = TTest(n=n).power(np.geomspace(1e-4, 1e4, 300))
        assert (np.diff(rising) > -1e-12).all()


def test_variances():
    close(VarianceTest(1, n=10, mean=0).critical_values, [3.51615895, 21.72889777])
    close(
        VarianceTest(1, n=10, method="likelihood-ratio").critical_values, [3.18743677, 22.91177633]
    )
    test = VarianceTest(4, n=10)
    close(test.critical_values, [2.95321467, 20.30494693])
    close(test.pvalue(test.critical_values), 0.05)
    close(test.power(8), stats.chi2(9).cdf(2.95321467 / 2) + stats.chi2(9).sf(20.30494693 / 2))
    found = VarianceTest(6, alternative="greater")(np.add(D, 1e9))
    close([found.statistic, found.pvalue], [11, stats.chi2(4).sf(11)])
    best = VarianceRatioTest(2, n=(5, 12))
    assert (best.power([2 - 1e-4, 2 + 1e-4]) > best.size).all()
    ends = np.array(VarianceRatioTest(n=(5, 12), method="likelihood-ratio").critical_values)
    assert stats.f(4, 11).cdf(ends) @ [-1, 1] == pytest.approx(0.95)
    share = 4 * ends / (4 * ends + 11)
    assert np.ptp(5 * np.log(share) + 12 * np.log1p(-share)) < 1e-10
    with pytest.warns(es.EstimandWarning, match="constant"):
        assert np.isnan(VarianceRatioTest()(D, [0.1] * 3).pvalue)


def test_two_samples_match_r():
    for side, key in SIDES.items():
        for name, test in [
            ("variance_f", VarianceRatioTest(method="equal-tails", alternative=side)),
            ("t_pooled", TTest(alternative=side)),
        ]:
            case = r_case(name)
            found = test(**case["inputs"])
            assert_allclose(
                [found.statistic, found.pvalue], [case["statistic"], case[key]], rtol=1e-12
            )
            assert_array_equal(found.test.df, case["df"])


def test_a_uniform_end_point():
    test = UniformEndpointTest(1, n=5)
    close(
        [*test.critical_values, *test.power([1.2, 0.9])], [0.54928027, 1, 0.61821631, 0.05 / 0.9**5]
    )
    close(test([[0.1, 0.5, 0, 0, 0], [1.1, 0, 0, 0, 0]]).pvalue, [1 / 32, 0])
    close(UniformEndpointTest(1, n=5, alternative="greater").power(1.2), 0.61821631)
    assert test.sample_size(1.2) == np.ceil(np.log(0.95 / 0.2) / np.log(1.2))


def test_locally_best_tests():
    sign = LocallyBestTest(Laplace(1), 0, n=10)
    positives = np.where(np.arange(10) < np.array([[7], [8], [9]]), 2.5, -0.3)
    close(sign(positives).rejection_probability, [0, 0.89333333, 1])
    close(LocallyBestTest("poisson", 1, n=5).power([2]), [0.60476038])
    own = CumulantFamily(
        np.exp,
        mean_range=(0, np.inf),
        discrete=True,
        log_base=lambda x: stats.poisson.logpmf(x, 1) + 1,
    )
    close(LocallyBestTest(own, 1, n=5).power(2), 0.60476038, 6)
    y = np.array([0.3, -1.2, 2.0])
    for law, score in [(stats.logistic, np.tanh(y / 2)), (stats.cauchy, 2 * y / (1 + y * y))]:
        test = LocallyBestTest(ScipyModel(law, scale=1), 0, method="asymptotic")
        close(test(y).statistic, score.sum())
    close(test(y).pvalue, stats.norm.sf(score.sum() / np.sqrt(3 / 2)), 6)
    trend = LocallyBestTest(NORMAL, 0, constants=[-1, 0, 2])
    close([trend(y).statistic, trend.power(1)], [3.7, stats.norm.sf(1.64485363 - np.sqrt(5))])
    simulated = LocallyBestTest(NORMAL, 0, constants=[-1, 0, 2], method="simulation", rng=1)
    assert simulated.power(1) == pytest.approx(trend.power(1), abs=0.01)
    groups = LocallyBestTest("poisson", 2, constants=[1, 1, -1])
    close(groups([6, 3, 1]).pvalue, stats.skellam(4, 2).sf(7))


def test_the_likelihood_ratio_test():
    found = likelihood_ratio_test("normal", D, {"mean": 2})
    close(
        [found.statistic, found.pvalue, found.likelihood_ratio], [2.599377, 0.106906, 0.272617], 6
    )
    numerical = likelihood_ratio_test(stats.norm, D, {"loc": 2})
    close(numerical.statistic, found.statistic)
    q = 13.2 / 4
    close(likelihood_ratio_test("normal", D, {"variance": 4}).statistic, 5 * (q - np.log(q) - 1))
    close(likelihood_ratio_test("binomial", np.arange(20) < 10, 0.3).statistic, 2 * 1.74353387, 7)
    cells = es.families.Multinomial(3, 100)
    point = likelihood_ratio_test(cells, [18, 55, 27], [0.25, 0.5, 0.25])
    close([point.statistic, point.df], [2.81386959, 2])
    curve = likelihood_ratio_test(
        cells, [30, 50, 20], lambda t: [t * t, 2 * t * (1 - t), (1 - t) ** 2], null_start=0.3
    )
    close([curve.null_estimate[0], curve.df], [0.55**2, 1], 7)
    own = likelihood_ratio_test(lambda t: stats.norm.logpdf(D, *t).sum(), null={0: 2}, start=[4, 3])
    close(own.pvalue, found.pvalue)


def test_the_simulated_likelihood_ratio_test():
    def simulated(*arguments, **options):
        found = likelihood_ratio_test(*arguments, n_resamples=40_000, rng=1, **options)
        assert found.method == "simulation"
        return found.pvalue

    assert simulated("normal", D, {"mean": 2}, method="simulation") == pytest.approx(
        0.173992, abs=0.006
    )
    assert simulated("normal", D, {"mean": (None, 2)}) == pytest.approx(0.087, abs=0.005)
    assert simulated("binomial", np.arange(20) < 15, {"mean": (0.3, 0.5)}) == pytest.approx(
        0.0207, abs=0.002
    )
    assert simulated("uniform", D, 16) == pytest.approx((11 / 16) ** 5, abs=0.006)
    assert simulated("uniform", D, 10) == 0
    with pytest.raises(ValueError, match="chi-square law is wrong"):
        likelihood_ratio_test("uniform", D, 16, method="chi2")


@every_holder
def test_any_container(hold):
    x = hold(np.array(D))
    assert (
        ExponentialFamilyTest("poisson", 3)(x).pvalue
        == poisson_test(25, 5, 3, method="unbiased").pvalue
    )
    assert VarianceTest(6)(x).statistic == pytest.approx(11)
    assert_allclose(binomial_test(x, 20).pvalue, binomial_test(D, 20).pvalue)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ExponentialFamilyTest("poisson", 1).size, "give n"),
        (lambda: ExponentialFamilyTest("poisson", 1, n=4)(D), "for n = 4"),
        (lambda: ExponentialFamilyTest("poisson", 1)([1.5]), "whole numbers"),
        (lambda: ExponentialFamilyTest("poisson", 1)([1, np.nan]), r"x\[1\] is nan"),
        (lambda: ExponentialFamilyTest("binomial", 0.5, n=2.5), "trials"),
        (lambda: ExponentialFamilyTest("binomial", (0.5, 0.3)), "interval"),
        (lambda: ExponentialFamilyTest("gaussian", 0), "dispersion"),
        (lambda: ExponentialFamilyTest("normal", 0), "TTest"),
        (lambda: ExponentialFamilyTest("poisson", 1, alpha=5), "alpha"),
        (lambda: binomial_test(5, 4), "cannot exceed"),
        (lambda: binomial_test(0.5, 4), "whole number"),
        (lambda: LocallyBestTest("uniform", 1), "not regular"),
        (lambda: likelihood_ratio_test("normal", D, {"sd": 1}), "no parameter"),
        (lambda: likelihood_ratio_test("normal", D, {"variance": -1}), "outside"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sample_sizes_are_the_smallest():
    for make, theta in [
        (lambda n: ExponentialFamilyTest("binomial", 0.3, n=n), 0.5),
        (lambda n: ExponentialFamilyTest("poisson", (1, 2), n=n), 0.8),
        (lambda n: VarianceTest(1, n=n, alternative="less"), 0.7),
        (lambda n: NeymanPearsonTest([0.8, 0.2], [0.79, 0.21], n=n), [0.79, 0.21]),
    ]:
        n = make(None).sample_size(theta, 0.9)
        assert make(n - 1).power(theta) < 0.9 <= make(n).power(theta)


def test_missing_values_and_pickling():
    test = NeymanPearsonTest([0.8, 0.2], [0.5, 0.5])
    found = pickle.loads(pickle.dumps(test([1, None, 1, 1], nan_policy="omit")))
    close([found.pvalue, found.rejection_probability], [0.008, 1])
    assert test(np.ma.masked_equal([1, 7, 1, 1], 7)).pvalue == found.pvalue


def test_unbiased_tests_solve_their_linear_programme(rng):
    for _ in range(40):
        n, alpha = int(rng.integers(1, 14)), rng.choice([0.01, 0.1, 0.5])
        ends = np.sort(rng.integers(1, 8, size=2) / 8)
        s, rival = np.arange(n + 1), (1 + ends[1]) / 2
        rows, sizes = stats.binom.pmf(s, n, ends[:, None]), [alpha, alpha]
        if ends[0] == ends[1]:
            rows[1], sizes[1] = rows[0] * (s - n * ends[0]), 0
        best = linprog(-stats.binom.pmf(s, n, rival), A_eq=rows, b_eq=sizes, bounds=(0, 1))
        test = ExponentialFamilyTest("binomial", ends, n=n, alpha=alpha)
        close([test.power(rival), *rows @ test.rejection_probability(s)], [-best.fun, *sizes], 6)


def test_a_smaller_randomisation_falls_short_of_the_level():
    test = RandomisedTest(stats.binom(13, 0.2))
    tail, atom = test.pvalue(6), test.pvalue(5) - test.pvalue(6)
    assert tail + 2 / 7 * atom == pytest.approx(0.049777, abs=1e-6)


def test_the_counts_of_a_long_batch_are_each_tested_once(rng):
    k = rng.binomial(40, 0.3, (20, 10))
    expected = np.array([stats.binomtest(each, 40, 0.3).pvalue for each in range(41)])
    assert_allclose(binomial_test(k, 40, 0.3).pvalue, expected[k], rtol=1e-10)


@pytest.mark.parametrize("place", [2, 18])
@pytest.mark.parametrize(
    ("family", "value"),
    [
        ("poisson", 0.5),
        ("poisson", -1),
        ("binomial", 2),
        ("exponential", -1),
        ("poisson", np.inf),
        ("exponential", np.nan),
    ],
)
def test_an_impossible_observation_is_named_wherever_it_lies(family, value, place):
    x = np.ones(19)
    x[place] = value
    with pytest.raises(ValueError, match=rf"x\[{place}\]"):
        ExponentialFamilyTest(family, 0.5)(x)
