// The elementary functions in line. PoCL's own are calls, which spill every register.

#define AS_INTS WIDE(as_int)
#define AS_REALS WIDE(as_float)
#define op_abs(x) AS_REALS(AS_INTS(x) & 0x7FFFFFFF)
#define op_rsqrt(x) (1.0f / op_sqrt(x))
#define quick_reciprocal(x) (1.0f / (x))

INLINE vec op_sqrt(vec x) {
    vec_lanes each = {x};
    UNROLL for (uint i = 0; i < WIDTH; i++) each.at[i] = __builtin_sqrtf(each.at[i]);
    return each.all;
}

// Each is one instruction, and lets a NaN in `x` through.
INLINE vec lowered_to(vec x, float limit) { return x > limit ? limit : x; }
INLINE vec raised_to(vec x, float limit) { return x < limit ? limit : x; }

// Adding this rounds a number, and leaves it in the low bits as a float's exponent. That of 2^-127 gives zero.
#define TO_EXPONENT (0x1.8p23f + 127)
#define POWER_OF_TWO(exponent) AS_REALS(WIDE(as_uint)(exponent) << 23)

// 2^(n - 1) * 2 * exp(rest), because 2^n may overflow where the result does not.
INLINE vec op_exp(vec x) {
    const vec inside = raised_to(lowered_to(x, 89.0f), -87.3f);
    const vec exponent = inside * M_LOG2E_F + (TO_EXPONENT - 1), n = exponent - (TO_EXPONENT - 1);
    const vec rest = inside - n * 0x1.63p-1f + n * 0x1.bd0106p-13f;
    vec p = 2.778767200e-03f;
    p = p * rest + 1.672626658e-02f;
    p = p * rest + 8.333388560e-02f;
    p = p * rest + 3.333315480e-01f;
    p = p * rest + 9.999999880e-01f;
    p = p * rest + 2.0f;
    p = p * rest + 2.0f;
    return p * POWER_OF_TWO(exponent);
}

// For `x` up to 127.
INLINE vec quick_exp2(vec x) {
    const vec inside = raised_to(x, -127.0f), exponent = inside + TO_EXPONENT;
    const vec rest = inside - (exponent - TO_EXPONENT);
    vec p = 1.326472708e-03f;
    p = p * rest + 9.671512862e-03f;
    p = p * rest + 5.550733746e-02f;
    p = p * rest + 2.402224208e-01f;
    p = p * rest + 6.931469776e-01f;
    return (p * rest + 1.0f) * POWER_OF_TWO(exponent);
}

// For `x` up to 0. It loses x * 1e-7 of its value, which is little wherever a weight counts.
#define softmax_exp(x) quick_exp2((x) * M_LOG2E_F)

// Up to here, a count of half turns times a part of pi, which has 11 bits, is exact.
#define LARGEST_ANGLE 8192.0f

// With a `shift` of 0.5 it is the cosine. The lowest bit of the rounded count gives the sign.
INLINE vec near_sine(vec x, float shift) {
    const vec rounded = x * M_1_PI_F + shift + 0x1.8p23f, n = rounded - 0x1.8p23f - shift;
    const vec rest = x - n * 0x1.92p1f - n * 0x1.fb4p-11f - n * 0x1.444p-23f - n * 0x1.68c234p-38f;
    const vec square = rest * rest;
    vec p = 2.60506071e-06f;
    p = p * square - 1.98092518e-04f;
    p = p * square + 8.33306091e-03f;
    p = p * square - 1.66666593e-01f;
    return AS_REALS(WIDE(as_uint)(rest * (p * square + 1.0f)) ^ WIDE(as_uint)(rounded) << 31);
}

INLINE bool has_large_angle(vec x) {
    const vec_lanes each = {x};
    int found = 0;
    UNROLL for (uint i = 0; i < WIDTH; i++) found |= __builtin_fabsf(each.at[i]) > LARGEST_ANGLE;
    return found;
}

// Each lane's result is the same whatever its neighbours hold.
#define DEFINE_PERIODIC(function, shift)                                                          \
    INLINE vec op_##function(vec x) {                                                             \
        const vec near = near_sine(x, shift);                                                     \
        if (__builtin_expect(!has_large_angle(x), 1)) return near;                                \
        return op_abs(x) > LARGEST_ANGLE ? built_in_##function(x) : near;                         \
    }
DEFINE_PERIODIC(sin, 0.0f)
DEFINE_PERIODIC(cos, 0.5f)

// For an odd function that is exactly 1 from `limit` on.
INLINE vec saturated(vec value, vec x, float limit) {
    value = raised_to(lowered_to(value, 1.0f), -1.0f);
    return x > limit ? 1.0f : x < -limit ? -1.0f : value;
}

INLINE vec op_erf(vec x) {
    const vec square = x * x;
    vec above = 2.050104268e-06f;
    above = above * square + 2.848808475e-04f;
    above = above * square + 3.765530526e-03f;
    above = above * square + 5.274846038e-02f;
    above = above * square + 1.904044417e-01f;
    above = above * square + 1.128379146e+00f;
    vec below = 3.809179158e-05f;
    below = below * square + 1.162514591e-03f;
    below = below * square + 1.496904492e-02f;
    below = below * square + 1.141082786e-01f;
    below = below * square + 5.020742847e-01f;
    below = below * square + 1.000000000e+00f;
    return saturated(x * above / below, x, 3.92f);
}

INLINE vec op_tanh(vec x) {
    const vec square = x * x;
    vec above = 1.335493509e-08f;
    above = above * square + 2.060930292e-05f;
    above = above * square + 3.495602592e-03f;
    above = above * square + 1.338103820e-01f;
    above = above * square + 9.999999796e-01f;
    vec below = 7.776677033e-07f;
    below = below * square + 3.285657717e-04f;
    below = below * square + 2.587703838e-02f;
    below = below * square + 4.671435382e-01f;
    below = below * square + 1.000000000e+00f;
    return saturated(x * above / below, x, 9.0f);
}
