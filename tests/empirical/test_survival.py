import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import estimand as es
from estimand.empirical import grenander, kernel_density, length_biased, turnbull
from estimand.resampling import bootstrap_band

from support import every_holder, reference_cases

D, SEEN = [1, 2, 4, 7, 11], [1, 0, 1, 0, 1]
# survival::aml
AML = (
    [9, 13, 13, 18, 23, 28, 31, 34, 45, 48, 161, 5, 5, 8, 8, 12, 16, 23, 27, 30, 33, 43, 45],
    [1, 1, 0, 1, 1, 0, 1, 1, 0, 1, 0, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1],
)
# From survfit: the interval at 23 weeks, and that of the median.
R_AML = [
    ("log-log", (0.319250413971, 0.726449173821), (13, 34)),
    ("log", (0.372078087249, 0.802933352802), (18, 45)),
    ("linear", (0.336376455802, 0.756791246061), (18, 34)),
]


def censored(rng, n):
    life, leaving = rng.exponential(size=n), rng.exponential(2, size=n)
    return np.minimum(life, leaving), life <= leaving


def test_kaplan_meier_by_hand():
    curve = es.kaplan_meier(D, SEEN)
    assert_allclose(curve([0.5, 1, 4, 10, 11, np.nan]), [1, 0.8, 8 / 15, 8 / 15, 0, np.nan])
    assert_allclose(curve.se[1:] ** 2, [0.0616296, np.nan], atol=1e-7)
    assert_allclose(es.kaplan_meier(D).masses, 0.2)
    assert_array_equal(pickle.loads(pickle.dumps(curve)).survival, curve.survival)
    assert curve.summary()["at risk"].tolist() == [5, 3, 1]


@pytest.mark.parametrize("case", reference_cases("r.json", "km"))
def test_kaplan_meier_matches_r(case):
    curve = es.kaplan_meier(case["time"], case["event"])
    for ours, theirs in [("times",) * 2, ("n_risk",) * 2, ("n_event",) * 2, ("se",) * 2]:
        assert_allclose(getattr(curve, ours), np.array(case[theirs], dtype=float), rtol=1e-13)
    assert_allclose(curve.survival, case["surv"], rtol=1e-13)


@pytest.mark.parametrize(("n", "decimals"), [(60, 1), (600_000, 5)])
def test_kaplan_meier_matches_scipy(n, decimals, rng):
    time, event = censored(rng, n)
    time = time.round(decimals)
    curve, peer = (
        es.kaplan_meier(time, event),
        stats.ecdf(stats.CensoredData.right_censored(time, ~event)),
    )
    assert_allclose(curve(peer.sf.quantiles), peer.sf.probabilities, rtol=1e-10)
    assert_array_equal(es.kaplan_meier(time, event, workers=1).survival, curve.survival)


def test_intervals_match_r():
    curve = es.kaplan_meier(*AML)
    for method, ends, median in R_AML:
        assert_allclose(curve.confidence_interval(23, method=method), ends, rtol=1e-9)
        assert curve.quantile_interval(method=method) == median
    assert curve.quantile(0.5) == 27


def test_intervals_where_greenwood_has_none():
    low, high = es.kaplan_meier(np.arange(1, 11)).confidence_interval([0, 10])
    assert_allclose([low[0], high[0]], stats.binomtest(10, 10).proportion_ci())
    assert low[1] == 0 < high[1] < 0.36


def test_quantiles_survive_rounding():
    for n in (7, 50, 100_000):
        x = np.arange(1, n + 1)
        assert_array_equal(es.kaplan_meier(x).quantile(x / n), x)
    with pytest.warns(es.EstimandWarning, match="falls only to 0.75"):
        assert_array_equal(es.kaplan_meier(D[:4], [1, 0, 0, 0]).quantile([0.2, 0.5]), [1, np.nan])


def test_the_band_is_kolmogorovs_without_censoring_and_covers_with_it(rng):
    low, high = es.kaplan_meier(np.arange(10_000)).confidence_band(5000)
    assert (high - low) / 2 * 100 == pytest.approx(stats.kstwobign.isf(0.05), rel=1e-6)
    covered = 0
    for _ in range(400):
        time, event = censored(rng, 400)
        curve = es.kaplan_meier(np.minimum(time, 0.4), event & (time < 0.4))
        low, high = curve.confidence_band(confidence_level=0.8)
        truth = np.exp(-curve.times)
        covered += ((low <= truth) & (truth <= high)).all()
    assert 0.75 < covered / 400 < 0.89


