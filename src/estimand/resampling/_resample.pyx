"""Which units enter each resample. Row r of an output has the stream `first + r`."""

from libc.math cimport log1p
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset
from numpy.random.c_distributions cimport binomial_t, random_binomial, random_standard_exponential

import numpy as np

from estimand._core.random cimport Stream, next_word, open_stream
from estimand.resampling.choosing cimport below, choose_subset, count_ones


cpdef enum Law:
    REPLACEMENT, SUBSET, MOVING, CIRCULAR, STATIONARY, DIRICHLET

cdef enum:
    CACHED = 4096


cdef inline void draw_indices(
    Stream* stream, Py_ssize_t start, uint64_t n, Py_ssize_t size, Py_ssize_t* out
) noexcept nogil:
    """`below`, twice from each word."""
    cdef uint64_t word, product
    cdef uint32_t threshold = (1ULL << 32) % n
    cdef uint64_t state[4]
    cdef Py_ssize_t i = 0
    memcpy(state, stream.state, sizeof(state))
    while i < size:
        word = next_word(state)
        product = (word >> 32) * n
        if <uint32_t>product >= threshold:
            out[i] = start + <Py_ssize_t>(product >> 32)
            i += 1
        product = <uint32_t>word * n
        if <uint32_t>product >= threshold and i < size:
            out[i] = start + <Py_ssize_t>(product >> 32)
            i += 1
    memcpy(stream.state, state, sizeof(state))


cdef void draw_counts(Stream* stream, Py_ssize_t n, Py_ssize_t size, double* out) noexcept nogil:
    """Multinomial counts: binomials split the draws over blocks that stay in the cache."""
    cdef Py_ssize_t start, block, count, taken, i
    cdef Py_ssize_t indices[256]
    cdef binomial_t binomial
    binomial.has_binomial = 0
    for 0 <= start < n by CACHED:
        block, count = min(CACHED, n - start), size
        if start + block < n:
            count = random_binomial(&stream.source, <double>block / (n - start), size, &binomial)
        size -= count
        memset(out + start, 0, block * sizeof(double))
        while count:
            taken = min(count, 256)
            draw_indices(stream, start, block, taken, indices)
            for i in range(taken):
                out[indices[i]] += 1
            count -= taken


cdef void draw_blocks(
    Stream* stream, Law law, double length, Py_ssize_t start, Py_ssize_t n, Py_ssize_t* indices,
    double* counts,
) noexcept nogil:
    """Runs of consecutive units until there are n, as indices or else added to counts."""
    cdef Py_ssize_t i, at, run, piece, left = n
    cdef double rate = -log1p(-1 / length)
    while left:
        run = <Py_ssize_t>length
        at = below(stream.state, n - run + 1 if law == MOVING else n)
        if law == STATIONARY:
            run = 1 + <Py_ssize_t>min(random_standard_exponential(&stream.source) / rate, <double>n)
        run = min(run, left)
        while run:
            piece = min(run, n - at)
            if indices:
                for i in range(piece):
                    indices[n - left + i] = start + at + i
            else:
                for i in range(start + at, start + at + piece):
                    counts[i] += 1
            run, left, at = run - piece, left - piece, 0


