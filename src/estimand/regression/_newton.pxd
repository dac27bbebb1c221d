cpdef enum Pass:
    VALUE  # the objective alone
    OBSERVED  # with the score and the observed information
    EXPECTED  # with the score and the expected information
    FINAL  # as EXPECTED, and with whatever a finished fit reports
    FROM_DATA  # the least-squares problem at means near the responses, as a step; no objective


cpdef enum Outcome:
    CONVERGED
    ILL_CONDITIONED
    DIVERGING
    INFEASIBLE  # the objective is not finite at the start
    STUCK
    RAISED  # see Problem.error


cdef class Problem:
    # A deviance, perhaps penalised, to minimise. Its score is minus half its gradient.
    cdef Py_ssize_t size
    cdef bint canonical  # the observed information is the expected one
    cdef readonly object error
    cdef readonly int iterations

    # Set by evaluate. `magnitude` is the objective that errors of 100% in the linear predictor
    # would add, so that it sets the level of rounding noise.
    cdef readonly double objective
    cdef double magnitude
    # Set by solve: the fall in the objective that the step promises, and a bound on its change to
    # any linear predictor (0 where that has units, or no estimate can run off to infinity).
    cdef double decrement, change
    cdef bint stale  # the step came from the information at a distant point

    # Return -1 after setting `error`.
    cdef int evaluate(self, const double* coef, Pass kind) noexcept nogil
    # Solve the weighted least-squares step of the last evaluation. Return whether it could be.
    cdef bint solve(self, double* step) noexcept nogil


cdef struct Limits:
    double tolerance  # for the decrement, relative to the objective
    double negligible  # a decrement below which a large change means divergence; 0 for never
    int iterations


cdef Outcome minimise(
    Problem problem, double* coef, double objective, Pass first, Limits limits, double* work
) noexcept nogil


cdef enum:
    # The layout of GramProblem.sums: these totals, then the score, each column's sum of squares
    # and the information matrix, in rows of `stride` places.
    DEVIANCE, MAGNITUDE, PEARSON, WEIGHT, WEIGHTED_Y, WEIGHTED_OFFSET, COUNT, SATURATED, HEADER


cdef class GramProblem(Problem):
    # A problem that forms its information matrix and solves by Cholesky factorisation.
    cdef Py_ssize_t stride, length
    cdef double* sums
    cdef double* factor
    cdef double* work
    cdef bint unitless
    # Whether the last call was a solve, and whether the current pass keeps its information matrix.
    cdef bint solved, reusing
    # The information is kept while each decrement is under this share of the one before.
    cdef double patience, contraction, previous
    cdef const unsigned char[::1] active
    cdef const double[:, ::1] penalty
    cdef double penalty_share

    cdef int allocate(self, Py_ssize_t size) except -1
    cdef int accumulate(self, const double* coef, Pass kind) noexcept nogil
    cdef int poll(self, Py_ssize_t n_rows) noexcept nogil
    cdef bint factorise(self) noexcept nogil
    cdef double invert(self, double* out) noexcept nogil
    cdef bint is_trustworthy(self, const double* centre, double* inverse) noexcept nogil
