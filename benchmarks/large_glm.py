"""Fit a GLM to a 4 GB Dask array. Print the seconds, the largest process's bytes, and the error."""

import time
from pathlib import Path

import dask.array as da
import numpy as np
from dask.distributed import Client

import estimand as es


def peak_bytes():
    """Linux's high-water mark, which unlike getrusage's is not inherited from the parent."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


if __name__ == "__main__":
    n, p, rows = 25_000_000, 20, 250_000
    rng = da.random.default_rng(1)
    X = rng.random((n, p), chunks=(rows, p))
    eta = (X * np.linspace(-0.5, 0.6, p)).sum(axis=1)
    y = rng.random(n, chunks=rows) * (1 + da.exp(-eta)) < 1
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        began = time.perf_counter()
        fit = es.glm(X, y, family="binomial")
        seconds = time.perf_counter() - began
        peak = max(peak_bytes(), *client.run(peak_bytes).values())
    loaded = es.glm(*da.compute(X, y), family="binomial")
    error = max(np.abs(fit.coef / loaded.coef - 1).max(), np.abs(fit.se / loaded.se - 1).max())
    print(seconds, peak, error)
