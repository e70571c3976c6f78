// The scalar functions of expressions, on a `vec`. primitives/expr/functions.py has their reference.
// Truth is 1 or 0. NaN passes through max, min and relu, as in NumPy; fmax would drop it.

#define TRUTH(condition) ((condition) ? (vec)(1.0f) : (vec)(0.0f))

#define op_add(x, y) ((x) + (y))
#define op_sub(x, y) ((x) - (y))
#define op_mul(x, y) ((x) * (y))
#define op_div(x, y) ((x) / (y))
#define op_pow pow
#define op_mod fmod
#define op_floor_div(x, y) floor((x) / (y))

INLINE vec op_absorbing_mul(vec x, vec y) { return (x == 0.0f) | (y == 0.0f) ? (vec)(0.0f) : x * y; }

INLINE vec op_floor_mod(vec x, vec y) {
    const vec rest = fmod(x, y);
    return rest == 0.0f ? copysign(rest, y) : (rest < 0.0f) != (y < 0.0f) ? rest + y : rest;
}

#ifdef HAS_PTX
#include "nvidia/extremes.h"
#else
// With a constant `y`, each is one instruction.
INLINE vec op_max(vec x, vec y) { return (y > x) | (y != y) ? y : x; }
INLINE vec op_min(vec x, vec y) { return (y < x) | (y != y) ? y : x; }
#endif

#define op_eq(x, y) TRUTH((x) == (y))
#define op_ne(x, y) TRUTH((x) != (y))
#define op_lt(x, y) TRUTH((x) < (y))
#define op_le(x, y) TRUTH((x) <= (y))
#define op_gt(x, y) TRUTH((x) > (y))
#define op_ge(x, y) TRUTH((x) >= (y))
#define op_and(x, y) TRUTH(((x) != 0.0f) & ((y) != 0.0f))
#define op_or(x, y) TRUTH(((x) != 0.0f) | ((y) != 0.0f))
#define op_not(x) TRUTH((x) == 0.0f)
#define op_select(condition, x, y) ((condition) != 0.0f ? (x) : (y))

#define op_negative(x) (-(x))
#define op_floor floor
#define op_ceil ceil
#define op_round rint
#define op_sign(x) ((x) != (x) ? (x) : op_gt(x, 0.0f) - op_lt(x, 0.0f))
#define op_expm1 expm1
#define op_log log
#define op_log1p log1p
#define op_log2 log2
#define op_asin asin
#define op_acos acos
#define op_atan atan
#define op_sinh sinh
#define op_cosh cosh
#define op_asinh asinh
#define op_acosh acosh
#define op_atanh atanh

#define op_relu(x) ((x) < 0.0f ? (vec)(0.0f) : (x))
#ifdef HAS_PTX
// A correctly rounded division would be most of a SiLU's time.
#define op_logistic(x) quick_reciprocal(1.0f + quick_exp2((x) * -M_LOG2E_F))
#else
#define op_logistic(x) (1.0f / (1.0f + op_exp(-(x))))
#endif
#define op_softrelu(x) (op_relu(x) + log1p(op_exp(-op_abs(x))))

// For bounds within 2^22 of zero: beside 1.5 * 2^23 a float has no fraction, so the addition rounds to even.
INLINE vec op_round_into(vec x, vec low, vec high) {
    x = x == x ? x : (vec)(0.0f);
    x = x > low ? x : low;
    x = x < high ? x : high;
#ifdef HAS_DOUBLES
    return rint(x);
#else
    return x + 0x1.8p23f - 0x1.8p23f;
#endif
}

INLINE uint scrambled(uint bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

// Uniform in [0, 1), and the same on every device.
INLINE float uniform_noise(uint seed, uint run, uint position) {
    return (scrambled(scrambled(position) ^ scrambled(scrambled(run) + seed)) >> 8) * 0x1p-24f;
}

#ifdef CORRECTS_DIVISION
#include "include/division.h"
#endif
