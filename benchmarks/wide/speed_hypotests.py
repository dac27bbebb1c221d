from importlib import import_module

import numpy as np
import pandas as pd
from scipy import stats

import estimand as es
from estimand import hypotests as ht

from wide.cases import SIZES, Case, one_sample, two_samples

UP_TO_1E6 = (*SIZES[:3], 10**6)
NORMAL = stats.norm.cdf
PLAIN = {"shapes": (), "ways": ()}
WEIBULL = es.families.ScipyModel(stats.weibull_min, loc=0)


def statsmodels(name):
    return import_module(f"statsmodels.{name}")


def statistic(function, *extra, **options):
    return lambda *samples: function(*samples, *extra, **options).statistic


def drop_in(name, k, *extra, sizes=UP_TO_1E6, **fields):
    """The batches of samples of 30 are races of bench_hypotests.py."""
    ours, theirs = (statistic(getattr(library, name), *extra) for library in (es, stats))

    def data(draw, rng, n):
        return [draw(n) for _ in range(k)]

    return Case(name, data, ours, {"SciPy": theirs}, sizes, **fields)


def trial(draw, rng, n):
    return np.exp(draw(n) / 4), rng.random(n) < 0.7, rng.integers(2, size=n)


def one_way(draw, rng, n):
    return draw(n), np.arange(n) % 4


def split(y, group):
    y, group = np.asarray(y), np.asarray(group)
    return [y[group == j] for j in range(4)]


