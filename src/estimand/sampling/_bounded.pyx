"""A density inside a box, seen from coordinates that may range over the whole space."""

from libc.math cimport INFINITY, exp, fabs, log1p
from libc.stdlib cimport free, malloc

from estimand._core._callback cimport Callback


cdef class Box:
    """With `stretched`, a point is log distances from one bound, or logits between two."""

    cdef const double[::1] low, high
    cdef bint stretched

    def __init__(self, const double[::1] low, const double[::1] high, bint stretched):
        self.low, self.high, self.stretched = low, high, stretched

    cdef double place(self, const double* z, double* x) noexcept nogil:
        """Write the parameters. Return the log Jacobian up to a constant, or -inf outside."""
        cdef Py_ssize_t i
        cdef double low, high, odds, gap, total = 0
        for i in range(self.low.shape[0]):
            low, high = self.low[i], self.high[i]
            if not self.stretched or (low == -INFINITY and high == INFINITY):
                x[i] = z[i]
                if not (low <= x[i] <= high and fabs(x[i]) < INFINITY):
                    total = -INFINITY
                continue
            if low == -INFINITY or high == INFINITY:
                x[i] = low + exp(z[i]) if high == INFINITY else high - exp(z[i])
                total += z[i]
            else:
                # Measured from the nearer end, so that both keep their resolution.
                odds = exp(-fabs(z[i]))
                gap = (high - low) * odds / (1 + odds)
                x[i] = low + gap if z[i] < 0 else high - gap
                total -= fabs(z[i]) + 2 * log1p(odds)
            if not low < x[i] < high:
                total = -INFINITY
        return total if total == total else -INFINITY

    def place_rows(self, const double[:, ::1] points, double[:, ::1] out, double[::1] jacobians):
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                jacobians[i] = self.place(&points[i, 0], &out[i, 0])


cdef class Boxed(Callback):
    """The density of a box's points. The inner one is never called outside the box."""

    cdef Callback inner
    cdef Box box

    def __init__(self, Callback inner, Box box):
        self.inner, self.box = inner, box

    cdef int evaluate(self, const double* z, Py_ssize_t n, double* value) noexcept nogil:
        cdef double* x = <double*>malloc(n * sizeof(double))
        cdef double jacobian
        cdef int failed = x == NULL
        if not failed:
            jacobian, value[0] = self.box.place(z, x), 0
            if jacobian > -INFINITY:
                failed = self.inner.evaluate(x, n, value)
            value[0] += jacobian
            free(x)
        if failed:
            with gil:
                self.error = self.inner.error or MemoryError()
        return failed
