"""The penalised deviance of a generalized spline, as a problem for the IRLS loop.

A point holds, for each row, the spline's value f and the force u = lam K f, where f'Kf is the
roughness. Both are linear along a step, and the smoother gives both, so K is never formed: it is
K that divides by the gaps.
"""

from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy

import numpy as np

from estimand._core.vector cimport padded
from estimand.families._families cimport FamilyKernel
from estimand.families._links cimport BLOCK, Block, LinkKernel
from estimand.regression._newton cimport (
    EXPECTED, OBSERVED, VALUE, Limits, Outcome, Pass, Problem, minimise,
)

# The working weight of a row whose mean has all but reached the end of its range.
cdef double SMALLEST_WEIGHT = 1e-100
# Negative observed information is used only once Fisher scoring has proved slow.
cdef int SCORING_STEPS = 8


cdef class PenalisedDeviance(Problem):
    """Each pass sets `working`: the responses, then the weights, of the least-squares step.

    `smooth()` must return the (n, 2) point that solves it.
    """

    cdef FamilyKernel family
    cdef LinkKernel link
    cdef const double[::1] y, weights, offset
    cdef double[:, ::1] working
    cdef double[::1] gradient, base, work
    cdef const double* point
    cdef object smooth
    cdef double base_penalty, penalty
    cdef bint indefinite
    cdef readonly double deviance
    # Use the observed information wherever it is positive, in every kind of pass.
    cdef public bint barrier

    def __init__(
        self, FamilyKernel family, LinkKernel link, bint canonical, const double[::1] y,
        const double[::1] weights, const double[::1] offset, double[:, ::1] working,
    ):
        self.family, self.link, self.canonical = family, link, canonical
        self.y, self.weights, self.offset, self.working = y, weights, offset, working
        self.size = 2 * y.shape[0]
        self.gradient, self.base = np.empty(y.shape[0]), np.empty(self.size)
        self.work = np.empty(2 * self.size)

    cdef int evaluate(self, const double* coef, Pass kind) noexcept nogil:
        cdef Block b
        cdef Py_ssize_t i, j, start, count, n = self.y.shape[0]
        cdef const double* curvature = &b.observed[0] if kind == OBSERVED else &b.expected[0]
        cdef double w, f, u, score, deviance, rise, magnitude, unit = self.link.unitless
        self.deviance = self.magnitude = self.penalty = 0
        self.point, self.indefinite = coef, False
        for 0 <= start < n by BLOCK:
            count = min(<Py_ssize_t>BLOCK, n - start)
            b.size, b.order = padded(count), 0 if kind == VALUE else 2
            for j in range(b.size):
                i = start + min(j, count - 1)
                b.y[j], b.eta[j] = self.y[i], coef[2 * i] + self.offset[i]
            self.family.evaluate(self.link, &b)
            deviance = rise = magnitude = 0
            for j in range(count):
                i = start + j
                w, f, u = self.weights[i], coef[2 * i], coef[2 * i + 1]
                if w == 0:
                    continue
                deviance += w * b.deviance[j]
                # The sum of f u would carry the rounding error of u, however short the step.
                rise += (f - self.base[2 * i]) * (u + self.base[2 * i + 1])
                if kind != VALUE:
                    magnitude += w * b.expected[j] * (b.eta[j] * b.eta[j] + f * f + unit)
                    score = w * b.score[j]
                    if self.barrier:
                        w *= b.observed[j] if b.observed[j] > 0 else b.expected[j]
                    else:
                        w *= curvature[j]
                    self.indefinite |= w < 0
                    w = SMALLEST_WEIGHT if fabs(w) < SMALLEST_WEIGHT else w
                    self.working[0, i], self.working[1, i] = f + score / w, w
                    self.gradient[i] = score - u
            self.deviance += deviance
            self.penalty += rise
            self.magnitude += magnitude
        self.penalty += self.base_penalty
        self.objective = self.deviance + self.penalty
        return -(self.error is not None)

    cdef bint solve(self, double* step) noexcept nogil:
        cdef Py_ssize_t i
        cdef const double[:, ::1] solution
        if self.indefinite and self.iterations < SCORING_STEPS:
            return False
        with gil:
            try:
                solution = self.smooth()
            except BaseException as error:
                self.error = error
                return False
        memcpy(&self.base[0], self.point, self.size * sizeof(double))
        self.base_penalty, self.decrement, self.change = self.penalty, 0, 0
        for i in range(self.y.shape[0]):
            step[2 * i] = solution[i, 0] - self.base[2 * i]
            step[2 * i + 1] = solution[i, 1] - self.base[2 * i + 1]
            if self.weights[i] != 0:
                self.decrement += step[2 * i] * self.gradient[i]
                self.change = max(self.change, fabs(step[2 * i]) / (1 + fabs(self.base[2 * i])))
        self.change *= self.link.unitless
        return isfinite(self.decrement) and (self.decrement > 0 or not self.indefinite)

    def minimise(
        self, double[:, ::1] point, double penalty, smooth, double tolerance, int iterations
    ):
        """Minimise in place from a point with this penalty. No iterations linearise there."""
        cdef Outcome outcome
        self.smooth, self.base_penalty, self.iterations = smooth, penalty, 0
        with nogil:
            memcpy(&self.base[0], &point[0, 0], self.size * sizeof(double))
            if iterations == 0:
                self.evaluate(&point[0, 0], EXPECTED)
            # The optimum is known to exist, so no decrement is small enough to mean divergence.
            outcome = minimise(
                self, &point[0, 0], INFINITY, EXPECTED, Limits(tolerance, -INFINITY, iterations),
                &self.work[0],
            )
        self.smooth = None
        error = self.error or self.family.error or self.link.error
        if error is not None:
            raise error
        return outcome
