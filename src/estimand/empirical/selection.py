"""Order statistics of one long vector, in one or two threaded passes and without a copy."""

import numpy as np

from estimand._core import _buckets, sorting, threads
from estimand._core._buckets import Buckets
from estimand._core.checks import contiguous
from estimand._core.typing import Array, Floats, Indices
from estimand.empirical import _quantiles
from estimand.empirical.levels import Levels

LONG, LONG_WEIGHTED = 1 << 18, 1 << 14
# Beyond this many ranks most buckets are wanted, and sorting is faster.
_MANY_RANKS = 4096
_STANDARD_ERRORS = 3.5


def select(x: Array, ranks: Indices, workers: int | None) -> Floats | None:
    """The values at `ranks`, counted from 0, as floats; None if x holds a NaN."""
    n = len(x)
    if len(ranks) > _MANY_RANKS or n < 4096:
        ordered = sorting.sort(x, workers)
        return None if np.isnan(ordered[-1]) else ordered[ranks]
    sample = sorting.sorted_subsample(x, int(n ** (2 / 3) / 3))
    if np.isnan(sample[-1]):
        return None
    if ranks.max() - ranks.min() <= n // 256:
        return _by_bracket(x, ranks, sample, workers)
    return _by_histogram(x, ranks, sample, workers)


