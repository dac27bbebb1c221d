"""Orthonormal polynomials by their three-term recurrence.

NumPy's Vandermonde functions make several passes for each degree, which costs more than the
least-squares fit does, and its Hermite polynomials overflow before they can be normalised.
"""


def evaluate(const double[::1] a, const double[::1] b, const double[::1] x, double[:, ::1] out):
    """Write the polynomial of degree j to `out[j]`; see `bases.Recurrence`."""
    cdef Py_ssize_t i, j
    cdef double inverse = 1 / b[0], shift, weight
    cdef const double* last
    cdef const double* earlier
    if x.shape[0] == 0:
        return
    with nogil:
        for i in range(x.shape[0]):
            out[0, i] = inverse + 0 * x[i]
        for j in range(out.shape[0] - 1):
            last, earlier = &out[j, 0], &out[max(j - 1, 0), 0]
            shift, weight, inverse = a[j], b[j] if j else 0, 1 / b[j + 1]
            for i in range(x.shape[0]):
                out[j + 1, i] = ((x[i] - shift) * last[i] - weight * earlier[i]) * inverse
