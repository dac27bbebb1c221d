"""The search for a mixture's best local maximum."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from estimand._core.errors import ConvergenceError
from estimand._core.fixed_point import Ascent, LeftDomain, ascend
from estimand._core.typing import Data, Floats, Indices, Seed

TRIAL_STEPS = 20
FINALISTS = 3


class MixtureProblem(ABC):
    """An EM map on flat parameters of `shape`: a row for each component, its weight first."""

    columns: Floats
    weights: Floats | None
    shape: tuple[int, int]
    size: float

    @abstractmethod
    def step(self, point: Floats) -> tuple[Floats, float]:
        """The next point, and the log-likelihood at this one."""

    @abstractmethod
    def subset(self, rows: Data, weights: Floats) -> "MixtureProblem":
        """The problem on some reweighted observations."""

    @abstractmethod
    def from_labels(self, labels: Data, shared: bool) -> Floats:
        """A start from a partition; `shared` asks for components that overlap more."""

    def scale(self, point: Floats) -> Floats | None:
        """The natural unit of each parameter, if there is one."""
        return None

    def climb(
        self, point: Floats, tolerance: float, max_steps: int, label: str | None = None
    ) -> Ascent:
        with np.errstate(all="ignore"):
            scale = self.scale(point)
        return ascend(
            self.step,
            point,
            scale=scale,
            size=self.size,
            tolerance=tolerance,
            max_steps=max_steps,
            progress=label,
        )


def _subsample(problem: MixtureProblem, rng: np.random.Generator) -> MixtureProblem:
    """A systematic sample that favours far points, so that a small, distant cluster is in it."""
    size = max(4096, 40 * problem.shape[0] * problem.shape[1])
    if problem.columns.shape[1] <= 2 * size:
        return problem
    gaps = problem.columns - problem.columns.mean(axis=1, keepdims=True)
    spread = np.einsum("ij,ij->i", gaps, gaps) / gaps.shape[1] + 1e-300
    boost = 1 + np.einsum("ij,ij,i->j", gaps, gaps, 1 / (len(gaps) * spread))
    edges = np.cumsum(boost if problem.weights is None else boost * problem.weights)
    marks = (np.arange(size) + rng.random()) * (edges[-1] / size)
    rows, hits = np.unique(np.searchsorted(edges[:-1], marks), return_counts=True)
    weights = hits / boost[rows]
    return problem.subset(rows, weights * (problem.size / weights.sum()))


def _partition(points: Floats, weights: Floats, k: int, tries: int, rng: Seed) -> Indices | None:
    """The cells of greedy k-means++ seeds; None if there are fewer than k distinct points."""
    nearest, chances = np.full(len(weights), np.inf), weights
    labels = np.zeros(len(weights), dtype=np.intp)
    for j in range(k):
        edges = chances.cumsum()
        if not edges[-1] > 0:
            return None
        seeds = edges[:-1].searchsorted(rng.random(tries if j else 1) * edges[-1], side="right")
        gaps = points[:, None] - points[:, seeds, None]
        distances = np.minimum(np.einsum("ijk,ijk->jk", gaps, gaps), nearest)
        closer = distances[(distances @ weights).argmin()]
        labels[closer < nearest] = j
        nearest, chances = closer, closer * weights
    return labels


def _starts(problem: MixtureProblem, n_starts: int, rng: np.random.Generator) -> list[Floats]:
    k, columns = problem.shape[0], problem.columns
    weights = np.ones(columns.shape[1]) if problem.weights is None else problem.weights
    points = (columns - columns.mean(axis=1, keepdims=True)) / (
        columns.std(axis=1)[:, None] + 1e-300
    )
    starts = []
    for attempt in range(n_starts if k > 1 else 1):
        if attempt % 5 == 4:
            # Shells around the centre find components that differ in spread alone.
            order = np.argsort((points * points).sum(axis=0))
            cuts = np.sort(rng.choice(len(order) - 1, k - 1, replace=False)) + 1
            labels = np.empty(len(order), dtype=np.intp)
            labels[order] = cuts.searchsorted(np.arange(len(order)), side="right")
        elif (cells := _partition(points, weights, k, 3 if attempt % 2 == 0 else 1, rng)) is None:
            raise ValueError(f"x has fewer distinct values than the {k} components")
        else:
            labels = cells
        starts.append(problem.from_labels(labels, attempt % 5 in (1, 2)))
    return starts


def _trial(problem: MixtureProblem, point: Floats) -> tuple[float, Floats]:
    previous = -np.inf
    for _ in range(TRIAL_STEPS):
        image, value = problem.step(point)
        if not np.isfinite(value):
            return -np.inf, point
        if value - previous < 1e-9 * problem.size:
            break
        point, previous = image, value
    return value, point


def best_ascent(
    problem: MixtureProblem,
    start: Floats | None,
    n_starts: int,
    rng: Seed,
    describe: Callable[[Floats], str],
    progress: bool,
) -> Ascent:
    """The maximum from `start`, or the best from random starts. `describe` words a collapse."""
    failure = start
    candidates = [] if start is None else [start]
    if start is None:
        generator = np.random.default_rng(rng)
        small = _subsample(problem, generator)
        with np.errstate(all="ignore"):
            trials = [_trial(small, point) for point in _starts(small, n_starts, generator)]
        trials.sort(key=lambda trial: -trial[0])
        finalists: list[tuple[float, Floats]] = []
        reached: list[float] = []
        for value, point in trials:
            if len(finalists) == FINALISTS:
                break
            if any(abs(value - other) < 1e-7 * problem.size for other in reached):
                continue
            try:
                ascent = small.climb(point, 1e-4, 300)
            except LeftDomain as error:
                failure = error.point
                continue
            if small is problem or all(abs(ascent.value - v) > 1e-3 for v in reached):
                score = ascent.value if small is problem else problem.step(ascent.point)[1]
                finalists.append((score, ascent.point))
            elif len(reached) >= 2 * (FINALISTS - 1):
                break
            reached += [value, ascent.value]
        candidates = [point for _, point in sorted(finalists, key=lambda final: -final[0])]
        # What collapses on a subsample may not on all the data.
        candidates += [point for _, point in trials]
    for point in candidates:
        try:
            ascent = problem.climb(point, 1e-8, 50_000, "EM" if progress else None)
        except LeftDomain as error:
            failure = error.point
            continue
        if not ascent.converged:
            raise ConvergenceError(
                f"EM was still moving after {ascent.n_steps} steps; the data hardly tell these "
                "components apart, so use fewer"
            )
        return ascent
    assert failure is not None
    raise ConvergenceError(describe(failure))
