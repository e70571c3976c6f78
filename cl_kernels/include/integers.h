// The scalar functions of expressions, on an `ivec`. They wrap, and to divide by zero gives zero.

#define HIGHEST_INTEGER ((INTEGER_TYPE)(~(JOIN(u, INTEGER_TYPE))0 >> 1))
#define LOWEST_INTEGER (-HIGHEST_INTEGER - 1)

// Signed overflow is undefined, and unsigned overflow is not.
#define BITS(x) WIDE(JOIN(as_u, INTEGER_TYPE))(x)
#define FROM_BITS(x) WIDE(JOIN(as_, INTEGER_TYPE))(x)
#define INTEGER_TRUTH(condition) ((condition) ? (ivec)(1) : (ivec)(0))

#define integer_add(x, y) FROM_BITS(BITS(x) + BITS(y))
#define integer_sub(x, y) FROM_BITS(BITS(x) - BITS(y))
#define integer_mul(x, y) FROM_BITS(BITS(x) * BITS(y))
#define integer_negative(x) FROM_BITS(-BITS(x))
#define integer_max(x, y) ((x) > (y) ? (x) : (y))
#define integer_min(x, y) ((x) < (y) ? (x) : (y))
#define integer_relu(x) integer_max(x, (ivec)(0))
#define integer_abs(x) ((x) < 0 ? integer_negative(x) : (x))
#define integer_sign(x) (INTEGER_TRUTH((x) > 0) - INTEGER_TRUTH((x) < 0))
#define integer_select(condition, x, y) ((condition) != 0 ? (x) : (y))

#define integer_eq(x, y) TO_REAL(INTEGER_TRUTH((x) == (y)))
#define integer_ne(x, y) TO_REAL(INTEGER_TRUTH((x) != (y)))
#define integer_lt(x, y) TO_REAL(INTEGER_TRUTH((x) < (y)))
#define integer_le(x, y) TO_REAL(INTEGER_TRUTH((x) <= (y)))
#define integer_gt(x, y) TO_REAL(INTEGER_TRUTH((x) > (y)))
#define integer_ge(x, y) TO_REAL(INTEGER_TRUTH((x) >= (y)))
#define integer_and(x, y) TO_REAL(INTEGER_TRUTH(((x) != 0) & ((y) != 0)))
#define integer_or(x, y) TO_REAL(INTEGER_TRUTH(((x) != 0) | ((y) != 0)))
#define integer_not(x) TO_REAL(INTEGER_TRUTH((x) == 0))

#define integer_bit_and(x, y) ((x) & (y))
#define integer_bit_or(x, y) ((x) | (y))
#define integer_bit_xor(x, y) ((x) ^ (y))

// OpenCL takes a count modulo the width.
#define IS_COUNT(y) (((y) >= 0) & ((y) < INTEGER_BITS))
#define integer_shift_left(x, y) (IS_COUNT(y) ? FROM_BITS(BITS(x) << BITS(y)) : (ivec)(0))
#define integer_shift_right(x, y) ((x) >> (IS_COUNT(y) ? (y) : (ivec)(INTEGER_BITS - 1)))

// A CPU traps on a divisor of 0, and on the lowest number over -1.
INLINE ivec integer_quotient(ivec x, ivec y) {
    return (y == 0) | (y == -1) ? integer_mul(x, y) : x / ((y == 0) | (y == -1) ? (ivec)(1) : y);
}
INLINE ivec integer_mod(ivec x, ivec y) { return x % ((y == 0) | (y == -1) ? (ivec)(1) : y); }

#define ROUNDS_UP(x, y) ((integer_mod(x, y) != 0) & (((x) < 0) != ((y) < 0)))
INLINE ivec integer_floor_div(ivec x, ivec y) { return integer_quotient(x, y) - INTEGER_TRUTH(ROUNDS_UP(x, y)); }
INLINE ivec integer_floor_mod(ivec x, ivec y) { return integer_mod(x, y) + (ROUNDS_UP(x, y) ? y : (ivec)(0)); }

INLINE ivec integer_int_pow(ivec base, ivec exponent) {
    ivec power = INTEGER_TRUTH((exponent >= 0) | (base == 1) | (base == -1)), rest = integer_abs(exponent);
    NO_UNROLL for (int bit = 0; bit < INTEGER_BITS; bit++, rest >>= 1, base = integer_mul(base, base))
        power = (rest & 1) != 0 ? integer_mul(power, base) : power;
    return power;
}

// Cuts towards zero, with 0 for NaN.
INLINE ivec SATURATE_TO_INTEGER(vec x) {
    const float limit = -(float)LOWEST_INTEGER;
    const ivec inside = TO_INTEGER((x > -limit) & (x < limit) ? x : (vec)(0.0f));
    const ivec side = TO_INTEGER(op_ge(x, limit) - op_le(x, -limit));
    return side > 0 ? (ivec)(HIGHEST_INTEGER) : side < 0 ? (ivec)(LOWEST_INTEGER) : inside;
}
