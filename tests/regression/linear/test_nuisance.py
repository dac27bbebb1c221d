import numpy as np
import pandas as pd
import pytest
from numpy.linalg import inv, pinv
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.regression import partitioned

T = np.arange(6.0)
Y = np.array([1, 3, 2, 5, 4, 6])
LINE = partitioned(T, Y, of="x1", sigma=1)


@pytest.fixture
def data(rng):
    Z = rng.normal(size=(20, 3))
    return Z[:, :2] + rng.normal(size=(20, 2)), Z, rng.normal(size=20)


def test_the_straight_line():
    assert_allclose([LINE.efficient_information, LINE.information], [[[17.5]], [[55]]])
    assert_allclose(LINE.partial(0).coef, 68 / 55)
    profile, two_step = LINE.profile(), LINE.two_step()
    assert_allclose([profile.coef, profile.cov[0]], [[31 / 35], [2 / 35]])
    assert_allclose(2 * profile.excess(0), 13.728571, atol=1e-6)
    assert_allclose([two_step.coef, two_step.cov[0]], [[0.2818182], [0.0057851]], atol=1e-7)
    steps = [LINE.alternate(sweeps=k) for k in (1, 2, 3)]
    assert_allclose([step.coef[0] for step in steps], [0.2818182, 0.4739669, 0.6049775], atol=1e-7)
    limit = LINE.alternate()
    assert_allclose([limit.coef[0], limit.nuisance[0], LINE.rate], [31 / 35, 9 / 7, 15 / 22])
    assert limit.converged
    assert not steps[2].converged
    assert_allclose(LINE.swapped().partial(1).coef, 1)


def test_efficient_score_and_information(data):
    X, Z, y = data
    model = partitioned(X, y, nuisance=Z, intercept=False, sigma=2)
    residual, joint = X - Z @ pinv(Z) @ X, np.hstack([X, Z])
    assert_allclose(model.projection, pinv(Z) @ X)
    assert_allclose(model.orthogonalised, residual)
    assert_allclose(inv(model.efficient_information), 4 * inv(joint.T @ joint)[:2, :2])
    assert_allclose(model.profile().score([1, 2]), residual.T @ (y - X @ [1, 2]) / 4)
    squares = [
        es.lm(*given, intercept=False).deviance for given in [(Z, y - X @ [1, 2]), (joint, y)]
    ]
    assert_allclose(2 * model.profile().excess([1, 2]), (squares[0] - squares[1]) / 4)
    assert_allclose(model.profile().threshold(), stats.chi2.isf(0.05, 2))


def test_profile_is_the_joint_fit_even_if_the_nuisance_is_deficient(data, rng):
    X, Z, y = data
    weights = rng.uniform(1, 2, 20)
    joint = es.lm(np.hstack([X, Z]), y, weights)
    fit = partitioned(X, y, nuisance=np.hstack([Z * 1e9, Z[:, :1]]), weights=weights).profile()
    assert_allclose(
        [fit.coef, fit.se, fit.pvalues], [a[1:3] for a in (joint.coef, joint.se, joint.pvalues)]
    )
    assert_allclose(fit.threshold(), 2 * stats.f.isf(0.05, 2, 14))


def test_a_linear_function_as_the_target(data):
    total = partitioned(np.eye(6), Y, of=np.ones(6), intercept=False, sigma=3).profile()
    assert_allclose([total.coef[0], total.cov[0, 0]], [21, 54])
    X, Z, y = data
    U, P = np.hstack([X, Z]), np.array([[1, 2, 0, 0, 1], [0, 1, 1, 0, -3]])
    units = np.array([1e-6, 1, 1e6, 1, 1])
    fit = partitioned(U * units, y, of=P * units, intercept=False, sigma=1).profile()
    cov, coef = inv(U.T @ U), pinv(U) @ y
    assert_allclose(fit.coef, P @ coef)
    assert_allclose(fit.cov, P @ cov @ P.T)
    restricted = coef - cov @ P.T @ inv(P @ cov @ P.T) @ (P @ coef - [1, 2])
    assert_allclose(
        es.regression.misspecified(U, y, intercept=False).constrained(P, [1, 2]), restricted
    )


def test_profile_set_under_wrong_noise(data):
    X, Z, y = data
    cov, residual = 0.6 ** np.abs(np.arange(20) - np.arange(20)[:, None]), X - Z @ pinv(Z) @ X
    fit = partitioned(X, y, nuisance=Z, intercept=False, true_covariance=cov, sigma=2).profile()
    assert_allclose(fit.cov, pinv(residual) @ cov @ pinv(residual).T)
    weights = np.linalg.eigvals(pinv(residual) @ cov @ residual).real / 4
    assert_allclose(fit.form.law.weights, np.sort(weights))


