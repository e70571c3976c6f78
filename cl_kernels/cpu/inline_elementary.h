// The elementary functions in line. PoCL's own are calls, which spill every register.

#define AS_INTS WIDE(as_int)
#define AS_REALS WIDE(as_float)
#define op_abs(x) AS_REALS(AS_INTS(x) & 0x7FFFFFFF)
#define op_rsqrt(x) (1.0f / op_sqrt(x))
#define quick_reciprocal(x) (1.0f / (x))
#define quick_exp2(x) op_exp((x) * M_LN2_F)

INLINE vec op_sqrt(vec x) {
    vec_lanes each = {x};
    UNROLL for (uint i = 0; i < WIDTH; i++) each.at[i] = __builtin_sqrtf(each.at[i]);
    return each.all;
}

// 2^n * exp(rest). Adding 1.5 * 2^23 rounds n, and leaves it in the low bits.
INLINE vec op_exp(vec x) {
    const vec inside = x > 89.0f ? 89.0f : x < -86.9f ? -86.9f : x;
    const vec shifted = inside * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const vec rest = inside - n * 0x1.63p-1f + n * 0x1.bd0106p-13f;
    vec p = 1.389383600e-03f;
    p = p * rest + 8.363133290e-03f;
    p = p * rest + 4.166694280e-02f;
    p = p * rest + 1.666657740e-01f;
    p = p * rest + 4.999999940e-01f;
    p = p * rest + 1.000000000e+00f;
    p = p * rest + 1.000000000e+00f;
    const vec half_scale = AS_REALS(WIDE(as_uint)(shifted) + 126u << 23);
    return x < -86.9f ? 0.0f : (p + p) * half_scale;
}

// For an odd function that is exactly 1 from `limit` on.
INLINE vec saturated(vec value, vec x, float limit) {
    value = value > 1.0f ? 1.0f : value < -1.0f ? -1.0f : value;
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
