import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.special
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

from support import every_holder, glm_arguments, reference_cases, simulate_glm

X_A, Y_A = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


@pytest.mark.parametrize("case", reference_cases("r.json", "glm"))
def test_matches_r(case):
    fit = es.glm(**glm_arguments(case))
    assert (fit.status, fit.df_resid) == ("converged", case["df_residual"])
    for name in ("coef", "se", "deviance", "null_deviance", "dispersion", "loglik"):
        assert_allclose(getattr(fit, name), np.array(case[name], float), rtol=1e-8, err_msg=name)


def test_textbook_values():
    fit = es.glm(X_A, Y_A, family="Poisson")
    assert_allclose([fit.coef, fit.se], [[0.4940698, 0.2637388], [0.4913990, 0.1359714]], atol=1e-7)
    assert_allclose([fit.fitted.sum(), X_A @ fit.fitted], [21, 68], rtol=1e-12)
    logit = es.glm(X_A, [0, 0, 1, 0, 1, 1], family="binomial")
    assert_allclose(logit.coef, [-3.0350690, 1.2140276], atol=1e-7)
    linear = es.glm(X_A, Y_A, family="poisson", link="identity")
    assert_allclose(linear.coef, [1.2298641, 0.9080544], atol=1e-7)


PEER_FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


@pytest.mark.parametrize("family", PEER_FAMILIES)
@pytest.mark.parametrize(
    ("n", "p", "order"), [(37, 1, "C"), (300, 6, "F"), (1001, 35, "C"), (130_001, 9, "C")]
)
def test_matches_statsmodels(family, n, p, order, rng):
    X, y = simulate_glm(rng, family, (n, p))
    X, weights, offset = np.asarray(X, order=order), rng.uniform(0.5, 2, n), rng.normal(0, 0.2, n)
    link = "log" if family == "gamma" else None
    fit = es.glm(X, y, family=family, link=link, weights=weights, offset=offset)
    model = sm.GLM(y, sm.add_constant(X), PEER_FAMILIES[family], offset=offset, var_weights=weights)
    peer = model.fit(tol=1e-13, tol_criterion="params", use_t=family in ("gaussian", "gamma"))
    assert_allclose(fit.coef, peer.params, rtol=1e-9, atol=1e-11)
    assert_allclose(fit.cov, peer.cov_params(), rtol=1e-7, atol=1e-14)
    assert_allclose(fit.pvalues, peer.pvalues, rtol=1e-6, atol=1e-300)
    assert_allclose(np.transpose(fit.confidence_interval(0.9)), peer.conf_int(0.1), atol=1e-9)
    assert_allclose(fit.fitted, peer.fittedvalues, rtol=1e-9, atol=1e-11)
    assert_allclose(fit.predict(X, offset), fit.fitted, rtol=1e-13, atol=1e-13)
    assert_allclose(fit.deviance, peer.deviance, rtol=1e-11)


def test_without_an_intercept():
    fit = es.glm(X_A, Y_A, family="gaussian", intercept=False)
    assert_allclose([fit.coef[0], fit.null_deviance], [68 / 55, 91], rtol=1e-14)
    assert fit.names == ["x1"]


def test_intercept_alone():
    fit = es.glm(np.empty((6, 0)), Y_A, family="poisson")
    assert_allclose([fit.coef[0], fit.se[0]], [np.log(3.5), 21**-0.5], rtol=1e-12)


@pytest.mark.parametrize("family", PEER_FAMILIES)
def test_frequencies_equal_repeated_rows(family, rng):
    X, y = simulate_glm(rng, family, (40, 2))
    counts, weights = rng.integers(0, 4, 40), rng.integers(1, 4, 40)
    fit = es.glm(X, y, family=family, frequencies=counts, weights=weights)
    X, y, weights = (np.repeat(a, counts, axis=0) for a in (X, y, weights))
    repeated = es.glm(X, y, family=family, weights=weights)
    for name in ("coef", "se", "deviance", "null_deviance", "df_resid", "loglik"):
        assert_allclose(getattr(fit, name), getattr(repeated, name), rtol=1e-9, err_msg=name)


def test_zero_weights_equal_deleted_rows():
    y = [2.2, 50, 3.9, 5.1, -40, 6.8, 8.4, 70, 9.7]
    fit = es.glm(np.arange(1, 10), y, family="gaussian", weights=[1, 0, 2, 1, 0, 3, 1, 0, 2])
    assert_allclose(fit.coef, [1.13942307692308, 0.961217948717949], rtol=1e-12)
    assert_allclose(fit.se, [0.234324411042584, 0.0393836445484978], rtol=1e-12)
    assert fit.df_resid == 4


