"""Band matrices. Row j of an array holds the entries (j, j), (j, j + 1), ... of a symmetric matrix
or of its upper factor R; places beyond the matrix are zero.

LAPACK's band routines call BLAS once for each column, which for a narrow band costs more than the
arithmetic, and it has neither a band QR nor the band of an inverse.
"""

from libc.math cimport fabs, hypot, sqrt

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


def cholesky(double[:, ::1] a):
    """Factor in place. Return the first column without a positive pivot, or -1."""
    cdef Py_ssize_t i, j, k, reach, n = a.shape[0], width = a.shape[1], failed = -1
    cdef double pivot, inverse, share
    cdef double* row
    with nogil:
        for j in range(n):
            row, reach = &a[j, 0], min(width, n - j)
            pivot = row[0]
            if not pivot > 0:
                failed = j
                break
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
    return failed


def dependent_column(const double[:, ::1] r, const double[:, ::1] scale, double share):
    """The first pivot that is at most a share of the largest entry in its column of `scale`."""
    cdef Py_ssize_t j, k
    for j in range(r.shape[0]):
        for k in range(min(scale.shape[1], j + 1)):
            if r[j, 0] <= share * fabs(scale[j - k, k]):
                return j
    return None


def substitute(const double[:, ::1] r, double[:, ::1] b, bint transposed):
    """Solve R x = b, or R'x = b, in place for the columns of b."""
    cdef Py_ssize_t step, i, j, k, c, reach, n = r.shape[0], columns = b.shape[1]
    cdef double entry, inverse, total, latest = 0
    with nogil:
        for step in range(n):
            j, reach = step if transposed else n - 1 - step, min(r.shape[1] - 1, step)
            inverse = 1 / r[j, 0]
            if columns == 1:
                total = b[j, 0]
                for k in range(reach, 1, -1):
                    total -= r[j - k, k] * b[j - k, 0] if transposed else r[j, k] * b[j + k, 0]
                # Only one product and one sum wait for the last result.
                entry = r[j - transposed, 1] * inverse if reach else 0
                b[j, 0] = latest = total * inverse - entry * latest
                continue
            for k in range(reach, 0, -1):
                i = j - k if transposed else j + k
                entry = r[min(i, j), k]
                for c in range(columns):
                    b[j, c] -= entry * b[i, c]
            for c in range(columns):
                b[j, c] *= inverse


cdef inline double length(double a, double b) noexcept nogil:
    return sqrt(a * a + b * b) if 1e-140 < fabs(a) + fabs(b) < 1e140 else hypot(a, b)


def invert(const double[:, ::1] r, double[:, ::1] out):
    """The band of the inverse of R'R.

    This is Takahashi's recurrence on an upper triangular root of the trailing block. On the block
    itself it would square the growth of rounding errors, which a stiff penalty makes large.
    """
    cdef Py_ssize_t i, j, k, width = r.shape[1], last = width - 1
    cdef double[:, ::1] root = np.zeros((width, width))
    cdef double total, inverse, norm, cosine, sine
    with nogil:
        for j in range(r.shape[0] - 1, -1, -1):
            # Drop the oldest row, rotate the last column away, and move down the diagonal.
            for i in range(last - 1, -1, -1):
                norm = length(root[i, i], root[i, last])
                if norm > 0:
                    cosine, sine = root[i, i] / norm, root[i, last] / norm
                    for k in range(i + 1):
                        total = root[k, i]
                        root[k, i] = cosine * total + sine * root[k, last]
                        root[k, last] = cosine * root[k, last] - sine * total
            for i in range(last, 0, -1):
                for k in range(i, width):
                    root[i, k] = root[i - 1, k - 1]
            root[0, 0] = inverse = 1 / r[j, 0]
            for k in range(1, width):
                total = 0
                for i in range(1, k + 1):
                    total -= r[j, i] * root[i, k]
                root[0, k] = total * inverse
            for i in range(width):
                total = 0
                for k in range(i, width):
                    total += root[0, k] * root[i, k]
                out[j, i] = total


def rotate(
    const double[:, ::1] rows, const Py_ssize_t[::1] starts, const double[:, ::1] y,
    const Py_ssize_t[::1] order, double[:, ::1] r, double[:, ::1] rotated, double[::1] squares,
):
    """Fold rows into R, and their right-hand sides into `rotated`, by Givens rotations.

    `starts` must ascend in the given `order`, so that nothing fills in. What is left of each
    right-hand side is squared and added to `squares`.
    """
    cdef Py_ssize_t step, i, j, k, column, width = r.shape[1], sides = y.shape[1]
    cdef double[::1] row = np.empty(width), side = np.empty(sides)
    cdef double top, norm, cosine, sine
    with nogil:
        for step in range(order.shape[0]):
            i = order[step]
            for k in range(width):
                row[k] = rows[i, k]
            for k in range(sides):
                side[k] = y[i, k]
            for j in range(min(width, r.shape[0] - starts[i])):
                if row[j] == 0:
                    continue
                column = starts[i] + j
                top = r[column, 0]
                norm = length(top, row[j])
                cosine, sine, r[column, 0] = top / norm, row[j] / norm, norm
                for k in range(1, width - j):
                    top = r[column, k]
                    r[column, k] = cosine * top + sine * row[j + k]
                    row[j + k] = cosine * row[j + k] - sine * top
                for k in range(sides):
                    top = rotated[column, k]
                    rotated[column, k] = cosine * top + sine * side[k]
                    side[k] = cosine * side[k] - sine * top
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
