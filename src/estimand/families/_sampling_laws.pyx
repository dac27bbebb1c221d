"""The exact law of the sum S of n terms of an exponential family, as NumPy ufuncs.

`mean` is that of one term, and `phi` its dispersion, or the negative binomial's theta. FISHER is
instead `mean` times an F variable on 2 n and 2 phi degrees of freedom.
"""

cimport cython
from libc.math cimport (
    INFINITY, M_PI, NAN, ceil, exp, expm1, fabs, floor, isfinite, log, log1p, sqrt,
)
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy
from scipy.special.cython_special cimport (
    betainc, betaincc, erfcx, gammainc, gammaincc, gammaln, ndtr,
)


cpdef enum Kind:
    GAUSSIAN, BINOMIAL, POISSON, GAMMA, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, FISHER

# What ranks the outcomes. The first three peak at a centre, and the tails fall all the way.
cpdef enum Order:
    PROBABILITY, LIKELIHOOD_RATIO, UNBIASED, LOWER_TAIL, UPPER_TAIL


cdef struct Law:
    int kind
    double mean
    double n
    double phi


cdef inline bint is_discrete(Law law) noexcept nogil:
    return law.kind == BINOMIAL or law.kind == POISSON or law.kind == NEGATIVE_BINOMIAL


cdef inline double centre_of(Law law) noexcept nogil:
    return law.mean if law.kind == FISHER else law.n * law.mean


cdef double peak(double y) noexcept nogil:
    """y log y - y - log y!, whose terms cancel for large y."""
    cdef double r = 1 / (y * y) if y else 0
    if y < 30:
        return y * log(y) - y - gammaln(y + 1) if y else 0
    return -log(2 * M_PI * y) / 2 - (1 - r * (1 / 30.0 - r * (1 / 105.0 - r / 140))) / (12 * y)


cdef inline double beta_tail(double a, double b, double x, double y, bint upper) noexcept nogil:
    """A tail at x = 1 - y, from the smaller of the two, which has all its digits."""
    if x > y:
        a, b, x, upper = b, a, y, not upper
    if upper and x < 1e-3:
        return betaincc(a, b, x)
    if a + b > 1e7 and x >= 1e-3:
        # Before SciPy 1.17, betainc is good to only five digits at a + b = 1e12.
        return betaincc(a, b, x) if upper else betaincc(b, a, 1 - x)
    # betaincc is many times slower, and here 1 - x costs no digit that matters.
    return betainc(b, a, 1 - x) if upper else betainc(a, b, x)


cdef double reflected(Law law, double s) noexcept nogil:
    """The inverse Gaussian's exp(2 shape / mean) Phi(-b), without its overflow."""
    cdef double root = sqrt(2 * law.phi * s) / law.n, ratio = s / centre_of(law)
    return exp(-((ratio - 1) / root) ** 2) * erfcx((ratio + 1) / root) / 2


cdef double tail_of(Law law, double s, bint upper) noexcept nogil:
    """P(S > s) if `upper`, else P(S <= s)."""
    cdef double x, total, centre = centre_of(law)
    if s != s:
        return NAN
    if law.kind == GAUSSIAN:
        x = (s - centre) / sqrt(law.n * law.phi)
        return ndtr(-x if upper else x)
    if s < 0 or (s == 0 and not is_discrete(law)):
        return upper
    if s == INFINITY or (law.kind == BINOMIAL and s >= law.n):
        return not upper
    if law.kind == BINOMIAL:
        return beta_tail(floor(s) + 1, law.n - floor(s), law.mean, 1 - law.mean, not upper)
    if law.kind == POISSON:
        return gammainc(floor(s) + 1, centre) if upper else gammaincc(floor(s) + 1, centre)
    if law.kind == NEGATIVE_BINOMIAL:
        total = law.mean + law.phi
        return beta_tail(
            floor(s) + 1, law.n * law.phi, law.mean / total, law.phi / total, not upper
        )
    if law.kind == GAMMA:
        x = s / (law.phi * law.mean)
        if law.n == law.phi:
            return exp(-x) if upper else -expm1(-x)
        return gammaincc(law.n / law.phi, x) if upper else gammainc(law.n / law.phi, x)
    if law.kind == FISHER:
        x = law.n * s / (law.phi * law.mean)
        return beta_tail(law.n, law.phi, 1 / (1 + 1 / x), 1 / (1 + x), upper)
    x = (s / centre - 1) * law.n / sqrt(law.phi * s)
    return max(ndtr(-x) - reflected(law, s), 0) if upper else ndtr(x) + reflected(law, s)


