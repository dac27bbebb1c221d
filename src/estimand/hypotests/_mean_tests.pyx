"""Kernels for t and F tests.

A sample is summarised by its size, its mean as the sum of an origin and a small offset, and the
root of its sum of squares. So nothing cancels in a difference of means, and nothing overflows.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_PI, NAN, exp, fabs, frexp, hypot, isfinite, ldexp, sqrt
from scipy.special.cython_special cimport betainc, betaincc

from estimand._core.vector cimport (
    WIDTH, any_lane, lane, less, load, load_columns, load_or, load_strided, mask, prefetch, splat,
    store_up_to, sum_lanes, vabs, vec, vexp, vlog1p, vsqrt, where,
)
from estimand.hypotests.rounding cimport rounding_error

cpdef enum:
    SUMMARY = 4
    SHORT = 64

cdef enum:
    BLOCK = 16 * WIDTH

# Between this and its reciprocal, a root of a sum of squares is safe without rescaling.
cdef double SMALLEST = 1e-140

cdef struct Summary:
    double n
    double origin
    double offset
    double root


cdef inline double f_tail(double df1, double df2, double f) noexcept nogil:
    """SciPy's fdtrc and stdtr have other C names from 1.17 on, which would tie a build to it."""
    cdef double odds = df1 * f / df2
    if odds < 1:
        return betaincc(df1 / 2, df2 / 2, odds / (1 + odds))
    return betainc(df2 / 2, df1 / 2, 1 / (1 + odds))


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
    if SMALLEST < found.root < 1 / SMALLEST:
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
    """A spread within the rounding error of the data is none. `noise` is that of a pair."""
    if s.root <= max(noise, DBL_EPSILON * fabs(s.origin)) / 2 * sqrt(s.n):
        s.root = 0


cdef inline void load_tile(const double[:, :] rows, Py_ssize_t start, vec* tile) noexcept nogil:
    """One row to a lane. The last row fills the lanes beyond it."""
    cdef Py_ssize_t i = 0, k, n = rows.shape[1], left = rows.shape[0] - start
    cdef Py_ssize_t down = rows.strides[0] // 8, along = rows.strides[1] // 8
    cdef const double* x = &rows[start, 0]
    if left < WIDTH:
        for i in range(n):
            for k in range(WIDTH):
                (<double*>tile)[i * WIDTH + k] = x[min(k, left - 1) * down + i * along]
        return
    while along == 1 and i + 4 <= n:
        load_columns(x + i, down, tile + i)
        i += 4
    for k in range(i, n):
        prefetch(x + k * along + 8 * WIDTH * down)
        tile[k] = load(x + k * along) if down == 1 else load_strided(x + k * along, down)


def summarise_short(
    const double[:, :] rows, const double[:, :] others, double precision, double other_precision,
    double[:, :, ::1] out, Py_ssize_t group,
):
    """Summarise rows of up to SHORT values in any layout, less `others` if given, across lanes."""
    cdef vec tile[SHORT]
    cdef vec other[SHORT]
    cdef double one_row[SHORT]
    cdef vec noise, origin, first, second, gap
    cdef Py_ssize_t start, i, k, n = rows.shape[1]
    cdef bint paired = others is not None
    cdef Summary s
    with nogil:
        for 0 <= start < rows.shape[0] by WIDTH:
            load_tile(rows, start, tile)
            noise = first = splat(0)
            if paired:
                load_tile(others, start, other)
                for i in range(n):
                    noise = noise + (
                        rounding_error(tile[i], precision)
                        + rounding_error(other[i], other_precision)
                    )
                    tile[i] = tile[i] - other[i]
            for i in range(n):
                first = first + (tile[i] - tile[0])
            origin = tile[0] + first / splat(n)
            first = second = splat(0)
            for i in range(n):
                gap = tile[i] - origin
                first, second = first + gap, second + gap * gap
            gap = first / splat(n)
            second = vsqrt(second - first * gap)
            for k in range(min(<Py_ssize_t>WIDTH, rows.shape[0] - start)):
                s = Summary(n, lane(origin, k), lane(gap, k), lane(second, k))
                if not SMALLEST < s.root < 1 / SMALLEST:
                    for i in range(n):
                        one_row[i] = lane(tile[i], k)
                    s = summary_of(one_row, n)
                drop_noise(&s, lane(noise, k) / n)
                (<Summary*>&out[start + k, group, 0])[0] = s


