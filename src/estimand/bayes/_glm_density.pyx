"""The log posterior density of a generalized linear model."""

from libc.math cimport INFINITY, exp, isfinite, lgamma, log
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from estimand._core._callback cimport Callback
from estimand.families._families cimport NegativeBinomial
from estimand.families._links cimport BLOCK, Block
from estimand.regression._irls cimport Likelihood, Sweep
from estimand.regression._newton cimport DEVIANCE, HEADER, VALUE


cdef inline double gamma_constant(double shape) noexcept nogil:
    """shape (log(shape) - 1) - log Gamma(shape); by Stirling's series where the terms cancel."""
    if shape < 1e4:
        return shape * (log(shape) - 1) - lgamma(shape)
    return 0.5 * log(shape) - 0.9189385332046727 - 1 / (12 * shape)


cdef class GLMDensity(Callback):
    """A point is the active coefficients, then the log of a dispersion or of a theta if the prior
    has a place for it. One that `has_theta` sets that in its family, so threads must not share it.

    The prior is exp(-|root (point - mean)|^2 / 2), for an upper triangular root. `counts` says how
    many observations have each of the `values`: the responses for a theta, the weights for the
    gamma family, and otherwise None.
    """

    cdef Likelihood likelihood
    cdef NegativeBinomial family
    cdef const double[::1] centre, mean, values, counts
    cdef const double[:, ::1] root
    cdef const Py_ssize_t[::1] places
    cdef bint has_theta

    def __init__(
        self, Likelihood likelihood, const double[::1] centre, const Py_ssize_t[::1] places,
        const double[::1] mean, const double[:, ::1] root, const double[::1] values,
        const double[::1] counts, bint has_theta,
    ):
        self.likelihood, self.centre, self.places = likelihood, centre, places
        self.mean, self.root, self.values, self.counts = mean, root, values, counts
        self.has_theta = has_theta
        if has_theta:
            self.family = <NegativeBinomial?>likelihood.family

    cdef double saturated(self) noexcept nogil:
        cdef Block block
        cdef Py_ssize_t i, start
        cdef double total = 0
        for 0 <= start < self.counts.shape[0] by BLOCK:
            block.size = min(<Py_ssize_t>BLOCK, self.counts.shape[0] - start)
            memcpy(block.y, &self.values[start], block.size * sizeof(double))
            self.family.saturate(&block, &self.counts[start])
            for i in range(block.size):
                total += block.deviance[i]
        return total

    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        cdef Py_ssize_t i, j, size = self.places.shape[0]
        cdef double sums[HEADER]
        cdef double z, total, precision
        cdef double* coef = <double*>calloc(self.centre.shape[0], sizeof(double))
        cdef Sweep sweep
        cdef int failed = coef == NULL
        if self.has_theta:
            self.family.theta = exp(x[size])
        if not failed:
            for j in range(size):
                coef[self.places[j]] = x[j]
            memset(sums, 0, sizeof(sums))
            memset(&sweep, 0, sizeof(sweep))
            sweep.kind, sweep.every, sweep.coef, sweep.centre = VALUE, 1, coef, &self.centre[0]
            failed = self.likelihood.add_rows(&sweep, 0, self.likelihood.design.n_rows, sums)
            free(coef)
        if failed or self.likelihood.link.error is not None:
            with gil:
                self.error = self.likelihood.link.error or MemoryError()
            return -1

        total = -0.5 * sums[<int>DEVIANCE]
        if self.has_theta:
            total += self.saturated()
        elif n > size:
            precision = exp(-x[size])
            total *= precision
            for i in range(self.counts.shape[0]):
                total += self.counts[i] * (
                    -0.5 * x[size] if self.values is None
                    else gamma_constant(self.values[i] * precision)
                )
        for i in range(n):
            z = 0
            for j in range(i, n):
                z += self.root[i, j] * (x[j] - self.mean[j])
            total -= 0.5 * z * z
        value[0] = total if isfinite(total) else -INFINITY
        return 0
