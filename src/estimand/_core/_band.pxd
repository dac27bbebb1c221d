# Other packages compile against these through estimand/backend.pxd: keep their signatures.
#
# A band matrix of n rows is n * width numbers. Entry [j * width + k] is (j, j + k) of a symmetric
# matrix A or of its upper factor R, with A = R'R; places beyond the matrix must be zero.
# Right-hand sides are n * columns numbers, row by row. Nothing is checked or allocated.

# Replace A by R. Return the first column without a positive pivot, or -1.
cdef Py_ssize_t band_cholesky(double* a, Py_ssize_t n, Py_ssize_t width) noexcept nogil

# Solve R x = b, or R'x = b, in place.
cdef void band_substitute(
    const double* r, Py_ssize_t n, Py_ssize_t width, double* b, Py_ssize_t columns, bint transposed
) noexcept nogil

# Write the band of the inverse of A to `out`. `work` has room for width * width numbers.
cdef void band_inverse(
    const double* r, Py_ssize_t n, Py_ssize_t width, double* out, double* work
) noexcept nogil

# Fold one row of a least-squares problem into R and `rotated`, which begin as zeros. `row` has
# `width` entries from column `start`, which must not fall from one call to the next. It is
# overwritten, and its responses `y` become what they add to the residual. At the end,
# R coef = rotated.
cdef void band_add_row(
    double* r, Py_ssize_t n, Py_ssize_t width, double* rotated, Py_ssize_t columns,
    double* row, Py_ssize_t start, double* y,
) noexcept nogil
