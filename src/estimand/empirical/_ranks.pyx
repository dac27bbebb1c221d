"""Kernels that order and rank the rows of an array."""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from estimand._core.vector cimport (
    WIDTH, at_most, equal, isplat, istore, isum_lanes, ivec, less, load, load_or, padded, splat,
    tally, vec,
)

cpdef enum:
    SHORT = 128  # up to this length, comparing all pairs beats sorting
    AVERAGE = 0
    LOWEST = 1
    HIGHEST = 2
    DENSE = 3
    ORDINAL = 4

cdef double[8] LANES = [0, 1, 2, 3, 4, 5, 6, 7]


cdef inline bint holds_nan(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef ivec valid = isplat(0)
    cdef vec v
    for 0 <= i < n by WIDTH:
        v = load_or(x + i, n - i, 0)
        valid = tally(valid, equal(v, v))
    return <Py_ssize_t>isum_lanes(valid) < padded(n)


def any_nan(const double[:, ::1] rows):
    cdef bint found
    with nogil:
        found = holds_nan(&rows[0, 0], rows.shape[0] * rows.shape[1])
    return found


cdef inline void sort_by_counting(
    const double* x, Py_ssize_t n, double* ordered, Py_ssize_t* order
) noexcept nogil:
    """A stable sort of up to SHORT values, none NaN. Each one's place is how many precede it."""
    cdef uint64_t places[SHORT]
    cdef Py_ssize_t i, j
    cdef vec v, other
    cdef ivec before
    for 0 <= i < n by WIDTH:
        v = load_or(x + i, n - i, INFINITY)
        before = isplat(0)
        for j in range(i):
            before = tally(before, at_most(splat(x[j]), v))
        for j in range(i, min(i + WIDTH, n)):
            other = splat(x[j])
            before = tally(
                before, less(other, v) | (equal(other, v) & less(splat(j - i), load(LANES)))
            )
        for j in range(i + WIDTH, n):
            before = tally(before, less(splat(x[j]), v))
        istore(places + i, before)
    for i in range(n):
        ordered[places[i]] = x[i]
        order[places[i]] = i


cdef inline void assign(
    const double* ordered, const Py_ssize_t* order, Py_ssize_t n, int method,
    const double* scores, double* out,
) noexcept nogil:
    cdef Py_ssize_t i, start = 0, stop, runs = 0
    cdef double rank
    while start < n:
        stop = start + 1
        if method != ORDINAL:
            while stop < n and ordered[stop] == ordered[start]:
                stop += 1
        runs += 1
        if scores != NULL:
            rank = 0
            for i in range(start + 1, stop):
                rank += scores[i] - scores[start]
            rank = scores[start] + rank / (stop - start)
        elif method == AVERAGE:
            rank = 0.5 * (start + stop + 1)
        else:
            rank = start + 1 if method == LOWEST else runs if method == DENSE else stop
        out[order[start]] = rank
        for i in range(start + 1, stop):
            out[order[i]] = rank
        start = stop


def sort_short(const double[:, ::1] rows, double[:, ::1] ordered, Py_ssize_t[:, ::1] order):
    """Sort rows of up to SHORT values, none NaN."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(rows.shape[0]):
            sort_by_counting(&rows[row, 0], rows.shape[1], &ordered[row, 0], &order[row, 0])


def rank_short(const double[:, ::1] rows, int method, const double[::1] scores, double[:, ::1] out):
    """`sort_short`, then `rank_sorted`. Return False, with nothing done, if there is a NaN."""
    cdef double ordered[SHORT]
    cdef Py_ssize_t order[SHORT]
    cdef Py_ssize_t row, n = rows.shape[1]
    cdef const double* table = NULL
    if scores is not None:
        table = &scores[0]
    cdef bint complete
    with nogil:
        complete = not holds_nan(&rows[0, 0], rows.shape[0] * n)
        for row in range(rows.shape[0] * complete):
            sort_by_counting(&rows[row, 0], n, ordered, order)
            assign(ordered, order, n, method, table, &out[row, 0])
    return complete


def rank_sorted(
    const double[:, ::1] ordered, const Py_ssize_t[:, ::1] order, int method,
    const double[::1] scores, double[:, ::1] out,
):
    """Write the ranks in the original order; or `scores`, if given, averaged over tied runs."""
    cdef Py_ssize_t row
    cdef const double* table = NULL
    if scores is not None:
        table = &scores[0]
    with nogil:
        for row in range(ordered.shape[0]):
            assign(&ordered[row, 0], &order[row, 0], ordered.shape[1], method, table, &out[row, 0])
