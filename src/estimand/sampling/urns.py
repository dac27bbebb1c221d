"""Urns, from draws without replacement to Pólya's."""

import math
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Indices, Seed
from estimand.sampling.draws import shape_of


class Urn:
    """Balls of several colours. Each one drawn goes back with `added` more of its colour.

    Parameters
    ----------
    counts : array_like
        The number of balls of each colour.
    added : float
        1 is Pólya's urn, 0 is drawing with replacement, and -1 without. If it is negative it must
        divide the counts.

    Examples
    --------
    >>> urn = es.sampling.Urn([2, 3], added=1)
    >>> (urn.count_law(4).pmf(range(5)) * 70).round(9)
    array([15., 20., 18., 12.,  5.])
    """

    def __init__(self, counts: Data, added: float = 1) -> None:
        self.counts = checks.vector("counts", checks.floats("counts", counts)).copy()
        self.added = checks.number("added", added)
        checks.finite("counts", self.counts)
        checks.weights("counts", self.counts)
        if not self.counts.any() or np.isinf(self.added):
            raise ValueError("an urn needs some balls, and a finite number added")
        # In units of what a draw adds or takes.
        self._units = self.counts / (abs(self.added) or self.counts.sum())
        if self.added < 0:
            rule = f"a colour must run out exactly when each draw takes {-self.added:g}"
            whole = np.round(self._units)
            checks.require(np.isclose(self._units, whole, 1e-15, 0), "counts", self.counts, rule)
            self._units = whole

    def _draws(self, n_draws: int) -> int:
        n = checks.count("n_draws", n_draws, 0)
        if self.added < 0 and n > self._units.sum():
            raise ValueError(f"n_draws is {n}, but the urn is empty after {self._units.sum():.0f}")
        return n

    def count_law(self, n_draws: int, colour: int = 0) -> Any:
        """The SciPy distribution of how often a colour is drawn."""
        from scipy import stats

        if checks.count("colour", colour, 0) >= len(self.counts):
            raise ValueError(f"colour is {colour}, but the urn has {len(self.counts)} colours")
        n, own, rest = (
            self._draws(n_draws),
            self._units[colour],
            np.delete(self._units, colour).sum(),
        )
        if self.added == 0 or own == 0 or rest == 0:
            return stats.binom(n, own / (own + rest))
        if self.added > 0:
            return stats.betabinom(n, own, rest)
        return stats.hypergeom(int(own + rest), int(own), n)

    def sample(self, n_draws: int, size: Data = (), *, rng: Seed = None) -> Indices:
        """The colours in the order drawn, in an array of shape ``(*size, n_draws)``."""
        n, shape, generator = self._draws(n_draws), shape_of(size), np.random.default_rng(rng)
        runs = math.prod(shape)
        if self.added < 0:
            totals = generator.multivariate_hypergeometric(self._units.astype(np.int64), n, runs)
        else:
            shares = generator.dirichlet(self._units, runs) if self.added else self._units
            totals = generator.multinomial(n, shares, runs)
        # The draws are exchangeable, so every order of their totals is as likely.
        colours = np.tile(np.arange(len(self.counts)), runs).repeat(totals.ravel())
        return generator.permuted(colours.reshape(*shape, n), axis=-1)

    def __repr__(self) -> str:
        return f"Urn({self.counts.tolist()}, added={self.added:g})"
