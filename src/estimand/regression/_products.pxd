from estimand.regression._design cimport DesignKernel, Tile


cdef void add_exact(
    DesignKernel design, const Tile* tile, const double* coef, double* high, double* low
) noexcept nogil
