"""B-splines on a knot vector whose ends are repeated degree + 1 times, and no other knot."""

import numpy as np


cdef inline void blossom(
    const double* knots, Py_ssize_t degree, double early, double late, Py_ssize_t switch,
    double* values,
) noexcept nogil:
    """The recurrence of Cox and de Boor on the span that starts at knots[0], with the argument
    `early` for the first `switch` degrees and `late` for the others."""
    cdef Py_ssize_t r, j
    cdef double argument, share, carried
    values[0] = 1 + (late - late)
    for r in range(1, degree + 1):
        argument, carried = early if r <= switch else late, 0
        for j in range(r):
            share = values[j] / (knots[j + 1] - knots[j + 1 - r])
            values[j] = carried + (knots[j + 1] - argument) * share
            carried = (argument - knots[j + 1 - r]) * share
        values[r] = carried


def values(
    const double[::1] knots, const double[::1] x, const Py_ssize_t[::1] spans, double[:, ::1] out
):
    """The degree + 1 B-splines that do not vanish on the span of each x."""
    cdef Py_ssize_t i, degree = out.shape[1] - 1
    with nogil:
        for i in range(x.shape[0]):
            blossom(&knots[spans[i] + degree], degree, x[i], x[i], 0, &out[i, 0])


def bezier(const double[::1] knots, double[:, :, ::1] out):
    """`out[span, k, j]`: the k-th Bernstein coefficient of the j-th B-spline on a span."""
    cdef Py_ssize_t span, k, degree = out.shape[1] - 1
    cdef const double* left
    with nogil:
        for span in range(out.shape[0]):
            left = &knots[span + degree]
            for k in range(degree + 1):
                blossom(left, degree, left[1], left[0], k, &out[span, k, 0])


def derivatives(
    const double[::1] breaks, const double[:, :, ::1] bezier, const double[::1] coef, double x_unit,
    double[:, :, ::1] table,
):
    """A spline's derivatives in x / x_unit on both sides of each break; the end pieces go on."""
    cdef Py_ssize_t span, r, k, j, size = bezier.shape[1], last = bezier.shape[0]
    cdef double[::1] local = np.empty(size)
    with nogil:
        for span in range(last):
            for k in range(size):
                local[k] = 0
                for j in range(size):
                    local[k] += bezier[span, k, j] * coef[span + j]
            for r in range(size):
                table[span, 1, r], table[span + 1, 0, r] = local[0], local[size - 1 - r]
                for k in range(size - 1 - r):
                    local[k] = (local[k + 1] - local[k]) * (
                        (size - 1 - r) * x_unit / (breaks[span + 1] - breaks[span])
                    )
        for r in range(size):
            table[0, 0, r], table[last, 1, r] = table[0, 1, r], table[last, 0, r]
