# Random streams for kernels: xoshiro256++ (Blackman and Vigna, "Scrambled linear pseudorandom
# number generators", 2021), seeded through the SplitMix64 mixing function as they advise.
from libc.stdint cimport uint32_t, uint64_t
from numpy.random cimport bitgen_t

from estimand._core.vector cimport ivec


cdef struct Stream:
    uint64_t state[4]
    # For NumPy's C distributions. It points at `state`, so an open stream must not be moved.
    bitgen_t source


cdef inline uint64_t mix(uint64_t z) noexcept nogil:
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL
    return z ^ (z >> 31)


cdef inline uint64_t next_word(void* state) noexcept nogil:
    cdef uint64_t* s = <uint64_t*>state
    cdef uint64_t total = s[0] + s[3], shifted = s[1] << 17
    cdef uint64_t word = ((total << 23) | (total >> 41)) + s[0]
    s[2] ^= s[0]
    s[3] ^= s[1]
    s[1] ^= s[2]
    s[0] ^= s[3]
    s[2] ^= shifted
    s[3] = (s[3] << 45) | (s[3] >> 19)
    return word


cdef inline ivec next_words(ivec* s) noexcept nogil:
    """`next_word` on a separate generator in each lane."""
    cdef ivec total = s[0] + s[3], shifted = s[1] << 17
    cdef ivec words = ((total << 23) | (total >> 41)) + s[0]
    s[2] = s[2] ^ s[0]
    s[3] = s[3] ^ s[1]
    s[1] = s[1] ^ s[2]
    s[0] = s[0] ^ s[3]
    s[2] = s[2] ^ shifted
    s[3] = (s[3] << 45) | (s[3] >> 19)
    return words


cdef inline uint32_t next_half_word(void* state) noexcept nogil:
    return <uint32_t>(next_word(state) >> 32)


cdef inline double next_uniform(void* state) noexcept nogil:
    """Uniform on [0, 1)."""
    return (next_word(state) >> 11) * (1.0 / 9007199254740992.0)


cdef inline void open_stream(Stream* stream, const uint64_t* key, uint64_t index) noexcept nogil:
    cdef int j
    for j in range(4):
        stream.state[j] = mix(key[j] + (index + 1) * 0x9e3779b97f4a7c15ULL)
    stream.source.state = stream.state
    stream.source.next_uint64 = next_word
    stream.source.next_raw = next_word
    stream.source.next_uint32 = next_half_word
    stream.source.next_double = next_uniform
