"""Maximum likelihood for masses on ordered points, from observations that are runs of them.

With shares q on the points, masses r = q / cost and R their running sum, observation i has the
probability P = R[stop[i]] - R[start[i]]. Maximising sum(w log P) - n sum(q) over q >= 0 makes the
shares sum to 1 of itself. A cycle is a step of the iterative convex minorant algorithm on R, which
can empty and refill points as EM cannot, and then an EM step (Wellner and Zhan, 1997).
"""

from libc.math cimport INFINITY, NAN, log
from libc.stdlib cimport free, malloc

import numpy as np


cdef Py_ssize_t pool(double* top, double* bottom, Py_ssize_t n, Py_ssize_t* ends) noexcept nogil:
    """Pool neighbours in place until top / bottom increases; return the number of blocks."""
    cdef Py_ssize_t i, blocks = 0
    cdef double a, b
    for i in range(n):
        a, b = top[i], bottom[i]
        while blocks and top[blocks - 1] * b >= a * bottom[blocks - 1]:
            blocks -= 1
            a, b = a + top[blocks], b + bottom[blocks]
        top[blocks], bottom[blocks], ends[blocks] = a, b, i + 1
        blocks += 1
    return blocks


cdef Py_ssize_t keep_vertices(
    const double* x, const double* below, double origin, Py_ssize_t* rows, Py_ssize_t size
) except -1 nogil:
    """Reduce rows to the vertices of their concave majorant, and return how many those are."""
    cdef double* gaps = <double*>malloc(size * (2 * sizeof(double) + sizeof(Py_ssize_t)))
    if gaps == NULL:
        with gil:
            raise MemoryError
    cdef double* rises = gaps + size
    cdef Py_ssize_t* ends = <Py_ssize_t*>(rises + size)
    cdef Py_ssize_t k
    cdef double level = 0
    for k in range(size):
        gaps[k], origin = x[rows[k]] - origin, x[rows[k]]
        rises[k], level = mass_up_to(below, rows[k]) - level, mass_up_to(below, rows[k])
    size = pool(gaps, rises, size, ends)
    for k in range(size):
        rows[k] = rows[ends[k] - 1]
    free(gaps)
    return size


cdef inline double mass_up_to(const double* below, Py_ssize_t row) noexcept nogil:
    return below[row] if below else row + 1


def concave_majorant(const double[::1] x, const double[::1] below, double origin):
    """Knots, slopes (after one unused entry) and heights, for sorted x and cumulative weights."""
    cdef Py_ssize_t i, k, size, start = 0, kept = 0, n = x.shape[0]
    cdef Py_ssize_t stride = 1 if n < 512 else 64, n_coarse = (n + stride - 1) // stride
    cdef Py_ssize_t[::1] work = np.empty(n_coarse + n, dtype=np.intp)
    cdef Py_ssize_t* rows = &work[0]
    cdef const double* sums = NULL
    cdef double left = origin, level = 0, rise, gap
    if below is not None:
        sums = &below[0]
    with nogil:
        for k in range(n_coarse):
            rows[k] = n - 1 - (n_coarse - 1 - k) * stride
        size = keep_vertices(&x[0], sums, origin, rows, n_coarse)
        if stride > 1:
            # Only the few points on or above the majorant of a subsample can be vertices.
            for k in range(size):
                gap, rise = x[rows[k]] - left, mass_up_to(sums, rows[k]) - level
                for i in range(start, rows[k] + 1):
                    rows[n_coarse + kept] = i
                    kept += (mass_up_to(sums, i) - level) * gap >= (x[i] - left) * rise
                start, left, level = rows[k] + 1, x[rows[k]], mass_up_to(sums, rows[k])
            rows += n_coarse
            size = keep_vertices(&x[0], sums, origin, rows, kept)
    result = np.zeros((3, size + 1))
    cdef double[:, ::1] out = result
    out[0, 0], level = origin, 0
    for k in range(size):
        rise, level = mass_up_to(sums, rows[k]) - level, mass_up_to(sums, rows[k])
        out[0, k + 1], out[2, k + 1] = x[rows[k]], level / mass_up_to(sums, n - 1)
        out[1, k + 1] = rise / mass_up_to(sums, n - 1) / (out[0, k + 1] - out[0, k])
    return result


def kinds_of_record(const double[::1] time, const unsigned char[::1] seen, const double[::1] mass):
    """For sorted times: the distinct ones; and each kind's count and run of points, which are
    numbered from the last time back. `seen` and `mass` may be None."""
    cdef Py_ssize_t i = time.shape[0] - 1, n = time.shape[0], point = 0, kinds = 0, event
    cdef bint flagged = seen is not None, counted = mass is not None
    cdef double totals[2]
    cdef double here
    numbers, places = np.empty((2, n)), np.empty((2, n), dtype=np.intp)
    cdef double[:, ::1] out = numbers
    cdef Py_ssize_t[:, ::1] runs = places
    with nogil:
        while i >= 0:
            here, totals[0], totals[1] = time[i], 0, 0
            while i >= 0 and time[i] == here:
                # Nothing lies beyond the last time, so a record censored there ends there.
                totals[not flagged or point == 0 or seen[i]] += mass[i] if counted else 1
                i -= 1
            for event in range(2):
                if totals[event]:
                    out[1, kinds], runs[0, kinds] = totals[event], point * event
                    runs[1, kinds], kinds = point + 1, kinds + 1
            out[0, n - 1 - point], point = here, point + 1
    found = numbers[0, n - point:], numbers[1, :kinds], places[0, :kinds], places[1, :kinds]
    return found if 2 * point > n else tuple([each.copy() for each in found])


