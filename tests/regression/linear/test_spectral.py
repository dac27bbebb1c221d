import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.linalg import circulant
from scipy.sparse.linalg import LinearOperator

import estimand as es
from estimand.regression import Cutoff, Taper, Tikhonov, inverse_problem, sequence_model, spectrum

X = np.vander(np.arange(6.0), 2, increasing=True)
Y = np.array([1, 3, 2, 5, 4, 6])
J = np.arange(1, 51)
SMALL = spectrum(X, Y, intercept=False, sigma=1)


def close(actual, printed, digits=7):
    assert_allclose(actual, printed, rtol=0, atol=10.0**-digits)


def blur(n, width=0.03):
    t = np.linspace(0, 1, n)
    return np.exp(-np.abs(t - t[:, None]) / width) / (2 * n * width), np.sin(7 * t) + t


def test_spectral_form():
    V = SMALL.directions
    assert_allclose(V.T @ V, np.eye(2), atol=1e-14)
    assert_allclose(SMALL.eigenvalues, np.linalg.eigvalsh(X.T @ X)[::-1])
    assert_allclose(SMALL.z, V.T @ X.T @ Y)
    assert_allclose([V @ (SMALL.z / SMALL.eigenvalues), SMALL.fit().coef], [[9 / 7, 31 / 35]] * 2)


def test_ridge_risk():
    fit = es.ridge(X, Y, 1, intercept=False, sigma=1)
    assert_allclose(fit.coef, np.array([156, 161]) / 167)
    close(fit.risk([1, 1])[1:], [0.0625695, 0.2469074])
    close(SMALL.risk(Tikhonov(1), [1, 1], loss="prediction").total, 1.5108824)
    assert_allclose(fit.target([1, 1]), 1 - np.linalg.solve(X.T @ X + np.eye(2), [1, 1]))


def test_a_larger_penalty_can_lower_the_bias():
    design = [[1, 1], [0, 1]]
    for penalty, bias in (([0, 1], 0.5), (1, 0.2)):
        form = spectrum(design, penalty=penalty, intercept=False, sigma=1)
        assert_allclose(form.risk(Tikhonov(1), [0, 1]).squared_bias, bias)


@pytest.mark.parametrize(("n", "p"), [(40, 5), (6, 9)])
def test_risk_under_a_wrong_model(rng, n, p):
    design, weights, mean = rng.normal(2, 1, (n, p)), rng.uniform(1, 2, n), rng.normal(size=n)
    root, truth = rng.normal(size=(p - 1, p)), rng.normal(size=p + 1)
    form = spectrum(design, penalty=root.T @ root, weights=weights, sigma=0.5)
    full = np.insert(design, 0, 1, axis=1)
    S = np.linalg.solve(
        full.T * weights @ full + 3 * np.pad(root.T @ root, (1, 0)), full.T * weights
    )
    for f, given in ((mean, mean), (full @ truth, None)):
        risk = form.risk(Tikhonov(3), truth, mean=given)
        assert_allclose(risk[1:], [((S @ f - truth) ** 2).sum(), (S**2 / weights).sum() / 4])
        risk = form.risk(Tikhonov(3), truth, mean=given, loss="prediction")
        variance = weights @ ((full @ S) ** 2 / weights).sum(axis=1) / 4
        assert_allclose(risk[1:], [weights @ (full @ S @ f - f) ** 2, variance])


def test_penalised_likelihood_set():
    fit = SMALL.fit(Tikhonov(1))
    region = fit.confidence_set()
    close([*region.form.law.weights, fit.edf], [0.6393583, 0.9833962, 1.6227545])
    close(region.threshold, 4.917672, 6)
    # The usual bound, edf + 6 x, has 1 in place of the largest weight.
    spared = 6 * np.log(20) * (1 - fit.filter_weights.max())
    close(fit.confidence_set(0.95, "variance").threshold + spared, 19.597148, 6)
    assert_allclose(fit.confidence_set(radius=2).threshold, (region.threshold**0.5 + 2) ** 2)


