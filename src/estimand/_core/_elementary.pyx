"""The vector header's elementary functions on arrays, so that their accuracy can be tested."""

from estimand._core.vector cimport WIDTH, load_or, store_up_to, vec, vexp, vlog, vlog1p

LANES = WIDTH


def evaluate(str name, const double[::1] x, double[::1] out):
    cdef int which = ("exp", "log", "log1p").index(name)
    cdef Py_ssize_t i, n = x.shape[0]
    cdef vec v
    for 0 <= i < n by WIDTH:
        v = load_or(&x[i], n - i, 1)
        store_up_to(&out[i], n - i, vexp(v) if which == 0 else vlog(v) if which == 1 else vlog1p(v))
