"""Conditions on the exponential moments of noise. They are assumptions: no data confirm them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.families.roots import last_inside
from estimand.families.samples import positive


def _positive(name: str, value: Data, *, infinite: bool = False) -> float:
    number = checks.number(name, value)
    return number if infinite and number == np.inf else float(positive(name, number))


@dataclass(frozen=True)
class SubExponential:
    """Noise with ``log E exp(t @ noise) <= (scale * |t|) ** 2 / 2`` wherever ``|t| <= radius``.

    Its coordinates need not be independent. With an infinite radius it is sub-Gaussian.

    Parameters
    ----------
    radius, scale : float

    Examples
    --------
    >>> form = es.bounds.quadratic_form(1, 10, noise=es.bounds.SubExponential(radius=10))
    >>> print(round(form.threshold(0.05), 3))
    27.49
    """

    radius: float = np.inf
    scale: float = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", _positive("radius", self.radius, infinite=True))
        object.__setattr__(self, "scale", _positive("scale", self.scale))

    @property
    def conditions(self) -> list["SubExponential"]:
        """The pairs of radius and scale that this noise meets, among which a bound may choose."""
        return [self]


@dataclass(frozen=True)
class Bernstein:
    """Independent errors with ``log E exp(t * error) <= (t * sigma) ** 2 / (1 - c * |t|)``.

    The denominator has no factor 2, so ``sigma ** 2`` is half the usual variance factor. A centred
    Poisson variable of mean m has ``sigma ** 2 = m / 2`` and ``c = 1 / 3``; a centred variable
    within ±b has half its variance, and ``c = b / 3``.

    Parameters
    ----------
    sigma, c : float

    Examples
    --------
    >>> noise = es.bounds.Bernstein(sigma=10, c=1 / 3)
    >>> round(float(es.bounds.quadratic_form(1, 10, noise=noise).threshold(0.05)))
    6474
    """

    sigma: float
    c: float

    def __post_init__(self) -> None:
        c = checks.number("c", self.c)
        object.__setattr__(self, "c", c and _positive("c", c))
        object.__setattr__(self, "sigma", _positive("sigma", self.sigma))

    def within(self, radius: float) -> SubExponential:
        """The condition that holds up to a radius under ``1 / c``."""
        used = self.c and self.c * _positive("radius", radius)
        if used >= 1:
            raise ValueError(f"radius must be less than 1 / c = {1 / self.c}, not {radius}")
        return SubExponential(radius, self.sigma * math.sqrt(2 / (1 - used)))

    @cached_property
    def conditions(self) -> list[SubExponential]:
        """The pairs of radius and scale that this noise meets, among which a bound may choose."""
        if not self.c:
            return [self.within(np.inf)]
        return [self.within(1 / (1 + odds) / self.c) for odds in 2 ** (np.arange(-20, 61) / 4)]


@dataclass(frozen=True)
class ErrorLaw:
    """Independent centred errors with a known cumulant function, ``log E exp(t * error)``.

    Parameters
    ----------
    cumulant : callable
        Of an array of t. It may be an upper bound, and be NaN or infinite outside its domain.
    limit : float
        The function holds for ``|t| < limit``.

    Examples
    --------
    >>> poisson = es.bounds.ErrorLaw(lambda t: np.expm1(t) - t)
    >>> round(poisson.within(0.5).scale ** 2, 6)
    1.18977
    """

    cumulant: Callable[[Floats], Data]
    limit: float = np.inf

    def __post_init__(self) -> None:
        if not callable(self.cumulant):
            raise TypeError(f"cumulant must be a function, not {type(self.cumulant).__name__}")
        object.__setattr__(self, "limit", _positive("limit", self.limit, infinite=True))

    def _either_side(self, t: Floats) -> Floats:
        with np.errstate(all="ignore"):
            sides = [checks.floats("the cumulant", self.cumulant(sign * t)) for sign in (1, -1)]
        return np.where(t < self.limit, np.maximum(*sides), np.nan)

    @cached_property
    def _unit(self) -> float:
        """A t of the order of the reciprocal standard deviation, within the domain."""
        unit = float(last_inside(lambda t: np.abs(self._either_side(t)) < 0.1, 0, np.inf))
        if not 0 < unit < np.inf:
            raise ValueError("cumulant must be finite around 0, and 0 there but not everywhere")
        return unit

    def _variances(self, t: Floats) -> Floats:
        """The running supremum of 2 K(t) / t^2 on an increasing grid; NaN beyond the domain."""
        values = self._either_side(t)
        ratios = np.where((values > 0) & (values < np.inf), 2 * values / t**2, np.nan)
        # The ratio at 0, the variance, is lost to cancellation; it is continued from the grid.
        later = int(np.searchsorted(t, 2 * t[0]))
        if not ratios[later] > 0.8 * ratios[0]:
            raise ValueError("cumulant must be that of a centred law, of the order of t**2 at 0")
        ratios[0] = max(ratios[0], 2 * ratios[0] - ratios[later])
        return np.maximum.accumulate(ratios)

    def within(self, radius: float) -> SubExponential:
        """The condition that holds up to a radius. Its scale is a maximum over a fine grid."""
        radius = _positive("radius", radius)
        grid = np.geomspace(min(self._unit / 256, radius / 4), radius, 8192)
        variance = self._variances(grid)[-1]
        if np.isnan(variance):
            raise ValueError(f"the cumulant function is not finite up to the radius {radius}")
        return SubExponential(radius, math.sqrt(variance))

    @cached_property
    def conditions(self) -> list[SubExponential]:
        """The pairs of radius and scale that this noise meets, among which a bound may choose."""
        grid = self._unit * 2 ** (np.arange(-8 * 512, 8 * 512) / 512)
        radii = grid[::64]
        if np.isnan(variances := self._variances(grid)).any():
            # Beside a pole the scale changes fast, and the best radius is often there.
            inner, outer = grid[np.argmax(np.isnan(variances)) + np.array([-1, 0])]
            edge = last_inside(lambda t: np.log(self._either_side(t)) < np.inf, inner, outer)
            radii = np.union1d(radii, edge * (1 - 2 ** -np.arange(2, 20, 0.5)))
            grid = np.union1d(grid, radii)
        scales = np.sqrt(self._variances(grid)[np.searchsorted(grid, radii)])
        pairs = zip(radii, scales, strict=True)
        return [SubExponential(radius, scale) for radius, scale in pairs if scale < np.inf]


Noise: TypeAlias = str | SubExponential | Bernstein | ErrorLaw


def conditions_of(name: str, noise: Noise) -> list[SubExponential] | None:
    """None for standard normal noise."""
    if isinstance(noise, SubExponential | Bernstein | ErrorLaw):
        return noise.conditions
    if not isinstance(noise, str):
        raise TypeError(
            f"{name} must be 'gaussian', 'sub-gaussian', or a SubExponential, Bernstein or "
            f"ErrorLaw, not {type(noise).__name__}"
        )
    if checks.option(name, noise, ("gaussian", "sub-gaussian")) == "gaussian":
        return None
    return [SubExponential()]
