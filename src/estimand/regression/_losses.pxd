cdef class LossKernel:
    cdef readonly object error
    cdef object function
    cdef int shape
    cdef double k

    # The loss, measured from zero, and its two derivatives. Return -1 after setting `error`.
    cdef int evaluate(
        self, const double* u, Py_ssize_t n, double* rho, double* psi, double* curvature
    ) noexcept nogil


# The scale of the residuals of a fit at the given scale; NaN if that fails.
ctypedef double (*Rescale)(void* context, double scale) noexcept nogil

cdef double settle(Rescale rescale, void* context, double scale, double floor) noexcept nogil
cdef double huber_factor(
    const double* psi, const double* curvature, const double* counts, Py_ssize_t n, double rank
) noexcept nogil
