"""One probability law, and expectations under it by quadrature or summation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats, Values
from estimand.families.roots import last_inside

Integrand = Callable[[Floats], Values]

# Lobatto's rule looks at both ends of a panel, where Gauss's would overlook a jump.
_LEGENDRE = np.polynomial.Legendre.basis(10)
_NODES = np.concatenate([[-1], _LEGENDRE.deriv().roots().real, [1]])
_WEIGHTS = 2 / (110 * _LEGENDRE(_NODES) ** 2)
_SCALES = 4.0 ** np.arange(-150, 150)
MOST_TERMS = 10**7


def _panels(f: Integrand, left: Floats, right: Floats) -> Floats:
    half = (right - left) / 2
    points = (left + half)[:, None] + half[:, None] * _NODES
    points[:, 0], points[:, -1] = np.nextafter(left, right), np.nextafter(right, left)
    # Beside zero the next float is so close that a density there is singular or underflows.
    tiny = half < 1e-80
    points[tiny, 0], points[tiny, -1] = points[tiny, 1], points[tiny, -2]
    values = f(points.ravel())
    return np.asarray(values.reshape(-1, len(left), len(_NODES)) @ _WEIGHTS * half)


def integrate(f: Integrand, edges: Floats, tolerance: float) -> Floats:
    """The integrals of the rows of f(x), by adaptive Gauss-Lobatto rules between `edges`.

    All open panels share one call of f; SciPy's integrators make a call for each.
    """
    left, right = edges[:-1], edges[1:]
    coarse = _panels(f, left, right)
    if not np.isfinite(coarse).all():
        return np.asarray(coarse.sum(axis=1))
    size = np.abs(coarse).sum(axis=1)
    # Mass in the farthest panels means a divergent integral, and NaN if the two sides disagree.
    far = np.array([coarse[:, end > _SCALES[-3]].sum(axis=1) for end in (-left, right)])
    total = np.where(np.abs(far) > 1e-9 * size, np.copysign(np.inf, far), 0).sum(axis=0)
    matter = (np.abs(coarse) > 1e-30 * size[:, None]).any(axis=0)
    left, right, coarse = left[matter], right[matter], coarse[:, matter]
    for _ in range(200):
        if not len(left):
            return np.asarray(total)
        # No rule does better than the rounding of its nodes allows.
        blur = 8 * np.spacing(np.maximum(-left, right)) / (right - left)
        middle = left + (right - left) / 2
        left, right = np.append(left, middle), np.append(middle, right)
        fine = _panels(f, left, right).reshape(len(total), 2, -1)
        size = np.maximum(size, np.abs(fine).sum(axis=(1, 2)))
        error = np.abs(fine.sum(axis=1) - coarse) - blur * np.abs(fine).sum(axis=1)
        # Many open panels mean noise in the integrand, which halving does not cure.
        split = (error > (tolerance if len(middle) < 2000 else 1e-8) * size[:, None]).any(axis=0)
        total = total + fine[:, :, ~split].sum(axis=(1, 2))
        if split.sum() > 20_000:
            break
        split = np.tile(split, 2)
        left, right, coarse = left[split], right[split], fine.reshape(len(total), -1)[:, split]
    raise ConvergenceError("the integral does not converge; the integrand is too irregular")


@dataclass(frozen=True, eq=False)
class Law:
    """A law on the line, on the integers or on given points.

    Parameters
    ----------
    logpdf : callable
        The log density or log probability, for an array of points.
    support : tuple of float
    discrete : bool
        Whether the law is on the integers.
    points : ndarray, optional
        The values that the law can take, if they are finitely many.
    landmarks : tuple of float
        Places where the density peaks or jumps. One peak is found without help.

    Examples
    --------
    >>> law = es.families.Law(lambda x: -x, (0, np.inf))
    >>> print(law.expect(lambda x: x**3).round(9))
    6.0
    """

    logpdf: Integrand
    support: tuple[float, float] = (-np.inf, np.inf)
    discrete: bool = False
    points: Floats | None = None
    landmarks: tuple[float, ...] = ()

    def log_density(self, x: Floats) -> Floats:
        """`logpdf` at the points of the support, and -inf at the others."""
        if self.points is not None and self.points.ndim > 1:
            return np.asarray(self.logpdf(x))
        inside = (x >= self.support[0]) & (x <= self.support[1])
        if self.points is not None:
            inside &= np.isin(x, self.points)
        elif self.discrete:
            inside &= x == np.floor(x)
        out = np.full(x.shape, -np.inf)
        with np.errstate(all="ignore"):
            out[inside] = self.logpdf(x[inside])
        return out

    def _around(self, centres: Data) -> Floats:
        low, high = self.support
        centres = np.array([c for c in (*centres, low, high) if abs(c) < np.inf])
        edges = np.add.outer(centres, np.concatenate([-_SCALES, [0], _SCALES])).ravel()
        return np.unique(np.clip(edges, low, high))

    @cached_property
    def _mode(self) -> float:
        grid = self._around([0.0, *self.landmarks])
        for _ in range(12):
            grid = np.unique(np.round(grid)) if self.discrete else grid
            heights = self.log_density(grid)
            best = int(np.where(np.isfinite(heights), heights, -np.inf).argmax())
            mode = float(grid[best])
            around = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 64)
            grid = np.unique(np.append(around, mode))
        return mode

    def total(
        self, f: Integrand, marks: tuple[float, ...] = (), tolerance: float = 1e-13
    ) -> Floats:
        """The integrals or sums over the support of the rows of f(x), with no density."""
        with np.errstate(all="ignore"):
            if self.points is not None:
                return np.asarray(f(self.points).sum(axis=-1))
            if not self.discrete:
                return integrate(f, self._around([self._mode, *self.landmarks, *marks]), tolerance)
            total, size, inner, outer = 0.0, 0.0, 0, 256
            reach = max(abs(mark - self._mode) for mark in (self._mode, *self.landmarks, *marks))
            while outer < MOST_TERMS:
                offsets = np.arange(inner, outer)
                x = self._mode + np.append(offsets, -offsets - 1)
                terms = f(x[(x >= self.support[0]) & (x <= self.support[1])])
                added = np.abs(terms).sum(axis=-1)
                total, size = total + terms.sum(axis=-1), size + added
                if inner > reach and not (np.isfinite(size) & (added > tolerance * size)).any():
                    return np.asarray(total)
                inner, outer = outer, 2 * outer
        raise ConvergenceError(f"the sum needs more than {MOST_TERMS} terms")

    def log_mass(self) -> float:
        """The log of the integral or sum of ``exp(logpdf)``, which need not be normalised."""
        peaks = np.array([self._mode]) if self.points is None else self.points
        top = self.log_density(peaks).max()
        if not abs(top) < 1e15:
            return float(np.copysign(np.inf, top))
        if self.discrete and self.points is None:
            far = self._mode + np.array([-1e15, 1e15])
            if (self.log_density(far) - top > np.log(1e-15)).any():
                return np.inf

        def scaled(x: Floats) -> Floats:
            values = np.exp(self.log_density(x) - top)
            return np.where(
                np.isnan(values) | np.isin(x, self.support) & np.isinf(values), 0, values
            )[None]

        return float(top + np.log(self.total(scaled)[0]))

    def expect(
        self, f: Integrand, *, marks: tuple[float, ...] = (), tolerance: float = 1e-13
    ) -> Values:
        """The mean of f(X). f maps n points to an array of shape (n, ...).

        `marks` are further places where f peaks or jumps, and `tolerance` is relative.
        """
        shape: tuple[int, ...] = ()

        def integrand(x: Floats) -> Floats:
            nonlocal shape
            density = np.exp(self.log_density(x))
            live = (density > 0) & (density < np.inf)
            if live.any():
                values = np.asarray(f(x[live]), dtype=float)
                if values.shape[:1] != (live.sum(),):
                    raise ValueError("the function must give a result for each point of an array")
                shape = values.shape[1:]
            rows = np.zeros((1 + int(np.prod(shape)), len(x)))
            if live.any():
                rows[0, live] = density[live]
                rows[1:, live] = density[live] * values.reshape(len(values), -1).T
            return rows

        mass, *moments = self.total(integrand, marks, tolerance)
        if not abs(mass - 1) < 1e-3:
            raise ValueError(
                f"the density has total mass {mass:.6g}, not 1; check its constant and its "
                "support, and give distant peaks as landmarks"
            )
        return (np.reshape(moments, shape) / mass)[()]

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """Points that resolve the law, and the probability up to each."""
        if self.points is not None:
            return self.points, np.exp(self.log_density(self.points)).cumsum()
        visited = []

        def density(x: Floats) -> Floats:
            values = np.exp(self.log_density(x))
            visited.append(x if self.discrete else x[:: len(_NODES)])
            return np.where(values < np.inf, values, 0)[None]

        self.total(density)
        points = np.unique(np.concatenate(visited))
        with np.errstate(all="ignore"):
            if self.discrete:
                masses = density(points)[0]
            else:
                points = np.union1d(points, self._around([self._mode, *self.landmarks]))
                masses = np.append(0, _panels(density, points[:-1], points[1:]))
        return points, masses.cumsum()

    def cdf(self, x: Floats) -> Floats:
        """The distribution function."""
        points, below = self._table
        flat = np.minimum(x, points[-1]).ravel()
        index = points.searchsorted(flat, side="right") - 1
        values = np.where(index < 0, 0, below[index])
        if not self.discrete and len(flat):
            start = points[np.maximum(index, 0)]
            with np.errstate(all="ignore"):
                rest = _panels(
                    lambda t: np.exp(self.log_density(t)), start, np.maximum(flat, start)
                )
            values = values + np.where(flat > start, rest[0], 0)
        return np.where(np.isnan(x), x, np.minimum(values / below[-1], 1).reshape(np.shape(x)))

    def quantile(self, levels: Floats) -> Floats:
        """The inverse of the distribution function."""
        points, below = self._table
        index = np.minimum(below.searchsorted(levels * below[-1]), len(points) - 1)
        if self.discrete:
            return np.asarray(points[index])
        return last_inside(
            lambda x: self.cdf(x) < levels, points[np.maximum(index - 1, 0)], points[index]
        )

    def typical_points(self) -> Floats:
        """Roughly the deciles."""
        points, below = self._table
        return np.asarray(points[below.searchsorted(np.arange(1, 10) / 10 * below[-1])])

    def extremes(self) -> Floats:
        """Points that span the law: all of them if they are finitely many."""
        if self.points is not None:
            return self.points
        points, below = self._table
        ends = points[below.searchsorted(np.array([1e-9, 1 - 1e-9]) * below[-1])]
        beside = np.clip(ends + np.array([-1, 1]), *self.support) if self.discrete else ends
        return np.append(self.typical_points(), beside)


def as_law(law: Any, name: str = "law") -> Law:
    """A `Law` from itself, a frozen SciPy distribution, or the probabilities of 0, 1, 2, ..."""
    if isinstance(law, Law):
        return law
    if hasattr(law, "support") and hasattr(law, "cdf"):
        low, high = map(float, law.support())
        if not low <= high:
            raise ValueError(f"{name} has parameters outside their space")
        quartiles = (law.ppf if hasattr(law, "ppf") else law.icdf)([0.01, 0.5, 0.99])
        discrete = hasattr(law, "pmf") and bool(law.pmf(quartiles[1]) > 0)
        points = getattr(getattr(law, "dist", law), "xk", None)
        if points is not None:
            points = points + (low - points[0])
        logpdf = law.logpmf if discrete else law.logpdf
        return Law(logpdf, (low, high), discrete, points, tuple(quartiles))
    table = probabilities(name, checks.vector(name, checks.floats(name, law)))
    points = np.arange(len(table), dtype=float)
    return Law(lambda x: np.log(table[x.astype(int)]), (0, len(table) - 1), True, points)


def probabilities(name: str, table: Data) -> Floats:
    """Probabilities that sum to one along the last axis."""
    array = checks.floats(name, table)
    checks.require((array >= 0) & (array <= 1), name, array, "a probability lies in [0, 1]")
    total = array.sum(axis=-1, keepdims=True)
    if not (np.abs(total - 1) < 1e-6).all():
        worst = total.flat[np.abs(total - 1).argmax()]
        raise ValueError(f"{name} must sum to 1, not to {worst:.9g}")
    return np.asarray(array / total)
