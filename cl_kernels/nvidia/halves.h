// Loads and stores a `vec` as f16, in one wide access and with conversions two at a time.

#define WORDS_2 uint
#define WORDS_4 uint2
#define WORDS_8 uint4
#define WORDS_16 uint8
typedef union {
    JOIN(WORDS_, WIDTH) all;
    uint pair[WIDTH / 2];
} halves;

INLINE uint pair_of_halves(float low, float high) {
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE vec load_halves(const __global half* first) {
    const halves bits = {*(const __global JOIN(WORDS_, WIDTH)*)first};
    vec_lanes each;
    UNROLL for (uint i = 0; i < WIDTH / 2; i++)
        __asm__("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
                : "=f"(each.at[2 * i]), "=f"(each.at[2 * i + 1]) : "r"(bits.pair[i]));
    return each.all;
}

INLINE void store_halves(__global half* first, vec value) {
    const vec_lanes each = {value};
    halves bits;
    UNROLL for (uint i = 0; i < WIDTH / 2; i++) bits.pair[i] = pair_of_halves(each.at[2 * i], each.at[2 * i + 1]);
    *(__global JOIN(WORDS_, WIDTH)*)first = bits.all;
}
