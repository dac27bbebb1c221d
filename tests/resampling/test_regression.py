import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import spatial, stats

import estimand as es
from estimand._core.streams import draw_key
from estimand.resampling import MovingBlocks, Wild, fitted
from estimand.resampling.schemes import as_scheme
from estimand.resampling.units import Layout

from support import simulate_glm

FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def least_squares(X, y):
    return np.linalg.lstsq(sm.add_constant(X, has_constant="add"), y)[0]


def frequencies_of(n, count, **options):
    """The resamples that a call with these options draws."""

    layout = Layout.of(n, options.get("cluster"), options.get("strata"))
    (plan,) = as_scheme(options.get("scheme", "iid"))._plans([layout], draw_key(options["rng"], 1))
    return layout.by_row(plan.weights(slice(0, count)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster": np.arange(120) % 30},
        {"strata": np.arange(120) % 2},
        {"scheme": "bayesian"},
        {"scheme": MovingBlocks(5)},
    ],
)
def test_each_replicate_is_a_full_refit(family, options, rng):
    X, y = simulate_glm(rng, family, (120, 2))
    offset = rng.normal(0, 0.1, 120)
    fit = es.glm(X, y, family=family, offset=offset)
    result = es.bootstrap(fit, n_resamples=4, method="percentile", rng=1, **options)
    for coef, counts in zip(
        result.bootstrap_distribution.T, frequencies_of(120, 4, rng=1, **options), strict=True
    ):
        model = sm.GLM(y, sm.add_constant(X), FAMILIES[family], offset=offset, freq_weights=counts)
        assert_allclose(coef, model.fit(tol=1e-13).params, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "binomial", "firth": True},
        {"family": "binomial", "penalty": np.eye(2)},
        {"family": "negative_binomial"},
    ],
)
def test_refits_keep_the_method_of_the_fit(options, rng):
    X = rng.normal(size=(80, 2))
    y = (
        rng.negative_binomial(1, 0.2, 80)
        if "negative" in options["family"]
        else rng.random(80) < 0.5
    )
    result = es.bootstrap(es.glm(X, y, **options), n_resamples=3, method="basic", rng=1)
    expected = [es.glm(X, y, frequencies=f, **options).coef for f in frequencies_of(80, 3, rng=1)]
    assert_allclose(result.bootstrap_distribution.T, expected, atol=1e-6)


@pytest.mark.parametrize("method", ["bca", "studentized"])
def test_an_intercept_is_a_mean(method):
    y = np.array([1.0, 2, 4, 7, 11])
    fit = es.lm(np.ones(5), y, intercept=False)
    result = es.bootstrap(fit, n_resamples=np.inf, method=method)
    expected = {"bca": (2.4, 8.8), "studentized": (0.937981, 14.969365)}[method]
    assert_allclose(np.ravel(result.confidence_interval), expected, atol=1e-6)


@pytest.mark.parametrize(("n", "size", "rtol"), [(60, 1, 1e-7), (60, 4, 1e-7), (600, 2, 0.1)])
def test_the_acceleration_leaves_out_whole_clusters(n, size, rtol, rng):
    X, cluster = rng.random((n, 1)), np.arange(n) // size
    y = 3 + X[:, 0] + rng.exponential(size=n) ** 2

    def at_two_points(coef):
        return np.exp((coef[0] + coef[1] * np.array([0.4, 0.6])) / 5)

    values = np.array(
        [at_two_points(least_squares(X[cluster != g], y[cluster != g])) for g in set(cluster)]
    )
    result = es.bootstrap(es.lm(X, y), at_two_points, cluster=cluster, n_resamples=99, rng=2)
    assert_allclose(result.acceleration, -stats.skew(values) / (6 * np.sqrt(n / size)), rtol=rtol)


@pytest.mark.parametrize("multipliers", ["rademacher", "Mammen", "webb", "normal"])
@pytest.mark.parametrize("clustered", [False, True])
def test_the_wild_covariance_is_the_sandwich(multipliers, clustered, rng):
    X, weights = rng.normal(size=(40, 2)), rng.uniform(1, 3, 40)
    y, cluster = X[:, 0] * rng.normal(size=40), np.arange(40) % 8
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": cluster}}
        if clustered
        else {"cov_type": "HC2"}
    )
    peer = sm.WLS(y, sm.add_constant(X), weights).fit(**options)
    result = es.bootstrap(
        es.lm(X, y, weights=weights),
        scheme=Wild(multipliers),
        cluster=cluster if clustered else None,
        n_resamples=100_000,
        rng=3,
    )
    assert_allclose(result.standard_error, peer.bse, rtol=0.01)
    assert_allclose(result.bias / peer.bse, 0, atol=0.015)


