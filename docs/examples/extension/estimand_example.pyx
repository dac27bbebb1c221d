"""A statistic, a log density and a smoother, compiled against estimand."""

from libc.math cimport exp, log

from estimand.backend cimport Callback, band_add_row, band_cholesky, band_inverse, band_substitute

import numpy as np


cdef class GeometricMean(Callback):
    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(n):
            if x[i] <= 0:
                return self.fail("a geometric mean needs positive values")
            total += log(x[i])
        value[0] = exp(total / n)
        return 0


cdef class Gumbel(Callback):
    """The log density of a Gumbel law of unit scale."""

    cdef double location

    def __init__(self, double location):
        self.location = location

    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        if n != 1:
            return self.fail("a Gumbel law has one dimension")
        value[0] = self.location - x[0] - exp(self.location - x[0])
        return 0


def whittaker(const double[::1] y, double lam):
    """The f that minimises sum((y - f)**2) + lam * sum(diff(f)**2), and its leverages."""
    cdef Py_ssize_t n = y.shape[0]
    bands = np.zeros((n, 2))
    bands[:, 0] = 1
    bands[:-1] += lam, -lam
    bands[1:, 0] += lam
    cdef double[:, ::1] a = bands, inverse = np.empty((n, 2))
    cdef double[::1] f = np.array(y)
    cdef double work[4]
    if band_cholesky(&a[0, 0], n, 2) >= 0:
        raise ValueError("lam is too negative")
    with nogil:
        band_substitute(&a[0, 0], n, 2, &f[0], 1, True)
        band_substitute(&a[0, 0], n, 2, &f[0], 1, False)
        band_inverse(&a[0, 0], n, 2, &inverse[0, 0], work)
    return np.asarray(f), np.asarray(inverse)[:, 0]


def broken_line(const double[::1] x, const double[::1] y, Py_ssize_t n):
    """The least-squares broken line with knots 0, ..., n - 1, for sorted x in [0, n - 1)."""
    cdef double[:, ::1] r = np.zeros((n, 2))
    cdef double[::1] coef = np.zeros(n)
    cdef double row[2]
    cdef double response
    cdef Py_ssize_t i, start = 0
    for i in range(x.shape[0]):
        if not start <= x[i] < n - 1:
            raise ValueError("x must be sorted, and lie between the knots")
        start, response = <Py_ssize_t>x[i], y[i]
        row[0], row[1] = start + 1 - x[i], x[i] - start
        band_add_row(&r[0, 0], n, 2, &coef[0], 1, row, start, &response)
    band_substitute(&r[0, 0], n, 2, &coef[0], 1, False)
    return np.asarray(coef)