cdef class Runs:
    """The observations and the room to work on them, for one thread."""

    cdef const Py_ssize_t[::1] start, stop
    cdef const double[::1] cost
    cdef double[::1] mass, running, chance, slope, bend, change
    cdef Py_ssize_t[::1] ends
    cdef Py_ssize_t size

    def __init__(
        self, const Py_ssize_t[::1] start, const Py_ssize_t[::1] stop, const double[::1] cost
    ):
        self.start, self.stop, self.cost, self.size = start, stop, cost, cost.shape[0]
        self.mass, self.running, self.slope, self.bend, self.change = np.zeros((5, self.size + 1))
        self.chance = np.empty(start.shape[0])
        self.ends = np.empty(self.size, dtype=np.intp)

    cdef bint find_chances(self, const double* q, const double* w) noexcept nogil:
        """Whether q is feasible."""
        cdef Py_ssize_t i, a, b
        cdef bint feasible = True
        for i in range(self.size):
            feasible &= q[i] >= 0
            self.mass[i] = q[i] / self.cost[i]
            self.running[i + 1] = self.running[i] + self.mass[i]
        for i in range(self.start.shape[0]):
            a, b = self.start[i], self.stop[i]
            self.chance[i] = self.mass[a] if b == a + 1 else self.running[b] - self.running[a]
            if w[i] == 0:
                self.chance[i] = INFINITY
            feasible &= self.chance[i] > 0
        return feasible

    cdef double em_step(self, double* q, const double* w, double n) noexcept nogil:
        """Return the largest factor less 1, which bounds the log-likelihood's shortfall over n."""
        cdef Py_ssize_t i, a, b
        cdef double pull, total = 0, largest = 0
        for i in range(self.size + 1):
            self.slope[i] = self.bend[i] = 0
        for i in range(self.start.shape[0]):
            a, b, pull = self.start[i], self.stop[i], w[i] / self.chance[i]
            if b == a + 1:
                self.bend[a] += pull
            else:
                self.slope[b] += pull
                self.slope[a] -= pull
        for i in range(self.size - 1, -1, -1):
            total += self.slope[i + 1]
            pull = max(total + self.bend[i], 0) / (n * self.cost[i])
            q[i] *= pull
            largest = max(largest, pull)
        return largest - 1

    cdef void minorant_step(self, double* q, const double* w, double n) noexcept nogil:
        cdef Py_ssize_t i, a, b, block, blocks, m = self.size
        cdef double pull, level, below = 0, spent = 0, length = 1, gain, loss, u
        for i in range(m):
            self.slope[i + 1] = n * ((self.cost[i + 1] if i + 1 < m else 0) - self.cost[i])
            self.bend[i + 1] = 0
        for i in range(self.start.shape[0]):
            a, b, pull = self.start[i], self.stop[i], w[i] / self.chance[i]
            self.slope[b] += pull
            self.slope[a] -= pull
            pull /= self.chance[i]
            self.bend[b] += pull
            self.bend[a] += pull
        for i in range(1, m + 1):
            self.slope[i] += self.bend[i] * self.running[i]
        blocks = pool(&self.slope[1], &self.bend[1], m, &self.ends[0])
        # From here `mass` is the target of the masses, and `change` the move of their sums.
        a = 0
        for block in range(blocks):
            level = max(self.slope[block + 1] / self.bend[block + 1], below)
            for i in range(a, self.ends[block]):
                self.mass[i], below = level - below, level
                self.change[i + 1] = level - self.running[i + 1]
                spent += n * self.cost[i] * (self.change[i + 1] - self.change[i])
            a = self.ends[block]
        for _ in range(12):
            # A lower bound on each log(1 + u), which keeps its digits however small the step.
            gain, loss = -length * spent, 0
            for i in range(self.start.shape[0]):
                u = self.change[self.stop[i]] - self.change[self.start[i]]
                u *= length / self.chance[i]
                gain += w[i] * u
                loss += w[i] * u * u / (2 * max(min(1 + u, 1), 1e-300))
            if loss < 0.8 * gain:
                for i in range(m):
                    q[i] = (1 - length) * q[i] + length * self.mass[i] * self.cost[i]
                return
            length /= 2

    cdef double cycle(self, double* q, const double* w, double n) noexcept nogil:
        """The chances must be those of q, and are again afterwards."""
        cdef double gap
        self.minorant_step(q, w, n)
        self.find_chances(q, w)
        gap = self.em_step(q, w, n)
        self.find_chances(q, w)
        return gap

    def improve(self, double[::1] q, const double[::1] w, double n, int cycles):
        """Make cycles in place. Return the objective before them, and the last `em_step`'s gap."""
        cdef Py_ssize_t i
        cdef double value = n, gap = NAN
        with nogil:
            if self.find_chances(&q[0], &w[0]):
                for i in range(w.shape[0]):
                    value += w[i] * log(self.chance[i])
                for i in range(self.size):
                    value -= n * q[i]
                for _ in range(cycles):
                    gap = self.cycle(&q[0], &w[0], n)
            else:
                value = NAN
        return value, gap

    def refit(self, double[:, ::1] q, const double[:, ::1] w, double n, double tolerance):
        """Take each row to its maximum; return whether all arrived."""
        cdef Py_ssize_t row, arrived = 0
        with nogil:
            for row in range(q.shape[0]):
                self.find_chances(&q[row, 0], &w[row, 0])
                for _ in range(100_000):
                    if self.cycle(&q[row, 0], &w[row, 0], n) <= tolerance:
                        arrived += 1
                        break
        return arrived == q.shape[0]
