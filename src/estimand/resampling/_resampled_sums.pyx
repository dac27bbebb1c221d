"""Sums of features over resamples. Features have the axes (problem, feature, unit)."""

from libc.stdint cimport uint16_t, uint64_t, uintptr_t
from libc.string cimport memset
from numpy.random.c_distributions cimport binomial_t, random_binomial

import numpy as np

from estimand._core.random cimport Stream, next_word, next_words, open_stream
from estimand._core.vector cimport (
    WIDTH, as_bits, from_bits, iload, isplat, istore, isum_lanes, ivec, lane, load, multiply32,
    splat, sum_lanes, vec,
)
from estimand.resampling.choosing cimport choose_subset

cdef enum:
    GENERATORS = 8  # whatever the vector width, so that every instruction set draws alike
    POOL = 2048
    LARGEST_GROUP = 4096
    TILE_ROWS = 1024
    TILE_WIDTH = 8

MOST_PER_STREAM = LARGEST_GROUP

# Row b has all bits set in the entries where the byte b has a one.
cdef uint64_t SPREAD[256][8]
cdef int byte, bit
for byte in range(256):
    for bit in range(8):
        SPREAD[byte][bit] = -<uint64_t>((byte >> bit) & 1)


cdef struct Pool:
    uint64_t state[4][GENERATORS]
    uint16_t indices[POOL]


cdef void refill(Pool* pool, uint64_t bound) noexcept nogil:
    """Fill the pool with independent indices below `bound`, which is at most 2^16."""
    cdef ivec s[4]
    cdef ivec words, product, packed, rejected, bounds = isplat(bound)
    cdef bint in_pairs = bound <= 512
    cdef uint64_t threshold = (1ULL << 32) % (bound * bound if in_pairs else bound)
    cdef uint64_t low_half = 0xffffffffULL
    cdef uint64_t four_masks = (bound - 1) * 0x0001000100010001ULL
    cdef Py_ssize_t first, i
    cdef int j
    while True:
        rejected = isplat(0)
        for 0 <= first < GENERATORS by WIDTH:
            for j in range(4):
                s[j] = iload(&pool.state[j][first])
            for 4 * first <= i < POOL by 4 * GENERATORS:
                if threshold == 0:
                    packed = next_words(s) & four_masks
                elif in_pairs:
                    # The digits of one index below the bound's square.
                    packed = isplat(0)
                    for j in range(2):
                        words = next_words(s) if j == 0 else words >> 32
                        product = multiply32(words, bounds)
                        packed = (packed << 16) | (product >> 32)
                        product = multiply32(product, bounds)
                        packed = (packed << 16) | (product >> 32)
                        rejected = rejected | ((product & low_half) - threshold)
                else:
                    packed = isplat(0)
                    for j in range(4):
                        words = next_words(s) if j % 2 == 0 else words >> 32
                        product = multiply32(words, bounds)
                        rejected = rejected | ((product & low_half) - threshold)
                        packed = (packed << 16) | (product >> 32)
                istore(pool.indices + i, packed)
            for j in range(4):
                istore(&pool.state[j][first], s[j])
        # Rejections are so rare that it is cheapest to draw the whole pool again.
        if not isum_lanes(rejected >> 63):
            return


cdef inline double gather_sum(
    const double* values, const uint16_t* indices, Py_ssize_t n
) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0
    cdef Py_ssize_t i, whole = n - n % 8
    for i in range(0, whole, 8):
        a += values[indices[i]]
        b += values[indices[i + 1]]
        c += values[indices[i + 2]]
        d += values[indices[i + 3]]
        e += values[indices[i + 4]]
        f += values[indices[i + 5]]
        g += values[indices[i + 6]]
        h += values[indices[i + 7]]
    for i in range(whole, n):
        a += values[indices[i]]
    return ((a + b) + (c + d)) + ((e + f) + (g + h))


cdef inline void add_tile_rows(
    const double* tile, const uint16_t* indices, Py_ssize_t n, Py_ssize_t n_features, double* out,
    Py_ssize_t stride,
) noexcept nogil:
    """A unit's features lie side by side in the tile, so that one load fetches them all."""
    cdef vec a, b, c, d
    cdef Py_ssize_t i, k, first, whole = n - n % 4
    for 0 <= first < n_features by WIDTH:
        a = b = c = d = splat(0)
        for i in range(0, whole, 4):
            a = a + load(tile + first + TILE_WIDTH * <Py_ssize_t>indices[i])
            b = b + load(tile + first + TILE_WIDTH * <Py_ssize_t>indices[i + 1])
            c = c + load(tile + first + TILE_WIDTH * <Py_ssize_t>indices[i + 2])
            d = d + load(tile + first + TILE_WIDTH * <Py_ssize_t>indices[i + 3])
        for i in range(whole, n):
            a = a + load(tile + first + TILE_WIDTH * <Py_ssize_t>indices[i])
        a = (a + b) + (c + d)
        for k in range(first, min(first + WIDTH, n_features)):
            out[k * stride] += lane(a, k - first)


