"""The law of Q = sum of b[j] times independent chi-square variables on h[j] degrees of freedom.

With K the cumulant function, P(Q > t) is the integral of exp(K(s) - s t) / (2 pi i s) along any
upward contour that passes between 0 and the first positive singularity. Through the saddle point
the integrand is a bump of the size of the answer, so far tails keep their relative accuracy, which
Imhof's integral along the imaginary axis loses. The contour is a hyperbola, on which the integrand
decays at least exponentially, and so does the error of the trapezoidal rule.
"""

from libc.math cimport (
    INFINITY, M_PI, NAN, atan2, cos, exp, expm1, fabs, isnan, log, log1p, sin, sqrt,
)
from libc.stdlib cimport free, malloc


cdef struct Law:
    const double* b
    const double* h
    Py_ssize_t size
    double sign  # the law is that of sign * Q
    double* rates  # work space


cdef struct Tail:
    double log_probability
    double hazard  # the density over the tail's probability


cdef double largest_weight(Law* q) noexcept nogil:
    cdef double top = -INFINITY
    cdef Py_ssize_t j
    for j in range(q.size):
        top = max(top, q.sign * q.b[j])
    return top


cdef double saddle(Law* q, double t, double top) noexcept nogil:
    """The root of s K'(s) = 1 + s t, by Newton's method within a bracket."""
    cdef double low, high, s, slope, curvature, ratio, step, total = 0, positive = 0
    cdef Py_ssize_t j
    for j in range(q.size):
        total += q.h[j]
        positive += q.h[j] * max(q.sign * q.b[j], 0.0)
    if top > 0:
        low, high = min(0.25 / top, 1 / (2 * positive + fabs(t))), 0.5 / top
    else:
        low, high = -1 / t, -(1 + total / 2) / t
    s = sqrt(low) * sqrt(high)
    for _ in range(200):
        slope, curvature = -1 - s * t, 1
        for j in range(q.size):
            ratio = q.sign * q.b[j] * s
            ratio /= 1 - 2 * ratio
            slope += q.h[j] * ratio
            curvature += 2 * q.h[j] * ratio * ratio
        if slope * slope < 1e-6 * curvature:
            break
        if slope < 0:
            low = s
        else:
            high = s
        step = s * (1 - slope / curvature)
        s = step if low < step < high and high < 4 * low else sqrt(low) * sqrt(high)
    return s


cdef inline void add_factors(
    Law* q, double x, double y, double* modulus, double* phase
) noexcept nogil:
    """Add the logs of (1 - rates (x + i y)) ** (-h / 2), as a log modulus and a phase.

    Factors with h = 1 or 2 are multiplied together and share one logarithm, for which the turns of
    their product about 0 are counted.
    """
    cdef double re, im, size, before, real = 1, imaginary = 0
    cdef Py_ssize_t j, turns = 0
    for j in range(q.size):
        re, im = q.rates[j] * x, q.rates[j] * y
        if q.h[j] != 1 and q.h[j] != 2:
            modulus[0] -= q.h[j] / 4 * log1p(re * (re - 2) + im * im)
            phase[0] += q.h[j] / 2 * atan2(im, 1 - re)
            continue
        for _ in range(<int>q.h[j]):
            before = imaginary
            real, imaginary = real * (1 - re) - before * im, real * im + before * (1 - re) + 0.0
            if (before < 0) != (imaginary < 0) and (before < 0) == (im < 0):
                turns += -1 if im < 0 else 1
            size = fabs(real) + fabs(imaginary)
            if not 1e-100 < size < 1e100:
                real, imaginary = real / size, imaginary / size
                modulus[0] -= log(size) / 2
    modulus[0] -= log(real * real + imaginary * imaginary) / 4
    phase[0] += atan2(imaginary, real) / 2 + M_PI * turns


cdef bint add_nodes(
    Law* q, double drift, double width, double bend, double first, double spacing, double* sums
) noexcept nogil:
    """Add the terms of the tail and of the density at first, first + spacing, ... on the contour
    s / saddle = 1 + width (bend (cosh u - 1) + i sinh u). False if the integrand climbs on it."""
    cdef double u = first, grown, sinh, cosh, x, y, modulus, phase, real, imaginary
    while u < 340:
        grown = exp(u)
        sinh, cosh = (grown - 1 / grown) / 2, (grown + 1 / grown) / 2
        x, y = width * bend * (cosh - 1), width * sinh
        modulus, phase = -drift * x, -drift * y
        add_factors(q, x, y, &modulus, &phase)
        if not modulus < 2 + log1p(y):
            return False
        modulus = exp(modulus)
        real = modulus * (cos(phase) * cosh + sin(phase) * bend * sinh)
        imaginary = modulus * (sin(phase) * cosh - cos(phase) * bend * sinh)
        sums[0] += (real * (1 + x) + imaginary * y) / ((1 + x) * (1 + x) + y * y)
        sums[1] += real
        if modulus * cosh < 1e-16:
            break
        u += spacing
    return True


