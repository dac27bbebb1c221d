"""EM for a mixture of k normal laws in d dimensions, with the E and M steps fused.

A row of `theta` is one component: weight, mean and the lower triangle of the covariance. A row of
`sums` has the same layout, and holds the moments about the component's present mean.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_PI, NAN, log
from libc.stdlib cimport free, malloc

from estimand._core._dense cimport cholesky
from estimand._core.vector cimport (
    WIDTH, load, load_or, padded, splat, store, store_up_to, sum_lanes, vec, vexp, vlog, vmax,
)

cdef enum:
    TILE = 256


cdef Py_ssize_t factorise(
    const double[:, ::1] theta, Py_ssize_t d, double* factors, double* offsets, double* work
) noexcept nogil:
    """Write each covariance's inverse Cholesky factor and each log density's constant. Return the
    first component that is invalid or has shrunk to the rounding error of the data, or -1."""
    cdef Py_ssize_t j, a, b, c, k = theta.shape[0]
    cdef double total = 0, entry
    cdef double* f
    for j in range(k):
        total += theta[j, 0]
    for j in range(k):
        f = factors + j * d * d
        for a in range(d):
            for b in range(a + 1):
                f[a * d + b] = theta[j, 1 + d + a * (a + 1) // 2 + b]
            if not f[a * d + a] > (8 * DBL_EPSILON * theta[j, 1 + a]) ** 2 + 1e-200:
                return j
        if not (theta[j, 0] > 0 and cholesky(f, d, d, work) > 1e-13):
            return j
        offsets[j] = log(theta[j, 0] / total) - d * log(2 * M_PI) / 2
        for a in range(d):
            offsets[j] -= log(f[a * d + a])
            for b in range(a):
                entry = 0
                for c in range(b, a):
                    entry -= f[a * d + c] * f[c * d + b]
                f[a * d + b] = entry / f[a * d + a]
            f[a * d + a] = 1 / f[a * d + a]
    return -1


cdef inline void log_densities(
    const double* x, const double* mean, const double* factor, double offset, Py_ssize_t d,
    Py_ssize_t size, double* centred, double* out,
) noexcept nogil:
    cdef Py_ssize_t i, a, b
    cdef vec z, z2, total, total2
    if d == 1:
        for 0 <= i < size by WIDTH:
            z = (load(x + i) - mean[0]) * factor[0]
            store(out + i, offset - 0.5 * z * z)
        return
    # Two vectors at a time, so that each entry of the factor is loaded once for both.
    for 0 <= i < size by 2 * WIDTH:
        total = total2 = splat(0)
        for a in range(d):
            store(centred + 2 * a * WIDTH, load(x + a * TILE + i) - mean[a])
            store(centred + (2 * a + 1) * WIDTH, load(x + a * TILE + i + WIDTH) - mean[a])
            z = z2 = splat(0)
            for b in range(a + 1):
                z += factor[a * d + b] * load(centred + 2 * b * WIDTH)
                z2 += factor[a * d + b] * load(centred + (2 * b + 1) * WIDTH)
            total += z * z
            total2 += z2 * z2
        store(out + i, offset - 0.5 * total)
        store(out + i + WIDTH, offset - 0.5 * total2)


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t i
    for 0 <= i < size by 2 * WIDTH:
        even += load(a + i) * load(b + i)
        odd += load(a + i + WIDTH) * load(b + i + WIDTH)
    return sum_lanes(even + odd)


cdef inline void add_moments(
    const double* x, const double* mean, const double* odds, const double* scale, Py_ssize_t d,
    Py_ssize_t size, double* centred, double* weighted, double* sums,
) noexcept nogil:
    """Each row's weight in this component is odds * scale."""
    cdef Py_ssize_t i, a, b
    cdef vec share, gap, first, second, count = splat(0)
    cdef double* row
    for a in range(d):
        count = first = second = splat(0)
        for 0 <= i < size by WIDTH:
            share, gap = load(odds + i) * load(scale + i), load(x + a * TILE + i) - mean[a]
            count += share
            first += share * gap
            second += share * gap * gap
            if d > 1:
                store(centred + a * TILE + i, gap)
                store(weighted + i, share * gap)
        sums[1 + a] += sum_lanes(first)
        row = sums + 1 + d + a * (a + 1) // 2
        row[a] += sum_lanes(second)
        for b in range(a):
            row[b] += dot(weighted, centred + b * TILE, size)
    sums[0] += sum_lanes(count)


