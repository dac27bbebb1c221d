"""Normal scores, variances and autocorrelation times of one quantity's half chains."""

from libc.math cimport NAN, fabs, log, log10
from libc.string cimport memset
from scipy.special.cython_special cimport ndtri

from estimand._core.vector cimport WIDTH, load, load_or, splat, store, sum_lanes, vec

cdef enum:
    TILE = 1024
    SUMS = 8  # accumulators, for lags that lie a vector apart and so share their loads
    STRIDE = WIDTH + WIDTH % 2
    LAGS = SUMS * STRIDE  # in one pass over the draws
    # About this many lags, summed directly, cost as much as a Fourier transform gives all for.
    DIRECT_LAGS = 32 * LAGS


cdef inline double score(
    Py_ssize_t first, Py_ssize_t stop, Py_ssize_t n, double* known
) noexcept nogil:
    """Blom's score of the tied places from `first` up to `stop`. Zeros in `known` get filled."""
    cdef Py_ssize_t doubled = min(first + stop, 2 * n - first - stop)
    if known[doubled] == 0:
        known[doubled] = ndtri((0.5 * doubled + 0.125) / (n + 0.25))
    return known[doubled] if first + stop <= n else -known[doubled]


def normal_scores(
    const double[::1] ordered, const Py_ssize_t[::1] order, double[::1] known, double[::1] out
):
    """`known` has n + 1 entries, at first zero, and may serve any rows of the same length."""
    cdef Py_ssize_t i, first = 0, stop, n = ordered.shape[0]
    cdef double value
    with nogil:
        while first < n:
            stop = first + 1
            while stop < n and ordered[stop] == ordered[first]:
                stop += 1
            value = score(first, stop, n, &known[0])
            for i in range(first, stop):
                out[order[i]] = value
            first = stop


def fold(
    const double[::1] ordered, const Py_ssize_t[::1] order, double[::1] distances,
    Py_ssize_t[::1] new_order,
):
    """Sort an even number of values by distance from their median, by merging the two sides."""
    cdef Py_ssize_t i, n = ordered.shape[0], left = n // 2 - 1, right = n // 2
    cdef double median = ordered[left] / 2 + ordered[right] / 2, below, above
    cdef bint take_left
    with nogil:
        for i in range(n):
            below, above = median - ordered[max(left, 0)], ordered[min(right, n - 1)] - median
            take_left = (right == n) | ((left >= 0) & (below < above))
            distances[i] = below if take_left else above
            new_order[i] = order[right + (left - right) * take_left]
            left, right = left - take_left, right + 1 - take_left


cdef double total(const double* x, Py_ssize_t n, double centre, bint squared) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec term, sums = splat(0)
    for 0 <= i < n by WIDTH:
        term = load_or(x + i, n - i, centre) - centre
        sums = sums + (term * term if squared else term)
    return sum_lanes(sums)


def centre_chains(double[:, ::1] x, bint rescale):
    """Subtract each chain's mean, after any change of units that `rescale` allows.

    Return the pooled estimate of the variance, and the mean variance within chains.
    """
    cdef Py_ssize_t i, chain, n_chains = x.shape[0], n = x.shape[1]
    cdef double* values = &x[0, 0]
    cdef double first, mean, gap, origin = values[0], unit = 0, within = 0, level = 0, between = 0
    with nogil:
        if rescale:
            for i in range(n_chains * n):
                values[i] = values[i] / 2 - origin / 2
                unit = max(unit, fabs(values[i]))
            for i in range(n_chains * n * (unit > 0)):
                values[i] /= unit
        for chain in range(n_chains):
            # Measuring from a draw makes the variance of a constant exactly zero.
            first = x[chain, 0]
            mean = first + total(&x[chain, 0], n, first, False) / n
            for i in range(n):
                values[chain * n + i] -= mean
            within += total(&x[chain, 0], n, 0, True)
            gap = mean - level
            level += gap / (chain + 1)
            between += gap * (mean - level)
    within /= n_chains * (n - 1)
    return within * (n - 1) / n + between / (n_chains - 1), within


