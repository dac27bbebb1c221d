import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.stats.power import FTestAnovaPower

import estimand as es
from estimand.hypotests import FTest, LinearHypothesis, anova, wald_test
from estimand.hypotests.studentized_range import StudentizedRange

from support import every_holder, reference, reference_cases

X, Y = np.arange(5), [1, 3, 2, 5, 4]
VALUES, ROWS = [1, 2, 3, 2, 4, 6, 6, 7, 11], np.repeat([1, 2, 3], 3)
EMPTY_CELL = {
    "a": list("ppppqqqqqqrrrrr"),
    "b": list("vvwwuuvvwwuuvww"),
    "y": [5.1, 4.7, 6.3, 6.9, 3.2, 3.8, 5.5, 6.1, 9.4, 8.8, 4.4, 4.0, 7.7, 6.2, 6.6],
}


@pytest.fixture
def unbalanced(rng):
    columns = {
        name: rng.choice(list(levels), 200)
        for name, levels in [("a", "pqr"), ("b", "uv"), ("c", "wxyz")]
    }
    return pd.DataFrame(columns | {"y": rng.normal(size=200) + (columns["a"] == "p")})


def test_linear_hypotheses():
    found = LinearHypothesis(X, "x1")(Y)
    assert_allclose([found.coef, found.restricted_coef], [[1.4, 0.8], [3, 0]], atol=1e-12)
    assert_allclose(
        [found.statistic, found.pvalue, found.likelihood_ratio],
        [16 / 3, 0.10408804, 5.10825624],
        rtol=1e-7,
    )
    assert LinearHypothesis(X, np.eye(2), sigma=1)(Y).likelihood_ratio == pytest.approx(51.4)
    assert LinearHypothesis(X, "x1", sigma=1)(Y).statistic == pytest.approx(6.4)
    batch = LinearHypothesis(X, "x1", sigma=1, covariance=4 * np.eye(5))([Y, np.multiply(Y, 2)])
    assert_allclose(batch.statistic, [1.6, 6.4])
    assert FTest(3, 20).pvalue(FTest(3).critical_values.high / 3) == pytest.approx(
        0.080176, abs=1e-6
    )


def test_wald():
    fit = es.lm(X, Y)
    ratio = LinearHypothesis(X, np.eye(2), [1, 1])(Y).statistic
    for estimate in (fit, es.estimation.Estimate(fit.coef, fit.cov)):
        found = wald_test(estimate, np.eye(2), [1, 1])
        assert_allclose([found.statistic, found.pvalue], [2 * ratio, stats.chi2(2).sf(2 * ratio)])


def test_power(rng):
    assert_allclose(
        [FTest(3).power(10), FTest(3, 20).power(10)], [0.76106306, 0.66775276], rtol=2e-8
    )
    assert_allclose(
        [FTest(r).detectable() for r in (1, 10, 100)],
        [7.84886051, 16.24111028, 40.55639865],
        rtol=1e-9,
    )
    needed = FTestAnovaPower().solve_power(0.25, None, 0.05, 0.8, 4)
    assert FTest(3, 1).sample_size(0.25**2) == np.ceil(needed)
    for test in (FTest(2), FTest(2, 3), FTest(50, 10**6)):
        rising = test.power(np.append(0, np.geomspace(1e-3, 1e7, 200)))
        assert (np.diff(rising) > -1e-12).all()
        assert_allclose(rising[[0, -1]], [0.05, 1])
    design = LinearHypothesis(X, "x1", 0.5)
    assert design.noncentrality([7, 2.5], 2) == pytest.approx(10)
    assert design.noncentrality(mean=X**2, sigma=1) == pytest.approx(10 * 3.5**2)
    rejected = design(7 + 2.5 * X + 2 * rng.normal(size=(20_000, 5))).pvalue < 0.05
    assert rejected.mean() == pytest.approx(design.power([7, 2.5], 2), abs=0.012)


def test_one_way():
    found = anova(VALUES, ROWS)
    assert_allclose([*found.sum_squares, *found.statistic, *found.pvalue], [56, 24, 7, 0.027])
    assert_allclose(found.effects()["effect"], np.array([2, 4, 8]) - 14 / 3)
    assert_allclose(found.means()["se"], np.sqrt(4 / 3))
    assert found.test().power(14) == pytest.approx(stats.ncf.sf(stats.f.isf(0.05, 2, 6), 2, 6, 14))
    uneven = anova(VALUES[1:], ROWS[1:])
    assert uneven.effects()["effect"] @ uneven.means()["n"] == pytest.approx(0)


def test_randomised_blocks():
    found = anova(VALUES, {"treatment": ROWS, "block": [1, 2, 3] * 3})
    assert_allclose([*found.sum_squares, *found.statistic], [56, 62 / 3, 10 / 3, 33.6, 12.4])
    assert_allclose(found.effects("block")["effect"], np.array([9, 13, 20]) / 3 - 14 / 3)
    assert_allclose(found.contrasts().se, np.sqrt(2 / 3 * 10 / 12))