@pytest.mark.parametrize("weighted", [False, True])
def test_estimators_against_their_matrices(data, rng, weighted):
    X, Z, y = data
    root = rng.uniform(1, 2, 20) if weighted else np.ones(20)
    model = partitioned(X, y, nuisance=Z, intercept=False, sigma=2, weights=root**2)
    Xp, Zp = (pinv(A * root[:, None]) * root for A in (X, Z))
    theta, eta, start, M = [1, 2], [3, 4, 5], np.array([0.5, -1]), rng.normal(size=(3, 20))
    sweep, carry = Xp - Xp @ Z @ Zp, Xp @ Z @ Zp @ X
    cases = [
        (model.partial([1, 0, 2]), Xp, -Xp @ Z @ [1, 0, 2]),
        (model.plug_in([1, 0, 2]), Xp, -Xp @ Z @ [1, 0, 2]),
        (model.plug_in(matrix=M), Xp - Xp @ Z @ M, 0),
        (model.two_step(start), sweep, carry @ start),
        (model.alternate(start, sweeps=2), sweep + carry @ sweep, carry @ carry @ start),
    ]
    for fit, S, constant in cases:
        assert_allclose(fit.matrix, S)
        assert_allclose(
            [fit.coef, fit.target(y), Xp @ (y - Z @ fit.nuisance)], [S @ y + constant] * 3
        )
        assert_allclose(fit.cov, 4 * S / root**2 @ S.T)
        assert_allclose(fit.bias(theta, eta), S @ (X @ theta + Z @ eta) + constant - theta)
    joint = model.plug_in(matrix=(pinv(np.hstack([X, Z]) * root[:, None]) * root)[2:])
    for fit in (joint, model.alternate(start)):
        assert_allclose(fit.coef, model.profile().coef)
        assert_allclose(fit.cov, model.profile().cov)
    assert_allclose(es.estimation.delta_method(joint, np.sum).cov, joint.cov.sum())


def test_slow_and_immediate_convergence():
    slow = partitioned(T + 60, Y, of="x1", sigma=1)
    assert_allclose(slow.alternate(tolerance=1e-6).coef, 31 / 35, rtol=1.01e-6)
    assert partitioned(T - 2.5, Y, of="x1", sigma=1).alternate(7).sweeps == 1
    with pytest.raises(es.ConvergenceError, match="gives its limit"):
        partitioned(T + 1e6, Y, of="x1", sigma=1).alternate()


def test_formulas_and_factors(rng):
    frame = pd.DataFrame({"g": list("abc") * 7, "x": rng.normal(size=21), "y": rng.normal(size=21)})
    joint = es.lm("y ~ x + g", data=frame)
    by_term = partitioned("y ~ x + g", data=frame, of="g")
    assert (by_term.names, by_term.nuisance_names) == (["g[b]", "g[c]"], ["intercept", "x"])
    assert_allclose(by_term.profile().wald_test(np.eye(2)).pvalue, joint.wald_test("g").pvalue)
    apart = partitioned(frame[["x"]], frame.y, nuisance=frame[["g"]])
    assert_allclose(apart.profile().se, joint.se[1])
    assert "two-step" in str(apart.two_step().summary())


def test_errors():
    tied = partitioned(T, Y, nuisance=2 * T + 1, sigma=1)
    assert_allclose([tied.partial().coef[0], tied.rate], [68 / 55, 1])
    for call in (tied.profile, tied.alternate):
        with pytest.raises(ValueError, match="x1 is not identified"):
            call()
    with pytest.raises(ValueError, match="nuisance has 5 rows, but X has 6"):
        partitioned(T, Y, nuisance=T[1:])
    with pytest.raises(ValueError, match="start has 2 entries"):
        LINE.two_step([1, 2])
    with pytest.raises(ValueError, match="do not estimate sigma"):
        partitioned(T, 2 * T, of="x1").profile()
    with pytest.raises(TypeError, match="either of="):
        partitioned(T, Y)


def test_rows_that_the_nuisance_lacks(data):
    X, Z, y = data
    Z[3, 1], X[5, 0] = np.nan, np.nan
    expected = es.lm(np.hstack([X, Z]), y, nan_policy="omit").coef[1:3]
    assert_allclose(partitioned(X, y, nuisance=Z, nan_policy="omit").profile().coef, expected)
    masked = partitioned(np.ma.masked_invalid(X), y, nuisance=np.ma.masked_invalid(Z))
    assert_allclose(masked.profile().coef, expected)
    with pytest.raises(ValueError, match=r"nuisance\[3, 1\] is nan"):
        partitioned(X[:, 1], y, nuisance=Z)
