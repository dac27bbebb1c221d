import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand.families import ScipyModel
from estimand.hypotests import (
    _normal_fits,
    chi_square_test,
    goodness_of_fit,
    grouped_chi_square_test,
    independence_test,
    mann_wald_cells,
    moment_test,
    smooth_test,
)
from estimand.hypotests.row_fits import fit_rows

from support import every_holder, quietly, reference

U = [0.1, 0.2, 0.3, 0.4, 0.9]


def test_given_probabilities():
    counts, shares = [18, 55, 27], [0.25, 0.5, 0.25]
    assert chi_square_test(counts, shares).statistic == pytest.approx(2.62)
    ratio = chi_square_test(counts, shares, statistic="Likelihood-Ratio")
    assert ratio.statistic == pytest.approx(2.81386959, abs=1e-8)
    peas = chi_square_test([315, 108, 101, 32], np.array([9, 3, 3, 1]) / 16)
    assert_allclose([peas.statistic, peas.pvalue], [0.470024, 0.925426], atol=1e-6)
    assert_allclose(peas.expected, [312.75, 104.25, 104.25, 34.75])
    impossible = chi_square_test([[*counts, 0], [*counts, 1]], [*shares, 0])
    assert_allclose([impossible.df, impossible.pvalue], [[2, 2], [np.exp(-1.31), 0]])
    near = chi_square_test([10**12 + 1, 10**12 - 1], statistic="likelihood-ratio")
    assert_allclose(near.statistic, 2e-12, rtol=1e-10)


def test_chi_square_matches_r():
    cases = {case["test"]: case for case in reference("r.json")["tests"]}
    for name, test in [("chisq_gof", chi_square_test), ("chisq_independence", independence_test)]:
        found = test(*cases[name]["inputs"].values())
        expected = [cases[name][key] for key in ("statistic", "pvalue", "df")]
        assert_allclose([found.statistic, found.pvalue, found.df], expected, rtol=1e-12)


@pytest.mark.parametrize("statistic", ["pearson", "likelihood-ratio"])
def test_batches_match_scipy(statistic, rng):
    tables, power = rng.poisson(30, (9000, 3, 4)), statistic == "pearson"
    ours = chi_square_test(tables, statistic=statistic)
    assert_allclose(
        ours.pvalue, stats.power_divergence(tables, axis=-1, lambda_=int(power)).pvalue, rtol=1e-6
    )
    ours, peer = (
        independence_test(tables, statistic=statistic),
        stats.chi2_contingency(tables[-1], lambda_=int(power)),
    )
    assert_allclose(
        [ours.pvalue[-1], *ours.expected[-1].flat], [peer.pvalue, *peer.expected_freq.flat]
    )
    padded = independence_test(np.pad(tables[-1], 1), statistic=statistic)
    assert (padded.df, padded.pvalue) == (6, pytest.approx(peer.pvalue))


def test_fitted_probabilities():
    found = chi_square_test(
        [30, 50, 20], lambda t: [t * t, 2 * t * (1 - t), (1 - t) ** 2], start=0.3
    )
    assert_allclose([found.estimate, found.statistic, found.df], [0.55, 0.010203, 1], atol=1e-6)
    assert mann_wald_cells(1000) == pytest.approx(59.65, abs=0.005)


