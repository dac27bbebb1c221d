"""The one driver of Markov chains: starts, threads, progress and interruption."""

import time
from collections.abc import Sequence

import numpy as np

from estimand._core import callbacks, streams, threads
from estimand._core._callback import Callback
from estimand._core.progress import Progress
from estimand._core.typing import Floats, Key
from estimand.sampling._chain import Chain, Transition

# Chains meet this often, for Ctrl-C and the progress bar. Where they pause changes no draw.
_SECONDS_PER_SEGMENT = 0.1


class Driver:
    def __init__(
        self, target: Callback, starts: Floats, key: Key, workers: int | None, bar: Progress
    ) -> None:
        self.target, self.workers, self.bar = target, workers, bar
        self.dim = starts.shape[1]
        self.chains = [Chain(target, self.dim, key, index) for index in range(len(starts))]
        self._rng = streams.generator(key, 0)
        self._seconds_per_step = _SECONDS_PER_SEGMENT / 4
        for chain, start in zip(self.chains, starts, strict=True):
            chain.position[:], chain.log_density = start, self._evaluate(start)
            if not np.isfinite(chain.log_density):
                raise ValueError(
                    f"the log density is not finite at the start: it is {chain.log_density} at "
                    f"{start}; choose an x0 where the density is positive"
                )

    def _evaluate(self, point: Floats) -> float:
        value = np.empty(1)
        with callbacks.raising_errors(self.target):
            self.target.evaluate_rows(np.array([point]), value)
        return float(value[0])

    def disperse(self, factor: Floats) -> None:
        """Move each chain by a normal step with this Cholesky factor, shortened until it lands
        where the density is positive and not absurdly low."""
        for chain in self.chains:
            for attempt in range(40):
                point = chain.position + factor @ self._rng.normal(size=self.dim) * 0.7**attempt
                value = self._evaluate(point)
                _require_proper(value, point)
                if value > chain.log_density - 20 - 10 * self.dim:
                    chain.position[:], chain.log_density = point, value
                    break

    def run(
        self, transitions: Sequence[Transition], n_draws: int, thin: int = 1
    ) -> tuple[Floats, Floats]:
        """The draws and their log densities. Acceptances are counted from here."""
        n_chains = len(self.chains)
        draws, densities = np.empty((n_chains, n_draws, self.dim)), np.empty((n_chains, n_draws))

        def advance(task: tuple[int, slice]) -> None:
            i, span = task
            chain = self.chains[i]
            with callbacks.raising_errors(self.target):
                improper = chain.advance(transitions[i], thin, draws[i, span], densities[i, span])
            if improper is not None:
                _require_proper(improper, chain.proposal)

        for chain in self.chains:
            chain.accepted = 0
        done = 0
        while done < n_draws:
            count = int(_SECONDS_PER_SEGMENT / (self._seconds_per_step * thin))
            count = min(max(count, 1), n_draws - done)
            brief = count * thin * self._seconds_per_step < 2e-4
            began = time.perf_counter()
            tasks = [(i, slice(done, done + count)) for i in range(n_chains)]
            threads.run(advance, tasks, 1 if brief else self.workers)
            self._seconds_per_step = (time.perf_counter() - began + 1e-6) / (count * thin)
            self.bar.advance(count * thin)
            done += count
        return draws, densities


def _require_proper(value: float, point: Floats) -> None:
    if not value < np.inf:
        raise ValueError(
            f"the log density is {value} at {point}; it must be finite, or -inf outside the support"
        )
