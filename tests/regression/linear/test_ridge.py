import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import hilbert
from scipy.sparse.linalg import aslinearoperator

import estimand as es

from support import every_holder

LAMS = np.array([0.01, 0.7, 30])
SHAPES = [(60, 4), (12, 8), (9, 8), (8, 8), (7, 30), (700, 170)]


def direct(X, y, penalty, weights=None):
    """Least squares on rows that carry the penalty; the intercept is free."""
    p, root = X.shape[1], np.sqrt(np.ones(len(y)) if weights is None else weights)
    values, vectors = np.linalg.eigh(penalty * np.eye(p) if np.ndim(penalty) < 2 else penalty)
    extra = np.insert((vectors * np.sqrt(values.clip(0))).T, 0, 0, axis=1)
    rows = np.vstack([np.insert(X, 0, 1, axis=1) * root[:, None], extra])
    return np.linalg.lstsq(rows, np.append(y * root, np.zeros(p)))[0]


def left_out(X, y, penalty, weights):
    errors = []
    for i in range(len(y)):
        coef = direct(X, y, penalty, np.where(np.arange(len(y)) == i, 0, weights))
        errors.append(y[i] - coef[0] - X[i] @ coef[1:])
    return weights @ np.square(errors) / np.count_nonzero(weights)


def problem(rng, n, p):
    X = rng.normal(3, 1, size=(n, p))
    return X, 5 + X @ rng.normal(size=p) + rng.normal(size=n)


def penalties(p):
    second = np.diff(np.eye(p), 2, axis=0)
    return {"plain": 1, "diagonal": np.arange(p) % 29, "differences": second.T @ second}


@pytest.mark.parametrize("kind", ["plain", "diagonal", "differences"])
@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_against_refits(rng, n, p, kind, weighted):
    (X, y), penalty = problem(rng, n, p), penalties(p)[kind]
    weights = np.append(0, rng.uniform(0.5, 2, n - 1)) if weighted else np.ones(n)
    options = {"penalty": penalty, "weights": weights if weighted else None}
    expected = [direct(X, y, lam * penalty, weights) for lam in LAMS]
    fit = es.ridge(X, y, LAMS, **options)
    assert_allclose(fit.path, expected, rtol=1e-7, atol=1e-8)
    assert_allclose(fit.coef, expected[fit.scores.argmin()], rtol=1e-7, atol=1e-8)
    if n < 100:
        assert_allclose(fit.scores, [left_out(X, y, lam * penalty, weights) for lam in LAMS])

    one, design = es.ridge(X, y, 0.7, sigma=2, **options), np.insert(X, 0, 1, axis=1)
    assert_allclose(one.coef, expected[1], rtol=1e-7, atol=1e-8)
    full = np.pad(0.7 * (penalty * np.eye(p) if np.ndim(penalty) < 2 else penalty), (1, 0))
    gram = design.T * weights @ design
    inverse = np.linalg.inv(gram + full)
    assert_allclose(one.edf, np.trace(inverse @ gram))
    assert_allclose(one.cov, 4 * inverse @ gram @ inverse, rtol=1e-6, atol=1e-7)
    assert_allclose(one.se**2, np.diag(one.cov))
    assert_allclose([one.fitted, one.predict(X)], [design @ expected[1]] * 2, atol=1e-9)
    assert_allclose(one.rss, weights @ (y - one.fitted) ** 2)
    region = one.confidence_set()
    assert_allclose(
        region.axes.T @ region.axes / region.threshold, 4 * inverse, rtol=1e-6, atol=1e-7
    )
    assert_allclose(region.metric.T @ region.metric, (gram + full) / 4, atol=1e-7)


def test_other_criteria(rng):
    X, y = problem(rng, 30, 5)
    design = np.insert(X, 0, 1, axis=1)
    solvers = [np.linalg.solve(design.T @ design + np.diag([0] + [a] * 5), design.T) for a in LAMS]
    edf = np.array([np.trace(s @ design) for s in solvers])
    rss = np.array([((y - design @ s @ y) ** 2).sum() for s in solvers])
    assert_allclose(es.ridge(X, y, LAMS, "GCV").scores, 30 * rss / (30 - edf) ** 2)
    least = es.lm(X, y)
    mallows = rss + least.sigma**2 * (2 * edf - 30)
    assert_allclose(es.ridge(X, y, LAMS, "prediction_risk").scores, mallows)
    assert_allclose(es.ridge(X, y, 3).sigma, least.sigma)


