"""The proposals that move a Markov chain. Each chain has its own, which may learn as it goes."""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, log1p, sqrt
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy
from numpy.random.c_distributions cimport random_chisquare, random_interval, random_standard_normal

import numpy as np

from estimand._core._callback cimport new_vector
from estimand._core.random cimport next_uniform


cdef inline void fill_normal(Stream* stream, Py_ssize_t dim, double* z) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(dim):
        z[i] = random_standard_normal(&stream.source)


cdef inline double t_stretch(Stream* stream, double df) noexcept nogil:
    """What turns a normal vector into one of Student's. The floor keeps it finite at a tiny df."""
    return 1 if df == INFINITY else sqrt(df / max(random_chisquare(&stream.source, df), 1e-200))


cdef inline double log_t(double squares, double df, Py_ssize_t dim) noexcept nogil:
    return -0.5 * (squares if df == INFINITY else (df + dim) * log1p(squares / df))


cdef inline void shift(
    const double* x, const double* factor, Py_ssize_t dim, double scale, double* z
) noexcept nogil:
    """Replace z by x + scale L z, for a lower triangular L."""
    cdef Py_ssize_t i, j
    cdef double step
    for i in range(dim - 1, -1, -1):
        step = 0
        for j in range(i + 1):
            step += factor[i * dim + j] * z[j]
        z[i] = x[i] + scale * step


cdef class Transition:
    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        return NAN

    cdef void learn(self, double probability, bint accepted) noexcept nogil:
        pass


cdef class Walk(Transition):
    """Steps exp(log_scale) L e, for a lower triangular `factor` L and a normal or t vector e.

    With `sides`, the negative and positive halves of each e[i] have the scales ``sides[:, i]``.
    A positive `gain` steers log_scale towards the acceptance rate `aim` (Robbins and Monro).
    """

    cdef const double[:, ::1] factor, sides
    cdef double df, gain, aim
    cdef bint split
    cdef readonly double log_scale

    def __init__(
        self, const double[:, ::1] factor, double df, const double[:, ::1] sides,
        double log_scale, double gain, double aim,
    ):
        self.factor, self.df, self.sides, self.split = factor, df, sides, sides is not None
        self.log_scale, self.gain, self.aim = log_scale, gain, aim

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        cdef Py_ssize_t i, dim = self.factor.shape[0]
        cdef double size, own, other, there = 0, back = 0, log_ratio = 0
        fill_normal(stream, dim, y)
        cdef double stretch = t_stretch(stream, self.df)
        if self.split:
            for i in range(dim):
                size, own, other = fabs(y[i]), self.sides[1, i], self.sides[0, i]
                y[i] = size * own
                if next_uniform(stream.state) * (own + other) >= own:
                    own, other = other, own
                    y[i] = -size * own
                there += (size * stretch) ** 2
                back += (size * stretch * own / other) ** 2
            log_ratio = log_t(back, self.df, dim) - log_t(there, self.df, dim)
        shift(x, &self.factor[0, 0], dim, exp(self.log_scale) * stretch, y)
        return log_ratio

    cdef void learn(self, double probability, bint accepted) noexcept nogil:
        self.log_scale += self.gain * (probability - self.aim)


