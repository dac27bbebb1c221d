"""The basis interface, and orthonormal bases."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.typing import Data, Floats, Values
from estimand.smoothing import _recurrence
from estimand.smoothing.samples import read_points

# Entries of a block of columns that stays in the cache.
BLOCK_ENTRIES = 1 << 16


class Basis(ABC):
    """A finite list of functions of x. Call it for their values, with a last axis for the list.

    To define one, subclass it, set `size` and write `columns`. Every basis here spans the constant,
    so pass ``intercept=False`` with its columns to `estimand.glm`.

    Attributes
    ----------
    size : int
        The number of functions.

    Examples
    --------
    >>> class Powers(es.smoothing.Basis):
    ...     size = 3
    ...     def columns(self, x):
    ...         return np.vander(x, 3, increasing=True)
    >>> Powers().combine([1, 0, 2], [1, 2])
    array([3., 9.])
    """

    size: int

    @abstractmethod
    def columns(self, x: Floats) -> Floats:
        """The ``(len(x), size)`` values at a float64 vector."""

    def __call__(self, x: Data) -> Floats:
        points = read_points("x", x)
        return self.columns(checks.contiguous(points.ravel())).reshape(*points.shape, self.size)

    def combine(self, coef: Data, x: Data) -> Values:
        """The sum of the first functions times `coef`, at `x`, without holding all their values."""
        coef, points = checks.vector("coef", checks.floats("coef", coef)), checks.floats("x", x)
        if len(coef) > self.size:
            raise ValueError(f"coef has {len(coef)} terms, but the basis has only {self.size}")
        flat, out = checks.contiguous(points.ravel()), np.empty(points.size)
        basis = self.first(len(coef))
        for block in threads.split(len(flat), max(BLOCK_ENTRIES // basis.size, 4096)):
            out[block] = basis.columns(flat[block])[:, : len(coef)] @ coef
        return out.reshape(points.shape)[()]

    def first(self, size: int) -> "Basis":
        """A basis that begins with the same `size` functions, and may be cheaper to evaluate."""
        return self


@dataclass(frozen=True, eq=False)
class Projection:
    """A known function's expansion, made by `OrthonormalBasis.project`. Call it to evaluate it.

    Attributes
    ----------
    basis : OrthonormalBasis
    coef : ndarray
        The inner products of the function with the basis.
    squared_bias : float
        The squared distance of the expansion from the function, under the basis's measure.

    Examples
    --------
    >>> print(es.smoothing.Legendre(2).project(np.exp)(0).round(4))
    1.1752
    """

    basis: Basis
    coef: Floats
    squared_bias: float

    def __call__(self, x: Data) -> Values:
        return self.basis.combine(self.coef, x)


class OrthonormalBasis(Basis):
    """A basis that is orthonormal under a measure, which `quadrature` represents.

    Examples
    --------
    >>> print(es.smoothing.Legendre(2).kernel(1, 1).round(9))
    2.0
    """

    def __init__(self, size: int) -> None:
        self.size = checks.count("size", size)

    @abstractmethod
    def quadrature(self, n_nodes: int) -> tuple[Floats, Floats]:
        """Nodes and weights that integrate smooth functions against the measure."""

    def first(self, size: int) -> Basis:
        shorter = object.__new__(type(self))
        vars(shorter).update(vars(self), size=min(max(size, 1), self.size))
        return shorter

    def kernel(self, x: Data, u: Data) -> Values:
        """The kernel of the projection, ``sum(basis(x) * basis(u))``; x and u broadcast."""
        return np.einsum("...j,...j->...", self(x), self(u))[()]

    def project(self, function: Callable[[Floats], Data], n_nodes: int | None = None) -> Projection:
        """The best approximation to a vectorised function, under the measure.

        The integrals use `n_nodes` nodes, by default ``4 * size + 200``. A function with a jump or
        a kink needs many more for full accuracy.
        """
        count = 4 * self.size + 200 if n_nodes is None else n_nodes
        nodes, weights = self.quadrature(checks.count("n_nodes", count, self.size))
        values = np.broadcast_to(checks.floats("function(nodes)", function(nodes)), nodes.shape)
        checks.finite("function(nodes)", values)
        roots = np.sqrt(weights)
        columns = self.columns(nodes) * roots[:, None]
        coef = (roots * values) @ columns
        return Projection(self, coef, float(((roots * values - columns @ coef) ** 2).sum()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size})"


class _IntervalBasis(OrthonormalBasis):
    def __init__(self, size: int, domain: Data) -> None:
        super().__init__(size)
        ends = checks.floats("domain", domain)
        if ends.shape != (2,) or not 0 < ends[1] - ends[0] < np.inf:
            raise ValueError(f"domain must be a finite (low, high) with low < high, not {domain!r}")
        self.domain, self._length = (float(ends[0]), float(ends[1])), float(ends[1] - ends[0])

    def _unit(self, x: Floats) -> Floats:
        return (x - self.domain[0]) / self._length

    def quadrature(self, n_nodes: int) -> tuple[Floats, Floats]:
        from scipy.special import roots_legendre

        nodes, weights = roots_legendre(n_nodes)
        return self.domain[0] + self._length * (nodes + 1) / 2, weights * self._length / 2


class Legendre(_IntervalBasis):
    """The first `size` Legendre polynomials, orthonormal under dx on `domain`.

    Examples
    --------
    >>> cubic = es.smoothing.Legendre(3).project(lambda x: x**3)
    >>> print(cubic(1).round(6), round(cubic.squared_bias * 175, 6))
    0.6 8.0
    """

    def __init__(self, size: int, domain: Data = (-1, 1)) -> None:
        super().__init__(size, domain)

    def columns(self, x: Floats) -> Floats:
        j = np.arange(float(self.size))
        b = j / np.sqrt(np.abs(4 * j * j - 1))
        b[0] = self._length**0.5
        return Recurrence(0 * j, b).columns(2 * self._unit(x) - 1, self.size)


class Chebyshev(_IntervalBasis):
    """The first `size` Chebyshev polynomials, orthonormal under ``du / sqrt(1 - u**2)``, where u
    runs from -1 to 1 over `domain`.

    Examples
    --------
    >>> es.smoothing.Chebyshev(3)(1).round(3)
    array([0.564, 0.798, 0.798])
    """

    def __init__(self, size: int, domain: Data = (-1, 1)) -> None:
        super().__init__(size, domain)

    def columns(self, x: Floats) -> Floats:
        b = np.full(self.size + 1, 0.5)
        b[:2] = np.pi**0.5, 0.5**0.5
        return Recurrence(0 * b, b).columns(2 * self._unit(x) - 1, self.size)

    def quadrature(self, n_nodes: int) -> tuple[Floats, Floats]:
        nodes, weights = np.polynomial.chebyshev.chebgauss(n_nodes)
        return self.domain[0] + self._length * (nodes + 1) / 2, weights


class _Waves(_IntervalBasis):
    def __init__(self, size: int, domain: Data = (0, 1)) -> None:
        super().__init__(size, domain)

    def _harmonics(self, angles: Floats, count: int) -> Values:
        """``sqrt(2 / length) * exp(1j * k * angles)`` for k < count, at one product an entry."""
        out = np.empty((count, len(angles)), dtype=complex)
        out[0], turn = np.sqrt(2 / self._length), np.exp(1j * angles)
        for k in range(1, count):
            np.multiply(out[k - 1], turn, out=out[k])
        out[0] = np.sqrt(1 / self._length)
        return out


class Cosine(_Waves):
    """1, cos(pi u), cos(2 pi u), ..., orthonormal under dx, where u runs from 0 to 1 over
    `domain`. The function need not be periodic.

    Examples
    --------
    >>> es.smoothing.Cosine(3)(1).round(3)
    array([ 1.   , -1.414,  1.414])
    """

    def columns(self, x: Floats) -> Floats:
        return np.asfortranarray(self._harmonics(np.pi * self._unit(x), self.size).real.T)


class Fourier(_Waves):
    """1, sin(2 pi u), cos(2 pi u), sin(4 pi u), ..., orthonormal under dx, where u runs from 0 to 1
    over `domain`, which is one period.

    Examples
    --------
    >>> es.smoothing.Fourier(3)(0.125).round(3)
    array([1., 1., 1.])
    """

    def columns(self, x: Floats) -> Floats:
        waves = self._harmonics(2 * np.pi * (self._unit(x) % 1), self.size // 2 + 1)
        out = np.empty((self.size, len(x)))
        out[::2], out[1::2] = waves.real[: (self.size + 1) // 2], waves.imag[1:]
        return out.T


class Recurrence(NamedTuple):
    """``b[j + 1] p[j + 1] = (x - a[j]) p[j] - b[j] p[j - 1]``, where ``b[0]**2`` is the mass of
    the measure, ``p[0] = 1 / b[0]`` and ``p[-1] = 0``."""

    a: Floats
    b: Floats

    def columns(self, x: Floats, size: int) -> Floats:
        out = np.empty((min(size, len(self.a), len(self.b)), len(x)))
        _recurrence.evaluate(self.a, self.b, x, out)
        return out.T


class Hermite(OrthonormalBasis):
    """The first `size` Hermite polynomials, orthonormal under ``exp(-u**2 / 2) du`` or, for
    ``kind="physicists"``, under ``exp(-u**2) du``, where ``u = (x - loc) / scale``.

    Examples
    --------
    >>> es.smoothing.Hermite(3)(2).round(3)
    array([0.632, 1.263, 1.34 ])
    """

    def __init__(
        self, size: int, *, kind: str = "probabilists", loc: float = 0, scale: float = 1
    ) -> None:
        super().__init__(size)
        self.kind = checks.option("kind", kind, ("probabilists", "physicists"))
        self.loc, self.scale = checks.number("loc", loc), checks.number("scale", scale)
        if not (0 < self.scale < np.inf and abs(self.loc) < np.inf):
            raise ValueError(f"loc and scale must be finite and scale > 0, not {loc} and {scale}")
        self._variance = 1.0 if self.kind == "probabilists" else 0.5

    def columns(self, x: Floats) -> Floats:
        b = np.sqrt(self._variance * np.arange(self.size))
        b[0] = (2 * np.pi * self._variance) ** 0.25
        return Recurrence(np.zeros(self.size), b).columns((x - self.loc) / self.scale, self.size)

    def quadrature(self, n_nodes: int) -> tuple[Floats, Floats]:
        from scipy.special import roots_hermitenorm

        nodes, weights = (np.sqrt(self._variance) * part for part in roots_hermitenorm(n_nodes))
        return self.loc + self.scale * nodes[weights > 0], weights[weights > 0]


class OrthogonalPolynomials(OrthonormalBasis):
    """The polynomials of degree below `size` that are orthonormal on given points.

    Parameters
    ----------
    size : int
        At most the number of distinct points with weight.
    x : array_like
        A design, or the nodes of a quadrature rule.
    weights : array_like, optional
        The mass at each point; 1 by default.

    Examples
    --------
    >>> es.smoothing.OrthogonalPolynomials(2, [1, 2, 3])([1, 3, 4]).round(3)
    array([[ 0.577, -0.707],
           [ 0.577,  0.707],
           [ 0.577,  1.414]])
    """

    def __init__(self, size: int, x: Data, weights: Data = None) -> None:
        super().__init__(size)
        given = {"x": x} | ({} if weights is None else {"weights": weights})
        arrays = checks.finite_rows(given, "raise")
        if weights is None:
            nodes, counts = np.unique(arrays["x"], return_counts=True)
            self._nodes, self._masses = nodes, counts.astype(float)
        else:
            nodes, labels = np.unique(arrays["x"], return_inverse=True)
            masses = np.bincount(labels, arrays["weights"]).astype(float)
            self._nodes, self._masses = nodes[masses > 0], masses[masses > 0]
        if len(self._nodes) < self.size:
            raise ValueError(
                f"{self.size} polynomials need as many distinct x with positive weight, but there "
                f"are {len(self._nodes)}"
            )
        self._centre = float(self._nodes[len(self._nodes) // 2])
        self._unit = float(self._nodes[-1] - self._nodes[0]) or 1.0
        with threads.serial_blas if len(self._nodes) * self.size > 8000 else nullcontext():
            self._scaled, self._values = _lanczos(
                (self._nodes - self._centre) / self._unit, self._masses, self.size
            )

    @property
    def recurrence(self) -> Recurrence:
        """The coefficients of the three-term recurrence, on the scale of x."""
        a, b = (part[: self.size] for part in self._scaled)
        return Recurrence(self._centre + self._unit * a, np.r_[b[0], self._unit * b[1:]])

    def quadrature(self, n_nodes: int) -> tuple[Floats, Floats]:
        return self._nodes.copy(), self._masses.copy()

    def columns(self, x: Floats) -> Floats:
        # At a node the polynomials of high degree are a minimal solution of the recurrence, which
        # loses them; the values that were orthogonalised are kept instead.
        places = sorting.count_at_most(self._nodes, x, None) - 1
        out, new = self._values.take(places, axis=0)[:, : self.size], self._nodes.take(places) != x
        if new.any():
            out[new] = self._scaled.columns((x[new] - self._centre) / self._unit, self.size)
        return out


def _lanczos(nodes: Floats, masses: Floats, size: int) -> tuple[Recurrence, Floats]:
    a, b, vectors = np.empty(size), np.empty(size), np.empty((size, len(nodes)))
    following = roots = np.sqrt(masses)
    for j in range(size):
        b[j] = np.linalg.norm(following)
        vectors[j] = following / b[j]
        following = nodes * vectors[j]
        a[j] = following @ vectors[j]
        for recent in (vectors[max(j - 1, 0) : j + 1], vectors[: j + 1]):
            following -= (recent @ following) @ recent
    return Recurrence(a, b), np.ascontiguousarray((vectors / roots).T)
