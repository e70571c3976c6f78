// INTEGER in 64 bits, which GLSL ES lacks: the low word, and then the high one. Arithmetic is exact, and wraps.

#define INTEGER uvec2
#define INTEGER_BITS 64u
#define INTEGER_OF(low, high) uvec2(low, high)
#define HIGHEST_INTEGER uvec2(0xFFFFFFFFu, 0x7FFFFFFFu)
#define LOWEST_INTEGER uvec2(0u, 0x80000000u)

uvec2 widened(int x) { return uvec2(x, x >> 31); }
uvec2 from_unsigned(uint x) { return uvec2(x, 0u); }
uint low_word(uvec2 x) { return x.x; }

bool is_below(uvec2 a, uvec2 b) { return a.y < b.y || (a.y == b.y && a.x < b.x); }
bool is_less(uvec2 a, uvec2 b) { return is_below(a ^ LOWEST_INTEGER, b ^ LOWEST_INTEGER); }
bool is_negative(uvec2 x) { return int(x.y) < 0; }

uvec2 plus(uvec2 a, uvec2 b) { return a + b + uvec2(0u, a.x + b.x < a.x); }
uvec2 minus(uvec2 a, uvec2 b) { return a - b - uvec2(0u, a.x < b.x); }
uvec2 times(uvec2 a, uvec2 b) { return uvec2(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x); }

// The bits that cross between the words move in two steps, because a shift by 32 is undefined.
uvec2 shifted_left(uvec2 x, uint count) {
    uint bits = count & 31u;
    return count < 32u ? uvec2(x.x << bits, x.y << bits | x.x >> 1u >> (31u - bits)) : uvec2(0u, x.x << bits);
}

uvec2 shifted_right(uvec2 x, uint count) {
    uint bits = count & 31u, high = uint(int(x.y) >> bits);
    return count < 32u ? uvec2(x.x >> bits | x.y << 1u << (31u - bits), high) : uvec2(high, int(x.y) >> 31);
}

uvec2 unsigned_quotient(uvec2 a, uvec2 b) {
    uvec2 quotient = uvec2(0u), rest = uvec2(0u);
    if ((a.y | b.y) == 0u) quotient.x = a.x / b.x;
    else for (uint turn = UNKNOWN_ZERO; turn < 64u; turn++) {  // Not to be unrolled.
        rest = shifted_left(rest, 1u) | uvec2(a.y >> 31u, 0u);
        bool fits = !is_below(rest, b);
        rest = fits ? minus(rest, b) : rest;
        quotient = shifted_left(quotient, 1u) | uvec2(fits, 0u);
        a = shifted_left(a, 1u);
    }
    return quotient;
}

// The top 32 bits are converted. The lowest of those also stands for all below it, so that it rounds only once.
float to_real(uvec2 x) {
    uvec2 magnitude = is_negative(x) ? minus(uvec2(0u), x) : x;
    uint dropped = uint(findMSB(magnitude.y) + 1);
    uint top = shifted_right(magnitude, dropped).x | uint(shifted_left(uvec2(magnitude.x, 0u), 32u - dropped).x != 0u);
    return float(top) * uintBitsToFloat((127u + dropped) << 23u | (x.y & 0x80000000u));
}

uvec2 to_integer(float x) {
    float high = floor(abs(x) / 4294967296.0);
    uvec2 magnitude = uvec2(abs(x) - high * 4294967296.0, high);
    return x < 0.0 ? minus(uvec2(0u), magnitude) : magnitude;
}
