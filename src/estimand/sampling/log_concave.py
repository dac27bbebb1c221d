"""Exact draws from a log-concave density on the line, from its values alone.

Between two nodes a concave function lies above the lower of its two values, and below the extended
secants of the neighbouring cells. That gives each cell a box under the density, whose draws need no
test, and a thin cap above it, whose draws do.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, streams, threads
from estimand._core.typing import Data, Floats, Indices, Key, Seed
from estimand.sampling._boxes import Boxes
from estimand.sampling.density import LogDensity
from estimand.sampling.draws import AcceptRejectResult, shape_of

# Mass this far below the peak, in logarithms, is beyond the resolution of any random number.
_DEPTH = 600
_MOST_CELLS = 1 << 14
_CHUNK = 1 << 17
_ADVICE = "pass a proposal instead of log_concave=True"


class _Cells(NamedTuple):
    nodes: Floats
    floors: Floats
    ceilings: Floats

    def masses(self) -> Floats:
        """Of the boxes, then of the caps, up to a common factor."""
        log_widths = np.log(np.diff(self.nodes))
        lower, upper = self.floors + log_widths, self.ceilings + log_widths
        lower, upper = np.exp(lower - upper.max()), np.exp(upper - upper.max())
        return np.array([lower, upper - lower])


def _slack(values: Floats) -> Floats:
    """The rounding error that a log density is allowed."""
    return np.asarray(1e-8 + 1e-13 * np.abs(np.nan_to_num(values, neginf=0)))


def _not_concave(point: float) -> ValueError:
    return ValueError(f"the density is not log-concave near {point}; {_ADVICE}")


def _trim(nodes: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Keep the nodes that matter, between two that count as outside; check their concavity."""
    if np.isposinf(values).any():
        raise ValueError(f"the density is infinite at {nodes[values.argmax()]}; {_ADVICE}")
    inside = np.flatnonzero(values > values.max() - _DEPTH - _slack(values.max(keepdims=True)))
    if not len(inside):
        raise ValueError("no point of positive density was found; give its support")
    first, last = inside[0], inside[-1]
    if first == 0 or last == len(nodes) - 1:
        raise ValueError(f"the density does not fall off as a log-concave one must; {_ADVICE}")
    if len(inside) <= last - first:
        raise _not_concave(nodes[first + values[first:last].argmin()])
    # A second peak shows as a rise amid the nodes that are about to go.
    for side in (np.arange(first, -1, -1), np.arange(last, len(nodes))):
        outward = side[np.isfinite(values[side])]
        lowest = np.minimum.accumulate(values[outward])
        if (rises := values[outward] > lowest + 1 + 1e-6 * np.abs(lowest)).any():
            raise _not_concave(nodes[outward[rises.argmax()]])
    # One more node on each side keeps a secant that bounds the outermost cells.
    first -= first > 1 and values[first - 1] > -np.inf
    last += last < len(nodes) - 2 and values[last + 1] > -np.inf
    nodes, values = (
        nodes[first - 1 : last + 2],
        np.pad(values[first : last + 1], 1, constant_values=-np.inf),
    )
    # Chords over several cells too: a kink amid very close nodes is within the slack of each.
    for reach in 2 ** np.arange(int(np.log2(len(nodes) - 1))):
        left, middle, right = slice(-2 * reach), slice(reach, -reach), slice(2 * reach, None)
        width = nodes[right] - nodes[left]
        chords = (nodes[right] - nodes[middle]) / width * values[left]
        chords += (nodes[middle] - nodes[left]) / width * values[right]
        dented = (values[middle] < chords - 2 * _slack(chords)) | np.isinf(values[middle])
        if dented.any():
            raise _not_concave(nodes[middle][dented][0])
    return nodes, values


def _bound(nodes: Floats, values: Floats) -> _Cells:
    widths, slack = np.diff(nodes), _slack(values)
    rises, blur = np.diff(values), slack[1:] + slack[:-1]
    # The steepest that each secant can be, uphill to the right and to the left.
    rightward, leftward = (np.maximum(sign * rises + blur, 0) / widths for sign in (1, -1))
    from_left = values[1:-1] + rightward[:-1] * widths[1:]
    from_right = values[1:-1] + leftward[1:] * widths[:-1]
    ceilings = np.minimum(np.r_[np.inf, from_left], np.r_[from_right, np.inf]) + blur
    return _Cells(nodes, np.minimum(values[1:], values[:-1]) - blur, ceilings)


