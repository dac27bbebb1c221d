"""The result of running Markov chains."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, extras
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Floats, Indices
from estimand.sampling import diagnostics
from estimand.sampling.mixing import Quantity, measure

# The limits that Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021) recommend.
_LARGEST_RHAT = 1.01
_FEWEST_EFFECTIVE_PER_CHAIN = 100


class State(NamedTuple):
    """What a run needs in order to go on, as plain data in working coordinates."""

    proposal: Any
    setting: Any
    anchor: Floats | None
    positions: Floats
    densities: Floats
    words: list[list[int]]
    # Of accepted and of tested proposals.
    counts: Indices


@dataclass(frozen=True, repr=False, eq=False)
class Chains(Tabular):
    """Draws from Markov chains, without their warm-up; made by `metropolis_hastings` or `gibbs`.

    Attributes
    ----------
    draws : ndarray
        Of shape (chain, draw, dim).
    log_density : ndarray
        The target's at each draw; NaN after an exact Gibbs draw, which does not need it.
    acceptance_rate : float
        The share of proposals that were accepted after the warm-up, over all chains.
    names : list of str
        A label for each dimension. ``run[name]`` gives its draws.
    warmup, thin : int
        The steps that each chain took to tune itself, and then for each draw.

    Examples
    --------
    >>> run = es.metropolis_hastings(lambda x: -x @ x / 2, [0, 0], names=["a", "b"], rng=1)
    >>> run["b"].shape, run.problem()
    ((4, 1000), None)
    """

    draws: Floats
    log_density: Floats
    acceptance_rate: float
    names: list[str]
    warmup: int
    thin: int
    _state: State

    def __getitem__(self, name: str) -> Floats:
        if name not in self.names:
            raise KeyError(f"there is no parameter {name!r}, only {self.names}")
        return self.draws[..., self.names.index(name)]

    @cached_property
    def _mixing(self) -> Floats:
        return measure(self.draws, Quantity.rank_reduction, Quantity.bulk_size, Quantity.tail_size)

    @property
    def rhat(self) -> Floats:
        """The rank-normalised split R-hat of each dimension; NaN if it never moved."""
        return np.asarray(self._mixing[0])

    @property
    def ess(self) -> Floats:
        """The bulk effective sample size of each dimension; NaN if it never moved."""
        return np.asarray(self._mixing[1])

    @property
    def tail_ess(self) -> Floats:
        """The effective sample size for the 5% and 95% quantiles of each dimension."""
        return np.asarray(self._mixing[2])

    def problem(self) -> str | None:
        """Why the diagnostics say that these draws should not be trusted, if they do."""
        fewest, sizes = _FEWEST_EFFECTIVE_PER_CHAIN * len(self.draws), self._mixing[1:].min(axis=0)
        bad = ~((self.rhat <= _LARGEST_RHAT) & (sizes >= fewest))
        if not bad.any():
            return None
        worst = int(np.argmax(np.where(bad, np.nan_to_num(self.rhat, nan=np.inf), 0)))
        return (
            f"the chains have not mixed in {bad.sum()} of {len(bad)} dimensions: "
            f"{self.names[worst]} has R-hat {self.rhat[worst]:.3f} (at most {_LARGEST_RHAT} is "
            f"good) and {sizes[worst]:.0f} effective draws (at least {fewest}); "
            "raise n_draws, thin or warmup"
        )

    def credible_interval(
        self, confidence_level: float = 0.95, *, method: str = "equal_tailed"
    ) -> Interval:
        """The "equal_tailed" or "shortest" interval of each dimension."""
        return diagnostics.credible_interval(self.draws, confidence_level, method=method)

    def summary(self, confidence_level: float = 0.95, *, method: str = "equal_tailed") -> Table:
        """Means with their Monte Carlo errors, credible intervals and diagnostics."""
        low, high = self.credible_interval(confidence_level, method=method)
        tail = 50 * (1 - checks.confidence_level(confidence_level))
        shortest = method.lower() == "shortest"
        sd, size = measure(self.draws, diagnostics.spread, Quantity.mean_size)
        columns = {
            "mean": self.draws.mean(axis=(0, 1)),
            "sd": sd,
            "mcse": sd / np.sqrt(size),
            "low" if shortest else f"{tail:.4g}%": low,
            "high" if shortest else f"{100 - tail:.4g}%": high,
            "ess": self.ess,
            "tail_ess": self.tail_ess,
            "rhat": self.rhat,
        }
        n_chains, n_draws, _ = self.draws.shape
        title = f"{n_chains} chains of {n_draws} draws, {self.acceptance_rate:.0%} accepted"
        problem = self.problem()
        return Table(title, self.names, columns, [problem] if problem else [])

    def to_arviz(self) -> Any:
        """The draws by name and their log densities, in ArviZ's container. It needs ArviZ."""
        arviz = extras.require("arviz", "arviz")
        groups = {
            "posterior": {name: self[name].copy() for name in self.names},
            "sample_stats": {"lp": self.log_density.copy()},
        }
        # ArviZ 1 needs Python 3.12, so both generations of its interface are in use.
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups)
        return arviz.from_dict(groups)

    def __repr__(self) -> str:
        return f"Chains(shape={self.draws.shape}, acceptance_rate={self.acceptance_rate:.3f})"
