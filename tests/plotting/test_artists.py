"""What is drawn, against values from outside the library."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot, rc_context
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, stats

import estimand as es


def band_at(ax, x):
    """The lowest and highest point of the last filled area on a vertical line."""
    vertices = np.vstack([path.vertices for path in ax.collections[-1].get_paths()])
    heights = vertices[vertices[:, 0] == x, 1]
    return heights.min(), heights.max()


def span_of(ax):
    return ax.patches[-1].get_x() + np.array([0, ax.patches[-1].get_width()])


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_ecdf_and_its_band(ax, rng):
    x = rng.normal(size=50)
    t, y = es.plot(es.ecdf(x), ax, confidence_level=0.9).lines[0].get_data()
    assert_allclose(y, stats.ecdf(x).cdf.evaluate(t))
    assert_array_equal(t[1:-1], np.sort(x))
    assert ax.lines[0].get_drawstyle() == "steps-post"
    assert_allclose(band_at(ax, t[0]), [0, stats.kstwo.ppf(0.9, 50)], atol=0.004)


def test_survival_runs_to_the_end_of_follow_up(ax):
    es.plot(es.kaplan_meier([1, 2, 3, 4, 9], [1, 0, 1, 1, 0]), ax)
    expected = [[0, 1, 3, 4, 9], [1, 0.8, 0.8 * 2 / 3, 0.8 / 3, 0.8 / 3]]
    assert_allclose(ax.lines[0].get_data(), expected)


def test_spline_with_its_own_data(ax, rng):
    x, y = np.sort(rng.uniform(0, 5, 30)), rng.normal(size=30)
    fit = es.smoothing_spline(x[::-1], y[::-1], lam=0.5)
    t, values = es.plot(fit, ax).lines[0].get_data()
    assert_allclose(values, interpolate.make_smoothing_spline(x, y, lam=0.5)(t), atol=1e-6)
    assert_array_equal(ax.collections[0].get_offsets(), np.c_[x, y])
    assert_allclose(band_at(ax, t[99]), fit.confidence_band(t[99]))


def test_a_batch_of_splines_has_a_panel_each(rng):
    x, y = np.arange(9.0), rng.normal(size=(3, 9))
    for ax, row in zip(es.plot(es.smoothing_spline(x, y, lam=0)), y, strict=True):
        assert_allclose(np.interp(x, *ax.lines[0].get_data()), row, atol=1e-9)


def test_steps_are_not_joined(ax):
    es.plot(es.smoothing.piecewise_regression(range(6), [1, 3, 2, 5, 4, 6], 2), ax)
    assert_allclose(ax.lines[0].get_ydata(), [2, 2, np.nan, 5, 5, np.nan])


def test_regression_diagnostics(rng):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    X[40], y[40], y[3] = 5, 30, np.nan
    coefficients, residuals, qq, leverage = es.plot(es.lm(X, y, nan_policy="omit"))
    ols = sm.OLS(y, sm.add_constant(X), missing="drop").fit()
    assert_allclose(coefficients.lines[0].get_xdata(), ols.params[1:])
    assert_allclose(
        np.array(coefficients.collections[0].get_segments())[..., 0], ols.conf_int()[1:]
    )
    assert_allclose(residuals.collections[0].get_offsets(), np.c_[ols.fittedvalues, ols.resid])
    assert_allclose(qq.lines[0].get_ydata(), np.sort(ols.resid))
    influence = ols.get_influence()
    expected = np.c_[influence.hat_matrix_diag, influence.resid_studentized_internal]
    assert_allclose(leverage.collections[0].get_offsets(), expected)
    assert "40" in texts(leverage.texts)


def test_estimates_that_do_not_exist_are_written_out():
    x = np.array([0] * 7 + [1] * 4)
    with pytest.warns(es.EstimandWarning):
        fit = es.glm(np.c_[x, x], [0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 1], family="binomial")
    assert texts(es.plot(fit)[0].texts) == ["+inf", "undetermined"]
    assert es.plot(pickle.loads(pickle.dumps(fit))).get_ylabel() == "coefficient"


def test_names_stay_plain_text(rng):
    names = [r"$\nonsense{$", "cost in $ per $1", "_hidden", r"a\$b"]
    X, y = pd.DataFrame(rng.normal(size=(30, 4)), columns=names), rng.normal(size=30)
    for result in (es.lm(X, y), es.ridge(X, y, [1, 10])):
        picture = io.StringIO()
        with rc_context({"svg.fonttype": "none"}):
            es.plot(result)[0].figure.savefig(picture, format="svg")
        assert all(f"{name}</text>" in picture.getvalue() for name in names)


def test_ridge_path(ax, rng):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    es.plot(es.ridge(X, y, [100, 1, 10], intercept=False), ax)
    expected = [np.linalg.solve(X.T @ X + lam * np.eye(2), X.T @ y) for lam in (1, 10, 100)]
    assert_allclose(np.transpose([line.get_ydata() for line in ax.lines[:2]]), expected)


def test_profile_likelihood(ax, rng):
    x = rng.normal(size=15)
    t, y = es.plot(es.estimation.maximum_likelihood("normal", x), ax, select=0).lines[0].get_data()
    assert_allclose(y, -7.5 * np.log1p((t - x.mean()) ** 2 / x.var()), atol=1e-7)
    radius = np.sqrt(x.var() * np.expm1(stats.chi2.ppf(0.95, 1) / 15))
    assert_allclose(span_of(ax), x.mean() + np.array([-radius, radius]), rtol=1e-6)


def test_bootstrap(ax, rng):
    x = rng.normal(size=40)
    result = es.bootstrap((x,), np.mean, method="percentile", rng=1)
    heights, edges, _ = es.plot(result, ax, confidence_level=0.8).patches[0].get_data()
    assert_allclose(heights, np.histogram(result.bootstrap_distribution, edges, density=True)[0])
    assert_allclose(ax.lines[0].get_xdata(), x.mean())
    assert_allclose(span_of(ax), np.quantile(result.bootstrap_distribution, [0.1, 0.9]))


def test_an_exact_permutation_law_is_drawn_as_atoms(ax):
    es.plot(es.permutation_test(([0.1, 0.2], [0.3, 0.4]), "mean_difference"), ax)
    assert_allclose([bar.get_height() for bar in ax.patches], np.array([1, 1, 2, 1, 1]) / 6)
    assert ax.get_ylabel() == "probability"


def test_bins_on_a_lattice_do_not_beat(ax):
    x = np.tile(np.arange(173) / 7, 10)
    heights = es.plot(es.empirical.kernel_density(x), ax, data=x).patches[0].get_data().values
    assert_allclose(heights[: len(heights) - 2], 7 / 173)


def test_far_outliers_are_counted_and_do_not_flatten_a_histogram(ax, rng):
    x = rng.normal(size=1000)
    es.plot(es.gaussian_mixture(x, 1), ax, data=np.r_[x, 1e9, np.nan])
    assert ax.get_xlim()[1] < 10
    assert "not shown:\n1 not finite\n1 higher, to 1e+09" in texts(ax.get_legend().get_texts())


def test_importance_weights_shape_the_histogram(ax):
    sample = es.sampling.importance_sampling(stats.norm(1).logpdf, 10**5, stats.t(3), rng=1)
    heights, edges, _ = es.plot(sample, ax).patches[0].get_data()
    assert_allclose(heights * np.diff(edges), np.diff(stats.norm(1).cdf(edges)), atol=0.003)


def test_chains():
    run = es.metropolis_hastings(lambda x: -x @ x / 2, [0.0, 0.0], rng=1)
    density, trace = es.plot(run, select=1)
    assert_array_equal([line.get_ydata() for line in trace.lines], run.draws[:, :, 1])
    assert density.get_xlabel() == trace.get_ylabel() == run.names[1]
    lags = es.plot(run, kind="autocorrelation", select=1).lines[2].get_ydata()
    assert_allclose(lags, sm.tsa.acf(run.draws[2, :, 1], nlags=50), atol=1e-12)


def test_posterior(ax):
    t, y = es.plot(es.bayes.BetaBinomial(3, 9), ax).lines[0].get_data()
    assert_allclose(y, stats.beta.pdf(t, 3, 9))
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert_allclose([shaded.min(), shaded.max()], stats.beta.interval(0.95, 3, 9))


def test_mixtures(ax, rng):
    x = rng.normal(size=(300, 2)) @ [[1, 1], [0, 1]] + 6 * (rng.random((300, 1)) < 0.4)
    fit = es.gaussian_mixture(x[:, 0], 2, rng=1)
    first, second, total = es.plot(fit, ax).lines
    parts = fit.weights * stats.norm.pdf(
        total.get_xdata()[:, None], fit.means, fit.covariances**0.5
    )
    assert_allclose(np.c_[first.get_ydata(), second.get_ydata()], parts)
    assert_allclose(total.get_ydata(), parts.sum(axis=1))
    fit = es.gaussian_mixture(x, 2, rng=1)
    rim = es.plot(fit, data=x).lines[0].get_xydata() - fit.means[0]
    assert_allclose(np.vecdot(rim @ np.linalg.inv(fit.covariances[0]), rim), -2 * np.log(0.05))


@pytest.mark.parametrize("sd", [1e-9, 1, 1e9])
def test_power_spans_its_rise_in_any_units(ax, sd):
    family = es.families.Gaussian().with_dispersion(sd**2)
    test = es.hypotests.ExponentialFamilyTest(family, 0, n=16, alternative="greater")
    t, y = es.plot(test, ax).lines[0].get_data()
    assert_allclose(y, stats.norm.sf(stats.norm.isf(0.05) - 4 * t / sd))
    assert 0.001 < y[0] < 0.01
    assert 0.99 < y[-1] < 0.999


def test_the_null_law_of_a_rank_test(ax):
    result = es.hypotests.linear_rank_test([1, 5], [2, 3, 9])
    t, y = es.plot(result, ax).lines[0].get_data()
    sums = np.array([3, 4, 5, 5, 6, 6, 7, 7, 8, 9])
    assert_allclose(y, (sums <= t[:, None] + 1e-9).mean(axis=1))


def test_risks_share_axes(ax):
    model, p = es.families.ScipyModel(stats.binom, n=16), np.array([0.7, 0.1, 0.5])
    es.plot(es.estimation.risk(lambda s: s / 16, model, p), ax, label="MLE")
    es.plot(es.estimation.risk(lambda s: (s + 2) / 20, model, p), ax, label="minimax")
    p = np.sort(p)
    assert_allclose([line.get_ydata() for line in ax.lines], [p * (1 - p) / 16, [0.01] * 3])
    assert texts(ax.get_legend().get_texts()) == ["MLE", "minimax"]


def test_anova_means(ax):
    es.plot(es.hypotests.anova([1, 2, 3, 2, 4, 6], list("aaabbb")), ax)
    radius = stats.t.ppf(0.975, 4) * np.sqrt(2.5 / 3)
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends, np.add.outer([2, 4], [-radius, radius]))
    assert texts(ax.get_yticklabels()) == ["a", "b"]


def test_a_study_has_error_bars(ax):
    grid = {"n": [9, 2, 4], "shift": [0, 10]}
    study = es.simulate(lambda rng, n, shift: rng.random(n).max() + shift, 50, grid=grid, rng=1)
    es.plot(study, ax, kind="bias", truth=1)
    values = study.values[[1, 2, 0], 1] - 1
    line, _, (bars,) = ax.containers[1]
    assert_allclose(np.array(line.get_data(), dtype=float), [[2, 4, 9], values.mean(axis=1)])
    lengths = np.ptp(np.array(bars.get_segments())[..., 1], axis=1)
    assert_allclose(lengths, 2 * stats.norm.ppf(0.975) * stats.sem(values, axis=1))
    assert texts(ax.get_legend().get_texts()) == ["shift=0", "shift=10"]


def test_a_million_points_keep_their_extremes_and_shape(rng):
    x, y = rng.standard_t(3, (2, 10**6))
    t, shares = es.plot(es.ecdf(x)).lines[0].get_data()
    assert len(t) < 10_000
    assert (t[1], t[-2]) == (x.min(), x.max())
    assert np.diff(shares).max() < 1e-3
    drawn = es.plot(es.regression_spline(x, y, 0, degree=1), data=(x, y)).collections[0]
    points = drawn.get_offsets()
    assert len(points) < 40_000
    assert_array_equal([points.min(0), points.max(0)], [[x.min(), y.min()], [x.max(), y.max()]])


def test_a_long_trace_keeps_its_extremes(ax):
    run = es.metropolis_hastings(
        es.glm_posterior([0, 1], [1, 2], family="poisson"), None, 20_000, rng=1
    )
    steps, values = es.plot(run, ax, kind="trace").lines[0].get_data()
    chain = run.draws[0, :, 0]
    assert len(steps) < 1100
    assert_array_equal(values, chain[steps])
    assert (values.min(), values.max()) == (chain.min(), chain.max())


def test_given_axes_are_used_and_keep_their_labels(ax, rng):
    fit = es.lm(rng.normal(size=9), rng.normal(size=9))
    ax.set_xlabel("mine")
    assert es.plot(fit, ax) is ax
    assert ax.get_xlabel() == "mine"
    pair = ax.figure.subplots(1, 2)
    assert [own.get_title() for own in es.plot(fit, pair)][1] == "Residuals"
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: es.plot([1, 2]), TypeError, "cannot draw this list"),
        (lambda: es.plot(es.ttest_1samp([1, 2, 4], 0)), TypeError, "cannot draw this Ttest"),
        (lambda: es.plot(es.ecdf([1]), "left"), TypeError, "ax must be"),
        (lambda: es.plot(es.ecdf([1]), truth=1), TypeError, "truth does not apply"),
        (lambda: es.plot(es.ecdf([1]), kind="trace"), ValueError, "one of 'cdf'"),
        (lambda: es.plot(es.lm([1, 2, 3], [1, 3, 2]), select="z"), ValueError, "'x1'"),
        (lambda: es.plot(es.lm([1, 2, 3], [[1, 3, 2]] * 2)), ValueError, "batch"),
        (lambda: es.plot(es.hypotests.TTest()), ValueError, r"\bn\b"),
    ],
)
def test_errors_name_their_cause_and_leave_no_figure(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not pyplot.get_fignums()
