"""Kernels for the statistics of rank tests, and their normal and chi-square approximations.

`side` is -1 for "less", 1 for "greater", and anything else for two sides.
"""

from libc.math cimport M_SQRT1_2, NAN, copysign, erfc, fabs, sqrt
from libc.stdint cimport int64_t
from scipy.special.cython_special cimport chdtrc

from estimand._core.vector cimport (
    WIDTH, any_lane, equal, isplat, isum_lanes, ivec, less, load, load_or, splat, store_up_to,
    tally, vabs, vec, where,
)
from estimand.hypotests.merging cimport Merge, pass_run
from estimand.hypotests.rounding cimport rounding_error

cpdef enum:
    WILCOX = 0
    PRATT = 1
    ZSPLIT = 2


cdef inline void approximate(
    double excess, double sd, int side, double continuity, double* out
) noexcept nogil:
    """Write the p-value and z. A statistic that cannot vary is never extreme."""
    cdef double z
    if not sd > 0:
        out[0], out[1] = 1, NAN
    elif side == 1 or side == -1:
        z = (excess - side * continuity) / sd
        out[0], out[1] = 0.5 * erfc(side * z * M_SQRT1_2), z
    else:
        z = max(fabs(excess) - continuity, 0) / sd
        out[0], out[1] = erfc(z * M_SQRT1_2), copysign(z, excess)


