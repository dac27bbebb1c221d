"""Experiments that worker processes can import."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import estimand as es
from estimand._core import threads


def regression(rng, n):
    x = rng.normal(size=(n, 2))
    if rng.random() < 0.02:
        raise ArithmeticError("unlucky")
    fit = es.lm(x, x[:, 0] + rng.normal(size=n))
    return {"coef": fit.coef, "ci": fit.confidence_interval(), "child": rng.spawn(1)[0].random()}


def regressions(rng, size, n):
    x = rng.normal(size=(size, n, 2))
    return es.lm(x, x[..., 0] + rng.normal(size=(size, n))).coef


def threads_inside(rng):

    def pause(_):
        time.sleep(0.002)
        return threading.get_ident()

    blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return [len(set(threads.run(pause, range(4), 2))), max(blas)]


def mortal(rng, folder):
    """Kills its own process at about one replicate in 500, once, if the folder has a trigger."""
    value = rng.random()
    time.sleep(2e-4)
    if value < 0.002 and len(list(Path(folder).glob("*/*.npz"))) > 2:
        try:
            Path(folder, "trigger").unlink()
        except FileNotFoundError:
            return value
        os.kill(os.getpid(), signal.SIGKILL)
    return np.float64(value)