@every_holder
def test_any_container(hold):
    time, event = (hold(np.array(column)) for column in (D, SEEN))
    assert_allclose(es.kaplan_meier(time, event).survival, [0.8, 8 / 15, 0])
    assert_allclose(turnbull(time, time).masses, 0.2)
    assert length_biased(time).mean == pytest.approx(2.520458)
    assert grenander(time)(1) == pytest.approx(0.2)


def test_frequencies_missing_values_and_bad_records():
    counts = [2, 0, 3, 1, 4]
    for fit in (es.kaplan_meier, length_biased):
        repeated = fit(np.repeat(D, counts), np.repeat(SEEN, counts))
        assert_allclose(fit(D, SEEN, frequencies=counts).survival, repeated.survival, atol=1e-9)
    assert es.kaplan_meier([1, np.nan, 2], [1, 1, None], nan_policy="omit").n == 1
    nothing = es.kaplan_meier([3, 4], [0, 0])
    assert (nothing(9), len(nothing.times)) == (1, 0)
    assert "not reached" in repr(nothing)
    for time, event, message in [
        ([1, 2], [1, 2], r"event\[1\] is 2"),
        ([1, np.nan], [1, 1], r"time\[1\] is nan"),
        ([1, np.inf], [1, 0], "finite"),
        ([1, 2], [1], "1 rows"),
        ([], [], "no observations"),
    ]:
        with pytest.raises(ValueError, match=message):
            es.kaplan_meier(time, event)


def test_turnbull_by_hand():
    fit = turnbull([0, 0, 1, 0], [1, 1, 2, 2])
    assert_allclose(fit.masses, [2 / 3, 1 / 3])
    assert fit.loglik == pytest.approx(np.log(4 / 27))
    assert_allclose(fit.bounds([0, 0.5, 1, 1.5]), [[1, 1 / 3, 1 / 3, 0], [1, 1, 1 / 3, 1 / 3]])
    with pytest.raises(ValueError, match="left <= right"):
        turnbull([2], [1])


def test_turnbull_contains_kaplan_meier_and_isotonic_regression(rng):
    time, event = censored(rng, 500)
    time = time.round(2)
    curve = es.kaplan_meier(time, event)
    fit = turnbull(time, np.where(event, time, np.inf))
    assert_allclose(fit(curve.times), curve.survival, atol=1e-8)
    visit = np.sort(rng.exponential(size=3000))
    failed = rng.exponential(size=3000) < visit
    status = turnbull(np.where(failed, 0, visit), np.where(failed, visit, np.inf))
    assert_allclose(status.cdf(visit), optimize.isotonic_regression(failed).x, atol=1e-8)


@pytest.mark.parametrize("exact", [0, 0.3])
def test_turnbull_meets_the_optimality_condition(exact, rng):
    life, known = rng.gamma(2, size=1500), rng.random(1500) < exact
    left, right = (life + sign * rng.exponential(size=1500) * ~known for sign in (-1, 1))
    fit = turnbull(left, right)

    def holds(t):
        return ((left[:, None] < t) | (left == right)[:, None] & (left[:, None] == t)) & (
            t <= right[:, None]
        )

    chances = holds(fit.times) @ fit.masses
    assert ((1 / chances) @ holds(right)).max() / 1500 < 1 + 1e-7
    assert fit.loglik == pytest.approx(np.log(chances).sum())


def test_length_bias(rng):
    fit = length_biased(D)
    assert_allclose([fit.mean, fit.masses[0]], [2.520458, 0.504092], atol=1e-6)
    assert fit.mean_se**2 == pytest.approx(fit.mean**4 * np.var(1 / np.array(D)) / 5)
    assert_allclose(length_biased(D, SEEN).masses, [0.614267, 0, 0.255143, 0, 0.130590], atol=1e-6)
    assert_allclose(length_biased(D, bias=np.ones_like).masses, 0.2)
    assert_allclose(length_biased(np.multiply(D, 1e-200), SEEN).masses[0], 0.614267, atol=1e-6)
    # With every time censored the estimate is the normalised slope of Grenander's.
    x = rng.exponential(size=400)
    vardi, monotone = length_biased(x, np.zeros(400)), grenander(x)
    assert_allclose(vardi(vardi.times[:-1]), monotone(vardi.times[1:]) / monotone(0), atol=1e-7)


