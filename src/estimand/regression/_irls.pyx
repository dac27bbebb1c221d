"""The likelihood of a generalized linear model in one fused pass, and the course of a fit."""

from libc.math cimport INFINITY, NAN, exp, isfinite, log
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

import numpy as np

from estimand._core.vector cimport (
    WIDTH, add_sums, less, load, mask, padded, splat, store, sum_lanes, vec, vmax, where,
)
from estimand.families._links cimport BLOCK, Block
from estimand.regression._design cimport Tile, load_padded
from estimand.regression._newton cimport (
    CONVERGED, COUNT, DEVIANCE, EXPECTED, FINAL, FROM_DATA, HEADER, ILL_CONDITIONED, INFEASIBLE,
    MAGNITUDE, OBSERVED, PEARSON, RAISED, SATURATED, VALUE, WEIGHT, WEIGHTED_OFFSET, WEIGHTED_Y,
    GramProblem, Limits, Outcome, minimise,
)

from estimand.regression import _newton
from estimand.regression._products import mirrored

# What a fit reports besides its coefficients, in the order of `Totals`.
TOTALS = np.dtype([
    (name, float) for name in
    "deviance pearson magnitude null_deviance weight count saturated iterations".split()
])

cdef struct Totals:
    double deviance, pearson, magnitude, null_deviance, weight, count, saturated, iterations


cdef double FULL_TOLERANCE = _newton.TOLERANCE


cdef enum:
    WIDE = 48  # dense columns, from which the information is most of the cost of a pass


cdef struct Workspace:
    Block block
    double weights[BLOCK]
    double frequencies[BLOCK]
    double score[BLOCK]
    double information[BLOCK]


