"""Threaded sorting and searching of long vectors.

NumPy's sort does the work, on parts that are disjoint in value and small enough for the cache.
"""

import numpy as np

from estimand._core import _buckets, threads
from estimand._core.checks import contiguous
from estimand._core.streams import generator
from estimand._core.typing import Array, Floats, Indices

CHUNK = 1 << 18
_LONG = 1 << 18
_MAX_PARTS = 64

# Fixed pseudo-random positions: a regular stride would resonate with periodic data. They decide
# only how fast a result comes, never what it is.
_POSITIONS = generator(np.zeros(4, dtype=np.uint64), 0).random(1 << 14)


def sorted_subsample(x: Array, size: int) -> Floats:
    """Up to 16384 values spread over x, sorted."""
    positions = _POSITIONS[:size]
    indices = (positions + np.arange(len(positions))) * (len(x) / len(positions))
    sample = contiguous(x[np.minimum(indices.astype(np.intp), len(x) - 1)])
    sample.sort()
    return sample


def chunks_of(n: int) -> list[slice]:
    """Tasks for one quick pass over n values: several per thread, of 2^16 to 2^19 values."""
    return threads.split(n, min(max(-(-n // 8), 1 << 16), 2 * CHUNK))


def histogram(
    x: Array, buckets: _buckets.Buckets, chunks: list[slice], workers: int | None
) -> Array | None:
    """The counts by chunk and bucket, or None if x holds a NaN."""
    counts = np.zeros((len(chunks), buckets.size), dtype=np.uint32)
    missing = threads.run(
        lambda i: buckets.count(contiguous(x[chunks[i]]), counts[i]), range(len(chunks)), workers
    )
    return None if any(missing) else counts


def sort(x: Array, workers: int | None) -> Floats:
    """A sorted float64 copy, with NaN last."""
    counts = None
    if len(x) >= _LONG and threads.count_workers(workers) > 1:
        buckets = _buckets.Buckets(sorted_subsample(x, 4096))
        chunks = chunks_of(len(x))
        counts = histogram(x, buckets, chunks, workers)
    if counts is None:
        out = np.array(x, dtype=np.float64)
        out.sort()
        return out

    totals = counts.sum(axis=0, dtype=np.intp)
    n_parts = min(len(x) >> 15, _MAX_PARTS)
    part_of = ((np.cumsum(totals) - totals) * n_parts // (len(x) + 1)).astype(np.uint8)
    parts, first_buckets = np.unique(part_of, return_index=True)
    sizes = np.zeros((n_parts, len(chunks)), dtype=np.intp)
    sizes[parts] = np.add.reduceat(counts, first_buckets, axis=1).T
    starts = np.cumsum(sizes).reshape(sizes.shape) - sizes

    out = np.empty(len(x))
    threads.run(
        lambda i: buckets.scatter(contiguous(x[chunks[i]]), part_of, starts[:, i].copy(), out),
        range(len(chunks)),
        workers,
    )
    threads.run(np.ndarray.sort, np.split(out, starts[1:, 0]), workers)
    return out


def sort_rows(rows: Array, workers: int | None) -> Floats:
    """A float64 copy with each row sorted, and NaN last."""
    if rows.size < _LONG:
        out = np.array(rows, dtype=np.float64, order="C")
        out.sort()
        return out
    if len(rows) == 1:
        return sort(rows[0], workers)[None]
    out = np.empty(rows.shape)

    def task(some: slice) -> None:
        out[some] = rows[some]
        out[some].sort()

    threads.run(task, threads.split(len(rows), (1 << 17) // rows.shape[1]), workers)
    return out


def sort_each(arrays: list[Floats], workers: int | None) -> list[Floats]:
    """`sort_rows` of several contiguous arrays. A long row that is in order is not copied."""
    sizes = [array.size for array in arrays]
    if max(sizes) < 1 << 15:
        return [sort_rows(array, workers) for array in arrays]

    def task(rows: Floats) -> Floats:
        done = len(rows) == 1 and _buckets.is_sorted(rows[0])
        return rows if done else sort_rows(rows, 1 if side_by_side else workers)

    # With a thread for each array and none to spare, cutting them up is only more work.
    side_by_side = min(sizes) > max(sizes) // 2 and threads.count_workers(workers) <= len(sizes)
    return threads.run(task, arrays, workers) if side_by_side else list(map(task, arrays))


def sort_with_order(x: Floats, workers: int | None) -> tuple[Floats, Indices]:
    """The sorted values of a contiguous vector without NaN, and the stable order that sorts it.

    Sorting values that carry their index in their last bits is several times faster than
    `numpy.argsort`. The few that those bits put out of order are sorted again.
    """
    n = len(x)
    if n < 1024:
        order = np.argsort(x, kind="stable")
        return x[order], order
    bits = (n - 1).bit_length()
    centre = float(np.nan_to_num(sorted_subsample(x, 9)[4], posinf=0, neginf=0))
    chunks = chunks_of(n)
    values = np.empty(n)
    threads.run(
        lambda c: _buckets.tag_with_index(x[c], centre, c.start, bits, values[c]), chunks, workers
    )
    tagged = sort(values, workers)
    order = np.empty(n, dtype=np.intp)
    threads.run(
        lambda c: _buckets.read_tags(tagged[c], bits, x, order[c], values[c]), chunks, workers
    )

    descents = np.flatnonzero(values[1:] < values[:-1])
    if len(descents):
        low = np.uint64((1 << bits) - 1)
        prefixes = np.unique(tagged[descents].view(np.uint64) & ~low)
        ends = np.sort([prefixes.view(np.float64), (prefixes | low).view(np.float64)], axis=0)
        ends.sort(axis=1)
        starts = np.searchsorted(tagged, ends[0], side="left")
        lengths = np.searchsorted(tagged, ends[1], side="right") - starts
        places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        repair = places[np.argsort(values[places], kind="stable")]
        values[places], order[places] = values[repair], order[repair]
    return values, order


def count_at_most(points: Floats, queries: Floats, workers: int | None) -> Indices:
    """``numpy.searchsorted(points, queries, side="right")``, but arbitrary for NaN queries."""
    order = None
    # In order, the queries sweep once through points that would not fit in the cache.
    if len(points) > 1 << 20 and len(queries) > 1 << 16 and not np.isnan(queries.min()):
        queries, order = sort_with_order(queries, workers)
    counts = np.empty(len(queries), dtype=np.intp)

    def search(chunk: slice) -> None:
        found = np.empty_like(counts[chunk])
        _buckets.count_at_most(points, queries[chunk], found)
        counts[chunk if order is None else order[chunk]] = found

    threads.run(search, chunks_of(len(queries)), workers)
    return counts
