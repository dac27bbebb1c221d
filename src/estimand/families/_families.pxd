from estimand.families._links cimport Block, LinkKernel


cdef class FamilyKernel:
    # Iterations start from means this share of the way from each response to their average.
    cdef double shrinkage
    cdef public object error

    # From y and eta to the deviance and its derivatives.
    cdef void evaluate(self, LinkKernel link, Block* b) noexcept nogil
    # Replace `deviance` by the term of the saturated log-likelihood that is free of the dispersion.
    cdef void saturate(self, Block* b, const double* weights) noexcept nogil


cdef class NegativeBinomial(FamilyKernel):
    cdef double theta