def precise(X, y, lam):
    with mpmath.workdps(120):
        design = mpmath.matrix(np.insert(X, 0, 1, axis=1).tolist())
        matrix = design.T * design + mpmath.diag([0] + [lam] * X.shape[1])
        return np.array(mpmath.lu_solve(matrix, design.T * mpmath.matrix(y.tolist())), dtype=float)


HARD = {
    "units": lambda X: X * np.geomspace(1e-8, 1e8, X.shape[1])[::-1].take([2, 0, 5, 1, 4, 3]),
    "offset": lambda X: X + 1e9,
    "collinear": lambda X: X[:, :1] + 1e-6 * X,
    "powers": lambda X: X[:, :1] ** np.arange(1, 7),
}


@pytest.mark.parametrize("n", [5, 10, 40])
@pytest.mark.parametrize("change", HARD.values(), ids=HARD)
def test_hard_designs(rng, change, n):
    X, y = problem(rng, n, 6)
    X, grid = change(X), [1e-12, 1e-4, 1e3]
    expected = np.array([precise(X, y, lam).ravel() for lam in grid])
    scale = np.append(1e-300, X.std(axis=0))
    for actual in (es.ridge(X, y, grid).path, [es.ridge(X, y, lam).coef for lam in grid]):
        sizes = np.abs(expected * scale).max(axis=1, keepdims=True)
        assert (np.abs(actual - expected) * scale < 1e-8 * sizes).all()
        assert_allclose(np.array(actual)[:, 0], expected[:, 0], rtol=1e-7)


def test_units_of_the_whole_problem(rng):
    X, y = problem(rng, 40, 5)
    fit, scaled = es.ridge(X, y), es.ridge(X * 1e-60, y * 1e70, weights=np.full(40, 1e10))
    assert_allclose(scaled.lam, fit.lam * 1e-110)
    assert_allclose(scaled.coef, fit.coef * [1e70, *[1e130] * 5])


def test_a_nearly_exact_fit_keeps_its_residuals(rng):
    X = rng.normal(size=(200, 3))
    y = X @ [1, 2, 3] + 1e-9 * rng.normal(size=200)
    assert_allclose(es.ridge(X, y, 0).sigma, es.lm(X, y).sigma, rtol=1e-5)


@pytest.mark.parametrize("n", [6, 50])
def test_dependent_and_constant_columns(rng, n):
    X, y = problem(rng, n, 2)
    X = np.column_stack([X, X.sum(axis=1), np.full(n, 0.1), np.zeros(n)])
    fit = es.ridge(X, y, LAMS)
    assert_allclose(fit.path, [direct(X, y, lam) for lam in LAMS], atol=1e-10)
    assert_allclose(fit.scores, [left_out(X, y, lam, np.ones(n)) for lam in LAMS])
    assert_allclose(es.ridge(X, y, 1e-20).edf, 3)
    with pytest.raises(ValueError, match="not identified without a penalty: X has rank 3"):
        es.ridge(X, y, 0)
    with pytest.raises(ValueError, match="x4 is not identified: X and the penalty share"):
        es.ridge(X, y, 1, penalty=[1, 1, 1, 0, 1])


def test_degenerate_data():
    assert_allclose(es.ridge([[1, 2]], [3], 1).coef, [3, 0, 0])
    assert_allclose(es.ridge([1, 2, 4], [1, 2, 6], 1e308, penalty=10).coef, [3, 0], atol=1e-300)
    assert_allclose(es.ridge(np.ones(5), [1, 2, 3, 4, 5]).coef, [3, 0])
    assert_allclose(es.ridge(np.empty((5, 0)), [1, 2, 3, 4, 5]).coef, [3])
    assert_allclose(es.ridge(np.arange(9), np.full(9, 2.5)).coef, [2.5, 0])
    assert_array_equal(es.ridge(np.zeros(9), np.arange(9), intercept=False).coef, [0])


