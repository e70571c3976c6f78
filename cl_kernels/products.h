// One step of a contraction: MULTIPLY_ADD(sums, a, b), for one value of `a` and a vector of `b`.
//
// With DOT_PRODUCT, each lane is a word of four bytes, unsigned in `a` and signed in `b`, and a step adds
// their four products. It names the instruction that does so.

#define DOT_BY_SHIFTS 1
#define DOT_BY_KHR 2      // cl_khr_integer_dot_product
#define DOT_BY_DP4A 3     // NVIDIA, from Pascal on
#define DOT_BY_PMADDWD 4  // x86 with AVX2
#define DOT_BY_VNNI 5     // x86 with AVX-512 VNNI

#if !DOT_PRODUCT
#define MULTIPLY_ADD(sums, a, b) sums += (a) * (b)
#else
#define MULTIPLY_ADD(sums, a, b) sums = dot_add(sums, a, b)

INLINE whole dot_add(whole sums, whole a, whole b) {
#if DOT_PRODUCT == DOT_BY_VNNI
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif DOT_PRODUCT == DOT_BY_PMADDWD
    // The even bytes, then the odd ones, as pairs of 16-bit numbers.
    whole even, odd;
    __asm__("vpsllw $8, %1, %0; vpsraw $8, %0, %0" : "=v"(even) : "v"(b));
    __asm__("vpsraw $8, %1, %0" : "=v"(odd) : "v"(b));
    __asm__("vpmaddwd %2, %1, %0" : "=v"(even) : "v"(a & 0x00FF00FF), "v"(even));
    __asm__("vpmaddwd %2, %1, %0" : "=v"(odd) : "v"(a >> 8 & 0x00FF00FF), "v"(odd));
    sums += even + odd;
#elif DOT_PRODUCT == DOT_BY_SHIFTS
    UNROLL for (int shift = 0; shift < 32; shift += 8)
        sums += (a >> shift & 0xFF) * (FROM_BITS(BITS(b) << (24 - shift)) >> 24);
#else
    whole_lanes each = {sums};
    const whole_lanes x = {a}, y = {b};
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) {
#if DOT_PRODUCT == DOT_BY_DP4A
        __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(each.at[lane]) : "r"(x.at[lane]), "r"(y.at[lane]));
#else
        each.at[lane] += dot_4x8packed_us_int(as_uint(x.at[lane]), as_uint(y.at[lane]));
#endif
    }
    sums = each.all;
#endif
    return sums;
}
#endif
