"""The smoothing spline of order m as the smoother of an m-fold integrated random walk.

The spline is the posterior mean of that process, with a flat start and the noise rate q = 1 / lam
(Wahba 1978). One information filter runs from each end, and at every knot the two are merged. This
is a block elimination of the band system that never divides by a gap, so ties and near ties need no
care. Each vector lane has its own response and q.
"""

from libc.string cimport memcpy, memset

from estimand._core.vector cimport (
    WIDTH, lane, less, load, prefetch, splat, store, vec, vlog, where,
)
from estimand.smoothing._filters cimport (
    Filter1, Filter2, Filter3, merge1, merge2, merge3, move1, move2, move3, observe1, observe2,
    observe3, pull1, pull2, pull3,
)

cdef enum:
    SPAN = 64  # knots between saved states; the others are recomputed, to stay in the cache

LANES = WIDTH

# Weights and lam are both multiplied by this power of two. That changes no digit, and centres the
# range of det J, which for order 3 reaches from the cube of lam to the cube of the total weight.
cdef double LIFT = 2.0 ** 150


cpdef enum Output:
    # The totals are the residual sum of squares, the sum of leverages, that of their complements,
    # and where it is asked for the sum of squared leave-one-out residuals.
    TOTALS
    LEAVE_ONE_OUT
    # Each of these also writes, for every knot:
    FITTED  # the value
    FORCES  # the value, and weight times residual
    VARIANCES  # the posterior variance
    DERIVATIVES  # 2m derivatives in scaled x from the left, then from the right, less the centre
    # Other totals, from one filter alone: the squared innovations, and the log determinant of the
    # restricted likelihood up to a constant.
    LIKELIHOOD


ctypedef fused Filter:
    Filter1
    Filter2
    Filter3


cdef struct Tile:
    vec y[SPAN]
    double w[SPAN]
    double gap[SPAN + 1]  # gap[k] comes before the k-th knot in the direction of travel


cdef class Sweep:
    """Smooth the row `rows[j]` of y at the noise rate `noise[j]`, for every j, in groups of LANES.

    x is sorted. Responses are read as (y - centre) / unit. The results of the two halves of the
    knots go to `totals[half, :, j]`, which has room for whole groups, and to `out[j, place]`.
    """

    cdef const double[::1] x, weights, centres, units, noise
    cdef const double[:, ::1] y
    cdef const Py_ssize_t[::1] rows, places
    cdef double[:, :, ::1] totals, out
    cdef double x_scale
    cdef int order
    cdef Output output
    cdef bint weighted, reordered

    def __init__(
        self, int order, const double[::1] x, double x_scale, const double[:, ::1] y,
        const double[::1] centres, const double[::1] units, const double[::1] weights,
        const Py_ssize_t[::1] rows, const double[::1] noise, Output output,
        double[:, :, ::1] totals, double[:, :, ::1] out, const Py_ssize_t[::1] places,
    ):
        self.order, self.x, self.x_scale, self.y = order, x, x_scale, y
        self.centres, self.units, self.weights = centres, units, weights
        self.rows, self.noise, self.output = rows, noise, output
        self.totals, self.out, self.places = totals, out, places
        self.weighted, self.reordered = weights is not None, places is not None

    def workspace_shape(self):
        """The shape of the `states` that one thread, or one group on two threads, needs."""
        size = (sizeof(Filter1), sizeof(Filter2), sizeof(Filter3))[self.order - 1]
        return 2, self.x.shape[0] // 2 // SPAN + 2, size // sizeof(double)

    def run(
        self, Py_ssize_t start, Py_ssize_t stop, int stage, int stages, double[:, :, ::1] states
    ):
        """Do some consecutive stages of some groups. Stages 0 and 1 filter the two halves, and may
        run at once; so may 2 and 3, which smooth them. LIKELIHOOD has the one stage 0."""
        cdef Py_ssize_t group
        cdef int current
        with nogil:
            for group in range(start, stop):
                for current in range(stage, stage + stages):
                    if self.order == 1:
                        advance(<Filter1*>NULL, self, group * WIDTH, current, states)
                    elif self.order == 2:
                        advance(<Filter2*>NULL, self, group * WIDTH, current, states)
                    else:
                        advance(<Filter3*>NULL, self, group * WIDTH, current, states)


cdef void advance(
    Filter* kind, Sweep sweep, Py_ssize_t first, int stage, double[:, :, ::1] states
) noexcept nogil:
    cdef Py_ssize_t j, n = sweep.x.shape[0], last = states.shape[1] - 1
    cdef int half = stage % 2
    cdef double noise[WIDTH]
    for j in range(WIDTH):
        noise[j] = sweep.noise[min(first + j, sweep.noise.shape[0] - 1)] / LIFT
    if sweep.output == LIKELIHOOD:
        innovate(kind, sweep, first, load(noise))
    elif stage < 2:
        filter_half(
            kind, sweep, first, load(noise), 1 - 2 * half, (n + half) // 2, &states[half, 0, 0],
            &states[half, last, 0],
        )
    else:
        smooth_half(
            kind, sweep, first, load(noise), 1 - 2 * half, (n + half) // 2, &states[half, 0, 0],
            &states[1 - half, last, 0],
        )


