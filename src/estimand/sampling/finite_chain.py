"""Markov chains on finitely many states."""

import math
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, shortest_path

from estimand._core import checks, streams, threads
from estimand._core.typing import Data, Floats, Indices, Key, Seed
from estimand.families.laws import probabilities
from estimand.sampling import _paths
from estimand.sampling.draws import shape_of

_PANEL = 64
_STEPS_PER_TASK = 1 << 20


def _stochastic(name: str, matrix: Data) -> Floats:
    array = checks.floats(name, matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    if array.ndim != 2 or not len(array) == array.shape[1] > 0:
        raise ValueError(f"{name} must be a square matrix, but has shape {array.shape}")
    return checks.contiguous(probabilities(f"each row of {name}", array))


def _equilibrium(kernel: Floats) -> Floats:
    """Of an irreducible chain, by the elimination of Grassmann, Taksar and Heyman (1985).

    It never subtracts, so tiny probabilities keep their digits where a linear solve loses them.
    """
    a, n = kernel.copy(), len(kernel)
    for stop in range(n, 1, -_PANEL):
        start = max(stop - _PANEL, 1)
        for k in range(stop - 1, start - 1, -1):
            done = slice(k + 1, stop)
            a[k, :k] += a[k, done] @ a[done, :k]
            a[:k, k] = (a[:k, k] + a[:k, done] @ a[done, k]) / a[k, :k].sum()
        a[:start, :start] += a[:start, start:stop] @ a[start:stop, :start]
    law = np.ones(n)
    for k in range(1, n):
        law[k] = law[:k] @ a[:k, k]
        law[: k + 1] /= max(law[k], 1)
    return np.asarray(law / law.sum())


class FiniteChain:
    """A Markov chain on the states 0, 1, 2, ...

    Parameters
    ----------
    kernel : array_like
        ``kernel[i, j]`` is the probability of a step from i to j. It is held as a dense matrix.

    Examples
    --------
    >>> chain = es.sampling.FiniteChain([[0.9, 0.1], [0.4, 0.6]])
    >>> chain.stationary, chain.period, chain.is_reversible
    (array([0.8, 0.2]), 1, True)
    """

    def __init__(self, kernel: Data) -> None:
        self.kernel = _stochastic("kernel", kernel)

    @classmethod
    def metropolis_hastings(cls, target: Data, proposal: Data) -> Self:
        """The chain that leaves the weights `target` invariant, from a matrix of proposals."""
        moves, weights = _stochastic("proposal", proposal), checks.floats("target", target)
        checks.finite("target", weights)
        checks.weights("target", weights)
        if weights.shape != (len(moves),) or not weights.any():
            raise ValueError(f"target must give a weight to each of the {len(moves)} states")
        with np.errstate(all="ignore"):
            # A state of weight zero accepts every move, so that the chain can enter the support.
            back = np.where(weights[:, None] > 0, moves.T * (weights / weights[:, None]), np.inf)
        kernel = np.minimum(moves, np.nan_to_num(back, nan=0))
        return cls(kernel + np.diag((moves - kernel).sum(axis=1)))

    @cached_property
    def _graph(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self.kernel > 0)

    @cached_property
    def recurrent_classes(self) -> list[Indices]:
        """The sets of states that reach each other and are never left. Others are transient."""
        labels = connected_components(self._graph, connection="strong")[1]
        origins, ends = (labels[states] for states in self._graph.nonzero())
        closed = np.setdiff1d(labels, origins[origins != ends])
        return sorted((np.flatnonzero(labels == label) for label in closed), key=min)

    @property
    def is_irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return len(self.recurrent_classes[0]) == len(self.kernel)

    @cached_property
    def stationary_laws(self) -> Floats:
        """A row for each recurrent class. Every stationary law is a mixture of them."""
        laws = np.zeros((len(self.recurrent_classes), len(self.kernel)))
        for law, states in zip(laws, self.recurrent_classes, strict=True):
            law[states] = _equilibrium(self.kernel[np.ix_(states, states)])
        return laws

    @property
    def stationary(self) -> Floats:
        """The equilibrium law. It is an error if there are several."""
        if (count := len(self.recurrent_classes)) > 1:
            raise ValueError(
                f"the chain has {count} recurrent classes, and so no single equilibrium; "
                "see stationary_laws"
            )
        return np.asarray(self.stationary_laws[0])

    @cached_property
    def period(self) -> int:
        """The greatest common divisor of the return times; over several recurrent classes, the
        least common multiple of theirs. The powers of the kernel converge if it is 1."""
        periods = []
        for states in self.recurrent_classes:
            graph = self._graph[states][:, states]
            depth = shortest_path(graph, "D", unweighted=True, indices=0).astype(np.intp)
            origins, ends = graph.nonzero()
            periods.append(int(np.gcd.reduce(depth[origins] + 1 - depth[ends])))
        return math.lcm(*periods)

    def _flows(self) -> Floats:
        return np.asarray(self.stationary_laws.mean(axis=0)[:, None] * self.kernel)

    @property
    def balance_residual(self) -> float:
        """The largest difference between the flows from i to j and back, in equilibrium."""
        flows = self._flows()
        return float(np.abs(flows - flows.T).max())

    @property
    def is_reversible(self) -> bool:
        """Whether detailed balance holds, to nine digits of each flow."""
        flows = self._flows()
        return bool(np.allclose(flows, flows.T, rtol=1e-9, atol=1e-300))

    def power(self, steps: int) -> Floats:
        """The probabilities of being in each state after so many steps, a row for each start."""
        result: Floats = np.eye(len(self.kernel))
        for bit in f"{checks.count('steps', steps, 0):b}":
            result = result @ result @ self.kernel if bit == "1" else result @ result
            # Left alone, the rounding of the row sums would be raised to the power too.
            result /= result.sum(axis=1, keepdims=True)
        return result

    def sample(
        self, length: int, start: int | None = None, *, size: Data = (), rng: Seed = None
    ) -> Indices:
        """Paths of shape ``(*size, length)`` from `start`, by default from equilibrium."""
        shape, length, n = shape_of(size), checks.count("length", length), len(self.kernel)
        generator, paths = np.random.default_rng(rng), np.empty((math.prod(shape), length), np.intp)
        if start is None:
            paths[:, 0] = generator.choice(n, len(paths), p=self.stationary)
        elif checks.count("start", start, 0) < n:
            paths[:, 0] = start
        else:
            raise ValueError(f"start is {start}, but the states are 0 to {n - 1}")
        cumulative = self.kernel.cumsum(axis=1)
        cumulative = cumulative / cumulative[:, -1:]
        levels = np.linspace(0, 1, 1 << n.bit_length(), endpoint=False)
        guide = np.array([row.searchsorted(levels, side="right") for row in cumulative])

        def fill(key: Key, columns: Indices, rows: slice) -> None:
            _paths.walk(cumulative, guide, key, rows.start, columns[rows])

        for span in threads.split(length - 1, _STEPS_PER_TASK):
            task = partial(fill, streams.draw_key(generator), paths[:, span.start : span.stop + 1])
            threads.run(task, threads.split(len(paths), _STEPS_PER_TASK // length), None)
        return paths.reshape(*shape, length)

    def __repr__(self) -> str:
        return f"FiniteChain(states={len(self.kernel)})"
