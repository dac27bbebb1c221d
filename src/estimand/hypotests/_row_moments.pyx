"""Sums of powers along rows, in any units."""

from libc.math cimport INFINITY, NAN, fabs, floor, frexp, ldexp, sqrt

from estimand._core.vector cimport (
    WIDTH, lane, load, load_or, splat, store_up_to, sum_lanes, vabs, vec, vmax, vmin,
)

cdef enum:
    BLOCK = 2048  # sums by block keep the digits of a long row


cdef struct Ends:
    double low
    double high


cdef inline Ends ends_of(const double* x, Py_ssize_t n) noexcept nogil:
    cdef vec v, low = splat(INFINITY), high = splat(-INFINITY)
    cdef Ends ends = Ends(INFINITY, -INFINITY)
    cdef Py_ssize_t i
    for 0 <= i < n by WIDTH:
        v = load_or(x + i, n - i, x[0])
        low, high = vmin(v, low), vmax(v, high)
    for i in range(WIDTH):
        ends.low, ends.high = min(ends.low, lane(low, i)), max(ends.high, lane(high, i))
    return ends


cdef inline void add_powers(
    const double* x, Py_ssize_t n, double rate, double origin, double shift, int order, double* out
) noexcept nogil:
    """The sums of the first `order` powers of (rate x - origin) - shift."""
    cdef vec gap, square, first, second, third, fourth
    cdef Py_ssize_t i, start, whole = n - n % WIDTH
    cdef double rest
    out[0] = out[1] = out[2] = out[3] = 0
    for 0 <= start < whole by BLOCK:
        first = second = third = fourth = splat(0)
        for start <= i < min(start + BLOCK, whole) by WIDTH:
            gap = (load(x + i) * rate - origin) - shift
            first, square = first + gap, gap * gap
            if order > 1:
                second = second + square
            if order > 2:
                third, fourth = third + square * gap, fourth + square * square
        out[0], out[1] = out[0] + sum_lanes(first), out[1] + sum_lanes(second)
        out[2], out[3] = out[2] + sum_lanes(third), out[3] + sum_lanes(fourth)
    for i in range(whole, n):
        rest = (x[i] * rate - origin) - shift
        out[0], out[1] = out[0] + rest, out[1] + rest * rest
        out[2], out[3] = out[2] + rest * rest * rest, out[3] + (rest * rest) * (rest * rest)


cdef inline double about_mean(
    const double* x, Py_ssize_t n, double rate, int order, double* sums
) noexcept nogil:
    """Return the mean of rate x. Sums start from one of the values, so a constant row gives 0."""
    add_powers(x, n, rate, rate * x[0], 0, 1, sums)
    cdef double shift = sums[0] / n
    add_powers(x, n, rate, rate * x[0], shift, order, sums)
    return rate * x[0] + shift


cdef inline double safe_rate(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Ends ends = ends_of(x, n)
    cdef int power
    frexp(max(fabs(ends.low), fabs(ends.high)), &power)
    return ldexp(1, min(-power, 1000))


def add_up(const double[:, ::1] x, double[::1] out):
    """Write each row's sum. Return the extremes of x, and whether it is surely whole."""
    cdef Py_ssize_t row, i, start, n = x.shape[1], whole = n - n % WIDTH
    cdef double value, rounder = 6755399441055744.0  # 1.5 * 2^52
    cdef vec v, total, low = splat(INFINITY), high = splat(-INFINITY), off = splat(0)
    cdef Ends ends = Ends(INFINITY, -INFINITY)
    cdef bint broken = False
    with nogil:
        for row in range(x.shape[0]):
            out[row] = 0
            for 0 <= start < whole by BLOCK:
                total = splat(0)
                for start <= i < min(start + BLOCK, whole) by WIDTH:
                    v = load(&x[row, i])
                    total, low, high = total + v, vmin(v, low), vmax(v, high)
                    off = vmax(vabs(((v + rounder) - rounder) - v), off)
                out[row] += sum_lanes(total)
            for i in range(whole, n):
                value = x[row, i]
                out[row] += value
                ends.low, ends.high = min(ends.low, value), max(ends.high, value)
                broken |= value != floor(value)
        for i in range(WIDTH):
            ends.low, ends.high = min(ends.low, lane(low, i)), max(ends.high, lane(high, i))
    return ends.low, ends.high, not (broken or sum_lanes(off))


def describe(const double[:, ::1] x, bint shape, double[:, ::1] out):
    """Write each finite row's mean, deviation (divisor n), and if asked skewness and kurtosis."""
    cdef Py_ssize_t row, n = x.shape[1]
    cdef double sums[4]
    cdef double mean, rate, variance
    with nogil:
        for row in range(x.shape[0]):
            rate = 1
            if shape:
                mean = about_mean(&x[row, 0], n, 1, 4, sums)
            else:
                mean = about_mean(&x[row, 0], n, 1, 2, sums)
            if not 1e-120 < sums[1] < 1e120:
                rate = safe_rate(&x[row, 0], n)
                mean = about_mean(&x[row, 0], n, rate, 4, sums)
            variance = sums[1] / n
            out[row, 0], out[row, 1] = mean / rate, sqrt(variance) / rate
            out[row, 2] = sums[2] / n / (variance * sqrt(variance)) if shape else NAN
            out[row, 3] = sums[3] / n / (variance * variance) if shape else NAN


def standardise(
    const double[:, ::1] x, double precision, double[:, ::1] values, double[:, ::1] out
):
    """Write each finite row less its smallest value, over a power of two.

    The rows of `out` get those two, the rounding error of x in the new units (none for whole
    numbers that its type counts exactly), and the mean and deviation of the new values.
    """
    cdef Py_ssize_t row, i, n = x.shape[1]
    cdef double sums[4]
    cdef double unit, error
    cdef const double* given
    cdef int power
    cdef Ends ends
    with nogil:
        for row in range(x.shape[0]):
            given = &x[row, 0]
            ends = ends_of(given, n)
            frexp(ends.high - ends.low, &power)
            unit, error = ldexp(1, power - 1), max(-ends.low, ends.high) * precision
            if 0 < error <= 2:
                i = 0
                while i < n and given[i] == floor(given[i]):
                    i += 1
                error *= i < n
            for 0 <= i < n by WIDTH:
                store_up_to(
                    &values[row, i], n - i, (load_or(given + i, n - i, 0) - ends.low) / splat(unit)
                )
            out[0, row], out[1, row], out[2, row] = ends.low, unit, error / unit
            out[3, row] = about_mean(&values[row, 0], n, 1, 2, sums)
            out[4, row] = sqrt(sums[1] / n)