cdef void read(
    Sweep sweep, Py_ssize_t first, int direction, Py_ssize_t done, Py_ssize_t length, Tile* tile
) noexcept nogil:
    """Read `length` knots, after the first `done` from one end."""
    cdef Py_ssize_t j, k, row, n = sweep.x.shape[0]
    cdef Py_ssize_t start = done if direction > 0 else n - 1 - done
    cdef Py_ssize_t last = min(first + WIDTH, sweep.rows.shape[0]) - 1
    cdef const double* x = &sweep.x[start]
    cdef const double* y
    cdef double centre, scale = direction * sweep.x_scale
    tile.gap[0] = tile.gap[length] = 0
    for k in range(done == 0, length + (done + length < n)):
        tile.gap[k] = (x[k * direction] - x[(k - 1) * direction]) * scale
    for k in range(length):
        tile.w[k] = LIFT * sweep.weights[start + k * direction] if sweep.weighted else LIFT
    for j in range(last - first + 1):
        row = sweep.rows[first + j]
        y, centre, scale = &sweep.y[row, start], sweep.centres[row], 1 / sweep.units[row]
        if j == 0:
            for k in range(length):
                tile.y[k] = splat((y[k * direction] - centre) * scale)
        elif row != sweep.rows[first]:
            for k in range(length):
                (<double*>tile.y)[k * WIDTH + j] = (y[k * direction] - centre) * scale