cdef inline void load_or_fill(
    const double* source, Py_ssize_t start, Py_ssize_t count, double default, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    if source != NULL:
        load_padded(source + start, count, padded(count), 0, out)
    else:
        for 0 <= i < count by WIDTH:
            store(out + i, splat(default))
        for i in range(count, padded(count)):
            out[i] = 0


cdef inline vec weigh(vec weight, vec value) noexcept nogil:
    """Rows of weight zero count for nothing, whatever they hold."""
    return where(less(splat(0), weight), weight * value, splat(0))


cdef class Likelihood:
    """A batch of models. Row `sources[fit]` says which X, y, weights, frequencies and offset."""

    def __init__(
        self, DesignKernel design, FamilyKernel family, LinkKernel link, bint canonical,
        const double[:, ::1] y, const double[:, ::1] weights, const double[:, ::1] frequencies,
        const double[:, ::1] offset, const Py_ssize_t[:, ::1] sources,
    ):
        self.design, self.family, self.link, self.canonical = design, family, link, canonical
        self.y, self.weights, self.frequencies, self.offset = y, weights, frequencies, offset
        self.sources = sources

    cdef Vectors vectors(self, Py_ssize_t fit) noexcept nogil:
        cdef const Py_ssize_t* source = &self.sources[fit, 0]
        cdef Vectors data = Vectors(source[0], &self.y[source[1], 0], NULL, NULL, NULL)
        if self.weights is not None:
            data.weights = &self.weights[source[2], 0]
        if self.frequencies is not None:
            data.frequencies = &self.frequencies[source[3], 0]
        if self.offset is not None:
            data.offset = &self.offset[source[4], 0]
        return data

    def saturated(self):
        """The first model's sum of saturated log-likelihood terms."""
        cdef double sums[HEADER]
        cdef Sweep sweep
        memset(sums, 0, sizeof(sums))
        memset(&sweep, 0, sizeof(sweep))
        sweep.summary = True
        if self.add_rows(&sweep, 0, self.design.n_rows, sums):
            raise MemoryError
        return sums[<int>SATURATED]

    def answer(
        self, int kind, bint summary, bint intercept_only, bint without_information, double mean_y,
        const double[::1] coef, const double[::1] centre, Py_ssize_t length,
        const double[::1] inverse,
    ):
        """The first `length` sums of one pass over the first model, for a `Fitter` elsewhere."""
        cdef double[::1] sums = np.zeros(HEADER + self.design.stride * (self.design.stride + 2))
        cdef Sweep sweep
        cdef int status
        memset(&sweep, 0, sizeof(sweep))
        sweep.kind, sweep.summary, sweep.intercept_only = <Pass>kind, summary, intercept_only
        sweep.without_information, sweep.every, sweep.mean_y = without_information, 1, mean_y
        sweep.coef, sweep.centre = &coef[0], &centre[0]
        if inverse is not None:
            sweep.inverse = &inverse[0]
        with nogil:
            status = self.add_rows(&sweep, 0, self.design.n_rows, &sums[0])
        if status or self.family.error or self.link.error:
            raise self.family.error or self.link.error or MemoryError()
        return np.array(sums[:length])

    cdef int add_rows(
        self, const Sweep* sweep, Py_ssize_t start, Py_ssize_t stop, double* sums
    ) noexcept nogil:
        cdef Workspace memory[2]  # room to align one to a cache line
        cdef Workspace* w = <Workspace*>((<size_t>memory + 63) & ~<size_t>63)
        cdef Block* b = &w.block
        cdef Tile tile
        cdef Vectors data = self.vectors(sweep.fit)
        cdef double* score = sums + HEADER
        cdef double* squares = score + self.design.stride
        cdef double* information = squares + self.design.stride
        cdef Py_ssize_t i, count
        if self.design.open(&tile, data.design, sweep.centre):
            return -1
        while start < stop:
            count = min(<Py_ssize_t>BLOCK, stop - start)
            b.size, b.order = padded(count), 0 if sweep.kind == VALUE else 2
            b.order += sweep.inverse != NULL
            load_padded(data.y + start, count, b.size, data.y[start], b.y)
            load_or_fill(data.weights, start, count, 1, w.weights)
            load_or_fill(data.offset, start, count, 0, b.eta)
            if data.frequencies != NULL or sweep.summary:
                load_or_fill(data.frequencies, start, count, 1, w.frequencies)
            if sweep.summary:
                summarise(self.family, w, sums)
                start += BLOCK
                continue
            if data.frequencies != NULL:
                for i in range(b.size):
                    w.weights[i] *= w.frequencies[i]

            if sweep.intercept_only:
                for i in range(b.size):
                    b.eta[i] += sweep.coef[0]
            else:
                self.design.read(&tile, start, count)
                self.design.add_product(&tile, sweep.coef, b.eta)
            linearise(self.family, self.link, sweep, w, sums)
            if sweep.inverse != NULL:
                self.design.find_forms(&tile, sweep.inverse, w.frequencies)
                add_prior(w, w.frequencies, self.of_proportions)
            if sweep.kind == FINAL and sweep.fitted != NULL:
                memcpy(sweep.fitted + start, b.mean, count * sizeof(double))
            if sweep.kind != VALUE and sweep.intercept_only:
                score[0] += total(w.score, b.size)
                squares[0] = 1
                information[0] += 0 if sweep.without_information else total(w.information, b.size)
            elif sweep.kind != VALUE:
                tile.without_gram = sweep.without_information
                if sweep.gram_every:
                    tile.without_gram = start // BLOCK % sweep.gram_every != 0
                    for i in range(b.size):
                        w.information[i] *= sweep.gram_every
                self.design.add_transposed_product(&tile, w.score, score, squares)
                if not tile.without_gram:
                    self.design.add_gram(&tile, w.information, information)
            start += BLOCK * sweep.every
        free(tile.memory)
        return 0


cdef inline double total(const double* values, Py_ssize_t size) noexcept nogil:
    cdef vec sums = splat(0)
    cdef Py_ssize_t i
    for 0 <= i < size by WIDTH:
        sums = sums + load(values + i)
    return sum_lanes(sums)


cdef void summarise(FamilyKernel family, Workspace* w, double* sums) noexcept nogil:
    cdef vec weight, times, weights = splat(0), ys = splat(0), offsets = splat(0)
    cdef vec counts = splat(0), saturated = splat(0)
    cdef Py_ssize_t i
    family.saturate(&w.block, w.weights)
    for 0 <= i < w.block.size by WIDTH:
        times = where(less(splat(0), load(w.weights + i)), load(w.frequencies + i), splat(0))
        weight = times * load(w.weights + i)
        weights, counts = weights + weight, counts + times
        ys = ys + weight * load(w.block.y + i)
        offsets = offsets + weight * load(w.block.eta + i)
        saturated = saturated + weigh(times, load(w.block.deviance + i))
    add_sums(sums + WEIGHT, weights, ys, offsets, counts)
    sums[<int>SATURATED] += sum_lanes(saturated)


cdef void linearise(
    FamilyKernel family, LinkKernel link, const Sweep* sweep, Workspace* w, double* sums
) noexcept nogil:
    """From the block's eta to each row's weighted score and information."""
    cdef Block* b = &w.block
    cdef const double* curvature = &b.observed[0] if sweep.kind == OBSERVED else &b.expected[0]
    cdef vec weight, eta, score, expected, squared
    cdef vec deviance = splat(0), magnitude = splat(0), pearson = splat(0)
    # The intercept counts by itself, since an offset may cancel it.
    cdef double unit = link.unitless + sweep.coef[0] * sweep.coef[0]
    cdef mask informative
    cdef Py_ssize_t i
    if sweep.kind == FROM_DATA:
        for i in range(b.size):
            w.score[i] = b.eta[i]
            b.mean[i] = b.y[i] + family.shrinkage * (sweep.mean_y - b.y[i])
        link.forward(b)
    family.evaluate(link, b)
    for 0 <= i < b.size by WIDTH:
        weight = load(w.weights + i)
        deviance = deviance + weigh(weight, load(b.deviance + i))
        if sweep.kind == VALUE:
            continue
        eta, score, expected = load(b.eta + i), load(b.score + i), load(b.expected + i)
        magnitude = magnitude + weigh(weight, expected * (eta * eta + unit))
        if sweep.kind == FINAL:
            informative = less(splat(0), expected) | less(splat(0), score * score)
            squared = where(informative, score / expected * score, splat(0))
            pearson = pearson + weigh(weight, squared)
        elif sweep.kind == FROM_DATA:
            score = score + expected * (eta - load(w.score + i))
        store(w.score + i, weigh(weight, score))
        store(w.information + i, weigh(weight, load(curvature + i)))
    add_sums(sums + DEVIANCE, deviance, magnitude, pearson, splat(0))


cdef void add_prior(Workspace* w, const double* forms, bint of_proportions) noexcept nogil:
    """Add the score of Jeffreys's prior, and take a curvature that is positive and about right."""
    cdef Block* b = &w.block
    cdef vec weight, form, expected, curvature, slope
    cdef Py_ssize_t i
    for 0 <= i < b.size by WIDTH:
        weight, form, expected = load(w.weights + i), load(forms + i), load(b.expected + i)
        curvature, slope = vmax(load(b.observed + i), expected), load(b.expected_slope + i)
        if of_proportions:
            # The prior acts as half a success and half a failure for each unit of leverage.
            curvature = curvature + form * expected * expected
        store(w.information + i, weigh(weight, curvature))
        store(w.score + i, load(w.score + i) + weigh(weight, 0.5 * form * slope))


cdef class Fitter(GramProblem):
    """Fits models of a batch, one after another.

    The rows are summed in `n_chunks` fixed parts. With more than one, `run_chunks(task, n_chunks)`
    must call the task on each index, on any threads. After `with_firth`, the objective is the
    deviance less the log determinant of the information.
    """

    cdef Likelihood likelihood
    cdef Sweep sweep
    cdef Py_ssize_t n_chunks, chunk_rows
    cdef double[:, ::1] partial
    cdef object run_chunks, sum_elsewhere
    cdef double thinning
    cdef bint remote
    cdef bint firth
    cdef double[::1] prior_inverse
    cdef double log_determinant

    def __init__(
        self, Likelihood likelihood, const unsigned char[::1] active, const double[:, ::1] penalty,
        Py_ssize_t n_chunks, run_chunks,
    ):
        self.allocate(likelihood.design.size)
        self.likelihood, self.active, self.penalty = likelihood, active, penalty
        self.canonical, self.unitless = likelihood.canonical, likelihood.link.unitless
        self.n_chunks, self.run_chunks = n_chunks, run_chunks
        self.sweep.every = 1
        if self.canonical and likelihood.design.n_dense >= WIDE:
            self.patience = exp(-750.0 / likelihood.design.n_dense)
        if n_chunks > 1:
            self.partial = np.empty((n_chunks, self.length))

    def stand_for(self, sum_elsewhere, double thinning):
        """Take the rows as a sample, one in `thinning`, of those that `sum_elsewhere` sums by
        passing its argument to `Likelihood.answer`."""
        self.sum_elsewhere, self.thinning, self.remote = sum_elsewhere, thinning, True
        self.patience = 0

    def with_firth(self):
        self.prior_inverse = np.empty(self.size * self.size)
        self.firth, self.canonical, self.patience = True, False, 0
        return self

    cdef int accumulate_elsewhere(self, Py_ssize_t length) noexcept with gil:
        cdef Sweep* s = &self.sweep
        cdef const double[::1] sums
        cdef int kind = s.kind
        try:
            coef = [s.coef[j] for j in range(self.size)]
            centre = [s.centre[j] for j in range(self.likelihood.design.size)]
            sums = self.sum_elsewhere((
                kind, s.summary, s.intercept_only, s.without_information, s.mean_y,
                np.array(coef), np.array(centre), length,
                None if s.inverse == NULL else np.array(self.prior_inverse),
            ))
        except BaseException as error:
            self.error = error
            return -1
        memcpy(self.sums, &sums[0], length * sizeof(double))
        return 0

    cdef Py_ssize_t used_length(self) noexcept nogil:
        if self.sweep.summary or self.sweep.kind == VALUE:
            return HEADER
        if self.reusing:
            return HEADER + 2 * self.stride
        return HEADER + 2 * self.stride + 1 if self.sweep.intercept_only else self.length

    def add_chunk(self, Py_ssize_t index):
        cdef Py_ssize_t start = index * self.chunk_rows
        cdef Py_ssize_t stop = min(start + self.chunk_rows, self.likelihood.design.n_rows)
        cdef int status
        with nogil:
            memset(&self.partial[index, 0], 0, self.used_length() * sizeof(double))
            status = self.likelihood.add_rows(&self.sweep, start, stop, &self.partial[index, 0])
        if status:
            raise MemoryError

    cdef int accumulate(self, const double* coef, Pass kind) noexcept nogil:
        cdef Py_ssize_t j
        cdef int status = self.sweep_rows(coef, EXPECTED if self.firth else kind)
        self.sweep.gram_every = 0
        if status or not self.firth:
            return status
        if not self.factorise():
            self.sums[<int>DEVIANCE] = INFINITY
            return 0
        self.log_determinant = 0
        for j in range(self.size):
            self.log_determinant += 2 * log(self.factor[j * self.stride + j])
        if kind != VALUE:
            self.invert(&self.prior_inverse[0])
            self.sweep.inverse = &self.prior_inverse[0]
            status = self.sweep_rows(coef, kind)
            self.sweep.inverse = NULL
        self.sums[<int>DEVIANCE] -= self.log_determinant
        # The objective can pass through zero, so its rounding error must enter the magnitude.
        self.sums[<int>MAGNITUDE] += 1e4 * abs(self.log_determinant) + 1
        return status

    cdef int sweep_rows(self, const double* coef, Pass kind) noexcept nogil:
        cdef Py_ssize_t i, j, length, n_chunks = self.n_chunks, n = self.likelihood.design.n_rows
        cdef Py_ssize_t n_dense = self.likelihood.design.n_dense
        self.sweep.coef, self.sweep.kind = coef, kind
        self.sweep.without_information = self.reusing
        length = self.used_length()
        if self.remote:
            return self.accumulate_elsewhere(length)
        memset(self.sums, 0, length * sizeof(double))
        if self.sweep.summary or self.sweep.intercept_only:
            n_chunks = min(n_chunks, 1 + n // 100_000)
        if self.sweep.every > 1:
            n_chunks = min(n_chunks, 2 + n_chunks // self.sweep.every)
        if n_chunks > 1:
            self.chunk_rows = (n + n_chunks * BLOCK - 1) // (n_chunks * BLOCK) * BLOCK
            with gil:
                try:
                    self.run_chunks(self.add_chunk, n_chunks)
                except BaseException as error:
                    self.error = error
                    return -1
            for i in range(n_chunks):
                for j in range(length):
                    self.sums[j] += self.partial[i, j]
        elif self.likelihood.add_rows(&self.sweep, 0, n, self.sums):
            with gil:
                self.error = MemoryError()
            return -1
        if length > HEADER:
            for j in range(n_dense, self.size):
                self.sums[HEADER + self.stride + j] = (
                    self.likelihood.design.indexed_reach[j - n_dense] ** 2
                )
        return 0

    cdef int check(self, bint failed) except -1:
        if failed:
            raise self.error
        error = self.likelihood.family.error or self.likelihood.link.error
        if error is not None:
            raise error
        return 0

    def sum_rows(self, const double[::1] coef, const double[::1] centre, Pass kind):
        """One unpenalised pass over the first model: (deviance, magnitude, score, information)."""
        self.sweep.fit, self.sweep.centre, self.sweep.fitted = 0, &centre[0], NULL
        self.check(self.accumulate(&coef[0], kind))
        if kind == VALUE:
            return self.sums[<int>DEVIANCE], None, None, None
        sums = np.asarray(<double[:self.length]>self.sums)
        body = sums[HEADER:].reshape(self.stride + 2, self.stride)[:self.size + 2, :self.size]
        return sums[DEVIANCE], sums[MAGNITUDE], body[0].copy(), mirrored(body[2:])

    cdef int fit_null(self, bint intercept, double* coef, double* deviance) noexcept nogil:
        """Fit the intercept and offset alone. `deviance` is NaN if that fails."""
        cdef Py_ssize_t i, size = self.size
        cdef double mean_offset = self.sums[<int>WEIGHTED_OFFSET] / self.sums[<int>WEIGHT]
        cdef double level = 0
        cdef Outcome outcome = CONVERGED
        cdef Block b
        if intercept:
            b.size = WIDTH
            for i in range(WIDTH):
                b.mean[i] = self.sweep.mean_y
            self.likelihood.link.forward(&b)
            level = b.eta[0] - mean_offset
        self.size, self.sweep.intercept_only, self.penalty_share = 1, True, 0
        if self.evaluate(&level, VALUE):
            outcome = RAISED
        elif intercept and self.likelihood.offset is not None:
            outcome = minimise(
                self, &level, self.objective if isfinite(self.objective) else INFINITY, FROM_DATA,
                Limits(1e-14, 0, 50), self.work + self.stride,
            )
        self.size, self.sweep.intercept_only, self.penalty_share = size, False, 1
        self.solved = False
        deviance[0] = self.objective if outcome == CONVERGED and isfinite(self.objective) else NAN
        memset(coef, 0, size * sizeof(double))
        if isfinite(level):
            coef[0] = level
        return -1 if outcome == RAISED else 0

    cdef Outcome fit_cold(self, double* coef, double null, Limits limits) noexcept nogil:
        """Fit from the null model, by way of a fit to a subsample where the rows are many."""
        cdef double* work = self.work + self.stride
        cdef double level = coef[0]
        cdef Py_ssize_t every = min(32, self.likelihood.design.n_rows // (2000 + 100 * self.size))
        cdef Outcome outcome
        cdef bint remote = self.remote
        if remote or every >= 6:
            self.sweep.every, self.remote = 1 if remote else every, False
            self.penalty_share = 1.0 / (self.thinning if remote else every)
            outcome = minimise(self, coef, INFINITY, FROM_DATA, Limits(1e-5, 0, 10), work)
            self.sweep.every, self.penalty_share, self.iterations, self.remote = 1, 1, 0, remote
            self.solved = False
            if outcome == CONVERGED:
                # This far from the optimum, a rough information gives as good a step.
                if self.patience > 0 and self.size == self.likelihood.design.n_dense:
                    self.sweep.gram_every = 4
                outcome = minimise(self, coef, null, OBSERVED, limits, work)
                if outcome == ILL_CONDITIONED and self.patience > 0:
                    outcome = minimise(self, coef, null, OBSERVED, limits, work)
                if outcome != INFEASIBLE:
                    return outcome
            elif outcome == RAISED:
                return outcome
            memset(coef, 0, self.size * sizeof(double))
            coef[0] = level
        return minimise(self, coef, null, FROM_DATA, limits, work)

    cdef Outcome fit_firth(self, double* coef, double null, Limits limits) noexcept nogil:
        """From the likelihood's own maximum, or the null model if it has none."""
        cdef double level = coef[0]
        cdef Outcome outcome = self.fit_cold(coef, null, Limits(1e-8, limits.negligible, 80))
        if outcome == RAISED:
            return outcome
        if outcome != CONVERGED:
            memset(coef, 0, self.size * sizeof(double))
            coef[0] = level
        self.firth, self.iterations, limits.negligible = True, 0, 0
        outcome = minimise(self, coef, INFINITY, OBSERVED, limits, self.work + self.stride)
        self.firth = False
        if outcome != CONVERGED:
            return outcome
        if self.evaluate(coef, FINAL):
            return RAISED
        return CONVERGED if self.factorise() else ILL_CONDITIONED

    cdef Outcome fit_linear(self, double* coef) noexcept nogil:
        cdef double* step = self.work + self.stride
        cdef Py_ssize_t j
        if self.evaluate(coef, OBSERVED):
            return RAISED
        if not self.solve(step):
            return ILL_CONDITIONED
        for j in range(self.size):
            coef[j] += step[j]
        self.magnitude, self.iterations = self.magnitude + self.decrement, 1
        return CONVERGED

    def fit(
        self, Py_ssize_t first, Py_ssize_t stop, bint intercept, bint choose_centre,
        const double[::1] start, bint patient, bint linear, double[:, ::1] centres,
        double[:, ::1] coefs, double[:, :, ::1] inverses, double[:, ::1] fitted,
        double[:, ::1] totals, signed char[::1] outcomes,
    ):
        """Fit models `first` to `stop`, in centred coordinates.

        A patient fit is one known to have a finite optimum. A linear one takes a single step, and
        leaves its check, fitted values and deviance to iterative refinement.
        """
        cdef Py_ssize_t fit
        cdef Outcome outcome = CONVERGED
        cdef Limits limits = Limits(FULL_TOLERANCE, 0, 300 if patient else 80)
        cdef double null
        cdef double* coef
        cdef Totals* report
        cdef bint firth = self.firth
        self.firth = False
        with nogil:
            for fit in range(first, stop):
                coef, report = &coefs[fit, 0], <Totals*>&totals[fit, 0]
                if choose_centre:
                    self.likelihood.design.choose_centre(
                        self.likelihood.vectors(fit).design, &centres[fit, 0]
                    )
                self.sweep.fit, self.sweep.centre = fit, &centres[fit, 0]
                self.sweep.fitted, self.sweep.summary, outcome = NULL, True, RAISED
                self.solved = False
                if self.accumulate(coef, VALUE):
                    break
                self.sweep.summary = False
                report.weight, report.count = self.sums[<int>WEIGHT], self.sums[<int>COUNT]
                report.saturated = self.sums[<int>SATURATED]
                self.sweep.mean_y = self.sums[<int>WEIGHTED_Y] / report.weight
                if self.fit_null(intercept, coef, &report.null_deviance):
                    break
                null = report.null_deviance if isfinite(report.null_deviance) else INFINITY
                if not patient:
                    limits.negligible = 1e-9 * (null if 0 < null < INFINITY else report.weight)
                    limits.negligible /= report.count
                self.sweep.fitted, self.iterations = NULL if self.remote else &fitted[fit, 0], 0
                if linear:
                    outcome = self.fit_linear(coef)
                elif firth:
                    outcome = self.fit_firth(coef, null, limits)
                elif start is None:
                    outcome = self.fit_cold(coef, null, limits)
                else:
                    memcpy(coef, &start[0], self.size * sizeof(double))
                    outcome = minimise(
                        self, coef, INFINITY, OBSERVED, limits, self.work + self.stride
                    )
                if outcome == RAISED:
                    break
                if outcome == CONVERGED:
                    if not self.is_trustworthy(&centres[fit, 0], &inverses[fit, 0, 0]):
                        outcome = ILL_CONDITIONED
                report.deviance, report.pearson = self.sums[<int>DEVIANCE], self.sums[<int>PEARSON]
                report.magnitude, report.iterations = self.magnitude, self.iterations
                outcomes[fit] = outcome
        self.check(outcome == RAISED)
