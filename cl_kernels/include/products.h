// One step of a contraction: MULTIPLY_ADD(sums, a, b), for one value of `a` and a vector of `b`.
//
// With DOT_PRODUCT, each lane is a word of four bytes, unsigned in `a` and signed in `b`, and a step adds
// their four products. It names the instruction that does so. PMADDWD alone takes two 16-bit values a lane,
// and BF16 two bf16 values, with sums in f32.

#define DOT_BY_SHIFTS 1
#define DOT_BY_KHR 2      // cl_khr_integer_dot_product
#define DOT_BY_DP4A 3     // NVIDIA, from Pascal on
#define DOT_BY_PMADDWD 4  // x86 with AVX2
#define DOT_BY_VNNI 5     // x86 with AVX-512 VNNI
#define DOT_BY_BF16 6     // x86 with AVX-512 BF16

#if !DOT_PRODUCT
#define MULTIPLY_ADD(sums, a, b) sums += (a) * (b)
#elif DOT_PRODUCT == DOT_BY_BF16
#define MULTIPLY_ADD(sums, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#else
#define MULTIPLY_ADD(sums, a, b) sums = dot_add(sums, a, b)

#if DOT_PRODUCT == DOT_BY_PMADDWD
// Weights stay bytes in memory, and widen as they are loaded.
INLINE ivec load_pairs(const __global short* first, uint lanes, bool aligned) {
    ivec pairs;
    __asm__("vpmovsxbw %1, %0" : "=v"(pairs) : "m"(*(const __global WIDE(short)*)first));
    return pairs;
}
#endif

INLINE ivec dot_add(ivec sums, ivec a, ivec b) {
#if DOT_PRODUCT == DOT_BY_VNNI
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif DOT_PRODUCT == DOT_BY_PMADDWD
    // In one statement: apart, the compiler would hold many products at once, and spill the sums.
    ivec products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
#elif DOT_PRODUCT == DOT_BY_SHIFTS
    UNROLL for (int shift = 0; shift < 32; shift += 8)
        sums += (a >> shift & 0xFF) * (FROM_BITS(BITS(b) << (24 - shift)) >> 24);
#else
    ivec_lanes each = {sums};
    const ivec_lanes x = {a}, y = {b};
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
