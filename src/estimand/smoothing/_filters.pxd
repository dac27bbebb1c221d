# Information filters for the state (f, f', ...) of an m-fold integrated random walk, m = 1, 2, 3.
#
# A filter holds its information matrix J and vector h, and also every minor of [J h]: det J,
# g = adj(J) h, and so on. Each update is linear in those, so that no small minor is ever found as
# a difference of large products, and no gap is divided by. That is why no digits are lost.
#
# `observe` adds a response y of weight w. `move` crosses a gap d with noise rate q, and returns
# 1 / det(I + J Q) for the noise covariance Q. `merge` adds a filter that came from the other side,
# in whose state the odd derivatives have the other sign. `pull` gives J s - h.
from estimand._core.vector cimport splat, vec


cdef struct Filter1:
    vec det
    vec g[1]


cdef inline void observe1(Filter1* s, double w, vec y) noexcept nogil:
    s.det, s.g[0] = s.det + w, s.g[0] + w * y


cdef inline vec move1(Filter1* s, double d, vec q) noexcept nogil:
    cdef vec scale = 1 / (1 + s.det * (q * d))
    s.det, s.g[0] = s.det * scale, s.g[0] * scale
    return scale


cdef inline void merge1(const Filter1* near, const Filter1* far, Filter1* s) noexcept nogil:
    s.det, s.g[0] = near.det + far.det, near.g[0] + far.g[0]


cdef inline void pull1(const Filter1* s, const vec* state, vec* out) noexcept nogil:
    out[0] = s.det * state[0] - s.g[0]


cdef struct Filter2:
    vec a, b, c, det, h0, h1  # J = [[a, -b], [-b, c]]
    vec g[2]


cdef inline void observe2(Filter2* s, double w, vec y) noexcept nogil:
    s.g[0], s.g[1] = s.g[0] + (w * y) * s.c, s.g[1] + w * (y * s.b + s.h1)
    s.a, s.det, s.h0 = s.a + w, s.det + w * s.c, s.h0 + w * y


cdef inline vec move2(Filter2* s, double d, vec q) noexcept nogil:
    cdef double half = d * d / 2, third = half * d * (2.0 / 3)
    cdef vec a = s.a, b = s.b, det = s.det, h0 = s.h0, g0 = s.g[0], g1 = s.g[1]
    cdef vec q1 = q * d, q2 = q * half, q3 = q * third
    cdef vec scale = 1 / ((1 + a * q3 + s.c * q1) + (b * (2 * q2) + det * (q1 * q3 * 0.25)))
    s.a = (a + det * q1) * scale
    s.b = (b + a * d + det * q2) * scale
    s.c = (s.c + b * (2 * d) + a * (2 * half) + det * q3) * scale
    s.det = det * scale
    s.h0 = (h0 + g0 * q1 + g1 * q2) * scale
    s.h1 = (s.h1 - h0 * d - g0 * q2 - g1 * (q3 * 0.5)) * scale
    s.g[0] = (g0 + g1 * d) * scale
    s.g[1] = g1 * scale
    return scale


cdef inline void merge2(const Filter2* near, const Filter2* far, Filter2* s) noexcept nogil:
    s.a, s.b, s.c = near.a + far.a, near.b - far.b, near.c + far.c
    s.h0, s.h1 = near.h0 + far.h0, near.h1 - far.h1
    s.det = near.det + far.det + near.a * far.c + far.a * near.c + 2 * near.b * far.b
    s.g[0] = (
        (near.g[0] + near.c * far.h0 - near.b * far.h1)
        + (far.g[0] + far.c * near.h0 - far.b * near.h1)
    )
    s.g[1] = (
        (near.g[1] + near.b * far.h0 - near.a * far.h1)
        - (far.g[1] + far.b * near.h0 - far.a * near.h1)
    )


cdef inline void pull2(const Filter2* s, const vec* state, vec* out) noexcept nogil:
    out[0] = s.a * state[0] - s.b * state[1] - s.h0
    out[1] = s.c * state[1] - s.b * state[0] - s.h1


cdef struct Triple:
    vec x, y, z


cdef struct Symmetric:
    vec xx, xy, xz, yy, yz, zz


cdef struct Filter3:
    Symmetric J, A  # A = adj(J)
    Triple h, Mx, My, Mz  # Mx = J_y h_z - J_z h_y for the rows J_y and J_z, and so on in a cycle
    vec det
    vec g[3]