@pytest.mark.parametrize(("n", "p"), [(20, 3), (6, 9)])
def test_frequencies_are_repeated_rows(rng, n, p):
    (X, y), counts = problem(rng, n, p), np.arange(n) % 3
    fit = es.ridge(X, y, LAMS, frequencies=counts)
    long = es.ridge(X.repeat(counts, axis=0), y.repeat(counts), LAMS)
    for name in ("scores", "coef", "edf", "rss"):
        assert_allclose(getattr(fit, name), getattr(long, name))


@pytest.mark.parametrize("n", [8, 90])
def test_frames_formulas_and_sparse_input(rng, n):
    frame = pd.DataFrame({"g": np.resize(list("abcd"), n), "x": rng.normal(9, 1, n)})
    frame["y"], frame["o"] = rng.normal(size=(2, n))
    X = np.column_stack([frame.g.to_numpy()[:, None] == ["b", "c", "d"], frame.x])
    dense = es.ridge(X, frame.y - frame.o, LAMS)
    fits = [
        es.ridge("y ~ g + x", lam=LAMS, data=frame, offset="o"),
        es.ridge(frame[["g", "x"]], frame.y, LAMS, offset=frame.o),
        es.ridge(scipy.sparse.csr_array(X), frame.y, LAMS, offset=frame.o),
    ]
    for fit in fits:
        assert_allclose(fit.coef, dense.coef)
        assert_allclose(fit.scores, dense.scores)
        assert_allclose(fit.fitted, dense.fitted + frame.o)
    assert fits[0].names == ["intercept", "g[b]", "g[c]", "g[d]", "x"]
    assert_allclose(fits[0].predict(frame[:3]), fits[0].fitted[:3])
    assert "g[c]" in str(fits[0].summary())


@every_holder
def test_any_holder(rng, hold):
    X, y = rng.integers(9, size=(25, 3)).astype(float), rng.integers(9, size=25).astype(float)
    assert_allclose(es.ridge(hold(X), hold(y), LAMS).path, es.ridge(X, y, LAMS).path)


@pytest.mark.parametrize("n", [6, 40])
def test_correlated_errors(rng, n):
    X, y = problem(rng, n, 7)
    cov = 0.6 ** np.abs(np.arange(n) - np.arange(n)[:, None])
    design = np.insert(X, 0, 1, axis=1)
    weighted = np.linalg.solve(cov, design).T
    expected = np.linalg.solve(weighted @ design + np.diag([0] + [2] * 7), weighted @ y)
    for lam in (2, [2]):
        fit = es.ridge(X, y, lam, "gcv", covariance=cov)
        assert_allclose(fit.coef, expected)
        assert_allclose(fit.fitted, design @ expected)
    with pytest.raises(ValueError, match="does not apply to correlated errors"):
        es.ridge(X, y, LAMS, covariance=cov)


@pytest.mark.parametrize("lam", [0.5, LAMS, None], ids=["one", "grid", "default"])
@pytest.mark.parametrize("shape", [(30, 3), (6, 9), (2, 3, 30, 3)])
def test_batches(rng, lam, shape):
    X = rng.normal(size=shape)
    y = X.sum(axis=-1) * rng.random((2, 3, 1)) + rng.normal(size=(2, 3, shape[-2]))
    fits, new = es.ridge(X, y, lam), rng.normal(size=(4, shape[-1]))
    alone = es.ridge(X if X.ndim == 2 else X[1, 2], y[1, 2], lam)
    for name in ("coef", "lam", "edf", "cov", "se", "sigma", "fitted"):
        assert_allclose(getattr(fits, name)[1, 2], getattr(alone, name))
        assert_allclose(getattr(fits[1, 2], name), getattr(alone, name))
    assert_allclose(fits[1, 2].path, alone.path, atol=1e-12)
    assert_allclose(fits.predict(new)[1, 2], alone.predict(new))


def test_a_batch_with_missing_responses(rng):
    X, y = problem(rng, 9, 2)
    y = np.where(np.eye(9)[:2], np.nan, y)
    fits, alone = (es.ridge(X, given, LAMS, nan_policy="omit") for given in (y, y[1]))
    assert_allclose(fits.scores[1], alone.scores)
    assert_allclose(fits.fitted[1], np.insert(alone.fitted, 1, np.nan))