def test_a_step_that_overshoots_is_shortened():
    fit = es.glm(
        [0, 0, 2, 2, -40], [0, 1, 0, 1, 0], family="binomial", frequencies=[186, 1, 2, 7, 1]
    )
    assert_allclose(fit.coef, [-5.2257466737132, 3.23925482110428], rtol=1e-10)
    assert_allclose(fit.se, [1.00268456858876, 0.641917729725384], rtol=1e-9)
    assert_allclose(fit.deviance, 21.9915716653423, rtol=1e-12)


def test_a_step_that_leaves_the_domain_is_shortened():
    y = [0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1, 1, 0]
    fit = es.glm(np.arange(16), y, family="binomial", link="log")
    assert_allclose(fit.coef, [-1.58126479655518, 0.0869069317768163], rtol=1e-10)


def test_unscaled_covariate():
    x = [12000, 18500, 25000, 31000, 44000, 52000, 67000, 80000, 95000, 120000]
    fit = es.glm(x, [1, 0, 2, 1, 3, 2, 5, 4, 8, 11], family="poisson")
    assert_allclose(fit.coef, [-0.274669956405734, 2.30786307433426e-05], rtol=1e-10)
    assert_allclose(fit.se, [0.432765252065807, 4.83419116291337e-06], rtol=1e-9)


@pytest.mark.parametrize("family", PEER_FAMILIES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1e-9, 0), (1, 2.0**40)])
def test_units_of_a_column_do_not_matter(family, scale, shift, rng):
    X, y = simulate_glm(rng, family, (200, 3))
    X = np.round(X * 64) / 64
    fit, changed = (
        es.glm(columns, y, family=family) for columns in (X, X * [1, scale, 1] + [0, shift, 0])
    )
    assert_allclose(changed.coef[1:] * [1, scale, 1], fit.coef[1:], rtol=1e-9)
    assert_allclose(changed.se[1:] * [1, scale, 1], fit.se[1:], rtol=1e-9)
    assert_allclose(changed.fitted, fit.fitted, rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "quasipoisson"])
@pytest.mark.parametrize("link", ["identity", "log", "inverse"])
@pytest.mark.parametrize("scale", [1e-40, 1e40])
def test_units_of_the_response_and_weights_do_not_matter(family, link, scale):
    fit = es.glm(X_A, Y_A, family=family, link=link)
    changed = es.glm(X_A, Y_A * scale, family=family, link=link, weights=np.full(6, scale))
    assert_allclose(changed.fitted / scale, fit.fitted, rtol=1e-9)
    assert_allclose(changed.pvalues[1], fit.pvalues[1], rtol=1e-8)


def test_a_far_outlier_whose_probability_underflows(rng):
    x = np.append(rng.normal(size=100_000), -3000)
    y = np.append(rng.random(100_000) < scipy.special.expit(x[:-1]), True)
    fit = es.glm(x, y, family="binomial")
    residuals = y - scipy.special.expit(fit.coef[0] + fit.coef[1] * x)
    assert fit.fitted[-1] == 0
    assert_allclose([residuals.sum(), x @ residuals], 0, atol=1e-7)


@every_holder
def test_any_container(hold):
    X, weights = np.column_stack([X_A, X_A**2 % 5]), np.array([1.0, 2, 1, 3, 1, 2])
    expected = es.glm(X, Y_A, family="poisson", weights=weights, offset=X_A % 2)
    fit = es.glm(hold(X), hold(Y_A), family="poisson", weights=hold(weights), offset=hold(X_A % 2))
    assert_allclose(fit.coef, expected.coef, rtol=1e-12)
    assert_allclose(fit.predict(hold(X), hold(X_A % 2)), expected.fitted, rtol=1e-12)


@pytest.mark.parametrize("order", "CF")
def test_the_design_is_not_copied(order, rng):
    X, y = simulate_glm(rng, "binomial", (100_000, 20))
    X = np.asarray(X, order=order)
    es.glm(X[:100], y[:100], family="gaussian")
    tracemalloc.start()
    es.glm(X, y, family="binomial")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8


def test_missing_rows_leave_every_array():
    x = np.ma.masked_array(np.r_[X_A, 9, np.nan, 1, 1], np.arange(10) == 6)
    y, weights = np.r_[Y_A, 1, 1, np.nan, 1], np.r_[np.ones(9), np.nan]
    fit = es.glm(x, y, family="poisson", weights=weights, nan_policy="omit")
    assert_allclose(fit.fitted, es.glm(X_A, Y_A, family="poisson").fitted, rtol=1e-14)


