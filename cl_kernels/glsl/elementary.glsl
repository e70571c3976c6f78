// The elementary functions of one float. GLSL's own may be wrong in the fourth digit, and are undefined outside of
// their domains. These are within 1e-6 of their value, except that erfc's tail and a power lose 1e-7 of their logarithm.

#define PI 3.14159265359
#define LN_2 0.69314718056
#define LOG2_E 1.44269504089

// Keeps the compiler from regrouping a sum whose rounding matters.
float opaque(float x) { return uintBitsToFloat(floatBitsToUint(x) | UNKNOWN_ZERO); }
LIFT_1(vec, opaque, vec)

float with_sign(float x, float other) {
    return uintBitsToFloat(floatBitsToUint(x) & 0x7FFFFFFFu | floatBitsToUint(other) & 0x80000000u);
}

// x - a * b, exactly, where that is small. There is no fused multiply-add, but halves of 12 bits multiply exactly.
float remainder_of(float x, float a, float b) {
    vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a, b)) & 0xFFFFF000u), low = vec2(a, b) - high;
    return opaque(opaque(opaque(x - high.x * high.y) - high.x * low.y) - low.x * high.y) - low.x * low.y;
}

// A driver may multiply by a rough reciprocal, so that floor(6 / 3) is 1. One step of Newton's method corrects that.
float op_div(float x, float y) {
    float scale = abs(y) > 1e30 ? 1.0 / 4294967296.0 : 1.0, divisor = opaque(y * scale), dividend = opaque(x * scale);
    float rough = opaque(dividend / divisor), correction = opaque(remainder_of(dividend, rough, divisor) / divisor);
    return mix(rough, mix(rough, rough + correction, abs(correction) < abs(rough)), is_finite(correction));
}

float op_sqrt(float x) {
    float rough = opaque(sqrt(x)), correction = opaque(0.5 * remainder_of(x, rough, rough) / rough);
    return x < 0.0 ? NAN : is_finite(correction) && abs(correction) < rough ? rough + correction : rough;
}

float op_rsqrt(float x) { return x < 0.0 ? NAN : inversesqrt(x); }

// Exact: long division of the significands, eight bits at a time.
float op_mod(float x, float y) {
    uvec2 bits = floatBitsToUint(vec2(x, y)) & 0x7FFFFFFFu, significands = bits & 0x7FFFFFu | 0x800000u;
    uint rest = significands.x % significands.y;
    for (int left = int(bits.x >> 23u) - int(bits.y >> 23u); left > 0; left -= 8) rest = (rest << min(left, 8)) % significands.y;
    float found = with_sign(opaque(float(rest) / 8388608.0) * uintBitsToFloat(bits.y & 0x7F800000u), x);
    return !is_finite(x) || is_nan(y) || y == 0.0 ? NAN : bits.x < bits.y ? x : found;
}

// 2^n * exp(rest). The first part of ln 2 has few bits, so that its product is exact.
float op_exp(float x) {
    float inside = clamp(x, -86.9, 89.0), n = roundEven(inside * LOG2_E);
    float rest = opaque(inside - n * 0.693359375) + n * 2.12194440e-4;
    float found = opaque(2.0 * exp2(rest * LOG2_E)) * intBitsToFloat((int(n) + 126) << 23);
    return mix(mix(found, 0.0, x < -86.9), x, is_nan(x));
}

float op_expm1(float x) {
    float series = 1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0 * (1.0 + x / 6.0 * (1.0 + x / 7.0)))));
    return is_finite(x) && abs(x) < 0.4 ? x * series : op_exp(x) - 1.0;
}

// log(1 + x), for x from -0.3 to 0.42.
float log_near_one(float x) {
    float s = x / (2.0 + x), square = s * s;
    return x - s * (x - 2.0 * square * (1.0 / 3.0 + square * (0.2 + square * (1.0 / 7.0 + square / 9.0))));
}

// A power of two, and the natural logarithm of the rest.
vec2 split_log(float x) {
    int bits = floatBitsToInt(x), power = (bits - 0x3F3504F3) >> 23;
    float special = is_nan(x) || x < 0.0 ? NAN : x == 0.0 ? -INFINITY : x;
    return is_finite(x) && x > 0.0 ? vec2(power, log_near_one(opaque(intBitsToFloat(bits - (power << 23)) - 1.0))) : vec2(0.0, special);
}

float op_log(float x) { return dot(split_log(x), vec2(LN_2, 1.0)); }
float op_log2(float x) { return dot(split_log(x), vec2(1.0, LOG2_E)); }
float op_log1p(float x) { return is_finite(x) && x > -0.3 && x < 0.42 ? log_near_one(x) : op_log(1.0 + x); }

// Small whole powers are products, which are exact where a float can hold them.
float op_pow(float x, float y) {
    bool is_whole = !is_nan(y) && floor(y) == y, is_odd = is_whole && floor(0.5 * y) != 0.5 * y;
    uint count = uint(min(abs(y), 32.0));
    float product = 1.0, square = abs(x);
    for (uint bit = 1u; bit < 32u; bit *= 2u, square *= square) product = (count & bit) != 0u ? product * square : product;
    float found = is_whole && count < 32u ? (y < 0.0 ? op_div(1.0, product) : product) : op_exp(y * op_log(abs(x)));
    found = floatBitsToUint(abs(x)) == 0x3F800000u ? 1.0 : found;
    return x < 0.0 && is_finite(x) && !is_whole ? NAN : is_odd ? with_sign(found, x) : found;
}