@pytest.mark.parametrize("name", ["anova_oneway", "anova_twoway", "anova_block"])
def test_matches_r(name):
    case = next(case for case in reference("r.json")["tests"] if case["test"] == name)
    found = anova("y", [k for k in case["inputs"] if k != "y"], data=case["inputs"])
    assert (found.terms, found.df.tolist()) == (case["terms"], case["df"])
    for ours, key in [
        (found.statistic, "statistic"),
        (found.pvalue, "pvalue"),
        (found.sum_squares, "ss"),
    ]:
        assert_allclose(ours, case[key], rtol=1e-11)


@pytest.mark.parametrize("case", reference_cases("nist/anova.json"))
def test_nist(case):
    found = anova(case["y"], case["group"])
    for key, value in [
        ("f", found.statistic[0]),
        *zip(["ss_between", "ss_within"], found.sum_squares, strict=True),
    ]:
        assert_allclose(
            value, case["certified"][key], rtol=10 ** (1 - case["attainable_digits"][key])
        )


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_an_empty_cell(hold):
    found = anova("y", ["a", "b"], data=hold(EMPTY_CELL))
    assert (found.terms, found.df.tolist()) == (["a", "b", "a:b"], [2, 2, 3, 7])
    assert_allclose(found.sum_squares, [0.486, 33.974862745098, 10.0564705882353, 0.96], rtol=1e-11)
    assert_allclose(found.statistic, [1.771875, 123.866687091503, 24.4428104575164], rtol=1e-11)
    with pytest.warns(es.EstimandWarning, match="empty cells"):
        assert_allclose(found.means("a")["mean"], [np.nan, 18.4 / 3, 6.1])
    with pytest.warns(es.EstimandWarning, match="empty cells"):
        assert_allclose(found.contrasts("a").estimate, [np.nan, np.nan, 6.1 - 18.4 / 3])
    with pytest.raises(ValueError, match="type III"):
        anova("y", ["a", "b"], data=hold(EMPTY_CELL), kind="partial")


@pytest.mark.parametrize(("kind", "number"), [("sequential", 1), ("marginal", 2), ("partial", 3)])
@pytest.mark.parametrize(
    ("interactions", "formula"),
    [(True, "a * b * c"), (False, "a + b + c"), (["c:a"], "a + b + c + a:c")],
)
def test_unbalanced_layouts_match_statsmodels(kind, number, interactions, formula, unbalanced):
    found = anova("y", list("abc"), data=unbalanced, kind=kind, interactions=interactions)
    coded = "".join(f"C({k}, Sum)" if k in "abc" else k for k in formula)
    peer = sm.stats.anova_lm(smf.ols("y ~ " + coded, unbalanced).fit(), typ=number)
    peer.index = peer.index.str.replace(r"C\((.), Sum\)", r"\1", regex=True)
    peer = peer.loc[[*found.terms, "Residual"]]
    assert_allclose([found.df, found.sum_squares], [peer["df"], peer["sum_sq"]], rtol=1e-9)
    assert_allclose(found.pvalue, peer["PR(>F)"][:-1], rtol=1e-8)


def test_marginal_means_and_effects(unbalanced):
    found, cells = anova("y", ["a", "b"], data=unbalanced), unbalanced.groupby(["a", "b"])["y"]
    table, counts = (part.to_numpy().reshape(3, 2) for part in (cells.mean(), cells.size()))
    assert_allclose(found.means("a")["mean"], table.mean(axis=1))
    assert_allclose(found.means("a")["se"], found.sigma * np.sqrt((1 / counts).sum(axis=1)) / 2)
    assert found.means("a:b").rows[1] == "p:v"
    effects = found.effects("a:b")["effect"].reshape(3, 2)
    assert_allclose([*counts.sum(axis=1) @ effects, *effects @ counts.sum(axis=0)], 0, atol=1e-10)
    assert np.ptp(np.diff(table - effects)) < 1e-12
    additive = anova("y", ["a", "b"], data=unbalanced, interactions=False).contrasts(
        "b", method="none"
    )
    fit = es.lm("y ~ a + b", data=unbalanced)
    assert_allclose([*additive.estimate, *additive.pvalue], [fit.coef[-1], fit.pvalues[-1]])


def test_simultaneous_contrasts(unbalanced):
    found = anova(unbalanced["y"], unbalanced["a"])
    ours, peer = found.contrasts(), stats.tukey_hsd(*(y for _, y in unbalanced.groupby("a")["y"]))
    below = np.tril_indices(3, -1)
    assert ours.names == ["q - p", "r - p", "r - q"]
    assert_allclose(ours.pvalue, peer.pvalue[below], atol=1e-10)
    assert_allclose(ours.confidence_interval.low, peer.confidence_interval().low[below], atol=1e-9)
    # The contrast that the data suggest attains the F test.
    best = found.contrasts(weights={"best": found.effects()["effect"] * found.means()["n"]})
    assert_allclose(best.pvalue, found.pvalue)
    assert best.critical_value**2 == pytest.approx(2 * stats.f.isf(0.05, 2, 197))
    plain, bonferroni = (found.contrasts(method=m) for m in ("none", "Bonferroni"))
    assert_allclose(bonferroni.pvalue, np.minimum(3 * plain.pvalue, 1))
    assert_allclose(found.contrasts(weights=np.eye(3)).estimate, found.means()["mean"])
    assert "&lt;b&gt;" in anova(VALUES, list("aaaccc") + ["<b>"] * 3).contrasts()._repr_html_()


