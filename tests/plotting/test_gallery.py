"""Every kind of result gets labelled axes with something on them, and renders."""

import numpy as np
import pytest
from scipy import stats

import estimand as es

rng = np.random.default_rng(3)
x = rng.uniform(0, 6, 200)
y = np.sin(x) + rng.normal(0, 0.3, 200)
X = rng.normal(size=(200, 4))
response = X @ [1, -0.5, 0, 0.2] + rng.normal(size=200)
counts = rng.poisson(np.exp(1 + np.sin(x)))
lumps = np.r_[rng.normal(0, 1, 300), rng.normal(4, 0.6, 200)]
pairs = np.c_[lumps, lumps * (lumps < 2) + rng.normal(size=500)]
group = rng.choice(["control", "low", "high"], 200)
time, event = rng.exponential(10, 80), rng.random(80) < 0.7
successes = es.families.ScipyModel(stats.binom, n=16)
tests, smooth = es.hypotests, es.smoothing


def experiment(rng, n, law="normal"):
    sample = rng.normal(size=n) if law == "normal" else rng.exponential(size=n) - 1
    test = es.ttest_1samp(sample, 0)
    return {"mean": sample.mean(), "ci": test.confidence_interval(), "pvalue": test.pvalue}


def chains():
    return es.metropolis_hastings(es.glm_posterior(X[:, :2], y > 0, family="binomial"), rng=1)


