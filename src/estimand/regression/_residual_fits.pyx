"""Quantile regression and M-regression, for one model of a batch after another."""

from libc.math cimport INFINITY, M_PI, NAN, cbrt, exp, fabs, floor, isnan, sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from scipy.special.cython_special cimport ndtri

import numpy as np

from estimand._core.vector cimport WIDTH, load, splat, store, vec, vexp, vmin
from estimand.families._links cimport BLOCK
from estimand.regression._design cimport DesignKernel, Tile
from estimand.regression._irls cimport Likelihood, Vectors
from estimand.regression._losses cimport LossKernel, huber_factor, settle
from estimand.regression._newton cimport (
    CONVERGED, DEVIANCE, EXPECTED, HEADER, ILL_CONDITIONED, MAGNITUDE, OBSERVED, RAISED, STUCK,
    VALUE, GramProblem, Limits, Outcome, Pass, minimise,
)
from estimand.regression._simplex cimport Crossings, Simplex, first_to_level

from estimand.regression import _newton

# What a fit reports besides its coefficients, in the order of `Totals`.
TOTALS = np.dtype([(name, float) for name in ("count", "objective", "scale", "checksum")])

cdef struct Totals:
    double count, objective, scale, checksum

cdef double TOLERANCE = _newton.TOLERANCE
cdef double NORMAL_QUARTILE = ndtri(0.75)


cdef inline double jitter(uint64_t row) noexcept nogil:
    """A fixed, irregular number between -1 and 1, by the mixing function of SplitMix64."""
    row = (row + 1) * 0x9E3779B97F4A7C15ULL
    row = (row ^ (row >> 30)) * 0xBF58476D1CE4E5B9ULL
    row = (row ^ (row >> 27)) * 0x94D049BB133111EBULL
    return <double>(row >> 11) / 4503599627370496.0 - 1