cdef double divergence(Law law, double s) noexcept nogil:
    """The log-likelihood ratio of the best mean against the law's."""
    cdef double size, share, centre = centre_of(law)
    if law.kind == GAUSSIAN:
        return (s - centre) ** 2 / (2 * law.n * law.phi)
    if law.kind == BINOMIAL:
        return count_divergence(s, centre) + count_divergence(law.n - s, law.n * (1 - law.mean))
    if law.kind == POISSON:
        return count_divergence(s, centre)
    if law.kind == GAMMA:
        return count_divergence(1, s / centre) * law.n / law.phi
    if law.kind == INVERSE_GAUSSIAN:
        return (s / centre - 1) ** 2 * law.n * law.n / (2 * law.phi * s)
    if law.kind == FISHER:
        share = (law.n + law.phi) / (law.n * s / centre + law.phi)
        size = law.n * count_divergence(1, share * s / centre)
        return size + law.phi * count_divergence(1, share)
    size = law.n * law.phi
    share = (s + size) / (centre + size)
    return count_divergence(s, centre * share) + count_divergence(size, size * share)


cdef double log_mass(Law law, double s) noexcept nogil:
    cdef double size = law.n * law.phi, value = peak(s) - divergence(law, s)
    if law.kind == BINOMIAL:
        return value + peak(law.n - s) - peak(law.n)
    if law.kind == NEGATIVE_BINOMIAL:
        return value + peak(size) - peak(s + size) - log1p(s / size)
    return value


cdef double log_pull(Law law, double s) noexcept nogil:
    """The log of E[(mean - S); S <= s], which is how fast that tail moves, less a constant."""
    cdef double far
    if law.kind == INVERSE_GAUSSIAN:
        far = (s / centre_of(law) + 1) * law.n / sqrt(2 * law.phi * s)
        return log(erfcx(far)) - divergence(law, s)
    if law.kind == BINOMIAL:
        return log_mass(law, s) + log(law.n - s)
    if law.kind == NEGATIVE_BINOMIAL:
        return log_mass(law, s) + log(s + law.n * law.phi)
    return log_mass(law, s) if law.kind == POISSON else -divergence(law, s)


cdef double height(Law low, Law high, int order, int side, double s) noexcept nogil:
    """The rank of an outcome on one side of a null from `low` to `high`; it falls outward."""
    if order == UPPER_TAIL:
        return tail_of(low, s, True)
    if order == LOWER_TAIL:
        return tail_of(low, s - is_discrete(low), False)
    if (low.kind != GAUSSIAN and s < 0) or (low.kind == BINOMIAL and s > low.n):
        return -INFINITY
    if order == PROBABILITY:
        return log_mass(low, s)
    if order == LIKELIHOOD_RATIO:
        return -divergence(high if side > 0 else low, s)
    # Tails of equal height change their probabilities over the null by opposite amounts.
    s -= is_discrete(low) and side > 0
    if low.mean == high.mean:
        return log_pull(low, s)
    return log(fabs(tail_of(high, s, side > 0) - tail_of(low, s, side > 0)))


cdef inline int64_t rank_of(double x) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &x, 8)
    return bits ^ ((bits >> 63) & INT64_MAX)


cdef inline double midpoint(double a, double b) noexcept nogil:
    """Halfway by rank among the floats, so that 64 halvings end any search."""
    cdef int64_t i = rank_of(a), j = rank_of(b), bits = (i >> 1) + (j >> 1) + (i & j & 1)
    bits ^= (bits >> 63) & INT64_MAX
    memcpy(&a, &bits, 8)
    return a


cdef double first_at_most(
    Law low, Law high, int order, int side, double level, double inner, double stride
) noexcept nogil:
    """The first outcome beyond `inner` on this side whose height is at most `level`."""
    cdef double middle, outer = side * INFINITY
    cdef bint discrete = is_discrete(low)
    if discrete:
        outer = inner + side * stride
        while isfinite(outer) and height(low, high, order, side, outer) > level:
            inner, stride = outer, 2 * stride
            outer = inner + side * stride
    while True:
        middle = floor(inner / 2 + outer / 2) if discrete else midpoint(inner, outer)
        if not min(inner, outer) < middle < max(inner, outer):
            return outer
        if height(low, high, order, side, middle) > level:
            inner = middle
        else:
            outer = middle


