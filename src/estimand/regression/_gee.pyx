"""Generalized estimating equations, for one model of a batch after another.

Moment estimates follow Liang and Zeger (1986): sums of products of Pearson residuals, over the
dispersion times the number of products less the number of coefficients.
"""

from libc.math cimport INFINITY, fabs, isfinite, pow, sqrt
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

import numpy as np

from estimand._core._dense cimport cholesky, cholesky_solve
from estimand.families._links cimport BLOCK, Block
from estimand.regression._design cimport DesignKernel, Tile, load_padded
from estimand.regression._irls cimport Likelihood, Vectors
from estimand.regression._newton cimport HEADER, GramProblem

cpdef enum Structure:
    INDEPENDENT
    EXCHANGEABLE
    AR1
    UNSTRUCTURED
    FIXED

cpdef enum Ending:
    SOLVED
    EXACT
    FEW_PAIRS
    INDEFINITE
    SINGULAR
    UNSOLVED


cdef class Correlation:
    """The working correlation of the rows that count. `order` sorts all by subject and occasion."""

    cdef Structure structure
    cdef const Py_ssize_t[::1] subjects, times, order
    # Subject s has rows[starts[s]] up to rows[starts[s + 1]].
    cdef Py_ssize_t[::1] rows, starts
    cdef Py_ssize_t n_rows, n_subjects, width
    # One number, or a matrix of `width` occasions. After FEW_PAIRS it starts with their count.
    cdef double* parameter
    cdef double[:, ::1] square
    cdef double[::1] links

    def __init__(
        self, Structure structure, const Py_ssize_t[::1] subjects, const Py_ssize_t[::1] times,
        const Py_ssize_t[::1] order, Py_ssize_t width,
    ):
        self.structure, self.subjects, self.times, self.order = structure, subjects, times, order
        self.rows = np.empty(order.shape[0], dtype=np.intp)
        self.starts = np.empty(order.shape[0] + 1, dtype=np.intp)
        self.width, self.square = width, np.empty((width + 1, width))
        self.links = np.empty(order.shape[0] * (structure == AR1))

    cdef void select(self, const double* weights, double* parameter) noexcept nogil:
        cdef Py_ssize_t i, row, last = -1
        self.n_rows, self.n_subjects, self.parameter = 0, 0, parameter
        for i in range(self.order.shape[0]):
            row = self.order[i]
            if weights[row] > 0:
                if self.subjects[row] != last:
                    self.starts[self.n_subjects], last = self.n_rows, self.subjects[row]
                    self.n_subjects += 1
                self.rows[self.n_rows] = row
                self.n_rows += 1
        self.starts[self.n_subjects] = self.n_rows

    cdef Ending update(self, const double* r, double dispersion, Py_ssize_t rank) noexcept nogil:
        cdef Py_ssize_t s, i, gap, largest = 2
        cdef double earlier, alpha, total = 0, pairs = 0
        if self.structure == UNSTRUCTURED:
            return self.update_matrix(r, dispersion, rank)
        if self.structure == INDEPENDENT or self.structure == FIXED:
            return SOLVED
        for s in range(self.n_subjects):
            earlier = 0
            for i in range(self.starts[s] + 1, self.starts[s + 1]):
                if self.structure == EXCHANGEABLE:
                    earlier += r[self.rows[i - 1]]
                    total, pairs = total + earlier * r[self.rows[i]], pairs + (i - self.starts[s])
                    largest = max(largest, i - self.starts[s] + 1)
                elif self.times[self.rows[i]] == self.times[self.rows[i - 1]] + 1:
                    total, pairs = total + r[self.rows[i - 1]] * r[self.rows[i]], pairs + 1
        if pairs <= rank:
            self.parameter[0] = pairs
            return FEW_PAIRS
        self.parameter[0] = alpha = total / dispersion / (pairs - rank)
        for i in range(1, self.n_rows if self.structure == AR1 else 0):
            gap = self.times[self.rows[i]] - self.times[self.rows[i - 1]]
            self.links[i] = pow(alpha, gap) if gap > 1 else alpha
        return SOLVED if -1.0 / (largest - 1) < alpha < 1 else INDEFINITE

    cdef Ending update_matrix(
        self, const double* r, double dispersion, Py_ssize_t rank
    ) noexcept nogil:
        cdef Py_ssize_t s, i, j, place, width = self.width
        cdef double* matrix = self.parameter
        cdef double* counts = &self.square[0, 0]
        memset(matrix, 0, width * width * sizeof(double))
        memset(counts, 0, width * width * sizeof(double))
        for s in range(self.n_subjects):
            for i in range(self.starts[s], self.starts[s + 1]):
                for j in range(self.starts[s], i + 1):
                    place = self.times[self.rows[i]] * width + self.times[self.rows[j]]
                    matrix[place] += r[self.rows[i]] * r[self.rows[j]]
                    counts[place] += 1
        for i in range(width):
            for j in range(i + 1):
                place = i * width + j
                if counts[place] <= rank:
                    matrix[0] = counts[place]
                    return FEW_PAIRS
                matrix[place] = matrix[place] / dispersion / (counts[place] - rank) if i > j else 1
                matrix[j * width + i] = matrix[place]
        memcpy(counts, matrix, width * width * sizeof(double))
        if cholesky(counts, width, width, &self.square[width, 0]) > 1e-12:
            return SOLVED
        return INDEFINITE

    cdef void solve(self, double* v) noexcept nogil:
        """Multiply by the inverse of the correlation matrix of all rows."""
        cdef Py_ssize_t s, i, size, known = 0
        cdef const Py_ssize_t* rows
        cdef const Py_ssize_t* factored = NULL
        cdef double total, link, following, alpha = self.parameter[0]
        for s in range(self.n_subjects if self.structure != INDEPENDENT else 0):
            rows, size = &self.rows[self.starts[s]], self.starts[s + 1] - self.starts[s]
            if self.structure == EXCHANGEABLE:
                total = 0
                for i in range(size):
                    total += v[rows[i]]
                total *= alpha / (1 + (size - 1) * alpha)
                for i in range(size):
                    v[rows[i]] = (v[rows[i]] - total) * (1 / (1 - alpha))
            elif self.structure == AR1:
                # A Markov chain has a tridiagonal inverse.
                following = 0
                for i in range(size - 1, 0, -1):
                    link = self.links[self.starts[s] + i]
                    total = (v[rows[i]] - link * v[rows[i - 1]]) / (1 - link * link)
                    v[rows[i]], following = total - following, link * total
                v[rows[0]] -= following
            else:
                # The factor of the last subject serves any whose occasions begin its own.
                i = 0
                while i < min(size, known) and self.times[rows[i]] == self.times[factored[i]]:
                    i += 1
                if i < size:
                    self.factorise(rows, size)
                    factored, known = rows, size
                for i in range(size):
                    self.square[self.width, i] = v[rows[i]]
                cholesky_solve(&self.square[0, 0], size, self.width, &self.square[self.width, 0])
                for i in range(size):
                    v[rows[i]] = self.square[self.width, i]

    cdef void factorise(self, const Py_ssize_t* rows, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(size):
            for j in range(i + 1):
                self.square[i, j] = self.parameter[
                    self.times[rows[i]] * self.width + self.times[rows[j]]
                ]
        cholesky(&self.square[0, 0], size, self.width, &self.square[self.width, 0])


cdef class EquationFitter(GramProblem):
    cdef Likelihood likelihood
    cdef DesignKernel design
    cdef Correlation correlation
    cdef Vectors data
    cdef Tile tile
    cdef Py_ssize_t n, rank
    cdef double dispersion
    cdef double[:, ::1] rows, small
    # A place for each row, and zeros after them. `roots` are those of the information.
    cdef double* weights
    cdef double* roots
    cdef double* residuals
    cdef double* values

    def __init__(
        self, Likelihood likelihood, const unsigned char[::1] active, Correlation correlation
    ):
        self.likelihood, self.design, self.correlation = likelihood, likelihood.design, correlation
        self.allocate(self.design.size)
        self.active, self.penalty, self.n = active, None, self.design.n_rows
        self.rank = np.count_nonzero(active)
        self.rows, self.small = np.zeros((4, self.n + BLOCK)), np.zeros((4, self.size))
        self.weights, self.roots = &self.rows[0, 0], &self.rows[1, 0]
        self.residuals, self.values = &self.rows[2, 0], &self.rows[3, 0]
        if self.design.open(&self.tile, 0, NULL):
            raise MemoryError

    def __dealloc__(self):
        free(self.tile.memory)

    cdef void read(self, Py_ssize_t start) noexcept nogil:
        if self.n > BLOCK or self.tile.count == 0:
            self.design.read(&self.tile, start, min(<Py_ssize_t>BLOCK, self.n - start))

    cdef bint standardise(self, const double* coef, double* fitted) noexcept nogil:
        """Find the Pearson residuals and dispersion. Return whether every mean is valid."""
        cdef Block b
        cdef Py_ssize_t i, row, start
        cdef double squares = 0
        for 0 <= start < self.n by BLOCK:
            self.read(start)
            b.size, b.order = self.tile.size, 2
            load_padded(self.data.y + start, self.tile.count, b.size, self.data.y[start], b.y)
            memset(b.eta, 0, sizeof(b.eta))
            if self.data.offset != NULL:
                memcpy(b.eta, self.data.offset + start, self.tile.count * sizeof(double))
            self.design.add_product(&self.tile, coef, b.eta)
            self.likelihood.family.evaluate(self.likelihood.link, &b)
            for i in range(self.tile.count):
                row = start + i
                fitted[row], self.roots[row], self.residuals[row] = b.mean[i], 0, 0
                if self.weights[row] > 0 and not isfinite(b.deviance[i]):
                    return False
                if self.weights[row] > 0 and b.expected[i] > 0:
                    self.roots[row] = sqrt(self.weights[row] * b.expected[i])
                    self.residuals[row] = b.score[i] / b.expected[i] * self.roots[row]
                    squares += self.residuals[row] * self.residuals[row]
        self.dispersion = squares / (self.correlation.n_rows - self.rank)
        return True

    cdef void add_equation(self, double* out) noexcept nogil:
        """Add X' times `values`, once they are taken through the inverse working covariance."""
        cdef Py_ssize_t i, start
        self.correlation.solve(self.values)
        for i in range(self.n):
            self.values[i] *= self.roots[i]
        for 0 <= start < self.n by BLOCK:
            self.read(start)
            self.design.add_transposed_product(
                &self.tile, self.values + start, out, self.sums + HEADER + self.stride
            )

    cdef bint find_step(self, double* step) noexcept nogil:
        """Fisher's scoring step. It leaves each row's share of the score in `values`."""
        cdef double* unit = &self.small[3, 0]
        cdef Py_ssize_t i, j, start
        memset(self.sums, 0, self.length * sizeof(double))
        for j in range(self.size):
            if self.poll(self.n):
                return False
            if self.active[j]:
                memset(self.values, 0, (self.n + BLOCK) * sizeof(double))
                unit[j] = 1
                for 0 <= start < self.n by BLOCK:
                    self.read(start)
                    self.design.add_product(&self.tile, unit, self.values + start)
                unit[j] = 0
                for i in range(self.n):
                    self.values[i] *= self.roots[i]
                self.add_equation(self.sums + HEADER + (2 + j) * self.stride)
        memcpy(self.values, self.residuals, self.n * sizeof(double))
        self.add_equation(self.sums + HEADER)
        return self.solve(step)

    cdef Ending iterate(self, double* coef, double* fitted, double noise) noexcept nogil:
        """There is no objective to control the steps, so they shrink if they oscillate."""
        cdef double* step = &self.small[0, 0]
        cdef double* previous = &self.small[1, 0]
        cdef double* trial = &self.small[2, 0]
        cdef double size, turn, share, length = 1, last = INFINITY
        cdef Ending ending
        cdef Py_ssize_t j
        memset(previous, 0, self.size * sizeof(double))
        if not self.standardise(coef, fitted):
            return SINGULAR
        for _ in range(500):
            ending = self.correlation.update(self.residuals, self.dispersion, self.rank)
            if ending != SOLVED:
                return ending
            if not self.find_step(step):
                return SINGULAR
            size, turn = fabs(self.decrement) / self.dispersion, 0
            if size <= noise or last <= size < 1e4 * noise:
                return SOLVED
            for j in range(self.size):
                turn, previous[j] = turn + self.sums[HEADER + j] * previous[j], step[j]
            if size > last / 2 and turn < 0:
                length /= 2
            last, share = size, length
            while True:
                for j in range(self.size):
                    trial[j] = coef[j] + share * step[j]
                if self.standardise(trial, fitted):
                    break
                share /= 2
                if share < 1e-30:
                    return UNSOLVED
            memcpy(coef, trial, self.size * sizeof(double))
        return UNSOLVED

    def fit(
        self, Py_ssize_t first, const double[::1] noises, const double[:, ::1] centres,
        double[:, ::1] coefs, double[:, :, ::1] breads, double[:, ::1] fitted,
        double[:, :, ::1] parameters, double[::1] dispersions, signed char[::1] endings,
        double[:, :, ::1] scores,
    ):
        """Improve `coefs` for the models from `first` on, until a squared step in standard errors
        is within its noise. `scores` are zero and have a row for each of these, not for all."""
        cdef Py_ssize_t i, fit, start
        with nogil:
            for fit in range(first, first + scores.shape[0]):
                self.data = self.likelihood.vectors(fit)
                self.tile.which, self.tile.centre = self.data.design, &centres[fit, 0]
                self.tile.count = 0
                for i in range(self.n):
                    self.weights[i] = 1 if self.data.weights == NULL else self.data.weights[i]
                    if self.data.frequencies != NULL:
                        self.weights[i] *= self.data.frequencies[i]
                self.correlation.select(self.weights, &parameters[fit, 0, 0])
                endings[fit] = EXACT
                if noises[fit] < INFINITY and self.correlation.n_rows > self.rank:
                    endings[fit] = self.iterate(&coefs[fit, 0], &fitted[fit, 0], noises[fit])
                if self.error is not None:
                    break
                if endings[fit] == SOLVED:
                    dispersions[fit] = self.dispersion
                    self.invert(&breads[fit, 0, 0])
                    for 0 <= start < self.n by BLOCK:
                        self.read(start)
                        self.design.add_by_group(
                            &self.tile, self.values + start, &self.correlation.subjects[start],
                            &scores[fit - first, 0, 0],
                        )
        error = self.error or self.likelihood.family.error or self.likelihood.link.error
        if error is not None:
            raise error
