"""Leave-one-out errors of a smoother U diag(1 - rest) U', for many rows of `rest` at once.

A residual, and one less a leverage, are those of least squares plus what shrinkage adds, so that
nothing cancels as the fit comes to interpolate. Both are products of a tile of U with `rest`, and
stay in the cache.
"""

from libc.math cimport NAN
from libc.stdlib cimport free, malloc

from estimand._core.vector cimport WIDTH, less, load, splat, store, sum_lanes, vec, where

cdef enum:
    # A register block is DEPTH vectors of rows by GROUP filters; AVX-512 has twice the registers.
    DEPTH = 3 + WIDTH // 8
    GROUP = 4
    TILE = DEPTH * WIDTH

GRID_MULTIPLE = GROUP


cdef inline void multiply(
    const double* terms, const double* start, const double* rest, Py_ssize_t rank, vec* sums
) noexcept nogil:
    """`start` plus the terms times each of GROUP rows of `rest`."""
    cdef vec columns[DEPTH]
    cdef double factor
    cdef Py_ssize_t j
    cdef int g, d
    for g in range(GROUP):
        for d in range(DEPTH):
            sums[g * DEPTH + d] = load(start + d * WIDTH)
    for j in range(rank):
        for d in range(DEPTH):
            columns[d] = load(terms + j * TILE + d * WIDTH)
        for g in range(GROUP):
            factor = rest[g * rank + j]
            for d in range(DEPTH):
                sums[g * DEPTH + d] = sums[g * DEPTH + d] + factor * columns[d]


cdef void invert_gaps(
    const double* tile, const double* shares, const double* rest, Py_ssize_t rank,
    Py_ssize_t n_grid, bint saturated, double* terms, double* inverse,
) noexcept nogil:
    """The reciprocals of one less the leverages; `shares` are those of the frequencies."""
    cdef double gaps[TILE]
    cdef vec sums[GROUP * DEPTH]
    cdef vec gap, term
    cdef Py_ssize_t i, j, g
    for 0 <= i < TILE by WIDTH:
        gap = splat(1)
        for j in range(rank):
            term = load(tile + j * TILE + i)
            term = term * term * load(shares + i)
            store(terms + j * TILE + i, term)
            gap = gap - term
        store(gaps + i, 1 - load(shares + i) if saturated else gap)
    for 0 <= g < n_grid by GROUP:
        multiply(terms, gaps, rest + g * rank, rank, sums)
        for i in range(GROUP * DEPTH):
            # A row that alone determines a coefficient has no prediction from the others.
            gap = where(less(sums[i], splat(0 if saturated else 1e-12)), splat(NAN), sums[i])
            store(inverse + g * TILE + i * WIDTH, splat(1) / gap)


cdef void add_response(
    const double* tile, double* residuals, const double* scores, const double* rest,
    Py_ssize_t rank, Py_ssize_t n_grid, bint saturated, const double* inverse, double* terms,
    double* out,
) noexcept nogil:
    """`residuals` come in as the responses."""
    cdef vec sums[GROUP * DEPTH]
    cdef vec total, term
    cdef Py_ssize_t i, j, first
    cdef int g, d
    for 0 <= i < TILE by WIDTH:
        total = load(residuals + i)
        for j in range(rank):
            term = scores[j] * load(tile + j * TILE + i)
            store(terms + j * TILE + i, term)
            total = total - term
        store(residuals + i, splat(0) if saturated else total)
    for 0 <= first < n_grid by GROUP:
        multiply(terms, residuals, rest + first * rank, rank, sums)
        for g in range(GROUP):
            total = splat(0)
            for d in range(DEPTH):
                term = sums[g * DEPTH + d] * load(inverse + (first + g) * TILE + d * WIDTH)
                total = total + term * term
            out[first + g] += sum_lanes(total)


def add_squared_errors(
    const double[:, :] basis, const double[:, :] y, const double[::1] counts,
    const double[:, ::1] scores, const double[:, ::1] rest, bint saturated, double[:, ::1] out,
):
    """Add the sum over some rows for each response and each row of `rest`.

    `basis` holds those rows of U, and `counts` how many observations each stands for. `saturated`
    says that U is square. The length of `rest` is a multiple of GRID_MULTIPLE.
    """
    cdef Py_ssize_t i, j, start, response, count, rank = rest.shape[1], n_grid = rest.shape[0]
    cdef double shares[TILE]
    cdef double residuals[TILE]
    cdef void* memory = malloc((2 * rank + n_grid) * TILE * sizeof(double) + 64)
    if memory == NULL:
        raise MemoryError
    cdef double* tile = <double*>((<size_t>memory + 63) & ~<size_t>63)
    cdef double* terms = tile + rank * TILE
    cdef double* inverse = terms + rank * TILE
    with nogil:
        for 0 <= start < basis.shape[0] by TILE:
            count = min(<Py_ssize_t>TILE, basis.shape[0] - start)
            for i in range(TILE):
                shares[i] = 1 / counts[start + i] if i < count and counts[start + i] > 0 else 0
                for j in range(rank):
                    tile[j * TILE + i] = basis[start + i, j] if i < count else 0
            invert_gaps(tile, shares, &rest[0, 0], rank, n_grid, saturated, terms, inverse)
            for response in range(y.shape[0]):
                for i in range(TILE):
                    residuals[i] = y[response, start + i] if i < count else 0
                add_response(
                    tile, residuals, &scores[response, 0], &rest[0, 0], rank, n_grid, saturated,
                    inverse, terms, &out[response, 0],
                )
    free(memory)
