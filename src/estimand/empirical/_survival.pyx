"""Risk sets and product-limit curves."""

from libc.math cimport NAN, sqrt


def split_by_event(const double[::1] time, const double[::1] event, double[::1] out):
    """Put the times of events first in `out` and the others last; return the number of events."""
    cdef Py_ssize_t i, seen, front = 0, back = time.shape[0] - 1
    with nogil:
        for i in range(time.shape[0]):
            # Writing to both ends avoids a branch that no predictor could learn.
            seen = event[i] != 0
            out[front] = out[back] = time[i]
            front, back = front + seen, back - 1 + seen
    return front


def risk_table(
    const double[::1] events, const double[::1] event_counts, const double[::1] censored,
    const double[::1] censored_counts, double total, double[::1] times, double[::1] n_risk,
    double[::1] n_event,
):
    """Merge sorted times into a row for each distinct event time; return the number of rows.

    Counts may be None. A record that is censored at an event's time is still at risk for it.
    """
    cdef Py_ssize_t i, j = 0, row = -1
    cdef bint counted = event_counts is not None
    cdef double count
    with nogil:
        for i in range(events.shape[0]):
            if row < 0 or events[i] != times[row]:
                while j < censored.shape[0] and censored[j] < events[i]:
                    total -= censored_counts[j] if counted else 1
                    j += 1
                row += 1
                times[row], n_risk[row], n_event[row] = events[i], total, 0
            count = event_counts[i] if counted else 1
            n_event[row] += count
            total -= count
    return row + 1


cdef struct Product:
    double level
    double left
    double base
    double base_risk


cdef inline double advance(Product* p, double n_risk, double n_event) noexcept nogil:
    """The factors between two censorings telescope, so rounding builds up only at those."""
    if n_event:
        if n_risk != p.left:
            p.base, p.base_risk = p.level, n_risk
        p.left = n_risk - n_event
        p.level = p.base * (p.left / p.base_risk)
    return p.level


def product_limit(
    const double[::1] n_risk, const double[::1] n_event, double[::1] survival, double[::1] se
):
    """The Kaplan-Meier curve, with Greenwood's standard error."""
    cdef Py_ssize_t j
    cdef double level, total = 0
    cdef Product product = Product(1, -1, 1, 1)
    with nogil:
        for j in range(n_risk.shape[0]):
            level = advance(&product, n_risk[j], n_event[j])
            total += n_event[j] / (n_risk[j] * (n_risk[j] - n_event[j]))
            survival[j] = level
            se[j] = level * sqrt(total) if level else NAN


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
