// Conversions between values and the bits that they are stored as.

#define from_f32 uintBitsToFloat
#define to_f32 floatBitsToUint
#define from_bf16(bits) uintBitsToFloat((bits) << 16u)
float from_f16(uint bits) { return unpackHalf2x16(bits).x; }

// To the nearest, and ties to even. `packHalf2x16` rounds as the driver likes.
uint to_f16(float x) {
    uint bits = floatBitsToUint(x) & 0x7FFFFFFFu, normal = (bits - 0x38000000u + 0xFFFu + (bits >> 13u & 1u)) >> 13u;
    uint finite = bits < 0x38800000u ? uint(roundEven(abs(x) * 16777216.0)) : min(normal, 0x7C00u);
    return (is_nan(x) ? 0x7E00u : finite) | (floatBitsToUint(x) >> 16u & 0x8000u);
}

uint to_bf16(float x) {
    uint bits = floatBitsToUint(x);
    return (is_nan(x) ? bits | 0x400000u : bits + 0x7FFFu + (bits >> 16u & 1u)) >> 16u;
}

INTEGER from_signed(uint bits, int count) { return widened(int(bits << (32 - count)) >> (32 - count)); }

LIFT_1(vec, from_f16, uvec4)
LIFT_1(uvec4, to_f16, vec)
LIFT_1(uvec4, to_bf16, vec)
LIFT_1(ivec, from_unsigned, uvec4)
LIFT_1(uvec4, low_word, ivec)
LIFT_1(vec, to_real, ivec)

#ifdef HAS_VECTORS
ivec from_signed(uvec4 v, int n) { return ivec(from_signed(v.x, n), from_signed(v.y, n), from_signed(v.z, n), from_signed(v.w, n)); }
#endif