def summarise_pairs(
    const double[:, ::1] x, const double[:, ::1] y, double x_precision, double y_precision,
    double[::1] work, double[:, :, ::1] out,
):
    """Summarise the differences of rows of any length."""
    cdef Py_ssize_t row, i, n = x.shape[1]
    cdef vec a, b, noise
    cdef Summary s
    with nogil:
        for row in range(x.shape[0]):
            noise = splat(0)
            for 0 <= i < n by WIDTH:
                a, b = load_or(&x[row, i], n - i, 0), load_or(&y[row, i], n - i, 0)
                noise = noise + (rounding_error(a, x_precision) + rounding_error(b, y_precision))
                store_up_to(&work[i], n - i, a - b)
            s = summary_of(&work[0], n)
            drop_noise(&s, sum_lanes(noise) / n)
            (<Summary*>&out[row, 0, 0])[0] = s


def summarise(const double[:, ::1] rows, Py_ssize_t cut, double[:, :, ::1] out, Py_ssize_t group):
    """With a `cut` from each end of sorted rows: the trimmed mean, and the Winsorised squares."""
    cdef Py_ssize_t row, n = rows.shape[1] - 2 * cut
    cdef Summary s
    cdef double low, high, shift, size
    with nogil:
        for row in range(rows.shape[0]):
            s = summary_of(&rows[row, cut], n)
            drop_noise(&s, 0)
            if cut and s.root > 0:
                low = (rows[row, cut] - s.origin - s.offset) / s.root
                high = (rows[row, cut + n - 1] - s.origin - s.offset) / s.root
                size = n + 2 * cut
                shift = cut * (low + high) / size
                s.root *= sqrt(1 + cut * (low * low + high * high) - size * shift * shift)
            (<Summary*>&out[row, group, 0])[0] = s


cdef inline vec student_tails(vec t, vec df, vec normaliser) noexcept nogil:
    """P(|T| >= |t|), by the continued fraction of the incomplete beta function (DLMF 8.17.22).

    Across lanes it takes a tenth of the time of SciPy's `stdtr`. `normaliser` is B(df / 2, 1 / 2).
    """
    cdef vec ratio = t * t / df, x = splat(1) / (1 + ratio), rest = ratio * x
    cdef vec front = vexp(-0.5 * df * vlog1p(ratio)) * vsqrt(rest) / normaliser
    cdef mask body = less(ratio * (df + 2), splat(3))
    cdef vec a = where(body, splat(0.5), 0.5 * df), b = where(body, 0.5 * df, splat(0.5))
    cdef vec top = splat(1), bottom = splat(1), last_top = splat(0), last_bottom = splat(1)
    cdef vec odd, even, change = splat(1), final_top = top, final_bottom = bottom
    cdef mask going = less(splat(0), change)
    cdef double m = 0
    x = where(body, rest, x)
    while any_lane(going):
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + (2 * m + 1)))
        m += 1
        even = m * (b - m) * x / ((a + (2 * m - 1)) * (a + 2 * m))
        last_top, last_bottom = top + odd * last_top, bottom + odd * last_bottom
        top, bottom = last_top + even * top, last_bottom + even * bottom
        # A lane stops when it has converged, so that it does not depend on the others.
        final_top, final_bottom = where(going, top, final_top), where(going, bottom, final_bottom)
        change = vabs(change * odd)
        going = going & less(vabs(top * last_bottom) * 1e-16, change)
        change = vabs(change * even)
    front = front * final_top / (final_bottom * a)
    return where(body, 1 - front, front)


