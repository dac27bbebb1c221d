"""Dask arrays and memory maps give the in-memory fit, without being loaded."""

import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es
from estimand._core import chunks

from support import quietly, simulate_glm

ROWS = (700, 0, 1, 1299, 1000)


def lazy(array):
    return da.from_array(array, (ROWS, *array.shape[1:]))


def assert_same(found, expected, rtol=1e-10):
    assert (found.status, found.rank, found.n_obs) == (
        expected.status,
        expected.rank,
        expected.n_obs,
    )
    for name in ("coef", "deviance", "null_deviance", "loglik"):
        # A coefficient on the boundary is 0 but for one rounding, which has no relative error.
        atol = 1e-15 * (name == "coef" and expected.status == "boundary")
        assert_allclose(getattr(found, name), getattr(expected, name), rtol, atol, err_msg=name)
    # A fit keeps the information of its last step but one, where that holds to nine digits.
    assert_allclose(found.se, expected.se, rtol=max(rtol, 1e-9))
    assert_allclose(found.fitted, expected.fitted, rtol=rtol, atol=1e-13)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", None),
        ("binomial", None),
        ("binomial", "probit"),
        ("poisson", None),
        ("gamma", "log"),
    ],
)
def test_every_family_with_its_vectors(family, link, rng):
    X, y = simulate_glm(rng, family, (3000, 4))
    options = {"family": family, "link": link, "frequencies": rng.integers(3, size=3000)}
    weights, offset = rng.integers(1, 3, 3000), rng.normal(0, 0.1, 3000)
    expected = es.glm(X, y, weights=weights, offset=offset, **options)
    found = es.glm(lazy(X), da.from_array(y, 999), weights=lazy(weights), offset=offset, **options)
    assert_same(found, expected)
    assert_allclose(found.predict(lazy(X), offset).compute(), expected.fitted)


def test_least_squares_and_what_follows_a_fit(rng):
    X, y = simulate_glm(rng, "gaussian", (3000, 3))
    X += [1e6, 0, 0]
    expected, found = es.lm(X, y), es.lm(da.from_array(X, (500, 1)), lazy(y[:, None]))
    assert_same(found, expected)
    cluster = np.arange(3000) % 7
    for method in (
        lambda fit: fit.r2,
        lambda fit: fit.robust_cov(),
        lambda fit: fit.robust_cov("hc2", cluster=cluster),
        lambda fit: fit.residuals("standardized"),
        lambda fit: fit.likelihood_ratio_test([0, 0, 1, 1]).statistic,
        lambda fit: pickle.loads(pickle.dumps(fit)).predict(X[:5]),
    ):
        assert_allclose(method(found), method(expected), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    "case", ["aliased", "separated", "nearly aliased", "firth", "theta", "penalty", "wall"]
)
def test_the_careful_paths(case, rng):
    X, y = simulate_glm(rng, "poisson", (3000, 3))
    options = {"family": "poisson"}
    if case in ("aliased", "nearly aliased"):
        X[:, 2] = X[:, 0] + X[:, 1] + (case != "aliased") * 1e-5 * X[:, 2]
    elif case == "separated":
        X[:, 2] = (y == 0) & (X[:, 2] > 2)
    elif case == "wall":
        X, options = np.abs(X[:, 0]).round(), options | {"link": "identity"}
        y = rng.poisson(X)
    else:
        y = rng.poisson(y + 0.5)
        options |= {
            "firth": {"firth": True},
            "theta": {"family": "negative_binomial"},
            "penalty": {"penalty": 50},
        }[case]
    with dask.config.set(scheduler="synchronous"):
        assert_same(quietly(es.glm, lazy(X), y, **options), quietly(es.glm, X, y, **options), 1e-7)
        if "aliased" in case:
            assert_same(quietly(es.lm, lazy(X), y), quietly(es.lm, X, y), 1e-7)


def test_missing_rows_and_unknown_lengths(rng):
    X, y = simulate_glm(rng, "binomial", (3000, 2))
    X[[5, 700, 2500], 1] = y[17] = np.nan
    options = {"family": "binomial", "nan_policy": "omit"}
    expected, found = es.glm(X, y, **options), es.glm(lazy(X), lazy(y), **options)
    assert_same(found, expected)
    cluster = np.arange(3000) // 30
    assert_allclose(found.robust_cov(cluster=cluster), expected.robust_cov(cluster=cluster))
    kept = da.isfinite(lazy(X).sum(axis=1) + lazy(y))
    filtered = lazy(X)[kept]
    assert_same(es.glm(filtered, lazy(y)[kept], family="binomial"), expected)
    assert np.isnan(filtered.shape[0])


def test_errors_name_the_row(rng):
    X, y = simulate_glm(rng, "poisson", (3000, 2))
    X[2010, 1] = np.nan
    with pytest.raises(ValueError, match=r"starts at row 2000, X\[10, 1\] is nan"):
        es.glm(lazy(X), y, family="poisson")
    with pytest.raises(ValueError, match="a batch of models needs X in memory"):
        es.glm(lazy(X), [y, y], family="poisson")


def test_worker_processes_give_the_same_bits_as_threads(client, rng):
    X, y = simulate_glm(rng, "binomial", (3000, 4))

    def results():
        fit = es.glm(lazy(X), lazy(y), family="binomial")
        return [*fit.cov.flat, *es.lm(lazy(X), y).coef, *es.quantile(lazy(X), [0.1, 0.5])]

    expected = results()
    with dask.config.set(scheduler=client):
        assert_array_equal(results(), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ">f8"])
@pytest.mark.parametrize("source", ["map", "dask"])
def test_the_data_are_never_loaded_whole(source, dtype, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(chunks, "LARGE_BYTES", 0)
    monkeypatch.setattr(chunks, "_BYTES_PER_CHUNK", 1 << 18)
    X, y = simulate_glm(rng, "binomial", (200_000, 20))
    np.save(tmp_path / "X.npy", X := X.astype(dtype))
    stored = np.load(tmp_path / "X.npy", mmap_mode="r")
    stored = stored if source == "map" else da.from_array(X, (10_000, 20), name=False)
    expected = es.glm(X, y, family="binomial")
    with dask.config.set(num_workers=2):
        tracemalloc.start()
        found = es.glm(stored, y, family="binomial", workers=2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.size * 8 / 2
    assert_same(found, expected)


def test_a_pass_computes_each_chunk_once(rng):
    calls = []
    X = da.from_array(rng.normal(size=(3000, 2)), (1000, 2))
    X = X.map_blocks(lambda block: calls.append(1) or block, meta=np.empty((0, 0)))
    es.lm(X * 2, da.sin(X.sum(axis=1)))
    assert len(calls) <= 3 * 6