def _by_bracket(x: Array, ranks: Indices, sample: Floats, workers: int | None) -> Floats | None:
    """One pass that keeps the values between two sample quantiles around neighbouring ranks."""
    n, size = len(x), len(sample)
    share = (ranks[0] + 0.5) / n
    margin = _STANDARD_ERRORS * np.sqrt(size * share * (1 - share)) + 4
    first = int(np.floor(ranks.min() / n * size - margin))
    last = int(ranks.max() / n * size + margin)
    low = sample[first] if first >= 0 else -np.inf
    high = sample[last] if last < size else np.inf

    chunks = threads.split(n, min(max(-(-n // 8), 1 << 19), 1 << 21))
    # One allocation for all tasks: fresh pages cost as much as the pass itself.
    room = np.full(len(chunks), chunks[0].stop * (last - first) // size * 5 // 4)
    if len(chunks) > 1:
        # In ordered data the whole bracket lies in one or two chunks.
        step = chunks[0].stop // 64
        probe = x[::step]
        hits = np.flatnonzero((low < probe) & (probe < high)) * step // chunks[0].stop
        room = np.maximum(room, (np.bincount(hits, minlength=len(chunks)) + 2) * step)
    edges = [0, *np.cumsum(room + _quantiles.SPARE).tolist()]
    buffer = np.empty(edges[-1])

    def scan(i: int) -> tuple[tuple[int, ...], Floats]:
        values, inside = contiguous(x[chunks[i]]), buffer[edges[i] : edges[i + 1]]
        tally = _quantiles.tally_bracket(values, low, high, inside)
        if tally[2] + _quantiles.SPARE > len(inside):
            inside = np.empty(tally[2] + _quantiles.SPARE)
            _quantiles.tally_bracket(values, low, high, inside)
        return tally, inside[: tally[2]]

    tallies, parts = zip(*threads.run(scan, range(len(chunks)), workers), strict=True)
    below, through_low, n_inside, through_high, valid = map(sum, zip(*tallies, strict=True))
    if valid < n:
        return None
    if ranks.min() < below or ranks.max() >= through_high:
        return _by_histogram(x, ranks, sample, workers)

    places = ranks - through_low
    values = np.where(places < 0, low, high)
    within = (places >= 0) & (places < n_inside)
    if within.any():
        values[within] = _among_kept(_join(parts, buffer), places[within], workers)
    return values


def _among_kept(kept: Floats, ranks: Indices, workers: int | None) -> Floats | None:
    if len(ranks) > 2 or len(kept) > 4 * LONG:
        return select(kept, ranks, workers)
    return np.array([_quantiles.of_vector(kept, rank + 1, _quantiles.RANKS) for rank in ranks])


def _join(parts: tuple[Floats, ...], buffer: Floats) -> Floats:
    """Concatenate, in place if every part still lies in its stretch of the buffer."""
    if any(part.base is not buffer for part in parts):
        return np.concatenate(parts)
    end = 0
    for part in parts:
        buffer[end : end + len(part)] = part
        end += len(part)
    return buffer[:end]


def locate(buckets: Buckets, values: Floats) -> Indices:
    out = np.empty(len(values), dtype=np.intp)
    buckets.locate(values, out)
    return out


def repeated_values(buckets: Buckets, sample: Floats) -> Floats:
    """For each bucket, a value that the sorted sample has there more than once, or else NaN."""
    repeated = np.full(buckets.size, np.nan)
    ties = sample[1:][sample[1:] == sample[:-1]]
    repeated[locate(buckets, ties)] = ties
    return repeated


def _by_histogram(x: Array, ranks: Indices, sample: Floats, workers: int | None) -> Floats | None:
    """One pass to count the buckets, and one to keep those that hold a wanted rank."""
    buckets = Buckets(sample)
    chunks = sorting.chunks_of(len(x))
    counts = sorting.histogram(x, buckets, chunks, workers)
    if counts is None:
        return None

    totals = counts.sum(axis=0, dtype=np.intp)
    ends = np.cumsum(totals)
    homes = np.searchsorted(ends, ranks, side="right")
    wanted = np.zeros(buckets.size, dtype=np.uint8)
    wanted[homes] = 1
    room = counts[:, np.unique(homes)].sum(axis=1)
    # A value that repeats in the sample is counted by subtraction instead of being copied.
    repeated = repeated_values(buckets, sample)

    def collect(i: int) -> Floats:
        out = np.empty(room[i])
        return out[: buckets.collect(contiguous(x[chunks[i]]), wanted, repeated, out)]

    kept = sorting.sort(np.concatenate(threads.run(collect, range(len(chunks)), workers)), workers)
    kept_homes = locate(buckets, kept)
    starts = np.searchsorted(kept_homes, homes, side="left")
    stops = np.searchsorted(kept_homes, homes, side="right")
    n_repeated = totals[homes] - (stops - starts)
    values = repeated[homes]
    repeats_at = np.clip(np.searchsorted(kept, values), starts, stops)
    places = starts + ranks - (ends - totals)[homes]
    before, after = places < repeats_at, places >= repeats_at + n_repeated
    values[before] = kept[places[before]]
    values[after] = kept[(places - n_repeated)[after]]
    return values


def condensed(
    x: Floats, mass: Floats, levels: Levels, counts: bool, workers: int | None
) -> tuple[Floats, Floats]:
    """A far shorter weighted sample with the same quantiles at these levels.

    Each bucket that can hold none of them becomes one point with all its mass.
    """
    buckets = Buckets(sorting.sorted_subsample(x, min(len(x) >> 6, 4096)), min(len(x) >> 5, 4096))
    chunks = sorting.chunks_of(len(x))
    tables = np.zeros((len(chunks), buckets.size, 3))
    threads.run(
        lambda i: buckets.weigh(x[chunks[i]], mass[chunks[i]], tables[i]),
        range(len(chunks)),
        workers,
    )
    terms = np.ascontiguousarray(tables[..., :2].transpose(1, 0, 2)).reshape(buckets.size, -1)
    _buckets.accumulate(terms)
    totals = terms[:, -1]
    with np.errstate(over="ignore", invalid="ignore"):
        ends = np.cumsum(totals)
    if not 0 < ends[-1] < np.inf:
        return x, mass
    centres = levels.q if levels.method == _quantiles.RANKS else levels.q * ends[-1]
    slack = 1e-9 * ends[-1] + 2 * counts + min(levels.precision, 2e-3) * ends[-1]
    first, last = ends.searchsorted([centres - slack, centres + slack])
    opened = np.bincount(first, minlength=len(ends) + 2)
    wanted = np.cumsum(opened - np.bincount(last + 1, minlength=len(opened)))[: len(ends)] > 0

    def find(chunk: slice) -> Indices:
        places = np.empty(chunk.stop - chunk.start, dtype=np.intp)
        found = buckets.find(x[chunk], wanted.view(np.uint8), places)
        return places[:found] + int(chunk.start)

    kept = np.concatenate(threads.run(find, chunks, workers))
    others = np.flatnonzero(~wanted & (totals > 0))
    members = tables[tables[:, others, 0].argmax(axis=0), others, 2]
    return np.append(x[kept], members), np.append(mass[kept], totals[others])
