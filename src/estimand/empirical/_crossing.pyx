"""The probability that the order statistics of n uniform variables stay within bounds."""

from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, NAN, ceil, exp, lgamma, log, log1p, sqrt

from estimand._core.vector cimport (
    WIDTH, less, load, splat, store, sum_lanes, vec, vexp, vlog1p, vsqrt, where,
)

cdef enum:
    TABULATED = 16
    # Beyond this n the recursion for Kolmogorov's law costs far more than the rest of a test, and
    # the expansion is within 1e-6 of it.
    LARGEST_RECURSION = 300

cdef double[8] LANES = [0, 1, 2, 3, 4, 5, 6, 7]
cdef double[TABULATED + 8] STIRLING


cdef inline vec stirling_series(vec k) noexcept nogil:
    cdef vec r = splat(1) / k, s = r * r
    return r * (1. / 12 - s * (1. / 360 - s * (1. / 1260 - s * (1. / 1680 - s * (1. / 1188)))))


cdef inline double stirling_error(double k) noexcept nogil:
    """log k! less Stirling's approximation to it."""
    if k < TABULATED:
        return STIRLING[<int>k]
    return sum_lanes(stirling_series(splat(k))) / WIDTH


cdef void tabulate() noexcept:
    cdef int k
    for k in range(1, TABULATED + 8):
        STIRLING[k] = lgamma(k + 1) - (k + 0.5) * log(k) + k - 0.5 * log(2 * M_PI)


tabulate()


cdef inline double poisson(double k, double mean) noexcept nogil:
    if k == 0:
        return exp(-mean)
    return exp(k * log1p((mean - k) / k) - (mean - k) - stirling_error(k)) / sqrt(2 * M_PI * k)


cdef double within(
    const double* lower, const double* upper, Py_ssize_t n, double cutoff, double* work
) except -1 nogil:
    """The bounds rise, and are scaled to [0, n]. `work` has room for 5 (n + 2 WIDTH) values.

    The count of a Poisson process of rate 1 is followed from bound to bound, dropping the paths
    that cross, and is at last conditioned on being n. Nothing is subtracted, so small results keep
    their digits. Jumps with a chance below `cutoff` are left out.
    """
    cdef Py_ssize_t room = n + 2 * WIDTH
    cdef double* jumps = work
    cdef double* old = work + 2 * room
    cdef double* new = work + 4 * room
    cdef Py_ssize_t opened = 0, closed = 0, low = 0, high = 0, top, mode, first, last, i, j
    cdef Py_ssize_t done = 0
    cdef double now = 0, until, mean
    cdef vec total, other
    old[0] = 1
    while True:
        while opened < n and lower[opened] <= now:
            opened += 1
        if now >= n:
            return min(old[n] / poisson(n, n), 1) if high == n else 0
        until = min(lower[opened] if opened < n else n, upper[closed] if closed < n else n)
        while closed < n and upper[closed] <= until:
            closed += 1
        mean, now = until - now, until
        if closed > opened or not mean > 0:
            return 0

        mode = min(<Py_ssize_t>mean, opened - low)
        jumps[mode] = poisson(mode, mean)
        first = last = mode
        while first > 0 and jumps[first] > cutoff:
            jumps[first - 1] = jumps[first] * (first / mean)
            first -= 1
        while last < opened - low and jumps[last] > cutoff:
            jumps[last + 1] = jumps[last] * (mean / (last + 1))
            last += 1

        top = min(opened, high + last)
        if top < closed:
            return 0
        store(old + low - WIDTH, splat(0))
        store(old + high + 1, splat(0))
        for closed <= i <= top by WIDTH:
            total = other = splat(0)
            j = max(first, i - high)
            while j < min(last, i + WIDTH - 1 - low):
                total = total + jumps[j] * load(old + i - j)
                other = other + jumps[j + 1] * load(old + i - j - 1)
                j += 2
            if j == min(last, i + WIDTH - 1 - low):
                total = total + jumps[j] * load(old + i - j)
            store(new + i, total + other)
        done += (top - closed + 1) * (last - first + 1)
        if done > 1 << 28:
            done = 0
            with gil:
                PyErr_CheckSignals()
        old, new, low, high = new, old, closed, top


def probability_within(const double[::1] lower, const double[::1] upper, double cutoff):
    """P(lower[i] <= n U(i + 1) <= upper[i] for all i), for rising bounds in [0, n]."""
    cdef Py_ssize_t n = upper.shape[0]
    owner = bytearray(5 * (n + 2 * WIDTH) * sizeof(double))
    cdef double* work = <double*>PyByteArray_AS_STRING(owner)
    cdef double result
    with nogil:
        result = within(&lower[0], &upper[0], n, cutoff, work)
    return result


