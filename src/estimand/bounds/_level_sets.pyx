"""The two means b at which the Kullback-Leibler divergence K(a, b), or K(b, a), equals c.

The unknown is the change u of the canonical parameter (for the gamma family, log(a / b)). K is
convex in u, so Newton's method needs no bracket; and an absolute error in u is a relative error in
b, so the cancellation within K costs nothing, however small c is.
"""

from libc.math cimport INFINITY

from estimand._core.vector cimport (
    WIDTH, any_lane, at_most, less, load_or, mask, splat, store_up_to, vabs, vec, vexp, vlog,
    vlog1p, vmin, vsqrt, where,
)

cdef enum:
    BINOMIAL, POISSON, GAMMA

KINDS = {"binomial": BINOMIAL, "poisson": POISSON, "gamma": GAMMA}
cdef double LARGEST = 700


cdef inline vec vexpm1(vec u) noexcept nogil:
    cdef vec u2 = u * u, u4 = u2 * u2
    cdef vec low = (1. / 2 + u * (1. / 6)) + u2 * (1. / 24 + u * (1. / 120))
    cdef vec middle = (1. / 720 + u * (1. / 5040)) + u2 * (1. / 40320 + u * (1. / 362880))
    cdef vec high = (1. / 3628800 + u * (1. / 39916800)) + u2 * (1. / 479001600)
    cdef vec series = u + u2 * (low + u4 * (middle + u4 * high))
    cdef mask large = less(splat(0.25), vabs(u))
    return where(large, vexp(u) - 1, series) if any_lane(large) else series


cdef inline vec solve(bint binomial, vec a, vec s, bint upward) noexcept nogil:
    """The root of (log(1 + a E) - a u) / a = s, E = exp(u) - 1, or of its limit E - u = s."""
    cdef vec t = s / (1 - a) if binomial else s
    cdef vec r = vsqrt(2 * t), u, grown, step
    u = vlog1p(t + r) if upward else -(t + vmin(r, splat(1)))
    # Below this the start is already exact to rounding. A lane stops when it has converged, so
    # that its result does not depend on its neighbours.
    cdef mask active = less(splat(1e-8), r) & less(t, splat(1e300))
    for _ in range(100):
        if not any_lane(active):
            break
        grown = vexpm1(u)
        if binomial:
            step = (vlog1p(a * grown) / a - u - s) * (1 + a * grown) / ((1 - a) * grown)
        else:
            step = (grown - u - s) / grown
        u = where(active, vmin(u - step, splat(LARGEST)), u)
        active = active & less(1e-8 * vmin(vabs(u), splat(1e3)) + 1e-15, vabs(step))
        active = active & less(u, splat(LARGEST))
    return u


def likelihood_ends(
    int kind, const double[::1] mean, const double[::1] radius, double[::1] low, double[::1] high
):
    cdef Py_ssize_t i, n = mean.shape[0]
    cdef vec a, c, s, down, up, rise, lower, upper, zero = splat(0)
    cdef mask flipped, edge
    with nogil:
        for 0 <= i < n by WIDTH:
            a, c = load_or(&mean[i], n - i, 0.5), load_or(&radius[i], n - i, 1e-20)
            if kind == GAMMA:
                lower = a * vexp(-solve(False, a, c, True))
                upper = a * vexp(-solve(False, a, c, False))
            else:
                # The binomial works with whichever of a and 1 - a is smaller, which is exact.
                flipped = less(splat(0.5 if kind == BINOMIAL else INFINITY), a)
                a = where(flipped, 1 - a, a)
                edge = at_most(a, 1e-200 * c)
                s = where(edge, zero, c / a)
                down = vexp(solve(kind == BINOMIAL, a, s, False))
                rise = solve(kind == BINOMIAL, a, s, True)
                up = vexp(rise)
                if kind == POISSON:
                    lower, upper = where(edge, zero, a * down), where(edge, c, a * up)
                else:
                    lower = where(flipped, 1 - a, a * down)
                    lower /= (1 - a) + a * where(flipped, up, down)
                    upper = where(flipped, 1 - a, a * up) / ((1 - a) + a * where(flipped, down, up))
                    lower = where(flipped & at_most(splat(LARGEST), rise), zero, lower)
                    if any_lane(edge):
                        lower = where(edge, where(flipped, vexp(-c), zero), lower)
                        upper = where(edge, where(flipped, splat(1), -vexpm1(-c)), upper)
            store_up_to(&low[i], n - i, lower)
            store_up_to(&high[i], n - i, upper)


cdef inline vec count_divergence(vec t, vec a, vec* logarithm) noexcept nogil:
    """t log(t / a) - (t - a), and that logarithm."""
    cdef vec change = (t - a) / a
    logarithm[0] = where(less(vabs(change), splat(0.5)), vlog1p(change), vlog(t) - vlog(a))
    return t * logarithm[0] - (t - a)


cdef inline vec descend(bint binomial, vec a, vec c, vec t, mask active) noexcept nogil:
    """K(t, a) is convex in t itself, so Newton's method closes in from any start on that side."""
    cdef vec value, slope, other, step, moved
    for _ in range(200):
        if not any_lane(active):
            break
        value = count_divergence(t, a, &slope)
        if binomial:
            # log((1 - t) / (1 - a)), from a difference that is exact for small means.
            other = vlog1p((a - t) / (1 - a))
            value += (1 - t) * other - (a - t)
            slope -= other
        step = (value - c) / slope
        moved = where(at_most(t, step), t * 0.0625, t - step)
        if binomial:
            moved = where(at_most(splat(1), moved), 1 - (1 - t) * 0.0625, moved)
            active = active & less(moved, splat(1))
        t = where(active, moved, t)
        active = active & less(1e-8 * vmin(vabs(t - a), t) + 4e-16 * a, vabs(step))
    return t


def concentration_ends(
    int kind, const double[::1] mean, const double[::1] radius, double[::1] low, double[::1] high
):
    cdef Py_ssize_t i, n = mean.shape[0]
    cdef bint binomial = kind == BINOMIAL
    cdef vec a, c, margin, lower, upper, zero = splat(0), one = splat(1)
    cdef mask edge, regular
    with nogil:
        for 0 <= i < n by WIDTH:
            a, c = load_or(&mean[i], n - i, 0.5), load_or(&radius[i], n - i, 1e-40)
            if kind == GAMMA:
                lower = a * vexp(solve(False, a, c, False))
                upper = a * vexp(solve(False, a, c, True))
            else:
                margin = vsqrt(2 * c) * vsqrt(a * (1 - a) if binomial else a)
                regular = less(1e-14 * a, margin) & less(zero, a)
                edge = at_most(-vlog1p(-a) if binomial else a, c)
                lower = where(less(margin, a), a - margin, a * 0.0625)
                lower = where(edge, zero, descend(binomial, a, c, lower, regular & ~edge))
                upper = a + margin
                if binomial:
                    edge = at_most(-vlog(a), c)
                    upper = where(less(upper, one), upper, 1 - (1 - a) * 0.0625)
                    upper = where(edge, one, descend(True, a, c, upper, regular & ~edge))
                    lower = where(less(a, one), lower, one)
                else:
                    upper = descend(False, a, c, upper, regular)
            store_up_to(&low[i], n - i, lower)
            store_up_to(&high[i], n - i, upper)