@pytest.mark.parametrize("filter", [Tikhonov(4), Taper(3), Cutoff(1)], ids=repr)
@pytest.mark.parametrize("noise", ["known", "estimated", "correlated"])
def test_coverage(rng, filter, noise):
    design, truth = rng.normal(size=(8, 3)), np.array([1, 2, -1, 3])
    cov = 4 * (0.7 if noise == "correlated" else 0) ** np.abs(J[:8] - J[:8, None])
    y = rng.multivariate_normal(1 + design @ truth[1:], cov, 40_000)
    fits = spectrum(design, y, sigma=None if noise == "estimated" else 2).fit(filter)
    options = {"true_covariance": cov} if noise == "correlated" else {}
    region, target = fits[0].confidence_set(0.9, **options), fits[0].target(truth)

    def covered(region, point):
        distances = region.statistic(region.centre + fits.coef - point)
        return np.mean(distances * (fits.sigma[0] / fits.sigma) ** 2 <= region.threshold)

    assert abs(covered(region, target) - 0.9) < 0.006
    assert covered(fits[0].confidence_set(0.9, radius=14**0.5, **options), truth) > 0.894
    assert list(region.contains([region.centre, region.centre + 100])) == [True, False]


def test_sobolev_ball():
    fit = SMALL.fit_within(1)
    close(fit.lam, 12.473933, 6)
    close(fit.coef, [0.3885944, 0.9214089])
    assert SMALL.fit_within(2).lam == 0


def test_sobolev_ball_against_an_optimiser(rng):
    design, y, smooth = rng.normal(size=(5, 8)), rng.normal(size=(2, 5)), J[:8] ** 2.0
    fits = spectrum(design, y, penalty=smooth, intercept=False).fit_within(0.3)
    ball = {"type": "ineq", "fun": lambda b: 0.09 - smooth @ b**2}
    best = optimize.minimize(
        lambda b: ((y[1] - design @ b) ** 2).sum(), np.zeros(8), constraints=ball, tol=1e-13
    )
    assert_allclose(fits.coef[1], best.x, atol=1e-6)
    assert_allclose(fits.coef**2 @ smooth, 0.09)


@pytest.mark.parametrize("rows", [None, 60, 300])
def test_projection_and_taper(rng, rows):
    model = sequence_model(eigenvalues=np.ones(50), sigma=0.15)
    if rows:
        model = inverse_problem(np.linalg.qr(rng.normal(size=(rows, 50)))[0], sigma=0.15)
    for loss in ("estimation", "prediction"):
        best = model.oracle(Cutoff(), 1 / J, loss=loss)
        close([best.parameter, best.risk], [6, 0.2687438])
        close(model.risk(Taper(10), 1 / J, loss=loss).total, 0.2394900)
        close(model.oracle(truth=1 / J, loss=loss).risk, 0.2046819)
    assert_allclose(model.risk(Taper(6, power=0), 1 / J), model.risk(Cutoff(6), 1 / J))


def test_penalty_weights_are_ridge(rng):
    z, g = rng.normal(size=5), rng.uniform(0, 3, 5)
    expected = es.ridge(np.eye(5), z, 0.3**2, penalty=g**2, intercept=False).coef
    assert_allclose(sequence_model(z).fit(1 / (1 + 0.3**2 * g**2)).coef, expected)


def test_spectral_cut_off(rng):
    left, right = stats.ortho_group.rvs(50, 2, random_state=rng)
    models = [
        (sequence_model(eigenvalues=1 / J**2, sigma=0.02), 1 / J),
        (inverse_problem(left / J @ right.T, sigma=0.02), right @ (1 / J)),
    ]
    for model, truth in models:
        best = model.oracle(Cutoff(), truth)
        close(
            [best.parameter, best.risk, model.oracle(truth=truth).risk], [7, 0.1693357, 0.1372798]
        )
    A, y = left / J @ right.T, rng.normal(size=50)
    expected = np.linalg.solve(A.T @ A + 0.01 * np.eye(50), A.T @ y)
    assert_allclose(inverse_problem(A, y).fit(1 / (1 + 0.01 * J**2)).coef, expected)


