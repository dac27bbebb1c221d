# Sums and products together with their rounding errors.
from estimand._core.vector cimport rounded_product, splat, store_up_to, vec, vfma


cdef inline vec two_sum(vec a, vec b, vec* error) noexcept nogil:
    """Return the rounded sum, and add its rounding error to `error` (Knuth)."""
    cdef vec total = a + b, share = total - a
    error[0] = error[0] + ((a - (total - share)) + (b - share))
    return total


cdef inline vec add_exact_product(vec total, vec a, vec b, vec* error) noexcept nogil:
    """One step of Ogita, Rump and Oishi's dot product in twice the working precision."""
    cdef vec product = rounded_product(a, b)
    error[0] = error[0] + vfma(a, b, -product)
    return two_sum(total, product, error)


cdef inline void add_exact_scalars(double* high, double* low, double a, double b) noexcept nogil:
    cdef vec error = splat(low[0])
    store_up_to(high, 1, add_exact_product(splat(high[0]), splat(a), splat(b), &error))
    store_up_to(low, 1, error)