def resampled_sums(
    const double[:, :, ::1] features, const Py_ssize_t[::1] bounds, const Py_ssize_t[::1] sizes,
    const uint64_t[::1] key, uint64_t index, double[:, :, :] out,
):
    """Add to out[problem, feature, r] the feature's sum over resample r of one stream's group.

    A resample has sizes[h] draws with replacement from the units bounds[h] to bounds[h + 1].
    Binomials split them over blocks that fit in the cache, which keeps the multinomial law.
    """
    cdef Py_ssize_t n_features = features.shape[1], group = out.shape[2]
    cdef bint tiled = 2 < n_features <= TILE_WIDTH
    cdef Py_ssize_t cached = TILE_ROWS if tiled else 4096 if n_features == 1 else 2048
    cdef Py_ssize_t problem, h, block, start, stop, size, r, i, k, count, used, taken, pooled_size
    cdef Py_ssize_t left[LARGEST_GROUP]
    cdef double storage[(TILE_ROWS + 1) * TILE_WIDTH]
    cdef double* tile = <double*>((<uintptr_t>storage + 63) // 64 * 64)
    cdef binomial_t binomial
    cdef Stream stream
    cdef Pool pool
    with nogil:
        if tiled:
            memset(storage, 0, sizeof(storage))
        for problem in range(features.shape[0]):
            open_stream(&stream, &key[0], index)
            memset(&binomial, 0, sizeof(binomial))
            for k in range(4 * GENERATORS):
                pool.state[k % 4][k // 4] = next_word(stream.state)
            used, pooled_size = POOL, 0
            for h in range(sizes.shape[0]):
                stop = bounds[h + 1]
                # A few draws would not repay the binomials.
                block = cached if tiled or sizes[h] > 256 else 16384
                if not sizes[h]:
                    continue
                for r in range(group):
                    left[r] = sizes[h]
                for bounds[h] <= start < stop by block:
                    size = min(block, stop - start)
                    if size != pooled_size:
                        used, pooled_size = POOL, size
                    for k in range(n_features * tiled):
                        for i in range(size):
                            tile[TILE_WIDTH * i + k] = features[problem, k, start + i]
                    for r in range(group):
                        count = left[r]
                        if start + size < stop:
                            count = random_binomial(
                                &stream.source, <double>size / (stop - start), count, &binomial
                            )
                        left[r] -= count
                        while count:
                            if used == POOL:
                                refill(&pool, size)
                                used = 0
                            taken = min(count, POOL - used)
                            if tiled:
                                add_tile_rows(
                                    tile, pool.indices + used, taken, n_features,
                                    &out[problem, 0, r], out.strides[1] // sizeof(double),
                                )
                            else:
                                for k in range(n_features):
                                    out[problem, k, r] += gather_sum(
                                        &features[problem, k, start], pool.indices + used, taken
                                    )
                            used, count = used + taken, count - taken


cdef inline void add_both_sides(
    const double* values, const uint64_t* bits, Py_ssize_t n, double* inside, double* outside
) noexcept nogil:
    # Each side has its own sum: the total less the other side would cancel beside an outlier.
    cdef vec in_even = splat(0), in_odd = splat(0), out_even = splat(0), out_odd = splat(0)
    cdef ivec x, chosen
    cdef uint64_t word
    cdef Py_ssize_t i, j, whole = n - n % 16
    for i in range(0, whole, 16):
        word = bits[i >> 6] >> (i & 63)
        for 0 <= j < 8 by WIDTH:
            x, chosen = as_bits(load(values + i + j)), iload(&SPREAD[word & 255][j])
            in_even, out_even = in_even + from_bits(x & chosen), out_even + from_bits(x & ~chosen)
            x, chosen = as_bits(load(values + i + 8 + j)), iload(&SPREAD[(word >> 8) & 255][j])
            in_odd, out_odd = in_odd + from_bits(x & chosen), out_odd + from_bits(x & ~chosen)
    cdef double sides[2]
    sides[0], sides[1] = sum_lanes(out_even + out_odd), sum_lanes(in_even + in_odd)
    for i in range(whole, n):
        sides[(bits[i >> 6] >> (i & 63)) & 1] += values[i]
    outside[0], inside[0] = sides[0], sides[1]


def split_sums(
    const double[:, ::1] features, Py_ssize_t size, const uint64_t[::1] key, uint64_t first,
    double[:, :] inside, double[:, :] outside,
):
    """Each row's sums inside and outside random subsets: of `size`, or if negative of any size."""
    cdef Py_ssize_t r, k, n = features.shape[1]
    cdef uint64_t[::1] bits = np.empty(n // 64 + 1, dtype=np.uint64)
    cdef Stream stream
    with nogil:
        for r in range(inside.shape[1]):
            open_stream(&stream, &key[0], first + r)
            choose_subset(stream.state, n, size, &bits[0])
            for k in range(features.shape[0]):
                add_both_sides(&features[k, 0], &bits[0], n, &inside[k, r], &outside[k, r])


def weighted_sums(const double[:, ::1] features, const double[:, ::1] weights, double[:, :] out):
    """``features @ weights.T`` without BLAS, whose threads and blocking would change the bits."""
    cdef Py_ssize_t r, k, i, n = features.shape[1], whole = n - n % (2 * WIDTH)
    cdef const double* x
    cdef const double* w
    cdef vec even, odd
    cdef double total
    with nogil:
        for r in range(weights.shape[0]):
            for k in range(features.shape[0]):
                x, w, even, odd = &features[k, 0], &weights[r, 0], splat(0), splat(0)
                for 0 <= i < whole by 2 * WIDTH:
                    even = even + load(x + i) * load(w + i)
                    odd = odd + load(x + i + WIDTH) * load(w + i + WIDTH)
                total = sum_lanes(even + odd)
                for i in range(whole, n):
                    total += x[i] * w[i]
                if total != total:
                    # An infinite value that was not drawn must not count.
                    total = 0
                    for i in range(n):
                        total += x[i] * w[i] if w[i] else 0
                out[k, r] = total


def sums_of_others(const double[:, :] features, const double[:] rest, double[:, ::1] out):
    """Each row's sum without each entry, plus `rest`. Subtraction would cancel at an outlier."""
    cdef Py_ssize_t k, i, n = features.shape[1]
    cdef double running
    with nogil:
        for k in range(features.shape[0]):
            running = 0
            for i in range(n):
                out[k, i] = running
                running += features[k, i]
            running = 0
            for i in range(n - 1, -1, -1):
                out[k, i] = (out[k, i] + running) + rest[k]
                running += features[k, i]


def add_by_unit(const double[:, :] values, const Py_ssize_t[:, :] units, double[:, ::1] out):
    """out[k, units[k, i]] += values[k, i]."""
    cdef Py_ssize_t k, i
    with nogil:
        for k in range(values.shape[0]):
            for i in range(values.shape[1]):
                out[k, units[k, i]] += values[k, i]


def add_jackknife_moments(
    const double[:, ::1] values, const double[::1] counts, const Py_ssize_t[::1] bounds,
    const double[::1] scales, double[:, ::1] out,
):
    """Add each row's jackknife variance, and the squares and cubes of its influence values over n.

    Values are centred within each stratum and divided by the row's scale. Each occurs `counts`
    times, or once.
    """
    cdef Py_ssize_t k, h, i
    cdef bint counted = counts is not None
    cdef double n, mean, count, origin, deviation, squares, cubes, shrinkage
    with nogil:
        for k in range(values.shape[0]):
            for h in range(bounds.shape[0] - 1):
                n = mean = squares = cubes = 0
                origin = values[k, bounds[h]]
                for i in range(bounds[h], bounds[h + 1]):
                    count = counts[i] if counted else 1
                    n, mean = n + count, mean + count * (values[k, i] - origin)
                mean, shrinkage = mean / n, (n - 1) / n
                for i in range(bounds[h], bounds[h + 1]):
                    count = counts[i] if counted else 1
                    deviation = (mean - (values[k, i] - origin)) / scales[k]
                    squares += count * deviation * deviation
                    cubes += count * deviation * deviation * deviation
                if n > 1:
                    out[0, k] += shrinkage * squares
                    out[1, k] += shrinkage * shrinkage * squares
                    out[2, k] += shrinkage * shrinkage * shrinkage * cubes
