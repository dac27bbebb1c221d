/* A vector of doubles as wide as the instruction set allows, and the few operations that C's
 * operators do not give. `ivec` holds unsigned 64-bit lanes, and a `mask`, which combines with
 * & | ~, one truth value for each lane. Loops live in Cython; see vector.pxd. */
#ifndef ESTIMAND_VECTOR_H
#define ESTIMAND_VECTOR_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__GNUC__)
#define WIDTH 8
#define INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__) && defined(__FMA__) && defined(__GNUC__)
#define WIDTH 4
#define INTRINSIC(name) _mm256_##name
#elif defined(__GNUC__)
#define WIDTH 2
#else
#define WIDTH 1
#endif
#ifdef INTRINSIC
#include <immintrin.h>
#endif

#if WIDTH > 1
typedef double vec __attribute__((vector_size(8 * WIDTH)));
typedef uint64_t ivec __attribute__((vector_size(8 * WIDTH)));
#define INLINE static inline __attribute__((always_inline))
#define LANE(v, i) (v)[i]
#define MASK(comparison) ((ivec)(comparison))
#define usually(condition) __builtin_expect(!!(condition), 1)
#define prefetch(address) __builtin_prefetch(address, 0, 2)
#else
typedef double vec;
typedef uint64_t ivec;
#define INLINE static inline
#define LANE(v, i) (v)
#define MASK(comparison) ((ivec)0 - (comparison))
#define usually(condition) (condition)
#define prefetch(address) ((void)0)
#endif
#define EACH_LANE for (int i = 0; i < WIDTH; i++)
#define LANEWISE(expression) vec r = {0}; EACH_LANE LANE(r, i) = (expression); return r

/* 0 for the baseline, 1 for x86-64-v3, 2 for x86-64-v4. */
static inline int cpu_level(void) {
#ifdef ESTIMAND_X86_LEVELS
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))) return 0;
    return 1 + (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl")
                && HAS("avx512cd"));
#else
    return 0;
#endif
}

INLINE vec load(const double *p) { vec v; memcpy(&v, p, sizeof v); return v; }
INLINE void store(double *p, vec v) { memcpy(p, &v, sizeof v); }
INLINE ivec iload(const void *p) { ivec v; memcpy(&v, p, sizeof v); return v; }
INLINE void istore(void *p, ivec v) { memcpy(p, &v, sizeof v); }
INLINE ivec as_bits(vec v) { return iload(&v); }
INLINE vec from_bits(ivec b) { vec v; memcpy(&v, &b, sizeof v); return v; }
INLINE vec splat(double x) { return x - (vec){0}; }
INLINE ivec isplat(uint64_t x) { return x + (ivec){0}; }
INLINE double lane(vec v, int i) { return LANE(v, i); }
INLINE vec load_strided(const double *p, ptrdiff_t stride) { LANEWISE(p[i * stride]); }

