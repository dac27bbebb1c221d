"""What the deviance does not tell about a standard family: its base measure, law and draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand._core.typing import Floats, Values
from estimand.families._sampling_laws import Kind, poisson_peak


class Density(NamedTuple):
    """`peak` is the log density of y when the mean is y; each function ends with the dispersion."""

    peak: Callable[[Floats, float], Values]
    kind: Kind
    draw: Callable[[np.random.Generator, Values, tuple[int, ...], float], Values]
    logsf: Callable[[Floats, Values, float], Values] | None = None
    # What the law of a sum takes in place of the dispersion.
    shape: float | None = None


GAUSSIAN = Density(
    lambda y, phi: -np.log(2 * np.pi * phi) / 2,
    Kind.GAUSSIAN,
    lambda rng, mean, size, phi: rng.normal(mean, np.sqrt(phi), size),
    lambda y, mean, phi: special.log_ndtr((mean - y) / np.sqrt(phi)),
)
BERNOULLI = Density(
    lambda y, _: 0.0,
    Kind.BINOMIAL,
    lambda rng, mean, size, _: rng.binomial(1, mean, size),
)
POISSON = Density(
    lambda y, _: poisson_peak(y),
    Kind.POISSON,
    lambda rng, mean, size, _: rng.poisson(mean, size),
)
GAMMA = Density(
    lambda y, phi: poisson_peak(1 / phi) - np.log(phi * y),
    Kind.GAMMA,
    lambda rng, mean, size, phi: rng.gamma(1 / phi, phi * mean, size),
    lambda y, mean, phi: np.log(special.gammaincc(1 / phi, y / (phi * mean))),
)
INVERSE_GAUSSIAN = Density(
    lambda y, phi: -np.log(2 * np.pi * phi) / 2 - 1.5 * np.log(y),
    Kind.INVERSE_GAUSSIAN,
    lambda rng, mean, size, phi: rng.wald(mean, 1 / phi, size),
)


def negative_binomial(theta: float) -> Density:
    return Density(
        lambda y, _: (
            poisson_peak(y) + poisson_peak(theta) - poisson_peak(y + theta) - np.log1p(y / theta)
        ),
        Kind.NEGATIVE_BINOMIAL,
        lambda rng, mean, size, _: rng.poisson(rng.gamma(theta, mean / theta, size)),
        shape=theta,
    )
