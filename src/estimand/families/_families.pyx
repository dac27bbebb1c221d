"""Exponential dispersion families on blocks of rows."""

from libc.math cimport NAN, lgamma, log, log1p

from estimand._core.vector cimport (
    WIDTH, any_lane, equal, less, load, load_or, mask, padded, splat, store, store_up_to, vabs, vec,
    vexp, vlog, vlog1p, where,
)
from estimand.families._links cimport BLOCK, call_python

cdef enum:
    TABULATED = 1024

cdef double LOG_FACTORIALS[TABULATED]
for _k in range(TABULATED):
    LOG_FACTORIALS[_k] = lgamma(_k + 1)


cdef inline double log_factorial(double y) noexcept nogil:
    return LOG_FACTORIALS[<int>y] if 0 <= y < TABULATED and y == <int>y else lgamma(y + 1)


cdef inline vec times(vec factor, vec value) noexcept nogil:
    """A product in which zero times an infinity is zero."""
    return where(equal(factor, splat(0)), splat(0), factor * value)


cdef class FamilyKernel:
    """The Gaussian family."""

    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef double residual
        link.on_line(b)
        for i in range(b.size):
            residual = b.y[i] - b.mean[i]
            b.deviance[i] = residual * residual
            b.score[i] = residual * b.slope[i]
            b.expected[i] = b.slope[i] * b.slope[i]
            b.observed[i] = b.expected[i] - residual * b.curvature[i]
            b.expected_slope[i] = 2 * b.slope[i] * b.curvature[i]

    cdef void saturate(self, Block* b, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        for 0 <= i < b.size by WIDTH:
            store(b.deviance + i, 0.5 * vlog(load(weights + i)))

    def apply(self, LinkKernel link, const double[::1] y, const double[::1] eta, double[:, :] out):
        """Write six rows: mean, deviance, score, expected and observed information, and the
        derivative of the expected information. The rows of `out` must be contiguous."""
        cdef Block b
        cdef Py_ssize_t i, j, start, count, n = y.shape[0]
        cdef double* fields[6]
        fields[0], fields[1], fields[2] = &b.mean[0], &b.deviance[0], &b.score[0]
        fields[3], fields[4], fields[5] = &b.expected[0], &b.observed[0], &b.expected_slope[0]
        with nogil:
            for 0 <= start < n by BLOCK:
                count = min(<Py_ssize_t>BLOCK, n - start)
                b.size, b.order = padded(count), 3
                for 0 <= i < count by WIDTH:
                    store(b.y + i, load_or(&y[start + i], count - i, y[start]))
                    store(b.eta + i, load_or(&eta[start + i], count - i, eta[start]))
                self.evaluate(link, &b)
                for j in range(6):
                    for 0 <= i < count by WIDTH:
                        store_up_to(&out[j, start + i], count - i, load(fields[j] + i))
        if self.error is not None or link.error is not None:
            raise self.error or link.error


cdef inline vec binomial_negentropy(vec y) noexcept nogil:
    if not any_lane(less(splat(0), y * (1 - y))):
        return splat(0)
    return times(y, vlog(y)) + times(1 - y, vlog1p(-y))


cdef class Binomial(FamilyKernel):
    def __cinit__(self):
        self.shrinkage = 0.5

    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec y, up, down, up_slope, down_slope, loglik
        link.on_unit_interval(b)
        for 0 <= i < b.size by WIDTH:
            y = load(b.y + i)
            loglik = y * load(b.log_mean + i) + (1 - y) * load(b.log_rest + i)
            store(b.deviance + i, 2 * (binomial_negentropy(y) - loglik))
            if b.order:
                up, down = load(b.slope + i), load(b.rest_slope + i)
                up_slope, down_slope = load(b.curvature + i), load(b.rest_curvature + i)
                store(b.score + i, y * up - (1 - y) * down)
                store(b.expected + i, up * down)
                store(b.observed + i, (1 - y) * down_slope - y * up_slope)
                store(b.expected_slope + i, up_slope * down + up * down_slope)

    cdef void saturate(self, Block* b, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        cdef double trials, successes
        for 0 <= i < b.size by WIDTH:
            store(b.deviance + i, load(weights + i) * binomial_negentropy(load(b.y + i)))
        for i in range(b.size):
            if b.deviance[i] != 0:
                trials, successes = weights[i], weights[i] * b.y[i]
                b.deviance[i] += (
                    log_factorial(trials) - log_factorial(successes)
                    - log_factorial(trials - successes)
                )


cdef inline void differentiate(Block* b, Py_ssize_t i, vec k, vec elasticity) noexcept nogil:
    """The derivatives on the half line, from k = mean / variance and d log k / d log mean."""
    cdef vec mean = load(b.mean + i), slope = load(b.slope + i), curvature = load(b.curvature + i)
    cdef vec residual = k * (load(b.y + i) - mean), bend = curvature + slope * slope * elasticity
    cdef vec expected = slope * slope * (k * mean)
    store(b.score + i, slope * residual)
    store(b.expected + i, expected)
    store(b.observed + i, expected - residual * bend)
    store(b.expected_slope + i, k * mean * slope * (curvature + bend + slope * slope))


cdef inline vec log_ratio(Block* b, Py_ssize_t i, vec ratio) noexcept nogil:
    """log(y / mean), also where the mean has underflowed; 0 where y is 0."""
    cdef vec y = load(b.y + i)
    cdef mask vanished = ~less(ratio, splat(1e290)), zero = equal(y, splat(0))
    cdef vec value = vlog(where(zero, splat(1), where(vanished, y, ratio)))
    return value - where(vanished & ~zero, load(b.log_mean + i), splat(0))


cdef class Poisson(FamilyKernel):
    def __cinit__(self):
        self.shrinkage = 0.1

    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec y, mean, ratio, logarithm, half
        link.on_half_line(b)
        for 0 <= i < b.size by WIDTH:
            y, mean = load(b.y + i), load(b.mean + i)
            ratio = y / mean
            logarithm = log_ratio(b, i, ratio)
            # The first form is insensitive to the rounding of the ratio, which large counts need.
            half = where(
                less(ratio, splat(2)),
                mean * (ratio * logarithm - (ratio - 1)),
                y * logarithm - (y - mean),
            )
            store(b.deviance + i, 2 * half)
            if b.order:
                differentiate(b, i, splat(1), splat(0))

    cdef void saturate(self, Block* b, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec y
        for 0 <= i < b.size by WIDTH:
            y = load(b.y + i)
            store(b.deviance + i, y * (vlog(where(equal(y, splat(0)), splat(1), y)) - 1))
        for i in range(b.size):
            b.deviance[i] = weights[i] * (b.deviance[i] - log_factorial(b.y[i]))


cdef class Tweedie(FamilyKernel):
    """Variance mean ** power, for a power above 1: gamma at 2, inverse Gaussian at 3."""

    cdef double power

    def __init__(self, double power):
        self.power, self.shrinkage = power, 0.1 if power < 2 else 0

    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef double p = self.power
        cdef vec y, mean, k, ratio, deviance, powered
        link.on_half_line(b)
        for 0 <= i < b.size by WIDTH:
            y, mean = load(b.y + i), load(b.mean + i)
            ratio = y / mean
            if p == 2:
                k, deviance = 1 / mean, 2 * ((ratio - 1) - vlog(ratio))
            elif p == 3:
                k, deviance = 1 / (mean * mean), (ratio - 1) * (ratio - 1) / y
            else:
                k = vexp((1 - p) * load(b.log_mean + i))
                powered = times(y, vexp((1 - p) * log_ratio(b, i, ratio)))
                deviance = 2 * k * ((powered - y) / splat(1 - p) - (powered - mean) / splat(2 - p))
            store(b.deviance + i, deviance)
            if b.order:
                differentiate(b, i, k, splat(1 - p))

    cdef void saturate(self, Block* b, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        cdef double factor = -self.power / 2 if self.power == 2 or self.power == 3 else NAN
        for 0 <= i < b.size by WIDTH:
            store(b.deviance + i, factor * load(weights + i) * vlog(load(b.y + i)))


cdef inline double log_rising_excess(double theta, double y) noexcept nogil:
    """log(Gamma(theta + y) / Gamma(theta)) - y log(theta + y), without cancellation."""
    cdef double total = theta + y
    if theta < 1e4:
        return lgamma(total) - lgamma(theta) - y * log(total)
    return (theta - 0.5) * log1p(y / theta) - y - y / (12 * theta * total)


cdef class NegativeBinomial(FamilyKernel):
    def __init__(self, double theta):
        self.theta, self.shrinkage = theta, 0.1

    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil:
        cdef Py_ssize_t i
        cdef double theta = self.theta
        cdef vec y, mean, share, excess, shifted
        link.on_half_line(b)
        for 0 <= i < b.size by WIDTH:
            y, mean = load(b.y + i), load(b.mean + i)
            share = 1 / (mean + theta)
            # log((y + theta) / (mean + theta)), from whichever ratio is above one.
            excess = vabs(y - mean) / (theta + where(less(y, mean), y, mean))
            shifted = where(less(y, mean), -vlog1p(excess), vlog1p(excess))
            store(b.deviance + i, 2 * (y * log_ratio(b, i, y / mean) - (y + theta) * shifted))
            if b.order:
                differentiate(b, i, theta * share, -mean * share)

    cdef void saturate(self, Block* b, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        cdef double y, theta = self.theta
        for i in range(b.size):
            y = b.y[i]
            b.deviance[i] = 0 if y == 0 else weights[i] * (
                log_rising_excess(theta, y) + y * log(y) - log_factorial(y)
                - theta * log1p(y / theta)
            )


cdef class PythonFamily(FamilyKernel):
    """Calls a user's family. After an exception, kept in `error`, every deviance is NaN."""

    cdef object family

    def __init__(self, family):
        self.family, self.shrinkage = family, 0.1

    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil:
        cdef double variance[BLOCK]
        cdef double variance_slope[BLOCK]
        cdef double low, high, k, bend
        cdef Py_ssize_t i
        link.on_line(b)
        with gil:
            low = high = NAN
            try:
                if self.error is None:
                    call_python(self.family.unit_deviance, b.y, b.mean, b.size, b.deviance)
                    call_python(self.family.variance, b.mean, NULL, b.size, variance)
                    call_python(
                        self.family.variance_derivative, b.mean, NULL, b.size, variance_slope
                    )
                    low, high = self.family.mean_range
            except BaseException as error:
                self.error = error
        for i in range(b.size):
            if not low < b.mean[i] < high:
                b.deviance[i] = NAN
            k = b.slope[i] / variance[i]
            bend = b.curvature[i] / variance[i] - k * k * variance_slope[i]
            b.score[i] = k * (b.y[i] - b.mean[i])
            b.expected[i] = k * b.slope[i]
            b.observed[i] = b.expected[i] - (b.y[i] - b.mean[i]) * bend
            b.expected_slope[i] = bend * b.slope[i] + k * b.curvature[i]

    cdef void saturate(self, Block* b, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(b.size):
            b.deviance[i] = NAN
