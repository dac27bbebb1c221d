# How far rounding can have moved the members of a pair.
from libc.math cimport INFINITY

from estimand._core.vector cimport at_most, equal, less, splat, vabs, vec, where


cdef inline vec rounding_error(vec x, double precision) noexcept nogil:
    """Two roundings: one as the number was read, and one in a change of units.

    A whole number that its type can count up to is taken as exact.
    """
    cdef double rounder = 4503599627370496.0  # 2^52
    cdef vec size = vabs(x), error = size * precision
    cdef vec nearest = where(less(size, splat(rounder)), (size + rounder) - rounder, size)
    error = where(equal(nearest, size) & at_most(error, splat(2)), splat(0), error)
    return where(less(error, splat(INFINITY)), error, splat(0))
