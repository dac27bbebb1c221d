from functools import partial

import numpy as np
from scipy import stats

import estimand as es
from estimand import sampling

from battery import Call, invariant, location, spread


def chains(rng, n):
    """In the layout (chain, draw)."""
    return (rng.integers(1, 200, (4, n)) * 1.0,)


def diagnostic(function, units, **fields):
    def batch(draws):
        return function(np.moveaxis(draws, 0, -1))

    fields = {"batch": batch, "large": 40_000} | fields
    return Call(function, data=chains, units=(units,), **fields)


def normal(x):
    return -x @ x / 2e3


def starts(rng, n):
    return (rng.integers(1, 9, (4, 2)) * 1.0,)


def draws(result):
    return result.draws


BLOCKS = {0: lambda x, rng: rng.normal(x[1] / 2), 1: lambda x, rng: rng.normal(x[0] / 2)}

CALLS = [
    diagnostic(es.ess, invariant(0)),
    diagnostic(es.rhat, invariant(0)),
    diagnostic(sampling.mcse, spread(0)),
    diagnostic(sampling.autocorrelation, invariant(0), read=np.transpose),
    diagnostic(sampling.credible_interval, location(0), read=np.transpose),
    Call(
        es.metropolis_hastings,
        draws,
        partial(es.metropolis_hastings, normal, warmup=300),
        starts,
        endless=lambda: es.metropolis_hastings(normal, 0, thin=10**5),
    ),
    Call(
        sampling.gibbs,
        draws,
        partial(sampling.gibbs, BLOCKS, warmup=10),
        starts,
        endless=lambda: sampling.gibbs(BLOCKS, [0, 0], thin=10**4),
    ),
    Call(
        sampling.probability_integral_transform,
        run=partial(sampling.probability_integral_transform, cdf=stats.poisson(30)),
    ),
]
# They take functions, laws and sizes. test_threading.py has their seeds and workers.
WITHOUT_DATA = [
    "accept_reject",
    "conditional_samples",
    "importance_sampling",
    "integer_beta",
    "integer_gamma",
    "inverse_transform",
]
