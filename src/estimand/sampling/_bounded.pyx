"""A density inside a box, seen from coordinates that may range over the whole space."""

from libc.math cimport INFINITY, exp, expm1, fabs, log
from libc.stdlib cimport free, malloc

from estimand._core._callback cimport Callback


cdef class Box:
    """With an `anchor` inside, a point is log distances from one bound, or logits between two.

    They are measured from the anchor's, and multiplied by `stretch` first. Far bounds then cost no
    resolution near it.
    """

    cdef const double[::1] low, high, anchor, stretch
    cdef bint stretched

    def __init__(
        self, const double[::1] low, const double[::1] high, const double[::1] anchor,
        const double[::1] stretch,
    ):
        self.low, self.high, self.anchor, self.stretch = low, high, anchor, stretch
        self.stretched = anchor is not None

    cdef double place(self, const double* z, double* x) noexcept nogil:
        """Write the parameters. Return the log Jacobian up to a constant, or -inf outside."""
        cdef Py_ssize_t i
        cdef double low, high, below, above, logit, odds, divisor, shift, total = 0
        for i in range(self.low.shape[0]):
            low, high = self.low[i], self.high[i]
            if not self.stretched or (low == -INFINITY and high == INFINITY):
                x[i] = z[i]
                if not (low <= x[i] <= high and fabs(x[i]) < INFINITY):
                    total = -INFINITY
                continue
            below, above = self.anchor[i] - low, high - self.anchor[i]
            logit = z[i] * self.stretch[i]
            odds = exp(logit)
            divisor = 1 / (1 + below / above) + odds / (1 + above / below)
            shift = expm1(logit) / (1 / below + 1 / above) / divisor
            # Measured from the nearest of the three, so that each keeps its resolution.
            if shift < -below / 2:
                x[i] = low + below * odds / divisor
            else:
                x[i] = high - above / divisor if shift > above / 2 else self.anchor[i] + shift
            total += logit - 2 * log(divisor) if low < x[i] < high else -INFINITY
        return total if total < INFINITY else -INFINITY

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