cdef inline vec stirling_errors(vec k) noexcept nogil:
    cdef double lanes[WIDTH]
    cdef int i
    store(lanes, k)
    for i in range(WIDTH):
        lanes[i] = stirling_error(max(lanes[i], 1))
    return load(lanes)


cdef double one_sided(Py_ssize_t n, double d) noexcept nogil:
    """P(sup(F_n - F) >= d) by Birnbaum and Tingey's sum, whose terms are binomial probabilities."""
    if d <= 0 or d >= 1:
        return d <= 0
    cdef double t = n * d, constant = stirling_error(n)
    if 2 * t * d > 750:  # Massart's bound underflows
        return 0
    cdef Py_ssize_t i, stop = min(<Py_ssize_t>ceil(n - t), n)
    cdef vec j, rest, exponent, term, total = splat(0)
    for 1 <= i < stop by WIDTH:
        j = load(LANES) + <double>i
        rest = <double>n - j
        exponent = j * vlog1p(splat(t) / j) + rest * vlog1p(splat(-t) / rest) + constant
        if TABULATED <= i <= n - TABULATED - WIDTH:
            exponent = exponent - stirling_series(j) - stirling_series(rest)
        else:
            exponent = exponent - stirling_errors(j) - stirling_errors(rest)
        term = vexp(exponent) * vsqrt(splat(n / (2 * M_PI)) / (j * rest)) * (splat(t) / (j + t))
        total = total + where(less(j, splat(stop)), term, splat(0))
    return min(exp(n * log1p(-d)) + sum_lanes(total), 1)


cdef double pelz_good(double n, double z) noexcept nogil:
    """P(sqrt(n) D <= z) to order n^(-3/2), by Pelz and Good's expansion (JRSS B, 1976)."""
    cdef double v = z * z, r = 1 / sqrt(n), total = 0, h, e
    cdef int k
    for k in range(1, 7):
        h = M_PI * M_PI * (k - 0.5) * (k - 0.5)
        e = (
            h * (h * (h * (5 - 30 * v) + v * (212 * v - 60)) + v * v * (135 - 96 * v))
            - v * v * v * (30 + 90 * v)
        ) / (6480 * v * v * v * v * z)
        e *= r
        e += (h * (h * (1 - 2 * v) + v * (2 * v - 5)) + v * v * (6 * v + 2)) / (72 * v * v * v)
        total += exp(-h / (2 * v)) * (1 + r * ((h - v) / (6 * v * z) + r * e))
        h = M_PI * M_PI * k * k
        total += exp(-h / (2 * v)) * h / n * (r * (3 * v - h) / (216 * v * v * z) - 1 / (36 * v))
    return max(sqrt(2 * M_PI) / z * total, 0)


def kolmogorov_sf(Py_ssize_t n, const double[:] distances, int sides, double[:] out):
    """Write the chance that the ECDF of n continuous values strays at least this far.

    `sides` is 1 or 2, or 0 for twice the one-sided chance. SciPy's functions for it take from 10
    to 100 times as long, and are approximate from n = 141 on.
    """
    cdef bint recurse = n <= LARGEST_RECURSION
    cdef double work[5 * (LARGEST_RECURSION + 2 * WIDTH)]
    cdef double lower[LARGEST_RECURSION]
    cdef double upper[LARGEST_RECURSION]
    cdef Py_ssize_t row, i
    cdef double d, t, p
    with nogil:
        for row in range(distances.shape[0]):
            d = distances[row]
            t = n * d
            if d != d:
                p = NAN
            elif sides < 2:
                p = min((2 - sides) * one_sided(n, d), 1)
            elif t <= 0.5:
                p = 1
            elif d >= 0.5 or t * d >= (4.5 if recurse else 2.2):
                # In the limit both bounds are crossed with chance 2 p^4: a share of the result
                # below 2e-12 where the recursion stops, and below 2e-6 where the expansion does.
                p = one_sided(n, d)
                p = 2 * p * (1 - (0 if recurse else p * p * p))
            elif recurse:
                for i in range(n):
                    lower[i], upper[i] = max(i + 1 - t, 0), min(i + t, n)
                p = 1 - within(lower, upper, n, 1e-18, work)
            else:
                p = 1 - pelz_good(n, d * sqrt(n))
            out[row] = p
