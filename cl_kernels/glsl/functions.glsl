// The scalar functions of expressions, on a `vec`. primitives/expr/functions.py has their reference.
// Truth is 1 or 0. NaN passes through max, min and relu, as in NumPy; GLSL's own may drop it.
// The frequent functions choose with `mix`, since nested conditions become branches.

#include "glsl/elementary.glsl"

#define REAL_1(name) LIFT_1(vec, name, vec)
#define REAL_2(name, expression) float name(float x, float y) { return expression; } LIFT_2(vec, name, vec)

#define op_add(x, y) ((x) + (y))
#define op_sub(x, y) ((x) - (y))
#define op_mul(x, y) ((x) * (y))
#define op_negative(x) (-(x))
#define op_abs abs
#define op_floor floor
#define op_ceil ceil
#define op_round roundEven

LIFT_2(vec, op_div, vec)
LIFT_2(vec, op_pow, vec)
LIFT_2(vec, op_mod, vec)
#define op_floor_div(x, y) floor(op_div(x, y))

float op_floor_mod(float x, float y) {
    float rest = op_mod(x, y);
    return rest == 0.0 ? with_sign(rest, y) : (rest < 0.0) != (y < 0.0) ? rest + y : rest;
}
LIFT_2(vec, op_floor_mod, vec)

REAL_2(op_absorbing_mul, x == 0.0 || y == 0.0 ? 0.0 : x * y)
REAL_2(op_max, mix(max(x, y), NAN, either_is_nan(x, y)))
REAL_2(op_min, mix(min(x, y), NAN, either_is_nan(x, y)))

// As signed integers, the bits of the negative numbers are those up to minus infinity's.
float op_relu(float x) { return mix(0.0, x, floatBitsToInt(x) > int(0xFF800000u)); }
REAL_1(op_relu)

// A compiler may turn "not less" into "greater or equal", or take a value for equal to itself.
REAL_2(op_eq, mix(float(x == y), 0.0, either_is_nan(x, y)))
REAL_2(op_lt, mix(float(x < y), 0.0, either_is_nan(x, y)))
REAL_2(op_le, mix(float(x <= y), 0.0, either_is_nan(x, y)))
#define op_ne(x, y) (1.0 - op_eq(x, y))
#define op_gt(x, y) op_lt(y, x)
#define op_ge(x, y) op_le(y, x)
REAL_2(op_and, float(x != 0.0 && y != 0.0))
REAL_2(op_or, float(x != 0.0 || y != 0.0))
#define op_not(x) op_eq(x, vec(0.0))

float op_select(float condition, float x, float y) { return condition != 0.0 ? x : y; }
float op_round_into(float x, float low, float high) { return roundEven(clamp(is_nan(x) ? 0.0 : x, low, high)); }
LIFT_3(vec, op_select, vec)
LIFT_3(vec, op_round_into, vec)

float op_sign(float x) { return is_nan(x) ? x : sign(x); }
float op_logistic(float x) { return 1.0 / (1.0 + op_exp(-x)); }
float op_softrelu(float x) { return op_max(x, 0.0) + op_log1p(op_exp(-abs(x))); }

REAL_1(op_sign) REAL_1(op_sqrt) REAL_1(op_rsqrt) REAL_1(op_exp) REAL_1(op_expm1) REAL_1(op_log)
REAL_1(op_log1p) REAL_1(op_log2) REAL_1(op_sin) REAL_1(op_cos) REAL_1(op_tan) REAL_1(op_asin)
REAL_1(op_acos) REAL_1(op_atan) REAL_1(op_sinh) REAL_1(op_cosh) REAL_1(op_tanh) REAL_1(op_asinh)
REAL_1(op_acosh) REAL_1(op_atanh) REAL_1(op_erf) REAL_1(op_erfc) REAL_1(op_logistic) REAL_1(op_softrelu)

uint scrambled(uint bits) {
    bits = (bits ^ bits >> 16u) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13u) * 0xC2B2AE35u;
    return bits ^ bits >> 16u;
}

// Uniform in [0, 1), and the same on every device.
float uniform_noise(uint seed, uint run, uint position) {
    return float(scrambled(scrambled(position) ^ scrambled(scrambled(run) + seed)) >> 8u) / 16777216.0;
}

#include "glsl/integers.glsl"

#ifdef FOLDED_COUNT
#define Folded total[FOLDED_COUNT]

// The results of the folds, if each is this.
Folded folded_as(total value) {
    Folded folded;
    for (uint fold = 0u; fold < FOLDED_COUNT; fold++) folded[fold] = value;
    return folded;
}
#endif