def test_summary_and_pickle(rng):
    X, y = simulate_glm(rng, "poisson", (5000, 2))
    fit = es.glm(X, y, family="poisson")
    table = fit.summary()
    assert table.rows == ["intercept", "x1", "x2"]
    assert_array_equal(table["z"], fit.coef / fit.se)
    assert "poisson family, log link" in str(table)
    assert_array_equal(copy.deepcopy(fit).fitted, fit.fitted)
    stored = pickle.dumps(fit)
    assert len(stored) < 5000
    loaded = pickle.loads(stored)
    assert str(loaded.summary()) == str(table)
    assert_array_equal(loaded.predict(X), fit.predict(X))
    with pytest.raises(ValueError, match="leaves its data behind"):
        _ = loaded.fitted


def test_no_significance_without_residual_variance():
    fit = es.glm(X_A, 0.1 + 0.3 * X_A, family="gaussian")
    assert_allclose(fit.coef, [0.1, 0.3], rtol=1e-14)
    with pytest.warns(es.EstimandWarning, match="fits exactly"):
        assert np.isnan(fit.pvalues).all()
    with pytest.warns(es.EstimandWarning, match="no degrees of freedom"):
        assert np.isnan(es.glm([0, 1], [1, 3], family="gamma").se).all()


class Cauchit(es.families.Link):
    def __call__(self, mean):
        return scipy.stats.cauchy.ppf(mean)

    def inverse(self, eta):
        return scipy.stats.cauchy.cdf(eta)

    def inverse_derivative(self, eta):
        return scipy.stats.cauchy.pdf(eta)


class OwnGamma(es.families.Family):
    default_link, mean_range, includes_ends = "log", (0, np.inf), False

    def variance(self, mean):
        return mean**2

    def unit_deviance(self, y, mean):
        return 2 * (y / mean - 1 - np.log(y / mean))


def test_a_link_and_a_family_written_in_python(rng):
    for name, options, peer_family in [
        ("binomial", {"link": Cauchit()}, sm.families.Binomial(sm.families.links.Cauchy())),
        ("gamma", {"family": OwnGamma()}, PEER_FAMILIES["gamma"]),
    ]:
        X, y = simulate_glm(rng, name, (300, 2))
        fit = es.glm(X, y, **{"family": name} | options)
        peer = sm.GLM(y, sm.add_constant(X), peer_family).fit(tol=1e-13, tol_criterion="params")
        assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-8)


def test_an_error_in_a_python_family_reaches_the_caller():
    class Broken(OwnGamma):
        def variance(self, mean):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        es.glm(X_A, Y_A, family=Broken())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1, 2, -3, 4, 5, 6]}, r"y\[2\] is -3.0, but a poisson response lies in \[0, inf\)"),
        ({"family": "binomial"}, r"y\[1\] is 3.0.*proportions"),
        ({"family": "gamma", "y": X_A}, r"y\[0\] is 0.0"),
        ({"y": [1, 2, 3, np.nan, 5, 6]}, r"y\[3\] is nan.*nan_policy"),
        ({"y": [1, 2, 3, np.inf, 5, 6]}, r"y\[3\] is inf"),
        ({"y": [np.nan, 2, -3, 4, 5, 6], "nan_policy": "omit"}, r"y\[2\] is -3"),
        ({"X": [1, 2, 3, 4, np.nan, 6]}, r"X\[4, 0\] is nan"),
        ({"X": [1, 2, 3, 4, np.inf, 6]}, r"X\[4, 0\] is inf"),
        ({"y": [1, 2]}, "must match the 6 rows of X"),
        ({"weights": [1, -1, 1, 1, 1, 1]}, r"weights\[1\] is -1"),
        ({"frequencies": np.full(6, 0.5)}, "whole numbers"),
        ({"offset": [0, 0, -np.inf, 0, 0, 0]}, r"offset\[2\] is -inf"),
        ({"X": [], "y": []}, "no observations"),
        ({"X": np.empty((6, 0)), "intercept": False}, "nothing to fit"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        es.glm(**{"X": X_A, "y": Y_A, "family": "poisson"} | changes)


def test_bad_predictions():
    fit = es.glm(X_A, Y_A, family="poisson", offset=X_A / 9)
    with pytest.raises(ValueError, match="had an offset"):
        fit.predict(X_A)
    with pytest.raises(ValueError, match="X has 2 columns, but the fit had 1"):
        fit.predict(np.ones((3, 2)), offset=0)
