"""The result of running Markov chains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand._core import checks
from estimand._core.results import Table
from estimand._core.typing import Floats
from estimand.empirical import quantile
from estimand.sampling import diagnostics

# The limits that Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021) recommend.
_LARGEST_RHAT = 1.01
_FEWEST_EFFECTIVE_PER_CHAIN = 100


@dataclass(frozen=True, repr=False, eq=False)
class Chains:
    """Draws from Markov chains, without their warm-up; made by `metropolis_hastings`.

    Attributes
    ----------
    draws : ndarray
        Of shape (chain, draw, dim).
    acceptance_rate : float
        The share of proposals that were accepted after the warm-up, over all chains.
    names : list of str
        A label for each dimension.
    warmup, thin : int
        The steps that each chain took to tune itself, and then for each draw.
    """

    draws: Floats
    acceptance_rate: float
    names: list[str]
    warmup: int
    thin: int

    @cached_property
    def ess(self) -> Floats:
        """The bulk effective sample size of each dimension; NaN if it never moved."""
        return diagnostics.effective_size(self.draws, "bulk")

    @cached_property
    def rhat(self) -> Floats:
        """The rank-normalised split R-hat of each dimension; NaN if it never moved."""
        return diagnostics.scale_reduction(self.draws)

    def problem(self) -> str | None:
        """Why the diagnostics say that these draws should not be trusted, if they do."""
        fewest = _FEWEST_EFFECTIVE_PER_CHAIN * len(self.draws)
        bad = ~((self.rhat <= _LARGEST_RHAT) & (self.ess >= fewest))
        if not bad.any():
            return None
        worst = int(np.argmax(np.where(bad, np.nan_to_num(self.rhat, nan=np.inf), 0)))
        return (
            f"the chains have not mixed in {bad.sum()} of {len(bad)} dimensions: "
            f"{self.names[worst]} has R-hat {self.rhat[worst]:.3f} (at most {_LARGEST_RHAT} is "
            f"good) and {self.ess[worst]:.0f} effective draws (at least {fewest}); "
            "raise n_draws, thin or warmup"
        )

    def summary(self, *, confidence_level: float = 0.95) -> Table:
        """Means with their Monte Carlo errors, equal-tailed intervals and diagnostics."""
        tail = (1 - checks.confidence_level(confidence_level)) / 2
        low, high = quantile(self.draws, [tail, 1 - tail], axis=(0, 1))
        sd = self.draws.std(axis=(0, 1), ddof=int(self.draws[..., 0].size > 1))
        columns = {
            "mean": self.draws.mean(axis=(0, 1)),
            "sd": sd,
            "mcse": sd / np.sqrt(diagnostics.effective_size(self.draws, "mean")),
            f"{100 * tail:.4g}%": low,
            f"{100 - 100 * tail:.4g}%": high,
            "ess": self.ess,
            "rhat": self.rhat,
        }
        n_chains, n_draws, _ = self.draws.shape
        title = f"{n_chains} chains of {n_draws} draws, {self.acceptance_rate:.0%} accepted"
        problem = self.problem()
        return Table(title, self.names, columns, [problem] if problem else [])

    def __repr__(self) -> str:
        return f"Chains(shape={self.draws.shape}, acceptance_rate={self.acceptance_rate:.3f})"
