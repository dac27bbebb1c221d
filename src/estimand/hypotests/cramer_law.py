"""The null law of the Cramér-von Mises statistic W of n observations.

In its body it is Csörgő and Faraway's expansion, P(W > x) = S(x) (1 - L(x) / n), where S is the
limiting tail. That turns negative once x^2 nears n / 4. So as L / n goes from 0.15 to 0.4 it gives
way to the large-deviation form

    log P(W > x) = log S(x) - L(x) / n - n R(x / n) + (3 x / n)^2 log(2) / 2.

R is Sanov's rate less the two terms of its series that S and L already hold. The last term
matches the exact tail, a volume of two simplices, at the largest possible W, n / 3. S, L and R are
tabulated on first use.
"""

import functools
import math

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from estimand._core.typing import Floats
from estimand.hypotests import _distances

# Outside these the tail is 1, or underflows.
_SMALLEST, _LARGEST = 0.003, 152.0
# The largest -log(1 - 3 x / n) that rounding lets be reached.
_DEEPEST = 37.0
_PIECES, _TERMS = 32, 10
_POLE = math.pi**2 / 2


def _limit_and_loss(x: Floats) -> tuple[Floats, Floats]:
    """log S(x) + x pi^2 / 2 and L(x), by inverting their Laplace transforms.

    The contour is Weideman and Trefethen's parabola around the first singularity, which keeps the
    relative accuracy at every x.
    """
    count, x = 40, x[..., None]
    angle = (np.arange(count // 2) + 0.5) * (2 * math.pi / count)
    shift = count / x * (0.1309 - 0.1194 * angle**2 + 0.25j * angle)
    weight = np.exp(shift * x) * (0.25j - 0.2388 * angle) * 2 / x
    s = _POLE - shift
    w = np.sqrt(-2 * s)
    decay = np.exp(-2 * w)
    generating = np.exp((np.log(2 * w) - w - np.log(1 - decay)) / 2)
    ratio, coth = generating**2, w * (1 + decay) / (1 - decay)
    first_order = 1 / 12 + s / 72 - ratio / 36 - ratio**2 / 32 - 7 / 288 * coth
    limit = (weight * (generating - 1) / s).imag.sum(axis=-1)
    return np.log(limit), -(weight * generating * first_order / s).imag.sum(axis=-1) / limit


def _rate_remainder(depths: Floats) -> Floats:
    """R at a = (1 - exp(-depth)) / 3.

    The likeliest quantile function t + y(t) with mean square a has slope v, where
    1 / v - 1 + log v = c cos^2(angle) and y = A sin(angle). Both roots v occur, one on each side of
    the peak of y.
    """
    from scipy.interpolate import CubicSpline

    nodes, weights = legendre.leggauss(96)
    # Crowded towards the peak, where the slope changes fastest.
    rest, weights = math.pi / 16 * (nodes + 1) ** 3, weights * 3 * math.pi / 16 * (nodes + 1) ** 2
    level = np.geomspace(1e-4, 1e6, 500)[:, None] * np.sin(rest) ** 2
    root = np.sqrt(2 * level)
    logs = np.stack([root + level, -np.log1p(root + level)])
    for _ in range(6):
        # The series, where Newton's step would be all rounding.
        step = (np.expm1(-logs) + logs - level) / np.expm1(-logs)
        logs = np.where(level < 1e-10, [root + level / 3, level / 3 - root], logs + step)
    with np.errstate(over="ignore"):
        times = np.sin(rest) * weights / np.abs(np.expm1(logs))
    total = times.sum(axis=(0, 2))
    a = (times * np.cos(rest) ** 2).sum(axis=(0, 2)) / total**3
    rate = -(times * logs).sum(axis=(0, 2)) / total
    known = -np.log1p(-3 * a)
    # Beyond the table the rate grows as the depth does.
    inside = np.minimum(depths, known[-1])
    scaled = CubicSpline(np.log(known), (rate - _series(a)) / known**3)
    remainder = scaled(np.log(np.maximum(inside, known[0]))) * inside**3
    return np.asarray(remainder + depths - inside)


def _series(a: Floats) -> Floats:
    return np.asarray(_POLE * a + math.pi**4 / 24 * a * a)


@functools.cache
def _tables() -> Floats:
    nodes = chebyshev.chebpts1(_TERMS)
    shares = (np.arange(_PIECES) + (nodes[:, None] + 1) / 2) / _PIECES
    x = _SMALLEST * (_LARGEST / _SMALLEST) ** shares
    limit, loss = _limit_and_loss(x)
    values = limit, loss / (1 + x * x), _rate_remainder(_DEEPEST * shares**2)
    return np.array([polynomial.polyfit(nodes, each, _TERMS - 1).T for each in values], order="C")


def fill_pvalues(n: int, out: Floats) -> None:
    """Write in column 1 the tails of the statistics in column 0."""
    _distances.cramer_von_mises_sf(n, _tables(), _SMALLEST, _LARGEST, _DEEPEST, out)