cdef inline double half_beta(double a) noexcept nogil:
    """B(a, 1 / 2), by Stirling's series for the ratio of gamma functions, once a is large."""
    cdef double top = 1, bottom = 1, r, s
    while a < 14:
        top, bottom, a = top * (a + 0.5), bottom * a, a + 1
    r, s = 1 / a, 1 / (a * a)
    r *= 1. / 8 - s * (1. / 192 - s * (1. / 640 - s * (17. / 14336 - s * (31. / 18432))))
    return sqrt(M_PI / a) * exp(r) * top / bottom


cdef void add_pvalues(double[:, ::1] out, int side) noexcept nogil:
    cdef double t[WIDTH]
    cdef double df[WIDTH]
    cdef double normalisers[WIDTH]
    cdef bint ordinary[WIDTH]
    cdef double known_df = 1, normaliser = half_beta(0.5), p
    cdef Py_ssize_t start, row, k, size = out.shape[0]
    cdef vec tails
    for 0 <= start < size by WIDTH:
        for k in range(WIDTH):
            row = min(start + k, size - 1)
            # The fraction loses about df units in the last place.
            ordinary[k] = fabs(out[row, 0]) < 1e100 and 1 <= out[row, 2] <= 300
            if ordinary[k] and out[row, 2] != known_df:
                known_df = out[row, 2]
                normaliser = half_beta(known_df / 2)
            t[k], df[k], normalisers[k] = out[row, 0] if ordinary[k] else 0, known_df, normaliser
        tails = student_tails(load(t), load(df), load(normalisers))
        for row in range(start, min(start + WIDTH, size)):
            k = row - start
            p = lane(tails, k) if ordinary[k] else f_tail(1, out[row, 2], out[row, 0] * out[row, 0])
            if side:
                p = p / 2 if side * out[row, 0] > 0 else 1 - p / 2
            out[row, 1] = p if 0 < out[row, 4] < INFINITY else NAN


cdef inline void record(
    double estimate, double gap, double error, double df, double* out
) noexcept nogil:
    """A row holds t, its p-value, the degrees of freedom, the estimate and its standard error."""
    out[0], out[2], out[3], out[4] = gap / error, df, estimate, error


def one_sample(
    const double[:, :, ::1] groups, const double[:, :] nulls, int side, double[:, ::1] out
):
    """t tests against `nulls`, or else against 0."""
    cdef Py_ssize_t row
    cdef const Summary* s
    cdef double gap
    cdef bint shifted = nulls is not None
    with nogil:
        for row in range(groups.shape[0]):
            s = <const Summary*>&groups[row, 0, 0]
            gap = (s.origin - (nulls[row, 0] if shifted else 0)) + s.offset
            record(
                s.origin + s.offset, gap, s.root / sqrt(s.n * (s.n - 1)), s.n - 1, &out[row, 0]
            )
        add_pvalues(out, side)


cdef inline double norm(double a, double b) noexcept nogil:
    return sqrt(a * a + b * b) if SMALLEST < a + b < 1 / SMALLEST else hypot(a, b)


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
                error = norm(a.root, b.root) * sqrt((1 / a.n + 1 / b.n) / df)
            else:
                first, second = a.root / sqrt(a.n * (a.n - 1)), b.root / sqrt(b.n * (b.n - 1))
                error = norm(first, second)
                first, second = first / error, second / error
                first, second = first * first, second * second
                df = 1 / (first * first / (a.n - 1) + second * second / (b.n - 1))
            gap = mean_gap(a, b)
            record(gap, gap, error, df, &out[row, 0])
        add_pvalues(out, side)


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
            out[row, 0], out[row, 1], out[row, 2], out[row, 3] = f, f_tail(k - 1, df, f), k - 1, df