/* tally adds one to the chosen lanes. */
#if WIDTH == 8
typedef __mmask8 mask;
INLINE mask less(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
INLINE mask at_most(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
INLINE mask equal(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
INLINE vec where(mask m, vec a, vec b) { return _mm512_mask_blend_pd(m, b, a); }
INLINE ivec tally(ivec n, mask m) {
    return (ivec)_mm512_mask_add_epi64((__m512i)n, m, (__m512i)n, _mm512_set1_epi64(1));
}
#else
typedef ivec mask;
INLINE mask less(vec a, vec b) { return MASK(a < b); }
INLINE mask at_most(vec a, vec b) { return MASK(a <= b); }
INLINE mask equal(vec a, vec b) { return MASK(a == b); }
INLINE vec where(mask m, vec a, vec b) { return from_bits((m & as_bits(a)) | (~m & as_bits(b))); }
INLINE ivec tally(ivec n, mask m) { return n - m; }
#endif
INLINE vec vabs(vec a) { return from_bits(as_bits(a) & (UINT64_MAX >> 1)); }
INLINE double sum_lanes(vec v) { double s = 0; EACH_LANE s += LANE(v, i); return s; }
INLINE uint64_t isum_lanes(ivec v) { uint64_t s = 0; EACH_LANE s += LANE(v, i); return s; }

/* vmin and vmax return b if either is NaN. vfma rounds once. multiply32 gives the full product of
 * the low halves. */
#ifdef INTRINSIC
INLINE vec vmin(vec a, vec b) { return INTRINSIC(min_pd)(a, b); }
INLINE vec vmax(vec a, vec b) { return INTRINSIC(max_pd)(a, b); }
INLINE vec vsqrt(vec a) { return INTRINSIC(sqrt_pd)(a); }
INLINE vec vfma(vec a, vec b, vec c) { return INTRINSIC(fmadd_pd)(a, b, c); }
typedef long long intrinsic_ivec __attribute__((vector_size(8 * WIDTH)));
INLINE ivec multiply32(ivec a, ivec b) {
    return (ivec)INTRINSIC(mul_epu32)((intrinsic_ivec)a, (intrinsic_ivec)b);
}
#else
INLINE vec vmin(vec a, vec b) { return where(less(a, b), a, b); }
INLINE vec vmax(vec a, vec b) { return where(less(b, a), a, b); }
INLINE vec vsqrt(vec a) { LANEWISE(sqrt(LANE(a, i))); }
INLINE vec vfma(vec a, vec b, vec c) { LANEWISE(fma(LANE(a, i), LANE(b, i), LANE(c, i))); }
INLINE ivec multiply32(ivec a, ivec b) { return (a & UINT32_MAX) * (b & UINT32_MAX); }
#endif

/* A product that the compiler may not fuse into a later sum; error-free transformations need it. */
INLINE vec rounded_product(vec a, vec b) { return vfma(a, b, splat(0)); }

/* compress writes the chosen lanes to p, which needs room for WIDTH, and returns their number.
 * load_columns reads 4 adjacent columns of WIDTH rows. add_sums adds each lane sum to out[0..3]. */
#if WIDTH == 8
INLINE int any_lane(mask m) { return m != 0; }
INLINE int compress(double *p, mask m, vec v) {
    store(p, _mm512_mask_compress_pd(v, m, v));
    return __builtin_popcount(m);
}
INLINE vec load_halves(const double *low, const double *high) {
    return _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(low)), _mm256_loadu_pd(high), 1);
}
INLINE void load_columns(const double *p, ptrdiff_t s, vec *c) {
    vec r02 = load_halves(p, p + 2 * s), r13 = load_halves(p + s, p + 3 * s);
    vec r46 = load_halves(p + 4 * s, p + 6 * s), r57 = load_halves(p + 5 * s, p + 7 * s);
    vec even0 = _mm512_unpacklo_pd(r02, r13), odd0 = _mm512_unpackhi_pd(r02, r13);
    vec even4 = _mm512_unpacklo_pd(r46, r57), odd4 = _mm512_unpackhi_pd(r46, r57);
    c[0] = _mm512_shuffle_f64x2(even0, even4, 0x88), c[1] = _mm512_shuffle_f64x2(odd0, odd4, 0x88);
    c[2] = _mm512_shuffle_f64x2(even0, even4, 0xdd), c[3] = _mm512_shuffle_f64x2(odd0, odd4, 0xdd);
}
#define FOLD(v) (_mm512_castpd512_pd256(v) + _mm512_extractf64x4_pd(v, 1))
#elif WIDTH == 4
INLINE int any_lane(mask m) { return _mm256_movemask_pd((vec)m); }
INLINE int compress(double *p, mask m, vec v) {
    /* Each hexadecimal digit names the 32-bit half that moves to its position. */
    static const uint32_t order[16] = {0, 0x10, 0x32, 0x3210, 0x54, 0x5410, 0x5432, 0x543210, 0x76,
        0x7610, 0x7632, 0x763210, 0x7654, 0x765410, 0x765432, 0x76543210};
    int k = _mm256_movemask_pd((vec)m);
    __m256i digits = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    store(p, (vec)_mm256_permutevar8x32_ps((__m256)v, _mm256_srlv_epi32(_mm256_set1_epi32(order[k]), digits)));
    return __builtin_popcount(k);
}
INLINE void load_columns(const double *p, ptrdiff_t s, vec *c) {
    for (int j = 0; j < 4; j += 2) {
        vec r02 = _mm256_loadu2_m128d(p + 2 * s + j, p + j);
        vec r13 = _mm256_loadu2_m128d(p + 3 * s + j, p + s + j);
        c[j] = _mm256_unpacklo_pd(r02, r13), c[j + 1] = _mm256_unpackhi_pd(r02, r13);
    }
}
#define FOLD(v) (v)
#else
INLINE int any_lane(mask m) { return isum_lanes(m & 1) != 0; }
INLINE int compress(double *p, mask m, vec v) {
    int n = 0;
    EACH_LANE { p[n] = LANE(v, i); n += LANE(m, i) & 1; }
    return n;
}
INLINE void load_columns(const double *p, ptrdiff_t s, vec *c) {
    for (int j = 0; j < 4; j++) c[j] = load_strided(p + j, s);
}
#endif

INLINE void add_sums(double *out, vec a, vec b, vec c, vec d) {
#ifdef INTRINSIC
    vec ab = INTRINSIC(unpacklo_pd)(a, b) + INTRINSIC(unpackhi_pd)(a, b);
    vec cd = INTRINSIC(unpacklo_pd)(c, d) + INTRINSIC(unpackhi_pd)(c, d);
    __m256d x = FOLD(ab), y = FOLD(cd);
    __m256d sums = _mm256_permute2f128_pd(x, y, 0x21) + _mm256_blend_pd(x, y, 0xc);
    _mm256_storeu_pd(out, _mm256_loadu_pd(out) + sums);
#else
    out[0] += sum_lanes(a), out[1] += sum_lanes(b), out[2] += sum_lanes(c), out[3] += sum_lanes(d);
#endif
}

/* Without fused multiply-add and wide lanes, libm is faster than the polynomials below. */
#ifndef INTRINSIC
INLINE vec vexp(vec x) { LANEWISE(exp(LANE(x, i))); }
INLINE vec vlog(vec x) { LANEWISE(log(LANE(x, i))); }
INLINE vec vlog1p(vec x) { LANEWISE(log1p(LANE(x, i))); }
#else
#define LN2_HIGH 0x1.62e42feep-1 /* its product with any exponent is exact */
#define LN2_LOW 0x1.a39ef35793c76p-33
#define ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */

/* exp(x) = 2^k exp(r) with |r| <= log(2)/2, and exp(r) by its Taylor series. */
INLINE vec vexp(vec x) {
    x = vmax(splat(-746), vmin(splat(710), x));
    vec k = (x * 0x1.71547652b82fep0 + ROUNDER) - ROUNDER;
    vec r = (x - k * LN2_HIGH) - k * LN2_LOW, r2 = r * r, r4 = r2 * r2;
    vec low = (1. / 2 + r * (1. / 6)) + r2 * (1. / 24 + r * (1. / 120));
    vec middle = (1. / 720 + r * (1. / 5040)) + r2 * (1. / 40320 + r * (1. / 362880));
    vec high = (1. / 3628800 + r * (1. / 39916800)) + r2 * (1. / 479001600 + r * (1. / 6227020800));
    vec mantissa = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
#if WIDTH == 8
    return _mm512_scalef_pd(mantissa, k);
#else
    /* Two factors, since 2^k alone can overflow or be subnormal. */
    vec half = k * 0.5 + ROUNDER, rest = (k - (half - ROUNDER)) + ROUNDER;
    return mantissa * from_bits((as_bits(half) + 1023) << 52) * from_bits((as_bits(rest) + 1023) << 52);
#endif
}

/* log(x) + tiny, where x = 2^k (1 + f) with 1 + f within a factor sqrt(2) of 1, and
 * log(1 + f) = 2 atanh(s) = f - s (f - 2s^2/3 - 2s^4/5 - ...) for s = f / (2 + f). */
INLINE vec log_plus(vec x, vec tiny) {
    mask subnormal = less(x, splat(0x1p-1022));
    ivec bits = as_bits(where(subnormal, x * 0x1p54, x));
    ivec exponent = (bits + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
    vec f = from_bits(bits - ((exponent - 1023) << 52)) - 1;
    vec k = from_bits(exponent + as_bits(splat(ROUNDER)))
            - where(subnormal, splat(ROUNDER + 1077), splat(ROUNDER + 1023));
    vec s = f / (2 + f), z = s * s, z2 = z * z, z4 = z2 * z2;
    vec low = (2. / 3 + z * (2. / 5)) + z2 * (2. / 7 + z * (2. / 9));
    vec middle = (2. / 11 + z * (2. / 13)) + z2 * (2. / 15 + z * (2. / 17));
    vec series = z * (low + z4 * (middle + z4 * (2. / 19 + z * (2. / 21))));
    vec result = k * LN2_HIGH + (f - (s * (f - series) - (k * LN2_LOW + tiny)));
    mask ordinary = less(splat(0), x) & less(x, splat(INFINITY));
    if (usually(!any_lane(~ordinary))) return result;
    return where(ordinary, result, where(equal(x, splat(0)), splat(-INFINITY), vsqrt(x)));
}
INLINE vec vlog(vec x) { return log_plus(x, splat(0)); }
INLINE vec vlog1p(vec x) { vec u = 1 + x; return log_plus(u, (x - (u - 1)) / u); }
#endif

#endif
