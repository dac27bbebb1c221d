"""Fits of the normal law: sums of squares, and the samples of Lilliefors's simulation."""

from libc.math cimport M_PI, M_SQRT1_2, erfc, exp, fabs, frexp, ldexp, sqrt
from libc.stdint cimport uint64_t
from numpy.random.c_distributions cimport random_standard_normal_fill

from estimand._core.random cimport Stream, open_stream

cdef enum:
    PER_UNIT = 64
    REACH = 9
    TERMS = 6

# Taylor's series of the normal cdf about each node. It is good to 1e-15 in absolute terms, which is
# all that a distance needs, and is several times faster than erfc.
cdef double[2 * REACH * PER_UNIT + 1][TERMS] SERIES


cdef void tabulate() noexcept:
    cdef int node, k
    cdef double z, scale, hermite, before
    for node in range(2 * REACH * PER_UNIT + 1):
        z = <double>node / PER_UNIT - <double>REACH
        SERIES[node][0] = erfc(-z * M_SQRT1_2) / 2
        scale, hermite, before = exp(-z * z / 2) / sqrt(2 * M_PI), 1, 0
        for k in range(1, TERMS):
            scale /= k * PER_UNIT
            SERIES[node][k] = scale * hermite
            hermite, before = -z * hermite - (k - 1) * before, hermite


tabulate()


def draw(const uint64_t[::1] key, uint64_t index, double[:, ::1] out):
    """Standard normal values, all from one stream."""
    cdef Stream stream
    with nogil:
        open_stream(&stream, &key[0], index)
        random_standard_normal_fill(&stream.source, out.shape[0] * out.shape[1], &out[0, 0])


def fitted_probabilities(double[:, ::1] x):
    """Replace rows of about unit scale by the normal cdf of their own mean and variance."""
    cdef Py_ssize_t row, i, node, n = x.shape[1]
    cdef double mean, total, rate, t, middle = REACH * PER_UNIT
    cdef const double* c
    with nogil:
        for row in range(x.shape[0]):
            mean = total = 0
            for i in range(n):
                mean += x[row, i]
                total += x[row, i] * x[row, i]
            mean /= n
            rate = <double>PER_UNIT / sqrt((total - n * mean * mean) / (n - 1))
            for i in range(n):
                t = (x[row, i] - mean) * rate
                t = t if t > -middle else -middle
                t = t if t < middle else middle
                node = <Py_ssize_t>(t + middle + 0.5)
                t, c = t - (node - middle), SERIES[node]
                x[row, i] = c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))


cdef inline double moment(
    const double* x, Py_ssize_t n, double rate, double origin, double shift, bint square
) noexcept nogil:
    """The sum of (rate x - origin) - shift, or of its squares, in eight parts that overlap."""
    cdef double parts[8]
    cdef double gap, total = 0
    cdef Py_ssize_t i, j, whole = n - n % 8
    for j in range(8):
        parts[j] = 0
    for i in range(0, whole, 8):
        for j in range(8):
            gap = (rate * x[i + j] - origin) - shift
            parts[j] += gap * gap if square else gap
    for i in range(whole, n):
        gap = (rate * x[i] - origin) - shift
        total += gap * gap if square else gap
    for j in range(8):
        total += parts[j]
    return total


cdef inline double squares(const double* x, Py_ssize_t n, double rate, double mean) noexcept nogil:
    if mean == mean:
        return moment(x, n, rate, rate * mean, 0, True)
    # From one of the values, so that a constant sample gives exactly zero.
    return moment(x, n, rate, rate * x[0], moment(x, n, rate, rate * x[0], 0, False) / n, True)


def root_squares(const double[:, ::1] x, double mean, double[::1] out):
    """The root of each row's sum of squares about `mean`, or about its own if that is NaN."""
    cdef Py_ssize_t row, i, n = x.shape[1]
    cdef double total, size, rate
    cdef int power
    with nogil:
        for row in range(x.shape[0]):
            total, rate = squares(&x[row, 0], n, 1, mean), 1
            if not 1e-280 < total < 1e300:
                size = fabs(mean) if mean == mean else 0
                for i in range(n):
                    size = max(size, fabs(x[row, i]))
                frexp(size, &power)
                rate = ldexp(1, min(-power, 1000))
                total = squares(&x[row, 0], n, rate, mean)
            out[row] = sqrt(total) / rate
