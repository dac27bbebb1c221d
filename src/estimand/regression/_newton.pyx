"""Iteratively reweighted least squares: the one loop, and the problems that it solves."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

import numpy as np

from estimand._core._dense cimport cholesky, cholesky_invert, cholesky_solve

TOLERANCE = 1e-24  # the linear predictor is right to about 12 digits

cdef double SMALLEST_PIVOT = 1e-12
# Above this, inverting the information would cost the standard errors their ninth digit.
cdef double LARGEST_INFLATION = 1e6


cdef class Problem:
    cdef int evaluate(self, const double* coef, Pass kind) noexcept nogil:
        return 0

    cdef bint solve(self, double* step) noexcept nogil:
        return False


cdef double search_line(
    Problem problem, const double* coef, const double* step, double target, double slope,
    Pass kind, int tries, double* trial,
) noexcept nogil:
    """Shorten the step until the objective is at most target - length * slope.

    Return the length, 0 if none will do, or -1 on error. Only the full step is evaluated as `kind`.
    """
    cdef double length = 1
    cdef Py_ssize_t j
    cdef int attempt
    for attempt in range(tries):
        for j in range(problem.size):
            trial[j] = coef[j] + length * step[j]
        if problem.evaluate(trial, VALUE if attempt else kind):
            return -1
        if isfinite(problem.objective) and problem.objective <= target - length * slope:
            return length
        length *= 0.5 if attempt < 8 else 0.1
    return 0


cdef double extend_line(
    Problem problem, const double* coef, const double* step, double* trial
) noexcept nogil:
    """Double a full step while the objective falls. Return the length, or -1 on error."""
    cdef double best = problem.objective, length = 1
    cdef Py_ssize_t j
    while True:
        for j in range(problem.size):
            trial[j] = coef[j] + 2 * length * step[j]
        if problem.evaluate(trial, VALUE):
            return -1
        if not problem.objective < best or length > 1e6:
            break
        best, length = problem.objective, 2 * length
    for j in range(problem.size):
        trial[j] = coef[j] + length * step[j]
    problem.objective = best
    return length


cdef Outcome minimise(
    Problem problem, double* coef, double objective, Pass first, Limits limits, double* work
) noexcept nogil:
    """Newton's method with step control, in place. `work` has 2 * size places.

    `objective` is its value at `coef` if `first` is FROM_DATA. Otherwise the start is infeasible
    unless its objective is at most that. After convergence the last pass was FINAL, at `coef`.
    """
    cdef double* step = work
    cdef double* trial = work + problem.size
    cdef double noise, length, decrement, floor, last_decrement = INFINITY, ceiling = objective
    cdef Pass following, kind = first
    cdef bint final, current = False
    cdef int _round, short_steps = 0
    for _round in range(limits.iterations):
        if not current:
            if problem.evaluate(coef, kind):
                return RAISED
            if kind != FROM_DATA:
                if not isfinite(problem.objective) or (_round == 0 and problem.objective > ceiling):
                    return INFEASIBLE
                objective = problem.objective
        current = False
        if not problem.solve(step):
            if kind == FROM_DATA or (kind != EXPECTED and not problem.canonical):
                kind = EXPECTED
                continue
            return ILL_CONDITIONED

        decrement, floor, following = problem.decrement, problem.magnitude, OBSERVED
        noise = 1e-13 * fabs(objective) + 1e-15 * sqrt(floor) * sqrt(fabs(objective))
        noise += 1e-28 * floor
        if kind == FROM_DATA:
            length = search_line(problem, coef, step, objective, 0, OBSERVED, 4, trial)
        else:
            if problem.change > 0.01 and decrement < limits.negligible:
                return DIVERGING
            # Under separation the decrement vanishes while the steps do not.
            final = kind == FINAL and not problem.stale
            if final and (problem.change < 1e-5 or not limits.negligible):
                if decrement <= max(limits.tolerance * fabs(objective), 1e-31 * floor):
                    return CONVERGED
                if last_decrement / 2 < decrement <= 1e-20 * floor:
                    return CONVERGED  # rounding error prevents further progress
            if final:
                last_decrement = decrement
            # Convergence is quadratic, so the next pass may well be the last.
            if decrement <= max(10 * sqrt(limits.tolerance) * fabs(objective), 1e-20 * floor):
                if kind != FINAL or problem.canonical:
                    following = FINAL
            length = search_line(
                problem, coef, step, objective + noise, 1e-3 * decrement, following, 60, trial
            )
        current = length == 1
        # A fall far beyond the promised one means that the objective is not convex here, and that
        # scoring would crawl.
        if current and kind == EXPECTED and objective - problem.objective > 1.8 * decrement + noise:
            length, current = extend_line(problem, coef, step, trial), False
        if length < 0:
            return RAISED
        if length == 0 and kind != FROM_DATA:
            return STUCK
        # Jammed against the edge of the model: the caller has better means than more halving.
        short_steps = short_steps + 1 if length < 0.01 else 0
        if short_steps > 3 and limits.negligible > 0:
            return STUCK
        if length > 0:
            memcpy(coef, trial, problem.size * sizeof(double))
            objective = problem.objective
            problem.iterations += 1
        kind = following if length > 0 else EXPECTED
    return STUCK


cdef class GramProblem(Problem):
    """Columns that are not `active` keep their coefficients. `penalty` adds coef' P coef."""

    cdef int allocate(self, Py_ssize_t size) except -1:
        self.size, self.stride, self.penalty_share = size, (size + 3) // 4 * 4, 1
        self.length = HEADER + (self.stride + 2) * self.stride
        self.sums = <double*>calloc(self.length + (self.stride + 3) * self.stride, sizeof(double))
        if self.sums == NULL:
            raise MemoryError
        self.factor = self.sums + self.length
        self.work = self.factor + self.stride * self.stride
        return 0

    def __dealloc__(self):
        free(self.sums)

    cdef int accumulate(self, const double* coef, Pass kind) noexcept nogil:
        return 0

    cdef int evaluate(self, const double* coef, Pass kind) noexcept nogil:
        cdef double* score = self.sums + HEADER
        cdef double* information = score + 2 * self.stride
        cdef double pull, entry
        cdef Py_ssize_t i, j
        # A step of 1e-9 changes the information by as little, so it need not be formed again.
        self.reusing = (
            self.solved and kind == FINAL and self.canonical and not self.stale
            and self.decrement < 1e-18 * self.objective and self.change < 1e-5
        )
        # A wide design's information costs many scores, so it is formed again only when progress
        # slows, or when the point is so near the optimum that it will be the last.
        self.stale = (
            self.solved and not self.reusing and self.contraction < self.patience
            and (kind == OBSERVED or kind == FINAL)
            and self.decrement * self.contraction > 1e-19 * self.objective
        )
        self.reusing |= self.stale
        self.previous = self.decrement if self.solved else 0
        self.solved = False
        if self.accumulate(coef, kind):
            return -1
        self.objective, self.magnitude = self.sums[DEVIANCE], self.sums[MAGNITUDE]
        if self.penalty is not None and self.penalty_share:
            for i in range(self.size):
                pull = 0
                for j in range(self.size):
                    entry = self.penalty_share * self.penalty[i, j]
                    pull += entry * coef[j]
                    self.magnitude += fabs(entry * coef[i] * coef[j])
                    information[i * self.stride + j] += 0 if self.reusing else entry
                score[i] -= pull
                self.objective += coef[i] * pull
        return 0

    cdef int poll(self, Py_ssize_t n_rows) noexcept nogil:
        """Answer Ctrl-C before a long pass, by setting `error` and returning -1."""
        if n_rows * self.size > 100_000:
            with gil:
                try:
                    PyErr_CheckSignals()
                except BaseException as error:
                    self.error = error
                    return -1
        return 0

    cdef bint factorise(self) noexcept nogil:
        cdef const double* information = self.sums + HEADER + 2 * self.stride
        cdef double* row
        cdef Py_ssize_t i, j
        memcpy(self.factor, information, self.size * self.stride * sizeof(double))
        for i in range(self.size):
            row = self.factor + i * self.stride
            if not self.active[i]:
                for j in range(i, self.size):
                    self.factor[j * self.stride + i] = 0
                memset(row, 0, i * sizeof(double))
                row[i] = 1
            elif not 1e-200 < row[i] < 1e200:
                return False
        return cholesky(self.factor, self.size, self.stride, self.work) > SMALLEST_PIVOT

    cdef bint solve(self, double* step) noexcept nogil:
        cdef const double* score = self.sums + HEADER
        cdef const double* squares = score + self.stride
        cdef Py_ssize_t i
        if not (self.reusing or self.factorise()):
            return False
        for i in range(self.size):
            step[i] = score[i] if self.active[i] else 0
        cholesky_solve(self.factor, self.size, self.stride, step)
        self.decrement = self.change = 0
        for i in range(self.size):
            if self.active[i]:
                self.decrement += step[i] * score[i]
                if self.unitless:
                    self.change += fabs(step[i]) * sqrt(squares[i])
        self.contraction = self.decrement / self.previous if self.previous > 0 else 1
        self.solved = isfinite(self.decrement)
        return self.solved

    cdef double invert(self, double* out) noexcept nogil:
        """Invert the information last solved with; return the largest variance inflation factor."""
        cdef const double* information = self.sums + HEADER + 2 * self.stride
        cdef double diagonal, inflation = 1
        cdef Py_ssize_t i
        cholesky_invert(self.factor, self.size, self.stride, out)
        for i in range(self.size):
            if self.active[i]:
                diagonal = information[i * self.stride + i]
                inflation = max(inflation, out[i * self.size + i] * diagonal)
            else:
                out[i * self.size + i] = 0
        return inflation

    cdef bint is_trustworthy(self, const double* centre, double* inverse) noexcept nogil:
        """Invert the information, and judge whether the columns were far enough from dependent."""
        cdef double weight = self.sums[HEADER + 2 * self.stride]
        cdef Py_ssize_t j
        if self.invert(inverse) > LARGEST_INFLATION:
            return False
        # Centring hides a column that differs from a constant only by its rounding errors.
        for j in range(self.size):
            if inverse[j * self.size + j] * weight * centre[j] * centre[j] > 1e27:
                return False
        return True