cdef class ResidualFitter(GramProblem):
    """Each fit starts at the vertex of least check loss, and a subclass finishes it."""

    cdef Likelihood likelihood
    cdef DesignKernel design
    cdef Simplex simplex
    cdef Vectors data
    cdef Tile tile
    cdef Py_ssize_t n, rank
    cdef double q, count
    cdef bint intercept, root_weights
    cdef double[:, ::1] rows, square
    # A place for each row, and zeros after them. The last four are for any use.
    cdef double* counts
    cdef double* weights
    cdef double* residuals
    cdef double* u
    cdef double* first
    cdef double* second
    cdef double* third

    def __init__(self, Likelihood likelihood, const unsigned char[::1] active, double q):
        self.likelihood, self.design, self.q = likelihood, likelihood.design, q
        self.allocate(self.design.size)
        self.active, self.penalty, self.n = active, None, self.design.n_rows
        for j in range(self.size):
            self.rank += active[j]
        self.rows, self.square = np.zeros((7, self.n + BLOCK)), np.empty((self.size, self.size))
        self.counts, self.weights = &self.rows[0, 0], &self.rows[1, 0]
        self.residuals, self.u = &self.rows[2, 0], &self.rows[3, 0]
        self.first, self.second, self.third = &self.rows[4, 0], &self.rows[5, 0], &self.rows[6, 0]
        if self.design.open(&self.tile, 0, NULL):
            raise MemoryError

    def __dealloc__(self):
        free(self.tile.memory)

    cdef void select(self, Py_ssize_t fit, const double* centre) noexcept nogil:
        cdef Py_ssize_t i
        cdef double weight
        self.data, self.count = self.likelihood.vectors(fit), 0
        self.tile.which, self.tile.centre = self.data.design, centre
        for i in range(self.n):
            weight = 1 if self.data.weights == NULL else self.data.weights[i]
            self.counts[i] = 1 if self.data.frequencies == NULL else self.data.frequencies[i]
            self.counts[i] *= weight > 0
            self.weights[i] = sqrt(weight) if self.root_weights else weight
            self.count += self.counts[i]

    cdef void find_residuals(self, const double* coef, double* fitted) noexcept nogil:
        """They are zero for rows that do not count. `fitted` may be NULL."""
        cdef double eta[BLOCK]
        cdef Py_ssize_t i, row, start
        # The intercept is subtracted first, so that a shift of y costs the slopes no digits.
        cdef double residual, level = coef[0] if self.intercept else 0
        memcpy(self.work, coef, self.size * sizeof(double))
        self.work[0] -= level
        for 0 <= start < self.n by BLOCK:
            self.design.read(&self.tile, start, min(<Py_ssize_t>BLOCK, self.n - start))
            memset(eta, 0, sizeof(eta))
            if self.data.offset != NULL:
                memcpy(eta, self.data.offset + start, self.tile.count * sizeof(double))
            self.design.add_product(&self.tile, self.work, eta)
            for i in range(self.tile.count):
                row = start + i
                residual = (self.data.y[row] - level) - eta[i]
                self.residuals[row] = residual if self.counts[row] > 0 else 0
            for i in range(self.tile.count if fitted != NULL else 0):
                fitted[start + i] = level + eta[i]

    cdef void sum_products(self, const double* scores, const double* weights) noexcept nogil:
        """X' scores, unless they are NULL, and X' diag(weights) X."""
        cdef double* score = self.sums + HEADER
        cdef Py_ssize_t start
        memset(score, 0, (self.length - HEADER) * sizeof(double))
        for 0 <= start < self.n by BLOCK:
            self.design.read(&self.tile, start, min(<Py_ssize_t>BLOCK, self.n - start))
            if scores != NULL:
                self.design.add_transposed_product(
                    &self.tile, scores + start, score, score + self.stride
                )
            self.design.add_gram(&self.tile, weights + start, score + 2 * self.stride)

    cdef double quantile(self, const double* values, double level, bint nonzero) noexcept nogil:
        """NumPy's linear quantile over the observations, or a sample of those that are not zero.

        It overwrites `first`, `second` and `third`.
        """
        cdef Crossings c = Crossings(self.first, self.second, self.third)
        cdef Py_ssize_t i, found, size = 0, step = 1 + nonzero * (self.n // 999)
        cdef double place, total = 0, following = INFINITY
        for 0 <= i < self.n by step:
            c.place[size], c.rise[size] = values[i], self.counts[i]
            if self.counts[i] > 0 and not (nonzero and values[i] == 0):
                size, total = size + 1, total + self.counts[i]
        if size == 0:
            return 0
        place, total = level * (total - 1), 0
        found = first_to_level(c, size, floor(place) + 1)
        for i in range(found + 1):
            total += c.rise[i]
        if place + 1 <= total:
            return c.place[found]
        for i in range(found + 1, size):
            following = min(following, c.place[i])
        return c.place[found] + (place - floor(place)) * (following - c.place[found])

    cdef double rounding_level(self) noexcept nogil:
        """Below this a residual is zero. An outlier does not raise it, nor many zeros lower it."""
        cdef Py_ssize_t i
        for i in range(self.n):
            self.u[i] = fabs(self.data.y[i]) * (self.weights[i] if self.root_weights else 1)
        return 1e-13 * self.quantile(self.u, 0.5, True)

    cdef bint whiten(self, double* scratch) noexcept nogil:
        """Give the simplex its weights, and orthonormal columns; `square` says how they arise."""
        cdef Py_ssize_t i, j, m, start, k = 0
        cdef double total = 0
        for i in range(self.n):
            total += self.counts[i] * self.weights[i]
        for i in range(self.n):
            self.first[i] = self.counts[i] * self.weights[i] / total
            self.simplex.weights[i] = self.first[i] * self.n
        self.sum_products(NULL, self.first)
        if not (self.factorise() and self.is_trustworthy(self.tile.centre, scratch)):
            return False
        for j in range(self.size):
            if self.active[j]:
                memset(&self.square[k, 0], 0, self.size * sizeof(double))
                self.square[k, j] = 1
                for i in range(j, -1, -1):
                    self.square[k, i] /= self.factor[i * self.stride + i]
                    for m in range(i):
                        self.square[k, m] -= self.factor[i * self.stride + m] * self.square[k, i]
                k += 1
        memset(&self.simplex.columns[0, 0], 0, self.rank * self.simplex.y.shape[0] * sizeof(double))
        for 0 <= start < self.n by BLOCK:
            self.design.read(&self.tile, start, min(<Py_ssize_t>BLOCK, self.n - start))
            for k in range(self.rank):
                self.design.add_product(
                    &self.tile, &self.square[k, 0], &self.simplex.columns[k, start]
                )
        return True

    cdef Outcome find_vertex(self, double* coef, double* scratch) noexcept nogil:
        """A small, well-conditioned problem at the first attempt; see vertex.py for the others."""
        cdef Py_ssize_t i, j, k, steps = 1
        cdef double size, share, reach, centre = 0
        if not self.whiten(scratch):
            return ILL_CONDITIONED
        memset(coef, 0, self.size * sizeof(double))
        for i in range(self.n):
            self.u[i] = self.data.y[i] - (0 if self.data.offset == NULL else self.data.offset[i])
        if self.intercept:
            coef[0] = centre = self.quantile(self.u, 0.5, False)
        for i in range(self.n):
            self.simplex.y[i] = self.residuals[i] = self.u[i] - centre if self.counts[i] > 0 else 0
            self.u[i] = fabs(self.simplex.y[i])
        size = self.quantile(self.u, 0.5, True) or 1
        for i in range(self.n):
            self.simplex.y[i] += 1e-9 * size * jitter(i)
        self.simplex.start()
        for _ in range(20):
            if steps > 0:
                steps = self.simplex.run(1e-14 * self.n)
        for j in range(self.rank):
            if steps or self.simplex.basis[j] < 0:
                return STUCK

        # Pass through the basis rows without their jitter, and refine once.
        for _ in range(2):
            for k in range(self.rank):
                share = 0
                for j in range(self.rank):
                    share += self.residuals[self.simplex.basis[j]] * self.simplex.edges[j, k]
                for j in range(self.size):
                    coef[j] += share * self.square[k, j]
            self.find_residuals(coef, NULL)
        # The dual solution still proves optimality, unless a residual has changed its sign.
        for i in range(self.n):
            if self.residuals[i] * self.simplex.signs[i] < 0:
                reach = fabs(self.simplex.y[i]) + 0.1 * fabs(centre)
                for k in range(self.rank):
                    reach += fabs(self.simplex.columns[k, i] * self.simplex.coef[k])
                if fabs(self.residuals[i]) > 1e-14 * reach:
                    return STUCK
        return CONVERGED

    cdef Outcome finish(
        self, double* coef, double* cov, double* fitted, Totals* totals
    ) noexcept nogil:
        return CONVERGED

    def fit(
        self, Py_ssize_t first, Py_ssize_t stop, bint intercept, bint started,
        double[:, ::1] centres, double[:, ::1] coefs, double[:, :, ::1] covs,
        double[:, ::1] fitted, double[:, ::1] totals, signed char[::1] outcomes,
    ):
        """Fit models `first` to `stop`. If `started`, `centres` and `coefs` hold their vertices."""
        cdef Py_ssize_t fit
        cdef Outcome outcome = CONVERGED
        self.intercept = intercept
        if not started:
            self.simplex = Simplex(self.rank, self.n, self.q)
        with nogil:
            for fit in range(first, stop):
                self.select(fit, &centres[fit, 0])
                totals[fit, 0], outcome = self.count, CONVERGED
                if not started:
                    if intercept:
                        self.design.choose_centre(self.data.design, &centres[fit, 0])
                    outcome = self.find_vertex(&coefs[fit, 0], &covs[fit, 0, 0])
                if outcome == CONVERGED:
                    outcome = self.finish(
                        &coefs[fit, 0], &covs[fit, 0, 0], &fitted[fit, 0], <Totals*>&totals[fit, 0]
                    )
                if self.error is not None:
                    break
                outcomes[fit] = outcome
        if self.error is not None:
            raise self.error

    cdef void scale_inverse(self, double factor, double* out) noexcept nogil:
        """A multiple of the inverse of the last Gram matrix; NaN if that is singular."""
        cdef Py_ssize_t j
        if self.factorise():
            self.invert(out)
        else:
            factor = NAN
        for j in range(self.size * self.size):
            out[j] *= factor

    cdef double mean_weight(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(self.n):
            total += self.counts[i] / self.count * self.weights[i]
        return total


cdef class QuantileFitter(ResidualFitter):
    """The covariance is Powell's kernel sandwich, and the "scale" its bandwidth."""

    cdef double bandwidth(self) noexcept nogil:
        """Hall and Sheather's (1988), carried from probabilities to the residuals' scale."""
        cdef double q = self.q, z = ndtri(q), mean = 0, squares = 0, spread
        cdef double noise = self.rounding_level()
        cdef double width = cbrt(
            ndtri(0.975) ** 2 * 1.5 * exp(-z * z) / (2 * M_PI) / (2 * z * z + 1) / self.count
        )
        cdef Py_ssize_t i
        while width > 0 and not (0 < q - width and q + width < 1):
            width /= 2
        for i in range(self.n):
            mean += self.counts[i] * self.residuals[i]
        mean /= self.count
        for i in range(self.n):
            squares += self.counts[i] * (self.residuals[i] - mean) * (self.residuals[i] - mean)
        squares = sqrt(squares / max(self.count - 1, 1))
        spread = self.quantile(self.residuals, 0.75, False)
        spread = (spread - self.quantile(self.residuals, 0.25, False)) / 1.34
        if not noise < spread or noise < squares < spread:
            spread = squares
        return (ndtri(q + width) - ndtri(q - width)) * spread if noise < spread < INFINITY else NAN

    cdef Outcome finish(
        self, double* coef, double* cov, double* fitted, Totals* totals
    ) noexcept nogil:
        cdef const double* meat = self.sums + HEADER + 2 * self.stride
        cdef double* bread = &self.square[0, 0]
        cdef double* half = self.work
        cdef Py_ssize_t i, j, k, size = self.size
        cdef double weight, r, unit = 1 / self.mean_weight(), objective = 0
        cdef vec z
        self.find_residuals(coef, fitted)
        totals.scale = self.bandwidth()
        for i in range(self.n):
            weight, r = self.counts[i] * self.weights[i], self.residuals[i]
            objective += weight * r * (self.q - (r < 0))
            self.first[i], self.second[i] = weight * unit, weight * unit * (self.weights[i] * unit)
        totals.objective = objective
        for 0 <= i < self.n by WIDTH:
            z = load(self.residuals + i) * (1 / (totals.scale if totals.scale > 0 else 1))
            store(self.first + i, load(self.first + i) * vexp(-0.5 * vmin(z * z, splat(900))))
        self.sum_products(NULL, self.first)
        self.scale_inverse(totals.scale * sqrt(2 * M_PI * self.q * (1 - self.q)), bread)
        self.sum_products(NULL, self.second)
        for i in range(size):
            for j in range(size):
                half[j] = 0
                for k in range(size):
                    half[j] += bread[i * size + k] * meat[max(j, k) * self.stride + min(j, k)]
            for j in range(i + 1):
                r = 0
                for k in range(size):
                    r += half[k] * bread[j * size + k]
                cov[i * size + j] = cov[j * size + i] = r
        return CONVERGED


cdef double rescale(void* fitter, double scale) noexcept nogil:
    if (<RobustFitter>fitter).descend(scale) != CONVERGED:
        return NAN
    return (<RobustFitter>fitter).median_scale()


cdef class RobustFitter(ResidualFitter):
    """Fits at one scale after another, each from the last. A `given_scale` of 0 is estimated."""

    cdef LossKernel loss
    cdef double given_scale, scale
    cdef double* coef

    def __init__(
        self, Likelihood likelihood, const unsigned char[::1] active, LossKernel loss,
        double given_scale,
    ):
        # Median regression resists outliers at any scale, which a loss that is not convex needs.
        ResidualFitter.__init__(self, likelihood, active, 0.5)
        self.loss, self.given_scale, self.root_weights = loss, given_scale, True

    cdef int find_terms(self, const double* coef, double* fitted) noexcept nogil:
        """The standardised residuals, and the loss's three terms in `first` to `third`."""
        cdef Py_ssize_t i
        cdef double inverse = 1 / self.scale, total = 0
        self.find_residuals(coef, fitted)
        for i in range(self.n):
            self.u[i] = self.weights[i] * self.residuals[i] * inverse
        if self.loss.evaluate(self.u, self.n, self.first, self.second, self.third):
            with gil:
                self.error = self.loss.error
            return -1
        for i in range(self.n):
            total += self.counts[i] * self.first[i]
        self.sums[<int>DEVIANCE] = 2 * total
        return 0

    cdef int accumulate(self, const double* coef, Pass kind) noexcept nogil:
        cdef Py_ssize_t i
        cdef double root, positive, magnitude = 0, inverse = 1 / self.scale
        if self.poll(self.n) or self.find_terms(coef, NULL):
            return -1
        if kind == VALUE:
            return 0
        for i in range(self.n):
            root = self.weights[i] * inverse
            positive = self.third[i] if self.u[i] == 0 else self.second[i] / self.u[i]
            magnitude += self.counts[i] * positive * root * self.data.y[i] * root * self.data.y[i]
            # The small admixture keeps a flat direction from making the step singular.
            self.third[i] = positive if kind == EXPECTED else self.third[i] + 1e-8 * positive
            self.third[i] *= self.counts[i] * root * root
            self.second[i] *= self.counts[i] * root
        self.sums[<int>MAGNITUDE] = magnitude
        self.sum_products(self.second, self.third)
        return 0

    cdef Outcome descend(self, double scale) noexcept nogil:
        self.scale = scale
        return minimise(
            self, self.coef, INFINITY, OBSERVED, Limits(TOLERANCE, 0, 1000), self.work + self.stride
        )

    cdef double median_scale(self) noexcept nogil:
        """Of the last residuals, whose sizes it leaves in `u`."""
        cdef Py_ssize_t i
        for i in range(self.n):
            self.u[i] = fabs(self.weights[i] * self.residuals[i])
        return self.quantile(self.u, 0.5, False) / NORMAL_QUARTILE

    cdef double settle_scale(self) noexcept nogil:
        """0 if most rows are fitted exactly; the coefficients are then those of the start."""
        cdef double scale, exact = 0, noise = self.rounding_level()
        cdef Py_ssize_t i
        self.find_residuals(self.coef, NULL)
        scale = self.median_scale()
        for i in range(self.n):
            exact += self.counts[i] * (self.u[i] <= noise)
        if exact > self.count / 2:
            return 0
        memcpy(&self.square[0, 0], self.coef, self.size * sizeof(double))
        scale = settle(rescale, <void*>self, scale, max(1e-7 * scale, noise))
        if scale == 0:
            memcpy(self.coef, &self.square[0, 0], self.size * sizeof(double))
        return scale

    cdef Outcome finish(
        self, double* coef, double* cov, double* fitted, Totals* totals
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef double factor = NAN, unit = 1 / self.mean_weight()
        self.coef = coef
        totals.scale, totals.objective = self.given_scale or self.settle_scale(), NAN
        if totals.scale == 0:
            self.find_residuals(coef, fitted)
        elif isnan(totals.scale) or self.descend(totals.scale) != CONVERGED:
            return STUCK
        elif self.find_terms(coef, fitted):
            return RAISED
        else:
            totals.objective = self.sums[<int>DEVIANCE] / 2
            factor = huber_factor(self.second, self.third, self.counts, self.n, self.rank)
        for i in range(self.n):
            self.first[i] = self.counts[i] * (self.weights[i] * unit) * (self.weights[i] * unit)
        self.sum_products(NULL, self.first)
        self.scale_inverse(factor * (totals.scale * unit) * (totals.scale * unit), cov)
        return CONVERGED