def test_the_same_bits_for_any_workers(rng):
    X, y = problem(rng, 30_000, 20)
    X[:, 0] = X[:, 1] + 1e-5 * X[:, 0]
    one, three = (es.ridge(X, y, LAMS, workers=workers) for workers in (1, 3))
    assert_array_equal(one.scores, three.scores)
    assert_array_equal(one.coef, three.coef)
    assert_allclose(one.coef, direct(X, y, one.lam), rtol=1e-8)


@pytest.mark.parametrize(("n", "p"), [(30, 3), (6, 9)])
def test_pickling_and_changed_data(rng, n, p):
    X, y = problem(rng, n, p)
    fit = es.ridge(X, y, 2)
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.predict(X), fit.fitted)
    assert str(copy.summary()) == str(fit.summary())
    with pytest.raises(ValueError, match="leaves the data behind"):
        _ = copy.fitted
    X[2, 1] += 1
    with pytest.raises(ValueError, match="data have changed"):
        _ = fit.fitted


def test_missing_values_and_the_delta_method(rng):
    X, y = problem(rng, 30, 2)
    X[4, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[4, 1\] is nan"):
        es.ridge(X, y, 1)
    fit = es.ridge(X, y, 1, nan_policy="omit")
    assert_allclose(fit.coef, direct(np.delete(X, 4, 0), np.delete(y, 4), 1))
    total = es.estimation.delta_method(fit, np.sum)
    assert_allclose(total.cov.item(), fit.cov.sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": [1, -1]}, r"lam\[1\] is -1"),
        ({"lam": []}, "lam must be a number or a grid"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"penalty": [[1, 2], [2, 1]]}, "penalty must be positive semidefinite"),
        ({"penalty": np.eye(3)}, r"penalty must be a number or have shape \(2,\)"),
        ({"y": np.ones(3)}, "must match the 9 rows"),
        ({"y": 1e-170 * np.arange(9)}, "y varies by 4e-170"),
        ({"weights": np.zeros(9)}, "no observations with positive weight"),
        ({"X": np.full((9, 2), 1e200) * np.arange(9)[:, None]}, "overflow"),
    ],
)
def test_errors(rng, options, message):
    X, y = problem(rng, 9, 2)
    with pytest.raises(ValueError, match=message):
        es.ridge(**{"X": X, "y": y} | options)


@pytest.mark.parametrize("intercept", [False, True])
def test_products_alone(rng, intercept):
    X = scipy.sparse.random_array((60, 700), density=0.02, format="csr", rng=rng)
    X = scipy.sparse.hstack([X, rng.normal(4, 1, (60, 1))], format="csr")
    y, offset = rng.normal(size=(2, 60)), rng.normal(size=60)
    options = {"weights": np.arange(60), "penalty": rng.uniform(1, 2, 701), "intercept": intercept}
    expected = es.ridge(X.toarray(), y, 0.5, **options)
    for given in (X, aslinearoperator(X)):
        fit = pickle.loads(pickle.dumps(es.ridge(given, y, 0.5, **options)))
        assert_allclose(fit.coef, expected.coef, atol=1e-9)
        assert_allclose(fit.predict(given), expected.fitted, atol=1e-8)
        assert fit.names == expected.names
        shifted = es.ridge(given, y + offset, 0.5, offset=offset, **options)
        assert_allclose(shifted.coef, expected.coef, atol=1e-9)
    assert_allclose(es.ridge(X, y, 0.5, **options).edf, expected.edf)
    assert_allclose(es.ridge(X, y, 1e-14).coef, es.ridge(X.toarray(), y, 1e-14).coef, atol=1e-9)


def test_what_an_operator_refuses(rng):
    X, y = problem(rng, 9, 20)
    operator, y[3] = aslinearoperator(X), np.nan
    fit = es.ridge(operator, y, 1, nan_policy="omit")
    assert_allclose(fit.coef, direct(np.delete(X, 3, 0), np.delete(y, 3), 1))
    tall = es.ridge(aslinearoperator(X.T), X[0], 1)
    assert_allclose(tall.coef, direct(X.T, X[0], 1), atol=1e-8)
    with pytest.raises(ValueError, match="needs the spectrum"):
        _ = fit.edf
    with pytest.raises(ValueError, match="takes one lam"):
        es.ridge(operator, y, LAMS)
    with pytest.raises(es.ConvergenceError, match="raise it"):
        es.ridge(aslinearoperator(hilbert(30)), np.arange(30) % 2, 1e-30)