def normal_pvalues(const double[:] excess, const double[:] sd, int side, double[:, ::1] out):
    """Write p and z in columns 1 and 2."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(out.shape[0]):
            approximate(excess[row], sd[row], side, 0, &out[row, 1])


cdef inline int64_t pass_untied(Merge* walk, Py_ssize_t* resume) noexcept nogil:
    """Pass a vector of x and the y below its end, and return its share of U.

    On meeting a tie, pass nothing, and set the place from which to try again.
    """
    cdef vec block = load(walk.x + walk.i)
    cdef double last = walk.x[walk.i + WIDTH - 1], value
    cdef ivec below = isplat(walk.j)
    cdef Py_ssize_t j = walk.j
    cdef bint tied = any_lane(equal(block, load(walk.x + walk.i + 1)))
    while not tied and j < walk.n and walk.y[j] <= last:
        value = walk.y[j]
        j += 1
        tied = any_lane(equal(block, splat(value))) or (j < walk.n and walk.y[j] == value)
        below = tally(below, less(splat(value), block))
    if tied:
        resume[0] = walk.i + j + 4 * WIDTH
        return 0
    walk.i, walk.j = walk.i + WIDTH, j
    return isum_lanes(below)


def rank_sums(
    const double[:, ::1] x, const double[:, ::1] y, int side, double continuity,
    double[:, ::1] doubled, double[:, ::1] out,
):
    """For sorted rows, write U, its normal p-value, z, and whether there are ties.

    `doubled`, if given, gets twice the mid-ranks of the pooled sample, in order.
    """
    cdef Py_ssize_t row, i, j, k, resume, m = x.shape[1], n = y.shape[1]
    cdef int64_t twice_u
    cdef double size = m + n, spread, t
    cdef bint wanted = doubled is not None, tied
    cdef Merge walk
    with nogil:
        for row in range(x.shape[0]):
            walk = Merge(&x[row, 0], &y[row, 0], m, n, 0, 0)
            twice_u, spread, tied, resume = 0, 0, False, m + n if wanted else 0
            while walk.i + walk.j < m + n:
                i, j = walk.i, walk.j
                if i + j >= resume and i + WIDTH < m:
                    twice_u += 2 * pass_untied(&walk, &resume)
                    t = walk.i + walk.j - i - j
                    spread += t * (i + j) * (i + j + t) + (t * t - 1) * t / 3
                    continue
                pass_run(&walk)
                twice_u += (walk.i - i) * (j + walk.j)
                t = walk.i + walk.j - i - j
                tied |= t > 1
                # These add up to (N^3 - sum t^3) / 3, which would cancel under heavy ties.
                spread += t * (i + j) * (i + j + t)
                if wanted:
                    for k in range(i + j, walk.i + walk.j):
                        doubled[row, k] = 2 * (i + j) + t + 1
            out[row, 0], out[row, 3] = 0.5 * twice_u, tied
            approximate(
                0.5 * (twice_u - m * n), sqrt(spread / 4 * m * n / (size * (size - 1))), side,
                continuity, &out[row, 1],
            )


def differences(
    const double[:, ::1] x, const double[:, ::1] y, double x_precision, double y_precision,
    double[:, ::1] out, double[:, ::1] errors,
):
    """Write x - y, or 0 if it is within its rounding error, and bounds on those errors."""
    cdef Py_ssize_t i, n = x.shape[0] * x.shape[1]
    cdef vec a, b, error
    with nogil:
        for 0 <= i < n by WIDTH:
            a, b = load_or(&x[0, 0] + i, n - i, 0), load_or(&y[0, 0] + i, n - i, 0)
            error = rounding_error(a, x_precision) + rounding_error(b, y_precision)
            store_up_to(&errors[0, 0] + i, n - i, error)
            store_up_to(&out[0, 0] + i, n - i, where(less(error, vabs(a - b)), a - b, splat(0)))


def signed_ranks(
    const double[:, ::1] gaps, const double[:, ::1] errors, const double[:, ::1] ordered,
    const Py_ssize_t[:, ::1] order, int zero_method, int side, double continuity,
    double[:, ::1] doubled, double[:, ::1] out,
):
    """Write the statistic, its normal p-value, z, and twice the sum of the positive ranks.

    `ordered` holds the sorted sizes of the gaps. `doubled`, if given, gets twice their mid-ranks,
    signed, with 0 for a gap of 0.
    """
    cdef Py_ssize_t row, start, stop, zeros, skipped, positive, k, n = gaps.shape[1]
    cdef double rank, plus, total, squares, reach, shared
    cdef bint wanted = doubled is not None, rounded = errors is not None
    with nogil:
        for row in range(gaps.shape[0]):
            zeros = 0
            while zeros < n and ordered[row, zeros] == 0:
                if wanted:
                    doubled[row, zeros] = 0
                zeros += 1
            skipped = zeros if zero_method == WILCOX else 0
            plus = total = squares = 0
            start = zeros
            while start < n:
                # A run is measured from its first member, so that near ties do not chain.
                reach = ordered[row, start] + (errors[row, order[row, start]] if rounded else 0)
                positive, stop = gaps[row, order[row, start]] > 0, start + 1
                while stop < n and (
                    ordered[row, stop] - (errors[row, order[row, stop]] if rounded else 0) <= reach
                ):
                    positive += gaps[row, order[row, stop]] > 0
                    stop += 1
                rank = 0.5 * (start + stop + 1) - skipped
                plus += positive * rank
                total += (stop - start) * rank
                squares += (stop - start) * rank * rank
                if wanted:
                    for k in range(start, stop):
                        doubled[row, k] = copysign(2 * rank, gaps[row, order[row, k]])
                start = stop
            shared = 0
            if zero_method == ZSPLIT and squares > 0:
                squares += zeros * (zeros + 1.0) * (zeros + 1.0) / 4
            if zero_method == ZSPLIT:
                shared = zeros * (zeros + 1.0) / 4
            approximate(plus - total / 2, sqrt(squares) / 2, side, continuity, &out[row, 1])
            out[row, 3] = 2 * plus
            if side != 1 and side != -1:
                plus, out[row, 2] = min(plus, total - plus), -fabs(out[row, 2])
            out[row, 0] = plus + shared


def kruskal_wallis(const double[:, ::1] ranks, list sizes, double[:, ::1] out):
    """Write H and its p-value, for pooled mid-ranks that lie group after group."""
    cdef Py_ssize_t row, i, start = 0, stop, n = ranks.shape[1]
    cdef double total, squares, gap, middle = 0.5 * (n + 1), df = len(sizes) - 1
    out[:, :] = 0
    for size in sizes:
        stop = start + size
        with nogil:
            for row in range(ranks.shape[0]):
                total = squares = 0
                for i in range(start, stop):
                    gap = ranks[row, i] - middle
                    total += gap
                    squares += gap * gap
                out[row, 0] += total * total / (stop - start)
                out[row, 1] += squares
        start = stop
    with nogil:
        for row in range(ranks.shape[0]):
            out[row, 0] *= (n - 1) / out[row, 1]
            out[row, 1] = chdtrc(df, out[row, 0])
