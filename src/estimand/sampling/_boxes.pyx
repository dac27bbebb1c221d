"""Draws from a mixture of uniform laws, by Walker's alias method."""

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import numpy as np

from estimand._core.random cimport Stream, next_uniform, next_word, open_stream


cdef struct Slot:
    # A word below the threshold takes the slot's own box, and any other its alias.
    uint64_t threshold
    Py_ssize_t alias


cdef class Boxes:
    """Box k has the weight `masses[k]` and spans `spans[k]`, a left end and a width.

    The boxes from `n_sure` on are tentative: the caller decides about draws from them.
    """

    cdef const double[:, ::1] spans
    cdef Slot[::1] slots
    cdef Py_ssize_t n_sure
    cdef int bits

    def __init__(self, masses, const double[:, ::1] spans, Py_ssize_t n_sure):
        self.spans, self.n_sure = spans, n_sure
        self.bits = max(1, (len(masses) - 1).bit_length())
        size = 1 << self.bits
        scaled = np.pad(masses * (size / masses.sum()), (0, size - len(masses)))
        self.slots = np.empty(size, dtype=[("threshold", np.uint64), ("alias", np.intp)])
        cdef double[::1] shares = scaled
        cdef Py_ssize_t[::1] order = np.argsort(scaled, kind="stable")
        cdef Py_ssize_t small, low = 0, high = size - 1, large = order[high]
        # Each slot is filled up from the largest box left, which in turn may fall short itself.
        for _ in range(size - 1):
            if shares[large] < 1:
                high -= 1
                small, large = large, order[high]
            else:
                small = order[low]
                low += 1
            self.slots[small] = Slot(<uint64_t>(min(shares[small], 1.0) * 2.0**48), large)
            shares[large] -= 1 - shares[small]
        self.slots[large] = Slot(0, large)

    def draw(
        self, const uint64_t[::1] key, uint64_t index, double[::1] out, Py_ssize_t[:, ::1] tentative
    ):
        """Fill `out`. List the place and box of each tentative draw, and return their number."""
        cdef Py_ssize_t i, box, count = 0, n_sure = self.n_sure
        cdef uint64_t word
        cdef uint64_t state[4]
        cdef int shift = 64 - self.bits
        cdef const Slot* slots = &self.slots[0]
        cdef const double* spans = &self.spans[0, 0]
        cdef Slot slot
        cdef Stream stream
        with nogil:
            open_stream(&stream, &key[0], index)
            memcpy(state, stream.state, sizeof(state))
            for i in range(out.shape[0]):
                word = next_word(state)
                box = word >> shift
                slot = slots[box]
                box += (slot.alias - box) & -<Py_ssize_t>(word << 16 >> 16 >= slot.threshold)
                out[i] = spans[2 * box] + spans[2 * box + 1] * next_uniform(state)
                if box >= n_sure:
                    tentative[count, 0], tentative[count, 1] = i, box
                    count += 1
        return count
