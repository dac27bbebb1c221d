"""Kernels for t and F tests.

A sample is summarised by its size, its mean as the sum of an origin and a small offset, and the
root of its sum of squares. So nothing cancels in a difference of means, and nothing overflows.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, frexp, hypot, isfinite, ldexp, sqrt
from scipy.special.cython_special cimport fdtrc, stdtr

from estimand._core.vector cimport WIDTH, load_or, splat, sum_lanes, vec

cpdef enum:
    SUMMARY = 4
    NO_PVALUE = 2  # in place of a side

cdef enum:
    BLOCK = 16 * WIDTH

cdef struct Summary:
    double n
    double origin
    double offset
    double root


cdef inline void add_compensated(vec* total, vec term) noexcept nogil:
    cdef vec updated = total[0] + term, share = updated - total[0]
    total[1] = total[1] + ((total[0] - (updated - share)) + (term - share))
    total[0] = updated


cdef inline void sums_about(
    const double* x, Py_ssize_t n, double origin, double scale, double* first, double* second
) noexcept nogil:
    cdef vec linear[2]
    cdef vec square[2]
    cdef vec gap, gaps, squares
    cdef Py_ssize_t start, i
    linear[0] = linear[1] = square[0] = square[1] = splat(0)
    for 0 <= start < n by BLOCK:
        gaps = squares = splat(0)
        for start <= i < min(start + BLOCK, n) by WIDTH:
            gap = load_or(x + i, n - i, origin) * scale - origin * scale
            gaps = gaps + gap
            squares = squares + gap * gap
        add_compensated(linear, gaps)
        add_compensated(square, squares)
    first[0], second[0] = sum_lanes(linear[0] + linear[1]), sum_lanes(square[0] + square[1])


cdef inline Summary summary_at(const double* x, Py_ssize_t n, double scale) noexcept nogil:
    cdef double first, second, origin
    # Starting from a member makes the sum of squares of a constant sample exactly 0.
    sums_about(x, n, x[0], scale, &first, &second)
    origin = (x[0] * scale + first / n) / scale
    sums_about(x, n, origin, scale, &first, &second)
    second -= first * first / n
    return Summary(n, origin, first / n / scale, sqrt(0 if second < 0 else second) / scale)


cdef inline Summary summary_of(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Summary found = summary_at(x, n, 1)
    cdef double largest = 0
    cdef Py_ssize_t i
    cdef int exponent
    if 1e-140 < found.root < 1e140:
        return found
    for i in range(n):
        largest = max(largest, fabs(x[i]))
    if not isfinite(largest):
        return Summary(n, NAN, NAN, NAN)
    frexp(largest, &exponent)
    return summary_at(x, n, ldexp(1, -max(exponent, -1000)))


cdef inline double mean_gap(const Summary* a, const Summary* b) noexcept nogil:
    return (a.origin - b.origin) + (a.offset - b.offset)


cdef inline void drop_noise(Summary* s, double noise) noexcept nogil:
    """A spread within the rounding error of the data is none."""
    if s.root <= noise * sqrt(s.n):
        s.root = 0


def summarise(const double[:, ::1] rows, Py_ssize_t cut, double[:, :, ::1] out, Py_ssize_t group):
    """With a `cut` from each end of sorted rows: the trimmed mean, and the Winsorised squares."""
    cdef Py_ssize_t row, n = rows.shape[1] - 2 * cut
    cdef Summary s
    cdef double low, high, shift, size
    with nogil:
        for row in range(rows.shape[0]):
            s = summary_of(&rows[row, cut], n)
            drop_noise(&s, DBL_EPSILON / 2 * fabs(s.origin))
            if cut and s.root > 0:
                low = (rows[row, cut] - s.origin - s.offset) / s.root
                high = (rows[row, cut + n - 1] - s.origin - s.offset) / s.root
                size = n + 2 * cut
                shift = cut * (low + high) / size
                s.root *= sqrt(1 + cut * (low * low + high * high) - size * shift * shift)
            (<Summary*>&out[row, group, 0])[0] = s


cdef inline void conclude(
    double estimate, double gap, double error, double df, int side, double* out
) noexcept nogil:
    """Write t, its p-value, the degrees of freedom, the estimate and its standard error."""
    cdef double t = gap / error
    out[0], out[2], out[3], out[4] = t, df, estimate, error
    if not error > 0 or side == NO_PVALUE:
        out[1] = NAN
    elif side == 0:
        out[1] = 2 * stdtr(df, -fabs(t))
    else:
        out[1] = stdtr(df, -side * t)


def one_sample(
    const double[:, ::1] rows, const double[:, ::1] nulls, const double[:, ::1] noise, int side,
    double[:, ::1] out,
):
    """t tests against `nulls`, or else 0. `noise`, if given, bounds the rounding error of each value."""
    cdef Py_ssize_t row, i, n = rows.shape[1]
    cdef Summary s
    cdef double total, gap
    cdef bint noisy = noise is not None, shifted = nulls is not None
    with nogil:
        for row in range(rows.shape[0]):
            s = summary_of(&rows[row, 0], n)
            total = 0
            for i in range(n * noisy):
                total += noise[row, i]
            drop_noise(&s, max(total / (2 * n), DBL_EPSILON / 2 * fabs(s.origin)))
            gap = (s.origin - (nulls[row, 0] if shifted else 0)) + s.offset
            conclude(
                s.origin + s.offset, gap, s.root / sqrt(n * (n - 1.0)), n - 1, side, &out[row, 0]
            )


def two_samples(const double[:, :, ::1] groups, bint pooled, int side, double[:, ::1] out):
    cdef Py_ssize_t row
    cdef const Summary* a
    cdef const Summary* b
    cdef double df, error, first, second, gap
    with nogil:
        for row in range(groups.shape[0]):
            a, b = <const Summary*>&groups[row, 0, 0], <const Summary*>&groups[row, 1, 0]
            if pooled:
                df = a.n + b.n - 2
                error = hypot(a.root, b.root) * sqrt((1 / a.n + 1 / b.n) / df)
            else:
                first, second = a.root / sqrt(a.n * (a.n - 1)), b.root / sqrt(b.n * (b.n - 1))
                error = hypot(first, second)
                first, second = (first / error) * (first / error), (second / error) * (second / error)
                df = 1 / (first * first / (a.n - 1) + second * second / (b.n - 1))
            gap = mean_gap(a, b)
            conclude(gap, gap, error, df, side, &out[row, 0])


cdef inline double weight_of(const Summary* s, double unit, bint pooled) noexcept nogil:
    return s.n if pooled else s.n * (s.n - 1) * (unit / s.root) * (unit / s.root)


def one_way(const double[:, :, ::1] groups, bint pooled, double[:, ::1] out):
    """Write F, its p-value and its two degrees of freedom: Fisher's, or else Welch's."""
    cdef Py_ssize_t row, j, k = groups.shape[1]
    cdef const Summary* s
    cdef double unit, weight, total, centre, between, within, uneven, gap, size, f, df
    with nogil:
        for row in range(groups.shape[0]):
            s = <const Summary*>&groups[row, 0, 0]
            unit = size = total = centre = between = within = uneven = gap = 0
            for j in range(k):
                unit, size = max(unit, s[j].root), size + s[j].n
                gap += fabs(mean_gap(s + j, s))
            for j in range(k):
                weight = weight_of(s + j, unit, pooled)
                total += weight
                centre += weight * (mean_gap(s + j, s) / unit)
                within += (s[j].root / unit) * (s[j].root / unit)
            if unit == 0:
                f = INFINITY if gap > 0 and size > k else NAN
                out[row, 0], out[row, 1], out[row, 2], out[row, 3] = f, NAN, k - 1, size - k
                continue
            for j in range(k):
                weight = weight_of(s + j, unit, pooled)
                gap = mean_gap(s + j, s) / unit - centre / total
                between += weight * gap * gap
                uneven += (1 - weight / total) * (1 - weight / total) / (s[j].n - 1)
            if pooled:
                df = size - k
                f = between / (k - 1) / (within / df)
            else:
                df = (k * k - 1) / (3 * uneven)
                f = between / (k - 1) / (1 + 2 * (k - 2) / (3 * df))
            out[row, 0], out[row, 1], out[row, 2], out[row, 3] = f, fdtrc(k - 1, df, f), k - 1, df
