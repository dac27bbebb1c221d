# Declaring the vector types as scalars makes Cython emit plain operators, which C applies lane by
# lane. A scalar may be an operand, but must go through splat to be assigned, passed or used in a
# division. Loops read `for 0 <= i < n by WIDTH`, since
# Cython compiles `range` only for a literal step.
from libc.stdint cimport uint64_t


cdef extern from "vector.h" nogil:
    ctypedef double vec
    ctypedef uint64_t ivec
    ctypedef uint64_t mask
    enum: WIDTH

    vec load(const double* p)
    void store(double* p, vec v)
    ivec iload(const void* p)
    void istore(void* p, ivec v)
    vec load_strided(const double* p, Py_ssize_t stride)
    void load_columns(const double* p, Py_ssize_t stride, vec* columns)
    void prefetch(const void* p)
    bint usually(bint condition)
    vec splat(double x)
    ivec isplat(uint64_t x)
    ivec as_bits(vec v)
    vec from_bits(ivec bits)
    double lane(vec v, int i)

    mask less(vec a, vec b)
    mask at_most(vec a, vec b)
    mask equal(vec a, vec b)
    vec where(mask chosen, vec a, vec b)
    bint any_lane(mask chosen)
    ivec tally(ivec counts, mask chosen)
    int compress(double* p, mask chosen, vec v)

    double sum_lanes(vec v)
    uint64_t isum_lanes(ivec v)
    void add_sums(double* out, vec a, vec b, vec c, vec d)

    vec vabs(vec a)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vsqrt(vec a)
    vec vfma(vec a, vec b, vec c)
    vec rounded_product(vec a, vec b)
    ivec multiply32(ivec a, ivec b)
    vec vexp(vec x)
    vec vlog(vec x)
    vec vlog1p(vec x)


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + WIDTH - 1) // WIDTH * WIDTH


cdef inline vec load_or(const double* p, Py_ssize_t available, double fill) noexcept nogil:
    """Load without reading past the end: lanes from `available` on hold `fill`."""
    cdef double lanes[WIDTH]
    cdef Py_ssize_t i
    if usually(available >= WIDTH):
        return load(p)
    for i in range(WIDTH):
        lanes[i] = p[i] if i < available else fill
    return load(lanes)


cdef inline void store_up_to(double* p, Py_ssize_t available, vec v) noexcept nogil:
    cdef int i
    if usually(available >= WIDTH):
        store(p, v)
    else:
        for i in range(available):
            p[i] = lane(v, i)
