import io
import os
import sys
import threading

import numpy as np
import pytest
import threadpoolctl

from estimand._core import progress, threads


def test_results_come_in_task_order_from_several_threads():
    together = threading.Barrier(3, timeout=30)

    def task(i):
        together.wait()
        return i * i

    assert threads.run(task, range(12), workers=3) == [i * i for i in range(12)]


def test_nested_calls_stay_on_their_thread():
    def outer(_):
        inner = threads.run(lambda _: threading.get_ident(), range(50), workers=4)
        return set(inner) == {threading.get_ident()}

    assert all(threads.run(outer, range(8), workers=3))


def test_the_earliest_error_is_raised_and_stops_the_rest():
    started = []

    def task(i):
        started.append(i)
        if i >= 3:
            raise KeyError(i)

    with pytest.raises(KeyError, match="3"):
        threads.run(task, range(1000), workers=3)
    assert len(started) <= 6


def test_error_state_reaches_the_workers():
    together = threading.Barrier(2, timeout=30)

    def task(_):
        together.wait()
        return np.geterr()["divide"]

    with np.errstate(divide="ignore"):
        assert threads.run(task, range(2), workers=2) == ["ignore", "ignore"]


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"),
    [("", "", 8), ("3", "5", 3), ("", "5,2", 5), ("99", "1", 8), ("", "many", 8)],
)
def test_default_worker_count(monkeypatch, ours, openmp, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("ESTIMAND_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert threads.count_workers(None) == threads.count_workers(-1) == expected
    assert threads.count_workers(20) == 20


def test_bad_worker_counts(monkeypatch):
    with pytest.raises(ValueError, match="workers must be at least 1"):
        threads.count_workers(0)
    monkeypatch.setenv("ESTIMAND_NUM_THREADS", "two")
    with pytest.raises(ValueError, match="ESTIMAND_NUM_THREADS"):
        threads.count_workers(None)


def test_blas_limit_holds_until_the_last_user_leaves():
    def counts():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    with threads.serial_blas:
        pass
    with threadpoolctl.threadpool_limits(2):
        with threads.serial_blas:
            with threads.serial_blas:
                assert counts() == {1}
            assert counts() == {1}
        assert counts() == {2}


@pytest.mark.parametrize(
    ("delay", "label", "terminal", "shown"),
    [(0, "work", True, True), (60, "work", True, False), (0, None, True, False),
     (0, "work", False, False)],
)  # fmt: skip
def test_progress_bar(monkeypatch, delay, label, terminal, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    threads.run(abs, range(5), workers=1, progress=label)
    assert ("work" in stream.getvalue()) == shown
