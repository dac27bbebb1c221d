from estimand.families._families cimport FamilyKernel
from estimand.families._links cimport LinkKernel
from estimand.regression._design cimport DesignKernel
from estimand.regression._newton cimport Pass


cdef struct Sweep:
    # One pass over the rows of one fit.
    Pass kind
    bint summary  # instead of `kind`: total the responses
    bint intercept_only
    bint without_information
    Py_ssize_t fit
    Py_ssize_t every  # use one tile in so many
    Py_ssize_t gram_every  # estimate the information from one tile in so many; 0 for all
    double mean_y
    const double* coef
    const double* centre
    double* fitted  # may be NULL
    # The inverse information at coef, for the score and curvature of Jeffreys's prior; or NULL.
    const double* inverse


cdef struct Vectors:
    # One fit's data. All but y may be NULL.
    Py_ssize_t design
    const double* y
    const double* weights
    const double* frequencies
    const double* offset


cdef class Likelihood:
    cdef readonly DesignKernel design
    cdef readonly FamilyKernel family
    cdef readonly LinkKernel link
    cdef readonly bint canonical
    cdef public bint of_proportions
    cdef const double[:, ::1] y, weights, frequencies, offset
    cdef const Py_ssize_t[:, ::1] sources

    cdef Vectors vectors(self, Py_ssize_t fit) noexcept nogil
    # Add rows start to stop to sums laid out as GramProblem's. Return -1 if memory runs out.
    cdef int add_rows(
        self, const Sweep* sweep, Py_ssize_t start, Py_ssize_t stop, double* sums
    ) noexcept nogil
