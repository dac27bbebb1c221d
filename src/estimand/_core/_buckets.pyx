"""Kernels for distributing numbers by value, on which sorting and selection are built."""

from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from estimand._core.vector cimport (
    WIDTH, as_bits, equal, from_bits, isplat, istore, isum_lanes, ivec, less, load_or, padded,
    prefetch, splat, tally, vabs, vec, vmin, where,
)

cdef enum:
    BLOCK = 256
    LOCKSTEP = 32
    GROUP = 256


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef class Buckets:
    """A non-decreasing map from numbers to `size` buckets, fitted to a sample.

    It reads the leading bits of |x - centre| + spread, so it is linear near the centre and
    logarithmic beyond. That suits heavy tails and large offsets alike.
    """

    cdef double centre, spread, limit
    cdef int shift
    cdef uint64_t half
    cdef readonly Py_ssize_t size

    def __init__(self, const double[::1] sorted_sample, Py_ssize_t size=16384):
        cdef Py_ssize_t n = sorted_sample.shape[0], middle = n // 2, step = n // 8
        cdef double big = DBL_MAX / 8
        self.centre = min(max(sorted_sample[middle], -big), big)
        self.spread = 0
        while not self.spread > 0 and step < 2 * n:
            self.spread = (
                sorted_sample[min(middle + step, n - 1)] - sorted_sample[max(middle - step, 0)]
            )
            step = 2 * step + 1
        self.spread = min(self.spread, big) if self.spread > 0 else 1
        self.limit = 2 * self.spread + min(
            big, max(sorted_sample[n - 1] - self.centre, self.centre - sorted_sample[0])
        )
        self.shift, self.half = 0, max(size // 2, 2)
        while (bits_of(self.limit) - bits_of(self.spread)) >> self.shift >= self.half:
            self.shift += 1
        self.size = 2 * self.half

    cdef Py_ssize_t assign(self, const double* x, Py_ssize_t n, uint64_t* out) noexcept nogil:
        """Write the buckets of up to BLOCK values, and return how many of these are NaN."""
        cdef vec v
        cdef ivec steps, valid = isplat(0)
        cdef double centre = self.centre, spread = self.spread, limit = self.limit
        cdef int shift = self.shift
        cdef uint64_t half = self.half
        cdef Py_ssize_t i
        for 0 <= i < n by WIDTH:
            prefetch(x + i + 2 * BLOCK)
            v = load_or(x + i, n - i, 0) - centre
            valid = tally(valid, equal(v, v))
            steps = (as_bits(vmin(vabs(v) + spread, splat(limit))) - bits_of(spread)) >> shift
            v = where(less(v, splat(0)), from_bits((half - 1) - steps), from_bits(half + steps))
            istore(out + i, as_bits(v))
        return padded(n) - isum_lanes(valid)

    def locate(self, const double[::1] x, Py_ssize_t[::1] out):
        cdef uint64_t homes[BLOCK]
        cdef Py_ssize_t i, start, length, n = x.shape[0]
        with nogil:
            for 0 <= start < n by BLOCK:
                length = min(<Py_ssize_t>BLOCK, n - start)
                self.assign(&x[start], length, homes)
                for i in range(length):
                    out[start + i] = homes[i]

    def count(self, const double[::1] x, uint32_t[::1] counts):
        """Add to each bucket's count. Return whether x holds a NaN, which has no proper bucket."""
        cdef uint64_t homes[BLOCK]
        cdef Py_ssize_t i, start, length, n = x.shape[0], missing = 0
        with nogil:
            for 0 <= start < n by BLOCK:
                length = min(<Py_ssize_t>BLOCK, n - start)
                missing += self.assign(&x[start], length, homes)
                for i in range(length):
                    counts[homes[i]] += 1
        return missing > 0

    def weigh(self, const double[::1] x, const double[::1] mass, double[:, ::1] out):
        """Add to each bucket's row: its mass, what rounding took from that, and note a member."""
        cdef uint64_t homes[BLOCK]
        cdef Py_ssize_t i, start, length, n = x.shape[0]
        cdef double term, total, taken
        cdef double* row
        with nogil:
            for 0 <= start < n by BLOCK:
                length = min(<Py_ssize_t>BLOCK, n - start)
                self.assign(&x[start], length, homes)
                for i in range(length):
                    row, term = &out[homes[i], 0], mass[start + i]
                    total = row[0] + term
                    taken = total - row[0]
                    row[1] += (row[0] - (total - taken)) + (term - taken)
                    row[0], row[2] = total, x[start + i]

    def find(self, const double[::1] x, const uint8_t[::1] wanted, Py_ssize_t[::1] out):
        """Write the places of the members of wanted buckets, and return their number."""
        cdef uint64_t homes[BLOCK]
        cdef Py_ssize_t i, start, length, n = x.shape[0], kept = 0
        with nogil:
            for 0 <= start < n by BLOCK:
                length = min(<Py_ssize_t>BLOCK, n - start)
                self.assign(&x[start], length, homes)
                for i in range(length):
                    out[kept] = start + i
                    kept += wanted[homes[i]]
        return kept

    def collect(
        self, const double[::1] x, const uint8_t[::1] wanted, const double[::1] skip,
        double[::1] out,
    ):
        """Copy the members of wanted buckets, but for those equal to their bucket's `skip`.

        Return the number copied.
        """
        cdef uint64_t homes[BLOCK]
        cdef uint64_t bits
        cdef Py_ssize_t i, start, length, n = x.shape[0], kept = 0
        with nogil:
            for 0 <= start < n by BLOCK:
                length = min(<Py_ssize_t>BLOCK, n - start)
                self.assign(&x[start], length, homes)
                for i in range(length):
                    bits = bits_of(x[start + i])
                    if wanted[homes[i]] & (bits != bits_of(skip[homes[i]])):
                        out[kept] = x[start + i]
                        kept += 1
        return kept

    def scatter(
        self, const double[::1] x, const uint8_t[::1] part_of, Py_ssize_t[::1] cursors,
        double[::1] out,
    ):
        """Write each value at the cursor of its bucket's part, and advance that cursor."""
        cdef uint64_t homes[BLOCK]
        cdef Py_ssize_t i, start, length, part, place, n = x.shape[0]
        with nogil:
            for 0 <= start < n by BLOCK:
                length = min(<Py_ssize_t>BLOCK, n - start)
                self.assign(&x[start], length, homes)
                for i in range(length):
                    part = part_of[homes[i]]
                    place = cursors[part]
                    cursors[part] = place + 1
                    out[place] = x[start + i]
                    prefetch(&out[place] + 16)


def count_distinct(const double[::1] x, uint64_t[:, ::1] table, int bits):
    """Count into a zeroed hash table of 2^bits rows, each the bits of a value and its count.

    Return False once it is half full, or collisions cost too much.
    """
    cdef Py_ssize_t i, n = x.shape[0], room = 1 << (bits - 1), probes = 2 * n
    cdef uint64_t key, slot, last = (1ULL << bits) - 1
    with nogil:
        for i in range(n):
            key = bits_of(x[i] + 0.0)  # -0 becomes +0
            slot = ((key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
            if table[slot, 0] != key or table[slot, 1] == 0:
                while table[slot, 1] and table[slot, 0] != key:
                    slot, probes = (slot + 1) & last, probes - 1
                room -= table[slot, 1] == 0
                table[slot, 0] = key
                if room < 0 or probes < 0:
                    break
            table[slot, 1] += 1
    return room >= 0 and probes >= 0


def count_runs(const double[::1] x, Py_ssize_t most):
    """The number of stretches that never fall, or more than `most`. A NaN is one of its own."""
    cdef Py_ssize_t i, start = 1, runs = 1, n = x.shape[0]
    with nogil:
        while start < n and runs <= most:
            for i in range(start, min(start + 64, n)):
                runs += not x[i - 1] <= x[i]
            start += 64
    return runs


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
    if points.shape[0] == 0:
        out[:] = 0
        return
    with nogil:
        for 0 <= start < n by GROUP:
            stop = min(start + GROUP, n)
            extremes[0], extremes[1] = DBL_MAX, -DBL_MAX
            for i in range(start, stop):
                extremes[0] = min(extremes[0], queries[i])
                extremes[1] = max(extremes[1], queries[i])
            search_in_lockstep(&points[0], 0, points.shape[0], extremes, 2, span)
            if span[1] - span[0] < 32 * GROUP:
                for i in range(span[0], span[1], 8):
                    prefetch(&points[i])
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
