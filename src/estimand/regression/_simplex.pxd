cdef struct Crossings:
    # Where along the edge a row's residual reaches zero, the rise in slope there, and the row.
    double* place
    double* rise
    double* row


cdef Py_ssize_t first_to_level(Crossings c, Py_ssize_t count, double descent) noexcept nogil


cdef class Simplex:
    # The problem: X transposed, and vectors that are padded with zeros.
    cdef readonly double[:, ::1] columns
    cdef readonly double[::1] y, weights, linear
    # The vertex. `signs` are those of the residuals, and 0 for basis rows and rows without weight.
    cdef readonly double[::1] coef, signs
    cdef readonly Py_ssize_t[::1] basis
    # Row j of `edges` changes basis row j's fit by 1 and no other's. `pull` is minus the gradient
    # of the objective without the basis rows.
    cdef double[:, ::1] edges, matrix, work
    cdef double[::1] residuals, pull
    cdef int[::1] pivots
    cdef double q, reach

    cdef void start(self) noexcept nogil
    cdef bint refresh(self) noexcept nogil
    cdef Py_ssize_t run(self, double tolerance) noexcept nogil
    cdef double pull_along(self, Py_ssize_t j, double* length) noexcept nogil
    cdef double descent(self, Py_ssize_t j, double pull) noexcept nogil
    cdef Py_ssize_t steepest_edge(self, double tolerance) noexcept nogil
    cdef void find_rates(self, Py_ssize_t j, double direction) noexcept nogil
    cdef Py_ssize_t search(self, Crossings c, double descent, double noise) noexcept nogil
    cdef void add_row(self, Py_ssize_t row, double multiple) noexcept nogil
    cdef void exchange(
        self, Py_ssize_t j, double direction, Crossings c, Py_ssize_t found
    ) noexcept nogil
