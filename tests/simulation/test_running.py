import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import stats

import estimand as es

import experiments
from support import quietly

GRID = {"n": [8, 20]}


@pytest.fixture(params=["threads", "thread pool", "process pool", "dask"])
def place(request):
    if request.param == "threads":
        yield {"workers": 3}
    elif request.param == "dask":
        yield {"executor": request.getfixturevalue("client")}
    elif request.param == "thread pool":
        with ThreadPoolExecutor(2) as pool:
            yield {"executor": pool}
    else:
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield {"executor": pool}


def test_the_same_bits_everywhere_and_no_nested_threads(place):
    def both(**options):
        options |= {"grid": GRID, "rng": 1}
        plain = quietly(es.simulate, experiments.regression, 150, **options)
        batch = es.simulate(experiments.regressions, 150, batched=True, block_size=40, **options)
        return plain.values, plain.failures, batch.values

    here = both()
    assert here[1]
    assert_equal(both(**place), here)
    assert (es.simulate(experiments.threads_inside, 4, **place).values == 1).all()
    with pytest.raises(TypeError, match="unexpected keyword argument 'n'"):
        es.simulate(experiments.threads_inside, 1000, grid=GRID, **place)


def test_a_killed_dask_worker_changes_nothing(client, tmp_path):
    options = {"grid": {"folder": [str(tmp_path)]}, "rng": 2}
    expected = es.simulate(experiments.mortal, 4000, **options).values
    (tmp_path / "trigger").touch()
    study = es.simulate(
        experiments.mortal, 4000, executor=client, checkpoint=tmp_path / "a", **options
    )
    assert not (tmp_path / "trigger").exists()
    assert_array_equal(study.values, expected)


def test_streams_are_independent_and_extend():
    def draws(n, **options):
        return es.simulate(lambda rng, k: rng.random(3), n, grid={"k": [0, 1]}, **options).values

    values = draws(30_000, rng=3)
    assert len(np.unique(values)) == values.size
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.01
    columns = np.hstack([values[0, 1:], values[0, :-1], values[1, 1:]])
    assert np.abs(np.corrcoef(columns.T) - np.eye(9)).max() < 4 / 30_000**0.5
    assert_array_equal(draws(70, rng=3), values[:, :70])
    assert not np.isin(draws(70, rng=4), values).any()


def test_a_batched_experiment_draws_whole_blocks():
    sizes = set()

    def experiment(rng, size):
        sizes.add(size)
        return {"x": rng.normal(size=size), "ci": es.Interval(*rng.random((2, size, 3)))}

    short, long = (es.simulate(experiment, n, batched=True, rng=5) for n in (1001, 2500))
    assert sizes == {1000}
    assert_array_equal(short.values["x"], long.values["x"][:1001])
    assert_array_equal(long.replay(2499)["ci"].high, long.values["ci"].high[2499])
    with pytest.raises(ValueError, match="its 1000 replicates along the first axis"):
        es.simulate(lambda rng, size: rng.random((3, size)), 5000, batched=True)


def test_failures_are_recorded_and_replayed():
    with pytest.warns(es.EstimandWarning, match="of 600 replicates failed.*unlucky") as warned:
        study = es.simulate(experiments.regression, 300, grid=GRID, rng=6)
    assert len(warned) == 1
    assert_array_equal(np.isnan(study.values["coef"]).all(axis=-1), study.failed)
    assert study.summary()["failed"][[0, -1]].sum() == len(study.failures) == study.failed.sum()
    replicate, setting, error = study.failures[-1]
    assert error == "ArithmeticError: unlucky"
    with pytest.raises(ArithmeticError, match="unlucky"):
        study.replay(replicate, **setting)
    assert_array_equal(study.replay(11, n=20)["coef"], study.values["coef"][1, 11])
    stored = pickle.loads(pickle.dumps(study))
    assert (
        experiments.regression(stored.generator(11, n=20), 20)["child"]
        == study.values["child"][1, 11]
    )
    with pytest.raises(ValueError, match="2 settings of the grid match"):
        study.replay(0)


def test_the_first_failures_stop_it_but_one_bad_setting_does_not():
    calls = []

    def experiment(rng, k):
        calls.append(k)
        return 1 / k

    with pytest.raises(ZeroDivisionError):
        es.simulate(experiment, 10**6, grid={"k": [0]})
    assert len(calls) < 1000
    assert quietly(es.simulate, experiment, 50, grid={"k": [0, 2]}).failed.sum(axis=1).tolist() == [
        50,
        0,
    ]
    for result, message in [(None, "returned None"), ("text", "real numbers"), ({1: 2}, "names")]:
        with pytest.raises(TypeError, match=message):
            es.simulate(lambda rng, result=result: result, 5)


def test_results_keep_their_types_and_are_copied():
    buffer = np.empty(2)

    def experiment(rng):
        return {"x": rng.random(out=buffer), "big": rng.integers(2**62, 2**63), "flag": True}

    study = es.simulate(experiment, 100, rng=7)
    assert len(np.unique(study.values["x"])) == 200
    assert study.values["big"][5].item() == study.replay(5)["big"].item()
    assert study.values["flag"].dtype == bool


def test_a_grid_with_results_of_different_sizes():
    def experiment(rng, p, law):
        return {"x": np.full(p, law.mean())} | ({"extra": 1} if p == 1 else {})

    laws = [stats.norm(5), stats.expon(scale=2)]
    study = es.simulate(experiment, 3, grid={"p": [1, 2], "law": laws})
    assert_array_equal(study.values["x"][:, :, 0], [[[5, np.nan], [2, np.nan]], [[5, 5], [2, 2]]])
    assert_array_equal(study.values["extra"][:, 0, 0], [1, np.nan])
    table = study.summary(lambda p, law: {"x": np.ones(p)})
    assert table["law"][0] == "norm(5)"
    assert_array_equal(table["bias"][:2], [4, np.nan])
    assert study.replay(0, p=1, law=stats.expon(scale=2))["x"] == 2
    listed = es.simulate(experiment, 3, grid=[{"p": 2, "law": laws[1]}])
    assert listed.values["x"].shape == (1, 3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"k": "abc"}}, "must be a list"),
        ({"grid": {"k": 3}}, "must be a list"),
        ({"block_size": 10}, "batched=True"),
        ({"executor": "dask"}, "Executor or a Dask Client"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(TypeError, match=message):
        es.simulate(lambda rng: 0, 5, **options)


def test_a_setting_within_another_can_be_replayed():
    study = es.simulate(lambda rng, n, m=1: n * m, 2, grid=iter([{"n": 3}, {"n": 3, "m": 2}]))
    assert [study.replay(0, n=3), study.replay(0, m=2)] == [3, 6]