GALLERY = {
    "ecdf": lambda: es.plot(es.ecdf(x[:40])),
    "kaplan_meier": lambda: es.plot(es.kaplan_meier(time, event)),
    "turnbull": lambda: es.plot(es.empirical.turnbull(time[:20], time[:20] + 3)),
    "kernel_density": lambda: es.plot(es.empirical.kernel_density(lumps), data=lumps),
    "grenander": lambda: es.plot(es.empirical.grenander(time), data=time),
    "weighted_chi2": lambda: es.plot(es.weighted_chi2([3, 1, 0.5])),
    "spline": lambda: es.plot(es.smoothing_spline(x, y)),
    "poisson_spline": lambda: es.plot(
        es.smoothing_spline(x, counts, family="poisson"), data=(x, counts)
    ),
    "regression_spline": lambda: es.plot(es.regression_spline(x, y, 4), data=(x, y)),
    "series": lambda: es.plot(smooth.series_estimator(x, y), data=(x, y)),
    "piecewise": lambda: es.plot(smooth.piecewise_regression(x, y, 8), data=(x, y)),
    "piecewise_lines": lambda: es.plot(smooth.piecewise_regression(x, y, 4, degree=1)),
    "lm": lambda: es.plot(es.lm(X, response)),
    "glm": lambda: es.plot(es.glm(np.c_[x, X], counts, family="poisson")),
    "quantile_regression": lambda: es.plot(es.quantile_regression(X, response)),
    "nonlinear": lambda: es.plot(
        es.nonlinear_least_squares(lambda x, b: b[0] * np.sin(b[1] * x), x, y, [1, 1])
    ),
    "ridge": lambda: es.plot(es.ridge(X, response, np.geomspace(0.01, 1e4, 40))),
    "spectrum": lambda: es.plot(es.regression.spectrum(X, response)),
    "ellipsoid": lambda: es.plot(es.lm(x, y).confidence_ellipsoid()),
    "profile": lambda: es.plot(es.estimation.maximum_likelihood("normal", y[:12])),
    "estimate": lambda: es.plot(es.estimation.robust_location(y)),
    "risk": lambda: es.plot(es.estimation.risk(lambda s: s / 16, successes, np.arange(1, 20) / 20)),
    "minimax": lambda: es.plot(es.bayes.minimax_risk("bernoulli", np.linspace(0, 1, 11))),
    "anneal": lambda: es.plot(es.estimation.anneal(lambda x: -((x[0] - 2) ** 2), 0, rng=1)),
    "bootstrap": lambda: es.plot(es.bootstrap((time,), np.mean, rng=1)),
    "bootstrap_median": lambda: es.plot(es.bootstrap((x[:15],), np.median, rng=1)),
    "bootstrap_lattice": lambda: es.plot(es.bootstrap((counts[:30],), np.mean, rng=1)),
    "jackknife": lambda: es.plot(es.jackknife((time,), np.var)),
    "permutation": lambda: es.plot(es.permutation_test((y[:30], y[30:60]), "welch_t", rng=1)),
    "accept_reject": lambda: es.plot(
        es.accept_reject(stats.cauchy.logpdf, 5000, proposal=stats.cauchy(0, 2), rng=1)
    ),
    "importance": lambda: es.plot(
        es.sampling.importance_sampling(stats.norm(1).logpdf, 5000, stats.t(3), rng=1)
    ),
    "chains": lambda: es.plot(chains()),
    "autocorrelation": lambda: es.plot(chains(), kind="autocorrelation", select=0),
    "beta": lambda: es.plot(es.bayes.BetaBinomial(3, 9)),
    "numerical": lambda: es.plot(
        es.bayes.NumericalPosterior(stats.lognorm(1), model="poisson").update([2, 0, 3])
    ),
    "grid": lambda: es.plot(
        es.bayes.GridPosterior(np.arange(1, 20) / 20, model="bernoulli").update([1, 1, 0, 1])
    ),
    "gaussian": lambda: es.plot(es.bayes.GaussianPosterior([0] * 4, 1).update(X, y, noise=1)),
    "mixture": lambda: es.plot(es.gaussian_mixture(lumps, 2, rng=1), data=lumps),
    "mixture_2d": lambda: es.plot(es.gaussian_mixture(pairs, 2, rng=1), data=pairs),
    "poisson_mixture": lambda: es.plot(
        es.estimation.mixture("poisson", counts, 2, rng=1), data=counts
    ),
    "t_power": lambda: es.plot(tests.TTest(n=20)),
    "f_power": lambda: es.plot(tests.LinearHypothesis(X, "x1")),
    "binomial_power": lambda: es.plot(tests.ExponentialFamilyTest("binomial", 0.1, n=25)),
    "variance_power": lambda: es.plot(tests.VarianceTest(0.5, alternative="greater")(y[:20])),
    "uniform_power": lambda: es.plot(tests.UniformEndpointTest(2, n=8)),
    "sign_power": lambda: es.plot(tests.LocallyBestTest(es.families.Laplace(1), 0, n=10)),
    "neyman_pearson": lambda: es.plot(tests.NeymanPearsonTest([0.8, 0.2], [0.5, 0.5], n=13)),
    "rank_test": lambda: es.plot(tests.linear_rank_test(y[:5], y[5:11])),
    "chi_square": lambda: es.plot(tests.independence_test([[20, 10, 5], [10, 20, 9]])),
    "goodness_of_fit": lambda: es.plot(tests.goodness_of_fit("normal", y, rng=1, n_resamples=199)),
    "logrank": lambda: es.plot(tests.logrank(time, event, group[:80])),
    "anova": lambda: es.plot(tests.anova(y, group)),
    "contrasts": lambda: es.plot(tests.anova(y, group).contrasts()),
    "study": lambda: es.plot(
        es.simulate(experiment, 60, grid={"n": [5, 20, 100], "law": ["normal", "skewed"]}, rng=1),
        truth=0,
    ),
    "km_band": lambda: es.plot(es.kaplan_meier(time, event), kind="simultaneous"),
    "scale": lambda: es.plot(es.lm(X, response), kind="scale"),
    "criterion": lambda: es.plot(smooth.series_estimator(x, y), kind="criterion"),
    "parts": lambda: es.plot(
        es.estimation.risk(lambda s: (s + 2) / 20, successes, [0.1, 0.3, 0.5]), kind="parts"
    ),
    "ascent": lambda: es.plot(es.gaussian_mixture(lumps, 3, rng=1), kind="trace"),
    "margin": lambda: es.plot(es.bayes.GaussianPosterior([0, 1], 2), kind="density"),
    "gee": lambda: es.plot(
        es.regression.gee(X, response, subject=np.arange(200) // 4, family="gaussian")
    ),
    "plain_study": lambda: es.plot(es.simulate(lambda rng: rng.normal(size=3), 50, rng=1)),
}


@pytest.mark.parametrize("name", GALLERY)
def test_labelled_and_filled(name):
    axes = np.ravel(GALLERY[name]())
    for ax in axes:
        assert ax.get_xlabel()
        assert ax.get_ylabel()
        assert np.isfinite(ax.dataLim.get_points()).all()
    axes[0].figure.set_layout_engine("none")
    axes[0].figure.draw_without_rendering()
