"""The cubic smoothing spline as the smoother of an integrated random walk.

The spline is the posterior mean of a Gaussian process whose state is (value, slope), with a flat
start and the noise q [[d^3/3, d^2/2], [d^2/2, d]] over a gap d, where q = 1 / lam (Wahba 1978).
One information filter runs from each end, and at every knot the two are combined. This is a block
elimination of the band system that never divides by a gap, so ties and near ties need no care.

A filter holds its information matrix J = [[a, -b], [-b, c]], det J, the information vector h, and
g = adj(J) h. Carrying the redundant det J and g leaves only sums of positive terms in the matrix
recursions, which is why no digits are lost. Each vector lane has its own q.
"""

from libc.string cimport memcpy, memset

from estimand._core.vector cimport WIDTH, lane, load, prefetch, splat, store, vec

cdef enum:
    SPAN = 64  # knots between saved states; the others are recomputed, to stay in the cache

LANES = WIDTH
KNOTS_PER_STATE = SPAN
STATE_SIZE = 8 * WIDTH


cdef struct Filter:
    vec a, b, c, det, h0, h1, g0, g1


cdef inline Filter observe_and_move(Filter s, double w, double y, double d, vec q) noexcept nogil:
    cdef double half = d * d / 2, third = half * d * (2.0 / 3)
    cdef vec a = s.a + w, det = s.det + w * s.c, h0 = s.h0 + w * y
    cdef vec g0 = s.g0 + (w * y) * s.c, g1 = s.g1 + w * (y * s.b + s.h1)
    cdef vec q1 = q * d, q2 = q * half, q3 = q * third
    cdef vec scale = 1 / ((1 + a * q3 + s.c * q1) + (s.b * (2 * q2) + det * (q1 * q3 * 0.25)))
    cdef Filter t
    t.a = (a + det * q1) * scale
    t.b = (s.b + a * d + det * q2) * scale
    t.c = (s.c + s.b * (2 * d) + a * (2 * half) + det * q3) * scale
    t.det = det * scale
    t.h0 = (h0 + g0 * q1 + g1 * q2) * scale
    t.h1 = (s.h1 - h0 * d - g0 * q2 - g1 * (q3 * 0.5)) * scale
    t.g0 = (g0 + g1 * d) * scale
    t.g1 = g1 * scale
    return t


