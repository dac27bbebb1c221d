"""Where a quantile lies among the order statistics, and how to find those without sorting.

Ranks count from 0 here. The methods are those of Hyndman and Fan (1996), "Sample quantiles in
statistical packages", and NumPy's four older ones.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, ceil, fabs, floor, isfinite, rint, sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc

from estimand._core.random cimport mix
from estimand._core.vector cimport (
    WIDTH, compress, equal, isplat, istore, isum_lanes, ivec, lane, less, load, load_columns,
    load_or, load_strided, padded, prefetch, splat, store, tally, vec, vmax, vmin,
)

METHODS = (
    "inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf",
    "hazen", "weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher",
    "midpoint", "nearest",
)
RANKS = BY_RANK  # a further method, whose "probabilities" are ranks from 1
SPARE = WIDTH
SHORT = min(LONGEST, 16 * WIDTH)

cdef enum:
    INVERTED_CDF, AVERAGED, CLOSEST, INTERPOLATED, HAZEN, WEIBULL, LINEAR, MEDIAN_UNBIASED
    NORMAL_UNBIASED, LOWER, HIGHER, MIDPOINT, NEAREST, BY_RANK

cdef enum:
    FEW = 32  # values that are ranked directly
    STAGE = 1024
    SAMPLE = 1024
    LONGEST = 128  # row for a sorting network
    EXCHANGES = 1471  # in the network of that length


cdef struct Position:
    # The quantile lies `fraction` of the way from this order statistic to the next.
    Py_ssize_t rank
    double fraction


cdef inline double slack(double size, double precision) noexcept nogil:
    """How far rounding, of the probability and of its product, can move a position."""
    return size * 3 * DBL_EPSILON + min(size * precision / 2, 1e-3)


cdef Position locate(double n, double q, int method, double precision) noexcept nogil:
    cdef double a = 1, b = 1, place, nearest_half
    cdef Position position
    if method == BY_RANK:
        return Position(<Py_ssize_t>min(q, n) - 1, 0)
    if method <= INTERPOLATED:
        a = 0
    elif method == HAZEN:
        a = b = 0.5
    elif method == WEIBULL:
        a = b = 0
    elif method == MEDIAN_UNBIASED:
        a = b = 1.0 / 3
    elif method == NORMAL_UNBIASED:
        a = b = 0.375
    place = q * (n + 1 - a - b) + (a - 1)
    nearest_half = rint(2 * place) / 2
    if fabs(place - nearest_half) <= slack(q * n, precision):
        place = nearest_half

    if method == INVERTED_CDF or method == HIGHER:
        place = ceil(place)
    elif method == AVERAGED:
        place = place + 0.5 if place == floor(place) else ceil(place)
    elif method == CLOSEST:
        place = rint(place + 1) - 1
    elif method == LOWER:
        place = floor(place)
    elif method == MIDPOINT:
        place = (floor(place) + ceil(place)) / 2
    elif method == NEAREST:
        place = rint(place)
    place = min(max(place, 0.0), n - 1)
    position.rank = <Py_ssize_t>place
    position.fraction = place - position.rank
    return position


cdef inline double blend(double low, double high, double fraction) noexcept nogil:
    cdef double gap = high - low
    if fraction == 0 or low == high:
        return low
    if not isfinite(gap):
        return (1 - fraction) * low + fraction * high
    return low + fraction * gap if fraction < 0.5 else high - (1 - fraction) * gap


def positions(
    Py_ssize_t n, const double[::1] q, int method, double precision, Py_ssize_t[::1] ranks,
    double[::1] fractions,
):
    cdef Py_ssize_t j
    cdef Position position
    for j in range(q.shape[0]):
        position = locate(n, q[j], method, precision)
        ranks[j], fractions[j] = position.rank, position.fraction


def interpolate(
    const double[::1] low, const double[::1] high, const double[::1] fractions, double[::1] out
):
    cdef Py_ssize_t j
    for j in range(out.shape[0]):
        out[j] = blend(low[j], high[j], fractions[j])


cdef struct Tally:
    Py_ssize_t below  # x < low
    Py_ssize_t through_low  # x <= low
    Py_ssize_t inside  # low < x < high
    Py_ssize_t through_high  # x <= high
    Py_ssize_t valid  # not NaN


cdef Tally bracket(
    const double* x, Py_ssize_t n, double low, double high, double* inside, Py_ssize_t room
) noexcept nogil:
    """Count around a bracket, and copy what is strictly inside, so that ties cost nothing.

    `inside` has `room` + WIDTH places. If more are inside, they are counted but not all kept.
    """
    cdef double near[STAGE + WIDTH]
    cdef vec v, lows = splat(low), highs = splat(high)
    cdef ivec below = isplat(0), at_low = isplat(0), between = isplat(0)
    cdef Py_ssize_t i, start, count, whole = n - n % WIDTH, kept = 0, n_near = 0, n_below = 0
    for 0 <= start < n by STAGE:
        # Two comparisons settle most values. Ties, NaN and the kept ones are told apart later.
        count = 0
        for start <= i < min(start + STAGE, whole) by WIDTH:
            prefetch(x + i + STAGE)
            v = load(x + i)
            below = tally(below, less(v, lows))
            count += compress(near + count, ~(less(v, lows) | less(highs, v)), v)
        if start + STAGE >= n:
            n_below = isum_lanes(below)
            for i in range(whole, n):
                near[count] = x[i]
                n_below += x[i] < low
                count += not (x[i] < low or x[i] > high)
        n_near += count
        store(near + count, splat(NAN))
        for 0 <= i < count by WIDTH:
            v = load(near + i)
            at_low = tally(at_low, equal(v, lows))
            between = tally(between, equal(v, v))
            kept += compress(inside + min(kept, room), less(v, highs) & less(lows, v), v)
    count = isum_lanes(between)
    return Tally(n_below, n_below + isum_lanes(at_low), kept, n_below + count, n - (n_near - count))


def tally_bracket(const double[::1] x, double low, double high, double[::1] inside):
    """Return the counts (below, through low, inside, through high, not NaN)."""
    cdef Tally t
    with nogil:
        t = bracket(&x[0], x.shape[0], low, high, &inside[0], inside.shape[0] - WIDTH)
    return t.below, t.through_low, t.inside, t.through_high, t.valid


cdef Py_ssize_t sort_few(const double* x, Py_ssize_t n, double* out) noexcept nogil:
    """Sort up to FEW values by counting, without a branch on the data. Drop and uncount NaN."""
    cdef double values[FEW]
    cdef uint64_t places[FEW]
    cdef ivec smaller
    cdef Py_ssize_t i, j, valid = 0
    for i in range(n):
        values[valid] = x[i]
        valid += x[i] == x[i]
        out[i] = -INFINITY
    for i in range(valid, padded(valid)):
        values[i] = INFINITY
    for 0 <= i < valid by WIDTH:
        smaller = isplat(0)
        for j in range(valid):
            smaller = tally(smaller, less(splat(values[j]), load(values + i)))
        istore(places + i, smaller)
    for i in range(valid):
        out[places[i]] = values[i]
    for i in range(1, valid):
        out[i] = max(out[i], out[i - 1])  # tied values all went to the first of their places
    return valid


cdef Py_ssize_t count_valid(const double* x, Py_ssize_t n) noexcept nogil:
    cdef ivec valid = isplat(0)
    cdef vec v
    cdef Py_ssize_t i
    for 0 <= i < n by WIDTH:
        v = load_or(x + i, n - i, NAN)
        valid = tally(valid, equal(v, v))
    return isum_lanes(valid)


cdef inline double pick(const double* x, Py_ssize_t n, Py_ssize_t i) noexcept nogil:
    """The i-th of a fixed pseudo-random sequence of the values."""
    return x[<Py_ssize_t>((mix(<uint64_t>(n * FEW + i)) >> 12) * (n / 2.0**52))]


cdef void rough_bounds(const double* x, Py_ssize_t n, double share, double* ends) noexcept nogil:
    """Two values that probably enclose a quantile."""
    cdef double sample[FEW]
    cdef double ordered[FEW]
    cdef Py_ssize_t i, size = 8 if n < 128 else 16 if n < 512 else FEW
    for i in range(size):
        sample[i] = pick(x, n, i)
    size = sort_few(sample, size, ordered)
    cdef double centre = size * share, margin = 0.5 * sqrt(size)
    ends[0] = ordered[<Py_ssize_t>(centre - margin)] if centre > margin else -INFINITY
    ends[1] = ordered[<Py_ssize_t>(centre + margin)] if centre + margin < size else INFINITY


cdef void close_bounds(const double* x, Py_ssize_t n, double share, double* ends) noexcept nogil:
    """The same from a larger sample, for which a long pass pays."""
    cdef double sample[SAMPLE]
    cdef double work[2 * (SAMPLE + WIDTH)]
    cdef Py_ssize_t i, size = min(n // 64, <Py_ssize_t>SAMPLE)
    for i in range(size):
        sample[i] = pick(x, n, i)
    cdef Py_ssize_t valid = count_valid(sample, size)
    cdef double centre = valid * share, margin = 2.2 * sqrt(centre * (1 - share)) + 2
    ends[0], ends[1] = -INFINITY, INFINITY
    if centre > margin:
        select(sample, size, valid, <Py_ssize_t>(centre - margin), 1, work, size + WIDTH, ends)
    if centre + margin < valid:
        select(sample, size, valid, <Py_ssize_t>(centre + margin), 1, work, size + WIDTH, ends + 1)


cdef bint select(
    const double* x, Py_ssize_t n, Py_ssize_t valid, Py_ssize_t rank, Py_ssize_t count,
    double* work, Py_ssize_t half, double* out,
) noexcept nogil:
    """Find `count` (1 or 2) consecutive order statistics of the `valid` values that are not NaN.

    This is Floyd and Rivest's method: bracket the rank from a sample, keep what is inside, repeat.
    `work` has two halves of `half` >= n + WIDTH places, which take turns. Return False if `valid`
    proves wrong.
    """
    cdef double ordered[FEW]
    cdef double ends[2]
    cdef double low, high
    cdef double* inside = work
    cdef Py_ssize_t i, last
    cdef Tally t
    while n > FEW:
        if n < 16 * SAMPLE:
            rough_bounds(x, n, (rank + 0.5) / valid, ends)
        else:
            close_bounds(x, n, (rank + 0.5) / valid, ends)
        low, high = ends[0], ends[1]
        while True:
            t = bracket(x, n, low, high, inside, n)
            if t.valid != valid:
                return False
            if rank < t.below:
                low, high = -INFINITY, low
            elif rank + count > t.through_high:
                low, high = high, INFINITY
            else:
                break
        last = t.through_low + t.inside
        if rank + count > last and rank + count > t.through_low:
            count -= 1
            out[count] = high
            if count and rank >= last:
                count, out[0] = 0, high
        if count and rank < t.through_low:
            out[0] = low
            out, rank, count = out + 1, rank + 1, count - 1
            if count and rank < t.through_low:
                count, out[0] = 0, low
        if not count:
            return True
        x, n, valid, rank = inside, t.inside, t.inside, rank - t.through_low
        inside = work + half if inside == work else work
    if sort_few(x, n, ordered) != valid:
        return False
    for i in range(count):
        out[i] = ordered[rank + i]
    return True


def of_vector(x, double q, int method):
    """One quantile of a contiguous float64 array that is not empty; NaN if there is a NaN."""
    # A memoryview would cost more than the selection among a hundred values.
    cdef Py_buffer view
    PyObject_GetBuffer(x, &view, PyBUF_SIMPLE)
    cdef Py_ssize_t n = view.len // 8
    cdef Position at = locate(n, q, method, 0)
    cdef double pair[2]
    cdef double* work = <double*>malloc(2 * (n + WIDTH) * sizeof(double))
    cdef bint complete = False, failed = work == NULL
    pair[1] = 0
    if not failed:
        with nogil:
            complete = select(
                <double*>view.buf, n, n, at.rank, 1 + (at.fraction > 0), work, n + WIDTH, pair
            )
            free(work)
    PyBuffer_Release(&view)
    if failed:
        raise MemoryError
    return blend(pair[0], pair[1], at.fraction) if complete else NAN


def of_sorted(const double[::1] x, const double[::1] q, int method, double[::1] out):
    """Return False unless x is free of NaN and every q is a probability."""
    cdef Py_ssize_t j, n = x.shape[0]
    cdef Position at
    for j in range(q.shape[0]):
        if not 0 <= q[j] <= 1:
            return False
        at = locate(n, q[j], method, 0)
        out[j] = blend(x[at.rank], x[at.rank + (at.fraction > 0)], at.fraction)
    return x[n - 1] == x[n - 1]


cdef Py_ssize_t plan_network(Py_ssize_t n, bint* needed, unsigned char* pairs) noexcept nogil:
    """The comparisons of Batcher's merge exchange (Knuth's 5.2.2 M) that reach a needed place.

    They are written to the end of 2 * EXCHANGES places. Return where they start.
    """
    cdef Py_ssize_t i, p, q, r, d, top = 1, count = 0, start = 2 * EXCHANGES
    while 2 * top < n:
        top *= 2
    p = top
    while p:
        q, r, d = top, 0, p
        while d:
            for i in range(n - d):
                if i & p == r:
                    pairs[count], pairs[count + 1], count = i, i + d, count + 2
            q, r, d = q // 2, p, q - p
        p //= 2
    for i in range(count - 2, -1, -2):
        if needed[pairs[i]] or needed[pairs[i + 1]]:
            needed[pairs[i]] = needed[pairs[i + 1]] = True
            start -= 2
            pairs[start], pairs[start + 1] = pairs[i], pairs[i + 1]
    return start


def of_short_rows(
    const double[:, :] rows, const double[::1] q, int method, double precision, double[:, ::1] out
):
    """Quantiles of at least SPARE rows of up to SHORT values, one row to each vector lane.

    Return False on meeting a NaN.
    """
    cdef Py_ssize_t i, j, k, first, start, n = rows.shape[1], count = rows.shape[0]
    cdef Py_ssize_t down = rows.strides[0] // 8, across = rows.strides[1] // 8
    cdef vec held[LONGEST]
    cdef vec a, b
    cdef vec* left
    cdef vec* right
    cdef bint needed[LONGEST]
    cdef unsigned char pairs[2 * EXCHANGES]
    cdef const double* x
    cdef ivec valid
    cdef bint complete = True
    cdef Position* at = <Position*>malloc(q.shape[0] * sizeof(Position))
    if at == NULL:
        raise MemoryError
    with nogil:
        for j in range(n):
            needed[j] = False
        for j in range(q.shape[0]):
            at[j] = locate(n, q[j], method, precision)
            needed[at[j].rank] = needed[at[j].rank + (at[j].fraction > 0)] = True
        start = plan_network(n, needed, pairs)
        for 0 <= i < count by WIDTH:
            first, j, valid = min(i, count - WIDTH), 0, isplat(0)
            x = &rows[first, 0]
            while across == 1 and j + 4 <= n:
                load_columns(x + j, down, held + j)
                j += 4
            for k in range(j, n):
                held[k] = load(x + k * across) if down == 1 else load_strided(x + k * across, down)
            for k in range(n):
                valid = tally(valid, equal(held[k], held[k]))
            if <Py_ssize_t>isum_lanes(valid) < n * WIDTH:
                complete = False
                break
            for start <= k < 2 * EXCHANGES by 2:
                left, right = held + pairs[k], held + pairs[k + 1]
                a, b = left[0], right[0]
                left[0], right[0] = vmin(a, b), vmax(b, a)
            for j in range(q.shape[0]):
                a, b = held[at[j].rank], held[at[j].rank + (at[j].fraction > 0)]
                for k in range(WIDTH):
                    out[first + k, j] = blend(lane(a, k), lane(b, k), at[j].fraction)
        free(at)
    return complete


def of_rows(
    const double[:, ::1] rows, const double[::1] q, int method, double precision, bint omit,
    double[::1] work, double[:, ::1] out,
):
    """Quantiles of each row, by selection in `work` (2 (n + SPARE) places), or of sorted rows if
    that is None. Return the fewest values that any row has which are not NaN."""
    cdef Py_ssize_t i, j, valid, n = rows.shape[1], fewest = n
    cdef bint is_sorted = work is None
    cdef Position at
    cdef double pair[2]
    with nogil:
        for i in range(rows.shape[0]):
            valid = count_valid(&rows[i, 0], n)
            fewest = min(fewest, valid)
            for j in range(q.shape[0]):
                if valid == 0 or (valid < n and not omit):
                    out[i, j] = NAN
                    continue
                at = locate(valid, q[j], method, precision)
                if is_sorted:
                    pair[0], pair[1] = rows[i, at.rank], rows[i, at.rank + (at.fraction > 0)]
                else:
                    pair[1] = 0
                    select(
                        &rows[i, 0], n, valid, at.rank, 1 + (at.fraction > 0), &work[0],
                        n + WIDTH, pair,
                    )
                out[i, j] = blend(pair[0], pair[1], at.fraction)
    return fewest


cdef Py_ssize_t first_above(const double* cumulative, Py_ssize_t n, double level) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = n - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > level:
            high = middle
        else:
            low = middle + 1
    return low


cdef inline Position weighted_position(
    const double* cumulative, Py_ssize_t n, double q, int method, double precision, bint counts,
    Py_ssize_t* high,
) noexcept nogil:
    """With `counts` the weights are frequencies; without, the method must be the inverse ECDF."""
    cdef double total = cumulative[n - 1], level
    cdef Position at = Position(0, 0)
    if counts:
        at = locate(total, q, method, precision)
        level = at.rank
    else:
        level = total * (1 - DBL_EPSILON / 2) if q == 1 else q * total * (1 - slack(1, precision))
    at.rank = first_above(cumulative, n, level)
    high[0] = first_above(cumulative, n, level + 1) if at.fraction > 0 else at.rank
    return at


def weighted_positions(
    const double[:, ::1] cumulative, const double[::1] q, int method, double precision,
    bint counts, Py_ssize_t[:, ::1] low, Py_ssize_t[:, ::1] high, double[:, ::1] fractions,
):
    """The two places in each sorted row that a quantile lies between, from cumulative weights."""
    cdef Py_ssize_t i, j, n = cumulative.shape[1]
    cdef Position at
    with nogil:
        for i in range(cumulative.shape[0]):
            for j in range(q.shape[0]):
                at = weighted_position(
                    &cumulative[i, 0], n, q[j], method, precision, counts, &high[i, j]
                )
                low[i, j], fractions[i, j] = at.rank, at.fraction


def gather_masses(
    const double[::1] mass, const Py_ssize_t[::1] order, bint counts, double[:, ::1] out
):
    """Put the weights in order. Return False unless all are valid, and their sum is ordinary."""
    cdef Py_ssize_t i
    cdef double total = 0
    cdef bint valid = True
    for i in range(mass.shape[0]):
        out[0, i] = mass[order[i]]
        valid &= (mass[i] >= 0) & (not counts or mass[i] == floor(mass[i]))
        total += mass[i]
    return valid and 1e-200 < total < (9e15 if counts else 1e200)


def of_weighted(
    const double[::1] x, const Py_ssize_t[::1] order, const double[:, ::1] cumulative,
    const double[::1] q, int method, double precision, bint counts, double[::1] out,
):
    """The quantiles of one sample, from the order that sorts it. Return False if it has a NaN."""
    cdef Py_ssize_t j, high, n = x.shape[0]
    cdef Position at
    for j in range(q.shape[0]):
        at = weighted_position(&cumulative[0, 0], n, q[j], method, precision, counts, &high)
        out[j] = blend(x[order[at.rank]], x[order[high]], at.fraction)
    return x[order[n - 1]] == x[order[n - 1]]
