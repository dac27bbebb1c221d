"""Step functions, risk sets and product-limit curves."""

from libc.math cimport NAN, sqrt


def all_finite(const double[::1] values):
    cdef Py_ssize_t i
    cdef int spoiled = 0
    with nogil:
        for i in range(values.shape[0]):
            spoiled |= values[i] - values[i] != 0
    return not spoiled


def split_by_event(const double[::1] time, const unsigned char[::1] event, double[::1] out):
    """Put the times of events first in `out` and the others last; return the number of events."""
    cdef Py_ssize_t i, seen, front = 0, back = time.shape[0] - 1
    with nogil:
        for i in range(time.shape[0]):
            # Writing to both ends avoids a branch that no predictor could learn.
            seen = event[i] != 0
            out[front] = out[back] = time[i]
            front, back = front + seen, back - 1 + seen
    return front


def step_values(
    const double[::1] values, double before, const double[::1] queries,
    const Py_ssize_t[::1] passed, double[::1] out,
):
    """A step function at queries, each of which has passed so many of its steps."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(queries.shape[0]):
            if queries[i] != queries[i]:
                out[i] = NAN
            else:
                out[i] = values[passed[i] - 1] if passed[i] else before


def shares_at(
    const double[::1] cumulative, double n, const double[::1] queries, const Py_ssize_t[::1] passed,
    double[::1] out,
):
    """An ECDF, likewise. Without `cumulative` weights, each of its n steps counts once."""
    cdef Py_ssize_t i
    cdef bint weighted = cumulative is not None
    cdef double below, total = cumulative[cumulative.shape[0] - 1] if weighted else n
    with nogil:
        for i in range(queries.shape[0]):
            below = cumulative[passed[i] - 1] if weighted and passed[i] else passed[i]
            out[i] = below / total if queries[i] == queries[i] else NAN


cdef struct Product:
    double level
    double left
    double base
    double base_risk


cdef inline double advance(Product* p, double n_risk, double n_event) noexcept nogil:
    """The factors between two censorings telescope, so rounding builds up only at those."""
    cdef bint unbroken = n_risk == p.left
    if n_event:
        p.base = p.base if unbroken else p.level
        p.base_risk = p.base_risk if unbroken else n_risk
        p.left = n_risk - n_event
        p.level = p.base * (p.left / p.base_risk)
    return p.level


def product_limit(
    double[::1] times, Py_ssize_t n_events, const Py_ssize_t[::1] counts, Py_ssize_t total,
    Py_ssize_t[:, ::1] sets, double[:, ::1] curve,
):
    """`times` holds the sorted events and then the sorted others, and `counts` may be None.

    Move the distinct event times to the front and return their number. For each, `sets` gets those
    at risk and those who fail, and `curve` the estimate and Greenwood's standard error.
    """
    cdef Py_ssize_t i = 0, j = n_events, row = 0, failed, passed, n = times.shape[0]
    cdef bint counted = counts is not None
    cdef double time, level, greenwood = 0
    cdef Product product = Product(1, -1, 1, 1)
    with nogil:
        while i < n_events:
            time, failed = times[i], 0
            # A record that is censored at an event's time is still at risk for it.
            while not counted and j + 4 <= n:
                passed = (
                    <int>(times[j] < time) + <int>(times[j + 1] < time)
                    + <int>(times[j + 2] < time) + <int>(times[j + 3] < time)
                )
                j, total = j + passed, total - passed
                if passed < 4:
                    break
            while j < n and times[j] < time:
                j, total = j + 1, total - (counts[j] if counted else 1)
            while i < n_events and times[i] == time:
                i, failed = i + 1, failed + (counts[i] if counted else 1)
            level = advance(&product, total, failed)
            greenwood += failed / (<double>total * (total - failed))
            times[row], sets[0, row], sets[1, row] = time, total, failed
            curve[0, row], curve[1, row] = level, level * sqrt(greenwood) if level else NAN
            row, total = row + 1, total - failed
    return row


def product_limits(const double[:, ::1] cells, double total, double[:, ::1] out):
    """A curve for each row of counts: censored, events, censored, ..., in order of time."""
    cdef Py_ssize_t row, j
    cdef double n_risk
    cdef Product product
    with nogil:
        for row in range(out.shape[0]):
            product, n_risk = Product(1, -1, 1, 1), total
            for j in range(out.shape[1]):
                n_risk -= cells[row, 2 * j]
                out[row, j] = advance(&product, n_risk, cells[row, 2 * j + 1])
                n_risk -= cells[row, 2 * j + 1]
