"""Kernels for distributing numbers by value, on which sorting and selection are built."""

from libc.float cimport DBL_MAX
from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    BINADES = 4096  # signs times exponents
    RESOLUTION = 8192
    LOCKSTEP = 32
    GROUP = 512


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline uint64_t ordered_bits(double x) noexcept nogil:
    """An integer that increases with x."""
    cdef uint64_t bits = bits_of(x)
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | (1ULL << 63))


cdef struct Binade:
    uint32_t offset
    uint32_t shift


cdef inline uint32_t bucket(const Binade* binades, double centred) noexcept nogil:
    cdef uint64_t key = ordered_bits(centred)
    cdef const Binade* binade = binades + (key >> 52)
    return binade.offset + <uint32_t>(key >> binade.shift)


cdef class Buckets:
    """A non-decreasing map from numbers to `size` buckets that a sample fills about evenly.

    Each binade of x - centre is cut into equal parts, in proportion to its share of the sample.
    That suits heavy tails and large offsets alike, at the price of one table look-up.
    """

    cdef Binade binades[BINADES]
    cdef double centre
    cdef readonly Py_ssize_t size

    def __init__(self, const double[::1] sorted_sample):
        cdef Py_ssize_t i, n = sorted_sample.shape[0]
        cdef uint32_t counts[BINADES]
        cdef uint64_t binade
        cdef int bits
        self.centre = sorted_sample[n // 2] if isfinite(sorted_sample[n // 2]) else 0
        for i in range(BINADES):
            counts[i] = 0
        for i in range(n):
            counts[ordered_bits(sorted_sample[i] - self.centre) >> 52] += 1
        self.size = 0
        for binade in range(BINADES):
            bits = 0
            while (n << bits) < counts[binade] * RESOLUTION:
                bits += 1
            if binade and not counts[binade] and not counts[binade - 1]:
                self.size -= 1  # a run of empty binades shares one bucket
            self.binades[binade].shift = 52 - bits
            self.binades[binade].offset = <uint32_t>(self.size - (binade << bits))
            self.size += 1 << bits

    def locate(self, const double[::1] x, Py_ssize_t[::1] out):
        cdef Py_ssize_t i
        for i in range(x.shape[0]):
            out[i] = bucket(self.binades, x[i] - self.centre)

    def count(self, const double[::1] x, uint32_t[::1] counts):
        """Add to each bucket's count. Return whether x holds a NaN, which has no proper bucket."""
        cdef Py_ssize_t i
        cdef double centre = self.centre
        cdef bint missing = False
        with nogil:
            for i in range(x.shape[0]):
                counts[bucket(self.binades, x[i] - centre)] += 1
                missing |= x[i] != x[i]
        return missing

    def collect(
        self, const double[::1] x, const uint8_t[::1] wanted, const double[::1] skip,
        double[::1] out,
    ):
        """Copy the members of wanted buckets, but for those equal to their bucket's `skip`.

        `out` needs one spare place. Return the number copied.
        """
        cdef Py_ssize_t i, kept = 0
        cdef uint32_t b
        cdef double value, centre = self.centre
        with nogil:
            for i in range(x.shape[0]):
                value = x[i]
                b = bucket(self.binades, value - centre)
                out[kept] = value
                kept += wanted[b] & (bits_of(value) != bits_of(skip[b]))
        return kept

    def scatter(
        self, const double[::1] x, const uint8_t[::1] part_of, Py_ssize_t[::1] cursors,
        double[::1] out,
    ):
        """Write each value at the cursor of its bucket's part, and advance that cursor."""
        cdef Py_ssize_t i, part
        cdef double centre = self.centre
        with nogil:
            for i in range(x.shape[0]):
                part = part_of[bucket(self.binades, x[i] - centre)]
                out[cursors[part]] = x[i]
                cursors[part] += 1


def tag_with_index(const double[::1] x, double centre, Py_ssize_t first, int bits, double[::1] out):
    """Replace the last `bits` of x - centre by the index, so that ties sort in index order."""
    cdef Py_ssize_t i
    cdef uint64_t tagged, low = (1ULL << bits) - 1
    cdef double value
    with nogil:
        for i in range(x.shape[0]):
            # Adding zero turns -0 into +0, and a tagged infinity would be a NaN.
            value = min(max((x[i] - centre) + 0.0, -DBL_MAX), DBL_MAX)
            tagged = bits_of(value)
            tagged = (tagged & ~low) | ((<uint64_t>(first + i) ^ -(tagged >> 63)) & low)
            memcpy(&out[i], &tagged, 8)


def read_tags(
    const double[::1] tagged, int bits, const double[::1] x, Py_ssize_t[::1] order, double[::1] out
):
    """Recover the indices from tagged values, and gather x by them."""
    cdef Py_ssize_t i
    cdef uint64_t word, low = (1ULL << bits) - 1
    with nogil:
        for i in range(tagged.shape[0]):
            word = bits_of(tagged[i])
            order[i] = (word ^ -(word >> 63)) & low
            out[i] = x[order[i]]


cdef inline void search_in_lockstep(
    const double* points, Py_ssize_t first, Py_ssize_t length, const double* queries,
    Py_ssize_t count, Py_ssize_t* out,
) noexcept nogil:
    # Branch-free searches that advance together overlap their cache misses.
    cdef Py_ssize_t j, half
    for j in range(count):
        out[j] = first
    while length > 0:
        half = (length + 1) // 2
        for j in range(count):
            out[j] += half & -<Py_ssize_t>(points[out[j] + half - 1] <= queries[j])
        length -= half


def count_at_most(const double[::1] points, const double[::1] queries, Py_ssize_t[::1] out):
    """The number of sorted points that are <= each query. It is arbitrary for a NaN query."""
    cdef Py_ssize_t i, start, stop, n = queries.shape[0]
    cdef double extremes[2]
    cdef Py_ssize_t span[2]
    with nogil:
        for 0 <= start < n by GROUP:
            stop = min(start + GROUP, n)
            extremes[0], extremes[1] = DBL_MAX, -DBL_MAX
            for i in range(start, stop):
                extremes[0] = min(extremes[0], queries[i])
                extremes[1] = max(extremes[1], queries[i])
            search_in_lockstep(&points[0], 0, points.shape[0], extremes, 2, span)
            for start <= i < stop by LOCKSTEP:
                search_in_lockstep(
                    &points[0], span[0], span[1] - span[0], &queries[i],
                    min(<Py_ssize_t>LOCKSTEP, stop - i), &out[i],
                )


def accumulate(double[:, ::1] rows):
    """Cumulative sums in place, compensated so that each is right to its last place."""
    cdef Py_ssize_t row, i
    cdef double total, error, term, updated
    with nogil:
        for row in range(rows.shape[0]):
            total = error = 0
            for i in range(rows.shape[1]):
                term = rows[row, i]
                updated = total + term
                if fabs(total) >= fabs(term):
                    error += (total - updated) + term
                else:
                    error += (term - updated) + total
                total = updated
                rows[row, i] = total + error