cdef class LeapOrWalk(Transition):
    """With probability `share`, an independent draw from a multivariate t law; else a `walk` step.

    The law has this centre, lower triangular scale factor and degrees of freedom. `leap_rate` is
    the mean acceptance probability of such draws so far.
    """

    cdef const double[::1] centre
    cdef const double[:, ::1] factor, whitening
    cdef Walk walk
    cdef double df, share, leaps, landings
    cdef bint leaping

    def __init__(
        self, const double[::1] centre, const double[:, ::1] factor, const double[:, ::1] whitening,
        double df, double share, Walk walk,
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
        return log_t(squares, self.df, dim)

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        self.leaping = next_uniform(stream.state) < self.share
        if not self.leaping:
            return self.walk.propose(stream, x, y)
        cdef double stretch = t_stretch(stream, self.df)
        fill_normal(stream, self.centre.shape[0], y)
        shift(&self.centre[0], &self.factor[0, 0], self.centre.shape[0], stretch, y)
        return self.log_density(x) - self.log_density(y)

    cdef void learn(self, double probability, bint accepted) noexcept nogil:
        if self.leaping:
            self.leaps += 1
            self.landings += probability


cdef class CoordinateWalk(Transition):
    """Moves each of the coordinates `places` in turn, and steers its `log_scales`, in place."""

    cdef const Py_ssize_t[::1] places
    cdef double[::1] log_scales
    cdef double df, gain, aim
    cdef Py_ssize_t dim, turn

    def __init__(
        self, Py_ssize_t dim, const Py_ssize_t[::1] places, double[::1] log_scales, double df,
        double gain, double aim,
    ):
        self.dim, self.places, self.log_scales = dim, places, log_scales
        self.df, self.gain, self.aim = df, gain, aim

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        cdef double step = random_standard_normal(&stream.source)
        memcpy(y, x, self.dim * sizeof(double))
        step *= exp(self.log_scales[self.turn]) * t_stretch(stream, self.df)
        y[self.places[self.turn]] += step
        return 0

    cdef void learn(self, double probability, bint accepted) noexcept nogil:
        self.log_scales[self.turn] += self.gain * (probability - self.aim)
        self.turn = (self.turn + 1) % self.places.shape[0]


cdef class Independent(Transition):
    """Takes its proposals from stocks. `restock()` gives points as rows, and their log densities;
    `log_density` is that of the chain's position."""

    cdef object restock
    cdef const double[:, ::1] points
    cdef const double[::1] densities
    cdef double log_density
    cdef Py_ssize_t left

    def __init__(self, restock, double log_density):
        self.restock, self.log_density = restock, log_density

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        if self.left == 0:
            with gil:
                try:
                    self.points, self.densities = self.restock()
                except BaseException as error:
                    self.error = error
                    return NAN
            self.left = self.points.shape[0]
        self.left -= 1
        memcpy(y, &self.points[self.left, 0], self.points.shape[1] * sizeof(double))
        return self.log_density - self.densities[self.left]

    cdef void learn(self, double probability, bint accepted) noexcept nogil:
        if accepted:
            self.log_density = self.densities[self.left]


cdef class PythonMove(Transition):
    """``draw(x, rng)`` gives `size` new values for the `dim` old ones, and ``log_density(y, x)``
    their log density, unless the move is symmetric or `exact`."""

    cdef object draw, log_density, rng
    cdef Py_ssize_t dim, size

    def __init__(self, draw, log_density, rng, Py_ssize_t dim, Py_ssize_t size, bint exact):
        self.draw, self.log_density, self.rng = draw, log_density, rng
        self.dim, self.size, self.exact = dim, size, exact

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        with gil:
            try:
                return self.call(x, y)
            except BaseException as error:
                self.error = error
                return NAN

    cdef double call(self, const double* x, double* y) except? -1:
        cdef const double[::1] values
        cdef Py_ssize_t i
        drawn = self.draw(new_vector(x, self.dim), self.rng)
        if self.size == 1 and isinstance(drawn, float):
            y[0] = drawn
        else:
            array = np.asarray(drawn)
            if array.size != self.size or array.dtype.kind not in "biuf":
                raise TypeError(f"a draw must be {self.size} real numbers, not {drawn!r}")
            values = array.astype(np.float64).ravel()
            memcpy(y, &values[0], self.size * sizeof(double))
        for i in range(self.size):
            if not isfinite(y[i]):
                raise ValueError(f"a draw must be finite, not {drawn} at {new_vector(x, self.dim)}")
        if self.log_density is None:
            return 0
        cdef double there = self.density_of(y, x), back = self.density_of(x, y)
        if not (there > -INFINITY and back == back) or there == back == INFINITY:
            raise ValueError(
                f"the proposal's log density is {there} for its own move from "
                f"{new_vector(x, self.dim)} to {drawn}, and {back} for the way back; its "
                "arguments are (to, from)"
            )
        return back - there

    cdef double density_of(self, const double* to, const double* origin) except? -1:
        # As for independent coordinates, the entries of an array are added.
        value = self.log_density(new_vector(to, self.dim), new_vector(origin, self.dim))
        return value if isinstance(value, float) else np.add.reduce(value, None)


cdef class Scan(Transition):
    """Applies one of its `moves` to its own block of coordinates: each in turn, or one at random.

    An exact move sees the whole position, and another only its block.
    """

    cdef tuple moves
    cdef const uintptr_t[::1] addresses
    cdef const Py_ssize_t[::1] places, starts
    cdef double[:, ::1] scratch
    cdef Py_ssize_t turn
    cdef bint at_random

    def __init__(self, Py_ssize_t dim, moves, blocks, bint at_random):
        self.moves, self.at_random, self.turn = tuple(moves), at_random, -1
        self.addresses = np.array([<uintptr_t><PyObject*><Transition?>m for m in moves], np.uintp)
        self.places = np.concatenate(blocks)
        self.starts = np.cumsum([0, *map(len, blocks)], dtype=np.intp)
        self.scratch = np.empty((2, dim))

    cdef double propose(self, Stream* stream, const double* x, double* y) noexcept nogil:
        cdef Py_ssize_t i, count = self.addresses.shape[0]
        if self.at_random:
            self.turn = random_interval(&stream.source, count - 1)
        else:
            self.turn = (self.turn + 1) % count
        cdef PyObject* move = <PyObject*>self.addresses[self.turn]
        cdef const Py_ssize_t* block = &self.places[self.starts[self.turn]]
        cdef Py_ssize_t size = self.starts[self.turn + 1] - self.starts[self.turn]
        self.exact = (<Transition>move).exact
        for i in range(size):
            self.scratch[0, i] = x[block[i]]
        cdef double log_ratio = (<Transition>move).propose(
            stream, x if self.exact else &self.scratch[0, 0], &self.scratch[1, 0]
        )
        memcpy(y, x, self.scratch.shape[1] * sizeof(double))
        for i in range(size):
            y[block[i]] = self.scratch[1, i]
        if log_ratio != log_ratio:
            with gil:
                self.error = (<Transition>move).error
        return log_ratio

    cdef void learn(self, double probability, bint accepted) noexcept nogil:
        (<Transition><PyObject*>self.addresses[self.turn]).learn(probability, accepted)
