"""Link functions on blocks of rows."""

from libc.math cimport M_1_PI, M_SQRT1_2, NAN, expm1, sqrt
from scipy.special.cython_special cimport erfcx, ndtri

import numpy as np

from estimand._core.vector cimport (
    WIDTH, less, load, mask, padded, splat, store, vabs, vec, vexp, vlog, vlog1p, vmax, vmin, vsqrt,
    where,
)


cdef class LinkKernel:
    """The identity link, and the views that any link derives from `on_line`."""

    cdef void forward(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(b.size):
            b.eta[i] = b.mean[i]

    cdef void on_line(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(b.size):
            b.mean[i], b.slope[i], b.curvature[i] = b.eta[i], 1, 0

    cdef void on_half_line(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec mean, slope
        self.on_line(b)
        for 0 <= i < b.size by WIDTH:
            mean = load(b.mean + i)
            mean = where(less(splat(0), mean), mean, splat(NAN))
            slope = load(b.slope + i) / mean
            store(b.mean + i, mean)
            store(b.log_mean + i, vlog(mean))
            store(b.slope + i, slope)
            store(b.curvature + i, load(b.curvature + i) / mean - slope * slope)

    cdef void on_unit_interval(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec mean, odds, slope
        self.on_half_line(b)
        for 0 <= i < b.size by WIDTH:
            mean, slope = load(b.mean + i), load(b.slope + i)
            mean = where(less(mean, splat(1)), mean, splat(NAN))
            odds = mean / (1 - mean)
            store(b.log_rest + i, vlog1p(-mean))
            store(b.rest_slope + i, odds * slope)
            store(b.rest_curvature + i, odds * (load(b.curvature + i) + slope * slope * (1 + odds)))

    def apply(self, const double[::1] values, bint inverse, double[:, ::1] out):
        """Write eta to out[0], or for the inverse the mean and its two derivatives to out[0:3]."""
        cdef Block b
        cdef Py_ssize_t i, start, count, n = values.shape[0]
        with nogil:
            for 0 <= start < n by BLOCK:
                count = min(<Py_ssize_t>BLOCK, n - start)
                b.size, b.order = padded(count), 2
                for i in range(b.size):
                    b.eta[i] = b.mean[i] = values[start + min(i, count - 1)]
                if inverse:
                    self.on_line(&b)
                    for i in range(count):
                        out[0, start + i], out[1, start + i] = b.mean[i], b.slope[i]
                        out[2, start + i] = b.curvature[i]
                else:
                    self.forward(&b)
                    for i in range(count):
                        out[0, start + i] = b.eta[i]
        if self.error is not None:
            raise self.error


cdef class Log(LinkKernel):
    def __cinit__(self):
        self.unitless = True

    cdef void forward(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for 0 <= i < b.size by WIDTH:
            store(b.eta + i, vlog(load(b.mean + i)))

    cdef void on_line(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        self.on_half_line(b)
        for i in range(b.size):
            b.slope[i] = b.curvature[i] = b.mean[i]

    cdef void on_half_line(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for 0 <= i < b.size by WIDTH:
            store(b.mean + i, vexp(load(b.eta + i)))
            store(b.log_mean + i, load(b.eta + i))
            store(b.slope + i, splat(1))
            store(b.curvature + i, splat(0))


cdef inline vec power(vec x, double exponent) noexcept nogil:
    if exponent == -1:
        return 1 / x
    if exponent == 2 or exponent == -2:
        x = where(less(x, splat(0)), splat(NAN), x * x)
    elif exponent == 0.5 or exponent == -0.5:
        x = vsqrt(x)
    else:
        return vexp(exponent * vlog(x))
    return x if exponent > 0 else 1 / x


cdef class Power(LinkKernel):
    """eta = mean ** exponent. Only the reciprocal extends to negative values."""

    cdef double exponent

    def __init__(self, double exponent):
        self.exponent = exponent

    cdef void forward(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for 0 <= i < b.size by WIDTH:
            store(b.eta + i, power(load(b.mean + i), self.exponent))

    cdef void on_line(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef double k = 1 / self.exponent
        cdef vec mean, reciprocal
        for 0 <= i < b.size by WIDTH:
            mean, reciprocal = power(load(b.eta + i), k), 1 / load(b.eta + i)
            store(b.mean + i, mean)
            store(b.slope + i, k * mean * reciprocal)
            store(b.curvature + i, k * (k - 1) * mean * reciprocal * reciprocal)


cdef class ProbabilityLink(LinkKernel):
    """A link whose inverse is a distribution function: it defines the view on the unit interval."""

    def __cinit__(self):
        self.unitless = True

    cdef void on_half_line(self, Block* b) noexcept nogil:
        self.on_unit_interval(b)

    cdef void on_line(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        b.order = max(b.order, 2)
        self.on_unit_interval(b)
        for i in range(b.size):
            b.curvature[i] = b.mean[i] * (b.curvature[i] + b.slope[i] * b.slope[i])
            b.slope[i] *= b.mean[i]


cdef class Logit(ProbabilityLink):
    cdef void forward(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for 0 <= i < b.size by WIDTH:
            store(b.eta + i, vlog(load(b.mean + i) / (1 - load(b.mean + i))))

    cdef void on_unit_interval(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec eta, odds, larger, smaller, shortfall
        cdef mask negative
        # Two short loops overlap better in the processor than one long chain.
        for 0 <= i < b.size by WIDTH:
            store(b.mean + i, vexp(-vabs(load(b.eta + i))))
        for 0 <= i < b.size by WIDTH:
            eta, odds = load(b.eta + i), load(b.mean + i)
            shortfall = vlog1p(odds)
            store(b.log_mean + i, vmin(splat(0), eta) - shortfall)
            store(b.log_rest + i, -vmax(splat(0), eta) - shortfall)
            if b.order:
                negative = less(eta, splat(0))
                larger = 1 / (1 + odds)
                smaller = odds * larger
                store(b.mean + i, where(negative, smaller, larger))
                store(b.slope + i, where(negative, larger, smaller))
                store(b.rest_slope + i, where(negative, smaller, larger))
                store(b.curvature + i, -smaller * larger)
                store(b.rest_curvature + i, smaller * larger)


cdef class Probit(ProbabilityLink):
    cdef void forward(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(b.size):
            b.eta[i] = ndtri(b.mean[i])

    cdef void on_unit_interval(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec density_at_0 = splat(sqrt(M_1_PI / 2))
        cdef vec eta, scaled, bell, tail, log_tail, log_body, tail_hazard, body_hazard, slope, rest
        cdef mask negative
        for i in range(b.size):
            b.mean[i] = erfcx(<double>(abs(b.eta[i]) * M_SQRT1_2)) / 2
        for 0 <= i < b.size by WIDTH:
            eta, scaled = load(b.eta + i), load(b.mean + i)
            negative = less(eta, splat(0))
            bell = vexp(-0.5 * eta * eta)
            tail = scaled * bell
            log_tail, log_body = vlog(scaled) - 0.5 * eta * eta, vlog1p(-tail)
            tail_hazard, body_hazard = density_at_0 / scaled, density_at_0 * bell / (1 - tail)
            slope = where(negative, tail_hazard, body_hazard)
            rest = where(negative, body_hazard, tail_hazard)
            store(b.mean + i, where(negative, tail, 1 - tail))
            store(b.log_mean + i, where(negative, log_tail, log_body))
            store(b.log_rest + i, where(negative, log_body, log_tail))
            store(b.slope + i, slope)
            store(b.rest_slope + i, rest)
            store(b.curvature + i, -slope * (slope + eta))
            store(b.rest_curvature + i, rest * (rest - eta))


cdef class CLogLog(ProbabilityLink):
    cdef void forward(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        for 0 <= i < b.size by WIDTH:
            store(b.eta + i, vlog(-vlog1p(-load(b.mean + i))))

    cdef void on_unit_interval(self, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec eta, rate, rest, mean, slope
        cdef mask faint
        for 0 <= i < b.size by WIDTH:
            # The cap keeps 0 * rate a number; a failure there has lost any line search already.
            store(b.rest_slope + i, vexp(vmin(splat(600), load(b.eta + i))))
        for i in range(b.size):
            b.mean[i] = -expm1(-b.rest_slope[i])
        for 0 <= i < b.size by WIDTH:
            eta, rate, mean = load(b.eta + i), load(b.rest_slope + i), load(b.mean + i)
            faint = less(eta, splat(-40))
            rest = vexp(-rate)
            slope = where(faint, splat(1), rate * rest / mean)
            store(
                b.log_mean + i,
                where(less(eta, splat(0)), where(faint, eta, vlog(mean)), vlog1p(-rest)),
            )
            store(b.log_rest + i, -rate)
            store(b.slope + i, slope)
            store(b.curvature + i, slope * ((1 - slope) - rate))
            store(b.rest_curvature + i, rate)


cdef int call_python(
    object function, const double* first, const double* second, Py_ssize_t n, double* out
) except -1:
    """Apply a NumPy function to one array, or two, that may lie outside its domain."""
    arguments = [np.array(<const double[:n]>first)]
    if second != NULL:
        arguments.append(np.array(<const double[:n]>second))
    with np.errstate(all="ignore"):
        np.asarray(<double[:n]>out)[:] = function(*arguments)
    return 0


cdef class PythonLink(LinkKernel):
    """Calls a user's link. After an exception, kept in `error`, every value is NaN."""

    cdef object link

    def __init__(self, link):
        self.link, self.unitless = link, True

    cdef void call(self, const char* name, double* x, Py_ssize_t n, double* out) noexcept nogil:
        cdef Py_ssize_t i
        with gil:
            try:
                if self.error is None:
                    call_python(getattr(self.link, name.decode()), x, NULL, n, out)
                    return
            except BaseException as error:
                self.error = error
        for i in range(n):
            out[i] = NAN

    cdef void forward(self, Block* b) noexcept nogil:
        self.call("__call__", b.mean, b.size, b.eta)

    cdef void on_line(self, Block* b) noexcept nogil:
        self.call("inverse", b.eta, b.size, b.mean)
        self.call("inverse_derivative", b.eta, b.size, b.slope)
        self.call("inverse_second_derivative", b.eta, b.size, b.curvature)
