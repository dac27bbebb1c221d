# Symmetric positive definite matrices: the lower triangle, by rows that lie `stride` apart.

# Factor in place. Return the smallest ratio of a squared pivot to its diagonal entry, which is
# not positive if the factorisation broke down. `work` has n places.
cdef double cholesky(double* a, Py_ssize_t n, Py_ssize_t stride, double* work) noexcept nogil
cdef void cholesky_solve(const double* a, Py_ssize_t n, Py_ssize_t stride, double* b) noexcept nogil
# Write the whole inverse to `out`, whose rows are n apart.
cdef void cholesky_invert(
    const double* a, Py_ssize_t n, Py_ssize_t stride, double* out
) noexcept nogil

# The inverse of any contiguous square matrix, which is overwritten. False if it is singular.
cdef bint invert(double* a, Py_ssize_t n, double* out, int* pivots) noexcept nogil
