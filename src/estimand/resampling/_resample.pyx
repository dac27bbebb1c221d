"""Resampling with replacement. Every routine draws from exactly the multinomial bootstrap law.

Bounded indices come from Lemire's (2019) multiplication with rejection, which has no bias.
"""

from libc.math cimport expm1
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from numpy.random.c_distributions cimport (
    binomial_t, random_binomial, random_standard_exponential, random_standard_gamma,
)

from estimand._core.random cimport Stream, next_word, next_words, open_stream
from estimand._core.vector cimport WIDTH, iload, isplat, istore, isum_lanes, ivec, multiply32

cdef enum:
    GENERATORS = 8  # whatever the vector width, so that every instruction set draws alike
    POOL = 2048
    LARGEST_GROUP = 512

MOST_PER_STREAM = LARGEST_GROUP


cdef struct Pool:
    uint64_t state[4][GENERATORS]
    uint16_t indices[POOL]


cdef void refill(Pool* pool, uint64_t bound) noexcept nogil:
    """Fill the pool with independent indices below `bound`, which is at most 2^16."""
    cdef ivec s[4]
    cdef ivec words, product, packed, rejected, bounds = isplat(bound)
    cdef uint64_t threshold = (1ULL << 32) % bound, low_half = 0xffffffffULL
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


def resampled_sums(
    const double[:, :, ::1] features, const uint64_t[::1] key, uint64_t index, double[:, :, :] out
):
    """Add to out[problem, feature, r] the feature's sum over resample r of one stream's group.

    Each resample's n draws are split by binomials over blocks of the data that fit in the
    first-level cache, and then placed within each block.
    """
    cdef Py_ssize_t n = features.shape[2], n_features = features.shape[1], group = out.shape[2]
    cdef Py_ssize_t block = 4096 if n_features == 1 else 2048
    cdef Py_ssize_t problem, start, size, r, k, count, used, taken
    cdef Py_ssize_t left[LARGEST_GROUP]
    cdef binomial_t binomial
    cdef Stream stream
    cdef Pool pool
    with nogil:
        for problem in range(features.shape[0]):
            open_stream(&stream, &key[0], index)
            memset(&binomial, 0, sizeof(binomial))
            for k in range(4 * GENERATORS):
                pool.state[k % 4][k // 4] = next_word(stream.state)
            for r in range(group):
                left[r] = n
            used = POOL
            for 0 <= start < n by block:
                size = min(block, n - start)
                if size < block:
                    used = POOL
                for r in range(group):
                    count = left[r]
                    if start + size < n:
                        count = random_binomial(
                            &stream.source, <double>size / (n - start), count, &binomial
                        )
                    left[r] -= count
                    while count:
                        if used == POOL:
                            refill(&pool, size)
                            used = 0
                        taken = min(count, POOL - used)
                        for k in range(n_features):
                            out[problem, k, r] += gather_sum(
                                &features[problem, k, start], pool.indices + used, taken
                            )
                        used, count = used + taken, count - taken


def resampled_ranks(
    Py_ssize_t n, Py_ssize_t rank, const uint64_t[::1] key, uint64_t index, Py_ssize_t[::1] low,
    Py_ssize_t[::1] high,
):
    """Where in the sorted sample a resample's order statistics `rank` and `rank + 1` lie, from 0.

    No resample is needed: index floor(n U) is uniform, so the order statistics of the indices are
    those of uniforms. The first is a beta variate, and the next the least of those above it.
    """
    cdef Py_ssize_t r, above = n - rank - 1
    cdef double u
    cdef Stream stream
    with nogil:
        open_stream(&stream, &key[0], index)
        for r in range(low.shape[0]):
            u = random_standard_gamma(&stream.source, rank + 1)
            u /= u + random_standard_gamma(&stream.source, above + 1)
            low[r] = min(<Py_ssize_t>(n * u), n - 1)
            if above:
                u -= (1 - u) * expm1(-random_standard_exponential(&stream.source) / above)
            high[r] = min(<Py_ssize_t>(n * u), n - 1)


def resampled_indices(const uint64_t[::1] key, uint64_t first, Py_ssize_t[:, ::1] out):
    """Fill each row with a resample of its own indices; row r has stream `first + r`."""
    cdef Py_ssize_t r, i, n = out.shape[1]
    cdef uint64_t word, product, bound = n
    cdef uint32_t threshold = (1ULL << 32) % bound
    cdef uint64_t state[4]
    cdef Py_ssize_t* row
    cdef Stream stream
    with nogil:
        for r in range(out.shape[0]):
            open_stream(&stream, &key[0], first + r)
            memcpy(state, stream.state, sizeof(state))
            row, i = &out[r, 0], 0
            while i < n:
                word = next_word(state)
                product = (word >> 32) * bound
                if <uint32_t>product >= threshold:
                    row[i] = product >> 32
                    i += 1
                product = <uint32_t>word * bound
                if <uint32_t>product >= threshold and i < n:
                    row[i] = product >> 32
                    i += 1
