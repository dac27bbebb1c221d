"""Chernoff's bound on P(|B xi|^2 > z), and its forms for noise with few exponential moments.

B'B has the eigenvalues a[j] <= 1, each h[j] times, and their sum is p. The exponent at mu is
H(mu, z) = (mu z + sum h log(1 - mu a)) / 2. If the noise's cumulant function is under the Gaussian
one only within the radius g, then exp(mu |B xi|^2 / 2) has at most twice its Gaussian mean on the
ball of radius y(mu) = g / mu - sqrt(p / mu). Beyond that ball the tail is summed over shells.
"""

from libc.math cimport INFINITY, M_LN2, exp, fabs, isnan, log, log1p, sqrt

cdef enum:
    CAPPED, FIXED_BALL, BEST_BALL

# Rounds up 2 sqrt(e) / (1 - exp(-1/2)), the sum over the shells.
SHELLS = 8.4
cdef double LOG_SHELLS = log(SHELLS)


cdef struct Form:
    const double* a
    const double* h
    Py_ssize_t size
    double p
    int kind
    double g
    double cap  # the largest mu; for a ball, the one that defines it


cdef double log_moment(const Form* q, double mu, double rest) noexcept nogil:
    """`rest` is 1 - mu, which far in the tail is too small to be recovered from mu."""
    cdef double total = 0, a
    cdef Py_ssize_t j
    for j in range(q.size):
        a = q.a[j]
        total -= q.h[j] * (log1p(-mu * a) if mu * a < 0.5 else log(1 - a + rest * a))
    return total / 2


cdef inline double exponent(const Form* q, double mu, double z) noexcept nogil:
    return mu * z / 2 - log_moment(q, mu, 1 - mu)


cdef double best_rest(const Form* q, double z) noexcept nogil:
    """1 - mu at the maximum of H. The reciprocal of the tilted mean is concave in it, so Newton's
    method rises to the root. The largest weight comes last."""
    cdef double rest = q.h[q.size - 1] / z, mean, slope, ratio, share, step
    cdef Py_ssize_t j
    for _ in range(200):
        mean = slope = 0
        for j in range(q.size):
            ratio = q.a[j] * rest / (1 - q.a[j] + rest * q.a[j])
            mean += q.h[j] * ratio
            slope += q.h[j] * ratio * ratio
        share = mean / (rest * z)
        step = (share - 1) * mean / slope
        rest *= 1 + step
        if step < 1e-15:
            break
    return min(rest, 1.0)


cdef double capped(const Form* q, double cap, double z) noexcept nogil:
    cdef double rest = max(best_rest(q, z), 1 - cap)
    return log_moment(q, 1 - rest, rest) - (1 - rest) * z / 2


cdef inline double log_sum(double a, double b) noexcept nogil:
    return max(a, b) + log1p(exp(-fabs(a - b)))


cdef inline double ball(const Form* q, double mu) noexcept nogil:
    return q.g / mu - sqrt(q.p / mu)


cdef double fixed_ball(const Form* q, double mu, double z) noexcept nogil:
    cdef double y = ball(q, mu)
    if z >= y * y:
        return LOG_SHELLS - exponent(q, mu * y / sqrt(z), z)
    return log_sum(M_LN2 + capped(q, mu, z), LOG_SHELLS - exponent(q, mu, y * y))


cdef inline double both_parts(const Form* q, double mu, double z) noexcept nogil:
    cdef double y = ball(q, mu)
    return log_moment(q, mu, 1 - mu) + log_sum(M_LN2 - mu * z / 2, LOG_SHELLS - mu * y * y / 2)


cdef double best_ball(const Form* q, double z) noexcept nogil:
    """Every mu gives a valid bound, so the search affects only how tight the result is."""
    cdef double golden = (sqrt(5.0) - 1) / 2, low = 0, high, left, right, at_left, at_right
    cdef double touching = (2 * q.g / (sqrt(q.p) + sqrt(q.p + 4 * q.g * sqrt(z)))) ** 2
    cdef double best = min(fixed_ball(q, q.cap, z), fixed_ball(q, min(q.cap, 2 / 3.0), z))
    if touching < 1:
        best = min(best, LOG_SHELLS - exponent(q, touching, z))
    high = min(touching, 1 - best_rest(q, z))
    if not high > 0:
        return best
    left, right = (1 - golden) * high, golden * high
    at_left, at_right = both_parts(q, left, z), both_parts(q, right, z)
    for _ in range(36):
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - golden * (high - low)
            at_left = both_parts(q, left, z)
        else:
            low, left, at_left = left, right, at_right
            right = low + golden * (high - low)
            at_right = both_parts(q, right, z)
    return min(best, at_left, at_right)


cdef double log_tail(const Form* q, double z) noexcept nogil:
    if isnan(z):
        return z
    if z <= q.p:
        return 0
    if z == INFINITY:
        return -INFINITY
    if q.kind == CAPPED:
        return capped(q, q.cap, z)
    return fixed_ball(q, q.cap, z) if q.kind == FIXED_BALL else best_ball(q, z)


cdef double threshold(const Form* q, double target) noexcept nogil:
    """The Illinois method, with halving where a jump stalls it. `high` always meets the target."""
    cdef double low = q.p, high = q.p + 2 * sqrt(-q.p * target) - 2 * target, z, gap
    cdef double above = -target, below
    cdef int step, side = 0
    if not -INFINITY < target < 0:
        return q.p if target == 0 else -target
    high = max(high, q.p * (1 + 1e-15))
    below = log_tail(q, high) - target
    while below > 0:
        low, above, high = high, below, q.p + 4 * (high - q.p)
        below = log_tail(q, high) - target
    for step in range(400):
        if high - low <= 1e-14 * high or below > 1e-14 * target:
            break
        z = (low * below - high * above) / (below - above)
        if step % 6 == 5 or not low < z < high:
            z = (low + high) / 2
        gap = log_tail(q, z) - target
        if gap > 0:
            low, above, side, below = z, gap, 1, below / 2 if side > 0 else below
        else:
            high, below, side, above = z, gap, -1, above / 2 if side < 0 else above
    return high


def evaluate(
    const double[::1] weights, const double[::1] df, int kind, double radius, double cap,
    bint inverse, const double[::1] given, double[::1] out,
):
    """Write the log of the bound, or with `inverse` the thresholds at which it has given logs.

    `kind` is 0 for Chernoff's bound with mu <= `cap`, 1 for the ball at mu = `cap`, and 2 for the
    best ball. The weights increase to 1.
    """
    cdef Form q = Form(&weights[0], &df[0], weights.shape[0], 0, kind, radius, cap)
    cdef Py_ssize_t i
    with nogil:
        for i in range(q.size):
            q.p += df[i] * weights[i]
        for i in range(given.shape[0]):
            out[i] = threshold(&q, given[i]) if inverse else log_tail(&q, given[i])
