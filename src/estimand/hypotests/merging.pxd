# A walk through two sorted samples, one distinct value at a time.


cdef struct Merge:
    const double* x
    const double* y
    Py_ssize_t m
    Py_ssize_t n
    # How many of each sample have been passed.
    Py_ssize_t i
    Py_ssize_t j


cdef inline double pass_run(Merge* walk) noexcept nogil:
    """Pass all copies of the next value, and return it."""
    cdef double value, a, b
    if walk.i < walk.m and walk.j < walk.n:
        # Which sample comes next is unpredictable, so it must not be a branch.
        a, b = walk.x[walk.i], walk.y[walk.j]
        value = a if a < b else b
        walk.i += a <= b
        walk.j += b <= a
    else:
        value = walk.x[walk.i] if walk.i < walk.m else walk.y[walk.j]
    while walk.i < walk.m and walk.x[walk.i] == value:
        walk.i += 1
    while walk.j < walk.n and walk.y[walk.j] == value:
        walk.j += 1
    return value