// The bits of 1 / (2 pi), after 32 zeros.
const uint TURNS_PER_RADIAN[8] = uint[8](0u, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u, 0x7D4D3770u, 0x36D8A566u, 0x4F10E410u, 0u);

// The angle is reduced in integers, to 64 bits of a turn, so that it may be of any size (Payne and Hanek).
vec2 sine_and_cosine(float x) {
    uint bits = floatBitsToUint(max(abs(x), 0.5)), first = (bits >> 23u) - 118u, word = first / 32u, shift = first % 32u;
    uvec3 words = uvec3(TURNS_PER_RADIAN[word], TURNS_PER_RADIAN[word + 1u], TURNS_PER_RADIAN[word + 2u]);
    uvec2 window = words.xy << shift | words.yz >> 1u >> (31u - shift);
    uint significand = bits & 0x7FFFFFu | 0x800000u, low = significand * window.y;
    uint high = significand * window.x + high_product(significand, window.y);

    bool is_small = abs(x) < 0.75;
    uint quadrant = is_small ? 0u : (high + 0x20000000u) >> 30u;
    float turns = float(int(high - (quadrant << 30u))) + float(low) / 4294967296.0;
    float rest = is_small ? abs(x) : turns * (PI / 2147483648.0), square = rest * rest;
    float sine = rest * (1.0 - square / 6.0 * (1.0 - square / 20.0 * (1.0 - square / 42.0 * (1.0 - square / 72.0))));
    float cosine = 1.0 - square / 2.0 * (1.0 - square / 12.0 * (1.0 - square / 30.0 * (1.0 - square / 56.0)));
    vec2 found = quadrant % 2u == 0u ? vec2(sine, cosine) : vec2(cosine, -sine);
    found = quadrant < 2u ? found : -found;
    return is_finite(x) ? vec2(found.x * with_sign(1.0, x), found.y) : vec2(NAN);
}

float op_sin(float x) { return sine_and_cosine(x).x; }
float op_cos(float x) { return sine_and_cosine(x).y; }

float op_tan(float x) {
    vec2 both = sine_and_cosine(x);
    return both.x / both.y;
}

float op_atan(float x) {
    float a = abs(x), base = a > 2.414 ? 0.5 * PI : a > 0.414 ? 0.25 * PI : 0.0;
    float rest = a > 2.414 ? -1.0 / a : a > 0.414 ? (a - 1.0) / (a + 1.0) : a, square = rest * rest;
    float series = 1.0 / 9.0 - square * (1.0 / 11.0 - square * (1.0 / 13.0 - square / 15.0));
    series = 1.0 - square * (1.0 / 3.0 - square * (0.2 - square * (1.0 / 7.0 - square * series)));
    return is_nan(x) ? x : with_sign(base + rest * series, x);
}

float op_asin(float x) { return op_atan(x / op_sqrt(opaque(1.0 - x) * opaque(1.0 + x))); }
float op_acos(float x) { return abs(x) > 1.0 ? NAN : 2.0 * op_atan(op_sqrt(opaque(1.0 - x) / opaque(1.0 + x))); }

// By its root, which overflows only where the result does.
float half_of_exp(float x) {
    float root = op_exp(0.5 * x);
    return opaque(0.5 * root) * root;
}

float op_cosh(float x) { return half_of_exp(abs(x)) + 0.25 / half_of_exp(abs(x)); }

float op_sinh(float x) {
    float grown = op_expm1(abs(x));
    return with_sign(abs(x) > 20.0 ? half_of_exp(abs(x)) : 0.5 * (grown + grown / (grown + 1.0)), x);
}

float op_tanh(float x) {
    float grown = op_expm1(2.0 * abs(x));
    return is_nan(x) ? x : with_sign(abs(x) > 9.0 ? 1.0 : grown / (grown + 2.0), x);
}

float op_asinh(float x) {
    float a = abs(x);
    return with_sign(a > 1e9 ? op_log(a) + LN_2 : op_log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}

float op_acosh(float x) {
    float above = opaque(x - 1.0);
    return x < 1.0 ? NAN : x > 1e9 ? op_log(x) + LN_2 : op_log1p(above + sqrt(above * (above + 2.0)));
}

float op_atanh(float x) { return abs(x) > 1.0 ? NAN : with_sign(0.5 * op_log1p(2.0 * abs(x) / opaque(1.0 - abs(x))), x); }

// The fit is that of `include/elementary.h`.
float op_erfc(float x) {
    float t = 1.0 / (1.0 + 0.5 * abs(x));
    float p = (((0.10797078 * t - 0.774264007) * t + 2.07288013) * t - 2.50761842) * t + 1.18638772;
    p = (((p * t - 0.322321265) * t + 0.62908903) * t + 1.43319845) * t - 1.82532268;
    float tail = t * op_exp(p * LN_2 - x * x);
    return x < 0.0 ? 2.0 - tail : tail;
}

float op_erf(float x) {
    float square = x * x, series = 0.1 - square * (1.0 / 42.0 - square * (1.0 / 216.0 - square * (1.0 / 1320.0 - square / 9360.0)));
    return abs(x) < 0.6 ? 1.12837916710 * x * (1.0 - square * (1.0 / 3.0 - square * series)) : with_sign(1.0 - op_erfc(abs(x)), x);
}