cdef inline Symmetric mixed_adjugate(Symmetric a, Symmetric b) noexcept nogil:
    """adj(a + b) - adj(a) - adj(b)."""
    return Symmetric(
        a.yy * b.zz + a.zz * b.yy - 2 * a.yz * b.yz,
        a.xz * b.yz + a.yz * b.xz - a.xy * b.zz - a.zz * b.xy,
        a.xy * b.yz + a.yz * b.xy - a.xz * b.yy - a.yy * b.xz,
        a.xx * b.zz + a.zz * b.xx - 2 * a.xz * b.xz,
        a.xy * b.xz + a.xz * b.xy - a.xx * b.yz - a.yz * b.xx,
        a.xx * b.yy + a.yy * b.xx - 2 * a.xy * b.xy,
    )


cdef inline vec trace_of_product(Symmetric a, Symmetric b) noexcept nogil:
    return (
        (a.xx * b.xx + a.yy * b.yy + a.zz * b.zz) + 2 * (a.xy * b.xy + a.xz * b.xz + a.yz * b.yz)
    )


cdef inline Symmetric blend(Symmetric a, vec k, Symmetric b, vec scale) noexcept nogil:
    return Symmetric(
        (a.xx + k * b.xx) * scale, (a.xy + k * b.xy) * scale, (a.xz + k * b.xz) * scale,
        (a.yy + k * b.yy) * scale, (a.yz + k * b.yz) * scale, (a.zz + k * b.zz) * scale,
    )


cdef inline Triple times(Symmetric a, Triple v) noexcept nogil:
    return Triple(
        a.xx * v.x + a.xy * v.y + a.xz * v.z,
        a.xy * v.x + a.yy * v.y + a.yz * v.z,
        a.xz * v.x + a.yz * v.y + a.zz * v.z,
    )


cdef inline Triple plus(Triple u, double k, Triple v) noexcept nogil:
    return Triple(u.x + k * v.x, u.y + k * v.y, u.z + k * v.z)


cdef inline Triple scaled(Triple u, vec k) noexcept nogil:
    return Triple(u.x * k, u.y * k, u.z * k)


cdef inline Triple cross(Triple u, Triple v) noexcept nogil:
    return Triple(u.y * v.z - u.z * v.y, u.z * v.x - u.x * v.z, u.x * v.y - u.y * v.x)


cdef inline Triple curl(Triple x, Triple y, Triple z, Symmetric a) noexcept nogil:
    """The axial vector of the antisymmetric part of the matrix with these rows, times a."""
    x, y, z = times(a, x), times(a, y), times(a, z)
    return Triple(y.z - z.y, z.x - x.z, x.y - y.x)


cdef inline Triple shift_state(Triple v, double d, double half) noexcept nogil:
    return Triple(v.x + d * v.y + half * v.z, v.y + d * v.z, v.z)


cdef inline Triple shift_information(Triple v, double d, double half) noexcept nogil:
    return Triple(v.x, v.y - d * v.x, v.z - d * v.y + half * v.x)


cdef inline void observe3(Filter3* s, double w, vec y) noexcept nogil:
    cdef vec wy = w * y
    s.g[0] = s.g[0] + wy * s.A.xx
    s.g[1] = s.g[1] + wy * s.A.xy - w * s.Mx.z
    s.g[2] = s.g[2] + wy * s.A.xz + w * s.Mx.y
    s.My = Triple(s.My.x + wy * s.J.xz - w * s.h.z, s.My.y + wy * s.J.yz, s.My.z + wy * s.J.zz)
    s.Mz = Triple(s.Mz.x - wy * s.J.xy + w * s.h.y, s.Mz.y - wy * s.J.yy, s.Mz.z - wy * s.J.yz)
    s.det = s.det + w * s.A.xx
    s.A.yy, s.A.yz, s.A.zz = s.A.yy + w * s.J.zz, s.A.yz - w * s.J.yz, s.A.zz + w * s.J.yy
    s.J.xx, s.h.x = s.J.xx + w, s.h.x + wy


