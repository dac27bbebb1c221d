"""Order statistics and ranks of resamples, from data that were sorted once."""

from libc.math cimport NAN, expm1, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset
from numpy.random.c_distributions cimport (
    binomial_t, random_binomial, random_standard_exponential, random_standard_gamma,
)

import numpy as np

from estimand._core.random cimport Stream, open_stream


def resampled_ranks(
    Py_ssize_t n, Py_ssize_t size, Py_ssize_t rank, const uint64_t[::1] key, uint64_t index,
    Py_ssize_t[::1] low, Py_ssize_t[::1] high,
):
    """Where in the sorted sample order statistics `rank` and `rank + 1` of `size` draws lie.

    No resample is needed: index floor(n U) is uniform, so the order statistics of the indices are
    those of uniforms. The first is a beta variate, and the next the least of those above it.
    """
    cdef Py_ssize_t r, above = size - rank - 1
    cdef double u
    cdef Stream stream
    with nogil:
        open_stream(&stream, &key[0], index)
        for r in range(low.shape[0]):
            u = random_standard_gamma(&stream.source, rank + 1)
            u /= u + random_standard_gamma(&stream.source, above + 1)
            low[r] = min(<Py_ssize_t>(n * u), n - 1)
            if above:
                u -= (1 - u) * expm1(-random_standard_exponential(&stream.source) / above)
            high[r] = min(<Py_ssize_t>(n * u), n - 1)


def stratified_ranks(
    const Py_ssize_t[::1] strata, const Py_ssize_t[::1] n_rows, const Py_ssize_t[::1] sizes,
    const Py_ssize_t[::1] before, Py_ssize_t anchor, Py_ssize_t rank, Py_ssize_t n_ranks,
    const uint64_t[::1] key, uint64_t first, Py_ssize_t[:, :] out,
):
    """`resampled_ranks` for sizes[h] draws from stratum h, which has before[h] rows below `anchor`.

    Binomials say how many draws fall below the anchor. From there each row's count is drawn, given
    those already seen, only until the ranks are reached.
    """
    cdef Py_ssize_t r, h, i, j, step, count, below, passed, n_strata = sizes.shape[0]
    cdef Py_ssize_t[:, ::1] work = np.empty((3, n_strata), dtype=np.intp)
    cdef Py_ssize_t* lower = &work[0, 0]
    cdef Py_ssize_t* draws_left = &work[1, 0]
    cdef Py_ssize_t* rows_left = &work[2, 0]
    cdef binomial_t binomial
    cdef Stream stream
    binomial.has_binomial = 0
    with nogil:
        for r in range(out.shape[1]):
            open_stream(&stream, &key[0], first + r)
            below = 0
            for h in range(n_strata):
                lower[h] = random_binomial(
                    &stream.source, <double>before[h] / n_rows[h], sizes[h], &binomial
                )
                below += lower[h]
            for step in range(-1, 2, 2):
                for h in range(n_strata):
                    draws_left[h] = lower[h] if step < 0 else sizes[h] - lower[h]
                    rows_left[h] = before[h] if step < 0 else n_rows[h] - before[h]
                i, passed = anchor if step < 0 else anchor - 1, below
                for j in range(n_ranks):
                    if step < 0:
                        j = n_ranks - 1 - j
                    if (rank + j < below) != (step < 0):
                        continue
                    while (rank + j < passed) == (step < 0):
                        i += step
                        h = strata[i]
                        count = random_binomial(
                            &stream.source, 1.0 / rows_left[h], draws_left[h], &binomial
                        )
                        draws_left[h] -= count
                        rows_left[h] -= 1
                        passed += step * count
                    out[j, r] = i


