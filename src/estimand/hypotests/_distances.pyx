"""Kernels for the Kolmogorov-Smirnov and Cramér-von Mises tests. All samples arrive sorted.

`side` is 1 for the largest excess of the (first) ECDF, -1 for its largest shortfall, 0 for both.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, M_PI, NAN, exp, lgamma, log, log1p, sqrt
from libc.stdint cimport INT64_MIN, int64_t

from estimand._core.vector cimport WIDTH, load, splat, store, vec
from estimand.hypotests.merging cimport Merge, pass_run

cdef enum:
    PROPER = 0
    UNDEFINED = 1
    IMPROPER = 2

cdef double[8] LANES = [0, 1, 2, 3, 4, 5, 6, 7]
# Room for a distribution function that is itself computed numerically.
cdef double SLACK = 1e-6


cdef inline int judge(const double* u, Py_ssize_t n) noexcept nogil:
    """Whether these can be values of a distribution function. Infinity stands for NaN."""
    cdef Py_ssize_t i, falls = 0
    for i in range(1, n):
        falls += u[i] < u[i - 1] - SLACK
    if falls == 0 and u[0] >= -SLACK and u[n - 1] <= 1 + SLACK:
        return PROPER
    for i in range(n):
        if u[i] == INFINITY:
            return UNDEFINED
    return IMPROPER


def kolmogorov(const double[:, ::1] x, const double[:, ::1] u, int side, double[:, ::1] out):
    """Write the distance, and in columns 2 and 3 its place and sign. False if u is no cdf."""
    cdef Py_ssize_t row, i, above_at, below_at, n = x.shape[1]
    cdef double above, below, share, next_share
    cdef int verdict = PROPER
    with nogil:
        for row in range(x.shape[0]):
            verdict = judge(&u[row, 0], n)
            if verdict == IMPROPER:
                break
            above, below, above_at, below_at, share = -INFINITY, -INFINITY, 0, 0, 0
            for i in range(n):
                next_share = (i + 1.0) / n
                if next_share - u[row, i] > above:
                    above, above_at = next_share - u[row, i], i
                if u[row, i] - share > below:
                    below, below_at = u[row, i] - share, i
                share = next_share
            if verdict == UNDEFINED:
                out[row, 0] = out[row, 2] = out[row, 3] = NAN
            elif side == 1 or (side == 0 and above > below):
                out[row, 0], out[row, 2], out[row, 3] = above, x[row, above_at], 1
            else:
                out[row, 0], out[row, 2], out[row, 3] = below, x[row, below_at], -1
    return verdict != IMPROPER


cdef inline double log_choose(double n, double k) noexcept nogil:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


cdef double crossing_chance(
    Py_ssize_t m, Py_ssize_t n, int64_t height, int side, const char* run_ends, double negligible,
    double* work,
) except -1 nogil:
    """The chance that a random merge has i n - j m reach `height` at the end of a run of ties.

    The chance of each i is carried from step to step. What crosses is added up, not taken from 1,
    so a small result keeps its digits.
    """
    cdef double* old = work + 1
    cdef double* new = old + m + 2 * WIDTH + 2
    cdef Py_ssize_t step, i, low = 0, high = 0, size = m + n, done = 0
    cdef double crossed = 0, share
    cdef vec index
    old[0] = 1
    for step in range(size):
        old[low - 1] = old[high + 1] = 0
        share = 1.0 / (size - step)
        for low <= i <= high + 1 by WIDTH:
            index = load(LANES) + <double>i
            store(new + i, share * (
                load(old + i) * (index + <double>(n - step))
                + load(old + i - 1) * (splat(m + 1) - index)
            ))
        old, new = new, old
        low, high = max(low, step + 1 - n), min(high + 1, m)
        if run_ends[step]:
            while side >= 0 and high >= low and high * size - (step + 1) * m >= height:
                crossed += old[high]
                high -= 1
            while side <= 0 and high >= low and (step + 1) * m - low * size >= height:
                crossed += old[low]
                low += 1
        while high >= low and old[high] < negligible:
            high -= 1
        while high >= low and old[low] < negligible:
            low += 1
        if high < low:
            break
        done += high - low
        if done > 1 << 27:
            done = 0
            with gil:
                PyErr_CheckSignals()
    return min(crossed, 1)


cdef double reflected_chance(Py_ssize_t n, Py_ssize_t lead, int side) noexcept nogil:
    """`crossing_chance` for two untied samples of n, by Gnedenko and Korolyuk's reflections."""
    cdef double term = 1, total = 0, sign = 2
    cdef Py_ssize_t k
    for k in range(1, n + 1):
        term *= (n + 1.0 - k) / (n + k)
        if k % lead == 0:
            if side:
                return term
            total, sign = total + sign * term, -sign
        if term <= 1e-18 * total:
            break
    return 1 if lead == 1 else min(total, 1)


