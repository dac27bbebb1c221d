"""Least-squares residuals and their products with the columns, in twice the working precision."""

from libc.stdlib cimport calloc, free

from estimand._core.vector cimport (
    WIDTH, less, load, load_or, splat, store, store_up_to, sum_lanes, vec, where,
)
from estimand.families._links cimport BLOCK
from estimand.regression._compensated cimport add_exact_product, add_exact_scalars, two_sum
from estimand.regression._design cimport PITCH, DesignKernel, Tile, entry_value, first_entry
from estimand.regression._irls cimport Likelihood, Vectors
from estimand.regression._products cimport add_exact

cdef double ONES[WIDTH]
for _lane in range(WIDTH):
    ONES[_lane] = 1


cdef void add_gradient(
    DesignKernel design, const Tile* tile, const double* high, const double* low, double* lanes,
    double* gradient,
) noexcept nogil:
    """`lanes` holds a vector of sums and one of their errors for each dense column."""
    cdef Py_ssize_t i, j, entry
    cdef vec x, total, error
    for j in range(design.n_dense):
        total, error = load(lanes + 2 * j * WIDTH), splat(0)
        for 0 <= i < tile.size by WIDTH:
            x = load(tile.dense + j * PITCH + i)
            total = add_exact_product(total, x, load(high + i), &error)
            error = error + x * load(low + i)
        store(lanes + 2 * j * WIDTH, total)
        store(lanes + (2 * j + 1) * WIDTH, load(lanes + (2 * j + 1) * WIDTH) + error)
    for i in range(tile.count if design.indices != NULL else 0):
        for entry in range(
            first_entry(design, tile.start + i), first_entry(design, tile.start + i + 1)
        ):
            gradient[design.n_dense + design.indices[entry]] += high[i] * entry_value(design, entry)


cdef double add_residuals(
    DesignKernel design, const Tile* tile, const Vectors* data, const double* coef,
    const double* constant, double* high, double* low, double* fitted,
) noexcept nogil:
    """Leave the weighted residuals in `high` and `low`, and return their sum of squares."""
    cdef Py_ssize_t i, row, left
    cdef vec error, residual, weight, weighted, squares = splat(0)
    for i in range(tile.size):
        high[i], low[i] = constant[0], constant[1]
    add_exact(design, tile, coef, high, low)
    for 0 <= i < tile.size by WIDTH:
        row, left, error = tile.start + i, tile.count - i, load(low + i)
        weighted = load(high + i)
        if data.offset != NULL:
            weighted = two_sum(weighted, load_or(data.offset + row, left, 0), &error)
        store_up_to(fitted + row, left, weighted + error)
        error = -error
        residual = two_sum(load_or(data.y + row, left, 0), -weighted, &error)
        weighted, error = error, splat(0)
        residual = two_sum(residual, weighted, &error)

        if data.weights == NULL:
            weight = load_or(ONES, left, 0)
        else:
            weight = load_or(data.weights + row, left, 0)
        if data.frequencies != NULL:
            weight = weight * load_or(data.frequencies + row, left, 0)
        residual = where(less(splat(0), weight), residual, splat(0))
        error = error * weight
        weighted = add_exact_product(splat(0), weight, residual, &error)
        store(high + i, weighted)
        store(low + i, error)
        squares = squares + weighted * residual
    return sum_lanes(squares)


def sum_residuals(
    Likelihood likelihood, Py_ssize_t first, Py_ssize_t start, Py_ssize_t stop,
    const double[:, ::1] centres, const double[:, ::1] coefs, double[:, ::1] fitted,
    double[:, ::1] out,
):
    """For fits from `first` on, over rows `start` to `stop`, with the columns centred exactly.

    Each row of `out`, which must be zero, gets X'W r, then r'W r, then the raw intercept as the sum
    of two numbers.
    """
    cdef DesignKernel design = likelihood.design
    cdef Py_ssize_t fit, row, j, size = design.size, n_lanes = 2 * design.n_dense * WIDTH
    cdef double high[BLOCK]
    cdef double low[BLOCK]
    cdef double constant[2]
    cdef double total[2]
    cdef double leading[2]
    cdef int k
    cdef Vectors data
    cdef Tile tile
    cdef double* lanes = <double*>calloc(n_lanes + size, sizeof(double))
    if lanes == NULL or design.open(&tile, 0, lanes + n_lanes):
        free(lanes)
        raise MemoryError
    with nogil:
        for fit in range(out.shape[0]):
            data = likelihood.vectors(first + fit)
            tile.which = data.design
            constant[0] = constant[1] = 0
            for j in range(design.n_dense):
                add_exact_scalars(constant, constant + 1, -centres[fit, j], coefs[fit, j])
            for j in range(n_lanes):
                lanes[j] = 0
            for start <= row < stop by BLOCK:
                design.read(&tile, row, min(<Py_ssize_t>BLOCK, stop - row))
                out[fit, size] += add_residuals(
                    design, &tile, &data, &coefs[fit, 0], constant, high, low, &fitted[fit, 0]
                )
                add_gradient(design, &tile, high, low, lanes, &out[fit, 0])

            leading[0] = leading[1] = 0
            for j in range(design.n_dense):
                total[0], total[1] = 0, sum_lanes(load(lanes + (2 * j + 1) * WIDTH))
                for k in range(WIDTH):
                    add_exact_scalars(total, total + 1, lanes[2 * j * WIDTH + k], 1)
                add_exact_scalars(total, total + 1, -centres[fit, j], leading[0])
                out[fit, j] = total[0] + (total[1] - centres[fit, j] * leading[1])
                if j == 0:
                    leading[0], leading[1] = total[0], total[1]
            add_exact_scalars(constant, constant + 1, coefs[fit, 0], 1)
            out[fit, size + 1], out[fit, size + 2] = constant[0], constant[1]
    free(tile.memory)
    free(lanes)


def take_steps(
    const double[:, ::1] sums, const double[:, :, ::1] inverses, const double[:, ::1] centres,
    const double[:] magnitudes, double[:, ::1] coefs, double[:, ::1] raw, double[::1] squares,
):
    """Correct `coefs` from the results of `sum_residuals`; return whether all have settled.

    `raw` gets the coefficients of the uncentred columns, and `squares` the least sum of squares.
    """
    cdef Py_ssize_t fit, i, j, size = coefs.shape[1]
    cdef double step, decrement, shift
    cdef bint settled = True
    for fit in range(coefs.shape[0]):
        decrement = shift = 0
        for i in range(size):
            step = 0
            for j in range(size):
                step += inverses[fit, i, j] * sums[fit, j]
            decrement += step * sums[fit, i]
            shift += step * ((i == 0) - centres[fit, i])
            coefs[fit, i] += step
            raw[fit, i] = coefs[fit, i]
        raw[fit, 0] = sums[fit, size + 1] + (sums[fit, size + 2] + shift)
        squares[fit] = 0 if sums[fit, size] < decrement else sums[fit, size] - decrement
        settled &= not decrement > 1e-26 * sums[fit, size] + 1e-31 * magnitudes[fit]
    return settled
