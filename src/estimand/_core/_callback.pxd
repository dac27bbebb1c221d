# Other packages subclass this through estimand/backend.pxd: keep its fields and methods, in order.
cdef class Callback:
    # The exception behind a failure, for the driver to raise once it holds the GIL.
    cdef public object error

    # Write f(x[0], ..., x[n-1]) to `value`. Return 0, or `fail(...)`. Threads may share one
    # callback, so it must not change itself.
    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil

    # For `evaluate` to return: -1, after which the user's call raises ValueError(message).
    cdef int fail(self, const char* message) noexcept nogil


# A copy as an array, for a Python function that may keep or change its argument.
cdef object new_vector(const double* x, Py_ssize_t n)
