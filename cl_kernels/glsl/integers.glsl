// The scalar functions of expressions, on an `ivec`. They wrap, and to divide by zero gives zero.

#define ZERO widened(0)
#define ONE widened(1)
#define as_int(index) widened(int(index))

#define WHOLE_1(name, expression) INTEGER name(INTEGER x) { return expression; } LIFT_1(ivec, name, ivec)
#define WHOLE_2(name, expression) INTEGER name(INTEGER x, INTEGER y) { return expression; } LIFT_2(ivec, name, ivec)
#define TEST_2(name, expression) float name(INTEGER x, INTEGER y) { return float(expression); } LIFT_2(vec, name, ivec)

WHOLE_2(integer_add, plus(x, y))
WHOLE_2(integer_sub, minus(x, y))
WHOLE_2(integer_mul, times(x, y))
WHOLE_2(integer_max, is_less(x, y) ? y : x)
WHOLE_2(integer_min, is_less(y, x) ? y : x)
WHOLE_1(integer_negative, minus(ZERO, x))
WHOLE_1(integer_relu, is_negative(x) ? ZERO : x)
WHOLE_1(integer_abs, is_negative(x) ? minus(ZERO, x) : x)
WHOLE_1(integer_sign, widened(is_negative(x) ? -1 : int(x != ZERO)))

INTEGER integer_select(INTEGER condition, INTEGER x, INTEGER y) { return condition != ZERO ? x : y; }
LIFT_3(ivec, integer_select, ivec)

TEST_2(integer_eq, x == y)
TEST_2(integer_ne, x != y)
TEST_2(integer_lt, is_less(x, y))
TEST_2(integer_le, !is_less(y, x))
TEST_2(integer_and, x != ZERO && y != ZERO)
TEST_2(integer_or, x != ZERO || y != ZERO)
#define integer_gt(x, y) integer_lt(y, x)
#define integer_ge(x, y) integer_le(y, x)
#define integer_not(x) integer_eq(x, splat(ZERO))

WHOLE_2(integer_bit_and, x & y)
WHOLE_2(integer_bit_or, x | y)
WHOLE_2(integer_bit_xor, x ^ y)

#define IS_COUNT(y) (!is_negative(y) && is_less(y, as_int(INTEGER_BITS)))
WHOLE_2(integer_shift_left, IS_COUNT(y) ? shifted_left(x, low_word(y)) : ZERO)
WHOLE_2(integer_shift_right, shifted_right(x, IS_COUNT(y) ? low_word(y) : INTEGER_BITS - 1u))

#define SIGN_OF_QUOTIENT(x, y) (y == ZERO ? ZERO : widened(is_negative(x) != is_negative(y) ? -1 : 1))
#define ROUNDS_UP(x, y) (integer_mod(x, y) != ZERO && is_negative(x) != is_negative(y))
WHOLE_2(integer_quotient, times(SIGN_OF_QUOTIENT(x, y), unsigned_quotient(integer_abs(x), y == ZERO ? ONE : integer_abs(y))))
WHOLE_2(integer_mod, y == ZERO ? ZERO : minus(x, times(integer_quotient(x, y), y)))
WHOLE_2(integer_floor_div, minus(integer_quotient(x, y), ROUNDS_UP(x, y) ? ONE : ZERO))
WHOLE_2(integer_floor_mod, plus(integer_mod(x, y), ROUNDS_UP(x, y) ? y : ZERO))

INTEGER integer_int_pow(INTEGER base, INTEGER exponent) {
    INTEGER power = !is_negative(exponent) || integer_abs(base) == ONE ? ONE : ZERO;
    for (INTEGER rest = integer_abs(exponent) & HIGHEST_INTEGER; rest != ZERO; rest = shifted_right(rest, 1u)) {
        power = (rest & ONE) != ZERO ? times(power, base) : power;
        base = times(base, base);
    }
    return power;
}
LIFT_2(ivec, integer_int_pow, ivec)

// Cuts towards zero, with 0 for NaN.
INTEGER SATURATE_TO_INTEGER(float x) {
    float limit = -to_real(LOWEST_INTEGER);
    return is_nan(x) ? ZERO : x >= limit ? HIGHEST_INTEGER : x <= -limit ? LOWEST_INTEGER : to_integer(x);
}

LIFT_1(ivec, SATURATE_TO_INTEGER, vec)
LIFT_1(ivec, to_integer, vec)
#define TO_INTEGER to_integer
#define TO_REAL to_real
