"""Instruction sets that both this processor and this build have."""

cdef extern from "vector.h":
    int cpu_level()


def supported_levels():
    return ("baseline", "v3", "v4")[:cpu_level() + 1]