def drawn_indices(
    Law law, double length, const Py_ssize_t[::1] bounds, const Py_ssize_t[::1] sizes,
    const uint64_t[::1] key, uint64_t first, Py_ssize_t[:, ::1] out,
):
    """Draw sizes[h] units from the stratum that runs from bounds[h] to bounds[h + 1]."""
    cdef Py_ssize_t r, h, i, n, filled
    cdef uint64_t word
    cdef uint64_t[::1] bits = np.empty(bounds[sizes.shape[0]] // 64 + 1, dtype=np.uint64)
    cdef Py_ssize_t* row
    cdef Stream stream
    with nogil:
        for r in range(out.shape[0]):
            open_stream(&stream, &key[0], first + r)
            row = &out[r, 0]
            for h in range(sizes.shape[0]):
                n = bounds[h + 1] - bounds[h]
                if law == REPLACEMENT:
                    draw_indices(&stream, bounds[h], n, sizes[h], row)
                elif law == SUBSET:
                    choose_subset(stream.state, n, sizes[h], &bits[0])
                    filled = 0
                    for i in range((n + 63) // 64):
                        word = bits[i]
                        while word:
                            row[filled] = bounds[h] + 64 * i + count_ones(~word & (word - 1))
                            filled, word = filled + 1, word & (word - 1)
                else:
                    draw_blocks(&stream, law, length, bounds[h], n, row, NULL)
                row += sizes[h]


def drawn_weights(
    Law law, double length, const Py_ssize_t[::1] bounds, const Py_ssize_t[::1] sizes,
    const uint64_t[::1] key, uint64_t first, double[:, ::1] out,
):
    """How often each unit is drawn; Dirichlet weights sum to the size of their stratum."""
    cdef Py_ssize_t r, h, i, n
    cdef uint64_t[::1] bits = np.empty(out.shape[1] // 64 + 1, dtype=np.uint64)
    cdef double total
    cdef double* row
    cdef Stream stream
    with nogil:
        for r in range(out.shape[0]):
            open_stream(&stream, &key[0], first + r)
            for h in range(sizes.shape[0]):
                n, row = bounds[h + 1] - bounds[h], &out[r, bounds[h]]
                if law == REPLACEMENT:
                    draw_counts(&stream, n, sizes[h], row)
                elif law == SUBSET:
                    choose_subset(stream.state, n, sizes[h], &bits[0])
                    for i in range(n):
                        row[i] = <int>((bits[i >> 6] >> (i & 63)) & 1)
                elif law == DIRICHLET:
                    total = 0
                    for i in range(n):
                        row[i] = random_standard_exponential(&stream.source)
                        total += row[i]
                    total = n / total
                    for i in range(n):
                        row[i] *= total
                else:
                    memset(row, 0, n * sizeof(double))
                    draw_blocks(&stream, law, length, bounds[h], n, NULL, &out[r, 0])


def shuffles(const uint64_t[::1] key, uint64_t first, Py_ssize_t[:, :, ::1] out):
    """Independent random permutations along the last axis."""
    cdef Py_ssize_t r, copy, i, j, n = out.shape[2]
    cdef uint64_t state[4]
    cdef Py_ssize_t* row
    cdef Stream stream
    with nogil:
        for r in range(out.shape[0]):
            open_stream(&stream, &key[0], first + r)
            memcpy(state, stream.state, sizeof(state))
            for copy in range(out.shape[1]):
                row = &out[r, copy, 0]
                row[0] = 0
                for i in range(1, n):
                    j = below(state, i + 1)
                    row[i] = row[j]
                    row[j] = i


def partitions(
    const Py_ssize_t[::1] sizes, uint64_t total, uint64_t first, Py_ssize_t[:, :, ::1] out
):
    """Row r holds combination `first + r` of the `total` ways for each copy to deal its items
    into consecutive parts of these sizes."""
    cdef Py_ssize_t r, copy, i, part = 0, n = out.shape[2], n_parts = sizes.shape[0]
    cdef uint64_t code, rank, ways, share = 0
    cdef Py_ssize_t[::1] ends = np.cumsum(sizes), left = np.empty(n_parts, dtype=np.intp)
    with nogil:
        for r in range(out.shape[0]):
            code = first + r
            for copy in range(out.shape[1] - 1, -1, -1):
                rank, code, ways = code % total, code // total, total
                memcpy(&left[0], &sizes[0], n_parts * sizeof(Py_ssize_t))
                for i in range(n):
                    for part in range(n_parts):
                        # Exact, since the quotient is a whole number well below 2^53.
                        share = <uint64_t>(<double>ways * left[part] / (n - i) + 0.5)
                        if rank < share:
                            break
                        rank -= share
                    out[r, copy, ends[part] - left[part]] = i
                    left[part] -= 1
                    ways = share


def following_subsets(Py_ssize_t[:, ::1] out):
    """Continue from the increasing first row, in the order that compares last members first."""
    cdef Py_ssize_t r, j, size = out.shape[1]
    with nogil:
        for r in range(1, out.shape[0]):
            for j in range(size):
                out[r, j] = out[r - 1, j]
            j = 0
            while j + 1 < size and out[r, j] + 1 == out[r, j + 1]:
                out[r, j] = j
                j += 1
            out[r, j] += 1


def small_subsets(Py_ssize_t n, const uint64_t[::1] key, uint64_t index, Py_ssize_t[:, ::1] out):
    """Random subsets of a few members, all from one stream, by Floyd's algorithm."""
    cdef Py_ssize_t r, i, j, top, size = out.shape[1]
    cdef Stream stream
    with nogil:
        open_stream(&stream, &key[0], index)
        for r in range(out.shape[0]):
            for i in range(size):
                top = n - size + i
                out[r, i] = below(stream.state, top + 1)
                for j in range(i):
                    if out[r, j] == out[r, i]:
                        out[r, i] = top