def test_wild_replicates_and_pivots_are_those_of_refits(rng):
    X, y, cluster = rng.normal(size=(12, 1)), rng.normal(size=12), np.arange(12) // 4
    design = sm.add_constant(X)

    def refit(response):
        return sm.OLS(response, design).fit(cov_type="cluster", cov_kwds={"groups": cluster})

    peer = refit(y)
    signs = 1 - 2 * (np.arange(8)[:, None] >> cluster & 1)
    refits = [refit(peer.fittedvalues + row * peer.resid * np.sqrt(1.5 * 11 / 10)) for row in signs]
    result = es.bootstrap(
        es.lm(X, y), scheme="wild", cluster=cluster, method="studentized", n_resamples=999, rng=4
    )
    slopes, errors = (np.array([getattr(r, name)[1] for r in refits]) for name in ("params", "bse"))
    which = np.abs(result.bootstrap_distribution[1][:, None] - slopes).argmin(axis=1)
    assert_allclose(result.bootstrap_distribution[1], slopes[which])
    pivots = ((slopes - peer.params[1]) / errors)[which]
    expected = peer.params[1] - peer.bse[1] * np.quantile(pivots, [0.975, 0.025])
    assert_allclose(np.array(result.confidence_interval)[:, 1], expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*pivots are 0/0")  # where all five errors are the same
def test_residual_replicates_and_pivots_are_those_of_refits(rng):
    X, y = rng.normal(size=(5, 1)), rng.normal(size=5)
    design = sm.add_constant(X)
    peer = sm.OLS(y, design).fit()
    pool = peer.resid / np.sqrt(1 - peer.get_influence().hat_matrix_diag)
    errors = (pool - pool.mean())[list(itertools.product(range(5), repeat=5))]
    coefs, squares = np.linalg.lstsq(design, (peer.fittedvalues + errors).T)[:2]
    result = es.bootstrap(
        es.lm(X, y), scheme="residual", method="studentized", n_resamples=2000, rng=5
    )
    distances, which = spatial.KDTree(coefs.T).query(result.bootstrap_distribution.T)
    assert distances.max() < 1e-12
    assert stats.kstest(which, stats.randint(0, 3125).cdf).pvalue > 1e-4
    pivots = ((coefs.T - peer.params) / peer.bse * np.sqrt(3 * peer.scale / squares[:, None]))[
        which
    ]
    expected = peer.params - peer.bse * np.quantile(pivots, [0.975, 0.025], axis=0)
    assert_allclose(result.confidence_interval, expected)


@pytest.mark.parametrize("scheme", ["pairs", "residual", "wild"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_true_model_has_its_wald_errors(scheme, family, rng):
    X, y = simulate_glm(rng, family, (2000, 2))
    peer = sm.GLM(y, sm.add_constant(X), FAMILIES[family]).fit()
    first, second = (
        es.bootstrap(es.glm(X, y, family=family), scheme=scheme, n_resamples=2000, rng=6, workers=w)
        for w in (1, 3)
    )
    assert_allclose(first.standard_error, peer.bse, rtol=0.1)
    assert_array_equal(first.bootstrap_distribution, second.bootstrap_distribution)


@pytest.mark.parametrize(
    ("scheme", "clustered"),
    [("pairs", False), ("pairs", True), ("residual", False), ("wild", False), ("wild", True)],
)
@pytest.mark.parametrize("method", [None, "studentized"])
def test_frequencies_missing_rows_and_large_designs(scheme, clustered, method, rng, monkeypatch):
    X, y, counts = rng.normal(size=(30, 2)), rng.normal(size=30), rng.integers(4, size=30)
    cluster, rows = np.arange(30) // 3, np.repeat(np.arange(1, 30), counts[1:])
    options = {"scheme": scheme, "method": method, "n_resamples": 200, "rng": 7}
    expected = es.bootstrap(
        es.lm(X[rows], y[rows]), cluster=cluster[rows] if clustered else None, **options
    )
    monkeypatch.setattr(fitted, "_SMALL", 0)
    y[0] = np.nan
    fit = es.lm(X, y, frequencies=counts, nan_policy="omit")
    result = es.bootstrap(fit, cluster=cluster if clustered else None, **options)
    assert_allclose(result.confidence_interval, expected.confidence_interval, atol=1e-9)


def test_a_resample_without_the_reference_level_has_no_contrasts(rng):
    frame = pd.DataFrame({"x": rng.normal(size=42), "group": ["a"] * 2 + ["b", "c"] * 20})
    with pytest.warns(es.EstimandWarning, match="replicates are NaN"):
        result = es.bootstrap(es.lm(frame, rng.normal(size=42)), n_resamples=60, rng=8)
    lost = np.count_nonzero(frequencies_of(42, 60, rng=8)[:, :2].sum(axis=1) == 0)
    assert_array_equal(result.n_nonfinite, [lost, 0, lost, lost])
    assert result.summary().rows[1] == "x"


def test_separated_resamples_are_infinite_and_counted():
    fit = es.glm(np.arange(12), [0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1], family="binomial")
    with pytest.warns(es.EstimandWarning, match="NaN or infinite"):
        result = es.bootstrap(fit, method="percentile", n_resamples=40, rng=9)
    assert 0 < result.confidence_interval.low[1] < result.confidence_interval.high[1] == np.inf


@pytest.mark.parametrize("scheme", ["pairs", "wild", "residual"])
def test_an_aliased_column_changes_nothing_else(scheme, rng):
    X, y = rng.normal(size=(250, 2)), rng.normal(size=250)
    with pytest.warns(es.EstimandWarning, match="aliased"):
        fit = es.lm(np.c_[X, X.sum(axis=1)], y)
    ours, expected = (
        es.bootstrap(f, scheme=scheme, n_resamples=99, rng=10) for f in (fit, es.lm(X, y))
    )
    assert_allclose(
        np.array(ours.confidence_interval),
        np.c_[np.array(expected.confidence_interval), [np.nan] * 2],
        atol=1e-9,
    )


def test_bad_fits(rng):
    X, y = rng.normal(size=(20, 1)), rng.normal(size=20)
    fit = es.lm(X, y)
    with pytest.raises(ValueError, match="does not suit the Wild"):
        es.bootstrap(fit, scheme="wild", method="bca")
    with pytest.raises(ValueError, match="cannot be redrawn by cluster"):
        es.bootstrap(fit, scheme="residual", cluster=np.arange(20) // 2)
    with pytest.raises(ValueError, match="single fit"):
        es.bootstrap(es.lm(X, np.stack([y, y])))
    with pytest.raises(ValueError, match="pickled"):
        es.bootstrap(pickle.loads(pickle.dumps(fit)))
    X[0] += 1
    with pytest.raises(ValueError, match="data have changed"):
        es.bootstrap(fit)
