from libc.stdint cimport int32_t, int64_t

from estimand.families._links cimport BLOCK

cdef enum:
    # Columns of a tile lie this far apart: a power of two would make them collide in the cache.
    PITCH = BLOCK + 8


cdef struct Column:
    const double* data
    Py_ssize_t row_step
    Py_ssize_t batch_step


cdef struct Tile:
    # Up to BLOCK rows of one design. The dense columns are centred, copied, and padded with zeros.
    Py_ssize_t start
    Py_ssize_t count
    Py_ssize_t size  # count, padded to the vector width
    Py_ssize_t which  # index in the batch
    bint without_gram  # so that the transposed product must fetch the next tile
    const double* centre
    double* dense
    void* memory


cdef class DesignKernel:
    cdef readonly Py_ssize_t n_rows, n_dense, size
    cdef readonly Py_ssize_t stride  # of a Gram matrix: size, padded to a multiple of 4
    cdef Column* columns
    cdef const int32_t* indices
    cdef const int64_t* row_starts
    cdef const double* values
    cdef Py_ssize_t per_row
    cdef const double[::1] indexed_reach
    cdef object owners

    cdef int open(self, Tile* tile, Py_ssize_t which, const double* centre) noexcept nogil
    cdef void choose_centre(self, Py_ssize_t which, double* centre) noexcept nogil
    cdef void read(self, Tile* tile, Py_ssize_t start, Py_ssize_t count) noexcept nogil
    cdef void add_product(self, const Tile* tile, const double* coef, double* out) noexcept nogil
    cdef void add_transposed_product(
        self, const Tile* tile, const double* values, double* out, double* squares
    ) noexcept nogil
    cdef void add_gram(self, const Tile* tile, const double* weights, double* gram) noexcept nogil
    cdef void find_forms(self, const Tile* tile, const double* matrix, double* out) noexcept nogil
    cdef void add_by_group(
        self, const Tile* tile, const double* values, const Py_ssize_t* groups, double* out
    ) noexcept nogil


cdef inline Py_ssize_t first_entry(DesignKernel design, Py_ssize_t row) noexcept nogil:
    return design.row_starts[row] if design.row_starts != NULL else row * design.per_row


cdef inline double entry_value(DesignKernel design, Py_ssize_t entry) noexcept nogil:
    return design.values[entry] if design.values != NULL else 1


cdef inline void load_padded(
    const double* source, Py_ssize_t count, Py_ssize_t size, double fill, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = source[i]
    for i in range(count, size):
        out[i] = fill
