"""A target density beside a proposal distribution, and the search for their largest ratio."""

from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.sampling.density import LogDensity

_PILOT = 1 << 14


class Envelope:
    def __init__(self, log_density: Any, proposal: Any, support: Data) -> None:
        if not (hasattr(proposal, "rvs") or hasattr(proposal, "sample")):
            raise TypeError(
                f"proposal must be a SciPy distribution such as scipy.stats.t(3), not {proposal!r}"
            )
        self.proposal = proposal
        self.discrete = not hasattr(proposal, "logpdf") or any(
            kind.__name__ == "DiscreteDistribution" for kind in type(proposal).__mro__
        )
        self.log_target = LogDensity(log_density, support)
        if (wanted := self.log_target.support) is not None and hasattr(proposal, "support"):
            low, high = proposal.support()
            if np.any(low > wanted[0]) or np.any(high < wanted[1]):
                raise ValueError(
                    f"the proposal lives on ({low}, {high}), which does not cover the support "
                    f"{support!r}"
                )

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        if hasattr(self.proposal, "rvs"):
            return np.asarray(self.proposal.rvs(size=size, random_state=rng))
        return np.asarray(self.proposal.sample(size, rng=rng))

    def log_proposal(self, points: Floats) -> Floats:
        function = self.proposal.logpmf if self.discrete else self.proposal.logpdf
        return checks.contiguous(function(points)).reshape(len(points))

    def search_bound(self, rng: np.random.Generator) -> float:
        """The largest log ratio that a pilot sample and local searches find, and a margin.

        Stretched copies of the pilot probe the tails, where too light a proposal shows.
        """
        pilot = self.draw(_PILOT, rng)
        centre = np.median(pilot, axis=0)
        if self.discrete:
            centre = np.round(centre)
        spread = pilot - centre
        ratios = self._ratios(pilot)
        bulk = self._climb(pilot, ratios, pilot.min(axis=0), pilot.max(axis=0), rng)
        near, far = (
            np.concatenate([centre + s * spread[:4096] for s in k]) for k in ((2, 4), (16, 64))
        )
        points = np.concatenate([pilot, near, far])
        overall = self._climb(
            points, self._ratios(points), points.min(axis=0), points.max(axis=0), rng
        )
        best, point = max(bulk, overall, key=lambda found: found[0])
        if best == -np.inf:
            raise ValueError("the density is zero wherever the proposal fell; they must overlap")
        if best > ratios.max() + np.log(1e3):
            raise ValueError(
                f"the density has its largest ratio at {point}, where the proposal hardly ever "
                "falls; use a proposal that is closer to it, or has heavier tails"
            )
        return best + 1e-3

    def _ratios(self, points: Floats) -> Floats:
        """Log ratios where the proposal can fall; -inf elsewhere, and where arithmetic fails."""
        ratios = np.full(len(points), -np.inf)
        with np.errstate(all="ignore"):
            proposed = self.log_proposal(points)
            # Far beyond underflow, the difference of two logarithms is only rounding error.
            possible = proposed > -1e9
            if possible.any():
                ratios[possible] = self.log_target(points[possible]) - proposed[possible]
        return np.where(np.isnan(ratios), -np.inf, ratios)

    def _climb(
        self, points: Floats, ratios: Floats, low: Floats, high: Floats, rng: np.random.Generator
    ) -> tuple[float, Floats]:
        """A random search in shrinking neighbourhoods of the best points. Unlike an optimiser it
        calls the density on batches, and needs neither smoothness nor a continuous space."""
        leaders = np.argsort(ratios)[-8:]
        best, values = points[leaders], ratios[leaders]
        radius = np.subtract(*np.quantile(points[:_PILOT], [0.75, 0.25], axis=0)) + self.discrete
        for _ in range(6 + 10 * best[0].size):
            lengths = 10 ** rng.uniform(-6, 0.5, (64, len(best)) + (1,) * (best.ndim - 1))
            trials = best + radius * lengths * rng.normal(size=(64, *best.shape))
            trials = np.clip(np.round(trials) if self.discrete else trials, low, high)
            trials = trials.astype(points.dtype)
            found = self._ratios(trials.reshape(-1, *best.shape[1:])).reshape(64, len(best))
            winners, columns = found.argmax(axis=0), np.arange(len(best))
            better = found[winners, columns] > values
            best[better] = trials[winners, columns][better]
            values[better] = found[winners, columns][better]
        return float(values.max()), best[values.argmax()]
