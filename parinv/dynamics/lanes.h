/* Arithmetic on one path in each SIMD lane. It uses the vector extensions of GCC and Clang. */
#include <math.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef int64_t mask __attribute__((vector_size(8 * LANES)));
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

const int lanes = LANES;

INLINE vec splat(double x) { return x - (vec){0}; }
INLINE vec choose(mask which, vec a, vec b) { return (vec)((which & (mask)a) | (~which & (mask)b)); }
INLINE int any(mask which) {
    int64_t found = 0;
    EACH_LANE found |= which[lane];
    return found != 0;
}

INLINE vec v_abs(vec x) { return (vec)((mask)x & INT64_MAX); }
INLINE mask is_finite(vec x) { return v_abs(x) < INFINITY; }
INLINE vec v_or_zero(vec x) { return choose(is_finite(x), x, splat(0)); }
INLINE vec v_inverse(vec x) { return 1.0 / x; }
INLINE vec v_above(vec a, vec b) { return choose(a > b, splat(1), splat(0)); }
/* These pass NaN on, so that a limit cannot hide a failure. */
INLINE vec v_sign(vec x) { return choose(x > 0, splat(1), choose(x < 0, splat(-1), x)); }
INLINE vec v_max(vec a, vec b) { return choose((a > b) | (a != a), a, b); }
INLINE vec v_min(vec a, vec b) { return choose((a < b) | (a != a), a, b); }

#define BY_LANE(name) INLINE vec v_##name(vec x) { EACH_LANE x[lane] = name(x[lane]); return x; }
BY_LANE(log) BY_LANE(asin) BY_LANE(acos) BY_LANE(sinh) BY_LANE(cosh)
INLINE vec v_pow(vec x, vec y) { EACH_LANE x[lane] = pow(x[lane], y[lane]); return x; }

INLINE vec v_sqrt(vec x) {
#if LANES == 8 && !defined(__clang__)
    return __builtin_ia32_sqrtpd512_mask(x, x, -1, 4);
#else
    EACH_LANE x[lane] = sqrt(x[lane]);
    return x;
#endif
}

/* The C library has no portable vector sin, atan or exp. These reduce the argument, then sum a Taylor series to
   rounding. */

#define ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */

/* sin(x + quarters pi/2) */
INLINE vec turned_sine(vec x, int quarters) {
    const vec rounded = x * 0.6366197723675814 + ROUNDER, k = rounded - ROUNDER;
    const vec r = x - k * 1.5707963267341256 - k * 6.077100506303966e-11 - k * 2.0222662487959506e-21;
    const vec s = r * r, s2 = s * s, s4 = s2 * s2;
    const vec odd = (-1. / 6 + s * (1. / 120)) + s2 * (-1. / 5040 + s * (1. / 362880)) +
                    s4 * ((-1. / 39916800 + s * (1. / 6227020800)) + s2 * (-1. / 1307674368000));
    const vec even = (-1. / 2 + s * (1. / 24)) + s2 * (-1. / 720 + s * (1. / 40320)) +
                     s4 * ((-1. / 3628800 + s * (1. / 479001600)) + s2 * (-1. / 87178291200 + s * (1. / 20922789888000)));
    const mask quadrant = (mask)rounded + quarters;
    const vec value = choose((quadrant & 1) != 0, 1 + s * even, r + r * s * odd);
    return choose((quadrant & 2) != 0, -value, value);
}
INLINE vec v_sin(vec x) { return turned_sine(x, 0); }
INLINE vec v_cos(vec x) { return turned_sine(x, 1); }
INLINE vec v_tan(vec x) { return v_sin(x) / v_cos(x); }

INLINE vec v_atan2(vec y, vec x) {
    const mask steep = v_abs(y) > v_abs(x);
    const vec low = v_abs(choose(steep, x, y)), high = v_abs(choose(steep, y, x));
    const vec ratio = choose((low == 0) & (high == 0), splat(0), low / high);
    /* Turn back by the nearest of 0, pi/8 and pi/4. */
    const mask past_first = ratio > 0.198912367379658, past_second = ratio > 0.6681786379192989;
    const vec tangent = choose(past_second, splat(1), choose(past_first, splat(0.41421356237309503), splat(0)));
    const vec turned = choose(past_second, splat(M_PI_4), choose(past_first, splat(M_PI_4 / 2), splat(0)));
    const vec r = (ratio - tangent) / (1 + ratio * tangent), s = r * r, s2 = s * s, s4 = s2 * s2;
    const vec last = (-1. / 19 + s * (1. / 21)) + s2 * (-1. / 23);
    const vec middle = (-1. / 11 + s * (1. / 13)) + s2 * (-1. / 15 + s * (1. / 17));
    const vec series = (-1. / 3 + s * (1. / 5)) + s2 * (-1. / 7 + s * (1. / 9)) + s4 * (middle + s4 * last);
    const vec octant = turned + (r + r * s * series), quadrant = choose(steep, M_PI_2 - octant, octant);
    const vec half = choose(x < 0, M_PI - quadrant, quadrant);
    return choose(y < 0, -half, half);
}
INLINE vec v_atan(vec x) { return v_atan2(x, splat(1)); }

/* exp(x) = scale (1 + the result), for |x| up to 709 */
INLINE vec exp_remainder(vec x, vec *scale) {
    const vec rounded = x * 1.4426950408889634 + ROUNDER, k = rounded - ROUNDER;
    const vec r = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10, r2 = r * r, r4 = r2 * r2;
    const vec high = (1. / 3628800 + r * (1. / 39916800)) + r2 * (1. / 479001600 + r * (1. / 6227020800));
    const vec middle = (1. / 720 + r * (1. / 5040)) + r2 * (1. / 40320 + r * (1. / 362880));
    *scale = (vec)((((mask)rounded + 1023) & 2047) << 52);
    return r + r2 * ((1. / 2 + r * (1. / 6)) + r2 * (1. / 24 + r * (1. / 120)) + r4 * (middle + r4 * high));
}
INLINE vec v_exp(vec x) {
    vec scale;
    const vec remainder = exp_remainder(x, &scale);
    return choose(x > 709.0, splat(INFINITY), choose(x < -708.0, splat(0), scale + scale * remainder));
}
INLINE vec v_tanh(vec x) {
    vec scale;
    const vec remainder = exp_remainder(2 * v_min(v_max(x, splat(-20)), splat(20)), &scale);
    const vec less_one = scale * remainder + (scale - 1);
    return less_one / (less_one + 2);
}
