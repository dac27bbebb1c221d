"""Checked probabilities together with the rule that turns them into quantiles."""

from typing import NamedTuple, Self

import numpy as np

from estimand._core import checks
from estimand._core.typing import Array, Data, Floats, Indices
from estimand.empirical import _quantiles

METHOD_CODES = {name: code for code, name in enumerate(_quantiles.METHODS)}
_SELECTING = {
    METHOD_CODES[name]
    for name in ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
} | {_quantiles.RANKS}


class Levels(NamedTuple):
    q: Floats
    shape: tuple[int, ...]
    method: int
    # The rounding unit of probabilities that came in less than double precision, else 0.
    precision: float

    @classmethod
    def checked(cls, name: str, q: Data, method: str) -> Self:
        code = METHOD_CODES[checks.option("method", method, METHOD_CODES)]
        if type(q) is float and 0 <= q <= 1:
            return cls(np.array([q]), (), code, 0.0)
        given = checks.reals(name, q)
        if given.size > 16 or not all(0 <= each <= 1 for each in given.ravel().tolist()):
            checks.require((given >= 0) & (given <= 1), name, given, "probabilities lie in [0, 1]")
        coarse = given.dtype.kind == "f" and given.itemsize < 8
        precision = float(np.finfo(given.dtype).eps) if coarse else 0.0
        return cls(checks.contiguous(given.ravel()), given.shape, code, precision)

    @property
    def selects(self) -> bool:
        """Whether every quantile is one of the data."""
        return self.method in _SELECTING

    def check_size(self, n: float) -> None:
        """Refuse ranks beyond what is left of a sample without its missing values."""
        if self.method == _quantiles.RANKS and self.q.max() > n:
            raise ValueError(
                f"ranks go up to {self.q.max():.0f}, "
                f"but a sample has only {n:.0f} values that are not missing"
            )

    def positions(self, n: int) -> tuple[Indices, Indices, Floats]:
        """The ranks, from 0, that each quantile of n values lies between, and how far along."""
        ranks, fractions = np.empty(len(self.q), dtype=np.intp), np.empty(len(self.q))
        _quantiles.positions(n, self.q, self.method, self.precision, ranks, fractions)
        return ranks, ranks + (fractions > 0), fractions

    def of_weighted(self, values: Array, cumulative: Floats, counts: bool) -> Array:
        """Quantiles of sorted rows with cumulative weights, or with `counts` frequencies."""
        shape = (len(values), len(self.q))
        low, high = np.empty((2, *shape), dtype=np.intp)
        fractions = np.empty(shape)
        _quantiles.weighted_positions(
            cumulative, self.q, self.method, self.precision, counts, low, high, fractions
        )
        rows = np.arange(len(values))[:, None]
        if self.selects:
            return values[rows, low]
        return interpolate(values[rows, low], values[rows, high], fractions)


def interpolate(low: Array, high: Array, fractions: Floats | float) -> Floats:
    """``low + fractions * (high - low)``, safe from overflow and right at infinities."""
    out = np.empty(low.shape)
    operands = (low, high, np.full(low.shape, fractions))
    flat_low, flat_high, flat_fractions = (checks.contiguous(a).ravel() for a in operands)
    _quantiles.interpolate(flat_low, flat_high, flat_fractions, out.reshape(-1))
    return out
