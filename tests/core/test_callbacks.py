"""Compiled callbacks, as docs/extending.md shows them. .ci/extension tests the Cython route."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand._core._callback import Callback

compiled = numba.cfunc("float64(CPointer(float64), intp, voidptr)")


@compiled
def geometric_mean(pointer, n, _):
    total = 0.0
    for i in range(n):
        if pointer[i] <= 0:
            raise ValueError("not positive")
        total += np.log(pointer[i])
    return np.exp(total / n)


@compiled
def gumbel(x, n, _):
    return -x[0] - np.exp(-x[0])


def test_a_numba_statistic(rng):
    x = rng.lognormal(size=100)
    ours, theirs = (es.bootstrap((x,), f, rng=1) for f in (geometric_mean, stats.gmean))
    assert_allclose(ours.bootstrap_distribution, theirs.bootstrap_distribution, rtol=1e-12)
    with pytest.raises(ValueError, match="not positive"):
        es.bootstrap((x - 1,), geometric_mean)


def test_a_numba_log_density():
    run = es.metropolis_hastings(gumbel, 0.0, n_draws=5000, rng=1)
    assert abs(run.draws.mean() - np.euler_gamma) < 4 * np.pi / np.sqrt(6 * run.ess[0])


def test_a_python_subclass_cannot_pass_for_a_compiled_one():
    class Mistaken(Callback):
        def evaluate(self, x):
            return 0.0

    with pytest.raises(ValueError, match="must override the cdef method"):
        es.bootstrap(([1, 2, 3],), Mistaken())