cdef inline Py_ssize_t count_below(const double* x, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t half, count = 0
    while n > 0:
        half = (n + 1) // 2
        count += half & -<Py_ssize_t>(x[count + half - 1] < value)
        n -= half
    return count


cdef int64_t coarse_height(const Merge* walk, int side) noexcept nogil:
    """A lower bound on the largest i n - j m, from a few hundred places."""
    cdef Py_ssize_t k
    cdef int64_t gap, height = 0
    for 0 <= k < walk.m by walk.m // 256 + 1:
        gap = (
            count_below(walk.x, walk.m, walk.x[k]) * walk.n
            - count_below(walk.y, walk.n, walk.x[k]) * walk.m
        )
        height = max(height, side * gap if side else max(gap, -gap))
    return height


cdef inline void skip_short_of(Merge* walk, int64_t height, int side) noexcept nogil:
    """Pass values at which the gap cannot reach `height`, but never the last ones."""
    cdef int64_t gap = walk.i * walk.n - walk.j * walk.m
    cdef int64_t rise = height - 1 - gap if side >= 0 else walk.m * walk.n
    cdef int64_t fall = height - 1 + gap if side <= 0 else walk.m * walk.n
    if rise < 32 * walk.n or fall < 32 * walk.m or walk.i == walk.m or walk.j == walk.n:
        return
    cdef Py_ssize_t xs = min(rise // walk.n, walk.m - 1 - walk.i)
    cdef Py_ssize_t ys = min(fall // walk.m, walk.n - 1 - walk.j)
    cdef double value = min(walk.x[walk.i + xs], walk.y[walk.j + ys])
    walk.i += count_below(walk.x + walk.i, xs, value)
    walk.j += count_below(walk.y + walk.j, ys, value)


def smirnov(
    const double[:, ::1] x, const double[:, ::1] y, int side, bint exact, double[:, ::1] out
):
    """Write the distance between two ECDFs, its exact p-value if wanted, its place and its sign."""
    cdef Py_ssize_t row, k, start, m = x.shape[1], n = y.shape[1]
    owner = bytearray((2 * (m + 2 * WIDTH + 3) * sizeof(double) + m + n) * exact)
    cdef double* work = <double*>PyByteArray_AS_STRING(owner)
    cdef char* run_ends = <char*>(work + 2 * (m + 2 * WIDTH + 3) * exact)
    cdef int64_t gap, above, below, height
    cdef double value, negligible
    cdef Merge walk
    # For each extreme: how many of x, and of y, lie at or before it.
    cdef Py_ssize_t above_i, above_j, below_i, below_j, i, j, runs
    with nogil:
        for row in range(x.shape[0]):
            walk = Merge(&x[row, 0], &y[row, 0], m, n, 0, 0)
            above = below = INT64_MIN
            above_i = above_j = below_i = below_j = runs = 0
            height = 0 if exact or m + n < 10000 else coarse_height(&walk, side)
            while walk.i + walk.j < m + n:
                if height:
                    skip_short_of(&walk, height, side)
                start = walk.i + walk.j
                pass_run(&walk)
                gap = walk.i * n - walk.j * m
                if gap > above:
                    above, above_i, above_j = gap, walk.i, walk.j
                if -gap > below:
                    below, below_i, below_j = -gap, walk.i, walk.j
                if exact:
                    for k in range(start, walk.i + walk.j - 1):
                        run_ends[k] = False
                    run_ends[walk.i + walk.j - 1] = True
                    runs += 1
            if side == -1 or (side == 0 and below > above):
                gap, i, j, out[row, 3] = below, below_i, below_j, -1
            else:
                gap, i, j, out[row, 3] = above, above_i, above_j, 1
            value = max(x[row, i - 1] if i else -INFINITY, y[row, j - 1] if j else -INFINITY)
            out[row, 0], out[row, 1], out[row, 2] = gap / (<double>m * n), 1, value
            if exact and gap > 0 and m == n and runs == m + n:
                out[row, 1] = reflected_chance(n, gap // n, side)
            elif exact and gap > 0:
                negligible = 0
                if m + n > 200:
                    # The p-value is at least the chance of passing through the observed extreme.
                    negligible = max(1e-305, 1e-17 / (m + n) * exp(
                        log_choose(m, i) + log_choose(n, j) - log_choose(m + n, i + j)
                    ))
                out[row, 1] = crossing_chance(m, n, gap, side, run_ends, negligible, work)


def cramer_von_mises(const double[:, ::1] u, double[:, ::1] out):
    """Write the statistic. Return False if u is no cdf."""
    cdef Py_ssize_t row, i, n = u.shape[1]
    cdef double total, gap
    cdef int verdict = PROPER
    with nogil:
        for row in range(u.shape[0]):
            verdict = judge(&u[row, 0], n)
            if verdict == IMPROPER:
                break
            total = 0
            for i in range(n):
                gap = u[row, i] - (i + 0.5) / n
                total += gap * gap
            out[row, 0] = NAN if verdict == UNDEFINED else total + 1 / (12.0 * n)
    return verdict != IMPROPER


cdef inline double interpolate(
    const double* table, int pieces, int terms, double share
) noexcept nogil:
    """A piecewise polynomial on [0, 1], with each piece written on [-1, 1]."""
    cdef int k, piece = min(<int>(share * pieces), pieces - 1)
    cdef double t = 2 * (share * pieces - piece) - 1, value = 0
    for terms > k >= 0:
        value = value * t + table[piece * terms + k]
    return value


def cramer_von_mises_sf(
    Py_ssize_t n, const double[:, :, ::1] tables, double smallest, double largest, double deepest,
    double[:, ::1] out,
):
    """From the statistics in column 0 to p-values in column 1; see cramer_law.py."""
    cdef Py_ssize_t row
    cdef int pieces = tables.shape[1], terms = tables.shape[2]
    cdef double x, share, log_p, loss, weight, reach, far, span = log(largest / smallest)
    with nogil:
        for row in range(out.shape[0]):
            x = out[row, 0]
            reach = 3 * x / n
            if x != x or n < 2:
                out[row, 1] = NAN
            elif x <= max(smallest, 1 / (12.0 * n)) or x >= largest or reach >= 1:
                out[row, 1] = x < largest and reach < 1
            else:
                share = log(x / smallest) / span
                log_p = interpolate(&tables[0, 0, 0], pieces, terms, share) - M_PI * M_PI / 2 * x
                loss = interpolate(&tables[1, 0, 0], pieces, terms, share) * (1 + x * x) / n
                weight = min(max((loss - 0.15) / 0.25, 0), 1)
                if weight < 1:
                    weight = weight * weight * (3 - 2 * weight)
                    log_p += (1 - weight) * log1p(-loss)
                if weight > 0:
                    share = min(-log1p(-reach) / deepest, 1)
                    far = n * interpolate(&tables[2, 0, 0], pieces, terms, sqrt(share))
                    log_p += weight * (log(2) / 2 * reach * reach - loss - far)
                out[row, 1] = min(exp(log_p), 1)
