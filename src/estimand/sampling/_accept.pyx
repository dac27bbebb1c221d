"""The accept-reject decision for a batch of proposals."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t
from numpy.random.c_distributions cimport random_standard_exponential

from estimand._core.random cimport Stream, open_stream


def decide(
    const double[::1] log_target, const double[::1] log_proposal, double log_bound,
    const uint64_t[::1] key, uint64_t index, Py_ssize_t[::1] accepted,
):
    """Write the accepted indices. Return their number, and the index of the point highest above
    the envelope (a NaN before any other), or -1 if there is none."""
    cdef Py_ssize_t i, count = 0, worst = -1
    cdef double excess, highest = 0
    cdef Stream stream
    with nogil:
        open_stream(&stream, &key[0], index)
        for i in range(log_target.shape[0]):
            if log_target[i] == -INFINITY:
                continue
            excess = (log_target[i] - log_proposal[i]) - log_bound
            if excess != excess or excess == INFINITY:
                worst = i
                break
            # An envelope that touches the density may be crossed by rounding alone.
            if excess > highest and excess > 1e-14 * (1 + fabs(log_target[i]) + fabs(log_bound)):
                worst, highest = i, excess
            accepted[count] = i
            count += excess > -random_standard_exponential(&stream.source)
    return count, worst
