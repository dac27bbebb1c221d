"""What every fitted mixture can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from estimand._core import checks
from estimand._core.results import Table, Tabular
from estimand._core.typing import Data, Floats, Indices, Seed
from estimand.estimation.result import Estimate, observed_covariance
from estimand.families.samples import rows, weighted_rows


def normalise(joint: Floats) -> tuple[Floats, Floats]:
    """Each column of log joint densities as posterior probabilities, and its log total."""
    top = joint.max(axis=0)
    with np.errstate(invalid="ignore"):
        odds = np.exp(joint - top)
    total = odds.sum(axis=0)
    return odds / total, np.where(top == -np.inf, top, top + np.log(total))


@dataclass(frozen=True, repr=False, eq=False)
class MixtureFit(Tabular, ABC):
    """A fitted finite mixture. It keeps no data.

    Attributes
    ----------
    weights : ndarray
        The components' probabilities.
    loglik : float
        The total log-likelihood.
    trace : ndarray
        The log-likelihood along the last ascent, which never falls by more than rounding.
    n : float
        The number of observations.

    Examples
    --------
    >>> es.gaussian_mixture([0.9, 1.0, 1.1, 4.0, 5.0, 6.0], 2, rng=1).predict([0.8, 7])
    array([0, 1])
    """

    weights: Floats
    loglik: float
    trace: Floats
    n: float

    @abstractmethod
    def _table(self) -> tuple[Floats, list[str]]:
        """A row of parameters for each component, its weight first, and the columns' names."""

    @abstractmethod
    def _log_joint(self, x: Floats, table: Floats) -> Floats:
        """log(weight * density), a row for each component."""

    @abstractmethod
    def _draw(self, component: int, size: int, rng: np.random.Generator) -> Floats:
        """Draws from one component."""

    def _sums_to_one(self) -> bool:
        """Whether each component's parameters are probabilities."""
        return False

    def _directions(self) -> Floats:
        """Columns that span the changes of the table which keep its sums."""
        k, width = self._table()[0].shape
        axes = np.eye(k * width).reshape(k, width, -1)
        columns = [axes[j, 0] - axes[0, 0] for j in range(1, k)]
        for own in axes[:, 1:]:
            columns += list(own[1:] - own[0] if self._sums_to_one() else own)
        return np.reshape(columns, (-1, k * width)).T

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        k, width = self._table()[0].shape
        return int(k * (width - self._sums_to_one()) - 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion; smaller is better."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion; smaller is better."""
        return float(np.log(self.n) * self.n_parameters - 2 * self.loglik)

    def _joint_at(self, x: Data) -> Floats:
        return self._log_joint(rows(np.atleast_1d(checks.floats("x", x))), self._table()[0])

    def logpdf(self, x: Data) -> Floats:
        """The log density at each observation."""
        return normalise(self._joint_at(x))[1]

    def responsibilities(self, x: Data) -> Floats:
        """The probability, of shape (n, k), that each observation is from each component."""
        return normalise(self._joint_at(x))[0].T

    def predict(self, x: Data) -> Indices:
        """The most probable component of each observation."""
        return np.asarray(self._joint_at(x).argmax(axis=0))

    def sample(self, size: int, rng: Seed = None) -> Floats:
        """Independent draws."""
        generator = np.random.default_rng(rng)
        counts = generator.multinomial(checks.count("size", size), self.weights)
        draws = [self._draw(j, count, generator) for j, count in enumerate(counts)]
        return generator.permutation(np.concatenate(draws))

    def estimate(self, x: Data, *, frequencies: Data = None, nan_policy: str = "raise") -> Estimate:
        """All parameters, with standard errors from the observed information in the fit's data."""
        data, counts = weighted_rows(x, frequencies, nan_policy, "frequencies")
        table, columns = self._table()
        expand = self._directions()
        free = table.ravel()[expand.argmax(axis=0)]

        def loglik(point: Floats) -> float:
            moved = table + (expand @ (point - free)).reshape(table.shape)
            terms = normalise(self._log_joint(data, moved))[1]
            return float(terms.sum() if counts is None else terms @ counts)

        if not abs(loglik(free) - self.loglik) <= 1e-7 * (abs(self.loglik) + self.n):
            raise ValueError("x is not the data to which this mixture was fitted")
        cov = expand @ observed_covariance(loglik, free) @ expand.T
        names = [f"{name}[{j}]" for j in range(len(table)) for name in columns]
        return Estimate(table.ravel(), cov, names, "Mixture by EM", loglik=self.loglik)

    def summary(self) -> Table:
        """A table of the components."""
        table, names = self._table()
        return Table(
            f"Mixture of {len(table)} components, n = {self.n:g}",
            [str(j) for j in range(len(table))],
            dict(zip(names, table.T, strict=True)),
            [f"log-likelihood {self.loglik:.8g}, BIC {self.bic:.8g}"],
        )

    def __repr__(self) -> str:
        return repr(self.summary())
