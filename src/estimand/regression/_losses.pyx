"""The losses of M-regression, the search for its scale, and its variance."""

from libc.math cimport NAN, exp, fabs, isnan, log, log1p
from scipy.optimize.cython_optimize cimport brentq

import numpy as np

cpdef enum Shape:
    HUBER
    BISQUARE
    CAUCHY
    CUSTOM


cdef class LossKernel:
    """A CUSTOM loss has a `function` from a vector to the three rows of `evaluate`."""

    def __init__(self, int shape, double k, function=None):
        self.shape, self.k, self.function = shape, k, function

    cdef int evaluate(
        self, const double* u, Py_ssize_t n, double* rho, double* psi, double* curvature
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef double t, k = self.k, inverse = 1 / (k * k)
        if self.shape == HUBER:
            for i in range(n):
                t = -k if u[i] < -k else k if u[i] > k else u[i]
                rho[i], psi[i], curvature[i] = t * (u[i] - t / 2), t, 1 if fabs(u[i]) <= k else 0
        elif self.shape == BISQUARE:
            for i in range(n):
                t = u[i] * u[i] * inverse
                t = 1 if t > 1 else t
                rho[i] = k * k / 6 * t * (3 - t * (3 - t))
                psi[i], curvature[i] = u[i] * (1 - t) * (1 - t), (1 - t) * (1 - 5 * t)
        elif self.shape == CAUCHY:
            for i in range(n):
                t = u[i] * u[i] * inverse
                rho[i], psi[i] = k * k / 2 * log1p(t), u[i] / (1 + t)
                curvature[i] = (1 - t) / (1 + t) / (1 + t)
        else:
            with gil:
                try:
                    rows = self.function(np.array(<double[:n]><double*>u))
                    np.asarray(<double[:n]>rho)[:] = rows[0]
                    np.asarray(<double[:n]>psi)[:] = rows[1]
                    np.asarray(<double[:n]>curvature)[:] = rows[2]
                except BaseException as error:
                    self.error = error
                    return -1
        return 0

    def __call__(self, const double[::1] u):
        """The three rows of a built-in loss."""
        result = np.empty((3, u.shape[0]))
        cdef double[:, ::1] out = result
        if u.shape[0]:
            self.evaluate(&u[0], u.shape[0], &out[0, 0], &out[1, 0], &out[2, 0])
        return result


cdef struct Search:
    Rescale rescale
    void* context
    # The last two log scales with their drifts, which Brent's method asks for again.
    double places[2]
    double drifts[2]
    bint failed


cdef double drift(double log_scale, void* pointer) noexcept nogil:
    """How the log scale changes in one round; 0 after a failure, which ends any search."""
    cdef Search* s = <Search*>pointer
    cdef double scale
    cdef int i
    for i in range(2):
        if s.places[i] == log_scale:
            return s.drifts[i]
    scale = NAN if s.failed else s.rescale(s.context, exp(log_scale))
    s.failed = isnan(scale)
    s.places[0], s.drifts[0] = s.places[1], s.drifts[1]
    s.places[1], s.drifts[1] = log_scale, 0 if s.failed else log(max(scale, 1e-300)) - log_scale
    return s.drifts[1]


cdef double settle(Rescale rescale, void* context, double scale, double floor) noexcept nogil:
    """The scale that a fit reproduces from its own residuals; 0 if it shrinks below `floor`."""
    cdef Search s
    cdef double step, near = log(scale)
    s.rescale, s.context, s.failed = rescale, context, False
    s.places[0] = s.places[1] = NAN
    step = min(max(1.5 * drift(near, &s), -1), 1)
    if step != 0:
        while drift(near + step, &s) * step > 0:
            near, step = near + step, min(max(2 * step, -1), 1)
            if exp(near) < floor:
                return 0
        scale = exp(brentq(drift, near, near + step, &s, 1e-11, 1e-15, 200, NULL))
    return NAN if s.failed else scale


cdef double rescale_in_python(void* context, double scale) noexcept with gil:
    cdef list call = <list>context
    try:
        return call[0](scale)
    except BaseException as error:
        call.append(error)
        return NAN


def settle_scale(scale_after, double scale, double floor):
    """`settle` for a Python function."""
    call = [scale_after]
    scale = settle(rescale_in_python, <void*>call, scale, floor)
    if len(call) > 1:
        raise call[1]
    return scale


cdef double huber_factor(
    const double* psi, const double* curvature, const double* counts, Py_ssize_t n, double rank
) noexcept nogil:
    """What multiplies the inverse of X'X in Huber's (1981) covariance, with his correction."""
    cdef double total = 0, mean = 0, spread = 0, squares = 0
    cdef Py_ssize_t i
    for i in range(n):
        total, mean = total + counts[i], mean + counts[i] * curvature[i]
        squares += counts[i] * psi[i] * psi[i]
    mean /= total
    if not (total > rank and mean > 0):
        return NAN
    for i in range(n):
        spread += counts[i] * (curvature[i] / mean - 1) * (curvature[i] / mean - 1)
    return (1 + rank / total * spread / total) ** 2 * squares / (total - rank) / mean / mean


def variance_factor(
    const double[::1] psi, const double[::1] curvature, const double[::1] counts, double rank
):
    return huber_factor(&psi[0], &curvature[0], &counts[0], psi.shape[0], rank)
