"""The one driver of Markov chains: starts, threads, progress and interruption."""

import time
from collections.abc import Sequence

import numpy as np

from estimand._core import callbacks, streams, threads
from estimand._core.progress import Progress
from estimand._core.typing import Floats, Key
from estimand.sampling._chain import Chain, Outcome, advance_together
from estimand.sampling._transitions import Transition
from estimand.sampling.space import Space

# Chains meet this often, for Ctrl-C and the progress bar. Where they pause changes no draw.
_SECONDS_PER_SEGMENT = 0.1


class Driver:
    def __init__(
        self, space: Space, starts: Floats, key: Key, workers: int | None, bar: Progress
    ) -> None:
        self.space, self.workers, self.bar = space, workers, bar
        self.dim = starts.shape[1]
        self.chains = [Chain(space.callback(), self.dim, key, i) for i in range(len(starts))]
        self.rng = streams.generator(key, 0)
        self._seconds_per_step = _SECONDS_PER_SEGMENT / 4
        for chain, start in zip(self.chains, starts, strict=True):
            chain.position[:], chain.log_density = start, space.at(start)
            if not np.isfinite(chain.log_density):
                raise ValueError(
                    f"the log density is not finite at the start: it is {chain.log_density} at "
                    f"{space.to_parameters(start)}; choose an x0 where the density is positive"
                )

    def evaluate(self, point: Floats) -> float:
        if not (value := self.space.at(point)) < np.inf:
            raise self._improper(value, point)
        return value

    def disperse(self, factor: Floats) -> None:
        """Move each chain by a normal step with this Cholesky factor, shortened until it lands
        where the density is positive and not absurdly low."""
        for chain in self.chains:
            for attempt in range(40):
                point = chain.position + factor @ self.rng.normal(size=self.dim) * 0.7**attempt
                if (value := self.evaluate(point)) > chain.log_density - 20 - 10 * self.dim:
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
            with callbacks.raising_errors(self.space.source):
                outcome = chain.advance(transitions[i], thin, draws[i, span], densities[i, span])
            self._check(outcome, chain, transitions[i])

        for chain in self.chains:
            chain.tested = chain.accepted = 0
        done = 0
        while done < n_draws:
            count = int(_SECONDS_PER_SEGMENT / (self._seconds_per_step * thin))
            count = min(max(count, 1), n_draws - done)
            brief = count * thin * self._seconds_per_step < 2e-4
            began, span = time.perf_counter(), slice(done, done + count)
            if self.space.together is None:
                tasks = [(i, span) for i in range(n_chains)]
                threads.run(advance, tasks, 1 if brief else self.workers)
            else:
                i, outcome = advance_together(
                    *(self.chains, list(transitions), self.space.together, thin),
                    *(draws[:, span], densities[:, span]),
                )
                self._check(outcome, self.chains[i], transitions[i])
            self._seconds_per_step = (time.perf_counter() - began + 1e-6) / (count * thin)
            self.bar.advance(count * thin)
            done += count
        return draws, densities

    def discard(self, transitions: Sequence[Transition], steps: int, unit: int = 1) -> None:
        """Take `steps` times `unit` steps, and keep no record that grows with them."""
        for span in threads.split(steps, 1 + 2**20 // self.dim):
            self.run(transitions, span.stop - span.start, unit)

    def _check(self, outcome: int, chain: Chain, transition: Transition) -> None:
        if outcome == Outcome.IMPROPER:
            raise self._improper(chain.value, chain.proposal)
        if outcome != Outcome.DONE:
            error = chain.target.error if outcome == Outcome.TARGET_FAILED else transition.error
            raise error or ValueError(f"no step can be proposed from {chain.position}")

    def _improper(self, value: float, point: Floats) -> ValueError:
        rule = "it must be finite, or -inf outside the support"
        if value == -np.inf:
            rule = "a full conditional drew that point, so the two disagree"
        return ValueError(
            f"the log density is {value} at {self.space.to_parameters(point)}; {rule}"
        )