cdef class Series:
    """Sorted x with responses and weights, each mapped to (value - centre) * scale on reading."""

    cdef const double[::1] x, y, weights
    cdef double x_scale, y_centre, y_scale
    cdef bint weighted

    def __init__(
        self, const double[::1] x, const double[::1] y, const double[::1] weights, double x_scale,
        double y_centre, double y_scale,
    ):
        self.x, self.y, self.weights, self.weighted = x, y, weights, weights is not None
        self.x_scale, self.y_centre, self.y_scale = x_scale, y_centre, y_scale

    def filter(
        self, const double[::1] noise, int direction, Py_ssize_t count, double[:, ::1] states
    ):
        """Filter `count` knots from the left end (direction 1) or the right (-1).

        Save the state before every SPAN-th knot, and after the last one in the last row.
        """
        cdef Py_ssize_t k, i = 0 if direction > 0 else self.x.shape[0] - 1
        cdef vec q = load(&noise[0])
        cdef Filter s
        with nogil:
            memset(&s, 0, sizeof(Filter))
            for k in range(count):
                if k % SPAN == 0:
                    save(s, &states[k // SPAN, 0])
                s = step(self, s, i, direction, q)
                i += direction
            save(s, &states[states.shape[0] - 1, 0])

    def smooth(
        self, const double[::1] noise, int direction, Py_ssize_t count, const double[:, ::1] states,
        const double[::1] arriving, double[:, ::1] totals, double[:, ::1] knots=None,
        const Py_ssize_t[::1] order=None, double[::1] fitted=None,
    ):
        """Finish the knots of one `filter` call, given the last state of the opposite one.

        `totals` gets the residual sum of squares, the sum of leverages, and the sum of their
        complements. For the first lane, `knots` gets values and slopes (in scaled x, less the
        centre) and `fitted` the values in input order.
        """
        cdef Filter saved[SPAN]
        cdef Filter near, far
        cdef vec q = load(&noise[0]), squares = splat(0), leverage = splat(0), rest = splat(0)
        cdef vec det, g0, g1, c, inverse, residual
        cdef Py_ssize_t block, k, i, length, n = self.x.shape[0]
        cdef Py_ssize_t first = 0 if direction > 0 else n - 1
        cdef double w, y, value, y_unit = 1 / self.y_scale
        cdef bint keep = knots is not None, reorder = order is not None
        with nogil:
            far = restore(&arriving[0])
            for block in range((count - 1) // SPAN, -1, -1):
                length = min(<Py_ssize_t>SPAN, count - block * SPAN)
                near, i = restore(&states[block, 0]), first + direction * block * SPAN
                for k in range(length):
                    saved[k] = near
                    near = step(self, near, i, direction, q)
                    if reorder:
                        prefetch(&fitted[order[i]])
                    i += direction
                for k in range(length - 1, -1, -1):
                    i -= direction
                    near = saved[k]
                    w, y = weight(self, i), response(self, i)
                    # What all other knots say about this one; the far filter's slope is reversed.
                    c = near.c + far.c
                    det = near.det + far.det + near.a * far.c + far.a * near.c + 2 * near.b * far.b
                    g0 = (
                        (near.g0 + near.c * far.h0 - near.b * far.h1)
                        + (far.g0 + far.c * near.h0 - far.b * near.h1)
                    )
                    inverse = 1 / (det + w * c)
                    residual = (y * det - g0) * inverse
                    squares = squares + w * residual * residual
                    leverage = leverage + w * c * inverse
                    if w > 0:
                        rest = rest + det * inverse
                    if keep:
                        g1 = (
                            (near.g1 + near.b * far.h0 - near.a * far.h1)
                            - (far.g1 + far.b * near.h0 - far.a * near.h1)
                            + w * (y * (near.b - far.b) + (near.h1 - far.h1))
                        )
                        value = lane((g0 + (w * y) * c) * inverse, 0) * y_unit
                        knots[i, 0], knots[i, 1] = value, direction * lane(g1 * inverse, 0) * y_unit
                        fitted[order[i] if reorder else i] = self.y_centre + value
                    if i != first:
                        far = step(self, far, i, -direction, q)
            store(&totals[0, 0], squares)
            store(&totals[1, 0], leverage)
            store(&totals[2, 0], rest)


cdef inline void save(Filter s, double* out) noexcept nogil:
    memcpy(out, &s, sizeof(Filter))


cdef inline Filter restore(const double* saved) noexcept nogil:
    cdef Filter s
    memcpy(&s, saved, sizeof(Filter))
    return s


cdef inline double weight(Series series, Py_ssize_t i) noexcept nogil:
    return series.weights[i] if series.weighted else 1


cdef inline double response(Series series, Py_ssize_t i) noexcept nogil:
    return (series.y[i] - series.y_centre) * series.y_scale


cdef inline Filter step(Series series, Filter s, Py_ssize_t i, int direction, vec q) noexcept nogil:
    cdef double gap = (series.x[i + direction] - series.x[i]) * (direction * series.x_scale)
    return observe_and_move(s, weight(series, i), response(series, i), gap, q)


def interpolate(
    const double[::1] x, const double[:, ::1] knots, double x_scale, const double[::1] t,
    const Py_ssize_t[::1] counts, double[::1] out,
):
    """Cubic Hermite pieces between the knots, and straight lines beyond; `counts` x <= each t."""
    cdef Py_ssize_t j, i, n = x.shape[0]
    cdef double gap, u, rise, bulge
    with nogil:
        for j in range(t.shape[0]):
            i = max(counts[j] - 1, 0)
            if counts[j] == 0 or counts[j] == n:
                rise = knots[i, 1] * ((t[j] - x[i]) * x_scale)
                out[j] = knots[i, 0] + (rise if knots[i, 1] != 0 or t[j] != t[j] else 0)
                continue
            gap, rise = x[i + 1] - x[i], knots[i + 1, 0] - knots[i, 0]
            u = (t[j] - x[i]) / gap
            gap *= x_scale
            bulge = (1 - u) * (gap * knots[i, 1] - rise) - u * (gap * knots[i + 1, 1] - rise)
            out[j] = knots[i, 0] + u * (rise + (1 - u) * bulge)
