"""Robust covariances, tests, profile intervals and diagnostics of generalized linear models."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import estimand as es

from support import glm_arguments, quietly, reference_cases, simulate_glm

X8, Y8 = np.array([0, 1, 2, 3, 4, 5, 6, 12.0]), np.array([1, 0, 4, 2, 7, 3, 9, 14.0])
OFFSET8 = np.log([1, 0.5, 2, 1, 1.5, 0.25, 2, 1])
X12, Y12, GROUP12 = np.r_[X8, 3, 5, 1, 7], np.r_[Y8, 0, 12, 5, 2], list("abcd") * 3
CHI2 = stats.chi2(1).ppf(0.95)


def errors(cov):
    return np.sqrt(np.diag(cov))


@pytest.mark.parametrize("case", reference_cases("r.json", "glm"))
def test_sandwiches_and_profiles_match_r(case):
    fit = es.glm(**glm_arguments(case))
    assert_allclose(errors(fit.robust_cov("HC0")), case["se_hc0"], rtol=1e-8)
    assert_allclose(errors(fit.robust_cov()), case["se_hc3"], rtol=1e-8)
    ends = np.transpose(fit.confidence_interval(method="profile"))
    assert_allclose(ends, case["profile_ci"], rtol=1e-7)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("hc0", [0.185431194763737, 0.0166943851680315]),
        ("hc1", [0.214117500425995, 0.0192770155414366]),
        ("hc2", [0.213554523529807, 0.0284741058190478]),
        ("hc3", [0.354078689336771, 0.0824013482667912]),
    ],
)
def test_sandwich_variants(kind, expected):
    fit = es.glm(X8, Y8, family="poisson", offset=OFFSET8)
    assert_allclose(errors(fit.robust_cov(kind)), expected, rtol=1e-10)
    singletons = errors(fit.robust_cov(kind, cluster=np.arange(8)))
    assert_allclose(singletons, np.multiply(expected, np.sqrt(8 / 7) if kind == "hc0" else 1))


@pytest.mark.parametrize(
    ("family", "kind", "expected"),
    [  # from vcovCL in R's sandwich package
        ("gaussian", "HC0", [1.083459532132218, 0.128032657082257]),
        ("gaussian", None, [1.136341943934564, 0.134281783602606]),
        ("gaussian", "HC2", [1.047765633739959, 0.177987184327093]),
        ("gaussian", "HC3", [1.266939974520117, 0.348976331131642]),
        ("poisson", "HC1", [0.324753624680227, 0.030377282703403]),
    ],
)
def test_cluster_covariances_match_r(family, kind, expected):
    fit = es.glm(np.r_[X12, np.nan], np.r_[Y12, 1], family=family, nan_policy="omit")
    for labels in (GROUP12, pd.Series([*GROUP12, None])):
        assert_allclose(errors(fit.robust_cov(kind, labels)), expected, rtol=1e-9)


def test_cluster_corrections_of_a_glm_are_those_of_its_weighted_regression():
    # R's vcovCL agrees for least squares, but for a GLM it applies the transposed hat block.
    fit = es.glm(X12, Y12, family="poisson")
    roots = np.sqrt(fit.fitted)
    design, residuals = roots[:, None] * np.c_[roots**0, X12], (Y12 - fit.fitted) / roots
    others = [np.array(GROUP12) != label for label in "abcd"]
    shifts = np.array([np.linalg.lstsq(design[rows], residuals[rows])[0] for rows in others])
    assert_allclose(fit.robust_cov("hc3", GROUP12), shifts.T @ shifts)
    linear = es.lm(design, residuals, intercept=False)
    assert_allclose(fit.robust_cov("hc2", GROUP12), linear.robust_cov("hc2", GROUP12))


@pytest.mark.parametrize("kind", ["hc1", "hc2", "hc3"])
@pytest.mark.parametrize("clustered", [False, True])
def test_sandwiches_count_frequencies(kind, clustered, rng):
    counts = rng.integers(0, 4, 12)
    x, y, groups = (np.repeat(a, counts) for a in (X12, Y12, GROUP12))
    fit = es.glm(X12, Y12, family="poisson", frequencies=counts)
    expected = es.glm(x, y, family="poisson").robust_cov(kind, groups if clustered else None)
    assert_allclose(fit.robust_cov(kind, GROUP12 if clustered else None), expected, rtol=1e-9)


def test_a_row_of_leverage_one_spoils_only_its_coefficient():
    fit = es.lm(np.c_[X8, np.arange(8) == 0], Y8)
    with pytest.warns(es.EstimandWarning, match="leverage 1"):
        se = errors(fit.robust_cov())
    assert_allclose(se, [*errors(es.lm(X8[1:], Y8[1:]).robust_cov()), np.nan])
    assert np.isnan(fit.cooks_distance()[0])


def test_null_deviance_and_profile_with_an_exposure():
    fit = es.glm(X8, Y8, family="poisson", offset=OFFSET8)
    assert_allclose(
        [fit.deviance, fit.null_deviance], [5.83437688429786, 28.6199628027394], rtol=1e-12
    )
    slope = np.array(fit.confidence_interval(method="Profile"))[:, 1]
    assert_allclose(slope, [0.114641514264836, 0.264338062558248], rtol=1e-9)


@pytest.mark.parametrize("name", ["binomial", "gamma"])
def test_diagnostics_match_statsmodels(name, rng):
    X, y = simulate_glm(rng, name, (150, 3))
    links = sm.families.links
    family = (
        sm.families.Binomial(links.Probit())
        if name == "binomial"
        else sm.families.Gamma(links.Log())
    )
    fit = es.glm(X, y, family=name, link="probit" if name == "binomial" else "log")
    peer = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-13, tol_criterion="params")
    for kind in ("deviance", "pearson", "response", "working"):
        assert_allclose(fit.residuals(kind), getattr(peer, f"resid_{kind}"), atol=1e-9)
    influence = peer.get_influence(observed=False)
    assert_allclose(fit.leverage(), influence.hat_matrix_diag, rtol=1e-8)
    assert_allclose(fit.residuals("standardized"), influence.resid_studentized, atol=1e-8)
    assert_allclose(fit.cooks_distance(), influence.cooks_distance[0], atol=1e-10)
    if name == "binomial":
        assert_allclose([fit.aic, fit.bic], [peer.aic, peer.bic_llf])
        assert_allclose(np.transpose(fit.predict_interval(X)), peer.get_prediction().conf_int())


def test_three_tests_of_a_general_hypothesis(rng):
    X, y = simulate_glm(rng, "poisson", (200, 3))
    fit, design = es.glm(X, y, family="poisson"), sm.add_constant(X)
    rows, values = np.array([[0, 1, -1, 0], [1, 0, 0, 2.0]]), np.array([0.1, 0.2])
    model = sm.GLM(y, design, sm.families.Poisson())
    full, restricted = model.fit(tol=1e-13), model.fit_constrained((rows, values), tol=1e-13)
    mean = np.exp(design @ restricted.params)
    score = design.T @ (y - mean)
    expected = {
        fit.wald_test: full.wald_test((rows, values), scalar=True).statistic,
        fit.likelihood_ratio_test: 2 * (full.llf - restricted.llf),
        fit.score_test: score @ np.linalg.solve(design.T * mean @ design, score),
    }
    by_name = [{"x1": 1, "x2": -1}, {"intercept": 1, "x3": 2}, {"x2": 2, "x1": -2}]
    for test, statistic in expected.items():
        for result in (test(rows, values), test(by_name, [0.1, 0.2, -0.2])):
            assert result.df == 2
            assert_allclose(
                [result.statistic, result.pvalue],
                [statistic, stats.chi2(2).sf(statistic)],
                rtol=1e-6,
            )
    robust = fit.robust_cov()
    assert_allclose(fit.wald_test("x1", cov=robust).statistic, fit.coef[1] ** 2 / robust[1, 1])


def test_analysis_of_deviance_matches_r():
    fit = es.glm(pd.DataFrame({"x": X12, "g": GROUP12}), Y12, family="poisson")
    table = fit.anova()
    assert (table.rows, table["df"].tolist()) == (["x", "g", "residual"], [1, 3, 7])
    assert_allclose(table["deviance"], [19.74684230032, 10.51330073988, 21.45515774667], rtol=1e-11)
    assert_allclose(fit.score_test("g").statistic, 10.09898075558, rtol=1e-9)
    assert_allclose(table["p"][1], stats.chi2(3).sf(10.51330073988))


def test_analysis_of_variance_with_an_empty_cell():
    data = {
        "a": list("ppppqqqqqqrrrrr"),
        "b": list("vvwwuuvvwwuuvww"),
        "y": [5.1, 4.7, 6.3, 6.9, 3.2, 3.8, 5.5, 6.1, 9.4, 8.8, 4.4, 4.0, 7.7, 6.2, 6.6],
    }
    with pytest.warns(es.EstimandWarning, match="aliased"):
        table = es.lm("y ~ a * b", data=data).anova()
    assert (table.rows, table["df"].tolist()) == (["a", "b", "a:b", "residual"], [2, 2, 3, 7])
    assert_allclose(table["deviance"], [0.486, 33.974862745098, 10.0564705882353, 0.96], rtol=1e-11)
    assert_allclose(table["F"][:3], [1.771875, 123.866687091503, 24.4428104575164], rtol=1e-11)


def test_marginal_analysis_matches_statsmodels(rng):
    data = pd.DataFrame(
        {"a": rng.choice(list("pqr"), 60), "x": rng.normal(size=60), "y": rng.normal(size=60)}
    )
    table = es.lm("y ~ a * x", data=data).anova("marginal")
    peer = sm.stats.anova_lm(smf.ols("y ~ a * x", data).fit(), typ=2)
    assert_allclose([table["deviance"], table["p"]], [peer["sum_sq"], peer["PR(>F)"]], rtol=1e-9)


def test_likelihood_inference_survives_separation():
    x, y = np.repeat([0, 1], [7, 4]), np.array([0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 1])
    fit = quietly(es.glm, x, y, family="binomial")

    def deviance(a, b):
        return -2 * special.log_expit((2 * y - 1) * (a + b * x)).sum()

    def excess(b):
        return optimize.minimize_scalar(deviance, args=(b,), tol=1e-12).fun - fit.deviance - CHI2

    (low_a, low_b), (high_a, high_b) = fit.confidence_interval(method="profile")
    assert_allclose([low_b, high_b], [optimize.brentq(excess, -5, 5), np.inf], rtol=1e-8)
    assert_allclose([deviance(a, 100) - fit.deviance for a in (low_a, high_a)], CHI2)
    assert_allclose(fit.likelihood_ratio_test("x1").statistic, fit.null_deviance - fit.deviance)
    assert_allclose(fit.anova()["deviance"][0], fit.null_deviance - fit.deviance)
    pearson = stats.chi2_contingency([[4, 3], [0, 4]], correction=False).statistic
    assert_allclose(fit.score_test("x1").statistic, pearson)
    assert np.isnan(fit.wald_test("x1").pvalue)
    assert_allclose(fit.leverage(), [1 / 7] * 7 + [0] * 4)
    assert_allclose(fit.robust_cov("hc0"), [[7 / 12, np.nan], [np.nan, np.nan]])


def test_a_difference_of_infinite_coefficients_can_be_finite():
    frame = pd.DataFrame({"g": list("aabbcc")})
    fit = quietly(es.glm, frame, [0, 0, 1, 3, 5, 7], family="poisson")
    assert_array_equal(fit.coef, [-np.inf, np.inf, np.inf])
    contrast = fit.contrast({"g[c]": 1, "g[b]": -1})
    assert_allclose([contrast.estimate, contrast.se], [np.log(3), np.sqrt(1 / 4 + 1 / 12)])


def test_a_profile_that_meets_the_boundary():
    x, y = np.arange(6.0), np.array([0, 0, 1, 3, 4, 7])
    fit = quietly(es.glm, x, y, family="poisson", link="identity")
    (low, _), (high, _) = fit.confidence_interval(method="profile")

    def deviance(b):
        return 2 * special.kl_div(y, high + b * x).sum()

    assert abs(low) < 1e-8
    assert fit.likelihood_ratio_test("intercept").statistic < 1e-12
    assert_allclose(optimize.minimize_scalar(deviance, bounds=(0, 3)).fun - fit.deviance, CHI2)


@pytest.mark.parametrize("penalty", [None, 2])
def test_each_fit_of_a_batch_is_what_it_is_alone(penalty, rng):
    X, y = simulate_glm(rng, "poisson", (2, 3, 40, 2))
    X, y[1, 2, 5], weights = X[:1], np.nan, rng.uniform(1, 2, (2, 1, 40))
    options = {"family": "quasipoisson", "penalty": penalty, "nan_policy": "omit"}
    fits = es.glm(X, y, weights=weights, **options)
    new, labels = rng.normal(size=(5, 2)), np.arange(40) % 8
    views = [
        lambda fit: fit.coef,
        lambda fit: fit.cov,
        lambda fit: fit.pvalues,
        lambda fit: fit.null_deviance,
        lambda fit: fit.df_resid,
        lambda fit: fit.confidence_interval().low,
        lambda fit: fit.confidence_interval(method="profile").high,
        lambda fit: fit.robust_cov(cluster=labels),
        lambda fit: fit.predict_interval(new).low,
        lambda fit: fit.wald_test(["x1", "x2"]).pvalue,
        lambda fit: fit.likelihood_ratio_test("x2", 0.1).pvalue,
        lambda fit: fit.contrast([1, 1, 0]).se,
    ]
    for i, j in [(0, 1), (1, 2)]:
        alone = es.glm(X[0, j], y[i, j], weights=weights[i, 0], **options)
        for view in views:
            assert_allclose(view(fits)[i, j], view(alone), rtol=1e-8)
        assert_allclose(fits[i, j].se, alone.se, rtol=1e-8)
    assert len(fits.summary().rows) == 18


def test_a_single_column_of_responses_is_one_fit():
    assert es.lm(X8, Y8[:, None]).coef.shape == (2,)


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y, w: X.__setitem__((3, 1), 0.5),
        lambda X, y, w: y.__setitem__(7, y[7] + 1),
        lambda X, y, w: y.sort(),
        lambda X, y, w: w.__imul__(2),
    ],
)
@pytest.mark.parametrize(
    "fitter",
    [
        lambda X, y, w: es.glm(X, y, family="poisson", weights=w),
        lambda X, y, w: es.lm(X, y, w),
        lambda X, y, w: es.quantile_regression(X, y, weights=w),
    ],
)
def test_changed_data_are_noticed(change, fitter, rng):
    X, y = simulate_glm(rng, "poisson", (300, 2))
    weights = rng.uniform(1, 2, 300)
    fit = fitter(X, y, weights)
    fit.robust_cov()
    with pytest.raises(ValueError, match="leaves its data behind"):
        pickle.loads(pickle.dumps(fit)).robust_cov()
    change(X, y, weights)
    with pytest.raises(ValueError, match="data have changed"):
        fit.robust_cov()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.wald_test("x9"), "no coefficient or term 'x9'"),
        (lambda fit: fit.wald_test([1, 2, 3]), "a multiplier for each"),
        (lambda fit: fit.wald_test([[0, 1], [0, 2]], [1, 1]), "contradict"),
        (lambda fit: fit.score_test([0, 0]), "restricts nothing"),
        (lambda fit: fit.robust_cov("hc9"), "kind must be one of"),
        (lambda fit: fit.robust_cov(cluster=[1] * 8), "at least 2 clusters"),
        (lambda fit: fit.robust_cov(cluster=[1, 2]), "cluster has 2 labels"),
        (lambda fit: fit.robust_cov(cluster=[1, 2, 3, None] * 2), r"cluster\[3\] is None"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(es.glm(X8, Y8, family="poisson"))
