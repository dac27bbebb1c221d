# Exactly uniform indices and subsets, for sizes below 2^32.
from libc.stdint cimport uint32_t, uint64_t

from estimand._core.random cimport next_word


cdef inline Py_ssize_t below(uint64_t* state, uint64_t bound) noexcept nogil:
    """Lemire's (2019) multiplication with rejection, which has no bias."""
    cdef uint64_t product = (next_word(state) >> 32) * bound
    if <uint32_t>product < bound:
        while <uint32_t>product < (1ULL << 32) % bound:
            product = (next_word(state) >> 32) * bound
    return product >> 32


cdef inline Py_ssize_t count_ones(uint64_t word) noexcept nogil:
    word -= (word >> 1) & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) + ((word >> 2) & 0x3333333333333333ULL)
    return (((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL) >> 56


cdef inline void choose_subset(
    uint64_t* state, Py_ssize_t n, Py_ssize_t size, uint64_t* bits
) noexcept nogil:
    """Set `size` of n bits, or for a negative `size` each bit by a fair coin.

    Biased coins, 64 at a time, come close to the size, and random members are then added or
    removed. No step tells the members apart, so all subsets are equally likely.
    """
    cdef Py_ssize_t i, have = 0, n_words = (n + 63) // 64, want = min(size, n - size)
    cdef uint64_t word, last = ~(<uint64_t>0) >> (64 * n_words - n)
    cdef int digit, lowest = 0, share = 128 if size < 0 else 256 * want // n
    while lowest < 8 and not (share >> lowest) & 1:
        lowest += 1
    for i in range(n_words):
        word = 0
        for digit in range(lowest, 8):
            word = word | next_word(state) if (share >> digit) & 1 else word & next_word(state)
        bits[i] = word & last if i == n_words - 1 else word
        have += count_ones(bits[i])
    if size < 0:
        return
    while have != want:
        i = below(state, n)
        word = ((bits[i >> 6] >> (i & 63)) & 1) == <uint64_t>(have > want)
        bits[i >> 6] ^= word << (i & 63)
        have += -<Py_ssize_t>word if have > want else <Py_ssize_t>word
    if want != size:
        for i in range(n_words):
            bits[i] = ~bits[i]
        bits[n_words - 1] &= last