def walk(
    const double[:, ::1] ordered, const Py_ssize_t[:, ::1] units, const double[:, ::1] weights,
    Py_ssize_t first_omitted, Py_ssize_t anchor, const double[:, ::1] distances,
    double[:, ::1] reached, double[:, ::1] passed,
):
    """Go from just before position `anchor` over a signed distance, measured in weight.

    Reports the value at which the cumulative weight gets there, and the signed sum of the values on
    the way. Without `weights`, resample r has every unit once but `first_omitted + r`.
    """
    cdef Py_ssize_t problem, r, i, step, n = ordered.shape[1]
    cdef bint weighted = weights is not None
    cdef double left, weight, value, total
    with nogil:
        for problem in range(ordered.shape[0]):
            for r in range(distances.shape[1]):
                step = 1 if distances[problem, r] > 0 else -1
                left, i = step * distances[problem, r], anchor if step > 0 else anchor - 1
                value, total = NAN, 0
                while 0 <= i < n:
                    if weighted:
                        weight = weights[r, units[problem, i]]
                    else:
                        weight = units[problem, i] != first_omitted + r
                    if weight > 0:
                        value = ordered[problem, i]
                        if left > 0:
                            total += min(weight, left) * value
                        if weight > left or (weight == left and step > 0):
                            break
                        left -= weight
                    i += step
                reached[problem, r], passed[problem, r] = value, step * total


cdef inline double centre_ranks(double* totals, Py_ssize_t n, double weight) noexcept nogil:
    """Turn the weight of each distinct value into its centred mid-rank; return their squares."""
    cdef double own, before = -weight / 2, squares = 0
    cdef Py_ssize_t i
    for i in range(n):
        own = totals[i]
        totals[i] = before + own / 2
        squares += own * totals[i] * totals[i]
        before += own
    return squares


def weighted_spearman(
    const Py_ssize_t[:, ::1] x, const Py_ssize_t[:, ::1] y, const double[:, ::1] weights,
    double[:, ::1] out,
):
    """The rank correlation under each row of weights; x and y number their distinct values."""
    cdef Py_ssize_t problem, r, i, n = x.shape[1]
    cdef double[:, ::1] ranks = np.empty((2, n))
    cdef double weight, product, squares
    with nogil:
        for problem in range(x.shape[0]):
            for r in range(weights.shape[0]):
                memset(&ranks[0, 0], 0, 2 * n * sizeof(double))
                weight = product = 0
                for i in range(n):
                    ranks[0, x[problem, i]] += weights[r, i]
                    ranks[1, y[problem, i]] += weights[r, i]
                    weight += weights[r, i]
                squares = centre_ranks(&ranks[0, 0], n, weight)
                squares *= centre_ranks(&ranks[1, 0], n, weight)
                for i in range(n):
                    product += weights[r, i] * ranks[0, x[problem, i]] * ranks[1, y[problem, i]]
                out[problem, r] = product / sqrt(squares)


cdef inline Py_ssize_t count_below(const Py_ssize_t* tree, Py_ssize_t code) noexcept nogil:
    cdef Py_ssize_t count = 0
    while code:
        count, code = count + tree[code], code & (code - 1)
    return count


def concordance(
    const Py_ssize_t[:, ::1] x, const Py_ssize_t[:, ::1] y, const Py_ssize_t[:, ::1] order,
    double[:, ::1] out,
):
    """Add to out[i] the sum over j of sign(x[j] - x[i]) sign(y[j] - y[i]), by a Fenwick tree.

    x and y number their distinct values, and `order` sorts x.
    """
    cdef Py_ssize_t problem, step, first, at, stop, i, row, code, n = x.shape[1]
    cdef Py_ssize_t[::1] tree = np.empty(n + 1, dtype=np.intp)
    with nogil:
        for problem in range(x.shape[0]):
            for step in range(-1, 2, 2):
                memset(&tree[0], 0, (n + 1) * sizeof(Py_ssize_t))
                first, at = 0 if step > 0 else n - 1, 0
                while at < n:
                    stop, code = at, x[problem, order[problem, first + step * at]]
                    while stop < n:
                        row = order[problem, first + step * stop]
                        if x[problem, row] != code:
                            break
                        out[problem, row] += step * (
                            count_below(&tree[0], y[problem, row])
                            + count_below(&tree[0], y[problem, row] + 1) - at
                        )
                        stop += 1
                    for i in range(at, stop):
                        code = y[problem, order[problem, first + step * i]] + 1
                        while code <= n:
                            tree[code] += 1
                            code += code & -code
                    at = stop