cdef inline vec move3(Filter3* s, double d, vec q) noexcept nogil:
    cdef double half = d * d / 2
    cdef vec q1 = q * d, q2 = q1 * d, q3 = q2 * d, q4 = q3 * d, q5 = q4 * d
    cdef Symmetric Q = Symmetric(
        q5 * 0.05, q4 * 0.125, q3 * (1.0 / 6), q3 * (1.0 / 3), q2 * 0.5, q1
    )
    cdef Symmetric adjugate = Symmetric(
        q2 * q2 * (1.0 / 12), q2 * q3 * (-1.0 / 24), q3 * q3 * (1.0 / 144),
        q3 * q3 * (1.0 / 45), q3 * q4 * (-1.0 / 240), q4 * q4 * (1.0 / 960),
    )

    # Carry everything over the gap as if there were no noise.
    cdef Triple x = shift_information(Triple(s.J.xx, s.J.xy, s.J.xz), d, half)
    cdef Triple y = shift_information(Triple(s.J.xy, s.J.yy, s.J.yz), d, half)
    cdef Triple z = shift_information(Triple(s.J.xz, s.J.yz, s.J.zz), d, half)
    cdef Symmetric J = Symmetric(
        x.x, x.y, x.z, y.y - d * x.y, y.z - d * x.z, z.z - d * y.z + half * x.z
    )
    x = shift_state(Triple(s.A.xx, s.A.xy, s.A.xz), d, half)
    y = shift_state(Triple(s.A.xy, s.A.yy, s.A.yz), d, half)
    z = shift_state(Triple(s.A.xz, s.A.yz, s.A.zz), d, half)
    cdef Symmetric A = Symmetric(
        x.x + d * y.x + half * z.x, y.x + d * z.x, z.x, y.y + d * z.y, z.y, z.z
    )
    cdef Triple h = shift_information(s.h, d, half)
    cdef Triple g = shift_state(Triple(s.g[0], s.g[1], s.g[2]), d, half)
    x = shift_information(plus(plus(s.Mx, d, s.My), half, s.Mz), d, half)
    y = shift_information(plus(s.My, d, s.Mz), d, half)
    z = shift_information(s.Mz, d, half)

    # Add the noise. Signs differ here, but the correlations of Q bound what can cancel.
    cdef vec one = splat(1), scale = 1 / (
        (1 + trace_of_product(J, Q))
        + (trace_of_product(A, adjugate) + (s.det * q3) * (q3 * q3) * (1.0 / 8640))
    )
    s.J = blend(blend(J, one, mixed_adjugate(A, Q), one), s.det, adjugate, scale)
    s.A = blend(A, s.det, Q, scale)
    s.det = s.det * scale
    s.h = scaled(plus(plus(h, 1, curl(x, y, z, Q)), 1, times(adjugate, g)), scale)
    s.Mx = scaled(plus(x, 1, cross(g, Triple(Q.xx, Q.xy, Q.xz))), scale)
    s.My = scaled(plus(y, 1, cross(g, Triple(Q.xy, Q.yy, Q.yz))), scale)
    s.Mz = scaled(plus(z, 1, cross(g, Triple(Q.xz, Q.yz, Q.zz))), scale)
    s.g[0], s.g[1], s.g[2] = g.x * scale, g.y * scale, g.z * scale
    return scale


cdef inline Symmetric mirrored(Symmetric a) noexcept nogil:
    return Symmetric(a.xx, -a.xy, a.xz, a.yy, -a.yz, a.zz)


cdef inline Triple share_of_g(const Filter3* s, const Filter3* other) noexcept nogil:
    """The terms of the merged g that are of the highest degree in `s`, in its direction."""
    cdef Triple mixed = curl(
        Triple(s.Mx.x, s.My.x, s.Mz.x), Triple(s.Mx.y, s.My.y, s.Mz.y),
        Triple(s.Mx.z, s.My.z, s.Mz.z), mirrored(other.J),
    )
    cdef Triple direct = times(s.A, Triple(other.h.x, -other.h.y, other.h.z))
    return plus(plus(Triple(s.g[0], s.g[1], s.g[2]), 1, direct), -1, mixed)


cdef inline void merge3(const Filter3* near, const Filter3* far, Filter3* s) noexcept nogil:
    """Set only what it takes to observe once more and then to read det and g."""
    cdef Symmetric J = mirrored(far.J), A = mirrored(far.A)
    cdef Triple ours = share_of_g(near, far), theirs = share_of_g(far, near)
    cdef vec one = splat(1)
    s[0] = near[0]
    s.A = blend(blend(near.A, one, A, one), one, mixed_adjugate(near.J, J), one)
    s.det = near.det + far.det + trace_of_product(near.A, J) + trace_of_product(near.J, A)
    s.g[0], s.g[1], s.g[2] = ours.x + theirs.x, ours.y - theirs.y, ours.z + theirs.z
    s.Mx.y = (
        (near.Mx.y + near.J.yy * far.h.z + near.J.yz * far.h.y)
        + (far.Mx.y + far.J.yy * near.h.z + far.J.yz * near.h.y)
    )
    s.Mx.z = (
        (near.Mx.z + near.J.yz * far.h.z + near.J.zz * far.h.y)
        - (far.Mx.z + far.J.yz * near.h.z + far.J.zz * near.h.y)
    )


cdef inline void pull3(const Filter3* s, const vec* state, vec* out) noexcept nogil:
    cdef Triple p = plus(times(s.J, Triple(state[0], state[1], state[2])), -1, s.h)
    out[0], out[1], out[2] = p.x, p.y, p.z