cdef void pair_sums(const double[:, ::1] x, Py_ssize_t lag, double* out) noexcept nogil:
    """The sums of x[i] (x[i + l] + x[i + l + 1]) for the even l of LAGS lags from `lag`."""
    cdef Py_ssize_t i, j, k, chain, start, offset, size, left, n = x.shape[1]
    cdef const double* row
    cdef double own[TILE]
    cdef double ahead[TILE + LAGS + WIDTH]
    cdef vec here
    cdef vec sums[SUMS]
    memset(out, 0, LAGS // 2 * sizeof(double))
    for chain in range(x.shape[0]):
        for 0 <= start < n - lag by TILE:
            row, left = &x[chain, start], n - start - lag
            size = (min(left, <Py_ssize_t>TILE) + 4 * WIDTH - 1) // (4 * WIDTH) * (4 * WIDTH)
            for 0 <= i < size by WIDTH:
                store(own + i, load_or(row + i, left - i, 0))
            row += lag
            for 0 <= i < size + LAGS by WIDTH:
                here = load_or(row + i, left - i, 0)
                store(ahead + i, here + load_or(row + i + 1, left - i - 1, 0))
            for 0 <= offset < STRIDE by 2:
                for k in range(SUMS):
                    sums[k] = splat(0)
                for 0 <= i < size by 4 * WIDTH:
                    for j in range(4):
                        for k in range(SUMS):
                            sums[k] = sums[k] + load(own + i + j * WIDTH) * load(
                                ahead + i + offset + (j * WIDTH + k * STRIDE)
                            )
                for k in range(SUMS):
                    out[(offset + k * STRIDE) // 2] += sum_lanes(sums[k])


cdef double lagged_sum(const double[:, ::1] x, Py_ssize_t lag) noexcept nogil:
    cdef Py_ssize_t i, chain, n = x.shape[1] - lag
    cdef vec sums = splat(0)
    for chain in range(x.shape[0]):
        for 0 <= i < n by WIDTH:
            sums = sums + load_or(&x[chain, i], n - i, 0) * load_or(&x[chain, i + lag], n - i, 0)
    return sum_lanes(sums)


def autocorrelation_time(
    const double[:, ::1] x, double pooled, double within, const double[::1] sums
):
    """From Geyer's initial monotone sequence of autocorrelation pairs, for centred chains.

    Without the `sums` of lagged products it forms those it needs, or gives NaN if they are many.
    """
    cdef Py_ssize_t lag = 0, n = x.shape[1], size = x.shape[0] * n, last = max(n - 3, 0) // 2 * 2
    cdef double block[LAGS]
    cdef double both, even, pair = 0, least = 2, time = -1
    cdef bint slow, given = sums is not None
    with nogil:
        while True:
            if not given and lag % LAGS == 0:
                # A geometric decay at the rate so far would still be above 1% at the limit.
                slow = log(pair / 2) * DIRECT_LAGS > -4.6 * lag
                if n > DIRECT_LAGS and (slow or lag > DIRECT_LAGS):
                    time = NAN
                    break
                pair_sums(x, lag, block)
            both = sums[lag] + sums[lag + 1] if given else block[lag % LAGS // 2]
            # The autocorrelation at lag 0 is 1 by definition.
            pair = 2 - (2 * within - both / size - (within / n if lag == 0 else 0)) / pooled
            if lag == last or not pair > 0:
                even = 1 - (within - lagged_sum(x, lag) / size) / pooled if lag else 1
                time = max(time + (even if pair >= 0 else max(even, 0.0)), 1 / log10(size))
                break
            least = min(least, pair)
            time, lag = time + 2 * least, lag + 2
    return time


def shortest_windows(const double[:, ::1] ordered, Py_ssize_t steps, double[:, ::1] ends):
    """For each sorted row, the first of the closest pairs of values that lie `steps` apart."""
    cdef Py_ssize_t i, j, best
    cdef const double* x
    with nogil:
        for j in range(ordered.shape[0]):
            x, best = &ordered[j, 0], 0
            for i in range(ordered.shape[1] - steps):
                if x[i + steps] - x[i] < x[best + steps] - x[best]:
                    best = i
            ends[0, j], ends[1, j] = x[best], x[best + steps]