cdef Tail upper_tail(Law* q, double t) noexcept nogil:
    cdef double top = largest_weight(q), s, peak, curvature = 1, width, spacing, previous, bend
    cdef double sums[2]
    cdef Py_ssize_t j
    cdef int attempt
    if t == INFINITY or (top < 0 and t >= 0):
        return Tail(-INFINITY, 0)
    if t > 1e15 * top > 0:
        # The saddle point cannot be told from the singularity, and only the exponent matters.
        return Tail(-t / (2 * top), 0.5 / top)
    s = saddle(q, t, top)
    peak = -s * t
    for j in range(q.size):
        q.rates[j] = 2 * q.sign * q.b[j] * s
        peak -= q.h[j] / 2 * log1p(-q.rates[j])
        q.rates[j] /= 1 - q.rates[j]
        curvature += q.h[j] / 2 * q.rates[j] * q.rates[j]
    width = 1 / sqrt(curvature)
    # Bend to where exp(-s t) decays. Many small weights act as a shift of t, and can reverse that.
    for attempt in range(3):
        bend = 0 if attempt == 2 else 0.5 if (t >= 0) == (attempt == 0) else -0.5
        sums[0] = sums[1] = 0.5
        spacing = 0.25
        if not add_nodes(q, s * t, width, bend, spacing, spacing, sums):
            continue
        for _ in range(16 if attempt == 2 else 7):
            previous = sums[0]
            if not add_nodes(q, s * t, width, bend, spacing / 2, spacing, sums):
                break
            spacing /= 2
            if fabs(sums[0] - 2 * previous) < 1e-9 * sums[0]:
                return Tail(peak + log(sums[0] * spacing * width / M_PI), s * sums[1] / sums[0])
    return Tail(NAN, NAN)


cdef Tail survival(Law* q, double t, double mean) noexcept nogil:
    """The upper tail, from whichever side of the mean t lies on."""
    cdef Tail tail
    cdef double rest
    if isnan(t):
        return Tail(NAN, NAN)
    if t >= q.sign * mean:
        return upper_tail(q, t)
    q.sign = -q.sign
    tail = upper_tail(q, -t)
    q.sign = -q.sign
    rest = exp(tail.log_probability)
    return Tail(log1p(-rest), -tail.hazard * rest / expm1(tail.log_probability))


cdef double quantile(Law* q, double log_probability, double mean, double sd) noexcept nogil:
    """Newton's method on the log tail; in log(-t) if the support ends at 0."""
    cdef bint ends = largest_weight(q) < 0
    cdef double t = q.sign * mean, low = -INFINITY, high = 0 if ends else INFINITY, gap, guess
    cdef Tail tail
    if not log_probability > -INFINITY:
        return high if log_probability < 0 else NAN
    for _ in range(300):
        tail = survival(q, t, mean)
        gap = tail.log_probability - log_probability
        if isnan(gap):
            break
        if gap > 0:
            low = t
        else:
            high = t
        guess = t * exp(gap / (tail.hazard * t)) if ends else t + gap / tail.hazard
        if fabs(gap) < 1e-11 or high - low <= 1e-15 * fabs(t):
            return guess if low <= guess <= high else t
        if ends and guess > -1e-300:
            if t >= -1e-300:
                return 0
            guess = -1e-300
        if not low < guess < high:
            guess = (low + high) / 2 if high - low < INFINITY else t + (sd if gap > 0 else -sd)
        t = guess
    return NAN


def evaluate(
    const double[::1] weights, const double[::1] df, double sign, bint inverse,
    const double[::1] given, double[::1] out,
):
    """Write the log of the upper tail of sign * Q, or with `inverse` invert that function."""
    cdef Law q = Law(&weights[0], &df[0], weights.shape[0], sign, NULL)
    cdef double mean = 0, variance = 0
    cdef Py_ssize_t i
    q.rates = <double*>malloc(8 * q.size)
    if q.rates == NULL:
        raise MemoryError
    with nogil:
        for i in range(q.size):
            mean += df[i] * weights[i]
            variance += 2 * df[i] * weights[i] * weights[i]
        for i in range(given.shape[0]):
            if inverse:
                out[i] = quantile(&q, given[i], mean, sqrt(variance))
            else:
                out[i] = survival(&q, given[i], mean).log_probability
    free(q.rates)
