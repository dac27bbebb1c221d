"""Simulation and large data."""

import sys
import time
from pathlib import Path
from subprocess import run

import numpy as np
import pytest

import estimand as es

from racing import Race, note, peer


def draw_logit(rng, size):
    x = rng.normal(size=(size, 100, 1))
    return x, rng.random((size, 100)) * (1 + np.exp(-x[..., 0])) < 1


def logit_intervals(rng, size):
    low, high = es.glm(*draw_logit(rng, size), family="binomial").confidence_interval()
    return es.Interval(low[:, 1], high[:, 1])


class TestCoverageStudy(Race):
    """The peer's loop runs a hundredth of the study."""

    title, target, rtol = "coverage study of 100,000 logit fits at n = 100, per fit", 50, 1e-6

    def prepare(self, rng):
        self.first_block = es.simulate(logit_intervals, 1, batched=True, rng=1)

    def units(self, ends):
        return len(ends)

    def error(self, ends):
        return super().error(ends[:1000])

    def estimand(self):
        study = es.simulate(logit_intervals, 100_000, batched=True, rng=1)
        assert 0.94 < study.summary(truth=1)["coverage"] < 0.96
        return np.transpose(study.values)

    @peer("statsmodels Logit loop")
    def statsmodels(self):
        from statsmodels.api import Logit, add_constant

        data = zip(*draw_logit(self.first_block.generator(0), 1000), strict=True)
        return np.array([Logit(y, add_constant(x)).fit(disp=0).conf_int()[1] for x, y in data])


class TestDaskMedian(Race):
    title, rtol = "exact median of a Dask array of 5e7", 0

    def prepare(self, rng):
        import dask.array as da

        self.x = rng.lognormal(size=50_000_000)
        self.lazy = da.from_array(self.x, 2_000_000, name=False)

    def truth(self):
        return np.median(self.x)

    def estimand(self):
        return es.quantile(self.lazy, 0.5)

    @peer("dask.array.percentile")
    def dask(self):
        import dask.array as da

        return da.percentile(self.lazy, [50]).compute()[0]


def nothing(rng):
    return 0.0


def seconds(*arguments, **options):
    began = time.perf_counter()
    es.simulate(*arguments, rng=1, **options)
    return time.perf_counter() - began


def test_the_overhead_of_a_replicate(tmp_path):
    plain = min(seconds(nothing, 200_000) for _ in range(3)) / 200_000
    saved = seconds(nothing, 200_000, checkpoint=tmp_path) / 200_000
    note(
        "overhead of a plain replicate",
        f"{plain * 1e6:.1f} µs; {saved * 1e6:.1f} µs with a checkpoint",
    )
    assert plain < 15e-6


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("dask.distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


def test_a_study_on_two_worker_processes(client):
    def experiment(rng):
        return sum(rng.random() for _ in range(2000))

    seconds(experiment, 100, executor=client)
    ratio = seconds(experiment, 20_000) / seconds(experiment, 20_000, executor=client)
    task = seconds(lambda rng, k: 0.0, 1, grid={"k": range(500)}, executor=client) / 500
    note("a study in pure Python on 2 Dask workers", f"{ratio:.2f} times as fast as on one thread")
    note("one empty task on Dask", f"{task * 1e3:.1f} ms")


def test_a_glm_on_four_gigabytes():
    """In processes of their own, whose peak memory is that of this work alone."""
    pytest.importorskip("dask.distributed")
    script = Path(__file__).with_name("large_glm.py")
    output = run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    elapsed, peak, error = map(float, output.split())
    note(
        "logit on a Dask array of 2.5e7 x 20 (4 GB), drawn anew in each pass, on 2 workers",
        f"{elapsed:.0f} s; largest process {peak / 1e6:.0f} MB; {error:.0e} from the in-memory fit",
    )
    assert peak < 1e9
    assert error < 1e-9