def test_parameters_from_raw_data(rng):
    x = rng.normal(size=101)
    found = grouped_chi_square_test(x - x.mean(), es.families.Gaussian().with_dispersion(1), [0])
    assert_allclose([found.df, *found.weights], [0, 1 - 2 / np.pi])
    assert found.pvalue == pytest.approx(stats.chi2(1).sf(found.statistic / (1 - 2 / np.pi)))
    known = grouped_chi_square_test(x, "normal", 4, theta=(0, 1))
    assert known.pvalue == pytest.approx(
        stats.chisquare(np.histogram(stats.norm.cdf(x), 4, (0, 1))[0]).pvalue
    )
    pvalues = [
        grouped_chi_square_test(x, "exponential", [0.3, 0.9]).pvalue
        for x in rng.exponential(size=(500, 300))
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    assert quietly(grouped_chi_square_test, rng.poisson(3, 500), "poisson").pvalue > 0.01


def test_doubtful_and_bad_counts():
    with pytest.warns(es.EstimandWarning, match="expects only 2"):
        chi_square_test([1, 3])
    for call in (lambda: chi_square_test([0, 0]), lambda: independence_test([[5, 9], [0, 0]])):
        with pytest.warns(es.EstimandWarning, match="no degrees of freedom"):
            assert np.isnan(call().pvalue)
    for arguments, message in [
        (([0.4, 0.6],), "not shares"),
        (([5, -1],), r"observed\[1\] is -1"),
        (([5, 7], [6, 6]), "sum to 1"),
        (([5, 7], [1]), "each of 2 cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            chi_square_test(*arguments)


def test_moments_of_one_law():
    uniform = stats.uniform()
    assert moment_test(U, uniform, lambda y: (y, y**2)).statistic == pytest.approx(0.9316)
    assert moment_test(np.add(U, 1e6), stats.uniform(1e6)).statistic == pytest.approx(0.9316)
    mean = moment_test([U, U], g=lambda y: y, mean=0.5, cov=1 / 12, alternative="less")
    assert_allclose(mean.pvalue, stats.norm.cdf(-0.929516), rtol=1e-6)
    with pytest.raises(ValueError, match="finite variance"):
        moment_test(U, stats.t(3))


def test_moments_of_a_model(rng):
    y, n = rng.poisson(3, 200) + 1.0, 200
    mean, v = y.mean(), y.var()

    def shape(m):
        variance = m[1] - m[0] ** 2
        third = m[2] - 3 * m[0] * m[1] + 2 * m[0] ** 3
        fourth = m[3] - 4 * m[0] * m[2] + 6 * m[0] ** 2 * m[1] - 3 * m[0] ** 4
        return third / variance**1.5, fourth / variance**2 - 3

    for model, restriction, order, expected in [
        ("poisson", lambda m: m[1] - m[0] ** 2 - m[0], 2, n * (v - mean) ** 2 / (2 * mean**2)),
        ("exponential", lambda m: m[1] - 2 * m[0] ** 2, 2, n * (v - mean**2) ** 2 / (4 * mean**4)),
        ("normal", shape, 4, stats.jarque_bera(y).statistic),
    ]:
        assert moment_test(y, model).statistic == pytest.approx(expected)
        assert moment_test(
            y, model, restriction=restriction, order=order
        ).statistic == pytest.approx(expected)
    with pytest.raises(ValueError, match="must vanish"):
        moment_test(y, "poisson", restriction=lambda m: m[0] - 9, order=1)
    with pytest.warns(es.EstimandWarning, match="constant"):
        assert np.isnan(moment_test([0.1] * 7, "normal").pvalue)


def test_the_smooth_test(rng):
    assert_allclose(smooth_test(U).components, [-0.929516, 0.26, 1.277873, -1.012939], atol=1e-6)
    found = smooth_test(stats.norm.ppf(U), stats.norm(), 2)
    assert_allclose([found.statistic, found.pvalue], [0.9316, 0.62763280], atol=1e-8)
    waves = smooth_test(U, basis=lambda u: np.sqrt(2) * np.cos(np.pi * np.outer(u, [1, 2, 3, 4])))
    assert_allclose(smooth_test(U, basis="cosine").components, waves.components)
    # With one observation and one component, the exact p-value is 1 - |2 u - 1|.
    exact = smooth_test([0.9], order=1, method="simulation", n_resamples=40_000, rng=1)
    assert exact.pvalue == pytest.approx(0.2, abs=0.007)


def test_lilliefors(rng):
    x = rng.normal(5, 3, 50)
    found = goodness_of_fit("normal", x, rng=1)
    assert np.sqrt(50) * found.critical_value() == pytest.approx(0.88, abs=0.02)
    assert_array_equal(
        goodness_of_fit("normal", x, rng=1, workers=1).null_distribution, found.null_distribution
    )
    rows = rng.normal(size=(2, 500)) ** [[1], [7]]
    expected = stats.norm.cdf(stats.zscore(rows, axis=1, ddof=1))
    _normal_fits.fitted_probabilities(rows)
    assert_allclose(rows, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("statistic", ["ks", "cvm"])
@pytest.mark.parametrize(
    ("model", "law", "fixed"),
    [
        (stats.norm, stats.norm, {}),
        ("exponential", stats.expon, {"loc": 0}),
        ("laplace", stats.laplace, {}),
        (stats.uniform, stats.uniform, {}),
        (ScipyModel(stats.norm, loc=2), stats.norm, {"loc": 2}),
        (ScipyModel(stats.gamma, loc=0), stats.gamma, {"loc": 0}),
    ],
)
def test_fitted_distances_match_scipy(model, law, fixed, statistic, rng):
    x, size = rng.gamma(2, size=20), 600 if law is stats.gamma else 6000
    ours = goodness_of_fit(model, x, statistic=statistic, n_resamples=size, rng=1)
    peer = stats.goodness_of_fit(
        law, x, known_params=fixed, statistic=statistic, n_mc_samples=size, rng=1
    )
    assert ours.statistic == pytest.approx(peer.statistic)
    assert stats.ks_2samp(ours.null_distribution, peer.null_distribution).pvalue > 0.001


def test_an_estimator_of_ones_own_is_applied_to_each_sample(rng):
    x = rng.normal(size=30)
    unfitted = goodness_of_fit("normal", x, estimator=lambda x: (0, 1), n_resamples=2000, rng=1)
    assert stats.kstest(unfitted.null_distribution, stats.kstwo(30).cdf).pvalue > 0.01
    numerical = goodness_of_fit(
        ScipyModel(stats.logistic, scale=1), x, start=0, n_resamples=9, rng=1
    )
    assert numerical.estimate == pytest.approx(stats.logistic.fit(x, fscale=1)[0], abs=1e-6)
    with pytest.raises(ValueError, match="continuous"):
        goodness_of_fit("poisson", [1, 2, 3])
    with pytest.raises(ValueError, match="not all equal"):
        goodness_of_fit("normal", [1, 1, 1])


@every_holder
def test_any_container(hold):
    assert chi_square_test(
        hold(np.array([18, 55, 27])), [0.25, 0.5, 0.25]
    ).statistic == pytest.approx(2.62)
    assert independence_test(hold(np.array([[20, 10], [10, 20]]))).statistic == pytest.approx(
        20 / 3
    )


def test_data_outside_the_fitted_support():
    with pytest.raises(ValueError, match="support"):
        goodness_of_fit(ScipyModel(stats.expon, loc=3), [1, 2, 4, 7, 11])


@pytest.mark.parametrize(
    ("law", "fixed", "theta"),
    [(stats.logistic, {}, [5e6, 2]), (stats.gamma, {"loc": 0}, [0.7, 1e-8])],
)
def test_samples_fitted_together_get_their_own_maxima(law, fixed, theta, rng):
    model, theta = es.families.ScipyModel(law, **fixed), np.array(theta, dtype=float)
    rows = model.sample(theta, (40, 25), rng)
    basis = np.linalg.inv(np.linalg.cholesky(model.fisher_information(theta)))
    found = fit_rows(model, rows, theta, basis)
    shift = 0 if fixed else theta[0]
    alone = np.array([law.fit(x - shift, **{f"f{k}": v for k, v in fixed.items()}) for x in rows])
    assert_allclose((found - [shift, 0] - alone[:, [0, -1]]) @ np.linalg.inv(basis), 0, atol=1e-4)
