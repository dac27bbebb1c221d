"""These calls take summaries, which broadcast; the battery's rows are their entries."""

from functools import partial

import numpy as np

import estimand as es
from estimand import bounds

from battery import Call, design, invariant, spread, two_columns


def broadcasting(function, units, **options):
    run = partial(function, **options)
    read = partial(np.stack, axis=-1) if "interval" in function.__name__ else np.asarray
    return Call(function, read, run, two_columns, units, batch=run, large=150_000)


def threshold(form):
    return form.threshold([0.5, 0.01])


CALLS = [
    broadcasting(es.finite_sample_interval, (spread(0, shifts=False),), family="exponential"),
    broadcasting(bounds.concentration_interval, (spread(0, shifts=False),), family="exponential"),
    broadcasting(bounds.excess, (spread(1, shifts=False),), theta=30, family="poisson"),
    broadcasting(bounds.finite_sample_pvalue, (), theta=30, family="poisson"),
    Call(es.weighted_chi2, lambda law: law.ppf([0.1, 0.9]), units=(spread(0, shifts=False),)),
    Call(bounds.quadratic_form, threshold, units=(spread(0, shifts=False),)),
    Call(
        bounds.constrained_form,
        threshold,
        partial(bounds.constrained_form, noise=bounds.Bernstein(10, 0.01)),
        lambda rng, n: (rng.permutation(n) % 2 * 1.0,),
    ),
    Call(
        bounds.least_squares_form,
        threshold,
        partial(bounds.least_squares_form, errors=bounds.Bernstein(1, 0.1)),
        lambda rng, n: design(rng, n)[:1],
        (invariant(0, shifts=False),),
    ),
]
WITHOUT_DATA = [
    "chapman_robbins",
    "chebyshev_bound",
    "chebyshev_sample_size",
    "covariance_bound",
    "cramer_rao",
    "critical_excess",
    "deviation_bound",
    "excess_exponential_moment_bound",
    "excess_moment_bound",
    "gaussian_error_moment",
    "score_form",
    "sup_norm_median",
]