class LogConcaveSampler:
    """A prepared sampler for a log-concave density of one variable, to be kept and reused.

    Its draws are exact. They are made in compiled code, and the density is called for only a
    fraction of a percent of them.

    Parameters
    ----------
    log_density : callable
        As for `accept_reject`. A density seen not to be log-concave is refused.
    support : (low, high), optional
        Needed only if the density is zero at all of 0, ±1, ±2, ±4, ... and ±1/2, ±1/4, ...
    tolerance : float
        The share of draws for which the density may be called.

    Examples
    --------
    >>> sampler = es.sampling.LogConcaveSampler(lambda x: 2 * np.log(x) - x, (0, np.inf))
    >>> print(sampler.draw(1_000_000, rng=1).draws.mean().round(1))
    3.0
    """

    def __init__(self, log_density: Any, support: Data = None, *, tolerance: float = 0.004) -> None:
        self._density = LogDensity(log_density, support)
        if self._density.support is not None and self._density.support.ndim > 1:
            raise ValueError(f"the envelope is built for one variable only; {_ADVICE}")
        if not 0 < checks.number("tolerance", tolerance) < 1:
            raise ValueError(f"tolerance must lie between 0 and 1, not {tolerance}")
        with np.errstate(all="ignore"):
            self._cells = self._build(tolerance)
            self._masses = self._cells.masses().ravel()
        self._prepare()

    def _prepare(self) -> None:
        spans = np.column_stack([self._cells.nodes[:-1], np.diff(self._cells.nodes)])
        self._boxes = Boxes(self._masses, np.vstack([spans, spans]), len(spans))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_boxes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def _probe(self, points: Floats) -> Floats:
        # Far out or outside an unstated support, a formula may well give NaN.
        return np.nan_to_num(self._density(points), nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    def _first_nodes(self) -> tuple[Floats, Floats]:
        low, high = (-np.inf, np.inf) if self._density.support is None else self._density.support
        ladder = 2.0 ** np.arange(-200, 201)
        nodes = np.r_[-ladder, 0, ladder, low + ladder, high - ladder, low / 2 + high / 2]
        nodes = np.unique(nodes[(nodes > low) & (nodes < high)])
        ends = [[end] if np.isfinite(end) else [] for end in (low, high)]
        values = np.pad(self._probe(nodes), tuple(map(len, ends)), constant_values=-np.inf)
        return np.r_[ends[0], nodes, ends[1]], values

    def _build(self, tolerance: float) -> _Cells:
        nodes, values = self._first_nodes()
        while True:
            nodes, values = _trim(nodes, values)
            cells = _bound(nodes, values)
            coarse = ~np.isfinite(cells.ceilings)
            if not coarse.any():
                boxes, caps = cells.masses()
                if caps.sum() <= tolerance * boxes.sum() or len(nodes) > _MOST_CELLS:
                    return cells
                coarse = caps >= caps.sum() / np.count_nonzero(caps)
            inner = nodes[:-1][coarse, None] + np.diff(nodes)[coarse, None] * np.arange(1, 3) / 3
            new = np.setdiff1d(inner, nodes)
            if not len(new):
                if np.isfinite(cells.ceilings).all() and caps.sum() < 100 * boxes.sum():
                    return cells
                raise ValueError(
                    f"the density near {inner.flat[0]} is narrower than floats resolve"
                )
            places = np.searchsorted(nodes, new)
            nodes, values = (
                np.insert(nodes, places, new),
                np.insert(values, places, self._probe(new)),
            )

    def _rejected(self, points: Floats, boxes: Indices, rng: np.random.Generator) -> Any:
        """Test tentative draws, each at a uniform height within its cap."""
        cells = boxes - len(self._cells.floors)
        floors, ceilings = self._cells.floors[cells], self._cells.ceilings[cells]
        with np.errstate(all="ignore"):
            values = self._probe(points)
            if (broken := (values > ceilings) | (values < floors)).any():
                raise _not_concave(points[broken][0])
            heights = ceilings + np.log1p(rng.random(len(points)) * np.expm1(floors - ceilings))
        return values <= heights

    def _fill(self, out: Floats, key: Key, workers: int | None, progress: bool) -> int:
        """Fill `out`, drawing again in the places of rejected draws; return the proposals made."""
        n_proposals, places = 0, None
        for turn in range(1, 1 << 20):
            batch = out if places is None else np.empty(len(places))

            def draw(chunk: slice, batch: Floats = batch, turn: int = turn) -> Indices:
                tentative = np.empty((chunk.stop - chunk.start, 2), dtype=np.intp)
                count = self._boxes.draw(
                    key, turn << 40 | chunk.start // _CHUNK, batch[chunk], tentative
                )
                tentative[:count, 0] += chunk.start
                return tentative[:count]

            label = "draws" if progress else None
            found = threads.run(draw, threads.split(len(batch), _CHUNK), workers, label)
            n_proposals += len(batch)
            if places is not None:
                out[places] = batch
            doubtful, boxes = np.vstack([np.empty((0, 2), dtype=np.intp), *found]).T
            if not len(doubtful):
                break
            again = doubtful[self._rejected(batch[doubtful], boxes, streams.generator(key, turn))]
            places = again if places is None else places[again]
        return n_proposals

    def draw(
        self,
        size: int | tuple[int, ...],
        *,
        rng: Seed = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> AcceptRejectResult:
        """Independent draws. All threads draw, but only the caller's evaluates the density."""
        threads.check_workers(workers)
        shape = shape_of(size)
        draws = np.empty(math.prod(shape))
        n_proposals = self._fill(draws, streams.draw_key(rng), workers, progress)
        rate = len(draws) / n_proposals if n_proposals else np.nan
        return AcceptRejectResult(draws.reshape(shape), rate, n_proposals, None)
