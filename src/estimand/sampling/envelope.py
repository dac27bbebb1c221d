"""A target density beside a proposal distribution, and the search for their largest ratio."""

from typing import Any

import numpy as np

from estimand._core.typing import Data, Floats
from estimand.sampling.density import NO_OVERLAP, Distribution, LogDensity

_PILOT = 1 << 14


class Envelope:
    def __init__(self, log_density: Any, proposal: Any, support: Data) -> None:
        self.log_target, law = LogDensity(log_density, support), Distribution(proposal)
        law.require_cover(self.log_target.support)
        self.draw, self.log_proposal, self.discrete = law.draw, law.log_density, law.discrete
        self._onto_support = law.onto_support
        ends: list[Any] = [law.ends, self.log_target.support]
        self._ends = [
            e for pair in ends if pair is not None for e in np.ravel(pair) if np.isfinite(e)
        ]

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
        points = self._onto_support(np.concatenate([pilot, near, far, self._near_ends(pilot)]))
        overall = self._climb(
            points, self._ratios(points), points.min(axis=0), points.max(axis=0), rng
        )
        best, point = max(bulk, overall, key=lambda found: found[0])
        if best == -np.inf:
            raise ValueError(NO_OVERLAP)
        if best > ratios.max() + np.log(1e3):
            raise ValueError(
                f"the density has its largest ratio at {point}, where the proposal hardly ever "
                "falls; use a proposal that is closer to it, or has heavier tails"
            )
        return best + 1e-3

    def _near_ends(self, pilot: Floats) -> Floats:
        """Points that close in on the finite ends of a line, where a density may have a pole."""
        if self.discrete or pilot.ndim > 1:
            return pilot[:0]
        gaps = np.ptp(pilot) * 0.1 ** np.arange(3, 300, 3)
        points = np.add.outer(self._ends, np.append(gaps, -gaps)).ravel()
        return np.asarray(points[~np.isin(points, self._ends)])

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
            trials = self._onto_support(trials).astype(points.dtype)
            found = self._ratios(trials.reshape(-1, *best.shape[1:])).reshape(64, len(best))
            winners, columns = found.argmax(axis=0), np.arange(len(best))
            better = found[winners, columns] > values
            best[better] = trials[winners, columns][better]
            values[better] = found[winners, columns][better]
        return float(values.max()), best[values.argmax()]
