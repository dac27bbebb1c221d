"""Operations on a range of a design's rows, for Python code to run in parallel."""

from libc.stdlib cimport free
from libc.string cimport memcpy

import numpy as np

from estimand._core.vector cimport WIDTH, load, splat, store, vec
from estimand.families._links cimport BLOCK
from estimand.regression._compensated cimport add_exact_product, add_exact_scalars
from estimand.regression._design cimport (
    PITCH, DesignKernel, Tile, entry_value, first_entry, load_padded,
)


cdef void add_exact(
    DesignKernel design, const Tile* tile, const double* coef, double* high, double* low
) noexcept nogil:
    """Add the tile times `coef` to high + low."""
    cdef Py_ssize_t i, j, entry, row = tile.start
    cdef vec total, error
    for j in range(design.n_dense):
        if coef[j] == 0:
            continue
        for 0 <= i < tile.size by WIDTH:
            error = load(low + i)
            total = add_exact_product(
                load(high + i), splat(coef[j]), load(tile.dense + j * PITCH + i), &error
            )
            store(high + i, total)
            store(low + i, error)
    if design.indices != NULL:
        for i in range(tile.count):
            for entry in range(
                first_entry(design, row + i), first_entry(design, row + i + 1)
            ):
                add_exact_scalars(
                    high + i, low + i, coef[design.n_dense + design.indices[entry]],
                    entry_value(design, entry),
                )


def batch_product(
    DesignKernel design, const Py_ssize_t[::1] which, const double[:, ::1] centres,
    const double[:, ::1] coefs, Py_ssize_t start, Py_ssize_t stop, double[:, ::1] out,
):
    """Rows `start` to `stop` of each chosen design, less its centre, times its coefficients."""
    cdef Rows rows = Rows(design, 0, centres[0], start, stop)
    cdef Py_ssize_t i
    with nogil:
        for i in range(which.shape[0]):
            rows.tile.which, rows.tile.centre = which[i], &centres[i, 0]
            rows.multiply(&coefs[i, 0], False, &out[i, 0])


def mirrored(const double[:, :] lower):
    """The symmetric matrix that has this lower triangle."""
    result = np.empty((lower.shape[0], lower.shape[0]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i, j
    for i in range(lower.shape[0]):
        for j in range(i + 1):
            out[i, j] = out[j, i] = lower[i, j]
    return result


cdef class Rows:
    """Rows `start` to `stop` of design `which`. Vectors passed in cover all of its rows."""

    cdef DesignKernel design
    cdef const double[::1] centre
    cdef Py_ssize_t start, stop
    cdef Tile tile

    def __init__(
        self, DesignKernel design, Py_ssize_t which, const double[::1] centre, Py_ssize_t start,
        Py_ssize_t stop,
    ):
        self.design, self.centre, self.start, self.stop = design, centre, start, stop
        if design.open(&self.tile, which, &centre[0]):
            raise MemoryError

    def __dealloc__(self):
        free(self.tile.memory)

    cdef Py_ssize_t read(self, Py_ssize_t row) noexcept nogil:
        self.design.read(&self.tile, row, min(<Py_ssize_t>BLOCK, self.stop - row))
        return self.tile.count

    cdef void multiply(self, const double* coef, bint exact, double* out) noexcept nogil:
        cdef double high[BLOCK]
        cdef double low[BLOCK]
        cdef Py_ssize_t i, row, count
        for self.start <= row < self.stop by BLOCK:
            count = self.read(row)
            for i in range(self.tile.size):
                high[i] = low[i] = 0
            if exact:
                add_exact(self.design, &self.tile, coef, high, low)
            else:
                self.design.add_product(&self.tile, coef, high)
            for i in range(count):
                out[row + i] = high[i] + low[i]

    def product(self, const double[::1] coef, bint exact, double[::1] out):
        """X coef; if `exact`, accumulated in twice the working precision."""
        with nogil:
            self.multiply(&coef[0], exact, &out[0])

    def transposed_product(self, const double[::1] values):
        cdef double block[BLOCK]
        cdef Py_ssize_t row, count
        result = np.zeros((2, self.design.stride))
        cdef double[:, ::1] out = result
        with nogil:
            for self.start <= row < self.stop by BLOCK:
                count = self.read(row)
                load_padded(&values[row], count, self.tile.size, 0, block)
                self.design.add_transposed_product(&self.tile, block, &out[0, 0], &out[1, 0])
        return result[0, :self.design.size]

    def gram(self, const double[::1] weights):
        """X' diag(weights) X; only its lower triangle is meaningful."""
        cdef double block[BLOCK]
        cdef Py_ssize_t row, count
        result = np.zeros((self.design.stride, self.design.stride))
        cdef double[:, ::1] out = result
        with nogil:
            for self.start <= row < self.stop by BLOCK:
                count = self.read(row)
                load_padded(&weights[row], count, self.tile.size, 0, block)
                self.design.add_gram(&self.tile, block, &out[0, 0])
        return result[:self.design.size, :self.design.size]

    def quadratic_forms(self, const double[:, ::1] matrix, double[::1] out):
        """x' matrix x for each row x, for a symmetric matrix."""
        cdef double forms[BLOCK]
        cdef Py_ssize_t row, count
        with nogil:
            for self.start <= row < self.stop by BLOCK:
                count = self.read(row)
                self.design.find_forms(&self.tile, &matrix[0, 0], forms)
                memcpy(&out[row], forms, count * sizeof(double))

    def add_by_group(
        self, const double[::1] values, const Py_ssize_t[::1] groups, double[:, ::1] out
    ):
        """Add each row, times its value, to the row of `out` that its group names."""
        cdef Py_ssize_t row
        with nogil:
            for self.start <= row < self.stop by BLOCK:
                self.read(row)
                self.design.add_by_group(&self.tile, &values[row], &groups[row], &out[0, 0])
