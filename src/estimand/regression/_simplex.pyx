"""The simplex method for quantile regression, with Barrodale and Roberts's long steps.

A vertex fits its `basis` rows exactly. An edge frees one of them and keeps the others; along it
the objective is convex and piecewise linear, so its minimum is a weighted quantile of the places
where residuals change sign. The caller perturbs the responses, so no vertex is degenerate.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt

import numpy as np

from estimand._core._dense cimport invert
from estimand._core.vector cimport (
    WIDTH, compress, less, load, mask, splat, store, sum_lanes, vabs, vec, vmax,
)

cdef enum:
    # Basis entries that are not rows: a coordinate held where it started, and one that no row can
    # move.
    HELD = -1
    IDLE = -2
    PADDING = 4 * WIDTH


cdef inline void swap(Crossings c, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    c.place[i], c.place[j] = c.place[j], c.place[i]
    c.rise[i], c.rise[j] = c.rise[j], c.rise[i]
    c.row[i], c.row[j] = c.row[j], c.row[i]


cdef Py_ssize_t first_to_level(Crossings c, Py_ssize_t count, double descent) noexcept nogil:
    """Arrange the crossings around the one whose rise ends the descent, and return its index."""
    cdef Py_ssize_t i, split, low = 0, high = count
    cdef double pivot, passed
    cdef bint before
    while high > low:
        swap(c, (low + high) // 2, high - 1)
        pivot, split, passed = c.place[high - 1], low, 0
        for i in range(low, high - 1):
            before = c.place[i] < pivot or (c.place[i] == pivot and i & 1)
            passed += before * c.rise[i]
            swap(c, i, split)
            split += before
        swap(c, split, high - 1)
        if split > low and passed >= descent:
            high = split
        elif passed + c.rise[split] >= descent:
            return split
        else:
            low, descent = split + 1, descent - passed - c.rise[split]
    return low if low < count else -1


cdef class Simplex:
    """Minimises the weighted check loss less ``linear @ coef``. The caller fills in the problem."""

    def __init__(self, Py_ssize_t size, Py_ssize_t n_rows, double q):
        cdef Py_ssize_t length = (n_rows + PADDING - 1) // PADDING * PADDING
        cdef double[:, ::1] rows = np.zeros((size + 4, length))
        cdef double[:, ::1] small = np.zeros((2 * size + 3, size))
        self.columns, self.y, self.weights = rows[:size], rows[size], rows[size + 1]
        self.residuals, self.signs = rows[size + 2], rows[size + 3]
        self.linear, self.coef, self.pull = small[0], small[1], small[2]
        self.edges, self.matrix = small[3:size + 3], small[size + 3:]
        self.basis, self.pivots = np.empty(size, dtype=np.intp), np.empty(size, dtype=np.intc)
        self.work, self.q = np.empty((4, max(length, size) + PADDING)), q

    cdef void start(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.y.shape[0]):
            self.signs[i] = 0 if self.weights[i] == 0 else -1 if self.y[i] < 0 else 1
        for i in range(self.coef.shape[0]):
            self.basis[i], self.coef[i] = HELD, 0

    cdef bint refresh(self) noexcept nogil:
        """Recompute all from the basis, which clears the rounding errors of the steps."""
        cdef Py_ssize_t i, j, k, row, size = self.coef.shape[0], n = self.y.shape[0]
        cdef double* slopes = &self.work[0, 0]
        cdef double* targets = &self.work[1, 0]
        cdef vec total, column
        for j in range(size):
            row = self.basis[j]
            targets[j] = self.coef[j] if row < 0 else self.y[row]
            for k in range(size):
                self.matrix[k, j] = j == k if row < 0 else self.columns[k, row]
        if not invert(&self.matrix[0, 0], size, &self.edges[0, 0], &self.pivots[0]):
            return False
        for i in range(n):
            self.residuals[i] = self.y[i]
            slopes[i] = self.weights[i] * fabs(self.signs[i]) * (self.q - (self.signs[i] < 0))
        for k in range(size):
            self.coef[k], total = 0, splat(0)
            for j in range(size):
                self.coef[k] += targets[j] * self.edges[j, k]
            for 0 <= i < n by WIDTH:
                column = load(&self.columns[k, i])
                store(&self.residuals[i], load(&self.residuals[i]) - self.coef[k] * column)
                total = total + column * load(slopes + i)
            self.pull[k] = self.linear[k] + sum_lanes(total)
        for j in range(size):
            if self.basis[j] >= 0:
                self.residuals[self.basis[j]] = 0
        self.reach = INFINITY
        return True

    cdef double pull_along(self, Py_ssize_t j, double* length) noexcept nogil:
        cdef double total = 0, squares = 0
        cdef Py_ssize_t k
        for k in range(self.edges.shape[1]):
            total += self.pull[k] * self.edges[j, k]
            squares += self.edges[j, k] * self.edges[j, k]
        length[0] = sqrt(squares)
        return total

    cdef double descent(self, Py_ssize_t j, double pull) noexcept nogil:
        if self.basis[j] < 0:
            return fabs(pull)
        return fabs(pull) - self.weights[self.basis[j]] * (1 - self.q if pull > 0 else self.q)

    cdef Py_ssize_t steepest_edge(self, double tolerance) noexcept nogil:
        cdef Py_ssize_t j, best = -1
        cdef double length, steepness, steepest = tolerance
        for j in range(self.basis.shape[0]):
            if self.basis[j] == HELD:
                return j
            steepness = self.descent(j, self.pull_along(j, &length)) / length
            if steepness > steepest:
                best, steepest = j, steepness
        return best

    cdef void find_rates(self, Py_ssize_t j, double direction) noexcept nogil:
        cdef vec sums[4]
        cdef double factor
        cdef Py_ssize_t i, k
        cdef int r
        for 0 <= i < self.columns.shape[1] by 4 * WIDTH:
            for r in range(4):
                sums[r] = splat(0)
            for k in range(self.columns.shape[0]):
                factor = self.edges[j, k]
                for r in range(4):
                    sums[r] = sums[r] + factor * load(&self.columns[k, i + r * WIDTH])
            for r in range(4):
                store(&self.work[0, i + r * WIDTH], direction * sums[r])

    cdef Py_ssize_t search(self, Crossings c, double descent, double noise) noexcept nogil:
        """Most steps are no longer than recent ones, so the near crossings are tried first."""
        cdef double lanes[WIDTH]
        cdef vec rate, place
        cdef mask near
        cdef Py_ssize_t i, count, found
        for i in range(WIDTH):
            lanes[i] = i
        while True:
            count = 0
            for 0 <= i < self.columns.shape[1] by WIDTH:
                rate = load(&self.work[0, i])
                place = vmax(load(&self.residuals[i]) / rate, splat(0))
                near = less(splat(noise), rate * load(&self.signs[i]))
                near = near & less(place, splat(self.reach))
                compress(c.place + count, near, place)
                compress(c.rise + count, near, vabs(rate) * load(&self.weights[i]))
                count += compress(c.row + count, near, load(lanes) + <double>i)
            found = first_to_level(c, count, descent)
            if found >= 0 or self.reach == INFINITY:
                return found
            self.reach = INFINITY

    cdef void add_row(self, Py_ssize_t row, double multiple) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.columns.shape[0]):
            self.pull[k] += multiple * self.weights[row] * self.columns[k, row]

    cdef void exchange(
        self, Py_ssize_t j, double direction, Crossings c, Py_ssize_t found
    ) noexcept nogil:
        cdef Py_ssize_t i, k, row, entering = <Py_ssize_t>c.row[found], leaving = self.basis[j]
        cdef double share, step = c.place[found], rate = direction * self.work[0, entering]
        for 0 <= i < self.columns.shape[1] by WIDTH:
            store(&self.residuals[i], load(&self.residuals[i]) - step * load(&self.work[0, i]))
        for i in range(found):
            row = <Py_ssize_t>c.row[i]
            self.add_row(row, -self.signs[row])
            self.signs[row] = -self.signs[row]
        self.add_row(entering, (self.signs[entering] < 0) - self.q)
        self.signs[entering] = self.residuals[entering] = 0
        if leaving >= 0:
            self.signs[leaving] = -direction
            self.add_row(leaving, self.q - (direction > 0))
        self.basis[j], self.reach = entering, max(8 * step, min(self.reach, 1e3 * step) / 2)

        for k in range(self.edges.shape[1]):
            self.edges[j, k] /= rate
            self.work[1, k] = self.columns[k, entering]
        for i in range(self.edges.shape[0]):
            if i != j:
                share = 0
                for k in range(self.edges.shape[1]):
                    share += self.work[1, k] * self.edges[i, k]
                for k in range(self.edges.shape[1]):
                    self.edges[i, k] -= share * self.edges[j, k]

    cdef Py_ssize_t run(self, double tolerance) noexcept nogil:
        """Take some steps. Return their number, or -1 if the objective has no minimum."""
        cdef Crossings c = Crossings(&self.work[1, 0], &self.work[2, 0], &self.work[3, 0])
        cdef Py_ssize_t j, found, steps = 0, size = self.coef.shape[0]
        cdef Py_ssize_t most = max(size, min(50 * size, 1_000_000_000 // (size * self.y.shape[0])))
        cdef double pull, length, direction, descent
        if not self.refresh():
            return -1
        while steps < most:
            j = self.steepest_edge(tolerance)
            if j < 0:
                break
            pull = self.pull_along(j, &length)
            direction, descent = 1 if pull > 0 else -1, self.descent(j, pull)
            self.find_rates(j, direction)
            found = self.search(c, descent - tolerance * length / 2, 1e-11 * length)
            if found < 0 and descent <= tolerance * length:
                direction = -direction
                self.find_rates(j, direction)
                found = self.search(c, 0, 1e-11 * length)
            if found >= 0:
                self.exchange(j, direction, c, found)
            elif descent <= tolerance * length:
                self.basis[j] = IDLE
            else:
                steps = -1
                break
            steps += 1
        return steps

    def minimise(self, double tolerance):
        """Return whether there is a minimum."""
        cdef Py_ssize_t steps
        self.start()
        for _ in range(1000):
            with nogil:
                steps = self.run(tolerance)
            if steps <= 0:
                return steps == 0
            PyErr_CheckSignals()
        return False