cdef class PythonProblem(GramProblem):
    """`function(coef, kind)` returns (objective, magnitude, score, information).

    The last three may be None for a VALUE pass, or where the objective is not finite.
    """

    cdef object function

    def __init__(self, function, const unsigned char[::1] active):
        self.allocate(active.shape[0])
        self.function, self.active, self.penalty = function, active, None

    cdef int accumulate(self, const double* coef, Pass kind) noexcept nogil:
        with gil:
            try:
                point = np.array([coef[j] for j in range(self.size)])
                self.sums[DEVIANCE], magnitude, score, information = self.function(point, kind)
                if score is not None:
                    self.sums[MAGNITUDE] = magnitude
                    body = np.asarray(<double[:self.length]>self.sums)[HEADER:]
                    body = body.reshape(self.stride + 2, self.stride)[:, :self.size]
                    if self.size:
                        body[0], body[2:self.size + 2] = score, information
                return 0
            except BaseException as error:
                self.error = error
                return -1

    def minimise(self, double[::1] coef, double tolerance, int iterations, double[:, ::1] inverse):
        """Minimise from `coef`, in place. On convergence, invert the information."""
        cdef Outcome outcome = minimise(
            self, &coef[0], INFINITY, OBSERVED, Limits(tolerance, 0, iterations),
            self.work + self.stride,
        )
        if outcome == RAISED:
            raise self.error
        if outcome == CONVERGED:
            self.invert(&inverse[0, 0])
        return outcome
