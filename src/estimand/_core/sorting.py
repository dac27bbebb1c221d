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


def is_sorted(x: Array) -> bool:
    """Whether a long float64 vector is in order, without NaN. It stops at the first descent."""
    plain = len(x) > 2000 and x.dtype == np.float64 and x.flags.c_contiguous and x.flags.aligned
    return plain and _buckets.count_runs(x, 1) == 1


def _sorted_copy(x: Array) -> Floats:
    # Narrow numbers sort twice as fast before they are widened.
    out = np.array(x, dtype=x.dtype.type if x.itemsize == 4 else np.float64, order="C")
    out.sort()
    return out.astype(np.float64, copy=False)


def sort(x: Array, workers: int | None) -> Floats:
    """A sorted float64 copy, with NaN last."""
    if is_sorted(x):
        return np.array(x)
    counts = None
    if len(x) >= _LONG and threads.count_workers(workers) > 1:
        buckets = _buckets.Buckets(sorted_subsample(x, 4096))
        chunks = chunks_of(len(x))
        counts = histogram(x, buckets, chunks, workers)
    if counts is None:
        return _sorted_copy(x)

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


def few_distinct(x: Array, workers: int | None) -> tuple[Floats, Floats] | None:
    """The distinct values of a long vector without NaN, in order, and their counts.

    None unless ties are so many that counting beats sorting.
    """
    if len(x) < 1 << 16:
        return None
    sample = sorted_subsample(x, min(len(x) >> 8, 4096))
    seen = np.count_nonzero(sample[1:] != sample[:-1]) + 1
    if 2 * seen > len(sample):
        return None
    # A long tail of rare values can hold many more than the sample shows.
    bits = int(64 * seen).bit_length()

    def task(chunk: slice) -> Array | None:
        table = np.zeros((1 << bits, 2), dtype=np.uint64)
        fits = _buckets.count_distinct(contiguous(x[chunk]), table, bits)
        return table[np.flatnonzero(table[:, 1])] if fits else None

    tables = threads.run(task, threads.split(len(x), 8 * CHUNK), workers)
    if any(table is None for table in tables):
        return None
    keys, counts = np.concatenate([table for table in tables if table is not None]).T
    values, index = np.unique(keys.view(np.float64), return_inverse=True)
    return values, np.asarray(np.bincount(index, counts), dtype=float)


def sort_rows(rows: Array, workers: int | None) -> Floats:
    """A float64 copy with each row sorted, and NaN last."""
    if len(rows) == 1:
        return sort(rows[0], workers)[None]
    if rows.size < _LONG:
        return _sorted_copy(rows)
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
        done = len(rows) == 1 and is_sorted(rows[0])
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
    if is_sorted(x):
        return np.array(x), np.arange(n)
    # NumPy's stable sort merges what is already in order.
    if n < 1024 or _buckets.count_runs(x, 4) <= 4:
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
    if len(queries) <= 1 << 16:
        _buckets.count_at_most(points, queries, counts)
        return counts

    def search(chunk: slice) -> None:
        found = np.empty_like(counts[chunk])
        _buckets.count_at_most(points, queries[chunk], found)
        counts[chunk if order is None else order[chunk]] = found

    threads.run(search, chunks_of(len(queries)), workers)
    return counts
