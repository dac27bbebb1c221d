"""Sums of smoothing kernels. Masses of None are all 1, and no sum is divided by the bandwidth."""

from libc.math cimport INFINITY, NAN, ceil, floor
from libc.stdint cimport int64_t, uint64_t

import numpy as np

from estimand._core.vector cimport (
    WIDTH, as_bits, istore, lane, load_or, splat, store_up_to, sum_lanes, vabs, vec, vexp, vmax,
    vmin,
)

cdef enum:
    PLACE_BITS = 24


cpdef enum Shape:
    GAUSSIAN, EPANECHNIKOV, TRIANGULAR


cdef inline vec height(Shape shape, vec u) noexcept nogil:
    if shape == GAUSSIAN:
        return 0.3989422804014327 * vexp(-0.5 * u * u)
    if shape == EPANECHNIKOV:
        return 0.75 * vmax(1 - u * u, splat(0))
    return vmax(1 - vabs(u), splat(0))


def at_queries(
    Shape shape, double bandwidth, const double[::1] x, const double[::1] masses,
    const double[::1] queries, double[::1] out,
):
    cdef Py_ssize_t i, j, n = x.shape[0]
    cdef bint weighted = masses is not None
    cdef double t, inverse = 1 / bandwidth
    cdef vec total, term
    with nogil:
        for j in range(queries.shape[0]):
            t, total = queries[j], splat(0)
            if not -INFINITY < t < INFINITY:
                out[j] = 0 if t == t else NAN
                continue
            for 0 <= i < n by WIDTH:
                term = height(shape, (load_or(&x[i], n - i, INFINITY) - t) * inverse)
                total += term * load_or(&masses[i], n - i, 0) if weighted else term
            out[j] = sum_lanes(total)


def onto_grid(
    Shape shape, double bandwidth, double reach, const double[::1] x, const double[::1] masses,
    const double[::1] grid, double[::1] out,
):
    """Add each point's kernel to the nodes of an even grid that lie within `reach` of it."""
    cdef Py_ssize_t i, j, first, stop, size = grid.shape[0]
    cdef bint weighted = masses is not None
    cdef double mass, inverse = 1 / bandwidth, rate = (size - 1) / (grid[size - 1] - grid[0])
    cdef vec term
    with nogil:
        for i in range(x.shape[0]):
            mass = masses[i] if weighted else 1
            first = <Py_ssize_t>min(max(floor((x[i] - grid[0] - reach) * rate), 0), size)
            stop = <Py_ssize_t>min(max(ceil((x[i] - grid[0] + reach) * rate) + 1, 0), size)
            for first <= j < stop by WIDTH:
                term = mass * height(shape, (load_or(&grid[j], size - j, 0) - x[i]) * inverse)
                store_up_to(&out[j], size - j, load_or(&out[j], size - j, 0) + term)


def bin_linearly(
    const double[::1] x, const double[::1] masses, double origin, double rate, double offset,
    double[::1] out,
):
    """Share each mass between the two nodes around (x - origin) * rate + offset, if both exist."""
    cdef Py_ssize_t i, node
    cdef double place, last = out.shape[0] - 1
    if masses is None:
        return count_linearly(x, origin, rate, offset, out)
    with nogil:
        for i in range(x.shape[0]):
            place = (x[i] - origin) * rate + offset
            if 0 <= place < last:
                node = <Py_ssize_t>place
                place = (place - node) * masses[i]
                out[node] += masses[i] - place
                out[node + 1] += place


cdef count_linearly(
    const double[::1] x, double origin, double rate, double offset, double[::1] out
):
    """Equal masses take one addition each: a word holds a cell's count above the sum of the places
    within it, which are rounded to PLACE_BITS bits."""
    cdef Py_ssize_t first, start, i, stop, size = out.shape[0], n = x.shape[0]
    cdef uint64_t[::1] cells = np.zeros(size + 1, dtype=np.uint64)
    cdef uint64_t word, one = 1ULL << 44, within = (1ULL << PLACE_BITS) - 1
    cdef uint64_t places[256]
    cdef double moved, unit = within + 1
    # The first and the last cell collect what lies outside. Adding 2^52 leaves a whole number.
    cdef vec lowest = splat(2.0 ** 52), highest = splat(2.0 ** 52 + size * unit), place
    rate, offset = rate * unit, (offset + 1) * unit
    with nogil:
        for 0 <= first < n by 1 << 19:
            stop = min(first + (1 << 19), n)
            for first <= start < stop by 256:
                for 0 <= i < min(256, stop - start) by WIDTH:
                    place = (load_or(&x[start + i], n - start - i, 0) - origin) * rate + offset
                    place = vmin(vmax(place + lowest, lowest), highest)
                    istore(places + i, as_bits(place) - as_bits(lowest))
                for i in range(min(256, stop - start)):
                    word = places[i]
                    cells[word >> PLACE_BITS] += one | (word & within)
            for i in range(1, size):
                moved = <int64_t>(cells[i] & (one - 1)) / unit
                out[i - 1] += <int64_t>(cells[i] >> 44) - moved
                out[i] += moved
                cells[i] = 0


def copy_with_range(const double[::1] x, double[::1] out):
    """Return the least and the largest value, or NaN for both if any value is not finite."""
    cdef Py_ssize_t i, n = x.shape[0]
    cdef double least = x[0], largest = x[0]
    cdef vec value, low = splat(least), high = low, spoiled = splat(0)
    with nogil:
        for 0 <= i < n by WIDTH:
            value = load_or(&x[i], n - i, least)
            store_up_to(&out[i], n - i, value)
            low, high, spoiled = vmin(low, value), vmax(high, value), spoiled + (value - value)
        for i in range(WIDTH):
            least, largest = min(least, lane(low, i)), max(largest, lane(high, i))
    return least + sum_lanes(spoiled), largest + sum_lanes(spoiled)


def space_evenly(double first, double last, double[::1] out):
    cdef Py_ssize_t i, size = out.shape[0]
    cdef double step = (last - first) / (size - 1)
    for i in range(size - 1):
        out[i] = first + i * step
    out[size - 1] = last


def interpolate_cubically(
    const double[::1] nodes, const double[::1] values, const double[::1] grid, double[::1] out
):
    """From the four even nodes around each point of the grid; return the largest of `values`."""
    cdef Py_ssize_t i, j, size = nodes.shape[0]
    cdef double t, peak = 0, rate = (size - 1) / (nodes[size - 1] - nodes[0])
    with nogil:
        for j in range(size):
            peak = max(peak, values[j])
        for i in range(grid.shape[0]):
            t = (grid[i] - nodes[0]) * rate
            j = min(max(<Py_ssize_t>t, 1), size - 3)
            t -= j
            out[i] = max(
                t * (t - 1) * ((t + 1) * values[j + 2] - (t - 2) * values[j - 1]) * (1.0 / 6)
                + (t + 1) * (t - 2) * ((t - 1) * values[j] - t * values[j + 1]) * 0.5,
                0,
            )
    return peak
