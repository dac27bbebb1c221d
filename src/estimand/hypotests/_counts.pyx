"""Pearson's and the likelihood-ratio statistic of tables of counts."""

from libc.math cimport INFINITY, M_2_SQRTPI, NAN, erfc, exp, sqrt
from scipy.special.cython_special cimport chdtrc

import numpy as np

from estimand._core.vector cimport (
    WIDTH, any_lane, at_most, equal, lane, less, load, load_or, splat, sum_lanes, vec, vmin, where,
)
from estimand.families._sampling_laws cimport count_divergence


cdef struct Tally:
    double statistic
    double cells
    double least


cdef inline void add_row(
    Tally* tally, const double* counts, const double* shares, Py_ssize_t stride, Py_ssize_t size,
    double scale, bint pearson,
) noexcept nogil:
    """Cells that expect nothing are not counted, but an observation in one is impossible."""
    cdef Py_ssize_t j, first, start, stop, cells = 0
    cdef vec means, gaps, totals, lowest
    cdef double expected, total, least = tally.least
    # Sums by block keep the digits of a long row.
    for first in range(0, size, 1024):
        total, start, stop = 0, first, min(first + 1024, size)
        if pearson and stop - first >= 2 * WIDTH:
            totals, lowest = splat(0), splat(least)
            while start + WIDTH <= stop:
                means = (load(shares + start) if stride else splat(shares[0])) * scale
                if any_lane(equal(means, splat(0))):
                    break
                gaps, lowest = load(counts + start) - means, vmin(means, lowest)
                totals, start = totals + gaps * gaps / means, start + WIDTH
            total, cells = sum_lanes(totals), cells + (start - first)
            for j in range(WIDTH):
                least = min(least, lane(lowest, j))
        for j in range(start, stop):
            expected = scale * shares[j * stride]
            if expected > 0:
                cells += 1
                least = min(least, expected)
                if pearson:
                    total += (counts[j] - expected) * (counts[j] - expected) / expected
                else:
                    total += 2 * count_divergence(counts[j], expected)
            elif counts[j] > 0:
                total = INFINITY
        tally.statistic += total
    tally.cells += cells
    tally.least = least


cdef inline double sum_of(const double* values, Py_ssize_t size) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t j
    for j in range(0, size - 3, 4):
        a, b, c, d = a + values[j], b + values[j + 1], c + values[j + 2], d + values[j + 3]
    for j in range(size - size % 4, size):
        a += values[j]
    return a + b + c + d


def are_counts(const double[::1] values):
    cdef Py_ssize_t i, n = values.shape[0]
    cdef double rounder = 4503599627370496.0  # 2^52
    cdef vec v, nearest
    cdef bint spoiled = False
    with nogil:
        for 0 <= i < n by WIDTH:
            v = load_or(&values[i], n - i, 0)
            nearest = where(less(v, splat(rounder)), (v + rounder) - rounder, v)
            spoiled |= any_lane(
                ~(equal(nearest, v) & at_most(splat(0), v) & less(v, splat(INFINITY)))
            )
    return not spoiled


def against_shares(
    const double[:, ::1] counts, const double[:, ::1] shares, bint pearson, double[:, ::1] out
):
    """Each row of `out` gets the statistic, its degrees of freedom and the least expected count.
    Either axis of `shares` may have length 1, and then broadcasts."""
    cdef Py_ssize_t i, size = counts.shape[1]
    cdef const double* row
    cdef double n
    cdef Tally tally
    with nogil:
        for i in range(counts.shape[0]):
            tally, n = Tally(0, 0, INFINITY), sum_of(&counts[i, 0], size)
            row = &shares[i if shares.shape[0] > 1 else 0, 0]
            add_row(&tally, &counts[i, 0], row, shares.shape[1] > 1, size, n, pearson)
            out[i, 0] = tally.statistic if n else NAN
            out[i, 1], out[i, 2] = max(tally.cells - 1, 0), tally.least


def against_margins(const double[:, :, ::1] tables, bint pearson, double[:, ::1] out):
    """As `against_shares`, for the independence of the rows and columns that are not empty."""
    cdef Py_ssize_t t, i, j, rows, size = tables.shape[2]
    cdef double[::1] columns = np.empty(size)
    cdef double n, total
    cdef Tally tally
    with nogil:
        for t in range(tables.shape[0]):
            for j in range(size):
                columns[j] = 0
            for i in range(tables.shape[1]):
                for j in range(size):
                    columns[j] += tables[t, i, j]
            tally, rows, n = Tally(0, 0, INFINITY), 0, sum_of(&columns[0], size)
            for i in range(tables.shape[1]):
                total = sum_of(&tables[t, i, 0], size)
                if total:
                    rows += 1
                    add_row(&tally, &tables[t, i, 0], &columns[0], 1, size, total / n, pearson)
            out[t, 0] = tally.statistic if n else NAN
            out[t, 1], out[t, 2] = (rows - 1) * (tally.cells / rows - 1) if n else 0, tally.least


cdef inline double chi_square_tail(double df, double x) noexcept nogil:
    """For few whole degrees of freedom it is a short sum, several times faster than SciPy's."""
    cdef double order = 0, term, total = 0
    if df > 40 or x > 1200:
        return chdtrc(df, x)
    x /= 2
    term = exp(-x)
    if <int>df % 2:
        order, term, total = 0.5, term * sqrt(x) * M_2_SQRTPI, erfc(sqrt(x))
    while 2 * order < df:
        order += 1
        total += term
        term *= x / order
    return min(total, 1)


def find_pvalues(double[:, ::1] out, Py_ssize_t n_fitted, double[::1] pvalues):
    """Take the fitted parameters from the degrees of freedom. With none left the p-value is NaN."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            out[i, 1] = max(out[i, 1] - n_fitted, 0)
            if out[i, 0] == INFINITY:
                pvalues[i] = 0
            elif out[i, 1] and out[i, 0] == out[i, 0]:
                pvalues[i] = chi_square_tail(out[i, 1], out[i, 0])
            else:
                pvalues[i] = NAN
