from estimand._core.random cimport Stream


cdef class Transition:
    # The exception behind a NaN from `propose`.
    cdef public object error
    # Whether the last proposal was drawn from a full conditional law, and so needs no test.
    cdef bint exact

    # Write a proposal y, and return log q(y -> x) - log q(x -> y).
    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil
    # Hear the probability with which it was to be accepted, and whether it was.
    cdef void learn(self, double probability, bint accepted) noexcept nogil
