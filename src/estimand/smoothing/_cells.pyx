"""Polynomials on the cells of a partition: least-squares triangles, evaluation and moments."""

from libc.math cimport fabs, sqrt

import numpy as np

from estimand._core.vector cimport WIDTH, load, load_or, padded, splat, store, sum_lanes, vec, vsqrt

cdef enum:
    TILE = 256


def triangulate(
    const double[::1] x, const double[::1] y, const double[::1] weights,
    const Py_ssize_t[::1] cells, const double[::1] origins, const double[::1] scales,
    double y_centre, double y_scale, bint bernstein, double[:, :, ::1] triangles,
):
    """Fold the rows into each cell's upper triangle, the R of the QR factors of [basis y].

    With u = (x - origin) * scale the basis is u^k, or u^k (1 - u)^(degree - k) if `bernstein`.
    """
    cdef Py_ssize_t n = x.shape[0], n_cells = origins.shape[0], size = triangles.shape[1]
    cdef Py_ssize_t[::1] ends = np.zeros(n_cells + 1, dtype=np.intp)
    cdef double[:, ::1] grouped = np.empty((3, n + 1))
    cdef double[::1] tile = np.empty(size * TILE)
    cdef Py_ssize_t i, k, cell, count, start = 0
    cdef bint weighted = weights is not None, ascending = True
    cdef const double* xs = &x[0]
    cdef const double* ys = &y[0]
    cdef const double* ws = &weights[0] if weighted else xs
    cdef vec u, term, response
    with nogil:
        for i in range(1, n):
            ascending &= cells[i - 1] <= cells[i]
        if ascending:
            for i in range(n):
                ends[cells[i]] = i + 1
        else:
            for i in range(n):
                ends[cells[i] + 1] += 1
            for cell in range(n_cells):
                ends[cell + 1] += ends[cell]
            for i in range(n):
                k = ends[cells[i]]
                ends[cells[i]] = k + 1
                grouped[0, k], grouped[1, k] = xs[i], ys[i]
                if weighted:
                    grouped[2, k] = ws[i]
            xs, ys, ws = &grouped[0, 0], &grouped[1, 0], &grouped[2, 0]

        for cell in range(n_cells):
            while start < ends[cell]:
                count = min(<Py_ssize_t>TILE, ends[cell] - start)
                for 0 <= i < count by WIDTH:
                    u = load_or(xs + start + i, count - i, origins[cell]) - origins[cell]
                    u = u * scales[cell]
                    term = vsqrt(load_or(ws + start + i, count - i, 0)) if weighted else splat(1)
                    response = load_or(ys + start + i, count - i, y_centre) - y_centre
                    store(&tile[(size - 1) * TILE + i], term * (response * y_scale))
                    for k in range(size - 1):
                        store(&tile[k * TILE + i], term)
                        term = term * u
                    if bernstein:
                        term = 1 - u
                        for k in range(size - 3, -1, -1):
                            store(&tile[k * TILE + i], load(&tile[k * TILE + i]) * term)
                            term = term * (1 - u)
                for k in range(size):
                    for i in range(count, padded(count)):
                        tile[k * TILE + i] = 0
                fold(&triangles[cell, 0, 0], size, &tile[0], padded(count))
                start += count


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec sums = splat(0)
    cdef Py_ssize_t i
    for 0 <= i < n by WIDTH:
        sums = sums + load(a + i) * load(b + i)
    return sum_lanes(sums)


cdef void fold(double* triangle, Py_ssize_t size, double* tile, Py_ssize_t count) noexcept nogil:
    """Householder reflections that zero a tile of rows, stored by columns, under a triangle."""
    cdef Py_ssize_t i, j, k
    cdef double squares, top, norm, product, share
    cdef double* pivot
    cdef double* column
    for j in range(size):
        pivot, top = tile + j * TILE, triangle[j * size + j]
        squares = dot(pivot, pivot, count)
        if squares < 1e-300:
            continue
        triangle[j * size + j] = norm = sqrt(top * top + squares)
        for k in range(j + 1, size):
            column = tile + k * TILE
            product = dot(pivot, column, count)
            share = (triangle[j * size + k] + product / (top + norm)) / norm
            triangle[j * size + k] = (top * triangle[j * size + k] + product) / norm
            for 0 <= i < count by WIDTH:
                store(column + i, load(column + i) - share * load(pivot + i))


