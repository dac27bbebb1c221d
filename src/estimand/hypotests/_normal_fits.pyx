"""Normal samples, and their fitted distribution functions, for Lilliefors's simulation."""

from libc.math cimport M_PI, M_SQRT1_2, erfc, exp, sqrt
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
    cdef double mean, squares, rate, t, middle = REACH * PER_UNIT
    cdef const double* c
    with nogil:
        for row in range(x.shape[0]):
            mean = squares = 0
            for i in range(n):
                mean += x[row, i]
                squares += x[row, i] * x[row, i]
            mean /= n
            rate = <double>PER_UNIT / sqrt((squares - n * mean * mean) / (n - 1))
            for i in range(n):
                t = (x[row, i] - mean) * rate
                t = t if t > -middle else -middle
                t = t if t < middle else middle
                node = <Py_ssize_t>(t + middle + 0.5)
                t, c = t - (node - middle), SERIES[node]
                x[row, i] = c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))
