cdef enum:
    BLOCK = 128


cdef struct Block:
    # Rows on their way from linear predictor to likelihood. `size` is a multiple of the vector
    # width. `order` is the highest derivative in eta that is wanted, from 0 to 3.
    double y[BLOCK]
    double eta[BLOCK]
    # Written by the link:
    double mean[BLOCK]
    double slope[BLOCK]
    double curvature[BLOCK]
    double log_mean[BLOCK]
    double log_rest[BLOCK]
    double rest_slope[BLOCK]
    double rest_curvature[BLOCK]
    # Written by the family, for unit weight and dispersion:
    double deviance[BLOCK]  # not finite where eta is outside the model
    double score[BLOCK]
    double expected[BLOCK]  # information
    double observed[BLOCK]  # information
    double expected_slope[BLOCK]
    Py_ssize_t size
    int order


cdef class LinkKernel:
    cdef readonly bint unitless
    cdef public object error

    # eta from mean.
    cdef void forward(self, Block* b) noexcept nogil
    # A family asks for the view that suits the range of its mean, so that tails stay accurate.
    # mean, and its first two derivatives in slope and curvature.
    cdef void on_line(self, Block* b) noexcept nogil
    # mean (NaN unless positive), log_mean, and the derivatives of that in slope and curvature.
    cdef void on_half_line(self, Block* b) noexcept nogil
    # As on the half line; also log_rest = log(1 - mean), and the derivatives of -log_rest.
    cdef void on_unit_interval(self, Block* b) noexcept nogil


cdef int call_python(
    object function, const double* first, const double* second, Py_ssize_t n, double* out
) except -1