cdef inline Py_ssize_t locate(
    const double* breaks, Py_ssize_t n, double t, Py_ssize_t guess
) noexcept nogil:
    cdef Py_ssize_t half, low = 0
    if 0 < guess < n and breaks[guess - 1] <= t < breaks[guess]:
        return guess
    while n > 1:
        half = n // 2
        low, n = low + half * (breaks[low + half - 1] <= t), n - half
    return low + (breaks[low] <= t)


def evaluate(
    const double[::1] breaks, const double[:, :, :, ::1] table, const double[::1] levels,
    double x_scale, int order, const double[::1] t, const Py_ssize_t[::1] counts, double[:, :] out,
):
    """A derivative in scaled x, plus a level, by Taylor's formula from the nearer end of the piece.

    `table[row, i, side]` has the derivatives at break i; `counts` breaks are at most each t.
    Without them each t is sought from the place of the last, which suits few or sorted points.
    """
    cdef Py_ssize_t row, i, j, side, count = 0, n = breaks.shape[0]
    cdef int r, size = table.shape[3]
    cdef double h, total
    cdef const double* derivatives
    cdef double reciprocals[32]
    for r in range(32):
        reciprocals[r] = 1.0 / (r + 1)
    with nogil:
        for row in range(table.shape[0]):
            for j in range(t.shape[0]):
                count = locate(&breaks[0], n, t[j], count) if counts is None else counts[j]
                i = min(max(count - 1, 0), n - 1)
                if i < n - 1:
                    i += t[j] - breaks[i] > fabs(breaks[i + 1] - t[j])
                side, h = i < count, (t[j] - breaks[i]) * x_scale
                derivatives, total = &table[row, i, side, 0], 0 if h == h else h
                if size == 4 and order == 0 and h - h == 0:
                    total = derivatives[2] * 0.5 + h * (derivatives[3] * (1.0 / 6))
                    out[row, j] = levels[row] + (derivatives[0] + h * (derivatives[1] + h * total))
                    continue
                for r in range(size - 1, order - 1, -1):
                    # A vanishing term must vanish at an infinite t too.
                    if total != 0:
                        total *= h * reciprocals[r - order] if r < 32 else h / (r - order + 1)
                    total += derivatives[r]
                out[row, j] = levels[row] + total


def moments(
    const double[::1] x, const double[::1] y, const double[::1] weights,
    const Py_ssize_t[::1] cells, double[:, ::1] out,
):
    """For each cell, from zeros: its weight, the means of x and y, and the sum of squares of y.

    The second pass removes the rounding of the first, and leaves the mean of equal values exact.
    """
    cdef Py_ssize_t i, k, cell, n_cells = out.shape[0]
    # Neighbouring rows add to different copies, or sorted rows would each wait for the last.
    cdef Py_ssize_t copies = 4 if x.shape[0] > 64 * n_cells else 1
    cdef double[:, :, ::1] sums = np.zeros((n_cells, copies, 6))
    cdef bint weighted = weights is not None
    cdef double w, residual
    cdef double* own
    with nogil:
        for i in range(x.shape[0]):
            own, w = &sums[cells[i], i & (copies - 1), 0], weights[i] if weighted else 1
            own[0] += w
            own[1] += w * x[i]
            own[2] += w * y[i]
        for cell in range(n_cells):
            for i in range(copies):
                for k in range(3):
                    out[cell, k] += sums[cell, i, k]
            out[cell, 1] /= out[cell, 0]
            out[cell, 2] /= out[cell, 0]
        for i in range(x.shape[0]):
            cell, w = cells[i], weights[i] if weighted else 1
            own, residual = &sums[cell, i & (copies - 1), 3], y[i] - out[cell, 2]
            own[0] += w * (x[i] - out[cell, 1])
            own[1] += w * residual
            own[2] += w * residual * residual
        for cell in range(n_cells):
            own = &sums[cell, 0, 3]
            for i in range(1, copies):
                for k in range(3):
                    own[k] += sums[cell, i, 3 + k]
            residual = own[1] / out[cell, 0]
            out[cell, 1] += own[0] / out[cell, 0]
            out[cell, 2] += residual
            out[cell, 3] = own[2] - own[1] * residual
            if out[cell, 3] <= 1e-10 * own[2]:
                out[cell, 3] = 0


def count_labels(const Py_ssize_t[::1] cells, Py_ssize_t n_cells):
    """`numpy.bincount` without its search for the range, and with copies as in `moments`."""
    result = np.zeros((4, n_cells), dtype=np.intp)
    cdef Py_ssize_t[:, ::1] counts = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(cells.shape[0]):
            counts[i & 3, cells[i]] += 1
    return result.sum(axis=0)
