import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse, stats

import estimand as es

import experiments
from support import quietly

CALLS = []


def counted(rng, scale=1):
    CALLS.append(1)
    if rng.random() < 0.1:
        raise KeyError("é")
    return {"x": scale * rng.random(2), "a/b": rng.integers(9), "ci": es.Interval(0, rng.random())}


def run(n, **options):
    CALLS.clear()
    study = quietly(es.simulate, counted, n, **options)
    return study.values, study.failures


def test_a_killed_run_resumes_from_its_stored_seed(tmp_path):
    options = {"grid": {"folder": [str(tmp_path)]}, "checkpoint": str(tmp_path / "a")}
    (tmp_path / "trigger").touch()
    code = (
        f"import estimand as es, experiments; es.simulate(experiments.mortal, 10**6, **{options})"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(experiments.__file__).parent)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == -9
    saved = {path: path.stat().st_mtime_ns for path in (tmp_path / "a").glob("*.npz")}
    study = es.simulate(experiments.mortal, 2000, **options)
    assert saved == {path: path.stat().st_mtime_ns for path in saved} != {}
    assert_array_equal(study.values[0], [study.generator(i).random() for i in range(2000)])


def test_it_resumes_extends_and_shortens(tmp_path):
    expected = {n: run(n, rng=1) for n in (50, 300, 900)}
    for n, calls, seed in [(300, 300, 1), (300, 0, 1), (900, 600, None), (50, 0, 1)]:
        assert_equal(run(n, rng=seed, checkpoint=tmp_path), expected[n])
        assert len(CALLS) == calls


@pytest.mark.parametrize("damage", ["cut", "empty", "flipped", "gone"])
def test_a_torn_block_is_recomputed(damage, tmp_path):
    expected = run(400, rng=2, checkpoint=tmp_path)
    path = max(tmp_path.glob("*.npz"), key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[400] ^= 1
    path.unlink()
    if damage != "gone":
        path.write_bytes({"cut": content[:-100], "empty": b"", "flipped": content}[damage])
    assert_equal(run(400, rng=2, checkpoint=tmp_path), expected)
    assert 0 < len(CALLS) < 400


def test_a_batched_run_extends_by_whole_blocks(tmp_path):
    options = {"batched": True, "block_size": 30, "grid": {"n": [9]}, "rng": 3}
    es.simulate(experiments.regressions, 40, checkpoint=tmp_path, **options)
    assert_array_equal(
        es.simulate(experiments.regressions, 100, checkpoint=tmp_path, **options).values,
        es.simulate(experiments.regressions, 100, **options).values,
    )
    with pytest.raises(ValueError, match="another block_size"):
        es.simulate(experiments.regressions, 40, checkpoint=tmp_path, **options | {"block_size": 9})


def test_another_study_is_refused_and_nothing_is_lost(tmp_path):
    def experiment(rng, law, x):
        return law.mean()

    def grid(mean=0, last=0):
        return {"law": [stats.norm(mean)], "x": [np.r_[np.zeros(5000), last, np.zeros(5000)]]}

    given = {"experiment": experiment, "n_replicates": 5, "grid": grid(), "rng": 4}
    es.simulate(checkpoint=tmp_path, **given)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    es.simulate(checkpoint=tmp_path, **given | {"grid": grid()})

    def experiment(rng, law, x):
        return law.var()

    for change, message in [
        ({"rng": 5}, "another seed"),
        ({"grid": grid(mean=1)}, "another grid"),
        ({"grid": grid(last=1)}, "another grid"),
        ({"experiment": experiment}, "another experiment"),
        ({"version": 2}, "another version"),
    ]:
        with pytest.raises(ValueError, match=message):
            es.simulate(checkpoint=tmp_path, **given | change)
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_lambdas_and_partials_are_told_apart(tmp_path):
    es.simulate(lambda rng: rng.random() + 1, 5, checkpoint=tmp_path / "a")
    es.simulate(lambda rng: rng.random() + 1, 9, checkpoint=tmp_path / "a")
    with pytest.raises(ValueError, match="another experiment"):
        es.simulate(lambda rng: rng.random() + 2, 9, checkpoint=tmp_path / "a")
    quietly(es.simulate, functools.partial(counted, scale=2), 5, checkpoint=tmp_path / "b", rng=1)
    with pytest.raises(ValueError, match="another experiment"):
        es.simulate(functools.partial(counted, scale=3), 5, checkpoint=tmp_path / "b")


def test_an_experiment_that_never_worked_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        es.simulate(lambda rng: 1 / 0, 50, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_first_format_opens_and_a_later_one_is_refused(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "a")
    options = {"grid": {"scale": [1, 2.5]}, "version": "first"}
    expected = run(20, rng=5, **options)
    assert_equal(run(20, checkpoint=folder, **options), expected)
    assert not CALLS
    manifest = json.loads((folder / "study.json").read_text())
    (folder / "study.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(ValueError, match="needs a newer estimand"):
        run(20, checkpoint=folder, **options)


class Design:
    def __init__(self, n):
        self._n = n

    def __call__(self, rng):
        return rng.random(self._n).max()

    def run(self, rng):
        return self(rng)


@pytest.mark.parametrize("make", [Design, lambda n: Design(n).run])
def test_objects_of_one_class_are_different_experiments(make, tmp_path):
    es.simulate(make(2), 5, checkpoint=tmp_path)
    es.simulate(make(2), 9, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="another experiment"):
        es.simulate(make(3), 5, checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda k: lambda: k, lambda f: f()),
        (lambda k: lambda k=k: k, lambda f: f()),
        (lambda k: stats.multivariate_normal([0, 0], k), lambda law: law.logpdf(law.rvs())),
        (lambda k: stats.rv_histogram(([1, k], [0, 1, 2])), lambda law: law.mean()),
        (lambda k: stats.Normal(mu=k), lambda law: law.mean() + law.sample()),
        (lambda k: k * sparse.eye_array(3), lambda matrix: matrix.sum()),
        (lambda k: es.bayes.GridPosterior([0, k]), lambda prior: prior.mean()),
        (lambda k: es.bayes.BetaBinomial(1 + k * 1e-9), lambda prior: prior.cdf(0.5)),
        (lambda k: es.families.NegativeBinomial(k), lambda family: family.theta),
        (lambda k: Design(k), lambda design: design._n),
    ],
)
def test_settings_that_print_alike_are_told_apart_and_survive_use(make, use, tmp_path):
    def simulate(value):
        es.simulate(lambda rng, x: use(x), 2, grid={"x": [value]}, checkpoint=tmp_path)

    first = make(1)
    for value in (first, first, make(1)):
        simulate(value)
    with pytest.raises(ValueError, match="another grid"):
        simulate(make(2))


def test_lambdas_of_the_same_bytecode_are_told_apart(tmp_path):
    small, large = 1, 2
    pairs = [(lambda rng, n=1: n, lambda rng, n=2: n), (lambda rng: small, lambda rng: large)]
    for name, (first, second) in zip("ab", pairs, strict=True):
        es.simulate(first, 2, checkpoint=tmp_path / name)
        with pytest.raises(ValueError, match="another experiment"):
            es.simulate(second, 2, checkpoint=tmp_path / name)
