"""What the deviance does not tell about a standard family: its base measure, cdf and draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand._core.typing import Floats, Values


class Density(NamedTuple):
    """`peak` is the log density of y when the mean is y; each function ends with the dispersion."""

    peak: Callable[[Floats, float], Values]
    cdf: Callable[[Floats, Values, float], Values]
    draw: Callable[[np.random.Generator, Values, tuple[int, ...], float], Values]
    logsf: Callable[[Floats, Values, float], Values] | None = None


def _poisson_peak(y: Values) -> Values:
    """y log y - y - log y!, whose terms cancel for large y."""
    large = np.maximum(y, 100)
    stirling = -np.log(2 * np.pi * large) / 2 - (1 - 1 / (30 * large * large)) / (12 * large)
    return np.where(y < 100, special.xlogy(y, y) - y - special.gammaln(y + 1), stirling)


def _inverse_gaussian_cdf(y: Floats, mean: Values, dispersion: float) -> Values:
    with np.errstate(all="ignore"):
        root = np.sqrt(dispersion * y)
        second = np.exp(2 / (dispersion * mean) + special.log_ndtr(-(y / mean + 1) / root))
        inside = special.ndtr((y / mean - 1) / root) + second
    return np.where(y <= 0, 0, np.where(y == np.inf, 1, inside))


GAUSSIAN = Density(
    lambda y, phi: -np.log(2 * np.pi * phi) / 2,
    lambda y, mean, phi: special.ndtr((y - mean) / np.sqrt(phi)),
    lambda rng, mean, size, phi: rng.normal(mean, np.sqrt(phi), size),
    lambda y, mean, phi: special.log_ndtr((mean - y) / np.sqrt(phi)),
)
BERNOULLI = Density(
    lambda y, _: 0.0,
    lambda y, mean, _: np.heaviside(y, 1) * (1 - mean * (y < 1)),
    lambda rng, mean, size, _: rng.binomial(1, mean, size),
)
POISSON = Density(
    lambda y, _: _poisson_peak(y),
    lambda y, mean, _: np.where(y < 0, 0, special.pdtr(np.floor(np.abs(y)), mean)),
    lambda rng, mean, size, _: rng.poisson(mean, size),
)
GAMMA = Density(
    lambda y, phi: _poisson_peak(1 / phi) - np.log(phi * y),
    lambda y, mean, phi: special.gammainc(1 / phi, np.maximum(y, 0) / (phi * mean)),
    lambda rng, mean, size, phi: rng.gamma(1 / phi, phi * mean, size),
    lambda y, mean, phi: np.log(special.gammaincc(1 / phi, y / (phi * mean))),
)
INVERSE_GAUSSIAN = Density(
    lambda y, phi: -np.log(2 * np.pi * phi) / 2 - 1.5 * np.log(y),
    _inverse_gaussian_cdf,
    lambda rng, mean, size, phi: rng.wald(mean, 1 / phi, size),
)


def negative_binomial(theta: float) -> Density:
    return Density(
        lambda y, _: (
            _poisson_peak(y) + _poisson_peak(theta) - _poisson_peak(y + theta) - np.log1p(y / theta)
        ),
        lambda y, mean, _: np.where(
            y < 0, 0, special.betaincc(np.floor(np.abs(y)) + 1, theta, mean / (mean + theta))
        ),
        lambda rng, mean, size, _: rng.poisson(rng.gamma(theta, mean / theta, size)),
    )