cdef double crossing(Law low, Law high) noexcept nogil:
    """Where the likelihoods of two means are equal."""
    cdef double middle, a = centre_of(low), b = centre_of(high)
    middle = a / 2 + b / 2
    while a < middle < b:
        if divergence(low, middle) < divergence(high, middle):
            a = middle
        else:
            b = middle
        middle = a / 2 + b / 2
    return a


cdef double summit_of(Law low, Law high, int order) noexcept nogil:
    if order != PROBABILITY:
        return crossing(low, high)
    if low.kind == BINOMIAL:
        return (low.n + 1) * low.mean - 0.5
    return centre_of(low) - 0.5 - (low.mean / low.phi if low.kind == NEGATIVE_BINOMIAL else 0)


@cython.ufunc
cdef double poisson_peak(double y) noexcept nogil:
    return peak(y)


@cython.ufunc
cdef double tail(
    double kind, double mean, double n, double phi, double s, double upper
) noexcept nogil:
    return tail_of(Law(<int>kind, mean, n, phi), s, upper != 0)


@cython.ufunc
cdef double cut(
    double kind, double mean, double n, double phi, double level, double upper
) noexcept nogil:
    """The innermost point with at most `level` strictly beyond it."""
    cdef Law law = Law(<int>kind, mean, n, phi)
    cdef double stride = ceil(centre_of(law)) + 1, inner
    if upper:
        inner = -1 if is_discrete(law) else -INFINITY
        return first_at_most(law, law, UPPER_TAIL, 1, level, inner, stride)
    inner = INFINITY
    if is_discrete(law):
        inner = first_at_most(law, law, UPPER_TAIL, 1, (1 - level) / 2, -1, stride) + 1
    return first_at_most(law, law, LOWER_TAIL, -1, level, inner, stride)


@cython.ufunc
cdef double summit(
    double kind, double mean, double n, double phi, double top_mean, double order
) noexcept nogil:
    """An outcome, not always a possible one, from which the heights fall on both sides."""
    return summit_of(Law(<int>kind, mean, n, phi), Law(<int>kind, top_mean, n, phi), <int>order)


@cython.ufunc
cdef (double, double, double, double) extremes(
    double kind, double mean, double n, double phi, double top_mean, double ranking, double s
) noexcept nogil:
    """The outcomes that rank no higher than s: those below the first value and above the second,
    and the third and fourth as the shares taken of the atoms at those two."""
    cdef Law low = Law(<int>kind, mean, n, phi), high = Law(<int>kind, top_mean, n, phi)
    cdef int order = <int>ranking
    cdef double centre = summit_of(low, high, order), level, slack, other, beyond, share = 0
    cdef int side = 1 if s > centre else -1
    cdef bint discrete = is_discrete(low)
    cdef double first = centre_of(low) if order == LIKELIHOOD_RATIO else centre
    cdef double last = centre_of(high) if order == LIKELIHOOD_RATIO else centre
    if s != s:
        return NAN, NAN, 0, 0
    slack = 1e-15 * fabs(s) * discrete
    if first - slack <= s <= last + slack:
        return INFINITY, INFINITY, 0, 0
    level, centre = height(low, high, order, side, s), first if side > 0 else last
    other = -side * INFINITY
    if discrete and level > -INFINITY:
        # Outcomes that tie in exact arithmetic must count as tied.
        slack = 1e-13 * (1 + fabs(level) + fabs(s - centre))
        centre = ceil(centre) if side > 0 else floor(centre)
        other = side + first_at_most(
            low, high, order, -side, level + slack, centre, ceil(fabs(s - centre)) + 1
        )
        if order == UNBIASED and other != centre:
            beyond = exp(height(low, high, UNBIASED, -side, other - side) - level)
            share = max(1 - beyond, 0) / (
                exp(height(low, high, UNBIASED, -side, other) - level) - beyond
            )
    elif level > -INFINITY:
        other = first_at_most(low, high, order, -side, level, centre, 0)
    return (other, s, share, 1.0) if side > 0 else (s, other, 1.0, share)