def test_the_oracle_with_overlapping_directions(rng):
    form = spectrum(rng.normal(size=(12, 4)), penalty=[1, 4, 9, 16], sigma=1)
    truth = rng.normal(size=5)
    search = optimize.minimize(
        lambda a: form.risk(a, truth).total, np.full(4, 0.5), bounds=[(0, 1)] * 4, tol=1e-14
    )
    assert_allclose(form.oracle(truth=truth).risk, search.fun)


@pytest.mark.parametrize("loss", ["estimation", "prediction"])
@pytest.mark.parametrize("penalty", [1, J[:10]], ids=["plain", "weighted"])
def test_risk_estimates_are_unbiased(rng, loss, penalty):
    A, truth = blur(10, 0.2)
    y = A @ truth + 0.1 * rng.normal(size=(20_000, 10))
    model, filter = inverse_problem(A, y, penalty=penalty, sigma=0.1), Tikhonov([0.001, 0.1, 1])
    scores, risk = model.fit(filter, f"{loss}_risk").scores, model.risk(filter, truth, loss=loss)
    assert (np.abs(scores.mean(axis=0) - risk.total) < 4 * stats.sem(scores)).all()
    errors = model.fit(Tikhonov(0.1)).coef - truth
    losses = ((errors if loss == "estimation" else errors @ A.T) ** 2).sum(axis=1)
    assert abs(losses.mean() - risk.total[1]) < 4 * stats.sem(losses)


@pytest.mark.parametrize("filter", [Tikhonov(), Cutoff(), Taper()], ids=repr)
@pytest.mark.parametrize("sigma", [None, 0.05])
@pytest.mark.parametrize("severe", [False, True])
def test_default_tuning_is_near_the_oracle(rng, filter, sigma, severe):
    A, truth = blur(100)
    if severe:
        A = stats.norm.pdf(np.arange(100) - np.arange(100)[:, None], scale=3)
    model = inverse_problem(A, A @ truth + 0.05 * rng.normal(size=(400, 100)), sigma=sigma)
    losses = ((model.fit(filter).coef - truth) ** 2).sum(axis=1)
    assert losses.mean() < 3 * model.oracle(filter, truth, sigma=0.05).risk


def test_cross_validation_keeps_enough_residuals(rng):
    model = sequence_model(1 / J + 0.15 * rng.normal(size=(2000, 50)))
    assert model.fit(Cutoff(), "gcv").parameter.max() <= 45
    assert (model.fit(Cutoff(J), "gcv").parameter == 49).mean() > 0.05


def test_operators_need_only_products(rng):
    (A, truth), calls = blur(80), []
    y = A @ truth + 0.01 * rng.normal(size=80)
    whole = inverse_problem(A, y, sigma=0.01)
    expected, leading = whole.fit(Cutoff(9)), whole.directions[:, :9]
    operator = LinearOperator(A.shape, A.dot, A.T.dot, dtype=float)
    models = [
        inverse_problem(operator, y, rank=9, sigma=0.01),
        inverse_problem(scipy.sparse.csr_array(A), y, rank=9, sigma=0.01),
        inverse_problem(operator, y, basis=leading, sigma=0.01),
        inverse_problem(lambda f: calls.append(f) or A @ f, y, basis=leading, sigma=0.01),
    ]
    assert len(calls) == 9
    for model in models:
        fit = model.fit()
        assert_allclose(fit.coef, expected.coef)
        assert_allclose(fit.cov, expected.cov, atol=1e-14)
        assert_allclose(fit.fitted, A @ expected.coef)
        assert_allclose(
            fit.confidence_set().statistic(truth), expected.confidence_set().statistic(truth)
        )
        for loss in ("estimation", "prediction"):
            assert_allclose(fit.risk(truth, loss=loss), expected.risk(truth, loss=loss))


@pytest.mark.parametrize(("n", "rank"), [(64, 3), (64, 9), (200, 5)])
@pytest.mark.parametrize("unit", [1, 1e-30])
def test_repeated_singular_values_are_all_found(n, rank, unit):
    kernel = unit * np.exp(-(np.minimum(np.arange(n), n - np.arange(n)) ** 2) / 4)
    found = inverse_problem(circulant(kernel), rank=rank).eigenvalues
    assert_allclose(found, np.sort(np.abs(np.fft.fft(kernel)) ** 2)[::-1][:rank])


