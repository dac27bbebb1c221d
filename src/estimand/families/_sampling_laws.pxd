from libc.math cimport INFINITY, fabs, log


cdef inline double count_divergence(double a, double b) noexcept nogil:
    """a log(a / b) - a + b, by a series where that cancels."""
    cdef double v, square, series = 0
    cdef int j
    if a == 0:
        return b
    if b == 0 or a == INFINITY:
        return INFINITY
    if fabs(a - b) > 0.1 * (a + b):
        return a * log(a / b) - a + b
    v = (a - b) / (a + b)
    square = v * v
    for j in range(17, 1, -2):
        series = (series + 1.0 / j) * square
    return (a - b) * v + 2 * a * v * series
