"""Huber's estimate of location, for each row of a matrix."""

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs

from estimand._core.vector cimport (
    WIDTH, at_most, less, load_or, mask, splat, sum_lanes, vabs, vec, where,
)


cdef struct Pull:
    double inner_sum
    double inner_squares
    double inner_count
    double above
    double below


cdef inline Pull pull(
    const double* x, Py_ssize_t n, double centre, double shift, double k
) noexcept nogil:
    """Sums over the residuals within k of centre + shift, and the counts of those beyond."""
    cdef vec zero = splat(0), one = splat(1), total = zero, squares = zero, count = zero
    cdef vec above = zero, residual
    cdef mask inner
    cdef Py_ssize_t i
    cdef Pull p
    for 0 <= i < n by WIDTH:
        residual = (load_or(x + i, n - i, NAN) - centre) - shift
        inner = at_most(vabs(residual), splat(k))
        above += where(less(splat(k), residual), one, zero)
        count += where(inner, one, zero)
        residual = where(inner, residual, zero)
        total += residual
        squares += residual * residual
    p.inner_sum, p.inner_squares = sum_lanes(total), sum_lanes(squares)
    p.inner_count, p.above = sum_lanes(count), sum_lanes(above)
    p.below = n - p.inner_count - p.above
    return p


def huber(
    const double[:, ::1] x, const double[::1] median, const double[::1] threshold,
    double[::1] location, double[::1] variance, double[::1] slope,
):
    """The equation is piecewise linear, so Newton's method ends on the exact root, which lies
    within the threshold of the median. Where the roots form an interval the median is its middle.
    """
    cdef Py_ssize_t row, n = x.shape[1]
    cdef double k, shift, low, high, force, step
    cdef Pull p
    with nogil:
        for row in range(x.shape[0]):
            k, shift = threshold[row], 0
            low, high = -k, k
            for _ in range(200):
                p = pull(&x[row, 0], n, median[row], shift, k)
                force = p.inner_sum + k * (p.above - p.below)
                step = force / p.inner_count
                if force == 0 or fabs(step) <= 4 * DBL_EPSILON * k:
                    break
                if force > 0:
                    low = shift
                else:
                    high = shift
                shift = shift + step if low < shift + step < high else (low + high) / 2
            location[row] = median[row] + shift
            slope[row] = p.inner_count / n
            variance[row] = (p.inner_squares + k * k * (p.above + p.below)) / p.inner_count ** 2