def test_grenander(rng):
    f = grenander([1, 3, 4, 8])
    assert_allclose(f([-1, 0.5, 1, 1.1, 4, 8, 9]), [0, 1 / 4, 1 / 4, 1 / 6, 1 / 6, 1 / 16, 0])
    assert f.cdf(2.5) == 0.5
    x = np.ceil(rng.exponential(size=3000) * 50) / 50
    values, counts = np.unique(x, return_counts=True)
    gaps = np.diff(values, prepend=0)
    pooled = optimize.isotonic_regression(counts / 3000 / gaps, weights=gaps, increasing=False).x
    assert_allclose(grenander(x)(values), pooled)
    assert_allclose(grenander(values - 7, origin=-7, weights=counts)(values - 7), pooled)
    with pytest.raises(ValueError, match=r"x\[1\] is 0.0, but it must lie above"):
        grenander([1, 0])


SAMPLES = {
    "normal": lambda rng: rng.normal(size=30_000),
    "few": lambda rng: rng.normal(size=9),
    "cauchy": lambda rng: rng.standard_cauchy(20_000),
    "tied": lambda rng: rng.poisson(2, 20_000) + 1e6,
}


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular"])
@pytest.mark.parametrize("make", SAMPLES.values(), ids=SAMPLES)
def test_a_gridded_density_is_within_its_stated_error(kernel, make, rng):
    x = make(rng)
    f = kernel_density(
        x, kernel=kernel, weights=rng.random(len(x)) if kernel == "triangular" else None
    )
    centre = np.median(x)
    for limits, tolerance in [(None, 1e-4), ((centre - 0.1, centre + 0.2), 1e-2), (None, 1e-7)]:
        points, density, error = f.grid(501, limits, tolerance=tolerance)
        assert np.abs(density - f(points)).max() <= error <= 1.1 * tolerance * f(x[:200]).max()


def test_the_compiled_kernels():
    t = np.array([-2, -0.5, 0, 0.25, np.inf, np.nan])
    assert_allclose(kernel_density([0], 1)(t), stats.norm.pdf(t))
    assert_allclose(kernel_density([0], 1, kernel="triangular")(t), [0, 0.5, 1, 0.75, 0, np.nan])
    assert kernel_density([0], 2, kernel="epanechnikov")(1) == 0.75 * 0.75 / 2
    points, density, _ = kernel_density([0], 1, kernel=stats.logistic.pdf).grid(5)
    assert_allclose(density, stats.logistic.pdf(points))


@pytest.mark.parametrize("repeats", [1, 100])
def test_the_bootstrap_variance_is_binomial_without_censoring(repeats):
    x, t = np.arange(1, 201), np.array([0, 20, 100, 170])
    for curve in (
        es.kaplan_meier(x, frequencies=np.full(200, repeats)),
        length_biased(x, bias=np.ones_like, frequencies=np.full(200, repeats)),
    ):
        found = bootstrap_band(curve, t, n_resamples=6000, rng=1)
        assert_allclose(found.standard_error**2, t / 200 * (1 - t / 200) / 200 / repeats, rtol=0.07)


def test_the_bootstrap_band(rng):
    curve = es.kaplan_meier(*censored(rng, 1000))
    found = bootstrap_band(curve, [0.3, 1, 2], n_resamples=4000, rng=1)
    assert_allclose(
        found.standard_error, curve.se[curve.times.searchsorted([0.3, 1, 2]) - 1], rtol=0.05
    )
    alone = bootstrap_band(curve, [0.3, 1, 2], n_resamples=4000, rng=1, workers=1)
    assert_array_equal(found.bootstrap_distribution, alone.bootstrap_distribution)
    radius = bootstrap_band(es.kaplan_meier(np.arange(900)), n_resamples=4000, rng=1).radius
    assert radius == pytest.approx(stats.kstwo(900).isf(0.05), rel=0.05)
    with pytest.raises(ValueError, match="follow-up ends"):
        bootstrap_band(curve, 99)
    with pytest.raises(TypeError, match="MOutOfN"):
        bootstrap_band(turnbull([0], [1]))


def test_the_bootstrap_refits_vardis_estimate(rng):
    time, event = rng.gamma(4, size=40), rng.random(40) < 0.7
    found = bootstrap_band(length_biased(time, event), 3, n_resamples=4000, rng=1)
    refits = [
        length_biased(time[rows], event[rows])(3) for rows in rng.integers(40, size=(500, 40))
    ]
    assert stats.ks_2samp(found.bootstrap_distribution[0], refits).pvalue > 0.01
