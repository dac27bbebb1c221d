import functools
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import gammaln

import estimand as es
from estimand import hypotests as ht

from calibration.cells import LEVEL, Cell, misses, rejects

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "counts": lambda rng, shape: rng.poisson(2, shape),
    "coins": lambda rng, shape: rng.random(shape) < 0.3,
    "signed counts": lambda rng, shape: rng.integers(-4, 5, shape),
}
POISSON = es.families.CumulantFamily(
    np.exp, mean_range=(0, np.inf), log_base=lambda x: -gammaln(x + 1), discrete=True
)
EXPONENTIAL = es.families.CumulantFamily(
    lambda v: -np.log(-v), (-np.inf, 0), mean_range=(0, np.inf), log_base=np.zeros_like
)


def batch(
    name,
    kind,
    test,
    draw="normal",
    scales=(1,),
    *,
    read=rejects,
    sizes=(10, 500),
    replicates=50_000,
):
    """A sample for each of `scales`, each half as large again as the last."""

    def errs(rng, size, n):
        shapes = [(size, n + j * n // 2) for j in range(len(scales))]
        samples = [s * DRAWS[draw](rng, shape) for s, shape in zip(scales, shapes, strict=True)]
        seed = {"rng": rng} if "rng" in getattr(test, "keywords", ()) else {}
        return read(test(*samples, axis=1, **seed))

    return Cell(name, kind, errs, sizes, replicates, batched=True)


def covers(truth):
    return lambda result: misses(result.confidence_interval(), truth)


def randomised(name, test, draw, scales=(1,), **options):
    read = lambda result: result.rejection_probability  # noqa: E731
    return batch(name, "exact", test, draw, scales, read=read, **options)


def paired(test):
    def call(x, axis):
        return test(x[:, ::2], x[:, 1::2], axis=axis)

    return call


def trend(x, axis, **options):
    return ht.linear_rank_test(x, trend=np.arange(x.shape[1])[None], axis=axis, **options)


def randomised_ranks(rng, n):
    return ht.linear_rank_test(*rng.poisson(2, (2, n))).rejection_probability()


def randomised_pvalues(rng, size, n):
    test = ht.RandomisedTest(stats.binom(n, 0.3), alternative="two-sided")
    return test.randomised_pvalue(rng.binomial(n, 0.3, size), rng) <= LEVEL


def totals(test, read):
    def errs(rng, size, n):
        k = (
            rng.poisson(0.3 * n, size)
            if test.func is ht.poisson_test
            else rng.binomial(n, 0.3, size)
        )
        return read(test(k, n, 0.3))

    return errs


def logrank(k=2, ties=False, stratified=False, **options):
    def errs(rng, n):
        group, layer = np.arange(n) % k, np.arange(n) * 3 // n
        life = rng.exponential(1 + stratified * layer, n)
        leaving = rng.exponential(2 + group)
        life, leaving = (np.ceil(3 * life), np.ceil(3 * leaving)) if ties else (life, leaving)
        strata = layer if stratified else None
        time, event = np.minimum(life, leaving), life <= leaving
        return rejects(ht.logrank(time, event, group, strata=strata, **options))

    return errs


def two_way(kind):
    """The first factor has no effect, in an unbalanced layout."""

    def errs(rng, n):
        a, b = np.arange(n) % 2, np.minimum(np.arange(n) // 2 % 4, 2)
        a[:3] = 1
        y = rng.normal(size=n) + b * (kind != "sequential")
        return ht.anova(y, {"a": a, "b": b}, kind=kind).pvalue[0] <= LEVEL

    return errs


def blocks(rng, n):
    block = np.arange(n) // 3
    table = ht.anova(rng.normal(block), {"treatment": np.arange(n) % 3, "block": block})
    return table.pvalue[0] <= LEVEL


def contrasts(method, balanced=True):
    def errs(rng, n):
        group = np.arange(n) % 4 if balanced else np.minimum(np.arange(n) % 6, 3)
        table, weights = ht.anova(rng.normal(size=n), group), None
        if method == "scheffe":
            # The contrast that the data suggest is the worst one.
            weights = table.means()["n"] * table.effects()["effect"]
            weights -= weights.mean()
        found = table.contrasts(weights=weights, method=method)
        return misses(found.confidence_interval, 0).any()

    return errs


def linear(sigma):
    @functools.cache
    def hypothesis(n):
        X = np.random.default_rng(n).exponential(size=(n, 3))
        return X, ht.LinearHypothesis(X, ["x1", "x2"], sigma=sigma)

    def errs(rng, size, n):
        X, test = hypothesis(n)
        return rejects(test(X[:, 2] + rng.normal(size=(size, n))))

    return errs


def wald(rng, n):
    fit = es.estimation.maximum_likelihood("normal", rng.normal(size=n))
    return rejects(ht.wald_test(fit, np.eye(2), [0, 1]))


def tables(statistic, independence):
    def errs(rng, size, n):
        shares = np.outer([0.3, 0.7], [0.2, 0.3, 0.5]).ravel()
        counts = rng.multinomial(n, shares, size)
        if independence:
            return rejects(ht.independence_test(counts.reshape(-1, 2, 3), statistic=statistic))
        return rejects(ht.chi_square_test(counts, shares, statistic=statistic))

    return errs


def hardy_weinberg(rng, n):
    def shares(p):
        return [p * p, 2 * p * (1 - p), (1 - p) ** 2]

    counts = rng.multinomial(n, shares(0.4))
    return rejects(ht.chi_square_test(counts, shares, start=0.5, bounds=(0, 1)))


def single(name, kind, test, draw, sizes=(10, 500), replicates=1000):
    """`test(x, rng)`."""
    return Cell(
        name, kind, lambda rng, n: rejects(test(DRAWS[draw](rng, n), rng)), sizes, replicates
    )


def fitted(model, **options):
    return lambda x, rng: ht.goodness_of_fit(model, x, n_resamples=59, rng=rng, **options)


def ratio(model, null, **options):
    return lambda x, rng: ht.likelihood_ratio_test(
        model, x, null, n_resamples=59, rng=rng, **options
    )


TWO, UNEQUAL, THREE = (1, 1), (3, 1), (1, 1, 1)
WELCH = {"equal_var": False}
BALANCES = ("unbiased", "likelihood-ratio", "equal-tails")

CELLS = [
    batch("one-sample t interval", "exact", partial(es.ttest_1samp, popmean=0), read=covers(0)),
    batch("paired t test", "exact", paired(es.ttest_rel)),
    batch("pooled t test", "exact", es.ttest_ind, scales=TWO, replicates=25_000),
    batch(
        "Welch's t interval",
        "asymptotic",
        partial(es.ttest_ind, **WELCH),
        "normal",
        UNEQUAL,
        read=covers(0),
        replicates=25_000,
    ),
    batch(
        "Yuen's t test",
        "asymptotic",
        partial(es.ttest_ind, trim=0.2, **WELCH),
        scales=UNEQUAL,
        replicates=25_000,
    ),
    batch("one-way F test", "exact", es.f_oneway, scales=THREE, replicates=25_000),
    batch(
        "Welch's F test",
        "asymptotic",
        partial(es.f_oneway, **WELCH),
        scales=(3, 2, 1),
        replicates=25_000,
    ),
    batch("one-sample KS", "exact", partial(es.ks_1samp, cdf="uniform"), "uniform"),
    batch(
        "one-sample KS, one-sided",
        "exact",
        partial(es.ks_1samp, cdf="uniform", alternative="less"),
        "uniform",
        replicates=25_000,
    ),
    batch(
        "one-sample KS, limiting law",
        "asymptotic",
        partial(es.ks_1samp, cdf="uniform", method="asymp"),
        "uniform",
        sizes=(10, 2000),
        replicates=25_000,
    ),
    batch("Cramér-von Mises", "asymptotic", partial(es.cramervonmises, cdf="uniform"), "uniform"),
    batch(
        "two-sample KS", "conservative", es.ks_2samp, scales=TWO, sizes=(10, 200), replicates=25_000
    ),
    batch(
        "two-sample KS, ties",
        "conservative",
        es.ks_2samp,
        "counts",
        TWO,
        sizes=(10, 200),
        replicates=12_500,
    ),
    batch(
        "two-sample KS, limiting law",
        "asymptotic",
        partial(es.ks_2samp, method="asymp"),
        "uniform",
        TWO,
        sizes=(10, 1001),
        replicates=25_000,
    ),
    batch(
        "rank-sum, exact, ties",
        "conservative",
        partial(es.mannwhitneyu, method="exact"),
        "counts",
        TWO,
        sizes=(6, 25),
        replicates=25_000,
    ),
    batch(
        "rank-sum, exact, ties, by distance",
        "conservative",
        partial(es.mannwhitneyu, method="exact", two_sided="distance"),
        "counts",
        TWO,
        sizes=(6, 25),
        replicates=25_000,
    ),
    batch("rank-sum, ties", "asymptotic", es.mannwhitneyu, "counts", TWO, replicates=25_000),
    *(
        batch(
            f"signed ranks, exact, ties, {zeros}",
            "conservative",
            partial(es.wilcoxon, zero_method=zeros),
            "signed counts",
            sizes=(10, 50),
        )
        for zeros in ("wilcox", "pratt")
    ),
    *(
        batch(
            f"signed ranks, ties, {zeros}",
            "asymptotic",
            partial(es.wilcoxon, zero_method=zeros),
            "signed counts",
            sizes=(51, 500),
            replicates=25_000,
        )
        for zeros in ("wilcox", "pratt", "zsplit")
    ),
    batch(
        "Kruskal-Wallis, ties",
        "asymptotic",
        es.kruskal,
        "counts",
        THREE,
        sizes=(6, 200),
        replicates=25_000,
    ),
    *(
        batch(
            f"linear ranks, {scores}",
            "asymptotic",
            partial(ht.linear_rank_test, scores=scores, rng=None),
            "normal",
            TWO,
            sizes=(6, 200),
            replicates=10_000,
        )
        for scores in ("van_der_waerden", "fisher_yates", "savage")
    ),
    batch(
        "linear ranks, median, exact",
        "conservative",
        partial(ht.linear_rank_test, scores="median", method="exact"),
        "normal",
        TWO,
        sizes=(6, 100),
        replicates=12_500,
    ),
    batch(
        "linear ranks, trend, ties",
        "asymptotic",
        trend,
        "counts",
        sizes=(61, 2500),
        replicates=5_000,
    ),
    single(
        "linear ranks, simulated",
        "conservative",
        lambda x, rng: trend(x[None], 1, method="monte_carlo", n_resamples=79, rng=rng),
        "counts",
        (10, 100),
        1500,
    ),
    Cell("linear ranks, randomised, ties", "exact", randomised_ranks, (4, 8), 400),
    Cell("log-rank", "asymptotic", logrank(), (20, 500), 8000),
    Cell("log-rank, 3 groups, ties, strata", "asymptotic", logrank(3, True, True), (30, 900), 5000),
    *(
        Cell(
            f"log-rank, weights {weights}", "asymptotic", logrank(weights=weights), (20, 500), 8000
        )
        for weights in ("gehan", "tarone-ware", (1, 1))
    ),
    *(
        randomised(
            f"{family} mean, {method}",
            ht.ExponentialFamilyTest(family, mean, method=method),
            draw,
            sizes=(10, 200),
            replicates=25_000,
        )
        for family, mean, draw in [("binomial", 0.3, "coins"), ("exponential", 1, "exponential")]
        for method in BALANCES
    ),
    randomised(
        "Poisson mean, one-sided",
        ht.ExponentialFamilyTest("poisson", 2, alternative="less"),
        "counts",
        replicates=25_000,
    ),
    randomised(
        "Poisson mean, interval",
        ht.ExponentialFamilyTest("poisson", (2, 2.5)),
        "counts",
        replicates=25_000,
    ),
    randomised(
        "cumulant family, discrete",
        ht.ExponentialFamilyTest(POISSON, 2),
        "counts",
        replicates=25_000,
    ),
    randomised(
        "cumulant family, continuous, interval",
        ht.ExponentialFamilyTest(EXPONENTIAL, (0.8, 1)),
        "exponential",
    ),
    Cell("randomised p-value", "exact", randomised_pvalues, replicates=40_000, batched=True),
    *(
        Cell(
            f"{name} test, {method}",
            "conservative",
            totals(partial(test, method=method), rejects),
            replicates=20_000,
            batched=True,
        )
        for name, test in [("binomial", ht.binomial_test), ("Poisson", ht.poisson_test)]
        for method in ("probability", "unbiased")
    ),
    Cell(
        "Clopper-Pearson interval",
        "conservative",
        totals(partial(ht.binomial_test), covers(0.3)),
        replicates=20_000,
        batched=True,
    ),
    Cell(
        "Garwood interval",
        "conservative",
        totals(partial(ht.poisson_test), covers(0.3)),
        replicates=20_000,
        batched=True,
    ),
    randomised("TTest", ht.TTest(alternative="greater"), "normal", TWO, replicates=25_000),
    *(
        batch(
            f"interval for a variance, {method}",
            "exact",
            ht.VarianceTest(2, method=method),
            read=covers(1),
            replicates=25_000,
        )
        for method in BALANCES
    ),
    batch("variance test", "exact", ht.VarianceTest(1), replicates=25_000),
    batch(
        "variance ratio test", "exact", ht.VarianceRatioTest(9), scales=UNEQUAL, replicates=25_000
    ),
    batch(
        "interval for a variance ratio",
        "exact",
        ht.VarianceRatioTest(),
        scales=UNEQUAL,
        read=covers(9),
        replicates=25_000,
    ),
    batch("uniform end point", "exact", ht.UniformEndpointTest(1), "uniform"),
    batch(
        "interval for a uniform end point",
        "exact",
        ht.UniformEndpointTest(2),
        "uniform",
        read=covers(1),
    ),
    randomised(
        "Neyman-Pearson, discrete",
        ht.NeymanPearsonTest([0.7, 0.3], [0.5, 0.5]),
        "coins",
        replicates=25_000,
    ),
    randomised(
        "Neyman-Pearson, simulated",
        ht.NeymanPearsonTest(stats.norm(), stats.laplace(), rng=1),
        "normal",
        sizes=(10, 50),
        replicates=25_000,
    ),
    randomised(
        "sign test", ht.LocallyBestTest(es.families.Laplace(1), 0), "normal", replicates=25_000
    ),
    batch(
        "score test, normal law",
        "asymptotic",
        ht.LocallyBestTest("exponential", 1, method="asymptotic"),
        "exponential",
        sizes=(10, 1000),
        replicates=25_000,
    ),
    single(
        "likelihood ratio", "asymptotic", ratio("normal", {"mean": 0}), "normal", replicates=6000
    ),
    single(
        "likelihood ratio, simulated, one-sided",
        "conservative",
        ratio("exponential", {0: (None, 1)}),
        "exponential",
    ),
    single("likelihood ratio, simulated, irregular", "exact", ratio("uniform", 1), "uniform"),
    *(
        Cell(f"unbalanced ANOVA, {kind}", "exact", two_way(kind), (16, 400), 1200)
        for kind in ("sequential", "marginal", "partial")
    ),
    Cell("randomised blocks", "exact", blocks, (9, 300), 3000),
    Cell("Tukey's intervals", "exact", contrasts("tukey"), (12, 400), 800),
    Cell("Tukey-Kramer intervals", "conservative", contrasts("tukey", False), (12, 400), 800),
    Cell("Scheffé's intervals", "exact", contrasts("scheffe", False), (12, 400), 800),
    Cell("Bonferroni's intervals", "conservative", contrasts("bonferroni"), (12, 400), 1500),
    Cell("linear hypothesis", "exact", linear(None), (10, 300), 10_000, batched=True),
    Cell("linear hypothesis, known variance", "exact", linear(1), (10, 300), 10_000, batched=True),
    Cell("Wald test", "asymptotic", wald, (20, 1000), 3000),
    *(
        Cell(
            f"{name}, {statistic}",
            "asymptotic",
            tables(statistic, name == "independence"),
            (40, 2000),
            100_000,
            batched=True,
        )
        for name in ("chi-square", "independence")
        for statistic in ("pearson", "likelihood-ratio")
    ),
    Cell("chi-square, fitted to the counts", "asymptotic", hardy_weinberg, (40, 2000), 800),
    single(
        "chi-square, fitted to raw data",
        "asymptotic",
        lambda x, rng: ht.grouped_chi_square_test(x, "normal", 5),
        "normal",
        (40, 1000),
        400,
    ),
    batch(
        "moments of a law",
        "asymptotic",
        partial(ht.moment_test, null=stats.uniform()),
        "uniform",
        replicates=12_500,
    ),
    batch(
        "Jarque-Bera",
        "asymptotic",
        partial(ht.moment_test, null="normal"),
        sizes=(20, 3000),
        replicates=12_500,
    ),
    batch(
        "Poisson dispersion",
        "asymptotic",
        partial(ht.moment_test, null="poisson"),
        "counts",
        replicates=25_000,
    ),
    batch(
        "exponential dispersion",
        "asymptotic",
        partial(ht.moment_test, null="exponential"),
        "exponential",
        sizes=(20, 4000),
        replicates=12_500,
    ),
    *(
        batch(
            f"smooth test, {basis}",
            "asymptotic",
            partial(ht.smooth_test, basis=basis),
            "uniform",
            replicates=25_000,
        )
        for basis in ("legendre", "cosine")
    ),
    single(
        "smooth test, simulated",
        "exact",
        lambda x, rng: ht.smooth_test(x, method="simulation", n_resamples=59, rng=rng),
        "uniform",
        (10, 200),
        1500,
    ),
    single("Lilliefors", "exact", fitted("normal"), "normal", (10, 300)),
    single(
        "Cramér-von Mises, fitted exponential",
        "exact",
        fitted("exponential", statistic="cvm"),
        "exponential",
        (10, 200),
    ),
    single(
        "KS, fitted Weibull",
        "exact",
        fitted(es.families.ScipyModel(stats.weibull_min, loc=0)),
        "exponential",
        (10, 60),
        80,
    ),
]