def expect(
    const double[:, ::1] x, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop,
    const double[:, ::1] theta, double[:, ::1] sums, double[:, ::1] joint=None,
):
    """Write the sums over the columns start:stop of x, and return their log-likelihood and -1, or
    NaN and an invalid component. `joint` receives log(weight * density) in place of the sums."""
    cdef Py_ssize_t d = x.shape[0], k = theta.shape[0], first, size, count, i, j, a, bad
    cdef bint has_weights = weights is not None, only_joint = joint is not None
    cdef double loglik = 0, lost = 0, term, updated
    cdef vec top, total, odds, weight, terms
    cdef char* memory = <char*>malloc(8 * ((2 * d + k + 3) * TILE + k * (d * d + 1)) + 64)
    if memory == NULL:
        raise MemoryError
    cdef double* tile = <double*>(memory + 64 - <size_t>memory % 64)
    cdef double* centred = tile + d * TILE
    cdef double* logs = centred + d * TILE
    cdef double* scale = logs + k * TILE
    cdef double* tops = scale + TILE
    cdef double* weighted = tops + TILE
    cdef double* offsets = weighted + TILE
    cdef double* factors = offsets + k
    with nogil:
        sums[:, :] = 0
        bad = factorise(theta, d, factors, offsets, tile)
        for start <= first < (stop if bad < 0 else start) by TILE:
            count = min(<Py_ssize_t>TILE, stop - first)
            size = 2 * padded((count + 1) // 2)
            for a in range(d):
                for 0 <= i < size by WIDTH:
                    store(tile + a * TILE + i, load_or(&x[a, first] + i, count - i, x[a, first]))
            for j in range(k):
                log_densities(
                    tile, &theta[j, 1], factors + j * d * d, offsets[j], d, size, centred,
                    logs + j * TILE,
                )
            if only_joint:
                for j in range(k):
                    for 0 <= i < count by WIDTH:
                        store_up_to(&joint[j, first + i], count - i, load(logs + j * TILE + i))
                continue
            for 0 <= i < size by WIDTH:
                top, total = splat(-INFINITY), splat(0)
                for j in range(k):
                    top = vmax(top, load(logs + j * TILE + i))
                for j in range(k):
                    # The floor keeps clear of subnormal numbers, which are slow.
                    odds = vexp(vmax(splat(-600), load(logs + j * TILE + i) - top))
                    store(logs + j * TILE + i, odds)
                    total += odds
                store(tops + i, top)
                store(scale + i, total)
            for i in range(size):
                weighted[i] = 1
            if has_weights:
                for i in range(count):
                    weighted[i] = weights[first + i]
            for i in range(count, size):
                weighted[i] = 0
            terms = splat(0)
            for 0 <= i < size by WIDTH:
                weight, total = load(weighted + i), load(scale + i)
                terms += weight * (load(tops + i) + vlog(total))
                store(scale + i, weight / total)
            # Compensated, since the driver compares log-likelihoods down to their last digits.
            term = sum_lanes(terms) - lost
            updated = loglik + term
            lost, loglik = (updated - loglik) - term, updated
            for j in range(k):
                add_moments(
                    tile, &theta[j, 1], logs + j * TILE, scale, d, size, centred, weighted,
                    &sums[j, 0],
                )
    free(memory)
    return (loglik if bad < 0 else NAN), bad


def maximise(const double[:, ::1] theta, double[:, ::1] sums, Py_ssize_t d):
    """Turn the sums into the next parameters, in place."""
    cdef Py_ssize_t j, a, b, at
    cdef double total = 0, count
    for j in range(sums.shape[0]):
        total += sums[j, 0]
    for j in range(sums.shape[0]):
        count, at = sums[j, 0], 1 + d
        sums[j, 0] = count / total
        for a in range(1, sums.shape[1]):
            sums[j, a] /= count
        for a in range(d):
            # A mean that moves by 1e8 standard deviations must not leave a negative variance.
            sums[j, at + a] *= 1 + 8 * DBL_EPSILON
            for b in range(a + 1):
                sums[j, at + b] -= sums[j, 1 + a] * sums[j, 1 + b]
            at += a + 1
        for a in range(d):
            sums[j, 1 + a] += theta[j, 1 + a]
