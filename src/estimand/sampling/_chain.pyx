"""One Markov chain, and the transitions that move it."""

from libc.math cimport INFINITY, exp, log1p, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from numpy.random.c_distributions cimport (
    random_chisquare, random_standard_exponential, random_standard_normal,
)

import numpy as np

from estimand._core._callback cimport Callback
from estimand._core.random cimport Stream, next_uniform, open_stream


cdef inline void add_normal(
    Stream* stream, const double* x, const double* factor, Py_ssize_t dim, double scale, double* y
) noexcept nogil:
    """y = x + scale L z, for a lower triangular L and standard normal z."""
    cdef Py_ssize_t i, j
    cdef double step
    for i in range(dim):
        y[i] = random_standard_normal(&stream.source)
    for i in range(dim - 1, -1, -1):
        step = 0
        for j in range(i + 1):
            step += factor[i * dim + j] * y[j]
        y[i] = x[i] + scale * step


cdef class Transition:
    """A rule for proposals. Each chain has its own, which may learn from the acceptances."""

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        """Write a proposal y, and return log q(y -> x) - log q(x -> y)."""
        return 0

    cdef void learn(self, double acceptance) noexcept nogil:
        pass


cdef class RandomWalk(Transition):
    """Normal steps with covariance exp(2 log_scale) L L', for a lower triangular `factor` L.

    A positive `gain` steers log_scale towards the acceptance rate `aim` (Robbins and Monro).
    """

    cdef const double[:, ::1] factor
    cdef double gain, aim
    cdef readonly double log_scale

    def __init__(self, const double[:, ::1] factor, double log_scale, double gain, double aim):
        self.factor, self.log_scale, self.gain, self.aim = factor, log_scale, gain, aim

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        add_normal(stream, x, &self.factor[0, 0], self.factor.shape[0], exp(self.log_scale), y)
        return 0

    cdef void learn(self, double acceptance) noexcept nogil:
        self.log_scale += self.gain * (acceptance - self.aim)


cdef class LeapOrWalk(Transition):
    """With probability `share`, an independent draw from a multivariate t law; else a `walk` step.

    The law has this centre, lower triangular scale factor and degrees of freedom. `leap_rate` is
    the mean acceptance probability of such draws so far.
    """

    cdef const double[::1] centre
    cdef const double[:, ::1] factor, whitening
    cdef RandomWalk walk
    cdef double df, share, leaps, landings
    cdef bint leaping

    def __init__(
        self, const double[::1] centre, const double[:, ::1] factor, const double[:, ::1] whitening,
        double df, double share, RandomWalk walk,
    ):
        self.centre, self.factor, self.whitening = centre, factor, whitening
        self.df, self.share, self.walk = df, share, walk

    @property
    def leap_rate(self):
        return self.landings / max(self.leaps, 1)

    cdef double log_density(self, const double* x) noexcept nogil:
        cdef Py_ssize_t i, j, dim = self.centre.shape[0]
        cdef double z, squares = 0
        for i in range(dim):
            z = 0
            for j in range(i + 1):
                z += self.whitening[i, j] * (x[j] - self.centre[j])
            squares += z * z
        return -0.5 * (self.df + dim) * log1p(squares / self.df)

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        self.leaping = next_uniform(stream.state) < self.share
        if not self.leaping:
            return self.walk.propose(stream, x, y)
        cdef double scale = sqrt(self.df / random_chisquare(&stream.source, self.df))
        add_normal(stream, &self.centre[0], &self.factor[0, 0], self.centre.shape[0], scale, y)
        return self.log_density(x) - self.log_density(y)

    cdef void learn(self, double acceptance) noexcept nogil:
        if self.leaping:
            self.leaps += 1
            self.landings += acceptance


cdef class CoordinateWalk(Transition):
    """Moves each coordinate in turn, and steers its own entry of `log_scales`, in place."""

    cdef double[::1] log_scales
    cdef double gain, aim
    cdef Py_ssize_t turn

    def __init__(self, double[::1] log_scales, double gain, double aim):
        self.log_scales, self.gain, self.aim = log_scales, gain, aim

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        memcpy(y, x, self.log_scales.shape[0] * sizeof(double))
        y[self.turn] += exp(self.log_scales[self.turn]) * random_standard_normal(&stream.source)
        return 0

    cdef void learn(self, double acceptance) noexcept nogil:
        self.log_scales[self.turn] += self.gain * (acceptance - self.aim)
        self.turn = (self.turn + 1) % self.log_scales.shape[0]


cdef class Chain:
    """A position with its log density and random stream. Only one thread may use it at a time."""

    cdef Callback target
    cdef Stream stream
    cdef double[::1] x, y
    cdef readonly object position, proposal
    cdef public double log_density
    cdef public Py_ssize_t accepted

    def __init__(self, Callback target, Py_ssize_t dim, const uint64_t[::1] key, uint64_t index):
        self.target = target
        # The padding keeps two chains' positions off one cache line.
        self.position, self.proposal = np.empty((2, dim + 16))[:, :dim]
        self.x, self.y = self.position, self.proposal
        open_stream(&self.stream, &key[0], index)

    def advance(
        self, Transition transition, Py_ssize_t thin, double[:, ::1] draws, double[::1] densities
    ):
        """Fill the arrays, taking `thin` steps for each draw.

        Return None, or a log density that is NaN or +inf, whose point is then in `proposal`.
        """
        cdef Py_ssize_t draw, _step, dim = self.x.shape[0]
        cdef double value = 0, log_ratio
        cdef int failed = 0
        with nogil:
            for draw in range(draws.shape[0]):
                for _step in range(thin):
                    log_ratio = transition.propose(&self.stream, &self.x[0], &self.y[0])
                    failed = self.target.evaluate(&self.y[0], dim, &value)
                    if failed or not value < INFINITY:
                        break
                    log_ratio += value - self.log_density
                    if log_ratio > -random_standard_exponential(&self.stream.source):
                        memcpy(&self.x[0], &self.y[0], dim * sizeof(double))
                        self.log_density = value
                        self.accepted += 1
                    transition.learn(exp(min(log_ratio, 0.0)))
                if failed or not value < INFINITY:
                    break
                memcpy(&draws[draw, 0], &self.x[0], dim * sizeof(double))
                densities[draw] = self.log_density
        if failed:
            raise self.target.error
        return None if value < INFINITY else value
