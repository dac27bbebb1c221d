"""How a public call joins the battery of promises. Each subject lists its own in promises/."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def counts(rng, n):
    """One sample."""
    return (rng.integers(1, 60, n) * 1.0,)


def two_columns(rng, n):
    """Two samples of one length, or x and y."""
    x = rng.integers(1, 60, n)
    return x * 1.0, (x // 2 + rng.integers(1, 30, n)) * 1.0


def design(rng, n):
    """X with two columns, and y."""
    X = rng.integers(1, 20, (n, 2))
    return X * 1.0, (X.sum(axis=1) + rng.integers(1, 30, n)) * 1.0


@dataclass(frozen=True)
class Units:
    """The arrays at `places` become ``scale * array + shift``. `back(numbers, scale, shift)` gives
    what they were before. Without `shifts`, the mathematics allows only a shift of 0."""

    places: tuple[int, ...]
    back: Callable
    shifts: bool = True


def invariant(*places, shifts=True):
    return Units(places, lambda numbers, scale, shift: numbers, shifts)


def location(*places, shifts=True):
    return Units(places, lambda numbers, scale, shift: (numbers - shift) / scale, shifts)


def spread(*places, power=1, shifts=True):
    return Units(places, lambda numbers, scale, shift: numbers / scale**power, shifts)


@dataclass(frozen=True)
class Call:
    """One way to use a public `function` or class.

    Attributes
    ----------
    run : callable
        ``run(*arrays, **options)`` passes the options on; by default it is the function itself.
        The battery gives `rng`, `workers` and `nan_policy` where `signature` has them.
    read : callable
        From the result to an array of numbers, with any batch axis first.
    data : callable
        ``data(rng, n)`` gives arrays of n rows. They hold whole numbers from 0 to 255, so that
        every dtype can hold them.
    units : tuple of Units
    paired : bool
        Whether a missing value drops its row from every array, and not from its own alone.
    batch : callable, optional
        `run` for arrays with one more axis in front.
    smallest, large : int
        The fewest rows for an ordinary problem, and enough to be split among threads.
    endless : callable, optional
        A call that would run for minutes, to be interrupted.
    """

    function: Callable
    read: Callable = np.asarray
    run: Callable | None = None
    data: Callable = counts
    units: tuple[Units, ...] = ()
    paired: bool = True
    batch: Callable | None = None
    smallest: int = 20
    large: int = 2000
    endless: Callable | None = None
    rtol: float = 1e-9
    variant: str = ""
    # The function or method that takes the options, if that is not `function`.
    signature: Callable | None = None

    def __str__(self):
        return f"{self.function.__name__} {self.variant}".strip()

    @property
    def parameters(self):
        return inspect.signature(self.signature or self.function).parameters

    def _seeded(self, options):
        return {"rng": 1} | options if "rng" in self.parameters else options

    def result(self, *arrays, **options):
        return (self.run or self.function)(*arrays, **self._seeded(options))

    def numbers(self, *arrays, **options):
        return np.asarray(self.read(self.result(*arrays, **options)), dtype=float)

    def batch_numbers(self, *arrays):
        return np.asarray(self.read(self.batch(*arrays, **self._seeded({}))), dtype=float)