def test_a_single_precision_operator():
    fit = inverse_problem(scipy.sparse.csr_array(np.tri(50, dtype="f4")), 1 / J, rank=6).fit()
    assert_allclose(fit.coef, inverse_problem(np.tri(50), 1 / J).fit(Cutoff(6)).coef, atol=1e-13)


def test_galerkin_with_an_approximate_operator():
    (A, truth), rough = blur(40), blur(40, 0.04)[0]
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, 40), 5))[0]
    M = basis @ np.linalg.pinv(rough @ basis)
    risk = inverse_problem(rough, basis=basis, sigma=0.1).risk(truth=truth, mean=A @ truth)
    assert_allclose(risk[1:], [((M @ A @ truth - truth) ** 2).sum(), 0.01 * (M**2).sum()])
    assert risk.squared_bias > ((truth - basis @ basis.T @ truth) ** 2).sum()


def test_a_long_sequence_forms_no_matrix(rng):
    truth = 1 / np.arange(1, 200_001)
    fit = sequence_model(truth + 0.01 * rng.normal(size=len(truth)), sigma=0.01).fit(
        Cutoff([9, 99])
    )
    assert fit.parameter == fit.edf == 99
    assert_allclose(fit.se[[0, -1]], [0.01, 0])
    assert_allclose(fit.risk(truth).total, 99e-4 + (truth[99:] ** 2).sum())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SMALL.fit([1, 1, 1]), ValueError, "3 weights for 2 eigenvalues"),
        (lambda: SMALL.fit([1, 2]), ValueError, r"filter\[1\] is 2"),
        (lambda: SMALL.fit("ridge"), TypeError, "such as Tikhonov"),
        (lambda: spectrum(X, np.empty((0, 6))), ValueError, "is empty"),
        (lambda: inverse_problem(LinearOperator((6, 2), X.dot), rank=1), TypeError, "rmatvec"),
        (lambda: Cutoff(1.5), ValueError, "whole number"),
        (lambda: SMALL.risk(Cutoff(), [1, 2, 3]), ValueError, "truth has 3 entries"),
        (lambda: SMALL.risk(Cutoff(), mean=Y), TypeError, "estimation loss needs truth"),
        (lambda: spectrum(X[:, 1]).fit(), ValueError, "needs a response"),
        (lambda: spectrum(X[:, 1]).risk(truth=[1, 1]), ValueError, "sigma"),
        (lambda: inverse_problem(X.dot, Y), TypeError, "needs basis= or rank="),
        (lambda: inverse_problem(X, Y, basis=np.eye(3)), ValueError, "basis has shape"),
        (lambda: inverse_problem(X, Y, basis=np.ones((2, 2))).fit(), ValueError, "not identified"),
        (lambda: inverse_problem(X, Y, rank=2), ValueError, "rank must be less than 2"),
        (lambda: sequence_model(Y, [1, 2]), ValueError, "one entry for each"),
        (lambda: sequence_model(Y).fit(Cutoff(), "prediction_risk"), ValueError, "give sigma"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_large_operator_is_never_formed(rng):
    n = 200_000
    average = LinearOperator((n, n), lambda f: np.cumsum(f, axis=0) / n, dtype=float)
    basis = np.vander(np.linspace(-1, 1, n), 3)
    truth = basis @ [1, 2, 3]
    fit = inverse_problem(average, average @ truth + rng.normal(size=n), basis=basis, sigma=1).fit()
    assert_allclose(fit.risk(truth).total, (fit.se**2).sum())
    assert list(fit.confidence_set(0.9999).contains([truth, 1.1 * truth])) == [True, False]


def test_a_changed_design_is_noticed_without_a_response():
    design = X.copy()
    form = inverse_problem(design, sigma=1)
    design[0, 1] = 7
    with pytest.raises(ValueError, match="data have changed"):
        form.risk(mean=Y, loss="prediction")
