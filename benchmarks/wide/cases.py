"""What the wide survey of speed is made of. Each file speed_<subject>.py lists its CASES."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

SIZES = (30, 1000, 100_000, 10_000_000)

# Each gives numbers of a shape, on which a case builds its data.
SHAPES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, size=shape),
    "ties": lambda rng, shape: rng.normal(size=shape).round(1),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0),
}


def _frame(array):
    import pandas as pd

    return pd.DataFrame(array).add_prefix("x") if array.ndim == 2 else pd.Series(array)


# Each is applied to every array, for us and for the peers alike.
WAYS = {
    "float32": lambda array: array.astype(np.float32) if array.dtype == float else array,
    "Fortran order": np.asfortranarray,
    "data frame": _frame,
}


@dataclass(frozen=True)
class Case:
    """One public call on one kind of problem. A formula, a batch, a callback or another number of
    columns is a case of its own.

    Attributes
    ----------
    data : callable
        ``data(draw, rng, n)`` gives the arguments, where ``draw(shape)`` is one of SHAPES.
    ours : callable
        Of the arguments, giving the numbers that are compared.
    peers : dict of callables
        Each imports its own library. Ours must agree with the first, unless `rtol` is None since
        the methods or the random numbers differ. A call without a peer is timed for its growth.
    target : float
        1 with a Python callback, or where the time is all in NumPy, SciPy or LAPACK.
    limits : dict
        The largest n for a peer that would take too long.
    cause : str
        Why a ratio is short of the target.
    """

    name: str
    data: Callable
    ours: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    sizes: tuple[int, ...] = SIZES
    shapes: tuple[str, ...] = ("heavy tails", "ties", "sorted")
    ways: tuple[str, ...] = ("float32", "data frame")
    rtol: float | None = 1e-6
    target: float = 2
    limits: dict[str, int] = field(default_factory=dict)
    cause: str = ""


def one_sample(draw, rng, n):
    return (draw(n),)


def two_samples(draw, rng, n):
    return draw(n), draw(n)