def frame(draw, rng, n):
    a, b = np.array(list("pqr"))[np.arange(n) % 3], np.array(list("wxyz"))[np.arange(n) // 3 % 4]
    return (pd.DataFrame({"a": a, "b": b, "y": draw(n)}),)


def statsmodels_anova(data):
    api = statsmodels("api")
    return api.stats.anova_lm(api.OLS.from_formula("y ~ a * b", data).fit(), typ=2)["F"][:3]


def regression(p):
    return lambda draw, rng, n: (draw((n, p)), rng.normal(size=n))


def statsmodels_f(X, y):
    api = statsmodels("api")
    fit = api.OLS(y, api.add_constant(X)).fit()
    return fit.f_test(np.eye(len(fit.params))[1:3]).fvalue


def hypothesis(p, sizes):
    return Case(
        f"LinearHypothesis, p = {p}",
        regression(p),
        lambda X, y: ht.LinearHypothesis(X, np.eye(p + 1)[1:3])(y).statistic,
        {"statsmodels": statsmodels_f},
        sizes,
        shapes=(),
        ways=("Fortran order",),
        cause="two fits: one for the design's power, one for the response",
    )


def counts(shape):
    return lambda draw, rng, n: (rng.poisson(30, shape(n)),)


def successes(draw, rng, n):
    return (rng.binomial(200, 0.3, n),)


def positive(draw, rng, n):
    return (rng.exponential(size=n),)


def effects(draw, rng, n):
    return (rng.uniform(0.2, 0.8, n),)


def bootstrapped(name, model, law, size, sizes, data=one_sample, known=None, **fields):
    return Case(
        f"goodness_of_fit, {name}, B = {size}",
        data,
        lambda x: ht.goodness_of_fit(model, x, n_resamples=size).statistic,
        {
            "SciPy": lambda x: (
                (
                    stats.goodness_of_fit(
                        law, x, known_params=known, statistic="ks", n_mc_samples=size
                    )
                ).statistic
            )
        },
        sizes,
        **PLAIN,
        **fields,
    )


def two_tails(law, t, *shapes):
    return 2 * np.minimum(law.cdf(t, *shapes), law.sf(t, *shapes))


def scipy_ratio(x):
    gain = stats.norm.logpdf(x, *stats.norm.fit(x)) - stats.norm.logpdf(
        x, *stats.norm.fit(x, floc=0)
    )
    return stats.chi2.sf(2 * gain.sum(), 1)


def designed(name, test, data, peer):
    """The peer is the formula that a user would write."""
    return Case(
        name,
        data,
        lambda *x: test(*x).pvalue,
        {"SciPy": peer},
        UP_TO_1E6,
        shapes=(),
        cause="one or two passes over memory for both; float32 is widened first",
    )


def power():
    return statsmodels("stats.power")


def sample_size(name, ours, theirs):
    return Case(
        f"sample size, {name}",
        lambda draw, rng, n: (0.3,),
        ours,
        {"statsmodels": lambda effect: np.ceil(theirs(effect))},
        (30,),
        **PLAIN,
    )


CASES = [
    drop_in("ttest_1samp", 1, 0, sizes=SIZES),
    drop_in("ttest_ind", 2, sizes=SIZES),
    drop_in("ttest_rel", 2, sizes=SIZES),
    drop_in("f_oneway", 3),
    drop_in("ks_1samp", 1, NORMAL),
    drop_in("ks_2samp", 2),
    drop_in("cramervonmises", 1, NORMAL),
    drop_in("mannwhitneyu", 2),
    # Differences tie here through rounding, and not in SciPy.
    drop_in("wilcoxon", 2, rtol=1e-2, cause="near ties are sorted a second time"),
    drop_in("kruskal", 3, cause="both merge sorted samples by np.argsort"),
    Case(
        "ks_1samp, Python cdf",
        one_sample,
        statistic(es.ks_1samp, stats.logistic.cdf),
        {"SciPy": statistic(stats.ks_1samp, stats.logistic.cdf)},
        SIZES[:3],
        target=1,
        cause="the callback gets a copy of the sorted sample",
    ),
    Case(
        "linear_rank_test, two samples",
        two_samples,
        lambda x, y: ht.linear_rank_test(x, y, method="asymptotic").pvalue,
        {"SciPy": lambda x, y: stats.mannwhitneyu(x, y, False, method="asymptotic").pvalue},
        UP_TO_1E6,
        cause="ranking the pooled sample",
    ),
    Case(
        "linear_rank_test, exact",
        two_samples,
        lambda x, y: ht.linear_rank_test(x, y, method="exact").pvalue,
        {"SciPy": lambda x, y: stats.mannwhitneyu(x, y, method="exact").pvalue},
        (30, 100),
        **PLAIN,
        cause="choosing a law in Python; both keep their last one",
    ),
    Case(
        "logrank",
        trial,
        statistic(ht.logrank),
        {"statsmodels": lambda *data: statsmodels("duration.survfunc").survdiff(*data)[0]},
        UP_TO_1E6,
        cause="an order costs as much with ties as without",
    ),
    Case(
        "anova, one way",
        one_way,
        statistic(ht.anova),
        {"SciPy": lambda *data: stats.f_oneway(*split(*data)).statistic},
        UP_TO_1E6,
    ),
    Case(
        "anova, 3 x 4, type II",
        frame,
        lambda data: ht.anova("y", ["a", "b"], data=data, kind="marginal").statistic,
        {"statsmodels": statsmodels_anova},
        SIZES[:3],
        **PLAIN,
    ),
    Case(
        "anova, Tukey's p-values",
        one_way,
        lambda y, group: ht.anova(y, group).contrasts().pvalue,
        {"SciPy": lambda *data: stats.tukey_hsd(*split(*data)).pvalue[np.triu_indices(4, 1)]},
        SIZES[:3],
        **PLAIN,
    ),
    hypothesis(2, SIZES[:3]),
    hypothesis(500, (2000,)),
    Case(
        "chi_square_test, n cells",
        counts(lambda n: n),
        statistic(ht.chi_square_test),
        {"SciPy": statistic(stats.chisquare)},
        UP_TO_1E6,
        shapes=(),
    ),
    Case(
        "chi_square_test, n tables of 6 cells",
        counts(lambda n: (n, 6)),
        lambda table: ht.chi_square_test(table).pvalue,
        {"SciPy": lambda table: stats.chisquare(table, axis=1).pvalue},
        SIZES[:3],
        shapes=(),
    ),
    Case(
        "independence_test, n cells",
        counts(lambda n: (round(n**0.5),) * 2),
        statistic(ht.independence_test),
        {"SciPy": statistic(stats.chi2_contingency, correction=False)},
        UP_TO_1E6,
        shapes=(),
    ),
    Case(
        "grouped_chi_square_test",
        one_sample,
        statistic(ht.grouped_chi_square_test, "normal"),
        sizes=UP_TO_1E6,
    ),
    Case(
        "binomial_test, n trials",
        lambda draw, rng, n: (int(0.3 * n + n**0.5), n),
        lambda k, n: ht.binomial_test(k, n, 0.3).pvalue,
        {"SciPy": lambda k, n: stats.binomtest(k, n, 0.3).pvalue},
        **PLAIN,
    ),
    Case(
        "binomial_test, n tests",
        successes,
        lambda k: ht.binomial_test(k, 200, 0.3).pvalue,
        {"SciPy": lambda k: [stats.binomtest(each, 200, 0.3).pvalue for each in k]},
        SIZES[:3],
        limits={"SciPy": 1000},
        **PLAIN,
    ),
    Case(
        "poisson_test, n tests, one-sided",
        successes,
        lambda k: ht.poisson_test(k, 200, 0.3, alternative="less").pvalue,
        {"SciPy": lambda k: stats.poisson.cdf(k, 60)},
        SIZES[:3],
        **PLAIN,
        cause="SciPy's incomplete gamma function",
    ),
    bootstrapped("normal", "normal", stats.norm, 999, (30, 1000)),
    bootstrapped("exponential", stats.expon, stats.expon, 999, (30, 1000), positive),
    bootstrapped(
        "logistic",
        stats.logistic,
        stats.logistic,
        499,
        (30, 1000),
        target=1,
        cause="long samples are fitted by SciPy's own solver",
    ),
    bootstrapped(
        "Weibull", WEIBULL, stats.weibull_min, 99, (30, 1000), positive, {"loc": 0}, target=1
    ),
    Case(
        "moment_test, normal",
        one_sample,
        statistic(ht.moment_test, "normal"),
        {
            "SciPy": statistic(stats.jarque_bera),
            "statsmodels": lambda x: statsmodels("stats.stattools").jarque_bera(x),
        },
        UP_TO_1E6,
    ),
    Case("smooth_test", one_sample, statistic(ht.smooth_test, NORMAL), sizes=UP_TO_1E6),
    Case(
        "likelihood_ratio_test",
        one_sample,
        lambda x: ht.likelihood_ratio_test("normal", x, {"mean": 0}).pvalue,
        {"SciPy": scipy_ratio},
        UP_TO_1E6,
    ),
    designed("TTest", ht.TTest(), two_samples, lambda x, y: stats.ttest_ind(x, y).pvalue),
    designed(
        "VarianceTest",
        ht.VarianceTest(1, method="equal-tails"),
        one_sample,
        lambda x: two_tails(stats.chi2, len(x) * np.var(x), len(x) - 1),
    ),
    designed(
        "VarianceRatioTest",
        ht.VarianceRatioTest(method="equal-tails"),
        two_samples,
        lambda x, y: two_tails(stats.f, np.var(x) / np.var(y), len(x) - 1, len(y) - 1),
    ),
    designed(
        "ExponentialFamilyTest",
        ht.ExponentialFamilyTest("exponential", 1, method="equal-tails"),
        positive,
        lambda x: two_tails(stats.gamma, x.sum(), len(x)),
    ),
    *(
        Case(type(test).__name__, positive, statistic(test), sizes=UP_TO_1E6, **PLAIN)
        for test in (
            ht.UniformEndpointTest(9),
            ht.NeymanPearsonTest(1, 2, model="exponential"),
            ht.LocallyBestTest("exponential", 1),
        )
    ),
    Case(
        "power of the two-sample t test, n effects",
        effects,
        ht.TTest(n=(40, 40)).power,
        {"statsmodels": lambda d: power().TTestIndPower().power(d, 40, 0.05)},
        (1, 30, 1000, 10_000),
        **PLAIN,
    ),
    Case(
        "power of the one-sided t test, n effects",
        effects,
        ht.TTest(n=20, alternative="greater").power,
        {"statsmodels": lambda d: power().TTestPower().power(d, 20, 0.05, alternative="larger")},
        (30, 1000, 10_000),
        **PLAIN,
        cause="SciPy's noncentral t, for under 200 effects",
    ),
    Case(
        "power of the F test, n effects",
        effects,
        lambda f: ht.FTest(3, 36).power(40 * f**2),
        {"statsmodels": lambda f: power().FTestAnovaPower().power(f, 40, 0.05, 4)},
        (30, 1000, 10_000),
        **PLAIN,
    ),
    sample_size(
        "two-sample t test",
        lambda d: ht.TTest(n=(2, 2)).sample_size(d)[0],
        lambda d: power().TTestIndPower().solve_power(d, None, 0.05, 0.8),
    ),
    sample_size(
        "F test",
        lambda f: ht.FTest(3, 1).sample_size(f**2),
        lambda f: power().FTestAnovaPower().solve_power(f, None, 0.05, 0.8, 4),
    ),
    sample_size(
        "z test",
        lambda d: ht.ExponentialFamilyTest(
            es.families.Gaussian().with_dispersion(1), 0
        ).sample_size(d),
        lambda d: power().NormalIndPower().solve_power(d, None, 0.05, 0.8, 0),
    ),
]
