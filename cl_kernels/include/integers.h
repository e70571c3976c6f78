// The scalar functions of expressions, on a `whole`. They wrap, and to divide by zero gives zero.

#define HIGHEST_WHOLE ((WHOLE)(~(JOIN(u, WHOLE))0 >> 1))
#define LOWEST_WHOLE (-HIGHEST_WHOLE - 1)

// Signed overflow is undefined, and unsigned overflow is not.
#define BITS(x) WIDE(JOIN(as_u, WHOLE))(x)
#define FROM_BITS(x) WIDE(JOIN(as_, WHOLE))(x)
#define WHOLE_TRUTH(condition) ((condition) ? (whole)(1) : (whole)(0))

#define whole_add(x, y) FROM_BITS(BITS(x) + BITS(y))
#define whole_sub(x, y) FROM_BITS(BITS(x) - BITS(y))
#define whole_mul(x, y) FROM_BITS(BITS(x) * BITS(y))
#define whole_negative(x) FROM_BITS(-BITS(x))
#define whole_max(x, y) ((x) > (y) ? (x) : (y))
#define whole_min(x, y) ((x) < (y) ? (x) : (y))
#define whole_relu(x) whole_max(x, (whole)(0))
#define whole_abs(x) ((x) < 0 ? whole_negative(x) : (x))
#define whole_sign(x) (WHOLE_TRUTH((x) > 0) - WHOLE_TRUTH((x) < 0))
#define whole_select(condition, x, y) ((condition) != 0 ? (x) : (y))

#define whole_eq(x, y) TO_REAL(WHOLE_TRUTH((x) == (y)))
#define whole_ne(x, y) TO_REAL(WHOLE_TRUTH((x) != (y)))
#define whole_lt(x, y) TO_REAL(WHOLE_TRUTH((x) < (y)))
#define whole_le(x, y) TO_REAL(WHOLE_TRUTH((x) <= (y)))
#define whole_gt(x, y) TO_REAL(WHOLE_TRUTH((x) > (y)))
#define whole_ge(x, y) TO_REAL(WHOLE_TRUTH((x) >= (y)))
#define whole_and(x, y) TO_REAL(WHOLE_TRUTH(((x) != 0) & ((y) != 0)))
#define whole_or(x, y) TO_REAL(WHOLE_TRUTH(((x) != 0) | ((y) != 0)))
#define whole_not(x) TO_REAL(WHOLE_TRUTH((x) == 0))

#define whole_bit_and(x, y) ((x) & (y))
#define whole_bit_or(x, y) ((x) | (y))
#define whole_bit_xor(x, y) ((x) ^ (y))

// OpenCL takes a count modulo the width.
#define IS_COUNT(y) (((y) >= 0) & ((y) < WHOLE_BITS))
#define whole_shift_left(x, y) (IS_COUNT(y) ? FROM_BITS(BITS(x) << BITS(y)) : (whole)(0))
#define whole_shift_right(x, y) ((x) >> (IS_COUNT(y) ? (y) : (whole)(WHOLE_BITS - 1)))

// A CPU traps on a divisor of 0, and on the lowest number over -1.
INLINE whole whole_quotient(whole x, whole y) {
    return (y == 0) | (y == -1) ? whole_mul(x, y) : x / ((y == 0) | (y == -1) ? (whole)(1) : y);
}
INLINE whole whole_mod(whole x, whole y) { return x % ((y == 0) | (y == -1) ? (whole)(1) : y); }

#define ROUNDS_UP(x, y) ((whole_mod(x, y) != 0) & (((x) < 0) != ((y) < 0)))
INLINE whole whole_floor_div(whole x, whole y) { return whole_quotient(x, y) - WHOLE_TRUTH(ROUNDS_UP(x, y)); }
INLINE whole whole_floor_mod(whole x, whole y) { return whole_mod(x, y) + (ROUNDS_UP(x, y) ? y : (whole)(0)); }

INLINE whole whole_int_pow(whole base, whole exponent) {
    whole power = WHOLE_TRUTH((exponent >= 0) | (base == 1) | (base == -1)), rest = whole_abs(exponent);
    NO_UNROLL for (int bit = 0; bit < WHOLE_BITS; bit++, rest >>= 1, base = whole_mul(base, base))
        power = (rest & 1) != 0 ? whole_mul(power, base) : power;
    return power;
}

// Cuts towards zero, with 0 for NaN.
INLINE whole SATURATE_TO_WHOLE(vec x) {
    const float limit = -(float)LOWEST_WHOLE;
    const whole inside = TO_WHOLE((x > -limit) & (x < limit) ? x : (vec)(0.0f));
    const whole side = TO_WHOLE(op_ge(x, limit) - op_le(x, -limit));
    return side > 0 ? (whole)(HIGHEST_WHOLE) : side < 0 ? (whole)(LOWEST_WHOLE) : inside;
}
