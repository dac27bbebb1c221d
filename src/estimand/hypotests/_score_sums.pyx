"""The exact law of a sum of whole scores: of m drawn from all, or of each with chance one half.

Subsets are counted by their excess over the smallest possible sum, and only as far as a tail needs.
The counts are sums of positive terms, so far tails keep their relative accuracy.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, fabs, ldexp, lgamma
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

from estimand._core.vector cimport (
    WIDTH, iload, isplat, istore, isum_lanes, ivec, load, padded, store,
)

cpdef enum:
    SIGNS = -1  # in place of m
    DISTANCE = 2  # in place of a side: as far from the mean, either way

cdef enum:
    FEW = 12  # up to this m, the product formula for untied ranks loses few digits
    NARROW = 32  # up to this many signs, a count fits in half a word
    WORDS = NARROW * (NARROW + 1)

cdef double MOST_KEPT = 1.1e6, MOST_CELLS = 1.5e8, MOST_STEPS = 4e10
# Counts start this low, so that they can grow to 1e600.
cdef double UNIT = ldexp(1, -1000), LARGEST_LOG_COUNT = 1380


cdef inline int64_t gcd(int64_t a, int64_t b) noexcept nogil:
    while b:
        a, b = b, a % b
    return a


cdef void* zeros(Py_ssize_t count) except NULL nogil:
    cdef void* memory = calloc(count, 8)
    if memory == NULL:
        with gil:
            raise MemoryError
    return memory


@cython.final
@cython.internal
cdef class Tail:
    """One end of the law. It keeps its counts for as long as the scores stay the same."""

    # sums[i] adds the first i scores, which rise.
    cdef int64_t* sums
    cdef double* table
    cdef double* cumulative
    cdef Py_ssize_t n, m
    cdef int64_t known, centre
    cdef double total
    cdef bint untied

    def __cinit__(self, Py_ssize_t n, Py_ssize_t m):
        self.n, self.m = n, m
        self.sums = <int64_t*>zeros(n + 1)

    def __dealloc__(self):
        free(self.sums)
        free(self.table)

    cdef inline int64_t score(self, Py_ssize_t i) noexcept nogil:
        return self.sums[i + 1] - self.sums[i]

    cdef bint affordable(self, double bound) noexcept nogil:
        cdef double n = self.n, m = self.m
        if self.m == SIGNS:
            return n <= 1990 and bound <= MOST_CELLS
        if self.untied and m <= FEW:
            return bound <= MOST_CELLS
        return (
            (m + 1) * bound <= MOST_CELLS
            and m * (n - m) * bound <= MOST_STEPS
            and (n < 1990 or lgamma(n + 1) - lgamma(m + 1) - lgamma(n - m + 1) < LARGEST_LOG_COUNT)
        )

    cdef double at_most(self, int64_t excess) except? -1 nogil:
        """NaN if that is too much work."""
        if excess < 0:
            return 0
        if excess > self.known:
            # A second question to the same law foretells more.
            if self.known >= 0 and self.affordable(self.centre):
                self.tabulate(max(self.centre, excess))
            elif self.affordable(excess):
                self.tabulate(excess + 1)
            else:
                return NAN
        return self.cumulative[excess] / self.total

    cdef int tabulate(self, int64_t bound) except -1 nogil:
        cdef Py_ssize_t i, stride = padded(bound + 4) + WIDTH
        cdef bint one_row = self.m == SIGNS or (self.untied and self.m <= FEW)
        cdef double total = UNIT, running = 0, two, three
        free(self.table)
        self.table = NULL
        self.table = <double*>zeros(2 * WIDTH + stride * (1 if one_row else self.m + 1))
        # Vectors that straddle cache lines would double the time.
        self.cumulative = self.table + 2 * WIDTH - <size_t>self.table // 8 % WIDTH
        self.cumulative[0] = UNIT
        if self.m == SIGNS:
            self.count_signs(bound)
            total = ldexp(UNIT, self.n)
        else:
            if one_row:
                self.count_untied(bound)
            else:
                self.count_subsets(bound, stride)
                self.cumulative += self.m * stride
            for i in range(1, self.m + 1):
                total = total * (self.n - self.m + i) / i
        cdef double* counts = self.cumulative
        # Four at a time, since each sum must wait for the last.
        for i in range(0, bound + 1, 4):
            two = counts[i] + counts[i + 1]
            three = two + counts[i + 2]
            counts[i], counts[i + 1] = running + counts[i], running + two
            counts[i + 2] = running + three
            running += three + counts[i + 3]
            counts[i + 3] = running
        self.known, self.total = bound, total
        return 0

    cdef void count_signs(self, int64_t bound) noexcept nogil:
        cdef double* counts = self.cumulative
        cdef Py_ssize_t i, e, score
        cdef const int64_t* sums = self.sums
        for i in range(self.n):
            score = sums[i + 1] - sums[i]
            e = min(sums[i + 1], bound) & -WIDTH
            while e + WIDTH > score:
                store(counts + e, load(counts + e) + load(counts + e - score))
                e -= WIDTH

    cdef void count_untied(self, int64_t bound) noexcept nogil:
        """The generating function is the product of (1 - q^(n - m + i)) / (1 - q^i) over i <= m."""
        cdef double* counts = self.cumulative
        cdef Py_ssize_t i, e, top, others = self.n - self.m
        for i in range(1, self.m + 1):
            top = min(bound, i * others // 2)
            for top >= e >= others + i:
                counts[e] -= counts[e - others - i]
            for i <= e <= top:
                counts[e] += counts[e - i]
            # The upper half by symmetry, where the formula would cancel.
            for top < e <= min(bound, i * others):
                counts[e] = counts[i * others - e]

    cdef int count_subsets(self, int64_t bound, Py_ssize_t stride) except -1 nogil:
        """Row k counts the subsets of k among the scores so far."""
        cdef const int64_t* sums = self.sums
        cdef Py_ssize_t i, k, e, m = self.m, done = 0
        cdef int64_t shift, reach, ahead
        cdef double* source
        cdef double* target
        for i in range(self.n):
            for min(i + 1, m) >= k >= max(1, m - (self.n - 1 - i)):
                shift = self.score(i) - self.score(k - 1)
                # The least excess that the remaining draws will add.
                ahead = (sums[i + 1 + m - k] - sums[i + 1]) - (sums[m] - sums[k])
                reach = min(sums[i] - sums[i - k + 1] - sums[k - 1], bound - ahead - shift)
                source = self.cumulative + (k - 1) * stride
                target = source + stride + shift
                for 0 <= e <= reach by WIDTH:
                    store(target + e, load(target + e) + load(source + e))
                done += max(reach, 0)
            if done > 1 << 27:
                done = 0
                with gil:
                    PyErr_CheckSignals()
        return 0


@cython.final
@cython.internal
cdef class Law:
    """Sums are measured from the smallest possible one, in steps of the scores' lattice."""

    cdef Tail lower, upper
    cdef bytes scores
    cdef Py_ssize_t n, m
    cdef int64_t step, smallest, span, total
    # The mean is this fraction.
    cdef int64_t numerator, denominator

    def __cinit__(self, Py_ssize_t n, Py_ssize_t m):
        self.n, self.m = n, m
        self.lower = Tail(n, m)
        self.upper = self.lower if m == SIGNS else Tail(n, m)

    cdef void set_scores(self, const double* scores) noexcept nogil:
        cdef Py_ssize_t i, n = self.n, m = self.m
        cdef int64_t base = 0 if m == SIGNS else <int64_t>scores[0], score
        cdef int64_t* sums = self.lower.sums
        cdef bint untied = True
        self.step = self.total = 0
        for i in range(n):
            score = <int64_t>(fabs(scores[i]) if m == SIGNS else scores[i])
            self.total += score
            sums[i + 1] = score - base
            if self.step != 1:
                self.step = gcd(score - base, self.step)
        self.step = max(self.step, 1)
        for i in range(n):
            score = sums[i + 1] if self.step == 1 else sums[i + 1] // self.step
            untied &= score == i
            sums[i + 1] = sums[i] + score
        if m == SIGNS:
            self.smallest, self.span = 0, sums[n]
            self.numerator, self.denominator = sums[n], 2
        else:
            self.smallest = m * base + self.step * sums[m]
            self.span = sums[n] - sums[n - m] - sums[m]
            self.numerator, self.denominator = m * sums[n] - n * sums[m], n
            for i in range(n + 1):
                self.upper.sums[i] = i * self.lower.score(n - 1) - (sums[n] - sums[n - i])
        self.upper.centre = self.span - self.numerator // self.denominator
        self.lower.centre = self.numerator // self.denominator
        self.lower.known = self.upper.known = -1
        self.lower.untied = self.upper.untied = untied

    cdef double at_most(self, int64_t t) except? -1 nogil:
        if t * self.denominator <= self.numerator and t < self.span:
            return self.lower.at_most(t)
        return 1 - self.upper.at_most(self.span - t - 1)

    cdef double at_least(self, int64_t t) except? -1 nogil:
        if t * self.denominator >= self.numerator and t > 0:
            return self.upper.at_most(self.span - t)
        return 1 - self.lower.at_most(t - 1)

    cdef double pvalue(self, int64_t t, int side) except? -1 nogil:
        cdef int64_t mirror = 2 * self.numerator - t * self.denominator
        cdef double low, high
        if side == 1 or side == -1:
            return self.at_least(t) if side == 1 else self.at_most(t)
        if side != DISTANCE:
            low, high = self.at_most(t), self.at_least(t)
            return NAN if low != low or high != high else 2 * min(low, high)
        if t * self.denominator <= self.numerator:
            return self.at_most(t) + self.at_least((mirror - 1) // self.denominator + 1)
        return self.at_least(t) + (self.at_most(mirror // self.denominator) if mirror >= 0 else 0)


cdef double few_signs(
    const double* scores, Py_ssize_t n, int64_t observed, int side
) noexcept nogil:
    """One p-value under SIGNS, without the cost of keeping a law; NaN if the scores do not fit.

    Each word holds two counts, and neither can carry into the other.
    """
    cdef uint64_t memory[WORDS + 4 * WIDTH]
    cdef uint32_t* counts = <uint32_t*>(memory + 2 * WIDTH - <size_t>memory // 8 % WIDTH)
    cdef uint32_t one = 1
    cdef int64_t sizes[NARROW]
    cdef int64_t total = 0, bound, reach = 0
    cdef Py_ssize_t i, e, used = 0
    cdef ivec words, found = isplat(0)
    for i in range(n):
        if scores[i] != 0:
            if used == NARROW:
                return NAN
            sizes[used] = <int64_t>fabs(scores[i])
            total, used = total + sizes[used], used + 1
    if side == 1 or (side != -1 and 2 * observed > total):
        observed = total - observed
    bound = min(observed, total - observed - 1)
    if bound >= 2 * WORDS:
        return NAN
    if bound < 0:
        return observed >= 0
    memset(counts - 2 * WIDTH, 0, 4 * (bound + 4 * WIDTH))
    memcpy(counts, &one, 4)
    for i in range(used):
        reach += sizes[i]
        e = min(reach, bound) & -(2 * WIDTH)
        while e + 2 * WIDTH > sizes[i]:
            istore(counts + e, iload(counts + e) + iload(counts + e - sizes[i]))
            e -= 2 * WIDTH
    memset(counts + bound + 1, 0, 8 * WIDTH)
    for 0 <= e <= bound by 2 * WIDTH:
        words = iload(counts + e)
        found += (words >> 32) + ((words << 32) >> 32)
    cdef double tail = ldexp(isum_lanes(found), -used)
    return (tail if bound == observed else 1 - tail) * (1 if side == 1 or side == -1 else 2)


cdef inline bint same_sizes(
    const double* a, const double* b, Py_ssize_t n, bint signs
) noexcept nogil:
    cdef Py_ssize_t i, differing = 0
    for i in range(n):
        differing += (fabs(a[i]) != fabs(b[i])) if signs else (a[i] != b[i])
    return differing == 0


# The last small law, for a loop over samples without ties. A call takes it out while it uses it.
cdef list KEPT = []


def pvalues(
    const double[:, ::1] scores, Py_ssize_t m, const double[:] observed, int side, double[:] out
):
    """The p-values of sums of rising whole scores; under SIGNS, of their rising sizes.

    One row of scores may serve all sums. Return False as soon as one is too much work.
    """
    cdef Py_ssize_t row, n = scores.shape[1]
    cdef bint complement = 2 * m > n, signs = m == SIGNS, stale = True
    cdef Law law = KEPT.pop() if KEPT else None
    m = n - m if complement else m
    if law is not None and law.n == n and law.m == m:
        stale = memcmp(<const char*>law.scores, &scores[0, 0], 8 * n) != 0
    else:
        law = Law(n, m)
    cdef int64_t total
    cdef double p = 0
    if complement and side != DISTANCE:
        side = -side
    with nogil:
        for row in range(observed.shape[0]):
            stale = stale or (
                0 < row < scores.shape[0]
                and not same_sizes(&scores[row, 0], &scores[row - 1, 0], n, signs)
            )
            if stale and signs and row < scores.shape[0] and not (
                row + 1 < scores.shape[0]
                and same_sizes(&scores[row, 0], &scores[row + 1, 0], n, signs)
            ):
                p = few_signs(&scores[row, 0], n, <int64_t>observed[row], side)
                if p == p:
                    out[row] = min(p, 1)
                    continue
            if stale:
                law.set_scores(&scores[min(row, scores.shape[0] - 1), 0])
                stale = False
            total = law.total - <int64_t>observed[row] if complement else <int64_t>observed[row]
            p = law.pvalue((total - law.smallest) // law.step, side)
            if p != p:
                break
            out[row] = min(p, 1)
    if not stale and p == p and law.span * (abs(m) + 1.0) <= MOST_KEPT:
        law.scores = (<const char*>&scores[scores.shape[0] - 1, 0])[:8 * n]
        KEPT[:] = [law]
    return p == p
