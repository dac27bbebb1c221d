"""Counts, means and the sum of squares within the cells of a layout."""

import numpy as np


cdef inline void add(double* pair, double value) noexcept nogil:
    """Knuth's two-sum: the second of the pair collects what rounding takes from the first."""
    cdef double total = pair[0] + value, taken = total - pair[0]
    pair[1] += (pair[0] - (total - taken)) + (value - taken)
    pair[0] = total


def cell_moments(
    const double[::1] y, const Py_ssize_t[::1] cells, double[::1] counts, double[::1] means
):
    """Fill in the counts and the means less y[0]; return the sum of squares within cells.

    Each cell is summed about one of its own values, so that a constant one gives exactly zero.
    """
    cdef Py_ssize_t i, c
    cdef double[:, ::1] work = np.zeros((counts.shape[0], 3))
    cdef double gap
    cdef double squares[2]
    squares[0] = squares[1] = 0
    with nogil:
        for i in range(y.shape[0]):
            c = cells[i]
            if counts[c] == 0:
                work[c, 2] = y[i]
            counts[c] += 1
            add(&work[c, 0], y[i] - work[c, 2])
        for c in range(counts.shape[0]):
            if counts[c]:
                work[c, 0] = (work[c, 0] + work[c, 1]) / counts[c]
                means[c] = (work[c, 2] - y[0]) + work[c, 0]
        for i in range(y.shape[0]):
            gap = (y[i] - work[cells[i], 2]) - work[cells[i], 0]
            add(squares, gap * gap)
    return squares[0] + squares[1]


def first_rows(const Py_ssize_t[::1] codes, Py_ssize_t[::1] first):
    """Replace each -1 in `first` by the first row that has its code, if one does."""
    cdef Py_ssize_t i, missing = first.shape[0]
    with nogil:
        for i in range(codes.shape[0]):
            if first[codes[i]] < 0:
                first[codes[i]], missing = i, missing - 1
                if not missing:
                    break
