"""Small factorisations for kernels. This is the one module that calls LAPACK."""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dgesv, dpotrf, dpotri

# Up to this order LAPACK's call overhead, with a lock that threads share, exceeds the work. An
# order too large for its 32-bit integers cannot be held in memory.
cdef Py_ssize_t SMALL = 16


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(n):
        total += a[k] * b[k]
    return total


cdef double cholesky(double* a, Py_ssize_t n, Py_ssize_t stride, double* work) noexcept nogil:
    cdef int order = n, leading = stride, info = 0
    cdef Py_ssize_t i, j
    cdef double ratio, smallest = 1
    cdef double* row
    for i in range(n):
        work[i] = a[i * stride + i]
    if n > SMALL:
        dpotrf("U", &order, a, &leading, &info)
    else:
        for i in range(n):
            row = a + i * stride
            for j in range(i):
                row[j] = (row[j] - dot(row, a + j * stride, j)) * (1 / a[j * stride + j])
            row[i] = sqrt(row[i] - dot(row, row, i))
    for i in range(n):
        ratio = a[i * stride + i] ** 2 / work[i]
        if info or not ratio > 0:
            return 0
        smallest = min(smallest, ratio)
    return smallest


cdef void cholesky_solve(
    const double* a, Py_ssize_t n, Py_ssize_t stride, double* b
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        # The reciprocals do not wait for the chain of substitutions, as divisions would.
        b[i] = (b[i] - dot(a + i * stride, b, i)) * (1 / a[i * stride + i])
    for i in range(n - 1, -1, -1):
        b[i] *= 1 / a[i * stride + i]
        for j in range(i):
            b[j] -= a[i * stride + j] * b[i]


cdef void cholesky_invert(
    const double* a, Py_ssize_t n, Py_ssize_t stride, double* out
) noexcept nogil:
    cdef int order = n, info = 0
    cdef Py_ssize_t i, j
    if n > SMALL:
        for i in range(n):
            memcpy(out + i * n, a + i * stride, (i + 1) * sizeof(double))
        dpotri("U", &order, out, &order, &info)
    else:
        memset(out, 0, n * n * sizeof(double))
        for i in range(n):
            out[i * n + i] = 1
            cholesky_solve(a, n, stride, out + i * n)
    for i in range(n):
        for j in range(i):
            out[j * n + i] = out[i * n + j]


cdef bint invert(double* a, Py_ssize_t n, double* out, int* pivots) noexcept nogil:
    cdef int order = n, info = 0
    cdef Py_ssize_t i
    memset(out, 0, n * n * sizeof(double))
    for i in range(n):
        out[i * n + i] = 1
    dgesv(&order, &order, a, &order, pivots, out, &order, &info)
    return info == 0
