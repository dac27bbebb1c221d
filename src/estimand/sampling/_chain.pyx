"""One Markov chain, and the Metropolis-Hastings test of its proposals."""

from libc.math cimport INFINITY, NAN, exp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from numpy.random cimport BitGenerator
from numpy.random.c_distributions cimport random_standard_exponential

import numpy as np

from estimand._core._callback cimport Callback
from estimand._core.random cimport Stream, open_stream
from estimand.sampling._transitions cimport Transition


cpdef enum Outcome:
    DONE
    TARGET_FAILED
    TRANSITION_FAILED
    # The log density `value` at `proposal` is NaN or +inf, or -inf after an exact draw.
    IMPROPER


cdef class Chain:
    """A position with its log density and random stream. Only one thread may use it at a time.

    The density is raised to the power `coldness`. It is NaN after an exact draw, until needed.
    """

    cdef Stream stream
    cdef double[::1] x, y
    cdef double log_ratio
    cdef readonly Callback target
    cdef readonly object position, proposal
    cdef readonly double value
    cdef public double log_density, coldness
    cdef public Py_ssize_t tested, accepted

    def __init__(self, Callback target, Py_ssize_t dim, const uint64_t[::1] key, uint64_t index):
        self.target, self.coldness = target, 1
        # The padding keeps two chains' positions off one cache line.
        self.position, self.proposal = np.empty((2, dim + 16))[:, :dim]
        self.x, self.y = self.position, self.proposal
        open_stream(&self.stream, &key[0], index)

    @property
    def words(self):
        """The state of the stream."""
        return list(self.stream.state)

    @words.setter
    def words(self, words):
        self.stream.state = words

    def generator(self):
        """The chain's own stream, for a proposal that is drawn in Python."""
        return np.random.Generator(ChainBits(self))

    cdef inline void settle(self, Transition transition) noexcept nogil:
        cdef double log_ratio = -INFINITY
        if self.value > -INFINITY:
            log_ratio = self.log_ratio + self.coldness * (self.value - self.log_density)
        cdef bint accepted = log_ratio > -random_standard_exponential(&self.stream.source)
        if accepted:
            memcpy(&self.x[0], &self.y[0], self.x.shape[0] * sizeof(double))
            self.log_density = self.value
        self.tested += 1
        self.accepted += accepted
        transition.learn(exp(min(log_ratio, 0.0)), accepted)

    cdef inline Outcome step(self, Transition transition) noexcept nogil:
        cdef Py_ssize_t dim = self.x.shape[0]
        self.log_ratio = transition.propose(&self.stream, &self.x[0], &self.y[0])
        if self.log_ratio != self.log_ratio:
            return TRANSITION_FAILED
        if transition.exact:
            memcpy(&self.x[0], &self.y[0], dim * sizeof(double))
            self.log_density = NAN
            return DONE
        if self.log_density != self.log_density:
            if self.target.evaluate(&self.x[0], dim, &self.value):
                return TARGET_FAILED
            self.log_density = self.value
            if not -INFINITY < self.value < INFINITY:
                memcpy(&self.y[0], &self.x[0], dim * sizeof(double))
                return IMPROPER
        if self.target.evaluate(&self.y[0], dim, &self.value):
            return TARGET_FAILED
        if not self.value < INFINITY:
            return IMPROPER
        self.settle(transition)
        return DONE

    def advance(
        self, Transition transition, Py_ssize_t thin, double[:, ::1] draws, double[::1] densities
    ):
        """Fill the arrays, taking `thin` steps for each draw."""
        cdef Py_ssize_t draw, _step
        cdef Outcome outcome = DONE
        with nogil:
            for draw in range(draws.shape[0]):
                for _step in range(thin):
                    outcome = self.step(transition)
                    if outcome != DONE:
                        break
                if outcome != DONE:
                    break
                memcpy(&draws[draw, 0], &self.x[0], self.x.shape[0] * sizeof(double))
                densities[draw] = self.log_density
        return <int>outcome


cdef class ChainBits(BitGenerator):
    cdef Chain chain

    def __init__(self, Chain chain):
        BitGenerator.__init__(self, chain.words)
        self.chain, self._bitgen = chain, chain.stream.source


def advance_together(
    list chains, list transitions, log_densities, Py_ssize_t thin, double[:, :, :] draws,
    double[:, :] densities,
):
    """`Chain.advance` for all chains in step, with one call of `log_densities` on their proposals.

    Return a chain's index and its outcome.
    """
    cdef Py_ssize_t i, j, draw, _step, dim = draws.shape[2]
    cdef Chain chain
    cdef const double[::1] values
    points = np.empty((len(chains), dim))
    cdef double[:, ::1] rows = points
    for draw in range(draws.shape[1]):
        for _step in range(thin):
            for i in range(rows.shape[0]):
                chain = chains[i]
                chain.log_ratio = (<Transition?>transitions[i]).propose(
                    &chain.stream, &chain.x[0], &chain.y[0]
                )
                if chain.log_ratio != chain.log_ratio:
                    return i, <int>TRANSITION_FAILED
                memcpy(&rows[i, 0], &chain.y[0], dim * sizeof(double))
            values = log_densities(points)
            for i in range(rows.shape[0]):
                chain = chains[i]
                chain.value = values[i]
                if not chain.value < INFINITY:
                    return i, <int>IMPROPER
                chain.settle(transitions[i])
        for i in range(rows.shape[0]):
            chain = chains[i]
            densities[i, draw] = chain.log_density
            for j in range(dim):
                draws[i, draw, j] = chain.x[j]
    return 0, <int>DONE
