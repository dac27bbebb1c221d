from functools import partial

import numpy as np
from scipy import stats

import estimand as es
from estimand import estimation

from battery import Call, Units, counts, location, spread, two_columns


def with_errors(fit):
    return np.concatenate([fit.coef, fit.se], axis=-1)


def first_shifts(*powers):
    """The first number is a location, and each is in some power of the data's unit."""

    def back(numbers, scale, shift):
        return (numbers - shift * (np.arange(len(powers)) == 0)) / scale ** np.array(powers)

    return (Units((0,), back),)


SCALES = (spread(0, shifts=False),)
LOGISTIC = es.families.ScipyModel(stats.logistic)


def estimator(function, *leading, units=SCALES, data=counts, rtol=1e-9, variant="", **options):
    run = partial(function, *leading, **options)
    return Call(function, with_errors, run, data, units, rtol=rtol, variant=variant)


def two_groups(rng, n):
    return (rng.integers(1, 20, n) + 150.0 * (np.arange(n) % 2),)


def censored(rng, n):
    return *counts(rng, n), (np.arange(n) % 4 > 0) * 1.0


def zeros_and_ones(rng, n):
    return (rng.permutation(n) % 2 * 1.0,)


def squares(x, t):
    return (x - t) ** 2


def deviations(x, t):
    return x - t


CALLS = [
    estimator(estimation.plug_in, units=first_shifts(1, 1)),
    estimator(estimation.method_of_moments, "exponential", rtol=1e-7),
    estimator(estimation.uniform_endpoint),
    estimator(estimation.maximum_likelihood, "normal", units=first_shifts(1, 2, 1, 2)),
    estimator(
        estimation.maximum_likelihood,
        LOGISTIC,
        units=first_shifts(1, 1, 1, 1),
        rtol=1e-6,
        variant="numerical",
    ),
    estimator(estimation.m_estimate, squares, start=0, units=first_shifts(1, 1), rtol=1e-6),
    estimator(
        estimation.estimating_equations, deviations, start=0, units=first_shifts(1, 1), rtol=1e-7
    ),
    estimator(estimation.minimum_distance, "exponential", n_resamples=5, rtol=1e-6),
    estimator(
        estimation.censored_mle, "normal", data=censored, units=first_shifts(1, 2, 1, 2), rtol=1e-6
    ),
    estimator(estimation.paired_poisson, data=two_columns, units=()),
    estimator(
        estimation.weighted_mean,
        data=two_columns,
        units=(Units((0,), lambda numbers, scale, shift: (numbers - [shift, 0]) / [scale, 1]),),
    ),
    Call(
        estimation.robust_location,
        with_errors,
        units=first_shifts(1, 1),
        batch=estimation.robust_location,
        large=300_000,
    ),
    Call(
        estimation.proportion,
        with_errors,
        partial(estimation.proportion, n=60),
        batch=partial(estimation.proportion, n=60),
    ),
    Call(
        estimation.pivot_interval,
        run=partial(estimation.pivot_interval, "exponential"),
        units=SCALES,
    ),
    Call(
        estimation.umvue, run=partial(estimation.umvue, "normal", target="sd"), units=(spread(0),)
    ),
    Call(estimation.james_stein, batch=estimation.james_stein),
    Call(
        estimation.hodges,
        run=partial(estimation.hodges, n=9),
        batch=partial(estimation.hodges, n=9),
    ),
    Call(estimation.cramer_von_mises_distance, data=zeros_and_ones),
    Call(estimation.supremum_distance, data=zeros_and_ones),
    Call(
        estimation.rao_blackwell,
        run=partial(estimation.rao_blackwell, np.max, "poisson", n_draws=50),
        endless=lambda: estimation.rao_blackwell(np.max, "poisson", np.arange(50), n_draws=10**8),
    ),
    Call(
        es.gaussian_mixture,
        lambda fit: fit.means,
        partial(es.gaussian_mixture, n_components=2),
        two_groups,
        (location(0),),
        large=100_000,
        rtol=1e-7,
        endless=lambda: es.gaussian_mixture(np.arange(1e4), 9, n_starts=10**4),
    ),
    Call(
        estimation.mixture,
        lambda fit: fit.parameters,
        partial(estimation.mixture, "poisson", n_components=2, n_starts=2),
        two_groups,
        rtol=1e-7,
    ),
]
# They take fits, models and functions.
WITHOUT_DATA = [
    "anneal",
    "approximate_moments",
    "compare_rules",
    "delta_method",
    "em",
    "risk",
    "second_order_delta",
]
