from functools import partial

import numpy as np
from scipy import stats

import estimand as es
from estimand import hypotests as ht

from battery import Call, counts, design, invariant, location, spread, two_columns

LAW = stats.norm(30, 17)


def outcome(result):
    return np.stack([result.statistic, result.pvalue], axis=-1)


def pvalue(result):
    return result.pvalue


def three_columns(rng, n):
    return *two_columns(rng, n), *counts(rng, n)


def labels(rng, n, k):
    return rng.permutation(np.arange(n) % k) * 1.0


def layout(rng, n):
    return *counts(rng, n), labels(rng, n, 2), labels(rng, n, 3)


def trial(rng, n):
    return *counts(rng, n), (rng.random(n) < 0.8) * 1.0, labels(rng, n, 3)


def cells(rng, n):
    return (rng.integers(20, 40, n) * 1.0,)


def batched(function, data=counts, *, read=outcome, variant="", units=None, **fields):
    """A test that takes `axis`. By default one change of units applies to all its samples."""
    run, places = fields.pop("run", function), range(len(data(np.random.default_rng(0), 9)))
    units = (invariant(*places),) if units is None else units
    fields = {"batch": partial(run, axis=1), "large": 40_000, "paired": False} | fields
    return Call(function, read, run, data, units, variant=variant, **fields)


def designed(test, data=counts, units=(), **fields):
    """An `ExactTest`, which is called with its samples."""
    return batched(type(test), data, run=test, signature=test.__call__, units=units, **fields)


def interval(result):
    return np.stack(result.confidence_interval(), axis=-1)


def two_way(y, a, b, **options):
    return ht.anova(y, {"a": a, "b": b}, interactions=False, kind="marginal", **options)


def restricted(X, y):
    return ht.LinearHypothesis(X, "x1")(y)


def wald(X, y):
    return ht.wald_test(es.lm(X, y), "x1")


def many(n):
    return np.random.default_rng(0).normal(size=n)


SCALED = (invariant(0, shifts=False),)

CALLS = [
    batched(
        es.ttest_1samp, run=partial(es.ttest_1samp, popmean=30), read=interval, units=(location(0),)
    ),
    batched(es.ttest_rel, two_columns, paired=True),
    batched(es.ttest_ind, two_columns),
    batched(
        es.ttest_ind,
        two_columns,
        run=partial(es.ttest_ind, equal_var=False, trim=0.1),
        variant="Yuen",
    ),
    batched(es.f_oneway, three_columns),
    batched(es.kruskal, three_columns),
    batched(es.ks_1samp, run=partial(es.ks_1samp, cdf=LAW.cdf), units=()),
    batched(es.cramervonmises, run=partial(es.cramervonmises, cdf=LAW.cdf), units=()),
    batched(es.ks_2samp, two_columns),
    batched(es.mannwhitneyu, two_columns),
    batched(
        es.mannwhitneyu,
        two_columns,
        run=partial(es.mannwhitneyu, method="exact"),
        smallest=6,
        large=60,
        endless=lambda: es.mannwhitneyu(*many((2, 150, 20_000)).round(1), method="exact"),
        variant="exact",
    ),
    batched(es.wilcoxon, two_columns, paired=True),
    batched(ht.linear_rank_test, two_columns),
    batched(
        ht.linear_rank_test,
        two_columns,
        run=lambda x, dose, **options: ht.linear_rank_test(
            x, trend=dose, scores="savage", method="asymptotic", **options
        ),
        read=pvalue,
        units=(invariant(0), invariant(1)),
        paired=True,
        variant="trend",
    ),
    Call(ht.logrank, outcome, data=trial, units=(invariant(0),), large=300_000),
    Call(ht.anova, outcome, two_way, layout, (invariant(0),)),
    Call(
        ht.anova,
        lambda table: np.array(table.contrasts().confidence_interval),
        data=lambda rng, n: layout(rng, n)[::2],
        units=(spread(0),),
        variant="contrasts",
    ),
    Call(ht.LinearHypothesis, outcome, restricted, design, (invariant(0), invariant(1))),
    Call(ht.wald_test, outcome, wald, design, (invariant(0), invariant(1))),
    Call(ht.chi_square_test, outcome, data=cells, batch=ht.chi_square_test),
    Call(
        ht.independence_test,
        outcome,
        data=lambda rng, n: cells(rng, (n, 3)),
        batch=ht.independence_test,
    ),
    Call(
        ht.grouped_chi_square_test,
        outcome,
        partial(ht.grouped_chi_square_test, model="normal", cells=5),
        units=(invariant(0),),
        smallest=40,
        rtol=1e-6,
    ),
    Call(
        ht.goodness_of_fit,
        outcome,
        partial(ht.goodness_of_fit, "normal", n_resamples=199),
        units=(invariant(0),),
        endless=lambda: ht.goodness_of_fit("normal", many(10**4), n_resamples=10**6),
    ),
    Call(
        ht.likelihood_ratio_test,
        outcome,
        partial(ht.likelihood_ratio_test, "normal", null={"mean": 0}),
        units=SCALED,
    ),
    Call(
        ht.likelihood_ratio_test,
        outcome,
        partial(ht.likelihood_ratio_test, "exponential", null={0: (None, 20)}, n_resamples=99),
        endless=lambda: ht.likelihood_ratio_test(
            "normal", many(10**4), {"mean": 0}, method="simulation", n_resamples=200_000
        ),
        variant="simulated",
    ),
    batched(ht.moment_test, run=partial(ht.moment_test, null="normal")),
    batched(ht.smooth_test, run=partial(ht.smooth_test, null=LAW), units=()),
    Call(
        ht.binomial_test,
        outcome,
        partial(ht.binomial_test, n=70, p=0.4),
        batch=partial(ht.binomial_test, n=70, p=0.4),
        large=9000,
    ),
    Call(ht.poisson_test, interval, data=two_columns, batch=ht.poisson_test),
    designed(ht.TTest(), two_columns, (invariant(0, 1),)),
    designed(ht.VarianceTest(300), read=interval, units=(spread(0, power=2),)),
    designed(ht.VarianceRatioTest(), two_columns, (invariant(0, 1),)),
    designed(ht.UniformEndpointTest(60), read=interval, units=(spread(0, shifts=False),)),
    designed(ht.ExponentialFamilyTest("poisson", 30)),
    designed(ht.NeymanPearsonTest(30, 25, model="exponential")),
    designed(ht.LocallyBestTest(es.families.Laplace(1), 30.5)),
    Call(ht.RandomisedTest, outcome, ht.RandomisedTest(stats.poisson(30))),
]
# They take sizes.
WITHOUT_DATA = ["mann_wald_cells", "rank_scores"]