cdef void filter_half(
    Filter* kind, Sweep sweep, Py_ssize_t first, vec q, int direction, Py_ssize_t count,
    double* states, double* leaving,
) noexcept nogil:
    """Save the state before every SPAN-th of `count` knots, and the one that leaves the last."""
    cdef Py_ssize_t k, length, done
    cdef Filter s
    cdef Tile tile
    memset(&s, 0, sizeof(s))
    for 0 <= done < count by SPAN:
        length = min(<Py_ssize_t>SPAN, count - done)
        read(sweep, first, direction, done, length, &tile)
        memcpy(<char*>states + done // SPAN * sizeof(s), &s, sizeof(s))
        for k in range(length):
            observe(&s, tile.w[k], tile.y[k])
            move(&s, tile.gap[k + 1], q)
    memcpy(leaving, &s, sizeof(s))


cdef void smooth_half(
    Filter* kind, Sweep sweep, Py_ssize_t first, vec q, int direction, Py_ssize_t count,
    const double* states, const double* arriving,
) noexcept nogil:
    """Finish the knots of one half, given the state that leaves the other."""
    cdef Filter saved[SPAN]
    cdef Filter near, far, others
    cdef Tile tile
    cdef vec results[2][SPAN]
    cdef vec squares = splat(0), leverage = splat(0), rest = splat(0), held_out = splat(0)
    cdef vec y, c, inverse, surprise, residual
    cdef Py_ssize_t block, k, start, length
    cdef Output output = sweep.output
    cdef double w
    memcpy(&far, arriving, sizeof(far))
    for block in range((count + SPAN - 1) // SPAN - 1, -1, -1):
        length = min(<Py_ssize_t>SPAN, count - block * SPAN)
        start = block * SPAN if direction > 0 else sweep.x.shape[0] - 1 - block * SPAN
        read(sweep, first, direction, block * SPAN, length, &tile)
        memcpy(&near, <const char*>states + block * sizeof(near), sizeof(near))
        for k in range(length):
            saved[k] = near
            observe(&near, tile.w[k], tile.y[k])
            move(&near, tile.gap[k + 1], q)
            if sweep.reordered:
                prefetch(&sweep.out[first, sweep.places[start + k * direction], 0])
        for k in range(length - 1, -1, -1):
            w, y = tile.w[k], tile.y[k]
            merge(&saved[k], &far, &others)
            c = cofactor(&others)
            inverse = 1 / (others.det + w * c)
            surprise = y * others.det - others.g[0]
            residual = surprise * inverse
            if w != 0:
                squares = squares + w * residual * residual
                leverage = leverage + w * c * inverse
                rest = rest + others.det * inverse
                if output == LEAVE_ONE_OUT:
                    held_out = held_out + w * (surprise / others.det) * (surprise / others.det)
            if output == VARIANCES:
                results[0][k] = LIFT * c * inverse
            elif output == DERIVATIVES:
                write_derivatives(
                    saved[k], far, w, y, q, sweep, first, start + k * direction, direction
                )
            elif output >= FITTED:
                results[0][k] = (others.g[0] + (w * y) * c) * inverse
                results[1][k] = (w * (1 / LIFT)) * residual
            observe(&far, w, y)
            move(&far, tile.gap[k], q)
        if FITTED <= output <= VARIANCES:
            write(sweep, first, start, direction, length, <const double*>results)
    store(&sweep.totals[direction < 0, 0, first], squares * (1 / LIFT))
    store(&sweep.totals[direction < 0, 1, first], leverage)
    store(&sweep.totals[direction < 0, 2, first], rest)
    store(&sweep.totals[direction < 0, 3, first], held_out * (1 / LIFT))


cdef void write(
    Sweep sweep, Py_ssize_t first, Py_ssize_t start, int direction, Py_ssize_t length,
    const double* results,
) noexcept nogil:
    cdef Py_ssize_t j, k, i, width = sweep.out.shape[2]
    cdef double centre = 0, unit = 1
    cdef double* out
    for j in range(min(<Py_ssize_t>WIDTH, sweep.rows.shape[0] - first)):
        out = &sweep.out[first + j, 0, 0]
        if sweep.output != VARIANCES:
            centre, unit = sweep.centres[sweep.rows[first + j]], sweep.units[sweep.rows[first + j]]
        for k in range(length):
            i = sweep.places[start + k * direction] if sweep.reordered else start + k * direction
            out[i * width] = centre + unit * results[k * WIDTH + j]
            if width == 2:
                out[i * 2 + 1] = unit * results[(SPAN + k) * WIDTH + j]


cdef void write_derivatives(
    Filter near, Filter far, double w, vec y, vec q, Sweep sweep, Py_ssize_t first, Py_ssize_t i,
    int direction,
) noexcept nogil:
    """The derivatives from m on are the pull of the knots on that side, over lam. Differences of
    the states at neighbouring knots would give them too, but not across a small gap."""
    cdef vec derivatives[6]
    cdef vec pulls[3]
    cdef vec inverse
    cdef Filter merged
    cdef int side, place, r, m = sizeof(near.g) // sizeof(vec)
    cdef Py_ssize_t j
    cdef double sign
    merge(&near, &far, &merged)
    observe(&merged, w, y)
    inverse = 1 / merged.det
    for r in range(m):
        derivatives[r] = merged.g[r] * inverse
    for side in range(2):
        place = 0 if direction > 0 else 2 * m
        pull(&far if side else &near, derivatives, pulls)
        for r in range(m):
            derivatives[m + r] = (-q if r % 2 else q) * pulls[m - 1 - r]
        for j in range(min(<Py_ssize_t>WIDTH, sweep.rows.shape[0] - first)):
            sign = sweep.units[sweep.rows[first + j]]
            for r in range(2 * m):
                sweep.out[first + j, i, place + r] = sign * lane(derivatives[r], j)
                sign *= direction
        direction, derivatives[1] = -direction, -derivatives[1]


cdef void innovate(Filter* kind, Sweep sweep, Py_ssize_t first, vec q) noexcept nogil:
    """Knots at the first m - 1 distinct x are not predicted, so their scatter is left out."""
    cdef Py_ssize_t k, length, done, n = sweep.x.shape[0]
    cdef vec before, surprise, term, squares = splat(0), logdet = splat(0), partial
    cdef Filter s
    cdef Tile tile
    memset(&s, 0, sizeof(s))
    for 0 <= done < n by SPAN:
        length, partial = min(<Py_ssize_t>SPAN, n - done), splat(0)
        read(sweep, first, 1, done, length, &tile)
        for k in range(length):
            before, surprise = s.det, tile.y[k] * s.det - s.g[0]
            observe(&s, tile.w[k], tile.y[k])
            term = tile.w[k] * (surprise / before) * (surprise / s.det)
            squares = squares + where(less(splat(0), before), term, splat(0))
            partial = partial - vlog(move(&s, tile.gap[k + 1], q))
        logdet = logdet + partial
    store(&sweep.totals[0, 0, first], squares * (1 / LIFT))
    store(&sweep.totals[0, 1, first], logdet + vlog(s.det))


cdef inline void observe(Filter* s, double w, vec y) noexcept nogil:
    if Filter is Filter1:
        observe1(s, w, y)
    elif Filter is Filter2:
        observe2(s, w, y)
    else:
        observe3(s, w, y)


cdef inline vec move(Filter* s, double d, vec q) noexcept nogil:
    if Filter is Filter1:
        return move1(s, d, q)
    elif Filter is Filter2:
        return move2(s, d, q)
    else:
        return move3(s, d, q)


cdef inline void merge(Filter* near, Filter* far, Filter* s) noexcept nogil:
    if Filter is Filter1:
        merge1(near, far, s)
    elif Filter is Filter2:
        merge2(near, far, s)
    else:
        merge3(near, far, s)


cdef inline void pull(Filter* s, const vec* state, vec* out) noexcept nogil:
    if Filter is Filter1:
        pull1(s, state, out)
    elif Filter is Filter2:
        pull2(s, state, out)
    else:
        pull3(s, state, out)


cdef inline vec cofactor(Filter* s) noexcept nogil:
    """det J times the variance of the value."""
    if Filter is Filter1:
        return splat(1)
    elif Filter is Filter2:
        return s.c
    else:
        return s.A.xx