def test_the_studentized_range():
    q = np.array([0, 1e-3, 0.5, 3, 8, 30, 200, 1e4])
    for df in (1, 2, 7, 60, 10**4, 10**8):
        expected = 2 * stats.t.sf(q / np.sqrt(2), df)
        assert_allclose(StudentizedRange(2, df).sf(q), expected, rtol=1e-10, atol=1e-290)
    for k, df in itertools.product((3, 20, 500), (1, 9, 400)):
        assert_allclose(
            StudentizedRange(k, df).sf(q[2:5]),
            stats.studentized_range.sf(q[2:5], k, df),
            atol=2e-10,
        )


def test_degenerate_layouts_and_units():
    for y in ([0.1] * 9, ROWS * 0.1):
        with pytest.warns(es.EstimandWarning, match="fits exactly"):
            assert np.isnan(anova(y, ROWS).pvalue)
    with pytest.warns(es.EstimandWarning, match="fits exactly"):
        assert np.isnan(
            anova(ROWS * 0.1 + [0.3, 0.7, 1.9] * 3, {"a": ROWS, "b": [1, 2, 3] * 3}).pvalue
        ).all()
    assert anova(VALUES, {"a": ROWS, "same": ROWS}).df.tolist() == [2, 0, 0, 6]
    for scale, shift in [(1e-100, 0), (1, 2.0**45)]:
        assert anova(np.multiply(VALUES, scale) + shift, ROWS).statistic == pytest.approx(7)
    dropped = anova([*VALUES, 5, np.nan], [*"aaabbbccc", None, "d"], nan_policy="omit")
    assert (dropped.statistic, dropped.levels["group"].tolist()) == (pytest.approx(7), list("abc"))
    ordered = pd.Series(pd.Categorical(list("aaabbbccc"), list("cxba")))
    assert_array_equal(anova(VALUES, ordered).means()["mean"], [8, 4, 2])
    for y, message in [([*VALUES[1:], np.inf], r"y\[8\] is inf"), (VALUES[1:], "9 labels")]:
        with pytest.raises(ValueError, match=message):
            anova(y, ROWS)


@every_holder
def test_any_container(hold):
    assert anova(hold(np.array(VALUES)), hold(ROWS)).statistic == pytest.approx(7)


def test_long_power_curves_match_scipy():
    effects = np.linspace(-9, 9, 401)
    for df in (1, 7, 5000):
        for side, sign in [("greater", 1), ("less", -1)]:
            ours = es.hypotests.TTest(n=df + 1, alternative=side).power(
                sign * effects / 2 / (df + 1) ** 0.5
            )
            expected = np.nan_to_num(stats.nct.sf(stats.t.isf(0.05, df), df, effects / 2))
            assert_allclose(ours, expected, atol=1e-12)
        theta = 3 * effects**2 + 0.01
        assert_allclose(
            FTest(4, df).power(theta), stats.ncf.sf(stats.f.isf(0.05, 4, df), 4, df, theta)
        )
        assert_allclose(FTest(df).power(theta), stats.ncx2.sf(stats.chi2.isf(0.05, df), df, theta))


def test_thousands_of_blocks(rng):
    y = rng.normal(size=(5000, 2))
    factors = {"arm": np.arange(9999) % 2, "subject": np.arange(9999) // 2}
    found, paired = anova(y.ravel()[:-1], factors, kind="marginal"), stats.ttest_rel(*y[:-1].T)
    assert_allclose([found.pvalue[0], *found.contrasts("arm").pvalue], paired.pvalue)


@pytest.mark.parametrize("term", ["a", "c", "b:c"])
def test_means_of_an_additive_model(term, unbalanced):
    fit = smf.ols("y ~ a + b + c", unbalanced).fit()
    design = pd.DataFrame(fit.model.exog).join(unbalanced).drop_duplicates(list("abc"))
    expected = fit.t_test(design.groupby(term.split(":"))[list(range(7))].mean().to_numpy())
    means = anova("y", list("abc"), data=unbalanced, interactions=False).means(term)
    assert_allclose([means["mean"], means["se"]], [expected.effect, expected.sd])


def test_a_hypothesis_on_a_distant_column():
    joint = LinearHypothesis(X + 1e9, np.eye(2), sigma=1)
    assert joint(Y).statistic == pytest.approx(51.4)
    assert joint.noncentrality([-1e9, 1]) == pytest.approx(30)
