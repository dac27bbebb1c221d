"""Band matrices. Row j of an array holds the entries (j, j), (j, j + 1), ... of a symmetric matrix
or of its upper factor R; places beyond the matrix are zero.

LAPACK's band routines call BLAS once for each column, which for a narrow band costs more than the
arithmetic, and it has neither a band QR nor the band of an inverse.
"""

from libc.math cimport fabs, hypot, sqrt
from libc.string cimport memset

import numpy as np


def gather(const double[:, :] bands, double[:, ::1] a):
    """Copy SciPy's lower bands. Return whether they are all finite."""
    cdef Py_ssize_t j, k, n = a.shape[0]
    cdef bint finite = True
    with nogil:
        for j in range(n):
            for k in range(a.shape[1]):
                a[j, k] = bands[k, j] if j + k < n else 0
                finite &= a[j, k] - a[j, k] == 0
    return finite


cdef Py_ssize_t band_cholesky(double* a, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, j, k, reach
    cdef double pivot, inverse, share
    cdef double* row
    for j in range(n):
        row, reach = a + j * width, min(width, n - j)
        pivot = row[0]
        if not pivot > 0:
            return j
        # The root stays off the chain of dependent operations.
        inverse = 1 / pivot
        for i in range(1, reach):
            share = row[i] * inverse
            for k in range(reach - i):
                row[i * width + k] -= share * row[i + k]
        row[0] = sqrt(pivot)
        inverse *= row[0]
        for i in range(1, reach):
            row[i] *= inverse
    return -1


def cholesky(double[:, ::1] a):
    """Factor in place. Return the first column without a positive pivot, or -1."""
    cdef Py_ssize_t failed
    with nogil:
        failed = band_cholesky(&a[0, 0], a.shape[0], a.shape[1])
    return failed


def dependent_column(const double[:, ::1] r, const double[:, ::1] scale, double share):
    """The first pivot that is at most a share of the largest entry in its column of `scale`."""
    cdef Py_ssize_t j, k
    for j in range(r.shape[0]):
        for k in range(min(scale.shape[1], j + 1)):
            if r[j, 0] <= share * fabs(scale[j - k, k]):
                return j
    return None


cdef void band_substitute(
    const double* r, Py_ssize_t n, Py_ssize_t width, double* b, Py_ssize_t columns, bint transposed
) noexcept nogil:
    cdef Py_ssize_t step, i, j, k, c, reach
    cdef double entry, inverse, total, latest = 0
    for step in range(n):
        j, reach = step if transposed else n - 1 - step, min(width - 1, step)
        inverse = 1 / r[j * width]
        if columns == 1:
            total = b[j]
            for k in range(reach, 1, -1):
                if transposed:
                    total -= r[(j - k) * width + k] * b[j - k]
                else:
                    total -= r[j * width + k] * b[j + k]
            # Only one product and one sum wait for the last result.
            entry = r[(j - 1 if transposed else j) * width + 1] * inverse if reach else 0
            b[j] = latest = total * inverse - entry * latest
            continue
        for k in range(reach, 0, -1):
            i = j - k if transposed else j + k
            entry = r[min(i, j) * width + k]
            for c in range(columns):
                b[j * columns + c] -= entry * b[i * columns + c]
        for c in range(columns):
            b[j * columns + c] *= inverse


def substitute(const double[:, ::1] r, double[:, ::1] b, bint transposed):
    """Solve R x = b, or R'x = b, in place for the columns of b."""
    if b.shape[1]:
        with nogil:
            band_substitute(&r[0, 0], r.shape[0], r.shape[1], &b[0, 0], b.shape[1], transposed)


cdef inline double length(double a, double b) noexcept nogil:
    return sqrt(a * a + b * b) if 1e-140 < fabs(a) + fabs(b) < 1e140 else hypot(a, b)


cdef inline void turn(double* a, double* b, double cosine, double sine) noexcept nogil:
    a[0], b[0] = cosine * a[0] + sine * b[0], cosine * b[0] - sine * a[0]


cdef void band_inverse(
    const double* r, Py_ssize_t n, Py_ssize_t width, double* out, double* work
) noexcept nogil:
    # This is Takahashi's recurrence on an upper triangular root of the trailing block. On the block
    # itself it would square the growth of rounding errors, which a stiff penalty makes large.
    cdef Py_ssize_t i, j, k, last = width - 1
    cdef double total, inverse, norm, cosine, sine
    cdef double* root = work
    memset(root, 0, width * width * sizeof(double))
    for j in range(n - 1, -1, -1):
        # Drop the oldest row, rotate the last column away, and move down the diagonal.
        for i in range(last - 1, -1, -1):
            norm = length(root[i * width + i], root[i * width + last])
            if norm > 0:
                cosine, sine = root[i * width + i] / norm, root[i * width + last] / norm
                for k in range(i + 1):
                    turn(&root[k * width + i], &root[k * width + last], cosine, sine)
        for i in range(last, 0, -1):
            for k in range(i, width):
                root[i * width + k] = root[(i - 1) * width + k - 1]
        root[0] = inverse = 1 / r[j * width]
        for k in range(1, width):
            total = 0
            for i in range(1, k + 1):
                total -= r[j * width + i] * root[i * width + k]
            root[k] = total * inverse
        for i in range(width):
            total = 0
            for k in range(i, width):
                total += root[k] * root[i * width + k]
            out[j * width + i] = total


def invert(const double[:, ::1] r, double[:, ::1] out):
    """The band of the inverse of R'R."""
    cdef double[::1] work = np.empty(r.shape[1] * r.shape[1])
    with nogil:
        band_inverse(&r[0, 0], r.shape[0], r.shape[1], &out[0, 0], &work[0])


cdef void band_add_row(
    double* r, Py_ssize_t n, Py_ssize_t width, double* rotated, Py_ssize_t columns,
    double* row, Py_ssize_t start, double* y,
) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef double norm, cosine, sine
    cdef double* top
    for j in range(min(width, n - start)):
        if row[j] == 0:
            continue
        top = r + (start + j) * width
        norm = length(top[0], row[j])
        cosine, sine, top[0] = top[0] / norm, row[j] / norm, norm
        for k in range(1, width - j):
            turn(&top[k], &row[j + k], cosine, sine)
        for k in range(columns):
            turn(&rotated[(start + j) * columns + k], &y[k], cosine, sine)


def rotate(
    const double[:, ::1] rows, const Py_ssize_t[::1] starts, const double[:, ::1] y,
    const Py_ssize_t[::1] order, double[:, ::1] r, double[:, ::1] rotated, double[::1] squares,
):
    """Fold rows into R, and their right-hand sides into `rotated`, by Givens rotations.

    `starts` must ascend in the given `order`, so that nothing fills in. What is left of each
    right-hand side is squared and added to `squares`.
    """
    cdef Py_ssize_t step, i, k, width = r.shape[1], sides = y.shape[1]
    cdef double[::1] row = np.empty(width), side = np.empty(sides)
    with nogil:
        for step in range(order.shape[0]):
            i = order[step]
            for k in range(width):
                row[k] = rows[i, k]
            for k in range(sides):
                side[k] = y[i, k]
            band_add_row(
                &r[0, 0], r.shape[0], width, &rotated[0, 0], sides, &row[0], starts[i], &side[0]
            )
            for k in range(sides):
                squares[k] += side[k] * side[k]


def quadratic_forms(
    const double[:, ::1] a, const double[:, ::1] rows, const Py_ssize_t[::1] starts,
    double[::1] out,
):
    """v'Av for each row v, which is no wider than the band of the symmetric A."""
    cdef Py_ssize_t i, j, k, reach
    cdef double total, inner
    with nogil:
        for i in range(rows.shape[0]):
            total, reach = 0, min(rows.shape[1], a.shape[0] - starts[i])
            for j in range(reach):
                inner = 0
                for k in range(1, reach - j):
                    inner += a[starts[i] + j, k] * rows[i, j + k]
                total += rows[i, j] * (a[starts[i] + j, 0] * rows[i, j] + 2 * inner)
            out[i] = total
